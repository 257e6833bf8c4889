"""Where a rank's tensors are. This is the host's memory; a fabric for devices brings a subclass."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

import htp
from htp_tile.calling.arrays import Array, Export, as_array
from htp_tile.calling.devices import Remote
from htp_tile.calling.memory import aligned_empty, reach
from htp_tile.normal.statements import Op


def as_bytes(array: Array) -> Array:
    """Of a row-major array, whose memory it shares."""
    return array.reshape(-1).view(np.uint8)


def phantom_of(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array that has a shape and a type, and takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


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
    name = "the host"

    def view(self, value: Any, name: str, written: bool = False) -> tuple[Array, Export | None]:
        """A caller's array where it is, and what turns a result into the same kind of array."""
        return as_array(value, name, written)

    def gathers_here(self, export: Export | None) -> bool:
        """Whether that export takes a whole result in this memory, and not in the host's."""
        return False

    def lend(self, array: Array) -> Any:
        """The array as a user may have it."""
        return array

    def holds(self, array: Array) -> bool:
        return not isinstance(array, Remote)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        return aligned_empty(shape, dtype)

    def strided(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        low, high = reach(shape, strides, dtype.itemsize)
        return np.ndarray(shape, dtype, self.empty((high - low,), np.dtype(np.uint8)), -low, strides)

    def copy(self, to: Array, source: Any) -> None:
        """With any strides, and from a NumPy scalar too. Either side may be on the host."""
        if isinstance(source, Remote) or isinstance(to, Remote):
            message = "a sharded array is on a device, and this runs on the host's memory"
            raise htp.Error("call.wrong-device", message, hint="pass `dist.shard(np.asarray(x), x.facet)`")
        to[...] = source

    def toggle(self, to: Array, source: Array) -> None:
        """The exclusive or of unsigned ints."""
        to ^= source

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

    def working(self) -> AbstractContextManager[None]:
        """Work inside comes after the caller's own. When the block ends it is done, and its errors are raised."""
        return nullcontext()

    def later(self, work: Callable[[], None]) -> Callable[[], None]:
        """The work, for any thread to do: after the kernels launched so far, and beside those that follow."""
        return work

    def kernel(self, part: htp.Package, on_host: Callable[..., Any]) -> Callable[..., Any]:
        """What launches one of the rank's kernels on tensors in this memory."""
        return on_host

    def reference(self, op: Op, on_host: Callable[..., Any], is_zeroed: bool = False) -> Callable[..., Any]:
        """What carries out one of the other statements of the rank's program: a buffer, a copy, a view or an index."""
        return on_host
