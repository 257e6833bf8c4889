"""The intrinsics of vectorised programs, written `vec.NAME`. A vector is a tile with one axis of constant length.

Offsets and strides count elements. The references refuse to touch anything outside the memory that a pointer came from.
"""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from htp_tile.contracts import Effects, IntrinsicSet
from htp_tile.dtypes import DType, bool_, f32, i32, i64
from htp_tile.normal.types import INDEX, PointerType, Shape, TensorType, TileType
from htp_tile.normal.values import Operand, Value
from htp_tile.portable.memory import ATOMICS
from htp_tile.portable.rules import common_shape, holds, indices, require, tensor, tile
from htp_tile.symbolic import Index

VEC = IntrinsicSet("vec")
_VIEW, _READS, _WRITES = Effects(aliases=(0,)), Effects(reads=(0,)), Effects(writes=(0,))
_OBSERVABLE = Effects(observable=True)
SLACK = 64  # so that reading a whole vector at any element of scratch memory is safe


@dataclass(frozen=True)
class Pointer:
    """A position in flat memory, for the references."""

    memory: Any
    origin: int

    def positions(self, offsets: Any) -> Any:
        positions = np.asarray(offsets) + self.origin
        if positions.size and (positions.min() < 0 or positions.max() >= len(self.memory)):
            raise IndexError(f"a lowered program touches {positions}, outside its {len(self.memory)} elements")
        return positions


def _pointee(pointer: Any, *offsets: Index) -> DType:
    require(isinstance(pointer, Value) and isinstance(pointer.type, PointerType), f"{pointer} must be a pointer")
    indices(*offsets)
    dtype: DType = pointer.dtype
    return dtype


