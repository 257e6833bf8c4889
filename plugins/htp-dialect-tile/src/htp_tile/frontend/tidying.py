"""Turns traced statements into a block of the normal form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from htp_tile.frontend.tracer import Hole
from htp_tile.normal.analyses import used_names
from htp_tile.normal.statements import Block, If, Loop, Op, Statement, walk


def tidy(statements: Iterable[Any], kept: Iterable[str] = ()) -> Block:
    """Fill the holes, and drop the variables and the pure statements that nothing reads."""
    block = filled(statements)
    everything = list(walk(block))
    uses = Counter([*kept, *(name for each in everything for name in _reads(each))])
    idle: set[Statement] = set()
    count = -1
    while count != len(idle):
        count = len(idle)
        for statement in reversed(everything):
            if statement not in idle and _is_idle(statement, uses, idle):
                idle.add(statement)
                uses.subtract(_reads(statement))
    return _without(block, idle) if idle else block


def _without(block: Block, idle: set[Statement]) -> Block:
    ids = {statement.id for statement in idle}
    return rewritten(block, lambda statement: None if statement.id in ids else statement)


def filled(statements: Iterable[Any]) -> Block:
    return rewritten(statements, lambda statement: statement)


def rewritten(statements: Iterable[Any], change: Callable[[Statement], Statement | None]) -> Block:
    """Each statement changed, or dropped, inner ones first."""

    def visit(block: Iterable[Any]) -> Iterator[Statement]:
        for statement in block:
            if isinstance(statement, Hole):
                yield from visit(statement.statements)
                continue
            if isinstance(statement, If):
                statement = replace(
                    statement, then=tuple(visit(statement.then)), otherwise=tuple(visit(statement.otherwise))
                )
            elif isinstance(statement, Loop):
                statement = replace(statement, body=tuple(visit(statement.body)))
            if (changed := change(statement)) is not None:
                yield changed

    return tuple(visit(statements))


def _reads(statement: Statement) -> list[str]:
    is_set = isinstance(statement, Op) and statement.name == "op.set"
    return statement.uses[1:] if is_set else used_names(statement)


def _is_idle(statement: Statement, uses: Counter[str], idle: set[Statement]) -> bool:
    if not isinstance(statement, Op):
        return isinstance(statement, If) and idle.issuperset((*statement.then, *statement.otherwise))
    if statement.name == "op.set":
        return not uses[statement.args[0].name]
    is_harmless = statement.intrinsic.effects.pure or statement.name in ("op.get", "op.variable")
    return is_harmless and bool(statement.results) and not any(uses[each.name] for each in statement.results)
