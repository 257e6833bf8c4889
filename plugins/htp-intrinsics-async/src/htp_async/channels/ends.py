"""The protocol of a channel in Python, for the reference and for host processes. Compiled code keeps the same one."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

import htp
from htp.diagnostics import Note
from htp_async.channels import failures, states
from htp_async.channels.networks import COUNT, ENDED, GOALS, NEVER, PHASE, STOP, Channel, Network
from htp_async.channels.states import Goals
from htp_async.channels.timelines import Timeline

LONGEST_DOZE = 0.1  # seconds


class Bell(Protocol):
    """Wakes whoever sleeps. `listen` also orders the memory accesses around it."""

    def listen(self) -> int: ...
    def doze(self, heard: int, seconds: float) -> None: ...
    def ring(self) -> None: ...


class PythonBell:
    def __init__(self) -> None:
        self._condition, self._rings = threading.Condition(), 0

    def listen(self) -> int:
        with self._condition:
            return self._rings

    def doze(self, heard: int, seconds: float) -> None:
        with self._condition:
            self._condition.wait_for(lambda: self._rings != heard, seconds)

    def ring(self) -> None:
        with self._condition:
            self._rings += 1
            self._condition.notify_all()


@dataclass
class Ring:
    """A tensor of slots for each field, and the extents of what each slot holds. Objects lie in a dict."""

    fields: Sequence[Any] = ()
    extents: Any = None
    objects: dict[int, Any] = field(default_factory=dict)


class Station:
    """One run of a network. It has a `timeline` if its host processes are traced."""

    def __init__(self, network: Network, state: Any, bell: Bell, timeline: Timeline | None = None) -> None:
        self.network, self.bell, self.timeline = network, bell, timeline
        self.words: Any = memoryview(state).cast("B").cast("q")
        self.rings: dict[int, Ring] = {}
        self._lock = threading.Lock()
        self.places: dict[int, htp.Location | None] = {}
        self.caller = states.Caller()
        # The bell wakes every sleeper. Whoever waits for words that only this Python writes is woken alone.
        self._sleepers: dict[int, set[queue.SimpleQueue[None]]] = {
            word: set()
            for at, each in enumerate(network.channels)
            for word, process in ((network.sent_at(at), each.writer), (network.got_at(at), each.reader))
            if process in network.hosted and not network.is_placed
        }

    def publish(self, word: int, value: int) -> None:
        self.bell.listen()
        with self._lock:  # another thread may be closing the same end
            self.words[word] = max(self.words[word], value)
            for alarm in self._sleepers.get(word, ()):
                alarm.put(None)
        self.bell.listen()
        if self.words[word + 1]:
            self.words[word + 1] = 0
            self.bell.ring()

    def begin_wait(self, record: int, goals: Goals, where: htp.Location | None) -> None:
        """With no goals, the process has ended."""
        at, self.places[record] = self.network.record_at(record), where
        for number, (word, least) in enumerate(goals):
            self.words[at + GOALS + 2 * number], self.words[at + GOALS + 2 * number + 1] = word, least
        self.words[at + COUNT] = len(goals)
        if self.timeline:
            self.timeline.host_stops(record, goals)
        self._advance_phase(record)

    def end_wait(self, record: int) -> None:
        self._advance_phase(record)
        if self.timeline:
            self.timeline.host_runs(record)

    def _advance_phase(self, record: int) -> None:
        self.bell.listen()
        self.words[self.network.record_at(record) + PHASE] += 1

    def doze(self, goals: Iterable[tuple[int, int]], seconds: float = LONGEST_DOZE) -> None:
        """Until one of the goals may be met."""
        heard, goals = self.bell.listen(), list(goals)
        if goals and all(word in self._sleepers for word, _ in goals):
            self._doze_alone(goals, seconds)
            return
        for word, _ in goals:
            self.words[word + 1] = 1
        self.bell.listen()
        if not states.is_met(self.words, goals) and not self.words[STOP]:
            self.bell.doze(heard, seconds)

    def _doze_alone(self, goals: Goals, seconds: float) -> None:
        alarm = queue.SimpleQueue[None]()
        try:
            with self._lock:
                for word, _ in goals:
                    self._sleepers[word].add(alarm)
            if not states.is_met(self.words, goals) and not self.words[STOP]:
                with contextlib.suppress(queue.Empty):
                    alarm.get(timeout=seconds)
        finally:
            with self._lock:
                for word, _ in goals:
                    self._sleepers[word].discard(alarm)

    def stop(self) -> None:
        self.words[STOP] = 1
        with self._lock:
            for alarm in set().union(*self._sleepers.values()):
                alarm.put(None)
        self.bell.ring()

    def notes(self) -> list[Note]:
        return states.described(self.network, self.words, self.places)


Wait = Callable[[Goals], None]


class End:
    """`count` is the number of items that have passed it."""

    def __init__(self, station: Station, number: int) -> None:
        self.station, self.number, self.count, self.is_closed = station, number, 0, False
        self.channel: Channel = station.network.channels[number]
        self.sent_at, self.got_at = station.network.sent_at(number), station.network.got_at(number)
        self._ring = station.rings.setdefault(number, Ring())

    def require_open(self) -> None:
        if self.is_closed:
            raise failures.raised(failures.after_close(self.channel))

    def readiness(self) -> tuple[int, int]:
        """The goal that makes it ready; the value is NEVER if it is over."""
        raise NotImplementedError

    def is_ready(self) -> bool:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError


class Writer(End):
    def put(self, values: Sequence[Any], wait: Wait) -> None:
        self.offer(values)
        self.settle(wait)

    def offer(self, values: Sequence[Any]) -> None:
        self.require_open()
        channel, ring, slot = self.channel, self._ring, self.count % self.channel.slots
        if channel.form is None:
            ring.objects[slot] = values[0]
        for at, (slots, value) in enumerate(zip(ring.fields, values, strict=False)):
            shape = np.shape(value)
            slots[(slot, *map(slice, shape))] = value
            if shape:
                ring.extents[slot, channel.extent_at(at) : channel.extent_at(at + 1)] = shape
        self.count += 1
        self.station.publish(self.sent_at, 2 * self.count)

    def settle(self, wait: Wait) -> None:
        """Wait until what was offered fits."""
        least, words = self.channel.room_for(self.count), self.station.words
        if words[self.got_at] < least:
            wait([(self.got_at, least)])
        if words[self.got_at] % ENDED < least and not self.channel.is_affine:
            raise failures.raised(failures.left_over(self.channel), self.count, words[self.got_at] % ENDED // 2)

    def readiness(self) -> tuple[int, int]:
        return self.got_at, NEVER if self.is_closed else self.channel.room_for(self.count + 1) - 1

    def is_ready(self) -> bool:
        return states.is_met(self.station.words, [self.readiness()])

    def is_over(self) -> bool:
        return self.is_closed or self.station.words[self.got_at] >= ENDED

    def close(self) -> None:
        self.is_closed = True
        self.station.publish(self.sent_at, 2 * self.count + 1)


class Reader(End):
    def more(self, wait: Wait) -> bool:
        """Wait for an item, or for the channel to close."""
        words = self.station.words
        if not self.is_closed and words[self.sent_at] <= 2 * self.count:
            if not self.channel.capacity:
                self.station.publish(self.got_at, 2 * self.count + 1)
            wait([(self.sent_at, 2 * self.count + 1)])
        return self.is_ready()

    def get(self, wait: Wait) -> list[Any]:
        self.require_open()
        if not self.more(wait):
            raise failures.raised(failures.past_the_end(self.channel), self.count)
        channel, ring, slot = self.channel, self._ring, self.count % self.channel.slots
        self.station.bell.listen()
        values = [ring.objects.pop(slot)] if channel.form is None else []
        for at, slots in enumerate(ring.fields):
            shape = ring.extents[slot, channel.extent_at(at) : channel.extent_at(at + 1)] if slots.ndim > 1 else ()
            values.append(slots[(slot, *map(slice, shape))].copy())
        self.count += 1
        self.station.publish(self.got_at, 2 * self.count)
        return values

    def readiness(self) -> tuple[int, int]:
        return self.sent_at, NEVER if self.is_over() else 2 * self.count + 1

    def is_ready(self) -> bool:
        return not self.is_closed and self.station.words[self.sent_at] >= 2 * self.count + 2

    def is_over(self) -> bool:
        return self.is_closed or self.station.words[self.sent_at] == 2 * self.count + 1

    def close(self) -> None:
        self.is_closed = True
        self.station.publish(self.got_at, ENDED + 2 * self.count)


def select(ends: Sequence[End], wait: Wait | None) -> int:
    """The first end that is ready. -1 if all are over or, without `wait`, if none is ready."""
    while True:
        goals = [goal for goal in (each.readiness() for each in ends) if goal[1] != NEVER]
        ready = next((at for at, each in enumerate(ends) if each.is_ready()), -1)
        if ready >= 0 or wait is None or not goals:
            return ready
        wait(goals)


def ends_of(station: Station, process: int) -> dict[tuple[int, bool], Any]:
    """By their channel's number, and whether they write."""
    channels = list(enumerate(station.network.channels))
    writers: dict[tuple[int, bool], Any] = {
        (at, True): Writer(station, at) for at, c in channels if c.writer == process
    }
    return writers | {(at, False): Reader(station, at) for at, each in channels if each.reader == process}
