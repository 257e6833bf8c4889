"""The `cpu` target: its hardware model and its pipeline."""

from __future__ import annotations

import json

import htp
from htp_cpu import hardware
from htp_cpu.hardware import Cpu

_VNNI = frozenset(["avx512vnni", "avxvnni"])


class CpuBackend(htp.Backend):
    def resolve(self, variant: str | None) -> htp.Target:
        cpu = hardware.host() if variant is None else hardware.named(variant)
        return target_for(cpu, "cpu" if variant is None else f"cpu:{variant}")

    def pipelines(self, target: htp.Target) -> list[htp.Pipeline]:
        from htp_cpu.printer import PRINTING
        from htp_passes.expand import Expand
        from htp_passes.vector import LOWERING

        steps: list[htp.Pass | htp.Slot | str] = [
            htp.Slot("slot.tiles"),  # tiles as the user wrote them, sizes still open
            Expand(LOWERING, elementwise=False, name="expand-tiles"),
            "simplify",
            "unroll",
            "merge-parallel",  # before sizes are chosen, which go by the number of iterations
            "fuse-addends",
            "whole-depth",  # looks for what fuse-addends makes
            "mirror",
            "hoist",
            "orient",
            "pack-once",
            "combine-atomics",
            "share-variables",
            "share-halos",
            "choose-tile-sizes",
            "obey-hints",
            htp.Slot("slot.sized-tiles"),
            "vectorise",
            htp.Slot("slot.vectors"),
            Expand(PRINTING, name="expand-vectors"),  # once vector widths are known, so each is written out once
            "native-code",
        ]
        return [htp.Pipeline("llvm", steps)]

    def emit(self, unit: htp.Unit, context: htp.Context) -> None:
        from htp_cpu.binding import LAUNCH

        if LAUNCH not in unit.files:
            message = "this pipeline generated no code for the CPU"
            raise htp.Error("cpu.no-code", message, hint="end it with the pass `native-code`")
        launch = json.loads(unit.files[LAUNCH])
        unit.entrypoints[0].update(abi=launch["abi"], symbol=launch["symbol"])


def target_for(cpu: Cpu, name: str = "cpu") -> htp.Target:
    features = set(cpu.features)
    model = htp.Hardware(
        [htp.Level("thread", cpu.cores, "core"), htp.Level("lane", cpu.vector_bytes // 4, "lane")],
        [
            htp.MemorySpace("main", role="global"),
            htp.MemorySpace("l3", cpu.l3, 64, role="cluster"),
            htp.MemorySpace("l2", cpu.l2, 64, "thread", "local"),
            htp.MemorySpace("l1", cpu.l1, 64, "thread", "register"),
        ],
        {
            **cpu.to_json(),
            "fma": bool(features & {"fma", "neon"}),
            "dot_products": _dot_products(cpu),
            "unsigned_dot": bool(features & _VNNI),
            "masked_bytes": cpu.masked_bytes,
        },
    )
    converts_halves = features & {"f16c", "neon"}
    capabilities = ["vector.lowering", "cpu.mlir", "loops.hints", "tasks.on-threads"]
    capabilities += ["channels.rings", "channels.hosts"]
    return htp.Target(name, model, [*capabilities, *(["cpu.mlir.f16"] if converts_halves else [])])


def cpu_of(target: htp.Target) -> Cpu:
    return Cpu.from_json(target.hardware.properties)


def _dot_products(cpu: Cpu) -> list[str]:
    # Intel's cores have the bf16 instruction too, but it does no more in a cycle there than their f32 units.
    has_quick_bf16 = "avx512bf16" in cpu.features and cpu.tune.startswith("znver")
    has_bytes = not _VNNI.union(["dotprod"]).isdisjoint(cpu.features)
    offered = {"i8": has_bytes, "i16": "sse2" in cpu.features, "bf16": has_quick_bf16}
    return [name for name, is_offered in offered.items() if is_offered]
