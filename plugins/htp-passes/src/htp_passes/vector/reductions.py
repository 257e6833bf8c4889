"""Reductions: across the lanes of vectors along the inner axis, lane by lane along any other."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from contextlib import nullcontext

from htp_passes.vector.lanes import Lanes, Point, Ramp, Step
from htp_passes.vector.nests import Nests, with_axis
from htp_passes.vector.tiles import Stored, Tile, Uniform, converted
from htp_passes.vector.views import View, inner_axis
from htp_tile.dtypes import DType, f32, f64, i32
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index

Element = Callable[[Step, Point], Lanes]
COMBINE = {"sum": "op.add", "prod": "op.mul", "max": "op.maximum", "min": "op.minimum"}
_SUM_BLOCK = 2048  # a float sum starts afresh this often, so that its error does not grow with its length
_ROWS_AT_ONCE = 8


def identity(kind: str, dtype: DType) -> Operand:
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    least, greatest = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    return least if kind == "max" else greatest


def reduce_tile(nests: Nests, tile: Tile, kind: str, axis: int, copy: View | None = None) -> Tile:
    """The reduction, computed now. On the way, the tile's elements are also written to `copy`."""
    # Another order than NumPy's must not overflow a product, nor may a long column lose small terms.
    is_inner = axis == inner_axis(tile.shape)
    wide = f64 if tile.dtype is f32 and (kind == "prod" or (kind == "sum" and not is_inner)) else tile.dtype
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
        self.widths = nests.widths(tile, accumulates=True)

    def along_rows(self) -> None:
        builder, extent = self.builder, self.shape[self.axis]
        is_blocked = self.kind == "sum" and self.dtype.is_float and not builder.facts.le(extent, _SUM_BLOCK)
        with self.nests.points(self.shape, [self.axis]) as point:
            total = builder.variable(builder.full(0, f64), "total") if is_blocked else None
            with builder.spans(0, extent, _SUM_BLOCK, "block") if is_blocked else nullcontext((0, extent)) as span:
                result = self._row(point, *span)
                if total is not None:
                    builder.set(total, builder.get(total) + builder.cast(result, f64))
            if total is not None:
                result = builder.cast(builder.get(total), self.dtype)
            Step(builder).write(self.totals, point[: self.axis] + point[self.axis + 1 :], result)

    def _row(self, point: list[Index], start: Index, extent: Index) -> Value:
        running = _Running(self.builder, self.kind, self.dtype, self.widths.fast)

        def visit(step: Step, ramp: Ramp) -> None:
            lanes = step.vector(self.element(step, with_axis(point, self.axis, ramp)), self.dtype)
            if (active := step.active()) is not True:
                lanes = self.builder.op("select", active, lanes, identity(self.kind, self.dtype))
            running.add(lanes)

        self.nests.along(extent, self.widths, visit, lambda: running.narrow(self.widths.register), start)
        return running.result()

    def down_columns(self) -> None:
        builder, combine, neutral = self.builder, COMBINE[self.kind], identity(self.kind, self.dtype)
        self.nests.write(self.totals, Uniform(neutral, self.totals.dtype))
        with builder.spans(0, self.shape[self.axis], _ROWS_AT_ONCE, "rows") as (first, count):

            def visit(step: Step, point: Point) -> None:
                running = builder.variable(step.vector(neutral, self.dtype), "running")
                with builder.range(first, first + count, named="row") as row:
                    inner = step.nested()
                    lanes = self.element(inner, (*point[: self.axis], row, *point[self.axis :]))
                    builder.set(running, builder.op(combine, builder.get(running), inner.vector(lanes, self.dtype)))
                part = builder.cast(builder.get(running), self.totals.dtype)
                step.write(self.totals, point, builder.op(combine, step.read(self.totals, point), part))

            self.nests.sweep(self.totals.shape, self.widths, visit)


class _Running:
    """Partial results, one for each lane.

    A float maximum that lets NaN through is several instructions deep, so NaNs are noted beside a plain comparison.
    """

    def __init__(self, builder: Builder, kind: str, dtype: DType, width: int) -> None:
        self._builder, self._kind = builder, kind
        self._values = builder.variable(builder.full(identity(kind, dtype), dtype, (width,)), "running")
        notes_nan = dtype.is_float and kind in ("max", "min")
        self._nans = builder.variable(builder.full(0, i32, (width,)), "nans") if notes_nan else None

    def _combine(self, a: Value, b: Value) -> Value:
        if self._nans is None:
            return self._builder.op(COMBINE[self._kind], a, b)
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

    def result(self) -> Value:
        builder = self._builder
        value = builder.op("vec.lane", self._folded(builder.get(self._values), 1, self._combine), at=0)
        if self._nans is None:
            return value
        is_nan = builder.op("reduce", builder.get(self._nans) < 0, kind="max", axis=0)
        return builder.op("select", is_nan, math.nan, value)
