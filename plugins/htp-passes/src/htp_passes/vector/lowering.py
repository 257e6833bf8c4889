"""Walks a function of tiles, and decides when each is computed and where it is kept."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import htp
from htp_passes.base import installed_handlers
from htp_passes.estimates import Estimates
from htp_passes.machine import Simd
from htp_passes.simplify import remove_dead_code
from htp_passes.storage import StoragePlan, is_fusible, is_multiplied_in_place, is_tile
from htp_passes.vector import LOWERING
from htp_passes.vector.elementwise import elementwise
from htp_passes.vector.lanes import Step
from htp_passes.vector.nests import Module, Nests
from htp_passes.vector.scaled import ScaledLoop
from htp_passes.vector.tiles import Deferred, Stored, Tile, Uniform
from htp_passes.vector.transposes import copy_crosswise, crosswise_axis
from htp_passes.vector.views import View
from htp_tile.contracts import Handlers, find_handler
from htp_tile.dtypes import DType, bool_, i64
from htp_tile.normal.analyses import Memory, last_uses
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, Loop, Op, walk, walk_ops
from htp_tile.normal.types import TensorType
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Operand, Value, canonical, is_literal, names_in
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.portable.shaping import literal
from htp_tile.symbolic import Index, cdiv, product, round_up

_TURNS_BETWEEN_POLLS = 4096
_LONG_ITERATION = 1 << 16  # element operations for each core


class Vectorise(htp.Pass):
    """Tiles become loops over vectors, buffers and calls of generated routines."""

    requires = ("tile.normal-form", "tile.sizes-chosen")
    provides = ("tile.vectorised",)

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        module = Module(Simd.of(context.target.hardware), unit.names)
        functions = {function.name: function for function in unit.functions}
        entry = Lowering(unit.entry, module, functions, installed_handlers(context, LOWERING)).run()
        unit.functions = [remove_dead_code(function) for function in (*module.functions, entry)]


@dataclass
class _Scope:
    """One block, as far as it has been lowered."""

    last_uses: dict[str, int]
    position: int = 0
    tiles: list[str] = field(default_factory=list)
    buffers: set[View] = field(default_factory=set)
    holders: list[tuple[frozenset[str], Callable[[], Index]]] = field(default_factory=list)

    def live(self, including_now: bool) -> list[str]:
        return [name for name in self.tiles if self.last_uses.get(name, -1) + including_now > self.position]


class Lowering(Rewriter):
    """A handler for `vector.lowering` is `apply(lowering, op, *args, **attrs)`. It gives its result's Tile or View."""

    def __init__(
        self, function: Function, module: Module, functions: dict[str, Function], handlers: Sequence[Handlers]
    ) -> None:
        super().__init__(function, module.names)
        self.nests, self.functions, self.handlers = Nests(self.builder, module), functions, handlers
        self.plan, self.memory = StoragePlan(function), Memory(function)
        self.tiles: dict[str, Tile] = {}
        self.views: dict[str, View] = {}
        self.variables: dict[str, Any] = {}
        self.awaiting_reduction: set[str] = set()  # to be stored by the reduction that uses them first
        self._read = frozenset().union(*map(self.memory.reads, function.body))
        self._scopes: list[_Scope] = []
        self._turns: Value | None = None

    def run(self) -> Function:
        with self.builder as builder:
            for each in self.function.parameters:
                builder.keep_parameter(each, each.name in self.function.sizes)
                if isinstance(each.type, TensorType):
                    axes = range(len(each.shape))
                    strides = [builder.op("vec.stride", each, axis=axis, named=f"{each}_step").index for axis in axes]
                    self.views[each.name] = self.tensor_view(each, each, strides)
            self._turns = builder.variable(0, "turns")
            self.block(self.function.body)
            return builder.finish(self.function.name, self.mapped(self.function.results))

    def inline(self, function: Function, arguments: Sequence[Any]) -> list[Operand]:
        """Lower another function's body right here, once, and give its results."""
        inner = self.for_callee(function)
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            if isinstance(parameter.type, TensorType):
                inner.views[parameter.name] = self.views[argument.name]
            elif parameter.shape:
                inner.tiles[parameter.name] = self.tiles[argument.name]
            else:
                inner.replace(parameter, argument)
        inner.block(function.body)
        return list(inner.mapped(function.results))

    def for_callee(self, function: Function) -> Lowering:
        inner = Lowering(function, self.nests.module, self.functions, self.handlers)
        inner.builder, inner.nests, inner._turns = self.builder, self.nests, self._turns
        return inner

    def tensor_view(self, old: Value, tensor: Value, strides: Sequence[Index]) -> View:
        """The view for `old`, which is now `tensor`."""
        shape, roots = self.mapped(old.shape), self.memory.roots(old)
        pointer = self.builder.op("vec.base", tensor, named=f"{old}_data")
        likely_unit = getattr(strides[-1], "name", None) if strides else None
        bulk = 0 if roots & self._read else product(shape) * old.dtype.itemsize
        last = (shape[0] - 1) * strides[0] if len(shape) == 1 else None
        return View(pointer, shape, tuple(strides), roots, likely_unit=likely_unit, bulk=bulk, last=last)

    def block(self, block: Block, wanted: Sequence[str] = ()) -> None:
        self._scopes.append(scope := _Scope(last_uses(block) | dict.fromkeys(wanted, len(block))))
        for scope.position, statement in enumerate(block):
            self.builder.where = statement.where
            if not isinstance(statement, Op):
                self.protect(self.memory.writes(statement), including_now=True)
            super().block((statement,))
        self._scopes.pop()

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        if (scaled := ScaledLoop.of(loop, self.plan.def_use)) and scaled.lower(self):
            return
        builder, outer_turns = self.builder, self._turns
        if loop.parallel:
            builder.do("vec.expect_work", self._work_to_share(loop, axes))
        with builder.loop(axes, loop.parallel, loop.reverse, like=loop) as opened:
            if loop.parallel:
                self._turns = builder.variable(0, "turns")
            else:
                self._poll(loop)
            self.block(loop.body)
            opened.until = self.mapped(loop.until)
        self._turns = outer_turns

    def loop_without(self, loop: Loop, left_out: set[Op], wanted: Sequence[Operand], last: Callable[[], None]) -> None:
        """A sequential loop without some of its statements. Each turn ends in `last`, which uses `wanted`."""
        axis, body = loop.axes[0], tuple(each for each in loop.body if each not in left_out)
        with self.builder.loop([self._mapped_axis(axis)], like=loop):
            self.block(body, names_in(tuple(wanted)))
            last()

    def _work_to_share(self, loop: Loop, axes: Sequence[Axis]) -> Index:
        """Only one loop at a time has the threads. A few long iterations leave them to the parallel loops inside."""
        work: Index = self.mapped(Estimates(loop).work((loop,)))
        if loop.hint("level") or not any(isinstance(each, Loop) and each.parallel for each in walk(loop.body)):
            return work
        builder, cores = self.builder, self.nests.machine.cores
        count = product(cdiv(axis.stop - axis.start, axis.step or 1) for axis in axes)
        is_uneven = bool(loop.hint("sections")) or builder.op("lt", 4 * count, 3 * round_up(count, cores))
        is_long = builder.op("gt", work, count * cores * _LONG_ITERATION)
        return self.nests.either(self.nests.where(is_uneven, is_long), 0, work, "work")

    def _poll(self, loop: Loop) -> None:
        """Let an interrupt in: at every turn if that works on tiles, and otherwise now and then."""
        builder = self.builder
        if any(is_tile(result) for op in walk_ops(loop.body) for result in op.results):
            builder.do("vec.poll")
            return
        trips = [axis.stop - axis.start for axis in loop.axes]
        is_innermost = not any(isinstance(each, Loop) for each in walk(loop.body))
        if self._turns is not None and not (trips and is_innermost and builder.facts.le(trips[0], 64)):
            turns = builder.get(self._turns).index + 1
            builder.set(self._turns, turns)
            with builder.when(builder.op("eq", turns % _TURNS_BETWEEN_POLLS, 0)):
                builder.do("vec.poll")

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        made: Any
        if op.intrinsic.elementwise:
            values = (each for each in (op.result, *op.args) if isinstance(each, Value))
            if not op.result.shape and not any(each.dtype.is_narrow for each in values):
                self.keep(op, *args)
                return
            made = elementwise(self.nests, op, list(map(self.tile, args, operand_dtypes(op.name, op.args))))
        else:
            handler = find_handler(self.handlers, op)
            assert handler is not None, f"no earlier pass removed `{op.name}`"
            made = handler.apply(self, op, *args, **op.attrs)
        if made is not None:
            for result, each in zip(op.results, made if isinstance(made, list) else [made], strict=True):
                self._define(op, result, each)

    def keep(self, op: Op, *args: Any) -> None:
        """Leave a statement on scalars as it is."""
        super().op(op, args)

    def tile(self, operand: Operand, dtype: DType) -> Tile:
        """Any operand as a Tile. A literal takes `dtype`."""
        if isinstance(operand, Value) and operand.shape:
            return self.tiles[operand.name]
        if isinstance(operand, int | float) and dtype.is_narrow:
            operand = float(literal(operand, dtype))
        return Uniform(operand, dtype, is_zero=repr(operand) in ("0", "0.0", "False"))

    def typed(self, tile: Tile) -> Tile:
        """The same tile, safe to use where a literal would not know its type."""
        if isinstance(tile, Uniform) and is_literal(tile.value) and tile.dtype not in (i64, bool_):
            return Uniform(self.builder.full(tile.value, tile.dtype), tile.dtype, tile.shape, tile.is_zero)
        return tile

    def _define(self, op: Op, result: Value, made: Tile | View) -> None:
        if isinstance(made, View):
            self.views[result.name] = made
            return
        if not result.shape:
            made = Stored(self.nests.stored(made)) if isinstance(made, Deferred) else self.typed(made)
            self.replace(result, canonical(made.at(Step(self.builder), ())))
            return
        axis = crosswise_axis(made.view) if isinstance(made, Stored) else None
        if isinstance(made, Stored) and axis is not None and not self.plan.is_only_multiplied(op, result):
            source = made.view
            made = Deferred(lambda into: copy_crosswise(self.nests, into, source, axis), made.dtype, made.shape, [made])
        self.tiles[result.name] = made
        self._scopes[-1].tiles.append(result.name)
        first = self.plan.first_user(op) if len(op.results) == 1 else None
        if isinstance(made, Deferred):
            if not self.plan.goes_to_memory(op) and not is_multiplied_in_place(self.plan.def_use, op):
                self.store(result.name)
        elif result.name in self.plan.stored and not isinstance(made, Stored | Uniform) and is_fusible(op):
            if first is not None and first.name == "op.reduce":
                self.awaiting_reduction.add(result.name)
            else:
                self.store(result.name)

    def note_holder(self, roots: frozenset[str], slot: Callable[[], Index]) -> None:
        """For the rest of this block, something may refer to one of these tensors, in the slot that `slot` gives."""
        self._scopes[-1].holders.append((roots, slot))

    def slots_holding(self, root: str) -> list[Index]:
        """Where tensors may live on that the same statement made in earlier turns of a loop."""
        return [slot() for scope in self._scopes for roots, slot in scope.holders if root in roots]

    def buffer_for(self, name: str) -> View:
        """Where to keep a tile: over an input that nothing else needs, which is warm in the cache, or somewhere new."""
        tile, scope = self.tiles[name], self._scopes[-1]
        needed = frozenset().union(*(self.tiles[other].roots for other in scope.live(False) if other != name))
        for view in (part.view for part, _ in tile.parts() if isinstance(part, Stored)):
            is_free = view in scope.buffers and not view.roots & needed
            if is_free and (view.dtype, view.shape) == (tile.dtype, tile.shape) and not tile.conflicts_with(view):
                return view
        # With a halo's rows end to end, neighbouring windows join into one deeper matrix.
        scope.buffers.add(buffer := self.nests.scratch(tile.dtype, tile.shape, padded=name not in self.plan.halos))
        return buffer

    def store(self, name: str) -> None:
        buffer = self.buffer_for(name)
        self.nests.write(buffer, self.tiles[name])
        self.now_stored(name, buffer)

    def now_stored(self, name: str, buffer: View) -> None:
        self.tiles[name] = Stored(buffer)
        self.awaiting_reduction.discard(name)

    def protect(self, roots: frozenset[str], including_now: bool = False) -> None:
        """Before this memory is written, compute the tiles that read it and are still needed.

        Tiles of enclosing blocks were seen to when this block's statement began.
        """
        for name in self._scopes[-1].live(including_now) if roots else ():
            if self.tiles[name].roots & roots:
                self.now_stored(name, self.nests.stored(self.tiles[name]))

    def apart_from(self, destination: View, *tiles: Tile, may_align: bool = False) -> list[Tile]:
        """Get ready to write `destination` from these tiles."""
        self.protect(destination.roots)
        clashes = (tile.conflicts_with(destination) if may_align else tile.roots & destination.roots for tile in tiles)
        return [Stored(self.nests.stored(tile)) if clash else tile for tile, clash in zip(tiles, clashes, strict=True)]
