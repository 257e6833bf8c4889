"""Tiles are computed late, in place and more than once, and none of that may show."""

import numpy as np
import pytest
from guard_pages import guard_pages

import htp
import htp_tile as tl

M, N = tl.dims("M N")
Matrix, Vector = tl.Tensor[tl.f32, M, N], tl.Tensor[tl.f32, N]


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


@tl.kernel
def overwrite(x: Vector, y: Vector):
    before = x[:] * 2
    x[1:] = x[:-1]
    x[:], y[:] = y[:], x[:]
    y[::-1] = y[:] + before
    for _ in range(2):
        x[:] += before


@pytest.mark.parametrize("n", [1, 7, 100])
def test_a_load_is_a_copy(target, n):
    x, y = whole_numbers(2, n)
    before, shifted = x * 2, np.concatenate([x[:1], x[:-1]])
    want = y + 2 * before, (shifted + before)[::-1]
    overwrite.on(target)(x, y)
    np.testing.assert_array_equal((x, y), want)


@tl.kernel
def carried(x: tl.Tensor[tl.f32, N, N], out: tl.Tensor[tl.f32, 3, N, N]):
    a, b, c = x[:, :], x[:, :].T, x[:, :]
    for _ in range(2):
        a, b = b + a.T, a
        c = c + c @ b
    out[0, :, :], out[1, :, :], out[2, :, :] = a, b, c


@pytest.mark.parametrize("n", [2, 21])
def test_variables_that_read_each_other(target, n):
    x, out = whole_numbers(n, n), np.zeros((3, n, n), np.float32)
    a, b, c = x, x.T, x
    for _ in range(2):
        a, b = b + a.T, a
        c = c + c @ b
    carried.on(target)(x, out)
    np.testing.assert_array_equal(out, (a, b, c))


@tl.kernel
def reused(x: Matrix) -> Matrix:
    y = tl.empty((M, N), tl.f32)
    for m in tl.parallel(M):
        first = tl.exp(x[m, :])
        second = tl.tanh(first / tl.sum(first, axis=1, keepdims=True))
        third = tl.sin(second - tl.max(second, axis=1, keepdims=True))
        y[m, :] = third * tl.sum(third, axis=1, keepdims=True) + first[:, ::-1]
    return y


def test_a_buffer_is_reused_only_when_nothing_needs_it(target):
    x = whole_numbers(9, 43) / 4
    first = np.exp(x)
    second = np.tanh(first / first.sum(1, keepdims=True))
    third = np.sin(second - second.max(1, keepdims=True))
    np.testing.assert_allclose(reused.on(target)(x), third * third.sum(1)[:, None] + first[:, ::-1], rtol=1e-5)


@tl.kernel
def sums(x: Matrix) -> tuple[tl.Tensor[tl.f32, M], Vector]:
    rows, columns = tl.empty((M,), tl.f32), tl.empty((N,), tl.f32)
    rows[:], columns[:] = tl.sum(x[:, :], axis=1), tl.sum(x[:, :], axis=0)
    return rows, columns


@pytest.mark.parametrize("shape", [(2, 3_000_000), (3_000_000, 2)])
def test_long_sums_stay_accurate(shape):
    rows, columns = sums.on("cpu")(np.full(shape, 0.1, np.float32))
    np.testing.assert_allclose(rows, 0.1 * shape[1], rtol=2e-6)
    np.testing.assert_allclose(columns, 0.1 * shape[0], rtol=2e-6)


@tl.kernel
def shifted(x: Matrix, y: Matrix):
    for m, n in tl.parallel(M, N):
        y[m, n] = x[m, n] + 1


def test_results_larger_than_the_caches_at_any_alignment():
    x = np.arange(3001 * 4099, dtype=np.float32).reshape(3001, 4099)
    y = np.zeros_like(x)
    shifted.on("cpu")(x, y)
    assert np.array_equal(y, x + 1)


@tl.kernel
def enormous(n: int, out: tl.Tensor[tl.f32, 1]):
    cube = tl.zeros((n, n, n), tl.f32)
    for _ in range(n):
        cube += 1
    out[0] = tl.sum(cube)


