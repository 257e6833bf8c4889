"""Bounds on named integers, and proofs from them."""

from __future__ import annotations

from collections.abc import Iterable

from htp_tile import symbolic
from htp_tile.symbolic import Call, Expr, Index

_PROOF_STEPS = 300


class Facts:
    """A name is assigned once, so its bounds hold wherever it is in scope. Bounds refer only to earlier names."""

    def __init__(self) -> None:
        self._bounds: dict[str, tuple[tuple[Index, ...], tuple[Index, ...]]] = {}
        self._order: dict[str, int] = {}
        self._steps = 0

    def define(self, name: str, lower: Iterable[Index] = (), upper: Iterable[Index] = ()) -> None:
        """Record a name, with inclusive bounds."""
        self._order.setdefault(name, len(self._order))
        self._bounds[name] = tuple(lower), tuple(upper)

    def bounds(self, factor: str) -> tuple[tuple[Index, ...], tuple[Index, ...]]:
        """Inclusive lower and upper bounds of a name or another factor."""
        if not isinstance(factor, Call):
            return self._bounds.get(factor, ((), ()))
        left, right = factor.left, factor.right
        if factor.kind == "%":
            return (0,), (right - 1,)
        if factor.kind == "//":
            return ((0,), (left,)) if self._prove(left) else ((), ())
        return ((), (left, right)) if factor.kind == "min" else ((left, right), ())

    def le(self, a: Index, b: Index) -> bool:
        """Whether `a <= b` is proved. False means unknown."""
        self._steps = _PROOF_STEPS
        return self._prove(b - a)

    def lt(self, a: Index, b: Index) -> bool:
        return self.le(a + 1, b)

    def eq(self, a: Index, b: Index) -> bool:
        return a == b or (self.le(a, b) and self.le(b, a))

    def ne(self, a: Index, b: Index) -> bool:
        return self.lt(a, b) or self.lt(b, a)

    def minimum(self, a: Index, b: Index) -> Index:
        return a if self.le(a, b) else b if self.le(b, a) else symbolic.minimum(a, b)

    def maximum(self, a: Index, b: Index) -> Index:
        return a if self.le(b, a) else b if self.le(a, b) else symbolic.maximum(a, b)

    def _prove(self, goal: Index) -> bool:
        """`goal >= 0`, by replacing its newest factor with a bound until only a number is left."""
        if not isinstance(goal, Expr):
            return goal >= 0
        self._steps -= 1
        if self._steps < 0:
            return False
        factor = max(goal.factors, key=self._age)
        slope = symbolic.from_terms((_without(m, factor), c) for m, c in goal.terms if factor in m)
        rest = symbolic.from_terms((m, c) for m, c in goal.terms if factor not in m)
        rises = self._prove(slope)
        if not rises and not self._prove(-slope):
            return False
        if isinstance(factor, Call) and self._prove_call(factor, slope, rest, rises):
            return True
        return any(self._prove(slope * bound + rest) for bound in self.bounds(factor)[0 if rises else 1])

    def _prove_call(self, call: Call, slope: Index, rest: Index, rises: bool) -> bool:
        if call.kind == ("min" if rises else "max"):
            return self._prove(slope * call.left + rest) and self._prove(slope * call.right + rest)
        if call.kind != "//":
            return False
        scaled = call.left - call.right + 1 if rises else call.left  # a bound on quotient * divisor
        if slope % call.right == 0:
            return self._prove(slope // call.right * scaled + rest)
        return isinstance(call.right, int) and self._prove(slope * scaled + rest * call.right + call.right - 1)

    def _age(self, factor: str) -> tuple[int, int]:
        if isinstance(factor, Call):
            inside = symbolic.names(factor.left) | symbolic.names(factor.right)
            return max(self._order.get(name, -1) for name in inside), len(factor)
        return self._order.get(factor, -1), 0


def _without(monomial: tuple[str, ...], factor: str) -> tuple[str, ...]:
    at = monomial.index(factor)
    return monomial[:at] + monomial[at + 1 :]
