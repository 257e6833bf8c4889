"""Def-use, liveness, and what memory a statement reads and writes: once, for every pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import htp
from htp_tile.normal.statements import Block, Function, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import TileType, VariableType
from htp_tile.normal.values import Value, leaves, names_in
from htp_tile.symbolic import Index


def defined_names(statement: Statement) -> list[str]:
    """An intrinsic's results, or a loop's own variables."""
    if isinstance(statement, Op):
        return [result.name for result in statement.results]
    axes = statement.axes if isinstance(statement, Loop) else ()
    return [name for axis in axes for name in (axis.index, axis.size) if name]


def used_names(statement: Statement) -> list[str]:
    """What the statement itself mentions, not counting the statements inside it."""
    return statement.uses + names_in(statement.until) if isinstance(statement, Loop) else statement.uses


def free_names(block: Iterable[Statement]) -> list[str]:
    """The names that these statements take from outside, in order of first use."""
    statements = list(walk(block))
    defined = {name for statement in statements for name in defined_names(statement)}
    return list(dict.fromkeys(name for each in statements for name in used_names(each) if name not in defined))


def last_uses(block: Block) -> dict[str, int]:
    """Liveness within a block: for each name, the position of the last statement that uses it, at any depth."""
    return {name: at for at, statement in enumerate(block) for inner in walk([statement]) for name in used_names(inner)}


class DefUse:
    """Where each name of a function is defined and used."""

    def __init__(self, function: Function) -> None:
        self.definitions: dict[str, Statement] = {}
        self.users: dict[str, list[Statement]] = defaultdict(list)
        self.parents: dict[Statement, Statement | None] = {}
        self.returned = set(names_in(function.results))
        self._visit(function.body, None)

    def _visit(self, block: Block, parent: Statement | None) -> None:
        for statement in block:
            self.parents[statement] = parent
            self.definitions.update(dict.fromkeys(defined_names(statement), statement))
            for name in dict.fromkeys(used_names(statement)):
                self.users[name].append(statement)
            for inner in statement.blocks:
                self._visit(inner, statement)

    def producer(self, operand: object) -> Op | None:
        """The intrinsic whose result an operand is."""
        found = self.definitions.get(operand.name) if isinstance(operand, Value) else None
        return found if isinstance(found, Op) else None

    def loops_around(self, statement: Statement) -> Iterator[Loop]:
        """From the innermost out."""
        parent = self.parents[statement]
        while parent is not None:
            if isinstance(parent, Loop):
                yield parent
            parent = self.parents[parent]


@dataclass(frozen=True)
class Region:
    """Part of a root tensor: for each of its axes, `(start, size, step)`, or None where that is not known."""

    root: str
    ranges: tuple[tuple[Index, Index, Index] | None, ...]


class Memory:
    """Which roots (tensor parameters, allocations and variables) each view and statement of a function may touch.

    Different roots never share elements that the function writes: argument binding sees to that.
    """

    def __init__(self, function: Function) -> None:
        self._roots: dict[str, frozenset[str]] = {}
        self._views: dict[str, Op] = {}
        self._effects: dict[Statement, tuple[frozenset[str], frozenset[str]]] = {}
        ops = [op for op in walk_ops(function.body) if op.intrinsic.effects.aliases or op.name == "op.set"]
        while sum(map(self._flow, ops)):  # a loop may pass tensors round between variables
            pass

    def _flow(self, op: Op) -> bool:
        if op.name == "op.set":
            target, sources = op.args[0], op.args[1:]
            if not target.type.tensor:
                return False
        else:
            target, sources = op.result, tuple(op.args[at] for at in op.intrinsic.effects.aliases)
            if isinstance(target.type, TileType):
                return False
            self._views[target.name] = op
        before = self._roots.get(target.name, frozenset())
        self._roots[target.name] = before.union(*(self.targets(source) for source in sources))
        return self._roots[target.name] != before

    def targets(self, value: Value) -> frozenset[str]:
        """The roots that a tensor, a pointer or a variable of tensors may refer to."""
        is_cell = isinstance(value.type, VariableType)
        return self._roots.get(value.name, frozenset() if is_cell else frozenset([value.name]))

    def roots(self, value: object) -> frozenset[str]:
        """The roots that a tensor or pointer may be part of; for a variable, the variable; for a tile, none."""
        if not isinstance(value, Value) or isinstance(value.type, TileType):
            return frozenset()
        return frozenset([value.name]) if isinstance(value.type, VariableType) else self.targets(value)

    def reads(self, statement: Statement) -> frozenset[str]:
        return self._touched(statement)[0]

    def writes(self, statement: Statement) -> frozenset[str]:
        return self._touched(statement)[1]

    def _touched(self, statement: Statement) -> tuple[frozenset[str], frozenset[str]]:
        if statement not in self._effects:
            parts = [self._touched(inner) for block in statement.blocks for inner in block]
            if isinstance(statement, Op):
                effects, everything = statement.intrinsic.effects, range(len(statement.args))
                positions = (everything, everything) if statement.name == "op.call" else (effects.reads, effects.writes)
                read, written = (
                    frozenset().union(*(self.roots(leaf) for at in each for leaf in leaves(statement.args[at])))
                    for each in positions
                )
                parts.append((read, written))
            self._effects[statement] = (
                frozenset().union(*(p[0] for p in parts)),
                frozenset().union(*(p[1] for p in parts)),
            )
        return self._effects[statement]

    def region(self, view: Value) -> Region | None:
        """The part of its root that a tensor covers, if it is made from one root by slices and transposes."""
        traced = self._trace(view)
        return traced and traced[0]

    def root_axes(self, view: Value) -> tuple[int | None, ...] | None:
        """For each axis of such a tensor, the root's axis that it runs along."""
        traced = self._trace(view)
        return traced and traced[1]

    def _trace(self, view: Value) -> tuple[Region, tuple[int | None, ...]] | None:
        op = self._views.get(view.name)
        if op is None:
            return Region(view.name, tuple((0, size, 1) for size in view.shape)), tuple(range(len(view.shape)))
        traced = self._trace(op.args[0]) if op.name in ("op.slice", "op.transpose") else None
        if traced is None:
            return None
        region, axes = traced
        if op.name == "op.transpose":
            return region, tuple(axes[axis] for axis in op.attrs["axes"])
        ranges, remaining = list(region.ranges), iter(axes)
        kept: list[int | None] = []
        for item in op.args[1]:
            axis = None if item is None else next(remaining)
            if item is None or isinstance(item, tuple):
                kept.append(axis)
            if axis is not None and (outer := ranges[axis]):
                start, size, step = item if isinstance(item, tuple) else (item, 1, 1)
                ranges[axis] = outer[0] + start * outer[2], size, step * outer[2]
        return Region(region.root, tuple(ranges)), tuple(kept)


def verify_scopes(function: Function) -> None:
    """Raise unless each name is assigned once, and used only where it is in scope."""
    assigned = {parameter.name for parameter in function.parameters}
    visible = set(assigned)

    def fail(problem: str, statement: Statement | None) -> None:
        message = f"`{function.name}` is not in normal form: {problem}"
        raise htp.Error(
            "tile.invalid-form", message, where=statement.where if statement else None, hint="mend the last pass"
        )

    def use(names: list[str], statement: Statement | None) -> None:
        if not visible.issuperset(names):
            fail(f"`{min(set(names) - visible)}` is used where it is not in scope", statement)

    def visit(block: Block, own: list[str], last: list[str], owner: Statement | None) -> None:
        local = list(own)
        visible.update(own)
        for statement in block:
            use(statement.uses, statement)
            names = defined_names(statement)
            if not assigned.isdisjoint(names):
                fail(f"`{min(assigned.intersection(names))}` is assigned twice", statement)
            assigned.update(names)
            if isinstance(statement, Op):
                visible.update(names)
                local += names
            for inner in statement.blocks:
                visit(inner, names, names_in(getattr(statement, "until", None)), statement)
        use(last, owner)
        visible.difference_update(local)

    visit(function.body, [], names_in(function.results), None)
