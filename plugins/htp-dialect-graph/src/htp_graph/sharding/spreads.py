"""Which part of a value each rank holds, and the steps from one way of spreading it to another."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from htp_layout.distribution.placements import Dist, Mesh
from htp_tile import symbolic
from htp_tile.normal.types import Shape
from htp_tile.symbolic import Index

Axes = tuple[str, ...]


@dataclass(frozen=True)
class Cut:
    """`length` units of `scale` elements are dealt to the ranks `over` some mesh axes. The axis begins at `start`."""

    over: Axes
    length: Index
    scale: Index = 1
    start: Index = 0

    def spans(self, extent: Index) -> bool:
        """Whether an axis of this extent is all the units, and no slice of them."""
        return self.start == 0 and self.length * self.scale == extent


@dataclass(frozen=True)
class Spread:
    """The ranks along the `pending` mesh axes each hold one term of the value, which `combine` puts together."""

    cuts: tuple[Cut | None, ...]
    pending: frozenset[str] = frozenset()
    combine: str = "sum"

    @classmethod
    def whole(cls, shape: Shape) -> Spread:
        return cls((None,) * len(shape))

    @property
    def sharded(self) -> frozenset[str]:
        return frozenset(axis for cut in self.cuts if cut for axis in cut.over)

    @property
    def axes(self) -> frozenset[str]:
        return self.sharded | self.pending

    def leaving(self, pending: Iterable[str]) -> Spread:
        """With only these of its axes still pending."""
        left = self.pending.intersection(pending)
        return Spread(self.cuts, left, self.combine if left else "sum")


class Grid:
    """The mesh, and the `known` names that a cut may mention: the call's own integers."""

    def __init__(self, mesh: Mesh, known: Collection[str]) -> None:
        self.mesh, self._known = mesh, frozenset(known)

    def knows(self, *indices: Index) -> bool:
        return all(symbolic.names(each) <= self._known for each in indices)

    def real(self, axes: Iterable[str]) -> Axes:
        """An axis with one rank shards nothing."""
        return tuple(axis for axis in axes if self.mesh[axis] > 1)

    def cut(self, axes: Iterable[str], length: Index, scale: Index = 1) -> Cut | None:
        """Even cuts of one extent all get the same form, and so compare equal."""
        if not (over := self.real(axes)) or not self.knows(length, scale) or length == 0:
            return None
        ranks = self.mesh.count(*over)
        return Cut(over, ranks, length // ranks * scale) if length % ranks == 0 else Cut(over, length, scale)

    def spread(self, dist: Dist, shape: Shape) -> Spread:
        cuts = tuple(self.cut(dim.axes, n) for dim, n in zip(dist.dims, shape, strict=False))
        return Spread(cuts or (None,) * len(shape), frozenset(self.real(dist.partial)))

    def plain(self, spread: Spread, shape: Shape) -> Spread:
        """The nearest that a `Dist` can say, with nothing pending."""
        return Spread(tuple(cut and self.cut(cut.over, n) for cut, n in zip(spread.cuts, shape, strict=True)))


def steps(have: Spread, want: Spread) -> Iterator[tuple[str, frozenset[str], Spread]]:
    """Each is a collective or "slice", with its mesh axes and what it leaves. Those that shrink it come first."""
    while have.cuts != want.cuts or have.pending - want.pending:
        summed = have.pending - want.pending
        if (made := _taking(have, want, have.axes)) != have:
            yield "slice", frozenset(), made
        elif (made := _taking(have, want, have.axes - summed)) != have:
            over = summed & made.sharded
            yield "reduce_scatter", over, (made := made.leaving(have.pending - over))
        elif summed:
            yield "all_reduce", summed, (made := have.leaving(want.pending))
        else:
            changed = (old for old, new in zip(have.cuts, want.cuts, strict=True) if old and old != new)
            over, made = frozenset(axis for old in changed for axis in old.over), replace(have, cuts=want.cuts)
            yield "all_gather" if over.isdisjoint(want.sharded) else "all_to_all", over, made
        have = made


def _taking(have: Spread, want: Spread, busy: frozenset[str]) -> Spread:
    """With the wanted cuts of its whole axes, unless they are over a busy mesh axis."""
    pairs = zip(have.cuts, want.cuts, strict=True)
    return replace(
        have, cuts=tuple(new if new and not old and busy.isdisjoint(new.over) else old for old, new in pairs)
    )
