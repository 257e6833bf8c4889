"""Loop nests over a tile's elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import reduce

from htp_passes.machine import Simd
from htp_passes.vector.lanes import Point, Ramp, Row, Step
from htp_passes.vector.tiles import Deferred, Mapped, Rounded, Stored, Tile, Uniform
from htp_passes.vector.views import View, inner_axis
from htp_tile.dtypes import DType, i64, integer
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Function, Loop
from htp_tile.normal.types import INDEX, PointerType, Shape
from htp_tile.normal.values import Callee, Operand, Value
from htp_tile.strides import row_major
from htp_tile.symbolic import Index, minimum, names, product, round_up, symbol

_TURNS_BETWEEN_POLLS = 256
Visit = Callable[[Step, Point], None]


@dataclass
class Module:
    """The lowered functions so far, each after those that it calls."""

    machine: Simd
    names: Names
    functions: list[Function] = field(default_factory=list)
    slots: int = 0  # of scratch memory, taken so far
    shared_slots: dict[object, Index] = field(default_factory=dict)  # by the tensors' `shares`
    _routines: dict[str, Callee] = field(default_factory=dict)

    def routine(self, name: str, build: Callable[[Nests], None]) -> Callee:
        """A function that `build` makes, parameters first, the first time that it is asked for."""
        if name not in self._routines:
            with Builder(self.names) as builder:
                build(Nests(builder, self))
                self.functions.append(builder.finish(self.names.fresh(name)))
            self._routines[name] = self.functions[-1].callee
        return self._routines[name]


@dataclass(frozen=True)
class Widths:
    """Lanes of a register, and of a fast step, which takes several registers to hide latency."""

    register: int
    fast: int
    halves: bool = False  # what fast steps leave goes to ever narrower ones, down to a register


class Nests:
    """Builds loops and buffers in one function."""

    def __init__(self, builder: Builder, module: Module) -> None:
        self.builder, self.module, self.machine = builder, module, module.machine

    def scratch(self, dtype: DType, shape: Shape, padded: bool = True, slot: Index | None = None) -> View:
        """A buffer, good until control comes here again."""
        slot = self.new_slot() if slot is None else slot
        room = self._padded(shape) if padded else shape
        pointer = self.builder.op("vec.scratch", room, slot, dtype=dtype, named="buffer")
        return self.buffer_at(pointer, shape, padded)

    def buffer_at(self, pointer: Value, shape: Shape, padded: bool = True) -> View:
        strides, padding = row_major(self._padded(shape) if padded else shape), self.machine.lanes if padded else 0
        return View(pointer, shape, strides, frozenset([pointer.name]), is_scratch=True, padding=padding)

    def _padded(self, shape: Shape) -> Shape:
        axis = inner_axis(shape)
        return tuple(round_up(size, self.machine.lanes) if at == axis else size for at, size in enumerate(shape))

    def retyped(self, view: View, dtype: DType) -> View:
        return replace(view, pointer=self.builder.op("vec.retype", view.pointer, dtype=dtype))

    def matrix_parameter(self, name: str, dtype: DType, shape: Shape, unit_axis: int = 1) -> View:
        """A routine's parameters for a matrix, as `matrix_arguments` passes them."""
        pointer = self.builder.parameter(name, PointerType(dtype))
        strides = [self.builder.parameter(f"{name}_{axis}_step", INDEX) for axis in ("row", "column")]
        likely_unit = strides[unit_axis].name
        return View(pointer, shape, tuple(each.index for each in strides), frozenset([name]), likely_unit=likely_unit)

    def matrix_arguments(self, view: View) -> tuple[Operand, ...]:
        pointer = view.pointer if view.offset == 0 else self.builder.op("vec.advance", view.pointer, view.offset)
        return pointer, *view.strides

    def size_parameters(self, *names: str) -> list[Index]:
        return [self.builder.parameter(name, INDEX, size=True).index for name in names]

    def where(self, *conditions: Operand) -> Operand:
        """All of these bools. It is a literal if the literals among them settle it."""
        unsettled = [each for each in conditions if not isinstance(each, bool)]
        return False not in conditions and (reduce(operator.and_, unsettled) if unsettled else True)

    def where_any(self, *conditions: Operand) -> Operand:
        unsettled = [each for each in conditions if not isinstance(each, bool)]
        return any(each is True for each in conditions) or (reduce(operator.or_, unsettled) if unsettled else False)

    def named(self, index: Index, name: str) -> Index:
        """An index that is worked out once, here."""
        return self.builder.full(index, i64, named=name).index

    def at_most(self, a: Index, b: Index) -> Operand:
        facts = self.builder.facts
        return True if facts.le(a, b) else False if facts.lt(b, a) else self.builder.op("le", a, b)

    def is_one(self, index: Index) -> Operand:
        return index == 1 if isinstance(index, int) else self.builder.op("eq", index, 1)

    def either(self, condition: Operand, a: Index, b: Index, named: str) -> Index:
        if isinstance(condition, bool):
            return a if condition else b
        return self.builder.op("select", condition, a, b, named=named).index

    def either_view(self, condition: Operand, a: View, b: View) -> View:
        """One of two views of the same rank, with the second's shape."""
        builder = self.builder
        address = builder.op("variable", (), dtype=a.dtype, tensor=True, named="address")

        def point_at(view: View) -> None:
            builder.set(address, builder.op("vec.as_tensor", builder.op("vec.advance", view.pointer, view.offset)))

        builder.choose(condition, lambda: point_at(a), lambda: point_at(b))
        strides = (
            x if x == y else self.either(condition, x, y, "step") for x, y in zip(a.strides, b.strides, strict=True)
        )
        return View(builder.op("vec.base", builder.get(address)), b.shape, tuple(strides), a.roots | b.roots)

    def new_slot(self, taken: Sequence[Index] = ()) -> Index:
        """One of some slots that nothing else has, which at run time is none of `taken`."""
        first, builder = self.module.slots, self.builder
        self.module.slots += len(taken) + 1
        slot: Index = first
        for other in range(first + 1, self.module.slots):
            slot = self.either(self.where(*(builder.op("ne", each, other) for each in taken)), other, slot, "slot")
        return slot

    def widths(self, *tiles: Tile, accumulates: bool = False) -> Widths:
        parts = {part for tile in tiles for part, _ in tile.parts() if part.shape}
        register = self.machine.vector_bytes // min(4, max((part.dtype.itemsize for part in parts), default=4))
        cost = sum(part.cost for part in parts)
        unroll = 1 if cost > 100 else 4 if 16 < cost <= 40 or (accumulates and cost < 8) else 2
        return Widths(register, min(register * unroll, 64))

    @contextmanager
    def points(self, shape: Shape, skip: Sequence[int | None] = ()) -> Iterator[list[Index]]:
        """Scalar loops over the axes not in `skip`. Those get 0."""
        with ExitStack() as loops:
            yield [
                0 if axis in skip or size == 1 else loops.enter_context(self.spans(size, 1))[0]
                for axis, size in enumerate(shape)
            ]

    @contextmanager
    def spans(self, extent: Index, size: int, named: str = "i") -> Iterator[tuple[Index, Index]]:
        """An outer loop of a nest. If no tile size limits it, it lets an interrupt in now and then."""
        builder = self.builder
        with builder.loop([axis := builder.axis(0, extent, size, named, spans=size > 1)]) as opened:
            if not self._is_limited(extent):
                with builder.when(builder.op("eq", (opened.index + size) % (size * _TURNS_BETWEEN_POLLS), 0)):
                    builder.do("vec.poll")
            yield opened.index, symbol(axis.size) if axis.size else 1

    def fast_step(self, width: int, row: Row | None = None) -> Step:
        return Step(self.builder, row or Row(), width, is_fast=True, stream_above=self.machine.l3 // 4)

    def along(
        self,
        extent: Index,
        widths: Widths,
        visit: Callable[[Step, Ramp], None],
        between: Callable[[], None] | None = None,
        start: Index = 0,
    ) -> None:
        """Steps that cover `extent` elements in order: fast ones where they can, `between`, then careful ones."""
        builder, stop = self.builder, start + extent
        axis = builder.axis(start, stop, widths.fast, "j")
        row = Row(builder.statements, position=None if between else axis.index)
        with builder.block() as fast:
            if not builder.facts.lt(extent, widths.fast):
                with builder.loop([axis]) as opened:
                    visit(self.fast_step(widths.fast, row), Ramp(opened.index, 1))
        first, last = self._fast_range(row, start, stop, widths.fast) if fast else (start, start)
        fast = [replace(each, axes=(replace(axis, start=first, stop=last),)) for each in fast if isinstance(each, Loop)]

        def careful(begin: Index, end: Index) -> None:
            is_whole = first == start and isinstance(extent, int) and extent % widths.register == 0
            with builder.spans(begin, end, widths.register, "j") as (position, count):
                builder.facts.define(str(position), (start,), (stop - 1,))
                step = Step(builder, row, widths.register, None if is_whole else count, is_on_grid=first == start)
                visit(step, Ramp(position, 1))

        if first == start:
            builder.statements += fast
            if between:
                between()
            if last != stop and widths.halves and widths.fast > widths.register:
                rest = self.named(last, "rest")
                self.along(stop - rest, replace(widths, fast=widths.fast // 2), visit, start=rest)
            elif last != stop:
                careful(last, stop)
            return
        with builder.range(0, 2, named="side") as side:  # one copy of the careful steps serves both ends
            builder.branch(builder.op("eq", side, 1), tuple(fast))
            careful(start + side * (last - start), first + side * (stop - first))

    def _fast_range(self, row: Row, start: Index, stop: Index, width: int) -> tuple[Index, Index]:
        """Whole steps, where all that they assume holds."""
        facts = self.builder.facts
        first = facts.minimum(reduce(facts.maximum, row.starts), stop) if row.starts else start
        first = facts.maximum(first, start)
        room = reduce(facts.minimum, row.stops, stop) - first
        length = (facts.maximum(room, 0) if row.stops else room) // width * width
        holds = self.where(*(self.is_one(symbol(name)) for name in row.unit_strides), *dict.fromkeys(row.conditions))
        return first, first + self.either(holds, length, 0, "fast")

    def sweep(self, shape: Shape, widths: Widths | None, visit: Visit) -> None:
        """Visit every element in row-major order: by vectors, or with no `widths` one at a time."""
        axis = inner_axis(shape) if widths else None
        with self._unless_empty(shape), self.points(shape, [axis]) as point:
            if axis is None or widths is None:
                visit(Step(self.builder), tuple(point))
            else:
                self.along(shape[axis], widths, lambda step, ramp: visit(step, with_axis(point, axis, ramp)))

    def _unless_empty(self, shape: Shape) -> AbstractContextManager[object]:
        """An empty tile takes no memory, so it may have a vast number of rows."""
        sizes = [size for size in shape if size != 1]
        is_full = len(sizes) < 2 or all(map(self._is_limited, sizes[:-1])) or self.at_most(1, product(sizes[1:]))
        return nullcontext() if is_full is True else self.builder.when(is_full)

    def _is_limited(self, extent: Index) -> bool:
        return all(self.builder.facts.bounds(name)[1] for name in names(extent))

    def write(self, destination: View, tile: Tile) -> None:
        """Store a tile, or a scalar everywhere. It must not conflict with the destination."""
        if isinstance(tile, Rounded) and tile.narrow is destination.dtype:
            tile = tile.inputs[0]
        if isinstance(tile, Stored) and tile.view == destination:
            return
        if isinstance(tile, Stored) and destination.dtype.is_narrow and tile.view.dtype is destination.dtype:
            bits = integer(destination.dtype.bits)
            tile, destination = Stored(self.retyped(tile.view, bits)), self.retyped(destination, bits)
        if isinstance(tile, Deferred):
            if destination.dtype is tile.dtype:
                tile.fill(destination)
                return
            tile = Stored(self.stored(tile))

        def visit(step: Step, point: Point) -> None:
            step.write(destination, point, tile.at(step, point if tile.shape else ()))

        self.sweep(self._longest_rows(destination, tile), self.widths(tile, Stored(destination)), visit)

    def _longest_rows(self, destination: View, tile: Tile) -> Shape:
        """The shape to sweep: where every view has its rows end to end, they are taken as one."""
        shape, parts = destination.shape, [part for part, _ in tile.parts() if part.shape]
        inner = inner_axis(shape)
        outer = inner_axis(shape[:inner]) if inner else None
        if inner is None or outer is None or not all(isinstance(part, Stored | Mapped | Uniform) for part in parts):
            return shape
        views = [destination, *(part.view for part in parts if isinstance(part, Stored))]
        gaps = dict.fromkeys(view.strides[outer] - shape[inner] * view.strides[inner] for view in views)
        if any(0 in (view.strides[outer], view.strides[inner]) for view in views):
            return shape
        touch = self.where(*(self.is_one(gap + 1) for gap in gaps))
        merged = list(shape)
        merged[outer] = self.either(touch, minimum(shape[outer], 1), shape[outer], "rows")
        merged[inner] = self.either(touch, shape[outer] * shape[inner], shape[inner], "length")
        return tuple(merged)

    def stored(self, tile: Tile) -> View:
        """A new buffer that holds the tile."""
        buffer = self.scratch(tile.dtype, tile.shape)
        self.write(buffer, tile)
        return buffer

    def in_memory(self, tile: Tile) -> View:
        return tile.view if isinstance(tile, Stored) else self.stored(tile)


def with_axis(point: Sequence[Index | Ramp], axis: int, index: Index | Ramp) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])
