"""The innermost loops of a matrix product, whose sums stay in registers."""

from __future__ import annotations

from dataclasses import dataclass, replace

from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import LINE, UNROLL, Format
from htp_passes.vector.tiles import Stored, Tile, Uniform, mapped
from htp_passes.vector.views import View
from htp_tile.dtypes import bool_
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index, cdiv, minimum

_FEWER_ROWS = 4  # a second height of tile, for the last rows of a matrix
Sums = dict[tuple[int, int], Value]  # a variable for each row and first column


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
    beyond: Index = 0  # if not 0, each line of the panels asks for the one so far on

    def multiply(self, c: View, edge: View, adds: Value, is_far: Operand = False) -> None:
        """A tile that does not fit in `c` goes by way of `edge`. If `c` `is_far`, it is asked for early."""
        nests, builder, blocking = self.nests, self.nests.builder, self.form.blocking
        (height, width), columns = c.shape, blocking.columns
        whole = nests.either(nests.is_one(c.strides[1]), width // columns, 0, "whole")
        runs = c.reshaped(c.shape, (c.strides[0], 1))
        builder.choose(
            nests.at_most(height, _FEWER_ROWS),
            lambda: self._whole_panels(runs, whole, _FEWER_ROWS, 1, adds, False),
            lambda: self._whole_panels(runs, whole, blocking.rows, UNROLL if self.upcoming else 1, adds, is_far),
        )
        with builder.range(whole, cdiv(width, columns), named="panel") as panel:
            part = c.narrowed(1, (panel * columns, minimum(width - panel * columns, columns), 1))
            builder.choose(
                nests.at_most(part.shape[1], columns // 2),
                lambda: self._write(self._sums(panel, blocking.rows, columns // 2, 1), edge, 0),
                lambda: self._write(self._sums(panel, blocking.rows, columns, 1), edge, 0),
            )
            deliver(nests, part, Stored(replace(edge, shape=part.shape)), adds)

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
            sums = self._sums(panel, rows, blocking.columns, unroll)
            with builder.when(adds):
                for (row, column), variable in sums.items():
                    before = builder.op(
                        "vec.read", c.pointer, c.at((self._row(row), first + column)), lanes=blocking.lanes
                    )
                    builder.set(variable, builder.get(variable) + before)
            self._write(sums, c, first)

    def _write(self, sums: Sums, view: View, first: Index) -> None:
        builder = self.nests.builder
        for (row, column), variable in sums.items():
            builder.do("vec.write", view.pointer, view.at((self._row(row), first + column)), builder.get(variable))

    def _sums(self, panel: Index, rows: int, columns: int, unroll: int) -> Sums:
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
                line = [builder.op("vec.read", right, word * self.panels.strides[1] + at, lanes=lanes) for at in starts]
                for at in range(0, columns, LINE // right.dtype.itemsize) if self.beyond != 0 else ():
                    builder.do("vec.prefetch", right, word * self.panels.strides[1] + at + self.beyond, level=2)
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
