"""The S-shaped functions of activations: tanh, sigmoid and erf. None has a branch."""

from __future__ import annotations

from collections.abc import Sequence

from htp_passes.maths import coefficients
from htp_passes.maths.exponentials import LN2, reduce_by_ln2
from htp_passes.maths.lanes import Format, at_most, clamp, fma, horner, op, power_of_two, select
from htp_passes.maths.rewrites import REWRITES, grade
from htp_tile.dtypes import f32
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.portable.predicates import on_floats


def _saturating_rational(x: Value, top: Sequence[float], bottom: Sequence[float], limit: float) -> Value:
    """An odd rational function, which is exactly 1 from the limit on."""
    x = clamp(x, -limit, limit)
    square = x * x
    return x * horner(square, top) / horner(square, bottom)


@REWRITES.add("op.tanh", accepts=on_floats)
def tanh(builder: Builder, x: Value, precision: str = "exact") -> Value:
    """The addition formula for x = n ln 2 / 2 + r, where both tanh(n ln 2 / 2) and tanh(r) are fractions."""
    if grade(x.dtype, precision) == "fast":
        return _saturating_rational(
            x, coefficients.FAST_TANH_TOP, coefficients.FAST_TANH_BOTTOM, coefficients.FAST_TANH_LIMIT
        )
    layout = Format(x.dtype)
    x = clamp(x, -20.0, 20.0)
    rounder = layout.rounder + layout.bias
    rounded = fma(x, 2 / LN2, rounder)
    r = fma(rounded - rounder, -LN2 / 2, x)  # one piece of ln 2 will do: tanh flattens faster than its error grows
    r_coth_r = horner(r * r, [1.0, *coefficients.R_COTH_R[x.dtype.name]])
    scale = power_of_two(rounded)
    above, below = scale + 1.0, -(1.0 - scale)  # -0.0 for n = 0, so that tanh(-0.0) keeps its sign
    return fma(below, r_coth_r, above * r) / fma(above, r_coth_r, below * r)


@REWRITES.add("op.sigmoid", accepts=on_floats)
def sigmoid(builder: Builder, x: Value, precision: str = "exact") -> Value:
    """2**n / (2**n + exp(-r)) for x = n ln 2 + r. Both terms are scaled up, so only the quotient can be subnormal."""
    chosen, lift = grade(x.dtype, precision), 64
    offset = Format(x.dtype).bias + lift
    x = clamp(x, -offset * LN2, 40.0)  # at the low end the exponent field is 0, and so is the result
    rounded, r = reduce_by_ln2(x, offset, pieces=1 if chosen == "fast" else 2)
    scale = power_of_two(rounded)
    return scale / (scale + horner(r, [each * 2.0**lift for each in (1.0, *coefficients.EXP_OF_NEGATED[chosen])]))


@REWRITES.add("op.erf", accepts=on_floats)
def erf(builder: Builder, x: Value, precision: str = "exact") -> Value:
    """An odd polynomial below 1. Above, erfc is the eighth power of another, which is cheaper than an exp."""
    chosen = grade(x.dtype, precision)
    if chosen == "fast":
        return _saturating_rational(
            x, coefficients.FAST_ERF_TOP, coefficients.FAST_ERF_BOTTOM, coefficients.FAST_ERF_LIMIT
        )
    magnitude = at_most(op("abs", x), 4.0 if x.dtype is f32 else 6.0)
    near = fma(x, horner(x * x, coefficients.ERF[chosen]), x)
    root = horner(magnitude, coefficients.ERF_TAIL[chosen])
    square = root * root
    fourth = square * square
    return select(magnitude < 1.0, near, op("copysign", fma(-fourth, fourth, 1.0), x))
