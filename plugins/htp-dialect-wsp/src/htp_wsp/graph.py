"""The task graph: each call that a workload makes, what it reads and writes, and which calls it must wait for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import htp
from htp.manifest import read_versioned
from htp_passes.dependences import Dependence, Dependences
from htp_tile.calling.damage import interpreting
from htp_tile.normal.printing import portable_location
from htp_tile.normal.statements import Function, Loop, walk_ops
from htp_tile.pictures import Edge, Node, Picture
from htp_wsp.calls import Call, calls_of
from htp_wsp.frontier import Frontier

FILE, FORMAT = "ir/tasks.json", 1
_MOST_WITH_ALL_EDGES = 64  # tasks; their edges grow with the square


def task_graph(function: Function) -> dict[str, Any]:
    """A task in a loop is one node. An edge that a loop `carries` goes to a later iteration of it."""
    dependences, ids = Dependences(function), task_ids(function)
    tasks, edges = list(ids), []
    for first, second in sorted(set(_pairs(tasks, dependences))):
        earlier, later = tasks[first], tasks[second]
        found = {"": dependences.between(earlier.statements, later.statements) if first < second else iter(())}
        for loop in (each for each in earlier.around if each in later.around and not each.parallel):
            order = {axis.index: ">" if loop.reverse else "<" for axis in loop.axes}
            found[_label(loop)] = dependences.across(loop, order, earlier.statements, later.statements)
        for carrier, each in found.items():
            for kind, tensor in dict.fromkeys(map(_described, each)):
                edges.append(
                    {
                        "from": ids[earlier],
                        "to": ids[later],
                        "kind": kind,
                        "tensor": tensor,
                        "carried_by": carrier or None,
                    }
                )
    return {"format": FORMAT, "tasks": [_node(task, ids[task], dependences) for task in tasks], "dependences": edges}


def _pairs(tasks: Sequence[Call], dependences: Dependences) -> Iterator[tuple[int, int]]:
    """The positions of two tasks, of which the second may wait for the first, in one iteration or in a later one."""
    accesses, forgets = [dependences.accesses(each.statements) for each in tasks], len(tasks) > _MOST_WITH_ALL_EDGES
    before, inside = Frontier(forgets), dict[Loop, list[int]]()
    for at, task in enumerate(tasks):
        yield from ((other, at) for other in before.near(accesses[at]))
        before.add(at, accesses[at])
        for loop in (each for each in task.around if not each.parallel):
            inside.setdefault(loop, []).append(at)
    for members in inside.values():
        last, first = Frontier(forgets), Frontier(forgets)
        for forward, backward in zip(members, reversed(members), strict=True):
            last.add(forward, accesses[forward])
            first.add(backward, accesses[backward])
        yield from ((other, at) for at in first.remembered() for other in last.near(accesses[at]))


def task_ids(function: Function) -> dict[Call, str]:
    """Each task's name, numbered among those of the same kernel."""
    counts, ids = Counter[str](), {}
    for task in _tasks(calls_of(function.body)):
        ids[task] = f"{task.name}#{counts[task.name]}"
        counts[task.name] += 1
    return ids


def separate_tasks(function: Function) -> dict[Call, str]:
    """Those that profiles and traces tell apart. A lone kernel has none, even with a schedule."""
    ids = task_ids(function)
    is_lone = len(ids) == 1 and all(task.parent and not task.parent.begin and not task.around for task in ids)
    return {} if is_lone else ids


def _tasks(call: Call) -> Iterator[Call]:
    for child in call.children:
        yield from _tasks(child) if child.is_workload and child.children else [child]


def _label(loop: Loop) -> str:
    return ", ".join(axis.label or axis.index for axis in loop.axes) or "while"


def _described(dependence: Dependence) -> tuple[str, str]:
    return dependence.kind, dependence.earlier.root


def _node(task: Call, name: str, dependences: Dependences) -> dict[str, Any]:
    own = {op.result.name for op in walk_ops(task.statements) if op.name == "op.variable"}
    accesses = [each for each in dependences.accesses(task.statements) if each.root not in own]
    callers, where = list[str](), task.begin.where if task.begin else None
    parent = task.parent
    while parent and parent.parent and parent.parent.begin:
        callers.insert(0, parent.name)
        parent = parent.parent
    return {
        "id": name,
        "where": str(portable_location(where)) if where else None,
        "workloads": callers,
        "loops": [{"name": _label(loop), "parallel": loop.parallel} for loop in task.around],
        "reads": list(dict.fromkeys(str(each) for each in accesses if not each.writes)),
        "writes": list(dict.fromkeys(str(each) for each in accesses if each.writes)),
    }


def picture(package: htp.Package) -> Picture | None:
    """An edge that a path of others implies is left out."""
    if not any(each["path"] == FILE for each in package.manifest["artifacts"]):
        return None
    with interpreting(package.path / FILE):
        return _drawn(package.name, read_versioned(package, FILE, FORMAT))


def _drawn(name: str, graph: dict[str, Any]) -> Picture:
    nodes = []
    for task in graph["tasks"]:
        loops = [f"{'parallel' if each['parallel'] else 'for'} {each['name']}" for each in task["loops"]]
        accesses = [f"{verb} {each}" for verb in ("reads", "writes") for each in task[verb]]
        nodes.append(Node(task["id"], (task["id"], *accesses), " / ".join([*task["workloads"], *loops])))
    labels: dict[tuple[str, str, str | None], list[str]] = {}
    for each in graph["dependences"]:
        short = "".join(word[0] for word in each["kind"].split()).upper()
        labels.setdefault((each["from"], each["to"], each["carried_by"]), []).append(f"{short} {each['tensor']}")
    before: dict[str, set[str]] = {}
    edges = []
    for node in nodes:
        direct = {source for source, to, loop in labels if to == node.id and not loop}
        implied = set[str]().union(*(before[each] for each in direct))
        before[node.id] = direct | implied
        edges += [
            Edge(source, to, ", ".join(words) + (f", next {loop}" if loop else ""), is_dashed=bool(loop))
            for (source, to, loop), words in labels.items()
            if to == node.id and (loop or source not in implied)
        ]
    return Picture(f"Tasks of {name}", tuple(nodes), tuple(edges))
