"""Reductions, scans, sorting and the matrix product."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from htp_graph.exporting import shapes
from htp_graph.exporting.elementwise import scalar, suits_tosa, tosa_op, tosa_zero
from htp_graph.exporting.text import TensorText, element, scalar_of, tensor_type, tile_type, typed
from htp_mlir.printing.text import Ssa
from htp_tile import symbolic
from htp_tile.dtypes import DType, bool_, f32
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape
from htp_tile.portable.combining import COMBINERS, identity


def _converted(text: TensorText, x: Ssa, shape: Shape, source: DType, dtype: DType) -> Ssa:
    if source is dtype:
        return x
    return text.mapped(shape, [x], [element(dtype)], lambda a: [scalar(text, "cast", [a], source, dtype)])[0]


def _neutral(text: TensorText, kind: str, dtype: DType) -> Ssa:
    return text.constant(identity(kind.removeprefix("arg"), dtype), dtype)


def folded(
    text: TensorText, xs: Sequence[Ssa], initial: Sequence[Ssa], shape: Shape, axis: int, combine: Any
) -> list[Ssa]:
    """`combine` takes the totals so far, and then the elements."""
    loops, rest = range(len(shape)), (*shape[:axis], *shape[axis + 1 :])
    outputs = [(text.filled(each, rest), [n for n in loops if n != axis]) for each in initial]
    made = text.generic(len(shape), [(x, loops) for x in xs], outputs, lambda *a: combine(*a[len(xs) :], *a[: len(xs)]))
    return [text.cast(each, tile_type(rest, scalar_of(each))) for each in made]


def _precedes(text: TensorText, a: Ssa, b: Ssa, dtype: DType, test: str, nan: Ssa) -> Ssa:
    """`a` `test` `b`. Of a NaN and a number, it holds if the NaN is the operand `nan`."""
    made = scalar(text, test, [a, b], dtype, bool_)
    if not dtype.is_float:
        return made
    other = b if nan is a else a
    return text.op(
        "arith.ori", made, text.op("arith.andi", text.compare("uno", nan, nan), text.compare("ord", other, other))
    )


def reduce(text: TensorText, op: Op) -> Ssa:
    (source,), kind, axis = op.args, op.attrs["kind"], op.attrs["axis"]
    dtype = f32 if source.dtype.is_narrow else source.dtype
    x, start = _converted(text, text.tile(source), source.shape, source.dtype, dtype), _neutral(text, kind, dtype)
    if kind in COMBINERS:
        (made,) = folded(
            text, [x], [start], source.shape, axis, lambda a, b: [scalar(text, COMBINERS[kind], [a, b], dtype)]
        )
        return _converted(text, made, op.result.shape, dtype, source.dtype)

    def better(best: Ssa, at: Ssa, new: Ssa) -> list[Ssa]:
        wins = _precedes(text, new, best, dtype, "gt" if kind == "argmax" else "lt", new)
        return [text.select(wins, new, best), text.select(wins, text.loop_index(axis), at)]

    return folded(text, [x], [start, text.constant(0)], source.shape, axis, better)[1]


def scanned(text: TensorText, xs: Sequence[Ssa], shape: Shape, axis: int, combine: Callable[..., Any]) -> list[Ssa]:
    """In place, one slice after another."""
    rest, scalars = (*shape[:axis], *shape[axis + 1 :]), [scalar_of(each) for each in xs]

    def turn(at: Ssa, *state: Ssa) -> list[Ssa]:
        text.values[name := f"turn{at.name[1:]}'"] = at
        earlier, later = (
            [symbolic.symbol(name) + step if n == axis else (0, length, 1) for n, length in enumerate(shape)]
            for step in (0, 1)
        )
        made = text.mapped(
            rest, [shapes.sliced(text, x, index) for index in (earlier, later) for x in state], scalars, combine
        )
        return [shapes.inserted(text, x, part, later) for x, part in zip(state, made, strict=True)]

    return list(xs) if shape[axis] in (0, 1) else text.counted(text.index(shape[axis] - 1), xs, turn)


def accumulate(text: TensorText, op: Op) -> Ssa:
    (source,), name = op.args, COMBINERS[op.attrs["kind"]]
    dtype = f32 if source.dtype.is_narrow else source.dtype
    x = _converted(text, text.tile(source), source.shape, source.dtype, dtype)
    (made,) = scanned(text, [x], source.shape, op.attrs["axis"], lambda a, b: [scalar(text, name, [a, b], dtype)])
    return _converted(text, made, source.shape, dtype, source.dtype)


def argsort(text: TensorText, op: Op) -> Ssa:
    """These dialects have no sort. Each element's rank is the count of those that come before it."""
    (source,), axis = op.args, op.attrs["axis"]
    shape, x, zero = source.shape, text.tile(source), text.constant(0)
    rank, test = len(shape), "gt" if op.attrs.get("descending") else "lt"
    own, others = range(rank), [rank if n == axis else n for n in range(rank)]

    def count(mine: Ssa, other: Ssa, total: Ssa) -> list[Ssa]:
        is_before = _precedes(text, other, mine, source.dtype, test, mine)
        is_after = _precedes(text, mine, other, source.dtype, test, other)
        is_earlier = text.compare("slt", text.loop_index(rank), text.loop_index(axis))
        wins = text.select(is_after, text.constant(False, bool_), text.op("arith.ori", is_before, is_earlier))
        return [text.op("arith.addi", total, text.convert("arith.extui", wins, "i64"))]

    def find(place: Ssa, total: Ssa) -> list[Ssa]:
        is_here = text.compare("eq", place, text.loop_index(axis))
        return [text.op("arith.addi", total, text.select(is_here, text.loop_index(rank), zero))]

    (ranks,) = text.generic(rank + 1, [(x, own), (x, others)], [(text.filled(zero, shape), own)], count)
    return text.generic(rank + 1, [(ranks, others)], [(text.filled(zero, shape), own)], find)[0]


def matmul(text: TensorText, op: Op, tosa: bool) -> Ssa:
    sources, addend, dtype, shape = op.args[:2], op.args[2:], op.result.dtype, op.result.shape
    is_signed = sources[0].dtype.kind in ("int", "float")
    a, b = (text.tile(x) if is_signed else _converted(text, text.tile(x), x.shape, x.dtype, dtype) for x in sources)
    is_plain = sources[0].dtype is f32 and not any(addend) and all(suits_tosa(x.shape) for x in sources)
    if tosa and is_plain and len(shape) == 3 and dtype is f32:
        return tosa_op(text, "matmul", [a, b, *[tosa_zero(text, "f32")] * 2], tensor_type(shape, "f32"))
    out = text.tile(addend[0]) if any(addend) else text.filled(text.constant(0, dtype), shape)
    name = {2: "matmul", 3: "batch_matmul"}.get(len(shape))
    if name is None:
        loops = [f"d{n}" for n in range(len(shape) + 1)]
        *batch, m, n, k = loops
        maps = (
            f"affine_map<({', '.join(loops)}) -> ({', '.join([*batch, *each])})>" for each in ((m, k), (k, n), (m, n))
        )
        name = f"contract indexing_maps = [{', '.join(maps)}]"
    return text.emit(f"linalg.{name} ins({typed([a, b])}) outs({typed([out])}) -> {out.type}", out.type)
