"""Has a fork wait for other threads' compiles and loads, whose locks and half-done imports the child would inherit."""

import concurrent.futures.thread  # noqa: F401  (its hook takes a lock that compiles need, so must run after ours)
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_FORK_PATIENCE_SECONDS, _ENTRY_PATIENCE_SECONDS = 60, 1
_working: list[int] = []
_forking: set[int] = set()


@contextmanager
def delaying_forks() -> Iterator[None]:
    """A fork that is waiting goes first, but not for long: the compile that it waits for may be waiting for us."""
    me, deadline = threading.get_ident(), time.monotonic() + _ENTRY_PATIENCE_SECONDS
    _working.append(me)
    try:
        while _forking and _working.count(me) == 1 and time.monotonic() < deadline:
            _working.remove(me)
            try:
                time.sleep(0.005)
            finally:
                _working.append(me)
        yield
    finally:
        _working.remove(me)


def _before() -> None:
    _forking.add(me := threading.get_ident())
    deadline = time.monotonic() + _FORK_PATIENCE_SECONDS
    while _working and me not in _working and time.monotonic() < deadline:
        time.sleep(0.005)


def _after_in_child() -> None:
    _forking.clear()
    _working[:] = [each for each in _working if each == threading.get_ident()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=lambda: _forking.discard(threading.get_ident()), after_in_child=_after_in_child
    )
