"""Intrinsics that make tiles, rearrange them, and read or write them by index."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from htp_graph.exporting import elementwise
from htp_graph.exporting.text import (
    TensorText,
    element,
    names,
    scalar_of,
    shape_of,
    tensor_type,
    tile_type,
    typed,
    types,
)
from htp_mlir.printing.text import Ssa
from htp_mlir.reading import Type
from htp_tile.dtypes import bool_, i64
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape, whole


def viewed(text: TensorText, op: Op, x: Ssa) -> Ssa:
    """A slice, a transpose or a reshape of `x`."""
    shape = op.result.shape
    if op.name == "op.slice":
        is_whole = tuple(each for each in op.args[1] if each is not None) == whole(shape_of(op.args[0]))
        return _regrouped(text, x, op.args[1], expand=True) if is_whole else sliced(text, x, op.args[1])
    return transposed(text, x, op.attrs["axes"], shape) if op.name == "op.transpose" else reshaped(text, x, shape)


def written_through(text: TensorText, op: Op, parent: Callable[[], Ssa], part: Ssa) -> Ssa:
    """What a view is of, once the view holds `part`."""
    if op.name == "op.slice":
        return inserted(text, parent(), part, op.args[1])
    if op.name == "op.transpose":
        axes = op.attrs["axes"]
        return transposed(text, part, [axes.index(at) for at in range(len(axes))], op.args[0].shape)
    return reshaped(text, part, op.args[0].shape)


def transposed(text: TensorText, x: Ssa, axes: Sequence[int], shape: Shape) -> Ssa:
    if list(axes) == sorted(axes):
        return x
    out = text.empty(shape, scalar_of(x))
    return text.emit(f"linalg.transpose ins({typed([x])}) outs({typed([out])}) permutation = {list(axes)}", out.type)


def reshaped(text: TensorText, x: Ssa, shape: Shape) -> Ssa:
    if not shape:
        return text.extract(x, [0] * _rank(x))
    if not _rank(x):
        return text.filled(x, shape)
    scalar = scalar_of(x)
    if _rank(x) > 1:
        flat = tensor_type([_count(Type.parse(x.type).shape or ())], scalar)
        x = text.emit(f"tensor.collapse_shape {x} {[list(range(_rank(x)))]} : {x.type} into {flat}", flat)
    x, type_ = text.cast(x, tensor_type([_count(shape)], scalar)), tensor_type(shape, scalar)
    if len(shape) == 1:
        return x
    how = f"{[list(range(len(shape)))]} output_shape [{text.positions(shape)}]"
    return text.emit(f"tensor.expand_shape {x} {how} : {x.type} into {type_}", type_)


def _count(shape: Sequence[Any]) -> int | None:
    return math.prod(shape) if all(isinstance(n, int) for n in shape) else None


def _rank(x: Ssa) -> int:
    return x.type.count("x")


def _kept(index: Sequence[Any]) -> Shape:
    return tuple(each[1] for each in index if isinstance(each, tuple))


def _regrouped(text: TensorText, x: Ssa, index: Sequence[Any], expand: bool) -> Ssa:
    """Adds or takes away the axes that are None in a slice's index."""
    items = [each for each in index if each is None or isinstance(each, tuple)]
    shape = tuple(1 if each is None else each[1] for each in items)
    if None not in items or not _kept(items):
        return x if None not in items else reshaped(text, x, shape if expand else ())
    firsts = [0, *[at for at, each in enumerate(items) if each][1:], len(items)]
    groups = [list(range(a, b)) for a, b in zip(firsts, firsts[1:], strict=False)]
    type_ = tensor_type(shape if expand else _kept(items), scalar_of(x))
    how = (
        f"expand_shape {x} {groups} output_shape [{text.positions(shape)}]"
        if expand
        else f"collapse_shape {x} {groups}"
    )
    return text.emit(f"tensor.{how} : {x.type} into {type_}", type_)


def _window(text: TensorText, index: Sequence[Any]) -> str:
    """Forwards. `_flipped` turns the axes whose steps are negative."""
    items = [each if isinstance(each, tuple) else (each, 1, 1) for each in index if each is not None]
    items = [(a + (n - 1) * by, n, -by) if isinstance(by, int) and by < 0 else (a, n, by) for a, n, by in items]
    items = [(0, 0, 1) if n == 0 else (a, n, by) for a, n, by in items]
    return " ".join(f"[{text.positions(each)}]" for each in zip(*items, strict=True))


def _flipped(text: TensorText, x: Ssa, index: Sequence[Any]) -> Ssa:
    backwards = [isinstance(each[2], int) and each[2] < 0 for each in index if isinstance(each, tuple)]
    if not any(backwards):
        return x
    shape = _kept(index)

    def at(axis: int) -> Ssa:
        return (
            text.op("arith.subi", text.index(shape[axis] - 1), text.loop_index(axis))
            if backwards[axis]
            else text.loop_index(axis)
        )

    return text.mapped(shape, [], [scalar_of(x)], lambda: [text.extract(x, [at(n) for n in range(len(shape))])])[0]


