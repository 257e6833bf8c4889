"""Collectives that have been asked for, and that nothing has needed yet."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from htp_distributed.jobs import Job
from htp_tile.calling.arrays import Array


@dataclass
class _Transfer:
    work: Callable[[], None]
    source: Array
    target: Array
    started: Future[None] | None = None


class InFlight:
    """They run in order: in the background if a kernel comes before their first use, and otherwise at that use."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._transfers: deque[_Transfer] = deque()

    def add(self, work: Callable[[], None], source: Array, target: Array) -> None:
        self._transfers.append(_Transfer(work, source, target))

    def start(self) -> None:
        for each in self._transfers:
            each.started = each.started or self._job.background.submit(self._guarded, each.work)

    def _guarded(self, work: Callable[[], None]) -> None:
        try:
            self._job.raise_failure()
            work()
        except BaseException as error:
            self._job.fail(error)
            raise

    def finish(self, count: int | None = None) -> None:
        """The first so many, or all."""
        for _ in range(len(self._transfers) if count is None else count):
            transfer = self._transfers.popleft()
            transfer.started.result() if transfer.started else transfer.work()

    def release(self, read: Sequence[Any], written: Sequence[Any]) -> None:
        """Finish those that stand in the way of a statement that touches these values."""
        for count in range(len(self._transfers), 0, -1):
            each = self._transfers[count - 1]
            if _touches(each.target, (*read, *written)) or _touches(each.source, written):
                return self.finish(count)


def _touches(array: Array, values: Sequence[Any]) -> bool:
    return any(isinstance(each, np.ndarray) and np.may_share_memory(array, each) for each in values)
