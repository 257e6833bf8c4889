"""Each kernel's buffers on its core, for `htp report`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import htp
from htp.manifest import read_versioned
from htp_pto.report.speed import FORMAT
from htp_tile.anatomy import Anatomy, Use
from htp_tile.calling.damage import interpreting

_SPEED = "codegen/report/speed.json"


class PtoAnatomy(Anatomy):
    def memory(self, package: htp.Package, sizes: Mapping[str, int]) -> Iterator[Use]:
        if any(each["path"] == _SPEED for each in package.manifest["artifacts"]):
            with interpreting(package.path / _SPEED):
                for kernel in read_versioned(package, _SPEED, FORMAT)["kernels"]:
                    for space, use in kernel["memory"].items():
                        used, capacity = int(use["used"]), int(use["capacity"])
                        yield Use(kernel["name"], space, used, capacity, f"on each {kernel['core']} core")
