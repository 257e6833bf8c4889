"""Arrays that are not in the host's memory. Plugins know the devices, and say which target runs on each."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np

import htp
from htp_tile.calling.arrays import Array, as_array
from htp_tile.calling.layouts import PackedArray


class Devices(ABC):
    """An extension of the kind `devices`. It is loaded only for an argument that the host can't use."""

    @abstractmethod
    def target_for(self, value: Any) -> str | None:
        """The target for the device that holds this array, or None if it is not one of these."""

    @abstractmethod
    def view(self, value: Any, name: str) -> Array | None:
        """The argument `name` as a `Remote`, or None if it is not on one of these devices."""


class Remote(np.ndarray[Any, Any]):
    """The address, type, shape and strides of an array on a device. The host must never touch its elements."""

    def __repr__(self) -> str:
        return f"Remote(shape={self.shape}, strides={self.strides}, dtype={self.dtype})"

    __str__ = __repr__

    @staticmethod
    def at(
        address: int, shape: Sequence[int], strides: Sequence[int] | None, dtype: np.dtype[Any], writable: bool = True
    ) -> Array:
        """Strides count bytes, and None is row-major."""
        interface = {
            "version": 3,
            "data": (address or 16, not writable),  # an empty array may have no address, which NumPy refuses
            "shape": tuple(shape),
            "strides": None if strides is None else tuple(strides),
            "typestr": f"|V{dtype.itemsize}",
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype, Remote)


def _installed() -> Iterator[Devices]:
    registry = htp.registry()
    return (registry.instance("devices", each.name, Devices) for each in registry.extensions("devices"))


def view_anywhere(value: Any, name: str, written: bool = False) -> tuple[Array, Any]:
    """As `as_array`, but an array on a device is a `Remote`."""
    try:
        return as_array(value, name, written)
    except htp.Error:
        for devices in _installed():
            if (view := devices.view(value, name)) is not None:
                return view, None
        raise


def held_here(value: Any) -> Any:
    """Of an array that is spread over processes, such as a DTensor, the part in this one."""
    return value.to_local() if hasattr(type(value), "to_local") else value


def target_of(value: Any) -> str | None:
    """The target for the device that an argument is on. None for the host, and for a device that no plugin knows."""
    value = value.data if isinstance(value, PackedArray) else held_here(value)
    try:
        as_array(value, "")
    except htp.Error:
        return next(filter(None, (devices.target_for(value) for devices in _installed())), None)
    return None


def _dlpack_place(value: Any) -> Hashable:
    try:
        return tuple(value.__dlpack_device__())
    except (BufferError, RuntimeError, TypeError, ValueError, AttributeError):
        return None


class _Places(dict[type, Callable[[Any], Hashable]]):
    def __missing__(self, kind: type) -> Callable[[Any], Hashable]:
        if (torch := sys.modules.get("torch")) and issubclass(kind, torch.Tensor):
            self[kind] = attrgetter("device")
        elif hasattr(kind, "to_local"):
            self[kind] = lambda spread: PLACES[type(local := spread.to_local())](local)
        elif issubclass(kind, PackedArray):
            self[kind] = lambda packed: PLACES[type(packed.data)](packed.data)
        else:
            self[kind] = _dlpack_place if hasattr(kind, "__dlpack_device__") else type
        return self[kind]


PLACES = _Places()
"""For each type of array, a quick function whose value tells the devices apart."""
