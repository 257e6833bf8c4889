"""Building and running, from Python and from a package's own Makefile and host.cpp, with mock tools and a fake XRT."""

import ctypes
import itertools
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from catching import failure
from host_packages import SMALL, X, files_of, package_of, plan

import htp
import htp_tile as tl
from htp_aie import host
from htp_aie.host import npu

FAKES = Path(__file__).with_name("fake_xrt")
LAUNCHES = ["first", "second", "third", "fourth", "fifth", "first"]  # more than there are contexts
AWKWARD = 'a"b\\\n$(error no)*/??/é\\'


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    home = tmp_path_factory.mktemp("mock tools")
    for path in ("mlir_aie/bin/aiecc", "llvm-aie/bin/clang++", "mlir_aie/include/aie_api/aie.hpp"):
        (file := home / path).parent.mkdir(parents=True)
        command = f'MOCK_TOOLS="{home}" exec "{sys.executable}" -I -S "{FAKES}/tools.py" {file.name} "$@"'
        file.write_text(f"#!/bin/sh\n{command}\n")
        file.chmod(0o755)
    return home


@pytest.fixture
def tools(installed, monkeypatch):
    monkeypatch.setenv("PATH", str(installed / "mlir_aie/bin"), prepend=":")
    monkeypatch.setenv("PEANO_INSTALL_DIR", str(installed / "llvm-aie"))
    for name in ("MLIR_AIE_INSTALL_DIR", "HTP_AIE_DEVICE"):
        monkeypatch.delenv(name, raising=False)
    (installed / "calls").write_text("")
    return installed


@pytest.fixture
def xrt(tools, monkeypatch):
    fake = ModuleType("pyxrt")
    exec(compile((FAKES / "pyxrt.py").read_text(), FAKES / "pyxrt.py", "exec"), vars(fake))
    monkeypatch.setitem(sys.modules, "pyxrt", fake)
    monkeypatch.setattr(npu, "_devices", {})
    monkeypatch.setattr(npu, "_contexts", {})
    return fake


def on_device(launch=None):
    return host.entry(package_of(files_of(launch or plan())), simulate=False)


def test_launches_run_in_order_on_the_same_buffers(xrt):
    call, small = on_device(plan(launches=LAUNCHES)), SMALL.copy()
    for step in (1, 2):
        assert (call(X, step, small) == X + step).all()
    assert (small == SMALL + 12).all() and xrt.launched == LAUNCHES * 2


def test_a_failed_check_stops_the_launches(xrt):
    error = failure(on_device(plan(launches=LAUNCHES)), X, -2, SMALL.copy())
    assert error.message == "the {step} is -2" and xrt.launched == ["first"]


def test_a_run_that_does_not_complete_gives_no_results(xrt):
    call, small, xrt.times_out = on_device(), SMALL.copy(), True
    error = failure(call, X, 1, small)
    assert error.code == "aie.incomplete" and "TIMEOUT" in error.message and (small == SMALL).all()
    xrt.times_out = False
    assert (call(X, 1, small) == X + 1).all()


def test_a_missing_or_different_device_is_an_error(xrt, monkeypatch):
    call = on_device(plan("npu2"))
    assert "npu2" in failure(call, X, 1, SMALL.copy()).hint
    xrt.architecture = "npu2"
    assert (call(X, 1, SMALL.copy()) == X + 1).all()
    monkeypatch.setenv("HTP_AIE_DEVICE", "1")
    assert failure(call, X, 1, SMALL.copy()).code == "aie.no-device"


@pytest.mark.parametrize("module", [None, ModuleType("pyxrt")], ids=["absent", "old"])
def test_running_needs_pyxrt(tools, monkeypatch, module):
    monkeypatch.setitem(sys.modules, "pyxrt", module)
    error = failure(on_device)
    assert error.code == "aie.no-runtime" and "simulate" in error.hint


def test_building_says_which_tools_are_missing_and_finds_wheels(tools, monkeypatch):
    package = package_of(files_of(plan()))
    host.build(package)
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("PEANO_INSTALL_DIR")
    monkeypatch.setattr(sys, "path", [])
    error = failure(host.build, package)
    assert error.code == "aie.no-toolchain" and len(error.notes) == 3
    assert "1.4.2" in error.hint and "simulate" in error.hint
    monkeypatch.setenv("MLIR_AIE_INSTALL_DIR", str(tools / "mlir_aie"))
    assert ["Peano" in note for note in failure(host.build, package).notes] == [True]
    monkeypatch.delenv("MLIR_AIE_INSTALL_DIR")
    sys.path.append(str(tools))
    host.build(package)


def test_builds_are_kept_and_made_again_if_damaged_or_evicted(xrt, tools, tmp_path, monkeypatch):
    monkeypatch.setenv("HTP_CACHE_DIR", str(tmp_path))
    host.build(package_of(files_of(plan())))
    on_device()
    assert (tools / "calls").read_text().split() == ["clang++", "aiecc"]
    next(tmp_path.glob("builds/*/first.insts")).write_text("torn")
    assert (on_device()(X, 1, SMALL.copy()) == X + 1).all()
    call = on_device()
    npu._contexts.clear()
    shutil.rmtree(tmp_path / "builds")
    assert (call(X, 1, SMALL.copy()) == X + 1).all()


@pytest.mark.parametrize(
    ("path", "added", "words"),
    [
        ("kernels/first.cc", "nonsense", "nonsense"),
        ("aie.mlir", "// unroutable", "no route"),
        ("aie.mlir", "// no instructions", "first.insts"),
    ],
)
def test_a_tools_failure_is_shown(tools, path, added, words):
    files = files_of(plan())
    files[f"codegen/{path}"] += added
    error = failure(host.build, package_of(files))
    assert error.code == "aie.build-failed" and words in error.notes[0]


