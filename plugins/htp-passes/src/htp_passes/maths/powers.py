"""power, for floats and for integers."""

from __future__ import annotations

import math
from fractions import Fraction

from htp_passes.maths.coefficients import LN2_PIECES, LOG_TAIL
from htp_passes.maths.exponentials import exp2_of_grade, exp_of_sum
from htp_passes.maths.lanes import (
    any_lane,
    cast,
    fma,
    full_like,
    horner,
    is_negative,
    op,
    ordered_two_sum,
    select,
    two_product,
)
from htp_passes.maths.logarithms import log2_of_grade, split
from htp_passes.maths.rewrites import REWRITES
from htp_tile.dtypes import f32, f64
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.portable.predicates import on_floats, on_integers


def _long_log(e: Value, m: Value) -> tuple[Value, Value]:
    """log(2**e * m) as the sum of two f64, to about 64 bits: 2s + 2s**3 / 3 + ... for s = (m - 1) / (m + 1)."""
    top, bottom = m - 1.0, m + 1.0
    s = top / bottom
    s_low = fma(-s, top, fma(s, -2.0, top)) / bottom  # from top - s (top + 2), since `bottom` is rounded
    square, square_low = two_product(s, s)
    cube, cube_low = two_product(square, s)
    cubic, cubic_low = two_product(cube, 2 / 3)
    cubic_low = fma(cube, float(Fraction(2, 3) - Fraction(2 / 3)), cubic_low)
    cubic_low = fma(fma(square_low, s, cube_low), 2 / 3, cubic_low)
    rest = fma(s_low, horner(square, [2.0, 2.0, 2.0]), cubic_low)
    series, series_low = ordered_two_sum(s + s, cubic)
    ln2, ln2_low = LN2_PIECES["f64"]
    whole, whole_low = two_product(e, ln2)
    high, low = ordered_two_sum(whole, series)
    low = low + series_low + fma(e, ln2_low, whole_low) + rest
    return ordered_two_sum(high, fma(cube * square, horner(square, LOG_TAIL["f64"]), low))


def _positive_power(builder: Builder, x: Value, y: Value) -> Value:
    """exp(y log x). The exponential magnifies the logarithm's error, so that needs more bits than the result."""
    if x.dtype is f32:
        return cast(exp2_of_grade(cast(y, f64) * log2_of_grade(builder, cast(x, f64), "power"), "power"), f32)
    e, m = split(builder, x)
    log_high, log_low = _long_log(e, m)
    high, low = two_product(y, select(op("abs", e) < math.inf, log_high, e))
    return exp_of_sum(high, select(op("abs", high) < 1000.0, fma(y, log_low, low), 0.0))


@REWRITES.add("op.power", accepts=on_floats)
def float_power(builder: Builder, x: Value, y: Value, precision: str = "exact") -> Value:
    return signed_power(x, y, _positive_power(builder, op("abs", x), y))


def signed_power(x: Value, y: Value, result: Value) -> Value:
    """x ** y with all its special cases, given |x| ** y."""
    unit = op("eq", y, 0.0) | op("eq", x, 1.0) | (op("eq", x, -1.0) & op("eq", op("abs", y), math.inf))
    whole, half = op("eq", op("trunc", y), y), y * 0.5
    result = select(is_negative(x) & whole & op("ne", op("trunc", half), half), -result, result)
    result = select((x < 0.0) & (x > -math.inf) & ~whole, math.nan, result)
    return select(unit, 1.0, result)


@REWRITES.add("op.power", accepts=on_integers)
def integer_power(builder: Builder, base: Value, exponent: Value, precision: str = "exact") -> Value:
    """By squaring, for as long as any lane has bits of its exponent left."""
    first = full_like(base, 1)
    if base.dtype.kind == "int":  # under a negative exponent all but 1 and -1 truncate to 0
        negative = exponent < 0
        first = select(negative & op("ne", base, 1) & op("ne", base, -1), 0, first)
        exponent = select(negative, exponent & 1, exponent)
    product, square, remaining = map(builder.variable, (first, base, exponent))
    with builder.loop() as loop:
        so_far, factor, left = map(builder.get, (product, square, remaining))
        builder.set(product, select(op("ne", left & 1, 0), so_far * factor, so_far))
        builder.set(square, factor * factor)
        builder.set(remaining, left >> 1)
        loop.until = ~any_lane(left > 1)
    return builder.get(product)
