"""What a `for` statement can run over."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from htp_tile.dtypes import i64, u64
from htp_tile.frontend import indexing
from htp_tile.frontend.budget import require_rank
from htp_tile.frontend.integers import LEAST, MOST, compute, either, holds, index_of, pick
from htp_tile.frontend.intervals import LARGEST_SIZE
from htp_tile.frontend.operators import evaluating
from htp_tile.frontend.tracer import current, error
from htp_tile.frontend.values import RunTime, Shaped, Span, describe, not_constant, weak_int
from htp_tile.limits import LONGEST_UNROLLING
from htp_tile.normal.statements import Axis
from htp_tile.normal.values import Operand
from htp_tile.symbolic import Index, cdiv, symbol


class Iteration(RunTime, ABC):
    """What a `for` runs as a loop of the normal form. `enumerate` and `zip` call its `counted` and `zipped`, if any."""

    parallel = False
    reverse = False

    @abstractmethod
    def axes(self, labels: Sequence[str]) -> tuple[Axis, ...]:
        """New axes for the loop, whose target has these names."""

    @abstractmethod
    def item(self, axes: tuple[Axis, ...]) -> Any:
        """What the loop's target gets. This is traced at the top of the body."""

    def proceeds(self) -> Operand:
        """Whether there is another item, for a loop with no axes. This is traced before `item`."""
        return True

    def unrolled(self) -> Sequence[Any] | None:
        """Every item, if they are known now and few enough."""
        return None

    def __repr__(self) -> str:
        return "parallel loop" if self.parallel else "run-time loop"


def _axis(start: Index, stop: Index, step: Index | None, label: str, spans: bool = False) -> Axis:
    return replace(current().builder.axis(start, stop, step, label or "i", spans), label=label)


def require_step(step: Index) -> None:
    if step == 0:
        raise error("tile.bad-step", "a range's step is zero", "use a step that is positive or negative")
    current().check(holds("ne", step, 0), code="run.bad-step", message="a range's step is zero")


