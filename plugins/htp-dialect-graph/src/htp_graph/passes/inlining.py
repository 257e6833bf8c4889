"""Takes away what a call of one graph by another leaves: its marks, and the tensors that its values pass through."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from htp_passes.cloning import transformed
from htp_tile.normal.analyses import Memory
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Loop, Op, Statement, walk_ops
from htp_tile.normal.values import Value, type_of


class Inliner(Rewriter):
    """A kernel's marks stay, and what lies between them is left as it is."""

    def __init__(self, function: Function, names: Names, is_sharded: bool = False) -> None:
        super().__init__(function, names)
        self._is_sharded = is_sharded
        memory, ops = Memory(function), list(walk_ops(function.body))
        self._writes = Counter(root for op in ops for root in memory.writes(op))
        self._made = {op.result for op in ops if op.name == "op.empty"}
        self._stored: dict[Value, Any] = {}
        self._kinds: list[str] = []

    def block(self, block: Block) -> None:
        outer = dict(self._stored)
        super().block(block)
        self._stored = outer

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        is_in_kernel = "kernel" in self._kinds
        if op.name == "wsp.begin":
            is_kept = (
                not self._kinds or is_in_kernel or op.attrs.get("kind", "kernel") == "kernel" or "schedule" in op.attrs
            )
            self._kinds.append(("kernel" if self._kinds else "outermost") if is_kept else "")
        if op.name in ("wsp.begin", "wsp.end") and not (
            self._kinds[-1] if op.name == "wsp.begin" else self._kinds.pop()
        ):
            return
        if op.name == "graph.on_mesh" and not self._is_sharded:
            return
        if op.name == "graph.with_gradient" or (op.name == "graph.spread_like" and not self._is_sharded):
            self.replace(op.result, args[0])
        elif op.name == "op.load" and op.args[0] in self._stored and not is_in_kernel:
            self.replace(op.result, self._stored[op.args[0]])
        else:
            super().op(op, args)
            is_whole = op.name == "op.store" and op.args[0] in self._made and type_of(args[1]).shape == args[0].shape
            if is_whole and self._writes[op.args[0].name] == 1 and not isinstance(args[1], int | float):
                self._stored[op.args[0]] = args[1]


def without_unread_tensors(function: Function) -> Function:
    """Drops the stores to them. Removing dead code then drops whatever made their values."""
    memory, ops = Memory(function), list(walk_ops(function.body))
    read = {root for op in ops for root in memory.reads(op)}.union(*map(memory.roots, function.results))
    unread = {op.result.name for op in ops if op.name == "op.empty"} - read

    def change(each: Statement) -> Block:
        return () if isinstance(each, Op) and each.name == "op.store" and memory.writes(each) <= unread else (each,)

    return replace(function, body=transformed(function.body, change)) if unread else function


def pieces(block: Block) -> Iterator[tuple[Statement, ...]]:
    """Each statement alone, but a call of a kernel with all that is between its marks."""
    call: list[Statement] = []
    depth = 0
    for each in block:
        name = each.name if isinstance(each, Op) else ""
        depth += name == "wsp.begin"
        if depth:
            call.append(each)
        else:
            yield (each,)
        if name == "wsp.end" and depth and not (depth := depth - 1):
            yield tuple(call)
            call = []


def is_opaque(piece: tuple[Statement, ...]) -> bool:
    """Already a tile program."""
    return len(piece) > 1 or (isinstance(piece[0], Loop) and piece[0].parallel)


def opened(block: Block) -> tuple[Block, Block, Block]:
    """The graph's own first mark, all its other statements, and its last mark."""
    marks = [at for at, each in enumerate(block) if isinstance(each, Op) and each.name in ("wsp.begin", "wsp.end")]
    if not marks or block[marks[0]].attrs.get("kind") != "workload":  # type: ignore[union-attr]
        return (), block, ()
    return (
        block[marks[0] : marks[0] + 1],
        (*block[: marks[0]], *block[marks[0] + 1 : marks[-1]], *block[marks[-1] + 1 :]),
        block[marks[-1] : marks[-1] + 1],
    )
