"""NCCL's C interface, as `nccl.h` declares it."""

from __future__ import annotations

import ctypes
import sys
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import htp

IN_PROGRESS = 7
TYPES = {"int8": 0, "uint8": 1, "int32": 2, "int64": 4, "float32": 7, "float64": 8}
REDUCTIONS = {"sum": 0, "prod": 1, "max": 2, "min": 3}
_NAME = "libnccl.so.2"
_OLDEST = 22700  # the first that was built for CUDA 13
_UNSET = -(2**31)
_INSTALL = f'run `{sys.executable} -m pip install "nvidia-nccl-cu13>=2.27"`'


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_ubyte * 128),)


class Config(ctypes.Structure):
    """As release 2.17 has it. Later ones read its size and version, and use their defaults for the rest."""

    _fields_ = (
        ("size", c_size_t),
        ("magic", c_uint),
        ("version", c_uint),
        ("blocking", c_int),
        ("cgaClusterSize", c_int),
        ("minCTAs", c_int),
        ("maxCTAs", c_int),
        ("netName", c_char_p),
    )


def without_blocking() -> Config:
    """Only such a communicator can be aborted at any point."""
    return Config(ctypes.sizeof(Config), 0xCAFEBEEF, 21700, 0, _UNSET, _UNSET, _UNSET, None)


_DATA, _QUEUE = (c_void_p, c_void_p, c_size_t, c_int), (c_void_p, c_void_p)
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "ncclGetVersion": (POINTER(c_int),),
    "ncclGetErrorString": (c_int,),
    "ncclGetLastError": (c_void_p,),
    "ncclGetUniqueId": (POINTER(UniqueId),),
    "ncclCommInitRankConfig": (POINTER(c_void_p), c_int, UniqueId, c_int, POINTER(Config)),
    "ncclCommGetAsyncError": (c_void_p, POINTER(c_int)),
    "ncclCommFinalize": (c_void_p,),
    "ncclCommDestroy": (c_void_p,),
    "ncclCommAbort": (c_void_p,),
    "ncclGroupStart": (),
    "ncclGroupEnd": (),
    "ncclAllReduce": (*_DATA, c_int, *_QUEUE),
    "ncclReduceScatter": (*_DATA, c_int, *_QUEUE),
    "ncclReduce": (*_DATA, c_int, c_int, *_QUEUE),
    "ncclAllGather": (*_DATA, *_QUEUE),
    "ncclBroadcast": (*_DATA, c_int, *_QUEUE),
    "ncclSend": (c_void_p, c_size_t, c_int, c_int, *_QUEUE),
    "ncclRecv": (c_void_p, c_size_t, c_int, c_int, *_QUEUE),
}


class Library:
    def __init__(self, api: Any) -> None:
        self.api = api
        api.ncclGetVersion(byref(version := c_int()))
        if version.value < _OLDEST:
            message = f"this NCCL has the version code {version.value}, and HTP needs release 2.27 or later"
            raise htp.Error("nccl.no-library", message, hint=_INSTALL)
        for name, parameters in _PARAMETERS.items():
            getattr(api, name).argtypes = parameters
        api.ncclGetErrorString.restype = api.ncclGetLastError.restype = c_char_p

    def call(self, name: str, *args: Any) -> None:
        self.check(f"`{name}`", getattr(self.api, name)(*args))

    def is_ready(self, communicator: c_void_p) -> bool:
        """Whether it has dealt with the last call. It raises what has gone wrong in the background."""
        self.call("ncclCommGetAsyncError", communicator, byref(state := c_int()))
        self.check("a communicator", state.value)
        return state.value != IN_PROGRESS

    def check(self, what: str, status: int) -> None:
        if status not in (0, IN_PROGRESS):
            kind, detail = self.api.ncclGetErrorString(status), self.api.ncclGetLastError(None)
            why = b": ".join(filter(None, (kind, detail))).decode(errors="replace").strip()
            raise htp.Error("nccl.failed", f"{what} failed in NCCL: {why}", hint="`NCCL_DEBUG=INFO` shows more")


@cache
def installed() -> Library:
    """The wheel's, which PyTorch uses too, or else the machine's."""
    in_wheels = (Path(folder, "nvidia", "nccl", "lib", _NAME) for folder in sys.path if folder)
    try:
        return Library(ctypes.CDLL(str(next(filter(Path.is_file, in_wheels), _NAME))))
    except (OSError, AttributeError) as cause:
        message = "ranks on NVIDIA's GPUs need NCCL, which did not load"
        raise htp.Error("nccl.no-library", message, notes=[str(cause)], hint=_INSTALL) from None
