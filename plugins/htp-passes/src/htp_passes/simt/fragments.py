"""Tiles that stay in registers, spread over the threads as a product's sums are.

Each group of threads has whole rows, so a row's reduction needs only shuffles, and a result can be the next product's
left operand. A recipe that reads such a tile has the shape (rows,), (rows, 1) or (rows, columns), unmoved.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from htp_passes.bounds import next_multiple
from htp_passes.simt.reductions import identity_of
from htp_passes.simt.steps import ThreadStep
from htp_passes.vector.lanes import Lanes, Point, Step
from htp_passes.vector.tiles import Tile, Uniform
from htp_passes.vector.views import View
from htp_tile.dtypes import DType
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Operand, Value, canonical
from htp_tile.portable.combining import COMBINERS
from htp_tile.symbolic import Index

if TYPE_CHECKING:
    from htp_passes.simt.products import Engine
    from htp_passes.simt.teams import Team

Visit = Callable[[ThreadStep, Any, Callable[[], Operand]], None]  # the last says whether the column exists


@dataclass(frozen=True)
class Distribution:
    """A thread has `row_slots` rows, and one of every `sharers` columns. Each function gives a (row, column) to add."""

    rows: int
    row_slots: int
    sharers: int
    granule: int  # columns come in multiples of this
    of_thread: Callable[[Index], tuple[Index, Index]]
    of_slots: Callable[[Index, Index], tuple[Index, Index]]
    register: Callable[[Index, Index, int], Index]  # by the slots, and the number of columns


class Held(Tile):
    """`columns` is 0 for one value in each row, which all the threads that share the row have."""

    def __init__(self, distribution: Distribution, registers: Value, shape: Shape, columns: int) -> None:
        super().__init__(registers.dtype, shape)
        self.registers, self.columns, self._distribution = registers, columns, distribution
        self.count = distribution.row_slots * (columns // distribution.sharers or 1)

    def register(self, step: ThreadStep) -> Index:
        return self._distribution.register(*step.slots, self.columns) if self.columns else step.slots[0]

    def compute(self, step: Step, point: Point) -> Lanes:
        assert isinstance(step, ThreadStep)
        with step.placed(self.register(step)):
            value: Lanes = canonical(step.builder.op("vec.read", self.registers, self.register(step)))
        return value


class Fragments:
    def __init__(self, team: Team, engine: Engine) -> None:
        self._team, self._kernel, self._builder, self._engine = team, team.kernel, team.builder, engine
        self.group, self.distribution = engine.group, engine.distribution

    @staticmethod
    def holds(tile: Tile) -> bool:
        return any(isinstance(part, Held) for part, _ in tile.parts())

    def columns(self, shape: Shape) -> int:
        if len(shape) < 2 or shape[1] == 1:
            return 0
        return next_multiple(self._kernel.bounds.static(shape[1]) or 1, self.distribution.granule)

    def new(self, dtype: DType, shape: Shape, named: str = "held", columns: int | None = None) -> Held:
        spread, columns = self.distribution, self.columns(shape) if columns is None else columns
        count = spread.row_slots * (columns // spread.sharers or 1)
        return Held(spread, self._kernel.registers(count, dtype, named), shape, columns)

    def sweep(self, shape: Shape, visit: Visit, columns: int, first: int = 0) -> None:
        """Visit every slot of these columns, those past the edges too."""
        kernel, spread = self._kernel, self.distribution
        first_row, first_column = spread.of_thread(kernel.thread)
        with kernel.unrolled(spread.row_slots, "slot") as slot:
            row = kernel.named(first_row + spread.of_slots(slot, 0)[0], "row")
            step = ThreadStep(kernel)
            with step.lanes(columns // spread.sharers or 1) as lane:
                column = first + first_column + spread.of_slots(0, lane)[1] if columns else 0

                def has_column() -> Any:
                    is_inside = not columns or self._builder.facts.le(first + columns, shape[1])
                    return is_inside or step.apply("op.lt", [column, shape[1]])

                def exists() -> Any:
                    has_row = shape[0] == spread.rows or step.apply("op.lt", [row, shape[0]])
                    return step.apply("op.and_", [has_row, has_column()])

                step.slots, step.row_name = (slot, lane + first // spread.sharers), str(row)
                step.exists, step.has_column = exists, has_column
                visit(step, (row, column)[: len(shape)], has_column)

    def assign(self, held: Held, tile: Tile, fill: Operand | None = None, part: range | None = None) -> None:
        """All the columns, or a `part` of them. With a `fill`, those past the edge get that."""
        builder, part = self._builder, part or range(held.columns)
        is_copy = isinstance(tile, Held) and tile.columns == held.columns and len(part) == held.columns

        def copy(is_masked: bool) -> None:
            def visit(step: ThreadStep, point: Any, has_column: Callable[[], Operand]) -> None:
                value = step.vector(tile.at(step, point if tile.shape else ()), held.dtype)
                value = builder.op("select", has_column(), value, fill) if is_masked else value
                builder.do("vec.write", held.registers, held.register(step), value)

            if is_masked or not (is_copy or isinstance(tile, Uniform)):
                self.sweep(held.shape, visit, len(part), part.start)
                return
            with self._kernel.unrolled(held.count, "register") as at:
                source = (
                    builder.op("vec.read", tile.registers, at)
                    if isinstance(tile, Held)
                    else tile.at(ThreadStep(self._kernel), ())
                )
                builder.do("vec.write", held.registers, at, ThreadStep(self._kernel).vector(source, held.dtype))

        self._team.access(tile.roots)
        builder.choose(fill is None or self._is_full(held.shape, held.columns), lambda: copy(False), lambda: copy(True))

    def _is_full(self, shape: Shape, columns: int) -> Operand:
        return not columns or self._team.at_most(columns, shape[1])

    def hold(self, tile: Tile, named: str = "held") -> Held:
        self.assign(held := self.new(tile.dtype, tile.shape, named), tile)
        return held

    def reduce(self, tile: Tile, kind: str) -> Held:
        """Each row."""
        builder, columns = self._builder, self.columns(tile.shape)
        result, neutral = self.new(tile.dtype, tile.shape[:1], kind), identity_of(builder, kind, tile.dtype)
        self._team.access(tile.roots)
        with self._kernel.unrolled(self.distribution.row_slots, "row") as slot:
            builder.do("vec.write", result.registers, slot, neutral)

        def combine(slot: Index, other: Callable[[Value], Operand]) -> None:
            own = builder.op("vec.read", result.registers, slot)
            builder.do("vec.write", result.registers, slot, builder.op(COMBINERS[kind], own, other(own)))

        def gather(is_masked: bool) -> None:
            def visit(step: ThreadStep, point: Any, has_column: Callable[[], Operand]) -> None:
                value = step.vector(tile.at(step, point), tile.dtype)
                value = builder.op("select", has_column(), value, neutral) if is_masked else value
                combine(step.slots[0], lambda _: value)

            self.sweep(tile.shape, visit, columns)

        builder.choose(self._is_full(tile.shape, columns), lambda: gather(False), lambda: gather(True))
        with self._kernel.unrolled(self.distribution.row_slots, "row") as slot:
            for n in range(self.distribution.sharers.bit_length() - 1 if columns else 0):
                combine(slot, lambda own, n=n: builder.op("simt.shuffle", own, xor=1 << n))  # type: ignore[misc]
        return result

    def write(self, destination: View, tile: Tile) -> None:
        builder, columns = self._builder, self.columns(tile.shape)
        block, _ = self._team.sharers(destination)

        def visit(step: ThreadStep, point: Any, _: Any) -> None:
            is_leader = bool(columns) or builder.op("eq", self.distribution.of_thread(self._kernel.thread)[1], 0)
            step.write(destination, point, tile.at(step, point), is_leader)

        def store() -> None:
            if not self._engine.store(destination, tile):
                self.sweep(tile.shape, visit, columns)

        builder.choose(isinstance(block, int) or builder.op("eq", block, 0), store, lambda: None)
