"""The emitted orchestration, run on the stand-in for the runtime in many orders."""

import json
import re
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from catching import failure
from handwritten import affine, build, orchestration

import htp_pto.orchestration
import htp_tile as tl
from htp_pto.runtime import counting, seeded
from htp_tile.contracts import find_intrinsic

N, M = tl.dims("N M")
Row = tl.Tensor[tl.f32, N]
X = np.arange(200, dtype=np.float32)
SEEDS = range(12)
PUT = ("y: Tensor[f32, n], n: size, at: i64, a: f32", "data<uint32_t>(args, 0)[args[2]] = args[3];")


@tl.kernel
def one(x: Row) -> Row:
    return x[:]


@tl.kernel
def two(x: Row) -> tuple[Row, Row]:
    return x[:], x[:]


@tl.kernel
def stepped(x: Row, count: int) -> Row:
    return x[:]


def in_each_order(package, *args):
    for seed in SEEDS:
        with seeded(seed):
            yield package.simulate(*args)


def directions(package):
    return [each["directions"] for each in json.loads(package.read("codegen/launch.json"))["kernels"]]


def without(monkeypatch, pattern, replacement=""):
    """Plants a fault in what is printed."""
    real = htp_pto.orchestration.print_entry
    monkeypatch.setattr(htp_pto.orchestration, "print_entry", lambda each: re.sub(pattern, replacement, real(each)))


REUSED = f"""
y = op.empty((N,), dtype=f32)
z = op.empty((N,), dtype=f32)
t = op.empty((N,), dtype=f32)
{affine("x", "t", "N", a=2.0, blocks=3)}
{affine("t", "y", "N", b=1.0, blocks=2)}
{affine("x", "t", "N", a=3.0)}
{affine("t", "z", "N")}
return (y, z)
"""


def test_the_package_is_what_the_runtimes_loaders_take(tmp_path, monkeypatch):
    package = build(two, REUSED, tmp_path / "p")
    names = SimpleNamespace(ArgDirection=SimpleNamespace(IN="in", OUT="out", INOUT="inout"))
    monkeypatch.setitem(sys.modules, "simpler", names)
    monkeypatch.setitem(sys.modules, "simpler.task_interface", names)
    config = runpy.run_path(str(package.path / "codegen/kernel_config.py"))
    assert config["RUNTIME_CONFIG"] == {"runtime": "tensormap_and_ringbuffer", "aicpu_thread_num": 0}
    assert config["ORCHESTRATION"] == {
        "source": str(package.path / "codegen/orchestration/two.cpp"),
        "function_name": "aicpu_orchestration_entry",
        "signature": ["in", "out", "out", "inout"],
    }
    assert [each["func_id"] for each in config["KERNELS"]] == [0, 1, 2, 3]
    assert config["KERNELS"][1] == {
        "func_id": 1,
        "name": "affine",
        "source": str(package.path / "codegen/kernels/aiv/affine.cpp"),
        "core_type": "aiv",
        "signature": ["in", "out"],
    }
    assert package.manifest["entrypoints"][0]["runtime"]["revision"] == "6ebaf771"


def test_a_writer_waits_for_earlier_readers_and_writers(tmp_path):
    package = build(two, REUSED, tmp_path / "p")
    assert directions(package) == [["in", "out"], ["in", "out"], ["in", "inout"], ["in", "out"]]
    assert orchestration(package).count("task.after(") == 1
    for y, z in in_each_order(package, X):
        assert (y == 2 * X + 1).all() and (z == 3 * X).all()


def test_some_order_exposes_a_missing_edge_and_its_seed_repeats_it(tmp_path, monkeypatch):
    without(monkeypatch, r"task\.after\(.*")
    package = build(two, REUSED, tmp_path / "p")
    right = [(y == 2 * X + 1).all() for y, _ in in_each_order(package, X)]
    assert any(right) and not all(right)
    assert right == [(y == 2 * X + 1).all() for y, _ in in_each_order(package, X)]


