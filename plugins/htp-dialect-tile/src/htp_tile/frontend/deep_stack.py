"""Room on Python's stack for the compiler, which follows a program's nesting by recursion."""

from __future__ import annotations

import sys
from collections.abc import Iterator

from htp_tile.process_settings import shared_by_threads

_FRAMES = 6000  # enough for the deepest legal program, and far too few to overflow a thread's native stack


@shared_by_threads
def deep_stack() -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _FRAMES))
    yield
    if sys.getrecursionlimit() == _FRAMES:
        sys.setrecursionlimit(before)
