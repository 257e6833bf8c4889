"""The AMD NPUs that the backend compiles for."""

from __future__ import annotations

import htp
from htp.diagnostics import choices_hint
from htp_tile.dtypes import DType, bf16, i8

DEFAULT = "npu1"
MLIR_AIE = "1.4.4"  # the syntax that is emitted
COLUMNS, ROWS = {"npu1": 4, "npu2": 8}, 4  # of cores
FIRST_ROW = 2  # below are the shims and the memory tiles
MEMORY, STACK = 64 << 10, 4 << 10
CHANNELS = 2  # each way, for a core or a shim
DESCRIPTORS = 16  # of a core or a shim
QUEUE = 4  # transfers that may wait on one channel of a shim
WORD, ALIGNMENT, LANES = 4, 64, 16
BLOCKS: dict[str, dict[DType, tuple[int, int, int]]] = {
    "npu1": {bf16: (4, 8, 4), i8: (4, 8, 8)},
    "npu2": {bf16: (4, 8, 8), i8: (8, 8, 8)},
}
"""The rows, depth and columns of one multiplication."""


def target_for(variant: str) -> htp.Target:
    if variant not in COLUMNS:
        hint = choices_hint(variant, list(COLUMNS), "variants")
        raise htp.Error("target.unknown", f"unknown target `aie:{variant}`", hint=hint)
    model = htp.Hardware(
        [htp.Level("core", ROWS * COLUMNS[variant], "core"), htp.Level("lane", LANES, "lane")],
        [
            htp.MemorySpace("host", None, WORD, role="global"),
            # No capacity is stated, since a tile that is written too large for a core is cut down while mapping.
            htp.MemorySpace("l1", None, ALIGNMENT, "core", "local"),
        ],
        {"architecture": variant, "rows": ROWS, "columns": COLUMNS[variant]},
    )
    capabilities = ["aie.lowering", "aie.tiles", "aie.code", "loops.hints", "channels.native", "tasks.on-device"]
    capabilities += ["mesh.on-cores"]
    return htp.Target(f"aie:{variant}", model, capabilities)


def variant_of(target: htp.Target) -> str:
    return target.name.partition(":")[2]
