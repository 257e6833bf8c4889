"""sin, cos, tan and arctan2."""

from __future__ import annotations

import math

from htp_passes.maths.coefficients import ARCTAN, COS, HALF_PI_PIECES, R_COT_R, SIN, TWO_OVER_PI_DIGITS
from htp_passes.maths.lanes import (
    Format,
    any_lane,
    bitcast,
    bits,
    cast,
    fma,
    full_like,
    horner,
    is_negative,
    op,
    ordered_two_sum,
    select,
    two_product,
    two_sum,
)
from htp_passes.maths.rewrites import REWRITES
from htp_tile.dtypes import f32, f64
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.portable.predicates import on_floats

# Up to here three pieces of pi / 2 are enough, even for the arguments nearest to its multiples.
_MODERATE = {f32: 2.0**17, f64: 2.0**40}
# The digits of 2 / pi span the largest exponent, the worst cancellation (30 or 62 bits) and the mantissa.
_DIGITS = {f32: 4, f64: 22}


def _reduce_exactly(builder: Builder, x: Value) -> tuple[Value, Value]:
    """The number of quarter turns in x modulo 4, and the angle that is left, for any x.

    Multiplies x by 2 / pi one 53-bit digit at a time. Every product is exact, and drops its whole turns before it
    joins the sum, so two f64 hold all that matters of the sum.
    """
    digits, wide = TWO_OVER_PI_DIGITS[: _DIGITS[x.dtype]], cast(x, f64)
    zero = full_like(wide, 0.0)
    shifted, *sums = map(builder.variable, (wide, zero, zero, zero))
    with builder.range(0, len(digits), named="digit") as index:
        digit = builder.full(digits[0], f64)
        for position in range(1, len(digits)):
            digit = select(op("eq", index, position), digits[position], digit)
        factor = builder.get(shifted)
        quarters, high, low = map(builder.get, sums)
        for term in two_product(factor, digit):
            high, lost = two_sum(high, fma(op("round", term * 0.25), -4.0, term))
            whole = op("round", high)
            high, low = ordered_two_sum(high - whole, low + lost)
            quarters = quarters + whole
        for variable, value in zip((shifted, *sums), (factor * 2.0**-53, quarters, high, low), strict=True):
            builder.set(variable, value)
    quarters, high, low = map(builder.get, sums)
    half_pi, half_pi_low, _ = HALF_PI_PIECES["f64"]
    return cast(quarters, x.dtype), cast(fma(high, half_pi, fma(high, half_pi_low, low * half_pi)), x.dtype)


def _reduce(builder: Builder, x: Value) -> tuple[Value, Value]:
    """Write x as n pi / 2 + r, with |r| at most about pi / 4. Gives an integer that ends in n's two low bits, and r."""
    rounder = Format(x.dtype).rounder
    rounded = fma(x, 2 / math.pi, rounder)
    n, r = rounded - rounder, x
    for piece in HALF_PI_PIECES[x.dtype.name]:
        r = fma(n, -piece, r)
    quadrant, angle = builder.variable(rounded), builder.variable(r)
    huge = op("abs", x) > _MODERATE[x.dtype]
    with builder.when(any_lane(huge)):
        exact_n, exact_r = _reduce_exactly(builder, x)
        # Other lanes keep their answer, so that no result depends on its neighbours.
        builder.set(quadrant, select(huge, exact_n + rounder, rounded))
        builder.set(angle, select(huge, exact_r, r))
    return bits(builder.get(quadrant)), builder.get(angle)


def _sine(quadrant: Value, r: Value) -> Value:
    square, width = r * r, r.dtype.bits
    sine, cosine = r * horner(square, [1.0, *SIN[r.dtype.name]]), horner(square, [1.0, *COS[r.dtype.name]])
    unsigned = select(is_negative(quadrant << (width - 1)), cosine, sine)
    return bitcast(bits(unsigned) ^ ((quadrant >> 1) << (width - 1)), r.dtype)


@REWRITES.add("op.sin", accepts=on_floats)
def sin(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return _sine(*_reduce(builder, x))


@REWRITES.add("op.cos", accepts=on_floats)
def cos(builder: Builder, x: Value, precision: str = "exact") -> Value:
    quadrant, r = _reduce(builder, x)
    return _sine(quadrant + 1, r)


@REWRITES.add("op.tan", accepts=on_floats)
def tan(builder: Builder, x: Value, precision: str = "exact") -> Value:
    quadrant, r = _reduce(builder, x)
    r_cot_r = horner(r * r, [1.0, *R_COT_R[x.dtype.name]])
    odd = is_negative(quadrant << (x.dtype.bits - 1))
    return select(odd, r_cot_r, r) / select(odd, -r, r_cot_r)


@REWRITES.add("op.arctan2", accepts=on_floats)
def arctan2(builder: Builder, y: Value, x: Value, precision: str = "exact") -> Value:
    rise, run = op("abs", y), op("abs", x)
    steep = rise > run
    slope = select(steep, run, rise) / select(steep, rise, run)
    slope = select(op("eq", rise, run), select(rise > 0.0, 1.0, rise), slope)  # for inf / inf and 0 / 0
    square = slope * slope
    angle = fma(slope * square, horner(square, ARCTAN[x.dtype.name]), slope)
    angle = select(steep, math.pi / 2 - angle, angle)
    return op("copysign", select(is_negative(x), math.pi - angle, angle), y)
