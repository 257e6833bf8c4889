"""Stores, variables, new tensors, and the intrinsics that move a whole tile."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from htp_passes.cloning import stem
from htp_pto.vector.recipes import REINDEXING, origin
from htp_pto.vector.table import HANDLERS
from htp_pto.vector.values import in_register
from htp_pto.vector.window import Window
from htp_tile import symbolic
from htp_tile.dtypes import DType
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Operand, Value
from htp_tile.portable.shaping import NOT_A_VIEW
from htp_tile.strides import row_major

if TYPE_CHECKING:
    from htp_pto.vector.lowering import Lowering


@HANDLERS.add(*(set(REINDEXING) - {"op.get", "op.reshape"}), "op.full", "op.arange", "op.bind", "op.breakpoint")
def _nothing(lowering: Lowering, op: Op, *args: Any, **attrs: Any) -> None:
    """A recipe, or a note for a debugger."""


@HANDLERS.add("task.within")
def _within(lowering: Lowering, op: Op, *args: Any, **attrs: Any) -> None:
    lowering.builder.append(op)


@HANDLERS.add("op.check")
def _check(lowering: Lowering, op: Op, condition: Operand, *values: Operand, **attrs: Any) -> None:
    if (holds := lowering.recipes.scalar(condition)) is not True:
        lowering.builder.do("check", holds, *values, **attrs)


@HANDLERS.add("op.empty")
def _empty(lowering: Lowering, op: Op, shape: Shape, **_: Any) -> None:
    lowering.recipes.storages[op.result.name] = lowering.allocate(op.result)


@HANDLERS.add("op.variable")
def _variable(lowering: Lowering, op: Op, shape: Shape, *, dtype: DType, **_: Any) -> None:
    if shape:
        lowering.recipes.storages[op.result.name] = lowering.allocate(op.result)
    else:
        cell = lowering.builder.op("variable", (), dtype=in_register(dtype), named=stem(op.result.name))
        lowering.recipes.scalars[op.result.name] = cell


@HANDLERS.add("op.get")
def _get_scalar(lowering: Lowering, op: Op, variable: Value, *_: Any) -> None:
    lowering.define(op, lowering.builder.get(lowering.recipes.scalar(variable)))


@HANDLERS.add("op.store", "op.set")
def _store(lowering: Lowering, op: Op, to: Value, x: Operand) -> None:
    recipes = lowering.recipes
    if to.name in recipes.scalars:
        lowering.builder.set(recipes.scalar(to), recipes.scalar(x, to.dtype))
    else:
        lowering.copy(x, partial(_write, lowering, to), stem(to.name), to)


def _write(lowering: Lowering, to: Value, window: Window, place: Any, x: Any) -> None:
    lowering.recipes.write(window, to, place, x)


@HANDLERS.add("op.reshape")
def _reshape(lowering: Lowering, op: Op, x: Value, shape: Shape) -> None:
    if not shape:
        lowering.define(op, lowering.recipes.at(Window(lowering.builder), x, origin(len(getattr(x, "shape", ())))))
        return
    storage = lowering.spill(x.dtype, x.shape)
    lowering.copy(x, storage.write)
    lowering.recipes.storages[op.result.name] = replace(storage, strides=row_major(shape))


@HANDLERS.add("op.concatenate")
def _concatenate(lowering: Lowering, op: Op, parts: tuple[Value, ...], *, axis: int) -> None:
    lowering.recipes.storages[op.result.name] = storage = lowering.spill(op.result.dtype, op.result.shape)
    for part in parts:
        lowering.copy(part, storage.write)
        storage = replace(storage, offset=storage.offset + part.shape[axis] * storage.strides[axis])


@HANDLERS.add("op.split_axis")
def _split_axis(lowering: Lowering, op: Op, x: Value, sizes: Shape, *, axis: int) -> None:
    old = lowering.strided(x)
    strides = (*old.strides[:axis], *(each * old.strides[axis] for each in row_major(sizes)), *old.strides[axis + 1 :])
    lowering.recipes.storages[op.result.name] = replace(old, strides=strides)


@HANDLERS.add("op.merge_axes")
def _merge_axes(lowering: Lowering, op: Op, x: Value, *, first: int, count: int) -> None:
    builder, old, end = lowering.builder, lowering.strided(x), first + count
    long = [axis for axis in range(first, end) if x.shape[axis] != 1] or [first]
    step = old.strides[long[-1]]
    for axis in long:
        wanted = step * symbolic.product(x.shape[axis + 1 : end])
        if old.strides[axis] != wanted:
            is_unused = builder.op("le", x.shape[axis], 1) | builder.op("eq", symbolic.product(x.shape), 0)
            builder.do("check", is_unused | builder.op("eq", old.strides[axis], wanted), **NOT_A_VIEW)
    lowering.recipes.storages[op.result.name] = replace(old, strides=(*old.strides[:first], step, *old.strides[end:]))
