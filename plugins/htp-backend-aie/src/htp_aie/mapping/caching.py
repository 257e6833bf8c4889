"""A core reaches the host's memory only by transfers that are fixed beforehand. Other accesses use a copy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from htp_aie.mapping.views import Survey, View
from htp_tile import symbolic
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Loop, Op, Statement, walk_ops
from htp_tile.normal.types import whole
from htp_tile.normal.values import Value, names_in
from htp_tile.symbolic import Index

Box = tuple[tuple[Index, Index], ...]  # for each axis of a root, a start and a length
ACCESSES = ("op.load", "op.store", "op.gather", "op.scatter")
_TINY = 4  # elements, which are not worth a transfer in each turn of a loop


@dataclass
class _Cache:
    """It lasts for one statement."""

    root: Value
    box: Box
    accesses: list[Op]
    is_written: bool


def with_caches(function: Function, names: Names, room: int) -> tuple[Function, bool]:
    """Also whether the cores would undo each other's stores. Only a copy of up to `room` bytes is made for speed."""
    cacher = _Cacher(function, names, room)
    return cacher.run() if cacher.caches else function, cacher.is_shared


def is_steady(survey: Survey, op: Op) -> bool:
    """Whether the transfers of a load or a store are all known while compiling."""
    view = survey.view(op.args[0])
    if view is None or not survey.is_static(view.lowest()) or any(survey.most(n) is None for n in op.args[0].shape):
        return False
    return _blocker(survey, op) is None and (op.name != "op.store" or survey.is_static(op.args[0].shape))


def is_foreseen(survey: Survey, op: Op) -> bool:
    """Whether it is known, while compiling, just when it happens."""
    return _blocker(survey, op) is None


def _blocker(survey: Survey, op: Op) -> Statement | None:
    """The outermost statement that hides when it happens. A load that is not wanted does no harm."""
    writes = bool(op.intrinsic.effects.writes)
    hiding = [x for x in survey.around(op) if x in survey.unsteady or (writes and not survey.is_foreseen(x))]
    return hiding[-1] if hiding else None


