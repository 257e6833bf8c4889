"""A call of a mesh's package in one process of many. Whole arrays give whole results, and sharded ones sharded."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import htp
from htp_distributed import dtensors, placing, world
from htp_distributed.arrays import Sharded, dtensors_among, fabric_of, own_box
from htp_distributed.engines.base import Fabric, Fabrics
from htp_distributed.jobs import WHOLE_ARRAY, Job
from htp_distributed.memory import phantom_of
from htp_distributed.ranks import Rank
from htp_distributed.routes import Box
from htp_layout.distribution.placements import Dist
from htp_layout.distribution.program import MeshProgram
from htp_tile.calling.arguments import Arrangement
from htp_tile.calling.arrays import Array
from htp_tile.calling.devices import Remote
from htp_tile.calling.general import GeneralPath, evaluate
from htp_tile.calling.packed import Packings
from htp_tile.signature import Signature

_SAMPLES = 16


def on_ranks(program: MeshProgram, alone: Callable[..., Any], simulate: bool) -> Callable[..., Any]:
    """The `mesh-runner` extension. `alone` runs every rank in this process."""
    entries: dict[Job, Callable[..., Any]] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        if dtensors_among((*args, *kwargs.values())):
            return dtensors.call_with(call, program.signature, _facets(program), args, kwargs)
        sharded = [each for each in (*args, *kwargs.values()) if isinstance(each, Sharded)]
        job = sharded[0].job if sharded else world.current() if program.mesh.size > 1 else None
        if job is None:
            return _sharded_alone(program, alone, args, kwargs) if sharded else alone(*args, **kwargs)
        if job not in entries:
            packings = Packings(program.signature)
            entry = _Entry(program, job, packings.stored() if packings else program.signature, simulate)
            entries[job] = packings.entry(entry.call) if packings else entry.call
        return entries[job](*args, **kwargs)

    return call


def _facets(program: MeshProgram) -> list[Dist]:
    """Of the tensor parameters, and then of the results."""
    return [placing.facet_of(program.mesh, dims, pending) for dims, pending, _ in program.places]


def _require_facet(array: Sharded, wanted: Dist, name: str, job: Job | None, where: htp.Location | None) -> None:
    if array.job is not job:
        message = f"`{name}` belongs to another job than the call's other arrays"
        raise htp.Error("dist.bad-usage", message, where=where, hint="make them all under the same `dist.using`")
    if array.ndim == len(wanted.dims) and placing.essence(array.facet, array.shape) != placing.essence(
        wanted, array.shape
    ):
        message = f"`{name}` is spread as `{array.facet!r}`, but the program takes it as `{wanted!r}`"
        hint = f"pass `{name}.relayout(...)` with that facet, or declare the facet that it has"
        raise htp.Error("call.layout-mismatch", message, where=where, hint=hint)


def _sharded_alone(program: MeshProgram, alone: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    signature, facets = program.signature, iter(_facets(program))
    given = Arrangement(signature.name, signature.parameters, signature.constants, signature.where).arrange(
        args, kwargs
    )
    for each, value in zip(signature.parameters, given, strict=True):
        if each.is_tensor and (facet := next(facets)) and isinstance(value, Sharded):
            _require_facet(value, facet, each.name, None, signature.where)

    def whole(value: Any) -> Any:
        return value.local if isinstance(value, Sharded) else value

    def spread(value: Any, facet: Dist) -> Any:
        return Sharded(np.asarray(value), facet, tuple(value.shape), None) if hasattr(value, "shape") else value

    returned = alone(*map(whole, args), **{name: whole(value) for name, value in kwargs.items()})
    if signature.returns == "tuple":
        return tuple(map(spread, returned, facets))
    return None if returned is None else spread(returned, next(facets))


class _OfShards(GeneralPath):
    """Checks and stages a rank's shards, whose shapes say nothing of the dims."""

    def dims(self, args: Sequence[Any]) -> list[int]:
        return []


