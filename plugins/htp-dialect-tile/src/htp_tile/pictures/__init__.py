"""What `htp graph` draws. An extension of the kind `view` is a function from a package to a `Picture`, or to None."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Node:
    """The first of its `lines` is its title. Nodes with one `group` belong together.

    If every node has a `position`, a column and a row from the top left, the picture is drawn on that grid.
    """

    id: str
    lines: tuple[str, ...]
    group: str = ""
    position: tuple[int, int] | None = None


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    label: str = ""
    is_dashed: bool = False


@dataclass(frozen=True)
class Picture:
    title: str
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()

    def __post_init__(self) -> None:
        texts = [text for node in self.nodes for text in (node.id, node.group or "", *node.lines)]
        if not all(isinstance(text, str) for text in (*texts, *(edge.label for edge in self.edges))):
            raise TypeError("a picture's names and labels must be text")
        if strays := {end for edge in self.edges for end in (edge.source, edge.target)} - {x.id for x in self.nodes}:
            raise ValueError(f"an edge ends at {min(map(repr, strays))}, which is not a node")

    @property
    def is_on_grid(self) -> bool:
        return bool(self.nodes) and all(node.position for node in self.nodes)