def trip_count(start: Index, stop: Index, step: Index) -> Index:
    """The length of a range, or a negative number where that is 0. It saturates at the largest i64."""
    tracer = current()
    require_step(step)
    if isinstance(step, int):
        low, high = (start, stop) if step > 0 else (stop, start)
        if isinstance(low, int) and isinstance(high, int):
            return min(max(-((low - high) // abs(step)), 0), MOST)
        if tracer.intervals.is_tame(high - low) and abs(step) < 2**62:
            return cdiv(high - low, abs(step))
        if abs(step) == 1:
            distance = compute("sub", high, low)
            if tracer.recipes.get(str(distance)) != ("sub", high, low):  # it cancelled, so it can't wrap
                return distance
    if tracer.intervals.is_tame(start - stop):
        return compute("sub", 0, compute("floordiv", compute("sub", start, stop), step))
    return _wide_count(start, stop, step)


def _wide_count(start: Index, stop: Index, step: Index) -> Index:
    """In u64, which holds the distance between any two i64."""
    forward = holds("lt", 0, step)
    low, high = pick(forward, start, stop), pick(forward, stop, start)
    gap, stride = compute("sub", compute("sub", high, low), 1), pick(forward, step, compute("sub", 0, step))
    unsigned = [
        each % 2**64 if isinstance(each, int) else current().once("cast", each, dtype=u64) for each in (gap, stride)
    ]
    if isinstance(unsigned[0], int):
        unsigned[0] = current().once("full", unsigned[0], (), dtype=u64)
    steps = current().once("minimum", current().once("floordiv", *unsigned), MOST - 1)
    return pick(holds("lt", low, high), compute("add", current().once("cast", steps, dtype=i64).index, 1), 0)


@dataclass(eq=False, repr=False)
class Range(Iteration):
    """Python's `range`. The target gets `pick(count, value)`, so that one class serves `enumerate` and rows too."""

    start: Index
    stop: Index
    step: Index = 1
    pick: Callable[[Any, Any], Any] | None = None

    @property
    def _is_direct(self) -> bool:
        tracer = current()
        is_small = self.step == 1 or tracer.intervals.is_tame(self.step)
        return is_small and tracer.facts.lt(0, self.step) and (self.pick is None or (self.start, self.step) == (0, 1))

    @property
    def count(self) -> Index:
        return trip_count(self.start, self.stop, self.step)

    def axes(self, labels: Sequence[str]) -> tuple[Axis, ...]:
        bounds = (self.start, self.stop, self.step) if self._is_direct else (0, self.count, 1)
        return (_axis(*bounds, labels[0]),)

    def item(self, axes: tuple[Axis, ...]) -> Any:
        count = symbol(axes[0].index)
        value = weak_int(count if self._is_direct else compute("add", self.start, compute("mul", count, self.step)))
        return self.pick(weak_int(count), value) if self.pick else value

    def unrolled(self) -> Sequence[Any] | None:
        if not (isinstance(self.start, int) and isinstance(self.stop, int) and isinstance(self.step, int)):
            return None
        values = range(self.start, self.stop, self.step)
        if values[LONGEST_UNROLLING:]:
            return None
        return [self.pick(count, value) if self.pick else value for count, value in enumerate(values)]

    def backwards(self) -> Range:
        last = compute("maximum", self.count, 0) - 1
        own = self.pick or (lambda count, value: value)
        intervals = current().intervals
        if self.pick is None and self.step == 1 and intervals.of(self.start)[0] > LEAST:
            stop = self.stop if intervals.of(self.stop)[0] > LEAST else compute("maximum", self.stop, self.start)
            return Range(compute("sub", stop, 1), compute("sub", self.start, 1), -1)
        return Range(last, -1, -1, lambda _, n: own(n, weak_int(self.start) + n * weak_int(self.step)))


@dataclass(eq=False, repr=False)
class Grid(Iteration):
    """`tl.parallel`, `tl.each` or `tl.tiles`: for each axis its start, stop and step."""

    ranges: tuple[tuple[Index, Index, Index | None], ...]
    spans: bool
    parallel: bool = False
    reverse: bool = False
    count_from: Any = None  # under `enumerate`

    def counted(self, start: Any) -> Grid:
        if len(self.ranges) > 1 or self.ranges[0][2] is None or self.reverse or self.count_from is not None:
            message = "`enumerate` takes one forward loop, whose `size` is written out"
            raise error("tile.bad-call", message, "use the span's `.start`, or count in a variable")
        return replace(self, count_from=start)

    def _numbered(self, item: Any) -> Any:
        if self.count_from is None:
            return item
        start, _, size = self.ranges[0]
        distance = (item.start if self.spans else item) - weak_int(start)
        return self.count_from + distance // weak_int(size or 1), item

    def axes(self, labels: Sequence[str]) -> tuple[Axis, ...]:
        labels = labels if len(labels) == len(self.ranges) else [labels[-1]] * len(self.ranges)
        return tuple(_axis(*bounds, label, self.spans) for bounds, label in zip(self.ranges, labels, strict=True))

    def item(self, axes: tuple[Axis, ...]) -> Any:
        current().intervals.sizes.update(axis.size for axis in axes if axis.size and axis.step is None)
        items = [Span(symbol(a.index), symbol(a.size)) if a.size else weak_int(symbol(a.index)) for a in axes]
        return self._numbered(items[0]) if len(items) == 1 else tuple(items)

    def unrolled(self) -> Sequence[Any] | None:
        start, stop, size = self.ranges[0]
        if self.parallel or not (isinstance(start, int) and isinstance(stop, int) and isinstance(size, int)):
            return None
        starts = Range(start, stop, size).unrolled()
        spans = starts and [self._numbered(Span(at, min(size, stop - at))) for at in starts]
        return spans and spans[:: -1 if self.reverse else 1]


def _span_size(written: Any, start: Index, stop: Index) -> Index | None:
    if written is None:
        return None
    size, hint = index_of(written, "a span's size"), "use a positive size, or leave it open"
    positive = either(holds("lt", 0, size), holds("le", stop, start))
    if isinstance(size, int) and size <= 0 and positive is not True and not current().conditions:
        raise error("tile.bad-step", f"a span's size must be positive, but is {size}", hint)
    current().check(
        positive, size, code="run.bad-step", message="a span's size must be positive, but is {0}", hint=hint
    )
    size = compute("maximum", size, 1)
    return size if current().intervals.is_tame(size) else compute("minimum", size, LARGEST_SIZE * 256)


def _stops(written: tuple[Any, ...]) -> list[Index]:
    if not written:
        raise error("tile.bad-argument", "a parallel loop needs a range", "pass at least one size")
    if isinstance(written[0], tuple | list):
        message = f"a loop's bound must be an integer, but is {describe(written[0])}"
        raise error(
            "tile.not-an-integer", message, "pass the sizes one by one: `tl.parallel(M, N)`, or `tl.parallel(*x.shape)`"
        )
    require_rank(len(written), "this loop", None)
    return [index_of(each, "a loop's bound") for each in written]


def parallel(written: tuple[Any, ...], size: Any) -> Grid:
    stops = _stops(written)
    sizes = size if isinstance(size, tuple | list) else [size] * len(stops)
    if len(sizes) != len(stops):
        message = f"there are {len(sizes)} sizes for {len(stops)} range{'s' * (len(stops) > 1)}"
        raise error("tile.bad-argument", message, "give one size for each range, with `None` for an open one")
    ranges = tuple((0, stop, _span_size(each, 0, stop)) for stop, each in zip(stops, sizes, strict=True))
    return Grid(ranges, spans=True, parallel=True)


def each(written: tuple[Any, ...]) -> Grid:
    return Grid(tuple((0, stop, 1) for stop in _stops(written)), spans=False, parallel=True)


def tiles(start: Any, stop: Any, size: Any, reverse: bool) -> Grid:
    first, last = (index_of(each, "a loop's bound") for each in ((0, start) if stop is None else (start, stop)))
    return Grid(((first, last, _span_size(size, first, last)),), spans=True, reverse=reverse)


def as_iteration(value: Any) -> Iteration | None:
    """A loop over this value, or None if its items are to be taken one by one at compile time."""
    if isinstance(value, range):
        start, stop, step = (index_of(each, "a bound") for each in (value.start, value.stop, value.step))
        return Range(start, stop, step)
    if isinstance(value, Span):
        return Range(value.first, value.first + value.length)
    if isinstance(value, Shaped) and value.ndim:
        return Range(0, value.extents[0], 1, lambda _, row: indexing.read(value, row, view=value.ndim > 1))
    return value if isinstance(value, Iteration) else None


def items_of(value: Any) -> Sequence[Any]:
    """The items of something whose length is known now."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, RunTime):
        iteration = as_iteration(value)
        if iteration is None:
            raise error("tile.bad-operand", f"{describe(value)} has no items", "loop over `range(...)` of it")
        items = iteration.unrolled()
        if items is None:
            raise not_constant(value, "the number of items")
        return items
    with evaluating():
        iterable: Iterable[Any] = sorted(value, key=repr) if isinstance(value, set | frozenset) else value
        items = list(islice(iterable, LONGEST_UNROLLING + 1))
    if len(items) > LONGEST_UNROLLING:
        message = f"this has more than {LONGEST_UNROLLING} items, which is too many to unroll"
        raise error("tile.too-large", message, "use a `for` over `range`, and keep the data in a tensor")
    return items
