"""The view `plan`: a graph's launches, and the tensors that pass between them."""

from __future__ import annotations

import htp
from htp.manifest import read_versioned
from htp_graph.plans import FORMAT, PLAN
from htp_tile.calling.damage import interpreting
from htp_tile.pictures import Edge, Node, Picture


def picture(package: htp.Package) -> Picture | None:
    if not any(each["path"] == PLAN for each in package.manifest["artifacts"]):
        return None
    with interpreting(package.path / PLAN):
        return _drawn(package)


def _drawn(package: htp.Package) -> Picture:
    nodes, edges, writers = list[Node](), list[Edge](), dict[str, str]()
    for at, step in enumerate(each for each in read_versioned(package, PLAN, FORMAT)["steps"] if "kernel" in each):
        group = step["segment"] and f"{step['segment']}, on device {step['device']}"
        nodes.append(Node(own := f"launch{at}", (step["kernel"].removeprefix("kernels/"),), group))
        edges += (Edge(writers[name], own, name) for name in step["arguments"] if name in writers)
        writers |= dict.fromkeys(step["writes"], own)
    return Picture(f"Plan of {package.name}", tuple(nodes), tuple(edges))
