"""Tile kernels through both templates: the package's files, the source's names, and what happens without a tool."""

import os
import re
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from hand_built import TEMPLATES, compiled, program, run, unrolled

import htp
import htp_tile as tl
from htp_cuda.instructions.ptx import HANDLERS, Instruction
from htp_cuda.printing import assembler
from htp_tile.contracts import Handler
from htp_tile.normal import Snapshot

M, N, K = tl.dims("M N K")
both_templates = pytest.mark.parametrize("template", TEMPLATES)


@tl.kernel
def softmax(x: tl.Tensor[tl.f32, M, 40]) -> tl.Tensor[tl.f32, M, 40]:
    out = tl.empty((M, 40), tl.f32)
    for rows in tl.parallel(M):
        weights = tl.exp(x[rows, :] - tl.max(x[rows, :], axis=1, keepdims=True))
        out[rows, :] = weights / tl.sum(weights, axis=1, keepdims=True)
    return out


@tl.kernel
def matmul(a: tl.Tensor[tl.f16, M, K], b: tl.Tensor[tl.f16, K, N]) -> tl.Tensor[tl.f32, M, N]:
    c = tl.empty((M, N), tl.f32)
    for m, n in tl.parallel(M, N, size=(64, 64)):
        c[m, n] = a[m, :] @ b[:, n]
    return c


@tl.kernel
def normalise(x: tl.Tensor[tl.bf16, M, N]) -> tl.Tensor[tl.bf16, M, N]:
    out = tl.empty((M, N), tl.bf16)
    for rows in tl.parallel(M):
        out[rows, :] = x[rows, :] / tl.sum(x[rows, :], axis=1, keepdims=True)
    return out


def files_of(package):
    return {each["path"]: package.read(each["path"]) for each in package.manifest["artifacts"]}


def without_package(name, script, tmp_path):
    """Runs a script that has a kernel `double`, in a process where importing `name` fails."""
    (tmp_path / "script.py").write_text(
        f"import sys\nsys.modules[{name!r}] = None\n"
        "import numpy as np\nimport htp\nimport htp_tile as tl\n\n"
        "@tl.kernel\ndef double(x: tl.Tensor[tl.f32, 8]) -> tl.Tensor[tl.f32, 8]:\n    return x[:] * 2\n\n"
        f"try:\n    {script}\nexcept htp.Error as error:\n    print(error)\n"
    )
    environment = {**os.environ, "HTP_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "script.py"]
    return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=True).stdout


@both_templates
def test_a_package_has_each_kernels_files_and_always_the_same_bytes(template, tmp_path, monkeypatch):
    packages = []
    for folder in ("first", "second"):
        monkeypatch.setenv("HTP_CACHE_DIR", str(tmp_path / folder))
        packages.append(htp.compile(softmax, "cuda:sm_80", pipeline=template))
    files = files_of(packages[0])
    assert packages[0].path != packages[1].path and files == files_of(packages[1])
    stems = [path.removesuffix(".ptx") for path in files if path.endswith(".ptx")]
    assert stems
    for stem in stems:
        assert files[f"{stem}.cubin"].startswith(b"\x7fELF")
        assert b" 0 bytes stack frame" in files[f"{stem}.log"]
        assert (f"{stem}.cu" in files) == (template == "nvrtc")
    islands = [data for path, data in files.items() if path.endswith(".mlir") and b"gpu.module" in data]
    assert len(islands) == len(stems) * (template == "mlir")


@both_templates
def test_a_wide_copy_stays_one_access(template):
    files = files_of(htp.compile(normalise, "cuda:sm_90a", pipeline=template))
    ptx = files["codegen/htp_normalise_aligned.ptx"].decode()
    assert set(re.findall(r"\bst\.global\.(v\d)?\.?\w(\d+)", ptx)) - {("", "16")} == {("v4", "32")}


def test_the_templates_give_the_same_bits():
    x = np.random.default_rng(0).normal(size=(9, 40)).astype(np.float32)
    first, second = (htp.compile(softmax, "cuda:sm_80", pipeline=each).simulate(x) for each in TEMPLATES)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, softmax.on("numpy")(x), rtol=1e-5)


def test_the_source_has_the_users_lines_and_only_the_helpers_that_it_uses():
    files = files_of(htp.compile(softmax, "cuda:sm_80"))
    source = next(data for path, data in files.items() if path.endswith(".cu")).decode()
    assert ": out[rows, :] = weights / tl.sum(weights, axis=1, keepdims=True)\n" in source
    assert "ptx::max_nan(" in source and "const f32* __restrict__ x" in source
    assert "#include" not in source and "mma" not in source and os.path.dirname(__file__) not in source


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90a"])
def test_every_snapshot_of_a_product_runs(target):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype(np.float16) for shape in ((20, 72), (72, 24)))
    package = htp.compile(matmul, target)
    snapshots = {path: data.decode() for path, data in files_of(package).items() if re.match(r"ir/.*py$", path)}
    assert ("nv.wgmma(" if target == "cuda:sm_90a" else "nv.mma(") in snapshots[max(snapshots)]
    for path, text in snapshots.items():
        np.testing.assert_array_equal(Snapshot(path, text)(a, b), a.astype(float) @ b.astype(float), path)


