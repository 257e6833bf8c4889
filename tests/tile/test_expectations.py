"""Corners in which a NumPy user knows what the answer must be."""

import itertools
import math

import numpy as np
import pytest
from catching import failure

import htp_tile as tl
from htp_tile import Tensor, f32, i32, i64, u8

B, M, N = tl.dims("B M N")
X = np.arange(5, dtype=np.float32)
LEAST, MOST = -(2**63), 2**63 - 1


@tl.kernel
def nothing(x: Tensor[f32, N]):
    pass


def test_a_parameter_may_be_named_like_a_dim(target):
    @tl.kernel
    def product(A: Tensor[f32, B, M], B: Tensor[f32, M, N], N: float, M: bool):
        return A @ B * N + M

    a, b = np.ones((1, 2), np.float32), np.ones((2, 6), np.float32)[:, ::2]
    assert product.on(target)(a, b, 2.5, True).tolist() == [[6, 6, 6]]
    assert product.specialize(B=1, N=3).on("numpy")(a, B=b.copy(), N=0.5, M=False).tolist() == [[1, 1, 1]]


def test_a_slice_beside_fill_must_lie_inside_its_axis(target):
    @tl.kernel
    def total(x: Tensor[f32, N], low: int, high: int) -> float:
        return tl.load(x, slice(low, high), fill=9).sum()

    assert total.on(target)(X, 2, 5) == 9
    for bounds in ((-1, 3), (0, 6), (0, -1)):
        error = failure(total.on(target), X, *bounds)
        assert error.code == "run.index-out-of-range" and "tl.arange" in error.hint


def test_outputs_of_a_called_kernel_are_checked_for_overlap(target):
    @tl.kernel
    def fill(a: Tensor[f32, M], b: Tensor[f32, N]):
        a[:], b[:] = 1, 2

    @tl.kernel
    def runs(x: Tensor[f32, M, N], row: int, i: int, j: int, step: int):
        fill(x[0, i : i + 2], x[row, j : j + 2])

    @tl.kernel
    def strides(x: Tensor[f32, M, N], row: int, i: int, j: int, step: int):
        fill(x[0, i::2], x[row, j::step])

    x = np.zeros((2, 5), np.float32)
    for row, i, j, step in itertools.product((0, 1), (0, 1, 5), range(5), (-3, 2, 3)):
        for kernel, a, b in (
            (runs, x[0, i : i + 2], x[row, j : j + 2]),
            (strides, x[0, i::2], x[row, j::step]),
        ):
            if np.shares_memory(a, b):
                assert failure(kernel.on(target), x, row, i, j, step).code == "run.outputs-overlap"
            else:
                kernel.on(target)(x, row, i, j, step)
                assert (a == 1).all() and (b == 2).all()


def test_a_range_may_span_all_of_i64(target):
    @tl.kernel
    def walk(a: int, b: int, c: int):
        count = last = fixed = 0
        for i in range(a, b, c):
            count, last = count + 1, i
        for _ in range(a, b, 2**62):
            fixed += 1
        return count, last, fixed, len(range(a, b)), len(reversed(range(a, b)))

    for a, b, c in itertools.product((LEAST, -5, 0, MOST), (LEAST, 7, MOST), (2**62, MOST, -(2**61), LEAST)):
        values, length = range(a, b, c), min(max(b - a, 0), MOST)
        wanted = len(values), values[-1] if values else 0, len(range(a, b, 2**62)), length, length
        assert walk.on(target)(a, b, c) == wanted, (a, b, c)


def test_arange_takes_a_run_time_step_of_either_sign(target):
    @tl.kernel
    def positions(a: int, b: int, c: int, given: Tensor[i64, 3]):
        return tl.arange(a, b, -c), tl.arange(given[0], given[1], given[2]).sum()

    for a, b, c in itertools.product((-3, 0, 7), (-4, 0, 6), (-3, -1, 1, 2)):
        tile, total = positions.on(target)(a, b, c, np.array([a, b, -c]))
        assert tile.tolist() == list(range(a, b, -c)) and total == sum(range(a, b, -c))


def test_a_slice_by_int_parameters_can_be_returned(target):
    @tl.kernel
    def parts(x: Tensor[f32, N], m: int, n: int):
        return x[:n], x[m:n], x[m:][: n + 1], x[n::-2]

    for m, n in itertools.product((-9, -2, 0, 3, 9), repeat=2):
        wanted = X[:n], X[m:n], X[m:][: n + 1], X[n::-2]
        assert [each.tolist() for each in parts.on(target)(X, m, n)] == [each.tolist() for each in wanted]


