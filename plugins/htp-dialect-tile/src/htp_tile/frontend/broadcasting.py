"""Makes shapes agree: by stretching the axes that were written as 1, and by checks on the others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

import htp
from htp_tile.frontend import integers
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import Shaped, Tile, rearranged, spell
from htp_tile.normal.types import Shape, whole
from htp_tile.symbolic import Index

ShapedT = TypeVar("ShapedT", bound=Shaped)
_ONLY_WRITTEN_ONES = "only an axis written as `1`, `None` or `keepdims=True` broadcasts"


def mismatch(message: str, hint: str = _ONLY_WRITTEN_ONES) -> htp.Error:
    return error("tile.shape-mismatch", message, hint)


def require_equal(a: Index, b: Index, problem: str, hint: str = _ONLY_WRITTEN_ONES) -> None:
    """A compile error if two lengths can't be equal, and otherwise a check unless they must be."""
    if a == b:
        return
    equal = integers.holds("eq", a, b)
    if equal is False:
        raise mismatch(problem, hint)
    message = _escaped(problem) + ": one length is {0} and the other {1}"
    current().check(equal, a, b, code="run.shape-mismatch", message=message, hint=hint)


def _require_one(have: Index, wanted: Index, problem: str) -> None:
    """A slice such as `i : i + 1` is written to broadcast, but is empty past the end."""
    if (is_one := integers.holds("eq", have, 1)) is not False:
        message = _escaped(problem) + ": a slice that is to broadcast to length {1} has length {0}, not 1"
        hint = "keep a slice that is to broadcast inside its axis"
        current().check(is_one, have, wanted, code="run.shape-mismatch", message=message, hint=hint)


def _escaped(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def conform(value: ShapedT, shape: Shape, problem: str, hint: str = _ONLY_WRITTEN_ONES) -> ShapedT:
    """The same value, typed with a shape that it must have."""
    if value.extents == shape:
        return value
    if value.ndim != len(shape):
        raise mismatch(problem, "give both the same number of axes")
    for have, want in zip(value.extents, shape, strict=True):
        require_equal(have, want, problem, hint)
    conformed: ShapedT = rearranged(value, "slice", whole(shape), unit=value.unit)
    return conformed


def common_shape(shapes: Sequence[tuple[Shape, tuple[bool, ...]]]) -> tuple[Shape, tuple[bool, ...]]:
    """The shape that pairs of extents and unit flags broadcast to. `stretch` makes the checks."""
    rank = max((len(extents) for extents, _ in shapes), default=0)
    shape, unit = [], []
    for axis in range(-rank, 0):
        present = [(extents[axis], flags[axis]) for extents, flags in shapes if len(extents) >= -axis]
        fixed = [extent for extent, stretches in present if not stretches]
        choices = fixed or [extent for extent, _ in present]
        shape.append(next((extent for extent in choices if isinstance(extent, int)), choices[0]))
        unit.append(not fixed)
    return tuple(shape), tuple(unit)


def aligned(tile: Tile, shape: Shape, problem: str) -> Tile:
    """A tile of this rank, each of whose extents is 1 or the shape's own. A scalar stays one."""
    if not tile.ndim or tile.extents == shape:
        return tile
    extra = tile.ndim - len(shape)
    if extra > 0 and not all(tile.unit[:extra]):
        raise mismatch(problem, "reduce or index away the extra axes")
    index: list[Any] = [None] * -extra
    for axis, (have, stretches) in enumerate(zip(tile.extents, tile.unit, strict=True)):
        want = 1 if axis < extra or (stretches and have != shape[axis - extra]) else shape[axis - extra]
        if axis >= extra and want != shape[axis - extra]:
            _require_one(have, shape[axis - extra], problem)
        require_equal(have, want, problem)
        index.append(0 if axis < extra else (0, want, 1))
    if tuple(index) == whole(tile.extents):
        return tile
    return Tile(emit("slice", tile.operand, tuple(index)), ((True,) * -extra + tile.unit)[max(extra, 0) :])


def stretch(tile: Tile, shape: Shape, problem: str = "") -> Tile:
    """A tile of this shape. A scalar stays one."""
    if not tile.ndim or tile.extents == shape:
        return tile
    tile = aligned(tile, shape, problem or f"the shape {spell(tile.extents)} does not broadcast to {spell(shape)}")
    return tile if not tile.ndim or tile.extents == shape else Tile(emit("broadcast", tile.operand, shape))


def broadcast(tiles: Sequence[Tile]) -> tuple[list[Tile], tuple[bool, ...]]:
    """The tiles in one shape, and its unit flags."""
    shaped = [each for each in tiles if each.ndim]
    shape, unit = common_shape([(each.extents, each.unit) for each in shaped])
    if all(each.extents == shape for each in shaped):
        return list(tiles), unit
    problem = f"the shapes {' and '.join(spell(each.extents) for each in shaped)} do not match"
    return [stretch(each, shape, problem) for each in tiles], unit
