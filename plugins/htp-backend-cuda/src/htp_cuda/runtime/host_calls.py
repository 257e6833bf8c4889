"""Calls on arrays in the host's memory, which are copied to the GPU and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import htp
from htp_cuda.runtime.driver import Gpu
from htp_cuda.runtime.memory import StreamMemory
from htp_cuda.runtime.program import Program
from htp_tile.calling import array_entry
from htp_tile.calling.arrays import Array, bits_of
from htp_tile.calling.layouts import StridedLayout, read_layout
from htp_tile.calling.memory import address_of, reach, words_of
from htp_tile.calling.rows import by_rows
from htp_tile.signature import Signature

_STREAM = 0  # the default one, in whose order plain copies run
_SMALL_BYTES = 1 << 20


def host_entry(signature: Signature, program: Program, find_gpu: Callable[[], Gpu]) -> Callable[..., Any]:
    layouts = [read_layout(each.layout) for each in signature.parameters]
    written = [each.written for each in signature.parameters]

    def launch(dims: Sequence[int], arguments: Sequence[Any], results: Sequence[Array]) -> None:
        gpu = find_gpu()
        run = program.on(gpu).run
        gpu.raise_pending()
        words, outputs = list(dims), []
        with gpu.current(), StreamMemory(gpu, _STREAM) as memory:
            for value, layout, is_written in zip(arguments, layouts, written, strict=True):
                if not isinstance(value, np.ndarray):
                    words.append(value)
                    continue
                mirror = _Mirror(value, _image_of(value, layout), memory)
                mirror.upload(gpu)
                words += mirror.words
                outputs += [mirror] * is_written
            for result in results:
                outputs.append(_Mirror(result, result if _is_dense(result) else _blank(result, result.strides), memory))
                words += outputs[-1].words
            with gpu.own_record(program.prints) as record:
                run(_STREAM, record.address, memory.allocate, *words)
                gpu.call("cuStreamSynchronize", _STREAM)
            for mirror in outputs:
                mirror.download(gpu)

    def launch_and_free(*given: Any) -> None:
        try:
            launch(*given)
        finally:
            with suppress(htp.Error), (gpu := find_gpu()).current():
                gpu.call("cuStreamSynchronize", _STREAM)

    return array_entry(signature, by_rows(signature, program.rows, launch_and_free) if program.rows else launch)


class _Mirror:
    """An array's copy on the GPU. It lies as `image` does, which is the array itself if that has no gaps."""

    def __init__(self, array: Array, image: Array, memory: StreamMemory) -> None:
        self._array, self._image = array, image
        low, high = reach(image.shape, image.strides, image.itemsize)
        self._host, self._size = address_of(image) + low, high - low
        # Keeping the alignment lets a simulation take the path that this view of a GPU's array would.
        skew = (address_of(array) + low) % 16 if image.strides == array.strides else 0
        self._device = memory.allocate(skew + self._size).address + skew
        self.words = words_of(image, self._device - low)

    def upload(self, gpu: Gpu) -> None:
        if self._image is not self._array:
            distinct = (*(slice(None) if stride else slice(1) for stride in self._image.strides), ...)
            bits_of(self._image)[distinct] = bits_of(self._array)[distinct]
        if self._size:
            gpu.call("cuMemcpyHtoD", self._device, self._host, self._size)

    def download(self, gpu: Gpu) -> None:
        if self._size:
            gpu.call("cuMemcpyDtoH", self._host, self._device, self._size)
        if self._image is not self._array:
            bits_of(self._array)[...] = bits_of(self._image)


def _distinct_bytes(array: Array) -> int:
    return int(array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)].nbytes)


def _is_dense(array: Array) -> bool:
    """Whether no byte lies between its elements."""
    covered = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride > covered:
            return not array.size
        covered += stride * (length - 1)
    return True


def _image_of(array: Array, layout: Any) -> Array:
    """The array, or room for its elements: with the same strides if that wastes little, and otherwise compact."""
    if _is_dense(array):
        return array
    low, high = reach(array.shape, array.strides, array.itemsize)
    if high - low > max(2 * _distinct_bytes(array), _SMALL_BYTES):
        strides, room = [0] * array.ndim, array.itemsize
        for axis in sorted(range(array.ndim), key=lambda axis: abs(array.strides[axis])):
            if array.strides[axis]:
                strides[axis], room = room, room * array.shape[axis]
        compact = _blank(array, strides)
        if not isinstance(layout, StridedLayout) or layout.fits(compact):
            return compact
    return _blank(array, array.strides)


def _blank(like: Array, strides: Sequence[int]) -> Array:
    low, high = reach(like.shape, strides, like.itemsize)
    try:
        return np.ndarray(like.shape, like.dtype, np.zeros(high - low, np.uint8), -low, tuple(strides))
    except MemoryError:
        message = f"there is no room for a copy of {high - low} bytes on its way to the GPU"
        raise htp.Error("run.out-of-memory", message, hint="work on a part of the data at a time") from None
