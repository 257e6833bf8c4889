"""How each portable intrinsic that is not elementwise becomes a recipe, a view or a loop."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from htp_passes.vector import LOWERING, atomics, matmul, reductions, scans, sorting
from htp_passes.vector.combining import combiner
from htp_passes.vector.joining import joined
from htp_passes.vector.lanes import Point, Step
from htp_passes.vector.lowering import Lowering
from htp_passes.vector.panels import Panelled, WordPanelled, multiply_panels
from htp_passes.vector.tiles import Counting, Deferred, Gathered, Stored, Tile, Uniform
from htp_passes.vector.unpacking import unpack_bits
from htp_passes.vector.variables import declare
from htp_passes.vector.views import View, inner_axis
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, bool_, i64
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape, TensorType
from htp_tile.normal.values import Callee, Operand, Value, canonical, type_of
from htp_tile.portable.combining import COMBINERS
from htp_tile.portable.shaping import NOT_A_VIEW
from htp_tile.portable.storage import WRONG_STRIDE
from htp_tile.strides import Known, new_strides, row_major
from htp_tile.symbolic import Index, maximum, product

HANDLERS = Handlers(LOWERING)


def _source(lowering: Lowering, x: Operand) -> Any:
    """A tensor's View, or a tile's Tile."""
    if isinstance(x, Value) and isinstance(x.type, TensorType):
        return lowering.views[x.name]
    return lowering.typed(lowering.tile(x, type_of(x).dtype))


@HANDLERS.add("op.full")
def _full(lowering: Lowering, op: Op, value: Operand, shape: Shape, *, dtype: DType) -> Tile | None:
    if not shape and not dtype.is_narrow:
        lowering.keep(op, value, shape)
        return None
    return lowering.typed(lowering.tile(value, dtype)).broadcast(shape)


@HANDLERS.add("op.arange")
def _arange(lowering: Lowering, op: Op, start: Index, size: Index, step: Index) -> Tile:
    return Counting(start, size, step)


@HANDLERS.add("op.broadcast")
def _broadcast(lowering: Lowering, op: Op, x: Operand, shape: Shape) -> Any:
    return _source(lowering, x).broadcast(shape)


@HANDLERS.add("op.slice")
def _slice(lowering: Lowering, op: Op, x: Operand, index: tuple[Any, ...]) -> Any:
    return _source(lowering, x).sliced(index)


@HANDLERS.add("op.transpose")
def _transpose(lowering: Lowering, op: Op, x: Operand, *, axes: tuple[int, ...]) -> Any:
    source = _source(lowering, x)
    long_axes = [axis for axis in axes if source.shape[axis] != 1]
    if isinstance(source, Tile) and not isinstance(source, Uniform) and long_axes and long_axes[-1] != max(long_axes):
        source = Stored(lowering.nests.in_memory(source))  # computed along its own inner axis, and turned afterwards
    return source.transposed(axes)


@HANDLERS.add("op.reshape")
def _reshape(lowering: Lowering, op: Op, x: Operand, shape: Shape) -> Tile:
    tile: Tile = _source(lowering, x)
    if [size for size in tile.shape if size != 1] == [size for size in shape if size != 1]:
        squeezed = tile.sliced([0 if size == 1 else (0, size, 1) for size in tile.shape])
        return squeezed.sliced([None if size == 1 else (0, size, 1) for size in shape])
    if isinstance(tile, Stored) and tile.view.strides == row_major(tile.shape):
        dense = tile.view
    else:
        lowering.nests.write(dense := lowering.nests.scratch(tile.dtype, tile.shape, padded=False), tile)
    return Stored(dense.reshaped(shape, row_major(shape)))


@HANDLERS.add("op.merge_axes")
def _merge_axes(lowering: Lowering, op: Op, x: Value, *, first: int, count: int) -> View:
    builder, view, last = lowering.builder, lowering.views[x.name], first + count - 1
    size, stride = view.shape[last], view.strides[last]
    is_empty = builder.op("eq", product(view.shape), 0)
    for outer_size, outer_stride in list(zip(view.shape, view.strides, strict=True))[first:last][::-1]:
        is_first = builder.op("eq", size, 1)
        continues = is_first | builder.op("eq", outer_size, 1) | builder.op("eq", outer_stride, stride * size)
        builder.do("check", continues | is_empty, **NOT_A_VIEW)
        size, stride = size * outer_size, builder.op("select", is_first, outer_stride, stride, named="step").index
    merged = view.reshaped(lowering.mapped(op.result.shape), (*view.strides[:first], stride, *view.strides[last + 1 :]))
    return replace(merged, likely_unit=str(stride)) if view.runs_along(last) else merged


@HANDLERS.add("op.split_axis")
def _split_axis(lowering: Lowering, op: Op, x: Value, sizes: Shape, *, axis: int) -> View:
    view = lowering.views[x.name]
    inner = [each * view.strides[axis] for each in row_major(sizes)]
    return view.reshaped(lowering.mapped(op.result.shape), (*view.strides[:axis], *inner, *view.strides[axis + 1 :]))


@HANDLERS.add("op.concatenate")
def _concatenate(lowering: Lowering, op: Op, parts: tuple[Value, ...], *, axis: int) -> Tile:
    tiles = [lowering.tiles[part.name] for part in parts]

    def fill(destination: View) -> None:
        start: Index = 0
        for tile in tiles:
            lowering.nests.write(destination.narrowed(axis, (start, tile.shape[axis], 1)), tile)
            start += tile.shape[axis]

    return Deferred(fill, op.result.dtype, lowering.mapped(op.result.shape), tiles)


@HANDLERS.add("op.empty")
def _empty(
    lowering: Lowering,
    op: Op,
    shape: Shape,
    *,
    dtype: DType,
    order: Any = None,
    strides: Known | None = None,
    **hints: Any,
) -> View:
    name, def_use = op.result.name, lowering.plan.def_use
    steps, room = new_strides(shape, order, strides)
    if name not in def_use.returned:
        slot = lowering.nests.new_slot(lowering.slots_holding(name) if any(def_use.loops_around(op)) else ())
        if "shares" in hints:
            slot = lowering.nests.module.shared_slots.setdefault(hints["shares"], slot)
        buffer = lowering.nests.scratch(dtype, (maximum(room, 0),) if strides else shape, padded=False, slot=slot)
        return replace(buffer.reshaped(shape, steps), roots=frozenset([name]), is_scratch=False, slot=slot)
    lowering.keep(op, shape)
    return replace(lowering.tensor_view(op.result, lowering.mapped(op.result), steps), likely_unit=None)


@HANDLERS.add("op.with_strides")
def _with_strides(lowering: Lowering, op: Op, x: Value, *, strides: Known) -> View:
    builder, view = lowering.builder, lowering.views[x.name]
    for axis, (size, actual, wanted) in enumerate(zip(view.shape, view.strides, strides, strict=True)):
        if wanted is not None and actual != wanted:
            is_unused = builder.op("le", size, 1) | builder.op("eq", product(view.shape), 0)
            builder.do("check", is_unused | builder.op("eq", actual, wanted), axis, actual, wanted, **WRONG_STRIDE)
    steps = [actual if wanted is None else wanted for actual, wanted in zip(view.strides, strides, strict=True)]
    return replace(view, strides=tuple(steps), likely_unit=None if 1 in strides else view.likely_unit)


@HANDLERS.add("op.load_panels")
def _load_panels(
    lowering: Lowering, op: Op, x: Value, start: Index, size: Index, *rows: Any, bits: int = 0, dtype: Any = None
) -> Tile:
    if bits:
        return WordPanelled(lowering.nests, lowering.views[x.name], start, size, dtype, (rows[0], rows[1]), bits, dtype)
    return Panelled(lowering.nests, lowering.views[x.name], start, size, x.dtype)


@HANDLERS.add("op.unpack_bits")
def _unpack_bits(lowering: Lowering, op: Op, x: Value, *, bits: int, dtype: DType) -> Tile:
    return Stored(unpack_bits(lowering.nests, lowering.tiles[x.name], bits, dtype))


@HANDLERS.add("op.load")
def _load(lowering: Lowering, op: Op, x: Value) -> Tile:
    return Stored(lowering.views[x.name])


@HANDLERS.add("op.store")
def _store(lowering: Lowering, op: Op, x: Value, value: Operand) -> None:
    destination = lowering.views[x.name]
    lowering.nests.write(destination, *lowering.apart_from(destination, lowering.tile(value, x.dtype), may_align=True))


def _pointwise(lowering: Lowering, index: Sequence[Operand], mask: Operand) -> list[Tile]:
    return [lowering.tile(mask, bool_), *(lowering.tile(each, i64) for each in index)]


@HANDLERS.add("op.gather")
def _gather(lowering: Lowering, op: Op, x: Operand, index: tuple[Operand, ...], mask: Operand, fill: Operand) -> Tile:
    source = _source(lowering, x)
    view = source if isinstance(source, View) else lowering.nests.in_memory(source)
    condition, *indices = _pointwise(lowering, index, mask)
    return Gathered(
        Stored(view), lowering.mapped(op.result.shape), indices, condition, lowering.tile(fill, op.result.dtype)
    )


@HANDLERS.add("op.scatter")
def _scatter(lowering: Lowering, op: Op, x: Value, index: tuple[Operand, ...], mask: Operand, value: Operand) -> None:
    view = replace(lowering.views[x.name], bulk=0)
    tiles = lowering.apart_from(view, lowering.tile(value, x.dtype), *_pointwise(lowering, index, mask))

    def visit(step: Step, point: Point) -> None:
        lanes, condition, *where = (tile.at(step, point if tile.shape else ()) for tile in tiles)
        step.write(view, where, lanes, condition)

    lowering.nests.sweep(max((tile.shape for tile in tiles), key=len), lowering.nests.widths(*tiles), visit)


@HANDLERS.add("op.atomic")
def _atomic(
    lowering: Lowering, op: Op, x: Value, index: Any, mask: Operand, *values: Operand, kind: str, order: str = "relaxed"
) -> Tile:
    builder, nests, view = lowering.builder, lowering.nests, lowering.views[x.name]
    tiles = lowering.apart_from(view, *(lowering.tile(v, x.dtype) for v in values), *_pointwise(lowering, index, mask))
    dtype, is_used = tiles[0].dtype, bool(lowering.plan.def_use.users[op.result.name])
    olds = nests.scratch(dtype, lowering.mapped(op.result.shape))

    def visit(step: Step, point: Point) -> None:
        lanes: list[Any] = [tile.at(step, point if tile.shape else ()) for tile in tiles]
        operands, (condition, *where) = (
            [step.vector(each, dtype) for each in lanes[: len(values)]],
            lanes[len(values) :],
        )

        def note(old: Operand) -> None:
            if is_used:
                step.write(olds, point, old)

        builder.choose(
            condition,
            lambda: note(atomics.update(builder, view.pointer, view.at(where), operands, kind, order)),
            lambda: note(0),
        )

    nests.sweep(olds.shape, None, visit)
    return Stored(olds)


@HANDLERS.add("op.reduce", accepts=lambda op: op.attrs["kind"] in COMBINERS)
def _reduce(lowering: Lowering, op: Op, x: Value, *, kind: str, axis: int) -> Tile:
    tile = lowering.tiles[x.name]
    copy = lowering.buffer_for(x.name) if x.name in lowering.awaiting_reduction else None
    result = reductions.reduce_tile(lowering.nests, tile, kind, axis, copy)
    if copy is not None:
        lowering.now_stored(x.name, copy)
    for part, _ in tile.parts():
        if isinstance(part, Stored) and not part.view.is_scratch and axis == inner_axis(part.shape):
            _fetch_next_tile(part, axis)
    return result


def _fetch_next_tile(rows: Stored, axis: int) -> None:
    """A second pass over rows finds them in the cache, which leaves the memory free to bring the rows after them."""
    if (outer := inner_axis(rows.shape[:axis])) is not None:
        rows.ahead = rows.shape[outer] * rows.view.strides[outer]


@HANDLERS.add("op.accumulate")
def _accumulate(lowering: Lowering, op: Op, x: Value, *, kind: str, axis: int) -> Tile:
    tile = lowering.tiles[x.name]
    return Deferred(
        lambda into: scans.accumulate(lowering.nests, into, tile, kind, axis), tile.dtype, tile.shape, [tile]
    )


@HANDLERS.add("op.scan", "op.fold")
def _scan(lowering: Lowering, op: Op, combine: Callee, xs: tuple[Value, ...], *rest: Any, axis: int) -> list[Tile]:
    tiles = [lowering.tiles[x.name] for x in xs]
    results = [lowering.nests.scratch(tile.dtype, lowering.mapped(op.results[0].shape)) for tile in tiles]
    initial = None
    if op.name == "op.fold":
        initial = [
            lowering.tile(start, x.dtype).at(Step(lowering.builder), ()) for start, x in zip(rest[0], xs, strict=True)
        ]
    scans.scan(lowering.nests, results, tiles, axis, *combiner(lowering, combine, rest[-1]), initial)
    return [Stored(each) for each in results]


@HANDLERS.add("op.argsort")
def _argsort(lowering: Lowering, op: Op, x: Value, *, axis: int, descending: bool = False) -> Tile:
    tile = lowering.tiles[x.name]
    return Deferred(lambda into: sorting.argsort(lowering.nests, into, tile, axis, descending), i64, tile.shape, [tile])


@HANDLERS.add("op.matmul")
def _matmul(lowering: Lowering, op: Op, *operands: Value, dtype: DType, precision: str = "exact") -> Tile:
    nests, (a, b, *addends) = lowering.nests, (lowering.tiles[each.name] for each in operands)
    addend = next((each for each in addends if not getattr(each, "is_zero", False)), None)

    def fill(destination: View) -> None:
        left, right = nests.in_memory(a), b if isinstance(b, Panelled) else nests.in_memory(b)
        if addend is not None:
            nests.write(replace(destination, bulk=0) if destination.bulk != 0 else destination, addend)
        if isinstance(right, Panelled):
            multiply_panels(nests, destination, left, right, addend is not None)
        else:
            with joined(lowering, op, left, right) as matrices:
                matmul.multiply(nests, destination, *matrices, addend is not None)

    return Deferred(fill, dtype, lowering.mapped(op.result.shape), [a, b], addend)


@HANDLERS.add("op.variable")
def _variable(lowering: Lowering, op: Op, shape: Any, *, dtype: DType, tensor: bool = False) -> None:
    lowering.variables[op.result.name] = declare(lowering, op, shape)


@HANDLERS.add("op.get")
def _get(lowering: Lowering, op: Op, variable: Value, *_: Any, **__: Any) -> Any:
    return lowering.variables[op.args[0].name].get(op)


@HANDLERS.add("op.set")
def _set(lowering: Lowering, op: Op, variable: Value, value: Operand) -> None:
    lowering.variables[op.args[0].name].set(op, value)


@HANDLERS.add("op.check")
def _check(lowering: Lowering, op: Op, *args: Operand, **_: str) -> None:
    lowering.keep(op, *args)


@HANDLERS.add("op.print")
def _print(lowering: Lowering, op: Op, *items: Any, **attrs: str) -> None:
    def in_memory(item: Any, written: Any) -> tuple[Any, ...]:
        dtype = type_of(written).dtype
        tile = lowering.tile(item, dtype)
        lowering.nests.write(buffer := lowering.nests.scratch(dtype, tile.shape), tile)
        return buffer.pointer, buffer.shape, buffer.strides

    shown = [
        item if isinstance(item, str) else in_memory(item, written)
        for item, written in zip(items, op.args, strict=True)
    ]
    lowering.builder.do("vec.print", *canonical(shown), **attrs)


@HANDLERS.add("op.bind", "op.breakpoint")
def _for_debuggers(lowering: Lowering, op: Op, *_: Any, **__: Any) -> None:
    """Compiled code has no frame for a debugger to stop in."""