OVERWRITTEN = f"""
y = op.empty((N,), dtype=f32)
{affine("x", "y", "N")}
part = op.slice(y, ((0, min(N, 10), 1),))
source = op.slice(x, ((0, min(N, 10), 1),))
{affine("source", "part", "min(N, 10)", a=-1.0)}
return (y,)
"""


@pytest.mark.parametrize("is_planted", [False, True])
def test_a_partly_overwritten_tensor_is_not_a_pure_output(tmp_path, monkeypatch, is_planted):
    if is_planted:
        without(monkeypatch, r"task\.inout", "task.out")
    package, want = build(one, OVERWRITTEN, tmp_path / "p"), np.where(X < 10, -X, X)
    assert all((y == want).all() for y in in_each_order(package, X)) != is_planted


def test_more_readers_than_are_remembered_and_an_edge_across_iterations(tmp_path):
    host = f"""
    y = op.empty((N,), dtype=f32)
    t = op.empty((N,), dtype=f32)
    {affine("x", "y", "N")}
    for step in normal.ints(0, count):
        {affine("y", "t", "N", b=1.0)}
        for i in normal.ints(0, N, independent=True):
            source = op.slice(t, ((i, 1, 1),))
            part = op.slice(y, ((i, 1, 1),))
            {affine("source", "part", 1, a=2.0)}
        {affine("x", "t", "N", a=0.0)}
    return (y,)
    """
    package = build(stepped, host, tmp_path / "p")
    assert all((y == 8 * X + 14).all() for y in in_each_order(package, X, 3))
    assert (package.simulate(X, 0) == X).all()


@pytest.mark.parametrize("hint, direction", [("", "inout"), (", independent=True", "out")])
def test_tasks_on_separate_regions_are_all_ready_at_once(tmp_path, hint, direction):
    host = f"""
    y = op.empty((N,), dtype=f32)
    for i, n in normal.spans(0, N, 30{hint}):
        source = op.slice(x, ((i, n, 1),))
        part = op.slice(y, ((i, n, 1),))
        {affine("source", "part", "n", a=2.0, blocks=2)}
    return (y,)
    """
    package = build(one, host, tmp_path / "p")
    with counting() as counts:
        assert (package.simulate(X) == 2 * X).all()
    assert (counts.tasks, counts.vector_blocks, counts.cube_blocks, counts.widest) == (7, 14, 0, 14)
    assert directions(package) == [["in", direction]]


LOOPED = f"""
y = op.empty((N,), dtype=f32)
{affine("x", "y", "N")}
for step in normal.ints(0, count):
    t = op.empty((N,), dtype=f32)
    {affine("y", "t", "N", b=1.0)}
    {affine("t", "y", "N")}
for again in normal.ints(0, count):
    {affine("y", "y", "N", b=1.0)}
return (y,)
"""


@pytest.mark.parametrize("variable, size", [("PTO2_RING_HEAP", 4096), ("PTO2_RING_TASK_WINDOW", "16,8,4,4")])
def test_scopes_let_a_long_loop_run_in_small_rings(tmp_path, monkeypatch, variable, size):
    monkeypatch.setenv(variable, str(size))
    assert (build(stepped, LOOPED, tmp_path / "p").simulate(X, 100) == X + 200).all()
    without(monkeypatch, r"HTP_SCOPE\(\);")
    error = failure(build(stepped, LOOPED, tmp_path / "q").simulate, X, 100)
    assert error.code == "pto.runtime-limit" and variable in error.hint


def test_a_call_with_no_work_still_has_the_task_that_the_runtime_needs(tmp_path, monkeypatch):
    host = f"y = op.empty((N,), dtype=f32)\n{affine('x', 'y', 'N', blocks='min(N, 1)')}\nreturn (y,)"
    assert build(one, host, tmp_path / "p").simulate(X[:0]).size == 0
    without(monkeypatch, r'#include "htp_tasks.hpp"', "\\g<0>\n#define rt_submit_dummy_task(args)")
    assert "has no task" in failure(build(one, host, tmp_path / "q").simulate, X[:0]).message


