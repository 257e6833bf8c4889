"""Finds whether a graph is on a mesh, and turns its annotations into statements that outlive inlining."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from htp_layout.distribution.collectives import COLLECTIVES
from htp_layout.distribution.placements import Dist, Mesh, Partial
from htp_layout.distribution.roots import is_placing, mesh_of
from htp_layout.passes import written_on
from htp_passes.storage import is_tile
from htp_tile.calling.packed import Packings
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Function, Loop, Op, walk, walk_ops
from htp_tile.normal.types import TensorType
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value

PINS = ("layout.relayout", "graph.spread_like", *COLLECTIVES)


def graph_mesh(unit: TileUnit) -> Mesh | None:
    """None also for a graph that is left to the passes of kernels, and so is held to their rules."""
    body = unit.entry.body
    ops = list(walk_ops(body))
    in_kernels = walk_ops(each for each in walk(body) if isinstance(each, Loop) and each.parallel)
    is_by_hand = any(op.name.startswith("mesh.") for op in ops) or any(op.name in COLLECTIVES for op in in_kernels)
    is_scheduled = any("schedule" in op.attrs for op in ops if op.attrs.get("kind") == "workload")
    if is_by_hand or is_scheduled or Packings(unit.signature):
        return None
    return mesh_of(unit.entry) if any(isinstance(written_on(op), Dist) for op in ops) else None


def declared(function: Function, mesh: Mesh, roles: tuple[str, ...]) -> dict[Value, Dist]:
    """A `Partial` may be written beside a `Dist`."""
    found: dict[Value, list[Any]] = defaultdict(list)
    for op in walk_ops(function.body):
        if op.name == "layout.declare" and op.attrs["role"] in roles and is_placing(op):
            found[op.args[0]].append(written_on(op))
    return {x: _merged(facets, mesh) for x, facets in found.items()}


def _merged(facets: list[Any], mesh: Mesh) -> Dist:
    pending = dict.fromkeys(axis for x in facets for axis in (x.axes if isinstance(x, Partial) else x.partial))
    dims = next((each.dims for each in facets if isinstance(each, Dist)), ())
    return Dist(mesh, *dims, *([Partial(*pending)] if pending else []))


class Pinned(Rewriter):
    """Each annotation of a value inside the graph becomes a `relayout`, which goes away if nothing uses the value."""

    def __init__(self, function: Function, names: Names, mesh: Mesh) -> None:
        super().__init__(function, names)
        self._declared = declared(function, mesh, ("variable",))
        self._stored = {op.args[0] for op in walk_ops(function.body) if op.name == "op.store"}

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        builder, x = self.builder, op.args[0] if op.args else None
        dist = self._declared.get(x) if isinstance(x, Value) else None
        if op.name == "layout.declare" and op.attrs["role"] == "variable" and is_placing(op):
            return
        if op.name == "layout.annotate" and is_placing(op):
            self.become(op, "layout.relayout", *args, **op.attrs)
        elif op.name == "op.store" and dist and is_tile(args[1]):
            super().op(op, (args[0], builder.op("layout.relayout", args[1], facet=repr(dist))))
        elif op.name == "op.load" and dist and x not in self._stored:
            self.become(op, "layout.relayout", builder.op("load", args[0]), facet=repr(dist))
        elif op.name in PINS and isinstance(op.result.type, TensorType):
            moved = builder.op(op.name, builder.op("load", args[0]), *args[1:], **op.attrs)
            self.become(op, "empty", self.mapped(op.result.shape), dtype=op.result.dtype)
            builder.do("store", self.mapped(op.result), moved)
        else:
            super().op(op, args)
