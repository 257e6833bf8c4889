"""Numeric ranges of symbolic integers, to tell which arithmetic can't wrap."""

from __future__ import annotations

from htp_tile import symbolic
from htp_tile.normal.facts import Facts
from htp_tile.signature import DIM_LIMIT, ELEMENT_LIMIT
from htp_tile.symbolic import Call, Expr, Index

Interval = tuple[int, int]

# What sizes are taken to stay below: one alone, and a product of a few, which counts elements that exist.
LARGEST_SIZE, _LARGEST_PRODUCT = DIM_LIMIT, ELEMENT_LIMIT
_MOST_TERMS, _LONGEST_TEXT = 8, 200


class Intervals:
    def __init__(self, facts: Facts) -> None:
        self.sizes: set[str] = set()
        self._facts = facts
        self._factors: dict[str, Interval] = {}

    def is_tame(self, index: Index) -> bool:
        """Whether this may stay symbolic: it is small, and proofs about it hold in 64-bit arithmetic."""
        if isinstance(index, Expr) and (len(index.terms) > _MOST_TERMS or len(str(index)) > _LONGEST_TEXT):
            return False
        low, high = self.of(index)
        return low > -(2**62) and high < 2**62

    def of(self, index: Index) -> Interval:
        low = high = 0
        for monomial, coefficient in symbolic.terms(index):
            ends = [coefficient * end for end in self._product(monomial)]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def _product(self, monomial: tuple[str, ...]) -> Interval:
        low = high = 1
        sizes = []
        for factor in monomial:
            least, most = self._factor(factor)
            corners = (low * least, low * most, high * least, high * most)
            low, high = min(corners), max(corners)
            if LARGEST_SIZE // 2 <= max(-least, most) <= _LARGEST_PRODUCT * 256:
                sizes.append(factor)
        if 2 <= len(sizes) <= 4 and (len(sizes) == 2 or len(set(sizes)) == len(sizes)):
            excess = LARGEST_SIZE ** len(sizes) // _LARGEST_PRODUCT
            return low // excess, -(-high // excess)
        return low, high

    def _factor(self, factor: str) -> Interval:
        if factor not in self._factors:
            self._factors[factor] = self._call(factor) if isinstance(factor, Call) else self._name(factor)
        return self._factors[factor]

    def _name(self, name: str) -> Interval:
        lower, upper = self._facts.bounds(name)
        most = LARGEST_SIZE if name in self.sizes else 2**63 - 1
        return max([-(2**63), *(self.of(each)[0] for each in lower)]), min(
            [most, *(self.of(each)[1] for each in upper)]
        )

    def _call(self, call: Call) -> Interval:
        (low, high), (other_low, other_high) = self.of(call.left), self.of(call.right)
        if call.kind == "%":
            return 0, other_high
        if call.kind == "//":
            return min(low, 0), max(high, 0)
        pick = min if call.kind == "min" else max
        return pick(low, other_low), pick(high, other_high)
