"""Passes that move statements across loops."""

from __future__ import annotations

from dataclasses import replace

import htp
from htp_passes.base import FunctionPass
from htp_tile.normal.analyses import Memory, defined_names
from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Block, Function, If, Loop, Op, Statement

# Safe even where the loop would not have run: they rest on no earlier check.
_MOVABLE = ("op.full", "op.broadcast", "op.transpose")


class Hoist(FunctionPass):
    """Computes before a sequential loop the elementwise work that does not change in it."""

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        return replace(function, body=_hoisted(function.body))


def _hoisted(block: Block) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            statement = replace(statement, then=_hoisted(statement.then), otherwise=_hoisted(statement.otherwise))
        elif isinstance(statement, Loop):
            varying, body = set(defined_names(statement)), []
            for inner in _hoisted(statement.body):
                if not statement.parallel and _is_movable(inner) and varying.isdisjoint(inner.uses):
                    result.append(inner)
                else:
                    body.append(inner)
                    varying.update(defined_names(inner))
            statement = replace(statement, body=tuple(body))
        result.append(statement)
    return tuple(result)


def _is_movable(statement: Statement) -> bool:
    if not isinstance(statement, Op) or not statement.intrinsic.effects.pure:
        return False
    return statement.intrinsic.elementwise or statement.name in _MOVABLE


class MergeParallel(FunctionPass):
    """Makes one loop of a parallel loop and the only one inside it, so that threads can share all the iterations."""

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        return replace(function, body=_merged(function.body, Memory(function)))


def _merged(block: Block, memory: Memory) -> Block:
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, If):
            then, otherwise = (_merged(inner, memory) for inner in statement.blocks)
            statement = replace(statement, then=then, otherwise=otherwise)
        elif isinstance(statement, Loop):
            statement = replace(statement, body=_merged(statement.body, memory))
            *before, inner = statement.body or (None,)
            if statement.parallel and isinstance(inner, Loop) and inner.parallel:
                varying = {name for each in (statement, *before) for name in defined_names(each)}
                if varying.isdisjoint(inner.uses) and all(_can_repeat(each, inner, memory) for each in before):
                    statement = replace(statement, axes=statement.axes + inner.axes, body=(*before, *inner.body))
        result.append(statement)
    return tuple(result)


def _can_repeat(statement: Statement, loop: Loop, memory: Memory) -> bool:
    """Whether running it in each iteration of the loop, rather than once before, is cheap and changes nothing."""
    if not isinstance(statement, Op):
        return False
    if statement.name == "op.load":
        return memory.reads(statement).isdisjoint(memory.writes(loop))
    is_cheap = statement.intrinsic.cost == 0 or (statement.intrinsic.elementwise and not statement.result.shape)
    return statement.intrinsic.effects.pure and is_cheap
