"""Counts a loop's iterations, and narrows a loop to some of them. An axis keeps its names, and its body."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Axis, Block, Loop
from htp_tile.symbolic import Index, cdiv, maximum, minimum


def count_of(axis: Axis) -> Index:
    assert axis.step is not None
    return maximum(cdiv(axis.stop - axis.start, axis.step), 0)


def some_turns(axis: Axis, first: Index, count: Index = 1) -> Axis:
    """Those of these iterations that exist, counting from 0."""
    assert axis.step is not None
    start = axis.start + first * axis.step
    return replace(axis, start=start, stop=minimum(axis.stop, start + count * axis.step))


def in_sequence(like: Loop, axes: Sequence[Axis], body: Block, names: Names) -> Block:
    """A nest of sequential loops, at the place of another loop."""
    for axis in reversed(axes):
        body = (Loop(names.next_id(), like.where, (axis,), body),)
    return body


def serialised(loop: Loop, names: Names) -> Block:
    """A parallel loop as sequential ones, without its hints."""
    return in_sequence(loop, [replace(axis, hints=()) for axis in loop.axes], loop.body, names)


def in_parallel(like: Loop, axes: Sequence[Axis], body: Block, names: Names) -> Block:
    return (Loop(names.next_id(), like.where, tuple(axes), body, parallel=True),) if axes else body
