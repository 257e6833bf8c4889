"""admit → batch → step → sample → stream, as one pipeline.

`batch` works one plan ahead, and the others one behind, while `step` is inside the model with the GIL released.
"""

import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from batching import Batcher, Row
from model import Chunk, Model
from request import Request
from sampling import Sampler

import htp
import htp_csp as csp
import htp_tile as tl

LARGEST_BATCH = 256
Tokens = tl.Tile[tl.i32, LARGEST_BATCH]
# A trip through the channels costs a small model a tenth of a step, so quick steps travel together.
_PLAN_SECONDS, _MOST_STEPS = 0.02, 8


class Outcome(NamedTuple):
    """A row of `logits` for each of `requests`, or their `tokens` already, or an `error` for them all."""

    requests: list[Request]
    logits: np.ndarray | None = None
    tokens: Sequence[int] = ()
    error: htp.Error | None = None


def _chunk(row: Row) -> Chunk:
    return Chunk(row.request.tokens[row.start : row.stop], row.start, row.pages, int(row.draws))


def _flushed(outcomes: csp.Out[object], unsent: Outcome) -> Outcome:
    if unsent.requests:
        outcomes.put(unsent)
    return Outcome([])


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
    is_idle, most_steps, last_put = True, 1, time.perf_counter()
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
        plan = batcher.plan(most_steps) if ready is plans else []
        is_idle = ready is plans and not plan
        if plan:
            plans.put(plan)
            seconds, last_put = time.perf_counter() - last_put, time.perf_counter()
            most_steps = min(len(plan) + 1, _MOST_STEPS, int(len(plan) * _PLAN_SECONDS / seconds)) or 1


@csp.process(host=True)
def step(plans: csp.In[object], drawn: csp.In[Tokens], outcomes: csp.Out[object], model: Model, sampler: Sampler):
    """The next step needs this one's tokens. If all are greedy it takes them itself, to save the trip to `sample`."""
    for plan in plans:
        unsent = Outcome([])
        for planned in plan:
            rows: list[Row] = [row for row in planned if not row.request.is_over]
            requests = [row.request for row in rows if row.draws]
            is_greedy = not any(each.sampling.temperature for each in requests)
            try:
                logits = model.step(list(map(_chunk, rows))) if rows else None
                tokens = sampler.likeliest(logits) if is_greedy and requests else []
            except Exception as cause:
                unsent = _flushed(outcomes, unsent)
                outcomes.put(_failed([row.request for row in rows], cause))
                continue
            if is_greedy:
                unsent = Outcome(unsent.requests + requests, tokens=[*unsent.tokens, *tokens])
            else:
                unsent = _flushed(outcomes, unsent)
                outcomes.put(Outcome(requests, logits))
                tokens = drawn.get().tolist()
            for request, token in zip(requests, tokens, strict=False):  # a failed draw gives none
                request.extend(token)
        _flushed(outcomes, unsent)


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
    plans = csp.channel(object, capacity=1)  # list[list[Row]]
    outcomes = csp.channel(object, capacity=2)  # Outcome
    drawn = csp.channel(Tokens, capacity=1)
    chosen = csp.channel(object, capacity=2)  # Outcome, without logits
    admit(arrivals, admitted)
    batch(admitted, changes, plans, batcher)
    step(plans, drawn, outcomes, model, sampler)
    sample(outcomes, drawn, chosen, sampler)
    stream(chosen, on_exit)
