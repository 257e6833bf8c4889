"""MPI, through mpi4py."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

import htp
from htp_distributed import ending, environment
from htp_distributed.engines.base import Done, Engine, Group, Launcher, Partition
from htp_tile.calling.arrays import Array

_SHIFT_TAG, _NOTICE_TAG = 30_000, 30_001
_MOST_BEFORE_MPI_4 = 2**31 - 1


class MpiLauncher(Launcher):
    def __init__(self) -> None:
        self._adopted: list[tuple[Any, MpiEngine]] = []
        self._world: MpiEngine | None = None

    def claim(self) -> int:
        return int(environment.mpi_place() is not None)

    def join(self) -> Engine:
        if self._world is None:
            _, size = environment.mpi_place() or (0, 1)
            with ending.joining():
                mpi = _library()
                if (found := mpi.COMM_WORLD.size) != size:
                    message = f"the launcher started {size} ranks, but {mpi.get_vendor()[0]} finds {found}"
                    hint = "use the `mpiexec` of the MPI that mpi4py loads; to use the machine's own, uninstall `mpich`"
                    raise htp.Error("dist.no-engine", message, hint=hint)
                self._world = MpiEngine(mpi, mpi.COMM_WORLD)
        return self._world

    def adopt(self, communicator: Any) -> Engine | None:
        if not (mpi := sys.modules.get("mpi4py.MPI")) or not isinstance(communicator, mpi.Intracomm):
            return None
        if not communicator:
            raise htp.Error("dist.bad-usage", "this communicator is null", hint="pass one that this rank is in")
        if not any(each is communicator for each, _ in self._adopted):
            self._adopted.append((communicator, MpiEngine(_library(), communicator)))
        return next(engine for each, engine in self._adopted if each is communicator)


def _library() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as cause:
        message = f"this process is a rank of an MPI job, but mpi4py does not load: {cause}"
        raise htp.Error("dist.no-engine", message, hint="run `pip install mpi4py mpich`") from None
    if not MPI.Is_initialized():
        MPI.Init_thread()
    if MPI.Is_finalized() or MPI.Query_thread() < MPI.THREAD_MULTIPLE:
        message = "MPI has been finalized, or does not allow calls from several threads"
        raise htp.Error("dist.no-engine", message, hint="leave MPI's start and end to mpi4py, with its defaults")
    return MPI


class MpiEngine(Engine):
    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._mpi, self._own = mpi, communicator.Dup()  # the user's messages and ours never meet
        self.rank, self.size = self._own.rank, self._own.size
        self._unsent: list[Any] = []

    def group(self, partition: Partition) -> Group:
        number, members = next((at, each) for at, each in enumerate(partition) if self.rank in each)
        return _MpiGroup(self._mpi, self._own.Split(number, members.index(self.rank)))

    def send(self, data: Array, to: int, tag: int) -> Done:
        return _done(self._own.Isend(data, to, tag))

    def receive(self, data: Array, source: int, tag: int) -> Done:
        return _done(self._own.Irecv(data, source, tag))

    def notify(self, notice: bytes) -> None:
        if not self._mpi.Is_finalized():
            others = (rank for rank in range(self.size) if rank != self.rank)
            self._unsent += [self._own.Isend(notice, rank, _NOTICE_TAG) for rank in others]
            self._unsent = [each for each in self._unsent if not each.Test()]

    def notices(self) -> list[bytes]:
        found, status = [], self._mpi.Status()
        while message := self._own.Improbe(tag=_NOTICE_TAG, status=status):
            message.Recv(notice := bytearray(status.Get_count()))
            found.append(bytes(notice))
        return found


class _MpiGroup(Group):
    def __init__(self, mpi: Any, communicator: Any) -> None:
        self._own = communicator
        self._operations = {"sum": mpi.SUM, "prod": mpi.PROD, "max": mpi.MAX, "min": mpi.MIN}
        self._has_large_counts = mpi.Get_version() >= (4, 0)

    def all_reduce(self, send: Array, receive: Array, combine: str) -> Done:
        self._check(send)
        return _done(self._own.Iallreduce(send, receive, self._operations[combine]))

    def reduce_scatter(self, send: Array, receive: Array, counts: Sequence[int], combine: str) -> Done:
        self._check(send)
        return _done(self._own.Ireduce_scatter(send, receive, counts, self._operations[combine]))

    def all_gather(self, send: Array, receive: Array, counts: Sequence[int]) -> Done:
        self._check(receive)
        if len(set(counts)) == 1:
            return _done(self._own.Iallgather(send, receive))
        return _done(self._own.Iallgatherv(send, _in_pieces(receive, counts)))

    def all_to_all(self, send: Array, sent: Sequence[int], receive: Array, received: Sequence[int]) -> Done:
        self._check(send, receive)
        return _done(self._own.Ialltoallv(_in_pieces(send, sent), _in_pieces(receive, received)))

    def shift(self, send: Array, to: int, receive: Array, source: int) -> Done:
        self._check(send, receive)
        return _done(self._own.Irecv(receive, source, _SHIFT_TAG), self._own.Isend(send, to, _SHIFT_TAG))

    def _check(self, *arrays: Array) -> None:
        if not self._has_large_counts and (count := max(map(np.size, arrays))) > _MOST_BEFORE_MPI_4:
            message = f"a collective of {count:,} items needs version 4 of the MPI standard, and this library is older"
            raise htp.Error("dist.count.unsupported", message, hint="use MPICH 4 or later, or move less at a time")


def _in_pieces(array: Array, counts: Sequence[int]) -> list[Any]:
    return [array, (list(counts), [0, *accumulate(counts[:-1])])]


def _done(*requests: Any) -> Done:
    return lambda: all(each.Test() for each in requests)
