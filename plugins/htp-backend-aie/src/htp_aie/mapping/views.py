"""Which elements of its root a view has, and what is known of them before the program runs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from htp_passes.bounds import Bounds, facts_of
from htp_passes.channels.sections import is_network
from htp_passes.ordering import Order
from htp_passes.turns import count_of
from htp_tile import symbolic
from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Function, If, Loop, Op, Statement, walk
from htp_tile.normal.types import TensorType, TileType
from htp_tile.normal.values import Value, names_in
from htp_tile.symbolic import Index


def constant(index: Index) -> int:
    assert isinstance(index, int), index
    return index


class Along(NamedTuple):
    """An axis of a view. One that was added has no `axis` in the root."""

    axis: int | None
    step: Index
    extent: Index


@dataclass(frozen=True)
class View:
    root: Value
    starts: tuple[Index, ...]
    axes: tuple[Along, ...] = ()

    @classmethod
    def whole(cls, root: Value) -> View:
        return cls(root, (0,) * len(root.shape), tuple(Along(at, 1, n) for at, n in enumerate(root.shape)))

    def sliced(self, items: tuple[Any, ...]) -> View:
        starts, axes, given = list(self.starts), list[Along](), iter(self.axes)
        for item in items:
            old = Along(None, 1, 1) if item is None else next(given)
            start, size, step = (0, 1, 1) if item is None else item if isinstance(item, tuple) else (item, None, 1)
            if old.axis is not None:
                starts[old.axis] += start * old.step
            axes += [] if size is None else [Along(old.axis, old.step * step if size != 1 else 1, size)]
        return View(self.root, tuple(starts), tuple(axes))

    def lowest(self) -> tuple[Index, ...]:
        """The corner nearest the root's first element."""
        starts = list(self.starts)
        for each in (each for each in self.axes if each.axis is not None and _is_backwards(each)):
            starts[each.axis or 0] += (each.extent - 1) * each.step
        return tuple(starts)

    def span(self, axis: int) -> tuple[Index, Index]:
        """Where it begins along an axis of the root, and how many positions it covers."""
        reaches = ((each.extent - 1) * each.step * (-1 if _is_backwards(each) else 1) for each in self.axes)
        return self.lowest()[axis], 1 + sum(far for far, x in zip(reaches, self.axes, strict=True) if x.axis == axis)

    def in_memory_order(self) -> list[int]:
        """Its axes that are longer than 1, from the slowest."""
        long = [at for at, each in enumerate(self.axes) if each.axis is not None and each.extent != 1]
        return sorted(long, key=lambda at: (self.axes[at].axis, -abs(constant(self.axes[at].step))))


def _is_backwards(along: Along) -> bool:
    return isinstance(along.step, int) and along.step < 0