@VEC.declare(lambda x: PointerType(tensor(x).dtype), effects=_VIEW)
def base(x: Any) -> Pointer:
    """The address of a tensor's first element."""
    if isinstance(x, Pointer):
        return x
    if not x.size:
        return Pointer(np.empty(0, x.dtype), 0)
    reaches = [(size - 1) * step // x.itemsize for size, step in zip(x.shape, x.strides, strict=True)]
    lowest = x[(*(slice(None, None, -1 if reach < 0 else 1) for reach in reaches), ...)]
    bits = lowest.view(f"u{x.itemsize}")  # `as_strided` knows only NumPy's own types
    memory = as_strided(bits, (sum(map(abs, reaches)) + 1,), (x.itemsize,)).view(x.dtype)
    return Pointer(memory, -sum(reach for reach in reaches if reach < 0))


@VEC.declare(lambda x, *, axis: INDEX if tensor(x).shape[axis:] else None)
def stride(x: Any, *, axis: int) -> int:
    """A tensor's stride along an axis. An axis of length 0 or 1 has the stride 1."""
    return x.strides[axis] // x.itemsize if x.shape[axis] > 1 else 1


@VEC.declare(lambda pointer: TensorType(_pointee(pointer)), effects=_VIEW)
def as_tensor(pointer: Pointer) -> Pointer:
    """An address as a tensor with no axes, which a variable can hold, and `base` gives back."""
    return pointer


@VEC.declare(lambda shape, slot, *, dtype: PointerType(dtype), effects=Effects(allocates=True))
def scratch(shape: tuple[int, ...], slot: int, *, dtype: DType) -> Pointer:
    """Room for this shape and `SLACK` more elements, 64-byte aligned. It lasts until the slot is asked for again."""
    return Pointer(np.zeros(int(np.prod(shape)) + SLACK, dtype.dtype), 0)


@VEC.declare(lambda pointer, offset: PointerType(_pointee(pointer, offset)), effects=_VIEW)
def advance(pointer: Pointer, offset: int) -> Pointer:
    """Another address in the same memory."""
    return Pointer(pointer.memory, pointer.origin + offset)


@VEC.declare(lambda pointer, *, dtype: _pointee(pointer) and PointerType(dtype), effects=_VIEW)
def retype(pointer: Pointer, *, dtype: DType) -> Pointer:
    """The same address, of elements of another type."""
    return Pointer(pointer.memory.view(dtype.dtype), pointer.origin * pointer.memory.itemsize // dtype.itemsize)


def _access(dtype: DType, shape: Shape, mask: Operand, *values: Operand) -> TileType:
    holds(bool_, mask)
    holds(dtype, *values)
    require(mask is True or tile(mask).shape == shape, "the mask must have the shape of the values")
    return TileType(dtype, shape)


def _read_rule(pointer: Operand, offset: Index, step: Index = 1, mask: Operand = True, *, lanes: int = 0) -> TileType:
    return _access(_pointee(pointer, offset, step), (lanes,) if lanes else (), mask)


@VEC.declare(_read_rule, effects=_READS)
def read(pointer: Pointer, offset: int, step: int = 1, mask: Any = True, *, lanes: int = 0) -> Any:
    """`lanes` elements, `step` apart, or with no lanes one scalar. A masked lane is not read, and is 0."""
    return gather(pointer, offset + step * np.arange(lanes) if lanes else offset, mask)


def _write_rule(
    pointer: Operand, offset: Index, value: Operand, step: Index = 1, mask: Operand = True, *, stream: bool = False
) -> None:
    _access(_pointee(pointer, offset, step), tile(value).shape, mask, value)


@VEC.declare(_write_rule, effects=_WRITES)
def write(pointer: Pointer, offset: int, value: Any, step: int = 1, mask: Any = True, *, stream: bool = False) -> None:
    """Write a scalar, or a vector's lanes in order. A `stream` write is to an aligned address, and skips the caches."""
    scatter(pointer, offset + step * np.arange(len(value)) if np.ndim(value) else offset, value, mask)


def _gather_rule(pointer: Operand, offsets: Operand, mask: Operand, *values: Operand) -> TileType:
    holds(i64, offsets)
    return _access(_pointee(pointer), common_shape((offsets, *values)), mask, *values)


@VEC.declare(_gather_rule, effects=_READS)
def gather(pointer: Pointer, offsets: Any, mask: Any) -> Any:
    """As `read`, at a vector of offsets."""
    if mask is True:
        return pointer.memory[pointer.positions(offsets)]
    result = np.zeros(np.shape(offsets), pointer.memory.dtype)
    result[mask] = pointer.memory[pointer.positions(np.asarray(offsets)[mask])]
    return result[()]


@VEC.declare(
    lambda pointer, offsets, value, mask: _gather_rule(pointer, offsets, mask, value) and None, effects=_WRITES
)
def scatter(pointer: Pointer, offsets: Any, value: Any, mask: Any) -> None:
    """As `write`, at a vector of offsets."""
    pointer.memory[pointer.positions(np.asarray(offsets)[mask])] = np.asarray(value)[mask]


def _atomic_rule(pointer: Operand, offset: Index, *values: Operand, kind: str, order: str) -> TileType:
    require(_pointee(pointer).is_integer and len(values) == 1 + (kind == "cas"), "it updates one integer")
    return _access(_pointee(pointer, offset), (), True, *values)


@VEC.declare(_atomic_rule, effects=Effects(reads=(0,), writes=(0,), atomic=True))
def atomic(pointer: Pointer, offset: int, value: Any, expected: Any = None, *, kind: str, order: str) -> Any:
    """Update one integer as `op.atomic` does, and give its old value."""
    old = read(pointer, offset)
    if kind != "cas" or old == expected:
        write(pointer, offset, ATOMICS[kind](old, value))
    return old


@VEC.declare(lambda pointer, offset, *, level=1: _pointee(pointer, offset) and None, effects=_OBSERVABLE)
def prefetch(pointer: Pointer, offset: int, *, level: int = 1) -> None:
    """Start to bring a line into this level of cache. Any address will do."""


@VEC.declare(lambda pointer, offset: _pointee(pointer, offset) and TileType(bool_))
def is_aligned(pointer: Pointer, offset: int) -> Any:
    """Whether an address starts a cache line of 64 bytes."""
    return np.bool_((pointer.memory.ctypes.data + (pointer.origin + offset) * pointer.memory.itemsize) % 64 == 0)


def _shuffle_rule(a: Operand, b: Operand, *, pattern: tuple[int, ...]) -> TileType:
    require(tile(a) == tile(b) and len(tile(a).shape) == 1, "it takes two vectors of one type")
    return TileType(tile(a).dtype, (len(pattern),))


@VEC.declare(_shuffle_rule)
def shuffle(a: Any, b: Any, *, pattern: tuple[int, ...]) -> Any:
    """The lanes at these positions of `a` followed by `b`."""
    return np.concatenate([a, b])[list(pattern)]


@VEC.declare(lambda x, *, at: TileType(tile(x).dtype))
def lane(x: Any, *, at: int) -> Any:
    """One lane of a vector."""
    return x[at]


def _dot_rule(a: Operand, b: Operand, sums: Operand, *, dtype: DType, unsigned: bool = False) -> TileType:
    holds(i32, a, b)
    holds(f32 if dtype.is_float else i32, sums)
    return TileType(tile(sums).dtype, common_shape((a, b, sums)))


@VEC.declare(_dot_rule)
def dot(a: Any, b: Any, sums: Any, *, dtype: DType, unsigned: bool = False) -> Any:
    """Add to each lane of `sums` the dot product of the elements of `dtype` grouped in that lane of `a` and of `b`.

    With `unsigned`, those of `b` are u8.
    """
    left, right = (
        np.ascontiguousarray(x).view(each).astype(sums.dtype).reshape(len(sums), -1)
        for x, each in ((a, dtype.dtype), (b, np.dtype(np.uint8) if unsigned else dtype.dtype))
    )
    return sums + (left * right).sum(axis=1, dtype=sums.dtype)


@VEC.declare(lambda: None, effects=_OBSERVABLE)
def poll() -> None:
    """Stop here if the call was interrupted, or has failed on another thread."""


@VEC.declare(lambda work: indices(work) and None, effects=_OBSERVABLE)
def expect_work(work: int) -> None:
    """About how many element operations the next parallel loop has, so that a small one wakes no thread."""


@VEC.declare(lambda *items, sep=" ", end="\n": None, effects=_OBSERVABLE)
def print(*items: Any, sep: str = " ", end: str = "\n") -> None:
    """As `op.print`, of strings and of `(pointer, shape, strides)`."""

    def shown(pointer: Pointer, shape: tuple[int, ...], strides: tuple[int, ...]) -> Any:
        offsets = sum((index * step for index, step in zip(np.indices(shape), strides, strict=True)), start=0)
        return gather(pointer, offsets, True)

    builtins.print(*(item if isinstance(item, str) else shown(*item) for item in items), sep=sep, end=end)
