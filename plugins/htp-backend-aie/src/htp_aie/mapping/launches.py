"""Cuts a program into launches: each parallel loop is one, and so is each run of other statements.

What a later launch wants is made again there if that is cheap, and otherwise passes through the host's memory.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from htp_aie.mapping.views import Survey, constant, is_arithmetic, is_counted
from htp_aie.support import unsupported
from htp_passes.channels.sections import is_network
from htp_passes.cloning import Cloner, iterations, transformed
from htp_passes.ordering import Order
from htp_passes.simplify import remove_dead_code, simplify
from htp_passes.storage import is_fusible
from htp_passes.turns import count_of, in_sequence
from htp_tile.normal.analyses import defined_names, free_names
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement, walk
from htp_tile.normal.types import TensorType, TileType
from htp_tile.normal.values import names_in

_MOST_TURNS = 32  # of a loop around parallel loops, each of which is a launch
_SMALL = 4096  # bytes of a temporary that one core may keep


def is_grid(statement: Statement) -> bool:
    return isinstance(statement, Loop) and statement.parallel


def split(function: Function, names: Names) -> tuple[list[Op], list[Loop]]:
    """The tensors that the host makes, and the launches, each of which needs nothing else but parameters."""
    function = _VariablesInMemory(function, names).run()
    return _Splitter(function, names).run()


def unrolled(function: Function, names: Names) -> Function:
    return simplify(_Unroller(function, names).run(), names)


def on_one_core(block: Block, names: Names) -> Block:
    def change(each: Statement) -> Block:
        is_plain = isinstance(each, Loop) and each.parallel and not is_network(each)
        return in_sequence(each, each.axes, each.body, names) if is_plain and isinstance(each, Loop) else (each,)

    return transformed(block, change)


def _has_grids(statement: Statement) -> bool:
    return any(map(is_grid, walk([statement])))


class _Unroller(Rewriter):
    """Writes out short loops around parallel loops, and the waves of a pipeline."""

    def block(self, block: Block) -> None:
        for each in block:
            self.builder.where = each.where
            is_outer = isinstance(each, Loop) and (not each.parallel or each.hint("sections")) and _has_grids(each)
            if is_outer and isinstance(each, Loop) and not is_network(each) and self._is_short(each):
                for body in iterations(self.builder, each):
                    self.block(_decided(body))
            else:
                self.builder.statements.append(each)

    def _is_short(self, loop: Loop) -> bool:
        is_plain = is_counted(loop) and len(loop.axes) == 1 and loop.axes[0].step is not None
        return is_plain and constant(count_of(loop.axes[0])) <= _MOST_TURNS


def _decided(block: Block) -> Block:
    """With the branches taken whose conditions have become constant."""
    known: dict[str, bool] = {}
    result: list[Statement] = []
    for each in block:
        if isinstance(each, Op) and each.name in ("op.eq", "op.lt") and all(isinstance(x, int) for x in each.args):
            known[each.result.name] = bool(each.intrinsic.reference(*map(np.int64, each.args)))
        taken = known.get(str(each.condition)) if isinstance(each, If) else None
        result += [each] if taken is None else each.blocks[not taken]
    return tuple(result)


class _VariablesInMemory(Rewriter):
    """Those that more than one launch uses."""

    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(function, names)
        order = Order(function)
        grids = [order.first[each] for each in function.body if is_grid(each)]
        made = (each for each in function.body if isinstance(each, Op) and each.name == "op.variable")
        self._shared = {op.result for op in made if any(order.first[op] < at <= order.last_use(op) for at in grids)}

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        variable = op.result if op.name == "op.variable" else op.args[0] if op.name in ("op.get", "op.set") else None
        if variable not in self._shared or variable is None:
            super().op(op, args)
        elif op.name == "op.variable":
            self.become(op, "empty", args[0], dtype=variable.dtype)
        else:
            self.become(op, *(("load", args[0]) if op.name == "op.get" else ("store", *args)))


class _Splitter:
    def __init__(self, function: Function, names: Names) -> None:
        self._function, self._names, self._order = function, names, Order(function)
        self._survey = Survey(function, names)
        self._made: list[Op] = []
        self._groups: list[list[Statement]] = [[]]
        self._recipes: dict[str, Op] = {}  # what any launch can make for itself, in order
        self._available = {each.name for each in function.parameters}

    def run(self) -> tuple[list[Op], list[Loop]]:
        for each in self._function.body:
            if is_grid(each):
                self._groups += [[each], []]
            elif isinstance(each, Op) and each.name == "op.empty" and not self._is_private(each):
                self._make(each)
            else:
                self._groups[-1].append(each)
                if isinstance(each, Op) and self._is_repeatable(each):
                    self._recipes[each.result.name] = each
                    self._available.add(each.result.name)
        return self._made, [launch for group in self._groups if (launch := self._launch(group))]

    def _make(self, empty: Op) -> None:
        if empty.uses:
            hint = "compute its shape from sizes, or make it inside the loop that uses it"
            raise unsupported("a tensor whose shape depends on data", empty.where, hint)
        self._made.append(empty)
        self._available.add(empty.result.name)

    def _is_private(self, empty: Op) -> bool:
        """Small, and used only before the next parallel loop."""
        tensor, order = empty.result, self._order
        if (
            tensor.name in order.def_use.returned
            or self._survey.elements(tensor.shape) * tensor.dtype.itemsize > _SMALL
        ):
            return False
        later = self._function.body[self._function.body.index(empty) :]
        rest = later[next((at for at, each in enumerate(later) if is_grid(each)), len(later)) :]
        return not any(tensor.name in order.memory.reads(each) | order.memory.writes(each) for each in rest)

    def _is_repeatable(self, op: Op) -> bool:
        if len(op.results) != 1 or not self._available.issuperset(op.uses):
            return False
        if op.name in ("op.load", "op.gather"):
            return self._order.is_unchanged_while_wanted(op)
        return _is_view(op) or is_arithmetic(op) or (is_fusible(op) and op.intrinsic.effects.pure)

    def _launch(self, group: list[Statement]) -> Loop | None:
        if not group:
            return None
        builder = Builder(self._names, group[0].where)
        loop = group[0] if isinstance(group[0], Loop) and is_grid(group[0]) else None
        body = (*self._recipes_for(group), *(loop.body if loop else (*group, *self._exports(group))))
        if loop and loop.uses:
            loop, body = None, (*self._recipes_for(group), *group)
        parameters = (*self._function.parameters, *(each.result for each in self._made))
        if not is_network(loop):
            body = on_one_core(body, self._names)
        body = remove_dead_code(Function("", parameters, body)).body
        axes: Sequence[Axis] = loop.axes if loop else [builder.axis(0, 1, named="core")]
        if not body or (loop and any(each.stop - each.start <= 0 for each in axes)):  # type: ignore[operator]
            return None
        with builder:
            Cloner(builder).block((Loop(0, group[0].where, tuple(axes), body, parallel=True),))
        made = builder.statements[0]
        assert isinstance(made, Loop)
        return made

    def _recipes_for(self, group: list[Statement]) -> list[Op]:
        own = {name for each in walk(group) for name in defined_names(each)}
        shapes = (result.shape for each in walk(group) if isinstance(each, Op) for result in each.results)
        wanted, needed = [*free_names(group), *names_in(tuple(shapes))], set[str]()
        for name in (each for each in wanted if each in self._recipes and each not in own and each not in needed):
            needed.add(name)
            wanted += [*self._recipes[name].uses, *names_in(self._recipes[name].result.shape)]
        return _in_dependence_order({name: op for name, op in self._recipes.items() if name in needed})

    def _leaves(self, view: Op, own: set[Statement]) -> bool:
        users = self._order.def_use.users[view.result.name]
        return not own.issuperset(users) or any(
            self._leaves(x, own) for x in users if isinstance(x, Op) and _is_view(x)
        )

    def _exports(self, group: list[Statement]) -> list[Op]:
        """The stores by which a launch hands values on. Each becomes a recipe that loads it."""
        own, builder, stores = set(walk(group)), Builder(self._names), []
        ops = [each for each in group if isinstance(each, Op)]
        for op, value in ((x, y) for x in ops for y in x.results if y.name not in self._recipes):
            views = (each for each in self._order.def_use.users[value.name] if isinstance(each, Op) and _is_view(each))
            if own.issuperset(self._order.def_use.users[value.name]) and not any(map(self._leaves, views, repeat(own))):
                continue
            if _is_view(op):
                self._recipes[value.name] = op
                continue
            most = [self._survey.most(each) for each in value.shape]
            if not isinstance(value.type, TileType) or None in most:
                raise unsupported("passing this to a later parallel loop", op.where, "store it in a tensor")
            builder.where = op.where
            self._make(made := builder.make("empty", (tuple(most),), {"dtype": value.dtype}, hint=f"{value}_passed"))
            part = builder.make("slice", (made.result, tuple((0, each, 1) for each in value.shape)), {})
            stores += [part, builder.make("store", (part.result, value), {})]
            self._recipes[part.result.name] = part
            self._recipes[value.name] = replace(builder.make("load", (part.result,), {}), results=(value,))
        return stores


def _is_view(op: Op) -> bool:
    return bool(op.intrinsic.effects.aliases) and isinstance(op.result.type, TensorType)


def _in_dependence_order(recipes: dict[str, Op]) -> list[Op]:
    ordered: dict[str, Op] = {}

    def visit(name: str) -> None:
        if name in recipes and name not in ordered:
            for each in recipes[name].uses:
                visit(each)
            ordered[name] = recipes[name]

    for name in recipes:
        visit(name)
    return list(ordered.values())
