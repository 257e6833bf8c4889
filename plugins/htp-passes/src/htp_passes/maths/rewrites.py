"""The table of rewrites, and the predicates that choose among them."""

from __future__ import annotations

from collections.abc import Callable

from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, f32, f64
from htp_tile.normal.statements import Op
from htp_tile.portable.elementwise import operand_dtypes

REWRITES = Handlers()


def operand_dtype(op: Op) -> DType:
    return operand_dtypes(op.name, op.args)[-1]


def on(*dtypes: DType) -> Callable[[Op], bool]:
    return lambda op: operand_dtype(op) in dtypes


def on_integers(op: Op) -> bool:
    return operand_dtype(op).is_integer


on_floats = on(f32, f64)


def grade(dtype: DType, precision: str) -> str:
    """Which of a table's polynomials to use. f64 has no fast ones."""
    return "fast" if precision == "fast" and dtype is f32 else dtype.name
