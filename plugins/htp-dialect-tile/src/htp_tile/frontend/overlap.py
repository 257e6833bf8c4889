"""Whether the tensors that a kernel passes to another share elements."""

from __future__ import annotations

from typing import TypeAlias

from htp_tile.frontend.integers import both, holds
from htp_tile.frontend.operators import contains
from htp_tile.frontend.promotion import truth
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import Tensor, Tile
from htp_tile.normal.analyses import Memory
from htp_tile.normal.statements import Function
from htp_tile.normal.values import Operand
from htp_tile.symbolic import Index

_Positions: TypeAlias = tuple[Index, Index, Index]  # start, size and step


def _paired_axes(a: Tensor, b: Tensor) -> list[tuple[_Positions, _Positions]] | None:
    """What each takes of every axis, if both are subscripts of one tensor."""
    first, second = (Memory(Function("", (), each.steps)).region(each.operand) for each in (a, b))
    if first is None or second is None or first.root != second.root or None in (*first.ranges, *second.ranges):
        return None
    return [(x, y) for x, y in zip(first.ranges, second.ranges, strict=True) if x and y]


def overlap(a: Tensor, b: Tensor) -> bool | None:
    """Whether two tensors share elements, or None if that is not known."""
    if not a.roots & b.roots:
        return False
    pairs, facts = _paired_axes(a, b), current().facts
    if pairs is None:
        return None
    for (start, size, step), (other, other_size, other_step) in pairs:
        if size == 0 or other_size == 0:
            return False
        if isinstance(step, int) and isinstance(other_step, int) and step > 0 and other_step > 0:
            if facts.lt(start + (size - 1) * step, other) or facts.lt(other + (other_size - 1) * other_step, start):
                return False
            if step == other_step and isinstance(gap := start - other, int) and gap % step:
                return False
    return all(x[0] == y[0] for x, y in pairs) or None


def require_apart(a: Tensor, b: Tensor, message: str) -> None:
    """A compile error if two outputs must share elements, and a check if that depends on run-time bounds."""
    known, hint = overlap(a, b), "pass separate tensors, or separate parts of one"
    if known:
        raise error("tile.outputs-overlap", message, hint)
    if known is None and (pairs := _paired_axes(a, b)) is not None:
        shared: Operand = True
        for x, y in pairs:
            shared = both(shared, _meet(x, y))
        apart = not shared if isinstance(shared, bool) else emit("invert", shared)
        current().check(apart, code="run.outputs-overlap", message=message, hint=hint)


def _meet(a: _Positions, b: _Positions) -> Operand:
    (start, size, step), (other, other_size, other_step) = a, b
    if step == other_step == 1:
        facts = current().facts
        return holds("lt", facts.maximum(start, other), facts.minimum(start + size, other + other_size))
    distance, stride = Tile(emit("arange", start, size, step)) - Tile(other), Tile(other_step)
    count = distance // stride
    return truth(contains(True, (distance % stride == 0) & (count >= 0) & (count < Tile(other_size))))
