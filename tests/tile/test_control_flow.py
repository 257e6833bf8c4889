"""Control flow, against the same source run as plain Python."""

import dataclasses
import linecache
import sys
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import htp_tile as tl

N = tl.dims("N")
VARIABLES = st.sampled_from("abc")
ATOMS = st.sampled_from(["a", "b", "c", "n", "1", "2", "-3"])
TESTS = st.builds("{} % 3 {} {}".format, ATOMS, st.sampled_from(["<", "==", "!="]), ATOMS)
CONDITIONS = TESTS | st.builds("{} {} not {}".format, TESTS, st.sampled_from(["and", "or"]), TESTS)
VALUES = st.builds("({} {} {}) % 101".format, ATOMS, st.sampled_from("+-*"), ATOMS)
LOOPS = ["range(n)", "range(3)", "range(n, -2, -2)", "range(0, 4, n % 2 + 1)", "(4, n)", "()", "reversed(range(n))"]


@st.composite
def blocks(draw, depth=0, in_loop=False):
    lines = []
    for _ in range(draw(st.integers(1, 3))):
        kinds = ["for", "if", "while", "if"] * (depth < 3) + ["assign", "swap", "choose", "assign"]
        kind = draw(st.sampled_from(kinds + ["break", "continue"] * in_loop + ["return"] * bool(depth)))
        if kind in ("if", "for", "while"):
            heads = {
                "if": [f"if {draw(CONDITIONS)}:"],
                "for": [f"for {draw(VARIABLES)} in {draw(st.sampled_from(LOOPS))}:"],
                "while": [f"k{depth} = 0", f"while (k{depth} := k{depth} + 1) < 4 and ({draw(CONDITIONS)}):"],
            }
            lines += [*heads[kind], *(" " + line for line in draw(blocks(depth + 1, in_loop or kind != "if")))]
            if draw(st.booleans()):
                lines += ["else:", *(" " + line for line in draw(blocks(depth + 1, in_loop)))]
        else:
            name, value = draw(VARIABLES), draw(VALUES)
            simple = {"assign": f"{name} = {value}", "swap": "a, b, c = b, c, a + 1", "return": f"return {value}"}
            lines.append(simple.get(kind, f"{name} = {value} if {draw(TESTS)} else c" if kind == "choose" else kind))
    return lines


def defined(lines):
    text = "\n ".join(["def program(n):", "a, b, c = 1, n, 5", *lines, "return a + 1000 * b + 1000000 * c\n"])
    file, namespace = f"<program {hash(text)}>", {}
    linecache.cache[file] = (0, None, text.splitlines(keepends=True), file)
    exec(compile(text, file, "exec"), namespace)
    return namespace["program"]


def check(target, functions):
    @tl.kernel
    def run_all(out: tl.Tensor[tl.f64, len(functions), N]):
        for n in tl.each(N):
            for row, function in enumerate(functions):
                out[row, n] = function(n)

    out = np.zeros((len(functions), 7))
    run_all.on(target)(out)
    assert out.tolist() == [[function(n) for n in range(7)] for function in functions]


def test_random_programs(target):
    @settings(max_examples=40 if target == "numpy" else 4, suppress_health_check=[HealthCheck.too_slow])
    @given(st.lists(blocks(), min_size=3, max_size=3))
    def run(programs):
        check(target, [defined(lines) for lines in programs])

    run()


class Pair(NamedTuple):
    low: int
    high: int


@dataclasses.dataclass
class Affine:
    scale: float
    shift: float = 1

    @property
    def doubled(self):
        return 2 * self.scale

    def __call__(self, x):
        return self.doubled * x + self.shift


def collatz(n):
    steps, n = 0, n + 1
    while True:
        if n == 1:
            return steps
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1


def first_assigned_in_a_loop(n):
    for i in range(n + 1):
        if i:
            total += previous * i  # noqa: F821
        else:
            total = 0
        previous = i + 0.5  # noqa: F841
    return total + i


def needs_constant_indices(n):
    parts, total = [n, n * 2, (n, 1)], None
    for i in range(2):
        parts[i] += 1
        total = parts[i] if total is None else total * parts[i]
    for i in range(2):
        if parts[2][i] > 3:
            break
        total += i + 1
    return total


