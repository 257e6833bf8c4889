"""Where whole tiles and tensors are kept: in global memory by strides, or in UB window by window."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from htp_passes.bounds import Bounds, next_multiple
from htp_pto.hardware import WINDOW
from htp_pto.vector.geometry import Geometry, Lanes
from htp_pto.vector.values import ONE, Datum, Extent, Place, Point, Pointwise, Positions, Vec, pitch
from htp_pto.vector.window import Window
from htp_tile.dtypes import DType, i16
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index

_PART = 128  # of a long row whose elements are apart, which come down a column and are transposed


def at_point(place: Place, point: Point) -> Place:
    return tuple(Positions(each.at(point.row, point.column)) for each in place)


def _swapped(place: Place) -> Place:
    return tuple(Positions(each.start, each.per_column, each.per_row) for each in place)


class Storage(ABC):
    """Takes a window as it is if it can, or else transposed, in parts, or an element at a time."""

    dtype: DType

    @abstractmethod
    def _locate(self, place: Place, rows: Extent, columns: Extent) -> Any:
        """What `_load` and `_store` need, if one instruction can move this window."""

    @abstractmethod
    def _load(self, window: Window, location: Any) -> Vec: ...

    @abstractmethod
    def _store(self, window: Window, location: Any, x: Datum) -> None: ...

    @abstractmethod
    def _element(self, window: Window, place: Place) -> tuple[Vec, Point]:
        """A tile that has it."""

    @abstractmethod
    def _set_element(self, window: Window, place: Place, value: Any) -> None: ...

    def _has_parts(self, place: Place, rows: Extent, columns: Extent) -> bool:
        return False

    def _crosswise(self, place: Place, rows: Extent, columns: Extent) -> Any:
        is_small = columns.most * pitch(self.dtype, rows.most) * self.dtype.itemsize <= 4 * WINDOW
        return self._locate(_swapped(place), columns, rows) if is_small and self.dtype.itemsize <= 4 else None

    def read(self, window: Window, place: Place) -> Datum:
        rows, columns = window.extents(*place)
        # A float may stay on the vector unit, which then need not wait for the scalar one.
        is_for_vectors = (rows, columns) != (ONE, ONE) or (self.dtype.is_float and window.columns != ONE)
        if is_for_vectors and (location := self._locate(place, rows, columns)):
            return self._load(window, location)
        if is_for_vectors and (location := self._crosswise(place, rows, columns)):
            return window.transposed(self._load(window, location))
        if self._has_parts(place, rows, columns):
            to = window.new(self.dtype, rows, columns)
            with _parts(window, to, place) as (inner, part, where):
                inner.put(part, self.read(inner, where))
            return to
        return window.pointwise(lambda at: window.element(*self._element(window, at_point(place, at))), rows, columns)

    def write(self, window: Window, place: Place, x: Datum) -> None:
        extents = rows, columns = window.rows, window.columns
        if location := self._locate(place, rows, columns):
            self._store(window, location, x)
        elif not isinstance(x, Pointwise) and (location := self._crosswise(place, rows, columns)):
            turned = window.inner(columns, rows)
            self._store(turned, location, turned.transposed(window.vec(x, self.dtype, extents)))
        elif self._has_parts(place, rows, columns):
            with _parts(window, window.vec(x, self.dtype, extents), place) as (inner, part, where):
                self.write(inner, where, part)
        else:
            x = window.addressable(x)
            with window.points(rows, columns) as point:
                self._set_element(window, at_point(place, point), window.element(x, point))


@contextmanager
def _parts(window: Window, whole: Vec, place: Place) -> Iterator[tuple[Window, Vec, Place]]:
    """Each row, or each part of the only one."""
    if whole.rows != ONE:
        with window.builder.range(0, whole.rows.valid, named="row") as row:
            where = tuple(Positions(each.at(row, 0), 0, each.per_column) for each in place)
            yield window.inner(ONE, whole.columns), whole.part(row, ONE, whole.columns), where
        return
    with window.builder.spans(0, whole.columns.valid, _PART, named="part") as (start, size):
        columns = Extent(size, _PART)
        where = tuple(Positions(each.at(0, start), 0, each.per_column) for each in place)
        yield window.inner(ONE, columns), whole.part(start // _PART, ONE, columns), where


@dataclass(frozen=True)
class Strided(Storage):
    """Global memory. Even one element moves by DMA: through the scalar cache, cores could undo each other's stores."""

    pointer: Value
    dtype: DType
    offset: Index
    strides: Shape

    def address(self, place: Place) -> Positions:
        parts = [each.scaled(stride) for each, stride in zip(place, self.strides, strict=True)]
        start, down, across = (
            sum(getattr(each, name) for each in parts) for name in ("start", "per_row", "per_column")
        )
        return Positions(self.offset + start, down, across)

    def _locate(self, place: Place, rows: Extent, columns: Extent) -> Any:
        address = self.address(place)
        down = [each for each in place if each.per_row != 0]
        # A DMA's rows rise, and never overlap.
        rises = bool(down) and all(isinstance(x.per_row, int) and x.per_row > 0 and x.per_column == 0 for x in down)
        if (columns != ONE and address.per_column != 1) or (rows != ONE and not rises):
            return None
        return address.start, rows, columns, columns.valid if rows == ONE else address.per_row

    def _has_parts(self, place: Place, rows: Extent, columns: Extent) -> bool:
        row = tuple(replace(each, per_row=0) for each in place)
        is_spaced = bool(self._crosswise(row, ONE, Extent(1, _PART)))
        if rows != ONE:
            return columns != ONE and (is_spaced or bool(self._locate(row, ONE, columns)))
        return columns.most > _PART and is_spaced

    def _window(self, window: Window, location: Any) -> Value:
        start, rows, columns, stride = location
        return window.builder.op("isa.window", self.pointer, start, rows.valid, columns.valid, stride, named="global")

    def _load(self, window: Window, location: Any) -> Vec:
        return window.fill("tload", window.new(self.dtype, *location[1:3]), self._window(window, location))

    def _store(self, window: Window, location: Any, x: Datum) -> None:
        tile = window.tile(window.vec(x, self.dtype, location[1:3]))
        window.builder.do("isa.tstore", self._window(window, location), tile)

    def _element(self, window: Window, place: Place) -> tuple[Vec, Point]:
        return self._load(window, self._locate(place, ONE, ONE)), Point()

    def _set_element(self, window: Window, place: Place, value: Any) -> None:
        one = window.new(self.dtype, ONE, ONE)
        window.set_element(one, Point(), value)
        self._store(window, self._locate(place, ONE, ONE), one)


