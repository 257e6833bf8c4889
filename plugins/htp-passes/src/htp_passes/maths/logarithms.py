"""log, log2 and log1p."""

from __future__ import annotations

import math

from htp_passes.maths.coefficients import LOG, LOG2
from htp_passes.maths.exponentials import LN2
from htp_passes.maths.lanes import Format, any_lane, bitcast, bits, cast, fma, horner, op, select
from htp_passes.maths.rewrites import REWRITES, grade
from htp_tile.dtypes import f32, i32
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.portable.predicates import on_floats


def _split_normal(x: Value) -> tuple[Value, Value]:
    layout = Format(x.dtype)
    start = layout.bits_of(math.sqrt(0.5))
    if x.dtype is f32:
        shifted = bitcast(x, i32) - start
        exponent = cast(shifted >> layout.mantissa, f32)
    else:  # AVX2 has neither the arithmetic shift nor the conversion in 64 bits
        shifted = bits(x) + (layout.bits_of(1.0) - start)
        rounded = bitcast((shifted >> layout.mantissa) | layout.bits_of(layout.rounder), x.dtype)
        exponent = rounded - (layout.rounder + layout.bias)
    return exponent, bitcast((shifted & layout.mantissa_mask) + start, x.dtype)


def split(builder: Builder, x: Value) -> tuple[Value, Value]:
    """e and m, with x = 2**e * m and m in [sqrt(1/2), sqrt(2)). If log(x) is not finite, then e is log(x)."""
    layout = Format(x.dtype)
    exponent, mantissa = map(builder.variable, _split_normal(x))
    least = layout.bits_of(layout.least_normal)
    with builder.when(any_lane(bits(x) - least >= layout.exponent_mask - least)):  # not positive and normal
        subnormal = x < layout.least_normal
        e, m = _split_normal(select(subnormal, x * 2.0**64, x))
        e = select(x < math.inf, select(subnormal, e - 64.0, e), x)
        builder.set(exponent, select(x < 0.0, math.nan, select(op("eq", x, 0.0), -math.inf, e)))
        builder.set(mantissa, m)
    return builder.get(exponent), builder.get(mantissa)


def _odd_series(u: Value, coefficients: list[float]) -> Value:
    square = u * u
    return fma(u * square, horner(square, coefficients), u)


@REWRITES.add("op.log", accepts=on_floats)
def log(builder: Builder, x: Value, precision: str = "exact") -> Value:
    e, m = split(builder, x)
    return fma(e, LN2, _odd_series((m - 1.0) / fma(m, 0.5, 0.5), LOG[grade(x.dtype, precision)]))


def log2_of_grade(builder: Builder, x: Value, chosen: str) -> Value:
    e, m = split(builder, x)
    return e + _odd_series((m - 1.0) / fma(m, LN2 / 2, LN2 / 2), LOG2[chosen])


@REWRITES.add("op.log2", accepts=on_floats)
def log2(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return log2_of_grade(builder, x, grade(x.dtype, precision))


@REWRITES.add("op.log1p", accepts=on_floats)
def log1p(builder: Builder, x: Value, precision: str = "exact") -> Value:
    rounded_sum = x + 1.0
    e, m = split(builder, rounded_sum)
    scale = m / rounded_sum  # exactly 2**-e
    fraction = select(op("abs", e) < math.inf, fma(x, scale, scale - 1.0), 0.0)  # m - 1, had the sum not been rounded
    result = fma(e, LN2, _odd_series(fraction / fma(fraction, 0.5, 1.0), LOG[grade(x.dtype, precision)]))
    return select(op("eq", x, 0.0), x, result)
