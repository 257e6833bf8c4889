"""Which loops each rank runs only its own part of."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from htp_layout.distribution.placements import Dist
from htp_layout.distribution.roots import Roots
from htp_layout.distribution.spreads import Cut, rough_size
from htp_layout.distribution.views import Part, Views, is_view
from htp_layout.passes import written_on
from htp_tile.normal.analyses import Memory, defined_names
from htp_tile.normal.facts import Facts
from htp_tile.normal.statements import Axis, Loop, Op, walk, walk_ops
from htp_tile.normal.values import is_tensor, leaves
from htp_tile.symbolic import Index, symbol


def entered(loop: Loop) -> Op | None:
    """The statement that makes this a loop over ranks."""
    return next((each for each in loop.body if isinstance(each, Op) and each.name == "mesh.enter"), None)


def span_of(axis: Axis) -> tuple[Index, Index]:
    return symbol(axis.index), symbol(axis.size) if axis.size else 1


def can_be_cut(loop: Loop, axis: Axis, length: Index, facts: Facts) -> bool:
    """Whether the ranks' shards of this length cover the range, and it may be cut at their edges."""
    is_free = axis.step is None if axis.size else axis.step == 1
    return is_free and loop.until is None and facts.le(0, axis.start) and facts.le(axis.stop, length)


class Ownership:
    """A rank can skip the iterations that write nothing of its own, if every write goes by the loop's index."""

    def __init__(self, loop: Loop, views: Views, memory: Memory, roots: Roots, facts: Facts) -> None:
        self._loop, self._roots, self._facts = loop, roots, facts
        inside = {name for each in walk([loop]) for name in defined_names(each)}
        self._ops = list(walk_ops(loop.body))
        self._touched: list[Part] = []
        self._written: list[Part] = []
        self._is_opaque = False
        for op in self._ops:
            parts = [views.parts[each.name] for each in leaves(op.args) if is_tensor(each) and not is_view(op)]
            self._touched += [part for part in parts if part.root.name not in inside]
            written = memory.writes(op) - inside
            self._written += [part for part in parts if part.root.name in written]
            self._is_opaque |= op.name == "mesh.enter" or not written <= {part.root.name for part in parts}

    def choose(self, taken: Collection[str], spans: bool = True) -> tuple[Axis, Cut] | None:
        """Of the axes that qualify, the one that leaves the least to fetch from other ranks."""
        if self._is_opaque or not self._written:
            return None
        found = [
            (axis, cut)
            for axis in self._loop.axes
            for cut in dict.fromkeys(self._cuts_along(axis))
            if (spans or not axis.size) and set(cut.over).isdisjoint(taken) and self._qualifies(axis, cut)
        ]
        return min(found, key=lambda each: self._fetched(*each), default=None)

    def take(self, axis: Axis, cut: Cut) -> None:
        for part in self._written:
            if not self._owns(part, axis, cut):
                self._roots.adopt(part.root, self._adoptable(part, axis, cut)[0], cut)

    def _dims(self, part: Part, axis: Axis) -> list[int]:
        return sorted(dim for dim, start, size in part.anchors if (start, size) == span_of(axis))

    def _cuts_along(self, axis: Axis) -> Iterator[Cut]:
        for part in self._touched:
            yield from filter(None, (self._roots.of(part.root).cuts[dim] for dim in self._dims(part, axis)))

    def _owns(self, part: Part, axis: Axis, cut: Cut) -> bool:
        return any(self._roots.of(part.root).cuts[dim] == cut for dim in self._dims(part, axis))

    def _adoptable(self, part: Part, axis: Axis, cut: Cut) -> list[int]:
        return [dim for dim in self._dims(part, axis) if self._roots.can_adopt(part.root, dim, cut)]

    def _qualifies(self, axis: Axis, cut: Cut) -> bool:
        over = set(cut.over)
        adopted = {
            (part.root.name, *self._adoptable(part, axis, cut)[:1])
            for part in self._written
            if not self._owns(part, axis, cut)
        }
        return (
            can_be_cut(self._loop, axis, cut.length, self._facts)
            and all(len(each) == 2 for each in adopted)
            and len(adopted) == len({root for root, *_ in adopted})
            and all(over.isdisjoint(self._roots.of(part.root).pending) for part in self._touched)
            and all(over.isdisjoint(_needs_every_rank(op)) for op in self._ops)
        )

    def _fetched(self, axis: Axis, cut: Cut) -> int:
        others = (part for part in self._touched if not self._owns(part, axis, cut))
        roots = {part.root for part in others if not self._roots.of(part.root).sharded.isdisjoint(cut.over)}
        return sum(rough_size(root.shape) * root.dtype.itemsize for root in roots)


def _needs_every_rank(op: Op) -> Collection[str]:
    """The mesh axes over which the user has asked for the work of one iteration to be shared."""
    if op.name in ("layout.all_reduce", "layout.reduce_scatter", "layout.all_to_all"):
        return op.attrs["over"]
    written = written_on(op)
    if op.name == "layout.relayout" and isinstance(written, Dist):
        return [axis for dim in written.dims for axis in dim.axes]
    return ()
