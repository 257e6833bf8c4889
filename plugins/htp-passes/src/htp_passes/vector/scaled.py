"""Loops that add up products of groups of the depth, each scaled by rows and by columns: quantised weights.

    for k in tl.tiles(K, size=32):
        acc += (x[m, k] @ w[k, n]) * x_scales[m, k.start // 32][:, None] * w_scales[k.start // 32, n]

The loop stays, to work out the scales and to run its checks. One product then does all the groups.
"""

from __future__ import annotations

from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from htp_passes.storage import is_tile, widens
from htp_passes.vector.panels import WordPanelled
from htp_passes.vector.tiles import Stored, Tile, Uniform, mapped
from htp_passes.vector.views import View
from htp_passes.vector.words import WordFormat, multiply_words
from htp_tile import symbolic
from htp_tile.dtypes import f32, i32
from htp_tile.normal.analyses import DefUse, defined_names
from htp_tile.normal.statements import Loop, Op, walk
from htp_tile.normal.values import Operand, Value, names_in
from htp_tile.symbolic import Index, cdiv

if TYPE_CHECKING:
    from htp_passes.vector.lowering import Lowering


class _Unlike(Exception):
    """The loop has another form."""


def _expect(holds: object) -> None:
    if not holds:
        raise _Unlike


class ScaledLoop:
    """`products` are the statements that the one product replaces."""

    @classmethod
    def of(cls, loop: Loop, def_use: DefUse) -> ScaledLoop | None:
        try:
            return cls(loop, def_use)
        except _Unlike:
            return None

    def __init__(self, loop: Loop, def_use: DefUse) -> None:
        _expect(len(loop.axes) == 1 and not (loop.parallel or loop.reverse) and loop.until is None)
        body = [each for each in loop.body if isinstance(each, Op)]
        _expect(len(body) == len(loop.body) and any(op.attrs.get("bits") for op in body if op.name == "op.load_panels"))
        writers = [op for op in body if op.intrinsic.effects.writes or op.name == "op.call"]
        _expect([op.name for op in writers] == ["op.set"])
        self.loop, self._def_use, self._axis = loop, def_use, loop.axes[0]
        self._inside = {name for each in walk([loop]) for name in defined_names(each)}
        self.products: set[Op] = {writers[0]}
        self.by_row: list[Operand] = []
        self.by_column: list[Operand] = []
        self._variable, total = writers[0].args
        self._product = self._sum(self._take(total, "op.add", "op.matmul"))
        _expect(self._variable.dtype is f32 and None not in self._variable.shape and len(self._variable.shape) == 2)
        _expect(self._product.result.dtype in (f32, i32))
        _expect(not any(op.name == "op.get" and op.args[0] == self._variable for op in set(body) - self.products))
        self._left = self._take(self._take(self._exact(self._product.args[0]), "op.load").args[0], "op.slice")
        self._panels = self._take(self._right(self._product.args[1]), "op.load_panels")
        _expect(self._panels.attrs.get("bits"))
        self._follow_depth()

    def _follow_depth(self) -> None:
        """Only the depth of the two matrices may change from turn to turn, and by one group."""
        axis, (*outer, depth), (panels, *columns, top, height) = self._axis, self._left.args[1], self._panels.args
        _expect(isinstance(depth, tuple) and depth[1:] == (height, 1))
        view = self._def_use.producer(panels)
        self._storage = view.args if view in self.loop.body and view and view.name == "op.slice" else (panels,)
        _expect(self._inside.isdisjoint(names_in((self._left.args[0], *outer, *columns, *self._storage))))
        self._group: Any = axis.step if axis.size else height
        _expect(isinstance(self._group, int) and self._group and self._group * self._panels.attrs["bits"] % 32 == 0)
        _expect(height == symbolic.symbol(axis.size) if axis.size else axis.step == 1)
        self._tops = self._first(depth[0]), self._first(top)

    def _first(self, start: Index) -> Index:
        """Where the depth begins, if each turn takes the next group."""
        offset = start - symbolic.symbol(self._axis.index) * (1 if self._axis.size else self._group)
        _expect(self._inside.isdisjoint(symbolic.names(offset)))
        return symbolic.substitute(start, {self._axis.index: self._axis.start})

    def _made_by(self, value: Any) -> Op | None:
        op = self._def_use.producer(value)
        return op if op and op.result.name in self._inside and len(self._def_use.users[value.name]) == 1 else None

    def _take(self, value: Any, *names: str) -> Op:
        if (op := self._made_by(value)) is None or op.name not in names:
            raise _Unlike
        self.products.add(op)
        return op

    def _has(self, value: Any, name: str) -> bool:
        """Whether the intrinsic is among the factors of a value."""
        op = self._made_by(value)
        return op is not None and (
            op.name == name or (op.name in ("op.mul", "op.cast") and any(self._has(each, name) for each in op.args))
        )

    def _sum(self, op: Op) -> Op:
        if op.name == "op.matmul":
            _expect(len(op.args) == 3 and self._take(op.args[2], "op.get").args[0] == self._variable)
            return op
        before, term = op.args if self._has(op.args[1], "op.matmul") else op.args[::-1]
        _expect(self._take(before, "op.get").args[0] == self._variable)
        term = self._unscaled(term, "op.matmul", by_rows=True)
        if (cast := self._made_by(term)) and cast.name == "op.cast":
            term = self._take(term, "op.cast").args[0]
        _expect(len((product := self._take(term, "op.matmul")).args) == 2)
        return product

    def _right(self, value: Value) -> Value:
        return self._exact(self._unscaled(value, "op.load_panels", by_rows=False))

    def _exact(self, value: Any) -> Any:
        while (op := self._made_by(value)) and widens(op):
            value = self._take(value, "op.cast").args[0]
        return value

    def _unscaled(self, value: Any, name: str, by_rows: bool) -> Any:
        while (op := self._made_by(value)) and op.name == "op.mul" and op.result.dtype is f32:
            self.products.add(op)
            value, factor = op.args if self._has(op.args[0], name) else op.args[::-1]
            self._add_factor(factor, by_rows)
        return value

    def _add_factor(self, factor: Any, by_rows: bool) -> None:
        op = self._def_use.producer(factor)
        if not is_tile(factor):
            self.by_column.append(factor)
        elif op and op.name == "op.mul":
            for each in self._take(factor, "op.mul").args:
                self._add_factor(each, by_rows)
        elif op and op.name == "op.broadcast":
            shape = op.args[0].shape if is_tile(op.args[0]) else (1, 1)
            _expect(shape[0] == 1 or (shape[1] == 1 and by_rows))
            (self.by_column if shape[0] == 1 else self.by_row).append(factor)
        else:
            raise _Unlike

    def lower(self, lowering: Lowering) -> bool:
        """False if the panels don't suit the product."""
        nests, axis, bits, dtype = lowering.nests, self._axis, self._panels.attrs["bits"], self._panels.attrs["dtype"]
        panels = lowering.views[self._storage[0].name]
        for index in self._storage[1:]:
            panels = panels.sliced(lowering.mapped(index))
        if not WordPanelled.is_dense(nests, panels):
            return False
        extent = lowering.builder.facts.maximum(lowering.mapped(axis.stop - axis.start), 0)
        depth, groups = (extent, cdiv(extent, self._group)) if axis.size else (extent * self._group, extent)
        first, (left_top, top) = lowering.mapped(self._panels.args[1]), lowering.mapped(self._tops)
        scales = self._scales(lowering, groups, first % nests.machine.lanes)
        left = lowering.views[self._left.args[0].name]
        left = left.sliced([*lowering.mapped(self._left.args[1][:-1]), (left_top, depth, 1)])
        total = lowering.variables[self._variable.name].get(self._product).view
        right = WordPanelled(nests, panels, first, total.shape[1], dtype, (top, depth), bits, dtype)
        form = WordFormat.choose(nests.machine, left.dtype, dtype, bits, self._product.result.dtype, self._group)
        multiply_words(nests, form, total, left, *right.aligned(), True, *scales)
        return True

    def _scales(self, lowering: Lowering, groups: Index, skipped: Index) -> tuple[View, View]:
        """Runs the loop, to fill a table for the rows and one for the columns, whose first `skipped` are unused.

        Where the columns' scales are such a table already, they stay where they are.
        """
        nests, builder, (m, n) = lowering.nests, lowering.builder, lowering.mapped(self._variable.shape)
        rows, columns = (nests.scratch(f32, (groups, size + nests.machine.lanes)) for size in (m, n))
        start, step = lowering.mapped(self._axis.start), self._group if self._axis.size else 1
        group = (symbolic.symbol(self._axis.index) - start) // step
        given: list[View] = []

        def product(factors: list[Operand], constant_along: int) -> Tile:
            tiles = [lowering.typed(lowering.tile(each, f32)) for each in lowering.mapped(tuple(factors))]
            lines = [each.narrowed(constant_along, 0) if each.shape else each for each in tiles]
            return reduce(partial(mapped, "op.mul", f32), lines) if lines else lowering.typed(Uniform(1.0, f32))

        def is_usable(table: View) -> Operand:
            lanes = nests.machine.lanes
            return nests.where(nests.is_one(table.strides[1]), nests.is_one(skipped + n % lanes + 1))

        def fill() -> None:
            with builder.when(nests.where(nests.at_most(1, m), nests.at_most(1, n))):
                nests.write(rows.sliced([group, (0, m, 1)]), product(self.by_row, 1))
                given.extend(self._as_table(line := product(self.by_column, 0), start, step))
                copy = nests.retyped(columns, given[0].dtype) if given else columns
                write = partial(nests.write, copy.sliced([group, (skipped, n, 1)]), line)
                builder.choose(bool(given) and is_usable(given[0]), lambda: None, write)

        lowering.loop_without(self.loop, self.products, [*self.by_row, *self.by_column], fill)
        if not given:
            return rows, columns
        return rows, nests.either_view(is_usable(given[0]), given[0], nests.retyped(columns, given[0].dtype))

    def _as_table(self, line: Tile, start: Index, step: int) -> list[View]:
        """The memory of which each turn loads the next row, if it does."""
        if not isinstance(line, Stored) or line.view.is_scratch or line.view.pointer.name in self._inside:
            return []
        view, turn = line.view, symbolic.symbol("<turn>")
        first, second, every = (
            symbolic.substitute(view.offset, {self._axis.index: start + step * x}) for x in (0, 1, turn)
        )
        is_regular = every == first + turn * (second - first) and self._inside.isdisjoint(symbolic.names(every))
        return [view.reshaped((1, *view.shape), (second - first, *view.strides), first)] if is_regular else []
