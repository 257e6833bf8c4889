"""Sizes, indices and bounds: symbolic where nothing can wrap, and opaque statements elsewhere."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from htp_tile import symbolic
from htp_tile.dtypes import i64, u64
from htp_tile.frontend.intervals import LARGEST_SIZE
from htp_tile.frontend.tracer import current, error
from htp_tile.frontend.values import RunTime, Shaped, Size, Span, Tensor, describe, not_constant
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Call, Expr, Index

LEAST, MOST = -(2**63), 2**63 - 1
_RING: dict[str, Callable[[Index, Index], Index]] = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
_EXACT = {**_RING, "floordiv": symbolic.floordiv, "mod": symbolic.mod}
_EXACT |= {"minimum": symbolic.minimum, "maximum": symbolic.maximum}
SYMBOLIC = frozenset(_EXACT)


def wrapped(number: int) -> int:
    return (number - LEAST) % 2**64 + LEAST


def compute(name: str, a: Index, b: Index) -> Index:
    """One of the `SYMBOLIC` operations, as 64-bit arithmetic does it."""
    tracer = current()
    if name in ("minimum", "maximum"):
        if len(f"{a}{b}") < 200:
            return cast(Index, getattr(tracer.facts, name)(a, b))
    elif name in _RING:
        exact = _RING[name](a, b)
        if isinstance(exact, int):
            return wrapped(exact)
        if exact in (a, b) or tracer.intervals.is_tame(exact):
            return exact
        # The same polynomial in the operands' own terms may cancel: `(start + 4) - start`.
        total = _RING[name](symbolic.substitute(a, tracer.sums), symbolic.substitute(b, tracer.sums))
        if tracer.intervals.is_tame(total) or (isinstance(total, Expr) and total.name):
            return total
    elif b == 0:
        return 0
    elif isinstance(a, int) and isinstance(b, int):
        return wrapped(a // b if name == "floordiv" else a % b)
    elif tracer.facts.lt(0, b) and tracer.intervals.is_tame(exact := _EXACT[name](a, b)):
        return exact
    opaque = tracer.once(name, a, b)
    tracer.recipes[opaque.name] = name, a, b
    if name in _RING and len(str(total)) < 100:
        tracer.sums[opaque.name] = total
    return opaque.index


def holds(name: str, a: Index, b: Index) -> Operand:
    """A comparison: a Python bool where the facts decide it."""
    tracer = current()
    if name in ("gt", "ge"):
        return holds("lt" if name == "gt" else "le", b, a)
    facts = tracer.facts
    if name in ("eq", "ne"):
        if facts.eq(a, b) or facts.ne(a, b):
            return facts.eq(a, b) == (name == "eq")
    else:
        least_gap = int(name == "lt")
        if facts.le(a + least_gap, b) or facts.lt(b, a + least_gap):
            return facts.le(a + least_gap, b)
    return tracer.once(name, a, b)


def both(a: Operand, b: Operand) -> Operand:
    if isinstance(a, bool) or isinstance(b, bool):
        return False if a is False or b is False else b if a is True else a
    return current().once("and_", a, b)


def either(a: Operand, b: Operand) -> Operand:
    if isinstance(a, bool) or isinstance(b, bool):
        return True if a is True or b is True else b if a is False else a
    return current().once("or_", a, b)


def pick(condition: Operand, a: Index, b: Index) -> Index:
    if isinstance(condition, bool):
        return a if condition else b
    return current().once("select", condition, a, b).index


def index_of(value: Any, what: str) -> Index:
    """An integer scalar as a symbolic integer."""
    if isinstance(value, int | np.integer):
        return max(LEAST, min(int(value), MOST))
    if not isinstance(value, Shaped) or value.ndim or value.dtype.is_float:
        hint = "convert it with `int(...)`, or divide with `//`"
        if isinstance(value, Span):
            hint = "use the span's `.size`, `.start` or `.stop`"
        elif isinstance(value, tuple | list) or (isinstance(value, Shaped) and value.ndim):
            hint = "pass one int here"
        raise error("tile.not-an-integer", f"{what} must be an integer, but is {describe(value)}", hint)
    operand = (value.load() if isinstance(value, Tensor) else value).operand
    if not isinstance(operand, Value):
        return operand if isinstance(operand, Expr) else int(operand)
    tracer = current()
    if operand.dtype is u64:  # so that a huge one does not pass for a negative one
        return tracer.once("cast", tracer.once("minimum", operand, MOST), dtype=i64).index
    widened = tracer.once("cast", operand, dtype=i64)
    least, most = operand.dtype.limits
    tracer.facts.define(widened.name, (int(least),), (int(most),))
    return widened.index


def constant_int(value: Any, what: str) -> int:
    index = index_of(value, what) if not isinstance(value, RunTime) or isinstance(value, Shaped) else None
    if not isinstance(index, int):
        raise not_constant(value, what)
    return index


def axis_of(value: Any, rank: int) -> int:
    axis = constant_int(value, "an axis")
    if not -rank <= axis < rank:
        hint = f"use an axis from {-rank} to {rank - 1}" if rank else "a scalar has no axes"
        raise error("tile.bad-axis", f"axis {axis} is out of range for {rank} {'axis' if rank == 1 else 'axes'}", hint)
    return axis % rank


def axes_of(value: Any, rank: int) -> tuple[int, ...]:
    """None for all of them, one axis, or several."""
    written = range(rank) if value is None else value if isinstance(value, tuple | list | range) else (value,)
    axes = tuple(axis_of(each, rank) for each in written)
    if len(set(axes)) < len(axes):
        raise error("tile.bad-axis", f"the axes {axes} repeat", "name each axis once")
    return axes


def is_written_one(value: Any) -> bool:
    return isinstance(value, int | np.integer) and not isinstance(value, Size) and int(value) == 1


def extent_of(value: Any) -> Index:
    """A length, checked not to be negative."""
    extent, tracer = over_parameters(index_of(value, "a size")), current()
    hint = "clamp it with `max(size, 0)`"
    if isinstance(extent, int) and extent < 0 and not tracer.conditions:
        raise error("tile.negative-size", f"the size {extent} is negative", hint)
    tracer.check(
        holds("le", 0, extent), extent, code="run.negative-size", message="the size {0} is negative", hint=hint
    )
    return max(extent, 0) if isinstance(extent, int) else extent


def shape_of(value: Any) -> tuple[Shape, tuple[bool, ...]]:
    """A shape as the user wrote it, and which of its axes may broadcast."""
    sizes = value if isinstance(value, tuple | list) else (value,)
    return tuple(map(extent_of, sizes)), tuple(map(is_written_one, sizes))


def over_parameters(index: Index) -> Index:
    """The same integer as an expression of dims and int parameters alone, if it is one, as annotations write it.

    Run-time checks rule out the wrapping and the division by zero that had made it opaque.
    """
    exact = _expanded(index)
    if exact == index or not is_over_parameters(exact):
        return index
    require_small(exact)
    for divisor in _divisors(index):
        message, hint = "a size is divided by {0}, which is not positive", "divide by a positive number"
        current().check(holds("lt", 0, divisor), divisor, code="run.negative-size", message=message, hint=hint)
    return exact


def is_over_parameters(index: Index) -> bool:
    return symbolic.names(index) <= {each.name for each in current().builder.parameters}


def require_small(exact: Index) -> None:
    """Check that the int parameters in a size can't make it wrap."""
    tracer = current()
    degree = max((len(monomial) for monomial, _ in symbolic.terms(exact)), default=1)
    scale = max((abs(coefficient) for _, coefficient in symbolic.terms(exact)), default=1)
    limit = min(LARGEST_SIZE, int((2**59 / scale) ** (1 / max(degree, 1))))
    for name in sorted(symbolic.names(exact) - tracer.intervals.sizes):
        given = symbolic.symbol(name)
        fits = both(holds("le", -limit, given), holds("le", given, limit))
        tracer.check(fits, given, code="run.overflow", message="{0} is too large to compute a size from")


def _expanded(index: Index, depth: int = 0) -> Index:
    recipes = current().recipes
    opaque = {name: recipes[name] for name in symbolic.names(index) if name in recipes and depth < 6}
    values = {name: _EXACT[op](_expanded(a, depth + 1), _expanded(b, depth + 1)) for name, (op, a, b) in opaque.items()}
    return symbolic.substitute(index, values)


def _divisors(index: Index) -> list[Index]:
    found: list[Index] = []
    for factor in index.factors if isinstance(index, Expr) else ():
        recipe = (factor.kind, factor.left, factor.right) if isinstance(factor, Call) else current().recipes.get(factor)
        if recipe:
            name, a, b = recipe
            found += [*_divisors(a), *_divisors(b), *([b] if name in ("floordiv", "mod") else [])]
    return found
