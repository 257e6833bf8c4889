"""Settings of the whole process that several threads may need at once."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps


def shared_by_threads(setting: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """Like `contextmanager`, but the first thread to come enters it, and the last to go leaves it."""
    lock, entered, users = threading.Lock(), ExitStack(), 0

    @contextmanager
    @wraps(setting)
    def shared() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                entered.enter_context(contextmanager(setting)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    entered.close()

    return shared