class _Cacher(Rewriter):
    def __init__(self, function: Function, names: Names, room: int) -> None:
        super().__init__(function, names)
        self._survey, self._room = Survey(function, names), room
        self.caches: dict[Statement, list[_Cache]] = {}
        self.is_shared = False
        self._copies: dict[Op, tuple[Value, Box]] = {}
        self._plan(list(self._accesses(function.body)))

    def _accesses(self, block: Sequence[Statement], root: Value | None = None) -> Iterator[Op]:
        for op in (each for each in walk_ops(block) if each.name in ACCESSES):
            if (found := self._survey.root_outside(op.args[0])) and root in (None, found):
                yield op

    def _plan(self, accesses: list[Op]) -> None:
        survey, covered = self._survey, set[Op]()
        wanted = [(anchor, op) for op in accesses if (anchor := self._anchor(op))]
        for anchor, op in sorted(wanted, key=lambda each: survey.order.first[each[0]]):
            if op not in covered:
                cache = self._cache(anchor, op)
                self.caches.setdefault(anchor, []).append(cache)
                covered.update(cache.accesses)
                self.is_shared |= cache.is_written and not self._is_owned(cache.box)

    def _anchor(self, op: Op) -> Statement | None:
        """The statement to keep a copy around, if it needs one or gains by one."""
        survey = self._survey
        anchor = _blocker(survey, op) or op
        is_needed = (
            anchor is not op or op.name == "op.scatter" or (op.name != "op.gather" and not is_steady(survey, op))
        )
        is_tiny = survey.elements(op.result.shape if op.results else op.args[0].shape) <= _TINY
        if not is_needed and not is_tiny:
            return None
        size = self._bytes(self._cache(anchor, op))
        for outer in (each for each in survey.around(anchor) if isinstance(each, Loop) and not each.parallel):
            if self._bytes(self._cache(outer, op)) > max(size, self._room * is_tiny):
                break
            anchor = outer
        return anchor if is_needed or anchor is not op else None

    def _bytes(self, cache: _Cache) -> float:
        return self._survey.elements(tuple(length for _, length in cache.box)) * cache.root.dtype.itemsize

    def _cache(self, anchor: Statement, op: Op) -> _Cache:
        survey, root = self._survey, self._survey.root_outside(op.args[0])
        assert root is not None
        is_written = root.name in survey.memory.writes(anchor)
        accesses = list(self._accesses([anchor], root)) if is_written else [op]
        views = [survey.view(each.args[0]) for each in accesses]
        box = list[tuple[Index, Index]](zip((0,) * len(root.shape), root.shape, strict=True))
        for axis in range(len(box)) if all(each and _is_simple(each) for each in views) else ():
            first, *others = {each.span(axis) for each in views if each}
            if not others and survey.is_static(first) and all(self._precedes(name, anchor) for name in names_in(first)):
                box[axis] = first
        return _Cache(root, tuple(box), accesses, is_written)

    def _precedes(self, name: str, statement: Statement) -> bool:
        order = self._survey.order
        return order.first[order.def_use.definitions[name]] < order.first[statement]

    def _is_owned(self, box: Box) -> bool:
        """Whether no two iterations of the launch have an element of it in common."""
        grid = self.function.body[0]
        assert isinstance(grid, Loop)

        def is_apart(axis: Any, start: Index, length: Index) -> bool:
            own = symbolic.symbol(axis.size) if axis.size else 1
            return not names_in(start - symbolic.symbol(axis.index)) and length in (own, 1, axis.step)

        many = (each for each in grid.axes if not self._survey.facts.le(each.stop - each.start, each.step or 1))
        return all(any(is_apart(axis, *span) for span in box) for axis in many)

    def block(self, block: Block) -> None:
        builder = self.builder
        for statement in block:
            builder.where, filled = statement.where, []
            for cache in self.caches.get(statement, ()):
                box = self.mapped(cache.box)
                part = builder.op("slice", cache.root, tuple((start, length, 1) for start, length in box))
                copy = builder.op("empty", part.shape, dtype=part.dtype, named=f"{cache.root}_copy")
                builder.do("store", copy, builder.op("load", part))
                self._copies.update(dict.fromkeys(cache.accesses, (copy, box)))
                filled += [(part, copy)] * cache.is_written
            super().block((statement,))
            for part, copy in filled:
                builder.do("store", part, builder.op("load", copy))

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        super().op(op, (self._within(op.args[0], *self._copies[op]), *args[1:]) if op in self._copies else args)

    def _within(self, tensor: Value, copy: Value, box: Box) -> Value:
        """The same view, of the copy."""
        builder, view = self.builder, self._survey.view(tensor)
        if view is None or not _is_simple(view):
            made = self._survey.def_use.producer(tensor)
            assert made is not None
            return builder.op(
                made.name, self._within(made.args[0], copy, box), *self.mapped(made.args[1:]), **made.attrs
            )
        items: list[Any] = [self.mapped(start) - first for start, (first, _) in zip(view.starts, box, strict=True)]
        real = [each for each in view.axes if each.axis is not None]
        for each in real:
            items[each.axis or 0] = items[each.axis or 0], self.mapped(each.extent), each.step
        order = sorted(each.axis or 0 for each in real)
        part = builder.op("slice", copy, tuple(items))
        part = builder.op("transpose", part, axes=tuple(order.index(each.axis or 0) for each in real))
        spans = iter(whole(part.shape))
        part = builder.op("slice", part, tuple(None if each.axis is None else next(spans) for each in view.axes))
        return builder.op("slice", part, whole(self.mapped(tensor.shape)))


def _is_simple(view: View) -> bool:
    axes = [each.axis for each in view.axes if each.axis is not None]
    return len(set(axes)) == len(axes)
