"""Rebuilds a function statement by statement: the base of most passes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from htp_tile import symbolic
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op
from htp_tile.normal.types import INDEX
from htp_tile.normal.values import Operand, Value, canonical
from htp_tile.symbolic import Expr, Index


class Rewriter:
    """Copies a function, keeping its ids and names. A subclass overrides `op`, `loop` or `branch` to do otherwise."""

    def __init__(self, function: Function, names: Names) -> None:
        self.function = function
        self.builder = Builder(names)
        self._values: dict[str, Operand] = {}
        self._indices: dict[str, Index] = {}

    def run(self) -> Function:
        with self.builder as builder:
            for parameter in self.function.parameters:
                builder.keep_parameter(parameter, parameter.name in self.function.sizes)
            self.block(self.function.body)
            return builder.finish(self.function.name, self.mapped(self.function.results), self.function.inline)

    def replace(self, old: Value, new: Operand) -> None:
        """From now on, statements get `new` where they had `old`."""
        if old.type == INDEX:
            self._indices[old.name] = canonical(new)
        else:
            self._values[old.name] = new

    def mapped(self, argument: Any) -> Any:
        """An argument with the replacements made."""
        if isinstance(argument, Value):
            return self._values.get(argument.name, argument)
        if isinstance(argument, Expr):
            return symbolic.substitute(argument, self._indices) if self._indices else argument
        return tuple(map(self.mapped, argument)) if isinstance(argument, tuple) else argument

    def block(self, block: Block) -> None:
        for statement in block:
            self.builder.where = statement.where
            if isinstance(statement, Op):
                self.op(statement, self.mapped(statement.args))
            elif isinstance(statement, Loop):
                self.loop(statement, [self._mapped_axis(axis) for axis in statement.axes])
            else:
                self.branch(statement, self.mapped(statement.condition))

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        """Rebuild `op`, whose arguments are now `args`."""
        if args == op.args:
            self.builder.append(op)
        else:
            self.become(op, op.name, *args, **op.attrs)

    def become(self, op: Op, intrinsic: str, /, *args: Any, **attrs: Any) -> None:
        """Append another intrinsic in the place of `op`, under its id and names."""
        made = self.builder.append(self.builder.make(intrinsic, args, attrs, like=op))
        for old, new in zip(op.results, made.results, strict=True):
            if old != new:
                self.replace(old, new)

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        with self.builder.loop(axes, loop.parallel, loop.reverse, like=loop) as opened:
            self.block(loop.body)
            opened.until = self.mapped(loop.until)

    def branch(self, branch: If, condition: Operand) -> None:
        blocks = []
        for inner in branch.blocks:
            with self.builder.block() as statements:
                self.block(inner)
            blocks.append(tuple(statements))
        self.builder.branch(condition, blocks[0], blocks[1], like=branch)

    def _mapped_axis(self, axis: Axis) -> Axis:
        start, stop, step = self.mapped((axis.start, axis.stop, axis.step))
        return replace(axis, start=start, stop=stop, step=step)