@pytest.mark.parametrize("values", [[2**31 - 1, -(2**31)], range(1_700_000_000, 1_700_000_005)])
def test_statistics_of_wide_ints_are_rounded_once(target, values):
    @tl.kernel
    def statistics(x: Tensor[i32, N]):
        return x.mean(), x.var(), x.std()

    x = np.array(values, np.int32)
    for given, wanted in zip(statistics.on(target)(x), (x.mean(), x.var(), x.std()), strict=True):
        assert given.dtype == np.float32 and given == pytest.approx(wanted, rel=2e-7)


def test_ravel_and_iterated_rows_are_views_and_subscripts_are_copies(target):
    @tl.kernel
    def update(x: Tensor[f32, M, N]):
        view, copy, loaded = x.ravel(), x.flatten(), x[0]
        view += 1
        copy += 10
        loaded += 100
        for row in x:
            row += 1000

    x = np.zeros((2, 3), np.float32)
    update.on(target)(x)
    assert (x == 1001).all()


def test_a_tensor_that_is_only_read_may_meet_a_tile(target):
    @tl.kernel
    def doubled(x: Tensor[f32, N], n: int):
        chosen = x if n > 1 else -x
        for _ in range(n):
            x = x * 2
        return chosen + x

    for n in range(3):
        assert np.array_equal(doubled.on(target)(X, n), (X if n > 1 else -X) + X * 2**n)


def test_an_int_parameter_wraps_to_the_type_beside_it(target):
    @tl.kernel
    def shifted(x: Tensor[u8, N], d: int):
        return x + d, tl.full(N, d, u8)

    assert [each.tolist() for each in shifted.on(target)(np.arange(2, dtype=np.uint8), 300)] == [[44, 45], [44, 44]]


def test_numpys_arguments(target):
    def calls(lib, x):
        return (
            lib.roll(x, (1, 2), (0, 1)),
            lib.roll(x, 1, (0, 1)),
            lib.roll(x, (1, 2)),
            lib.pad(x, 1, constant_values=(1, 2)),
            lib.pad(x, ((1, 0), (2, 1)), constant_values=((1, 2), (3, 4))),
            lib.argsort(x, kind="stable"),
            lib.sort(x, stable=True),
            lib.sum(x, 1, initial=1.5),
            lib.prod(x, 0, initial=2),
            lib.var(x, 1, dtype=np.float64),
        )

    @tl.kernel
    def kernel(x: Tensor[f32, M, N]):
        return calls(tl, x)

    x = np.arange(15, dtype=np.float32).reshape(3, 5) * 7 % 4
    for given, wanted in zip(kernel.on(target)(x), calls(np, x), strict=True):
        np.testing.assert_allclose(given, wanted, rtol=1e-12, strict=True)


def test_integer_math_and_isclose(target):
    def calls(a, b, x, y):
        return math.gcd(a, b), math.gcd(a, 6, b), math.lcm(a, b), a.bit_length(), math.isclose(x, y, rel_tol=0.1)

    @tl.kernel
    def kernel(a: int, b: int, x: float, y: float):
        return calls(a, b, x, y)

    floats = itertools.cycle([(1.0, 1.05), (1.0, 2.0), (math.inf, math.inf), (math.inf, 1.0), (math.nan, math.nan)])
    for a, b in itertools.product((0, 1, -12, 18, 2**40), (0, -8, 27)):
        arguments = a, b, *next(floats)
        assert kernel.on(target)(*arguments) == calls(*arguments)


@pytest.mark.parametrize(
    "mistake, code",
    [
        (lambda: tl.kernel(), "bad-usage"),
        (lambda: tl.kernel(target="cpu"), "bad-usage"),
        (lambda: nothing[(4,)], "bad-usage"),
        (lambda: nothing.specialize(f32), "bad-setting"),
        (lambda: Tensor[f32, N / 2], "bad-size"),
        (lambda: Tensor[f32, N * 0.5], "bad-size"),
        (lambda: Tensor[f32, 2**N], "bad-size"),
        (lambda: Tensor[f32, N >> 1], "bad-size"),
        (lambda: Tensor[f32, max(N, 1)], "bad-size"),
        (lambda: range(N), "bad-size"),
        (lambda: Tensor[f32, N] | None, "bad-annotation"),
        (lambda: None | tl.Const[int], "bad-annotation"),
    ],
)
def test_a_mistaken_declaration_has_a_way_out(mistake, code):
    error = failure(mistake)
    assert error.code == f"tile.{code}" and error.hint


@pytest.mark.parametrize("name, words", [("constexpr", "tl.Const"), ("float32", "tl.f32"), ("jit", "@tl.kernel")])
def test_a_missing_name_is_an_attribute_error_with_advice(name, words):
    with pytest.raises(AttributeError, match=words):
        getattr(tl, name)
