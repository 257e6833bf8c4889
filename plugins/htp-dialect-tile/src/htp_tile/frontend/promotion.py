"""Which element type mixed operands take, and converting values to it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from htp_tile.dtypes import DType, bool_, f32, f64, find_dtype, i32, i64, integer, u32, u64
from htp_tile.frontend import integers
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import RunTime, Span, Tensor, Tile, describe, holds_run_time, result
from htp_tile.language.primitives import frontend
from htp_tile.normal.values import Operand, Value, is_literal

_KINDS = {"bool": 0, "int": 1, "uint": 1, "float": 2}
_LARGEST_TABLE = 1024


def dtype_of(written: Any) -> DType:
    """Python's `float` is f32 here, since nothing becomes f64 unasked."""
    found = f32 if written is float else None if isinstance(written, RunTime) else find_dtype(written)
    if found is None:
        hint = "use one such as `tl.f32`, a dtype variable, or `x.dtype`"
        raise error("tile.unknown-dtype", f"{describe(written)} is not an element type", hint)
    return found


def lift(value: Any) -> Tile:
    """Any number, tile or array as a tile. A tensor is loaded; a Python number stays a literal."""
    if isinstance(value, Tile):
        return value
    if isinstance(value, Tensor):
        return value.load()
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not value.ndim):
        dtype = dtype_of(value.dtype)
        return typed(Tile(float(value) if dtype.is_float else value.item(), weak=True), dtype)
    if isinstance(value, int | float):
        return Tile(value if isinstance(value, bool) else int(value) if isinstance(value, int) else value, weak=True)
    if isinstance(value, np.ndarray | tuple | list | range):
        return _table(value)
    hint = "use its `.index` for a tile of positions" if isinstance(value, Span) else "pass a number or a tile"
    raise error("tile.bad-operand", f"expected a number or a tile, but this is {describe(value)}", hint)


def _table(items: Any) -> Tile:
    count = items.size if isinstance(items, np.ndarray) else len(items)
    if count > _LARGEST_TABLE:
        message = f"a constant of {count} elements is too large to build into a kernel; the limit is {_LARGEST_TABLE}"
        raise error("tile.too-large", message, "pass it as a tensor parameter")
    if not count:
        shape, dtype = (items.shape, dtype_of(items.dtype)) if isinstance(items, np.ndarray) else ((0,), i64)
        return Tile(emit("full", literal(0, dtype), shape, dtype=dtype))
    stacked: Tile = frontend.shaping.stack(list(items), 0)
    return stacked


def meet(a: DType, b: DType) -> DType:
    """The promoted type of two element types."""
    if a is b:
        return a
    a, b = sorted((a, b), key=lambda each: (_KINDS[each.kind], each.bits))
    if a is bool_:
        return b
    if b.is_float:
        keeps_narrow = a.is_integer and a.bits < 16
        return b if keeps_narrow or not b.is_narrow else f32
    if a.kind == b.kind:
        return b
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    if unsigned is u64:
        message = f"no integer type holds both u64 and {signed}"
        raise error("tile.mixed-signedness", message, "convert one side with `.astype(tl.u64)` or `.astype(tl.i64)`")
    return integer(max(signed.bits, 2 * unsigned.bits))


def meet_weakly(a: tuple[DType, bool], b: tuple[DType, bool]) -> tuple[DType, bool]:
    """The same, for pairs of a type and whether it is weak."""
    if a[1] and b[1]:
        return max(a[0], b[0], key=lambda each: _KINDS[each.kind]), True
    if not a[1] and not b[1]:
        return meet(a[0], b[0]), False
    weak, strong = (a[0], b[0]) if a[1] else (b[0], a[0])
    return strong if _KINDS[weak.kind] <= _KINDS[strong.kind] else settled(weak, True), False


def promote(tiles: Iterable[Tile]) -> tuple[DType, bool]:
    return reduce(meet_weakly, sorted(((each.dtype, each.weak) for each in tiles), key=lambda pair: pair[1]))


def settled(dtype: DType, weak: bool) -> DType:
    """The element type that a value has once it is in a tile."""
    return f32 if weak and dtype is f64 else dtype


