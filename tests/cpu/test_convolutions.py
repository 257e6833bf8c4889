"""Loops of products over shifted windows share one copy and join their depths, and neither may show."""

import numpy as np
import pytest
from guard_pages import guard_pages
from hypothesis import example, given, settings
from hypothesis import strategies as st

import htp
import htp_tile as tl

B, C, F, H, W, R, S = tl.dims("B C F H W R S")
Images = tl.Tensor[tl.f32, B, H, W, C]


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32)


def compiled(kernel):
    """With whether a halo is shared."""
    package = htp.compile(kernel, "cpu")
    return package.function(), any(package.path.glob("ir/*share-halos.py"))


@tl.kernel
def convolve(x: Images, weight: tl.Tensor[tl.f32, R, S, C, F]):
    y = tl.empty((B, H, W, F), tl.f32)
    for b in tl.each(B):
        for h, w in tl.parallel(H, W):
            acc = tl.zeros((h.size, w.size, F), tl.f32)
            for i in range(R):
                for j in range(S):
                    acc += tl.load(x, (b, h + 1 - 2 * i, w + j - 1, slice(None)), fill=3) @ weight[i, j, :, :]
            y[b, h, w, :] = acc
    return y


@pytest.fixture(scope="module")
def convolution():
    with guard_pages():
        function, has_halo = compiled(convolve)
        assert has_halo
        yield function


LAYOUTS = st.sampled_from([np.asarray, np.asfortranarray, lambda array: array[:, ::-1].copy()[:, ::-1]])


@settings(max_examples=60)
@given(
    st.tuples(*[st.sampled_from([0, 1, 2, 3, 5, 19])] * 3), st.integers(0, 3), st.integers(0, 3), st.just(9), LAYOUTS
)
@example((12, 20, 40), 3, 3, 150, np.asarray)  # the rows of an image share one packing of the weights
@example((7, 7, 16), 3, 3, 300, np.asarray)  # or are copied into one matrix
def test_a_convolution(convolution, sizes, rows, columns, filters, layout):
    (height, width, channels), x = sizes, whole_numbers(2, *sizes)
    weight = whole_numbers(rows, columns, channels, filters)
    padded = np.pad(x, [(0, 0), (3, 1), (1, 1), (0, 0)], constant_values=3)
    want = np.zeros((2, height, width, filters), np.float32)
    for i, j in np.ndindex(rows, columns):
        want += padded[:, 4 - 2 * i :, j:][:, :height, :width] @ weight[i, j]
    np.testing.assert_array_equal(convolution(x, layout(weight)), want)


@tl.kernel
def strided(x: tl.Tensor[tl.f16, H, C], weight: tl.Tensor[tl.f16, 3, C, F]):
    y = tl.empty(((H + 1) // 2, F), tl.f32)
    for h in tl.parallel((H + 1) // 2):
        acc = tl.zeros((h.size, F), tl.f32)
        for i in range(3):
            acc += tl.load(x, (2 * h.index + i - 1, slice(None)), fill=0) @ weight[i, :, :]
        y[h, :] = acc
    return y


def test_a_strided_window_whose_zeros_meet_an_infinity():
    x, weight = whole_numbers(41, 8).astype(np.float16), whole_numbers(3, 8, 5).astype(np.float16)
    weight[0, 0, 0] = np.inf
    function, has_halo = compiled(strided)
    with np.errstate(invalid="ignore"):
        want = sum(np.pad(x, [(1, 1), (0, 0)])[i : 41 + i : 2].astype(np.float32) @ weight[i] for i in range(3))
    assert has_halo and np.isnan(want[0, 0])
    np.testing.assert_array_equal(function(x, weight), want)


@tl.kernel
def overwritten(x: tl.Tensor[tl.f32, H, C], weight: tl.Tensor[tl.f32, C, C]):
    for h in tl.tiles(H, size=4):
        for i in range(3):
            x[h, :] = tl.load(x, (h + i - 1, slice(None)), fill=0) @ weight[:, :]


@tl.kernel
def fed_back(x: tl.Tensor[tl.f32, H, C], weight: tl.Tensor[tl.f32, C, C]):
    """Its matrices lie end to end, but each turn's sum is needed."""
    acc, seen = tl.zeros((H, 2), tl.f32), tl.zeros((H, 2), tl.f32)
    for i in range(C // 2):
        acc += x[:, 2 * i : 2 * i + 2] @ weight[2 * i : 2 * i + 2, :2]
        seen += acc
    x[:, :2] = seen


@tl.kernel
def heads(x: tl.Tensor[tl.f32, H, C], weight: tl.Tensor[tl.f32, C, C]):
    left, right, acc = x[:, :].reshape(H, 3, C // 3), weight[:, :].reshape(3, C // 3, C), x[:, :]
    for i in range(1, 3):
        acc += left[:, i, :] @ right[i, :, :]
    x[:, :] = acc


@pytest.mark.parametrize("kernel", [overwritten, fed_back, heads])
def test_loops_that_are_almost_convolutions(kernel):
    got, want, weight = whole_numbers(9, 24), whole_numbers(9, 24), whole_numbers(24, 24)
    kernel.on("cpu")(got, weight)
    kernel.on("numpy")(want, weight)
    np.testing.assert_array_equal(got, want)


@tl.kernel
def chosen(x: tl.Tensor[tl.f32, H, R, C], weight: tl.Tensor[tl.f32, 2, R, C, F], choices: tl.Tensor[tl.i64, R]):
    acc = tl.zeros((H, F), tl.f32)
    for i in range(R):
        acc += x[:, i, :] @ weight[choices[i] % 2, i, :, :]
    return acc


def test_matrices_that_a_loaded_index_chooses_are_not_joined():
    x, weight, choices = whole_numbers(5, 4, 3), whole_numbers(2, 4, 3, 7), np.array([0, 1, 1, 0])
    want = sum(x[:, i] @ weight[choice, i] for i, choice in enumerate(choices))
    np.testing.assert_array_equal(chosen.on("cpu")(x, weight, choices), want)


@tl.kernel
def one_channel(x: tl.Tensor[tl.f32, B, H, 1], weight: tl.Tensor[tl.f32, 1, F]):
    return 2 * ((x + 1) @ weight)


def test_low_matrices_of_one_column_are_stacked():
    x, weight = whole_numbers(4, 5, 1), whole_numbers(1, 3)
    np.testing.assert_array_equal(one_channel.on("cpu")(x, weight), 2 * ((x + 1) @ weight))
