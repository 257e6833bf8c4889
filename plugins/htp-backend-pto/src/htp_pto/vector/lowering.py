"""Lowers one kernel: decides which tiles are kept and where, and keeps recipes from outliving what they read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from htp_passes.cloning import stem
from htp_passes.storage import is_tile
from htp_passes.turns import count_of
from htp_pto.support import unsupported
from htp_pto.vector.geometry import Geometry
from htp_pto.vector.iterated import is_iterated
from htp_pto.vector.lifetimes import Survey, is_recipe
from htp_pto.vector.memories import Layout, Resident, Storage, Strided
from htp_pto.vector.recipes import Recipes, origin
from htp_pto.vector.values import Datum, Place, Point, Positions
from htp_pto.vector.window import Window
from htp_tile import symbolic
from htp_tile.contracts import Handlers, find_handler
from htp_tile.dtypes import DType
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Axis, Block, If, Loop, Op, Statement, walk_ops
from htp_tile.normal.types import INDEX, PointerType, Shape, TensorType, TileType
from htp_tile.normal.values import Operand, Value, canonical, leaves
from htp_tile.strides import row_major
from htp_tile.symbolic import Index

_LONGEST_RECIPE = 100  # it is followed by recursion
_BUFFERS = 2
_ALWAYS_KEPT = 1024  # bytes


class Lowering:
    """A window has up to `size` elements, and `room` bytes of UB may hold whole tiles.

    Other tiles spill to global memory: `spills` has, for each type, the pointer to this block's share, and its length.
    """

    def __init__(self, survey: Survey, names: Names, handlers: Sequence[Handlers], size: int, room: int) -> None:
        self.survey, self.builder, self.recipes = survey, Builder(names), Recipes(handlers)
        self.builder.facts = survey.facts
        shapes = (each.shape for op in survey.ops for each in op.results if isinstance(each.type, TileType))
        self.geometry = Geometry(self.builder, survey.bounds, size, shapes)
        self.geometry.positive = survey.positive
        self.spills: dict[DType, tuple[Value, Index]] = {}
        self.demands: list[Op] = []  # checks that the host makes before it submits the task
        self._room, self._now = room, 0
        self._kept: list[tuple[int, int]] = []  # bytes, and until when
        self._live: list[Op] = []  # recipes in scope that read memory
        self._reads: dict[str, frozenset[str]] = {}
        self._lengths: dict[str, int] = {}

    def block(self, block: Block) -> None:
        outer = len(self._live)
        for each in block:
            self._now = self.survey.order.first[each]
            self._settle_before(each)
            self.builder.where = each.where
            if isinstance(each, Op):
                self._op(each)
            elif isinstance(each, If):
                self._branch(each)
            else:
                self._loop(each)
        del self._live[outer:]

    def _op(self, op: Op) -> None:
        if is_recipe(op):
            self._remember(op)
        elif op.intrinsic.elementwise or op.name in ("op.slice", "op.load", "op.full", "op.broadcast", "op.gather"):
            self.define(op, self.recipes.follow(Window(self.builder), op, ()))
        else:
            handler = find_handler(self.recipes.handlers, op)
            assert handler is not None, op.name
            handler.apply(self, op, *op.args, **op.attrs)

    def define(self, op: Op, x: Datum) -> None:
        """Give a scalar its value. An i64 keeps its name, which shapes and indices mention."""
        scalar, statements = Window(self.builder).element(x, Point()), self.builder.statements
        if op.result.type != INDEX:
            self.recipes.scalars[op.result.name] = scalar
        else:
            statements.append(
                replace(self.builder.make("full", (scalar, ()), {"dtype": INDEX.dtype}), results=op.results)
            )

    def _remember(self, op: Op) -> None:
        name, plan = op.result.name, self.survey.plan
        self.recipes.ops[name] = op
        if not is_tile(op.result):
            return
        self._reads[name] = self._reads_of(op)
        self._lengths[name] = 1 + max((self._lengths.get(each, 0) for each in op.uses), default=0)
        self._live += [op] * bool(self._reads[name])
        is_wanted_again = name in plan.stored or (name in plan.revisited and op.name == "op.load" and self._is_far(op))
        is_wanted_again |= is_iterated(op) and self.survey.is_in_several_parts(op.result)
        if self._lengths[name] > _LONGEST_RECIPE or (is_wanted_again and self._is_worth_keeping(op)):
            self.keep(op.result)

    def _is_worth_keeping(self, op: Op) -> bool:
        """Only the longest functions cost more than a trip through global memory."""
        can_spill = None not in map(self.survey.bounds.on_host, op.result.shape)
        return (is_iterated(op) and can_spill) or self._layout(op.result, False) is not None

    def _is_far(self, load: Op) -> bool:
        return isinstance(self.recipes.locate(load.args[0], origin(len(load.result.shape)))[0], Strided)

    def _reads_of(self, op: Op) -> frozenset[str]:
        return self.survey.order.memory.reads(op).union(*(self._reads.get(each, ()) for each in op.uses))

    def keep(self, tile: Value) -> None:
        """Follow a recipe now, once."""
        if tile.name not in self.recipes.storages:
            storage = self.allocate(tile)
            self.copy(tile, storage.write, stem(tile.name))
            self.recipes.storages[tile.name] = storage
        self._reads[tile.name], self._lengths[tile.name] = frozenset(), 0
        for op in (each for each in self._live if each.result.name not in self.recipes.storages):
            self._reads[op.result.name] = self._reads_of(op)

    def copy(self, x: Operand, write: Callable[[Window, Place, Datum], None], name: str = "", to: Any = None) -> None:
        """Give `write` each window of a tile, or of a scalar stretched to the shape of `to`."""
        like: Any = to or x
        with self.geometry.windows(like.shape) as (window, place):
            window.name = name
            write(window, place, self.recipes.at(window, x, place, like.dtype))

    def _settle_before(self, statement: Statement) -> None:
        """Keep what is wanted later, and would by then be read from memory that has changed."""
        order = self.survey.order
        written = order.memory.writes(statement)
        for op in self._live if written else ():
            is_wanted = order.last_use(op) > self._now or (
                isinstance(statement, Op) and op.result.name in statement.uses and not self._is_in_step(op, statement)
            )
            if is_wanted and not written.isdisjoint(self._reads[op.result.name]):
                tile = op.result
                while self.recipes.ops[tile.name].name == "op.broadcast" and tile.name not in self.recipes.storages:
                    tile = self.recipes.ops[tile.name].args[0]
                self.keep(tile)

    def _is_in_step(self, recipe: Op, write: Op) -> bool:
        """Whether each element that it reads from what is being written is the one that it then replaces."""
        if write.name not in ("op.store", "op.set"):
            return False
        written, pending, seen = self.survey.order.memory.writes(write), [recipe], {recipe}
        corner = tuple(Positions(symbolic.symbol(f"axis{axis}")) for axis in range(len(recipe.result.shape)))
        for op in (each for each in pending if not written.isdisjoint(self._reads[each.result.name])):
            if op.name in ("op.load", "op.get"):
                if self.recipes.locate(op.args[0], corner) != self.recipes.locate(write.args[0], corner):
                    return False
            elif op.intrinsic.elementwise:
                sources = {self.recipes.ops[x.name] for x in leaves(op.args) if is_tile(x) and x.name in self._reads}
                pending += sources - seen
                seen |= sources
            else:
                return False
        return True

    def _layout(self, value: Value, is_needed: bool = True) -> Layout | None:
        """Its layout in UB, if it belongs there."""
        layout = Layout.of(self.geometry, value.dtype, value.shape)
        room = self._room - sum(size for size, end in self._kept if end >= self._now)
        if isinstance(value.type, TensorType) and value.dtype.itemsize == 1:
            return None
        is_small = is_needed and layout.size <= _ALWAYS_KEPT
        return layout if (layout.size <= room or is_small) and not self.survey.is_cut(value) else None

    def allocate(self, value: Value) -> Storage:
        layout = self._layout(value)
        if layout is None:
            return self.spill(value.dtype, value.shape)
        self._kept.append((layout.size, self.survey.end(value)))
        buffer = self.builder.op("isa.buffer", size=layout.size, space="ub", named=f"{stem(value.name) or 'kept'}_ub")
        return Resident(buffer, layout, self.survey.bounds, exact=isinstance(value.type, TensorType))

    def spill(self, dtype: DType, shape: Shape) -> Strided:
        longest = [self.survey.bounds.on_host(extent) for extent in shape]
        if None in longest:
            hint = "work on a part of it at a time, as with `tl.tiles`"
            raise unsupported("keeping a tile whose length depends on data", self.builder.where, hint)
        if dtype not in self.spills:
            self.spills[dtype] = Value(self.builder.names.fresh(f"spilled_{dtype}"), PointerType(dtype)), 0
        pointer, start = self.spills[dtype]
        size = symbolic.product(self.builder.facts.maximum(each, 0) for each in longest if each is not None)
        self.spills[dtype] = pointer, start + size
        return Strided(pointer, dtype, start, row_major(shape))

    def strided(self, view: Value) -> Strided:
        """A view of global memory, with strides of its own."""
        rank = len(view.shape)
        storage, corner = self.recipes.locate(view, origin(rank))
        assert isinstance(storage, Strided)
        units = (tuple(Positions(0, int(axis == each)) for each in range(rank)) for axis in range(rank))
        strides = tuple(storage.address(self.recipes.locate(view, unit)[1]).per_row for unit in units)
        return replace(storage, offset=storage.address(corner).start, strides=strides)

    def _branch(self, branch: If) -> None:
        condition = self.recipes.scalar(branch.condition)
        self.builder.choose(condition, lambda: self.block(branch.then), lambda: self.block(branch.otherwise))

    def _loop(self, loop: Loop) -> None:
        moves = any(op.name in ("op.load", "op.store") and op.args[0].shape for op in walk_ops(loop.body))
        buffers = loop.hint("buffers") or (_BUFFERS if moves else None)
        for axis in (each for each in loop.axes if each.step is not None):
            self.survey.bounds.note_steps(axis.index, axis.start, axis.step or 1)
        if loop.parallel:
            with self._turns(loop, buffers):
                self.block(loop.body)
            return
        axes = [replace(each, hints=()).hinted(buffers=buffers) for each in loop.axes]
        with self.builder.loop(axes, reverse=loop.reverse) as opened:
            self.block(loop.body)
            opened.until = self.recipes.scalar(loop.until)

    @contextmanager
    def _turns(self, loop: Loop, buffers: int | None) -> Iterator[None]:
        """The blocks take the iterations of the outermost parallel loop in turn."""
        builder, is_grid = self.builder, self.survey.order.def_use.parents[loop] is None
        first, step = (builder.op(f"task.{n}", named=n).index for n in ("block", "blocks")) if is_grid else (0, 1)
        own = builder.axis(first, turns_of(loop), step, "turn").hinted(buffers=buffers, independent=True)
        with builder.loop([own]):
            number: Index = symbolic.symbol(own.index)
            for at, axis in reversed(list(enumerate(loop.axes))):
                self._enter(axis, number % count_of(axis) if at else number)
                number = number // count_of(axis) if at else 0
            yield

    def _enter(self, axis: Axis, number: Index) -> None:
        assert axis.step is not None
        size = symbolic.minimum(axis.step, axis.stop - symbolic.symbol(axis.index))
        for name, value in ((axis.index, axis.start + number * axis.step), (axis.size, size)):
            if name:
                made = self.builder.make("isa.position", (canonical(value),), {})
                self.builder.statements.append(replace(made, results=(Value(name, INDEX),)))


def turns_of(loop: Loop) -> Index:
    return symbolic.product(map(count_of, loop.axes))
