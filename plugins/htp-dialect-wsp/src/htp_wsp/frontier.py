"""Finds the earlier tasks that a task may depend on, without looking at them all."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter

from htp_passes.dependences import Access

_Box = tuple[tuple[int, int, int], ...]  # axis, start and stop, for each axis on which those are numbers
_START = itemgetter(0)


@dataclass
class _Region:
    box: _Box
    readers: set[int] = field(default_factory=set)
    writers: set[int] = field(default_factory=set)


class _Shelves:
    """Regions of one tensor. Those with numbers on the same axes are in order along each of them."""

    def __init__(self) -> None:
        self._all: dict[tuple[int, ...], list[_Region]] = {}
        self._sorted: dict[tuple[tuple[int, ...], int], list[tuple[int, _Region]]] = {}  # by their starts
        self._longest: dict[tuple[tuple[int, ...], int], int] = {}

    def add(self, region: _Region) -> None:
        axes = tuple(axis for axis, _, _ in region.box)
        self._all.setdefault(axes, []).append(region)
        for axis, start, stop in region.box:
            insort(self._sorted.setdefault((axes, axis), []), (start, region), key=_START)
            self._longest[axes, axis] = max(self._longest.get((axes, axis), 0), stop - start)

    def meeting(self, box: _Box) -> Iterator[_Region]:
        for axes, regions in self._all.items():
            spans = [self._span((axes, axis), start, stop) for axis, start, stop in box if axis in axes]
            if spans:
                shelf, positions = min(spans, key=lambda each: len(each[1]))
                regions = [shelf[at][1] for at in positions]
            yield from (each for each in regions if _may_meet(box, each.box))

    def _span(self, key: tuple[tuple[int, ...], int], start: int, stop: int) -> tuple[list[tuple[int, _Region]], range]:
        shelf = self._sorted[key]
        first = bisect_right(shelf, start - self._longest[key], key=_START)
        return shelf, range(first, bisect_left(shelf, stop, key=_START))


class Frontier:
    """The numbers of the tasks that have used each region.

    Whatever depends on a use of a region also depends on a later write to the same region, and that on the use. So
    the use can be forgotten, and the order is still implied.
    """

    def __init__(self, forgets: bool = True) -> None:
        self._regions: dict[str, dict[object, _Region]] = {}
        self._used, self._written = defaultdict[str, _Shelves](_Shelves), defaultdict[str, _Shelves](_Shelves)
        self._forgets = forgets

    def add(self, number: int, accesses: Iterable[Access]) -> None:
        for access in accesses:
            region = self._regions.setdefault(access.root, {}).setdefault(access.ranges, _Region(_box(access)))
            if not region.readers and not region.writers:
                self._used[access.root].add(region)
            if access.writes and not region.writers:
                self._written[access.root].add(region)
            if access.writes and self._forgets:
                region.readers, region.writers = set(), set()
            (region.writers if access.writes else region.readers).add(number)

    def near(self, accesses: Iterable[Access]) -> set[int]:
        """The tasks that may use the same elements, where one of the two writes them."""
        found: set[int] = set()
        for root, box, writes in {(each.root, _box(each), each.writes) for each in accesses}:
            for region in (self._used if writes else self._written)[root].meeting(box):
                found.update(region.writers, region.readers if writes else ())
        return found

    def remembered(self) -> set[int]:
        regions = (region for each in self._regions.values() for region in each.values())
        return {number for region in regions for number in region.readers | region.writers}


def _box(access: Access) -> _Box:
    return tuple(
        (axis, start, start + size)
        for axis, (start, size, step) in enumerate(access.ranges or ())
        if isinstance(start, int) and isinstance(size, int) and size > 0 and step == 1
    )


def _may_meet(box: _Box, other: _Box) -> bool:
    for axis, start, stop in box:
        for other_axis, other_start, other_stop in other:
            if axis == other_axis and (stop <= other_start or other_stop <= start):
                return False
    return True
