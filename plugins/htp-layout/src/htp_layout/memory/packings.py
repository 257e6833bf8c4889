"""Layouts whose storage has another shape than the tensor."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import htp
from htp_layout.algebra.integers import as_int
from htp_layout.algebra.layout import Layout
from htp_layout.algebra.strides import OFFSET, step_on
from htp_layout.algebra.swizzle import Swizzle
from htp_layout.memory.strided import bad_facet
from htp_tile.calling.layouts import Array, PackedLayout
from htp_tile.calling.memory import aligned_empty
from htp_tile.dtypes import DType, as_dtype, bf16, i8, i32, u8
from htp_tile.normal.types import Shape
from htp_tile.strides import new_strides
from htp_tile.symbolic import cdiv, product, round_up

OUT_OF_RANGE = {
    "code": "layout.out-of-range",
    "message": "the value {0} is not from {1} to {2}, so it does not fit in this tensor's bits",
    "hint": "clip the values first, or give them more bits",
}


class Packing(PackedLayout):
    @property
    def fields(self) -> Fields | None:
        """How elements share the words of the storage, if they do."""
        return None

    def limits(self, dtype: DType) -> tuple[int, int]:
        return self.fields.limits(dtype) if self.fields and dtype.is_integer else dtype.limits

    @abstractmethod
    def check(self, dtype: DType, shape: Shape) -> None:
        """Raise unless it can hold a tensor of this type."""

    @abstractmethod
    def locate(self, point: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
        """An element's index in the storage. It uses only operators, so it serves arrays and a kernel's tiles alike."""

    def conversion(self, name: str) -> str:
        return f"`lay.relayout({name}, lay.{self!r})`"

    def _zeros(self, array: Array) -> Array:
        shape: Any
        dtype, shape = self.storage(as_dtype(array.dtype), array.shape)
        data = aligned_empty(shape, dtype.dtype)
        data[...] = 0
        return data


@dataclass(frozen=True)
class Fields:
    """Neighbours along an axis share a `word` of the storage, in `bits` bits each, the first lowest."""

    bits: int
    word: DType
    axis: int

    @property
    def count(self) -> int:
        return self.word.bits // self.bits

    def limits(self, dtype: DType) -> tuple[int, int]:
        least = -(1 << self.bits - 1) if dtype is i8 else 0
        return least, least + (1 << self.bits) - 1

    def pack(self, array: Array) -> Array:
        if self.bits < 8 * array.itemsize:
            least, most = self.limits(as_dtype(array.dtype))
            for extreme in (array.min(initial=0), array.max(initial=0)):
                if not least <= extreme <= most:
                    message = OUT_OF_RANGE["message"].format(extreme, least, most)
                    raise htp.Error(OUT_OF_RANGE["code"], message, hint=OUT_OF_RANGE["hint"])
        lines, unsigned = array.swapaxes(self.axis, -1).view(f"u{array.itemsize}"), f"u{self.word.itemsize}"
        words = np.zeros_like(lines[..., :: self.count], unsigned)
        for field in range(self.count):
            values = lines[..., field :: self.count] & (1 << self.bits) - 1
            words[..., : values.shape[-1]] |= values.astype(unsigned) << field * self.bits
        return words.view(self.word.dtype).swapaxes(self.axis, -1)

    def unpack(self, words: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        array = np.empty(shape, dtype)
        kind = "i" if dtype.kind == "i" else "u"
        lines, words = array.view(f"{kind}{dtype.itemsize}").swapaxes(self.axis, -1), words.swapaxes(self.axis, -1)
        for field in range(self.count):
            values = lines[..., field :: self.count]
            on_top = words[..., : values.shape[-1]] << self.word.bits - (field + 1) * self.bits
            values[...] = on_top.view(f"{kind}{self.word.itemsize}") >> self.word.bits - self.bits
        return array


@dataclass(frozen=True, repr=False)
class Panels(Packing):
    """A matrix as panels of `width` columns, one after another, each row-major. The last is padded with zeros.

    With `bits`, an element has so many, and those that follow each other down a column share a 32-bit word, as
    dot-product instructions take them. Axes before the last two are a batch of such matrices.
    """

    width: int = 16
    bits: int | None = None

    def __post_init__(self) -> None:
        width = as_int(self.width)
        if width is None or not 0 < width <= 2**16:
            raise bad_facet(f"the width of a panel can't be {self.width!r}", "give an int from 1 to 65536, such as 16")
        if self.bits is not None and as_int(self.bits) not in (1, 2, 4, 8, 16):
            raise bad_facet(f"an element can't be packed into {self.bits!r} bits", "use 1, 2, 4, 8 or 16")
        object.__setattr__(self, "width", width)
        object.__setattr__(self, "bits", self.bits and as_int(self.bits))

    @property
    def fields(self) -> Fields | None:
        return Fields(self.bits, i32, -2) if self.bits else None

    def check(self, dtype: DType, shape: Shape) -> None:
        if len(shape) < 2:
            raise bad_facet(f"`{self!r}` needs a matrix, not a tensor of rank {len(shape)}", "give it two axes")
        if self.bits and dtype not in ((bf16,) if self.bits == 16 else (i8, u8)):
            message = f"`{self!r}` packs {'bf16' if self.bits == 16 else 'i8 or u8'}, not {dtype}"
            raise bad_facet(message, "convert the values, or leave `bits` out")

    def storage(self, dtype: DType, shape: Shape) -> tuple[DType, Shape]:
        *batch, rows, columns = shape
        if fields := self.fields:
            dtype, rows = fields.word, cdiv(rows, fields.count)
        return dtype, (*batch, cdiv(columns, self.width), rows, self.width)

    def locate(self, point: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
        *batch, row, column = point
        return *batch, column // self.width, row // self.fields.count if self.fields else row, column % self.width

    def layout(self, shape: Sequence[int]) -> Layout:
        """Where the storage has each element, and the padding. With `bits`, it counts fields."""
        self.check(bf16 if self.bits == 16 else u8, tuple(shape))
        stored, count = self.storage(u8, tuple(shape))[1], self.fields.count if self.fields else 1
        *batch, panels, rows, width = stored
        *outer, panel_step, row_step, column_step = (each * count for each in new_strides(stored)[0])
        down, steps = ((count, rows), (1, row_step)) if self.fields else (rows, row_step)
        return Layout((*batch, down, (width, panels)), (*outer, steps, (column_step, panel_step)))

    def pack(self, array: Array) -> Array:
        data = self._zeros(array)
        for panel, first in enumerate(range(0, array.shape[-1], self.width)):
            columns = array[..., first : first + self.width]
            columns = self.fields.pack(columns) if self.fields else columns
            data[..., panel, :, : columns.shape[-1]] = columns
        return data

    def unpack(self, data: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        padded = data.swapaxes(-3, -2).reshape(*shape[:-2], data.shape[-2], data.shape[-3] * self.width)
        words = padded[..., : shape[-1]]
        return self.fields.unpack(words, shape, dtype) if self.fields else words.copy()

    def __repr__(self) -> str:
        return f"Panels(width={self.width}{f', bits={self.bits}' if self.bits else ''})"


@dataclass(frozen=True, repr=False)
class Bits(Packing):
    """i8 or u8 values in 1, 2 or 4 bits each, lowest bits first along the last axis. Each row starts a new byte."""

    bits: int

    def __post_init__(self) -> None:
        if as_int(self.bits) not in (1, 2, 4):
            raise bad_facet(f"an element can't be packed into {self.bits!r} bits", "use 1, 2 or 4")
        object.__setattr__(self, "bits", as_int(self.bits))

    @property
    def per_byte(self) -> int:
        return 8 // self.bits

    @property
    def fields(self) -> Fields:
        return Fields(self.bits, u8, -1)

    def check(self, dtype: DType, shape: Shape) -> None:
        if dtype not in (i8, u8):
            raise bad_facet(f"`{self!r}` packs i8 or u8, not {dtype}", "convert the values to one of those")
        if not shape:
            raise bad_facet(f"`{self!r}` packs along the last axis, and this tensor has none", "give it an axis")

    def storage(self, dtype: DType, shape: Shape) -> tuple[DType, Shape]:
        return u8, (*shape[:-1], cdiv(shape[-1], self.per_byte))

    def locate(self, point: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
        return *point[:-1], point[-1] // self.per_byte

    def layout(self, shape: Sequence[int]) -> Layout:
        """Where the storage has each element, counting fields of `bits` bits."""
        self.check(u8, tuple(shape))
        return Layout(tuple(shape), new_strides((*shape[:-1], round_up(shape[-1], self.per_byte)))[0])

    def pack(self, array: Array) -> Array:
        data = self._zeros(array)
        data[...] = self.fields.pack(array)
        return data

    def unpack(self, data: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return self.fields.unpack(data, shape, dtype)

    def __repr__(self) -> str:
        return f"Bits({self.bits})"


class Flat(Packing):
    """One whose storage has one axis."""

    def pack(self, array: Array) -> Array:
        data = self._zeros(array)
        data[self.locate(np.indices(array.shape, sparse=True), array.shape)] = array
        return data

    def unpack(self, data: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return data[self.locate(np.indices(shape, sparse=True), shape)]


@dataclass(frozen=True, repr=False)
class Swizzled(Flat):
    """A `Swizzle` of the row-major offsets."""

    swizzle: Swizzle

    def check(self, dtype: DType, shape: Shape) -> None:
        if not shape or self.swizzle.target + self.swizzle.bits > 30:
            message = f"`{self!r}` needs a tensor that has an axis, and may change only the low 30 bits of an offset"
            raise bad_facet(message, "swizzle lower bits, as in `lay.Swizzle(3, 3, 3)`")

    def storage(self, dtype: DType, shape: Shape) -> tuple[DType, Shape]:
        return dtype, (round_up(product(shape), 1 << self.swizzle.target + self.swizzle.bits),)

    def locate(self, point: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
        offset = point[0]
        for index, size in zip(point[1:], shape[1:], strict=True):
            offset = offset * size + index
        return (self.swizzle(offset),)

    def __repr__(self) -> str:
        return repr(self.swizzle)


@dataclass(frozen=True, repr=False)
class Nested(Flat):
    """Any `Layout` of offsets, with a mode for each axis."""

    layout: Layout

    def check(self, dtype: DType, shape: Shape) -> None:
        check_modes(self.layout, shape)
        reach = 0
        for stride, size in sorted((step_on(stride, OFFSET), size) for size, stride in self.layout.leaves):
            if size > 1 and stride <= reach and not self._is_one_to_one():
                raise bad_facet(f"`{self!r}` puts two elements at one offset", "give each element its own")
            reach += (size - 1) * stride

    def _is_one_to_one(self) -> bool:
        sizes = self.layout.sizes
        return np.unique(self.locate(np.indices(sizes, sparse=True), sizes)).size == math.prod(sizes)

    def storage(self, dtype: DType, shape: Shape) -> tuple[DType, Shape]:
        return dtype, (self.layout.cosize,)

    def locate(self, point: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
        offset: Any = 0
        for index, mode in zip(point, self.layout, strict=True):
            for size, stride in mode.leaves:
                offset, index = index % size * stride + offset, index // size
        return (self.layout.swizzle(offset) if self.layout.swizzle else offset,)

    def __repr__(self) -> str:
        return repr(self.layout)


def check_modes(layout: Layout, shape: Shape) -> None:
    if layout.axes != (OFFSET,) or layout.replicas:
        message = f"`{layout!r}` has named axes or replicas, and a tensor's memory has only offsets"
        raise bad_facet(message, "use ints as strides; to spread a tensor over a mesh, write `lay.Dist(...)`")
    if layout.sizes != tuple(shape) or not all(mode.leaves for mode in layout):
        message = f"`{layout!r}` has the sizes {layout.sizes}, but this tensor has ({', '.join(map(str, shape))})"
        raise bad_facet(
            message, "give it a mode for each axis, and write the tensor's sizes as ints or specialize them"
        )
