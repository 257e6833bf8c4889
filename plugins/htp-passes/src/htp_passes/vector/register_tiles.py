"""The innermost loops of a matrix product, whose sums stay in registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import LINE, UNROLL, Format
from htp_passes.vector.tiles import Stored, Tile, Uniform, mapped
from htp_passes.vector.views import View
from htp_tile.dtypes import bool_
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index, cdiv, minimum

Sums = dict[tuple[int, int], Value]  # a variable for each row and first column


def deliver(nests: Nests, c: View, sums: Tile, accumulates: Operand, by_vectors: bool = True) -> None:
    before = mapped("op.select", c.dtype, Uniform(accumulates, bool_), Stored(c), Uniform(0, c.dtype))
    total = mapped("op.add", c.dtype, before, sums)
    widths = nests.widths(total) if by_vectors else None
    nests.sweep(c.shape, widths, lambda step, point: step.write(c, point, total.at(step, point)))


@dataclass(frozen=True)
class RegisterTiles:
    """A few rows of words times each packed panel. Meanwhile it asks for the `upcoming` rows of the left matrix."""

    nests: Nests
    form: Format
    rows: View
    panels: Value
    words: Index
    upcoming: View

    def multiply(self, c: View, edge: View, adds: Value, is_far: Value) -> None:
        """A tile that does not fit in `c` goes by way of `edge`. If `c` `is_far`, it is asked for early."""
        nests, builder, blocking = self.nests, self.nests.builder, self.form.blocking
        (height, width), columns = c.shape, blocking.columns
        is_usual = nests.where(nests.at_most(blocking.rows, height), nests.is_one(c.strides[1]))
        whole = nests.either(is_usual, width // columns, 0, "whole")
        with builder.range(0, whole, named="panel") as panel:
            self._whole(
                c.reshaped(c.shape, (c.strides[0], 1)).narrowed(1, (panel * columns, columns, 1)), panel, adds, is_far
            )
        with builder.range(whole, cdiv(width, columns), named="panel") as panel:
            self._partial(
                c.narrowed(1, (panel * columns, minimum(width - panel * columns, columns), 1)), panel, edge, adds
            )

    def _whole(self, c: View, panel: Index, adds: Value, is_far: Value) -> None:
        builder, blocking = self.nests.builder, self.form.blocking
        with builder.when(is_far):
            for row in range(blocking.rows):
                for column in (*range(0, blocking.columns, LINE // c.dtype.itemsize), blocking.columns - 1):
                    builder.do("vec.prefetch", c.pointer, c.at((row, column)))
        sums = self._sums(panel, blocking.rows, blocking.columns, UNROLL)
        with builder.when(adds):
            for place, variable in sums.items():
                before = builder.op("vec.read", c.pointer, c.at(place), lanes=blocking.lanes)
                builder.set(variable, builder.get(variable) + before)
        self._write(sums, c)

    def _partial(self, c: View, panel: Index, edge: View, adds: Value) -> None:
        nests, builder, blocking = self.nests, self.nests.builder, self.form.blocking
        (height, width), rows, columns = c.shape, blocking.rows, blocking.columns

        def compute(rows: int, columns: int) -> Callable[[], None]:
            return lambda: self._write(self._sums(panel, rows, columns, 1), edge)

        builder.choose(
            columns > 2 * blocking.lanes and nests.at_most(width, columns // 2),
            compute(rows, columns // 2),
            lambda: builder.choose(nests.at_most(height, 4), compute(4, columns), compute(rows, columns)),
        )
        deliver(nests, c, Stored(replace(edge, shape=c.shape)), adds)

    def _write(self, sums: Sums, view: View) -> None:
        builder = self.nests.builder
        for place, variable in sums.items():
            builder.do("vec.write", view.pointer, view.at(place), builder.get(variable))

    def _sums(self, panel: Index, rows: int, columns: int, unroll: int) -> Sums:
        builder, form, blocking = self.nests.builder, self.form, self.form.blocking
        zero, starts = builder.full(0, form.total, (blocking.lanes,)), range(0, columns, blocking.lanes)
        sums = {(row, column): builder.variable(zero, "sum") for row in range(rows) for column in starts}
        right = builder.op("vec.advance", self.panels, panel * form.panel_pitch(self.words), named="right")
        lefts = [
            builder.op("vec.advance", self.rows.pointer, self.rows.at((row, 0)), named="left") for row in range(rows)
        ]
        with builder.range(0, self.words, unroll, "word") as first:
            if unroll > 1:
                ahead = self.upcoming.at((panel % 8, 0)) + first * form.group
                builder.do("vec.prefetch", self.upcoming.pointer, ahead, level=2)
            running = {place: builder.get(variable) for place, variable in sums.items()}
            for word in (first + at for at in range(unroll)):
                line = [
                    builder.op("vec.read", right, word * blocking.columns + at, lanes=blocking.lanes) for at in starts
                ]
                for row, left in enumerate(lefts):
                    factor = builder.full(builder.op("vec.read", left, word), form.word, (blocking.lanes,))
                    for column, vector in zip(starts, line, strict=True):
                        running[row, column] = self._add_product(factor, vector, running[row, column])
            for place, variable in sums.items():
                builder.set(variable, running[place])
        return sums

    def _add_product(self, left: Value, right: Value, total: Value) -> Value:
        builder = self.nests.builder
        if self.form.group > 1:
            return builder.op("vec.dot", left, right, total, dtype=self.form.element)
        fuses = total.dtype.is_float and self.nests.machine.fma
        return builder.op("fma", left, right, total) if fuses else total + left * right
