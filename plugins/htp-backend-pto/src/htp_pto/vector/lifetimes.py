"""What the lowering knows of a kernel before it begins, whatever the size of its windows."""

from __future__ import annotations

from htp_passes.bounds import Bounds, facts_of
from htp_passes.ordering import Order
from htp_passes.storage import StoragePlan, is_fusible
from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Function, Op, walk_ops
from htp_tile.normal.types import TileType
from htp_tile.normal.values import Value
from htp_tile.symbolic import Expr, Index

_FLATTENING = ("op.merge_axes", "op.split_axis", "task.product")


def keeps_its_axes(op: Op) -> bool:
    """Whether a reshape only adds or drops axes of length 1."""
    return [n for n in op.args[1] if n != 1] == [n for n in getattr(op.args[0], "shape", ()) if n != 1]


def is_recipe(op: Op) -> bool:
    is_view = op.name in ("op.slice", "op.transpose", "op.with_strides") and not isinstance(op.result.type, TileType)
    return is_view or is_fusible(op) or (op.name == "op.reshape" and bool(op.result.shape) and keeps_its_axes(op))


class Survey:
    """`positive` extents are never 0."""

    def __init__(self, kernel: Function, names: Names) -> None:
        self.kernel, self.order, self.plan = kernel, Order(kernel), StoragePlan(kernel)
        self.ops = list(walk_ops(kernel.body))
        self.facts, self.positive = facts_of(kernel, names), set[Index]()
        self.bounds = Bounds(self.facts, {each.name for each in kernel.parameters})
        for op in self.ops:
            if op.name == "task.within":
                self._note_bounds(op.args[0], op.attrs["low"], op.attrs["high"])
            elif op.name == "op.slice":
                self.bounds.note_slice(op)
        self._ends: dict[str, int] = {}
        self._cut: set[str] = set()
        self._parts: dict[str, set[str]] = {}  # those of concatenations that a tile goes into
        for op in reversed(self.ops):
            for value in op.results:
                self._look_ahead(op, value)

    def _note_bounds(self, value: Index, low: int | None, high: int | None) -> None:
        if low:
            self.positive.add(value)
        if isinstance(value, Expr) and value.name:
            lower, upper = self.facts.bounds(value.name)
            self.facts.define(
                value.name, [*lower, *[low or 0] * bool(low)], [*upper, *[high or 0] * (high is not None)]
            )
        elif high is not None:
            self.bounds.limits[value] = high

    def _look_ahead(self, made: Op, value: Value) -> None:
        users = [each for each in self.order.def_use.users[value.name] if isinstance(each, Op)]
        heirs = [each for each in users if is_recipe(each)]
        self._ends[value.name] = max([self.order.last_use(made), *(self._ends[each.result.name] for each in heirs)])
        own = {value.name for each in users if each.name == "op.concatenate"}
        self._parts[value.name] = own.union(*(self._parts[each.result.name] for each in heirs))
        if any(map(_cuts, users)) or any(each.result.name in self._cut for each in heirs):
            self._cut.add(value.name)

    def end(self, value: Value) -> int:
        """The last place that may read it, through any recipes."""
        return self._ends[value.name]

    def is_in_several_parts(self, value: Value) -> bool:
        """Each part of a concatenation has a loop of its own, which the plan does not count."""
        return len(self._parts[value.name]) > 1

    def is_cut(self, value: Value) -> bool:
        """Whether something takes a part of it that need not begin at a window's edge, which only a DMA can do."""
        return value.name in self._cut


def _cuts(op: Op) -> bool:
    if op.name != "op.slice":
        return op.name in _FLATTENING
    return any(isinstance(item, tuple) and (item[0], item[2]) != (0, 1) for item in op.args[1])
