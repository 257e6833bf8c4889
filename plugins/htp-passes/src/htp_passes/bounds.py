"""How large an index may be, and what it is a multiple of."""

from __future__ import annotations

import math
from collections.abc import Collection

from htp_tile import symbolic
from htp_tile.normal.builder import Names
from htp_tile.normal.facts import Facts
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Function, Op
from htp_tile.symbolic import Call, Index

_DEEPEST = 12
_ANY = 1 << 30  # what zero is a multiple of


class Bounds:
    """`known` are the names that the host has before a launch."""

    def __init__(self, facts: Facts, known: Collection[str]) -> None:
        self.facts, self.known = facts, known
        self.multiples: dict[str, int] = {}
        self.limits: dict[Index, Index] = {}  # for the length of a slice, that of what it is a slice of

    def static(self, extent: Index) -> int | None:
        """A constant that it never exceeds."""
        found = self._upper(extent, False, _DEEPEST)
        return max(found, 0) if isinstance(found, int) else None

    def on_host(self, extent: Index) -> Index | None:
        """An upper bound that the host can work out."""
        return self._upper(extent, True, _DEEPEST)

    def _upper(self, index: Index, symbols: bool, depth: int) -> Index | None:
        if isinstance(index, int) or (symbols and index.names <= set(self.known)):
            return index
        if depth == 0:
            return None
        limit = self.limits.get(index)
        bounds = [self._by_terms(index, symbols, depth - 1), limit and self._upper(limit, symbols, depth - 1)]
        return _least(bounds)

    def _by_terms(self, index: Index, symbols: bool, depth: int) -> Index | None:
        total: Index = 0
        for factors, scale in symbolic.terms(index):
            has_signs = (scale < 0 or len(factors) > 1) and not all(map(self._is_never_negative, factors))
            if has_signs:
                return None
            if scale < 0 and factors:
                continue
            bounds = [self._of_factor(factor, symbols, depth) for factor in factors]
            if any(each is None for each in bounds):
                return None
            total += scale * symbolic.product(each for each in bounds if each is not None)
        return total

    def _is_never_negative(self, factor: str) -> bool:
        return self.facts.le(0, symbolic.symbol(factor))

    def _of_factor(self, factor: str, symbols: bool, depth: int) -> Index | None:
        if not isinstance(factor, Call):
            if symbols and factor in self.known:
                return symbolic.symbol(factor)
            limit = self.limits.get(symbolic.symbol(factor))
            uppers = [*self.facts.bounds(factor)[1], *([] if limit is None else [limit])]
            return _least([self._upper(each, symbols, depth) for each in uppers])
        left, right = (self._upper(each, symbols, depth) for each in (factor.left, factor.right))
        if factor.kind == "min":
            return _least([left, right])
        if factor.kind == "%":
            return None if right is None else right - 1
        if left is None:
            return None
        if factor.kind == "//":
            return left // factor.right if isinstance(factor.right, int) else symbolic.maximum(left, 0)
        return None if right is None else symbolic.maximum(left, right)

    def multiple_of(self, index: Index) -> int:
        return math.gcd(
            _ANY,
            *(scale * math.prod(map(self._multiple_of_factor, factors)) for factors, scale in symbolic.terms(index)),
        )

    def _multiple_of_factor(self, factor: str) -> int:
        if isinstance(factor, Call) and factor.kind != "//":
            return math.gcd(self.multiple_of(factor.left), self.multiple_of(factor.right))
        return self.multiples.get(factor, 1)

    def note_slice(self, op: Op) -> None:
        """A length with no other bound is at most that of the axis that it is cut from."""
        items = (each for each in op.args[1] if each is not None)
        for item, extent in zip(items, op.args[0].shape, strict=True):
            if isinstance(item, tuple) and item[1] != extent and self.on_host(item[1]) is None:
                self.limits.setdefault(item[1], extent)

    def note_steps(self, index: str, start: Index, step: Index) -> None:
        self.multiples[index] = math.gcd(self.multiple_of(start), self.multiple_of(step))


def facts_of(function: Function, names: Names) -> Facts:
    """What a builder knows of the indices once it has built the function."""
    (replay := Rewriter(function, names)).run()
    return replay.builder.facts


def _least(bounds: list[Index | None]) -> Index | None:
    found = None
    for bound in bounds:
        if bound is not None:
            found = bound if found is None else symbolic.minimum(found, bound)
    return found


def power_of_two_above(number: int) -> int:
    return 1 << max(number - 1, 0).bit_length()


def next_multiple(number: int, of: int) -> int:
    return -(-number // of) * of
