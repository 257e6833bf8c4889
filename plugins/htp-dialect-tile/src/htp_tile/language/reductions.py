"""Reductions, scans and sorting. `axis` is one axis, a tuple of them where NumPy allows, or None for all."""

from __future__ import annotations

from typing import Any

from htp_tile.language.primitives import frontend, primitive


@primitive
def sum(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    """The sum. Narrow floats add up in f32; bools and ints of up to 32 bits in i32, but u32 stays."""
    return frontend.reductions.reduce("sum", x, axis, keepdims, dtype, initial)


@primitive
def prod(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    """The product, in the type that `sum` would have."""
    return frontend.reductions.reduce("prod", x, axis, keepdims, dtype, initial)


@primitive
def mean(x: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    """The mean: f64 for f64, and otherwise f32. Ints of 32 bits or more add up in f64."""
    return frontend.reductions.mean(x, axis, keepdims, dtype)


@primitive
def var(x: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    """The variance, with the divisor `n - ddof`."""
    return frontend.reductions.variance(x, axis, keepdims, ddof, dtype)


@primitive
def std(x: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: bool = False) -> Any:
    """The standard deviation, with the divisor `n - ddof`."""
    return frontend.elementwise.elementwise("sqrt", var(x, axis, dtype, ddof=ddof, keepdims=keepdims))


@primitive
def max(x: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    """The greatest element; NaN wins. Of nothing it is an error, unless there is an `initial`."""
    return frontend.reductions.reduce("max", x, axis, keepdims, initial=initial)


@primitive
def min(x: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None) -> Any:
    """The least element; NaN wins. Of nothing it is an error, unless there is an `initial`."""
    return frontend.reductions.reduce("min", x, axis, keepdims, initial=initial)


@primitive
def any(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Whether some element is true."""
    return frontend.reductions.reduce("any", x, axis, keepdims)


@primitive
def all(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """Whether every element is true."""
    return frontend.reductions.reduce("all", x, axis, keepdims)


@primitive
def argmax(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The position of the first greatest element, or the first NaN, as i64."""
    return frontend.reductions.position("argmax", x, axis, keepdims)


@primitive
def argmin(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """The position of the first least element, or the first NaN, as i64."""
    return frontend.reductions.position("argmin", x, axis, keepdims)


@primitive
def count_nonzero(x: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    """How many elements are not zero, as i32."""
    return frontend.reductions.count_nonzero(x, axis, keepdims)


@primitive
def reduce(fn: Any, x: Any, axis: Any = None, initial: Any = None, *, keepdims: bool = False) -> Any:
    """Reduce with the associative `fn(earlier, later)`, a function of scalars. `x` may be a tuple of tiles, and
    then `fn` takes and gives tuples.
    """
    return frontend.reductions.fold(fn, x, axis, initial, keepdims)


@primitive
def cumsum(x: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running sum, in the type that `sum` would have."""
    return frontend.reductions.accumulate("sum", x, axis, dtype)


@primitive
def cumprod(x: Any, axis: Any = None, dtype: Any = None) -> Any:
    """The running product, in the type that `sum` would have."""
    return frontend.reductions.accumulate("prod", x, axis, dtype)


@primitive
def scan(fn: Any, x: Any, axis: int = 0, reverse: bool = False) -> Any:
    """Running results of the associative `fn(earlier, later)`, a function of scalars. `x` may be a tuple of tiles.
    `reverse` is `flip(scan(fn, flip(x)))`.
    """
    return frontend.reductions.scan(fn, x, axis, reverse)


@primitive
def sort(x: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False) -> Any:
    """Sorted along an axis: stable whatever `kind` and `stable` say, and NaN last in either direction."""
    frontend.reductions.require_sort_kind(kind)
    return frontend.reductions.sort(x, axis, descending)


@primitive
def argsort(x: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None, descending: bool = False) -> Any:
    """The positions that `sort` takes its elements from, as i64."""
    frontend.reductions.require_sort_kind(kind)
    return frontend.reductions.argsort(x, axis, descending)
