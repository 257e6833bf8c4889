"""Reductions: across the lanes of vectors along the inner axis, lane by lane along any other."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from htp_passes.machine import is_too_short
from htp_passes.vector.lanes import Lanes, Point, Ramp, Step
from htp_passes.vector.nests import Nests, Widths, with_axis
from htp_passes.vector.tiles import Gathered, Stored, Tile, Uniform, converted
from htp_passes.vector.views import View, inner_axis
from htp_tile.dtypes import DType, f32, f64, i32
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.portable.combining import COMBINERS, identity
from htp_tile.symbolic import Index

Element = Callable[[Step, Point], Lanes]
_SUM_BLOCK = 2048  # a float sum starts afresh this often, so that its error does not grow with its length
_POLLED_BLOCK = 1 << 16  # any other does too, to let an interrupt in
_CHEAP = 8  # operations on an element, below which memory sets the pace
_ROWS_AT_ONCE = 8  # as many streams as a prefetcher follows well
_CACHED_ROWS_AT_ONCE = 128
_FETCHED_ROWS = 32  # gathered ones, which the code itself asks for


def reduce_tile(nests: Nests, tile: Tile, kind: str, axis: int, copy: View | None = None) -> Tile:
    """The reduction, computed now. On the way, the tile's elements are also written to `copy`."""
    if tile.shape[axis] == 1 and kind in ("max", "min") and copy is None and len(tile.shape) > 1:
        return tile.narrowed(axis, 0)
    # Another order than NumPy's must not overflow a product, nor may a long column lose small terms.
    extent, is_last = tile.shape[axis], axis == inner_axis(tile.shape)
    is_inner = is_last and not (is_too_short(extent) and inner_axis(tile.shape[:axis]) is not None)
    wide = f64 if tile.dtype is f32 and (kind == "prod" or (kind == "sum" and not is_last)) else tile.dtype
    totals = nests.scratch(wide, tile.shape[:axis] + tile.shape[axis + 1 :])

    def element(step: Step, point: Point) -> Lanes:
        lanes = tile.at(step, point)
        if copy is not None:
            step.write(copy, point, lanes)
        return step.convert(lanes, wide) if kind == "prod" else lanes

    reducer = _Reducer(nests, tile, kind, axis, totals, element)
    if is_inner:
        reducer.along_rows()
    else:
        reducer.down_columns()
    return converted(Stored(totals), tile.dtype)


