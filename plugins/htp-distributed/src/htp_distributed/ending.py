"""Sees to it that, however one rank of an MPI job ends, the others don't wait for it, and that it is named.

Left alone, a rank that raises would wait in `MPI_Finalize` for ranks that wait for it.
"""

from __future__ import annotations

import atexit
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import TracebackType

import htp
from htp_distributed import environment, sentinel

_ECHOES = ("dist.rank-failed", "dist.mismatch")
_ECHO_SECONDS = 2  # what another rank has to say the same thing and end the job, so that it is said once
_FLUSH_SECONDS = 0.2  # the launcher drops what it has not yet passed on

_sentinel: int | None = None  # the pipe to it


def prepare(rank: int, size: int) -> None:
    environment.own_rank()
    _report_exceptions(rank, size)
    with suppress(OSError):
        _start_sentinel(rank, size)
    atexit.register(_say_goodbye)


@contextmanager
def joining() -> Iterator[None]:
    """MPI starts only when every rank has come, and no Python runs meanwhile."""
    _tell(sentinel.JOINING)
    try:
        yield
    finally:
        _tell(sentinel.JOINED)


def abort() -> None:
    """End every rank, if MPI has started. Before that, the others' sentinels see that this one has gone."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and not environment.is_child_of_rank():
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):
                stream.flush()
        _tell(sentinel.GOODBYE)
        time.sleep(_FLUSH_SECONDS)
        mpi.COMM_WORLD.Abort(1)


def _report_exceptions(rank: int, size: int) -> None:
    earlier = sys.excepthook

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if environment.is_child_of_rank():
            return earlier(kind, error, trace)
        if isinstance(error, htp.Error) and error.code in _ECHOES and (rank or error.code == _ECHOES[0]):
            time.sleep(_ECHO_SECONDS)
        try:
            earlier(kind, error, trace)
            print(f"htp: rank {rank} of {size} raised {kind.__name__}, which ends the job", file=sys.stderr)
        finally:
            abort()

    sys.excepthook = report


def _start_sentinel(rank: int, size: int) -> None:
    global _sentinel
    # The launcher kills every rank once this socket closes, so the sentinel holds it until it has spoken.
    link = os.environ.get("PMI_FD", "")
    kept = [int(link)] if link.isdigit() and os.path.exists(f"/dev/fd/{link}") else []
    command = [sys.executable, "-I", "-S", sentinel.__file__, str(rank), str(size), str(os.getpid())]
    reader, writer = os.pipe()
    try:
        process = subprocess.Popen(command, stdin=reader, stdout=subprocess.DEVNULL, pass_fds=kept)
    finally:
        os.close(reader)
    process.returncode, _sentinel = 0, writer  # it outlives this process, so it is never waited for
    os.register_at_fork(after_in_child=_forget_sentinel)


def _forget_sentinel() -> None:
    global _sentinel
    if _sentinel is not None:
        os.close(_sentinel)
        _sentinel = None


def _tell(word: bytes) -> None:
    if _sentinel is not None:
        with suppress(OSError):
            os.write(_sentinel, word)


def _say_goodbye() -> None:
    if _sentinel is not None:
        _tell(sentinel.GOODBYE)
        with suppress(OSError):  # it may linger in `MPI_Finalize`, where it must not pass for one that is yet to come
            Path("/proc/self/comm").write_text(sentinel.ENDED)
