"""Which of an engine's calls takes the ranks' blocks to where they are wanted, and what it sends."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple


class Box(NamedTuple):
    """A block of a tensor."""

    start: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def whole(cls, shape: Sequence[int]) -> Box:
        return cls((0,) * len(shape), tuple(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __and__(self, other: Box) -> Box:
        start = tuple(map(max, self.start, other.start))
        stop = (min(a + n, b + m) for a, n, b, m in zip(*self, *other, strict=True))
        return Box(start, tuple(max(high - low, 0) for low, high in zip(start, stop, strict=True)))

    def within(self, outer: Box) -> tuple[Any, ...]:
        """Its index in an array that holds the outer box."""
        return (*(slice(at - origin, at - origin + n) for at, n, origin in zip(*self, outer.start, strict=True)), ...)


@dataclass(frozen=True)
class Route:
    """Each member of a team has a block and wants one. With `combine`, blocks that coincide are terms."""

    blocks: Sequence[Box]
    wishes: Sequence[Box]
    combine: str = ""

    @property
    def call(self) -> str:
        if len(set(self.wishes)) == 1:
            return "all_reduce" if self.combine else "all_gather"
        return "reduce_scatter" if self.combine else "all_to_all"

    def offered(self, member: int) -> list[Box]:
        """What the member hands to the engine, in order. A term that it lacks is filled in."""
        wishes = self.wishes[:1] if self.call in ("all_reduce", "all_gather") else self.wishes
        return [each if self.combine else each & self.blocks[member] for each in wishes]

    def arriving(self, member: int) -> list[Box]:
        wish = self.wishes[member]
        return [wish] if self.combine else [wish & each for each in self.blocks]

    def sent(self) -> int:
        """The elements that leave the members, in all, by the algorithms that send least."""
        others = len(self.blocks) - 1
        if self.call == "all_reduce":
            return 2 * others * self.wishes[0].size
        if self.call == "reduce_scatter":
            return others * sum(each.size for each in self.wishes)
        pairs = ((block, wish) for a, block in enumerate(self.blocks) for b, wish in enumerate(self.wishes) if a != b)
        return sum((block & wish).size for block, wish in pairs)


def tiles_in_order(pieces: Sequence[Box], whole: Box) -> bool:
    """Whether the pieces, each flattened, are the row-major whole."""
    pieces = [each for each in pieces if each.size]
    if len(pieces) < 2:
        return pieces == [whole]
    row = whole.start[0]
    for each in pieces:
        if each != Box((row, *whole.start[1:]), (each.shape[0], *whole.shape[1:])):
            return False
        row += each.shape[0]
    return row == whole.start[0] + whole.shape[0]
