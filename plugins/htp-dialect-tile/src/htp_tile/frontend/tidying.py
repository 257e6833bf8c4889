"""Turns traced statements into a block of the normal form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from htp_tile.frontend.tracer import Hole
from htp_tile.normal.analyses import used_names
from htp_tile.normal.statements import Block, If, Loop, Op, Statement, walk


def tidy(statements: Iterable[Any], kept: Iterable[str] = ()) -> Block:
    """Fill the holes, and drop the variables and the pure statements that nothing reads."""
    block, kept = filled(statements), set(kept)
    while True:
        everything = list(walk(block))
        used = kept.union(*map(_reads, everything))
        if not any(_is_idle(each, used) for each in everything):
            return block
        block = rewritten(block, lambda each, used=used: None if _is_idle(each, used) else each)  # type: ignore[misc]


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


def _is_idle(statement: Statement, used: set[str]) -> bool:
    if not isinstance(statement, Op):
        return isinstance(statement, If) and not statement.then and not statement.otherwise
    if statement.name == "op.set":
        return statement.args[0].name not in used
    is_harmless = statement.intrinsic.effects.pure or statement.name in ("op.get", "op.variable")
    return is_harmless and bool(statement.results) and not any(each.name in used for each in statement.results)
