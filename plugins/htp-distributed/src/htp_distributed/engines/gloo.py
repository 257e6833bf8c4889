"""gloo contexts of our own, through torch.distributed. The user's groups never see their traffic."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as c10d

from htp_distributed.engines.base import BrokenLink, Done, Group
from htp_tile.calling.arrays import Array
from htp_tile.calling.memory import array_at

NEVER = timedelta(days=3650)  # a job sees for itself that a wait is in vain, and a timeout would close every socket
_UNUSED_TAG = 30_009
_NAP_SECONDS, _CLOSING_SECONDS = 0.001, 5
_OPERATIONS = {"sum": "SUM", "prod": "PRODUCT", "max": "MAX", "min": "MIN"}


def tensor_of(array: Array) -> Any:
    """On the same memory, even if that is read-only. gloo's own threads write it, so it is no inference tensor."""
    with torch.inference_mode(False):
        return torch.from_numpy(array_at(array.ctypes.data, (array.size,), (1,), array.dtype, array))


def reason(cause: BaseException) -> str:
    """Without gloo's source line and advice."""
    return re.sub(r"^\[[^\]]*\]\s*", "", str(cause).strip()).split("\n")[0].split(". This is")[0]


class _Addresses(c10d.Store):
    """The store in which a context's members find each other. gloo keeps it, so it must not be the user's own."""

    def __init__(self, publish: Callable[[str, bytes], None], fetch: Callable[[str], bytes]) -> None:
        super().__init__()
        self.publish, self.fetch = publish, fetch

    def set(self, key: str, value: bytes) -> None:
        self.publish(key, bytes(value))

    def get(self, key: str) -> bytes:
        return self.fetch(key)

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.fetch(key)

    def clone(self) -> _Addresses:
        return self


class Context(Group):
    def __init__(
        self, position: int, count: int, publish: Callable[[str, bytes], None], fetch: Callable[[str], bytes]
    ) -> None:
        self._position, self._count = position, count
        self._addresses = _Addresses(publish, fetch)
        self._gloo = c10d.ProcessGroupGloo(self._addresses, position, count, timedelta(minutes=10))
        self._gloo.set_timeout(NEVER)
        self._waiters: set[threading.Thread] = set()

    def all_reduce(self, send: Array, receive: Array, combine: str) -> Done:
        receive[...] = send
        options = _options(c10d.AllreduceOptions, combine)
        return self._started(lambda gloo: [gloo.allreduce([tensor_of(receive)], options)])

    def reduce_scatter(self, send: Array, receive: Array, counts: Sequence[int], combine: str) -> Done:
        options, pieces = _options(c10d.ReduceScatterOptions, combine), list(tensor_of(send).split(list(counts)))
        return self._started(lambda gloo: [gloo.reduce_scatter([tensor_of(receive)], [pieces], options)])

    def all_gather(self, send: Array, receive: Array, counts: Sequence[int]) -> Done:
        if len(set(counts)) == 1 and send.size:
            return self._started(lambda gloo: [gloo._allgather_base(tensor_of(receive), tensor_of(send))])
        # gloo gathers only pieces of one size.
        receive[sum(counts[: self._position]) :][: send.size] = send
        pieces = [(root, each) for root, each in enumerate(tensor_of(receive).split(list(counts))) if counts[root]]
        return self._started(lambda gloo: [gloo.broadcast(each, root) for root, each in pieces])

    def all_to_all(self, send: Array, sent: Sequence[int], receive: Array, received: Sequence[int]) -> Done:
        sides = tensor_of(receive), tensor_of(send), list(received), list(sent)
        return self._started(lambda gloo: [gloo.alltoall_base(*sides)])

    def shift(self, send: Array, to: int, receive: Array, source: int) -> Done:
        return self._started(lambda _: [self.post_receive(receive, source, 0), self.post_send(send, to, 0)])

    def send(self, data: Array, to: int, tag: int) -> Done:
        return self._started(lambda _: [self.post_send(data, to, tag)], nap=0)

    def receive(self, data: Array, source: int, tag: int) -> Done:
        return self._started(lambda _: [self.post_receive(data, source, tag)], nap=0)

    def post_send(self, data: Array, to: int, tag: int) -> Any:
        return self._open().send([tensor_of(data)], to, tag)

    def post_receive(self, data: Array, source: int, tag: int) -> Any:
        return self._open().recv([tensor_of(data)], source, tag)

    def _open(self) -> Any:
        if self._gloo is None:
            raise RuntimeError("this rank has left the job")
        return self._gloo

    def _started(self, post: Callable[[Any], list[Any]], nap: float = _NAP_SECONDS) -> Done:
        """Sends, receives and reduce-scatters are finished only by a blocking `wait`, so a thread does that."""
        ended, failures = threading.Event(), list[str]()

        def finish(works: list[Any]) -> None:
            while works:
                try:
                    works.pop(0).wait(NEVER)
                except RuntimeError as cause:
                    failures.append(reason(cause))
            ended.set()

        def done() -> bool:
            is_ended = ended.wait(nap)  # a caller that spins would take a core from gloo's threads
            if failures:
                raise BrokenLink(failures[0])
            return is_ended

        try:
            self.in_background(finish, post(self._open()))
        except RuntimeError as cause:
            failures.append(reason(cause))
        return done

    def in_background(self, work: Callable[..., None], *args: Any) -> None:
        """Run what waits for this context, and ends when it is closed."""
        thread = threading.Thread(target=work, args=args, name="htp-gloo", daemon=True)
        thread.start()
        self._waiters.difference_update([each for each in list(self._waiters) if not each.is_alive()])
        self._waiters.add(thread)

    def close(self) -> None:
        """A thread that woke inside PyTorch while Python exits would abort the process, so none may be left."""
        for peer in set(range(self._count)) - {self._position}:
            with suppress(RuntimeError):  # gloo's only way to end every wait is to let one time out
                self._open().recv([torch.empty(1, device="cpu")], peer, _UNUSED_TAG).wait(timedelta(milliseconds=1))
        for thread in list(self._waiters):
            thread.join(_CLOSING_SECONDS)
        self._gloo = None


def _options(kind: Any, combine: str) -> Any:
    options = kind()
    options.reduceOp = getattr(c10d.ReduceOp, _OPERATIONS[combine])
    return options
