"""A plan's launches and temporaries, for `htp report`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import htp
from htp_graph.plans import PLAN, Plan, placed
from htp_tile.anatomy import Anatomy, Launch, Use
from htp_tile.calling import signature_of
from htp_tile.calling.damage import interpreting


class GraphAnatomy(Anatomy):
    def launches(self, package: htp.Package, sizes: Mapping[str, int]) -> Iterator[Launch]:
        plan = Plan(package)
        with interpreting(package.path / PLAN):
            integers = plan.integers(dict(sizes))
            for launch in plan.launches:
                pairs = zip(signature_of(plan.parts[launch["kernel"]]).parameters, launch["arguments"], strict=True)
                own = {parameter.name: integers[name] for parameter, name in pairs if name in integers}
                last = [(launch["where"]["file"], launch["where"]["line"])] if launch["where"] else []
                yield Launch(launch["kernel"], own, tuple((file, line) for file, line in launch.get("lines", last)))

    def memory(self, package: htp.Package, sizes: Mapping[str, int]) -> Iterator[Use]:
        plan = Plan(package)
        with interpreting(package.path / PLAN):
            temporaries = plan.bytes_of(plan.temporaries(plan.integers(dict(sizes))))
            for device in range(plan.devices):
                offsets, total = placed(temporaries, [x["arguments"] for x in plan.launches if x["device"] == device])
                detail = f"{len(offsets)} of them, with {sum(map(temporaries.__getitem__, offsets)):,} bytes in all"
                yield Use("temporaries, reusing memory", f"device {device}", total, detail=detail)
        if plan.constants:
            yield Use("constants", "package", sum(each.nbytes for each in plan.constants.values()))
