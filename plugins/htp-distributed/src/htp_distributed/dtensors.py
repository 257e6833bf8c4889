"""PyTorch's DTensors as the arguments and results of a mesh's program. No shard is copied."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import htp
from htp_distributed import placing, world
from htp_distributed.arrays import Sharded, checking, dtensors_among, fabric_of, own_box
from htp_distributed.engines.pytorch import TorchLauncher
from htp_distributed.jobs import Job
from htp_layout.distribution.placements import Dist, Mesh, Partial
from htp_layout.notations.dtensor import from_dtensor, to_dtensor
from htp_tile.calling.arguments import Arrangement
from htp_tile.calling.arrays import Array, as_array
from htp_tile.calling.devices import Remote
from htp_tile.signature import Parameter, Signature


def call_with(
    call: Callable[..., Any], signature: Signature, facets: Sequence[Dist], args: Any, kwargs: dict[str, Any]
) -> Any:
    """`call` takes and gives `Sharded` arrays. `facets` are those of the tensor parameters, and then of the results."""
    first = dtensors_among((*args, *kwargs.values()))[0]
    arrange = Arrangement(signature.name, signature.parameters, signature.constants, signature.where).arrange
    try:
        place = _Place(first.device_mesh, facets[0].mesh)
        with checking(place.job, f"a call of `{signature.name}`"):
            given = dict(zip((each.name for each in signature.parameters), arrange(args, kwargs), strict=True))
            for each, facet in zip((x for x in signature.parameters if x.is_tensor), facets, strict=False):
                if dtensors_among([given[each.name]]):
                    given[each.name] = place.sharded(given[each.name], each, facet)
    except htp.Error as error:
        error.where = error.where or signature.where
        raise
    positional = [given.pop(each.name) for each in signature.parameters if not each.keyword_only]
    returned = call(*positional, **given)
    results = returned if signature.returns == "tuple" else (returned,)
    results = tuple(place.dtensor(each, first) if isinstance(each, Sharded) else each for each in results)
    return results if signature.returns == "tuple" else results[0]


class _Place:
    """A `DeviceMesh` that stands for a program's mesh. Its ranks, in the order of that mesh, are the job."""

    def __init__(self, devices: Any, mesh: Mesh) -> None:
        self._devices, self._mesh, self._theirs = devices, mesh, _in_their_order(devices, mesh)
        if devices.get_coordinate() is None:
            message = f"this rank is not in the DTensors' `{devices}`"
            raise htp.Error("dist.bad-usage", message, hint="make the call only on the ranks of that mesh")
        ranks = devices.mesh.permute([self._theirs.names.index(name) for name in mesh.names]).flatten().tolist()
        launcher = htp.registry().instance("launcher", "pytorch", TorchLauncher)
        self.job: Job | None = world.job_of(launcher.engine_of(tuple(ranks))) if mesh.size > 1 else None

    def sharded(self, tensor: Any, parameter: Parameter, wanted: Dist) -> Sharded:
        name, shape = parameter.name, tuple(tensor.shape)
        if tensor.device_mesh != self._devices:
            message = f"`{name}` is on `{tensor.device_mesh}`, but the call's first DTensor is on `{self._devices}`"
            raise htp.Error("dist.bad-usage", message, hint="put them all on one `DeviceMesh`")
        if len(shape) != (rank := len(parameter.shape or ())):
            message = f"`{name}` has rank {len(shape)} (its shape is {shape}), but must have rank {rank}"
            raise htp.Error("call.rank-mismatch", message, hint=f"give a tensor that fits `{parameter}`")
        placements = to_dtensor(_on(self._theirs, wanted), shape)
        if not self._is_spread_as(tensor, wanted):
            message = f"`{name}` has the placements {_listed(tensor.placements)}, but is taken as `{wanted!r}`"
            hint = f"pass `{name}.redistribute(placements={_listed(placements)})`"
            if wanted.partial:  # DTensor refuses to redistribute to one
                hint = f"make it with `DTensor.from_local(term, mesh, {_listed(placements)})`"
            raise htp.Error("call.layout-mismatch", message, hint=hint)
        fabric = fabric_of(own := _local(tensor), self.job)
        local, _ = (fabric.memory.view if fabric else as_array)(own, name, parameter.written)
        box = own_box(wanted, shape, self.job)
        if local.shape != box.shape and (local.size or box.size):
            message = f"`{name}` has the shape {shape}, of which this rank's shard is {box.shape}, not {local.shape}"
            hint = "give `DTensor.from_local` the whole `shape=` and `stride=` when shards are uneven"
            raise htp.Error("call.dim-mismatch", message, hint=hint)
        if parameter.written and not tensor.is_inference():
            sys.modules["torch"].autograd.graph.increment_version(tensor)
        local = local if local.size else local.reshape(box.shape)
        return Sharded(local, wanted, shape, self.job, fabric)

    def _is_spread_as(self, tensor: Any, wanted: Dist) -> bool:
        try:
            have = _on(self._mesh, from_dtensor(tensor.placements, self._theirs, shape := tuple(tensor.shape)))
        except htp.Error:  # a placement that no facet has
            return False
        return placing.essence(have, shape) == placing.essence(wanted, shape)

    def dtensor(self, array: Sharded, like: Any) -> Any:
        torch = sys.modules["torch"]
        placements = to_dtensor(_on(self._theirs, array.facet), array.shape)
        strides = torch.empty(array.shape, device="meta").stride()
        local = _exported(array, _local(like))
        return type(like).from_local(local, self._devices, placements, shape=torch.Size(array.shape), stride=strides)


def _exported(array: Sharded, like: Any) -> Any:
    """The shard as a tensor. A DTensor moves it to its mesh's device, if it is elsewhere."""
    local: Array = array.local
    if isinstance(local, Remote) and array.fabric:
        if not like.is_cpu and (export := array.fabric.memory.view(like, "result")[1]):
            return export(local)
        array.fabric.memory.copy(local := np.empty(local.shape, local.dtype), array.local)
    export = as_array(sys.modules["torch"].empty(0, device="cpu"), "result")[1]
    assert export
    return export(local)


def _local(tensor: Any) -> Any:
    local = tensor.to_local()
    return local.wait() if hasattr(local, "wait") else local  # what an asynchronous `redistribute` gave


def _in_their_order(devices: Any, mesh: Mesh) -> Mesh:
    """The program's axes as the `DeviceMesh` orders them. They match by name, or else by position."""
    names, shape = tuple(devices.mesh_dim_names or ()), tuple(devices.shape)
    if names and dict(zip(names, shape, strict=True)) == dict(mesh.axes):
        return Mesh(**{name: mesh[name] for name in names})
    is_crossed = any(theirs != ours and theirs in mesh.names for theirs, ours in zip(names, mesh.names, strict=False))
    if shape == (counts := tuple(count for _, count in mesh.axes)) and not is_crossed:
        return mesh
    hint = f"put them on `init_device_mesh(..., {counts}, mesh_dim_names={mesh.names})`, or on a slice of a mesh"
    raise htp.Error("dist.mesh-size", f"the DTensors are on `{devices}`, but the program on `{mesh}`", hint=hint)


def _on(mesh: Mesh, facet: Dist) -> Dist:
    return Dist(mesh, *facet.dims, *map(Partial, facet.partial))


def _listed(placements: Sequence[Any]) -> str:
    return str(list(placements)).replace("dim=", "").replace("Partial(sum)", "Partial()")
