"""Programs past the limits in docs/limits.md are refused, and those at them compile."""

import json
import os
import re
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import htp
import htp_graph as graph
import htp_tile as tl
from htp_tile import limits

ROOT = Path(__file__).parents[1]
cases = runpy.run_path(str(ROOT / "benchmarks/scaling_cases.py"))
HEADER, kernel, indented = cases["HEADER"], cases["kernel"], cases["indented"]
slow = pytest.mark.skipif(not os.environ.get("HTP_SLOW_TESTS"), reason="set HTP_SLOW_TESTS=1")


@pytest.fixture
def program_of(tmp_path):
    def load(text):
        (tmp_path / "sized.py").write_text(text)
        return runpy.run_path(str(tmp_path / "sized.py"))["program"]

    return load


def repeated(line, *counts):
    loops = [f"{'    ' * at}for i{at} in {tuple(range(count))}:" for at, count in enumerate(counts)]
    return [*loops, "    " * len(counts) + line]


def traced(body):
    return f"{HEADER}def body(x, depth=0):\n{indented(body)}program = graph.traced('model', [Vector], body)\n"


def pipeline(lines):
    return HEADER + cases["STAGES"] + indented(lines)


DOUBLING = "def twice(v, depth):\n    return v if depth == 0 else twice(twice(v, depth - 1), depth - 1)\n"
ENDLESS = "def endless(v):\n    return endless(v)\n"
PARAMETERS = ", ".join(f"x{at}: int" for at in range(4097))
CHAIN = [
    "links = csp.channels(Block, 4201)",
    *repeated("step(links[i0 * 100 + i1], links[i0 * 100 + i1 + 1])", 42, 100),
]
ENDLESS_GRAPH = traced(["while True:", "    x = x * x"])
DOUBLING_KERNEL = kernel(["v = twice(v, 30)"], DOUBLING)
TASKS = HEADER + cases["STEP"] + indented(repeated("step(x, y, 1)", 200, 200))
CONDITIONS = traced(["return graph.cond(x.sum() > 0, lambda x: body(x), lambda x: x, x)"])
QUICK = {
    "blocks": (cases["nesting"](80), "tile.too-deep", "80 deep"),
    "a graph's blocks": (CONDITIONS, "tile.too-deep", "80 deep"),
    "syntax": (kernel(["v = " + " + ".join(["v"] * 1100)]), "tile.too-deep", "1,024 deep"),
    "recursion": (kernel(["v = endless(v)"], ENDLESS), "tile.recursion", "32 deep"),
    "one unrolled loop": (kernel(["for letter in 'a' * 1025:", "    v = v * v"]), "tile.too-large", "1,?024"),
    "nested unrolled loops": (kernel(repeated("v = v * v", 300, 300)), "tile.too-large", "65,536 copies"),
    "a constant": (kernel(["t = (0,) * 10**10"]), "tile.too-large", "1,048,576 items"),
    "parameters": (f"{HEADER}@tl.kernel\ndef program({PARAMETERS}):\n    pass\n", "tile.too-large", "4,096"),
    "axes": (kernel(["t = tl.zeros((1,) * 33, tl.f32)"]), "tile.too-large", "33 axes"),
    "channels": (pipeline(repeated("links = csp.channels(Block, 9000)", 1000)), "csp.too-large", "16,384 channels"),
}
LONG = {
    "operations": (ENDLESS_GRAPH, "tile.too-large", "100,000 operations"),
    "steps": (kernel(repeated("t = 1 + 2 + 3", 250, 250)), "tile.too-large", "300,000 statements"),
    "calls": (DOUBLING_KERNEL, "tile.too-large", "20,000 calls"),
    "tasks": (TASKS, "tile.too-large", "5,000 calls of kernels"),
    "processes": (pipeline(CHAIN), "csp.too-large", "4,096 processes"),
}


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(each, marks=slow) for each in LONG)])
def test_a_program_past_a_limit_is_refused(program_of, name):
    text, code, words = (QUICK | LONG)[name]
    with pytest.raises(htp.Error) as caught:
        htp.compile(program_of(text), "numpy")
    assert caught.value.code == code and re.search(words, caught.value.message)
    assert caught.value.where and caught.value.hint


def test_a_range_that_is_too_long_to_unroll_says_so(program_of):
    with pytest.raises(htp.Error, match="more than 1,024 turns is not unrolled"):
        htp.compile(program_of(kernel(["for i in range(1025):", "    v = (abs, tl.exp)[i % 2](v)"])), "numpy")


@pytest.mark.parametrize(
    ("name", "limit"),
    [
        ("operations", "MOST_STATEMENTS"),
        ("steps", "MOST_STEPS"),
        ("calls", "MOST_CALLS"),
        ("tasks", "MOST_KERNEL_CALLS"),
    ],
)
def test_a_program_past_a_lowered_limit_is_refused(program_of, monkeypatch, name, limit):
    monkeypatch.setattr(limits, limit, 50)
    with pytest.raises(htp.Error, match="more than 50 ") as caught:
        htp.compile(program_of(LONG[name][0]), "numpy")
    assert caught.value.code == "tile.too-large"


def test_an_expression_that_calls_too_large_a_kernel_is_refused(program_of, monkeypatch):
    monkeypatch.setattr(limits, "MOST_CALLS", 50)
    text = f"{HEADER}{DOUBLING}@graph.function\ndef program(x: Vector):\n    return twice(x, 20)\n"
    with pytest.raises(htp.Error, match="more than 50 calls"):
        program_of(text)(graph.tensor((8,), tl.f32))


@pytest.mark.parametrize("target", ["numpy", "cpu"])
def test_the_deepest_nesting_runs(program_of, target):
    x, y = np.ones(100, np.float32), np.zeros(100, np.float32)
    program_of(cases["nesting"](79)).on(target)(x, y)
    np.testing.assert_allclose(y, 154)  # v * 0.5 + k approaches 2 * (k - 1)


@pytest.mark.parametrize("name", cases["CASES"])
def test_each_case_of_the_benchmark_is_a_program(program_of, name):
    small, large = (htp.check(program_of(cases["CASES"][name][0](size)), "numpy").render() for size in (10, 20))
    assert len(large) > 1.3 * len(small)


def test_tasks_depend_on_each_other_just_where_their_windows_meet(program_of, tmp_path):
    random = np.random.default_rng(0)
    starts, sizes = random.integers(0, 24, (40, 2)), random.integers(1, 9, (40, 2))
    sizes[::7, 0], starts[::7, 0] = 32, 0
    windows = [[slice(a, a + n) for a, n in zip(*each, strict=True)] for each in zip(starts, sizes, strict=True)]
    text = (
        f"{HEADER}M = tl.dims('M')\n@tl.kernel\ndef double(x: tl.Tensor[tl.f32, M, N]):\n    x[:, :] = x[:, :] * 2\n"
        "@wsp.workload\ndef program(x: tl.Tensor[tl.f32, 32, 32]):\n"
    )
    text += indented(f"double(x[{a.start}:{a.stop}, {b.start}:{b.stop}])" for a, b in windows)
    htp.compile(program_of(text), "numpy", out=tmp_path / "out")
    found = json.loads((tmp_path / "out/ir/tasks.json").read_text())["dependences"]
    assert {(each["from"], each["to"]) for each in found} == {
        (f"double#{first}", f"double#{second}")
        for (first, one), (second, other) in combinations(enumerate(windows), 2)
        if all(a.start < b.stop and b.start < a.stop for a, b in zip(one, other, strict=True))
    }
