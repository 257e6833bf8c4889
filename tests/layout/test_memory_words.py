"""Panels whose words hold neighbours along the depth give NumPy's answers, in products and everywhere else."""

from typing import Annotated

import ml_dtypes
import numpy as np
import pytest

import htp
import htp_layout as lay
import htp_tile as tl

K, M, N = tl.dims("K M N")
# With 512 bits and VNNI if the host has them; with 256 and `pmaddwd`; with 128 and no FMA.
CPUS = ["cpu", "cpu:x86-64-v3", "cpu:x86-64-v2"]
SHAPES = [(1, 64, 70), (3, 37, 16), (7, 200, 133), (29, 2100, 5), (2, 0, 3), (0, 8, 8), (1, 9000, 1)]


def values(dtype, bits, *shape):
    random = np.random.default_rng(shape)
    if dtype.is_float:
        return random.standard_normal(shape).astype(dtype.dtype)
    least = -(1 << bits - 1) if dtype.kind == "int" else 0
    return random.integers(least, least + (1 << bits), shape).astype(dtype.dtype)


def packed(dtype, bits, width=16):
    return Annotated[tl.Tensor[dtype, K, N], lay.Panels(width, bits)]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * np.abs(expected).max(initial=1))


def runnable(target):
    try:
        htp.compile(unpacked(tl.i8, 4), target).function()
    except htp.Error as error:
        pytest.skip(error.message)


def unpacked(dtype, bits):
    @tl.kernel
    def unpack(w: packed(dtype, bits), rows: tl.Tensor[tl.i32, M]):
        return w[:, :], w[1:, 2:], w[::2, :], w[rows[:], 0], w[:, N - 1], w[K - 1, :]

    return unpack


