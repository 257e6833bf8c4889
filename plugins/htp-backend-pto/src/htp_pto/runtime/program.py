"""A package's sources and its `launch.json`, read and checked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import htp
from htp.manifest import read_versioned
from htp_pto.runtime import abi
from htp_tile.calling import signature_of
from htp_tile.calling.damage import interpreting
from htp_tile.calling.sites import raise_recorded
from htp_tile.dtypes import DType, as_dtype, i64
from htp_tile.sources import restored

DIRECTIONS = ("in", "out", "inout")


@dataclass(frozen=True)
class Parameter:
    """A dim or a parameter. A scalar has no `direction`, and is a length if it is `bounded`."""

    name: str
    dtype: DType
    direction: str | None
    bounded: bool


@dataclass(frozen=True)
class Kernel:
    name: str
    core: str
    text: bytes
    directions: tuple[str, ...]
    where: htp.Location | None

    def __post_init__(self) -> None:
        if self.core not in ("aic", "aiv") or not isinstance(self.name, str):
            raise ValueError("a kernel's name or core is wrong")


class Program:
    def __init__(self, package: htp.Package) -> None:
        self.signature = signature_of(package)
        self.where = restored(self.signature.where)
        self.digest = package.digest
        self._launch = package.path / abi.LAUNCH
        with interpreting(self._launch):
            plan = read_versioned(package, abi.LAUNCH, abi.VERSION, "abi")
            self.orchestration = package.read(f"codegen/{plan['orchestration']}")
            self.support = package.read(f"codegen/orchestration/{abi.SUPPORT}")
            self.directions = _directions(plan["directions"])
            self.parameters = [
                Parameter(each["name"], as_dtype(each["dtype"]), each.get("direction"), each.get("bounded", False))
                for each in plan["parameters"]
            ]
            self.kernels = [
                Kernel(
                    each["name"],
                    each["core"],
                    package.read(f"codegen/{each['source']}"),
                    _directions(each["directions"]),
                    restored(htp.Location.from_json(each["where"])) if each["where"] else self.where,
                )
                for each in plan["kernels"]
            ]
            self._sites = {int(number): dict(site) for number, site in plan["sites"].items()}
            self._check_parameters()

    def _check_parameters(self) -> None:
        """With a tensor's direction or a scalar's dtype wrong, the call would succeed and give wrong values."""
        signature = self.signature
        wanted: list[DType | str] = [i64 for _ in signature.dims]
        wanted += [("inout" if x.written else "in") if x.is_tensor else x.dtype for x in signature.parameters]
        directions = (*(way for way in wanted if isinstance(way, str)), *("out" for _ in signature.results), "inout")
        if [each.direction or each.dtype for each in self.parameters] != wanted or self.directions != directions:
            raise ValueError("its parameters are not the manifest's")
        if any(each.bounded and each.dtype is not i64 for each in self.parameters):
            raise ValueError("a length is not an integer")

    def raise_failure(self, status: Sequence[int]) -> None:
        """A kernel's comes first: the host submitted it before it failed itself."""
        with interpreting(self._launch):
            raise_recorded((status[:4], status[4:]), self._sites, self.signature.where, "pto.fault")


def _directions(listed: Sequence[str]) -> tuple[str, ...]:
    if not set(listed) <= set(DIRECTIONS):
        raise ValueError(f"{listed} are not directions")
    return tuple(listed)
