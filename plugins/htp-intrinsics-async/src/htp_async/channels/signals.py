"""The intrinsics that rings are made of, written `sync.NAME`. `state` is a network's words, as a tensor or a pointer.

No access to a `guarded` tensor moves across one of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

import htp
from htp_async.channels import failures, states
from htp_async.channels.networks import COUNT, GOALS, PHASE, PLACE, network_in
from htp_tile.contracts import Effects, IntrinsicSet
from htp_tile.dtypes import DType
from htp_tile.normal.types import INDEX, PointerType, Shape, TensorType
from htp_tile.reference import turns, watch

SYNC = IntrinsicSet("sync")
_declare = partial(SYNC.declare, effects=Effects(reads=(0, 1), writes=(0, 1), observable=True), watches=True)


def _words(state: Any) -> Any:
    return state.memory[state.origin :] if hasattr(state, "origin") else watch.plain(state)


@SYNC.declare(
    lambda state, *, described, threads: None,
    effects=Effects(reads=(0,), writes=(0,), observable=True, meets=True),
    watches=True,
)
def network(op: Any, state: Any, *, described: str, threads: int) -> None:
    """This iteration is a process, and `threads` can be kept busy. A failure is reported with the state."""
    turns.on_failure(lambda error: states.with_states(error, states.described(network_in(described), _words(state))))


@_declare(lambda state, guarded, word: INDEX)
def load(op: Any, state: Any, guarded: Any, word: int) -> int:
    """Read a word, and see what was written before it was stored."""
    return int(_words(state)[word])


@_declare(lambda state, guarded, word, value: None)
def store(op: Any, state: Any, guarded: Any, word: int, value: int) -> None:
    """Raise a word, once all earlier accesses are complete, and wake whoever waits for it."""
    _words(state)[word] = value


@_declare(lambda state, guarded, record, goals, *, place: INDEX if goals else None)
def wait(op: Any, state: Any, guarded: Any, record: int, goals: Sequence[tuple[int, int]], *, place: int) -> Any:
    """Note the goals in the record at this word, wait for one, and load the first. With none, the process ends."""
    words = _words(state)
    words[record + PLACE], words[record + COUNT] = place, len(goals)
    words[record + GOALS : record + GOALS + 2 * len(goals)] = [each for goal in goals for each in goal]
    words[record + PHASE] += 1
    if not goals:
        return None
    turns.wait_until(lambda: states.is_met(words, goals), partial(failures.raised, failures.DEADLOCK))
    words[record + PHASE] += 1
    return int(words[goals[0][0]])


@SYNC.declare(lambda: None, effects=Effects(observable=True))
def pause() -> None:
    """Let other processes have this thread."""
    turns.pause()


def _lend_rule(shape: Shape, *, dtype: DType, flat: bool = False) -> TensorType | PointerType:
    return PointerType(dtype) if flat else TensorType(dtype, shape)


@SYNC.declare(_lend_rule, effects=Effects(allocates=True, observable=True))
def lend(shape: tuple[int, ...], *, dtype: DType, flat: bool = False) -> Any:
    """Zeros in the host's own memory, which lasts for as long as a host process may use it."""
    return np.zeros(shape, dtype.dtype)


@SYNC.declare(
    lambda tensors, *, described, process, number: None, effects=Effects(reads=(0,), writes=(0,), observable=True)
)
def host(tensors: Any, *, described: str, process: int, number: int) -> None:
    """Start a host process. It gets the state, the fields and extents of its channels' rings, and then its values.

    Around a network on ranks, `process` is `OPENING` or `CLOSING`, with every ring and the tensors that are written.
    """
    message = "the `numpy` target runs host processes only before their channels are lowered"
    raise htp.Error("csp.unsupported", message, hint="run an earlier snapshot")
