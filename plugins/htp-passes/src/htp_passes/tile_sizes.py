"""Chooses the open tile sizes for a machine with caches and threads.

A size is an expression of the run-time extents and of the hardware model, never of the number of threads that happen to
run: a package gives the same bits however it is run.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from enum import Enum, auto

import htp
from htp_passes.base import FunctionPass
from htp_passes.estimates import Estimates
from htp_passes.machine import COMPACT, SHALLOW, SHORT, Simd, is_too_short
from htp_passes.reasons import SizeNotes
from htp_passes.storage import StoragePlan, is_tile
from htp_tile.dtypes import f32, i64
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, walk, walk_ops
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index, cdiv, maximum, minimum, names, product, round_up

_STREAM = 16384  # elements of a tile that is read once: only the grain of parallel work depends on it
_SQUARE = 256
_LEAST_RUN = 64
_MOST_ROWS = 1024
_PANEL_ROWS, _PANEL_COLUMNS = 96, 1024
_SCALED_COLUMNS = 320
_UNPACKED_ROWS, _HALO_ROWS = 64, 256
_WIDE, _TALL = 256, 48  # the columns, and the rows, that are worth a span of their own


class Role(Enum):
    """What a span is to the widest tiles that have it as an axis."""

    COLUMNS = auto()  # of a product's result
    DEPTH = auto()
    INNER = auto()  # the axis along which elements are neighbours
    CROSSED = auto()  # inner in some tiles and outer in others
    ROWS = auto()  # of a product's result
    BATCH = auto()  # of a product
    OUTER = auto()

    @property
    def meaning(self) -> str:
        return _MEANINGS[self]


_MEANINGS = {
    Role.COLUMNS: "a product's columns",
    Role.DEPTH: "a product's depth",
    Role.INNER: "the axis along which elements are neighbours",
    Role.CROSSED: "an axis that is transposed",
    Role.ROWS: "a product's rows",
    Role.BATCH: "a batch of products",
    Role.OUTER: "an outer axis",
}


class ChooseTileSizes(FunctionPass):
    """Gives each open loop a size, by what its spans are used for."""

    provides = ("tile.sizes-chosen",)

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        return _Chooser(function, names, Simd.of(context.target.hardware), SizeNotes(context.note)).run()


def mentions(extent: Index, axis: Axis) -> bool:
    return axis.size in names(extent)


def tiles_along(loop: Loop, axis: Axis) -> list[Value]:
    results = (result for op in walk_ops(loop.body) for result in op.results if is_tile(result))
    stored_views = (op.args[0] for op in walk_ops(loop.body) if op.name == "op.store")
    return [each for each in (*results, *stored_views) if any(mentions(extent, axis) for extent in each.shape)]


def role_of(loop: Loop, axis: Axis) -> Role:
    products = [op for op in walk_ops(loop.body) if op.name == "op.matmul"]
    matrices = [op for op in products if op.result.shape[-1] != 1]
    if any(mentions(op.result.shape[-1], axis) for op in matrices):
        return Role.COLUMNS
    if any(mentions(op.result.shape[-2], axis) for op in products):
        return Role.ROWS
    if any(mentions(op.args[0].shape[-1], axis) for op in matrices):
        return Role.DEPTH
    if any(mentions(extent, axis) for op in matrices for extent in op.result.shape[:-2]):
        return Role.BATCH
    for inner in (each for each in walk(loop.body) if isinstance(each, Loop) and not tiles_along(loop, axis)):
        for other in (other for other in inner.axes if other.size and mentions(other.stop, axis)):
            return role_of(inner, other)  # the span is only cut up again
    shapes = [[extent for extent in each.shape if not is_too_short(extent)] for each in tiles_along(loop, axis)]
    rank = max(map(len, shapes), default=0)
    is_inner = {mentions(shape[-1], axis) for shape in shapes if len(shape) == rank}
    return Role.CROSSED if len(is_inner) == 2 else Role.INNER if True in is_inner else Role.OUTER


class _Chooser(Rewriter):
    def __init__(self, function: Function, names: Names, machine: Simd, notes: SizeNotes) -> None:
        super().__init__(function, names)
        self._machine, self._notes = machine, notes
        self._blocking = machine.blocking(f32)
        self._plan = StoragePlan(function)
        self._threads: Index = machine.cores  # those that the enclosing parallel loops leave without work
        self._holds_columns = False  # an enclosing parallel loop runs over a product's columns

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        roles = {axis: role_of(loop, axis) for axis in axes if axis.step is None}
        chosen: dict[str, Index] = {axis.size or "": self._usual_size(each, axis) for each, axis in open_axes(loop)}
        threads: Index = self._threads if loop.parallel else 1  # those still without work
        for axis in (axis for axis in axes if axis.size and axis.step is not None):
            self._notes.define(axis.size, minimum(axis.step or 1, axis.stop - axis.start))
        for axis in (axis for axis in axes if axis.step is not None and loop.parallel):
            threads = cdiv(threads, maximum(cdiv(axis.stop - axis.start, axis.step or 1), 1))
        for axis in sorted(roles, key=lambda axis: (roles[axis].value, -axes.index(axis))):
            others = {role: other for other, role in roles.items() if other is not axis}
            free = self._named(threads, "threads")
            size, why = self._size(loop, axis, roles[axis], others, Estimates(loop, chosen), free)
            chosen[axis.size or ""] = size = self._named(size, f"{axis.index}_step")
            shared = f"; the loop is shared by {self._machine.cores} cores" if loop.parallel and free != 1 else ""
            self._notes.chose(loop, axis, size, f"{roles[axis].meaning}: {why}{shared}")
            threads = cdiv(threads, maximum(cdiv(axis.stop - axis.start, size), 1)) if loop.parallel else 1
        outer = self._holds_columns, self._threads
        if loop.parallel and not loop.hint("sections"):  # a loop that is shared unevenly leaves them all
            self._threads = minimum(1 + (threads - 1) * self._machine.cores, self._threads)
        self._holds_columns |= loop.parallel and Role.COLUMNS in roles.values()
        super().loop(loop, [replace(axis, step=chosen[axis.size or ""]) if axis in roles else axis for axis in axes])
        self._holds_columns, self._threads = outer

    def _named(self, index: Index, name: str) -> Index:
        if isinstance(index, int) or index.name:
            return index
        value = self.builder.full(index, i64, named=name)
        self._notes.define(value.name, index)
        return value.index

    def _usual_size(self, loop: Loop, axis: Axis) -> int:
        """What a size will be about, for those that are chosen before it."""
        role = role_of(loop, axis)
        if role is Role.INNER:
            return self._machine.l1 // 16 if self._is_reused(loop, axis) else _STREAM
        usual = {Role.COLUMNS: self._blocking.width, Role.DEPTH: self._blocking.depth, Role.CROSSED: _SQUARE}
        return usual.get(role, 1)

    def _is_reused(self, loop: Loop, axis: Axis) -> bool:
        return any(each.name in self._plan.revisited for each in tiles_along(loop, axis))

    def _size(
        self, loop: Loop, axis: Axis, role: Role, others: dict[Role, Axis], estimates: Estimates, threads: Index
    ) -> tuple[Index, str]:
        """And the reason for it."""
        l1, l2 = f"the {self._machine.l1 >> 10} KiB L1 cache", f"the {self._machine.l2 >> 10} KiB L2 cache"
        block = f"a packed {self._blocking.depth} x {self._blocking.width} block of the right matrix stays in {l2}"
        extent, usual = maximum(axis.stop - axis.start, 1), self._usual_size(loop, axis)
        tiles = tiles_along(loop, axis)
        if loop.parallel and role is Role.COLUMNS and Role.ROWS in _inner_roles(loop):
            # More columns spare a long stream's traffic.
            least = max(_LEAST_RUN // 2, self._blocking.columns)
            return minimum(maximum(extent // (64 * least), 1), 2) * least, f"they stay in {l1} while rows stream past"
        if not loop.parallel and role is Role.ROWS and self._holds_columns:
            return 16 * self._blocking.rows, f"16 register tiles of {self._blocking.rows} rows pass the same columns"
        if role is Role.ROWS:
            why = f"even spans, in register tiles of {self._blocking.rows} rows; more rows share each packing"
            return self._rows(loop, extent, threads), why
        if role is Role.COLUMNS and loop.parallel:
            why = f"even spans, in register tiles of {self._blocking.columns} columns; "
            why += "the right matrix is packed already" if _reads_panels(loop) else block
            return self._columns(loop, extent, others.get(Role.ROWS), estimates, threads), why
        if role is Role.INNER:
            stored = [each for each in tiles if each.name in self._plan.stored]
            most = minimum(maximum(self._machine.l2 // 8 // breadth_of(stored, axis, estimates), _LEAST_RUN), usual)
            size = self._even(extent, most, 1 if Role.OUTER in others else threads, _LEAST_RUN, _LEAST_RUN)
            return size, f"even runs of at most {usual:,} elements" + f", whose tiles stay in {l2}" * bool(stored)
        if role is Role.BATCH:  # products that share a right matrix become one, of all their rows
            results = [op.result for op in walk_ops(loop.body) if op.name == "op.matmul"]
            cached, width = self._machine.l2 // 16, estimates.size(results[0].shape[-1])
            # A narrow right matrix costs little to pack, so more rows are worth it only to share a halo.
            rows = _HALO_ROWS if any(each.name in self._plan.halos for each in tiles) else _UNPACKED_ROWS
            elements = cached + minimum(maximum(COMPACT // 4 + 1 - width, 0), 1) * (rows * width - cached)
            most = maximum(elements // breadth_of(results, axis, estimates), 1)
            return self._even(extent, most, threads, 1, 1), f"as many as keep their results in {l2}, or if narrow {l1}"
        if role is Role.OUTER:
            room = self._machine.l1 // 16 if self._is_reused(loop, axis) else _STREAM
            most = maximum(room // breadth_of(tiles, axis, estimates), 1)
            if loop.parallel and not tiles:
                return minimum(most, cdiv(extent, 8 * threads)), "about eight spans for each core, to balance them"
            why = f"is read again, so it stays in {l1}" if self._is_reused(loop, axis) else "is read once"
            return most, f"a tile has about {room:,} elements, and {why}"
        if role is Role.CROSSED:
            return usual, "square tiles use whole cache lines in both directions"
        return usual, block

    def _columns(self, loop: Loop, extent: Index, rows: Axis | None, estimates: Estimates, threads: Index) -> Index:
        """One packed block; but a product with few rows is bound by memory, which streams best in long runs."""
        products = [op for op in walk_ops(loop.body) if op.name == "op.matmul"]
        most: Index = self._blocking.width
        height = rows.stop - rows.start if rows else estimates.size(products[0].result.shape[-2])
        is_short, multiple = minimum(maximum(SHORT + 1 - height, 0), 1), self._blocking.columns
        if _reads_panels(loop):  # only the rows are packed, once for each span, so threads rather share the rows
            most, threads = _PANEL_COLUMNS, cdiv(threads, maximum(cdiv(height, _PANEL_ROWS), 1)) if rows else threads
        else:
            multiple = self._blocking.lanes
            if rows:  # narrow spans are uneven, and each reads all of the left matrix
                # A tall, shallow product is bound by writing its result, which also goes best in whole rows.
                depth = sum(estimates.size(op.args[0].shape[-1]) for op in products)
                is_shallow = minimum(minimum(maximum(SHALLOW + 1 - depth, 0), height // (2 * _TALL)), 1)
                is_shallow = self._named(is_shallow, "is_shallow")
                wide, is_short = extent // _WIDE * (1 - is_shallow), is_short + is_shallow
                threads = minimum(threads, maximum(wide, cdiv(threads, maximum(height // _TALL, 1))))
        if _has_scales(loop):  # those of one span wait in the L1 cache
            most, multiple = most - is_short * (_PANEL_COLUMNS - _SCALED_COLUMNS), 2 * self._blocking.lanes
        elif not any(op.args[1].name in self._plan.stored for op in products):
            most += _STREAM * is_short
        return self._even(extent, most, minimum(threads, 8), _LEAST_RUN, multiple)

    def _rows(self, loop: Loop, extent: Index, threads: Index) -> Index:
        """More rows share each packing of the right matrix."""
        most: Index = _PANEL_ROWS if _reads_panels(loop) else _MOST_ROWS
        inner = [each for each in walk(loop.body) if isinstance(each, Loop)]
        if Role.COLUMNS in _inner_roles(loop):
            # Products are made and consumed block by block, so a block should stay in the cache.
            most = max(self._machine.l2 // 4 // (4 * self._blocking.width), _LEAST_RUN)
            own = {name for axis in loop.axes for name in (axis.index, axis.size)}
            if any(own.intersection(each.uses) for each in inner):  # a triangle, whose diagonal blocks are half waste
                most = minimum(maximum(extent // 10, 8 * self._blocking.rows), most)
        return self._even(extent, most, threads, 2 * self._blocking.rows, self._blocking.rows)

    def _even(self, extent: Index, most: Index, threads: Index, least: int, multiple: int) -> Index:
        """Equal spans of about `most` or less, and if they stay above `least` the same number for each thread."""
        count = cdiv(extent, most)
        if threads != 1:
            count = maximum(minimum(round_up(count, threads), extent // least), count)
        return round_up(cdiv(extent, self._named(count, "spans")), multiple)


def _reads_panels(loop: Loop) -> bool:
    return any(op.name == "op.load_panels" for op in walk_ops(loop.body))


def _has_scales(loop: Loop) -> bool:
    """Whether it reads panels of words in groups of the depth."""
    grouped = (each for each in walk(loop.body) if isinstance(each, Loop) and not each.parallel)
    return any(op.name == "op.load_panels" and op.attrs.get("bits") for each in grouped for op in walk_ops(each.body))


def _inner_roles(loop: Loop) -> set[Role]:
    inner = (each for each in walk(loop.body) if isinstance(each, Loop))
    return {role_of(each, axis) for each in inner for axis in each.axes if axis.size}


def open_axes(loop: Loop) -> list[tuple[Loop, Axis]]:
    return [(each, axis) for each in walk([loop]) if isinstance(each, Loop) for axis in each.axes if axis.step is None]


def breadth_of(tiles: Sequence[Value], axis: Axis, estimates: Estimates) -> Index:
    """The most elements that one of these tiles has for each position of the axis."""
    breadth: Index = 1
    for shape in dict.fromkeys(each.shape for each in tiles):
        breadth = maximum(breadth, product(estimates.size(extent) for extent in shape if not mentions(extent, axis)))
    return breadth
