"""Keeps Ctrl-C working around what would lose it, or crash on it."""

from __future__ import annotations

import ctypes
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from htp_tile.process_settings import shared_by_threads

_ENDING = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGALRM")]


def import_native(name: str) -> Any:
    """Imports a C++ extension, and only then runs signal handlers: one that raises while it starts can crash it."""
    if name in sys.modules or threading.current_thread() is not threading.main_thread():
        return import_module(name)
    handlers = {each.value: handler for each in _ENDING if callable(handler := signal.getsignal(each))}
    with ExitStack() as postponed, ExitStack() as restoring:
        for number, handler in handlers.items():
            restoring.callback(signal.signal, number, handler)
            signal.signal(number, lambda number, frame: postponed.callback(handlers[number], number, frame))
        return import_module(name)


@shared_by_threads
def handler_kept() -> Iterator[None]:
    """Around a library that sets its own handler, and puts Python's back with flags under which no wait is ended."""
    if os.name != "posix":
        yield
        return
    action = ctypes.create_string_buffer(256)  # room for any system's `struct sigaction`
    ctypes.CDLL(None).sigaction(signal.SIGINT, None, action)
    yield
    ctypes.CDLL(None).sigaction(signal.SIGINT, action, None)


@contextmanager
def forked() -> Iterator[int]:
    """Gives `os.fork()`. Python drops an interrupt during a fork's hooks, so one waits for the block's end."""
    is_main = threading.current_thread() is threading.main_thread()
    previous, seen = signal.getsignal(signal.SIGINT) if is_main else None, list[int]()
    if previous is not None:
        signal.signal(signal.SIGINT, lambda number, _: seen.append(number))
    try:
        with warnings.catch_warnings():
            # Python and JAX warn of other threads. The child uses none of them, nor JAX.
            warnings.filterwarnings("ignore", r".*\bfork\(\)")
            child = os.fork()
        if not child and previous is not None:
            signal.signal(signal.SIGINT, previous)
        yield child
    finally:
        if previous is not None:
            signal.signal(signal.SIGINT, previous)
        if seen:
            signal.raise_signal(signal.SIGINT)
