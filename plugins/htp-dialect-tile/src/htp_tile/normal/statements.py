"""The typed reading of each statement that the normal form allows in the AST."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import htp
from htp_tile.contracts import Intrinsic
from htp_tile.normal.values import Callee, Operand, Value, names_in, type_of
from htp_tile.symbolic import Index


@dataclass(frozen=True, eq=False)
class Op:
    """`results = set.intrinsic(*args, **attrs)`. Attributes are constants."""

    id: int
    where: htp.Location | None
    name: str
    intrinsic: Intrinsic
    args: tuple[Any, ...]
    attrs: Mapping[str, Any]
    results: tuple[Value, ...]

    @property
    def result(self) -> Value:
        (only,) = self.results
        return only

    @cached_property
    def uses(self) -> list[str]:
        return names_in(self.args)

    blocks = ()


@dataclass(frozen=True)
class Axis:
    """One range of a loop: ints from `start` by a positive `step`, or, with a `size` name, spans of `step` positions.

    The step of spans is `None` while it is open. `hints` say how to run it, and change no result.
    """

    index: str
    start: Index
    stop: Index
    step: Index | None = 1
    size: str | None = None
    label: str = ""  # the user's name for the loop
    hints: tuple[tuple[str, Any], ...] = ()

    def hint(self, name: str) -> Any:
        return dict(self.hints).get(name)

    def hinted(self, **hints: Any) -> Axis:
        """With these hints too. None removes one."""
        merged = dict(self.hints) | hints
        return replace(self, hints=tuple(sorted(item for item in merged.items() if item[1] is not None)))


@dataclass(frozen=True, eq=False)
class Loop:
    """A `for` over its axes, or with none `while True`. With `until`, the body ends in `if until: break`.

    A sequential loop has at most one axis. A parallel loop's ranges don't depend on each other, and it has no `until`.
    """

    id: int
    where: htp.Location | None
    axes: tuple[Axis, ...]
    body: Block
    parallel: bool = False
    reverse: bool = False
    until: Operand | None = None

    @cached_property
    def uses(self) -> list[str]:
        return names_in(tuple((axis.start, axis.stop, axis.step) for axis in self.axes))

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)

    def hint(self, name: str) -> Any:
        """That of the first axis which has it."""
        return next((axis.hint(name) for axis in self.axes if axis.hint(name) is not None), None)


@dataclass(frozen=True, eq=False)
class If:
    id: int
    where: htp.Location | None
    condition: Operand
    then: Block
    otherwise: Block = ()

    @cached_property
    def uses(self) -> list[str]:
        return names_in(self.condition)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


Statement: TypeAlias = Op | Loop | If
Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, eq=False)
class Function:
    """Its only `return` is its last statement. `sizes` are the parameters that are never negative."""

    name: str
    parameters: tuple[Value, ...]
    body: Block
    results: tuple[Operand, ...] = ()
    sizes: frozenset[str] = frozenset()
    inline: bool = False  # a wish for the code generator

    @property
    def callee(self) -> Callee:
        return Callee(self.name, tuple(p.type for p in self.parameters), tuple(map(type_of, self.results)))


def walk(block: Iterable[Statement]) -> Iterator[Statement]:
    """Every statement, outer before inner, in program order."""
    pending = [iter(block)]  # a recursive generator would pass each statement up through every level
    while pending:
        for statement in pending[-1]:
            yield statement
            if blocks := statement.blocks:
                pending += map(iter, reversed(blocks))
                break
        else:
            pending.pop()


def walk_ops(block: Iterable[Statement]) -> Iterator[Op]:
    return (statement for statement in walk(block) if isinstance(statement, Op))
