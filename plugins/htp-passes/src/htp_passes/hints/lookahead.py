"""The hint `stages`: a loop's loads go into a ring of buffers, some iterations before they are used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import htp
from htp_passes.base import offers
from htp_passes.bounds import Bounds, facts_of
from htp_passes.cloning import Cloner, stem, transformed
from htp_passes.dependences import Dependence, Dependences
from htp_passes.dependences.accesses import CHECKS
from htp_passes.simplify import remove_dead_code
from htp_passes.turns import count_of, in_parallel, in_sequence, some_turns
from htp_tile.normal.analyses import DefUse, defined_names, free_names
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Block, Function, Loop, Op, walk
from htp_tile.normal.types import Shape, TensorType
from htp_tile.normal.values import Value, canonical
from htp_tile.symbolic import Index, cdiv, minimum, product, round_up, symbol

_RUN = 4  # a worker's run of a parallel loop's iterations, in units of its stages
_ALIGNMENT = 16


@dataclass
class Lookahead:
    """`loads` can be made early, after the `preparation`. For each of the others, there is a `hindrance`."""

    loads: list[Op]
    preparation: list[Op]
    hindrances: list[Dependence | Op]


def lookahead(dependences: Dependences, loop: Loop) -> Lookahead:
    """Among the statements of the loop's own body."""
    unknown = {name for each in walk(loop.body) for name in defined_names(each)}  # until the iteration's own turn
    found, varying = Lookahead([], [], []), set(defined_names(loop))
    has_checks_pending = False  # a load may rest on a check, which can't be made for an iteration that may not happen
    for at, op in enumerate(loop.body):
        if not isinstance(op, Op):
            continue
        is_known = unknown.isdisjoint(op.uses)
        varying.update(() if varying.isdisjoint(op.uses) else defined_names(op))
        if op.name in ("op.load", "op.gather") and isinstance(op.args[0].type, TensorType):
            carried = () if loop.parallel else dependences.across(loop, _forward(loop), None, [op])
            hindrance = next(chain(dependences.between(loop.body[:at], [op]), carried), None)
            if hindrance or not is_known or has_checks_pending:
                found.hindrances.append(hindrance or op)
                continue
            found.loads += [op] * (not varying.isdisjoint(op.uses))
        elif op.name in CHECKS and is_known and loop.until is not None:
            has_checks_pending = True
            continue
        elif not is_known or not (op.name in CHECKS or op.intrinsic.effects.pure):
            continue
        found.preparation.append(op)
        unknown.difference_update(defined_names(op))
    return found


def _forward(loop: Loop) -> dict[str, str]:
    return {loop.axes[0].index: ">" if loop.reverse else "<"}


def buffer_ahead(function: Function, names: Names, target: htp.Target) -> Function:
    done: set[str] = set()
    while True:
        loops = (each for each in walk(function.body) if isinstance(each, Loop))
        marked = (
            (loop, axis) for loop in loops for axis in loop.axes if axis.hint("stages") and axis.index not in done
        )
        loop, axis = next(marked, (None, None))
        if loop is None or axis is None:
            return remove_dead_code(function) if done else function
        if loop.parallel:
            made = _in_runs(loop, axis.index, names)
        else:
            made = _Ring(function, loop, names, target).build()
            done.add(axis.index)
        function = replace(function, body=transformed(function.body, lambda s: made if s is loop else (s,)))  # noqa: B023


def _in_runs(loop: Loop, index: str, names: Names) -> Block:
    """Only a worker that has several iterations can look ahead."""
    axis = next(each for each in loop.axes if each.index == index)
    length = _RUN * axis.hint("stages")
    runs = replace(Builder(names).axis(0, cdiv(count_of(axis), length), named="run"), hints=axis.hints)
    own = replace(some_turns(axis, symbol(runs.index) * length, length), hints=()).hinted(stages=axis.hint("stages"))
    axes = [runs.hinted(stages=None) if each is axis else each for each in loop.axes]
    return in_parallel(loop, axes, in_sequence(loop, [own], loop.body, names), names)


def is_operand(def_use: DefUse, value: Value) -> bool:
    return all(
        isinstance(user, Op)
        and (is_operand(def_use, user.result) if user.name == "op.transpose" else user.name == "op.matmul")
        for user in def_use.users[value.name]
    )


