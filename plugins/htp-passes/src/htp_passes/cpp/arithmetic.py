"""Handlers for scalar arithmetic. Signed integers are added and multiplied unsigned, since C++'s must not overflow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from htp_passes.cpp import PRINTING
from htp_passes.cpp.names import MATH_FUNCTIONS
from htp_passes.cpp.source import Source, spell_dtype
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, bool_, f32, f64, u32, u64
from htp_tile.normal.statements import Op
from htp_tile.normal.values import Operand, is_literal
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.portable.predicates import has_no_narrow_float, on_bits, on_floats

HANDLERS = Handlers(PRINTING)

_RING = {"op.add": "+", "op.sub": "-", "op.mul": "*"}
_BITWISE = {"op.and_": "&", "op.or_": "|", "op.xor": "^"}
_COMPARISONS = {"op.lt": "<", "op.le": "<=", "op.gt": ">", "op.ge": ">=", "op.eq": "==", "op.ne": "!="}
_OPERATORS = {**_RING, **_BITWISE, **_COMPARISONS, "op.div": "/"}


def _elementwise(*names: str, accepts: Callable[[Op], bool] = lambda op: True) -> Callable[..., Any]:
    """The function takes the source, the statement, its operands' type and their text."""

    def register(show: Callable[..., str]) -> Callable[..., str]:
        def apply(source: Source, op: Op, *args: Operand, **_: Any) -> str:
            dtypes = operand_dtypes(op.name, args)
            return show(source, op, dtypes[-1], *map(source.operand, args, dtypes))

        HANDLERS.add(*names, accepts=lambda op: not op.result.shape and accepts(op))(apply)
        return show

    return register


def _wrapping(dtype: DType, before: str, x: str, after: str = "") -> str:
    if dtype in (u32, u64):
        return f"{before}{x}{after}"
    return f"{dtype}({before}u{max(dtype.bits, 32)}({x}){after})"


@_elementwise(*_RING, "op.div", accepts=on_floats)
@_elementwise(*_BITWISE, *_COMPARISONS, accepts=has_no_narrow_float)
def _operator(source: Source, op: Op, dtype: DType, a: str, b: str) -> str:
    return f"{a} {_OPERATORS[op.name]} {b}"


@_elementwise(*_RING, accepts=on_bits)
def _integer_operator(source: Source, op: Op, dtype: DType, a: str, b: str) -> str:
    return _wrapping(dtype, "", a, f" {_RING[op.name]} {b}")


@_elementwise(*(f"op.{name}" for name in MATH_FUNCTIONS), accepts=on_floats)
def _function(source: Source, op: Op, dtype: DType, *operands: str) -> str:
    return f"{MATH_FUNCTIONS[op.intrinsic.name]}{'f' * (dtype is f32)}({', '.join(operands)})"


@_elementwise("op.neg", accepts=has_no_narrow_float)
def _negative(source: Source, op: Op, dtype: DType, x: str) -> str:
    return f"-{x}" if dtype.is_float else _wrapping(dtype, "0 - ", x)


@_elementwise("op.abs", accepts=on_bits)
def _magnitude(source: Source, op: Op, dtype: DType, x: str) -> str:
    return f"{x} < 0 ? {_wrapping(dtype, '0 - ', x)} : {x}" if dtype.kind == "int" else x


@_elementwise("op.invert", accepts=on_bits)
def _invert(source: Source, op: Op, dtype: DType, x: str) -> str:
    return f"!{x}" if dtype is bool_ else f"~{x}"


@_elementwise("op.minimum", "op.maximum", accepts=has_no_narrow_float)
def _extreme(source: Source, op: Op, dtype: DType, a: str, b: str) -> str:
    return f"{source.support(op.intrinsic.name[:3])}<{spell_dtype(dtype)}>({a}, {b})"


@_elementwise("op.select")
def _select(source: Source, op: Op, dtype: DType, condition: str, a: str, b: str) -> str:
    return f"{condition} ? {a} : {b}"


@_elementwise("op.shl", "op.shr", accepts=on_bits)
def _shift(source: Source, op: Op, dtype: DType, x: str, by: str) -> str:
    count = op.args[1]
    if is_literal(op.args[0]) or not (isinstance(count, int) and 0 <= count < dtype.bits):
        return f"{source.support(op.intrinsic.name)}<{dtype}>({x}, {by})"
    return _wrapping(dtype, "", x, f" << {count:d}") if op.name == "op.shl" else f"{x} >> {count:d}"


@_elementwise("op.floordiv", "op.mod", accepts=on_bits)
def _division(source: Source, op: Op, dtype: DType, a: str, b: str) -> str:
    if dtype.kind == "int":
        return f"{source.support(op.intrinsic.name)}<{dtype}>({a}, {b})"
    return f"{b} ? {a} {'%' if op.name == 'op.mod' else '/'} {b} : 0"


@_elementwise("op.bitcast")
def _bitcast(source: Source, op: Op, dtype: DType, x: str) -> str:
    wanted = op.result.dtype
    if {dtype, wanted}.isdisjoint((f32, f64)):
        return f"{spell_dtype(wanted)}({x})"
    return f"{source.support('bitcast')}<{wanted}, {dtype}>({x})"


@_elementwise("op.cast", accepts=has_no_narrow_float)
def _cast(source: Source, op: Op, dtype: DType, x: str) -> str:
    wanted = op.result.dtype
    if wanted is bool_:
        return f"{x} != 0"
    if dtype.is_float and wanted.is_integer:
        low, high = (source.constant(each, wanted) for each in wanted.limits)
        return f"{source.support('saturate')}<{wanted}>({x}, {low}, {high})"
    return f"{wanted}({x})"
