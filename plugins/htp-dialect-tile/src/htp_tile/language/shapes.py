"""Shapes. Those that only rearrange give a view of a tensor."""

from __future__ import annotations

from typing import Any

from htp_tile.language.primitives import frontend, primitive


@primitive
def reshape(x: Any, shape: Any) -> Any:
    """The same elements in row-major order. One size may be -1. A tensor's strides must allow a view."""
    return frontend.shaping.reshape(x, shape)


@primitive
def transpose(x: Any, axes: Any = None) -> Any:
    """With its axes in this order, or else reversed."""
    return frontend.shaping.transpose(x, axes)


@primitive
def swapaxes(x: Any, axis1: int, axis2: int) -> Any:
    """With two axes exchanged."""
    return frontend.shaping.swapaxes(x, axis1, axis2)


@primitive
def moveaxis(x: Any, source: Any, destination: Any) -> Any:
    """With some axes moved, and the others in their order."""
    return frontend.shaping.moveaxis(x, source, destination)


@primitive
def expand_dims(x: Any, axis: Any) -> Any:
    """With new axes of length 1, which broadcast."""
    return frontend.shaping.expand_dims(x, axis)


@primitive
def squeeze(x: Any, axis: Any = None) -> Any:
    """Without these axes of length 1; by default, without those that were written as 1."""
    return frontend.shaping.squeeze(x, axis)


@primitive
def flip(x: Any, axis: Any = None) -> Any:
    """With these axes, or all, reversed."""
    return frontend.shaping.flip(x, axis)


@primitive
def split(x: Any, sections: Any, axis: int = 0) -> Any:
    """A list of parts: so many equal ones, or those between the listed positions."""
    return frontend.shaping.split(x, sections, axis)


@primitive
def broadcast_to(x: Any, shape: Any) -> Any:
    """Stretched along its missing axes, and those written as 1."""
    return frontend.shaping.broadcast_to(x, shape)


@primitive
def concatenate(tiles: Any, axis: Any = 0) -> Any:
    """Tiles joined along an axis."""
    return frontend.shaping.concatenate(tiles, axis)


@primitive
def stack(tiles: Any, axis: int = 0) -> Any:
    """Tiles joined along a new axis."""
    return frontend.shaping.stack(tiles, axis)


@primitive
def take(x: Any, indices: Any, axis: Any = None) -> Any:
    """`x` indexed by a tile along one axis."""
    return frontend.shaping.take(x, indices, axis)


@primitive
def take_along_axis(x: Any, indices: Any, axis: Any = -1) -> Any:
    """From each line of `x` along the axis, the elements that the same line of `indices` names."""
    return frontend.shaping.take_along_axis(x, indices, axis)


@primitive
def roll(x: Any, shift: Any, axis: Any = None) -> Any:
    """Shifted along an axis, or a tuple of them; what leaves at the end comes back at the front."""
    return frontend.shaping.roll(x, shift, axis)


@primitive
def repeat(x: Any, repeats: Any, axis: Any = None) -> Any:
    """With each element repeated along an axis."""
    return frontend.shaping.repeat(x, repeats, axis)


@primitive
def pad(x: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    """Widened by `(before, after)` on each axis. `mode` is "constant", "edge", "wrap" or "reflect".
    `constant_values` is one value, `(before, after)`, or such a pair for each axis.
    """
    return frontend.shaping.pad(x, pad_width, mode, constant_values)


@primitive
def tril(x: Any, k: Any = 0) -> Any:
    """With zeros above diagonal `k` of its last two axes."""
    return frontend.shaping.triangle(x, k, lower=True)


@primitive
def triu(x: Any, k: Any = 0) -> Any:
    """With zeros below diagonal `k` of its last two axes."""
    return frontend.shaping.triangle(x, k, lower=False)


@primitive
def bitcast(x: Any, dtype: Any) -> Any:
    """The same bits as another type, like NumPy's `view`: between widths, the last axis changes its length."""
    return frontend.bitcasts.bitcast(x, dtype)
