"""One call of a program that has host processes: each runs on a thread of its own."""

from __future__ import annotations

import inspect
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

import htp
from htp.diagnostics import describe
from htp_async.channels import ends, hosts, states
from htp_async.channels.networks import STOP
from htp_csp.hosting.ends import HostEnd, place_of

_PATIENCE = 0.5  # seconds to wait, after a failure, for host processes that are busy elsewhere


@dataclass(frozen=True)
class Late:
    """An argument that is known only in a call."""

    kind: str
    key: Any


@dataclass(frozen=True)
class Host:
    """With no function, its one argument is an end for the caller."""

    function: Callable[..., Any] | None
    arguments: Mapping[str, Any]


class _Cancelled(BaseException):
    """Unwinds a host process once the pipeline has failed."""


class _Process:
    def __init__(self, station: ends.Station, name: str) -> None:
        self.station, self.name = station, name
        self.thread: threading.Thread | None = None

    def enter(self) -> None:
        if threading.current_thread() is not self.thread:
            message = f"this end belongs to the host process `{self.name}`, and only its own thread can use it"
            raise htp.Error("csp.bad-usage", message, hint="for other threads, pass a channel to `start`")
        if self.station.words[STOP]:
            raise _Cancelled

    def idle_records(self) -> Sequence[int]:
        return ()


class Call:
    """`objects` are the Python arguments. `failure` is the first error on Python's side."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.objects, self.hosts = objects, list[Host]()
        self.stations: list[ends.Station] = []
        self.threads: list[threading.Thread] = []
        self.failure: BaseException | None = None

    def run(self, function: Callable[[], Any]) -> Any:
        token = _pending.set(self)
        try:
            return function()
        finally:
            _pending.reset(token)

    def fail(self, failure: BaseException) -> None:
        self.failure = self.failure or failure
        for station in list(self.stations):
            station.stop()

    def _note(self, station: ends.Station) -> None:
        if station not in self.stations:
            self.stations.append(station)
        if self.failure:
            station.stop()

    def away(self, station: ends.Station, process: int, rank: int) -> None:
        self._note(station)
        if (about := station.network.processes[process]).kind == "port":
            self.objects[about.name.partition("#")[0]].leave_to(rank)

    def begin(self, station: ends.Station, process: int, number: int, values: Sequence[Any]) -> None:
        host, network, raw = self.hosts[number], station.network, ends.ends_of(station, process)
        self._note(station)
        record, owner = network.record_of(process), _Process(station, network.processes[process].name)
        if host.function is None:
            ((name, late),) = host.arguments.items()
            self.objects[name].attach(raw[late.key], record)
            return

        def value_of(late: Any) -> Any:
            match late:
                case Late("end", key):
                    return HostEnd(raw[key], record, owner)
                case Late("object", name):
                    return self.objects[name]
                case Late("tuple" | "list" as kind, parts):
                    return (list if kind == "list" else tuple)(map(value_of, parts))
                case Late("tensor", at):
                    return values[at]
                case Late(kind, at):
                    return np.array(values[at]).item() if kind == "number" else np.array(values[at])[()]
            return late

        bound = inspect.signature(host.function).bind_partial()
        bound.arguments.update({name: value_of(each) for name, each in host.arguments.items()})
        owner.thread = threading.Thread(
            target=self._host, args=(host.function, bound, station, process, raw), name=owner.name, daemon=True
        )
        self.threads = [*(each for each in self.threads if each.is_alive()), owner.thread]
        owner.thread.start()

    def _host(self, function: Any, bound: Any, station: ends.Station, process: int, raw: Mapping[Any, Any]) -> None:
        network = station.network
        if station.timeline:
            station.timeline.host_runs(network.record_of(process))
        try:
            function(*bound.args, **bound.kwargs)
        except _Cancelled:
            return
        except BaseException as cause:
            self.fail(
                states.with_states(_host_failure(network.processes[process].name, function, cause), station.notes())
            )
            return
        for end in raw.values():
            end.close()
        if station.timeline:  # now, since the call may end once it is published
            station.timeline.host_stops(network.record_of(process), ())
        station.publish(network.done_at(process), 1)
        station.begin_wait(network.record_of(process), (), None)


def _host_failure(name: str, function: Callable[..., Any], cause: BaseException) -> htp.Error:
    if isinstance(cause, htp.Error):
        return cause
    frames = list(traceback.walk_tb(cause.__traceback__))
    own = [each for each in frames if each[0].f_code.co_filename == function.__code__.co_filename] or frames
    message, hint = f"the host process `{name}` raised {describe(cause)}", "that exception is this one's `__cause__`"
    error = htp.Error("csp.host-failed", message, where=place_of(*own[-1]), hint=hint)
    error.__cause__ = cause
    return error


_pending: ContextVar[Call | None] = ContextVar("call", default=None)


def with_hosts(functions: list[Host], run: Callable[..., Any]) -> Callable[..., Any]:
    def hosted(*args: Any, **kwargs: Any) -> Any:
        call = _pending.get() or Call({})
        call.hosts, token = functions, hosts.current.set(call)
        try:
            return run(*args, **kwargs)
        except BaseException as failure:
            call.fail(failure)
            if call.failure is failure or not isinstance(failure, htp.Error):
                raise
        finally:
            hosts.current.reset(token)
            deadline = time.monotonic() + _PATIENCE
            for thread in call.threads:
                thread.join(max(deadline - time.monotonic(), 0))
        raise call.failure or AssertionError

    return hosted
