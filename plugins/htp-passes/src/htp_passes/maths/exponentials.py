"""exp, exp2, expm1, sinh and cosh. None has a branch, or a subnormal intermediate on the way to zero."""

from __future__ import annotations

import math

from htp_passes.maths.coefficients import EXP2, EXP_STEP, EXPM1, HALF_ROOT_EXP, LN2_PIECES
from htp_passes.maths.lanes import Format, at_most, bitcast, bits, clamp, fma, horner, op, power_of_two, select
from htp_passes.maths.rewrites import REWRITES, grade
from htp_tile.dtypes import f32, f64
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.portable.predicates import on, on_floats

LN2 = math.log(2)


def reduce_by_ln2(x: Value, offset: int, pieces: int = 2) -> tuple[Value, Value]:
    """Write x as n ln 2 + r, with |r| <= ln 2 / 2. Gives a float with `n + offset` in its low bits, and r."""
    rounder = Format(x.dtype).rounder + offset
    rounded = fma(x, 1 / LN2, rounder)
    n = rounded - rounder
    for piece in LN2_PIECES[x.dtype.name] if pieces == 2 else [LN2]:
        x = fma(n, -piece, x)
    return rounded, x


def _scale(x: Value, rounded: Value) -> Value:
    """x * 2**n, given n plus twice the bias in low bits. Two factors reach the subnormals and infinity."""
    mantissa, field = Format(x.dtype).mantissa, bits(rounded)
    first = (field >> 1) << mantissa
    return x * bitcast(first, x.dtype) * bitcast((field << mantissa) - first, x.dtype)


def _small_expm1(r: Value) -> Value:
    return fma(r * r, horner(r, EXPM1[r.dtype.name]), r)


@REWRITES.add("op.exp", accepts=on(f32))
def exp_f32(builder: Builder, x: Value, precision: str = "exact") -> Value:
    """The square of exp(x / 2), whose exponent always fits: the last multiply overflows and underflows by itself."""
    x = clamp(x, -160.0, 100.0)
    rounder = 2.0**23 + 128
    rounded = fma(x, 0.5 / LN2, rounder)
    if precision == "fast":
        reduced = fma(x, 0.5 / LN2, rounder - rounded)
    else:
        # In these units one constant is enough: rounder * EXP_STEP is an f32, and the factor of x is one to 32 bits.
        reduced = fma(x, EXP_STEP * 0.5 / LN2, fma(rounded, -float(EXP_STEP), rounder * EXP_STEP))
    root = power_of_two(rounded) * horner(reduced, [0.5, *HALF_ROOT_EXP[grade(f32, precision)]])
    return root * root


def exp_of_sum(high: Value, low: Value | None = None) -> Value:
    """exp(high + low) in f64, where `low` is finite and tiny."""
    rounded, r = reduce_by_ln2(clamp(high, -1000.0, 1000.0), 2 * Format(f64).bias)
    return _scale(_small_expm1(r if low is None else r + low) + 1.0, rounded)


@REWRITES.add("op.exp", accepts=on(f64))
def exp_f64(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return exp_of_sum(x)


def exp2_of_grade(x: Value, chosen: str) -> Value:
    """Exact at integers, which a square could not be."""
    layout = Format(x.dtype)
    x = clamp(x, -1.5 * layout.bias, 1.5 * layout.bias)
    rounder = layout.rounder + 2 * layout.bias
    rounded = x + rounder
    fraction = x - (rounded - rounder)
    return _scale(fma(fraction, horner(fraction, EXP2[chosen]), 1.0), rounded)


@REWRITES.add("op.exp2", accepts=on_floats)
def exp2(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return exp2_of_grade(x, grade(x.dtype, precision))


def _unless_tiny(x: Value, result: Value) -> Value:
    """For a function that is x near zero: keeps the sign of zero, and the last bits of subnormals."""
    return select(op("abs", x) < 2.0**-60, x, result)


@REWRITES.add("op.expm1", accepts=on_floats)
def expm1(builder: Builder, x: Value, precision: str = "exact") -> Value:
    bias = Format(x.dtype).bias
    rounded, r = reduce_by_ln2(clamp(x, -50.0, (bias + 1.25) * LN2), bias - 1)
    half_scale = power_of_two(rounded)  # the whole would overflow before the result does
    half = fma(half_scale, _small_expm1(r), half_scale - 0.5)
    return _unless_tiny(x, half + half)


def _hyperbolic(x: Value, odd: bool) -> Value:
    """sinh or cosh of |x| = n ln 2 + r, by the addition formulas."""
    bias, coefficients = Format(x.dtype).bias, EXPM1[x.dtype.name]
    rounded, r = reduce_by_ln2(at_most(op("abs", x), (bias + 2.25) * LN2), bias - 2)
    rising = power_of_two(rounded)  # 2**n / 4, which stays finite for as long as the result does
    falling = 0.0625 / at_most(rising, 2.0**60)
    main, other = rising + falling, rising - falling
    if odd:
        main, other = other, main
    square = r * r
    cosh_minus_one = square * horner(square, coefficients[0::2])
    sinh_r = fma(r * square, horner(square, coefficients[1::2]), r)
    half = main + fma(other, sinh_r, main * cosh_minus_one)
    return half + half


@REWRITES.add("op.sinh", accepts=on_floats)
def sinh(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return _unless_tiny(x, op("copysign", _hyperbolic(x, odd=True), x))


@REWRITES.add("op.cosh", accepts=on_floats)
def cosh(builder: Builder, x: Value, precision: str = "exact") -> Value:
    return _hyperbolic(x, odd=False)