@pytest.mark.parametrize("n", [2**17, 2**22])
def test_a_tile_too_large_for_memory_is_an_error(n):
    with pytest.raises(htp.Error) as caught:
        enormous.on("cpu")(n, np.zeros(1, np.float32))
    assert caught.value.code == "run.out-of-memory"


@tl.kernel
def reshaped(x: Matrix, y: tl.Tensor[tl.f32, M * N]):
    y[:] = x[:, :].reshape((M * N,))[::-1]


def test_a_loaded_tile_reshapes_whatever_the_strides(target):
    x, y = np.asfortranarray(whole_numbers(2, 3)), np.zeros(6, np.float32)
    reshaped.on(target)(x, y)
    assert np.array_equal(y, x.ravel()[::-1])


@tl.kernel
def looked_up(table: tl.Tensor[tl.i64, N], ids: tl.Tensor[tl.i64, M], out: tl.Tensor[tl.i64, 2, M]):
    tile = table[:] * 1
    out[0, :] = tl.scan(lambda a, b: tile[(a + b) % N], ids[:], 0)
    out[1, :] = tl.scan(lambda a, b: table[(a + b) % N], ids[:], 0)


def test_a_scan_may_index_what_its_function_closes_over(target):
    ids, out = np.array([3, 4, 1, 2, 2]), np.zeros((2, 5), np.int64)
    looked_up.on(target)(np.arange(5), ids, out)
    assert np.array_equal(out, [ids.cumsum() % 5] * 2)


@tl.kernel
def blurred(x: Matrix, y: Matrix, reach: int):
    for m, n in tl.parallel(M, N, size=(None, 50)):
        acc = y[m, n]
        for _ in range(M):
            acc = acc * 2 + tl.load(x, (m - 1, n - 3), fill=1)
        for j in range(3):
            acc += tl.load(x, (m, n + j * reach), fill=0)
        y[m, n] = acc


@pytest.mark.parametrize("reach", [-200, -1, 1, 37])
@pytest.mark.parametrize("n", [2, 48, 131])
def test_filled_loads_at_both_ends_of_a_row(target, n, reach):
    x, y = whole_numbers(2, 3, n)
    behind, padded = np.pad(x, [(1, 0), (3, 0)], constant_values=1)[:3, :n], np.pad(x, [(0, 0), (400, 400)])
    want = 8 * y + 7 * behind + sum(padded[:, 400 + j * reach :][:, :n] for j in range(3))
    blurred.on(target)(x, y, reach)
    assert np.array_equal(y, want)


@tl.kernel
def after_an_edge(x: Vector, y: tl.Tensor[tl.f32, 2, N], at: int):
    y[0, :] = tl.cumsum(tl.load(x, (tl.arange(N) - 1,), fill=1) + 5, axis=0)
    y[1, :] = tl.load(x, (tl.arange(1) + at,), fill=7) + x[:]


@pytest.mark.parametrize("n", [7, 100])
def test_steps_at_an_edge_leave_nothing_behind(target, n):
    x, y = whole_numbers(n), np.zeros((2, n), np.float32)
    after_an_edge.on(target)(x, y, 2**40)
    assert np.array_equal(y, [np.cumsum(np.concatenate([[1], x[:-1]]) + 5), x + 7])


@tl.kernel
def nearest(points: tl.Tensor[tl.f32, M, 5], centres: tl.Tensor[tl.f32, N, 5], out: tl.Tensor[tl.f32, M, 6]):
    for m in tl.parallel(M):
        rows = points[m, :] + 1
        best, pulled = tl.full((m.size,), -tl.inf), tl.zeros((m.size, 5))
        for n in tl.tiles(N):
            scores = rows @ centres[n, :].T - m.index[:, None].astype(tl.f32)
            if n.start >= 0 or tl.sum(scores) > 0:
                best = tl.maximum(best, tl.max(scores[:, ::-1], axis=1))
            pulled += scores @ centres[n, :]
        out[m, 0], out[m, 1:] = best, pulled


@pytest.mark.parametrize("m, n", [(3, 7), (65, 1), (150, 200)])
def test_a_loop_whose_tiles_are_transposed(target, m, n):
    points, centres, out = whole_numbers(m, 5), whole_numbers(n, 5), np.zeros((m, 6), np.float32)
    scores = (points + 1) @ centres.T - np.arange(m)[:, None]
    nearest.on(target)(points, centres, out)
    assert np.array_equal(out, np.column_stack([scores.max(1), scores @ centres]))
    assert any(each["name"] == "orient" and each["snapshot"] for each in htp.compile(nearest, "cpu").manifest["passes"])


