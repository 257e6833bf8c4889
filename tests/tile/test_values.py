"""Each case is one expression, run on tiles with `xp = tl` and on arrays with `xp = np`."""

import functools
import inspect
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import htp
import htp_tile as tl

M, N = tl.dims("M N")
TABLE = np.array([3, 1, 4, 1, 5], np.int32)
BF16, F8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn


def check(target, cases, shapes=((5, 6),)):
    """A case is a function of (xp, x, i), or a pair of one for the kernel and one for NumPy."""
    pairs = [case if isinstance(case, tuple) else (case, case) for case in cases]
    functions = [pair[0] for pair in pairs]

    @tl.kernel
    def run_all(
        x: tl.Tensor[tl.f32, M, N],
        i: tl.Tensor[tl.i32, M, N],
        values: tl.Tensor[tl.f64, len(cases), 400],
        shapes: tl.Tensor[tl.i64, len(cases), 4],
    ):
        for row, function in enumerate(functions):
            value = tl.astype(function(tl, x[:, :], i[:, :]), tl.f64)
            values[row, : value.size] = value.flatten()
            for axis, size in enumerate(value.shape):
                shapes[row, axis] = size

    rng = np.random.default_rng(0)
    for shape in shapes:
        x, i = rng.standard_normal(shape).astype(np.float32), rng.integers(-4, 5, shape, np.int32)
        values, sizes = np.zeros((len(cases), 400)), np.full((len(cases), 4), -1)
        run_all.on(target)(x, i, values, sizes)
        for row, (function, reference) in enumerate(pairs):
            with np.errstate(all="ignore"):
                want = np.asarray(reference(np, x, i)).astype(np.float64)
            source = inspect.getsource(function)
            assert tuple(sizes[row][sizes[row] >= 0]) == want.shape, source
            np.testing.assert_allclose(values[row, : want.size], want.ravel(), rtol=2e-5, atol=2e-6, err_msg=source)


