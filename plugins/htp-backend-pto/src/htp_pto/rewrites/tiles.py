"""Sorting, running totals, positions of extremes, and the products and narrow floats that no instruction takes."""

from __future__ import annotations

from typing import Any

from htp_passes.serial import argsort_by_ranks
from htp_passes.tiles import stretched
from htp_pto.isa.intrinsics import PRODUCTS
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, bool_, f32, i32, i64
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape, whole
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index

HANDLERS = Handlers("pto.tiles")


def suits_a_cube(op: Op) -> bool:
    """A vector core does better with one row or column, since it needs no task of its own."""
    is_thin = 1 in op.result.shape[-2:] and "instruction" not in op.attrs
    return PRODUCTS.get(op.args[0].dtype) is op.result.dtype and not is_thin


def _positions(builder: Builder, axis: int, shape: Shape) -> Value:
    """An axis is shorter than 2**31."""
    count = builder.cast(builder.op("arange", 0, shape[axis], 1), i32)
    index = tuple(each if at == axis else None for at, each in enumerate(whole(shape)))
    return builder.op("broadcast", builder.op("slice", count, index), shape)


def _widened(builder: Builder, x: Value) -> Value:
    return builder.cast(x, f32) if x.dtype.is_narrow or x.dtype is bool_ else x


@HANDLERS.add("op.matmul")
def _sum_of_products(builder: Builder, a: Value, b: Value, addend: Any = None, *, dtype: DType, **_: Any) -> Value:
    a, b, axis = builder.cast(a, dtype), builder.cast(b, dtype), len(a.shape) - 1
    shape = (*a.shape, b.shape[-1])
    terms = stretched(builder, a, axis + 1, shape) * stretched(builder, b, axis - 1, shape)
    total = builder.op("reduce", terms, kind="sum", axis=axis)
    return total if addend is None else total + addend


@HANDLERS.add("op.reduce", accepts=lambda op: op.attrs["kind"].startswith("arg"))
def _position_of_extreme(builder: Builder, x: Value, *, kind: str, axis: int) -> Value:
    x = _widened(builder, x)
    extreme = builder.op("reduce", x, kind=kind.removeprefix("arg"), axis=axis)
    beaten = builder.op("lt" if kind == "argmax" else "gt", x, stretched(builder, extreme, axis, x.shape))
    if x.dtype.is_float:
        has_nan = stretched(builder, builder.op("ne", extreme, extreme), axis, x.shape)
        beaten |= has_nan & builder.op("eq", x, x)
    found = builder.op("select", beaten, i32.limits[1], _positions(builder, axis, x.shape))
    return builder.cast(builder.op("reduce", found, kind="min", axis=axis), i64)


@HANDLERS.add("op.reduce", accepts=lambda op: op.result.dtype.is_narrow)
def _reduce_narrow(builder: Builder, x: Value, **attrs: Any) -> Value:
    return builder.cast(builder.op("reduce", builder.cast(x, f32), **attrs), x.dtype)


@HANDLERS.add("op.select", accepts=lambda op: op.result.dtype.is_narrow)
def _select_narrow(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
    return builder.cast(builder.op("select", condition, builder.cast(a, f32), builder.cast(b, f32)), a.dtype)


@HANDLERS.add("op.accumulate")
def _accumulate(builder: Builder, x: Value, *, kind: str, axis: int) -> Value:
    """Each pass takes in what lies twice as far back as in the last."""
    wide, length = _widened(builder, x), x.shape[axis]
    totals = builder.op("empty", x.shape, dtype=wide.dtype, named="totals")
    builder.do("store", totals, wide)
    reach = builder.variable(1, "reach")

    def part(start: Index, size: Index) -> Value:
        index = list(whole(x.shape))
        index[axis] = start, size, 1
        return builder.op("slice", totals, tuple(index))

    with builder.loop() as loop:
        back = builder.get(reach).index
        with builder.when(builder.op("lt", back, length)):
            later, earlier = part(back, length - back), part(0, length - back)
            values = builder.op("load", earlier), builder.op("load", later)
            builder.do("store", later, builder.op("add" if kind == "sum" else "mul", *values))
        builder.set(reach, back * 2)
        loop.until = builder.op("ge", back * 2, length)
    return builder.cast(builder.op("load", totals), x.dtype)


HANDLERS.add("op.argsort")(argsort_by_ranks)