@both_templates
def test_names_that_cpp_or_cuda_have_taken(template):
    names = ["int", "int_", "register", "threadIdx", "context", "scratch", "shared_memory", "NULL", "fmaf", "ptx", "fn"]
    names += [
        "uint4",
        "__global__",
        "_",
        "CUDART_VERSION",
        "cudaStreamPerThread",
        "größe",
        "gruf6udfe",
        "数",
        "INT_MAX",
    ]

    def body(b, thread, out, *values):
        b.where = htp.Location("/some/where/naïve.py", 3, text='total = "*/ \u2028 \r ??/" + \\')
        total = b.op("simt.shuffle", b.op("sin", b.full(0.0, tl.f32)), xor=0)
        for value in values:
            total = b.op("fma", total, 2.0, b.cast(value, tl.f32))
        b.do("vec.write", out, 0, total)

    out, values = np.zeros(1, np.float32), {name: at % 3 for at, name in enumerate(names)}
    package = run(template, body, {"out": out, **values}, name="größe")
    assert out[0] == sum(value << at for at, value in enumerate(reversed(values.values())))
    assert "codegen/htp_gr_uf6__udf_e_1.ptx" in files_of(package)


@both_templates
def test_memory_may_be_read_as_another_type_than_was_written(template):
    def body(b, thread, x, offset):
        b.do("vec.write", x, 0, 1.0)
        b.do("vec.write", b.op("vec.retype", x, dtype=tl.u32), offset, 0x40000000)
        own = b.op("simt.registers", count=4, dtype=tl.f32)
        with unrolled(b, 4) as at:
            b.do("vec.write", own, at, b.op("vec.read", x, 0))
        b.do("simt.copy", x, 4 + offset.index, own, 0, count=4)
        b.do("vec.write", x, 1, b.op("vec.read", x, 5))

    x = np.zeros(8, np.float32)
    run(template, body, {"x": x, "offset": 0}, threads=1)
    assert x.tolist() == [2, 2, 0, 0, 2, 2, 2, 2]


@both_templates
def test_an_instruction_that_the_assembler_refuses_is_reported(template, monkeypatch):
    broken = Handler(
        lambda code, op: code.ptx(Instruction("broken", "no.such.thing;", effect="memory")), lambda op: True
    )
    monkeypatch.setitem(HANDLERS.table, "simt.barrier", [broken])
    snapshot = program(lambda b, thread, x: b.do("simt.barrier"), {"x": np.zeros(1)}, name="broken")
    with pytest.raises(htp.Error, match="could not compile the kernel `htp_broken`") as raised:
        compiled(snapshot, template)
    assert raised.value.code == "cuda.compile-failed" and ".such" in str(raised.value)


def test_without_ptxas_the_island_leaves_the_ptx_to_the_driver(monkeypatch):
    monkeypatch.setattr(assembler, "find_ptxas", lambda: None)
    x = np.zeros(1)
    package = run("mlir", lambda b, thread, x: b.do("vec.write", x, 0, 7.0), {"x": x}, threads=1, name="bare")
    assert x[0] == 7 and [path for path in files_of(package) if "htp_bare" in path] == ["codegen/htp_bare.ptx"]


def test_without_mlir_only_its_template_is_refused(tmp_path):
    script = (
        "print(double.on('cuda:sm_80', simulate=True)(np.ones(8, np.float32)).sum()); "
        "htp.compile(double, 'cuda:sm_80', pipeline='mlir')"
    )
    printed = without_package("htp_mlir", script, tmp_path)
    assert printed.startswith("16.0\n") and "capability.unsupported" in printed and "`mlir.islands`" in printed
    assert "install the plugin `htp-mlir`" in printed


def test_without_nvrtc_the_error_says_what_to_install(tmp_path):
    printed = without_package("cuda", "htp.compile(double, 'cuda:sm_80')", tmp_path)
    assert "cuda.no-nvrtc" in printed and "pip install" in printed and "nvidia-cuda-nvrtc" in printed


def test_ctrl_c_still_ends_a_wait_after_a_compile():
    htp.compile(matmul, "cuda:sm_80", fresh=True)
    ours, theirs = os.pipe()
    rescue = threading.Timer(20, os.write, [theirs, b"late"])
    rescue.start()
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        os.read(ours, 4)
    assert rescue.is_alive()
    rescue.cancel()
