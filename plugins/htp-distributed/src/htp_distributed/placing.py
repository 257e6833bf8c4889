"""Which block of a tensor a rank holds, and how blocks move from one distribution to another."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

import htp
from htp_distributed.engines.base import Fabric
from htp_distributed.exchanges import Exchanges
from htp_distributed.jobs import Job
from htp_distributed.routes import Box
from htp_layout.distribution.collectives import shard_size, shard_start
from htp_layout.distribution.placements import Dist, Mesh, Partial, Replicate, Shard, checked_dims
from htp_tile.calling.arrays import Array


def coordinates(mesh: Mesh, rank: int) -> dict[str, int]:
    point = np.unravel_index(rank, [count for _, count in mesh.axes])
    return dict(zip(mesh.names, map(int, point), strict=True))


def require_fit(mesh: Mesh, job: Job, where: htp.Location | None = None) -> None:
    if mesh.size != job.size:
        message = f"`{mesh}` has {mesh.size} ranks, but the job has {job.size}"
        hint = (
            f"start {mesh.size} ranks, or size the mesh by `dist.size()`; `with dist.using(None):` runs it here alone"
        )
        raise htp.Error("dist.mesh-size", message, where=where, hint=hint)


def facet_of(mesh: Mesh, dims: Sequence[Sequence[str]], pending: Sequence[str] = ()) -> Dist:
    return Dist(mesh, *(Shard(*over) if over else Replicate() for over in dims), *map(Partial, pending))


def essence(facet: Dist, shape: Sequence[int]) -> Dist:
    """The same placement, with one entry for each dim, and without the mesh axes that have one rank."""
    dims = [[axis for axis in each.axes if facet.mesh[axis] > 1] for _, each in checked_dims(facet, shape, least=0)]
    return facet_of(facet.mesh, dims, [axis for axis in facet.partial if facet.mesh[axis] > 1])


def piece(mesh: Mesh, over: tuple[str, ...], length: int, rank: int) -> tuple[int, int]:
    """The start and the size of a rank's shard of a dim."""
    at, ranks = mesh.position(over, coordinates(mesh, rank)), mesh.count(*over)
    return shard_start(length, at, over=over, ranks=ranks), shard_size(length, at, over=over, ranks=ranks)


def box_of(facet: Dist, shape: Sequence[int], rank: int) -> Box:
    pieces = [piece(facet.mesh, each.axes, length, rank) for length, each in checked_dims(facet, shape, least=0)]
    return Box(tuple(start for start, _ in pieces), tuple(size for _, size in pieces))


def is_first(mesh: Mesh, axes: Sequence[str], rank: int) -> bool:
    """Of a sum that becomes pending over these axes, the first rank keeps it all, and the others zeros."""
    return not any(coordinates(mesh, rank)[axis] for axis in axes)


def traffic_axes(have: Dist, wanted: Dist, shape: Sequence[int]) -> list[str]:
    """The mesh axes along which ranks must talk."""
    have, wanted = essence(have, shape), essence(wanted, shape)
    moved = {axis for old, new in zip(have.dims, wanted.dims, strict=True) if old != new for axis in old.axes}
    return [axis for axis in have.mesh.names if axis in moved or axis in set(have.partial) - set(wanted.partial)]


def move(
    job: Job, fabric: Fabric, shape: Sequence[int], x: Array, have: Dist, out: Array, wanted: Dist, what: str
) -> None:
    """Fill this rank's shard `out` from the ranks' shards `x`, inside a call. `out` may be left empty on purpose."""
    block, wish = box_of(have, shape, job.rank), box_of(wanted, shape, job.rank)._replace(shape=out.shape)
    with fabric.memory.working():
        if over := traffic_axes(have, wanted, shape):
            combine = "sum" if set(over) & set(have.partial) else ""
            Exchanges(job, fabric, have.mesh, over).exchange(what, x, block, out, wish, combine)
        elif wish.size:
            fabric.memory.copy(out, x[wish.within(block)])
        if not is_first(have.mesh, [axis for axis in wanted.partial if axis not in have.partial], job.rank):
            fabric.memory.copy(out, out.dtype.type(0))
