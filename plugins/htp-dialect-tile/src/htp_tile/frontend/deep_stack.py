"""Room on Python's stack for the compiler, which follows a program's nesting by recursion."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_FRAMES = 6000  # enough for the deepest legal program, and far too few to overflow a thread's native stack
_lock = threading.Lock()
_users, _before = 0, 0


@contextmanager
def deep_stack() -> Iterator[None]:
    """The limit is the whole process's, so the last thread to leave puts it back."""
    global _users, _before
    with _lock:
        if not _users:
            _before = sys.getrecursionlimit()
            sys.setrecursionlimit(max(_before, _FRAMES))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users and sys.getrecursionlimit() == _FRAMES:
                sys.setrecursionlimit(_before)