@pytest.mark.parametrize("dtype, bits", [(tl.i8, 4), (tl.u8, 2), (tl.bf16, 16)])
def test_every_read(target, dtype, bits):
    w, rows = values(dtype, bits, 21, 35), np.array([20, 3, 0, 9], np.int32)
    words = lay.relayout(w, lay.Panels(bits=bits))
    assert words.data.dtype == np.int32 and words.data.shape == (3, -(-21 * bits // 32), 16)
    np.testing.assert_array_equal(np.asarray(words), w, strict=True)
    wanted = w, w[1:, 2:], w[::2], w[rows, 0], w[:, -1], w[-1]
    for got, each in zip(unpacked(dtype, bits).on(target)(words, rows), wanted, strict=True):
        np.testing.assert_array_equal(got, each, strict=True)


def test_the_layout_says_where_each_field_is():
    w, facet = values(tl.u8, 4, 11, 19), lay.Panels(8, bits=4)
    data = lay.relayout(w, facet).data.view(np.uint8).ravel()
    fields, layout = np.stack([data & 15, data >> 4], 1).ravel(), facet.layout(w.shape)
    assert all(fields[layout((row, column))] == w[row, column] for row, column in np.ndindex(w.shape))


@pytest.mark.parametrize("dtype, bits", [(tl.i8, 4), (tl.bf16, 16)])
def test_a_kernel_packs(target, dtype, bits):
    @tl.kernel
    def pack(w: tl.Tensor[dtype, K, N]) -> packed(dtype, bits):
        return lay.relayout(w, lay.Panels(bits=bits))

    w = values(dtype, bits, 13, 21)
    np.testing.assert_array_equal(pack.on(target)(w).data, lay.relayout(w, lay.Panels(bits=bits)).data)


@pytest.mark.parametrize(
    "cpu, left, right, bits, width",
    [
        *((cpu, tl.i8, tl.i8, bits, 16) for cpu in CPUS[:2] for bits in (4, 8)),
        ("cpu", tl.bf16, tl.bf16, 16, 64),
        (CPUS[1], tl.bf16, tl.bf16, 16, 16),
        ("cpu", tl.i8, tl.u8, 2, 32),
        ("cpu", tl.u8, tl.i8, 1, 16),
        (CPUS[2], tl.f32, tl.u8, 4, 16),
        ("cpu", tl.i32, tl.i8, 8, 16),
        ("cpu", tl.i8, tl.i8, 4, 3),
    ],
)
def test_products_of_any_rows_and_columns(cpu, left, right, bits, width):
    @tl.kernel
    def product(x: tl.Tensor[left, M, K], w: packed(right, bits, width), top: int, bottom: int, first: int):
        return x[:, top:bottom] @ w[top:bottom, first:]

    runnable(cpu)
    for m, k, n in SHAPES:
        x, w = values(left, 8, m, k), values(right, bits, k, n)
        for top, bottom, first in [(0, k, 0), (3, max(k - 2, 0), 1), (32, 65, 17)]:
            if right.is_float:  # what shares a word with the last row must not reach the sums
                w = values(right, bits, k, n)
                w[bottom:] = w[:top] = np.inf
            wanted = x[:, top:bottom].astype(np.float64) @ w[top:bottom, first:].astype(np.float64)
            got = product.on(cpu)(x, lay.relayout(w, lay.Panels(width, bits)), top, bottom, first)
            close(got, wanted) if left.is_float else np.testing.assert_array_equal(got, wanted)


def quantised(bits, group):
    groups = tl.cdiv(K, group)

    @tl.kernel
    def product(
        x: tl.Tensor[tl.i8, M, K],
        x_scales: tl.Tensor[tl.f32, M, groups],
        w: packed(tl.i8, bits),
        w_scales: tl.Tensor[tl.f16, groups, N],
    ):
        y = tl.empty((M, N), tl.f32)
        for m, n in tl.parallel(M, N):
            acc = tl.ones((m.size, n.size), tl.f32)
            for k in tl.tiles(K, size=group):
                acc += (x[m, k] @ w[k, n]) * x_scales[m, k.start // group][:, None] * w_scales[k.start // group, n]
            y[m, n] = acc
        return y

    return product


def spread(scales, group, depth, axis):
    return np.repeat(scales.astype(np.float64), group, axis).take(range(depth), axis)


@pytest.mark.parametrize("cpu, bits, group", [("cpu", 4, 32), ("cpu", 8, 12), (CPUS[1], 4, 32), ("numpy", 4, 64)])
def test_groups_with_scales_are_one_product(cpu, bits, group):
    runnable(cpu)
    package = htp.compile(quantised(bits, group), cpu)
    assert cpu == "numpy" or b"_scaled(" in package.read(
        next(x["snapshot"] for x in package.manifest["passes"] if x["name"] == "vectorise")
    )
    for m, k, n in SHAPES:
        x, w, count = values(tl.i8, 8, m, k), values(tl.i8, bits, k, n), -(-k // group)
        x_scales, w_scales = values(tl.f32, 0, m, count), values(tl.f16, 0, count, n)
        words = lay.relayout(w, lay.Panels(bits=bits))
        y = package(x, x_scales, words, w_scales)
        close(y, 1 + (x * spread(x_scales, group, k, 1)) @ (w * spread(w_scales, group, k, 0)))
        if m:  # a row's bits don't depend on the other rows
            np.testing.assert_array_equal(package(x[-1:], x_scales[-1:], words, w_scales), y[-1:])


def test_weights_that_are_scaled_before_the_product_and_checks_in_the_loop():
    @tl.kernel
    def product(x: tl.Tensor[tl.f32, M, K], w: packed(tl.i8, 4), scales: tl.Tensor[tl.f32, 3, N], count: int):
        acc = tl.zeros((M, N - 5), tl.f32)
        for g in range(1, count):
            assert 16 * g + 16 <= K
            acc += x[:, 16 * g : 16 * g + 16] @ (w[16 * g : 16 * g + 16, 5:].astype(tl.f32) * scales[g, 5:] * 2)
        return acc

    x, w, scales = values(tl.f32, 0, 5, 64), values(tl.i8, 4, 64, 40), values(tl.f32, 0, 3, 40)
    words = lay.relayout(w, lay.Panels(bits=4))
    close(product(x, words, scales, 3), 2 * x[:, 16:48] @ (w[:48] * spread(scales, 16, 48, 0))[16:, 5:])
    assert not product(x, words, scales, 0).any()
    with pytest.raises(htp.Error, match="out of range"):
        product(x, words, scales, 4)


def test_a_simulated_gpu():
    x, w = values(tl.i8, 8, 3, 40), values(tl.i8, 4, 40, 20)
    x_scales, w_scales = values(tl.f32, 0, 3, 2), values(tl.f16, 0, 2, 20)
    y = quantised(4, 32).on("cuda", simulate=True)(x, x_scales, lay.relayout(w, lay.Panels(bits=4)), w_scales)
    close(y, 1 + (x * spread(x_scales, 32, 40, 1)) @ (w * spread(w_scales, 32, 40, 0)))


def test_refusals():
    for array, bits, words in [
        (np.zeros((2, 2), np.float32), 16, "packs bf16"),
        (np.zeros((2, 2), ml_dtypes.bfloat16), 8, "packs i8 or u8"),
        (np.full((2, 2), 8, np.int8), 4, "does not fit"),
    ]:
        with pytest.raises(htp.Error, match=words):
            lay.relayout(array, lay.Panels(bits=bits))
    with pytest.raises(htp.Error, match="1, 2, 4, 8 or 16"):
        lay.Panels(bits=3)

    @tl.kernel
    def by_rows(w: packed(tl.i8, 8)):
        for k in tl.parallel(K):
            w[k, :] = 1

    with pytest.raises(htp.Error, match="whole columns"):
        htp.compile(by_rows, "numpy")
