"""What the type rules of intrinsics share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from htp_tile.contracts import IntrinsicSet
from htp_tile.dtypes import DType, bool_, f64, i64
from htp_tile.normal.types import Shape, TensorType, TileType
from htp_tile.normal.values import Operand, Value, is_literal, type_of
from htp_tile.symbolic import Expr

OP = IntrinsicSet("op")


def require(condition: object, expectation: str) -> None:
    if not condition:
        raise TypeError(expectation)


def tile(operand: Any) -> TileType:
    found = type_of(operand) if isinstance(operand, Value | Expr | int | float) else None
    if not isinstance(found, TileType):
        raise TypeError(f"{operand} must be a tile or a scalar")
    return found


def tensor(operand: Any) -> TensorType:
    if not isinstance(operand, Value) or not isinstance(operand.type, TensorType):
        raise TypeError(f"{operand} must be a tensor")
    return operand.type


def tile_or_tensor(operand: Any) -> TileType | TensorType:
    return operand.type if isinstance(operand, Value) and isinstance(operand.type, TensorType) else tile(operand)


def indices(*values: Any) -> Shape:
    require(all(isinstance(each, int | Expr) for each in values), f"{values} must be symbolic integers")
    return values


def common_dtype(operands: Sequence[Operand]) -> DType:
    """The one element type of these operands, which their literals take."""
    typed = {tile(each).dtype for each in operands if not is_literal(each)}
    if not typed:
        is_bool = all(isinstance(each, bool) for each in operands)
        return bool_ if is_bool else f64 if any(isinstance(each, float) for each in operands) else i64
    require(len(typed) == 1, "operands must have one element type")
    (dtype,) = typed
    holds(dtype, *operands)
    return dtype


def holds(dtype: DType, *operands: Operand) -> None:
    """Each operand has this element type, or is a literal that can take it."""
    for each in operands:
        fits = (dtype.is_float or not isinstance(each, float)) if is_literal(each) else tile(each).dtype is dtype
        if not fits:
            raise TypeError(f"{each} must be {dtype}")


def common_shape(operands: Sequence[Operand]) -> Shape:
    """The one shape of the operands that are not scalars."""
    shapes = {each.shape for each in operands if isinstance(each, Value) and each.shape}
    require(len(shapes) <= 1, "operands must have one shape, or be scalars")
    return shapes.pop() if shapes else ()


def without(shape: Shape, axis: int) -> Shape:
    require(0 <= axis < len(shape), f"axis {axis} is out of range")
    return shape[:axis] + shape[axis + 1 :]
