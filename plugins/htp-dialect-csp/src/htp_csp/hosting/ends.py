"""The ends that Python code holds."""

from __future__ import annotations

import linecache
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, Protocol

import numpy as np

import htp
from htp_async.channels import ends, failures, states
from htp_async.channels.networks import PHASE, STOP
from htp_csp.items import assembled, taken_apart

_OURS = ("htp_csp.", "htp_async.", "contextlib")
NO_ITEM = object()


class Holder(Protocol):
    """Whoever has an end: a host process, or the caller."""

    def enter(self) -> None:
        """Raise unless this thread may use the end now."""

    def idle_records(self) -> Sequence[int]:
        """The records that nobody can use while this thread waits."""


def place_of(frame: FrameType | None, line: int | None = None) -> htp.Location | None:
    """The innermost line of the user's own."""
    while frame and frame.f_globals.get("__name__", "").startswith(_OURS):
        frame, line = frame.f_back, None
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, line or frame.f_lineno
    return htp.Location(file, line, text=linecache.getline(file, line).rstrip())


class HostEnd:
    def __init__(self, end: Any, record: int, holder: Holder) -> None:
        self.raw, self.record, self.holder = end, record, holder
        self.writes, self.name = isinstance(end, ends.Writer), end.channel.name
        self.lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<{'Out' if self.writes else 'In'} {self.name}>"

    def waiter(self, timeout: float | None = None) -> ends.Wait:
        station, deadline = self.raw.station, None if timeout is None else time.monotonic() + timeout

        def wait(goals: states.Goals) -> None:
            station.begin_wait(self.record, list(dict.fromkeys(goals)), place_of(sys._getframe(1)))
            next_look = time.monotonic() + ends.LONGEST_DOZE / 2
            try:
                while not states.is_met(station.words, goals):
                    self.holder.enter()
                    if (now := time.monotonic()) >= (deadline or now + 1):
                        raise Timeout("csp.timeout", f"`{self.name}` was not ready in {timeout} s", hint="try again")
                    if now > next_look and deadline is None:
                        next_look = now + ends.LONGEST_DOZE / 2
                        require_live(station, self.holder.idle_records(), self.record)
                    station.doze(goals, min(ends.LONGEST_DOZE, deadline - now) if deadline else ends.LONGEST_DOZE)
            finally:
                if not station.words[STOP]:  # or else the record says where the failure found it
                    station.end_wait(self.record)

        return wait

    @contextmanager
    def _used(self, writes: bool) -> Iterator[None]:
        try:
            self.holder.enter()
            if writes != self.writes:
                message = f"this is the {'reader' if writes else 'writer'}'s end of `{self.name}`"
                raise htp.Error("csp.protocol", message, hint="get from a `csp.In`, and put into a `csp.Out`")
            with self.lock:
                yield
        except htp.Error as error:
            error.where = error.where or place_of(sys._getframe(1))
            raise

    def put(self, item: Any = NO_ITEM, timeout: float | None = None) -> None:
        """With a `timeout` in seconds, it first waits for room, so that an item that times out is not put."""
        with self._used(True):
            values, wait = self._fields(item), self.waiter(timeout)
            if timeout is not None:
                ends.select([self.raw], wait)
            self.raw.put(values, self.waiter())

    def get(self, timeout: float | None = None) -> Any:
        with self._used(False):
            if timeout is not None:
                self.raw.more(self.waiter(timeout))
            channel, values = self.raw.channel, self.raw.get(self.waiter())
        pairs = zip(values, channel.weak or [False], strict=False)
        return assembled(channel.form, [value.item() if weak else value for value, weak in pairs])

    def more(self) -> bool:
        with self._used(False):
            return bool(self.raw.more(self.waiter()))

    def __iter__(self) -> Iterator[Any]:
        while True:
            with self._used(False):
                if not self.more():
                    return
                item = self.get()
            yield item

    def close(self) -> None:
        self.raw.close()

    @property
    def closed(self) -> bool:
        return bool(self.raw.is_over())

    def _fields(self, item: Any) -> list[Any]:
        channel, slots = self.raw.channel, self.raw.station.rings[self.raw.number].fields
        if item is NO_ITEM:
            if channel.form == []:
                return []
            raise htp.Error("csp.protocol", f"this puts nothing into `{self.name}`", hint="write `put(item)`")
        if channel.form is None:
            return [item]
        values = taken_apart(channel.form, item, lambda: self._wrong("a tuple of other parts", item))
        return [self._field(value, each) for value, each in zip(values, slots, strict=True)]

    def _field(self, value: Any, slots: Any) -> Any:
        """An array must have the channel's element type. Python's own numbers convert, if none is cut short."""
        dtype, bounds = slots.dtype, slots.shape[1:]
        wanted = f"{dtype} within the shape {bounds}" if bounds else f"one {dtype}"
        try:
            array = np.asarray(value)
            is_loose = not hasattr(value, "dtype") or not bounds
            kinds = "b" if dtype.kind == "b" else "biu" if dtype.kind in "iu" else "biuf"
            if is_loose and array.dtype != dtype and (array.dtype.kind in kinds or not array.size):
                array = np.array(array.tolist(), dtype)
        except (TypeError, ValueError, OverflowError):
            raise self._wrong(wanted, value) from None
        fits = array.ndim == len(bounds) and all(
            n == 1 if bound == 1 else n <= bound for n, bound in zip(array.shape, bounds, strict=True)
        )
        if not fits or array.dtype.newbyteorder("=") != dtype.newbyteorder("="):
            raise self._wrong(wanted, value)
        return array

    def _wrong(self, wanted: str, value: Any) -> htp.Error:
        given = f"{value.dtype} of shape {value.shape}" if isinstance(value, np.ndarray) else f"{value!r:.60}"
        message = f"`{self.name}` carries {wanted}, but this is {given}"
        return htp.Error("csp.protocol", message, hint="convert it, or change the channel's type")


class Timeout(htp.Error, TimeoutError):
    """Nothing was put or got, so the same call can be made again."""


def require_live(station: ends.Station, idle: Sequence[int], record: int | None = None) -> None:
    network, words = station.network, station.words
    if idle:
        station.caller = states.Caller(idle, record, 0 if record is None else words[network.record_at(record) + PHASE])
        words = station.caller.waiting_in(network, states.steady(network, words))
    if not station.words[STOP] and states.is_deadlocked(network, words):
        error = failures.raised(failures.DEADLOCK, where=place_of(sys._getframe(1)))
        if not states.is_deadlocked(station.network, station.words):
            error.hint = "no other thread can feed or drain it: do both in turn, close the input, or raise a capacity"
        raise states.with_states(error, station.notes())


def select_on_host(given: Sequence[Any], block: bool) -> int:
    held: list[HostEnd] = [getattr(each, "end", each) for each in given]
    if not all(isinstance(each, HostEnd) and each.raw.station is held[0].raw.station for each in held):
        message = "`select` takes ends of one running pipeline"
        raise htp.Error("csp.bad-usage", message, where=place_of(sys._getframe(1)), hint="for a list, write `*ends`")
    if not held:
        return -1
    held[0].holder.enter()
    with held[0].lock:
        return ends.select([each.raw for each in held], held[0].waiter() if block else None)
