"""Which job this process is a rank of."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import htp
from htp_distributed.engines.base import Engine, Launcher
from htp_distributed.jobs import Job
from htp_tile.scalars import describe

_chosen: ContextVar[tuple[Job | None, ...]] = ContextVar("job", default=())
_planned: ContextVar[int] = ContextVar("planned", default=1)
_jobs: dict[Engine, Job] = {}
_lock = threading.RLock()


@cache
def _launchers() -> list[Launcher]:
    registry = htp.registry()
    return [registry.instance("launcher", each.name, Launcher) for each in registry.extensions("launcher")]


def job_of(engine: Engine) -> Job | None:
    with _lock:
        if engine.size > 1 and engine not in _jobs:
            _jobs[engine] = Job(engine)
        return _jobs.get(engine)


def current() -> Job | None:
    """None for a process that is alone. The first call waits for the other ranks."""
    if chosen := _chosen.get():
        return chosen[0]
    if not (claims := [(claim, each) for each in _launchers() if (claim := each.claim())]):
        return None
    with _lock:
        return job_of(max(claims, key=lambda pair: pair[0])[1].join())


def rank() -> int:
    """This process's number in the job: 0 if it is alone."""
    return job.rank if (job := current()) else 0


def size() -> int:
    """The number of ranks in the job: 1 without a launcher."""
    return job.size if (job := current()) else 1 if _chosen.get() else _planned.get()


@contextmanager
def planning(count: int) -> Iterator[None]:
    """Inside, programs are compiled for a job that is yet to start, and may size their meshes by `size`."""
    token = _planned.set(count)
    try:
        yield
    finally:
        _planned.reset(token)


@contextmanager
def using(communicator: Any) -> Iterator[None]:
    """Inside, the job is an mpi4py communicator or a PyTorch process group. With None, this process is alone."""
    job = None
    if communicator is not None:
        if not (engine := next(filter(None, (each.adopt(communicator) for each in _launchers())), None)):
            hint = "pass an mpi4py communicator, a PyTorch process group, or None"
            raise htp.Error("dist.bad-usage", f"`using` can't take {describe(communicator)}", hint=hint)
        job = job_of(engine)
    token = _chosen.set((job,))
    try:
        yield
    finally:
        _chosen.reset(token)
