"""Inserts the relayouts that inference asks for, until it asks for no more."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from htp_layout.distribution.inference import Inference
from htp_layout.distribution.placements import Mesh
from htp_layout.distribution.spreads import Spread
from htp_layout.distribution.views import is_same_view
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement
from htp_tile.normal.types import INDEX
from htp_tile.normal.values import Operand, Value, is_tensor

_MOST_ROUNDS = 100


def settle(function: Function, names: Names, mesh: Mesh) -> Inference:
    """The inference of a function that means the same, and in which every operand is where its statement needs it."""
    for _ in range(_MOST_ROUNDS):
        inference = Inference(function, names, mesh).run()
        repairs = inference.repairs
        if not repairs:
            return inference
        repairer = _UseCopies if repairs.whole else _MoveTensors if repairs.tensors else _MoveTiles
        function = repairer(inference, names).run()
    raise AssertionError("the relayouts never settle")


def relayout(builder: Builder, value: Operand, target: Spread, mesh: Mesh, named: str) -> Value:
    origins = tuple(cut and cut.origin for cut in target.cuts) if target.sharded and not is_tensor(value) else ()
    args = (value, origins) if origins else (value,)
    return builder.op("layout.relayout", *args, facet=repr(target.dist(mesh)), named=named)


class _Repairer(Rewriter):
    def __init__(self, inference: Inference, names: Names) -> None:
        super().__init__(inference.function, names)
        self.inference, self.mesh = inference, inference.mesh


class _UseCopies(_Repairer):
    """A tensor that is written in ways its shards can't follow is worked on as a copy, which is stored back at last."""

    def __init__(self, inference: Inference, names: Names) -> None:
        super().__init__(inference, names)
        self._targets = inference.repairs.whole
        self._written = frozenset().union(*map(inference.memory.writes, self.function.body))
        self._originals: dict[str, Value] = {}

    def run(self) -> Function:
        return replace(super().run(), results=self.function.results)

    def block(self, block: Block) -> None:
        made = list(self.function.parameters) if block is self.function.body else []
        for root in made:
            self._copy(root)
        for statement in block:
            super().block((statement,))
            for root in statement.results if isinstance(statement, Op) else ():
                self._copy(root)
                made.append(root)
        for root in made:
            if root.name in self._targets and root.name in self._written:
                self.builder.do("store", root, self.builder.op("load", self.mapped(root)))

    def _copy(self, root: Value) -> None:
        if root.name in self._targets:
            copy = relayout(self.builder, root, self._targets[root.name], self.mesh, f"{root}_whole")
            self._originals[copy.name] = root
            self.replace(root, copy)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        original = self._originals.get(str(args[0])) if args else None
        if original is not None and (op.name == "layout.declare" or is_same_view(op)):
            self.builder.append(self.builder.make(op.name, (original, *args[1:]), dict(op.attrs), like=op))
            for result in op.results:
                self.replace(result, args[0])
        else:
            super().op(op, args)


class _MoveTensors(_Repairer):
    """A statement reads the same view of a copy, which is made before the loops around it."""

    def __init__(self, inference: Inference, names: Names) -> None:
        super().__init__(inference, names)
        self._before: dict[Statement, dict[tuple[Value, Spread], None]] = defaultdict(dict)
        for (_, view), (place, target) in inference.repairs.tensors.items():
            self._before[place][inference.views.parts[view].root, target] = None
        self._copies: dict[tuple[Value, Spread], Value] = {}

    def block(self, block: Block) -> None:
        outer = dict(self._copies)
        for statement in block:
            self.builder.where = statement.where
            for root, target in self._before[statement]:
                if (root, target) not in self._copies:
                    self._copies[root, target] = relayout(self.builder, root, target, self.mesh, f"{root}_moved")
            super().block((statement,))
            self._forget(statement)
        self._copies = {key: copy for key, copy in outer.items() if key in self._copies}

    def _forget(self, statement: Statement) -> None:
        written = self.inference.memory.writes(statement)
        self._copies = {key: copy for key, copy in self._copies.items() if key[0].name not in written}

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        self._forget(loop)
        super().loop(loop, axes)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        super().op(op, self._redirected(op, args))

    def _redirected(self, op: Op, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(self._redirected(op, each) for each in argument)
        found = self.inference.repairs.tensors.get((op.id, argument.name)) if is_tensor(argument) else None
        if found is None:
            return argument
        part = self.inference.views.parts[argument.name]
        view = self._copies[part.root, found[1]]
        for step in part.steps:
            if not is_same_view(step):
                view = self.builder.op(step.name, view, *step.args[1:], **step.attrs)
        return view


class _MoveTiles(_Repairer):
    """A tile moves where it is made, which is outside as many loops as can be."""

    def __init__(self, inference: Inference, names: Names) -> None:
        super().__init__(inference, names)
        self._targets: dict[str, dict[Spread, Value | None]] = defaultdict(dict)
        self._by_user: dict[int, dict[str, Spread]] = defaultdict(dict)
        for (user, name), target in inference.repairs.tiles.items():
            self._targets[name][target] = None
            self._by_user[user][name] = target

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        super().op(op, self._for(op, op.args))
        for result in op.results:
            targets = self._targets.get(result.name, {})
            for target in targets:
                targets[target] = relayout(self.builder, result, target, self.mesh, f"{result}_moved")
            if targets and result.type == INDEX:  # it may be part of shapes, which must stay equal
                self.replace(result, next(iter(targets.values())))  # type: ignore[arg-type]

    def _for(self, user: Statement, argument: Any) -> Any:
        if isinstance(argument, tuple):
            return tuple(self._for(user, each) for each in argument)
        if isinstance(argument, Value) and (target := self._by_user[user.id].get(argument.name)):
            return self._targets[argument.name][target]
        return self.mapped(argument)

    def branch(self, branch: If, condition: Operand) -> None:
        super().branch(branch, self._for(branch, branch.condition))

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        with self.builder.loop(axes, loop.parallel, loop.reverse, like=loop) as opened:
            self.block(loop.body)
            opened.until = self._for(loop, loop.until)
