"""Which part of which tensor each view is, and which tiles only count positions."""

from __future__ import annotations

from dataclasses import dataclass

from htp_tile.normal.statements import Function, Op, walk_ops
from htp_tile.normal.values import Value, is_tensor
from htp_tile.symbolic import Index


@dataclass(frozen=True)
class Part:
    """A view of `root`, made by `steps`.

    `axes` holds, for each of its axes, the root's dim that it runs along and its start there, where that is known.
    `anchors` holds each (dim, start, size) that it has been narrowed to, and so lies within.
    """

    root: Value
    axes: tuple[tuple[int, Index] | None, ...]
    anchors: frozenset[tuple[int, Index, Index]] = frozenset()
    steps: tuple[Op, ...] = ()


def is_view(op: Op) -> bool:
    return op.intrinsic.effects.aliases == (0,) and is_tensor(op.args[0]) and all(map(is_tensor, op.results))


def is_same_view(op: Op) -> bool:
    """Whether it only vouches for something, such as strides, and gives the very same elements."""
    return is_view(op) and op.name not in _RESHAPING and op.result.type == op.args[0].type


_RESHAPING = ("op.slice", "op.transpose", "op.merge_axes", "op.split_axis")


def source_axes(op: Op) -> list[tuple[int, Index] | None]:
    """For each axis of a view's or a rearranged tile's result: the source's axis and the start on it, or None."""
    rank = len(op.args[0].shape)
    if op.name == "op.transpose":
        return [(axis, 0) for axis in op.attrs["axes"]]
    if op.name == "op.slice":
        found: list[tuple[int, Index] | None] = []
        numbers = iter(range(rank))
        for item in op.args[1]:
            axis = None if item is None else next(numbers)
            if item is None or isinstance(item, tuple):
                found.append((axis, item[0]) if axis is not None and item and item[2] == 1 else None)
        return found
    if is_same_view(op):
        return [(axis, 0) for axis in range(rank)]
    old, new = op.args[0].shape, op.result.shape
    found = [None] * len(new)
    if op.name in (*_RESHAPING, "op.reshape"):  # the axes before and after those that change
        shortest, ahead = min(rank, len(new)), 0
        while ahead < shortest and old[ahead] == new[ahead]:
            found[ahead], ahead = (ahead, 0), ahead + 1
        for back in range(1, shortest - ahead + 1):
            if old[-back] != new[-back]:
                break
            found[-back] = rank - back, 0
    return found


def items_of(op: Op) -> list[tuple[int, Index, Index]]:
    """The (axis, start, size) that a slice takes with a step of 1. An int has the size 1."""
    items = (item for item in op.args[1] if item is not None) if op.name == "op.slice" else ()
    triples = (item if isinstance(item, tuple) else (item, 1, 1) for item in items)
    return [(axis, start, size) for axis, (start, size, step) in enumerate(triples) if step == 1]


class Views:
    """`parts` knows every tensor. `ramps` has the axis and the first value of each tile that counts along one axis."""

    def __init__(self, function: Function) -> None:
        self.parts = {each.name: _whole(each) for each in function.parameters if is_tensor(each)}
        self.ramps: dict[str, tuple[int, Index]] = {}
        for op in walk_ops(function.body):
            if is_view(op):
                self.parts[op.result.name] = self._view(op)
            else:
                self.parts.update((each.name, _whole(each)) for each in op.results if is_tensor(each))
                self._note_ramp(op)

    def _view(self, op: Op) -> Part:
        source = self.parts[op.args[0].name]
        axes = []
        for link in source_axes(op):
            outer = link and source.axes[link[0]]
            axes.append((outer[0], outer[1] + link[1]) if link and outer else None)
        anchors = (
            (outer[0], outer[1] + start, size) for axis, start, size in items_of(op) if (outer := source.axes[axis])
        )
        return Part(source.root, tuple(axes), source.anchors.union(anchors), (*source.steps, op))

    def _note_ramp(self, op: Op) -> None:
        if op.name == "op.arange" and op.args[2] == 1:
            self.ramps[op.result.name] = 0, op.args[0]
        elif op.name in ("op.slice", "op.broadcast") and (ramp := self.ramps.get(str(op.args[0]))):
            axis, first = ramp
            if op.name == "op.broadcast" and op.args[0].shape[axis] == op.result.shape[axis]:
                self.ramps[op.result.name] = ramp
            for at, link in enumerate(source_axes(op) if op.name == "op.slice" else ()):
                if link and link[0] == axis:
                    self.ramps[op.result.name] = at, first + link[1]


def _whole(root: Value) -> Part:
    return Part(root, tuple((axis, 0) for axis in range(len(root.shape))))
