"""Copies once, before a loop, all that its products' shifted windows cover, as in a convolution."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import htp
from htp_passes.base import FunctionPass
from htp_passes.simplify import remove_dead_code
from htp_passes.storage import is_multiplied
from htp_passes.turns import count_of
from htp_passes.windows import Line, window_of
from htp_tile import symbolic
from htp_tile.normal.analyses import DefUse, defined_names
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import whole
from htp_tile.normal.values import Operand, Value, names_in
from htp_tile.symbolic import Index, maximum, minimum, product, symbol

_WIDEST_SHIFT, _WIDEST_STEP = 4, 2  # with wider gaps, most of a halo would go unread
_UNWRITING = ("op.variable", "op.get", "op.set", "op.load", "op.gather")


class ShareHalos(FunctionPass):
    """A product reads its operands from memory, so each window would otherwise be copied by itself."""

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        if not {"op.gather", "op.matmul"} <= {op.name for op in walk_ops(function.body)}:
            return function
        def_use = DefUse(function)
        halos = [halo for op in walk_ops(function.body) if op.name == "op.gather" and (halo := _widest(def_use, op))]
        return remove_dead_code(_Sharer(function, names, halos).run()) if halos else function


@dataclass(frozen=True)
class _Halo:
    """Over the `loop`, each line's start goes from its `lowest` to that and its `reach`."""

    gather: Op
    loop: Loop
    view: Op | None  # the slice that it gathers from, if the loop makes that
    lines: list[Line]
    lowest: list[Index]
    reach: list[Index]
    runs: Index  # 0 if the gather is never reached, and may then have nothing to read


def _widest(def_use: DefUse, gather: Op) -> _Halo | None:
    lines = window_of(def_use, gather) if is_multiplied(def_use, gather.result) else None
    found, axes = None, list[Axis]()
    for loop in def_use.loops_around(gather) if lines else ():
        axes += loop.axes
        if not all(map(_only_reads, walk([loop]))) or not (halo := _over(def_use, gather, lines or [], loop, axes)):
            break
        found = halo if any(each != 0 for each in halo.reach) else found
    return found


def _only_reads(statement: Statement) -> bool:
    """Whether nothing in it could make an earlier read wrong: no write, wait, branch or check."""
    if isinstance(statement, Loop):
        is_plain = bool(statement.axes) and not statement.parallel and statement.until is None
        return is_plain and not any(axis.hints for axis in statement.axes)
    return isinstance(statement, Op) and (statement.intrinsic.effects.pure or statement.name in _UNWRITING)


def _over(def_use: DefUse, gather: Op, lines: list[Line], loop: Loop, axes: Sequence[Axis]) -> _Halo | None:
    inside = {name for each in walk([loop]) for name in defined_names(each)}
    view = def_use.producer(gather.args[0]) if gather.args[0].name in inside else None
    ranges = [_range(line, axes) for line in lines]
    if any(axis.size for axis in axes) or (view and view.name != "op.slice"):
        return None
    lowest, reach = ([each[at] for each in ranges] for at in (0, 1))
    for line, (_, span, widest) in zip(lines, ranges, strict=True):
        if span != 0 and not (widest <= _WIDEST_SHIFT and line.axis is not None and 1 <= line.step <= _WIDEST_STEP):
            return None
    runs = product(minimum(count_of(axis), 1) for axis in axes)
    source = view.args if view else gather.args[0]
    used = names_in((source, gather.args[3], gather.result.shape, *lowest, *reach, runs))
    return _Halo(gather, loop, view, lines, lowest, reach, runs) if inside.isdisjoint(used) else None


def _range(line: Line, axes: Sequence[Axis]) -> tuple[Index, Index, int]:
    """The least start over these loops, how much greater the greatest is, and the largest shift from turn to turn."""
    lowest: Index = line.start
    reach: Index = 0
    widest = 0
    for axis in (axis for axis in axes if not axis.size):
        scale = dict(symbolic.terms(lowest)).get((axis.index,), 0)
        if not scale or not isinstance(axis.step, int):
            continue
        span = abs(scale) * axis.step * maximum(count_of(axis) - 1, 0)
        lowest += scale * (axis.start - symbol(axis.index)) - span * (scale < 0)
        reach, widest = reach + span, max(widest, abs(scale) * axis.step)
    return lowest, reach, widest


class _Sharer(Rewriter):
    def __init__(self, function: Function, names: Names, halos: list[_Halo]) -> None:
        super().__init__(function, names)
        self._halos = halos
        self._windows: dict[Op, tuple[Value, tuple[Any, ...]]] = {}

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        for halo in (each for each in self._halos if each.loop is loop):
            self.builder.where = halo.gather.where
            self._windows[halo.gather] = self._gathered(halo)
        self.builder.where = loop.where
        super().loop(loop, axes)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op in self._windows:
            self.become(op, "slice", *self._windows[op])
        else:
            super().op(op, args)

    def _gathered(self, halo: _Halo) -> tuple[Value, tuple[Any, ...]]:
        """The halo, and the subscript that gives each turn's window of it."""
        builder, gather = self.builder, halo.gather
        tensor = builder.op("slice", *self.mapped(halo.view.args)) if halo.view else self.mapped(gather.args[0])
        shape, window, lines = list(gather.result.shape), list(whole(gather.result.shape)), []
        for line, lowest, reach in zip(halo.lines, halo.lowest, halo.reach, strict=True):
            if reach != 0 and line.axis is not None:
                window[line.axis] = line.start - lowest, shape[line.axis], line.step
                shape[line.axis] = (shape[line.axis] * line.step + reach) * halo.runs
            lines.append(Line(line.axis, lowest, line.step if reach == 0 else 1))

        def spread(x: Operand) -> Operand:
            return builder.op("broadcast", x, tuple(shape)) if isinstance(x, Value) and x.shape else x

        index, masks = [], []
        for line, extent in zip(lines, tensor.shape, strict=True):
            positions: Operand = line.start
            last = line.start
            if line.axis is not None:
                placed = tuple(each if at == line.axis else None for at, each in enumerate(whole(tuple(shape))))
                positions = builder.op("slice", builder.op("arange", line.start, shape[line.axis], line.step), placed)
                last += (shape[line.axis] - 1) * line.step
            low, high = (line.start, last) if line.step >= 0 else (last, line.start)
            tests = [("ge", 0)] * (not builder.facts.le(0, low)) + [("lt", extent)] * (
                not builder.facts.lt(high, extent)
            )
            if tests:
                masks.append(spread(reduce(operator.and_, (builder.op(name, positions, n) for name, n in tests))))
            index.append(spread(positions))
        mask = reduce(operator.and_, masks) if masks else True
        return builder.op("gather", tensor, tuple(index), mask, self.mapped(gather.args[3]), named="halo"), tuple(
            window
        )
