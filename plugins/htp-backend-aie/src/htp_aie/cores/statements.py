"""Stores, variables, reductions, and the other intrinsics that take a whole tile."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from htp_aie.cores.lowering import LOWERING, Lowering
from htp_aie.cores.storage import REINDEXING, Point, Storage
from htp_aie.mapping.streams import sides_of
from htp_passes.cloning import stem
from htp_passes.serial import argsort_by_ranks
from htp_tile.contracts import Handlers
from htp_tile.dtypes import f32
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Operand, Value, canonical
from htp_tile.portable.combining import COMBINERS, identity

HANDLERS, REWRITES = Handlers(LOWERING), Handlers("aie.tiles")
REWRITES.add("op.argsort")(argsort_by_ranks)


@HANDLERS.add(*REINDEXING, "op.load", "op.get", "op.gather", "op.full", "op.arange", "stream.argument")
@HANDLERS.add("op.bind", "op.breakpoint")
def _nothing(lowering: Lowering, op: Op, *args: Any, **attrs: Any) -> None:
    """A recipe, or a note for a debugger."""


@HANDLERS.add("op.check")
def _as_it_is(lowering: Lowering, op: Op, *args: Any, **attrs: Any) -> None:
    lowering.builder.statements.append(op)


@HANDLERS.add("op.empty")
def _empty(lowering: Lowering, op: Op, shape: Shape, **_: Any) -> None:
    lowering.elements.storages[op.result.name] = lowering.elements.allocate(op.result)


@HANDLERS.add("op.variable")
def _variable(lowering: Lowering, op: Op, shape: Shape, **_: Any) -> None:
    if not shape:
        lowering.builder.statements.append(op)
        return
    def_use, lengths = lowering.survey.def_use, None
    for user in (each for each in def_use.users[op.result.name] if isinstance(each, Op) and each.name == "op.set"):
        made = def_use.producer(user.args[1])
        if made and made.name == "op.matmul" and (sides := sides_of(made, lowering.survey, lowering.variant)):
            lengths = [*lowering.elements.lengths(shape[:-2]), sides.rows, sides.columns]
    lowering.elements.storages[op.result.name] = lowering.elements.allocate(op.result, lengths)


@HANDLERS.add("op.store", "op.set")
def _store(lowering: Lowering, op: Op, to: Value, x: Operand) -> None:
    builder, elements = lowering.builder, lowering.elements
    if op.name == "op.set" and not to.shape:
        builder.statements.append(op)
        return
    if lowering.survey.root_outside(to):
        lowering.send(op, to, x)
        return
    elements.reads = []
    with builder.block() as statements, elements.points(to.shape) as point:
        storage, where = elements.locate(to, point)
        at = elements.write(storage, where, elements.at(x, point))
    if all(memory != storage.memory or place == at for memory, place in elements.reads) or not to.shape:
        builder.statements += statements
        return
    staged = elements.allocate(to)  # an element would be read after it was replaced
    elements.fill(staged, x, to.shape)
    with elements.points(to.shape) as point:
        elements.write(*elements.locate(to, point), elements.read(staged, point))


@HANDLERS.add("op.scatter")
def _scatter(lowering: Lowering, op: Op, x: Value, index: tuple[Operand, ...], mask: Operand, value: Operand) -> None:
    builder, elements, written = lowering.builder, lowering.elements, lowering.survey.memory.writes(op)
    tiles = [each for each in (*index, mask, value) if isinstance(each, Value) and each.shape]
    kept: dict[str, Storage] = {}
    if any(written & lowering.survey.memory.reads(each) for each in elements.recipes.values()):
        for each in (each for each in tiles if each.name not in elements.storages):
            kept[each.name] = elements.allocate(each)
            elements.fill(kept[each.name], each, each.shape)

    def at(y: Operand, point: Point) -> Any:
        return elements.read(kept[str(y)], point) if str(y) in kept else elements.at(y, point)

    with elements.points(tiles[0].shape if tiles else ()) as point, builder.when(at(mask, point)):
        elements.write(*elements.locate(x, tuple(at(each, point) for each in index)), at(value, point))


@HANDLERS.add("op.concatenate")
def _concatenate(lowering: Lowering, op: Op, parts: tuple[Value, ...], *, axis: int) -> None:
    lowering.elements.storages[op.result.name] = storage = lowering.elements.allocate(op.result)
    for part in parts:
        lowering.elements.fill(storage, part, part.shape)
        storage = replace(storage, offset=storage.offset + part.shape[axis] * storage.layout[axis][1])


def _combined(lowering: Lowering, kind: str, total: Any, x: Any) -> Any:
    return canonical(lowering.builder.op(COMBINERS[kind], total, x))


def _widened(lowering: Lowering, x: Value, point: Any) -> Any:
    found = lowering.elements.at(x, point)
    return lowering.builder.cast(found, f32) if x.dtype.is_narrow else found


@HANDLERS.add("op.reduce", accepts=lambda op: op.attrs["kind"] in COMBINERS)
def _reduce(lowering: Lowering, op: Op, x: Value, *, kind: str, axis: int) -> None:
    builder, elements, shape = lowering.builder, lowering.elements, op.result.shape
    dtype = f32 if x.dtype.is_narrow else x.dtype
    storage = elements.allocate(op.result) if shape else None
    if storage and dtype is x.dtype and any(each != 1 for each in x.shape[axis + 1 :]):
        _reduce_rows(lowering, storage, x, kind, axis)
    else:
        with elements.points(shape) as point:
            total = builder.variable(builder.full(identity(kind, dtype), dtype), stem(op.result.name) or kind)
            with elements.points(x.shape[axis : axis + 1]) as at:
                found = _widened(lowering, x, (*point[:axis], *at, *point[axis:]))
                builder.set(total, _combined(lowering, kind, builder.get(total), found))
            result = canonical(builder.cast(builder.get(total), x.dtype))
            elements.write(storage, point, result) if storage else lowering.define(op, result)
    if storage:
        elements.storages[op.result.name] = storage


def _reduce_rows(lowering: Lowering, storage: Storage, x: Value, kind: str, axis: int) -> None:
    elements = lowering.elements
    elements.fill(storage, identity(kind, x.dtype), (*x.shape[:axis], *x.shape[axis + 1 :]))
    with elements.points(x.shape) as point:
        where = (*point[:axis], *point[axis + 1 :])
        elements.write(storage, where, _combined(lowering, kind, elements.read(storage, where), elements.at(x, point)))


@HANDLERS.add("op.accumulate")
def _accumulate(lowering: Lowering, op: Op, x: Value, *, kind: str, axis: int) -> None:
    builder, elements, dtype = lowering.builder, lowering.elements, f32 if x.dtype.is_narrow else x.dtype
    storage = elements.allocate(op.result)
    with elements.points((*x.shape[:axis], *x.shape[axis + 1 :])) as line:
        total = builder.variable(builder.full(identity(kind, dtype), dtype), "total")
        with builder.range(0, x.shape[axis]) as at, elements.scope():
            point = (*line[:axis], at, *line[axis:])
            builder.set(total, found := _combined(lowering, kind, builder.get(total), _widened(lowering, x, point)))
            elements.write(storage, point, builder.cast(found, x.dtype) if x.dtype.is_narrow else found)
    elements.storages[op.result.name] = storage
