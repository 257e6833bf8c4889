"""Which positions of an axis the rank holds, as expressions in the function being built."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from htp_layout.distribution.ownership import span_of
from htp_layout.distribution.placements import Mesh
from htp_layout.distribution.spreads import Cut, Spread
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Axis
from htp_tile.normal.types import INDEX, Shape
from htp_tile.normal.values import Operand, Value
from htp_tile.portable.combining import identity
from htp_tile.symbolic import Index, cdiv, maximum, minimum


class Shards:
    """Lengths and starts are given in the global function's names, which `mapped` translates."""

    def __init__(self, builder: Builder, mesh: Mesh, mapped: Callable[[Any], Any]) -> None:
        self._builder, self._mesh, self._mapped = builder, mesh, mapped
        self.rank: dict[str, Index] = {}
        self._pieces: dict[tuple[Index, tuple[str, ...]], tuple[Index, Index]] = {}
        self._own_spans: set[tuple[Cut, Index]] = set()

    def take_rank(self) -> None:
        self.rank = {axis: self._builder.parameter(axis, INDEX, size=True).index for axis in self._mesh.names}

    def take_piece(self, length: Index, over: tuple[str, ...]) -> None:
        """Add parameters for the start and the size of the rank's shard of a dim."""
        start, size = (self._builder.parameter(_name(length, over, end), INDEX, size=True) for end in ("start", "size"))
        self._pieces[length, over] = start.index, size.index

    @contextmanager
    def scope(self) -> Iterator[None]:
        outer = dict(self._pieces)
        yield
        self._pieces = outer

    def piece(self, length: Index, over: tuple[str, ...]) -> tuple[Index, Index]:
        """Those that are not parameters are expressions, so that shapes made in different blocks compare equal."""
        ranks, whole = self._mesh.count(*over), self._mapped(length)
        most, position = cdiv(whole, ranks), self._mesh.position(over, self.rank)
        if isinstance(whole, int) and whole % ranks == 0:
            return position * most, most
        start = minimum(position * most, whole)
        return self._pieces.get((length, over)) or (start, minimum(most, whole - start))

    def within(self, cut: Cut | None, extent: Index) -> tuple[Index, Index]:
        """The first position of the axis that is the rank's, and how many are."""
        size = self._mapped(extent)
        if cut is None or (cut, extent) in self._own_spans:
            return 0, size
        low, count = self.piece(cut.length, cut.over)
        if cut.origin == (extent, 0):
            return low, count
        first, last = (minimum(maximum(edge - self._mapped(cut.start), 0), size) for edge in (low, low + count))
        return first, last - first

    def shape(self, spread: Spread, shape: Shape) -> Shape:
        return tuple(
            None if extent is None else self.within(cut, extent)[1]
            for cut, extent in zip(spread.cuts, shape, strict=True)
        )

    def narrowed(self, axis: Axis, cut: Cut) -> Axis:
        """The part of a loop's range that lies in the rank's shard of a dim."""
        low, count = self.piece(cut.length, cut.over)
        start, size = span_of(axis)
        self._own_spans.add((cut.moved(start), size))
        first = low if axis.start == 0 else maximum(axis.start, low)
        stop = low + count if axis.stop == self._mapped(cut.length) else minimum(axis.stop, low + count)
        return replace(axis, start=first, stop=stop)

    def is_first(self, axes: Sequence[str]) -> Operand:
        return self._builder.op("eq", sum(self.rank[axis] for axis in axes), 0) if axes else True


def _name(length: Index, over: tuple[str, ...], end: str) -> str:
    return "_".join([getattr(length, "name", None) or "dim", *over, end])


def extreme_of(builder: Builder, x: Value, *, kind: str, axis: int) -> Value:
    """A variable with a shard's `max` or `min`, or with the identity on a rank that holds nothing of the axis."""
    nothing = builder.full(identity(kind, x.dtype), x.dtype, (*x.shape[:axis], *x.shape[axis + 1 :]))
    found = builder.variable(nothing, "extreme")
    with builder.when(builder.op("gt", x.shape[axis], 0)):
        builder.set(found, builder.op("reduce", x, kind=kind, axis=axis))
    return found
