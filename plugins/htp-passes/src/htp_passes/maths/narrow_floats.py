"""f16, bf16 and f8 for targets that can only hold their bits: casts by integer arithmetic, and the rest in f32."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from htp_passes.maths.lanes import Format, at_most, bitcast, bits, cast, fma, op, select
from htp_passes.maths.rewrites import REWRITES
from htp_tile.dtypes import BUILT_IN, DType, bf16, f8e4m3, f8e5m2, f16, f32, f64, i32, integer, u16, u32
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Op
from htp_tile.normal.values import Value
from htp_tile.portable import OP
from htp_tile.portable.predicates import on, operand_dtype

_NARROW = (f16, bf16, f8e4m3, f8e5m2)
_F32 = Format(f32)


def _overflow_code(dtype: DType) -> int:
    """The first magnitude past the finite ones: infinity, or NaN for f8e4m3, which has no infinity."""
    return Format(dtype).bits_of(dtype.limits[1]) + 1


def _widen(x: Value) -> Value:
    if x.dtype is bf16:
        return bitcast(cast(bits(x), u32) << 16, f32)
    layout, width = Format(x.dtype), x.dtype.bits
    shift = _F32.mantissa - layout.mantissa
    extended = cast(bitcast(x, integer(width)), i32)
    code = extended & ((1 << (width - 1)) - 1)
    normal = (code << shift) + ((_F32.bias - layout.bias) << _F32.mantissa)
    # Read as normal, a subnormal v is (least_normal + v) / 2. Scaling an f32 subnormal instead would stall x86.
    subnormal = fma(bitcast(normal, f32), 2.0, -layout.least_normal)
    magnitude = select(code <= layout.mantissa_mask, bitcast(subnormal, i32), normal)
    magnitude = select(code >= _overflow_code(x.dtype), normal | _F32.exponent_mask, magnitude)
    return bitcast(magnitude | (extended & -(2**31)), f32)


def _drop_bits(pattern: Value, count: int, offset: int = 0) -> Value:
    """(pattern + offset) / 2**count, rounded to nearest even. The offset is a multiple of 2**(count + 1)."""
    return (pattern + ((pattern >> count) & 1) + (offset + (1 << (count - 1)) - 1)) >> count


def _narrow(x: Value, dtype: DType, saturate: bool) -> Value:
    if dtype is bf16:
        return bitcast(cast(select(op("ne", x, x), 0x7FC0, _drop_bits(bits(x), 16)), u16), bf16)
    layout, width = Format(dtype), dtype.bits
    shift, sign_bit = _F32.mantissa - layout.mantissa, 1 << (width - 1)
    rebias = (_F32.bias - layout.bias) << _F32.mantissa
    limit = dtype.limits[1] if saturate else _F32.value_of((_overflow_code(dtype) << shift) + rebias)
    magnitude = at_most(op("abs", x), limit)
    normal = _drop_bits(bits(magnitude), shift, 2**32 - rebias)
    rounder = layout.least_normal * 2.0**shift  # its last bit is worth the least subnormal
    code = select(magnitude < layout.least_normal, bits(magnitude + rounder) - _F32.bits_of(rounder), normal)
    code = select(op("ne", x, x), layout.bits_of(math.nan) & (sign_bit - 1), code)
    return bitcast(cast(code | ((bits(x) >> (32 - width)) & sign_bit), integer(width, signed=False)), dtype)


def _round_to_odd(x: Value) -> Value:
    """f64 to f32 with the last bit set if any were lost, so that rounding it again is the same as rounding x once."""
    near = cast(x, f32)
    back, pattern = cast(near, f64), bits(near)
    toward_zero = select(op("abs", back) > op("abs", x), pattern - 1, pattern)
    return bitcast(select(op("ne", back, x), toward_zero | 1, pattern), f32)


def _is_narrow_cast(statement: Op) -> bool:
    ends = operand_dtype(statement), statement.result.dtype
    return any(each in _NARROW for each in ends) and all(each in BUILT_IN.values() for each in ends)


@REWRITES.add("op.cast", accepts=_is_narrow_cast)
def narrow_cast(builder: Builder, x: Value, *, dtype: DType) -> Value:
    if x.dtype is f32:
        return _narrow(x, dtype, saturate=dtype.bits == 8)
    if dtype is f32:
        return _widen(x)
    # Only bf16 has the range for the integers that f32 must round.
    rounds_twice = x.dtype is f64 or (dtype is bf16 and x.dtype.bits >= 32)
    return cast(_round_to_odd(cast(x, f64)) if rounds_twice else cast(x, f32), dtype)


@REWRITES.add("op.select", accepts=on(*_NARROW))
def narrow_select(builder: Builder, condition: Value, a: Value, b: Value) -> Value:
    return bitcast(select(condition, bits(a), bits(b)), a.dtype)


def _through_f32(name: str, builder: Builder, *operands: Value, **attrs: Any) -> Value:
    dtype = operands[0].dtype
    result = builder.op(name, *(cast(each, f32) for each in operands), **attrs)
    if not result.dtype.is_float:
        return result
    # A cast to f8 saturates, and would lose the infinity in -x or maximum(x, y).
    return _narrow(result, dtype, saturate=False) if dtype.bits == 8 else cast(result, dtype)


for _name, _intrinsic in OP.intrinsics.items():
    if _intrinsic.elementwise and _name not in ("bitcast", "cast", "select"):
        REWRITES.add(f"op.{_name}", accepts=on(*_NARROW))(partial(_through_f32, _name))
