"""Decides what each step holds, and deals out the pages of the KV cache.

It counts tokens and never looks at one, so it can plan a step while the one before still runs. Steps run in the order
of their plans, so a page can be dealt again as soon as its last use is planned.
"""

import bisect
import itertools
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from llama_kernels import PAGE
from request import Request


class Row(NamedTuple):
    """Put `request.tokens[start:stop]` in the cache, and if it `draws`, choose the next token."""

    request: Request
    start: int
    stop: int
    pages: tuple[int, ...]
    draws: bool


@dataclass(eq=False)
class _Sequence:
    """As it will be once the planned steps have run."""

    request: Request
    arrival: int
    length: int
    cached: int = 0
    pages: tuple[int, ...] = ()

    @property
    def drawn(self) -> int:
        return self.length - self.request.prompt_length

    @property
    def pages_short(self) -> int:
        return -(-self.length // PAGE) - len(self.pages)

    @property
    def may_grow(self) -> bool:
        last = self.request.prompt_length + self.request.max_tokens - 1
        return last > len(self.pages) * PAGE and not self.request.is_paused


class Batcher:
    """Pages are dealt as sequences grow. If none is free, a paused sequence or else the youngest gives up its own.

    That one waits, and computes its cache again later, to the same bits. So the oldest can always go on.
    """

    def __init__(self, pages: int, max_batch: int, token_budget: int) -> None:
        self.free = list(reversed(range(pages)))
        self.running: list[_Sequence] = []
        self.waiting: list[_Sequence] = []
        self.preemptions = 0
        self.max_batch, self._budget = min(max_batch, token_budget), token_budget
        self._arrivals = itertools.count()

    def add(self, request: Request) -> None:
        self.waiting.append(_Sequence(request, next(self._arrivals), request.prompt_length))

    @property
    def has_room(self) -> bool:
        """Whether to add more. Those that wait for their reader hold up nobody."""
        return sum(not each.request.is_paused for each in self.waiting) < self.max_batch

    def tidy(self) -> None:
        """Takes note of the requests that have ended, and of the readers that have caught up or fallen behind."""
        for each in [each for each in self.running if each.request.is_over]:
            self._release(each)
        self.waiting = [each for each in self.waiting if not each.request.is_over]
        for each in self.running + self.waiting:
            each.request.pace(each.drawn)

    def plan(self, most_steps: int) -> list[list[Row]]:
        """The next steps: several only while every request decodes, and none if there is nothing to do."""
        is_steady = not self.waiting and all(each.length - each.cached == 1 for each in self.running)
        steps: list[list[Row]] = []
        while len(steps) < (most_steps if is_steady else 1) and (rows := self._next_step()):
            steps.append(rows)
            self.tidy()
        return steps

    def _next_step(self) -> list[Row]:
        """A token for each sequence that decodes, and the rest of the budget for the prompts, oldest first."""
        self._grow()
        self._start_waiting()
        active = [each for each in self.running if not each.request.is_paused]
        rows, budget = [], self._budget
        for each in sorted(active, key=lambda each: each.length - each.cached > 1):
            if not budget:
                break
            stop = min(each.length, each.cached + budget)
            rows.append(Row(each.request, each.cached, stop, each.pages, stop == each.length))
            budget -= stop - each.cached
            each.cached, each.length = stop, max(each.length, stop + 1)
            if each.drawn == each.request.max_tokens:
                self._release(each)
        return rows

    def _grow(self) -> None:
        for each in [each for each in self.running if each.pages_short and not each.request.is_paused]:
            while each.pages and not self.free:
                self._preempt((self._paused() or self.running)[-1])
            if each.pages:
                self._deal(each)

    def _start_waiting(self) -> None:
        for each in [each for each in self.waiting if not each.request.is_paused]:
            # With no page to spare for those that run, it would soon be pre-empted.
            needed, paused = each.pages_short + sum(other.may_grow for other in self.running), self._paused()
            reachable = len(self.free) + sum(len(other.pages) for other in paused)
            if reachable < needed or len(self.running) - len(paused) >= self.max_batch:
                return
            while len(self.free) < needed or len(self.running) >= self.max_batch:
                self._preempt(paused.pop())
            self.waiting.remove(each)
            bisect.insort(self.running, each, key=attrgetter("arrival"))
            self._deal(each)

    def _paused(self) -> list[_Sequence]:
        return [each for each in self.running if each.request.is_paused]

    def _deal(self, sequence: _Sequence) -> None:
        sequence.pages += tuple(self.free.pop() for _ in range(sequence.pages_short))

    def _release(self, sequence: _Sequence) -> None:
        self.running.remove(sequence)
        self.free += reversed(sequence.pages)
        sequence.pages, sequence.cached = (), 0

    def _preempt(self, sequence: _Sequence) -> None:
        self._release(sequence)
        bisect.insort(self.waiting, sequence, key=attrgetter("arrival"))
        self.preemptions += 1
