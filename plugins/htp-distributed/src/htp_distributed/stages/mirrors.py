"""Stands in for the processes on other ranks, by copying their words and items into this rank's state.

Each word only grows and has one writer, so a late copy is still true, and a channel keeps its exact capacity.
"""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import htp
from htp.diagnostics import describe
from htp_async.channels import states
from htp_async.channels.ends import Station
from htp_async.channels.failures import DEADLOCK
from htp_async.channels.networks import ENDED, PHASE, STOP, Channel, place
from htp_distributed.engines.base import BrokenLink, Done
from htp_distributed.jobs import Job

_TAG = 20_000
_JUDGE = 0  # the rank that looks for deadlocks
_SHORTEST_NAP, _LONGEST_NAP, _LISTEN_SECONDS, _REPORT_SECONDS = 0.00002, 0.001, 0.05, 0.25


@contextmanager
def _pickling(channel: Channel) -> Iterator[None]:
    try:
        yield
    except Exception as cause:
        message = f"an item of `{channel.name}` can't go to another rank: {describe(cause)}"
        hint = "put objects that `pickle` can write and read back, or keep both processes on one rank"
        raise htp.Error("dist.bad-item", message, where=place(channel.where), hint=hint) from cause


class _Peer:
    """Frames to and from one rank, each after its length. The last says so, which leaves no receive unmatched."""

    def __init__(self, job: Job, rank: int) -> None:
        self._engine, self.rank = job.engine, rank
        self.words: dict[int, int] = {}  # ours that it needs, as they were last sent
        self._sending: list[tuple[Done, Any]] = []
        self.said_last = self.heard_last = False
        self._expect(8, is_length=True)

    def _expect(self, size: int, is_length: bool) -> None:
        self._buffer, self._is_length = np.empty(size, np.uint8), is_length
        self._arrived = self._engine.receive(self._buffer, self.rank, _TAG)

    def is_free(self) -> bool:
        self._sending = [each for each in self._sending if not each[0]()]
        return not self._sending

    @property
    def is_moving(self) -> bool:
        return bool(self._sending) or not (self._is_length or self.heard_last)

    def send(self, entries: list[Any], is_last: bool) -> None:
        frame = np.frombuffer(bytearray(pickle.dumps((entries, is_last), 5)), np.uint8)
        for data in (np.array([frame.size], "<i8").view(np.uint8), frame):
            self._sending.append((self._engine.send(data, self.rank, _TAG), data))
        self.said_last = is_last

    def received(self) -> list[Any]:
        entries = []
        while not self.heard_last and self._arrived():
            if self._is_length:
                self._expect(int(self._buffer.view("<i8")[0]), is_length=False)
                continue
            found, self.heard_last = pickle.loads(self._buffer.data)
            entries += found
            if not self.heard_last:
                self._expect(8, is_length=True)
        return entries


