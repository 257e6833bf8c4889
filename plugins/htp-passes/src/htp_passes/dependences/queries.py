"""Dependences between statements and between iterations. Whatever can't be proved apart counts as dependent."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import htp
from htp.diagnostics import Note
from htp_passes.dependences.accesses import OUTPUT, Access, Range, Regions
from htp_passes.dependences.integers import Integers
from htp_tile import symbolic
from htp_tile.normal.analyses import DefUse, Memory, defined_names
from htp_tile.normal.facts import Facts
from htp_tile.normal.statements import Function, If, Loop, Op, Statement, walk
from htp_tile.symbolic import Call, Index, symbol


@dataclass(frozen=True)
class Dependence:
    earlier: Access
    later: Access

    @property
    def kind(self) -> str:
        return " after ".join("write" if each.writes else "read" for each in (self.later, self.earlier))

    @property
    def subject(self) -> str:
        root = self.earlier.root
        return "what is printed or awaited" if root == OUTPUT else f"`{root.removesuffix('_var')}`"

    def notes(self) -> list[Note]:
        def verb(access: Access) -> str:
            return "written" if access.writes else "read"

        return [
            (f"{self.subject} is {verb(self.earlier)} here", self.earlier.op.where),
            (f"and may then be {verb(self.later)} here, a {self.kind}", self.later.op.where),
        ]

    @property
    def where(self) -> htp.Location | None:
        return self.later.op.where


class Dependences:
    """Of one function. Memory that a statement allocates inside itself is its own affair."""

    def __init__(self, function: Function) -> None:
        self.def_use, self.memory, self.integers = DefUse(function), Memory(function), Integers(function)
        self.regions = Regions(self.def_use, self.memory, self.integers)
        self._accesses = cache(self._find_accesses)
        self._other_iteration = cache(self._prime)
        self._defined_in = cache(lambda loop: {name for each in walk(loop.body) for name in defined_names(each)})

    def accesses(self, statements: Iterable[Statement]) -> list[Access]:
        """Each over all the iterations of the loops inside the statements."""
        return [access for each in statements for access in self._accesses(each)]

    def _find_accesses(self, statement: Statement) -> list[Access]:
        if isinstance(statement, Op):
            return list(self.regions.accesses(statement))
        inside = [each for block in statement.blocks for each in block]
        own = {name for each in inside for name in defined_names(each)}
        found = [each for each in self.accesses(inside) if each.root not in own]
        if isinstance(statement, If) or statement.until is not None:
            found = [Access(each.op, each.root, each.writes, each.ranges) for each in found]
        axes = [self.integers.axis(axis) for axis in reversed(getattr(statement, "axes", ()))]
        return [each.over(axes) for each in found]

    def between(self, earlier: Iterable[Statement], later: Iterable[Statement]) -> Iterator[Dependence]:
        """Within one iteration of the loops around them both."""
        return self._among(self.accesses(earlier), self.accesses(later), self.integers.facts, {})

    def across(
        self,
        loop: Loop,
        order: Mapping[str, str],
        earlier: Iterable[Statement] | None = None,
        later: Iterable[Statement] | None = None,
    ) -> Iterator[Dependence]:
        """From some statements of a loop in one iteration, to others in another; by default, the whole body.

        For axes of it and of loops inside it, by their index names, `order` says that the first iteration's is "<", "="
        or ">" the second's. Only those loops may lie between the loop and the statements.
        """
        if next((sign for sign in order.values() if sign != "="), "") == ">":  # proofs go better this way round
            flipped = {index: {"<": ">", ">": "<"}.get(sign, sign) for index, sign in order.items()}
            return (Dependence(each.later, each.earlier) for each in self.across(loop, flipped, later, earlier))
        inside = self._defined_in(loop)
        first, second = (
            [each for each in self.accesses(loop.body if some is None else some) if each.root not in inside]
            for some in (earlier, later)
        )
        return self._among(first, second, *self._other_iteration(loop, tuple(order.items())))

    def carried(self, loop: Loop) -> Iterator[Dependence]:
        """From each iteration of a sequential loop to the later ones."""
        return self.across(loop, {axis.index: ">" if loop.reverse else "<" for axis in loop.axes})

    def _prime(self, loop: Loop, relations: tuple[tuple[str, str], ...]) -> tuple[Facts, dict[str, Index]]:
        """Facts about a second iteration, whose names end in a prime."""
        order, statements = dict(relations), list(walk([loop]))
        axes = {axis.index: self.integers.axis(axis) for each in statements for axis in getattr(each, "axes", ())}
        same = {name for index, sign in order.items() if sign == "=" for name in (index, axes[index].size)}
        inside = {name for each in statements for name in defined_names(each)} - same
        primed: dict[str, Index] = {name: symbol(f"{name}'") for name in self.integers.bounds if name in inside}
        lower: dict[str | None, list[Index]] = {name: [] for name in primed}
        upper: dict[str | None, list[Index]] = {name: [] for name in primed}
        for axis in (axes[index] for index, sign in order.items() if sign != "="):
            index, step = symbol(axis.index), axis.step or 1
            if order[axis.index] == "<":
                lower[axis.index] += [index + symbol(axis.size), index + step] if axis.size else [index + step]
            else:
                upper[axis.index].append(index - step)
                upper.get(axis.size, []).append(index - primed[axis.index])
        facts = Facts()
        for name, bounds in self.integers.bounds.items():
            facts.define(name, *bounds)
        for name, other in primed.items():
            low, high = ([symbolic.substitute(n, primed) for n in each] for each in self.integers.bounds[name])
            facts.define(str(other), lower[name] + low, upper[name] + high)
        return facts, primed

    def _among(
        self, earlier: Sequence[Access], later: Sequence[Access], facts: Facts, primed: Mapping[str, Index]
    ) -> Iterator[Dependence]:
        by_root: dict[str, list[Access]] = {}
        for b in later:
            by_root.setdefault(b.root, []).append(b)
        for a in sorted(earlier, key=lambda each: not each.writes):
            for b in by_root.get(a.root, ()):
                if a.writes or b.writes:
                    others = (tuple(symbolic.substitute(n, primed) for n in each) for each in b.ranges or ())
                    if not any(_are_apart(x, y, facts) for x, y in zip(a.ranges or (), others, strict=False)):  # type: ignore[arg-type]
                        yield Dependence(a, b)


def _are_apart(a: Range, b: Range, facts: Facts) -> bool:
    if a[0] == b[0]:
        return False
    if a[1] == b[1] == 1 and _are_other_slots(a[0], b[0]):
        return True
    gap = dict(symbolic.terms(a[0] - b[0]))
    offset = gap.pop((), 0)
    steps = [scale for _, size, step in (a, b) if size != 1 for _, scale in symbolic.terms(step)]
    if (period := math.gcd(*gap.values(), *steps)) > 1 and offset % period:
        return True
    ends = [_ends(each, facts) for each in (a, b)]
    return bool(ends[0] and ends[1] and (facts.lt(ends[0][1], ends[1][0]) or facts.lt(ends[1][1], ends[0][0])))


def _ends(positions: Range, facts: Facts) -> tuple[Index, Index] | None:
    start, size, step = positions
    last = start + (size - 1) * step
    return (start, last) if size == 1 or facts.le(0, step) else (last, start) if facts.le(step, 0) else None


def _are_other_slots(a: Index, b: Index) -> bool:
    """As `i % 2` and `(i + 1) % 2` are."""
    calls = [each.factors[0] for each in (a, b) if isinstance(each, symbolic.Expr) and len(each.factors) == 1]
    if len(calls) < 2 or (a, b) != tuple(map(symbol, calls)):
        return False
    x, y = calls
    if not (isinstance(x, Call) and isinstance(y, Call) and x.kind == y.kind == "%" and x.right == y.right):
        return False
    return isinstance(gap := (x.left - y.left) % x.right, int) and gap != 0
