"""The collectives of a mesh, on an engine's calls."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from htp_distributed.engines.base import Fabric, Partition
from htp_distributed.jobs import Job, require_same
from htp_distributed.memory import as_bytes, neutral, wire_combine, wire_dtype
from htp_distributed.routes import Box, Route, tiles_in_order
from htp_layout.distribution.placements import Mesh
from htp_tile.calling.arrays import Array


def partition_of(mesh: Mesh, over: Sequence[str]) -> Partition:
    """The ranks that differ only on these axes, each team in the order of its positions."""
    numbers = np.arange(mesh.size).reshape([count for _, count in mesh.axes])
    inner = [mesh.names.index(axis) for axis in over]
    outer = [at for at in range(numbers.ndim) if at not in inner]
    return tuple(map(tuple, numbers.transpose(outer + inner).reshape(-1, mesh.count(*over)).tolist()))


class Exchanges:
    """One team's collectives, which return when they are done. All the job's ranks make theirs at the same time."""

    def __init__(self, job: Job, fabric: Fabric, mesh: Mesh, over: Sequence[str]) -> None:
        partition = partition_of(mesh, over)
        self._job, self._memory = job, fabric.memory
        self._team, self._group = job.team(partition), job.team(partition, fabric).group

    def _meet(self, what: str, same: dict[str, Any], own: Any) -> list[Any]:
        said = self._job.gather(self._team, what, [what, same, own])
        by_rank = dict(zip(self._team.members, said, strict=True))
        require_same("the next collective", {rank: each[0] for rank, each in by_rank.items()})
        for name in same:
            require_same(f"{name} of {what}", {rank: each[1].get(name) for rank, each in by_rank.items()})
        return [each[2] for each in said]

    def exchange(self, what: str, x: Array, block: Box, out: Array, wish: Box, combine: str, **same: Any) -> None:
        """`x` lies at `block`, and `out` gets what lies at `wish`."""
        same = {"the type": x.dtype.name, **{f"the {name}": value for name, value in same.items()}}
        said = self._meet(what, same, [block, wish])
        blocks, wishes = ([Box(*map(tuple, each[side])) for each in said] for side in (0, 1))
        route, group = Route(blocks, wishes, combine), self._group
        if not any(each.size for each in wishes):
            return
        offered, arriving = route.offered(self._team.position), route.arriving(self._team.position)
        send, wire = self._packed(x, block, offered, combine), wire_dtype(x.dtype, combine)
        is_direct = self._is_ready(out, wish, arriving, combine)
        receive = out.reshape(-1) if is_direct else self._memory.empty((sum(each.size for each in arriving),), wire)
        sent, received = ([each.size * wire.itemsize for each in side] for side in (offered, arriving))
        if route.call == "all_reduce":
            done = group.all_reduce(send, receive, wire_combine(x.dtype, combine))
        elif route.call == "reduce_scatter":
            done = group.reduce_scatter(send, receive, [each.size for each in wishes], wire_combine(x.dtype, combine))
        elif route.call == "all_gather":
            done = group.all_gather(as_bytes(send), as_bytes(receive), received)
        else:
            done = group.all_to_all(as_bytes(send), sent, as_bytes(receive), received)
        self._job.wait(done, eager=True)
        for box, piece in () if is_direct else _pieces(receive, arriving):
            if combine:
                self._memory.decode(out[box.within(wish)], piece, combine)
            else:
                self._memory.copy(out[box.within(wish)], piece)

    def shift(self, what: str, x: Array, out: Array, by: int) -> None:
        members, position = self._team.members, self._team.position
        count = len(members)
        shapes = self._meet(what, {"the type": x.dtype.name, "the distance": by % count}, [x.shape, out.shape])
        for at, (shape, _) in enumerate(shapes):
            to = (at + by) % count
            require_same(f"the shape of {what}", {members[at]: shape, members[to]: shapes[to][1]})
        if by % count == 0:
            return self._memory.copy(out, x)
        whole, own = Box.whole(out.shape), Box.whole(x.shape)
        is_direct = self._is_ready(out, whole, [whole], "")
        receive = out if is_direct else self._memory.empty(out.shape, out.dtype)
        send, to, source = self._packed(x, own, [own], ""), (position + by) % count, (position - by) % count
        self._job.wait(self._group.shift(as_bytes(send), to, as_bytes(receive), source), eager=True)
        if not is_direct:
            self._memory.copy(out, receive)

    def merge(self, what: str, x: Array, before: Array | None) -> None:
        """Every copy of `x` gets what any rank has changed since `before`. With None, they become the first rank's."""
        memory, bits = self._memory, np.dtype(f"u{x.itemsize}")
        changes, merged = memory.empty(x.shape, bits), memory.empty(x.shape, bits)
        memory.copy(changes, bits.type(0) if before is None and self._team.position else x.view(bits))
        if before is not None:
            memory.toggle(changes, before.view(bits))
        self.exchange(what, changes, Box.whole(x.shape), merged, Box.whole(x.shape), "max", shape=x.shape)
        if before is not None:
            memory.toggle(merged, before.view(bits))
        memory.copy(x, merged.view(x.dtype))

    def _is_ready(self, array: Array, box: Box, pieces: Sequence[Box], combine: str) -> bool:
        """Whether the engine can use the array's own memory."""
        is_usable = array.flags.c_contiguous and array.flags.aligned and self._memory.holds(array)
        return is_usable and array.dtype == wire_dtype(array.dtype, combine) and tiles_in_order(pieces, box)

    def _packed(self, x: Array, block: Box, pieces: Sequence[Box], combine: str) -> Array:
        if self._is_ready(x, block, pieces, combine):
            return x.reshape(-1)
        packed = self._memory.empty((sum(each.size for each in pieces),), wire_dtype(x.dtype, combine))
        for box, piece in _pieces(packed, pieces):
            if (held := box & block) != box:
                self._memory.copy(piece, neutral(packed.dtype, wire_combine(x.dtype, combine)))
            if held.size and combine:
                self._memory.encode(piece[held.within(box)], x[held.within(block)], combine)
            elif held.size:
                self._memory.copy(piece, x[held.within(block)])
        return packed


def _pieces(flat: Array, boxes: Sequence[Box]) -> Iterator[tuple[Box, Array]]:
    start = 0
    for box in boxes:
        if box.size:
            yield box, flat[start : start + box.size].reshape(box.shape)
        start += box.size
