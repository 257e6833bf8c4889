"""One kernel, for each kind of CPU: run where this machine can, and otherwise read and run as a snapshot."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import htp
import htp_tile as tl
from htp.cli import load_program
from htp_cpu import hardware
from htp_cpu.backend import target_for
from htp_mlir import toolchain
from htp_tile import normal

EXAMPLES = Path(__file__).parents[2] / "examples"
MATMUL = load_program(f"{EXAMPLES}/matmul.py:matmul")
MATMUL_I8 = load_program(f"{EXAMPLES}/matmul.py:matmul_i8")
ATTENTION = load_program(f"{EXAMPLES}/attention.py:attention").specialize(T=tl.f16, causal=True)
RNG = np.random.default_rng(0)
HOST = hardware.host()


def can_run(cpu):
    return cpu.triple == HOST.triple and set(cpu.features) <= set(HOST.features)


def assembly(package):
    command = [toolchain.tool("llvm-objdump"), "-d", "--mattr=+all", str(package.path / "codegen/kernel.o")]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def last_snapshot(package):
    return normal.Snapshot(max(package.path.glob("ir/*.py"))).on("numpy")


def whole_numbers(dtype, *shapes):
    """Small enough that every product is exact, in any order and in bf16."""
    return [RNG.integers(-2, 3, shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize(
    "variant, instruction",
    [("x86-64-v2", "mulps"), ("x86-64-v3", "ps\t%ymm"), ("x86-64-v4", "ps\t%zmm"), ("aarch64", "fmla")],
)
def test_each_instruction_set(variant, instruction):
    package = htp.compile(MATMUL.specialize(T=tl.f32), f"cpu:{variant}")
    assert instruction in assembly(package)
    assert ("%zmm" in assembly(package)) == (variant == "x86-64-v4")
    a, b = whole_numbers(np.float32, (13, 20), (20, 70))
    assert np.array_equal(last_snapshot(package)(a, b), a @ b)
    if can_run(hardware.named(variant)):
        assert np.array_equal(package(a, b), a @ b)
    else:
        with pytest.raises(htp.Error, match="avx|sse|aarch64|x86"):
            package(a, b)


@pytest.mark.parametrize(
    "cpu",
    [
        hardware.named("x86-64-v2"),
        hardware.named("x86-64-v3"),
        dataclasses.replace(HOST, vector_bytes=64, vector_registers=32),  # LLVM splits what is too wide
        dataclasses.replace(HOST, vector_bytes=16, vector_registers=32, cores=64),
    ],
    ids=["sse", "avx2", "as-wide-as-avx512", "as-narrow-as-neon"],
)
def test_every_vector_width_runs(cpu):
    if not can_run(cpu):
        pytest.skip(f"this machine is no {cpu.name}")
    q, k, v = RNG.standard_normal((3, 1, 2, 150, 40)).astype(np.float16)
    got = htp.compile(ATTENTION, target_for(cpu))(q, k, v)
    np.testing.assert_allclose(got, ATTENTION.on("numpy")(q, k, v), atol=4e-3)


def with_features(variant, *features, tune=""):
    cpu = hardware.named(variant)
    return dataclasses.replace(cpu, features=tuple(sorted({*cpu.features, *features})), tune=tune or cpu.tune)


@pytest.mark.parametrize(
    "cpu, dtype, instruction",
    [
        (hardware.named("x86-64-v3"), np.int8, "vpmaddwd"),
        (with_features("x86-64-v4", "avx512vnni"), np.int8, "vpdpbusd"),
        (with_features("x86-64-v3", "avxvnni"), np.int8, "vpdpbusd"),
        (with_features("x86-64-v4", "avx512bf16", tune="znver4"), ml_dtypes.bfloat16, "vdpbf16ps"),
        (with_features("aarch64", "dotprod"), np.int8, "sdot"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_dot_product_instructions(cpu, dtype, instruction):
    package = htp.compile(MATMUL_I8 if dtype is np.int8 else MATMUL.specialize(T=dtype), target_for(cpu))
    assert instruction in assembly(package)
    a, b = whole_numbers(dtype, (7, 23), (23, 67))
    for run in (last_snapshot(package), *([package] if can_run(cpu) else [])):
        for right in (b, np.asfortranarray(b)):
            assert np.array_equal(run(a, right).astype(int), a.astype(int) @ b.astype(int))


C_PROGRAM = """
#include <stdio.h>
#include "htp_runtime.h"
htp_entry SYMBOL;
static float a[50][300], b[300][70], c[50][70];
int main(void) {
    for (int i = 0; i < 50; i++) for (int k = 0; k < 300; k++) a[i][k] = (i + k) % 5;
    for (int k = 0; k < 300; k++) for (int j = 0; j < 70; j++) b[k][j] = (k * j) % 3;
    int64_t M = 50, K = 300, N = 70;
    int64_t args[] = {DIMS, (int64_t)a, K, 1, (int64_t)b, N, 1, (int64_t)c, N, 1};
    htp_status status;
    if (SYMBOL(args, &status) != HTP_OK) return 1;
    return fwrite(c, sizeof c, 1, stdout) != 1;
}
"""


@pytest.mark.parametrize(
    "target, compiler, runner", [("cpu", "cc", []), ("cpu:aarch64", "aarch64-linux-gnu-gcc", ["qemu-aarch64"])]
)
def test_a_c_program_calls_the_package(tmp_path, target, compiler, runner):
    if not all(map(shutil.which, [compiler, *runner])):
        pytest.skip(f"needs {' and '.join([compiler, *runner])}")
    package = htp.compile(MATMUL.specialize(T=tl.f32), target)
    (entry,), code = package.manifest["entrypoints"], package.path / "codegen"
    (tmp_path / "main.c").write_text(C_PROGRAM)
    options = [f"-DSYMBOL={entry['symbol']}", f"-DDIMS={','.join(entry['dims'])}", f"-I{code}", "-pthread"]
    objects = [code / "kernel.o", code / "runtime.o", *["-static"] * bool(runner)]
    subprocess.run([compiler, "main.c", *objects, *options, "-o", "main"], cwd=tmp_path, check=True)
    output = subprocess.run([*runner, tmp_path / "main"], capture_output=True, check=True).stdout
    a, b = np.add.outer(range(50), range(300)) % 5, np.multiply.outer(range(300), range(70)) % 3
    assert np.array_equal(np.frombuffer(output, np.float32).reshape(50, 70), a @ b)


def run_python(script, *arguments, **environment):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True, **environment).stdout


def test_running_a_package_imports_no_compiler():
    script = """if True:
        import json, sys, htp, numpy as np
        ones = np.ones((9, 9), np.float32)
        assert (htp.load(sys.argv[1])(ones, ones) == 9).all()
        print(json.dumps(list(sys.modules)))
    """
    imported = json.loads(run_python(script, htp.compile(MATMUL.specialize(T=tl.f32), "cpu").path))
    compilers = ("mlir", "llvm", "htp_mlir.", "htp_passes.", "htp_tile.frontend", "htp_cpu.printer", "htp_cpu.island")
    assert [name for name in imported if name.startswith(compilers) and not name.endswith(".plugin")] == []


def test_attention_never_holds_all_its_scores():
    script = """if True:
        import resource, sys, htp, numpy as np
        attention, q = htp.load(sys.argv[1]), np.ones((1, 1, 16384, 8), np.float16)
        attention(q[:, :, :8], q[:, :, :8], q[:, :, :8])
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        assert np.allclose(attention(q, q, q), 1, atol=1e-2)
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    grown = int(run_python(script, htp.compile(ATTENTION, "cpu").path)) * (1 if sys.platform == "darwin" else 1024)
    assert grown < (8 + HOST.cores) * 2**20  # the scores would be 1 GiB


def test_the_bits_do_not_depend_on_the_number_of_threads():
    from htp_cpu import native

    q, k, v = RNG.standard_normal((3, 1, 3, 700, 32)).astype(np.float16)
    results = set()
    try:
        for threads in (1, 2, 5):
            native.set_threads(threads)
            results.add(ATTENTION.on("cpu")(q, k, v).tobytes())
    finally:
        native.set_threads(None)
    assert len(results) == 1
