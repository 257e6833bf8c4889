"""`htp run`."""

import hashlib
import json
import os
import shlex
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from htp.cli import main

SOURCE = """
import htp_tile as tl

M, N = tl.dims("M N")
T = tl.dtype_var("T")

@tl.kernel
def scale(x: tl.Tensor[T, M, N], by: float = 2.0, negate: tl.Const[bool] = False) -> tl.Tensor[T, M, N]:
    y = tl.empty((M, N), T)
    for m in tl.parallel(M):
        y[m, :] = x[m, :] * (-by if negate else by)
    return y

@tl.kernel
def count(ids: tl.Tensor[tl.i32, N], counts: tl.Tensor[tl.i32, M]) -> int:
    print("counting")
    for n in tl.parallel(N):
        tl.atomic_add(counts, (ids[n],), 1)
    return N

@tl.kernel
def block(x: tl.Tensor[tl.f32, N], size: tl.Const[int]):
    assert size <= 16
    x[:size] = 0

@tl.kernel
def centre(x: tl.Tensor[tl.f32, N]):
    for n in tl.parallel(N):
        x[n] = x[n] - tl.mean(x[n])
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture
def htp(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder with `k.py` and `x.npy`, and gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("k.py").write_text(SOURCE)
    np.save("x.npy", X)

    def run(line):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        return stopped.value.code, *capsys.readouterr()

    return run


def test_a_package_runs_on_files_and_on_random_values(htp, target):
    assert htp(f"compile k.py:scale --target {target} --set T=f32 -o out")[0] == 0
    os.remove("k.py")
    status, printed, _ = htp("run out x.npy by=-3 -o y.npy")
    assert status == 0 and f"scale on {target}" in printed and "warm call" in printed
    assert np.array_equal(np.load("y.npy"), X * -3)
    status, printed, _ = htp("run out --random M=33,N=5 --check")
    assert status == 0 and "largest error 0" in printed and "check passed" in printed


def test_arguments_bind_dtypes_and_constants(htp):
    assert htp("run k.py:scale --target numpy x=x.npy 0.5 negate=true -o y")[0] == 0
    assert np.array_equal(np.load("y"), X * -0.5)


def test_written_parameters_start_afresh_in_every_run(htp, target):
    np.save("ids.npy", np.int32([0, 2, 2]))
    np.save("start.npy", np.int32([10, 10, 10]))
    status, printed, errors = htp(f"run k.py:count ids.npy start.npy --target {target} -o counts=c.npy --check --json")
    report = json.loads(printed)
    assert status == 0 and report["passed"] and errors == "counting\n"
    assert [(each["name"], each["error"]) for each in report["outputs"]] == [("result", 0), ("counts", 0)]
    assert np.load("c.npy").tolist() == [11, 10, 12]


def test_random_ints_are_usable_as_indices(htp):
    assert htp("run k.py:count --target numpy --random N=100,M=3 --check")[0] == 0


def test_a_negative_number_is_a_value_and_a_mistyped_option_is_not(htp):
    assert htp("run k.py:scale --target numpy x.npy -2.5 -o y.npy")[0] == 0
    assert np.array_equal(np.load("y.npy"), X * -2.5)
    status, _, errors = htp("run k.py:scale x.npy --chek")
    assert status == 2 and "--check" in errors


def test_check_tries_values_for_a_constant_with_no_default(htp):
    status, printed, _ = htp("check k.py:block")
    assert status == 0 and "block: ok (with size=16" in printed
    assert htp("check k.py:block --set size=32")[0] == 1


@pytest.mark.parametrize("length", [2, 3, 4, 50])
def test_a_result_that_depends_on_open_sizes_is_reported(htp, length):
    status, _, errors = htp(f"run k.py:centre --target numpy --random N={length} --check")
    assert status == 1 and "run.size-dependent" in errors


def test_a_wrong_result_fails_the_check(htp):
    htp("compile k.py:scale --target numpy --set T=f32,negate=true -o negated")
    htp("compile k.py:scale --target numpy --set T=f32 -o out")
    wrong, manifest = Path("negated/codegen/kernel.py").read_bytes(), Path("out/manifest.json")
    contents = json.loads(manifest.read_text())
    contents["artifacts"][0]["sha256"] = hashlib.sha256(wrong).hexdigest()
    Path("out", contents["artifacts"][0]["path"]).write_bytes(wrong)
    manifest.write_text(json.dumps(contents))
    status, printed, errors = htp("run out x.npy --check")
    assert status == 1 and "largest error 20" in printed and "`result[1, 2]` is -10.0, not 10.0" in errors
    assert htp("run out x.npy --tolerance 2")[0] == 0


def test_a_snapshot_runs(htp):
    htp("compile k.py:scale --target numpy --set T=f32 -o out")
    assert htp("run out/ir/00-capture.py:scale --target numpy x.npy -o y.npy")[0] == 0
    assert np.array_equal(np.load("y.npy"), X * 2)


@pytest.mark.parametrize(
    "array, setting",
    [
        (np.asfortranarray(X), ""),
        (X.astype(">f8"), ""),
        (X[:0], ""),
        (X.astype(ml_dtypes.bfloat16), ""),
        (X.astype(ml_dtypes.float8_e5m2), ""),
        (X.astype(ml_dtypes.float8_e4m3fn), "--set T=f8e4m3"),
    ],
)
def test_files_as_people_save_them(htp, array, setting):
    np.save("saved.npy", array)
    assert htp(f"run k.py:scale --target numpy saved.npy -o y.npy --check {setting}")[0] == 0
    result = np.load("y.npy")
    assert np.array_equal(result.view(array.dtype) if result.dtype.kind == "V" else result, X[: len(array)] * 2)


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    "line, words",
    [
        ("nowhere/", "not a package"),
        ("k.py:scal x.npy", "did you mean `scale`?"),
        ("k.py:scale xx.npy", "did you mean `x.npy`?"),
        ("k.py:scale cut.npy", "cut short"),
        ("k.py:scale stub.npy", "header is damaged"),
        ("k.py:scale pickled.npy", "pickled"),
        ("k.py:scale many.npz", "archive"),
        ("k.py:scale k.py", "not a .npy file"),
        ("k.py:scale raw.npy", "--set T=f8e4m3"),
        ("k.py:scale x.npy --set T=f16", "`x` holds f32, but must hold f16"),
        ("k.py:scale x.npy by=fast", "must be a float"),
        ("k.py:scale x.npy bye=2", "did you mean `by`?"),
        ("k.py:scale x.npy 1 true 3", "no parameter left for `3`"),
        ("k.py:scale x.npy negate=maybe", "must be a bool"),
        ("k.py:scale x.npy -o second.npy", "no output left"),
        ("k.py:scale x.npy --simulate", "no simulator"),
        ("k.py:scale x.npy --random M=7", "`x` has M=2"),
        ("k.py:scale --random M=2,N=2", "--set T=f32"),
        ("k.py:centre", "--random N=64"),
        ("k.py:centre --random", "the dim `N`"),
        ("k.py:centre x.npy", "rank 2"),
        ("k.py:centre --random n=2", "did you mean `N`?"),
        ("k.py:centre --random N=-2", "can't be -2"),
        ("k.py:centre --random N=99999999999999999999", "no room"),
        ("k.py:count --random M=1,N=1 -o nowhere/c.npy", "folder does not exist"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(htp, line, words):
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-1])
    Path("stub.npy").write_bytes(Path("x.npy").read_bytes()[:20])
    np.save("pickled.npy", np.array([Trap()]))
    np.save("raw.npy", X.astype(ml_dtypes.float8_e4m3fn))
    np.savez("many.npz", X)
    before = set(os.listdir())
    status, printed, errors = htp(f"run -o y.npy --target numpy {line}")
    assert status == 1 and not printed and errors.count("error[") == 1
    assert words in errors
    assert set(os.listdir()) == before
