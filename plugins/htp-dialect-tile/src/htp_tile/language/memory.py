"""Masked loads and stores, and atomics."""

from __future__ import annotations

from typing import Any

from htp_tile.language.primitives import frontend, primitive, takes_view


@takes_view
@primitive
def load(x: Any, index: Any, fill: Any = None) -> Any:
    """`x[index]`. With `fill`, that value stands wherever an index is negative or past the end; a slice
    must then lie inside its axis, so use `tl.arange` to reach outside.
    """
    return frontend.gathering.load(x, index, fill)


@takes_view
@primitive
def store(y: Any, index: Any, value: Any, where: Any = True) -> None:
    """`y[index] = value`, skipping the places where `where` is false, whose indices are not checked."""
    frontend.gathering.store(y, index, value, where)


@takes_view
@primitive
def atomic_add(y: Any, index: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """Add to `y[index]` atomically; repeated indices accumulate. `order` is "relaxed" or "acq_rel". Gives the old
    values.
    """
    return frontend.gathering.atomic("add", y, index, (value,), where, order)


@takes_view
@primitive
def atomic_max(y: Any, index: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """Raise `y[index]` to `value` atomically. Gives the old values."""
    return frontend.gathering.atomic("max", y, index, (value,), where, order)


@takes_view
@primitive
def atomic_min(y: Any, index: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """Lower `y[index]` to `value` atomically. Gives the old values."""
    return frontend.gathering.atomic("min", y, index, (value,), where, order)


@takes_view
@primitive
def atomic_and(y: Any, index: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """`y[index] &= value`, atomically. Gives the old values."""
    return frontend.gathering.atomic("and", y, index, (value,), where, order)


@takes_view
@primitive
def atomic_or(y: Any, index: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """`y[index] |= value`, atomically. Gives the old values."""
    return frontend.gathering.atomic("or", y, index, (value,), where, order)


@takes_view
@primitive
def atomic_xor(y: Any, index: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """`y[index] ^= value`, atomically. Gives the old values."""
    return frontend.gathering.atomic("xor", y, index, (value,), where, order)


@takes_view
@primitive
def atomic_xchg(y: Any, index: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """`y[index] = value`, atomically. Gives the old values."""
    return frontend.gathering.atomic("xchg", y, index, (value,), where, order)


@takes_view
@primitive
def atomic_cas(y: Any, index: Any, expected: Any, value: Any, where: Any = True, order: str = "relaxed") -> Any:
    """Write `value` atomically where `y[index]` has the bits of `expected`. Gives the old values."""
    return frontend.gathering.atomic("cas", y, index, (value, expected), where, order)