@pytest.mark.parametrize("mistake", ["unregistered", "group", "unsent", "unwaited", "unchecked", None])
def test_the_fake_refuses_mistakes(xrt, mistake):
    [image] = npu.Npu(npu.Program(package_of(files_of(plan()))))._images.values()
    to_device, from_device = xrt.xclBOSyncDirection
    xrt.times_out = mistake == "unchecked"

    def host_program():
        device, xclbin = xrt.device(0), xrt.xclbin(image.xclbin)
        if mistake != "unregistered":
            device.register_xclbin(xclbin)
        kernel = xrt.kernel(xrt.hw_context(device, xclbin.get_uuid()), "MLIR_AIE_0")
        words = xrt.bo(device, 64, xrt.bo.cacheable, kernel.group_id(1))
        words.write(image.instructions.read_bytes(), 0)
        buffers = [xrt.bo(device, 256, xrt.bo.host_only, kernel.group_id(at + (mistake == "group"))) for at in (3, 4)]
        for each in [words, *buffers[mistake == "unsent" :]]:
            each.sync(to_device)
        run = kernel(3, words, 16, *buffers)
        if mistake != "unwaited":
            run.wait()
        buffers[1].sync(from_device)

    if mistake:
        pytest.raises(xrt.Misuse, host_program)
    else:
        host_program()


def written(files, folder):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder / "codegen"


def make(folder, *arguments):
    return subprocess.run(["make", *arguments], cwd=folder, capture_output=True, text=True)


def test_the_makefile_builds_each_device_once(tools, tmp_path, monkeypatch):
    folder = written(files_of(plan("npu2", ["first", "second", "first"]), AWKWARD), tmp_path / "a package")
    for _ in range(2):
        assert (done := make(folder, "-j2", "images")).returncode == 0, done.stderr
    assert sorted((tools / "calls").read_text().split()) == ["aiecc", "aiecc", "clang++", "clang++"]
    assert "-lxrt_coreutil" in make(folder, "-n").stdout
    monkeypatch.delenv("PEANO_INSTALL_DIR")
    assert "set PEANO_INSTALL_DIR" in make(folder, "-B", "images").stderr


def loaded_with_fake(folder, xrt):
    """host.cpp's `main`, in this process, and a list that gains what the fake refuses."""
    flags = ["-std=c++17", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{FAKES}"]
    subprocess.run(["g++", *flags, "host.cpp", "-o", "host.so"], cwd=folder, check=True)
    library, kept, numbers, refused = ctypes.CDLL(str(folder / "host.so")), {}, itertools.count(), []

    def keep(made):
        kept[number := next(numbers)] = made
        return number

    @ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_char_p)
    def evaluate(expression):
        try:
            return eval(expression, {**vars(xrt), "kept": kept, "keep": keep, "drop": kept.__delitem__}) or 0
        except Exception as cause:
            refused.append(cause)
            return -1

    def main(*words):
        ctypes.c_void_p.in_dll(library, "fake_xrt_evaluate").value = ctypes.cast(evaluate, ctypes.c_void_p).value
        given = [b"host", *(bytes(folder / each) for each in words)]
        return library.main(len(given), (ctypes.c_char_p * len(given))(*given))

    return main, refused


def test_host_cpp_runs_what_the_makefile_built(xrt, tmp_path, capfd):
    launch = plan(launches=LAUNCHES)
    launch["tensors"][0]["name"] = AWKWARD
    launch["sites"]["7"] |= {"message": AWKWARD + " {{is}} {0}", "where": {"file": "user.py", "line": 9}}
    folder = written(files_of(launch, AWKWARD), tmp_path)
    assert make(folder, "images").returncode == 0
    main, refused = loaded_with_fake(folder, xrt)
    for name, array in {"x": X, "up": np.int64(4), "down": np.int64(-4), "small": SMALL}.items():
        array.tofile(folder / name)

    assert main("build", "x", "up", "small", "small.out", "y") == 0, refused
    assert (np.fromfile(folder / "y", np.int32) == X.ravel() + 4).all()
    assert (np.fromfile(folder / "small.out", np.int8) == SMALL + 6).all() and xrt.launched == LAUNCHES

    assert main("build") == 2 and f"input {AWKWARD}: i32[3][5]" in capfd.readouterr().err
    assert main("build", "small", "up", "small", "none", "none") == 1 and "60 bytes" in capfd.readouterr().err
    assert main("build", "x", "down", "small", "none", "none") == 1
    assert f"user.py:9: {AWKWARD} {{is}} -4" in capfd.readouterr().err
    xrt.times_out = True
    assert main("build", "x", "up", "small", "none", "none") == 1 and "state 8" in capfd.readouterr().err
    assert not (folder / "none").exists() and not refused


def test_a_compiled_package_runs_without_python(xrt, tmp_path):
    @tl.kernel
    def scale(x: tl.Tensor[tl.f32, 9, 70], by: float):
        return x[:, :] * by

    folder = htp.compile(scale, "aie", tmp_path / "package").path / "codegen"
    assert make(folder, "images").returncode == 0
    main, refused = loaded_with_fake(folder, xrt)
    (x := np.arange(630, dtype=np.float32)).tofile(folder / "x")
    np.float64(3).tofile(folder / "by")
    assert main("build", "x", "by", "y") == 0, refused
    assert np.array_equal(np.fromfile(folder / "y", np.float32), 3 * x)
