"""A rank's GPU, with one stream for kernels and one for transfers."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import htp
from htp_cuda.runtime import driver
from htp_cuda.runtime.driver import Gpu
from htp_cuda.runtime.memory import padded
from htp_cuda.runtime.records import Record

FOR_KERNELS = 0  # the default stream, in whose order copies from and to the host run
_NON_BLOCKING = 1
_NOT_READY = 600
_LOCAL_RANKS = ("LOCAL_RANK", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")


def too_few_gpus(message: str) -> htp.Error:
    hint = "give each rank a GPU of its own: start fewer ranks on a machine, or run with `--simulate`"
    return htp.Error("nccl.too-few-gpus", message, hint=hint)


class _Chosen(threading.local):
    stream: Any = FOR_KERNELS


class Streams:
    def __init__(self, rank: int) -> None:
        self._rank, self._driver = rank, driver.installed()
        self._gpu: Gpu | None = None
        self._chosen = _Chosen()
        self._records: dict[bool, Record] = {}

    @property
    def gpu(self) -> Gpu:
        """That of the first array that the rank has brought, and otherwise the one of its number on the machine."""
        if self._gpu is None:
            count = int(self._driver.call("cuDeviceGetCount"))
            told = (int(text) for name in _LOCAL_RANKS if (text := os.environ.get(name, "")).isdecimal())
            local = next(told, self._rank % count)
            if local >= count > 1:  # a launcher may show each rank just its own
                raise too_few_gpus(f"this machine has at least {local + 1} ranks, but {count} GPUs")
            self._gpu = self._driver.gpu(local % count)
        return self._gpu

    def claim(self, ordinal: int, name: str) -> None:
        self._gpu = self._gpu or self._driver.gpu(ordinal)
        if self._gpu.ordinal != ordinal:
            message = f"`{name}` is on GPU {ordinal}, but this rank works on GPU {self._gpu.ordinal}"
            raise htp.Error("call.wrong-device", message, hint="keep all of a rank's arrays on one GPU")

    def call(self, name: str, *args: Any) -> Any:
        with self.gpu.current():
            return self.gpu.call(name, *args)

    @cached_property
    def for_transfers(self) -> int:
        return int(self.call("cuStreamCreate", _NON_BLOCKING))

    @property
    def current(self) -> int:
        """Where this thread's work goes."""
        return int(self._chosen.stream)

    def mark(self, stream: int) -> Event:
        return Event(self.gpu, stream)

    @contextmanager
    def transferring(self, after: Event) -> Iterator[None]:
        """Work inside comes after the event, and not after later kernels. It is done when the block ends."""
        self._chosen.stream = self.for_transfers
        try:
            after.precede(self.for_transfers)
            yield
            self.wait()
        finally:
            self._chosen.stream = FOR_KERNELS

    def record(self, prints: bool) -> int:
        """The address at which a kernel reports."""
        if prints not in self._records:
            self._records = {**self._records, prints: self.gpu.shared_record(prints)}  # another thread may be reading
        return self._records[prints].address

    def wait(self) -> None:
        """For this thread's stream, on which no collective is pending. It raises what a kernel has reported."""
        self.call("cuStreamSynchronize", self.current)
        for record in self._records.values():
            if self.current == FOR_KERNELS:
                record.show_prints()
            record.raise_failure()

    def allocate(self, size: int) -> Allocation:
        return Allocation(self.gpu, self.current, size)


class Event:
    """The work that a stream has so far."""

    def __init__(self, gpu: Gpu, stream: int) -> None:
        self._gpu = gpu
        with gpu.current():
            self._handle = gpu.call("cuEventCreate", int(gpu.driver.api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
            weakref.finalize(self, _release, gpu, "cuEventDestroy", self._handle).atexit = False
            gpu.call("cuEventRecord", self._handle, stream)

    def precede(self, stream: int) -> None:
        with self._gpu.current():
            self._gpu.call("cuStreamWaitEvent", stream, self._handle, 0)

    def has_passed(self) -> bool:
        with self._gpu.current():
            (status,) = self._gpu.driver.api.cuEventQuery(self._handle)
        if status and status != _NOT_READY:
            raise self._gpu.driver.error("cuEventQuery", status)
        return not status


class Allocation:
    """Memory that is freed in the order of its stream. Whoever uses it on another keeps it until that work is done."""

    def __init__(self, gpu: Gpu, stream: int, size: int) -> None:
        with gpu.current():
            self.address = int(gpu.call("cuMemAllocAsync", padded(size), stream))
        weakref.finalize(self, _release, gpu, "cuMemFreeAsync", self.address, stream).atexit = False


def _release(gpu: Gpu, name: str, *args: Any) -> None:
    with suppress(htp.Error), gpu.current():  # after a fault every call fails, and the first has been reported
        gpu.call(name, *args)
