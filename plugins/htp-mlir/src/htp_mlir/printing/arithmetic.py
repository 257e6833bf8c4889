"""Handlers for the elementwise intrinsics that `arith` and `math` have operations for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from htp_mlir.printing import PRINTING
from htp_mlir.printing.text import Ssa, Text, lanes_of, spell_type
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, bool_, f64
from htp_tile.normal.statements import Op
from htp_tile.normal.values import Operand, is_literal
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.portable.predicates import has_no_narrow_float, on_bits, on_floats

HANDLERS = Handlers(PRINTING)

_ON_FLOATS = {
    "op.add": "arith.addf",
    "op.sub": "arith.subf",
    "op.mul": "arith.mulf",
    "op.div": "arith.divf",
    "op.neg": "arith.negf",
    "op.abs": "math.absf",
    "op.round": "math.roundeven",
    **{f"op.{name}": f"math.{name}" for name in ("fma", "sqrt", "floor", "ceil", "trunc", "copysign")},
}
_ON_INTEGERS = {f"op.{name}": f"arith.{name.strip('_')}i" for name in ("add", "sub", "mul", "and_", "or_", "xor")}


class _Operation:
    """An elementwise statement, with each operand in the result's lanes."""

    def __init__(self, text: Text, op: Op) -> None:
        dtypes = operand_dtypes(op.name, op.args)
        self.text, self.op, self.dtype, self.lanes = text, op, dtypes[-1], lanes_of(op.result.type)
        self.operands = [text.operand(arg, dtype, self.lanes) for arg, dtype in zip(op.args, dtypes, strict=True)]
        self.sign = "s" if self.dtype.kind == "int" else "u"

    def constant(self, value: Any, dtype: DType | None = None) -> Ssa:
        return self.text.constant(value, dtype or self.dtype, self.lanes)

    def type(self, dtype: DType) -> str:
        return spell_type(dtype, self.lanes)


def _elementwise(*names: str, accepts: Callable[[Op], bool]) -> Callable[..., Any]:
    def register(show: Callable[..., Ssa]) -> Callable[..., Ssa]:
        def apply(text: Text, op: Op, *_: Operand, **__: Any) -> Ssa:
            operation = _Operation(text, op)
            return show(text, operation, *operation.operands)

        HANDLERS.add(*names, accepts=accepts)(apply)
        return show

    return register


@_elementwise(*_ON_FLOATS, accepts=on_floats)
def _float_instruction(text: Text, it: _Operation, *operands: Ssa) -> Ssa:
    return text.op(_ON_FLOATS[it.op.name], *operands)


@_elementwise(*_ON_INTEGERS, accepts=on_bits)
def _integer_instruction(text: Text, it: _Operation, *operands: Ssa) -> Ssa:
    return text.op(_ON_INTEGERS[it.op.name], *operands)


@_elementwise("op.neg", accepts=on_bits)
def _negative(text: Text, it: _Operation, x: Ssa) -> Ssa:
    return text.op("arith.subi", it.constant(0), x)


@_elementwise("op.abs", accepts=on_bits)
def _magnitude(text: Text, it: _Operation, x: Ssa) -> Ssa:
    return text.op("arith.maxsi", x, _negative(text, it, x)) if it.sign == "s" else x


@_elementwise("op.invert", accepts=on_bits)
def _invert(text: Text, it: _Operation, x: Ssa) -> Ssa:
    return text.op("arith.xori", x, it.constant(-1))


@_elementwise("op.minimum", "op.maximum", accepts=has_no_narrow_float)
def _extreme(text: Text, it: _Operation, a: Ssa, b: Ssa) -> Ssa:
    which = it.op.intrinsic.name[:3]
    if not it.dtype.is_float:
        return text.op(f"arith.{which}{it.sign}i", a, b)
    numbers = [is_literal(arg) and arg == arg for arg in it.op.args]
    a, b = (b, a) if numbers[1] else (a, b)
    unless_a_is_nan = text.select(text.compare("ogt" if which == "max" else "olt", a, b), a, b)
    return unless_a_is_nan if any(numbers) else text.select(text.compare("uno", a, a), a, unless_a_is_nan)