def unrolled_while(n):
    parts, width = [], 1
    while width < 8:
        parts += [width * n]
        width *= 2
    first, *_, last = parts
    return first + last + len(parts)


def carried_lists(n):
    totals, named = [0, 1], {"odd": 0}
    for i in range(n):
        for j in range(len(totals)):
            totals[j] += i * (j + 1)
        if i % 2:
            named["odd"] += sum(totals)
    totals.append(named["odd"])
    return sum(totals)


def records(n):
    pair, line = Pair(0, n), Affine(0.5)
    for i in range(n):
        pair = Pair(pair.high, pair.low + i)
        line = Affine(line.scale + i) if i % 2 else line
    return line(pair.low) + pair[1]


def closures(n):
    count = 0

    def bump(by=n):
        nonlocal count
        count += by
        return count

    def factorial(k):
        return 1 if k <= 1 else k * factorial(k - 1)

    return bump() + bump(2) * factorial(4) + [lambda k=k: k * n for k in range(3)][2]()


def paired_loops(n):
    total = 0
    for count, (i, j) in enumerate(zip(range(n), range(9, 0, -2), strict=False), 1):
        total = total * 2 + count * i - j
    return total


def test_written_programs(target):
    unrolled = [needs_constant_indices, unrolled_while]
    check(target, [collatz, first_assigned_in_a_loop, *unrolled, carried_lists, records, closures, paired_loops])


def test_carried_tiles_and_spans(target):
    @tl.kernel
    def kernel(x: tl.Tensor[tl.i32, N], out: tl.Tensor[tl.f32, 4]):
        rest, seen = x[:], x[:0]
        while len(rest) > 1:
            seen = tl.concatenate([seen, rest[:1]])
            rest = (rest[1::2] + rest[:-1:2]) / 2
        for last in tl.tiles(N, size=3, reverse=True):
            if x[last.start] < 4:
                break
        product = 0
        for count, span in enumerate(tl.tiles(1, N, size=4)):
            product += count * (span.size - 2)
        for item in seen:
            product *= item + 1
        out[:] = rest[0], len(seen), tl.sum(x[last]), product

    out = np.zeros(4, np.float32)
    kernel.on(target)(np.arange(8, dtype=np.int32), out)
    assert out.tolist() == [3.5, 3, 12, 3.75]


def test_continue_in_a_parallel_loop(target):
    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, N], scaled: tl.Const[bool] = False):
        scale = 3
        for i in tl.each(N):
            if x[i] < 0:
                continue
            if scaled:
                scale = scale * 2
            x[i] *= scale

    x = np.array([1, -1, 2], np.float32)
    kernel.on(target)(x)
    assert x.tolist() == [3, -1, 6]


def test_the_debugger_sees_the_users_variables(monkeypatch):
    seen = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: seen.append(dict(sys._getframe(1).f_locals)))

    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, N]):
        for n in tl.tiles(N, size=2):
            doubled = x[n] * 2
            breakpoint()
            x[n] = doubled

    kernel.on("numpy")(np.arange(3, dtype=np.float32))
    assert [(each["n"], each["doubled"].tolist()) for each in seen] == [(slice(0, 2), [0, 2]), (slice(2, 3), [4])]
    kernel.on("cpu")(x := np.arange(3, dtype=np.float32))
    assert x.tolist() == [0, 2, 4] and len(seen) == 2


@pytest.mark.parametrize("what", ["list", "dict", "array", "attribute", "default", "code", "cell"])
def test_a_change_to_what_was_read_is_seen(what):
    items, table, array, line, cell = [[1]], {"k": 1}, np.ones(2, np.float32), Affine(0.5, 0), 1

    def helper(extra=1):
        return extra

    @tl.kernel
    def kernel() -> float:
        return items[0][0] + table["k"] + array[1] + line(1) + helper() + cell

    assert kernel.on("numpy")() == 6
    items[0][0] += what == "list"
    table["k"] += what == "dict"
    array[1] += what == "array"
    line.shift += what == "attribute"
    cell += what == "cell"
    if what == "default":
        helper.__defaults__ = (2,)
    if what == "code":
        helper.__code__ = (lambda extra: extra + 1).__code__
    assert kernel.on("numpy")() == 7
