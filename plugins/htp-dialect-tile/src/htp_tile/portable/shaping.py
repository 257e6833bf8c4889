"""Intrinsics that make tiles, and rearrange tiles or give views of tensors. Their indices are already in range."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np

import htp
from htp_tile.contracts import Effects
from htp_tile.dtypes import DType, i64
from htp_tile.normal.types import Shape, TensorType, TileType
from htp_tile.normal.values import Operand
from htp_tile.portable.rules import OP, common_dtype, holds, indices, require, tensor, tile, tile_or_tensor, without
from htp_tile.symbolic import Index, product

_VIEW = Effects(aliases=(0,))


def literal(value: int | float, dtype: DType) -> Any:
    """A literal as a NumPy scalar of this type; an integer wraps."""
    if dtype.is_integer:
        return np.uint64(int(value) % 2**64).astype(dtype.dtype)
    with np.errstate(over="ignore"):
        return dtype.dtype.type(float(value))


def _full_rule(value: Operand, shape: Shape, *, dtype: DType) -> TileType:
    holds(dtype, value)
    require(not tile(value).shape, "the value must be a scalar")
    return TileType(dtype, indices(*shape))


@OP.declare(_full_rule, cost=0)
def full(value: Any, shape: tuple[int, ...], *, dtype: DType) -> Any:
    """A tile of one literal or scalar. With no axes, this is how a literal gets a type."""
    return np.full(shape, value if isinstance(value, np.generic) else literal(value, dtype), dtype.dtype)[()]


@OP.declare(lambda start, size, step: TileType(i64, indices(start, size, step)[1:2]))
def arange(start: int, size: int, step: int) -> Any:
    """`size` i64 values from `start`, `step` apart."""
    return np.arange(size, dtype=np.int64) * step + start


def _broadcast_rule(x: Operand, shape: Shape) -> TileType:
    old = tile(x).shape
    fits = len(old) == len(shape) and all(a in (1, b) for a, b in zip(old, shape, strict=True))
    require(not old or fits, "only a scalar, or axes of length 1, can stretch")
    return TileType(tile(x).dtype, indices(*shape))


@OP.declare(_broadcast_rule, cost=0)
def broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    """Stretch a scalar, or the axes of length 1 of a tile of the same rank."""
    return np.broadcast_to(x, shape)[()]


def _slice_rule(x: Operand, index: tuple[Any, ...]) -> TileType | TensorType:
    source = tile_or_tensor(x)
    require(sum(item is not None for item in index) == len(source.shape), "it takes one index for each axis")
    shape: list[Index] = []
    for item in index:
        if isinstance(item, tuple):
            _, size, _ = indices(*item)
            shape.append(size)
        elif item is None:
            shape.append(1)
        else:
            indices(item)
    return type(source)(source.dtype, tuple(shape))


@OP.declare(_slice_rule, effects=_VIEW, cost=0)
def slice(x: Any, index: tuple[Any, ...]) -> Any:
    """Part of a tile, or a view of a tensor. An int drops its axis, `(start, size, step)` keeps it, `None` adds one."""

    def basic(item: Any) -> Any:
        if not isinstance(item, tuple):
            return item
        start, size, step = item
        stop = start + size * step
        return builtins.slice(start, stop if stop >= 0 else None, step) if size else builtins.slice(0, 0)

    return np.asarray(x)[(*map(basic, index), ...)]


def _transpose_rule(x: Operand, *, axes: tuple[int, ...]) -> TileType | TensorType:
    source = tile_or_tensor(x)
    require(sorted(axes) == list(range(len(source.shape))), "the axes must be a permutation")
    return type(source)(source.dtype, tuple(source.shape[axis] for axis in axes))


@OP.declare(_transpose_rule, effects=_VIEW, cost=0)
def transpose(x: Any, *, axes: tuple[int, ...]) -> Any:
    """A tile, or a view of a tensor, with its axes in this order."""
    return np.transpose(x, axes)


@OP.declare(lambda x, shape: TileType(tile(x).dtype, indices(*shape)))
def reshape(x: Any, shape: tuple[int, ...]) -> Any:
    """A tile's elements, in row-major order, in another shape of the same size."""
    return np.reshape(x, shape)[()]


def _merge_rule(x: Operand, *, first: int, count: int) -> TensorType:
    shape = tensor(x).shape
    require(first >= 0 and count >= 2 and first + count <= len(shape), "it merges two or more axes")
    merged = product(shape[first : first + count])
    return TensorType(tensor(x).dtype, (*shape[:first], merged, *shape[first + count :]))


NOT_A_VIEW = {
    "code": "run.not-a-view",
    "message": "this reshape needs a copy, because of the tensor's strides",
    "hint": "pass a contiguous array, or load a tile and reshape that",
}


@OP.declare(_merge_rule, effects=Effects(aliases=(0,), observable=True))
def merge_axes(x: Any, *, first: int, count: int) -> Any:
    """A view of a tensor with `count` neighbouring axes as one. It fails if the strides don't allow that."""
    size = int(np.prod(x.shape[first : first + count]))
    view = x.reshape(*x.shape[:first], size, *x.shape[first + count :])
    if view.size and not np.may_share_memory(view, x):
        raise htp.Error(NOT_A_VIEW["code"], NOT_A_VIEW["message"], hint=NOT_A_VIEW["hint"])
    return view


def _split_rule(x: Operand, sizes: Shape, *, axis: int) -> TensorType:
    rest = without(tensor(x).shape, axis)
    return TensorType(tensor(x).dtype, (*rest[:axis], *indices(*sizes), *rest[axis:]))


@OP.declare(_split_rule, effects=_VIEW, cost=0)
def split_axis(x: Any, sizes: tuple[int, ...], *, axis: int) -> Any:
    """A view of a tensor with one axis as several, whose sizes multiply to its length."""
    return x.reshape(*x.shape[:axis], *sizes, *x.shape[axis + 1 :])


def _concatenate_rule(parts: tuple[Operand, ...], *, axis: int) -> TileType:
    shapes = [tile(part).shape for part in parts]
    require(len({without(shape, axis) for shape in shapes}) == 1, "the other axes must be equal")
    total: Index = sum(shape[axis] for shape in shapes)
    return TileType(common_dtype(parts), (*shapes[0][:axis], total, *shapes[0][axis + 1 :]))


@OP.declare(_concatenate_rule)
def concatenate(parts: tuple[Any, ...], *, axis: int) -> Any:
    """Tiles joined along an axis."""
    return np.concatenate(parts, axis)
