"""A call of a graph whose segments are on several devices, where kernels take the host's arrays: a device is a rank."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import htp
from htp_distributed import world
from htp_distributed.engines.base import Done
from htp_distributed.jobs import Job
from htp_distributed.memory import as_bytes
from htp_distributed.stages.arguments import Arguments, Holders, require_ranks
from htp_graph.binding import loaded, run_launch, with_temporaries
from htp_graph.plans import Plan, place_of
from htp_tile.calling import array_entry, signature_of
from htp_tile.calling.arrays import Array
from htp_tile.calling.memory import aligned_empty
from htp_tile.signature import Signature

_TAG = 20_002
Launch = dict[str, Any]


def on_ranks(package: htp.Package, plan: Plan, alone: Callable[..., Any], simulate: bool) -> Callable[..., Any]:
    signature = signature_of(package)
    arguments, parts = Arguments(package, signature), dict[tuple[Job, str], Callable[..., Any]]()
    farthest = max(plan.launches, key=lambda each: each["device"])
    why = f"the segment `{farthest['segment']}` is on device {farthest['device']}"

    def call(*args: Any, **kwargs: Any) -> Any:
        if (job := world.current()) is None or job.is_divided:
            return alone(*args, **kwargs)
        require_ranks(job, plan.devices, why, place_of(farthest))
        given, holders = arguments.agreed(job, args, kwargs, ())
        with job.checking(arguments.what):
            if (key := (job, repr(holders))) not in parts:
                parts[key] = array_entry(signature, _Part(plan, signature, job, holders, simulate).launch)
        with job.call(arguments.what, {}, arguments.where):
            return parts[key](**given)

    return call


@dataclass(frozen=True)
class _Move:
    """A tensor leaves after one launch, and is needed before another. -1 is the start of the call."""

    name: str
    source: int
    to: int
    after: int
    before: int


def _with_local_copies(launches: Sequence[Launch]) -> Iterator[Launch]:
    """Each rank makes an argument row-major for itself, so that the argument need not travel."""
    makers, made = {x["row_major"][1]: x for x in launches if "row_major" in x}, set()
    for launch in (each for each in launches if "row_major" not in each):
        for name in launch["arguments"]:
            if name in makers and (name, launch["device"]) not in made:
                made.add((name, launch["device"]))
                yield makers[name] | {"device": launch["device"]}
        yield launch


def _moves(
    launches: Sequence[Launch], given: Mapping[str, list[int]], results: Sequence[str], ranks: int
) -> list[_Move]:
    """The plan's copies, in order of leaving, for ranks that begin with what is `given` and end with the results."""
    holders, written, moves = {name: list(each) for name, each in given.items()}, dict[str, int](), []

    def bring(name: str, rank: int, before: int) -> None:
        if name in holders and rank not in holders[name]:
            moves.append(_Move(name, holders[name][0], rank, written.get(name, -1), before))
            holders[name].append(rank)

    for at, launch in enumerate(launches):
        for name in launch["arguments"]:
            bring(name, launch["device"], at)
        for name in () if "row_major" in launch else launch["writes"]:
            holders[name], written[name] = [launch["device"]], at
    for name in results:
        for rank in range(ranks):
            bring(name, rank, len(launches))
    return sorted(moves, key=lambda each: each.after)


class _Transfers:
    """Messages under way. A library may work only when asked, so a thread goes on asking while kernels run."""

    def __init__(self, job: Job) -> None:
        self._job, self._lock = job, threading.Lock()
        self._pending: dict[_Move, tuple[Done, Array]] = {}
        self._is_watched = False

    def start(self, move: _Move, array: Array) -> None:
        engine, data = self._job.engine, as_bytes(array)
        done = engine.receive(data, move.source, _TAG) if move.to == engine.rank else engine.send(data, move.to, _TAG)
        with self._lock:
            self._pending[move] = done, array
            if not self._is_watched:
                self._is_watched = True
                self._job.background.submit(self._job.wait, self._is_idle)

    def _is_idle(self) -> bool:
        with self._lock:
            self._pending = {move: each for move, each in self._pending.items() if not each[0]()}
            self._is_watched = bool(self._pending)
            return not self._pending

    def wait(self, moves: Sequence[_Move]) -> None:
        if moves:
            self._job.wait(lambda: self._is_idle() or not any(each in self._pending for each in moves))


class _Part:
    """One rank's launches. It posts every receive at the start, sends what it has made at once, and waits at a use."""

    def __init__(self, plan: Plan, signature: Signature, job: Job, holders: Holders, simulate: bool) -> None:
        self._plan, self._job, names = plan, job, plan.parameters[len(signature.dims) :]
        launches = list(_with_local_copies(plan.launches))
        moves = _moves(launches, {names[at]: each for at, each in holders.items()}, plan.results, job.size)
        self._arriving = [each for each in moves if each.to == job.rank]
        self._leaving = [each for each in moves if each.source == job.rank]
        self._own = {at: each for at, each in enumerate(launches) if each["device"] == job.rank}
        self._kernels = dict(zip(self._own, loaded(plan, list(self._own.values()), simulate), strict=True))
        self._crossing = {each.name for each in (*self._arriving, *self._leaving)}
        self._last = {name: at for at, each in self._own.items() for name in each["arguments"]}
        self._end = len(launches)
        self._kept: tuple[Any, ...] = (None,)

    def _laid_out(self, integers: dict[str, Any]) -> tuple[Any, ...]:
        """What crosses ranks stays out of the block, since a message may outlast its launches."""
        if self._kept[0] != integers:
            plan, self._kept = self._plan, (None,)
            uses = [[name for name in each["arguments"] if name not in self._crossing] for each in self._own.values()]
            values = with_temporaries(plan, integers, uses) | plan.constants
            self._kept = integers, values, plan.temporaries(values)
        return self._kept[1:]

    def launch(self, dims: Sequence[int], arguments: Sequence[Any], results: Sequence[Any]) -> None:
        plan, transfers = self._plan, _Transfers(self._job)
        given = dict[str, Any](zip((*plan.parameters, *plan.results), (*dims, *arguments, *results), strict=True))
        own, shapes = self._laid_out({name: x for name, x in given.items() if isinstance(x, int)})
        values, buffers = own | given, dict[_Move, Array]()

        def fresh(name: str) -> Array:
            like = given.get(name)
            return aligned_empty(*((shapes[name], plan.dtypes[name]) if like is None else (like.shape, like.dtype)))

        def take(before: int) -> None:
            transfers.wait(moves := [each for each in self._arriving if each.before == before])
            values.update((each.name, buffers.pop(each)) for each in moves)

        def give(after: int) -> None:
            for move in (each for each in self._leaving if each.after == after):
                transfers.start(move, np.ascontiguousarray(values[move.name]))

        for move in self._arriving:
            is_direct = move.name in plan.results and move.name not in self._last
            buffers[move] = given[move.name] if is_direct and given[move.name].flags.c_contiguous else fresh(move.name)
            transfers.start(move, buffers[move])
        give(-1)
        for at, launch in self._own.items():
            take(at)
            transfers.wait([each for each in self._leaving if each.after < at and each.name in launch["writes"]])
            values.update({name: fresh(name) for name in launch["arguments"] if name not in values})
            run_launch(self._kernels[at], launch, values)
            give(at)
            for name in (each for each in launch["arguments"] if self._last[each] == at and each not in given):
                del values[name]
        take(self._end)
        transfers.wait(self._leaving)
        for name in (each for each in plan.results if values[each] is not given[each]):
            given[name][...] = values[name]
