"""Where a rank's tensors are. This is the host's memory; a fabric for devices brings a subclass."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import htp
from htp_tile.calling.arrays import Array, Export, as_array
from htp_tile.calling.memory import aligned_empty
from htp_tile.normal.statements import Op


def wire_dtype(dtype: np.dtype[Any], combine: str) -> np.dtype[Any]:
    """What values travel as when they are reduced. Engines lack narrow floats and i16, and ignore NaN in a maximum."""
    if not combine:
        return dtype
    if dtype.kind not in "biu" and combine in ("sum", "prod"):
        return np.dtype(f"f{max(dtype.itemsize, 4)}")
    return np.dtype(f"i{4 if dtype.itemsize == 2 else dtype.itemsize}")


def wire_combine(dtype: np.dtype[Any], combine: str) -> str:
    return {"sum": "max", "prod": "min"}.get(combine, combine) if dtype.kind == "b" else combine


def neutral(wire: np.dtype[Any], combine: str) -> Any:
    """What a rank that has no term brings."""
    if combine in ("max", "min"):
        return wire.type(np.iinfo(wire).min if combine == "max" else np.iinfo(wire).max)
    return wire.type(1 if combine == "prod" else -0.0)


class Memory:
    def view(self, value: Any, name: str, written: bool = False) -> tuple[Array, Export | None]:
        """A caller's array where it is, and what turns a result into the same kind of array."""
        return as_array(value, name, written)

    def holds(self, array: Array) -> bool:
        return True

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return aligned_empty(shape, dtype)

    def copy(self, to: Array, source: Any) -> None:
        """With any strides, and from a NumPy scalar too. Either side may be on the host."""
        to[...] = source

    def encode(self, to: Array, source: Array, combine: str) -> None:
        """Copy to the `wire_dtype`. For "max" and "min" the ints are in the order of the values, and NaN wins."""
        kind, width = source.dtype.kind, source.itemsize
        if kind in "bi" or combine in ("sum", "prod"):
            np.copyto(to, source, casting="unsafe")
            return
        bits, limits = source.view(f"i{width}"), np.iinfo(f"i{width}")
        if kind == "u":
            to[...] = bits ^ limits.min
        else:
            ordered = np.where(bits < 0, bits ^ limits.max, bits)
            to[...] = np.where(np.isnan(source), limits.max if combine == "max" else limits.min, ordered)

    def decode(self, to: Array, source: Array, combine: str) -> None:
        kind, width = to.dtype.kind, to.itemsize
        if kind in "bi" or combine in ("sum", "prod"):
            with np.errstate(all="ignore"):
                np.copyto(to, source, casting="unsafe")
            return
        bits, limits = source.astype(f"i{width}"), np.iinfo(f"i{width}")
        to.view(bits.dtype)[...] = bits ^ limits.min if kind == "u" else np.where(bits < 0, bits ^ limits.max, bits)

    def kernel(self, part: htp.Package, on_host: Callable[..., Any]) -> Callable[..., Any]:
        """What launches one of the rank's kernels on tensors in this memory."""
        return on_host

    def reference(self, op: Op, on_host: Callable[..., Any]) -> Callable[..., Any]:
        """What carries out one of the other statements of the rank's program: a buffer, a copy, a view or an index."""
        return on_host
