"""Whether a package runs on a number of ranks, and which of its parameters they hold in shards."""

from __future__ import annotations

import json
from typing import Any

import htp
from htp_distributed import placing
from htp_layout.distribution.placements import Dist
from htp_layout.distribution.program import MeshProgram
from htp_tile.calling.damage import interpreting
from htp_tile.calling.packed import Packings

_PLAN = "codegen/plan.json"


def facets_on(package: htp.Package, count: int) -> dict[str, Dist]:
    """The parameters that are left out are passed whole."""
    if "mesh" not in package.manifest["entrypoints"][0]:
        _require_stages(package, count)
        return {}
    program = MeshProgram(package)
    if (mesh := program.mesh).size != count:
        message = f"`{package.name}` is for `{mesh}`, which has {mesh.size} ranks, not {count}"
        raise htp.Error("dist.mesh-size", message, hint=f"give `--ranks {mesh.size}`, or start that many")
    if Packings(program.signature):
        return {}
    tensors = zip((each for each in program.signature.parameters if each.is_tensor), program.places, strict=False)
    return {each.name: placing.facet_of(mesh, dims, pending) for each, (dims, pending, _) in tensors if not each.layout}


def _require_stages(package: htp.Package, count: int) -> None:
    needs, devices = [], 1
    for path in (each["path"] for each in package.manifest["artifacts"]):
        if path.endswith(".json") and path.count("/") == 1:
            with interpreting(package.path / path):
                content = json.loads(package.read(path))
                needs += _needs(content)
                if path == _PLAN:
                    devices = 1 + max((_natural(step.get("device", 0)) for step in content["steps"]), default=0)
    if devices not in (1, count):
        message = f"`{package.name}` has segments on {devices} devices, not {count}"
        raise htp.Error("dist.mesh-size", message, hint=f"give `--ranks {devices}`, or start that many")
    needs += [devices] if devices > 1 else []
    if not needs and count > 1:
        message = f"`{package.name}` has no mesh and no stages on other ranks, so {count} ranks have nothing to share"
        hint = "run it in one process, or give its tensors a `lay.Dist`"
        raise htp.Error("dist.no-mesh", message, hint=hint)
    if (least := max(needs, default=1)) > count:
        message = f"`{package.name}` has processes on {least} ranks, not {count}"
        raise htp.Error("dist.mesh-size", message, hint=f"give `--ranks {least}`, or start that many")


def _needs(launch: Any) -> list[int]:
    """For each process that is mapped to ranks, how many it takes."""
    sites = launch.get("sites", ()) if isinstance(launch, dict) else ()
    processes = (each for site in sites if "network" in site for each in json.loads(site["network"])["processes"])
    places = (each["rank"] for each in processes if each.get("rank"))
    return [_natural(each["count"] or 1) if each["at"] is None else _natural(each["at"]) + 1 for each in places]


def _natural(value: Any) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r:.40} is not a rank or a number of ranks")
    return value
