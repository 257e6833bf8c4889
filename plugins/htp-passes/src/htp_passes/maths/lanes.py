"""Shorthands that append lane-by-lane statements to the active builder."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from htp_tile.dtypes import DType, integer
from htp_tile.normal.values import Operand, Value, active_builder


@dataclass(frozen=True)
class Format:
    """How a float type lays out its bits."""

    dtype: DType

    @property
    def mantissa(self) -> int:
        return int(self.dtype.finfo.nmant)

    @property
    def bias(self) -> int:
        return 1 - int(self.dtype.finfo.minexp)

    @property
    def least_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def mantissa_mask(self) -> int:
        return (1 << self.mantissa) - 1

    @property
    def exponent_mask(self) -> int:
        return (2 * self.bias + 1) << self.mantissa

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which the sum's low bits then hold."""
        return 1.5 * 2.0**self.mantissa

    def bits_of(self, value: float) -> int:
        return int(np.array(value, self.dtype.dtype).view(f"uint{self.dtype.bits}"))

    def value_of(self, pattern: int) -> float:
        return float(np.array(pattern, f"uint{self.dtype.bits}").view(self.dtype.dtype))


def op(name: str, *operands: Operand) -> Value:
    return active_builder.get().op(name, *operands)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    return op("fma", a, b, c)


def select(condition: Value, a: Operand, b: Operand) -> Value:
    """At least one of `a` and `b` must be a value, to give the result its type."""
    return op("select", condition, a, b)


def cast(x: Value, dtype: DType) -> Value:
    return active_builder.get().cast(x, dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    return active_builder.get().op("bitcast", x, dtype=dtype)


def bits(x: Value) -> Value:
    return bitcast(x, integer(x.dtype.bits, signed=False))


def full_like(x: Value, value: float) -> Value:
    return active_builder.get().full(value, x.dtype, x.shape)


def at_most(x: Value, limit: float) -> Value:
    """One instruction on x86, unlike `minimum`, and NaN stays NaN."""
    return select(x > limit, limit, x)


def clamp(x: Value, low: float, high: float) -> Value:
    return at_most(select(x < low, low, x), high)


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set, as it is in -0.0."""
    return bitcast(x, integer(x.dtype.bits)) < 0


def any_lane(mask: Value) -> Value:
    while mask.shape:
        mask = active_builder.get().op("reduce", mask, kind="max", axis=0)
    return mask


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """The polynomial with these coefficients, the lowest power first."""
    if len(coefficients) == 1:
        return full_like(x, coefficients[0])
    *lower, second, leading = coefficients
    total = x + second if leading == 1.0 else fma(x, leading, second)
    for coefficient in reversed(lower):
        total = fma(x, total, coefficient)
    return total


def power_of_two(rounded: Value) -> Value:
    """The float whose exponent field is the integer in the low bits of `rounded`."""
    return bitcast(bits(rounded) << Format(rounded.dtype).mantissa, rounded.dtype)


def two_sum(a: Value, b: Value) -> tuple[Value, Value]:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def ordered_two_sum(large: Value, small: Value) -> tuple[Value, Value]:
    """`two_sum` in half the steps, where `large` is zero or the greater in magnitude."""
    total = large + small
    return total, small - (total - large)


def two_product(a: Value, b: Operand) -> tuple[Value, Value]:
    """The rounded product, and exactly what rounding lost."""
    product = a * b
    return product, fma(a, b, -product)