def _undropped(index: Sequence[Any]) -> list[Any]:
    """With None for each axis that an int drops. Upstream's lowering can abort on a slice that drops them itself."""
    return [each if isinstance(each, tuple) else None for each in index if each is not None]


def sliced(text: TensorText, x: Ssa, index: Sequence[Any]) -> Ssa:
    if _kept(index):
        type_ = tensor_type([each[1] if each else 1 for each in _undropped(index)], scalar_of(x))
        x = text.emit(f"tensor.extract_slice {x}{_window(text, index)} : {x.type} to {type_}", type_)
        x = _flipped(text, _regrouped(text, x, _undropped(index), expand=False), index)
    else:
        x = text.extract(x, [each for each in index if each is not None])
    return _regrouped(text, x, index, expand=True)


def inserted(text: TensorText, x: Ssa, part: Ssa, index: Sequence[Any]) -> Ssa:
    part = _flipped(text, _regrouped(text, part, index, expand=False), index)
    if not _kept(index):
        return _with_element(text, x, [each for each in index if each is not None], part)
    part = _regrouped(text, part, _undropped(index), expand=True)
    return text.emit(f"tensor.insert_slice {part} into {x}{_window(text, index)} : {part.type} into {x.type}", x.type)


def _with_element(text: TensorText, x: Ssa, at: Sequence[Any], value: Ssa) -> Ssa:
    if not at:
        return value
    return text.emit(f"tensor.insert {value} into {x}[{names([text.position(n) for n in at])}] : {x.type}", x.type)


def stretched(text: TensorText, x: Ssa, have: Shape, shape: Shape) -> Ssa:
    if have == shape or not have:
        return x if have == shape else text.filled(x, shape)
    axes = [None if n == 1 else at for at, n in enumerate(have)]
    return text.generic(
        len(shape), [(x, axes)], [(text.empty(shape, scalar_of(x)), range(len(shape)))], lambda a, _: [a]
    )[0]


def arange(text: TensorText, op: Op) -> Ssa:
    start, step = text.index(op.args[0]), text.index(op.args[2])
    return text.mapped(
        op.result.shape,
        [],
        ["i64"],
        lambda: [text.op("arith.addi", start, text.op("arith.muli", text.loop_index(0), step))],
    )[0]


def concatenate(text: TensorText, op: Op) -> Ssa:
    parts, type_ = [text.tile(each) for each in op.args[0]], tile_type(op.result.shape, element(op.result.dtype))
    return text.emit(f"tensor.concat dim({op.attrs['axis']}) {names(parts)} : ({types(parts)}) -> {type_}", type_)


def wrap_index(text: TensorText, op: Op) -> Ssa:
    length, zero = text.index(op.args[1]), text.constant(0)

    def wrapped(at: Ssa, mask: Ssa) -> list[Ssa]:
        at = text.select(text.compare("slt", at, zero), text.op("arith.addi", at, length), at)
        text.assert_(
            text.select(mask, text.compare("ult", at, length), text.constant(True, bool_)), "an index is out of range"
        )
        return [at]

    return text.mapped(op.result.shape, [text.tile(op.args[0], i64), text.tile(op.args[2], bool_)], ["i64"], wrapped)[0]


def gather(text: TensorText, op: Op, x: Ssa) -> Ssa:
    _, index, mask, fill = op.args

    def taken(wanted: Ssa, other: Ssa, *at: Ssa) -> list[Ssa]:
        if mask is True:
            return [text.extract(x, at)]
        return [text.either(wanted, other.type, lambda: text.extract(x, at), lambda: other)]

    operands = [text.tile(mask, bool_), text.tile(fill, op.result.dtype), *(text.tile(each, i64) for each in index)]
    return text.mapped(op.result.shape, operands, [element(op.result.dtype)], taken)[0]


def scattered(text: TensorText, x: Ssa, op: Op) -> Ssa:
    """One element after another, in row-major order, since the indices may repeat."""
    (index, mask, value), dtype, kind = op.args[1:4], op.args[0].dtype, op.attrs.get("kind", "set")
    shape = max((shape_of(each) for each in (*index, mask, value)), key=len)
    operands = [text.tile(mask, bool_), text.tile(value, dtype), *(text.tile(each, i64) for each in index)]
    combine = {"max": "maximum", "min": "minimum", "and": "and_", "or": "or_"}.get(kind, kind)

    def nest(point: list[Ssa], now: Ssa) -> Ssa:
        if len(point) < len(shape):
            return text.counted(text.index(shape[len(point)]), [now], lambda n, y: [nest([*point, n], y)])[0]
        wanted, new, *at = (text.extract(each, point) for each in operands)

        def write() -> Ssa:
            made = (
                new
                if kind in ("set", "xchg")
                else elementwise.scalar(text, combine, [text.extract(now, at), new], dtype)
            )
            return _with_element(text, now, at, made)

        return write() if mask is True else text.either(wanted, now.type, write, lambda: now)

    return nest([], x)
