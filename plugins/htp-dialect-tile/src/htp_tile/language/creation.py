"""New tensors and tiles."""

from __future__ import annotations

from typing import Any

from htp_tile.language.primitives import frontend, primitive, takes_view


@primitive
def empty(shape: Any, dtype: Any = None, fill: Any = None) -> Any:
    """A new tensor, of f32 by default. Without `fill`, reading an element before it is written is an error."""
    return frontend.creation.empty(shape, dtype, fill)


@takes_view
@primitive
def empty_like(x: Any, dtype: Any = None, fill: Any = None) -> Any:
    """A new tensor with the shape of `x`, and by default its element type."""
    return frontend.creation.empty(x.shape, x.dtype if dtype is None else dtype, fill)


@primitive
def zeros(shape: Any, dtype: Any = None) -> Any:
    """A tile of zeros, of f32 by default."""
    return frontend.creation.full(shape, 0.0, dtype)


@primitive
def ones(shape: Any, dtype: Any = None) -> Any:
    """A tile of ones, of f32 by default."""
    return frontend.creation.full(shape, 1.0, dtype)


@primitive
def full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    """A tile of one value. A Python float gives f32 by default, and an int i64."""
    return frontend.creation.full(shape, fill_value, dtype)


@takes_view
@primitive
def zeros_like(x: Any, dtype: Any = None) -> Any:
    """A tile of zeros with the shape of `x`, and by default its element type."""
    return frontend.creation.full_like(x, 0, dtype)


@takes_view
@primitive
def ones_like(x: Any, dtype: Any = None) -> Any:
    """A tile of ones with the shape of `x`, and by default its element type."""
    return frontend.creation.full_like(x, 1, dtype)


@takes_view
@primitive
def full_like(x: Any, fill_value: Any, dtype: Any = None) -> Any:
    """A tile of one value with the shape of `x`, and by default its element type."""
    return frontend.creation.full_like(x, fill_value, dtype)


@primitive
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    """The ints of a `range`, as a tile of i64 by default."""
    return frontend.creation.arange(start, stop, step, dtype)


@primitive
def eye(rows: Any, columns: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    """A matrix with ones on diagonal `k` and zeros elsewhere, of f32 by default."""
    return frontend.creation.eye(rows, columns, k, dtype)


@primitive
def random(seed: Any, index: Any) -> Any:
    """f32 in [0, 1) for each integer index: the top 24 bits of Philox4x32-10's first word, with `seed` as the key."""
    return frontend.elementwise.random(seed, index)
