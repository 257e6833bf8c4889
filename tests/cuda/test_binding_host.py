"""Host arrays through the simulator, which is the binding over the strict driver."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import binding_kernels as kernels
import numpy as np
import pytest
from catching import failure

import htp
import htp_cuda
import htp_layout as lay
from htp_cuda.runtime import records
from htp_cuda.simulator.card import Card
from htp_tile.snapshot import Snapshot

ROOT = Path(__file__).parents[2]
X = np.arange(6 * 40, dtype=np.float32).reshape(6, 40)


def simulated(kernel, target="cuda:sm_80"):
    return kernel.on(target, simulate=True)


@pytest.mark.parametrize("x", [X, X.T, X[::-2, 1::3], np.broadcast_to(X[0], (3, 40)), X[:1], X[:0], X.astype(">f4")])
def test_any_strides(x):
    assert np.array_equal(simulated(kernels.scale)(x, factor=3), x * 3)


def test_only_the_elements_of_a_strided_output_are_written(monkeypatch):
    memory, read = np.zeros(30, np.float32), Card.read

    def meanwhile(*args):
        memory[1::3] = 7  # as another thread may
        return read(*args)

    monkeypatch.setattr(Card, "read", meanwhile)
    simulated(kernels.copy)(X[0, :10], memory[::3][::-1])
    assert memory.reshape(10, 3).tolist() == [[9 - at, 7, 0] for at in range(10)]


def test_an_input_that_overlaps_an_output_is_read_as_it_was():
    x = X[0].copy()
    simulated(kernels.copy)(x[:-1], x[1:])
    assert x.tolist() == [0, *range(39)]


def test_few_elements_of_a_vast_array_take_little_memory(monkeypatch, tmp_path):
    sizes, allocate = [], Card.allocate
    monkeypatch.setattr(Card, "allocate", lambda card, size: sizes.append(size) or allocate(card, size))
    vast = np.memmap(tmp_path / "sparse", np.float32, "w+", shape=2**31)[:: 2**28]
    simulated(kernels.copy)(X[0, :8], vast)
    assert vast.tolist() == list(range(8))
    assert simulated(kernels.pick)(np.broadcast_to(np.float32(5), 2**36), np.array([2**35])).tolist() == [5]
    assert max(sizes) <= 64


def test_a_failed_check_is_the_cpus_error_and_leaves_the_gpu_usable():
    call, ids = simulated(kernels.pick), np.array([1, 40, 2])
    assert str(failure(call, X[0], ids)) == str(failure(kernels.pick.on("cpu"), X[0], ids))
    assert call(X[0], ids[::2]).tolist() == [1, 2]


def test_of_many_failures_one_is_reported_whole():
    error = failure(simulated(kernels.pick), X[0], np.arange(100, 700))
    assert str(error) in {str(failure(kernels.pick.on("cpu"), X[0], np.array([each]))) for each in range(100, 700)}


@pytest.mark.parametrize("size", [513, 700])  # the thread that fails is its block's first, or another
def test_blocks_meet_and_a_failure_releases_those_that_wait(size):
    call = simulated(kernels.rotate)
    x = np.arange(size, dtype=np.float32)
    for steps in ([5], [1 - size, 5, 1 - size]):
        assert failure(call, x.copy(), np.array(steps)).code == "run.index-out-of-range"
    call(x, np.full(3, 1 - size))
    assert np.array_equal(x, np.roll(np.arange(size), -3))


def test_the_last_snapshot_checks_prints_and_meets_on_the_reference(capsys):
    def last_snapshot(kernel):
        package = htp.compile(kernel, "cuda:sm_80")
        path = max(each["path"] for each in package.manifest["artifacts"] if each["path"].endswith(".py"))
        assert "nv.context" in (text := package.read(path).decode())
        return htp.compile(Snapshot(path, text), "numpy")

    rotate, x = last_snapshot(kernels.rotate), np.arange(300, dtype=np.float32)
    rotate(x, np.array([-299]))
    assert np.array_equal(x, np.roll(np.arange(300), -1))
    assert failure(rotate, x, np.array([1])).code == "run.index-out-of-range"
    last_snapshot(kernels.show)(X[:1, :2], False)
    assert capsys.readouterr().out == f"x is|{X[:1, :2].T}|False|0\n"


def test_packed_tensors_and_meshes():
    examples = {name: runpy.run_path(ROOT / "examples" / f"{name}.py") for name in ("packed_matmul", "tensor_parallel")}
    x, w = X[:4, :16] % 3, (np.arange(16 * 16).reshape(16, 16) % 7 - 3).astype(np.int8)
    int4_matmul, mlp = examples["packed_matmul"]["int4_matmul"], examples["tensor_parallel"]["mlp"]
    assert np.array_equal(simulated(int4_matmul)(x, lay.relayout(w, lay.Bits(4)), np.ones(16, np.float32)), x @ w)
    assert np.array_equal(simulated(mlp)(x, *[w.astype(np.float32)] * 2), np.maximum(x @ w, 0) @ w)


def test_prints_are_the_cpus(capsys):
    kernels.show.on("cpu")(X[:2, 1:4], True)
    expected = capsys.readouterr().out
    for _ in range(2):
        simulated(kernels.show)(X[:2, 1:4], True)
        assert capsys.readouterr().out == expected


def test_prints_that_find_no_room_are_owned_up_to(capsys, monkeypatch):
    monkeypatch.setattr(records, "PRINT_BYTES", 64)
    simulated(kernels.show.specialize())(X, True)
    assert "prints were lost" in capsys.readouterr().err


@pytest.mark.parametrize(("target", "copy"), [("cuda:sm_80", "cp.async"), ("cuda:sm_90a", "cp.async.bulk.tensor")])
def test_asynchronous_copies_are_counted_and_may_land_early_or_late(target, copy):
    a, b = (X[:, :32] % 5).astype(np.float16), np.eye(32, dtype=np.float16)
    for rows in (
        a,
        np.lib.stride_tricks.as_strided(a, (1, 32), (2, 2)),
    ):  # no tensor map could have the second's stride
        with htp_cuda.counting() as counts, htp_cuda.landing("both"):
            assert np.array_equal(simulated(kernels.product, target)(rows, b), rows)
        assert any(name.startswith(copy) for name in counts.instructions) and counts.sectors


def test_a_result_that_depends_on_the_landing_is_an_error(monkeypatch):
    from htp_cuda.emulator import Device

    def launch(device, *args, real=Device.launch):
        counts = real(device, *args)
        device.memory.regions[-1].data[-1] = device.copies == "early"
        return counts

    monkeypatch.setattr(Device, "launch", launch)
    with htp_cuda.landing("both"):
        error = failure(simulated(kernels.product.specialize()), *[np.eye(16, dtype=np.float16)] * 2)
    assert error.code == "cuda.landing-differs"


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda plan: plan.update(abi=99), "package.too-new"),
        (lambda plan: plan["parameters"][-1].update(shape=["__import__('os')"]), "package.damaged"),
        (lambda plan: plan["steps"].append({"op": "system"}), "package.damaged"),
    ],
)
def test_a_launch_plan_is_checked(change, code, monkeypatch):
    package = htp.compile(kernels.copy, "cuda:sm_80")
    change(plan := json.loads(package.read("codegen/launch.json")))
    monkeypatch.setitem(package._files, "codegen/launch.json", json.dumps(plan).encode())
    assert failure(package.simulate, X[0], X[1].copy()).code == code


def test_running_a_package_imports_no_compiler(tmp_path):
    htp.compile(kernels.copy, "cuda:sm_80", tmp_path / "out")
    script = f"""
import sys, htp, htp_cuda.runtime.entry
package = htp.load({str(tmp_path / "out")!r})
try:
    package.function()
except htp.Error as error:
    assert error.code == "cuda.no-driver"
heavy = ("htp_passes.", "htp_mlir.", "mlir", "htp_tile.normal", "htp_cuda.emulator", "cuda.bindings.nvrtc")
assert not [name for name in sys.modules if name.startswith(heavy) and not name.endswith(".plugin")]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_benchmark_runs_from_a_bare_checkout(tmp_path):
    pytest.importorskip("torch")
    script = """
import importlib.metadata as metadata, runpy, sys
class Absent:
    def find_spec(self, name, *_):
        if name in ("typeguard", "platformdirs", "mlir"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent())
sys.modules.update(importlib_metadata=None, tomli=None)
found = metadata.distributions
metadata.distributions = lambda: (each for each in found() if each.version != "0.1.0+src" or "checkout" in each.name)
sys.path.insert(0, "benchmarks")
sys.argv[1:] = ["--simulate"]
runpy.run_path("benchmarks/cuda.py", run_name="__main__")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("| HTP |") == 9, done.stdout + done.stderr
