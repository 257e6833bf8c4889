"""Brings what the processes of a network write to every rank that holds the tensor."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

import htp
from htp_async.channels.networks import Network, Use, place
from htp_distributed.jobs import Job
from htp_distributed.memory import as_bytes
from htp_tile.calling.arrays import Array, bits_of

_TAG = 20_001
_HINT = "send the values through a channel, or keep both processes on one rank"


def require_apart(network: Network, homes: Sequence[int]) -> None:
    """Ranks share no memory. A host process may write any tensor that it gets, so it is judged by what it does."""
    for use in network.uses:
        for writer in (each for each in use.writers if each not in network.hosted):
            _require_unread(network, homes, use, writer)


def _require_unread(network: Network, homes: Sequence[int], use: Use, writer: int) -> None:
    for reader in (each for each in use.readers if homes[each] != homes[writer]):
        first, second = (f"`{network.processes[each].name}` on rank {homes[each]}" for each in (writer, reader))
        message = f"{first} writes `{use.name}`, and {second} may read it, but ranks share no memory"
        raise htp.Error("dist.tensor-shared", message, where=place(network.processes[reader].where), hint=_HINT)


class Written:
    """One tensor in one run. Writers on several ranks begin with the first's contents, and their changes are joined."""

    def __init__(
        self, job: Job, network: Network, homes: Sequence[int], use: Use, array: Array, holders: Collection[int]
    ) -> None:
        self._job, self._network, self._homes, self._use, self._holders = job, network, homes, use, holders
        self._first, *self._others = sorted({homes[each] for each in use.writers})
        is_contested = len({homes[each] for each in (*use.readers, *use.writers)}) > 1
        self._spread(array, self._others)
        self._before = bits_of(array).copy() if is_contested and job.rank in (self._first, *self._others) else None

    def finish(self, array: Array) -> None:
        job, use, homes = self._job, self._use, self._homes
        if self._before is not None and not np.array_equal(bits_of(array), self._before):
            _require_unread(self._network, homes, use, next(each for each in use.writers if homes[each] == job.rank))
        if job.rank in self._others:
            job.wait(job.engine.send(as_bytes(np.ascontiguousarray(array)), self._first, _TAG))
        for rank in self._others if job.rank == self._first else ():
            theirs, own = np.empty(array.shape, array.dtype), bits_of(array)
            job.wait(job.engine.receive(as_bytes(theirs), rank, _TAG))
            changed = bits_of(theirs) != self._before
            if (changed & (own != self._before) & (own != bits_of(theirs))).any():
                message = f"rank {rank} and an earlier rank write different values to one element of `{use.name}`"
                raise htp.Error("dist.tensor-shared", message, hint=_HINT)
            np.copyto(own, bits_of(theirs), where=changed)
        self._spread(array, [each for each in self._holders if each != self._first])

    def _spread(self, array: Array, ranks: Sequence[int]) -> None:
        job = self._job
        if job.rank == self._first and ranks:
            data = as_bytes(np.ascontiguousarray(array))
            for done in [job.engine.send(data, rank, _TAG) for rank in ranks]:
                job.wait(done)
        elif job.rank in ranks:
            dense = array if array.flags.c_contiguous else np.empty(array.shape, array.dtype)
            job.wait(job.engine.receive(as_bytes(dense), self._first, _TAG))
            if dense is not array:
                array[...] = dense
