"""Numeric ranges of symbolic integers, to tell which arithmetic can't wrap."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import permutations

from htp_tile import symbolic
from htp_tile.normal.facts import Facts
from htp_tile.signature import DIM_LIMIT, ELEMENT_LIMIT
from htp_tile.symbolic import Call, Expr, Index

Interval = tuple[int, int]

# What sizes are taken to stay below: one alone, and a product of two, or of a few of one tensor's lengths.
LARGEST_SIZE, _LARGEST_PRODUCT = DIM_LIMIT, ELEMENT_LIMIT
_MOST_TERMS, _LONGEST_TEXT = 8, 200


class Intervals:
    def __init__(self, facts: Facts) -> None:
        self.sizes: set[str] = set()
        self.shapes: list[list[Index]] = []  # of each argument and result: lengths whose product is bounded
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
        if len(sizes) == 2 or (2 < len(sizes) <= 4 and any(self._fit(sizes, shape) for shape in self.shapes)):
            excess = LARGEST_SIZE ** len(sizes) // _LARGEST_PRODUCT
            return low // excess, -(-high // excess)
        return low, high

    def note_shape(self, shape: Iterable[Index]) -> None:
        """Of memory that exists. A length such as `M * N` stands for both."""
        parts = [symbolic.terms(length) for length in shape]
        self.shapes.append([symbolic.symbol(factor) for terms in parts if terms for factor in terms[-1][0]])

    def _fit(self, factors: list[str], shape: list[Index]) -> bool:
        """Whether each factor is within a length of its own."""
        return any(
            all(
                self._facts.le(symbolic.symbol(factor), length) for factor, length in zip(factors, lengths, strict=True)
            )
            for lengths in permutations(shape, len(factors))
        )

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
