"""Runs a graph's plan. Where kernels take the host's arrays, it calls each in turn, with one block of temporaries."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any

import numpy as np

import htp
from htp_graph.plans import Plan, name_in_plan, place_of, placed
from htp_tile.calling import array_entry, signature_of
from htp_tile.calling.memory import aligned_empty
from htp_tile.calling.queues import QueueingBinding
from htp_tile.calling.tracing import Sink, through_parts


class GraphBinding(htp.Binding):
    def load(self, package: htp.Package) -> Callable[..., Any]:
        return _entry(package, simulate=False)

    def simulate(self, package: htp.Package) -> Callable[..., Any]:
        return _entry(package, simulate=True)

    def trace(self, package: htp.Package, sink: Sink) -> AbstractContextManager[Any]:
        parts = Plan(package).parts.items()
        return through_parts(((part, partial(name_in_plan, folder, part)) for folder, part in parts), sink)


def _entry(package: htp.Package, simulate: bool) -> Callable[..., Any]:
    plan = Plan(package)
    parts = list(plan.parts.values())
    if parts and isinstance(binding := parts[0].binding, QueueingBinding):
        from htp_graph.devices import OnDevices

        return binding.queued(package, parts, plan.devices, OnDevices(package, plan).run, simulate)
    alone = cache(lambda: array_entry(signature_of(package), _OnHost(plan, simulate).launch))
    if plan.devices == 1 or not (runners := package.registry.extensions("plan-runner")):
        return alone()

    def call(*args: Any, **kwargs: Any) -> Any:  # loaded late, since a rank builds only its own kernels
        return alone()(*args, **kwargs)

    for runner in runners:
        call = package.registry.load("plan-runner", runner.name)(package, plan, call, simulate)
    return call


def loaded(plan: Plan, launches: Sequence[dict[str, Any]], simulate: bool) -> list[Callable[..., Any]]:
    """The kernel of each of these launches."""
    parts = [plan.parts[name] for name in dict.fromkeys(each["kernel"] for each in launches)]
    if len(parts) > 1 and not simulate:
        with ThreadPoolExecutor() as pool:
            list(pool.map(htp.Package.build, parts))
    return [plan.parts[each["kernel"]].function(simulate) for each in launches]


def with_temporaries(plan: Plan, integers: dict[str, Any], uses: Sequence[Sequence[str]]) -> dict[str, Any]:
    """The plan's integers, and in one block the temporaries that these steps use."""
    shapes = plan.temporaries(values := plan.integers(integers))
    offsets, total = placed(sizes := plan.bytes_of(shapes), uses)
    try:
        arena = aligned_empty((total,), np.dtype(np.uint8))
    except (MemoryError, ValueError):
        hint = "work on a part of the data at a time, or bound the temporaries with `wsp.limit(memory=)`"
        message = f"there is no room for {total:,} bytes of temporaries"
        raise htp.Error("run.out-of-memory", message, hint=hint) from None
    for name, at in offsets.items():
        values[name] = arena[at : at + sizes[name]].view(plan.dtypes[name]).reshape(shapes[name])
    return values


def run_launch(kernel: Callable[..., Any], launch: dict[str, Any], values: dict[str, Any]) -> None:
    """A row-major copy of what is row-major already is skipped, and `values` gets the source in its place."""
    if (pair := launch.get("row_major")) and values[pair[0]].flags.c_contiguous:
        values[pair[1]] = values[pair[0]]
        return
    try:
        kernel(*map(values.__getitem__, launch["arguments"]))
    except htp.Error as error:
        error.where = error.where or place_of(launch)
        raise


class _OnHost:
    def __init__(self, plan: Plan, simulate: bool) -> None:
        self._plan = plan
        self._uses = [each["arguments"] for each in plan.launches]
        self._launches = list(zip(loaded(plan, plan.launches, simulate), plan.launches, strict=True))
        self._idle: list[tuple[Any, dict[str, Any]]] = []  # temporaries, with their sizes; a call takes one

    def launch(self, dims: Sequence[int], arguments: Sequence[Any], results: Sequence[Any]) -> None:
        plan, given = self._plan, dict[str, Any](zip(self._plan.parameters, (*dims, *arguments), strict=True))
        integers: dict[str, Any] = {name: x for name, x in given.items() if isinstance(x, int)}
        try:
            sizes, own = self._idle.pop()
        except IndexError:
            sizes, own = None, {}
        if sizes != integers:
            del own  # its memory goes first
            own = with_temporaries(plan, integers, self._uses) | plan.constants
        values = own | given | dict(zip(plan.results, results, strict=True))
        try:
            for kernel, launch in self._launches:
                run_launch(kernel, launch, values)
        finally:
            self._idle.append((integers, own))
