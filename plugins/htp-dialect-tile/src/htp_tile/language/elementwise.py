"""Elementwise functions. `precision` is "exact", within 4 ulp, or "fast", within 2**-14."""

from __future__ import annotations

from typing import Any

from htp_tile.language.primitives import frontend, primitive


@primitive
def abs(x: Any) -> Any:
    """The magnitude."""
    return frontend.elementwise.elementwise("abs", x)


@primitive
def sign(x: Any) -> Any:
    """-1, 0 or 1, or NaN."""
    return frontend.elementwise.elementwise("sign", x)


@primitive
def negative(x: Any) -> Any:
    """`-x`."""
    return frontend.elementwise.elementwise("neg", x)


@primitive
def sqrt(x: Any) -> Any:
    """The square root."""
    return frontend.elementwise.elementwise("sqrt", x)


@primitive
def floor(x: Any) -> Any:
    """Rounded down."""
    return frontend.elementwise.elementwise("floor", x)


@primitive
def ceil(x: Any) -> Any:
    """Rounded up."""
    return frontend.elementwise.elementwise("ceil", x)


@primitive
def trunc(x: Any) -> Any:
    """Rounded toward zero."""
    return frontend.elementwise.elementwise("trunc", x)


@primitive
def isnan(x: Any) -> Any:
    """Whether it is NaN."""
    return frontend.elementwise.elementwise("isnan", x)


@primitive
def isinf(x: Any) -> Any:
    """Whether it is infinite."""
    return frontend.elementwise.elementwise("isinf", x)


@primitive
def isfinite(x: Any) -> Any:
    """Whether it is neither infinite nor NaN."""
    return frontend.elementwise.elementwise("isfinite", x)


@primitive
def square(x: Any) -> Any:
    """`x * x`."""
    return frontend.elementwise.power(x, 2)


@primitive
def round(x: Any, decimals: int = 0) -> Any:
    """Rounded to the nearest, ties to even."""
    return frontend.elementwise.round_to(x, decimals)


@primitive
def rsqrt(x: Any, *, precision: str | None = None) -> Any:
    """`1 / sqrt(x)`."""
    return frontend.elementwise.elementwise("rsqrt", x, precision=precision)


@primitive
def exp(x: Any, *, precision: str | None = None) -> Any:
    """`e ** x`."""
    return frontend.elementwise.elementwise("exp", x, precision=precision)


@primitive
def exp2(x: Any, *, precision: str | None = None) -> Any:
    """`2 ** x`."""
    return frontend.elementwise.elementwise("exp2", x, precision=precision)


@primitive
def expm1(x: Any, *, precision: str | None = None) -> Any:
    """`exp(x) - 1`, accurate near 0."""
    return frontend.elementwise.elementwise("expm1", x, precision=precision)


@primitive
def log(x: Any, *, precision: str | None = None) -> Any:
    """The natural logarithm."""
    return frontend.elementwise.elementwise("log", x, precision=precision)


@primitive
def log2(x: Any, *, precision: str | None = None) -> Any:
    """The logarithm to base 2."""
    return frontend.elementwise.elementwise("log2", x, precision=precision)


@primitive
def log1p(x: Any, *, precision: str | None = None) -> Any:
    """`log(1 + x)`, accurate near 0."""
    return frontend.elementwise.elementwise("log1p", x, precision=precision)


@primitive
def sin(x: Any, *, precision: str | None = None) -> Any:
    """The sine."""
    return frontend.elementwise.elementwise("sin", x, precision=precision)


@primitive
def cos(x: Any, *, precision: str | None = None) -> Any:
    """The cosine."""
    return frontend.elementwise.elementwise("cos", x, precision=precision)


@primitive
def tan(x: Any, *, precision: str | None = None) -> Any:
    """The tangent."""
    return frontend.elementwise.elementwise("tan", x, precision=precision)


@primitive
def tanh(x: Any, *, precision: str | None = None) -> Any:
    """The hyperbolic tangent."""
    return frontend.elementwise.elementwise("tanh", x, precision=precision)


@primitive
def sinh(x: Any, *, precision: str | None = None) -> Any:
    """The hyperbolic sine."""
    return frontend.elementwise.elementwise("sinh", x, precision=precision)


@primitive
def cosh(x: Any, *, precision: str | None = None) -> Any:
    """The hyperbolic cosine."""
    return frontend.elementwise.elementwise("cosh", x, precision=precision)


@primitive
def erf(x: Any, *, precision: str | None = None) -> Any:
    """The error function."""
    return frontend.elementwise.elementwise("erf", x, precision=precision)


@primitive
def sigmoid(x: Any, *, precision: str | None = None) -> Any:
    """`1 / (1 + exp(-x))`."""
    return frontend.elementwise.elementwise("sigmoid", x, precision=precision)


@primitive
def arctan2(y: Any, x: Any, *, precision: str | None = None) -> Any:
    """The angle of the point (x, y)."""
    return frontend.elementwise.elementwise("arctan2", y, x, precision=precision)


@primitive
def power(x: Any, y: Any, *, precision: str | None = None) -> Any:
    """`x ** y`."""
    return frontend.elementwise.power(x, y, precision)


@primitive
def maximum(x: Any, y: Any) -> Any:
    """The greater; NaN if either is."""
    return frontend.elementwise.elementwise("maximum", x, y)


@primitive
def minimum(x: Any, y: Any) -> Any:
    """The lesser; NaN if either is."""
    return frontend.elementwise.elementwise("minimum", x, y)


@primitive
def copysign(x: Any, y: Any) -> Any:
    """The magnitude of `x` with the sign of `y`."""
    return frontend.elementwise.elementwise("copysign", x, y)


@primitive
def add(x: Any, y: Any) -> Any:
    """`x + y`."""
    return frontend.elementwise.elementwise("add", x, y)


@primitive
def subtract(x: Any, y: Any) -> Any:
    """`x - y`."""
    return frontend.elementwise.elementwise("sub", x, y)


@primitive
def multiply(x: Any, y: Any) -> Any:
    """`x * y`."""
    return frontend.elementwise.elementwise("mul", x, y)


@primitive
def divide(x: Any, y: Any) -> Any:
    """`x / y`."""
    return frontend.elementwise.elementwise("div", x, y)


@primitive
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x`, raised to `min` and then lowered to `max`."""
    return frontend.elementwise.clip(x, min, max)


@primitive
def where(condition: Any, x: Any, y: Any) -> Any:
    """`x` where the condition holds, and `y` elsewhere. Both are computed."""
    return frontend.elementwise.where(condition, x, y)


@primitive
def logical_and(x: Any, y: Any) -> Any:
    """Whether both are true."""
    return frontend.elementwise.logical("and_", x, y)


@primitive
def logical_or(x: Any, y: Any) -> Any:
    """Whether either is true."""
    return frontend.elementwise.logical("or_", x, y)


@primitive
def logical_xor(x: Any, y: Any) -> Any:
    """Whether just one is true."""
    return frontend.elementwise.logical("xor", x, y)


@primitive
def logical_not(x: Any) -> Any:
    """Whether it is false."""
    return frontend.elementwise.logical("xor", x, True)


@primitive
def astype(x: Any, dtype: Any) -> Any:
    """Converted. Floats round to nearest even; float to int truncates and saturates, NaN giving 0."""
    return frontend.promotion.astype(x, dtype)
