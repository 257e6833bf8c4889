"""Cuts a rank's program at its collectives. The work between them becomes kernels; what stays only directs them.

The program keeps scalars, views, buffers and variables, the control flow around collectives, and plain copies.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

from htp_layout.distribution.exchanges import WAITING
from htp_layout.distribution.overlapping import is_transfer
from htp_layout.distribution.views import Views, is_view
from htp_tile.dtypes import bool_, f64, i64
from htp_tile.normal.analyses import DefUse, Memory, defined_names, free_names
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import INDEX, TensorType, TileType, VariableType
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Callee, Value, canonical, is_tensor, leaves, names_in
from htp_tile.signature import Parameter, Result, Signature
from htp_tile.symbolic import maximum

_SERIAL_SIZE = 512
_COPIES = ("op.load", "op.store", "op.full")
_BOOKKEEPING = ("op.empty", "op.variable", "op.get", "op.set", "op.check", "layout.declare")


def outline(program: Function, names: Names) -> tuple[list[Function], Function]:
    outliner = _Outliner(program, names)
    return outliner.kernels, replace(program, body=outliner.block(program.body))


class _Outliner:
    def __init__(self, program: Function, names: Names) -> None:
        self._program, self._names = program, names
        self._def_use, self._memory, self._views = DefUse(program), Memory(program), Views(program)
        replay = Rewriter(program, names)
        replay.run()
        self._facts = replay.builder.facts
        self._values = {each.name: each for each in program.parameters}
        self._values |= {each.name: each for op in walk_ops(program.body) for each in op.results}
        self.kernels: list[Function] = []

    def _value(self, name: str) -> Value:
        return self._values.get(name) or Value(name, INDEX)

    def block(self, block: Block, until: object = None) -> Block:
        done: list[Statement] = []
        group: list[Statement] = []
        arriving: set[str] = set()

        def flush(rest: Block) -> None:
            done.extend(self._launch(group, {*free_names(rest), *names_in(until)}))
            group.clear()

        for at, statement in enumerate(block):
            if self._directs(statement):
                flush(block[at:])
                done.append(self._directing(statement))
                arriving.update(defined_names(statement) if is_transfer(statement) else ())
            elif not self._is_bookkeeping(statement, group):
                if awaited := arriving & {*free_names([statement]), *self._memory.reads(statement)}:
                    arriving -= awaited
                    if any(map(_is_long, group)):  # it runs while the transfer is under way
                        flush(block[at:])
                if any(not set(names_in(each.shape)).isdisjoint(_defined(group)) for each in _results(statement)):
                    flush(block[at:])
                group.append(statement)
            else:
                if self._follows(statement, group):
                    flush(block[at:])
                assert isinstance(statement, Op)
                done.append(self._as_buffer(statement))
        flush(())
        return tuple(done)

    def _directs(self, statement: Statement) -> bool:
        """Whether it waits for other ranks, or uses a variable whose shape or tensor a kernel could not hand back."""
        if any(op.name in WAITING for op in walk_ops([statement])):
            return True
        types = (self._value(name).type for name in (free_names([statement]) if statement.blocks else ()))
        return any(isinstance(each, VariableType) and (each.tensor or None in each.shape) for each in types)

    def _directing(self, statement: Statement) -> Statement:
        if isinstance(statement, If):
            return replace(statement, then=self.block(statement.then), otherwise=self.block(statement.otherwise))
        if not isinstance(statement, Loop):
            return statement
        body = self.block(statement.body, statement.until)
        if not statement.axes:
            return replace(statement, body=body)
        # Shards differ in length, and the ranks that shift them must still make the same number of turns.
        is_shifted = any(op.name == "mesh.shift" for op in walk_ops(body))
        for axis in reversed(statement.axes):
            step = maximum(axis.stop - axis.start, 1) if is_shifted else _SERIAL_SIZE
            closed: Axis = replace(axis, step=axis.step or step)
            number = statement.id if axis is statement.axes[0] else self._names.next_id()
            body = (replace(statement, id=number, axes=(closed,), body=body, parallel=False),)
        return body[0]

    def _is_bookkeeping(self, statement: Statement, group: Sequence[Statement]) -> bool:
        if not isinstance(statement, Op):
            return False
        if statement.name in _BOOKKEEPING or is_view(statement):
            return True
        values = (each for each in (*statement.results, *leaves(statement.args)) if isinstance(each, Value))
        if not statement.name.startswith("op.") or not statement.results or any(each.shape for each in values):
            return False
        # The program works out indices and conditions; arithmetic on data is the target's.
        return statement.results[0].dtype in (i64, bool_) and statement.name != "op.atomic"

    def _follows(self, statement: Statement, group: Sequence[Statement]) -> bool:
        """Whether it must come after the group, and so can't go ahead of it."""
        memory = self._memory
        reads, writes = (frozenset().union(*map(touched, group)) for touched in (memory.reads, memory.writes))
        clashes = writes & memory.reads(statement) or memory.writes(statement) & (reads | writes)
        return bool(clashes) or not set(statement.uses).isdisjoint(_defined(group))

    def _as_buffer(self, op: Op) -> Op:
        if op.name != "op.empty":
            return op
        return Builder(self._names, op.where).make("mesh.buffer", op.args, dict(op.attrs), like=op)

    def _launch(self, group: Sequence[Statement], later: set[str]) -> list[Statement]:
        """The statements that call a new kernel in place of the group."""
        if all(isinstance(each, Op) and each.name in _COPIES for each in group):
            return list(group)
        views = self._views_used(group)
        taken = [self._value(name) for name in self._inputs([*views, *group])]
        variables = [each for each in taken if isinstance(each.type, VariableType)]
        written = frozenset().union(*map(self._memory.writes, group))
        changed = [each for each in variables if each.name in written]
        given = [each for statement in group for each in _results(statement) if each.name in later]
        if not given and not any(_has_effect(op) for op in walk_ops(group)):
            return []

        inner, outer = Builder(self._names, group[0].where), Builder(self._names, group[0].where)
        held = {each: outer.op("get", each, named=f"{each}_now") for each in variables}
        arguments = [held.get(each, each) for each in taken]
        for each in arguments:
            inner.keep_parameter(each, each.type == INDEX and self._facts.le(0, each.index))
        for variable, value in held.items():
            declared = inner.make("variable", (variable.shape,), {"dtype": variable.dtype})
            inner.append(replace(declared, results=(variable,)))
            inner.set(variable, value)
        inner.statements += [*(replace(each, id=self._names.next_id()) for each in views), *group]
        name = self._names.fresh(f"kernel_{len(self.kernels)}")
        self.kernels.append(inner.finish(name, [*given, *map(inner.get, changed)]))

        call = outer.make("call", (self.kernels[-1].callee, *arguments), {})
        outer.append(replace(call, results=(*given, *call.results[len(given) :])))
        for variable, value in zip(changed, call.results[len(given) :], strict=True):
            outer.set(variable, value)
        return outer.statements

    def _views_used(self, group: Sequence[Statement]) -> list[Op]:
        """A kernel is given roots, and makes its views again: its parameters must not share elements."""
        parts = (self._views.parts[name] for name in free_names(group) if is_tensor(self._value(name)))
        return list(dict.fromkeys(step for part in parts for step in part.steps))

    def _inputs(self, statements: Sequence[Statement]) -> list[str]:
        """Integers first, since the others' shapes mention them."""
        inside = {name for each in walk(statements) for name in defined_names(each)}
        names = free_names(statements)
        shapes = [self._value(name).shape for name in names] + [each.shape for s in statements for each in _results(s)]
        extents = [name for name in names_in(canonical(shapes)) if name not in inside]
        return sorted(dict.fromkeys([*extents, *names]), key=lambda name: self._value(name).type != INDEX)


