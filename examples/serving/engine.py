"""Serves a model to any number of threads, in token ids.

with Engine(Model(Checkpoint())) as engine:
    tokens = list(engine.submit([1, 2, 3], max_tokens=8))
"""

import random
import threading
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, Self

from batching import Batcher
from llama_kernels import PAGE
from model import Model
from pipeline import LARGEST_BATCH, serve
from request import Request, Sampling
from sampling import Sampler

import htp
import htp_csp as csp


class Engine:
    """A step holds up to `token_budget` tokens of up to `max_batch` requests, and up to `queue` more requests wait.

    A request is paused while its reader is `backlog` tokens behind. The engine owns the model's cache until it closes.
    """

    def __init__(
        self, model: Model, *, token_budget: int = 512, max_batch: int = 32, queue: int = 1024, backlog: int = 512
    ) -> None:
        for name, value in {"token_budget": token_budget, "queue": queue, "backlog": backlog}.items():
            _require(name, value, Integral, 1, 2**31)
        _require("max_batch", max_batch, Integral, 1, LARGEST_BATCH)
        self.model, self.queue, self._backlog = model, queue, backlog
        self.context = min(model.config.context, model.pages * PAGE)  # the most tokens of a prompt and its completion
        self._batcher = Batcher(model.pages, max_batch, token_budget)
        self._lock, self._open, self._is_closed = threading.RLock(), set[Request](), False
        self._arrivals, self._changes = csp.channel(object, capacity=64), csp.channel(csp.Event, capacity=1)
        self._running = serve.start(self._arrivals, self._changes, self._batcher, model, Sampler(), self._end_all)

    def submit(
        self,
        prompt_ids: Iterable[int],
        *,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
        stop_ids: Iterable[int] = (),
    ) -> Request:
        """Greedy by default, and with no `max_tokens` as long as the context allows. It does not wait."""
        prompt, vocabulary = list(prompt_ids), self.model.config.vocabulary
        max_tokens = self._checked_length(len(prompt), max_tokens)
        for token in prompt:
            if type(token) is not int or not 0 <= token < vocabulary:
                _require("a token id", token, Integral, 0, vocabulary - 1)
        seed = random.getrandbits(63) if seed is None else seed
        sampling = Sampling(
            float(_require("temperature", temperature, Real, 0, 100)),
            int(_require("top_k", top_k, Integral, 0, 2**31 - 1)),
            float(_require("top_p", top_p, Real, 0, 1)),
            int(_require("seed", seed, Integral, -(2**63), 2**63 - 1)),
        )
        request = Request(list(map(int, prompt)), max_tokens, sampling, frozenset(stop_ids), self._backlog, self._note)
        with self._lock:
            if self._is_closed:
                raise _closed()
            if self.status()["waiting"] >= self.queue:
                message = f"the queue is full: {self.queue} requests are waiting"
                raise htp.Error("serving.overloaded", message, hint="try again later")
            self._open.add(request)
            self._arrivals.put(request)
        return request

    def status(self) -> dict[str, int]:
        with self._lock:
            running = sum(each.request in self._open for each in list(self._batcher.running))
            return {
                "pages": self.model.pages,
                "free_pages": len(self._batcher.free),
                "running": running,
                "waiting": len(self._open) - running,
                "queue": self.queue,
                "preemptions": self._batcher.preemptions,
            }

    @property
    def is_closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        """Fails the requests that have not ended, and waits for the step in progress."""
        self._end_all()
        self._running.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _checked_length(self, prompt: int, max_tokens: int | None) -> int:
        if not prompt:
            raise htp.Error("serving.bad-request", "the prompt is empty", hint="give it at least one token")
        wanted = max(self.context - prompt, 1) if max_tokens is None else max_tokens
        if prompt + _require("max_tokens", wanted, Integral, 1, 2**63) > self.context:
            limit = "the model's context" if self.context == self.model.config.context else "the KV cache"
            message = f"{prompt} tokens of prompt and {wanted} of completion exceed the {self.context} of {limit}"
            raise htp.Error("serving.too-long", message, hint="shorten the prompt, or ask for fewer tokens")
        return int(wanted)

    def _note(self, request: Request) -> None:
        with self._lock:
            if request.finish_reason:
                self._open.discard(request)
            # One signal that `batch` has yet to get says it all.
            if not self._is_closed and csp.select(self._changes, block=False) == 0:
                self._changes.put()

    def _end_all(self) -> None:
        with self._lock:
            self._is_closed, requests = True, list(self._open)
        for request in requests:
            request.end("error", _closed())


def _closed() -> htp.Error:
    return htp.Error("serving.closed", "the engine has stopped", hint="send the request to one that runs")


def _require(name: str, value: Any, kind: type, least: int, most: int) -> Any:
    if isinstance(value, bool) or not isinstance(value, kind) or not least <= value <= most:
        wanted = f"{'an integer' if kind is Integral else 'a number'} from {least} to {most}"
        raise htp.Error("serving.bad-request", f"{name} cannot be {value!r:.40}", hint=f"give {wanted}")
    return value