class _Reducer:
    def __init__(self, nests: Nests, tile: Tile, kind: str, axis: int, totals: View, element: Element) -> None:
        self.nests, self.builder, self.kind, self.axis = nests, nests.builder, kind, axis
        self.shape, self.totals, self.element = tile.shape, totals, element
        self.dtype = totals.dtype if kind == "prod" else tile.dtype
        parts = [part for part, _ in tile.parts()]
        is_cached = all(part.view.is_scratch for part in parts if isinstance(part, Stored))
        is_fetched = any(part.is_scattered for part in parts if isinstance(part, Gathered))
        self.rows_at_once = _CACHED_ROWS_AT_ONCE if is_cached else _FETCHED_ROWS if is_fetched else _ROWS_AT_ONCE
        self.is_streamed = self.rows_at_once == _ROWS_AT_ONCE and sum(part.cost for part in parts) < _CHEAP
        self.widths = self.column_widths = nests.widths(tile, accumulates=True)
        if is_fetched and sum(part.cost for part in parts if not isinstance(part, Gathered)) < _CHEAP:
            # Each step finds its rows again, and only fast steps ask for the next ones.
            registers = 4 if kind in ("max", "min") or self.dtype.itemsize > 4 else 8
            self.column_widths = Widths(self.widths.register, registers * self.widths.register, halves=True)

    def along_rows(self) -> None:
        builder, extent = self.builder, self.shape[self.axis]
        block, wide = (_SUM_BLOCK, f64) if self.kind == "sum" and self.dtype.is_float else (_POLLED_BLOCK, self.dtype)
        with self.nests.points(self.shape, [self.axis]) as point:
            if builder.facts.le(extent, block):
                result = self._part(point, 0, extent)
            else:
                total = builder.variable(builder.full(identity(self.kind, wide), wide), "total")
                with self.nests.spans(extent, block, "block") as span:
                    part = builder.cast(self._part(point, *span), wide)
                    builder.set(total, builder.op(COMBINERS[self.kind], builder.get(total), part))
                result = builder.cast(builder.get(total), self.dtype)
            Step(builder).write(self.totals, point[: self.axis] + point[self.axis + 1 :], result)

    def _part(self, point: list[Index], start: Index, extent: Index) -> Value:
        builder, widths = self.builder, self.widths
        running = _Running(builder, self.kind, self.dtype, widths.fast)

        def visit(step: Step, ramp: Ramp) -> None:
            lanes = step.vector(self.element(step, with_axis(point, self.axis, ramp)), self.dtype)
            if (active := step.active()) is not True:
                lanes = builder.op("select", active, lanes, identity(self.kind, self.dtype))
            running.add(lanes)

        self.nests.along(extent, widths, visit, lambda: running.narrow(widths.register), start)
        return running.result()

    def down_columns(self) -> None:
        builder, combine, neutral = self.builder, COMBINERS[self.kind], identity(self.kind, self.dtype)
        self.nests.write(self.totals, Uniform(neutral, self.totals.dtype))
        with self.nests.spans(self.shape[self.axis], self.rows_at_once, "rows") as (first, count):

            def visit(step: Step, point: Point) -> None:
                running = _Running(builder, self.kind, self.dtype, step.width)

                def add(row: Index) -> None:
                    inner = step.nested()
                    lanes = self.element(inner, (*point[: self.axis], row, *point[self.axis :]))
                    running.add(inner.vector(lanes, self.dtype))

                def in_a_loop() -> None:
                    with builder.range(first, first + count, named="row") as row:
                        add(row)

                def written_out() -> None:
                    """One instruction that hops from row to row misleads the hardware's prefetcher."""
                    for at in range(_ROWS_AT_ONCE):
                        add(first + at)

                is_whole = step.is_fast and self.is_streamed and self.nests.at_most(_ROWS_AT_ONCE, count)
                builder.choose(is_whole, written_out, in_a_loop)
                part = builder.cast(running.lanes(), self.totals.dtype)
                step.write(self.totals, point, builder.op(combine, step.read(self.totals, point), part))

            self.nests.sweep(self.totals.shape, self.column_widths, visit)


class _Running:
    """Partial results, one for each lane.

    A float maximum that lets NaN through is several instructions deep, so NaNs are noted beside a plain comparison.
    """

    def __init__(self, builder: Builder, kind: str, dtype: DType, width: int) -> None:
        self._builder, self._kind = builder, kind
        shape = (width,) if width else ()
        self._values = builder.variable(builder.full(identity(kind, dtype), dtype, shape), "running")
        notes_nan = dtype.is_float and kind in ("max", "min")
        self._nans = builder.variable(builder.full(0, i32, shape), "nans") if notes_nan else None

    def _combine(self, a: Value, b: Value) -> Value:
        if self._nans is None:
            return self._builder.op(COMBINERS[self._kind], a, b)
        return self._builder.op("select", a > b if self._kind == "max" else a < b, a, b)

    def add(self, lanes: Value) -> None:
        builder = self._builder
        builder.set(self._values, self._combine(builder.get(self._values), lanes))
        if self._nans is not None:
            builder.set(self._nans, builder.get(self._nans) | -builder.cast(builder.op("ne", lanes, lanes), i32))

    def narrow(self, width: int) -> None:
        builder = self._builder
        self._values = builder.variable(self._folded(builder.get(self._values), width, self._combine), "running")
        if self._nans is not None:
            self._nans = builder.variable(self._folded(builder.get(self._nans), width, operator.or_), "nans")

    def _folded(self, vector: Value, width: int, combine: Callable[[Value, Value], Value]) -> Value:
        while isinstance(length := vector.shape[0], int) and length > width:
            halves = (tuple(range(start, start + length // 2)) for start in (0, length // 2))
            low, high = (self._builder.op("vec.shuffle", vector, vector, pattern=half) for half in halves)
            vector = combine(low, high)
        return vector

    def lanes(self) -> Value:
        builder, values = self._builder, self._builder.get(self._values)
        return values if self._nans is None else builder.op("select", builder.get(self._nans) < 0, math.nan, values)

    def result(self) -> Value:
        builder = self._builder
        value = builder.op("vec.lane", self._folded(builder.get(self._values), 1, self._combine), at=0)
        if self._nans is None:
            return value
        is_nan = builder.op("reduce", builder.get(self._nans) < 0, kind="max", axis=0)
        return builder.op("select", is_nan, math.nan, value)
