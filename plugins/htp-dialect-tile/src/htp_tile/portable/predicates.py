"""Tests of an elementwise statement's element type, by which a handler says what it accepts."""

from __future__ import annotations

from collections.abc import Callable

from htp_tile.dtypes import DType, f32, f64
from htp_tile.normal.statements import Op
from htp_tile.portable.elementwise import operand_dtypes


def operand_dtype(op: Op) -> DType:
    return operand_dtypes(op.name, op.args)[-1]


def on(*dtypes: DType) -> Callable[[Op], bool]:
    return lambda op: operand_dtype(op) in dtypes


on_floats = on(f32, f64)


def on_integers(op: Op) -> bool:
    return operand_dtype(op).is_integer


def on_bits(op: Op) -> bool:
    """On integers or bools."""
    return not operand_dtype(op).is_float


def has_no_narrow_float(op: Op) -> bool:
    return not operand_dtype(op).is_narrow and not op.result.dtype.is_narrow
