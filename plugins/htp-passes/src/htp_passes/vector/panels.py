"""Matrices that are stored as panels of columns, and products that read them as they lie."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from htp_passes.machine import Blocking
from htp_passes.vector.blocked import packed_product
from htp_passes.vector.lanes import Lanes, Point, Ramp, Step, affine
from htp_passes.vector.matmul import multiply
from htp_passes.vector.nests import Nests, Widths
from htp_passes.vector.packing import LINE, UNROLL, Format, is_crosswise, pack_rows
from htp_passes.vector.register_tiles import Sums, add_product, deliver
from htp_passes.vector.tiles import Computed, Deferred, Stored, Tile, Uniform, converted
from htp_passes.vector.views import View, in_registers
from htp_passes.vector.words import WordFormat, multiply_words
from htp_tile.dtypes import DType, bool_, f32, i32, i64, u32
from htp_tile.normal.types import INDEX, PointerType, TileType
from htp_tile.normal.values import Operand, Value
from htp_tile.portable.storage import field_of
from htp_tile.symbolic import Index, cdiv, maximum, minimum, round_up

_DEPTH = 512  # a longer sum goes in blocks, to stay accurate
_STREAMS = 4  # for one row, register tiles side by side: one alone does not keep the memory busy
_HEIGHTS = (2, 4)  # of the register tiles for the last rows, besides the full one


class Panelled(Deferred):
    """`size` columns from `start` of `panels`, whose axes are panel, row and column, converted exactly to `dtype`."""

    def __init__(self, nests: Nests, panels: View, start: Index, size: Index, dtype: DType) -> None:
        super().__init__(self._copy, dtype, (panels.shape[1], size), [Stored(panels)])
        self._nests, self.panels, self.start = nests, panels, start

    def converted(self, dtype: DType) -> Panelled:
        return Panelled(self._nests, self.panels, self.start, self.shape[1], dtype)

    def _panel(self, panel: Index, first: Index, count: Index) -> Tile:
        return Stored(self.panels.sliced([panel, (0, self.shape[0], 1), (first, count, 1)]))

    def _copy(self, destination: View) -> None:
        nests, width, stop = self._nests, self.panels.shape[2], self.start + self.shape[1]
        assert isinstance(width, int)
        with nests.builder.range(self.start // width, cdiv(stop, width), named="panel") as panel:
            first = nests.builder.full(maximum(panel * width, self.start), i64, named="first").index
            count = nests.builder.full(minimum(panel * width + width, stop) - first, i64, named="count").index
            source = self._panel(panel, first - panel * width, count)
            part = destination.narrowed(1, (first - self.start, count, 1))
            tile = converted(source, in_registers(destination.dtype))
            lanes = min(nests.machine.lanes * 2, width & -width)  # so that a whole panel has only fast steps
            widths = Widths(nests.machine.lanes, lanes) if lanes >= nests.machine.lanes else nests.widths(tile)
            nests.sweep(part.shape, widths, lambda step, point: step.write(part, point, tile.at(step, point)))


class WordPanelled(Panelled):
    """The same, of a range of `rows`, where each word of the panels holds fields of `bits` bits down a column."""

    def __init__(
        self,
        nests: Nests,
        panels: View,
        start: Index,
        size: Index,
        dtype: DType,
        rows: tuple[Index, Index],
        bits: int,
        stored_as: DType,
    ) -> None:
        super().__init__(nests, panels, start, size, dtype)
        self.rows, self.bits, self.stored_as, self.shape = rows, bits, stored_as, (rows[1], size)

    def converted(self, dtype: DType) -> Panelled:
        size = self.shape[1]
        return WordPanelled(self._nests, self.panels, self.start, size, dtype, self.rows, self.bits, self.stored_as)

    def _panel(self, panel: Index, first: Index, count: Index) -> Tile:
        def field(step: Step, point: Point) -> Lanes:
            row = affine(point[0], 1, self.rows[0])
            word, number = (step.apply(name, [row, 32 // self.bits]) for name in ("op.floordiv", "op.mod"))
            words = step.read(self.panels, (panel, word, affine(point[1], 1, first)))
            value = field_of(step.builder, step.vector(words, i32), step.vector(number, i64), self.bits, self.stored_as)
            return step.convert(value, in_registers(self.stored_as))

        return Computed(field, self.stored_as, (self.shape[0], count))

    @staticmethod
    def is_dense(nests: Nests, panels: View) -> bool:
        width = panels.shape[-1]
        return panels.strides[-2:] == (width, 1) and width % nests.machine.lanes == 0

    def aligned(self) -> tuple[View, Index]:
        """Panels whose first word begins with the first row, and the first column in them.

        Zeros in the left matrix cancel the fields past the last row, but not those that may be infinite.
        """
        nests, builder, (top, height), fields = self._nests, self._nests.builder, self.rows, 32 // self.bits
        odd = top % fields + (height % fields if self.stored_as.is_float else 0)
        width, words = self.panels.shape[2], cdiv(height, fields)
        panels = self.panels.narrowed(1, (top // fields, words, 1))
        if odd == 0:
            return panels, self.start
        assert isinstance(width, int)
        first, count = self.start // width, cdiv(self.start % width + self.shape[1], width)
        is_odd, skipped = builder.op("ne", odd, 0), top % fields
        copy = nests.scratch(i32, (nests.either(is_odd, count, 0, "count"), words, width), padded=False)
        with nests.points(copy.shape[:2]) as (panel, word):
            kept = minimum(height - word * fields, fields)
            low, high = (
                builder.op("vec.read", panels.pointer, panels.at((first + panel, word + at, 0)), lanes=width)
                for at in (0, (skipped + kept - 1) // fields)
            )
            low = builder.op("bitcast", low, dtype=u32) >> builder.cast(skipped * self.bits, u32)
            joined = builder.op("bitcast", low, dtype=i32) | high << builder.cast(32 - skipped * self.bits, i32)
            mask = builder.cast(builder.op("shl", 1, kept * self.bits) - 1, i32)
            builder.do("vec.write", copy.pointer, copy.at((panel, word, 0)), joined & mask)
        return nests.either_view(is_odd, copy, panels.narrowed(0, (first, count, 1))), self.start % width


def multiply_panels(nests: Nests, c: View, a: View, b: Panelled, accumulates: bool) -> None:
    """`c = a @ b`, or `c += a @ b`."""
    if isinstance(b, WordPanelled):
        if c.dtype in (f32, i32) and b.is_dense(nests, b.panels):
            form = WordFormat.choose(nests.machine, a.dtype, b.stored_as, b.bits, c.dtype, None)
            return multiply_words(nests, form, c, a, *b.aligned(), accumulates)
        return multiply(nests, c, a, nests.stored(b), accumulates)
    if b.panels.dtype is c.dtype is f32 and WordPanelled.is_dense(nests, b.panels):
        form = WordFormat.choose(nests.machine, a.dtype, c.dtype, 32, c.dtype, None)
        return multiply_words(nests, form, c, a, nests.retyped(b.panels, i32), b.start, accumulates)
    builder, panels, machine = nests.builder, b.panels, nests.machine
    (m, n), k, width = c.shape, a.shape[1], panels.shape[2]
    assert isinstance(width, int)

    def call(stem: str, blocking: Blocking) -> None:
        build = partial(_panel_product, Format(c.dtype, c.dtype, blocking), a.dtype, panels.dtype, width)
        routine = nests.module.routine(f"{stem}_{a.dtype}_{panels.dtype}_{c.dtype}_{width}", build)
        matrices = (*nests.matrix_arguments(c), *nests.matrix_arguments(a), *nests.matrix_arguments(panels)[:2])
        builder.do("call", routine, m, n, k, b.start, *matrices, accumulates)

    def in_place() -> None:
        usual = replace(machine.blocking(c.dtype), depth=_DEPTH)
        flat = replace(usual, rows=1, columns=_STREAMS * usual.columns)
        builder.choose(nests.at_most(m, 1), partial(call, "panel_row", flat), partial(call, "panel_product", usual))

    def by_copies() -> None:
        with builder.spans(0, n, machine.blocking(c.dtype).width, "block") as (block, size):
            columns = Panelled(nests, panels, b.start + block, size, b.dtype)
            multiply(nests, c.narrowed(1, (block, size, 1)), a, nests.stored(columns), accumulates)

    def by_dots() -> None:
        build = partial(packed_product, c.dtype, a.dtype, panels.dtype, panel_width=width)
        routine = nests.module.routine(f"panel_dots_{a.dtype}_{panels.dtype}_{c.dtype}_{width}", build)
        first = panels.narrowed(0, b.start // width)
        matrices = (argument for view in (c, a, first) for argument in nests.matrix_arguments(view))
        builder.do("call", routine, m, n, k, *matrices, accumulates, panels.strides[0])

    def repacked() -> None:
        is_whole = is_dense and width % machine.blocking(c.dtype).columns == 0 and nests.is_one(b.start % width + 1)
        builder.choose(is_whole, by_dots, by_copies)

    # A dot-product instruction wants neighbours along the depth side by side, which is worth packing many rows for.
    has_dots = not c.dtype.is_float and Format.choose(a.dtype, b.dtype, c.dtype, machine).group > 1
    is_dense = panels.strides[1:] == (width, 1) and width % machine.blocking(c.dtype).lanes == 0
    builder.choose(is_dense and (not has_dots or nests.at_most(m, _HEIGHTS[-1])), in_place, repacked)


def _panel_product(form: Format, left: DType, right: DType, width: int, nests: Nests) -> None:
    """A band of packed rows stays in the L2 cache. Slices of the panels pass it, each fetched during the one before."""
    builder, total, blocking, columns = nests.builder, form.total, form.blocking, form.blocking.columns
    m, n, k, start = nests.size_parameters("m", "n", "k", "start")
    c, a = nests.matrix_parameter("c", total, (m, n)), nests.matrix_parameter("a", left, (m, k))
    pointer, pitch = builder.parameter("b", PointerType(right)), builder.parameter("b_panel_step", INDEX).index
    accumulates = builder.parameter("accumulates", TileType(bool_))

    named = nests.named

    def vectors(column: Index, layer: Index) -> list[Value]:
        """Where each vector of a register tile starts. Those past the matrix repeat its last one."""
        last = (start + n - 1) // blocking.lanes * blocking.lanes
        firsts = [named(minimum(column + at, last), "first") for at in range(0, columns, blocking.lanes)]
        bases = [each // width * pitch + each % width + layer * width for each in firsts]
        return [builder.op("vec.advance", pointer, each, named="right") for each in bases]

    most_rows = max(nests.machine.l2 * 3 // 8 // (_DEPTH * total.itemsize), blocking.rows)
    band_step = named(round_up(cdiv(maximum(m, 1), cdiv(maximum(m, 1), most_rows)), blocking.rows), "band_step")
    packed = nests.scratch(total, (band_step, form.row_pitch), padded=False)
    edge = nests.scratch(total, (blocking.rows, columns))
    origin = start // columns * columns
    with (
        builder.spans(0, m, band_step, "band") as (band, rows),
        builder.spans(0, maximum(k, 1), _DEPTH, "layer") as (layer, thickness),  # with no depth, zeros are written
    ):
        builder.do("vec.poll")
        depth, adds = named(minimum(thickness, k), "depth"), accumulates | builder.op("gt", layer, 0)
        block = a.sliced([(band, rows, 1), (layer, depth, 1)])
        pack_rows(nests, form, packed.pointer, block, is_crosswise(nests, block))
        # A register tile of several rows has an even number of them.
        with builder.range(rows, round_up(rows, min(2, blocking.rows)), named="spare") as spare:
            nests.write(packed.sliced([spare, (0, depth, 1)]), Uniform(0, total))
        # The register tiles of a band share out the fetching.
        pace = named(cdiv(UNROLL * width, cdiv(rows, blocking.rows)), "pace")
        with builder.range(origin, start + n, columns, "column") as column:
            is_last = nests.at_most(start + n, column + columns)
            following = nests.either(is_last, origin, column + columns, "next")
            ahead = vectors(following, nests.either(is_last, layer + _DEPTH, layer, "next_layer"))
            tiles = _Slice(nests, form, vectors(column, layer), width, depth, ahead, pace)
            first = named(maximum(column, start), "from")
            count = named(minimum(column + columns, start + n) - first, "count")
            strip = c.sliced([(band, rows, 1), (first - start, count, 1)])
            tiles.multiply(packed, strip, edge, first - column, adds)


@dataclass(frozen=True)
class _Slice:
    """One register tile's width of the right matrix, `depth` rows deep, with a pointer for each vector.

    `ahead` is the next slice, of which each turn of a register tile's loop asks for `pace` elements.
    """

    nests: Nests
    form: Format
    vectors: list[Value]
    width: int
    depth: Index
    ahead: list[Value]
    pace: Index

    def _line(self, word: Index) -> list[Value]:
        step = self.nests.fast_step(self.form.blocking.lanes)
        views = (View(each, (), (1,), frozenset()) for each in self.vectors)
        lanes = (step.convert(step.read(view, [Ramp(word * self.width, 1)]), self.form.total) for view in views)
        return [step.vector(each, self.form.total) for each in lanes]

    def multiply(self, rows: View, c: View, edge: View, skipped: Index, adds: Value) -> None:
        """`c` lacks the first `skipped` columns of the slice, and perhaps its last ones."""
        nests, builder, blocking = self.nests, self.nests.builder, self.form.blocking
        fills_tile = nests.where(nests.is_one(c.strides[1]), builder.op("eq", c.shape[1], blocking.columns))
        with builder.spans(0, c.shape[0], blocking.rows, "row") as (row, height):
            part, is_direct = c.narrowed(0, (row, height, 1)), builder.variable(False, "is_direct")

            def tile(count: int) -> None:
                fits = nests.where(fills_tile, builder.op("eq", height, count))
                builder.set(is_direct, fits)
                for at in range(count):
                    for column in (*range(0, blocking.columns, LINE // c.dtype.itemsize), blocking.columns - 1):
                        builder.do("vec.prefetch", part.pointer, part.at((at, 0)) + column)
                sums = self._sums(rows.narrowed(0, (row, count, 1)), row // blocking.rows)
                builder.choose(fits, lambda: self._write(sums, part, adds), lambda: self._write(sums, edge, False))

            def lowest(heights: tuple[int, ...]) -> None:
                if not heights:
                    tile(blocking.rows)
                    return
                builder.choose(
                    nests.at_most(height, heights[0]), partial(tile, heights[0]), partial(lowest, heights[1:])
                )

            lowest(tuple(each for each in _HEIGHTS if each < blocking.rows))
            with builder.when(~builder.get(is_direct)):
                deliver(nests, part, Stored(edge.sliced([(0, height, 1), (skipped, c.shape[1], 1)])), adds)

    def _write(self, sums: Sums, view: View, adds: Operand) -> None:
        builder, lanes = self.nests.builder, self.form.blocking.lanes
        places = {(row, column): view.at((row, 0)) + column for row, column in sums}
        if adds is not False:
            with builder.when(adds):
                for place, variable in sums.items():
                    before = builder.op("vec.read", view.pointer, places[place], lanes=lanes)
                    builder.set(variable, builder.get(variable) + before)
        for place, variable in sums.items():
            builder.do("vec.write", view.pointer, places[place], builder.get(variable))

    def _sums(self, rows: View, share: Index) -> Sums:
        """The sums of a row past the band's end are dropped."""
        builder, total, blocking = self.nests.builder, self.form.total, self.form.blocking
        count, starts = rows.shape[0], range(0, blocking.columns, blocking.lanes)
        assert isinstance(count, int)
        zeros = builder.full(0, total, (blocking.lanes,))
        sums = {(row, column): builder.variable(zeros, "sum") for row in range(count) for column in starts}
        left = builder.op("vec.advance", rows.pointer, rows.offset, named="left")
        turns = self.depth // UNROLL

        def add(words: list[Index]) -> None:
            running = {place: builder.get(variable) for place, variable in sums.items()}
            for word in words:
                line = self._line(word)
                for row in range(count):
                    element = builder.op("vec.read", left, row * rows.strides[0] + word)
                    factor = builder.full(element, total, (blocking.lanes,))
                    for column, vector in zip(starts, line, strict=True):
                        running[row, column] = add_product(self.nests, factor, vector, running[row, column])
            for place, variable in sums.items():
                builder.set(variable, running[place])

        with builder.range(0, turns, named="turn") as turn:
            self._fetch((share * turns + turn) * self.pace)
            add([turn * UNROLL + at for at in range(UNROLL)])
        with builder.range(turns * UNROLL, self.depth, named="word") as word:
            add([word])
        return sums

    def _fetch(self, offset: Index) -> None:
        blocking = self.form.blocking
        if blocking.rows == 1:
            return  # several streams, which nothing holds up, are quickest left to the hardware
        if self.width > blocking.columns and self.width * self.ahead[0].dtype.itemsize > 4 * LINE:
            return  # the slice is a small part of each row of its panel, and the rest would come too
        lines = cdiv(UNROLL * self.width * self.ahead[0].dtype.itemsize, LINE)
        assert isinstance(lines, int)
        for pointer in self.ahead[:: self.width // blocking.lanes]:
            for line in range(lines):
                self.nests.builder.do("vec.prefetch", pointer, offset + line * self.pace // lines, level=2)