class _Ring:
    def __init__(self, function: Function, loop: Loop, names: Names, target: htp.Target) -> None:
        self._loop, self._axis, self._builder = loop, loop.axes[0], Builder(names, loop.where)
        self._stages: int = self._axis.hint("stages")
        self._is_asynchronous = offers(target, "copies.asynchronous")
        self._on_chip = next((each.capacity or 0 for each in target.hardware.spaces if each.role == "local"), 0) // 2
        dependences = Dependences(function)
        found = lookahead(dependences, loop)
        self._bounds = Bounds(
            facts_of(function, names), {*free_names([loop]), *(each.name for each in function.parameters)}
        )
        self._preparation = found.preparation
        is_staged = offers(target, "products.fetch-ahead")  # then the product has a ring of its own, and the hint stays
        self._loads = [
            op
            for op in found.loads
            if not (is_staged and op.result.dtype.bits == 16 and is_operand(dependences.def_use, op.result))
            and None not in map(self._bounds.on_host, op.result.shape)
        ]
        self._rings: dict[Op, Value] = {}

    def build(self) -> Block:
        loop, axis, builder, stages = self._loop, self._axis, self._builder, self._stages
        if not self._loads or stages == 1:
            return (loop,)
        with builder:
            self._rings = {op: self._allocate(op) for op in self._loads}
            with builder.range(0, stages - 1, named="ahead") as ahead:
                self._fetch(ahead)
            turn = (symbol(axis.index) - axis.start) // (axis.step or 1)
            turn = count_of(axis) - 1 - turn if loop.reverse else turn
            with builder.block() as body:
                self._fetch(turn + stages - 1)
                if self._is_asynchronous:
                    builder.do("asy.wait_groups", pending=stages - 1)
                for each in loop.body:
                    if isinstance(each, Op) and each in self._rings:
                        builder.where = each.where
                        builder.append(builder.make("load", [self._slot(each, turn, each.result.shape)], {}, like=each))
                    else:
                        builder.statements.append(each)
            builder.statements.append(replace(loop, body=tuple(body)))
            if self._is_asynchronous and loop.until is not None:
                builder.do("asy.wait_groups", pending=0)
        return tuple(builder.statements)

    def _allocate(self, load: Op) -> Value:
        dtype, static = load.result.dtype, list(map(self._bounds.static, load.result.shape))
        is_static = None not in static
        room: list[Index] = [n or 0 for n in (static if is_static else map(self._bounds.on_host, load.result.shape))]
        room = [self._builder.facts.maximum(n, 0) for n in room]
        room[-1:] = [round_up(n, _ALIGNMENT // dtype.itemsize) for n in room[-1:]]
        size = self._stages * product(room) * dtype.itemsize
        hints = {"space": "local"} if self._is_asynchronous and isinstance(size, int) and size <= self._on_chip else {}
        self._on_chip -= size if hints and isinstance(size, int) else 0
        named = f"{stem(load.result.name)}_ring".lstrip("_")
        return self._builder.op("empty", (self._stages, *room), dtype=dtype, named=named, **hints)

    def _slot(self, load: Op, turn: Index, shape: Shape) -> Value:
        return self._builder.op("slice", self._rings[load], (turn % self._stages, *((0, n, 1) for n in shape)))

    def _fetch(self, turn: Index) -> None:
        axis, builder, count = self._axis, self._builder, count_of(self._axis)
        with builder.when(builder.op("lt", turn, count)):
            index = some_turns(axis, count - 1 - turn if self._loop.reverse else turn).start
            (copy := Cloner(builder)).bind(axis, index, minimum(axis.step or 1, axis.stop - index))
            for op in _needed(self._preparation, self._loads):
                copy.block((op,))
                if op in self._rings:
                    slot = self._slot(op, turn, copy.mapped(op.result.shape))
                    if op.name == "op.load" and self._is_asynchronous:
                        builder.do("asy.copy", slot, copy.mapped(op.args[0]))
                    else:
                        builder.do("store", slot, copy.mapped(canonical(op.result)))
        if self._is_asynchronous:
            builder.do("asy.commit")


def _needed(preparation: Sequence[Op], loads: Sequence[Op]) -> list[Op]:
    """The loads, what they are made from, and the checks before them."""
    wanted, kept = set[str](), list[Op]()
    for op in reversed(preparation):
        is_check = op.name in CHECKS and bool(kept)
        if op in loads or is_check or not wanted.isdisjoint(defined_names(op)):
            kept.insert(0, op)
            wanted.update(op.uses)
    return kept
