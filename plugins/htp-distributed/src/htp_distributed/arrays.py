"""Arrays of which each rank holds a part."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

import htp
from htp_distributed import placing, world
from htp_distributed.engines.base import Fabric, Fabrics
from htp_distributed.jobs import Job
from htp_distributed.memory import Memory
from htp_distributed.routes import Box
from htp_layout.distribution.placements import Dist, checked_dims, checked_sizes
from htp_tile.calling.arrays import Array, element_type
from htp_tile.scalars import describe


class Sharded:
    """An array on a mesh, of which this rank holds its shard. A process that is alone holds it all.

    Made by `shard`, `from_local`, `load` and calls. What moves data, `np.asarray` too, must be done by every rank.
    """

    def __init__(
        self, local: Array, facet: Dist, shape: tuple[int, ...], job: Job | None, fabric: Fabric | None = None
    ) -> None:
        self.facet, self.shape, self.dtype, self.ndim = facet, shape, local.dtype, len(shape)
        self.local, self.job = local, job
        self.fabric = fabric or (job.engine if job else None)

    @property
    def index(self) -> tuple[slice, ...]:
        """Where the shard lies in the whole array."""
        return own_box(self.facet, self.shape, self.job).within(Box.whole(self.shape))[:-1]

    def to_local(self) -> Any:
        """This rank's shard, not a copy. On a device it is an array that has DLPack."""
        return self.fabric.memory.lend(self.local) if self.fabric else self.local

    def relayout(self, facet: Dist) -> Sharded:
        """A copy that is spread in another way over the same mesh."""
        with checking(job := self.job, "`relayout`"):
            box = own_box(facet, self.shape, job)
            if facet.mesh != self.facet.mesh:
                message = f"an array on `{self.facet.mesh}` can't move to `{facet.mesh}`"
                raise htp.Error("dist.bad-usage", message, hint="write `dist.shard(np.asarray(x), facet)`")
        if job is None or self.fabric is None:
            return Sharded(self.local.copy(), facet, self.shape, None)
        with job.call("`relayout`", self.terms() | {"the new facet": repr(facet)}):
            out = self.fabric.memory.empty(box.shape, self.dtype)
            placing.move(job, self.fabric, self.shape, self.local, self.facet, out, facet, "`relayout`")
        return Sharded(out, facet, self.shape, job, self.fabric)

    def gather(self, root: int | None = None) -> Array | None:
        """The whole as a new NumPy array: on every rank, or only on `root`, while the others get None."""
        job, whole = self.job, Dist(self.facet.mesh)
        with checking(job, "`gather`"):
            if root is not None and (type(root) is not int or not 0 <= root < (job.size if job else 1)):
                raise htp.Error("dist.bad-usage", f"there is no rank {root!r}", hint="give one below `dist.size()`")
        if job is None or self.fabric is None:
            return self.local.copy()
        is_mine = root in (None, job.rank)
        is_shared = bool(placing.traffic_axes(self.facet, whole, self.shape))
        with job.call("`gather`", self.terms() | {"the root": root}) if is_shared else nullcontext():
            out = np.empty(self.shape if is_mine else (0,) * self.ndim, self.dtype)
            placing.move(job, self.fabric, self.shape, self.local, self.facet, out, whole, "`gather`")
        return out if is_mine else None

    def terms(self) -> dict[str, Any]:
        """What every rank must say alike of this array."""
        terms = {"the shape": self.shape, "the type": self.dtype.name, "the facet": repr(self.facet)}
        return terms | {"the memory": self.fabric and self.fabric.memory.name}

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("gathering a sharded array makes a copy")
        return np.asarray(self.gather(), dtype)

    def item(self) -> Any:
        """The only element, as of a loss. It is gathered, unless it is replicated."""
        if math.prod(self.shape) != 1:
            message = f"a sharded array of the shape {self.shape} is not one number"
            raise htp.Error("dist.bad-usage", message, hint="take `x.to_local()`, or `np.asarray(x)` on every rank")
        return np.asarray(self).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __repr__(self) -> str:
        return f"Sharded({self.dtype}{list(self.shape)}, {self.facet!r}, local shape {self.local.shape})"