class _Entry:
    def __init__(self, program: MeshProgram, job: Job, signature: Signature, simulate: bool) -> None:
        self._program, self._job, self._signature, self._simulate = program, job, signature, simulate
        self._general, self._of_shards = GeneralPath(signature), _OfShards(signature)
        self._where, self._what = self._general.where, f"a call of `{signature.name}`"
        self._arrange = Arrangement(signature.name, signature.parameters, signature.constants, self._where).arrange
        tensors, facets = [at for at, each in enumerate(signature.parameters) if each.is_tensor], _facets(program)
        self._facets, self._result_facets = dict(zip(tensors, facets, strict=False)), facets[len(tensors) :]
        self._ranks: dict[Fabric, Rank] = {}
        self._fabric: Fabric = job.engine

    def _load(self, args: Sequence[Any]) -> Rank:
        program, job = self._program, self._job
        if not program.parts:  # it only moves data, so it runs where that is
            self._fabric = next(filter(None, (fabric_of(each, job) for each in args)), job.engine)
        elif not self._ranks:
            registry, parts = program.package.registry, list(program.parts.values())
            kinds = (registry.instance("fabric", each.name, Fabrics) for each in registry.extensions("fabric"))
            fabrics = (each.for_kernels(job, parts, self._simulate) for each in kinds)
            self._fabric = next(filter(None, fabrics), job.engine)
        if self._fabric not in self._ranks:
            placing.require_fit(program.mesh, job, self._where)
            self._ranks[self._fabric] = Rank(program, job, self._fabric, self._simulate)
        return self._ranks[self._fabric]

    def call(self, *args: Any, **kwargs: Any) -> Any:
        job, signature = self._job, self._signature
        with job.checking(self._what):
            rank = self._load(arranged := self._arrange(args, kwargs))
            given, export = self._taken(arranged)
            dims = self._general.dims(
                [phantom_of(each.shape, each.dtype) if isinstance(each, Sharded) else each for each in given]
            )
            owns = [self._own(at, each) if at in self._facets else each for at, each in enumerate(given)]
            _, at_risk = self._of_shards.check(owns)
            shards = [
                self._shard(at, given[at], own, at in at_risk) if at in self._facets else own
                for at, own in enumerate(owns)
            ]
        is_sharded = any(isinstance(each, Sharded) for each in given)
        with job.call(self._what, self._terms(dims, given), self._where):
            shapes = self._result_shapes(dims, given)
            boxes = [own_box(facet, shape, job) for facet, shape in zip(self._result_facets, shapes, strict=True)]
            made = [self._allocate(at, box.shape) for at, box in enumerate(boxes)]
            self._of_shards.stage(partial(self._run, rank, dims, made), shards)
            for at, facet in self._facets.items():
                if signature.parameters[at].written:
                    self._write_back(given[at], shards[at], facet, signature.parameters[at].name)
            results = [self._result(at, local, shapes[at], is_sharded, export) for at, local in enumerate(made)]
        return tuple(results) if signature.returns == "tuple" else results[0] if results else None

    def _taken(self, args: Sequence[Any]) -> tuple[list[Any], Any]:
        given, export = list(args), None
        for at, each in enumerate(self._signature.parameters):
            if not each.is_tensor:
                given[at] = self._general.scalar(at, args[at])
            elif isinstance(args[at], Sharded):
                _require_facet(args[at], self._facets[at], each.name, self._job, self._where)
            else:
                try:
                    given[at], kind = self._fabric.memory.view(args[at], each.name, each.written)
                except htp.Error as error:
                    error.where = self._where
                    raise
                export = export or kind
        return given, export

    def _own(self, at: int, value: Any) -> Any:
        if isinstance(value, Sharded):
            return value.local
        return value[own_box(self._facets[at], value.shape, self._job).within(Box.whole(value.shape))]

    def _shard(self, at: int, value: Any, own: Array, is_at_risk: bool) -> Array:
        """A view of the caller's memory, where that will do. On the host, staging copies what a write may change."""
        facet, memory, parameter = self._facets[at], self._fabric.memory, self._signature.parameters[at]
        is_zero = not isinstance(value, Sharded) and not placing.is_first(facet.mesh, facet.partial, self._job.rank)
        if memory.holds(own) and not is_zero and not (is_at_risk and isinstance(own, Remote)):
            return own
        dtype = parameter.dtype.dtype
        copy = memory.strided(own.shape, own.strides, dtype) if parameter.layout else memory.empty(own.shape, dtype)
        with memory.working():
            memory.copy(copy, dtype.type(0) if is_zero else own)
        return copy

    def _terms(self, dims: Sequence[int], given: Sequence[Any]) -> dict[str, Any]:
        signature = self._signature
        terms: dict[str, Any] = {"the package": self._program.identity, "the memory": self._fabric.memory.name}
        terms |= {f"the dim {name}": size for name, size in zip(signature.dims, dims, strict=True)}
        for each, value in zip(signature.parameters, given, strict=True):
            if not each.is_tensor:
                term = repr(value)
            elif isinstance(value, Sharded):
                term = "a sharded array"
            else:
                term = WHOLE_ARRAY if each.written else WHOLE_ARRAY + _sampled(value)
            terms[f"`{each.name}`"] = term
        return terms

    def _result_shapes(self, dims: Sequence[int], given: Sequence[Any]) -> list[tuple[int, ...]]:
        signature = self._signature
        known = {each.name: value for each, value in zip(signature.parameters, given, strict=True)}
        known = {name: value for name, value in known.items() if isinstance(value, int)}
        known |= zip(signature.dims, dims, strict=True)
        return [tuple(evaluate(size, known) for size in each.shape) for each in signature.results]

    def _allocate(self, at: int, shape: tuple[int, ...]) -> Array:
        local, memory = self._general.allocate(at, shape), self._fabric.memory
        return local if memory.holds(local) else memory.strided(shape, local.strides, local.dtype)

    def _run(self, rank: Rank, dims: Sequence[int], made: Sequence[Array], *shards: Any) -> None:
        # A signature for packed tensors has the dims as its first parameters.
        with self._fabric.memory.working():
            rank.run(*self._program.operands((*dims, *shards)[-self._program.arity :], made))

    def _write_back(self, given: Any, shard: Array, facet: Dist, name: str) -> None:
        if not isinstance(given, Sharded):
            self._gather(shard, facet, given, f"`{name}`")
        elif given.local is not shard:
            self._fabric.memory.copy(given.local, shard)

    def _gather(self, shard: Array, facet: Dist, whole: Array, name: str) -> None:
        everywhere, memory = Dist(facet.mesh), self._fabric.memory
        if np.may_share_memory(shard, whole):
            if not placing.traffic_axes(facet, everywhere, whole.shape):
                return
            view, shard = shard, memory.empty(shard.shape, shard.dtype)
            memory.copy(shard, view)
        placing.move(self._job, self._fabric, whole.shape, shard, facet, whole, everywhere, f"the gathering of {name}")

    def _result(self, at: int, local: Array, shape: tuple[int, ...], is_sharded: bool, export: Any) -> Any:
        facet, is_scalar = self._result_facets[at], self._signature.results[at].scalar
        if is_sharded and not is_scalar:
            return Sharded(local, facet, shape, self._job, self._fabric)
        whole = local
        if type(local) is not np.ndarray or placing.traffic_axes(facet, Dist(facet.mesh), shape):
            is_here = self._fabric.memory.gathers_here(export) and not is_scalar
            whole = (self._allocate if is_here else self._general.allocate)(at, shape)
            self._gather(local, facet, whole, "a result")
        return whole.item() if is_scalar else export(whole) if export else whole


def _sampled(array: Array) -> str:
    """A few elements show cheaply that ranks pass different data, as they do with an unseeded generator."""
    if type(array) is not np.ndarray or not array.size:
        return ""
    return f" with the checksum {zlib.crc32(array.flat[:: -(-array.size // _SAMPLES) | 1].tobytes()):08x}"
