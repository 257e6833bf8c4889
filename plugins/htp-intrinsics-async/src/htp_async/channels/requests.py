"""The host's side of one call of compiled networks: it lends memory, starts host processes, and explains failures."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import htp
from htp_async.channels import failures, hosts, ranks, states
from htp_async.channels.ends import Bell, Ring, Station
from htp_async.channels.networks import STOP, Network, network_in
from htp_async.channels.timelines import Timeline
from htp_tile.calling.memory import address_of, aligned_empty
from htp_tile.calling.tracing import Sink, Tracks
from htp_tile.dtypes import DType


class Requests:
    """Host processes may outlive a call that fails, so their arrays keep `kept`, which has the `arguments`.

    They must not keep this object, which leads back to them: the collector does not see a cycle through an array.
    """

    def __init__(self, bell: Bell | None = None, arguments: object = None, sink: Sink | None = None) -> None:
        self._sink, self._ranks = sink, ranks.current.get()
        self._bell, self._hosts, self.kept = bell, hosts.current.get(), [arguments]
        self._stations: dict[int, Station] = {}
        self._reports: list[tuple[Network, Sequence[int], Any]] = []

    def lend(self, shape: Sequence[int], dtype: DType) -> int:
        self.kept.append(memory := aligned_empty(tuple(shape), dtype.dtype))
        memory[...] = 0
        return address_of(memory)

    def begin(self, described: str, process: int, number: int, tensors: Sequence[Any]) -> None:
        network, (state, *rest) = network_in(described), tensors
        is_around = process in (ranks.OPENING, ranks.CLOSING)
        if is_around and self._ranks is None:
            return
        if (network.hosted and self._hosts is None) or self._bell is None:
            raise failures.no_hosts(network)
        timeline = Timeline(network, Tracks(self._sink), None) if self._sink and network.hosted else None
        station = self._stations.setdefault(address_of(state), Station(network, state, self._bell, timeline))
        for at, channel in enumerate(network.channels):
            if is_around or process in (channel.writer, channel.reader):
                fields, rest = rest[: len(channel.dtypes)], rest[len(channel.dtypes) :]
                station.rings.setdefault(at, Ring(fields, rest.pop(0) if sum(channel.ranks) else None))
        if self._ranks and is_around:
            (self._ranks.open if process == ranks.OPENING else self._ranks.close)(station, rest)
        elif self._hosts:
            self._hosts.begin(station, process, number, rest)

    def report(self, described: str, state: Any) -> None:
        """The state of a network that has failed, or that was stopped by a failure elsewhere."""
        station = self._stations.get(address_of(state))
        self._reports.append((network_in(described), state.tolist(), dict(station.places) if station else {}))

    def explained(self, error: htp.Error) -> htp.Error:
        """Of several networks, that which has failed is the one that marked itself, or else the first to report."""
        if not self._reports:
            return error
        return states.with_states(error, states.described(*max(self._reports, key=lambda each: each[1][STOP])))
