"""Makes a mesh's package of a graph: the program of one rank, and a part for each stretch between its collectives."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import htp
from htp_graph.intrinsics import LINKED
from htp_graph.passes.memory import unsupported
from htp_graph.sharding.kernels import unmarked
from htp_graph.sharding.partition import Partitioner
from htp_graph.sharding.pins import declared
from htp_graph.sharding.planning import Plan
from htp_graph.sharding.spreads import Grid
from htp_graph.sharding.stretches import outline
from htp_graph.sharding.tensors import Tensors, with_copies
from htp_layout.distribution.outlining import as_part
from htp_layout.distribution.passes import as_mesh_package
from htp_layout.distribution.placements import Dist, Mesh
from htp_tile.normal.analyses import Memory
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Function, Op, walk_ops
from htp_tile.normal.types import INDEX
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value, is_tensor


def shard(unit: TileUnit, mesh: Mesh) -> None:
    entry, names, helpers = unmarked(unit.entry), unit.names, unit.functions[:-1]
    for op in (each for each in walk_ops(entry.body) if each.name == "graph.segment" and each.attrs["device"]):
        raise unsupported("both a mesh and a segment with a device", op.where, "leave the device out")
    dists = declared(entry, mesh, ("parameter", "result"))
    entry = replace(entry, body=tuple(x for x in entry.body if getattr(x, "name", "") != "layout.declare"))
    grid = Grid(mesh, [each.name for each in entry.parameters if each.type == INDEX])
    written = {*map(str, entry.results)}.union(*map(Memory(entry).writes, entry.body))
    if clashing := Tensors(entry, grid, dists).clashing():
        entry = with_copies(entry, names, clashing, written)
    plan = Plan(entry, grid, Tensors(entry, grid, dists))
    scalars = [each for each in entry.parameters if not is_tensor(each)]
    tensors: list[Any] = [*filter(is_tensor, entry.parameters), *entry.results]
    partitioner = Partitioner(entry, names, plan, written)
    stretches, program = outline(partitioner.program(f"{unit.name}_on_rank", scalars, tensors), names)

    builder = _with_results(entry, unit)
    lengths, cuts = (tuple(each[at] for each in partitioner.lengths) for at in (0, 1))
    places = tuple((*_place(x, dists.get(x), plan), x.name in written) for x in tensors)
    builder.do("mesh.run", program.callee, scalars, lengths, tensors, mesh=mesh.axes, cuts=cuts, places=places)
    unit.functions = [*helpers, *stretches, program, builder.finish(entry.name, entry.results)]
    unit.parts = {each.name: as_part(each, helpers, unit) for each in stretches}
    for part in unit.parts.values():
        part.dialects |= unit.dialects
        part.needs = [htp.Need(LINKED, "a graph"), *(each for each in part.needs if str(each.capability) != LINKED)]
    as_mesh_package(unit, mesh)


def _with_results(entry: Function, unit: TileUnit) -> Builder:
    builder = Builder(unit.names, unit.signature.where)
    for each in entry.parameters:
        builder.keep_parameter(each, each.name in entry.sizes)
    for op in (x for x in entry.body if isinstance(x, Op) and x.name == "op.empty" and x.result in entry.results):
        builder.append(replace(op, id=unit.names.next_id()))
    return builder


def _place(x: Value, dist: Dist | None, plan: Plan) -> tuple[Any, ...]:
    """The mesh axes of each dim, and the pending ones."""
    if dist:
        return tuple(dim.axes for dim in dist.dims) or ((),) * len(x.shape), tuple(sorted(dist.partial))
    return tuple(cut.over if cut else () for cut in plan.tensors.of(x).cuts), ()
