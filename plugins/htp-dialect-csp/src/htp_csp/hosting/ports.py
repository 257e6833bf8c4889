"""A pipeline that runs in the background, and the channels by which its caller feeds and drains it."""

from __future__ import annotations

import contextvars
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import htp
from htp_async.channels import ends, failures, hosts, states
from htp_async.channels.networks import STOP
from htp_csp.annotations import EndType
from htp_csp.hosting.calls import Call
from htp_csp.hosting.ends import NO_ITEM, HostEnd, Timeout, require_live
from htp_csp.items import Item
from htp_tile.reference.turns import THREAD_NAME

_OURS = "htp-"  # how the names begin of the threads that run no code of the user's


class Port:
    """A channel that is made outside a pipeline. Any thread may use it, once it has been passed to `start`."""

    def __init__(self, item: Item, capacity: int) -> None:
        self.item, self.capacity = item, capacity
        self.running: Running | None = None
        self.attached: HostEnd | None = None
        self.rank: int | None = None  # that has the caller's end, if it is another

    def __repr__(self) -> str:
        return f"a channel of `{self.item}`"

    def attach(self, end: ends.End, record: int) -> None:
        assert self.running is not None
        self.attached = HostEnd(end, record, self.running)
        self.running.note_progress()

    def leave_to(self, rank: int) -> None:
        assert self.running is not None
        self.rank = rank
        self.running.note_progress()

    @property
    def is_settled(self) -> bool:
        return self.attached is not None or self.rank is not None

    @property
    def end(self) -> HostEnd:
        if self.rank is not None:
            hint = 'use it only there, or move it with `wsp.map(name, "rank", at=)`'
            raise htp.Error("csp.bad-usage", f"the caller's end of this channel is on rank {self.rank}", hint=hint)
        if self.attached is None:
            hint = "pass it to a pipeline's `start` first"
            raise htp.Error("csp.bad-usage", "this channel is not part of a running pipeline", hint=hint)
        return self.attached

    def put(self, item: Any = NO_ITEM, timeout: float | None = None) -> None:
        self.end.put(item, timeout)

    def get(self, timeout: float | None = None) -> Any:
        return self.end.get(timeout)

    def more(self) -> bool:
        return self.end.more()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.end)

    def close(self) -> None:
        if self.rank is None:
            self.end.close()

    @property
    def closed(self) -> bool:
        return self.end.closed


def claimed(given: Mapping[str, Any], declared: Mapping[str, EndType], where: htp.Location) -> dict[str, Port]:
    ports: dict[str, Port] = {}
    for name, wanted, port in _each_given(given, declared, where):
        if not isinstance(port, Port) or port.running or port in ports.values():
            problem = "a channel that is already used" if isinstance(port, Port) else f"{port!r:.60}"
            hint = "pass a new `csp.channel(type, capacity=)`"
            raise htp.Error("csp.bad-usage", f"`{name}` can't be {problem}", where=where, hint=hint)
        if wanted.item and not wanted.item.matches(port.item):
            message = f"`{name}` is declared as `{wanted}`, but this channel carries `{port.item}`"
            raise htp.Error("csp.protocol", message, where=where, hint="give both the same element types and bounds")
        ports[name] = port
    return ports


def _each_given(
    given: Mapping[str, Any], declared: Mapping[str, EndType], where: htp.Location
) -> Iterator[tuple[str, EndType, Any]]:
    for name, wanted in declared.items():
        if not wanted.is_many:
            yield name, wanted, given[name]
        elif isinstance(given[name], tuple | list) and given[name]:
            yield from ((f"{name}[{at}]", wanted, each) for at, each in enumerate(given[name]))
        else:
            message = f"`{name}` is declared as `{wanted}`, but is {given[name]!r:.60}"
            raise htp.Error("csp.bad-usage", message, where=where, hint="pass `csp.channels(type, count)`")


class Running:
    """What `start` gives. Leaving a `with` block closes it, or after an exception stops it."""

    def __init__(self, function: Callable[[], Any], objects: Mapping[str, Any], ports: Mapping[str, Port]) -> None:
        self._call, self._ports = Call(objects), list(ports.values())
        self._progress, self._ended = threading.Condition(), threading.Event()
        self._result: Any = None
        self._process = os.getpid()
        self._failure: BaseException | None = None
        self._stopped = failures.raised(hosts.STOPPED)
        for port in self._ports:
            port.running = self
        context = contextvars.copy_context()
        threading.Thread(target=context.run, args=(self._run, function), name=THREAD_NAME, daemon=True).start()
        with self._progress:
            self._progress.wait_for(lambda: self.done or all(each.is_settled for each in self._ports))
        if self.done and not all(each.is_settled for each in self._ports):
            for port in self._ports:
                port.running = port.attached = port.rank = None
            self.wait()

    def _run(self, function: Callable[[], Any]) -> None:
        try:
            self._result = self._call.run(function)
        except BaseException as failure:
            self._failure = failure
        self._ended.set()
        self.note_progress()

    def note_progress(self) -> None:
        with self._progress:
            self._progress.notify_all()

    @property
    def done(self) -> bool:
        """Whether every process has ended, or one has failed."""
        return self._ended.is_set()

    def wait(self, timeout: float | None = None) -> Any:
        """Wait for the end, and give the pipeline's result or raise its error."""
        self._require_own()
        deadline = time.monotonic() + (timeout or 0)
        while not self._ended.wait(ends.LONGEST_DOZE if timeout is None else max(deadline - time.monotonic(), 0)):
            if timeout is not None:
                raise Timeout(
                    "csp.timeout", f"the pipeline has not ended in {timeout} s", hint="wait again, or stop it"
                )
            for station in list(self._call.stations):
                require_live(station, self.idle_records())
        if self._failure and self._failure is not self._stopped:
            raise self._failure
        return self._result

    def close(self) -> Any:
        """Close the caller's ends, let the processes finish what they have, and wait for them."""
        self._require_own()
        for port in self._ports:
            port.close()
        try:
            return self.wait()
        except BaseException:
            self.stop()
            raise

    def stop(self) -> None:
        """End every process where it is, and wait for that. A pipeline with no Python in it runs to its end."""
        self._require_own()
        self._call.fail(self._stopped)
        self._ended.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if os.getpid() == self._process:  # a forked child may leave the block too
            self.stop() if error else self.close()

    def _require_own(self) -> None:
        if os.getpid() != self._process and not self.done:
            message = "this pipeline was started before a fork, and its processes run only in the parent"
            raise htp.Error("csp.bad-usage", message, hint="start another in the child, with new channels")

    def enter(self) -> None:
        self._require_own()
        if self._call.failure or any(each.words[STOP] for each in self._call.stations):
            self._ended.wait()
            raise self._failure or self._stopped

    def idle_records(self) -> Sequence[int]:
        """With no other thread that could use them, the caller's ends stay as they are."""
        own = {threading.current_thread(), *self._call.threads}
        here = [each.attached for each in self._ports if each.attached]
        station = here[0].raw.station if here else None
        if station is None or any(
            each not in own and not each.name.startswith(_OURS) for each in threading.enumerate()
        ):
            return ()
        network, ports = station.network, [each.record for each in here]
        hosted = (each for each in network.hosted if not (network.is_placed and station.words[network.away_at(each)]))
        others = (at for at in map(network.record_of, hosted) if at not in ports)
        is_busy = any(states.record_in(network, station.words, at).is_running for at in others)
        return () if is_busy or len(self._call.stations) > 1 else ports
