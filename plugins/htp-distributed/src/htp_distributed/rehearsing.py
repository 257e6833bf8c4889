"""Finds the blocks that each rank brings to each collective, by running only the statements that decide them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import htp
from htp_layout.distribution.exchanges import WAITING
from htp_layout.distribution.program import MeshProgram
from htp_tile import symbolic
from htp_tile.normal.analyses import DefUse, Memory, defined_names, used_names
from htp_tile.normal.statements import Block, Function, If, Loop, Op, Statement, walk_ops
from htp_tile.normal.values import Value, names_in
from htp_tile.reference.executor import Executor
from htp_tile.sources import restored

_NOTE = "<note>"


def rehearse(program: MeshProgram, values: Mapping[str, Any], record: Callable[..., None]) -> None:
    """`record(op, rank's coordinates, the operand's shape, *the other operands)`. `values` are the entry's scalars."""
    function, run = program.on_rank, program.run
    scalars = function.parameters[: len(function.parameters) - len(program.places)]
    deciding = _Slice(function, {each.name: each for each in program.functions})
    for op in program.collectives:
        deciding.need(names_in(_geometry(op)), around=op)
        if read := [each for each in function.parameters[len(scalars) :] if each.name in deciding.needed]:
            message = f"what this collective moves, or how often, depends on the elements of `{read[0]}`"
            hint = "the package's manifest lists the block that each collective moves once"
            raise htp.Error("dist.traffic.unsupported", message, where=restored(op.where), hint=hint)
    by_id = {op.id: op for op in program.collectives}

    def noting(op: Op, usual: Callable[..., Any]) -> Callable[..., Any]:
        return partial(record, by_id[op.id]) if op.name == _NOTE else usual

    def evaluated(each: Any) -> Any:
        return values[each.name] if isinstance(each, Value) else symbolic.substitute(each, values)

    body = tuple(deciding.pruned(function.body, scalars[: len(program.mesh.axes)]))
    functions = [*program.functions, *deciding.callees(), replace(function, parameters=scalars, body=body)]
    given, lengths = ([*map(evaluated, each)] for each in run.args[1:3])
    on_rank = partial(Executor(functions, replace=noting).run, function.name)
    run.intrinsic.reference(on_rank, given, lengths, (), **{**run.attrs, "places": ()})


def _geometry(op: Op) -> tuple[Any, ...]:
    return (getattr(op.args[0], "shape", ()), *(() if op.name == "mesh.merge" else op.args[1:]))


class _Slice:
    """The statements of a function that some of its names depend on. Each call has a slice of its own callee."""

    def __init__(self, function: Function, functions: Mapping[str, Function], name: str = "") -> None:
        self.needed: set[str] = set()
        self._function, self._functions, self._name = function, functions, name
        self._kept: set[Statement] = set()
        self._calls: dict[Op, _Slice] = {}
        self._def_use, self._memory = DefUse(function), Memory(function)
        self._writers = defaultdict(list)
        for op in walk_ops(function.body):
            for root in self._memory.writes(op):
                self._writers[root].append(op)

    def need(self, names: list[str], around: Statement | None = None) -> None:
        names = [*names, *self._keep(self._def_use.parents[around] if around else None)]
        while names:
            if (name := names.pop()) in self.needed:
                continue
            self.needed.add(name)
            for each in (self._def_use.definitions.get(name), *self._writers[name]):
                if isinstance(each, Op) and each.name == "op.call":
                    names += self._through(each, name)
                else:
                    names += self._keep(each)

    def _keep(self, statement: Statement | None) -> list[str]:
        if statement is None or statement in self._kept:
            return []
        self._kept.add(statement)
        return [*used_names(statement), *defined_names(statement), *self._keep(self._def_use.parents[statement])]

    def _through(self, call: Op, name: str) -> list[str]:
        """What a call needs in order to give or to write this name."""
        callee = self._functions[call.args[0].name]
        if call not in self._calls:
            self._calls[call] = _Slice(callee, self._functions, f"{self._name}{callee.name}_{call.id}_")
        inner, passed = self._calls[call], list(zip(callee.parameters, call.args[1:], strict=True))
        given = tuple(each for each, result in zip(callee.results, call.results, strict=True) if result.name == name)
        inner.need([*names_in(given), *(each.name for each, value in passed if name in self._memory.roots(value))])
        used = names_in(tuple(value for each, value in passed if each.name in inner.needed))
        return [*used, *self._keep(self._def_use.parents[call])]

    def _callee(self, call: Op) -> Function:
        inner = self._calls[call]
        callee = inner._function
        results = zip(callee.results, call.results, strict=True)
        return Function(
            inner._name,
            tuple(each for each in callee.parameters if each.name in inner.needed),
            tuple(inner.pruned(callee.body, ())),
            tuple(each for each, result in results if result.name in self.needed),
        )

    def callees(self) -> Iterator[Function]:
        for call, inner in self._calls.items():
            yield from (*inner.callees(), self._callee(call))

    def pruned(self, block: Block, place: tuple[Value, ...]) -> Iterator[Statement]:
        for each in block:
            if isinstance(each, Op) and each.name in WAITING:
                yield replace(each, name=_NOTE, args=(place, *_geometry(each)), attrs={}, results=())
            if isinstance(each, Op) and (inner := self._calls.get(each)):
                passed = zip(inner._function.parameters, each.args[1:], strict=True)
                args = (self._callee(each).callee, *(value for name, value in passed if name.name in inner.needed))
                yield replace(each, args=args, results=tuple(x for x in each.results if x.name in self.needed))
            elif each in self._kept and isinstance(each, If):
                then, otherwise = (tuple(self.pruned(block, place)) for block in each.blocks)
                yield replace(each, then=then, otherwise=otherwise)
            elif each in self._kept:
                yield replace(each, body=tuple(self.pruned(each.body, place))) if isinstance(each, Loop) else each
