"""Handlers take `(window, op, *data)` for an elementwise intrinsic, and `(lowering, op, *args, **attrs)` for others."""

from __future__ import annotations

from collections.abc import Callable

from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, f32, f64
from htp_tile.normal.statements import Op
from htp_tile.portable.predicates import operand_dtype

LOWERING = "pto.lowering"
HANDLERS = Handlers(LOWERING)


def dtype_of(op: Op) -> DType:
    """The type that an elementwise statement works in."""
    found = operand_dtype(op)
    return f32 if found is f64 else found


def on(*dtypes: DType) -> Callable[[Op], bool]:
    return lambda op: dtype_of(op) in dtypes


def is_not_narrow(op: Op) -> bool:
    return not dtype_of(op).is_narrow


def is_integral(op: Op) -> bool:
    return not dtype_of(op).is_float
