"""`map` of a process, and `buffer` of a channel. Each says whether the name was one."""

from __future__ import annotations

import re
from dataclasses import replace

import htp
from htp_async.channels.networks import Network
from htp_passes.channels.sections import Sections, networks_in
from htp_passes.cloning import transformed
from htp_tile.normal.statements import Block, Function, Op, Statement
from htp_wsp import directives
from htp_wsp.plan import Plan


def _means(written: str, name: str) -> bool:
    """`links` means each of `links[0]`, and `read` each of `read#0`."""
    return written in (name, re.sub(r"#\d+$", "", name), re.sub(r"(\[\d+\])?(#\d+)?$", "", name))


def _chosen(plan: Plan, path: str, kind: str) -> tuple[str, list[Sections]]:
    """The last part of a name, and the networks that have such "processes" or "channels"."""
    callee, _, name = path.rpartition(".")
    spans = map(plan.block_of, plan.scope.calls(callee) if callee else [plan.scope])
    networks = [each for block, begin, end in spans for each in networks_in(block[begin:end])]
    return name, [each for each in networks if any(_means(name, part.name) for part in getattr(each.network, kind))]


def _describe(plan: Plan, sections: Sections, network: Network) -> None:
    plan.replace(sections.opening, [replace(sections.opening, attrs={"described": network.to_text()})])


def map_processes(directive: directives.map, role: str, plan: Plan) -> bool:
    name, found = _chosen(plan, directive.loop, "processes")
    if found and (directive.count or role == "lane"):
        reason = "a process runs on one core, or on one group of a core"
        raise plan.refusal("wsp.unsupported", reason, 'map it to "core" or "group", with no `count`')
    for each in found:
        processes = (replace(p, level=role) if _means(name, p.name) else p for p in each.network.processes)
        _describe(plan, each, replace(each.network, processes=tuple(processes)))
    return bool(found)


def map_to_ranks(directive: directives.map, plan: Plan) -> bool:
    name, found = _chosen(plan, directive.loop, "processes")
    if not found:
        if any(each.name == directives.RANK for each in plan.context.target.hardware.levels):
            return False
        if not plan.scope.calls(directive.loop):
            plan.loops(directive.loop)
        hint = "name a process of a pipeline; to spread a loop over ranks, put its tensors on a mesh"
        raise plan.refusal("wsp.unsupported", f"`{directive.loop}` is not a process", hint)
    plan.require("channels.hosts")
    rank = {"at": directive.at, "count": directive.count}
    for each in found:
        if around := [loop for loop in plan.dependences.def_use.loops_around(each.loop) if loop.parallel]:
            reason = f"`{each.network.name}` runs inside a parallel loop or a process, where ranks can't meet in order"
            raise plan.refusal("wsp.unsupported", reason, "place the outer pipeline, or loop in order", around[0].where)
        processes = (replace(p, rank=rank) if _means(name, p.name) else p for p in each.network.processes)
        _describe(plan, each, replace(each.network, processes=tuple(processes)))
    return True


def buffer_channels(directive: directives.buffer, space: htp.MemorySpace | None, plan: Plan) -> bool:
    name, found = _chosen(plan, directive.name, "channels")
    changes: dict[str, object] = {"space": space.role or space.name} if space else {}
    if found and space and space.role == "register":
        reason = "one process can't reach another's registers"
        raise plan.refusal("wsp.unsupported", reason, 'use the space "local" or "global"')
    for each in found:
        channels = list(each.network.channels)
        for at, channel in enumerate(channels):
            if _means(name, channel.name):
                channels[at] = replace(channel, capacity=directive.copies or channel.capacity, **changes)  # type: ignore[arg-type]
        _describe(plan, each, replace(each.network, channels=tuple(channels)))
    return bool(found)


def with_networks_of(scheduled: Function, function: Function) -> Function:
    """A capacity decides whether a network can deadlock, so every target must have the same."""
    openings = {each.opening.id: each.opening.attrs for each in networks_in(scheduled.body)}

    def change(each: Statement) -> Block:
        return (replace(each, attrs=openings[each.id]) if isinstance(each, Op) and each.id in openings else each,)

    return replace(function, body=transformed(function.body, change))
