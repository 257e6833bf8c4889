"""Constant folding, common subexpressions, forwarding of variables, and dead code."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import htp
from htp_passes.base import FunctionPass
from htp_tile.normal.analyses import Memory, used_names
from htp_tile.normal.builder import Names
from htp_tile.normal.printing import spell
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement, walk_ops
from htp_tile.normal.types import INDEX
from htp_tile.normal.values import Operand, Value, is_literal, names_in, type_of
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.portable.shaping import literal


class Simplify(FunctionPass):
    """Leaves each value computed once, and only if something needs it."""

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        return simplify(function, names)


def simplify(function: Function, names: Names) -> Function:
    return remove_dead_code(_Folder(function, names).run())


class _Folder(Rewriter):
    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(function, names)
        self._memory = Memory(function)
        self._known: dict[str, tuple[tuple[Operand, ...], frozenset[str]]] = {}  # results, and the roots they rest on
        self._transposed: dict[tuple[str, tuple[int, ...]], Value] = {}  # what transposing a result gives back
        self._literals: dict[str, int | float] = {}

    def block(self, block: Block) -> None:
        outer = dict(self._known)
        super().block(block)
        self._known = {key: entry for key, entry in outer.items() if self._known.get(key) is entry}

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        self._forget(loop)
        super().loop(loop, axes)

    def branch(self, branch: If, condition: Operand) -> None:
        condition = self._constant(condition)
        if is_literal(condition):
            super().block(branch.then if condition else branch.otherwise)
        else:
            super().branch(branch, condition)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        effects = op.intrinsic.effects
        if effects.writes or effects.observable or effects.allocates:
            self._forget(op)
            if op.name != "op.check" or self._constant(args[0]) is not True:
                super().op(op, args)
            if op.name == "op.set" and not is_literal(args[1]) and type_of(args[1]).shape == args[0].shape:
                self._known[_key("op.get", args[:1], {})] = args[1:], self._memory.writes(op)
            return
        key = _key(op.name, args, op.attrs)
        if key in self._known:
            for old, new in zip(op.results, self._known[key][0], strict=True):
                self.replace(old, new)
            return
        if _is_identity(op, args):
            self.replace(op.result, args[0])
        elif op.name == "op.transpose" and (source := self._transposed.get((str(args[0]), op.attrs["axes"]))):
            self.replace(op.result, source)
        elif op.name in ("op.slice", "op.reshape") and not isinstance(args[0], Value):
            # An i64 scalar is an index expression, and later passes take what is reindexed to have a shape.
            self.become(op, "full", args[0], self.mapped(op.result.shape), dtype=op.result.dtype)
        elif op.intrinsic.elementwise:
            self._elementwise(op, args)
        else:
            super().op(op, args)
            if op.name == "op.transpose":
                axes = op.attrs["axes"]
                self._transposed[op.result.name, tuple(map(axes.index, range(len(axes))))] = args[0]
            if op.name == "op.full" and is_literal(args[0]) and not args[1]:
                self._note_literal(op, literal(args[0], op.result.dtype))
        results = tuple(self.mapped(each.index if each.type == INDEX else each) for each in op.results)
        self._known[key] = results, self._memory.reads(op)

    def _elementwise(self, op: Op, args: tuple[Any, ...]) -> None:
        constants = tuple(map(self._constant, args))
        if all(map(is_literal, constants)):
            with np.errstate(all="ignore"):
                value = op.intrinsic.reference(*map(literal, constants, operand_dtypes(op.name, args)), **op.attrs)
            self.become(op, "full", _python(value), (), dtype=op.result.dtype)
            self._note_literal(op, value)
        elif op.name == "op.select" and op.result.type == INDEX and is_literal(constants[0]):
            self.replace(op.result, args[1 if constants[0] else 2])
        elif op.name == "op.select" or not op.name.startswith("op."):
            super().op(op, args)  # here a literal might have no neighbour to take its type from
        else:
            super().op(op, constants)

    def _note_literal(self, op: Op, value: Any) -> None:
        if op.result.type == INDEX:
            self.replace(op.result, int(value))
        else:
            self._literals[op.result.name] = _python(value)

    def _constant(self, operand: Any) -> Any:
        return self._literals.get(operand.name, operand) if isinstance(operand, Value) else operand

    def _forget(self, statement: Statement) -> None:
        if written := self._memory.writes(statement):
            self._known = {key: entry for key, entry in self._known.items() if written.isdisjoint(entry[1])}


def _key(name: str, args: tuple[Any, ...], attrs: Any) -> str:
    return f"{name}{spell(args)}{attrs}"  # as text, 0, 0.0, -0.0 and False all differ


def _python(value: Any) -> Any:
    return value.item() if value.dtype.kind in "biu" else float(value)


def _is_identity(op: Op, args: tuple[Any, ...]) -> bool:
    if not args or not isinstance(args[0], Value):
        return False
    source = args[0]
    match op.name:
        case "op.slice":
            return args[1] == tuple((0, size, 1) for size in source.shape)
        case "op.transpose":
            return op.attrs["axes"] == tuple(range(len(source.shape)))
        case "op.broadcast" | "op.reshape" | "op.full":
            return args[1] == source.shape
        case "op.cast" | "op.bitcast":
            return op.attrs["dtype"] is source.dtype and not source.dtype.is_narrow
    return False


def remove_dead_code(function: Function) -> Function:
    """Drop what nothing observes. A `while` stays, since it may never end."""
    while True:
        read = {op.args[0].name for op in walk_ops(function.body) if op.name == "op.get"}
        body = _sweep(function.body, set(names_in(function.results)), read)
        function = replace(function, body=body)
        if read == {op.args[0].name for op in walk_ops(body) if op.name == "op.get"}:
            return function


def _sweep(block: Block, needed: set[str], read_variables: set[str]) -> Block:
    kept: list[Statement] = []
    for statement in reversed(block):
        if isinstance(statement, Op):
            effects = statement.intrinsic.effects
            writes = statement.args[0].name in read_variables if statement.name == "op.set" else bool(effects.writes)
            if not (writes or effects.observable or any(result.name in needed for result in statement.results)):
                continue
        elif isinstance(statement, Loop):
            needed.update(names_in(statement.until))
            statement = replace(statement, body=_sweep(statement.body, needed, read_variables))
            if not statement.body and statement.axes:
                continue
        else:
            then, otherwise = (_sweep(inner, needed, read_variables) for inner in statement.blocks)
            if not then and not otherwise:
                continue
            statement = replace(statement, then=then, otherwise=otherwise)
        needed.update(used_names(statement))
        kept.append(statement)
    return tuple(reversed(kept))