def summed(dtype: DType) -> DType:
    """The type in which elements are added up."""
    if dtype.is_float:
        return f32 if dtype.is_narrow else dtype
    return i32 if dtype.bits <= 32 and dtype is not u32 else dtype


def literal(number: Any, dtype: DType) -> Operand:
    """A Python number as a literal of this type."""
    least, most = dtype.limits
    if dtype.is_float:
        if abs(number) >= 2**1024:
            number = math.inf if number > 0 else -math.inf
        saturates = dtype.bits == 8 and not math.isnan(number)
        return float(max(least, min(number, most)) if saturates else number)
    if dtype is bool_:
        return bool(number)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(max(least, min(number, most)))
    if not least <= number <= most:
        message = f"the integer {number} is out of range for {dtype}, which holds {least} to {most}"
        raise error("tile.literal-out-of-range", message, "widen the other side with `.astype(...)`")
    return int(number)


def convert(tile: Tile, dtype: DType) -> Operand:
    """An operand of this type, or a literal that can take it."""
    operand = tile.operand
    if is_literal(operand) and (tile.weak or dtype.is_float):
        return literal(operand, dtype)
    if tile.dtype is dtype:
        return operand
    if dtype is i64 and not tile.ndim and tile.dtype.bits < 64 and not tile.dtype.is_float:
        return integers.index_of(tile, "this")
    return emit("cast", operand, dtype=dtype)


def typed(tile: Tile, dtype: DType | None = None) -> Tile:
    """The same value, no longer weak, and with a name unless it is an i64."""
    dtype = dtype or settled(tile.dtype, tile.weak)
    operand = convert(tile, dtype)
    if is_literal(operand) and dtype is not i64:
        operand = emit("full", operand, (), dtype=dtype)
    return Tile(operand, tile.unit)


def as_tile(value: Any) -> Tile:
    return typed(lift(value))


def astype(value: Any, written: Any) -> Tile:
    tile, dtype = lift(value), dtype_of(written)
    is_whole_scalar = dtype is i64 and not tile.ndim and not tile.dtype.is_float
    if is_literal(tile.operand) or is_whole_scalar or (tile.dtype is dtype and not dtype.is_narrow):
        return typed(tile, dtype)
    return result("cast", tile.operand, dtype=dtype, unit=tile.unit)


def storable(value: Any, dtype: DType) -> Tile:
    """A value in the type of the tensor that takes it; a literal stays one."""
    tile = lift(value)
    if tile.dtype.is_float and not dtype.is_float:
        message = f"{describe(value)} would be truncated to {dtype}"
        raise error("tile.float-to-int", message, f"say so with `.astype(tl.{dtype})`, or `int(...)` for a scalar")
    operand = convert(tile, dtype)
    return Tile(operand, tile.unit, weak=is_literal(operand))


def truth(value: Any) -> Operand:
    """What `bool(value)` gives: a Python bool, or a run-time one."""
    if not isinstance(value, RunTime):
        if isinstance(value, np.ndarray) and value.size != 1:
            raise error("tile.ambiguous-truth", "an array has no single truth value", "use `.any()` or `.all()`")
        return bool(len(value) if holds_run_time(value) and hasattr(value, "__len__") else value)
    tile = lift(value)
    if any(extent != 1 for extent in tile.extents):
        hint = "use `tl.where(condition, a, b)`, `&`, `|` and `~` on tiles, or reduce with `tl.any` or `tl.all`"
        raise error("tile.ambiguous-truth", f"{describe(value)} has no single truth value", hint)
    operand = emit("slice", tile.operand, (0,) * tile.ndim) if tile.ndim else tile.operand
    if tile.dtype is i64 and not isinstance(operand, Value):
        return integers.holds("ne", integers.index_of(tile, "this"), 0)
    if is_literal(operand):
        return bool(operand)
    return current().builder.cast(operand, bool_)


def weakened(operand: Operand) -> Any:
    """A bool, i64 or f64 scalar as a Python number would be."""
    return operand if is_literal(operand) else Tile(operand, weak=True)
