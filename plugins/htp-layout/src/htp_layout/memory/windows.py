"""Views of a tensor that are made by slices and transposes, and what a layout says of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from htp_layout.facets import read
from htp_layout.memory.arrays import CLASSES, meaning
from htp_layout.memory.packings import Flat, Packing
from htp_layout.memory.strided import Order, Strided, Strides
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Value, is_tensor
from htp_tile.symbolic import Index

Memory = Strided | Packing
VIEWS = ("op.slice", "op.transpose")


def memory_named(text: str) -> Memory | None:
    return meaning(written) if isinstance(written := read(text), CLASSES) else None


def memory_on(op: Op) -> Memory | None:
    """The memory facet that a `layout.declare` or `layout.relayout` gives to a tensor."""
    is_named = op.name in ("layout.declare", "layout.relayout") and is_tensor(op.args[0])
    return memory_named(op.attrs["facet"]) if is_named else None


@dataclass(frozen=True)
class Window:
    """`ranges` has a start, size and step for each axis of `root`; `axes` has the root's axis for each of its own."""

    root: Value
    ranges: tuple[tuple[Index, Index, Index], ...]
    axes: tuple[int | None, ...]
    shape: Shape

    @classmethod
    def whole(cls, root: Value) -> Window:
        return cls(root, tuple((0, size, 1) for size in root.shape), tuple(range(len(root.shape))), root.shape)

    def after(self, op: Op, args: Sequence[Any]) -> Window:
        """The result of one of `VIEWS`."""
        if op.name == "op.transpose":
            return replace(self, axes=tuple(self.axes[axis] for axis in op.attrs["axes"]), shape=op.result.shape)
        ranges, remaining, kept = list(self.ranges), iter(self.axes), []
        for item in args[1]:
            axis = None if item is None else next(remaining)
            if item is None or isinstance(item, tuple):
                kept.append(axis)
            if axis is not None:
                start, size, step = item if isinstance(item, tuple) else (item, 1, 1)
                outer_start, _, outer_step = ranges[axis]
                ranges[axis] = outer_start + start * outer_step, size, step * outer_step
        return Window(self.root, tuple(ranges), tuple(kept), op.result.shape)

    def has(self, wanted: Memory, of_root: Memory) -> bool:
        """Whether the view is laid out as `wanted`, given the layout of its root."""
        if isinstance(wanted, Packing) or isinstance(of_root, Packing):
            return wanted == of_root and self.asked_of_root(wanted) is not None
        for axis, stride in zip(self.axes, wanted.known, strict=True):
            if stride is not None and axis is not None and self.ranges[axis][1] != 1:
                known = of_root.known[axis]
                if known is None or known * self.ranges[axis][2] != stride:
                    return False
        if not isinstance(wanted, Order):
            return True
        long = [self.axes[at] for at in wanted.order if self.shape[at] != 1]
        return long == [axis for axis in of_root.order if axis in long]

    def asked_of_root(self, wanted: Memory) -> Memory | None:
        """A layout of the root that lays the view out as `wanted`, if there is one."""
        rank = len(self.ranges)
        if any(step != 1 for _, _, step in self.ranges) or None in self.axes:
            return None
        if isinstance(wanted, Packing):
            return wanted if self.axes == tuple(range(rank))[rank - len(self.axes) :] and self._holds(wanted) else None
        axes: Any = self.axes
        if isinstance(wanted, Order):
            return Order(*(axis for axis in range(rank) if axis not in axes), *(axes[at] for at in wanted.order))
        if self.shape != tuple(self.root.shape[axis] for axis in axes) and set(wanted.known) - {None, 1}:
            return None  # the root's rows may be longer than a fixed stride
        return Strides(*(wanted.known[axes.index(axis)] if axis in axes else None for axis in range(rank)))

    def _holds(self, packing: Packing) -> bool:
        """Part of a tensor keeps a packing of rows or columns, but not one of the whole tensor's offsets."""
        return not isinstance(packing, Flat) or self.shape == self.root.shape
