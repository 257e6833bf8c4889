"""Reads and makes DLPack's capsules, of either version."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from htp_tile.calling.arrays import Array
from htp_tile.calling.devices import Remote
from htp_tile.dtypes import BY_NUMPY_NAME

ON_GPU = (2, 13)  # CUDA's memory, and its managed memory
_READ_ONLY = 1
_SIZED = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}
_NAMED = {6: "bool", 10: "float8_e4m3fn", 12: "float8_e5m2"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def export(value: Any, stream: int | None) -> Any:
    """A capsule, whose memory is ready in the order of that stream, and stays while the capsule does."""
    try:
        return value.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:
        return value.__dlpack__(stream=stream)


def capsule_of(view: Array, ordinal: int, max_version: tuple[int, int] | None) -> Any:
    """Lends an array that is on that GPU. NumPy makes the capsule, which keeps the array, but knows only the host."""
    codes = {f"{kind}{8 * view.itemsize}": code for code, kind in _SIZED.items()}
    codes |= {each: code for code, each in _NAMED.items()}
    bits: Any = np.asarray(view).view(f"u{view.itemsize}")
    capsule = bits.__dlpack__(max_version=max_version) if max_version else bits.__dlpack__()
    address = _pointer_of(capsule, kind := _name_of(capsule))
    tensor = _Versioned.from_address(address).tensor if kind == b"dltensor_versioned" else _Tensor.from_address(address)
    tensor.device[:], tensor.code = (ON_GPU[0], ordinal), codes[view.dtype.name]
    return capsule


def view_of(capsule: Any, writable: bool = True) -> Array:
    """The capsule is not consumed, so it is its own destructor that releases the memory."""
    name = _name_of(capsule)
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(_pointer_of(capsule, name))
        if versioned.version[0] != 1:
            raise ValueError(f"it has version {versioned.version[0]} of DLPack")
        tensor, writable = versioned.tensor, writable and not versioned.flags & _READ_ONLY
    else:
        tensor = _Tensor.from_address(_pointer_of(capsule, b"dltensor"))
    known = BY_NUMPY_NAME.get(_NAMED.get(tensor.code) or f"{_SIZED.get(tensor.code)}{tensor.bits}")
    # Raw bytes stand for a type that kernels lack, which the call's own check then refuses.
    dtype = known.dtype if known and tensor.lanes == 1 else np.dtype(f"V{-(-tensor.bits * tensor.lanes // 8)}")
    strides = [stride * dtype.itemsize for stride in tensor.strides[: tensor.ndim]] if tensor.strides else None
    shape = tensor.shape[: tensor.ndim] if tensor.ndim else ()
    return Remote.at((tensor.data or 0) + tensor.byte_offset, shape, strides, dtype, writable)
