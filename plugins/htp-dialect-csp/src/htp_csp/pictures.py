"""Draws the networks of a package."""

from __future__ import annotations

import htp
from htp.manifest import read_versioned
from htp_tile.calling.damage import interpreting
from htp_tile.pictures import Edge, Node, Picture

FILE, FORMAT = "ir/networks.json", 1
_KINDS = {"host": ("Python",), "port": ("the caller",)}


def picture(package: htp.Package) -> Picture | None:
    """A channel whose reader may leave items is dashed."""
    if not any(each["path"] == FILE for each in package.manifest["artifacts"]):
        return None
    with interpreting(package.path / FILE):
        return _drawn(package)


def _drawn(package: htp.Package) -> Picture:
    nodes, edges = [], []
    networks = read_versioned(package, FILE, FORMAT)["networks"]
    verdicts = package.manifest["entrypoints"][0]["networks"]
    for at, (network, verdict) in enumerate(zip(networks, verdicts, strict=True)):
        group = f"{network['name']}{f'#{at}' * (len(networks) > 1)}: deadlock freedom {verdict['deadlock_freedom']}"
        for each in network["processes"]:
            lines = (each["name"], *_KINDS.get(each["kind"], ()), *([f"on a {each['level']}"] if each["level"] else []))
            nodes.append(Node(f"{at}/{each['name']}", lines, group))
        for each in network["channels"]:
            label = f"{each['name']}: {each['item']}, capacity {each['capacity']}"
            edges.append(Edge(f"{at}/{each['from']}", f"{at}/{each['to']}", label, bool(each["affine"])))
    return Picture(f"Processes of {package.name}", tuple(nodes), tuple(edges))