def checking(job: Job | None, what: str) -> AbstractContextManager[None]:
    return job.checking(what) if job else nullcontext()


def own_box(facet: Any, shape: Sequence[int], job: Job | None) -> Box:
    """The block that this process holds."""
    if not isinstance(facet, Dist):
        hint = 'pass one such as `lay.Dist(mesh, lay.Shard("tp"), lay.Replicate())`'
        raise htp.Error("dist.bad-usage", f"a distribution is a `lay.Dist`, not {describe(facet)}", hint=hint)
    checked_dims(facet, shape, least=0)
    if job is None:
        return Box.whole(shape)
    placing.require_fit(facet.mesh, job)
    return placing.box_of(facet, shape, job.rank)


def fabric_of(value: Any, job: Job | None) -> Fabric | None:
    """That of the device which an argument is on."""
    if isinstance(value, Sharded):
        return value.fabric if job and value.job is job and value.fabric is not job.engine else None
    if job is None or isinstance(value, np.ndarray | np.generic | int | float):
        return None
    registry = htp.registry()
    kinds = (registry.instance("fabric", each.name, Fabrics) for each in registry.extensions("fabric"))
    return next(filter(None, (each.for_array(job, value) for each in kinds)), None)


def dtensors_among(values: Iterable[Any]) -> list[Any]:
    module = sys.modules.get("torch.distributed.tensor")
    return [each for each in values if isinstance(each, module.DTensor)] if module else []


def _require_plain(value: Any, name: str) -> None:
    if isinstance(value, Sharded):
        hint = f"`{name}.relayout(facet)` spreads it in another way, and `{name}.to_local()` is its shard"
    elif dtensors_among([value]):
        hint = f"calls take a DTensor as it is; or write `dist.from_local({name}.to_local(), facet, {name}.shape)`"
    else:
        return
    raise htp.Error("dist.bad-usage", f"`{name}` is already spread over ranks", hint=hint)


def _numbers(value: Any, name: str, fabric: Fabric | None = None) -> Array:
    array, _ = (fabric.memory if fabric else Memory()).view(value, name)
    if element_type(array) is None:
        message = f"`{name}` holds {array.dtype}, which is not an element type of kernels"
        raise htp.Error("call.dtype-mismatch", message, hint="pass bools, ints or floats")
    return array


def shard(array: Any, facet: Dist) -> Sharded:
    """A copy of this rank's part of an array that every rank has. No other part is read, and nothing is sent."""
    _require_plain(array, "array")
    fabric = fabric_of(array, job := world.current())
    whole = _numbers(array, "array", fabric)
    box = own_box(facet, whole.shape, job)
    if job and fabric:
        local = fabric.memory.empty(box.shape, whole.dtype)
        placing.move(job, fabric, whole.shape, whole, Dist(facet.mesh), local, facet, "`shard`")
        return Sharded(local, facet, whole.shape, job, fabric)
    local = np.zeros(box.shape, whole.dtype.newbyteorder("=") if not whole.dtype.isnative else whole.dtype)
    if job is None or placing.is_first(facet.mesh, facet.partial, job.rank):
        local[...] = whole[box.within(Box.whole(whole.shape))]
    return Sharded(local, facet, whole.shape, job)


def from_local(local: Any, facet: Dist, shape: Sequence[int]) -> Sharded:
    """The array of this whole shape of which `local`, which is not copied, is this rank's shard. Nothing is sent."""
    _require_plain(local, "local")
    fabric = fabric_of(local, job := world.current())
    array, shape = _numbers(local, "local", fabric), checked_sizes(shape, least=0)
    if array.shape != (wanted := own_box(facet, shape, job).shape):
        who = f"rank {job.rank}" if job else "a process that is alone"
        message = f"of the shape {shape} under `{facet!r}`, {who} holds {wanted}, not {array.shape}"
        raise htp.Error("call.dim-mismatch", message, hint="a shard has `cdiv(n, ranks)` elements, the last ones fewer")
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return Sharded(array, facet, shape, job, fabric)
