"""The threads that work on one tile together: how they share its elements, where they keep it, and when they wait."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from htp_passes.bounds import power_of_two_above
from htp_passes.simt.hazards import Accesses, Hazards
from htp_passes.simt.kernel import ACCESS, Kernel
from htp_passes.simt.steps import ThreadStep
from htp_passes.vector.nests import Nests
from htp_passes.vector.tiles import Deferred, Rounded, Stored, Tile
from htp_passes.vector.views import View, inner_axis
from htp_tile.dtypes import DType, f32, i32, i64
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Value
from htp_tile.strides import row_major
from htp_tile.symbolic import Index, cdiv, maximum, minimum, product, round_up

if TYPE_CHECKING:
    from htp_passes.simt.fragments import Fragments

_LONGEST_RUN = 8
Visit = Callable[[ThreadStep, tuple[Index, ...]], None]


class Scope(Enum):
    THREAD = auto()  # each thread runs iterations of its own
    GROUP = auto()  # and so does each group of threads in lock step
    BLOCK = auto()
    GRID = auto()  # outside the parallel loops: every block computes each tile, and they share the writing of tensors


class Team(Nests):
    """`common` are the roots that all blocks see."""

    fragments: Fragments

    def __init__(self, kernel: Kernel, scope: Scope) -> None:
        self.kernel, self.builder, self.scope = kernel, kernel.builder, scope
        self.common: set[str] = set()
        self.in_block, self.in_grid = Hazards(self.barrier), Hazards(self._grid_barrier)

    @property
    def size(self) -> int:
        return self.size_of(self.scope)

    def size_of(self, scope: Scope) -> int:
        return {Scope.THREAD: 1, Scope.GROUP: self.fragments.group}.get(scope, self.kernel.threads)

    @property
    def is_whole_block(self) -> bool:
        return self.scope in (Scope.BLOCK, Scope.GRID)

    @property
    def member(self) -> Index:
        return self.kernel.thread if self.is_whole_block else self.kernel.thread % self.size

    @property
    def trackers(self) -> list[Hazards]:
        return [self.in_block, self.in_grid][: {Scope.THREAD: 0, Scope.GRID: 2}.get(self.scope, 1)]

    @contextmanager
    def within(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = (self.scope, self.in_block), scope
        self.in_block = Hazards(self.barrier) if scope is Scope.GROUP else self.in_block
        yield
        self.scope, self.in_block = outer

    def barrier(self) -> None:
        if self.scope is not Scope.THREAD:
            self.builder.do("simt.barrier" if self.is_whole_block else "simt.group_barrier")

    def _grid_barrier(self) -> None:
        self.kernel.is_cooperative = True
        self.builder.do("simt.grid_barrier")

    def access(self, reads: frozenset[str] = frozenset(), writes: frozenset[str] = frozenset()) -> None:
        """Call this before the threads touch these roots."""
        accesses = Accesses(reads, writes)
        if self.scope is Scope.GRID:
            self.in_grid.access(accesses.keeping(self.common.__contains__))
            accesses = accesses.keeping(lambda root: root not in self.common)
        if self.scope is not Scope.THREAD:
            self.in_block.access(accesses)

    def sharers(self, destination: View, work: Index | None = None) -> tuple[Index, Index]:
        """This block's place among those that share the writing of a view, and how many they are."""
        if self.scope is not Scope.GRID or self.common.isdisjoint(destination.roots):
            return 0, 1
        self.kernel.wants_blocks(1 if work is None else work)
        return self.builder.op("simt.block", named="block").index, self.builder.op("simt.blocks", named="blocks").index

    def scratch(
        self, dtype: DType, shape: Shape, padded: bool = True, slot: Index | None = None, common: bool = False
    ) -> View:
        room = self._padded(shape) if padded else shape
        pointer = self.kernel.allocate(dtype, room, slot, self.size, common)
        self.common.update([pointer.name] if common else [])
        return self.buffer_at(pointer, shape, padded)

    def buffer_at(self, pointer: Value, shape: Shape, padded: bool = True) -> View:
        strides = row_major(self._padded(shape) if padded else shape)
        return View(pointer, shape, strides, frozenset([pointer.name]), is_scratch=True)

    def _padded(self, shape: Shape) -> Shape:
        axis = inner_axis(shape)
        is_long = sum(size != 1 for size in shape) > 1 and (self.kernel.bounds.static(shape[axis or 0]) or 8) >= 8
        return tuple(round_up(size, _LONGEST_RUN) if at == axis and is_long else size for at, size in enumerate(shape))

    def new_slot(self, taken: Sequence[Index] = ()) -> Index:
        first, builder = self.kernel.new_slots(len(taken) + 1), self.builder
        slot: Index = first
        for other in range(first + 1, first + len(taken) + 1):
            slot = self.either(self.where(*(builder.op("ne", each, other) for each in taken)), other, slot, "slot")
        self.kernel.reserve(slot, first, len(taken) + 1)
        return slot

    def run_length(self, tile: Tile, axis: int, *views: View) -> int:
        """How many neighbours along an axis each thread takes at once: as many as fill one access."""
        stored = [part.view for part, _ in tile.parts() if isinstance(part, Stored)]
        runs = [view for view in views if self.kernel.is_along(view, axis)]
        runs += [view for view in stored if view.shape and self.kernel.is_along(view, _axis_in(view, tile, axis))]
        sizes = [view.dtype.itemsize for view in runs if not view.is_scratch]
        longest = self.kernel.bounds.static(tile.shape[axis] if tile.shape else views[0].shape[axis])
        count = min(ACCESS // min(sizes), _LONGEST_RUN * (1 + (max(sizes) == 1))) if sizes else 1
        return count if longest is None or longest >= count else 1

    def along_runs(self, start: Index, stop: Index, count: int, visit: Callable[[ThreadStep, Index], None]) -> None:
        """Visit the `count` positions from `start`, or those of them before `stop`."""
        kernel = self.kernel

        def whole() -> None:
            with (step := ThreadStep(kernel)).lanes(count, is_run=True) as lane:
                visit(step, start + lane)

        def rest() -> None:
            with kernel.range(start, stop, named="last") as position:
                visit(ThreadStep(kernel), position)

        self.builder.choose(kernel.divides(count, stop) or self.at_most(start + count, stop), whole, rest)

    def point_at(self, number: Index, shape: Shape) -> list[Index]:
        """The point that has this number in row-major order."""
        point: list[Index] = []
        for axis, extent in reversed(list(enumerate(shape))):
            is_last = all(each == 1 for each in shape[:axis])
            point.insert(
                0,
                0
                if extent == 1
                else self.kernel.named(number if is_last else number % extent, "at", (0,), (extent - 1,)),
            )
            number = number if extent == 1 or is_last else self.kernel.named(number // extent, "outer")
        return point

    def spread(self, shape: Shape, visit: Visit, axis: int | None, count: int = 1, among: View | None = None) -> None:
        """Visit each point once. Neighbouring threads take neighbouring runs of `count` points along `axis`."""
        kernel = self.kernel
        if 0 in shape:
            return
        others = tuple(size for at, size in enumerate(shape) if at != axis)
        length, lines = 1 if axis is None else shape[axis], product(others)
        runs = cdiv(length, count)
        block, blocks = self.sharers(among, cdiv(runs * lines, 4 * self.size)) if among else (0, 1)

        def along(outer: Sequence[Index], first: Index) -> None:
            def at_position(step: ThreadStep, position: Index) -> None:
                visit(step, tuple(outer) if axis is None else (*outer[:axis], position, *outer[axis:]))

            self.along_runs(first, length, count, at_position)

        if blocks != 1 or lines == 1 or isinstance(runs, int) or self.size == 1:
            runs = kernel.named(runs, "runs")
            with kernel.range(block * self.size + self.member, runs * lines, blocks * self.size, "item") as item:
                *outer, run = self.point_at(item, (*others, runs))
                along(outer, run * count)
            return
        # A power of two of threads share each line, which spares a division for each run.
        most = kernel.bounds.static(length)
        apart = self.log2_above(runs if most is None or most > count * self.size else -(-most // count), self.size)
        sharers, first_line = self.shifted(1, apart, up=True), self.shifted(self.member, apart)
        place = kernel.named(self.member - first_line * sharers, "place")
        with kernel.range(first_line, lines, self.shifted(self.size, apart), "line") as line:
            point = self.point_at(line, others)
            with kernel.range(place * count, length, sharers * count, "run") as first:
                along(point, first)

    def write(self, destination: View, tile: Tile) -> None:
        if isinstance(tile, Deferred):
            tile.fill(destination)
            return
        if isinstance(tile, Stored) and replace(tile.view, bulk=0) == replace(destination, bulk=0):
            return
        if isinstance(tile, Rounded) and tile.narrow is destination.dtype:
            tile = tile.inputs[0]
        self.access(tile.roots, destination.roots)
        if self.fragments.holds(tile):
            self.fragments.write(destination, tile)
            return
        shape = destination.shape
        along = [at for at, size in enumerate(shape) if size != 1 and destination.runs_along(at)]
        axis = along[-1] if along else inner_axis(shape)

        def visit(step: ThreadStep, point: tuple[Any, ...]) -> None:
            step.write(destination, point, tile.at(step, point if tile.shape else ()))

        self.spread(shape, visit, axis, 1 if axis is None else self.run_length(tile, axis, destination), destination)

    def stored(self, tile: Tile) -> View:
        self.write(buffer := self.scratch(tile.dtype, tile.shape), tile)
        return buffer

    def in_memory(self, tile: Tile) -> View:
        return tile.view if isinstance(tile, Stored) else self.stored(tile)

    def log2_above(self, count: Index, most: int) -> Index:
        """The least `n` for which `2**n` is at least `count`, or else `most`, a power of two."""
        if isinstance(count, int):
            return min(power_of_two_above(count), most).bit_length() - 1
        builder = self.builder
        odd = builder.cast(builder.cast(2 * maximum(minimum(count, most), 1) - 1, i32), f32)
        exponent = builder.cast((builder.op("bitcast", odd, dtype=i32) >> 23) - 127, i64)
        builder.facts.define(exponent.name, (0,), (most.bit_length() - 1,))
        return exponent.index

    def shifted(self, index: Index, by: Index, up: bool = False) -> Index:
        if isinstance(by, int):
            return index * (1 << by) if up else index // (1 << by)
        made = self.builder.op("shl" if up else "shr", index, by)
        self.builder.facts.define(made.name, (0,))
        return made.index


def _axis_in(view: View, tile: Tile, axis: int) -> int:
    """A guess at which of a source's axes runs along the tile's."""
    return axis if view.shape == tile.shape else inner_axis(view.shape) or 0
