"""A gather or a scatter works on a tile: of just the part that its indices can reach, or of each part in turn."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import inf
from typing import Any, NamedTuple

from htp_aie.mapping.caching import is_foreseen, is_steady
from htp_aie.mapping.views import Survey
from htp_passes.storage import is_tile
from htp_passes.tiles import reduced
from htp_tile import symbolic
from htp_tile.dtypes import i64
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Function, Op
from htp_tile.normal.types import Shape, whole
from htp_tile.normal.values import Operand, Value, canonical
from htp_tile.symbolic import Index

_MOST_KEPT = 48 << 10  # bytes that are written in one copy. A sweep moves them all for each store


class _Gathers(Rewriter):
    """A tile that is gathered from has up to `room` bytes."""

    def __init__(self, function: Function, names: Names, room: int) -> None:
        super().__init__(function, names)
        self._survey, self._room = Survey(function, names), room

    def _is_outside(self, op: Op, *kinds: str) -> bool:
        return op.name in kinds and self._survey.root_outside(op.args[0]) is not None

    def _bytes(self, shape: Shape, like: Value) -> float:
        return self._survey.elements(shape) * like.dtype.itemsize

    def _along(self, x: Value, axis: int, shape: Shape) -> Value:
        index = tuple(each if at == axis else None for at, each in enumerate(whole(shape)))
        return self.builder.op("broadcast", self.builder.op("slice", x, index), shape)


class Narrow(_Gathers):
    """Also makes one of a load or a store whose place depends on data, if all it may reach is too much to keep."""

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if self._is_outside(op, "op.gather", "op.scatter"):
            self._narrow(op, *args)
        elif not self._is_outside(op, "op.load", "op.store") or is_steady(self._survey, op):
            super().op(op, args)
        elif op.name == "op.load" and (found := self._as_indices(op, self._room)):
            self.become(op, "gather", *found, True, self.builder.full(0, op.result.dtype))
        elif op.name == "op.store" and is_foreseen(self._survey, op) and (found := self._as_indices(op, _MOST_KEPT)):
            self.become(op, "scatter", *found, True, args[1])
        else:
            super().op(op, args)

    def _narrow(self, op: Op, x: Value, index: tuple[Operand, ...], *rest: Operand) -> None:
        builder, spans, moved = self.builder, list(whole(x.shape)), list(index)
        for axis, each in enumerate(op.args[1]):
            if (reach := self._reach(each)) and self._survey.is_static(reach):
                low, high = self.mapped(reach)
                length, most = x.shape[axis], self._survey.most(reach[1] - reach[0] + 1)
                if most is not None and isinstance(length, int) and 0 < most < length:
                    start = builder.facts.maximum(builder.facts.minimum(low, length - most), 0)
                    is_exact = builder.facts.le(0, low) and builder.facts.lt(high, length)
                    spans[axis] = (low, high - low + 1, 1) if is_exact else (start, most, 1)
                    moved[axis] = index[axis] - spans[axis][0]  # type: ignore[operator]
        self.become(op, op.name, builder.op("slice", x, tuple(spans)), tuple(moved), *rest)

    def _reach(self, x: Any) -> tuple[Index, Index] | None:
        """The least and the greatest of some positions."""
        if not is_tile(x):
            return (x, x) if isinstance(x, int | symbolic.Expr) else None
        made = self._survey.def_use.producer(x)
        if made is None or x.dtype is not i64:
            return None
        if made.name == "op.arange" and isinstance(made.args[2], int):
            start, size, step = made.args
            return (start, start + (size - 1) * step)[:: -1 if step < 0 else 1]
        if made.name in ("op.broadcast", "op.slice", "op.transpose", "op.reshape", "op.full"):
            return self._reach(made.args[0])
        if made.name not in ("op.add", "op.sub", "op.mul"):
            return None
        left, right = map(self._reach, made.args)
        if left is None or right is None:
            return None
        if made.name == "op.mul":
            reach, factor = (left, made.args[1]) if isinstance(made.args[1], int) else (right, made.args[0])
            return (reach[0] * factor, reach[1] * factor) if isinstance(factor, int) and factor >= 0 else None
        return (
            (left[0] + right[0], left[1] + right[1])
            if made.name == "op.add"
            else (left[0] - right[1], left[1] - right[0])
        )

    def _as_indices(self, access: Op, room: int) -> tuple[Value, tuple[Any, ...]] | None:
        """All that a load or a store may reach, and where in that its elements are. None if that fits `room`."""
        builder, survey, view = self.builder, self._survey, self._survey.view(access.args[0])
        if view is None or survey.elements(access.args[0].shape) == inf:
            return None
        spans = [view.span(axis) for axis in range(len(view.starts))]
        box = [(*x, 1) if survey.is_static(x) else all_ for x, all_ in zip(spans, whole(view.root.shape), strict=True)]
        if self._bytes(tuple(each[1] for each in box), view.root) <= room:
            return None
        shape = self.mapped(access.args[0].shape)
        index = [self.mapped(start - each[0]) for start, each in zip(view.starts, box, strict=True)]
        index = [builder.full(each, i64, shape) if shape else each for each in index]
        for at, each in enumerate(view.axes):
            if each.axis is not None:
                index[each.axis] += self._along(builder.op("arange", 0, shape[at], each.step), at, shape)
        return builder.op("slice", view.root, self.mapped(tuple(box))), tuple(index)


class _Part(NamedTuple):
    view: Value
    start: Index  # along the first axis
    indices: tuple[Any, ...]  # of the wanted elements, from its corner
    axes: int  # so many of the first are cut


class _Sweeps(_Gathers):
    @contextmanager
    def _parts(self, op: Op, x: Value, index: tuple[Any, ...]) -> Iterator[_Part]:
        builder, spans, room = self.builder, list(whole(x.shape)), self._room // x.dtype.itemsize
        with ExitStack() as loops:
            for axis in range(len(spans)):
                rest = self._survey.elements(op.args[0].shape[axis + 1 :])
                step = max(int(room // rest), 1)
                spans[axis] = (*loops.enter_context(builder.spans(0, x.shape[axis], step, "part")), 1)
                if rest <= room:
                    break
            moved = (each - span[0] if span[0] != 0 else each for each, span in zip(index, spans, strict=True))
            yield _Part(builder.op("slice", x, tuple(spans)), spans[0][0], canonical(tuple(moved)), axis + 1)

    def _masked(self, mask: Any, part: _Part) -> Any:
        for position, length in zip(part.indices[: part.axes], part.view.shape, strict=False):
            mask = self.builder.op("and_", self._is_inside(position, length), mask)
        return mask

    def _is_inside(self, position: Any, length: Index) -> Value:
        return self.builder.op("ge", position, 0) & self.builder.op("lt", position, length)


class SweepScatters(_Sweeps):
    """Each part is then kept in the core for one turn."""

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if not self._is_outside(op, "op.scatter") or self._bytes(op.args[0].shape, op.args[0]) <= _MOST_KEPT:
            super().op(op, args)
            return
        x, index, mask, value = args
        with self._parts(op, x, index) as part:
            self.become(op, op.name, part.view, part.indices, self._masked(mask, part), value)


class SweepGathers(_Sweeps):
    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if not self._is_outside(op, "op.gather"):
            super().op(op, args)
        elif self._bytes(op.args[0].shape, op.result) <= self._room:
            self.become(op, "gather", self.builder.op("load", args[0]), *args[1:])
        else:
            self._sweep(op, *args)

    def _sweep(self, op: Op, x: Value, index: tuple[Operand, ...], mask: Operand, fill: Operand) -> None:
        builder = self.builder
        start = fill if is_tile(fill) else builder.full(fill, x.dtype, self.mapped(op.result.shape))
        found = builder.variable(start, "gathered")
        with self._parts(op, x, index) as part:
            held, first = builder.op("load", part.view), self._unstretched(op.args[1][0]) - part.start
            with builder.when(reduced(builder, "max", self._is_inside(first, part.view.shape[0]))):
                mask = self._masked(mask, part)
                builder.set(found, builder.op("gather", held, part.indices, mask, builder.get(found)))
        self.become(op, "get", found)

    def _unstretched(self, x: Any) -> Any:
        made = self._survey.def_use.producer(x)
        return self._unstretched(made.args[0]) if made and made.name in ("op.broadcast", "op.full") else self.mapped(x)
