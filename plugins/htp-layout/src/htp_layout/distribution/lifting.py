"""Lifts a collective out of the parallel loops around it.

The loops run twice: up to the collective, keeping in new tensors what they still need, and from it onwards.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

from htp_layout.distribution.collectives import COLLECTIVES
from htp_layout.distribution.inference import Inference
from htp_layout.distribution.joins import join_of, operand_at
from htp_layout.distribution.ownership import entered, span_of
from htp_layout.distribution.repairing import relayout
from htp_layout.distribution.roots import is_placing
from htp_layout.distribution.spreads import Cut, Spread
from htp_layout.distribution.views import is_view
from htp_tile import symbolic
from htp_tile.normal.analyses import defined_names, free_names
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import INDEX, TileType
from htp_tile.normal.values import Value, canonical, is_tensor, names_in
from htp_tile.symbolic import Index, cdiv, symbol

_CLOSED_SIZE = 128
_REPEATABLE = ("op.slice", "op.transpose", "op.broadcast", "op.full", "op.arange", "op.cast", "op.wrap_index")


class _Unliftable(Exception):
    pass


def is_move(op: Op) -> bool:
    return op.name in COLLECTIVES or (op.name == "layout.relayout" and is_placing(op))


def lift_one(inference: Inference, names: Names) -> Function | None:
    """The function with one more collective lifted, or None if no more can be."""
    for op in filter(is_move, walk_ops(inference.function.body)):
        if not is_tensor(op.args[0]) and inference.spread_of(op.args[0]).traffic(inference.spreads[op.result.name]):
            loops = list(_nest_around(op, inference))[::-1]
            for depth in range(len(loops)):
                try:
                    return _Lifter(inference, names, op, loops[depth:]).run()
                except _Unliftable:
                    continue
    return None


def _nest_around(op: Op, inference: Inference) -> Iterator[Loop]:
    around = inference.def_use.parents[op]
    while isinstance(around, Loop) and around.parallel and not entered(around):
        yield around
        around = inference.def_use.parents[around]


@dataclass
class _Spill:
    """Where a value waits: at `index` in a tensor of this shape."""

    shape: list[Index]
    index: list[Any]
    cuts: list[Cut | None]
    tensor: Value | None = None


class _Lifter(Rewriter):
    def __init__(self, inference: Inference, names: Names, move: Op, loops: Sequence[Loop]) -> None:
        super().__init__(inference.function, names)
        self._inference, self._move, self._loops = inference, move, loops
        self._inside = {name for each in walk(loops[:1]) for name in defined_names(each)}
        self._written = inference.memory.writes(loops[0])
        if any(not self._inside.isdisjoint(loop.uses) for loop in loops):
            raise _Unliftable
        cut_at = [(loop.body, loop.body.index(inner)) for loop, inner in zip(loops, (*loops[1:], move), strict=True)]
        self._before = [body[:at] for body, at in cut_at]
        self._after = [body[at + 1 :] for body, at in cut_at]
        self._depths = {each: depth for depth, block in enumerate(self._before) for each in block}
        self._repeated: set[Statement] = set()
        self._kept: dict[str, Value] = {}
        later = [each for block in self._after for each in block]
        for name in [*free_names(later), *names_in(move.result.shape)]:
            self._need(name)
        self._steps = {axis.index: axis.step for loop in loops for axis in loop.axes if axis.step is not None}
        for axis in (axis for loop in loops for axis in loop.axes if axis.step is None):
            if not _is_pointwise([*self._repeated, *later], axis):
                self._steps[axis.index] = _CLOSED_SIZE
        self._spills = {
            name: self._spill(value, self._depths[inference.def_use.definitions[name]], inference.spreads[name])
            for name, value in self._kept.items()
        }
        self._have, self._target = inference.spread_of(move.args[0]), inference.spreads[move.result.name]
        self._moved = self._spill(move.result, len(loops) - 1, self._have, self._target)

    def _need(self, name: str) -> None:
        """The second half gets a value from the first by making it again if that is cheap, or else through memory."""
        made = self._inference.definition(name)
        if made not in self._depths or made in self._repeated or name in self._kept:
            return
        assert isinstance(made, Op)
        value = next(each for each in made.results if each.name == name)
        is_load = made.name == "op.load" and self._written.isdisjoint(self._inference.memory.reads(made))
        is_scalar_work = made.intrinsic.elementwise and not value.shape
        if is_view(made) or is_load or is_scalar_work or made.name in _REPEATABLE:
            self._repeated.add(made)
            for each in made.uses:
                self._need(each)
        elif isinstance(value.type, TileType):
            self._kept[name] = value
        else:
            raise _Unliftable

    def _spill(self, value: Value, depth: int, spread: Spread, target: Spread | None = None) -> _Spill:
        axes = [axis for loop in self._loops[: depth + 1] for axis in loop.axes]
        spill = _Spill([], [], [])
        for at, extent in enumerate(value.shape):
            own = next((axis for axis in axes if axis.size and span_of(axis)[1] == extent), None)
            cut = spread.cuts[at] or (target and target.cuts[at])
            owned = own and self._inference.owned.get(own.index)
            length, start = (
                cut.origin if cut else (owned.length if owned else own.stop, symbol(own.index)) if own else (extent, 0)
            )
            offset = start - symbol(own.index) if own else start
            if not self._inside.isdisjoint(names_in((length, offset, 0 if own else extent))) or (cut and owned):
                raise _Unliftable
            axes = [axis for axis in axes if axis is not own]
            spill.shape.append(length)
            spill.index.append((start, extent, 1))
            spill.cuts.append(owned or (spread.cuts[at] and Cut(cut.over, length) if cut else None))
        for axis in reversed(axes):  # each iteration gets a place of its own
            step = self._steps.setdefault(axis.index, _CLOSED_SIZE)
            owned = None if axis.size else self._inference.owned.get(axis.index)
            assert step is not None and axis.start == 0
            spill.shape.insert(0, owned.length if owned else symbolic.maximum(cdiv(axis.stop, step), 0))
            spill.index.insert(0, symbol(axis.index) // step)
            spill.cuts.insert(0, owned)
        return spill

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        if loop is not self._loops[0]:
            super().loop(loop, axes)
            return
        builder, mesh, moved = self.builder, self._inference.mesh, self._moved
        builder.where = self._move.where
        for name, spill in self._spills.items():
            self._allocate(spill, self._kept[name], self._inference.spreads[name], f"{name}_kept")
        self._allocate(moved, self._move.result, self._have, f"{self._move.args[0]}_terms")
        self._first_half()
        lead = len(moved.cuts) - len(self._target.cuts)
        cuts = [
            Cut(new.over, length) if new and (old is None or old.origin == new.origin) else None if old else own
            for old, new, own, length in zip(
                self._have.cuts, self._target.cuts, moved.cuts[lead:], moved.shape[lead:], strict=True
            )
        ]
        assert moved.tensor is not None
        builder.where = self._move.where
        target = self._target.with_cuts([*moved.cuts[:lead], *cuts])
        moved.tensor = relayout(builder, moved.tensor, target, mesh, f"{self._move.result}_whole")
        self._second_half()

    def _allocate(self, spill: _Spill, like: Value, spread: Spread, named: str) -> None:
        builder = self.builder
        shape = tuple(builder.facts.maximum(length, 0) if not any(spill.cuts) else length for length in spill.shape)
        spill.tensor = builder.op("empty", shape, dtype=like.dtype, named=named)
        facet = repr(spread.with_cuts(spill.cuts).dist(self._inference.mesh))
        combine = {} if spread.combine == "sum" else {"combine": spread.combine}
        builder.do("layout.declare", spill.tensor, facet=facet, role="inferred", **combine)

    def _place(self, spill: _Spill) -> Value:
        return self.builder.op("slice", spill.tensor, self.mapped(tuple(spill.index)))

    def _closed(self, axis: Axis) -> Axis:
        return replace(axis, step=self._steps.get(axis.index))

    def _first_half(self) -> None:
        builder = self.builder
        with ExitStack() as nest:
            for depth, loop in enumerate(self._loops):
                nest.enter_context(builder.loop(map(self._closed, loop.axes), parallel=True, like=loop))
                self.block(self._before[depth])
                builder.where = self._move.where
                for name, spill in self._spills_at(depth):
                    builder.do("store", self._place(spill), self._kept[name])
            builder.do("store", self._place(self._moved), self._move.args[0])

    def _spills_at(self, depth: int) -> list[tuple[str, _Spill]]:
        definitions = self._inference.def_use.definitions
        return [(name, spill) for name, spill in self._spills.items() if self._depths[definitions[name]] == depth]

    def _second_half(self, depth: int = 0) -> None:
        builder = self.builder
        if depth == len(self._loops):
            self._load(self._move.result, self._moved)
            return
        loop, axes = self._loops[depth], []
        builder.where = loop.where
        for axis in map(self._closed, loop.axes):
            axes.append(replace(builder.axis(0, axis.stop, axis.step, axis.index, bool(axis.size)), label=axis.label))
            for old, new in ((axis.index, axes[-1].index), (axis.size, axes[-1].size)):
                if old and new:
                    self.replace(Value(old, INDEX), symbol(new))
        with builder.loop(axes, parallel=True):
            for name, spill in self._spills_at(depth):
                self._load(self._kept[name], spill)
            for op in (each for each in self._before[depth] if isinstance(each, Op) and each in self._repeated):
                builder.where = op.where
                self._rename(op.results, builder.do(op.name, *self.mapped(op.args), **op.attrs))
            builder.where = self._move.where
            self._second_half(depth + 1)
            self.block(self._after[depth])

    def _load(self, value: Value, spill: _Spill) -> None:
        self._rename([value], [self.builder.op("load", self._place(spill), named=value.name)])

    def _rename(self, old: Sequence[Value], new: Sequence[Value]) -> None:
        for before, after in zip(old, new, strict=True):
            self.replace(before, canonical(after))


def _is_pointwise(statements: Sequence[Statement], axis: Axis) -> bool:
    """Whether these statements give the same however the range is cut into spans."""
    start, size = span_of(axis)
    own = {axis.index, axis.size}

    def is_free(argument: Any) -> bool:
        return own.isdisjoint(names_in(argument))

    def is_span(item: Any, first: Callable[[Index], Index]) -> bool:
        return is_free(item) or (isinstance(item, tuple) and item[1:] == (size, 1) and is_free(first(item[0])))

    def holds_for(op: Op) -> bool:
        if op.name == "op.slice":
            first = (lambda at: at - start) if is_tensor(op.args[0]) else (lambda at: at or 0 if at == 0 else start)
            return all(is_span(item, first) for item in op.args[1]) and _keeps(op, size)
        if op.name == "op.arange":
            return is_span(op.args, lambda at: at - start)
        shape = op.args[0] if op.name == "op.variable" else op.args[1] if op.name in ("op.full", "op.broadcast") else ()
        rest = tuple(each for each in op.args if each is not shape)
        return is_free(rest) and all(is_free(each) or each == size for each in shape) and _keeps(op, size)

    return all(holds_for(each) if isinstance(each, Op) else own.isdisjoint(each.uses) for each in walk(statements))


def _keeps(op: Op, size: Index) -> bool:
    """Whether each axis of this length goes from the operands to the result, element by element."""
    if op.name in ("op.load", "op.store", "op.get", "op.set") or is_view(op):
        return not is_view(op) or op.name != "op.slice" or size not in op.args[0].shape
    join = join_of(op)
    return all(
        label in join.result and label is not None
        for path, labels in join.operands.items()
        for label, extent in zip(labels, getattr(operand_at(op.args, path), "shape", ()), strict=True)
        if extent == size
    )