@dataclass(frozen=True)
class Layout:
    """Of a tile in UB. With a row axis, each column of windows has all its rows together; without, it is row-major."""

    dtype: DType
    lanes: Lanes
    lengths: tuple[int, ...]  # padded to whole windows

    @classmethod
    def of(cls, geometry: Geometry, dtype: DType, shape: Shape) -> Layout:
        lanes = geometry.lanes(shape)
        lanes = replace(lanes, columns=pitch(dtype, lanes.columns))
        lengths = (next_multiple(geometry.most(extent), lanes.along(axis)) for axis, extent in enumerate(shape))
        return cls(dtype, lanes, tuple(lengths))

    @property
    def elements(self) -> int:
        return prod(self.lengths) * (self.lanes.columns if self.lanes.column_axis is None else 1)

    @property
    def size(self) -> int:
        return self.elements * self.dtype.itemsize


@dataclass(frozen=True)
class Resident(Storage):
    """In UB. A tensor is `exact`: a write to part of it must leave the rest, even within a block."""

    buffer: Value
    layout: Layout
    bounds: Bounds
    exact: bool = False

    @property
    def dtype(self) -> DType:  # type: ignore[override]
        return self.layout.dtype

    def _line(self, place: Place) -> tuple[Index, Index]:
        """Which row of the buffer an element is in, if rows were as long as a window's; and where in it."""
        lanes, lengths = self.layout.lanes, self.layout.lengths
        line: Index = 0
        for axis in sorted(range(len(place)), key=lambda axis: axis == lanes.row_axis):
            step = lanes.columns if axis == lanes.column_axis else 1
            line = line * (lengths[axis] // step) + place[axis].start // step
        return line, 0 if lanes.column_axis is None else place[lanes.column_axis].start % lanes.columns

    def _locate(self, place: Place, rows: Extent, columns: Extent) -> Vec | None:
        lanes, width = self.layout.lanes, pitch(self.dtype, columns.most)
        wanted = {lanes.row_axis: (int(rows != ONE), 0), lanes.column_axis: (0, int(columns != ONE))}
        if any((each.per_row, each.per_column) != wanted.get(axis, (0, 0)) for axis, each in enumerate(place)):
            return None
        for axis, extent, step in ((lanes.row_axis, rows, rows.most), (lanes.column_axis, columns, width)):
            if axis is None and extent != ONE:
                return None
            if axis is not None and (
                self.bounds.multiple_of(place[axis].start) % step or self.layout.lengths[axis] % step
            ):
                return None
        if width != lanes.columns and (rows != ONE or width > lanes.columns):
            return None
        line, column = self._line(place)
        bank = line // rows.most if width == lanes.columns else line * (lanes.columns // width) + column // width
        return Vec(self.buffer, self.dtype, rows, columns, bank, self.layout.elements // (rows.most * width))

    def _load(self, window: Window, location: Vec) -> Vec:
        return location

    def _store(self, window: Window, location: Vec, x: Datum) -> None:
        if not self.exact or isinstance(x, Pointwise):
            window.put(location, x)
            return
        bits = window.vec(x, self.dtype, (location.rows, location.columns)).viewed(i16)
        window.emit("tor", location.viewed(i16), bits, bits)  # a copy would move whole blocks

    def _element(self, window: Window, place: Place) -> tuple[Vec, Point]:
        (line, column), width = self._line(place), self.layout.lanes.columns
        return Vec(self.buffer, self.dtype, ONE, Extent(width, width), line, self.layout.elements // width), Point(
            0, column
        )

    def _set_element(self, window: Window, place: Place, value: Any) -> None:
        window.set_element(*self._element(window, place), value)

    def write(self, window: Window, place: Place, x: Datum) -> None:
        if window.rows == window.columns == ONE and not isinstance(x, Vec):
            self._set_element(window, place, window.element(x, Point()))
        else:
            super().write(window, place, x)
