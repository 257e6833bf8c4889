"""The matrix product: packed blocks and a register tile, or for a skinny one, reductions that pack nothing."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from htp_passes.machine import SKINNY
from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import LINE, UNROLL, Format, is_crosswise, pack_panels, pack_rows
from htp_passes.vector.reductions import reduce_tile
from htp_passes.vector.tiles import Stored, Tile, Uniform, converted, mapped
from htp_passes.vector.views import View
from htp_tile.dtypes import DType, bool_, i64
from htp_tile.normal.types import TileType
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index, cdiv, maximum, minimum, round_up

_CROSSWISE_ROWS = 48  # a multiple of the register tile's rows, and of the side of a transposed block


def multiply(nests: Nests, c: View, a: View, b: View, accumulates: bool) -> None:
    """`c = a @ b`, or `c += a @ b`."""
    with nests.points(c.shape[:-2]) as batch:
        c, a, b = (view.sliced([*batch, *((0, size, 1) for size in view.shape[-2:])]) for view in (c, a, b))
        (m, n), along_depth = c.shape, nests.where(nests.is_one(a.strides[1]), nests.is_one(b.strides[0]))
        mirrored = [view.transposed((1, 0)) for view in (c, b, a)]

        def call(build: Callable[..., None], c: View, a: View, b: View) -> None:
            name = f"{build.__name__}_{a.dtype}_{b.dtype}_{c.dtype}".lstrip("_")
            routine = nests.module.routine(name, partial(build, c.dtype, a.dtype, b.dtype))
            matrices = (argument for view in (c, a, b) for argument in nests.matrix_arguments(view))
            nests.builder.do("call", routine, *c.shape, a.shape[1], *matrices, accumulates)

        def choose(cases: list[tuple[Callable[[], Operand], Callable[[], None]]]) -> None:
            (condition, then), *others = cases
            nests.builder.choose(condition(), then, lambda: choose(others))

        choose(
            [
                (lambda: n == 1 or nests.where(nests.at_most(n, SKINNY), along_depth), partial(call, _dots, c, a, b)),
                (lambda: nests.where(nests.at_most(m, SKINNY), along_depth), partial(call, _dots, *mirrored)),
                (lambda: nests.at_most(m, SKINNY), partial(call, _scaled_rows, c, a, b)),
                (lambda: True, partial(call, _packed_product, c, a, b)),
            ]
        )


def _parameters(
    nests: Nests, total: DType, left: DType, right: DType, b_axis: int = 1
) -> tuple[View, View, View, Value]:
    m, n, k = nests.size_parameters("m", "n", "k")
    c = nests.matrix_parameter("c", total, (m, n))
    a, b = nests.matrix_parameter("a", left, (m, k)), nests.matrix_parameter("b", right, (k, n), b_axis)
    return c, a, b, nests.builder.parameter("accumulates", TileType(bool_))


def _deliver(nests: Nests, c: View, sums: Tile, accumulates: Operand, by_vectors: bool = True) -> None:
    before = mapped("op.select", c.dtype, Uniform(accumulates, bool_), Stored(c), Uniform(0, c.dtype))
    total = mapped("op.add", c.dtype, before, sums)
    widths = nests.widths(total) if by_vectors else None
    nests.sweep(c.shape, widths, lambda step, point: step.write(c, point, total.at(step, point)))


def _products(a: View, b: View, total: DType) -> Tile:
    return mapped("op.mul", total, converted(Stored(a), total), converted(Stored(b), total))


def _dots(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """For few columns: each element is one dot product, and `a` is read once."""
    c, a, b, accumulates = _parameters(nests, total, left, right, b_axis=0)
    (m, n), k = c.shape, a.shape[1]
    terms = _products(
        a.reshaped((m, n, k), (a.strides[0], 0, a.strides[1])), b.reshaped((m, n, k), (0, *b.strides[::-1])), total
    )
    _deliver(nests, c, reduce_tile(nests, terms, "sum", 2), accumulates, by_vectors=False)


def _scaled_rows(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """For few rows: each is a sum of the rows of `b`, which stream past in order."""
    c, a, b, accumulates = _parameters(nests, total, left, right)
    (m, n), k = c.shape, a.shape[1]
    terms = _products(
        a.reshaped((k, m, n), (*a.strides[::-1], 0)), b.reshaped((k, m, n), (b.strides[0], 0, b.strides[1])), total
    )
    _deliver(nests, c, reduce_tile(nests, terms, "sum", 0), accumulates, by_vectors=False)


def _packed_product(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """A block of `b` stays in the L2 cache while all the rows of `a` pass it, a register tile's worth at a time."""
    builder, form = nests.builder, Format.choose(left, right, total, nests.machine)
    c, a, b, accumulates = _parameters(nests, total, left, right)
    (m, n), k, blocking = c.shape, a.shape[1], form.blocking

    def even(extent: Index, most: int, multiple: int, named: str) -> Index:
        return builder.full(round_up(cdiv(extent, cdiv(extent, most)), multiple), i64, named=named).index

    whole_depth = maximum(k, 1)  # with no depth, one turn still writes the zeros
    depth_step = even(whole_depth, blocking.depth * form.group, 16, "depth_step")
    width_step = even(maximum(n, 1), blocking.width, blocking.columns, "width_step")
    panels = nests.scratch(form.word, (width_step // blocking.columns * form.panel_pitch(depth_step),)).pointer
    rows = nests.scratch(form.word, (_CROSSWISE_ROWS * form.row_pitch,)).pointer
    edge = nests.scratch(total, (blocking.rows, blocking.columns))
    crosswise = form.group == 1 and is_crosswise(nests, a)
    band_step = nests.either(crosswise, _CROSSWISE_ROWS, blocking.rows, "band_step")
    with (
        builder.spans(0, n, width_step, "block") as (block, width),
        builder.spans(0, whole_depth, depth_step, "layer") as (layer, thickness),
    ):
        depth = minimum(thickness, k)
        words, adds = (
            builder.full(form.words(depth), i64, named="words").index,
            accumulates | builder.op("gt", layer, 0),
        )
        pack_panels(nests, form, panels, b.sliced([(layer, depth, 1), (block, width, 1)]), words)
        with builder.spans(0, m, band_step, "band") as (band, band_rows):
            builder.do("vec.poll")
            pack_rows(nests, form, rows, a.sliced([(band, band_rows, 1), (layer, depth, 1)]), crosswise)
            with (
                builder.spans(0, band_rows, blocking.rows, "row") as (row, height),
                builder.range(0, cdiv(width, blocking.columns), named="panel") as panel,
            ):
                column = panel * blocking.columns
                breadth = minimum(width - column, blocking.columns)
                _RegisterTile(
                    nests,
                    form,
                    builder.op("vec.advance", rows, row * form.row_pitch),
                    builder.op("vec.advance", panels, panel * form.panel_pitch(words)),
                    words,
                    upcoming=a.sliced([band + band_step + panel % blocking.rows, (layer, depth, 1)]),
                ).multiply(c.sliced([(band + row, height, 1), (block + column, breadth, 1)]), edge, adds)


@dataclass(frozen=True)
class _RegisterTile:
    """Packed rows times one panel. Meanwhile it asks for a row of the left matrix that is `upcoming`."""

    nests: Nests
    form: Format
    rows: Value
    panel: Value
    words: Index
    upcoming: View

    def multiply(self, c: View, edge: View, adds: Value) -> None:
        nests, builder, blocking = self.nests, self.nests.builder, self.form.blocking
        (height, breadth), rows, columns = c.shape, blocking.rows, blocking.columns

        def whole() -> None:
            for row in range(rows):
                for column in (*range(0, columns, LINE // c.dtype.itemsize), columns - 1):
                    builder.do("vec.prefetch", c.pointer, c.offset + row * c.strides[0] + column)
            sums = self._sums(rows, columns)
            with builder.when(adds):
                for (row, column), variable in sums.items():
                    before = builder.op(
                        "vec.read", c.pointer, c.offset + row * c.strides[0] + column, lanes=blocking.lanes
                    )
                    builder.set(variable, builder.get(variable) + before)
            self._write(sums, c)

        def partial_tile() -> None:
            is_narrow = columns > 2 * blocking.lanes and nests.at_most(breadth, columns // 2)
            builder.choose(
                is_narrow,
                lambda: self._write(self._sums(rows, columns // 2, 1), edge),
                lambda: builder.choose(
                    nests.at_most(height, 4),
                    lambda: self._write(self._sums(4, columns, 1), edge),
                    lambda: self._write(self._sums(rows, columns, 1), edge),
                ),
            )
            _deliver(nests, c, Stored(replace(edge, shape=c.shape)), adds)

        is_whole = nests.where(nests.at_most(rows, height), nests.at_most(columns, breadth), nests.is_one(c.strides[1]))
        builder.choose(is_whole, whole, partial_tile)

    def _write(self, sums: dict[tuple[int, int], Value], view: View) -> None:
        builder = self.nests.builder
        for (row, column), variable in sums.items():
            builder.do("vec.write", view.pointer, view.offset + row * view.strides[0] + column, builder.get(variable))

    def _sums(self, rows: int, columns: int, unroll: int = UNROLL) -> dict[tuple[int, int], Value]:
        builder, form, lanes = self.nests.builder, self.form, self.form.blocking.lanes
        zero, starts = builder.full(0, form.total, (lanes,)), range(0, columns, lanes)
        sums = {(row, column): builder.variable(zero, "sum") for row in range(rows) for column in starts}
        with builder.range(0, self.words, unroll, "word") as first:
            if unroll > 1:
                builder.do("vec.prefetch", self.upcoming.pointer, self.upcoming.offset + first * form.group, level=2)
            running = {place: builder.get(variable) for place, variable in sums.items()}
            for word in (first + at for at in range(unroll)):
                right = [
                    builder.op("vec.read", self.panel, word * form.blocking.columns + at, lanes=lanes) for at in starts
                ]
                for row in range(rows):
                    left = builder.full(
                        builder.op("vec.read", self.rows, row * form.row_pitch + word), form.word, (lanes,)
                    )
                    for column, vector in zip(starts, right, strict=True):
                        running[row, column] = self._add_product(left, vector, running[row, column])
            for place, variable in sums.items():
                builder.set(variable, running[place])
        return sums

    def _add_product(self, left: Value, right: Value, total: Value) -> Value:
        builder = self.nests.builder
        if self.form.group > 1:
            return builder.op("vec.dot", left, right, total, dtype=self.form.element)
        fuses = total.dtype.is_float and self.nests.machine.fma
        return builder.op("fma", left, right, total) if fuses else total + left * right
