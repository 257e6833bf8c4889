"""rsqrt, sign, the tests for special values, and the floored division of floats."""

from __future__ import annotations

import math

from htp_passes.maths.lanes import Format, any_lane, bitcast, bits, fma, op, select
from htp_passes.maths.rewrites import REWRITES
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.portable.predicates import on_floats, on_integers


@REWRITES.add("op.rsqrt", accepts=on_floats)
def rsqrt(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return 1.0 / op("sqrt", x)


@REWRITES.add("op.isnan", accepts=on_floats)
def isnan(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return op("ne", x, x)


@REWRITES.add("op.isinf", accepts=on_floats)
def isinf(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return op("eq", op("abs", x), math.inf)


@REWRITES.add("op.isfinite", accepts=on_floats)
def isfinite(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return op("abs", x) < math.inf


@REWRITES.add("op.sign", accepts=on_floats)
def float_sign(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return select(x < 0.0, -1.0, select(x > 0.0, 1.0, op("abs", x)))


@REWRITES.add("op.sign", accepts=on_integers)
def integer_sign(builder: Builder, x: Value, precision: str = "exact") -> Value:
    capped = select(x > 1, 1, x)
    return select(capped < -1, -1, capped) if x.dtype.kind == "int" else capped


def _truncated_remainder(builder: Builder, a: Value, b: Value) -> Value:
    """C's fmod, exactly, by long division. One step is enough unless a quotient is nearly as wide as the mantissa."""
    layout, divisor = Format(a.dtype), op("abs", b)
    divisor = select(divisor > 0.0, divisor, math.nan)
    normal = select(divisor < layout.least_normal, divisor * 2.0**64, divisor)
    # The divisor's digits, placed so that a quotient by them times the dividend's leading bit is an exact integer.
    digits = bitcast((bits(normal) & layout.mantissa_mask) | layout.bits_of(2.0 ** (2 - layout.mantissa)), a.dtype)
    remainder = builder.variable(op("abs", a))
    with builder.loop() as loop:
        dividend = builder.get(remainder)
        step = digits * bitcast(bits(dividend) & layout.exponent_mask, a.dtype)
        step = select(step > divisor, step, divisor)
        left = fma(-op("trunc", dividend / step), step, dividend)
        left = select(left < 0.0, left + step, left)  # the quotient was rounded up
        left = select(dividend < divisor, dividend, left)  # an infinite divisor gave NaN
        builder.set(remainder, left)
        loop.until = ~any_lane(left >= divisor)
    return op("copysign", builder.get(remainder), a)


def _signs_differ(remainder: Value, b: Value) -> Value:
    return op("ne", remainder, 0.0) & ((remainder < 0.0) ^ (b < 0.0))


@REWRITES.add("op.mod", accepts=on_floats)
def mod(builder: Builder, a: Value, b: Value, precision: str = "exact") -> Value:
    remainder = _truncated_remainder(builder, a, b)
    return op("copysign", select(_signs_differ(remainder, b), remainder + b, remainder), b)


@REWRITES.add("op.floordiv", accepts=on_floats)
def floordiv(builder: Builder, a: Value, b: Value, precision: str = "exact") -> Value:
    """Rounds where Python and NumPy do, so that even quotients too large to be exact are theirs."""
    remainder, plain = _truncated_remainder(builder, a, b), a / b
    quotient = (a - remainder) / b
    quotient = select(_signs_differ(remainder, b), quotient - 1.0, quotient)
    floor = op("floor", quotient)
    nearest = select(quotient - floor > 0.5, floor + 1.0, floor)
    return select(op("eq", b, 0.0), plain, op("copysign", nearest, plain))