def test_the_host_steers_by_what_tasks_wrote(tmp_path):
    host = f"""
    y = op.empty((N,), dtype=f32)
    left = op.empty((), dtype=i32)
    {affine("x", "y", "N")}
    turns = op.variable((), dtype=i64)
    op.set(turns, 0)
    while True:
        turn = op.get(turns)
        op.set(turns, turn + 1)
        task.submit(subtract, (left, count, turn), 1, core='aiv', directions=('out',))
        rest = task.read(left, ())
        is_even = op.eq(turn % 2, 0)
        if is_even:
            {affine("y", "y", "N", a=2.0)}
        else:
            {affine("y", "y", "N", b=1.0)}
        is_done = op.lt(rest, 0)
        if is_done:
            break
    return (y,)
    """
    subtract = ("y: Tensor[i32], a: i64, b: i64", "*data<int32_t>(args, 0) = args[1] - args[2];")
    package = build(stepped, host, tmp_path / "p", subtract=subtract)
    assert all((y == 4 * X + 3).all() for y in in_each_order(package, X, 2))
    assert (package.simulate(X, -5) == 2 * X).all()


def test_failed_checks_of_the_host_and_of_a_kernel(tmp_path):
    host = f"""
    y = op.empty((N,), dtype=f32)
    task.submit(watcher, (y, N, count), 1, core='aiv', directions=('out',), watches=True)
    {affine("x", "y", "N")}
    is_small = op.lt(count, 5)
    op.check(is_small, count, code='run.raised', message='host saw {{}}')
    t = op.empty((count * -1000000000,), dtype=f32)
    return (y,)
    """
    watcher = (
        "y: Tensor[f32, n], n: size, count: i64",
        "if (args[3] > 9) data<int64_t>(args, 1)[0] = 1, data<int64_t>(args, 1)[1] = args[3];",
        "op.check(True, count, code='run.raised', message='kernel saw {}')",
    )
    package = build(stepped, host, tmp_path / "p", watcher=watcher)
    assert (package.simulate(X, 0) == X).all()
    error = failure(package.simulate, X, 7)
    assert (error.code, error.message, error.where.line) == ("run.raised", "host saw 7", 6)
    assert failure(package.simulate, X, 12).message == "kernel saw 12"
    error = failure(package.simulate, X, -5)
    assert (error.code, error.where.line) == ("run.out-of-memory", 7)


def test_a_region_keeps_the_strides_of_its_tensor(tmp_path):
    @tl.kernel
    def corner(x: tl.Tensor[tl.f32, N, M]):
        x[:, :] = 0

    host = """
    outer = op.slice(x, ((1, N - 1, 1), (1, M - 1, 1)))
    inner = op.slice(outer, ((0, N - 1, 1), (1, M - 2, 1)))
    task.submit(negate_aic, (inner, N - 1, M - 2), N - 1, core='aic', directions=('inout',))
    """
    body = """
    float* row = data<float>(args, 0) + get_block_idx(args) * ((ChipTensor*)args[0])->strides[0];
    for (int at = 0; at < args[2]; ++at) row[at] = -row[at];
    """
    package = build(corner, host, tmp_path / "p", negate_aic=("x: Tensor[f32, n, m], n: size, m: size", body))
    x, want = X.reshape(10, 20).copy(), X.reshape(10, 20).copy()
    want[1:, 2:] *= -1
    with counting() as counts:
        package.simulate(x)
        package.simulate(x[:1])  # no blocks, so no task
    assert (x == want).all() and (counts.tasks, counts.cube_blocks) == (1, 9)


