"""Arrays on a rank's GPU, and how other libraries get at them."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from htp_cuda.runtime import dlpack
from htp_cuda.runtime.libraries import LEGACY_STREAM
from htp_distributed.nccl.streams import FOR_KERNELS, Streams
from htp_tile.calling.arrays import Array
from htp_tile.calling.devices import Remote
from htp_tile.calling.memory import address_of

_NO_ORDER = -1  # how DLPack's consumer says that it orders the work itself


def owned(owner: object, address: int, shape: Sequence[int], strides: Sequence[int] | None, like: Array) -> Array:
    """A `Remote` with the type of `like`, and writable if that is, which keeps `owner` alive, as its views do."""
    bare = Remote.at(address, shape, strides, np.dtype(f"V{like.itemsize}"), like.flags.writeable)
    holder = SimpleNamespace(__array_interface__=bare.__array_interface__, owner=owner)
    return np.asarray(holder).view(like.dtype, Remote)


class GpuShard:
    """A rank's shard on its GPU. `torch.from_dlpack` and `cupy.asarray` take it without a copy."""

    def __init__(self, view: Array, streams: Streams) -> None:
        self._view, self._streams = view, streams
        self.shape, self.dtype, self.ndim = view.shape, view.dtype, view.ndim

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        view = self._view
        return {
            "version": 3,
            "data": (address_of(view) if view.size else 0, not view.flags.writeable),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": view.dtype.str,
            "stream": LEGACY_STREAM,
        }

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.ON_GPU[0], self._streams.gpu.ordinal

    def __dlpack__(
        self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a shard is lent only where it is; copy the array that you get")
        if stream not in (None, _NO_ORDER, FOR_KERNELS, LEGACY_STREAM):
            assert stream is not None
            self._streams.mark(FOR_KERNELS).precede(stream)
        return dlpack.capsule_of(self._view, self._streams.gpu.ordinal, max_version)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        raise TypeError("this shard is on a GPU; use `torch.from_dlpack`, `cupy.asarray`, or the array's `gather()`")

    def __repr__(self) -> str:
        return f"GpuShard({self.dtype}{list(self.shape)}, on GPU {self._streams.gpu.ordinal})"
