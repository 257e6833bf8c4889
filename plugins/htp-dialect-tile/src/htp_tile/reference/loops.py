"""What loops iterate over."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import htp

_TILES_PER_RANGE = 8
_MOST_GROWTH = 4096


@dataclass(frozen=True)
class OpenSize:
    """The span size of open axis `number`, of `count`. It is odd, and no other axis of the program has it.

    The `second` size cuts the range elsewhere: into single positions, if the first does not cut it at all.
    """

    number: int
    count: int
    second: bool

    def __call__(self, start: int, stop: int) -> int:
        stride = 2 * self.count
        growth = min(max(stop - start, 0) // _TILES_PER_RANGE, _MOST_GROWTH) // stride
        first = 3 + 2 * self.number + stride * growth
        if not self.second:
            return first
        return 1 if first >= stop - start else first + stride * (growth // 2 + 1)


def ints(start: int, stop: int, step: int) -> range:
    if step <= 0 and start < stop:
        message = f"a loop from {start} to {stop} has the step or tile size {step}"
        raise htp.Error("run.bad-step", message, hint="make it positive")
    return range(start, stop, max(step, 1))


class Spans:
    """Pairs of start and size."""

    def __init__(self, start: int, stop: int, step: int | OpenSize) -> None:
        self._starts = ints(start, stop, step if isinstance(step, int) else step(start, stop))

    def __bool__(self) -> bool:
        return bool(self._starts)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return self._pairs(self._starts)

    def __reversed__(self) -> Iterator[tuple[int, int]]:
        return self._pairs(reversed(self._starts))

    def _pairs(self, starts: Iterable[int]) -> Iterator[tuple[int, int]]:
        stop, step = self._starts.stop, self._starts.step
        return ((start, min(step, stop - start)) for start in starts)


def grid(*axes: range | Spans) -> Iterator[tuple[Any, ...]]:
    """As `itertools.product`, which would first make a list of each axis."""
    if not axes:
        yield ()
    elif all(axes):
        for outer in grid(*axes[:-1]):
            for last in axes[-1]:
                yield (*outer, last)