class Survey:
    """Of one launch. A `static` name's every value can be worked out while compiling.

    `outside` are the tensors in the host's memory. `unsteady` statements run their bodies as only a core can tell.
    """

    def __init__(self, function: Function, names: Names) -> None:
        self.function, self.order = function, Order(function)
        self.def_use, self.memory = self.order.def_use, self.order.memory
        self.facts = facts_of(function, names)
        self.bounds = Bounds(self.facts, ())
        self.outside = {each.name: each for each in function.parameters if isinstance(each.type, TensorType)}
        self.static: set[str] = set()
        self.unsteady: set[Statement] = set()
        for each in walk(function.body):
            self._note(each)

    def _note(self, statement: Statement) -> None:
        if isinstance(statement, Op):
            if statement.name == "op.slice":
                self.bounds.note_slice(statement)
            if statement.name in ("op.cast", "op.minimum") and (cap := self._cap(statement.result)) is not None:
                self.bounds.limits[symbolic.symbol(statement.result.name)] = cap
            if is_arithmetic(statement) and self.is_static(statement.args):
                self.static.add(statement.result.name)
            return
        if is_network(self.def_use.parents[statement]):
            return
        if not is_counted(statement) and any(_uses_a_channel(each) for each in walk([statement])):
            self.unsteady.add(statement)
        elif isinstance(statement, Loop):
            self._note_loop(statement)

    def _note_loop(self, loop: Loop) -> None:
        for axis in loop.axes:
            if axis.step is None or not self.is_static((axis.start, axis.step)) or self.most(count_of(axis)) is None:
                self.unsteady.add(loop)
                continue
            self.bounds.note_steps(axis.index, axis.start, axis.step)
            self.static |= {axis.index, *[axis.size or ""] * self.is_static(axis.stop)}
        if not loop.axes:
            self.unsteady.add(loop)

    def _cap(self, x: Value) -> int | None:
        """The constant of a `min` with data, which a cast that loses no value keeps."""
        made = self.def_use.producer(x)
        if made is None or x.shape or not x.dtype.is_integer:
            return None
        if made.name == "op.minimum":
            return next((each for each in made.args if isinstance(each, int)), None)
        source = made.args[0] if made.name == "op.cast" else None
        if not isinstance(source, Value) or not source.dtype.is_integer or source.dtype.limits[0] < x.dtype.limits[0]:
            return None
        return self._cap(source)

    def is_static(self, argument: Any) -> bool:
        return self.static.issuperset(names_in(argument))

    def most(self, extent: Index) -> int | None:
        return self.bounds.static(extent)

    def elements(self, shape: tuple[Index, ...]) -> float:
        """The most that a tile of this shape has."""
        found = [self.most(each) for each in shape]
        return float("inf") if None in found else constant(symbolic.product(each or 0 for each in found))

    def root_outside(self, tensor: Any) -> Value | None:
        return next((self.outside[each] for each in self.memory.roots(tensor) if each in self.outside), None)

    def view(self, tensor: Value) -> View | None:
        """None if it is not a box of its root, with constant steps."""
        made = self.def_use.producer(tensor)
        if made is None or not made.intrinsic.effects.aliases:
            return View.whole(tensor)
        if (source := self.view(made.args[0])) is None or made.name == "op.with_strides":
            return source
        axes = source.axes
        if made.name == "op.transpose":
            return replace(source, axes=tuple(axes[at] for at in made.attrs["axes"]))
        if made.name == "op.split_axis":
            at, sizes = made.attrs["axis"], made.args[1]
            parts = (
                Along(axes[at].axis, axes[at].step * symbolic.product(sizes[n + 1 :]), size)
                for n, size in enumerate(sizes)
            )
            found = replace(source, axes=(*axes[:at], *parts, *axes[at + 1 :]))
        elif made.name == "op.slice":
            found = source.sliced(made.args[1])
        else:
            return None
        return found if all(isinstance(each.step, int) for each in found.axes) else None

    def around(self, statement: Statement) -> Iterator[Loop | If]:
        """From the innermost out."""
        while isinstance(parent := self.def_use.parents[statement], Loop | If):
            yield (statement := parent)

    def is_foreseen(self, statement: Loop | If) -> bool:
        """Whether it is known, while compiling, just when its blocks run."""
        is_open_ended = isinstance(statement, Loop) and statement.until is not None
        return statement not in self.unsteady and not is_open_ended and self.static.issuperset(statement.uses)


def is_arithmetic(op: Op) -> bool:
    """On scalars, and giving one."""
    is_plain = op.name.startswith("op.") and (op.intrinsic.elementwise or op.name == "op.full")
    return is_plain and isinstance(op.result.type, TileType) and not op.result.shape


def is_counted(statement: Statement) -> bool:
    """A loop with constant bounds, which nothing leaves early."""
    return isinstance(statement, Loop) and bool(statement.axes) and statement.until is None and not statement.uses


def _uses_a_channel(statement: Statement) -> bool:
    return isinstance(statement, Op) and statement.name in ("chan.put", "chan.get", "stream.put", "stream.take")