@_elementwise("op.lt", "op.le", "op.gt", "op.ge", "op.eq", "op.ne", accepts=has_no_narrow_float)
def _comparison(text: Text, it: _Operation, a: Ssa, b: Ssa) -> Ssa:
    name = it.op.intrinsic.name
    if it.dtype.is_float:
        return text.compare("une" if name == "ne" else f"o{name}", a, b)
    return text.compare(name if name in ("eq", "ne") else it.sign + name, a, b)


@_elementwise("op.select", accepts=lambda op: True)
def _select(text: Text, it: _Operation, condition: Ssa, a: Ssa, b: Ssa) -> Ssa:
    return text.select(condition, a, b)


@_elementwise("op.shl", "op.shr", accepts=on_bits)
def _shift(text: Text, it: _Operation, x: Ssa, by: Ssa) -> Ssa:
    name = "arith.shli" if it.op.name == "op.shl" else f"arith.shr{it.sign}i"
    if isinstance(it.op.args[1], int) and 0 <= it.op.args[1] < it.dtype.bits:
        return text.op(name, x, by)
    if name == "arith.shrsi":
        return text.op(name, x, text.op("arith.minui", by, it.constant(it.dtype.bits - 1)))
    return text.select(text.compare("ult", by, it.constant(it.dtype.bits)), text.op(name, x, by), it.constant(0))


@_elementwise("op.floordiv", "op.mod", accepts=on_bits)
def _division(text: Text, it: _Operation, a: Ssa, b: Ssa) -> Ssa:
    """The two divisors that can trap, 0 and -1, never reach the instruction."""
    zero, one = it.constant(0), it.constant(1)
    is_zero = text.compare("eq", b, zero)
    is_minus_one = text.compare("eq", b, it.constant(-1)) if it.sign == "s" else it.constant(False, bool_)
    safe = text.select(text.op("arith.ori", is_zero, is_minus_one), one, b)
    if it.lanes and it.dtype.bits <= 32 and not is_literal(it.op.args[1]):  # only floats divide by the vector
        floats = (text.convert(f"arith.{it.sign}itofp", each, it.type(f64)) for each in (a, safe))
        quotient = text.convert(f"arith.fpto{it.sign}i", text.op("math.floor", text.op("arith.divf", *floats)), a.type)
    else:
        quotient = text.op("arith.floordivsi" if it.sign == "s" else "arith.divui", a, safe)
    if it.op.name == "op.mod":
        return text.op("arith.subi", a, text.op("arith.muli", quotient, safe))
    return text.select(is_zero, zero, text.select(is_minus_one, text.op("arith.subi", zero, a), quotient))


@_elementwise("op.bitcast", accepts=lambda op: True)
def _bitcast(text: Text, it: _Operation, x: Ssa) -> Ssa:
    return text.convert("arith.bitcast", x, it.type(it.op.result.dtype))


@_elementwise("op.cast", accepts=has_no_narrow_float)
def _cast(text: Text, it: _Operation, x: Ssa) -> Ssa:
    source, dtype = it.dtype, it.op.result.dtype
    grows, type_ = source is bool_ or dtype.bits > source.bits, it.type(dtype)
    if dtype is bool_:
        return text.compare("une" if source.is_float else "ne", x, it.constant(0))
    if not source.is_float:
        name = f"{it.sign}itofp" if dtype.is_float else f"ext{it.sign}i" if grows else "trunci"
        return text.convert(f"arith.{name}", x, type_)
    if dtype.is_float:
        return text.convert("arith.extf" if grows else "arith.truncf", x, type_)
    result = text.convert("arith.fptosi" if dtype.kind == "int" else "arith.fptoui", x, type_)
    for predicate, limit in zip(("ole", "oge"), dtype.limits, strict=True):
        result = text.select(text.compare(predicate, x, it.constant(limit)), it.constant(limit, dtype), result)
    return text.select(text.compare("uno", x, x), it.constant(0, dtype), result)
