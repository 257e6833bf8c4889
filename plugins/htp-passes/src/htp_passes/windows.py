"""Recognises a gather that is a window on a tensor: evenly spaced positions, with a fill beyond the edges."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from htp_passes.storage import is_tile
from htp_tile.dtypes import i64
from htp_tile.normal.analyses import DefUse
from htp_tile.normal.statements import Op
from htp_tile.normal.types import whole
from htp_tile.normal.values import Operand, is_tensor
from htp_tile.symbolic import Expr, Index


class Line(NamedTuple):
    """Positions from `start` by `step` along one axis of a tile. With no axis, they are all `start`."""

    axis: int | None
    start: Index
    step: int = 0


def window_of(def_use: DefUse, gather: Op) -> list[Line] | None:
    """A line for each axis of the tensor, if no two share an axis and the mask tests only the tensor's edges."""
    tensor, index, mask, fill = gather.args
    lines = [line for each in index if (line := _line(def_use, each))]
    axes = [line.axis for line in lines if line.axis is not None]
    if not is_tensor(tensor) or is_tile(fill) or len(lines) < len(index):
        return None
    edges = set[object]()
    for line, extent in zip(lines, tensor.shape, strict=True):
        edges |= {("op.ge", line, Line(None, 0)), ("op.le", Line(None, 0), line), ("op.lt", line, Line(None, extent))}
    return lines if len(set(axes)) == len(axes) and edges.issuperset(_tests(def_use, mask)) else None


def _tests(def_use: DefUse, mask: Operand) -> Iterator[object]:
    """What must all hold, each as an intrinsic's name and its operands' lines."""
    if mask is True:
        return
    op = def_use.producer(mask)
    if op is None or not (op.intrinsic.elementwise or op.name == "op.broadcast"):
        yield None
    elif op.name in ("op.and_", "op.broadcast"):
        for each in op.args[: 2 if op.name == "op.and_" else 1]:
            yield from _tests(def_use, each)
    else:
        yield op.name, *(_line(def_use, each) for each in op.args)


def _line(def_use: DefUse, positions: Operand) -> Line | None:
    if isinstance(positions, int | Expr):
        return Line(None, positions)
    op = def_use.producer(positions)
    if op is None or len(op.results) != 1 or op.result.dtype is not i64:
        return None
    if op.name == "op.arange":
        start, size, step = op.args
        return Line(None, start) if size == 1 else Line(0, start, step) if isinstance(step, int) else None
    if op.name in ("op.add", "op.sub", "op.mul"):
        left, right = (_line(def_use, each) for each in op.args)
        return _combined(op.name, left, right) if left and right else None
    if op.name not in ("op.broadcast", "op.slice") or (line := _line(def_use, op.args[0])) is None:
        return None
    if op.name == "op.broadcast" or line.axis is None:
        return line
    kept = [at for at, item in enumerate(op.args[1]) if item is not None]
    is_whole = tuple(op.args[1][at] for at in kept) == whole(op.args[0].shape)
    return line._replace(axis=kept[line.axis]) if is_whole else None


def _combined(name: str, left: Line, right: Line) -> Line | None:
    if left.axis is not None and right.axis is not None:
        return None
    line, other = (left, right) if right.axis is None else (right, left)
    if name == "op.mul":
        factor = other.start
        return Line(line.axis, line.start * factor, line.step * factor) if isinstance(factor, int) else None
    sign = 1 if name == "op.add" else -1
    return Line(line.axis, left.start + sign * right.start, left.step + sign * right.step)
