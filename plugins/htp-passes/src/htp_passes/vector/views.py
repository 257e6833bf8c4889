"""Strided views of flat memory: what tensors and stored tiles are, once lowered."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from htp_tile.dtypes import DType, f32
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index, names


def in_registers(dtype: DType) -> DType:
    """Narrow floats are computed, and kept in stored tiles, as f32."""
    return f32 if dtype.is_narrow else dtype


def inner_axis(shape: Shape) -> int | None:
    """The last axis that may be longer than 1: the one that vectors run along."""
    return next((axis for axis in reversed(range(len(shape))) if shape[axis] != 1), None)


@dataclass(frozen=True)
class View:
    pointer: Value
    shape: Shape
    strides: Shape
    roots: frozenset[str]  # views that may share elements share a root
    offset: Index = 0
    likely_unit: str | None = None  # a run-time stride that is usually 1, and gets the fast version
    is_scratch: bool = False  # a vector read may run past the end of a row
    padding: int = 0  # rows are padded to a multiple of this, so a vector write may too
    slot: Index = -1  # of the scratch memory that holds a tensor which the kernel made
    bulk: Index = 0  # the bytes of the whole tensor, if the kernel only writes it
    last: Index | None = None  # the offset of the last element from `pointer`, if the whole tensor is a vector
    moved_by: Any = None  # the statement that insists on one instruction for its loads or stores

    @property
    def dtype(self) -> DType:
        return self.pointer.dtype

    def at(self, point: Sequence[Index]) -> Index:
        return self.offset + sum(index * stride for index, stride in zip(point, self.strides, strict=True))

    def runs_along(self, axis: int) -> bool:
        """Whether neighbours along this axis are expected to be near each other in memory."""
        stride = self.strides[axis]
        return isinstance(stride, int) and abs(stride) <= 2 or names(stride) == {self.likely_unit}

    def reshaped(self, shape: Sequence[Index], strides: Sequence[Index], offset: Index | None = None) -> View:
        offset = self.offset if offset is None else offset
        return replace(self, shape=tuple(shape), strides=tuple(strides), offset=offset, padding=0)

    def sliced(self, index: Sequence[Any]) -> View:
        """By the index of `op.slice`."""
        shape, strides, offset, remaining = [], [], self.offset, iter(self.strides)
        for item in index:
            stride = 0 if item is None else next(remaining)
            start, size, step = item if isinstance(item, tuple) else (item or 0, 1, 1)
            offset += start * stride
            if item is None or isinstance(item, tuple):
                shape.append(size)
                strides.append(step * stride)
        return self.reshaped(shape, strides, offset)

    def narrowed(self, axis: int, item: Any) -> View:
        """Sliced along one axis."""
        return self.sliced([item if at == axis else (0, size, 1) for at, size in enumerate(self.shape)])

    def transposed(self, axes: Sequence[int]) -> View:
        return self.reshaped([self.shape[axis] for axis in axes], [self.strides[axis] for axis in axes])

    def broadcast(self, shape: Shape) -> View:
        if not self.shape:
            return self.reshaped(shape, [0] * len(shape))
        return self.reshaped(
            shape, [s if a == b else 0 for s, a, b in zip(self.strides, self.shape, shape, strict=True)]
        )
