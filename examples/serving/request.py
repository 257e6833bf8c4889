"""A request as its reader sees it: tokens that arrive, and how they end."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

import htp


class Sampling(NamedTuple):
    temperature: float
    top_k: int
    top_p: float
    seed: int


class Request:
    """Iterating gives its token ids, a stop token included, and then raises its `error` if it has one.

    `finish_reason` is None, and then "stop", "length", "cancelled" or "error". One thread reads it; any may cancel it.
    """

    def __init__(
        self,
        prompt: list[int],
        max_tokens: int,
        sampling: Sampling,
        stop_ids: frozenset[int],
        backlog: int,
        on_change: Callable[["Request"], None],
    ) -> None:
        self.tokens = prompt
        self.prompt_length, self.max_tokens = len(prompt), max_tokens
        self.sampling, self.stop_ids = sampling, stop_ids
        self.finish_reason: str | None = None
        self.error: htp.Error | None = None
        self.is_over = False  # it needs no more steps, though its end may still be on the way to the reader
        self.is_paused = False
        self._backlog, self._on_change = backlog, on_change
        self._lock, self._unread, self._read = threading.Lock(), deque[int](), 0
        self._listener: tuple[Callable[[], object], int] | None = None

    def __iter__(self) -> Iterator[int]:
        arrived = threading.Lock()
        arrived.acquire()
        while (tokens := self.take(1)) is not None:
            if tokens:
                yield tokens[0]
            else:
                self.when_ready(arrived.release)
                arrived.acquire()

    def cancel(self) -> None:
        """Ends it after the tokens that have arrived, and frees its pages. It does nothing to one that has ended."""
        self.end("cancelled")

    def take(self, most: int | None = None) -> list[int] | None:
        """The tokens that have arrived, without waiting. None once there will be no more."""
        with self._lock:
            if self.finish_reason and not self._unread:
                if self.error:
                    raise self.error
                return None
            tokens = [self._unread.popleft() for _ in range(min(len(self._unread), most or len(self._unread)))]
            self._read += len(tokens)
        if self.is_paused and tokens:
            self._on_change(self)
        return tokens

    def when_ready(self, listener: Callable[[], object], count: int = 1) -> None:
        """Calls `listener` once, on any thread, at the end or when `count` tokens are unread. It must not block."""
        with self._lock:
            self._listener = listener, min(count, self._backlog // 2 + 1)
        self._tell()

    def extend(self, token: int) -> None:
        """Gives the next step its token, ahead of the reader."""
        self.tokens.append(token)
        if token in self.stop_ids:
            self.is_over = True

    def deliver(self, token: int) -> None:
        with self._lock:
            if self.finish_reason:
                return
            self._unread.append(token)
            if token in self.stop_ids:
                self._finish("stop")
            elif self._read + len(self._unread) == self.max_tokens:
                self._finish("length")
        self._tell()

    def end(self, reason: str, error: htp.Error | None = None) -> None:
        with self._lock:
            if not self.finish_reason:
                self._finish(reason, error)
        self._tell()

    def pace(self, planned: int) -> None:
        """Pauses it once `planned` tokens put the reader a backlog behind, until half of that is read."""
        if planned - self._read >= self._backlog:
            self.is_paused = True
        # A reader that missed the pause, and so did not report, has counted its tokens by now.
        if planned - self._read <= self._backlog // 2:
            self.is_paused = False

    def _finish(self, reason: str, error: htp.Error | None = None) -> None:
        self.finish_reason, self.error, self.is_over = reason, error, True
        self._on_change(self)

    def _tell(self) -> None:
        with self._lock:
            if not self._listener or (len(self._unread) < self._listener[1] and not self.finish_reason):
                return
            (listener, _), self._listener = self._listener, None
        listener()
