"""Intrinsics for tensors whose strides are known, and for reading packed storage."""

from __future__ import annotations

from typing import Any

import numpy as np

import htp
from htp_tile.contracts import Effects
from htp_tile.dtypes import DType, as_dtype, i8, i32, u8
from htp_tile.normal.types import TensorType, TileType
from htp_tile.normal.values import Operand, Value
from htp_tile.portable.rules import OP, indices, require, tensor, tile
from htp_tile.strides import Known
from htp_tile.symbolic import Index

WRONG_STRIDE = {
    "code": "call.layout-mismatch",
    "message": "axis {0} of this tensor has the stride {1}, but is declared to have the stride {2}",
    "hint": "pass a tensor in the declared layout; strides count elements",
}


def _strides_rule(x: Operand, *, strides: Known) -> TensorType:
    require(len(strides) == len(tensor(x).shape), "it takes a stride, or None, for each axis")
    return tensor(x)


@OP.declare(_strides_rule, effects=Effects(aliases=(0,), observable=True), cost=0)
def with_strides(x: Any, *, strides: Known) -> Any:
    """The same tensor, known to have these strides; None is any. It fails if one that is ever stepped along differs."""
    for axis, (length, step, wanted) in enumerate(zip(x.shape, x.strides, strides, strict=True)):
        if x.size and length > 1 and wanted not in (None, step // x.itemsize):
            message = WRONG_STRIDE["message"].format(axis, step // x.itemsize, wanted)
            raise htp.Error(WRONG_STRIDE["code"], message, hint=WRONG_STRIDE["hint"])
    return x


def _panels_rule(x: Operand, start: Index, size: Index, *rows: Index, bits: int = 0, dtype: Any = None) -> TileType:
    shape = tensor(x).shape
    require(len(shape) == 3 and isinstance(shape[2], int), "its axes are panel, row and a constant number of columns")
    require(not bits or (tensor(x).dtype is i32 and len(rows) == 2), "with bits, it takes words and a range of rows")
    return TileType(dtype or tensor(x).dtype, (indices(*rows)[1] if bits else shape[1], indices(start, size)[1]))


@OP.declare(_panels_rule, effects=Effects(reads=(0,)), cost=0)
def load_panels(
    x: Any, start: int, size: int, top: int = 0, height: int = 0, *, bits: int = 0, dtype: Any = None
) -> Any:
    """`size` columns from `start` of the matrix that the panels `x[0], x[1], ...` make side by side.

    With `bits`, a word holds fields of `dtype` down a column, the first lowest, and it gives `height` rows from `top`.
    """
    panel, column = np.divmod(np.arange(start, start + size), x.shape[2])
    if not bits:
        return x[panel, :, column].T
    word, field = np.divmod(np.arange(top, top + height)[:, None], 32 // bits)
    on_top = x[panel, word, column] << (32 - bits - field * bits).astype(np.int32)
    values = (on_top if dtype is i8 else on_top.view(np.uint32)) >> 32 - bits
    return values.astype(f"u{dtype.itemsize}").view(dtype.dtype)


def field_of(builder: Any, words: Value, field: Operand, bits: int, dtype: DType) -> Value:
    """Builds the reading of each word's field with this number."""
    lowest = builder.cast(
        words >> builder.cast(builder.op("mul", field, bits), words.dtype), as_dtype(f"u{dtype.bits}")
    )
    spare = dtype.bits - bits
    value: Value = builder.op("bitcast", lowest << spare if spare else lowest, dtype=dtype)
    return value >> spare if spare else value


def _bits_rule(x: Operand, *, bits: int, dtype: DType) -> TileType:
    require(tile(x).dtype is u8 and tile(x).shape, "it takes a tile of u8")
    require(bits in (1, 2, 4) and dtype in (i8, u8), "it gives i8 or u8, from 1, 2 or 4 bits")
    return TileType(dtype, (*tile(x).shape[:-1], tile(x).shape[-1] * (8 // bits)))


@OP.declare(_bits_rule)
def unpack_bits(x: Any, *, bits: int, dtype: DType) -> Any:
    """Each byte as its fields of `bits` bits, lowest first, along the last axis. i8 extends their signs."""
    on_top = x[..., None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
    return (on_top.view(dtype.dtype) >> 8 - bits).reshape(*x.shape[:-1], x.shape[-1] * 8 // bits)
