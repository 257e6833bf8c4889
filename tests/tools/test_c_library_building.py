"""`htp library` as a user meets it: the folder, CMake, C and C++ programs with no Python, and what it refuses."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import binding_kernels as kernels
import numpy as np
import pytest
from c_caller import Caller

import htp
import htp_csp as csp
import htp_graph as graph
import htp_tile as tl
import htp_tools
from htp.cli import load_program

EXAMPLE = Path(__file__).parents[2] / "examples" / "c"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]
N = tl.dims("N")
Vector = tl.Tensor[tl.f32, N]


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_example_builds_with_cmake_from_a_moved_folder(tmp_path):
    if not shutil.which("cmake"):
        pytest.skip("it needs CMake")
    spec, moved = f"{EXAMPLE / 'model.py'}:classify", tmp_path / "moved é here"
    package = htp.compile(load_program(spec), "cpu", tmp_path / "package")
    told = json.loads(run(sys.executable, "-m", "htp", "library", package.path, "-o", "made", "--json", cwd=tmp_path))
    assert Path(told["library"]).is_file() and Path(told["header"]).is_file() and told["function"] == "htp_classify_run"
    assert [each["shape"] for each in told["arguments"] + told["results"]] == [["N", 4], None, ["N", 3]]
    shutil.rmtree(package.path)
    (tmp_path / "made").rename(moved)
    run("cmake", "-S", EXAMPLE, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={moved}")
    run("cmake", "--build", tmp_path / "build")
    *rows, refusal = run(tmp_path / "build" / "main", env={}).splitlines()
    e = np.exp(np.array([[1, 0, 2, 0], [0, 3, 0, 1]]) @ (np.arange(12).reshape(4, 3) % 5 - 2) / 2)
    np.testing.assert_allclose(np.loadtxt(rows), e / e.sum(1, keepdims=True), atol=1e-4)
    assert refusal == "refused: axis 1 of `x` has length 3, but must have length 4"
    assert "libpython" not in run("ldd", tmp_path / "build" / "main")


def awkward(step):
    @tl.kernel
    def größe(register: Vector, new: float, errno: int, 量: bool, result: int, result_: int) -> Vector:
        return register[:] * new + (errno + result + result_ + step if 量 else 0)

    return größe


TWO = """\
#include <errno.h>
#include <stdio.h>
BEFORE
#include "htp_gru00f6u00dfe.h"
#include "htp_int.h"
AFTER
int main(void) {
    float data[] = {1, 2};
    int64_t shape[] = {2};
    DLTensor x = {data, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
    static DLTensor y;
    if (htp_gru00f6u00dfe_run(&x, 2, 1, true, 2, 3, &y) || htp_int_run(&y, 1, 0, true, 0, 0, &y)) return 1;
    printf("%g %d ", ((float *)y.data)[1], htp_int_run(NULL, 1, 0, true, 0, 0, &y) == HTP_ERROR_ARGUMENT);
    printf("%s|%s|%s", htp_int_message(), htp_gru00f6u00dfe_message(), htp_int_library()->name);
    htp_gru00f6u00dfe_free(&y);
    htp_gru00f6u00dfe_free(&x);
    return y.data != NULL || x.data != data;
}
"""


def test_two_libraries_with_awkward_names_in_c_and_cpp(tmp_path):
    both = [
        htp_tools.library(awkward(100), tmp_path / "a", target="cpu"),
        htp_tools.library(awkward(1000), tmp_path / "b", name="int", target="cpu"),
    ]
    flags = [flag for x in both for flag in (f"-I{x.header.parent}", x.library, f"-Wl,-rpath,{x.library.parent}")]
    torch = find_spec("torch")
    dlpack = f'#include "{Path(torch.origin).parent / "include/ATen/dlpack.h"}"' if torch else ""
    for compiler, file, before, after in [("cc -std=c99", "a.c", "", dlpack), ("c++ -std=c++17", "a.cpp", dlpack, "")]:
        (tmp_path / file).write_text(TWO.replace("BEFORE", before).replace("AFTER", after))
        run(*compiler.split(), *STRICT, file, *flags, "-o", "main", cwd=tmp_path)
        assert run(tmp_path / "main") == "1110 1 `register` is NULL||größe"


def test_only_an_earlier_library_is_replaced(tmp_path):
    package, out = htp.compile(kernels.copy, "cpu"), tmp_path / "out"
    out.mkdir()
    (out / "mine").write_text("kept")
    for occupied in (out, out / "mine"):
        with pytest.raises(htp.Error, match=r"output\.occupied"):
            htp_tools.library(package, occupied)
    (out / "mine").rename(tmp_path / "mine")
    first = htp_tools.library(package, out)
    (tmp_path / "mine").rename(out / "mine")
    second = htp_tools.library(package, out, name="other")
    assert second.library.is_file() and not first.library.exists() and not first.cmake.exists()
    assert (out / "mine").read_text() == "kept"
    second.header.write_text("edited")
    with pytest.raises(htp.Error, match=r"output\.occupied"):
        htp_tools.library(package, out, name="other")
    assert second.header.read_text() == "edited"


@csp.process(host=True)
def listen(items: csp.In[int]):
    list(items)


@csp.process
def speak(items: csp.Out[int]):
    items.put(1)


@csp.pipeline
def hosted():
    items = csp.channel(int)
    speak(items)
    listen(items)


@graph.function
def far(x: Vector):
    with graph.segment("far", device=1):
        return x + 1


def test_with_no_backend_that_makes_libraries(tmp_path):
    package = htp.compile(kernels.copy, "numpy", registry=htp.Registry(disabled=["cpu", "cuda"]))
    with pytest.raises(htp.Error, match="install a backend that makes libraries"):
        htp_tools.library(package, tmp_path / "out")


@pytest.mark.parametrize(
    ("program", "options", "compiler", "why"),
    [
        (kernels.copy, {"target": "numpy"}, "", r"c\.unsupported.*binding is `numpy`"),
        (kernels.copy, {"target": "cpu:apple-m1"}, "", r"c\.unsupported.*apple"),
        (hosted, {"target": "cpu"}, "", r"c\.unsupported.*need Python"),
        (far, {"target": "cuda:sm_80"}, "", r"c\.unsupported.*2 devices"),
        (kernels.copy, {"name": "a-b"}, "", r"c\.bad-name"),
        (kernels.copy, {"name": "v1"}, "", r"c\.bad-name"),
        (kernels.copy, {"target": "cpu"}, "no-such-compiler", r"c\.no-compiler"),
        (kernels.copy, {"target": "cpu"}, "cc --no-such-flag", r"c\.build-failed"),
    ],
)
def test_refusals_leave_nothing(tmp_path, monkeypatch, program, options, compiler, why):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(htp.Error, match=why):
        htp_tools.library(program, tmp_path / "out", **options)
    assert os.listdir(tmp_path) == []


def test_an_outsiders_binding_makes_a_library(tmp_path):
    def write(package, sources):
        name, inner = sources.fresh("twice"), sources.launcher(htp.compile(kernels.copy, "cpu"))
        copy_back = "(int64_t[]){words[0], words[3], words[4], words[1], -words[2]}"
        sources.add(f"static int {name}(call_t *call, const int64_t *words) {{")
        sources.add(f"TRY({inner}(call, words)); return {inner}(call, {copy_back}); }}")
        return name

    class Plugin:
        @htp.hookimpl
        def htp_extensions(self):
            return [htp.Extension("c-library", "numpy", write)]

    registry = htp.Registry(extra={"outsider": Plugin()})
    package = htp.compile(kernels.copy, "numpy", registry=registry)
    x, y = np.arange(5, dtype=np.float32), np.zeros(3, np.float32)
    Caller(htp_tools.library(package, tmp_path / "out"))(x[2:], y)
    assert x.tolist() == [4, 3, 2, 3, 4]