def _results(statement: Statement) -> tuple[Value, ...]:
    return statement.results if isinstance(statement, Op) else ()


def _defined(group: Sequence[Statement]) -> list[str]:
    return [each.name for statement in group for each in _results(statement)]


def _is_long(statement: Statement) -> bool:
    return not isinstance(statement, Op) or statement.name in ("op.matmul", "op.call")


def _has_effect(op: Op) -> bool:
    return bool(op.intrinsic.effects.writes) or op.intrinsic.effects.observable


def is_passed_as_number(value: Value) -> bool:
    return isinstance(value.type, TileType) and not value.shape and value.dtype in (i64, f64, bool_)


def as_part(kernel: Function, helpers: Sequence[Function], unit: TileUnit) -> TileUnit:
    """The kernel as a unit that Python can call: it takes and gives tensors in the place of tiles."""
    names = deepcopy(unit.names)
    with Builder(names, unit.signature.where) as builder:
        for each in kernel.parameters:
            if is_tensor(each) or is_passed_as_number(each):
                builder.keep_parameter(each, each.name in kernel.sizes)
            else:
                source = builder.parameter(f"{each}_in", TensorType(each.dtype, each.shape))
                builder.append(replace(builder.make("load", (source,), {}), results=(each,)))
        results = [builder.op("empty", each.shape, dtype=each.dtype, named="result") for each in kernel.callee.results]
        builder.statements += kernel.body
        for result, value in zip(results, kernel.results, strict=True):
            builder.do("store", result, value)
        entry = builder.finish(kernel.name, results)
    written = frozenset().union(*map(Memory(entry).writes, entry.body))
    parameters = tuple(
        Parameter(each.name, each.dtype, each.shape if is_tensor(each) else None, each.name in written)
        for each in entry.parameters
    )
    outputs = tuple(Result(each.dtype, each.shape) for each in results)
    signature = Signature(
        kernel.name, (), parameters, outputs, "tuple" if outputs else "nothing", {}, unit.signature.where
    )
    is_calling = any(isinstance(each, Callee) for op in walk_ops(entry.body) for each in op.args)
    part = TileUnit(kernel.name, [*(helpers if is_calling else ()), entry], signature, names)
    part.inputs = dict(unit.inputs)
    return part