class Mirror:
    """One run of a network, whose processes have these `homes`. It works on a thread of its own."""

    def __init__(self, job: Job, station: Station, homes: Sequence[int]) -> None:
        self._job, self._station, self._homes, self._network = job, station, homes, station.network
        network, others = station.network, set(homes) if job.rank == _JUDGE else {_JUDGE} if job.rank in homes else ()
        self._peers = {rank: _Peer(job, rank) for rank in others if rank != job.rank}
        self._crossing: dict[int, tuple[int, bool]] = {}  # for a word of ours: its channel, and whether we write
        for at, channel in enumerate(network.channels):
            ends = homes[channel.writer], homes[channel.reader]
            if ends.count(job.rank) == 1:
                writes = ends[0] == job.rank
                word, other = (network.sent_at if writes else network.got_at)(at), ends[writes]
                self._peers[other] = self._peers.get(other) or _Peer(job, other)
                self._peers[other].words[word], self._crossing[word] = 0, (at, writes)
        self._reports: dict[int, Sequence[int]] = {}  # the latest state of each rank that was sent
        self._has_ended = False
        self.failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="htp-channels", daemon=True)
        self._thread.start()

    def finish(self) -> None:
        """This rank's processes have ended. Wait until the ranks that they talk to need nothing more."""
        self._has_ended = True
        self._station.bell.ring()
        self._thread.join()

    def abandon(self) -> None:
        self._station.stop()
        self._thread.join()

    def _run(self) -> None:
        try:
            try:
                self._serve()
            except BrokenLink as cause:
                self._job.explain(cause)
        except BaseException as error:
            self.failure = error
            self._station.stop()

    def _serve(self) -> None:
        station, peers = self._station, list(self._peers.values())
        moved = listened = reported = time.monotonic()
        while not station.words[STOP]:
            now = time.monotonic()
            if now - listened > _LISTEN_SECONDS:
                listened = now
                self._job.listen()
            if now - reported > _REPORT_SECONDS:
                reported = now
                self._report()
            is_last = self._has_ended and all(map(self._is_over, self._crossing))
            for peer in peers:
                if self._take(peer) | self._give(peer, is_last):
                    moved = now
            if is_last and all(each.said_last and each.heard_last and each.is_free() for each in peers):
                return
            free = [each for each in peers if not each.is_moving and not each.said_last]
            nap = 0 if any(each.is_moving for each in peers) else min((now - moved) / 16, _LONGEST_NAP)
            station.doze([(at, x + 1) for each in free for at, x in each.words.items()], max(nap, _SHORTEST_NAP))

    def _is_over(self, word: int) -> bool:
        """Whether the other end will never wait for this word. A caller's end may outlive the processes."""
        at, writes = self._crossing[word]
        network, words = self._network, self._station.words
        sent, got, channel = words[network.sent_at(at)], words[network.got_at(at)], network.channels[at]
        is_port = network.processes[channel.writer if writes else channel.reader].kind == "port"
        return not is_port or sent % 2 == 1 or got >= ENDED

    def _give(self, peer: _Peer, is_last: bool) -> bool:
        if peer.said_last or not peer.is_free():
            return False
        entries = []
        for word, before in peer.words.items():
            if (value := self._station.words[word]) != before:
                at, writes = self._crossing[word]
                entries.append((word, value, self._items(at, before // 2, value // 2) if writes else None))
                peer.words[word] = value
        if entries or is_last:
            peer.send(entries, is_last)
        return bool(entries)

    def _items(self, at: int, first: int, stop: int) -> Any:
        """Their slots, and what those hold, cut to the longest item. A reader that has ended gets none."""
        station, channel = self._station, self._network.channels[at]
        if first == stop or station.words[self._network.got_at(at)] >= ENDED:
            return None
        station.bell.listen()
        ring, slots = station.rings[at], [each % channel.slots for each in range(first, stop)]
        extents = None if ring.extents is None else ring.extents[slots]
        longest = [] if extents is None else extents.max(0).tolist()
        fields = [
            each[(slots, *map(slice, longest[channel.extent_at(n) : channel.extent_at(n + 1)]))]
            for n, each in enumerate(ring.fields)
        ]
        with _pickling(channel):
            objects = [pickle.dumps(ring.objects.pop(each)) for each in slots if channel.form is None]
        return at, slots, extents, fields, objects

    def _take(self, peer: _Peer) -> bool:
        entries = peer.received()
        for word, value, items in entries:
            if word is None:
                self._reports[peer.rank] = value
                continue
            if items:
                at, slots, extents, fields, objects = items
                ring = self._station.rings[at]
                if extents is not None:
                    ring.extents[slots] = extents
                for own, field in zip(ring.fields, fields, strict=True):
                    own[(slots, *map(slice, field.shape[1:]))] = field
                with _pickling(self._network.channels[at]):
                    ring.objects.update(zip(slots, map(pickle.loads, objects), strict=False))
            self._station.publish(word, value)
        return bool(entries)

    def _report(self) -> None:
        """A process that was seen waiting changes no word until that wait ends, so reports of any age can be joined."""
        network, rank = self._network, self._job.rank
        words = self._station.caller.waiting_in(network, states.steady(network, self._station.words))
        if rank == _JUDGE:
            self._reports[rank] = words
            self._require_live()
        elif (judge := self._peers.get(_JUDGE)) and not judge.said_last and words != self._reports.get(rank):
            self._reports[rank] = words
            judge.send([(None, words, None)], is_last=False)

    def _require_live(self) -> None:
        network, homes = self._network, self._homes
        words = [0] * network.words
        for process, home in enumerate(homes):
            if report := self._reports.get(home):
                at = network.record_at(network.record_of(process))
                words[at : at + network.record_words] = report[at : at + network.record_words]
        for at, channel in enumerate(network.channels):
            for word, process in ((network.sent_at(at), channel.writer), (network.got_at(at), channel.reader)):
                words[word] = report[word] if (report := self._reports.get(homes[process])) else 0
        for process in network.hosted:  # its compiled side waits for nothing but its Python side
            words[network.record_at(process) + PHASE] = 1
        if states.is_deadlocked(network, words):
            records = (states.record_in(network, words, network.record_of(at)) for at in range(len(homes)))
            waiting = [at for at, each in enumerate(records) if each.goals and not states.is_met(words, each.goals)]
            who = ", ".join(f"`{network.processes[at].name}` on rank {homes[at]}" for at in waiting)
            error = htp.Error(DEADLOCK["code"], f"{DEADLOCK['message']}: {who}", hint=DEADLOCK["hint"])
            raise states.with_states(error, states.described(network, words, self._station.places))
