"""Chooses the open tile sizes: a product's from L0C, and the others' so that a tile is one window of UB.

A grid that goes over its rows more than once gets a version for each of a few lengths of row, so that it can keep them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import htp
from htp_passes.base import FunctionPass
from htp_passes.bounds import Bounds, facts_of
from htp_passes.cloning import Cloner
from htp_passes.reasons import SizeNotes
from htp_passes.storage import StoragePlan
from htp_passes.tile_sizes import Role, mentions, open_axes, role_of, tiles_along
from htp_pto.hardware import KEPT_BYTES, PRODUCT_COLUMNS, PRODUCT_ROWS, ROW, WINDOW
from htp_pto.tasks.kinds import is_grid, multiplies
from htp_pto.vector.iterated import is_iterated
from htp_pto.vector.values import power_of_two_below
from htp_tile import symbolic
from htp_tile.normal.analyses import defined_names
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, walk, walk_ops
from htp_tile.symbolic import Index

_FOR_PRODUCTS = {Role.COLUMNS: PRODUCT_COLUMNS, Role.ROWS: PRODUCT_ROWS, Role.DEPTH: 1024, Role.BATCH: 1}
_SQUARE, _ROWS_OF_A_PART, _MOST_ROWS = 64, 32, 128
_REASONS = {
    **dict.fromkeys((Role.COLUMNS, Role.ROWS), f"{PRODUCT_ROWS} x {PRODUCT_COLUMNS} sums fill L0C"),
    **dict.fromkeys((Role.INNER, Role.OUTER, Role.CROSSED), f"a tile is one window of UB, up to {WINDOW:,} elements"),
    Role.DEPTH: "a long run, which the cube's lowering cuts again to fit L1 and L0",
    Role.BATCH: "a task takes one",
}


class ChooseCoreSizes(FunctionPass):
    provides = ("tile.sizes-chosen",)

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        return _Chooser(_Versions(function, names).run(), names, SizeNotes(context.note)).run()


def choose_open_sizes(function: Function, names: Names) -> Function:
    """For loops that were added after the pass. The others have their versions already."""
    return _Chooser(_Versions(function, names, only_open=True).run(), names, SizeNotes()).run()


class _Versions(Rewriter):
    def __init__(self, function: Function, names: Names, only_open: bool = False) -> None:
        super().__init__(function, names)
        self._only_open = only_open
        self._plan, self._bounds = StoragePlan(function), Bounds(facts_of(function, names), ())

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        if not is_grid(loop) or multiplies(loop):
            super().loop(loop, axes)
            return
        inside = {name for each in walk([loop]) for name in defined_names(each)}
        revisited = [
            op for op in walk_ops(loop.body) if op.name == "op.load" and op.result.name in self._plan.revisited
        ]
        rows = [op.result for op in revisited if self._is_long(op.result.shape[-1], inside)]
        if len({each.shape[-1] for each in rows}) != 1 or (self._only_open and not open_axes(loop)):
            self.builder.statements.append(loop)
            return
        if any(map(is_iterated, walk_ops(loop.body))):
            self._choose(loop, rows[0].shape[-1], [ROW])  # arithmetic takes the time here, and each version is long
            return
        longest = KEPT_BYTES // sum(each.dtype.itemsize for each in rows) // WINDOW * WINDOW
        self._choose(loop, rows[0].shape[-1], [ROW, WINDOW, *[longest] * (longest > WINDOW)])

    def _is_long(self, extent: Index, inside: set[str]) -> bool:
        return inside.isdisjoint(symbolic.names(extent)) and self._bounds.static(extent) is None

    def _choose(self, loop: Loop, length: Index, limits: list[int]) -> None:
        if not limits:
            self.builder.statements.append(loop)
            return
        builder = self.builder
        bounded = builder.make("task.within", (length,), {"low": 1, "high": limits[0]})
        builder.choose(
            builder.op("le", 1, length) & builder.op("le", length, limits[0]),
            lambda: Cloner(builder).block((replace(loop, body=(bounded, *loop.body)),)),
            lambda: self._choose(loop, length, limits[1:]),
        )


def _role(loop: Loop, axis: Axis) -> Role:
    """A span that an inner loop cuts into a product's rows is as long as those, whatever else it is used for."""
    inner = ((each, other) for each, other in open_axes(loop) if each is not loop and mentions(other.stop, axis))
    role = role_of(loop, axis)
    return Role.ROWS if role is Role.OUTER and any(_role(*each) is Role.ROWS for each in inner) else role


class _Chooser(Rewriter):
    def __init__(self, function: Function, names: Names, notes: SizeNotes) -> None:
        super().__init__(function, names)
        self._bounds, self._notes = Bounds(self.builder.facts, ()), notes

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        outer = self._bounds.limits
        known = (each for each in loop.body if isinstance(each, Op) and each.name == "task.within")
        self._bounds.limits = outer | {op.args[0]: op.attrs["high"] for op in known}
        roles = {axis: _role(each, axis) for each, axis in open_axes(loop)}
        usual = {Role.INNER: ROW, Role.OUTER: WINDOW // ROW, Role.CROSSED: _SQUARE, **_FOR_PRODUCTS}
        sizes = {axis.size or "": usual[role] for axis, role in roles.items()}
        for axis in sorted(roles.keys() & set(axes), key=lambda axis: (roles[axis].value, -axes.index(axis))):
            if roles[axis] in (Role.INNER, Role.OUTER):
                sizes[axis.size or ""] = self._size(loop, axis, roles[axis], sizes)
            self._notes.chose(loop, axis, sizes[axis.size or ""], f"{roles[axis].meaning}: {_REASONS[roles[axis]]}")
        super().loop(loop, [replace(each, step=sizes[each.size or ""]) if each in roles else each for each in axes])
        self._bounds.limits = outer

    def _size(self, loop: Loop, axis: Axis, role: Role, sizes: dict[str, int]) -> int:
        def usual(extent: Index) -> int:
            found = self._bounds.static(symbolic.substitute(extent, sizes))
            return max(found, 1) if found is not None else ROW if role is Role.OUTER else WINDOW // ROW

        tiles = tiles_along(loop, axis)
        if not tiles:
            return WINDOW if role is Role.INNER else _ROWS_OF_A_PART
        breadth = max(prod(usual(n) for n in each.shape if not mentions(n, axis)) for each in tiles)
        size = power_of_two_below(WINDOW // breadth)
        return max(size, _SQUARE) if role is Role.INNER else min(size, _MOST_ROWS)
