"""A job's communicators, and each collective as NCCL's calls."""

from __future__ import annotations

import atexit
import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from ctypes import byref, c_void_p
from itertools import accumulate
from typing import Any

import htp
from htp_distributed.engines.base import Done, Fabric, Group, Partition
from htp_distributed.jobs import Job
from htp_distributed.nccl import library
from htp_distributed.nccl.gpu_memory import GpuMemory
from htp_distributed.nccl.library import REDUCTIONS, TYPES
from htp_distributed.nccl.streams import Streams, too_few_gpus
from htp_tile.calling.arrays import Array
from htp_tile.calling.memory import address_of

_CLOSING_SECONDS = 2
_BYTE = TYPES["uint8"]

Call = tuple[Any, ...]
"""A function's name and its arguments, without the communicator and the stream."""


class NcclFabric(Fabric):
    def __init__(self, job: Job) -> None:
        self._job, self._streams = job, Streams(job.rank)
        self._library = library.installed()
        self.memory = GpuMemory(self._streams)
        self._communicators: list[c_void_p] = []
        self._lock = threading.RLock()  # no thread may be inside NCCL while another aborts
        job.on_failure.append(self._abort)
        atexit.register(self._close, os.getpid())

    def group(self, partition: Partition) -> Group:
        job, gpu, identifier = self._job, self._streams.gpu, library.UniqueId()
        members = next(each for each in partition if job.rank in each)
        position, communicator = members.index(job.rank), c_void_p()
        if not position:
            with self._lock, gpu.current():
                self._library.call("ncclGetUniqueId", byref(identifier))
        card = bytes(gpu.call("cuDeviceGetUuid", gpu.device).bytes).hex()
        cards, identifiers = zip(
            *job.gather(job.everyone, "NCCL's start", [card, bytes(identifier).hex()]), strict=True
        )
        for rank, each in enumerate(cards):
            if (first := cards.index(each)) != rank:
                raise too_few_gpus(f"ranks {first} and {rank} have the same GPU, which NCCL does not allow")
        identifier = library.UniqueId.from_buffer_copy(bytes.fromhex(identifiers[members[0]]))
        config = library.without_blocking()
        with self._lock, gpu.current():
            try:
                self._library.call(
                    "ncclCommInitRankConfig", byref(communicator), len(members), identifier, position, byref(config)
                )
            finally:
                self._communicators += [communicator] if communicator else []
        job.wait(lambda: self._is_ready(communicator))
        return _NcclGroup(self, communicator, position)

    def _is_ready(self, communicator: c_void_p) -> bool:
        with self._lock, self._streams.gpu.current():
            self._job.raise_failure()  # after which the communicator is gone
            return self._library.is_ready(communicator)

    def start(self, communicator: c_void_p, calls: Sequence[Call]) -> Done:
        """Several calls are made as one group, so that none waits for another."""
        if not calls:
            return lambda: True
        streams, is_group = self._streams, len(calls) > 1
        streams.wait()  # what a failed kernel has left must not reach the other ranks
        with self._lock, streams.gpu.current():
            self._job.raise_failure()
            if is_group:
                self._library.call("ncclGroupStart")
            try:
                for call in calls:
                    self._library.call(*call, communicator, streams.for_transfers)
            finally:
                status = self._library.api.ncclGroupEnd() if is_group else 0
            self._library.check("`ncclGroupEnd`", status)
        event = None

        def done() -> bool:
            nonlocal event
            if not self._is_ready(communicator):  # until then its kernels may not be on the stream
                return False
            event = event or streams.mark(streams.for_transfers)
            return event.has_passed() and self._is_ready(communicator)

        return done

    def _abort(self) -> None:
        with self._lock:
            while self._communicators:
                communicator = self._communicators.pop()
                with suppress(htp.Error), self._streams.gpu.current():
                    self._library.call("ncclCommAbort", communicator)

    def _close(self, process: int) -> None:
        """Lets what is still on its way arrive, but does not wait long for ranks that go on."""
        if os.getpid() != process or not self._communicators:
            return
        deadline = time.monotonic() + _CLOSING_SECONDS
        with suppress(htp.Error), self._lock, self._streams.gpu.current():
            for each in self._communicators:
                self._library.call("ncclCommFinalize", each)
            while self._communicators and time.monotonic() < deadline:
                if self._library.is_ready(self._communicators[0]):
                    self._library.call("ncclCommDestroy", self._communicators.pop(0))
                else:
                    time.sleep(0.001)
        self._abort()


class _NcclGroup(Group):
    """NCCL's collectives take one count for all ranks, so uneven ones are a group with a call for each piece."""

    def __init__(self, fabric: NcclFabric, communicator: c_void_p, position: int) -> None:
        self._fabric, self._communicator, self._position = fabric, communicator, position

    def _start(self, *calls: Call) -> Done:
        return self._fabric.start(self._communicator, calls)

    def _whole(self, name: str, send: Array, receive: Array, count: int, *rest: int) -> Done:
        return self._start((name, address_of(send), address_of(receive), count, *rest)) if count else self._start()

    def all_reduce(self, send: Array, receive: Array, combine: str) -> Done:
        return self._whole("ncclAllReduce", send, receive, send.size, TYPES[send.dtype.name], REDUCTIONS[combine])

    def reduce_scatter(self, send: Array, receive: Array, counts: Sequence[int], combine: str) -> Done:
        how, own = (TYPES[send.dtype.name], REDUCTIONS[combine]), self._position
        if len(set(counts)) == 1:
            return self._whole("ncclReduceScatter", send, receive, counts[0], *how)
        return self._start(
            *(
                ("ncclReduce", piece, address_of(receive) if root == own else None, count, *how, root)
                for root, piece, count in _pieces(send, counts)
            )
        )

    def all_gather(self, send: Array, receive: Array, counts: Sequence[int]) -> Done:
        if len(set(counts)) == 1:
            return self._whole("ncclAllGather", send, receive, counts[0], _BYTE)
        return self._start(
            *(
                ("ncclBroadcast", address_of(send) if root == self._position else piece, piece, count, _BYTE, root)
                for root, piece, count in _pieces(receive, counts)
            )
        )

    def all_to_all(self, send: Array, sent: Sequence[int], receive: Array, received: Sequence[int]) -> Done:
        return self._start(
            *(("ncclSend", piece, count, _BYTE, peer) for peer, piece, count in _pieces(send, sent)),
            *(("ncclRecv", piece, count, _BYTE, peer) for peer, piece, count in _pieces(receive, received)),
        )

    def shift(self, send: Array, to: int, receive: Array, source: int) -> Done:
        sides = ("ncclSend", send, to), ("ncclRecv", receive, source)
        return self._start(
            *((name, address_of(data), data.size, _BYTE, peer) for name, data, peer in sides if data.size)
        )


def _pieces(array: Array, counts: Sequence[int]) -> list[tuple[int, int, int]]:
    """The member, address and count of each that is not empty."""
    places = enumerate(zip(accumulate(counts, initial=0), counts, strict=False))
    return [(member, address_of(array) + start * array.itemsize, count) for member, (start, count) in places if count]
