"""A rank's tensors on its GPU. Each is a `Remote`, whose elements the host must never touch."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

import htp
from htp_cuda.runtime.device_calls import require_aligned
from htp_cuda.runtime.libraries import Resident, locate
from htp_distributed.memory import Memory
from htp_distributed.nccl import copying, statements
from htp_distributed.nccl.copying import Copier, Steps
from htp_distributed.nccl.lending import GpuShard, owned
from htp_distributed.nccl.streams import FOR_KERNELS, Streams
from htp_tile.calling.arrays import Array, Export
from htp_tile.calling.devices import Remote
from htp_tile.calling.memory import address_of, reach
from htp_tile.normal.statements import Op


class GpuMemory(Memory):
    name = "a GPU"

    def __init__(self, streams: Streams) -> None:
        self._streams, self._copier = streams, Copier(streams)
        self._borrowed: weakref.WeakSet[Resident] = weakref.WeakSet()

    def view(self, value: Any, name: str, written: bool = False) -> tuple[Array, Export | None]:
        if (resident := locate(value)) is None:
            return super().view(value, name, written)
        view = resident.view(name, written)
        require_aligned(view, name)
        if resident.ordinal is not None:
            self._streams.claim(resident.ordinal, name)
        self._borrowed.add(resident)
        self._streams.mark(resident.stream()).precede(FOR_KERNELS)
        return owned(resident, address_of(view), view.shape, view.strides, view), _ToLibrary(self._give, resident)

    def _give(self, like: Resident, array: Array) -> Any:
        strides = tuple(each // array.itemsize for each in array.strides)
        with self._streams.gpu.current():
            made = like.new(self._streams.gpu, array.shape, strides, array.dtype)
        view = made.view("result", False)
        self._streams.mark(made.stream()).precede(FOR_KERNELS)
        self.copy(view, array)
        self._streams.wait()
        return made.value

    def gathers_here(self, export: Export | None) -> bool:
        return isinstance(export, _ToLibrary)

    def lend(self, array: Array) -> Any:
        return GpuShard(array, self._streams)

    def holds(self, array: Array) -> bool:
        return isinstance(array, Remote)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        memory = self._streams.allocate(math.prod(shape) * dtype.itemsize)
        return owned(memory, memory.address, shape, None, np.empty(0, dtype))

    def strided(self, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        low, high = reach(shape, strides, dtype.itemsize)
        memory = self._streams.allocate(high - low)
        return owned(memory, memory.address - low, shape, strides, np.empty(0, dtype))

    def copy(self, to: Array, source: Any) -> None:
        if not to.size:
            return
        if isinstance(source, Remote):
            self._convert(to, source) if isinstance(to, Remote) else self._download(to, source)
        elif not isinstance(to, Remote):
            to[...] = source
        elif np.ndim(source):
            self._upload(to, source)
        else:
            self._copier.fill(to, np.asarray(source, to.dtype).tobytes())

    def encode(self, to: Array, source: Array, combine: str) -> None:
        self._convert(to, source, copying.encoding(source.dtype, combine))

    def decode(self, to: Array, source: Array, combine: str) -> None:
        self._convert(to, source, copying.decoding(to.dtype, combine))

    def toggle(self, to: Array, source: Array) -> None:
        self._convert(to, source, copying.toggling(to.itemsize))

    def here(self, value: Any) -> Array:
        """The array itself, or a copy of what is on the host."""
        if isinstance(value, Remote):
            return value
        value = np.asarray(value)
        self.copy(made := self.empty(value.shape, value.dtype), value)
        return made

    def on_host(self, array: Array) -> Array:
        self.copy(made := np.empty(array.shape, array.dtype), array)
        return made

    def _convert(self, to: Array, source: Array, steps: Steps = ()) -> None:
        if not to.size:
            return
        source = np.broadcast_to(self.here(source), to.shape, subok=True)
        if isinstance(to, Remote) and not np.may_share_memory(to, source):
            self._copier.copy(to, source, steps)
        else:
            self._copier.copy(staged := self.empty(to.shape, _native(to.dtype)), source, steps)
            self.copy(to, staged)

    def _upload(self, to: Array, source: Array) -> None:
        staged = to if to.flags.c_contiguous else self.empty(to.shape, to.dtype)
        dense = np.ascontiguousarray(np.broadcast_to(source, to.shape), to.dtype)
        self._through_default_stream("cuMemcpyHtoD", staged, dense)
        if staged is not to:
            self._copier.copy(to, staged)

    def _download(self, to: Array, source: Array) -> None:
        if not source.flags.c_contiguous:
            self._copier.copy(dense := self.empty(source.shape, source.dtype), source)
            source = dense
        is_direct = (
            to.flags.c_contiguous and to.flags.writeable and (to.dtype, to.shape) == (source.dtype, source.shape)
        )
        staged = to if is_direct else np.empty(source.shape, source.dtype)
        self._through_default_stream("cuMemcpyDtoH", staged, source)
        if not is_direct:
            to[...] = staged

    def _through_default_stream(self, name: str, to: Array, source: Array) -> None:
        self._streams.wait()
        self._streams.call(name, address_of(to), address_of(source), to.nbytes)
        self._streams.call("cuStreamSynchronize", FOR_KERNELS)  # the copy may return before its bytes have landed

    @contextmanager
    def working(self) -> Iterator[None]:
        for stream in {each.stream() for each in list(self._borrowed)}:
            self._streams.mark(stream).precede(FOR_KERNELS)
        yield
        self._streams.wait()

    def later(self, work: Callable[[], None]) -> Callable[[], None]:
        asked = self._streams.mark(FOR_KERNELS)

        def beside_kernels() -> None:
            with self._streams.transferring(asked):
                work()

        return beside_kernels

    def kernel(self, part: htp.Package, on_host: Callable[..., Any]) -> Callable[..., Any]:
        return statements.Kernel(self, self._streams, part).launch

    def reference(self, op: Op, on_host: Callable[..., Any], is_zeroed: bool = False) -> Callable[..., Any]:
        if op.name == "mesh.buffer":
            return partial(statements.buffer, self, is_zeroed)
        return statements.on_gpu(self, op, on_host)


class _ToLibrary(partial[Any]):
    """The export for an argument that is on the GPU."""


def _native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype.isnative else dtype.newbyteorder("=")
