"""A graph's plan, as its package holds it: the tensors, and the launches and copies in order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import htp
from htp.manifest import read_versioned
from htp_graph import constants
from htp_tile import symbolic
from htp_tile.calling.damage import interpreting
from htp_tile.contracts import find_intrinsic
from htp_tile.dtypes import as_dtype
from htp_tile.sources import restored

FORMAT, PLAN = 1, "codegen/plan.json"
_ALIGNMENT = 256


class Plan:
    def __init__(self, package: htp.Package) -> None:
        with interpreting(package.path / PLAN):
            written = read_versioned(package, PLAN, FORMAT)
            self.parameters: list[str] = written["parameters"]
            self.results: list[str] = written["results"]
            self.steps: list[dict[str, Any]] = written["steps"]
            self.launches = [each for each in self.steps if "kernel" in each]
            self.parts = {name: package.part(name) for name in dict.fromkeys(x["kernel"] for x in self.launches)}
            self.devices: int = 1 + max((each["device"] for each in self.launches), default=0)
            self.dtypes = {name: as_dtype(x["dtype"]).dtype for name, x in written["tensors"].items()}
            self._integers, self._tensors = written["integers"], written["tensors"]
            self.constants = {
                name: constants.remember(x["constant"], package.read(constants.path_of(x["constant"])))[1]
                .view(self.dtypes[name])
                .reshape(x["shape"])
                for name, x in self._tensors.items()
                if "constant" in x
            }
            self._check_names()

    def _check_names(self) -> None:
        known = {*self.parameters, *self._tensors, *(name for name, _, _, _ in self._integers)}
        used = {*self.results, *(name for each in self.launches for name in each["arguments"])}
        for size in {size for each in self._tensors.values() for size in each["shape"] if type(size) is not int}:
            used |= symbolic.names(symbolic.parse(size))
        if used - known:
            raise ValueError(f"nothing defines {min(used - known)!r}")

    def integers(self, given: dict[str, Any]) -> dict[str, Any]:
        """The call's own, and all that follow from them."""
        values = dict(given)
        for name, intrinsic, args, attrs in self._integers:
            operands = [() if each == [] else np.asarray(_evaluated(each, values)) for each in args]
            typed = {key: as_dtype(each) if key == "dtype" else each for key, each in attrs.items()}
            with np.errstate(all="ignore"):
                values[name] = np.asarray(find_intrinsic(intrinsic).reference(*operands, **typed)).item()
        return values

    def temporaries(self, integers: dict[str, Any]) -> dict[str, tuple[int, ...]]:
        """Their shapes."""
        own = (name for name in self._tensors if name not in self.constants and name not in self.results)
        return {name: tuple(max(_evaluated(n, integers), 0) for n in self._tensors[name]["shape"]) for name in own}

    def bytes_of(self, shapes: dict[str, tuple[int, ...]]) -> dict[str, int]:
        return {name: math.prod(shape) * self.dtypes[name].itemsize for name, shape in shapes.items()}


def place_of(launch: dict[str, Any]) -> htp.Location | None:
    return launch["where"] and restored(htp.Location.from_json(launch["where"]))


def name_in_plan(folder: str, part: htp.Package, kernel: str) -> str:
    """What profiles and traces call a part, or a task inside it. Its number is that of its folder."""
    own = f"{part.name}#{folder.rpartition('/')[2].partition('_')[0]}"
    return own if kernel == part.name else f"{own}/{kernel}"


def _evaluated(written: Any, values: dict[str, Any]) -> Any:
    if not isinstance(written, str):
        return written
    return values[written] if written in values else symbolic.substitute(symbolic.parse(written), values)


def placed(sizes: dict[str, int], uses: Sequence[Sequence[str]]) -> tuple[dict[str, int], int]:
    """Each temporary's offset, and the total. One takes the first gap that fits, from its first use to its last."""
    last = {name: at for at, names in enumerate(uses) for name in names}
    offsets, live, total = dict[str, int](), list[tuple[int, int, str]](), 0
    for at, names in enumerate(uses):
        for name in (each for each in names if each in sizes and each not in offsets):
            size, start = -(-sizes[name] // _ALIGNMENT) * _ALIGNMENT, 0
            for begin, end, _ in sorted(live):
                start = max(start, end) if begin < start + size else start
            offsets[name], total = start, max(total, start + size)
            live.append((start, start + size, name))
        live = [each for each in live if last[each[2]] > at]
    return offsets, total