def test_the_hosts_arithmetic_is_the_references(tmp_path):
    @tl.kernel
    def maths(x: Row, a: float, b: float, i: int) -> Row:
        return x[:]

    unary = ["erf", "exp", "expm1", "log1p", "sin", "tanh", "rsqrt", "sqrt", "sigmoid", "sign", "floor", "abs"]
    calls = [(name, "a") for name in unary] + [("random", "i, N"), ("power", "i, 3"), ("mod", "i, 7")]
    calls += [(name, "a, b") for name in ("mod", "floordiv", "power", "arctan2", "maximum", "div")]
    host = ["y = op.empty((N,), dtype=f32)"]
    for at, (name, operands) in enumerate(calls):
        host += [f"v{at} = op.{name}({operands})", f"w{at} = op.cast(v{at}, dtype=f32)"]
        host += [f"task.submit(put, (y, N, {at}, w{at}), 1, core='aiv', directions=('out',))"]
    package = build(maths, "\n".join([*host, "return (y,)"]), tmp_path / "p", put=PUT)
    for a, b, i in [(0.75, -0.5, 3), (-7.5, 2.0, -11), (0.0, 0.0, 0), (np.inf, 3.0, 2**20)]:
        values = {"a": np.float64(a), "b": np.float64(b), "i": np.int64(i), "N": np.int64(len(calls))}
        with np.errstate(all="ignore"):
            want = [find_intrinsic(f"op.{name}").reference(*eval(f"{each},", values)) for name, each in calls]
        np.testing.assert_allclose(package.simulate(X[: len(calls)], a, b, i), np.float32(want), rtol=1e-6)


def test_names_that_mean_something_else_in_cpp(tmp_path):
    @tl.kernel
    def größe(args: Row, EIO: int, M_PI: float, host: bool) -> Row:
        return args[:]

    text = f"""
    status = op.empty((N,), dtype=f32)
    errno = op.cast(M_PI, dtype=f32)
    submitted = op.cast(EIO, dtype=f32)
    if host:
        {affine("args", "status", "N", "errno", "submitted")}
    return (status,)
    """
    assert (build(größe, text, tmp_path / "p").simulate(X, 3, 2.0, True) == 2 * X + 3).all()


def submit_of(tensors, scalars, watches=False):
    parameters = [f"x{at}: Tensor[f32, 1]" for at in range(tensors)] + [f"s{at}: i64" for at in range(scalars)]
    arguments = "t, " * tensors + "count, " * scalars
    call = f"task.submit(wide, ({arguments}), 1, core='aiv', directions={('in',) * tensors}, watches={watches})"
    return f"t = op.empty((1,), dtype=f32)\n{call}", {"wide": (", ".join(parameters), "")}


@pytest.mark.parametrize(
    "case, message",
    [
        (submit_of(33, 0), "33 tensors"),
        (submit_of(32, 0, watches=True), "33 tensors"),
        (submit_of(1, 17), "17 scalars"),
        (("pass\nt = op.empty((1, 1, 1, 1, 1, 1), dtype=f32)", {}), "6 axes"),
        (("pass\nt = op.load(x)", {}), "the host can't run `op.load`"),
    ],
)
def test_what_the_runtime_cannot_take_is_refused_at_its_line(tmp_path, case, message):
    host = f"y = op.empty((N,), dtype=f32)\n{case[0]}\nreturn (y,)"
    error = failure(lambda: build(stepped, host, tmp_path / "p", **case[1]))
    assert (error.code, error.where.line) == ("pto.unsupported", 3) and message in error.message


def test_a_task_at_the_limits_runs(tmp_path):
    host, kernels = submit_of(31, 16, watches=True)
    package = build(stepped, f"y = op.empty((N,), dtype=f32)\n{host}\nreturn (y,)", tmp_path / "p", **kernels)
    with counting() as counts:
        package.simulate(X, 1)
    assert counts.tasks == 1
