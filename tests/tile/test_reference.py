"""The numpy target: races, initialisation, open sizes, debugging and snapshots."""

import inspect
import runpy
import subprocess
import sys
import traceback

import numpy as np
import pytest

import htp
import htp_tile as tl
from htp_tile import symbolic
from htp_tile.normal import Builder
from htp_tile.normal.types import INDEX
from htp_tile.reference import run_function

M, N = tl.dims("M N")
Ints = tl.Tensor[tl.i64, N]


def failure(kernel, *args, target="numpy"):
    with pytest.raises(htp.Error) as caught:
        kernel.on(target)(*args)
    return caught.value


@tl.kernel
def move(sources: Ints, targets: Ints, y: tl.Tensor[tl.i64, M]):
    for i in tl.each(N):
        value = y[sources[i]]  # the read
        y[targets[i]] = value + 1  # the write


@pytest.mark.parametrize(
    "sources, targets, lines",
    [([0, 1], [3, 3], 0), ([3, 0], [1, 3], 1), ([0, 3], [3, 1], 1), ([3, 3], [1, 3], 1)],
    ids=["two writes", "read then write", "write then read", "two reads then a write"],
)
def test_a_race_names_the_element_and_both_lines(sources, targets, lines):
    error = failure(move, np.array(sources), np.array(targets), np.zeros(4, np.int64))
    assert error.code == "run.race" and "`y[3]`" in error.message
    assert (str(error).count("# the read"), str(error).count("# the write")) == (lines, 2 - lines)


def test_shared_reads_and_an_iteration_s_own_writes_are_no_race():
    y = np.zeros(4, np.int64)
    move.on("numpy")(np.array([3, 3, 2]), np.array([0, 1, 2]), y)
    assert y.tolist() == [1, 1, 1, 0]


@tl.kernel
def nested(places: tl.Tensor[tl.i64, 2, 2, 2], y: Ints):
    for i in tl.each(2):
        for turn in range(2):
            for j in tl.each(2):
                y[places[i, turn, j]] += 1


def test_races_in_nested_loops():
    y = np.zeros(4, np.int64)
    nested.on("numpy")(np.array([[[0, 1], [1, 0]], [[2, 3], [3, 2]]]), y)
    assert y.tolist() == [2] * 4
    assert failure(nested, np.array([[[0, 1], [0, 0]], [[2, 3], [3, 2]]]), y).code == "run.race"
    assert failure(nested, np.array([[[0, 1], [1, 0]], [[2, 3], [3, 0]]]), y).code == "run.race"


def test_atomics_race_only_with_plain_accesses():
    @tl.kernel
    def count(ids: Ints, counts: tl.Tensor[tl.i64, M], seen: Ints, peek: int):
        for n in tl.parallel(N, size=2):
            tl.atomic_add(counts, (ids[n],), 1)
            seen[n] = counts[peek]

    ids, counts = np.array([0, 0, 1, 0, 1]), np.zeros(3, np.int64)
    count.on("numpy")(ids, counts, ids.copy(), 2)
    assert counts.tolist() == [3, 2, 0]
    assert "atomically updates" in failure(count, ids, counts, ids.copy(), 1).message


def test_a_race_is_followed_through_views():
    @tl.kernel
    def scatter_flat(at: Ints, y: tl.Tensor[tl.i64, 2, 3]):
        for n in tl.parallel(N, size=1):
            y.T.reshape(6)[at[n]] = 1

    assert "`y[0, 2]`" in failure(scatter_flat, np.array([4, 1, 4]), np.zeros((2, 3), np.int64, order="F")).message


def test_memory_that_was_never_written():
    @tl.kernel
    def partly(x: Ints, written: int, read: int) -> Ints:
        out = tl.empty((N,), tl.i64)  # made here
        out[:written] = 1
        x[0] = out[read]  # read here
        return out

    x = np.zeros(4, np.int64)
    assert partly.on("numpy")(x, 4, 3).tolist() == [1] * 4
    early, late = failure(partly, x, 3, 3), failure(partly, x, 2, 0)
    assert (early.code, late.code) == ("run.uninitialised",) * 2
    assert "`out[3]` is read" in early.message and "# read here" in early.where.text
    assert "`out[2]` is returned" in late.message and "# made here" in late.where.text