def test_operators(target):
    check(
        target,
        [
            lambda xp, x, i: (x + i) * 2 - x / 3,
            lambda xp, x, i: i // 3 + i % -3 + 7 // i + 7 % i,
            lambda xp, x, i: x // 0.75 + x % 0.75,
            lambda xp, x, i: x**2 + x**3 + x**-1 + x**0 + abs(x) ** 0.5 + abs(x) ** 1.5 + 2**x,
            lambda xp, x, i: i**5 + i**0 + 2 ** abs(i),
            lambda xp, x, i: (i << 2) ^ (i >> 1) | ~i & 5,
            lambda xp, x, i: ((x > 0) & ~(i == 2)) | (x <= i),
            lambda xp, x, i: (x > 0) + (i > 0),
            lambda xp, x, i: (i.astype(np.uint8) > -1) & (i.astype(np.int8) < 300) & (i != 2**40) & (i < 2.5),
            lambda xp, x, i: i.astype(np.uint64) > -x.shape[0],
            lambda xp, x, i: i.astype(np.int8) * 100 + i.astype(np.uint8),
            lambda xp, x, i: (i.astype(np.uint64) & 2**64 - 2) >> 50,
            lambda xp, x, i: -x + (+i) + x[:, :1] - x[0] * x[:, 0][:, None],
            lambda xp, x, i: xp.where(i > 0, x, 0) + xp.where(x > 0, 1.5, 2) + xp.where(True, i, 1),
            lambda xp, x, i: xp.clip(x, -0.5, 0.5) + xp.clip(i.astype(np.int8), None, 1000),
            lambda xp, x, i: xp.floor(x) + xp.ceil(x) + xp.trunc(x) + xp.round(x, 1) + xp.round(i * 7, -1),
            lambda xp, x, i: xp.exp(x) + xp.log1p(abs(x)) + xp.arctan2(x, i) + xp.sqrt(abs(i)) + xp.sign(x),
            lambda xp, x, i: xp.logical_and(i, x > 0) ^ xp.logical_or(xp.logical_not(i), xp.isnan(x / i * 0)),
            lambda xp, x, i: xp.maximum(x, i) + xp.minimum(i, 1) + xp.square(i) + xp.maximum(1, 2.5),
            lambda xp, x, i: x * np.float32(2) + TABLE[2] + TABLE[abs(i)],
            (lambda xp, x, i: tl.cdiv(i, 3) + tl.cdiv(N, 4), lambda xp, x, i: -(-i // 3) + 2),
        ],
    )


def test_python_on_scalars(target):
    check(
        target,
        [
            lambda xp, x, i: min(x[0, 0], x[0, 1], 0.25) + max(i[0, 0], 1) + max(x[1]) + abs(i[1, 1]),
            lambda xp, x, i: int(x[0, 0] * 100) + float(i[0, 0]) + bool(i[0, 1]) + round(x[1, 1] * 9),
            lambda xp, x, i: math.floor(x[0, 0]) + math.ceil(x[0, 1]) + math.log(len(x), 3) + math.isqrt(x.size),
            lambda xp, x, i: math.hypot(x[0, 0], 1) + math.atan(x[0, 1]) + math.fmod(x[0, 2], 0.3),
            lambda xp, x, i: sum(divmod(i[0, 0], 3)) + math.prod(x.shape) + 2 ** len(x) + len(x) ** -1,
            lambda xp, x, i: (i[0, 0] and x[0, 0]) + (i[0, 1] or 7) + (not i[0, 2]) + (-1 < i[0, 3] <= 2),
            lambda xp, x, i: x[0] if i[0, 0] > 0 else x[1] * 2,
            lambda xp, x, i: (i[0, 0] in (1, 2, 3)) + (len(x) in range(1, 9, 2)) * 2 + (x.shape == (5, 6)) * 4,
            lambda xp, x, i: (x.dtype == np.float32) + (i.dtype in (np.int32, np.int64)) + isinstance(len(x), int),
            lambda xp, x, i: (0.5, 1.5, 2.5, 3.5, 4.5)[i[0, 0]] + any(v > 9 for v in (i[0, 0], i[0, 1])),
            lambda xp, x, i: functools.reduce(operator.add, [x * k for k in range(4) if k != 2]),
            lambda xp, x, i: sum(map(functools.partial(xp.maximum, 0), (x, i))),
            lambda xp, x, i: (y := x * 2) + y + {"a": x, **dict.fromkeys("bc", i)}["c"],
            lambda xp, x, i: (lambda a, *rest, scale=2, **named: a * scale + rest[1] + named["z"])(*(x, 1, i), z=3),
        ],
    )


def test_basic_indexing(target):
    check(
        target,
        [
            lambda xp, x, i: x[1:] - x[:-1],
            lambda xp, x, i: x[::-1, ::2],
            lambda xp, x, i: x[-3:100, 4:1:-2],
            lambda xp, x, i: x[None, ..., -1, None],
            lambda xp, x, i: x[9:, :-9],
            lambda xp, x, i: x[-100::-1, 100::-3],
            lambda xp, x, i: x[i[0, 0] : i[0, 1] + 3, i[1, 0] :],
            lambda xp, x, i: x[:, i[0, 0] : i[0, 1] : i[0, 2] * 2 + 1],
            lambda xp, x, i: x[:: len(x) - 4, : x.shape[1] // 2],
            lambda xp, x, i: x[i[0, 0] % 2 - 1],
        ],
        shapes=[(5, 6), (2, 3), (7, 4)],
    )


def test_advanced_indexing(target):
    check(
        target,
        [
            lambda xp, x, i: x[i[0]],
            lambda xp, x, i: x[1:4, i],
            lambda xp, x, i: x[i[:, :1], i[0][None, :]],
            lambda xp, x, i: x[i[0], 2],
            lambda xp, x, i: x[[0, -1], None, ::-1],
            lambda xp, x, i: x.reshape(5, 2, 3)[i[0], :, 1],
            lambda xp, x, i: x.reshape(5, 2, 3)[:, 1, i[0] % 3],
            lambda xp, x, i: x.reshape(2, 5, 3)[:, i[0], ..., i[1] % 3],
            lambda xp, x, i: x[None, i[0].astype(np.int8)],
            lambda xp, x, i: xp.take_along_axis(x, i[:, :2], 1) + xp.take(x, i[:, :2]),
        ],
    )


def test_shapes(target):
    check(
        target,
        [
            lambda xp, x, i: x.T.reshape(-1, 3) + x.reshape((10, -1)),
            lambda xp, x, i: xp.moveaxis(x.reshape(5, 2, 3), 0, -1).swapaxes(0, 1).mT.transpose(2, 0, 1),
            lambda xp, x, i: xp.squeeze(xp.expand_dims(x, (0, 2))) + xp.flip(x) + xp.flip(i, 1),
            lambda xp, x, i: xp.concatenate([x, i[:2], x[:0]]),
            lambda xp, x, i: xp.stack((x, i), axis=-1) + xp.broadcast_to(x[:, :1, None], (5, 6, 2)),
            lambda xp, x, i: xp.split(x, 2, axis=1)[1] + xp.split(i, [1, 4], axis=1)[1],
            lambda xp, x, i: xp.pad(x, ((1, 0), (0, 2)), constant_values=7),
            lambda xp, x, i: xp.pad(x, 2, "edge") + xp.pad(x, (1, 3), "wrap") + xp.pad(i, 2, "reflect"),
            lambda xp, x, i: xp.tril(x, 1) + xp.triu(i, -2) + xp.eye(5, 6, 1),
            lambda xp, x, i: xp.roll(x, 2, 1) + xp.roll(x, i[0, 0]) + xp.repeat(x[:, :3], 2, 1),
            lambda xp, x, i: xp.zeros_like(i) + xp.ones_like(x) + xp.full_like(i, 3) + xp.full((5, 1), x[0, 0]),
            lambda xp, x, i: xp.arange(10, 0, -2)[:, None] + xp.arange(i[0, 0], i[0, 0] + 6) + xp.ones(6),
            lambda xp, x, i: x.view(np.int32) >> 20,
            lambda xp, x, i: i.view(np.uint8),
            lambda xp, x, i: i.astype(np.int8).view(np.int16),
        ],
    )


def add_pairs(a, b):
    return a[0] + b[0], tl.maximum(a[1], b[1])


def test_reductions(target):
    check(
        target,
        [
            lambda xp, x, i: x.sum() + i.prod(axis=0) + xp.sum(x > 0, axis=(0, 1), keepdims=True),
            lambda xp, x, i: x.mean(axis=1, keepdims=True) + i.var(axis=0, ddof=1) + xp.std(x),
            lambda xp, x, i: x.max(axis=-1) + xp.min(i) + xp.max(x[:, :0], axis=1, initial=-1),
            lambda xp, x, i: x.argmax() + xp.argmin(i, axis=0, keepdims=True) + xp.count_nonzero(i),
            lambda xp, x, i: xp.any(i == 4, axis=0) + 2 * xp.all(i, axis=0) + 4 * xp.all(x[:0] > 0),
            lambda xp, x, i: xp.cumsum(x, axis=1) + xp.cumprod(i, axis=0) + xp.cumsum(i > 0).reshape(5, 6),
            lambda xp, x, i: xp.sum(i.astype(np.int8) * 30, dtype=np.int8),
            lambda xp, x, i: xp.sort(x, axis=0) + xp.argsort(x),
            (lambda xp, x, i: tl.argsort(i, descending=True), lambda xp, x, i: np.argsort(-i, stable=True)),
            (
                lambda xp, x, i: tl.scan(lambda a, b: a + b + x[0, 0], x, axis=1, reverse=True),
                lambda xp, x, i: np.cumsum(x[:, ::-1] + x[0, 0], 1)[:, ::-1] - x[0, 0],
            ),
            (lambda xp, x, i: sum(tl.reduce(add_pairs, (x, i), 0, (1, -9))), lambda xp, x, i: x.sum(0) + 1 + i.max(0)),
            (lambda xp, x, i: tl.reduce(lambda a, b: a if a > b else b, x, 1), lambda xp, x, i: x.max(1)),
        ],
    )


def test_products(target):
    check(
        target,
        [
            lambda xp, x, i: x @ i.T + x @ x[0] + x[:, 0] @ x[:, :5] + x[0] @ x[1],
            lambda xp, x, i: x.reshape(5, 2, 3) @ x[:3],
            lambda xp, x, i: i.astype(np.int8) @ abs(i).astype(np.uint8).T,
            lambda xp, x, i: xp.outer(x[0], i[1]) + xp.dot(x.T, x) + xp.dot(2, x[0]),
            lambda xp, x, i: xp.dot(x[:, :2], x.reshape(5, 2, 3)),
            lambda xp, x, i: xp.einsum("ij,kj,kl->li", x, x, x),
            lambda xp, x, i: xp.einsum("...a,...a", x, x) + xp.einsum("ii->i", x[:, :5]) + xp.einsum("ij->", i),
            lambda xp, x, i: xp.einsum("bij,bkj->kbi", x.reshape(5, 2, 3), x[:, None, :3]),
        ],
    )


@pytest.mark.parametrize(
    "a, b, function, want",
    [
        (np.int8, np.uint8, operator.add, np.int16),
        (np.uint32, np.int8, operator.mul, np.int64),
        (np.int8, np.float16, operator.add, np.float16),
        (np.int16, np.float16, operator.add, np.float32),
        (np.int64, np.float32, operator.add, np.float32),
        (np.float16, BF16, operator.add, np.float32),
        (F8, F8, operator.add, np.float32),
        (np.int64, np.int64, operator.truediv, np.float32),
        (np.int64, bool, lambda a, b: a * 0.5, np.float32),
        (BF16, bool, lambda a, b: a * math.sqrt(N) + N + b, BF16),
        (bool, bool, lambda a, b: a + 1, np.int64),
        (np.uint8, bool, lambda a, b: tl.exp(a), np.float32),
        (np.uint8, bool, lambda a, b: tl.cumsum(a), np.int32),
        (np.uint32, bool, lambda a, b: tl.sum(a), np.uint32),
        (np.float16, np.float16, operator.matmul, np.float32),
        (bool, bool, operator.matmul, np.int32),
        (bool, bool, lambda a, b: tl.where(a, 1.0, 0), np.float32),
        (np.float64, bool, lambda a, b: tl.mean(a), np.float64),
    ],
)
def test_promotion(a, b, function, want):
    @tl.kernel
    def combine(x: tl.Tensor[a, N], y: tl.Tensor[b, N]):
        return function(x[:], y[:])

    assert combine.on("numpy")(np.ones(2, a), np.ones(2, b)).dtype == want


def test_integers_wrap_alike_when_constant(target):
    def mix(n):
        h = n * 6364136223846793005 + 1442695040888963407
        return (h * h * 0x9E3779B97F4A7C15 >> 7) // 3 + n // (n - n) + (1 << n * 30) + (n + (2**63 - 1) > n)

    @tl.kernel
    def both(x: tl.Tensor[tl.f32, N], n: int, fixed: tl.Const[int]) -> tuple[int, int, int]:
        return mix(n), mix(fixed), mix(N)

    with np.errstate(all="ignore"):
        h = np.int64(3) * 6364136223846793005 + 1442695040888963407
        want = (h * h * (0x9E3779B97F4A7C15 - 2**64) >> 7) // 3
    assert both.on(target)(np.zeros(3, np.float32), 3, 3) == (want, want, want)


@pytest.mark.parametrize("dtype, fast", [(tl.f32, 1), (tl.bf16, 2)])
def test_functions_are_fast_when_asked_or_when_all_outputs_are_narrow(dtype, fast):
    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, N], y: tl.Tensor[dtype, N]):
        y[:] = tl.exp(x[:]) + tl.sin(x[:], precision="fast") + tl.cos(x[:], precision="exact") + math.exp(N)

    (snapshot,) = (htp.compile(kernel, "numpy").path / "ir").glob("00*.py")
    assert snapshot.read_text().count("precision='fast')") == fast
