"""admit → batch → step → sample → stream, as one pipeline.

`batch` works one step ahead, and the others one behind, while `step` is inside the model with the GIL released.
"""

from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import kernels
import numpy as np
from batching import Batcher, Row
from model import Chunk, Model
from request import Request

import htp
import htp_csp as csp
import htp_tile as tl

LARGEST_BATCH = 256
Tokens = tl.Tile[tl.i32, LARGEST_BATCH]


class Outcome(NamedTuple):
    """Of a step: a row of `logits` for each of `requests`, or their `tokens` already, or an `error` for them all."""

    requests: list[Request]
    logits: np.ndarray | None = None
    tokens: Sequence[int] = ()
    error: htp.Error | None = None


class Sampler:
    """The `sample` kernel, compiled once."""

    def __init__(self) -> None:
        self._package = htp.compile(kernels.sample, "cpu")
        self._dtypes = np.float32, np.int32, np.float32, np.int64, np.int64
        self._zeros = [np.zeros(LARGEST_BATCH, dtype) for dtype in self._dtypes]
        self._greedy: dict[int, list[np.ndarray]] = {}

    def likeliest(self, logits: np.ndarray) -> list[int]:
        if (count := len(logits)) not in self._greedy:
            self._greedy[count] = [each[:count] for each in self._zeros]
        return self._package(logits, *self._greedy[count]).tolist()

    def drawn(self, logits: np.ndarray, requests: list[Request]) -> list[int]:
        """A draw depends on the request's seed and the token's position, and on nothing else."""
        rows = [(*vars(each.sampling).values(), len(each.tokens)) for each in requests]
        return self._package(logits, *map(np.array, zip(*rows, strict=True), self._dtypes)).tolist()


def _failed(requests: list[Request], cause: Exception) -> Outcome:
    message = f"a step of the model failed: {getattr(cause, 'message', None) or repr(cause)}"
    error = htp.Error("serving.step-failed", message, hint="only that step's requests have ended; send this one again")
    error.__cause__ = cause
    for request in requests:
        request.is_over = True
    return Outcome(requests, error=error)


@csp.process(host=True)
def admit(arrivals: csp.In[object], admitted: csp.Out[object]):
    """Keeps the requests in line until `batch` has room, and forgets those that are cancelled meanwhile."""
    line = deque[Request]()
    while True:
        if line and not admitted.closed and csp.select(admitted, arrivals) == 0:
            admitted.put(line.popleft())
        elif arrivals.more():
            line = deque(each for each in (*line, arrivals.get()) if not each.is_over)
        else:
            return


@csp.process(host=True)
def batch(
    admitted: csp.In[object, csp.affine],
    changes: csp.In[csp.Event, csp.affine],
    plans: csp.Out[object],
    batcher: Batcher,
):
    """`changes` signals that a request has ended, or that a paused one has been read. Its close ends the process."""
    is_idle = True
    while True:
        ends = [changes, *[admitted] * batcher.has_room, *[plans] * (not is_idle)]
        ready = ends[csp.select(*ends)]
        if changes.closed:
            return
        if ready is changes:
            changes.get()
        elif ready is admitted:
            batcher.add(admitted.get())
        batcher.tidy()
        rows = batcher.plan() if ready is plans else []
        is_idle = ready is plans and not rows
        if rows:
            plans.put(rows)


@csp.process(host=True)
def step(plans: csp.In[object], drawn: csp.In[Tokens], outcomes: csp.Out[object], model: Model, sampler: Sampler):
    """The next step needs this one's tokens. If all are greedy it takes them itself, to save the trip to `sample`."""
    for plan in plans:
        rows: list[Row] = [row for row in plan if not row.request.is_over]
        if not rows:
            continue
        requests = [row.request for row in rows if row.draws]
        is_greedy = not any(each.sampling.temperature for each in requests)
        try:
            logits = model.step(
                [Chunk(each.tokens[start:stop], start, pages, int(draws)) for each, start, stop, pages, draws in rows]
            )
            tokens = sampler.likeliest(logits) if is_greedy and requests else []
        except Exception as cause:
            outcomes.put(_failed([row.request for row in rows], cause))
            continue
        outcomes.put(Outcome(requests, tokens=tokens) if is_greedy else Outcome(requests, logits))
        for request, token in zip(requests, tokens if is_greedy else drawn.get().tolist(), strict=False):
            request.tokens.append(token)


@csp.process(host=True)
def sample(outcomes: csp.In[object], drawn: csp.Out[Tokens], chosen: csp.Out[object], sampler: Sampler):
    """Draws a token from each row of logits, for `step` to go on with and for `stream` to hand out."""
    for outcome in outcomes:
        if outcome.logits is not None:
            try:
                outcome = Outcome(outcome.requests, tokens=sampler.drawn(outcome.logits, outcome.requests))
            except Exception as cause:
                outcome = _failed(outcome.requests, cause)
            drawn.put(np.array(outcome.tokens, np.int32))
        chosen.put(outcome)


@csp.process(host=True)
def stream(chosen: csp.In[object], on_exit: Callable):
    """Hands each token to its request, and never waits for a reader. However the pipeline ends, it calls `on_exit`."""
    try:
        for requests, _, tokens, error in chosen:
            if error:
                for request in requests:
                    request.end("error", error)
            else:
                for request, token in zip(requests, tokens, strict=True):
                    request.deliver(token)
    finally:
        on_exit()


@csp.pipeline
def serve(
    arrivals: csp.In[object],
    changes: csp.In[csp.Event, csp.affine],
    batcher: Batcher,
    model: Model,
    sampler: Sampler,
    on_exit: Callable,
):
    admitted = csp.channel(object, capacity=16)  # Request
    plans = csp.channel(object, capacity=1)  # list[Row]
    outcomes = csp.channel(object, capacity=2)  # Outcome
    drawn = csp.channel(Tokens, capacity=1)
    chosen = csp.channel(object, capacity=2)  # Outcome, without logits
    admit(arrivals, admitted)
    batch(admitted, changes, plans, batcher)
    step(plans, drawn, outcomes, model, sampler)
    sample(outcomes, drawn, chosen, sampler)
    stream(chosen, on_exit)