def test_each_open_loop_has_its_own_odd_size():
    @tl.kernel
    def sizes(out: tl.Tensor[tl.i64, 2, N]):
        for i in tl.parallel(N):
            out[0, i] = i.size
        for j in tl.tiles(N):
            out[1, j] = j.size

    for length in (16, 100, 4096):
        out = np.zeros((2, length), np.int64)
        sizes.on("numpy")(out)
        first, second = out[:, 0]
        assert first != second and first % 2 == second % 2 == 1
        assert length / 16 < first < length / 2


def double(value):
    twice = value * 2
    breakpoint()  # in the helper
    return twice


def test_a_debugger_sees_the_user_s_lines_and_names(monkeypatch):
    @tl.kernel
    def debugged(x: Ints):
        twice = x[:] + 1
        x[:] = double(twice)
        breakpoint()  # in the kernel

    stops = []

    def hook():
        frame = sys._getframe(1)
        stops.append((inspect.getframeinfo(frame), dict(frame.f_locals)))

    monkeypatch.setattr(sys, "breakpointhook", hook)
    debugged.on("numpy")(np.arange(2))
    (helper, inner), (kernel, outer) = stops
    assert (helper.filename, helper.function, kernel.function) == (__file__, "double", "debugged")
    assert "# in the helper" in helper.code_context[0] and "# in the kernel" in kernel.code_context[0]
    assert (inner["twice"].tolist(), outer["twice"].tolist()) == ([2, 4], [1, 2])
    assert {name for name in outer if name.isidentifier()} == {"N", "x", "twice"}


@tl.kernel
def pick(x: Ints, at: int) -> Ints:
    out = tl.empty((N,), tl.i64)
    for n in tl.parallel(N):
        out[n] = x[n] + x[at]  # may fail
    return out


def test_a_traceback_ends_in_the_user_s_line():
    frames = traceback.extract_tb(failure(pick, np.arange(3), 3).__traceback__)
    assert [frame.line for frame in frames if frame.name == "pick"] == ["out[n] = x[n] + x[at]  # may fail"]


def test_a_package_shows_its_lines_without_the_source(target, tmp_path):
    htp.compile(pick, target, out=tmp_path / "out")
    script = "import htp, numpy as np; htp.load('out')(np.arange(3), -4)"
    text = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True).stderr
    assert "run.index-out-of-range" in text and "--> test_reference.py:" in text and "# may fail" in text


def test_every_snapshot_runs(target, tmp_path):
    htp.compile(pick, target, out=tmp_path)
    snapshots = sorted((tmp_path / "ir").glob("*.py"))
    assert snapshots
    for path in snapshots:
        assert runpy.run_path(str(path))["pick"](np.arange(70), -1).tolist() == list(range(69, 139)), path.name


def test_print_is_the_same_on_every_target(target, capsys):
    @tl.kernel
    def show(x: tl.Tensor[tl.f32, 2, N], scale: float):
        tl.print("x is", x[:, :].T, x[0, 1], N, scale, N > 1, x[0, :0], sep="|", end=".")

    x = np.float32([[1, 0.1], [np.nan, 4]])
    show.on(target)(x, 0.1)
    assert capsys.readouterr().out == f"x is|{x.T}|0.1|2|0.1|True|[]."


def test_a_huge_tensor_is_an_error(target):
    @tl.kernel
    def greedy(x: Ints, size: int):
        spare = tl.empty((size,), tl.i64, fill=1)
        x[:] = spare[x[:]]

    assert failure(greedy, np.zeros(1, np.int64), 2**55, target=target).code == "run.out-of-memory"


def test_integers_wrap_inside_expressions():
    with Builder() as builder:
        n = builder.parameter("n", INDEX).index
        function = builder.finish("f", [n * n + 1, symbolic.minimum(n * 2, 0), (n * 3 + 1) // 2])
    assert run_function([function], "f", 2**62) == (1, -(2**63), -(2**61))


def test_a_step_that_is_not_positive_is_an_error():
    with Builder() as builder:
        stop, step = (builder.parameter(name, INDEX).index for name in ("stop", "step"))
        with builder.spans(0, stop, step):
            pass
        function = builder.finish("f")
    assert run_function([function], "f", 0, 0) == ()
    with pytest.raises(htp.Error, match="run.bad-step"):
        run_function([function], "f", 5, 0)


def test_loops_nest_deeper_than_python_s_own(capsys):
    def nest(builder, depth):
        with builder.range(0, 1 + (depth == 3)):
            nest(builder, depth - 1) if depth else builder.do("print", "deep")

    with Builder() as builder:
        nest(builder, 40)
        run_function([builder.finish("f")], "f")
    assert capsys.readouterr().out == "deep\ndeep\n"
