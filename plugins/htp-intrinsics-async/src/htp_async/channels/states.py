"""Reads a network's state: what each process is doing, and which can never go on."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import htp
from htp.diagnostics import Note
from htp_async.channels.networks import COUNT, ENDED, GOALS, NEVER, PHASE, PLACE, Network, place

Goals = Sequence[tuple[int, int]]
_MOST_EXCERPTS = 8


class Record(NamedTuple):
    phase: int
    goals: Goals

    @property
    def is_running(self) -> bool:
        return self.phase % 2 == 0


def record_in(network: Network, words: Sequence[int], record: int) -> Record:
    at = network.record_at(record)
    phase, count = words[at + PHASE], words[at + COUNT]
    pairs = ((words[at + GOALS + 2 * n], words[at + GOALS + 2 * n + 1]) for n in range(count if phase % 2 else 0))
    return Record(phase, [each for each in pairs if each[1] != NEVER])


def is_met(words: Sequence[int], goals: Goals) -> bool:
    return any(words[at] >= least for at, least in goals)


class Caller(NamedTuple):
    """The only thread that could use the `idle` records. It waits in one `phase` of a `record`, or else for the end."""

    idle: Collection[int] = ()
    record: int | None = None
    phase: int = 0

    def waiting_in(self, network: Network, words: Sequence[int]) -> Sequence[int]:
        """The state, in which each of those records waits for what the caller does."""
        own = None if self.record is None else network.record_at(self.record)
        if not self.idle or (own is not None and words[own + PHASE] != self.phase):
            return words
        copy, size = list(words), network.record_words
        for at in map(network.record_at, self.idle):
            copy[at : at + size] = [1] + [0] * (size - 1) if own is None else words[own : own + size]
        return copy


def steady(network: Network, words: Sequence[int]) -> list[int]:
    """A copy of a state that may change meanwhile. A record that changed counts as running."""
    phases = {(at := network.record_at(record) + PHASE): words[at] for record in range(network.records)}
    copy = list(words)
    for at, phase in phases.items():
        copy[at] = phase if words[at] == phase else 0
    return copy


def is_deadlocked(network: Network, words: Sequence[int]) -> bool:
    """Whether some wait can never end.

    The state may change meanwhile, but a process that has stayed in one wait throughout has changed nothing.
    """
    records = [record_in(network, words, at) for at in range(network.records)]
    waiters: dict[int, list[int]] = {}
    for at, record in enumerate(records):
        for word, _ in record.goals:
            waiters.setdefault(network.record_of(network.meaning(word)[2]), []).append(at)
    live = [at for at, each in enumerate(records) if each.is_running or is_met(words, each.goals)]
    live += [at for at, each in enumerate(records) if words[network.record_at(at) + PHASE] != each.phase]
    reached = set(live)
    for at in live:
        fresh = set(waiters.get(at, ())) - reached
        reached |= fresh
        live += fresh
    return any(each.goals and at not in reached for at, each in enumerate(records))


def described(network: Network, words: Sequence[int], places: Mapping[int, htp.Location | None] = {}) -> list[Note]:
    """A note on each process. `places` are where the records that Python keeps are waiting."""
    waiting: list[Note] = []
    others: dict[str, list[str]] = {"running": [], "ended": []}
    for number, process in enumerate(network.processes):
        at = network.record_of(number)
        record, name = record_in(network, words, at), process.name
        shown = f"the caller's end of `{name}`" if process.kind == "port" else f"`{name}`"
        if not record.goals:
            others["running" if record.is_running else "ended"].append(shown)
            continue
        text = f"{shown} waits to {', or to '.join(_wish(network, words, word) for word, _ in record.goals)}"
        where = places[at] if at in places else place(network.places[words[network.record_at(at) + PLACE]])
        waiting.append((text, where) if len(waiting) < _MOST_EXCERPTS else f"{text}, at {where}")
    return [*waiting, *(f"{state}: {', '.join(names)}" for state, names in others.items() if names)]


def _wish(network: Network, words: Sequence[int], word: int) -> str:
    channel, is_writers, other = network.meaning(word)
    assert channel is not None
    name = network.processes[other].name
    if is_writers:
        return f"get from `{channel.name}`, into which `{name}` has put {words[word] // 2} item(s)"
    got = words[word] % ENDED // 2
    return f"put into `{channel.name}` (capacity {channel.capacity}), from which `{name}` has got {got} item(s)"


def with_states(error: htp.Error, notes: Sequence[Note]) -> htp.Error:
    if not getattr(error, "has_states", False):
        error.notes += tuple(notes)
        vars(error)["has_states"] = True
    return error
