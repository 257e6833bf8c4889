"""The innermost loops of a matrix product, whose sums stay in registers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from htp_passes.vector.lanes import Step
from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import LINE, UNROLL, Format
from htp_passes.vector.tiles import Stored, Tile, Uniform, mapped
from htp_passes.vector.views import View
from htp_tile.dtypes import DType, bool_, i8
from htp_tile.normal.builder import Builder
from htp_tile.normal.types import PointerType, TileType
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index, cdiv, maximum, minimum, round_up

DEEPEST = 512  # a longer sum goes in blocks, to stay accurate
FEWER_ROWS = 4  # a second height of tile, for the last rows of a matrix
Sums = dict[tuple[int, int], Value]  # a variable for each row and first column
Masks = dict[int, Operand]  # by a vector's first column


def product_parameters(
    nests: Nests, total: DType, left: DType, right: DType, b_axis: int = 1
) -> tuple[View, View, View, Value]:
    m, n, k = nests.size_parameters("m", "n", "k")
    c = nests.matrix_parameter("c", total, (m, n))
    a, b = nests.matrix_parameter("a", left, (m, k)), nests.matrix_parameter("b", right, (k, n), b_axis)
    return c, a, b, nests.builder.parameter("accumulates", TileType(bool_))


def even_step(nests: Nests, extent: Index, most: Index, multiple: int, named: str) -> Index:
    """The size of equal spans of about `most` or less."""
    return nests.named(round_up(cdiv(extent, cdiv(extent, most)), multiple), named)


def as_panels(form: Format, matrix: View, panel_pitch: Index, word_pitch: Index) -> View:
    (words, width), columns = matrix.shape, form.blocking.columns
    return matrix.reshaped((cdiv(width, columns), words, columns), (panel_pitch, word_pitch, 1))


def deliver(nests: Nests, c: View, sums: Tile, accumulates: Operand, by_vectors: bool = True) -> None:
    before = mapped("op.select", c.dtype, Uniform(accumulates, bool_), Stored(c), Uniform(0, c.dtype))
    total = mapped("op.add", c.dtype, before, sums)
    widths = nests.widths(total) if by_vectors else None
    nests.sweep(c.shape, widths, lambda step, point: step.write(c, point, total.at(step, point)))


def add_product(nests: Nests, left: Value, right: Value, total: Value) -> Value:
    fuses = total.dtype.is_float and nests.machine.fma
    return nests.builder.op("fma", left, right, total) if fuses else total + left * right


@dataclass(frozen=True)
class RegisterTiles:
    """Up to a register tile's `rows` of words, times `panels`, whose axes are panel, word and column.

    Packed operands have their depth padded, so their loop is unrolled; it also asks for the `upcoming` rows.
    """

    nests: Nests
    form: Format
    rows: View
    panels: View
    upcoming: View | None = None
    first_sums: View | None = None  # one for each row, if not zero
    fetched: tuple[Index, Index] | None = None  # each panel asks for the memory so far on, so many words deep

    def multiply(self, c: View, adds: Value, is_far: Operand = False) -> None:
        """If `c` `is_far`, it is asked for early."""
        nests, builder, form, blocking = self.nests, self.nests.builder, self.form, self.form.blocking
        (height, width), columns = c.shape, blocking.columns
        whole = nests.either(nests.is_one(c.strides[1]), width // columns, 0, "whole")
        runs = c.reshaped(c.shape, (c.strides[0], 1))
        builder.choose(
            nests.at_most(height, FEWER_ROWS),
            lambda: self._whole_panels(runs, whole, FEWER_ROWS, 1, adds, False),
            lambda: self._whole_panels(runs, whole, blocking.rows, UNROLL if self.upcoming else 1, adds, is_far),
        )
        name = f"edge_tile_{form.element}_{self.panels.dtype}_{form.total}"
        routine = nests.module.routine(name, partial(_edge_tile, form, self.panels.dtype))
        with builder.range(whole, cdiv(width, columns), named="panel") as panel:
            self._fetch(panel)
            part = c.narrowed(1, (panel * columns, minimum(width - panel * columns, columns), 1))
            views = part, self.rows, self.panels.narrowed(0, panel)
            matrices = [argument for view in views for argument in nests.matrix_arguments(view)]
            starts = [self.first_sums.pointer] if self.first_sums else []
            builder.do("call", routine, *part.shape, self.panels.shape[1], *matrices, adds, *starts)

    def partial_panel(self, c: View, adds: Operand, vectors: int) -> None:
        """`c` has unit strides along its rows, which end within the last of so many vectors."""
        nests, builder, blocking = self.nests, self.nests.builder, self.form.blocking
        last = (vectors - 1) * blocking.lanes
        masks = {last: Step(builder, width=blocking.lanes, count=c.shape[1] - last).active()}
        read_masks = masks if nests.machine.masks(self.panels.dtype) else {}
        # Whole tiles, and then the rest: where the rows lie in a tile is worked out twice, not for each.
        whole = nests.named(maximum(c.shape[0] // blocking.rows, 1) * blocking.rows, "whole")
        with builder.spans(0, c.shape[0], whole, "part") as (first, count):
            height = nests.named(minimum(count, blocking.rows), "height")
            with builder.range(first, first + count, blocking.rows, "row") as row:
                rows, part = (_advanced(builder, each.narrowed(0, (row, height, 1))) for each in (self.rows, c))
                tile = replace(self, rows=rows)
                sums = tile._sums(0, blocking.rows, last + blocking.lanes, 1, read_masks)
                builder.choose(
                    vectors == 1 and self._may_overrun(c, row + height, adds),
                    partial(tile._write, sums, part, 0, False, {}),
                    partial(tile._write, sums, part, 0, adds, masks),
                )

    def _may_overrun(self, c: View, done: Index, adds: Operand) -> Operand:
        """Whether a whole vector spills only onto rows that are written later. Only AVX-512 masks a store cheaply."""
        nests, (m, n) = self.nests, c.shape
        return not nests.machine.masks(i8) and nests.where(
            nests.builder.op("invert", adds),
            nests.is_one(c.strides[0] - n + 1),
            nests.at_most(self.form.blocking.lanes, (m - done) * n),
        )

    def _fetch(self, panel: Index) -> None:
        if self.fetched:
            builder, panels, (offset, count) = self.nests.builder, self.panels, self.fetched
            with builder.range(0, count, named="fetched") as word:
                for column in range(0, self.form.blocking.columns, LINE // panels.dtype.itemsize):
                    builder.do("vec.prefetch", panels.pointer, panels.at((panel, word, column)) + offset, level=2)

    def _row(self, row: int) -> Index:
        """Rows past the last one repeat it, and so write the same values to the same place."""
        return self.nests.builder.facts.minimum(row, self.rows.shape[0] - 1)

    def _whole_panels(self, c: View, count: Index, rows: int, unroll: int, adds: Value, is_far: Operand) -> None:
        builder, blocking = self.nests.builder, self.form.blocking
        with builder.range(0, count, named="panel") as panel:
            first = panel * blocking.columns
            if is_far is not False:
                with builder.when(is_far):
                    for row in range(rows):
                        for column in (*range(0, blocking.columns, LINE // c.dtype.itemsize), blocking.columns - 1):
                            builder.do("vec.prefetch", c.pointer, c.at((self._row(row), first + column)))
            self._fetch(panel)
            self._write(self._sums(panel, rows, blocking.columns, unroll, {}), c, first, adds, {})

    def _write(self, sums: Sums, c: View, first: Index, adds: Operand, masks: Masks) -> None:
        builder, lanes = self.nests.builder, self.form.blocking.lanes
        places = {(row, column): c.at((self._row(row), first + column)) for row, column in sums}
        with builder.when(adds):
            for (row, column), variable in sums.items():
                before = builder.op("vec.read", c.pointer, places[row, column], *_masked(masks, column), lanes=lanes)
                builder.set(variable, builder.get(variable) + before)
        for (row, column), variable in sums.items():
            builder.do("vec.write", c.pointer, places[row, column], builder.get(variable), *_masked(masks, column))

    def _sums(self, panel: Index, rows: int, columns: int, unroll: int, masks: Masks) -> Sums:
        builder, form, lanes = self.nests.builder, self.form, self.form.blocking.lanes
        sums: Sums = {}
        starts = range(0, columns, lanes)
        for row in range(rows):
            start = builder.op("vec.read", self.first_sums.pointer, self._row(row)) if self.first_sums else 0
            vector = builder.full(start, form.total, (lanes,))
            sums |= {(row, column): builder.variable(vector, "sum") for column in starts}
        right = builder.op("vec.advance", self.panels.pointer, self.panels.at((panel, 0, 0)), named="right")
        lefts = [
            builder.op("vec.advance", self.rows.pointer, self.rows.at((self._row(row), 0)), named="left")
            for row in range(rows)
        ]
        with builder.range(0, self.panels.shape[1], unroll, "word") as first:
            if self.upcoming and unroll > 1:
                builder.do(
                    "vec.prefetch",
                    self.upcoming.pointer,
                    self.upcoming.at((panel % 8, 0)) + first * form.group,
                    level=2,
                )
            running = {place: builder.get(variable) for place, variable in sums.items()}
            for word in (first + at for at in range(unroll)):
                base = word * self.panels.strides[1]
                line = [builder.op("vec.read", right, base + at, *_masked(masks, at), lanes=lanes) for at in starts]
                line = [builder.cast(each, form.word) for each in line]
                for row, left in enumerate(lefts):
                    factor = builder.full(
                        builder.op("vec.read", left, word * self.rows.strides[1]), form.word, (lanes,)
                    )
                    for column, vector in zip(starts, line, strict=True):
                        running[row, column] = self._add_product(factor, vector, running[row, column])
            for place, variable in sums.items():
                builder.set(variable, running[place])
        return sums

    def _add_product(self, left: Value, right: Value, total: Value) -> Value:
        builder = self.nests.builder
        if self.form.group > 1:
            return builder.op("vec.dot", left, right, total, dtype=self.form.element, unsigned=bool(self.form.bias))
        return add_product(self.nests, left, right, total)


def _advanced(builder: Builder, view: View) -> View:
    return replace(view, pointer=builder.op("vec.advance", view.pointer, view.offset), offset=0)


def _masked(masks: Masks, column: int) -> tuple[Operand, ...]:
    return (1, masks[column]) if column in masks else ()


def _edge_tile(form: Format, right: DType, nests: Nests) -> None:
    """A column of register tiles of any width. Where `c` has gaps along its rows, the sums go by way of a buffer."""
    builder, blocking = nests.builder, form.blocking
    c, rows, panel, adds = product_parameters(nests, form.total, form.word, right)
    starts = View(builder.parameter("starts", PointerType(form.total)), (), (), frozenset()) if form.bias else None
    tiles = RegisterTiles(nests, form, rows, as_panels(form, panel, 0, panel.strides[0]), first_sums=starts)
    buffer = replace(nests.scratch(form.total, (c.shape[0], blocking.columns)), shape=c.shape)
    is_dense = builder.op("eq", c.strides[1], 1)
    into = nests.either_view(is_dense, c.reshaped(c.shape, (c.strides[0], 1)), buffer)
    for vectors in range(1, blocking.columns // blocking.lanes + 1):
        with builder.when(builder.op("eq", cdiv(c.shape[1], blocking.lanes), vectors)):
            tiles.partial_panel(into, adds & is_dense, vectors)
    with builder.when(~is_dense):
        deliver(nests, c, Stored(buffer), adds, by_vectors=False)
