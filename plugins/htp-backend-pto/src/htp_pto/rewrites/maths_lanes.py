"""The table of f32 rewrites, and their shorthands. Shifts and sums of i32 stand in for masks."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from htp_passes.maths.lanes import bitcast, op
from htp_tile.contracts import Handlers
from htp_tile.dtypes import f32, i32
from htp_tile.normal.values import Value
from htp_tile.portable.predicates import on

HANDLERS = Handlers("pto.tiles")
LN2 = math.log(2)
MANTISSA, BIAS = 23, 127
ROUNDER = 1.5 * 2.0**MANTISSA  # adding this rounds a small number to an integer, which the sum's low bits then hold


def rewrites(name: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    return HANDLERS.add(f"op.{name}", accepts=on(f32))


def bits(x: Value) -> Value:
    return bitcast(x, i32)


def clamp(x: Value, limit: float) -> Value:
    return op("minimum", op("maximum", x, -limit), limit)


def sign_bit(x: Value) -> Value:
    return bits(x) >> 31 << 31


def flipped(x: Value, sign: Value) -> Value:
    """Negated where `sign` is a sign bit and not 0."""
    return bitcast(bits(x) + sign, f32)


def with_sign(magnitude: Value, x: Value) -> Value:
    return flipped(magnitude, sign_bit(x))


def leading(x: Value, count: int = 12) -> Value:
    """The first `count` of the 24 bits. A product of two halves is exact, and unlike Veltkamp's this can't overflow."""
    return bitcast(bits(x) >> (24 - count) << (24 - count), f32)


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial with these coefficients, the lowest power first."""
    *lower, second, first = coefficients
    total = (x if first == 1.0 else x * first) + second
    for coefficient in reversed(lower):
        total = total * x + coefficient
    return total


def power_of_two(rounded: Value) -> Value:
    """The float whose exponent field is the integer in the low bits of `rounded`."""
    return bitcast(bits(rounded) << MANTISSA, f32)


def nearest_exponent(x: Value) -> tuple[Value, Value]:
    """For |x| <= 190, the nearest integer: as a float, and as `scaled` takes it."""
    rounded = x + (ROUNDER + 2 * BIAS)
    return rounded - (ROUNDER + 2 * BIAS), bits(rounded)


def scaled(x: Value, exponent: Value) -> Value:
    """x * 2**n. Two factors reach the subnormals and infinity."""
    first = exponent >> 1 << MANTISSA
    return x * bitcast(first, f32) * bitcast((exponent << MANTISSA) - first, f32)
