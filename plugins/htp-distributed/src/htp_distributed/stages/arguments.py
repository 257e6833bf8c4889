"""The arguments of a call whose stages are on different ranks. A rank passes None for a tensor that it does without."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

import htp
from htp.manifest import sha256
from htp_distributed.jobs import Job, require_same
from htp_distributed.memory import phantom_of
from htp_tile.calling.arguments import Arrangement
from htp_tile.calling.arrays import Array
from htp_tile.calling.general import GeneralPath
from htp_tile.calling.packed import Packings
from htp_tile.signature import Signature

Holders = dict[int, list[int]]  # for the position of each tensor parameter, the ranks that pass one


class Arguments:
    def __init__(self, package: htp.Package, signature: Signature) -> None:
        self._signature, self._general = signature, GeneralPath(signature)
        self.where, self.what = self._general.where, f"a call of `{signature.name}`"
        self._arrange = Arrangement(signature.name, signature.parameters, signature.constants, self.where).arrange
        snapshots = sorted(each["path"] for each in package.manifest["artifacts"] if each["path"].startswith("ir/"))
        digest = sha256(package.read(snapshots[0])) if snapshots else package.digest
        self._identity = f"{package.name} for {package.target.backend}, {digest[:12]}"  # whatever the processor

    def agreed(self, job: Job, args: Any, kwargs: Any, needed: Collection[int]) -> tuple[dict[str, Any], Holders]:
        """By name, with a stand-in for each None. An error here is raised on every rank, and the job can go on."""
        parameters, general = self._signature.parameters, self._general
        with job.checking(self.what):
            given = list(self._arrange(args, kwargs))
            for at in (at for at in needed if given[at] is None):
                raise self._absent(f"rank {job.rank} uses `{parameters[at].name}`, but passes None for it")
            is_absent = [each.is_tensor and given[at] is None for at, each in enumerate(parameters)]
            seen = [None if is_absent[at] else general.argument(at, each) for at, each in enumerate(given)]
        own = [
            getattr(each, "shape", None) if p.is_tensor else repr(each)
            for p, each in zip(parameters, seen, strict=True)
        ]
        with job.call(self.what, {"the package": self._identity}, self.where):
            said = job.gather(job.everyone, self.what, own)
        holders = {}
        for at, each in enumerate(parameters):
            values = {rank: row[at] for rank, row in enumerate(said) if row[at] is not None}
            if not values:
                raise self._absent(f"every rank passes None for `{each.name}`")
            require_same(f"the shape of `{each.name}`" if each.is_tensor else f"`{each.name}`", values, self.where)
            if each.is_tensor:
                holders[at] = list(values)
        with job.checking(self.what):
            for at in (at for at in holders if is_absent[at]):
                given[at] = seen[at] = self._stand_in(at, tuple(said[holders[at][0]][at]))
            if not Packings(self._signature):
                general.check(seen)
        return {each.name: value for each, value in zip(parameters, given, strict=True)}, holders

    def _stand_in(self, at: int, shape: tuple[int, ...]) -> Array:
        """It takes no memory, as long as nothing touches it."""
        parameter = self._signature.parameters[at]
        if parameter.layout:
            raise self._absent(f"`{parameter.name}` has a declared layout, so it can't be None")
        dtype = parameter.dtype.dtype
        return np.empty(shape, dtype) if parameter.written else phantom_of(shape, dtype)

    def _absent(self, message: str) -> htp.Error:
        hint = "pass None only on a rank that does not use the tensor"
        return htp.Error("dist.tensor-absent", message, where=self.where, hint=hint)


def require_ranks(job: Job, count: int, why: str, where: htp.Location | None) -> None:
    if count > job.size:
        hint = f"start the job with at least {count} ranks, or run it in one process"
        raise htp.Error("dist.too-few-ranks", f"{why}, but the job has {job.size} ranks", where=where, hint=hint)
