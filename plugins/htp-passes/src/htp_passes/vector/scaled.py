"""Loops that add up products of groups of the depth, each scaled by rows and by columns: quantised weights.

    for k in tl.tiles(K, size=32):
        acc += (x[m, k] @ w[k, n]) * x_scales[m, k.start // 32][:, None] * w_scales[k.start // 32, n]

The loop stays, to work out the scales and to run its checks. One product then does all the groups.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from htp_passes.storage import is_tile, widens
from htp_passes.vector.panels import WordPanelled
from htp_passes.vector.tiles import Tile, Uniform, converted, mapped
from htp_passes.vector.words import WordFormat, multiply_words
from htp_tile import symbolic
from htp_tile.dtypes import f32, i32
from htp_tile.normal.analyses import DefUse, defined_names
from htp_tile.normal.statements import Loop, Op
from htp_tile.normal.types import TensorType
from htp_tile.normal.values import Operand, Value, names_in
from htp_tile.symbolic import Index, cdiv, maximum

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
        self._inside = {name for each in (loop, *body) for name in defined_names(each)}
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
        _expect(self._panels.attrs.get("bits") and isinstance(self._left.result.type, TensorType))
        *outer, depth = self._left.args[1]
        _expect(isinstance(depth, tuple) and depth[2] == 1 and depth[1] == self._panels.args[4])
        storage = def_use.producer(self._panels.args[0])
        self._storage = storage if storage in body and storage.name == "op.slice" else None
        unchanging = (self._left.args[0], tuple(outer), self._panels.args[1:3])
        _expect(
            self._inside.isdisjoint(
                names_in((unchanging, self._storage.args if self._storage else self._panels.args[0]))
            )
        )
        group = self._axis.step if self._axis.size else depth[1]
        _expect(isinstance(group, int) and group > 0 and group % (32 // self._panels.attrs["bits"]) == 0)
        _expect(depth[1] == symbolic.symbol(self._axis.size) if self._axis.size else self._axis.step == 1)
        self._group: Any = group
        self._left_top, self._right_top = self._first(depth[0]), self._first(self._panels.args[3])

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
            (self.by_column if shape[0] == 1 else self.by_row).append(op.args[0])
        else:
            raise _Unlike

    def lower(self, lowering: Lowering) -> bool:
        """False if the panels don't suit the product."""
        nests, builder, axis = lowering.nests, lowering.builder, self._axis
        storage = self._storage.args[0] if self._storage else self._panels.args[0]
        if not WordPanelled.is_dense(nests, lowering.views[storage.name]):
            return False
        (start, stop), (m, n) = lowering.mapped((axis.start, axis.stop)), lowering.mapped(self._variable.shape)
        extent = builder.facts.maximum(stop - start, 0)
        depth, groups = (extent, cdiv(extent, self._group)) if axis.size else (extent * self._group, extent)
        first, lanes = lowering.mapped(self._panels.args[1]), nests.machine.lanes
        rows, columns = nests.scratch(f32, (groups, m)), nests.scratch(f32, (groups, maximum(n, 1) + lanes))

        def scales(factors: list[Operand], shape: tuple[Index, Index]) -> Tile:
            total: Tile = lowering.typed(Uniform(1.0, f32)).broadcast(shape)
            for each in factors:
                factor = lowering.typed(lowering.tile(lowering.mapped(each), f32)).broadcast(shape)
                total = mapped("op.mul", f32, total, converted(factor, f32))
            return total

        def note_scales() -> None:
            group = (symbolic.symbol(axis.index) - start) // (self._group if axis.size else 1)
            nests.write(rows.narrowed(0, group), scales(self.by_row, (m, 1)).narrowed(1, 0))
            nests.write(columns.sliced([group, (first % lanes, n, 1)]), scales(self.by_column, (1, n)).narrowed(0, 0))

        lowering.loop_without(self.loop, self.products, [*self.by_row, *self.by_column], note_scales)
        panels = lowering.views[storage.name]
        panels = panels.sliced(lowering.mapped(self._storage.args[1])) if self._storage else panels
        top, left_top, attrs = *lowering.mapped((self._right_top, self._left_top)), self._panels.attrs
        right = WordPanelled(nests, panels, first, n, attrs["dtype"], (top, depth), attrs["bits"], attrs["dtype"])
        left = lowering.views[self._left.args[0].name]
        left = left.sliced([*lowering.mapped(self._left.args[1][:-1]), (left_top, depth, 1)])
        total = lowering.variables[self._variable.name].get(self._product).view
        form = WordFormat.choose(
            nests.machine, left.dtype, right.stored_as, right.bits, self._product.result.dtype, self._group
        )
        panels, first = right.aligned()
        multiply_words(nests, form, total, left, panels, first, True, rows, columns)
        return True
