"""Loop nests over a tile's elements."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce

from htp_passes.machine import Simd
from htp_passes.vector.lanes import Point, Ramp, Row, Step
from htp_passes.vector.tiles import Deferred, Rounded, Stored, Tile
from htp_passes.vector.views import View, inner_axis, row_major
from htp_tile.dtypes import DType, integer
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Function, Loop
from htp_tile.normal.types import INDEX, PointerType, Shape
from htp_tile.normal.values import Callee, Operand, Value
from htp_tile.symbolic import Index, round_up, symbol

Visit = Callable[[Step, Point], None]


@dataclass
class Module:
    """The lowered functions so far, each after those that it calls."""

    machine: Simd
    names: Names
    functions: list[Function] = field(default_factory=list)
    slots: int = 0  # of scratch memory, taken so far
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


class Nests:
    """Builds loops and buffers in one function."""

    def __init__(self, builder: Builder, module: Module) -> None:
        self.builder, self.module, self.machine = builder, module, module.machine

    def scratch(self, dtype: DType, shape: Shape, padded: bool = True, slot: int | None = None) -> View:
        """A buffer, good until control comes here again."""
        slot = self.new_slot() if slot is None else slot
        room = self._padded(shape) if padded else shape
        pointer = self.builder.op("vec.scratch", room, slot=slot, dtype=dtype, named="buffer")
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

    def at_most(self, a: Index, b: Index) -> Operand:
        facts = self.builder.facts
        return True if facts.le(a, b) else False if facts.lt(b, a) else self.builder.op("le", a, b)

    def is_one(self, index: Index) -> Operand:
        return index == 1 if isinstance(index, int) else self.builder.op("eq", index, 1)

    def either(self, condition: Operand, a: Index, b: Index, named: str) -> Index:
        if isinstance(condition, bool):
            return a if condition else b
        return self.builder.op("select", condition, a, b, named=named).index

    def new_slot(self) -> int:
        self.module.slots += 1
        return self.module.slots - 1

    def widths(self, *tiles: Tile, accumulates: bool = False) -> Widths:
        parts = {part for tile in tiles for part, _ in tile.parts() if part.shape}
        register = self.machine.vector_bytes // min(4, max((part.dtype.itemsize for part in parts), default=4))
        cost = sum(part.cost for part in parts)
        unroll = 1 if cost > 80 else 4 if accumulates and cost < 8 else 2
        return Widths(register, min(register * unroll, 64))

    @contextmanager
    def points(self, shape: Shape, skip: Sequence[int | None] = ()) -> Iterator[list[Index]]:
        """Scalar loops over the axes not in `skip`. Those get 0."""
        with ExitStack() as loops:
            yield [
                0 if axis in skip or size == 1 else loops.enter_context(self.builder.range(0, size))
                for axis, size in enumerate(shape)
            ]

    def along(
        self,
        extent: Index,
        widths: Widths,
        visit: Callable[[Step, Ramp], None],
        between: Callable[[], None] = lambda: None,
        start: Index = 0,
    ) -> None:
        """Steps that cover `extent` elements: fast ones as far as they go, then `between`, then careful ones."""
        builder = self.builder
        row = Row(builder.statements)
        done: Index = 0
        if not builder.facts.lt(extent, widths.fast):
            axis = builder.axis(start, start + extent, widths.fast, "j")
            with builder.block() as holder, builder.loop([axis]) as opened:
                step = Step(builder, row, widths.fast, is_fast=True, stream_above=self.machine.l3 // 4)
                visit(step, Ramp(opened.index, 1))
            done = extent // widths.fast * widths.fast
            if row.unit_strides:
                done = self.either(
                    self.where(*(self.is_one(symbol(name)) for name in row.unit_strides)), done, 0, "fast"
                )
                builder.facts.define(str(done), (0,), (extent,))
            (loop,) = holder
            assert isinstance(loop, Loop)
            builder.statements.append(replace(loop, axes=(replace(axis, stop=start + done),)))
        between()
        if done != extent:
            with builder.spans(start + done, start + extent, widths.register, "j") as (first, count):
                is_whole = isinstance(extent, int) and extent % widths.register == 0
                visit(Step(builder, row, widths.register, None if is_whole else count), Ramp(first, 1))

    def sweep(self, shape: Shape, widths: Widths | None, visit: Visit) -> None:
        """Visit every element in row-major order: by vectors, or with no `widths` one at a time."""
        axis = inner_axis(shape) if widths else None
        with self.points(shape, [axis]) as point:
            if axis is None or widths is None:
                visit(Step(self.builder), tuple(point))
            else:
                self.along(shape[axis], widths, lambda step, ramp: visit(step, with_axis(point, axis, ramp)))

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

        self.sweep(destination.shape, self.widths(tile, Stored(destination)), visit)

    def stored(self, tile: Tile) -> View:
        """A new buffer that holds the tile."""
        buffer = self.scratch(tile.dtype, tile.shape)
        self.write(buffer, tile)
        return buffer

    def in_memory(self, tile: Tile) -> View:
        return tile.view if isinstance(tile, Stored) else self.stored(tile)


def with_axis(point: Sequence[Index | Ramp], axis: int, index: Index | Ramp) -> Point:
    return (*point[:axis], index, *point[axis + 1 :])


def without_axis(point: Sequence[Index | Ramp], axis: int) -> Point:
    return (*point[:axis], *point[axis + 1 :])
