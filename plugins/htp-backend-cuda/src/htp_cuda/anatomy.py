"""Each kernel's shared memory and registers, for `htp report`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

import htp
from htp.manifest import read_versioned
from htp_cuda.runtime.abi import LAUNCH, VERSION
from htp_tile.anatomy import Anatomy, Use
from htp_tile.calling.damage import interpreting

_REGISTER_BYTES = 4


class CudaAnatomy(Anatomy):
    def memory(self, package: htp.Package, sizes: Mapping[str, int]) -> Iterator[Use]:
        hardware, files = package.target.hardware, {each["path"] for each in package.manifest["artifacts"]}
        with interpreting(package.path / LAUNCH):
            launches = _launches(read_versioned(package, LAUNCH, VERSION, "abi")["steps"])
            sized = {str(x["symbol"]): (int(x["threads"]), int(x["shared"])) for x in launches}
        for symbol, (threads, shared) in sized.items():
            path = f"codegen/{symbol}.log"
            yield Use(symbol, "shared", shared, hardware.space("shared").capacity, "in each block")
            log = package.read(path).decode(errors="replace") if path in files else ""
            if registers := re.search(r"Used (\d+) registers", log):
                spills = sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
                detail = f"{registers[1]} for each of {threads} threads" + f"; {spills} bytes spilled" * bool(spills)
                used = int(registers[1]) * threads * _REGISTER_BYTES
                yield Use(symbol, "register", used, hardware.space("register").capacity, detail)


def _launches(steps: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    for step in steps:
        if step["op"] == "launch":
            yield step
        for block in ("then", "else", "steps"):
            yield from _launches(step.get(block, []))
