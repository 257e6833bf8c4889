"""The pass for a graph on a mesh. Its work is in `htp_graph.sharding`, which only such a graph imports."""

from __future__ import annotations

from collections.abc import Iterable

import htp
from htp_tile.normal.statements import Statement, walk_ops
from htp_tile.normal.unit import TileUnit

MESH = "graph.mesh"  # a table of the unit


def names_a_mesh(statements: Iterable[Statement]) -> bool:
    return any(op.name.startswith("layout.") and "Mesh(" in op.attrs.get("facet", "") for op in walk_ops(statements))


class ShardGraph(htp.Pass):
    """Propagates shardings, and writes one rank's program: collectives, and a graph for each stretch between them."""

    requires = ("tile.normal-form", "graph.simplified")

    def match(self, unit: htp.Unit, context: htp.Context) -> bool:
        return MESH in unit.tables

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        from htp_graph.sharding.program import shard

        assert isinstance(unit, TileUnit)
        shard(unit, unit.tables.pop(MESH))
