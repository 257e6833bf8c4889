"""A call of a pipeline whose processes are mapped to ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import htp
from htp_async.channels import hosts, ranks
from htp_async.channels.ends import Station
from htp_async.channels.networks import STOP, Network, place
from htp_distributed import world
from htp_distributed.jobs import Job, require_same
from htp_distributed.stages.arguments import Arguments, Holders, require_ranks
from htp_distributed.stages.mirrors import Mirror
from htp_distributed.stages.sharing import Written, require_apart
from htp_tile.signature import Signature


def on_ranks(
    package: htp.Package, signature: Signature, networks: Sequence[Network], alone: Callable[..., Any]
) -> Callable[..., Any]:
    """The `network-runner` extension."""
    arguments, dims = Arguments(package, signature), len(signature.dims)

    def call(*args: Any, **kwargs: Any) -> Any:
        if (job := world.current()) is None or job.is_divided:
            return alone(*args, **kwargs)
        needed = set()
        for network in networks:  # every rank finds the same
            require_apart(network, homes := homes_of(network, job))
            for use in network.uses:
                is_used = use.everywhere or any(homes[each] == job.rank for each in (*use.readers, *use.writers))
                needed |= {use.parameter - dims} if is_used and use.parameter is not None else set()
        given, holders = arguments.agreed(job, args, kwargs, needed)
        with job.call(arguments.what, {}, arguments.where):
            return _Run(job, {at + dims: each for at, each in holders.items()}).around(lambda: alone(**given))

    return call


def homes_of(network: Network, job: Job) -> list[int]:
    """Each process's rank. Those that are mapped alike, and not pinned, take the ranks in order, in even runs."""
    homes, groups = [0] * len(network.processes), dict[int, list[int]]()
    for at, process in enumerate(network.processes):
        if not process.rank:
            continue
        pinned, count, where = process.rank["at"], process.rank["count"], place(process.where)
        if pinned is None:
            require_ranks(job, count or 1, f"`{process.name}` is mapped to {count} ranks", where)
            groups.setdefault(count or 0, []).append(at)
        else:
            require_ranks(job, pinned + 1, f"`{process.name}` is mapped to rank {pinned}", where)
            homes[at] = pinned
    for count, members in groups.items():
        for position, at in enumerate(members):
            homes[at] = position * min(count or job.size, len(members)) // len(members)
    return homes


class _Run:
    """Compiled code calls `open` and `close` around each of its networks, one network after another."""

    def __init__(self, job: Job, holders: Holders) -> None:
        self._job, self._holders, self._hosts = job, holders, hosts.current.get()
        self._mirror: Mirror | None = None
        self._written: list[Written] = []
        self._failure: BaseException | None = None

    def around(self, call: Callable[[], Any]) -> Any:
        token = ranks.current.set(self)
        try:
            return call()
        except BaseException as error:
            if self._mirror:
                self._mirror.abandon()
            causes = self._hosts and self._hosts.failure, self._failure, self._mirror and self._mirror.failure
            if getattr(error, "code", None) != hosts.STOPPED["code"] or not (cause := next(filter(None, causes), None)):
                raise
        finally:
            self._job.is_divided = False
            ranks.current.reset(token)
        raise cause

    def open(self, station: Station, tensors: Sequence[Any]) -> None:
        job, network = self._job, station.network
        try:
            homes = homes_of(network, job)
            self._meet(f"the start of `{network.name}`", network)
            uses = (each for each in network.uses if each.writers)
            self._written = [
                Written(job, network, homes, use, array, self._holders.get(use.parameter, range(job.size)))  # type: ignore[arg-type]
                for use, array in zip(uses, tensors, strict=True)
            ]
            job.is_divided = True
            for process, home in enumerate(homes):
                station.words[network.away_at(process)] = int(home != job.rank)
                if self._hosts and home != job.rank and process in network.hosted:
                    self._hosts.away(station, process, home)
            self._mirror = Mirror(job, station, homes)
        except BaseException as error:
            self._failure = error
            station.stop()

    def close(self, station: Station, tensors: Sequence[Any]) -> None:
        assert self._mirror is not None
        try:
            self._mirror.finish()
            if not station.words[STOP]:
                self._meet(f"the end of `{station.network.name}`", station.network)
                for each, array in zip(self._written, tensors, strict=True):
                    each.finish(array)
                self._meet(f"the sharing of what `{station.network.name}` wrote", station.network)
        except BaseException as error:
            self._failure = error
            station.stop()

    def _meet(self, what: str, network: Network) -> None:
        said = self._job.gather(self._job.everyone, what, f"{what} with {len(network.processes)} processes")
        require_same("the next step", dict(enumerate(said)))
