"""A driver with the interface of `cuda.bindings.driver`, whose GPUs are emulated.

What can happen to a right program comes back as a status. What NVIDIA's documentation forbids raises an error.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import htp
from htp_cuda.runtime.driver import OLDEST_VERSION
from htp_cuda.runtime.tensor_maps import ENCODER
from htp_cuda.simulator.card import Card, Code
from htp_cuda.simulator.constants import Constants
from htp_cuda.simulator.streams import Stream, Work, require

_STATUS = Constants.CUresult
_OK = _STATUS.CUDA_SUCCESS
_GLOBAL_MODE = Constants.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL
_DEFAULT_STREAMS = (0, 1, 2)
_DEFAULT_SHARED_BYTES = 48 * 1024

Reply = tuple[Any, ...]


@dataclass(eq=False)
class _Function:
    code: Code
    name: str
    shared_limit: int = _DEFAULT_SHARED_BYTES


@dataclass(eq=False)
class _Event:
    wait: Work | None = None


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.contexts: list[int] = []
        self.mode = _GLOBAL_MODE


class StrictDriver(Constants):
    """A context's handle is its device's number plus one. Only PTX can be run, so it knows just the `cubins` listed."""

    def __init__(self, cards: Sequence[Card], version: int = OLDEST_VERSION) -> None:
        self.cards, self.version = cards, version
        for at, card in enumerate(cards):
            card.skip_addresses(1000 * at)  # so that an address tells its GPU
        self.cubins: dict[bytes, str] = {}
        self._is_started = False
        self._thread = _ThreadState()
        self._streams: dict[int, Stream] = {}
        self._handles = count(0x1000, 0x10)
        self._encoder = ENCODER(self._encode)

    def _card(self) -> Card:
        require(self._is_started, "`cuInit` has not been called")
        require(self._thread.contexts, "this thread has no current context")
        return self.cards[self._thread.contexts[-1] - 1]

    def _is_capturing(self) -> bool:
        return any(each.graph is not None for each in self._streams.values())

    def _stream(self, handle: int) -> Stream:
        card = self._card()
        stream = card.default_stream if handle in _DEFAULT_STREAMS else self._streams.get(handle)
        require(stream is not None and stream.card is card, "the stream is not one of the current context's")
        assert stream is not None
        return stream

    def _unsafe_in_capture(self, what: str) -> None:
        require(self._thread.mode != _GLOBAL_MODE or not self._is_capturing(), f"{what} during a capture")

    def cuDriverGetVersion(self) -> Reply:
        return _OK, self.version

    def cuInit(self, Flags: int) -> Reply:
        require(Flags == 0, "`cuInit` takes no flags")
        self._is_started = bool(self.cards)
        return (_OK if self.cards else _STATUS.CUDA_ERROR_NO_DEVICE,)

    def cuDeviceGetCount(self) -> Reply:
        return _OK, len(self.cards)

    def cuDeviceGet(self, ordinal: int) -> Reply:
        require(self._is_started, "`cuInit` has not been called")
        return (_OK, ordinal) if 0 <= ordinal < len(self.cards) else (_STATUS.CUDA_ERROR_INVALID_DEVICE, None)

    def cuDeviceGetName(self, length: int, dev: int) -> Reply:
        return _OK, b"Stub".ljust(length, b"\0")

    def cuDeviceGetAttribute(self, attrib: Any, dev: int) -> Reply:
        card = self.cards[dev]
        values = {
            "MULTIPROCESSOR_COUNT": card.multiprocessors,
            "COMPUTE_CAPABILITY_MAJOR": card.capability[0],
            "COMPUTE_CAPABILITY_MINOR": card.capability[1],
            "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": card.shared_bytes,
        }
        return _OK, values[attrib.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, dev: int) -> Reply:
        return _OK, dev + 1

    def cuCtxPushCurrent(self, ctx: int) -> Reply:
        require(0 < ctx <= len(self.cards), "there is no such context")
        self._thread.contexts.append(ctx)
        return (_OK,)

    def cuCtxPopCurrent(self) -> Reply:
        self._card()
        return _OK, self._thread.contexts.pop()

    def cuCtxGetCurrent(self) -> Reply:
        return _OK, self._thread.contexts[-1] if self._thread.contexts else 0

    def cuCtxGetDevice(self) -> Reply:
        return _OK, self.cards.index(self._card())

    def cuCtxSynchronize(self) -> Reply:
        card = self._card()
        streams = [card.default_stream, *(each for each in self._streams.values() if each.card is card)]
        require(all(each.graph is None for each in streams), "a wait for the context during a capture")
        for stream in streams:
            stream.finish()
        return (_OK,)

    def cuThreadExchangeStreamCaptureMode(self, mode: Any) -> Reply:
        previous, self._thread.mode = self._thread.mode, mode
        return _OK, previous

    def cuStreamCreate(self, Flags: int) -> Reply:
        """Every stream is non-blocking, which promises the least."""
        self._streams[handle := next(self._handles)] = Stream(self._card())
        return _OK, handle

    def cuStreamSynchronize(self, hStream: int) -> Reply:
        require((stream := self._stream(hStream)).graph is None, "a wait for a stream that is capturing")
        self._unsafe_in_capture("a wait for a stream")
        stream.finish()
        return (_OK,)

    def cuStreamIsCapturing(self, hStream: int) -> Reply:
        return _OK, self.CUstreamCaptureStatus(self._stream(hStream).graph is not None)

    def cuStreamBeginCapture(self, hStream: int, mode: Any) -> Reply:
        require(hStream not in _DEFAULT_STREAMS and mode == _GLOBAL_MODE, "this stream or mode can't be captured")
        self._stream(hStream).graph = []
        return (_OK,)

    def cuStreamEndCapture(self, hStream: int) -> Reply:
        stream = self._stream(hStream)
        graph, stream.graph = stream.graph, None
        return _OK, graph

    def cuGraphLaunch(self, hGraphExec: list[Work], hStream: int) -> Reply:
        for work in hGraphExec:
            self._stream(hStream).submit(work)
        return (_OK,)

    def cuEventCreate(self, Flags: int) -> Reply:
        self._card()
        return _OK, _Event()

    def cuEventRecord(self, hEvent: _Event, hStream: int) -> Reply:
        require((stream := self._stream(hStream)).graph is None, "an event would draw another stream into a capture")
        hEvent.wait = partial(stream.finish, stream.submitted)
        return (_OK,)

    def cuStreamWaitEvent(self, hStream: int, hEvent: _Event, Flags: int) -> Reply:
        require((stream := self._stream(hStream)).graph is None, "a capture waits for work outside it")
        if hEvent.wait:
            stream.submit(hEvent.wait)
        return (_OK,)

    def cuEventDestroy(self, hEvent: _Event) -> Reply:
        hEvent.wait = None
        return (_OK,)

    def cuMemGetInfo(self) -> Reply:
        return _OK, (card := self._card()).memory - sum(card.allocations.values()), card.memory

    def cuMemAlloc(self, bytesize: int) -> Reply:
        self._unsafe_in_capture("an allocation")
        address = self._card().allocate(bytesize)
        return (_OK, address) if address else (_STATUS.CUDA_ERROR_OUT_OF_MEMORY, None)

    def cuMemFree(self, dptr: int) -> Reply:
        self._waited_for(dptr, 1).free(dptr)
        return (_OK,)

    def cuMemAllocAsync(self, bytesize: int, hStream: int) -> Reply:
        require(0 < bytesize < 2**64, "an allocation needs a positive size")
        address = (stream := self._stream(hStream)).card.allocate(bytesize)
        if stream.graph is not None:
            stream.graph_addresses.add(address)
        return (_OK, address) if address else (_STATUS.CUDA_ERROR_OUT_OF_MEMORY, None)

    def cuMemFreeAsync(self, dptr: int, hStream: int) -> Reply:
        stream = self._stream(hStream)
        require(dptr in stream.card.allocations, "what is freed is not allocated")
        require(stream.graph is None or dptr in stream.graph_addresses, "a graph frees what it did not allocate")
        if stream.graph is None:  # a graph keeps its addresses
            stream.submit(partial(stream.card.free, dptr))
        return (_OK,)

    def cuMemHostAlloc(self, bytesize: int, Flags: int) -> Reply:
        self._unsafe_in_capture("an allocation")
        return _OK, self._card().pin(bytesize, bool(Flags & self.CU_MEMHOSTALLOC_DEVICEMAP))

    def cuMemHostGetDevicePointer(self, p: int, Flags: int) -> Reply:
        require(Flags == 0 and p in self._card().mapped, "the host's memory was not allocated for mapping")
        return _OK, self._card().mapped[p]

    def cuPointerGetAttribute(self, attribute: Any, ptr: int) -> Reply:
        owner = next((at for at, card in enumerate(self.cards) if card.holds(ptr, 1)), None)
        return _STATUS.CUDA_ERROR_INVALID_VALUE if owner is None else _OK, owner

    def _waited_for(self, address: int, size: int) -> Card:
        self._unsafe_in_capture("a copy that waits")
        self._card().default_stream.finish()
        require(self._card().holds(address, size), "a copy goes outside any allocation, or into one that was freed")
        return self._card()

    def cuMemcpyHtoD(self, dstDevice: int, srcHost: int, ByteCount: int) -> Reply:
        self._waited_for(dstDevice, ByteCount).write(dstDevice, (ctypes.c_char * ByteCount).from_address(srcHost))
        return (_OK,)

    def cuMemcpyDtoH(self, dstHost: int, srcDevice: int, ByteCount: int) -> Reply:
        ctypes.memmove(dstHost, self._waited_for(srcDevice, ByteCount).read(srcDevice, ByteCount), ByteCount)
        return (_OK,)

    def cuMemcpyDtoDAsync(self, dstDevice: int, srcDevice: int, ByteCount: int, hStream: int) -> Reply:
        card = self._card()
        require(card.holds(dstDevice, ByteCount) and card.holds(srcDevice, ByteCount), "a copy goes out of bounds")
        self._stream(hStream).submit(lambda: card.write(dstDevice, card.read(srcDevice, ByteCount)))
        return (_OK,)

    def cuMemcpyPeerAsync(
        self, dstDevice: int, dstContext: int, srcDevice: int, srcContext: int, ByteCount: int, hStream: int
    ) -> Reply:
        taker, giver = self.cards[dstContext - 1], self.cards[srcContext - 1]
        require(taker.holds(dstDevice, ByteCount) and giver.holds(srcDevice, ByteCount), "a copy goes out of bounds")
        self._stream(hStream).submit(lambda: taker.write(dstDevice, giver.read(srcDevice, ByteCount)))
        return (_OK,)

    def cuMemsetD8Async(self, dstDevice: int, uc: int, N: int, hStream: int) -> Reply:
        require(self._card().holds(dstDevice, N), "a fill goes out of bounds")
        self._stream(hStream).submit(partial(self._card().write, dstDevice, bytes([uc]) * N))
        return (_OK,)

    def cuModuleLoadData(self, image: bytes) -> Reply:
        self._unsafe_in_capture("loading a module")
        if is_cubin := image.startswith(b"\x7fELF"):
            text = self.cubins.get(image)
        else:
            require(image.endswith(b"\0"), "PTX must end in a zero byte")
            text = image[:-1].decode()
        code = None if text is None else self._card().load(text, is_cubin)
        return _OK if code else _STATUS.CUDA_ERROR_NO_BINARY_FOR_GPU, code

    def cuModuleGetFunction(self, hmod: Code, name: bytes) -> Reply:
        require(hmod.card is self._card() and hmod.has(name.decode()), f"the module has no kernel {name!r} here")
        return _OK, _Function(hmod, name.decode())

    def cuFuncSetAttribute(self, hfunc: _Function, attrib: Any, value: int) -> Reply:
        require(0 <= value <= hfunc.code.card.shared_bytes, "a block can't have that much shared memory")
        hfunc.shared_limit = value
        return (_OK,)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(
        self, func: _Function, blockSize: int, dynamicSMemSize: int
    ) -> Reply:
        require(func.code.card is self._card(), "the function belongs to another context")
        require(blockSize > 0 and dynamicSMemSize >= 0, "a block has no threads, or negative shared memory")
        return _OK, self._card().occupancy(blockSize, dynamicSMemSize) * (dynamicSMemSize <= func.shared_limit)

    def cuLaunchKernel(self, f: _Function, *arguments: int) -> Reply:
        *launch, extra = arguments
        require(not extra, "arguments are given both ways")
        return self._launch(f, launch, cooperative=False)

    def cuLaunchCooperativeKernel(self, f: _Function, *arguments: int) -> Reply:
        return self._launch(f, arguments, cooperative=True)

    def _launch(self, function: _Function, arguments: Sequence[int], cooperative: bool) -> Reply:
        blocks, *grid, threads, height, depth, shared, stream, pointers = arguments
        card, code = self._card(), function.code
        require(code.card is card, "the function belongs to another context")
        require([*grid, height, depth] == [1] * 4, "only launches of one dimension are simulated")
        require(0 < blocks < 2**31 and 0 < threads <= 1024, f"{blocks} blocks of {threads} threads can't be launched")
        require(shared <= function.shared_limit, f"{shared} bytes of shared memory need the function's attribute")
        fits = blocks <= card.occupancy(threads, shared) * card.multiprocessors
        require(fits or not cooperative, f"the {blocks} blocks of a cooperative launch can't all run at once")
        sizes = code.parameter_sizes(function.name)
        addresses = (ctypes.c_void_p * len(sizes)).from_address(pointers)
        gaps = [after - before for before, after in zip(addresses, addresses[1:], strict=False)]
        require(gaps == sizes[:-1], f"the arguments lie {gaps} bytes apart, and the kernel takes the sizes {sizes}")
        values = list(map(ctypes.string_at, addresses, sizes))
        self._stream(stream).submit(partial(code.run, function.name, blocks, threads, shared, values, cooperative))
        return (_OK,)

    def cuGetProcAddress(self, symbol: bytes, cudaVersion: int, flags: int) -> Reply:
        require(symbol == b"cuTensorMapEncodeTiled" and 12000 <= cudaVersion <= self.version, "no such function")
        return _OK, ctypes.cast(self._encoder, ctypes.c_void_p).value, 0

    def _encode(self, destination: int, kind: int, rank: int, address: int, *rest: Any) -> int:
        """It is called through C, which no exception crosses."""
        lengths, strides, box, steps, interleave, swizzle, _, fill = rest
        try:
            require(destination % 64 == 0 and 0 < rank <= 5, "a tensor map is misaligned, or has a wrong rank")
            require(steps[:rank] == [1] * rank and (interleave, swizzle, fill) == (0, 3, 0), "this is not simulated")
            itemsize = int(self.CUtensorMapDataType(kind).name.rpartition("UINT")[2]) // 8
            encoded = self._card().tensor_map(address or 0, itemsize, lengths[:rank], strides[: rank - 1], box[:rank])
        except (htp.Error, ValueError):
            return int(_STATUS.CUDA_ERROR_INVALID_VALUE)
        ctypes.memmove(destination, encoded, len(encoded))
        return int(_OK)