STEPS = tuple(range(400))


@tl.kernel
def long_chain(x: tl.Tensor[tl.i32, N]):
    value = x[:]
    for step in STEPS:
        value = value * 3 + step
    x[:] = value


def test_a_long_chain_of_operations():
    want = np.arange(21, dtype=np.int32)
    long_chain.on("cpu")(got := want.copy())
    for step in STEPS:
        want = want * 3 + step
    assert np.array_equal(got, want)


@tl.kernel
def rolled(x: Vector) -> Vector:
    y = tl.empty(N, tl.f32)
    for j in tl.each(N):
        y[j] = x[j - 1] + 1
    return y


@tl.kernel
def generations(x: Vector, turns: int, out: tl.Tensor[tl.f32, 4, N]):
    older = kept = first = x
    for turn in range(turns):
        before = x
        for _ in range(2):
            x = rolled(x)
        older = before
        grown = tl.empty(N * 4**turn, tl.f32, fill=turn)
        if turn == 1:
            kept, first = x, grown
    out[0, :], out[1, :], out[2, :], out[3, :] = x[:], older[:], kept[:], first[:N]


@pytest.mark.parametrize("n", [4, 300])
def test_each_turn_of_a_loop_makes_a_new_tensor(target, n):
    x, out = whole_numbers(n), np.zeros((4, n), np.float32)
    generations.specialize(N=n).on(target)(x, 5, out)
    assert np.array_equal(out, [*(np.roll(x, steps) + steps for steps in (10, 8, 4)), np.ones(n)])


@tl.kernel
def nested(x: Vector, out: tl.Tensor[tl.f32, 3, N], turns: int):
    kept, watched, crossed = x[:], x[:], x[:]
    for i in range(turns):
        before = watched
        for _ in range(i):
            for _ in range(turns):
                kept, watched, crossed = kept + 1, watched + before, crossed - kept
        kept, crossed = crossed + before, kept
    out[0, :], out[1, :], out[2, :] = kept, watched, crossed


@pytest.mark.parametrize("turns", [0, 1, 3])
def test_tiles_that_nested_loops_carry(target, turns):
    x, out, want = whole_numbers(21), *np.zeros((2, 3, 21), np.float32)
    nested.function(x, want, turns)
    nested.on(target)(x, out, turns)
    np.testing.assert_array_equal(out, want)


@tl.kernel
def summed_rows(table: Matrix, ids: tl.Tensor[tl.i64, 9], divisors: tl.Tensor[tl.i64, 9]):
    out = tl.empty((N,), tl.f32)
    out[:] = tl.sum(table[ids[2:5] // divisors[2:5], :] + table[ids[ids[3:6]], :], axis=0)
    return out


@pytest.mark.parametrize("step", [1, -1, 3])
def test_indices_past_a_slice_only_steer_prefetches(step):
    table, ids, divisors = whole_numbers(6, 200), *np.zeros((2, 9 * abs(step)), np.int64)[:, ::step]
    ids[:], divisors[2:5] = [2**62, 0, 4, 2, 3, 1, -(2**63), 2**40, -(2**63)], 1
    divisors[6] = -1
    with guard_pages():
        got = htp.compile(summed_rows, "cpu")(table, ids, divisors)
    np.testing.assert_array_equal(got, (table[ids[2:5]] + table[ids[ids[3:6]]]).sum(0))


@tl.kernel
def extremes(x: Vector) -> tuple[float, float, float, int]:
    return tl.max(x[:]), tl.min(x[:]), tl.prod(x[:]), tl.argmax(x[:])


@pytest.mark.parametrize("at, value", [(5, 3.0), (70_000, -2.0), (140_000, 0.5), (5, np.nan)])
def test_a_long_row_is_reduced_across_its_blocks(at, value):
    x = np.ones(140_001, np.float32)
    x[at] = value
    np.testing.assert_array_equal(extremes.on("cpu")(x), (x.max(), x.min(), x.prod(), x.argmax()))
