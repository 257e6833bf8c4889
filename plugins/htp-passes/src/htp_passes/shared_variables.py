"""Lets nested loops carry a tile in one variable, where the inner one would copy it in and out."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import htp
from htp_passes.base import FunctionPass
from htp_passes.simplify import remove_dead_code
from htp_tile.normal.analyses import used_names
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Op, walk


class ShareVariables(FunctionPass):
    """A variable that starts as another's value, and ends by becoming it, is that other all along."""

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        inner_blocks = (block for each in walk(function.body) if not isinstance(each, Op) for block in each.blocks)
        loans = [loan for block in inner_blocks for loan in _loans(block)]
        return remove_dead_code(_Sharer(function, names, loans).run()) if loans else function


def _loans(block: Block) -> Iterator[tuple[Op, Op]]:
    """Each `set(inner, get(outer))` with its `set(outer, get(inner))`, if nothing between them touches `outer`."""
    touches: dict[str, list[int]] = {}
    for at, statement in enumerate(block):
        for name in {name for each in walk([statement]) for name in used_names(each)}:
            touches.setdefault(name, []).append(at)

    ops = [(at, each) for at, each in enumerate(block) if isinstance(each, Op)]
    gets = {op.result.name: (at, op.args[0]) for at, op in ops if op.name == "op.get"}
    sets = {at: op for at, op in ops if op.name == "op.set" and getattr(op.args[1], "name", None) in gets}
    for inner in (op.result for _, op in ops if op.name == "op.variable" and op.result.name in touches):
        if not inner.shape or (start := sets.get(touches[inner.name][0])) is None:
            continue
        taken, outer = gets[start.args[1].name]
        end = sets.get(next((at for at in touches[outer.name] if at > taken), -1))
        if end and outer.type == inner.type and gets[end.args[1].name] == (touches[inner.name][-1], inner):
            yield start, end


class _Sharer(Rewriter):
    def __init__(self, function: Function, names: Names, loans: list[tuple[Op, Op]]) -> None:
        super().__init__(function, names)
        self._outer = {start.args[0].name: end.args[0] for start, end in loans}
        self._copies = {op for loan in loans for op in loan}

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name == "op.variable" and op.result.name in self._outer:
            self.replace(op.result, self.mapped(self._outer[op.result.name]))
        elif op not in self._copies:
            super().op(op, args)
