"""Runs the tasks of a block in waves: each holds the tasks whose dependences are all in earlier waves."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import htp
from htp_passes.cloning import with_blocks
from htp_passes.dependences import Dependences
from htp_passes.dependences.accesses import CHECKS
from htp_tile.normal.analyses import defined_names, free_names
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Block, Function, Loop, Op, Statement, walk, walk_ops
from htp_wsp.arranging.repeating import has_parallel, is_repeatable
from htp_wsp.calls import end_of, is_mark
from htp_wsp.frontier import Frontier


@dataclass(eq=False)
class _Unit:
    """A task can go to another thread. Any other unit gives values to later ones, and runs between the waves."""

    statements: Block
    is_task: bool
    wave: int = 0


def in_waves(function: Function, names: Names) -> Function:
    return replace(function, body=_Waves(function, names).block(function.body, False))


def sections(parts: Sequence[Block], where: htp.Location | None, names: Names, limit: int | None = None) -> Statement:
    """A parallel loop with one iteration for each part."""
    builder = Builder(names, where)
    with builder.loop([builder.axis(0, len(parts), named="task").hinted(sections=True, limit=limit)], True) as loop:
        for at, part in enumerate(parts):
            builder.branch(builder.op("eq", loop.index, at), part)
    return builder.statements[0]


class _Waves:
    def __init__(self, function: Function, names: Names) -> None:
        self._dependences, self._names = Dependences(function), names
        self._own: set[Statement] = set()  # what a workload has written itself
        self._is_tight = any("shares" in op.attrs for op in walk_ops(function.body))  # the order is then settled

    def block(self, block: Block, is_workload: bool, is_shared: bool = False) -> Block:
        """Inside a loop that `is_shared` among the threads, there are none left for waves."""
        result: list[Statement] = []
        at = 0
        while at < len(block):
            each = block[at]
            if not is_workload and is_mark(each, "begin") and getattr(each, "attrs", {}).get("kind") == "workload":
                end = end_of(block, at)
                result += self._arranged(block[at : end + 1], block[end + 1 :], is_shared)
                at = end
            else:
                result.append(each if is_workload else self._inside(each, False, is_shared))
            at += 1
        return tuple(self._arranged(block, (), is_shared) if is_workload else result)

    def _inside(self, statement: Statement, is_workload: bool, is_shared: bool) -> Statement:
        is_shared |= isinstance(statement, Loop) and statement.parallel
        return with_blocks(statement, lambda inner: self.block(inner, is_workload, is_shared))

    def _arranged(self, block: Block, later: Block, is_shared: bool) -> list[Statement]:
        if is_shared or self._is_tight:
            return list(block)
        units = list(self._units(block))
        self._number(units)
        result: list[Statement] = []
        for _, group in groupby(sorted(units, key=lambda each: each.wave), lambda each: each.wave):
            wave = list(group)
            result += [s for each in wave if not each.is_task for s in self._done(each)]
            result += self._together([self._done(each) for each in wave if each.is_task])
        return result

    def _number(self, units: Sequence[_Unit]) -> None:
        """A unit follows every check before it, those that give it values, and those that it depends on."""
        frontier, ready, checked = Frontier(), dict[str, int](), 0
        for at, unit in enumerate(units):
            accesses = self._dependences.accesses(unit.statements)
            unit.wave = max([checked, *(ready.get(name, 0) for name in free_names(unit.statements))])
            for other in (units[each] for each in sorted(frontier.near(accesses), reverse=True)):
                after = other.wave + other.is_task
                if after > unit.wave and any(self._dependences.between(other.statements, unit.statements)):
                    unit.wave = after
            frontier.add(at, accesses)
            ready |= {name: unit.wave + unit.is_task for each in unit.statements for name in defined_names(each)}
            if not unit.is_task and any(isinstance(each, Op) and each.name in CHECKS for each in unit.statements):
                checked = unit.wave

    def _done(self, unit: _Unit) -> Block:
        return tuple(self._inside(each, each in self._own, False) for each in unit.statements)

    def _units(self, block: Block) -> list[_Unit]:
        units, at = [], 0
        while at < len(block):
            each = block[at]
            if is_mark(each, "begin") and getattr(each, "attrs", {}).get("kind") != "workload":
                end = end_of(block, at)
                units += self._of_task([other for other in block[at + 1 : end] if not is_mark(other)])
                at = end
            elif not is_mark(each):
                self._own.add(each)
                units.append(_Unit((each,), not isinstance(each, Op) and not self._has_variables(each)))
            at += 1
        return units

    def _has_variables(self, statement: Statement) -> bool:
        """Those of an enclosing function's frame, which another thread can't reach."""
        made = map(self._dependences.def_use.definitions.get, free_names([statement]))
        return any(isinstance(each, Op) and each.name == "op.variable" for each in made)

    def _of_task(self, statements: list[Statement]) -> list[_Unit]:
        """Its views, checks and results go first, each by itself."""
        memory, users = self._dependences.memory, self._dependences.def_use.users
        written = frozenset().union(*map(memory.writes, statements))
        first, rest, late, is_guarded = [], list[Statement](), set[str](), False
        for each in statements:
            is_light = isinstance(each, Op) and (each.name == "op.empty" or is_repeatable(each, memory, written))
            if is_light and late.isdisjoint(each.uses) and not is_guarded:
                first.append(_Unit((each,), False))
            else:
                rest.append(each)
                late.update(defined_names(each))
                is_guarded |= isinstance(each, Op) and each.name in CHECKS
        inside = set(walk(rest))
        is_closed = all(user in inside for name in late for user in users[name])
        is_closed &= late.isdisjoint(self._dependences.def_use.returned)
        return [*first, *([_Unit(tuple(rest), is_closed)] if rest else [])]

    def _together(self, tasks: list[Block]) -> list[Statement]:
        """Tasks with no parallel loop always share the threads. The others do only while they are short."""
        alone = [each for each in tasks if not has_parallel(each)]
        groups = [alone, list(filter(has_parallel, tasks))] if len(alone) > 1 else [tasks]
        result: list[Statement] = []
        for group in filter(None, groups):
            loops = [each for task in group for each in walk(task) if isinstance(each, Loop)]
            if len(group) == 1 or any(each.hint("level") for each in loops):
                result += [each for task in group for each in task]
                continue
            limit = min(filter(None, (each.hint("limit") for each in loops)), default=None)
            result.append(sections(group, group[0][0].where, self._names, limit))
        return result
