"""Finds the gathers whose indices step evenly along each axis, as a convolution's windows do. Slices can read those."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from htp_passes.narrowing import Ranges
from htp_passes.storage import is_tile
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Op
from htp_tile.normal.types import whole
from htp_tile.normal.values import Value
from htp_tile.symbolic import Expr

Line = tuple[Any, dict[int, int]]  # the first element, and the step along each axis that has one


@dataclass
class Strided:
    """A slice follows the `main` axis of each line. Along the `single` ones, a kernel takes one place at a time."""

    lines: list[Line]
    main: list[int | None]
    single: set[int]

    def read(self, builder: Builder, source: Value, ranges: Ranges, mapped: Any) -> Value:
        items = []
        for (first, steps), main in zip(self.lines, self.main, strict=True):
            start = mapped(first) + sum(ranges[axis][0] * step for axis, step in steps.items())
            items.append(start if main is None else (start, ranges[main][1], ranges[main][2] * steps[main]))
        axes = [each for each in self.main if each is not None]
        view = builder.op("slice", source, tuple(items))
        if axes != sorted(axes):
            view = builder.op("transpose", view, axes=tuple(map(axes.index, sorted(axes))))
        shape = tuple(each[1] for each in ranges)
        view = builder.op("slice", view, tuple(x if at in axes else None for at, x in enumerate(whole(shape))))
        tile = builder.op("load", view)
        return tile if tile.shape == shape else builder.op("broadcast", tile, shape)


def strided(op: Op, producers: Mapping[Value, Op]) -> Strided | None:
    if op.name != "op.gather" or op.args[2] is not True or not is_tile(op.result):
        return None
    lines = [line for each in op.args[1] if (line := _line(each, producers, 0))]
    axes = [axis for _, steps in lines for axis in steps]
    if len(lines) < len(op.args[1]) or len(set(axes)) < len(axes):
        return None

    def length(axis: int) -> float:
        return n if isinstance(n := op.result.shape[axis], int) else float("inf")

    main = [max(steps, key=length, default=None) for _, steps in lines]
    return Strided(lines, main, set(axes).difference(main))


def counting_axis(gather: Op, axis: int, producers: Mapping[Value, Op]) -> int | None:
    """The axis of a gather's source whose index is the result's own along this axis, from end to end."""
    for at, index in enumerate(gather.args[1]):
        made = producers.get(index)
        line = _line(made.args[0] if made and made.name == "op.wrap_index" else index, producers, 0)
        if line == (0, {axis: 1}) and gather.args[0].shape[at] == gather.result.shape[axis]:
            return at
    return None


def _line(x: Any, producers: Mapping[Value, Op], depth: int) -> Line | None:
    if not is_tile(x):
        return (x, {}) if isinstance(x, int | Expr) else None
    op = producers.get(x)
    if op is None or depth > 16 or x.dtype.name != "i64":
        return None
    if op.name == "op.arange":
        return (op.args[0], {0: op.args[2]} if x.shape != (1,) else {}) if isinstance(op.args[2], int) else None
    if op.name not in ("op.add", "op.sub", "op.mul", "op.full", "op.broadcast", "op.slice", "op.reshape"):
        return None
    if (left := _line(op.args[0], producers, depth + 1)) is None or op.name in ("op.full", "op.broadcast"):
        return left
    if op.name in ("op.slice", "op.reshape"):  # only those that add or drop axes of length 1
        old, new = ([at for at, n in enumerate(each.shape) if n != 1] for each in (op.args[0], x))
        is_same = [op.args[0].shape[at] for at in old] == [x.shape[at] for at in new]
        is_forward = op.name == "op.reshape" or all(each[2] == 1 for each in op.args[1] if isinstance(each, tuple))
        return (left[0], {new[old.index(at)]: n for at, n in left[1].items()}) if is_same and is_forward else None
    if (right := _line(op.args[1], producers, depth + 1)) is None:
        return None
    if op.name == "op.mul":
        line, (by, steps) = (left, right) if left[1] else (right, left)
        return None if steps or not isinstance(by, int) else _combined((0, {}), line, by)
    return _combined(left, right, 1 if op.name == "op.add" else -1)


def _combined(left: Line, right: Line, times: int) -> Line:
    steps = {axis: left[1].get(axis, 0) + times * right[1].get(axis, 0) for axis in (*left[1], *right[1])}
    return left[0] + times * right[0], {axis: step for axis, step in steps.items() if step}
