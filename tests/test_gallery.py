"""The kernels of examples/gallery give what plain NumPy gives in f64, with empty groups and odd sizes."""

import os
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

import htp
from htp.cli import load_programs
from htp_pto.runtime import headers

KERNELS = {
    name: program
    for file in (Path(__file__).parents[1] / "examples/gallery").glob("*.py")
    for name, program in load_programs(str(file)).items()
}
RNG = np.random.default_rng(0)
OFFSETS, ORDER = np.array([0, 3, 3, 4, 150]), RNG.permutation(150)
GROUPS = [slice(*each) for each in pairwise(OFFSETS)]
SLOW = pytest.mark.skipif(not os.environ.get("HTP_SLOW_TESTS"), reason="simulating takes minutes; set HTP_SLOW_TESTS=1")
SIMULATED = [pytest.param(each, marks=SLOW) for each in ("cuda:sm_80", "cuda:sm_90a", "pto", "aie")]


@pytest.fixture(params=["cpu", *SIMULATED])
def target(request):
    if request.param == "pto" and not os.environ.get("PTO_ISA_ROOT"):
        headers.obtain()
    return request.param


@pytest.fixture
def kernels(target):
    return {name: each.on(target, simulate=target != "cpu") for name, each in KERNELS.items()}


def rand(*shape):
    return RNG.standard_normal(shape, np.float32)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def grouped(x, w, _):
    return np.concatenate([x[rows] @ each for rows, each in zip(GROUPS, w, strict=True)])


def attention(q, k, v, window=None):
    distance = np.subtract.outer(*[np.arange(q.shape[1])] * 2)
    is_seen = True if window is None else (distance >= 0) & (distance < window)
    return softmax(np.where(is_seen, q @ k.mT / np.sqrt(q.shape[2]), -np.inf), 2) @ v


def scan(x, step, a, b, c):
    state, y = np.zeros((len(x), *a.shape)), np.empty_like(x)
    for t in range(x.shape[1]):
        state = np.exp(step[:, t, None] * a) * state + b[:, t, :, None] * (step * x)[:, t, None]
        y[:, t] = np.einsum("bnd,bn->bd", state, c[:, t])
    return y


def convolution(x, w):
    z = np.einsum(
        "bsdt,td->bsd", np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (3, 0), (0, 0)]), 4, 1), w
    )
    return z / (1 + np.exp(-z))


CASES = {
    "grouped_matmul": ([rand(150, 21), rand(4, 21, 70), OFFSETS], grouped),
    "experts": (
        [rand(150, 21), rand(4, 21, 70), ORDER, OFFSETS],
        lambda x, w, order, _: grouped(x[order], w, _)[np.argsort(order)],
    ),
    "jagged_softmax": ([rand(150, 37), OFFSETS], lambda x, _: np.concatenate([softmax(x[g], 0) for g in GROUPS])),
    "embedding_bags": ([rand(150, 37), ORDER, OFFSETS], lambda table, ids, _: [table[ids[g]].sum(0) for g in GROUPS]),
    "window_attention": ([*rand(3, 2, 301, 12), 70], attention),
    "selective_scan": ([rand(2, 9, 70), abs(rand(2, 9, 70)), -abs(rand(5, 70)), *rand(2, 2, 9, 5)], scan),
    "causal_convolution": ([rand(2, 9, 70), rand(4, 70)], convolution),
}


def widened(arguments):
    return [each.astype(np.float64) if getattr(each, "dtype", None) == np.float32 else each for each in arguments]


@pytest.mark.parametrize("name", CASES)
def test_against_numpy(kernels, target, name):
    arguments, reference = CASES[name]
    if (target, name) == ("aie", "experts"):
        with pytest.raises(htp.Error, match="data decides how many turns"):
            kernels[name](*arguments)
        return
    np.testing.assert_allclose(kernels[name](*arguments), reference(*widened(arguments)), atol=1e-4)


def assert_gradients(loss, inputs, gradients):
    """By a central difference, along a random direction for each input."""
    for at, gradient in enumerate(gradients):
        step = 1e-5 * rand(*gradient.shape).astype(np.float64)
        up, down = (
            loss(*(x + sign * step if i == at else x for i, x in enumerate(widened(inputs)))) for sign in (1, -1)
        )
        np.testing.assert_allclose((gradient * step).sum(), (up - down) / 2, rtol=1e-3)


def test_attention_backward(kernels):
    q, k, v, d_out = rand(4, 2, 301, 12)
    log_sums = np.log(np.exp(q @ k.mT / 12**0.5).sum(2))
    gradients = kernels["attention_backward"](q, k, v, attention(q, k, v).astype(np.float32), log_sums, d_out)
    assert_gradients(lambda *inputs: (attention(*inputs) * d_out).sum(), (q, k, v), gradients)


def test_layer_norm_backward(kernels):
    x, weight, d_y = rand(150, 70), rand(70), rand(150, 70)

    def loss(x, weight):
        return ((x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * weight * d_y).sum()

    assert_gradients(loss, (x, weight), kernels["layer_norm_backward"](x, weight, d_y))


def test_dropout(kernels):
    x, residual = rand(2, 150, 70)
    y = kernels["dropout_add"](x, residual, 0.25, 7)
    is_kept = y != residual
    np.testing.assert_allclose(y, residual + is_kept * x / 0.75, atol=1e-5)
    assert abs(is_kept.mean() - 0.75) < 0.02
    np.testing.assert_array_equal(KERNELS["dropout_add"].on("numpy")(x, residual, 0.25, 7) != residual, is_kept)
