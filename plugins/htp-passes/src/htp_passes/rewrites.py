"""Tile intrinsics in terms of simpler ones, for targets with no way of their own."""

from __future__ import annotations

from typing import Any

from htp_passes.tiles import reduced
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, i64
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Operand, Value
from htp_tile.portable.memory import OUT_OF_RANGE
from htp_tile.portable.storage import field_of
from htp_tile.symbolic import Index

REWRITES = Handlers()


def _stretched(builder: Builder, value: Value, present: list[int], like: Value) -> Value:
    """`value`, whose axes are the `present` ones of `like`, in the shape of `like`."""
    index = tuple((0, size, 1) if axis in present else None for axis, size in enumerate(like.shape))
    return builder.op("broadcast", builder.op("slice", value, index), like.shape) if present else value


@REWRITES.add("op.reduce", accepts=lambda op: op.attrs["kind"] in ("argmax", "argmin"))
def _position_of_extreme(builder: Builder, x: Value, *, kind: str, axis: int) -> Value:
    extreme = builder.op("reduce", x, kind=kind.removeprefix("arg"), axis=axis)
    found = builder.op("eq", x, _stretched(builder, extreme, [a for a in range(len(x.shape)) if a != axis], x))
    if x.dtype.is_float:
        found |= builder.op("ne", x, x)
    positions = _stretched(builder, builder.op("arange", 0, x.shape[axis], 1), [axis], x)
    return builder.op("reduce", builder.op("select", found, positions, x.shape[axis]), kind="min", axis=axis)


@REWRITES.add("op.load_panels")
def _load_panels(
    builder: Builder, x: Value, start: Index, size: Index, *span: Index, bits: int = 0, dtype: Any = None
) -> Value:
    top, height = span or (0, x.shape[1])
    like = builder.full(0, i64, (height, size))
    rows = _stretched(builder, builder.op("arange", top, height, 1), [0], like)
    columns = _stretched(builder, builder.op("arange", start, size, 1), [1], like)
    panels, within = (builder.op(name, columns, x.shape[2]) for name in ("floordiv", "mod"))
    if not bits:
        return builder.op("gather", x, (panels, rows, within), True, 0)
    words, fields = (builder.op(name, rows, 32 // bits) for name in ("floordiv", "mod"))
    return field_of(builder, builder.op("gather", x, (panels, words, within), True, 0), fields, bits, dtype)


@REWRITES.add("op.unpack_bits")
def _unpack_bits(builder: Builder, x: Value, *, bits: int, dtype: DType) -> Value:
    columns = builder.op("reshape", x, (*x.shape, 1))
    on_top = builder.op("concatenate", [columns << above for above in range(8 - bits, -1, -bits)], axis=len(x.shape))
    fields = builder.op("bitcast", on_top, dtype=dtype) >> 8 - bits
    return builder.op("reshape", fields, (*x.shape[:-1], x.shape[-1] * (8 // bits)))


@REWRITES.add("op.wrap_index")
def _wrap_index(builder: Builder, index: Any, size: Index, mask: Operand) -> Value:
    wrong = builder.op("lt", index, -size) | builder.op("ge", index, size)
    if mask is not True:
        wrong &= mask
    if wrong.shape:
        with builder.when(reduced(builder, "max", wrong)):
            culprit = reduced(builder, "max", builder.op("select", wrong, index, i64.limits[0]))
            builder.do("check", False, culprit, size, **OUT_OF_RANGE)
    else:
        builder.do("check", ~wrong, index, size, **OUT_OF_RANGE)
    wrapped = builder.op("select", builder.op("lt", index, 0), builder.op("add", index, size), index)
    return wrapped if wrapped.shape == wrong.shape else builder.op("broadcast", wrapped, wrong.shape)
