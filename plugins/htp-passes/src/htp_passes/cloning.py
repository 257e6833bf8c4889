"""Copies statements under new names, and puts one statement's replacement in its place."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from htp_tile.normal.builder import Builder
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement, walk
from htp_tile.normal.types import INDEX
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index, symbol


def stem(name: str) -> str:
    """A name without the number that made it unique; "" for a temporary's."""
    return re.sub(r"^t\d+$|_\d+$", "", name)


class Cloner(Rewriter):
    """`block` appends copies to the builder. What they define can't clash with the originals."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(Function("", (), ()), builder.names)
        self.builder = builder

    def bind(self, axis: Axis, index: Index, size: Index = 1) -> None:
        """The copies are of the iteration at this index."""
        self.replace(Value(axis.index, INDEX), index)
        if axis.size:
            self.replace(Value(axis.size, INDEX), size)

    def renamed(self, axis: Axis) -> Axis:
        """An axis like this one, whose names the copies take in place of its own."""
        fresh = self.builder.axis(axis.start, axis.stop, axis.step, stem(axis.index) or "i", bool(axis.size))
        self.bind(axis, symbol(fresh.index), symbol(fresh.size) if fresh.size else 1)
        return replace(axis, index=fresh.index, size=fresh.size)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        named = stem(op.results[0].name) if op.results else ""
        for old, new in zip(op.results, self.builder.do(op.name, *args, named=named, **op.attrs), strict=True):
            self.replace(old, new)

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        with self.builder.loop(list(map(self.renamed, axes)), loop.parallel, loop.reverse) as opened:
            self.block(loop.body)
            opened.until = self.mapped(loop.until)

    def branch(self, branch: If, condition: Operand) -> None:
        self.builder.choose(condition, lambda: self.block(branch.then), lambda: self.block(branch.otherwise))


class PartCloner(Cloner):
    """Copies only the `repeated` statements. The others are moved, and keep their names."""

    def __init__(self, builder: Builder, repeated: Iterable[Statement]) -> None:
        super().__init__(builder)
        self._repeated = set(walk(repeated))

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        (Cloner if op in self._repeated else Rewriter).op(self, op, args)

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        (Cloner if loop in self._repeated else Rewriter).loop(self, loop, axes)

    def branch(self, branch: If, condition: Operand) -> None:
        (Cloner if branch in self._repeated else Rewriter).branch(self, branch, condition)


def iterations(builder: Builder, loop: Loop) -> Iterator[Block]:
    """A copy of the body for each turn of a sequential loop with a constant range. None is appended."""
    axis: Any = loop.axes[0]
    for index in range(axis.start, axis.stop, axis.step)[:: -1 if loop.reverse else 1]:
        cloner = Cloner(builder)
        cloner.bind(axis, index, min(axis.step, axis.stop - index))
        with builder.block() as statements:
            cloner.block(loop.body)
        yield tuple(statements)


def with_blocks(statement: Statement, change: Callable[[Block], Iterable[Statement]]) -> Statement:
    """The statement with its blocks changed, or itself if they stay as they are."""
    blocks = tuple(tuple(change(block)) for block in statement.blocks)
    if blocks == statement.blocks:
        return statement
    if isinstance(statement, Loop):
        return replace(statement, body=blocks[0])
    assert isinstance(statement, If)
    return replace(statement, then=blocks[0], otherwise=blocks[1])


def transformed(block: Block, change: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Each statement replaced by what `change` makes of it, inner ones first."""
    return tuple(new for each in block for new in change(with_blocks(each, lambda inner: transformed(inner, change))))
