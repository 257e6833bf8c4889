"""The report's numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import htp
from htp.manifest import read_versioned
from htp_aie.binding import ABI, LAUNCH
from htp_aie.design import Design, parse
from htp_aie.design.hardware import FIRST_CORE_ROW, ROWS
from htp_aie.design.parser import FILE
from htp_aie.design.pools import Lowering, lower
from htp_aie.report.traffic import OTHER, STATUS, AddressMap, tensor_bytes
from htp_aie.verifier import verify
from htp_tile.calling.damage import interpreting

FORMAT = 1


def has_design(package: htp.Package) -> bool:
    return any(each["path"] == FILE for each in package.manifest["artifacts"])


def design_of(package: htp.Package) -> Design:
    if not has_design(package):
        hint = "compile it for `aie:npu1` or `aie:npu2`, with every length fixed"
        raise htp.Error("aie.no-design", f"`{package.name}` has no design for an NPU", hint=hint)
    design = parse(package.read(FILE).decode())
    verify(design)
    return design


def measure(package: htp.Package) -> dict[str, Any]:
    """The cores, memory and host traffic of one call, worked out afresh from the package's design."""
    design = design_of(package)
    with interpreting(package.path / LAUNCH):
        return speed_report(design, read_versioned(package, LAUNCH, ABI, "abi"))


def speed_report(design: Design, launch: Mapping[str, Any]) -> dict[str, Any]:
    """The design must have been verified."""
    addresses, described = AddressMap(launch), {}
    read: Counter[int] = Counter()
    written: Counter[int] = Counter()
    for name, times in Counter(each["device"] for each in launch["launches"]).items():
        device = design.devices[name]
        lowering = lower(device)
        described[name] = _described(lowering)
        totals = {
            fifo: read if port.produces else written for fifo in device.fifos if (port := lowering.shim_port(fifo))
        }
        for transfer in device.sequence.transfers if device.sequence else ():
            addresses.add(transfer, totals[transfer.fifo], times)
    tensors = []
    for at, tensor in enumerate(launch["tensors"]):
        size = tensor_bytes(tensor)
        moved = {"bytes_read": read[at], "bytes_written": written[at]}
        ratios = {"times_read": read[at] / (size or 1), "times_written": written[at] / (size or 1)}
        tensors.append({"name": tensor["name"], "role": tensor["role"], "bytes": size, **moved, **ratios})
    return {
        "format": FORMAT,
        "device": launch["device"],
        "launches": [described[each["device"]] for each in launch["launches"]],
        "tensors": tensors,
        "status_bytes": read[STATUS] + written[STATUS],
        "filler_bytes": read[OTHER],
        "dump_bytes": written[OTHER],
        "bytes_read": read.total(),
        "bytes_written": written.total(),
    }


def _described(lowering: Lowering) -> dict[str, Any]:
    device = lowering.device
    single = [name for name, ports in lowering.ports.items() if any(p.pool and p.pool.depth < 2 for p in ports)]
    memory = [
        {"column": tile.column, "row": tile.row, "used": sum(size for _, size in parts), "capacity": tile.kind.memory}
        for tile, parts in lowering.memory().items()
        if parts
    ]
    return {
        "name": device.name,
        "cores_used": len(device.cores),
        "cores": device.columns * (ROWS - FIRST_CORE_ROW),
        "double_buffered": not single,
        "single_buffered_fifos": single,
        "transfers": len(device.sequence.transfers) if device.sequence else 0,
        "memory": memory,
    }
