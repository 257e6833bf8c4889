"""The CPU's hardware model."""

import dataclasses
import json
import os
import re
import subprocess
import sys

import pytest

import htp
from htp_cpu import hardware
from htp_cpu.hardware import KIB, MIB, Cpu
from htp_mlir import toolchain

NEHALEM = "fpu sse sse2 pni ssse3 cx16 sse4_1 sse4_2 popcnt lahf_lm"
HASWELL = f"{NEHALEM} avx avx2 fma f16c bmi1 bmi2 abm movbe xsave"
SKYLAKE = f"{HASWELL} avx512f avx512dq avx512cd avx512bw avx512vl"


def x86(flags, **fields):
    return hardware.from_linux("x86_64", {"flags": flags, **fields}, {1: 48 * KIB, 2: MIB, 3: 32 * MIB}, 6)


@pytest.mark.parametrize(
    ("flags", "level", "width", "registers"),
    [
        ("", "x86-64", 16, 16),
        (NEHALEM, "x86-64-v2", 16, 16),
        (HASWELL, "x86-64-v3", 32, 16),
        (HASWELL.replace(" movbe", ""), "x86-64-v2", 32, 16),
        (SKYLAKE, "x86-64-v4", 64, 32),
        (f"{HASWELL} avx512f avx512cd", "x86-64-v3", 32, 16),
    ],
    ids=["no flags", "v2", "v3", "v3 with a flag hidden", "v4", "part of AVX-512"],
)
def test_the_level_and_vectors_come_from_the_flags(flags, level, width, registers):
    cpu = x86(flags)
    assert (cpu.llvm_cpu, cpu.vector_bytes, cpu.vector_registers) == (level, width, registers)
    assert (cpu.l1, cpu.l2, cpu.l3, cpu.cores) == (48 * KIB, MIB, 32 * MIB, 6)


def test_flags_get_llvms_names_and_llvm_knows_them_all():
    cpu = x86(f"{SKYLAKE} avx_vnni avx512_vnni avx512_bf16", vendor_id="AuthenticAMD", **{"cpu family": "26"})
    assert {"avxvnni", "avx512vnni", "avx512bf16", "f16c", "fma", "lzcnt"} <= set(cpu.features)
    arm = hardware.from_linux("aarch64", {"Features": "fp asimd asimddp asimdhp sve"}, {}, 2)
    assert arm.features == ("dotprod", "fullfp16", "neon")
    for model in (cpu, arm, *map(hardware.named, hardware.VARIANTS)):
        code = "define void @f() {\n  ret void\n}"
        text = toolchain.compile_assembly(code, model.triple, model.llvm_cpu, model.features, tune=model.tune)
        assert re.search(r"\bretq?\b", text)


def test_a_feature_goes_when_one_that_it_implies_is_hidden():
    assert not {"avx2", "fma", "f16c", "avx512f"} & set(x86(SKYLAKE.replace(" avx ", " ")).features)


@pytest.mark.skipif(sys.platform != "linux", reason="sets an affinity mask")
def test_the_host_model_is_light_and_ignores_the_affinity_mask():
    script = (
        "import json, os, sys; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]);"
        "from htp_cpu import hardware; print(json.dumps(hardware.host().to_json()));"
        "assert not {'numpy', 'mlir'} & set(sys.modules)"
    )
    cpu = Cpu.from_json(json.loads(subprocess.check_output([sys.executable, "-c", script])))
    assert cpu == hardware.host() and cpu.cores == os.cpu_count()
    assert 0 < cpu.l1 <= cpu.l2


@pytest.mark.parametrize("variant", hardware.VARIANTS)
def test_a_model_survives_json(variant):
    cpu = hardware.named(variant)
    assert Cpu.from_json(json.loads(json.dumps(cpu.to_json()))) == cpu


@pytest.mark.parametrize("damage", [{"l2": "big"}, {"features": "avx2"}, {"triple": None}])
def test_a_damaged_model_names_the_field(damage):
    with pytest.raises(htp.Error, match=f"`{next(iter(damage))}`"):
        Cpu.from_json(hardware.named("x86-64-v3").to_json() | damage)


def test_an_unknown_variant_lists_the_known():
    with pytest.raises(htp.Error, match="(?s)pentium.*x86-64-v2.*apple-m1"):
        hardware.named("pentium")


def test_a_package_is_refused_by_a_host_that_cannot_run_it(monkeypatch):
    monkeypatch.setattr(hardware, "host", lambda: x86(HASWELL))
    hardware.require_runnable(hardware.named("x86-64-v2"))
    hardware.require_runnable(hardware.named("x86-64-v3"))
    with pytest.raises(htp.Error, match="lacks: avx512bw, avx512cd, avx512dq, avx512f, avx512vl") as caught:
        hardware.require_runnable(hardware.named("x86-64-v4"))
    assert caught.value.code == "cpu.missing-features"
    for other in (hardware.named("aarch64"), dataclasses.replace(x86(HASWELL), triple="x86_64-apple-macosx")):
        with pytest.raises(htp.Error, match=f"built for {other.triple}"):
            hardware.require_runnable(other)
