"""Matrix products of any shape and layout are exact on whole numbers, and touch nothing beyond their arguments."""

import ctypes
import mmap
from itertools import product as product_of

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import htp_tile as tl
from htp_cpu import hardware

M, N, K = tl.dims("M N K")
T, U = tl.dtype_var("T"), tl.dtype_var("U")
LIBC = ctypes.CDLL(None)
NEEDS_AVX2 = pytest.mark.skipif("avx2" not in hardware.host().features, reason="this CPU has no AVX2")


@tl.kernel
def product(a: tl.Tensor[T, M, K], b: tl.Tensor[T, K, N], c: tl.Tensor[U, M, N], d: tl.Tensor[U, M, N]):
    for m, n in tl.parallel(M, N):
        c[m, n] = a[m, :] @ b[:, n]
        d[m, n] += a[m, :] @ b[:, n] * 1 + a[m, ::-1] @ b[::-1, n]


def guarded(values, layout):
    """A copy in this layout, which ends where a page begins that nothing may touch."""
    stored = {"rows": values, "columns": values.T, "reversed": values[::-1, ::-1], "gaps": values.repeat(2, 1)}[layout]
    size = -(-max(stored.nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + size), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - stored.nbytes : size].view(values.dtype).reshape(stored.shape)
    copy[...] = stored
    return {"rows": copy, "columns": copy.T, "reversed": copy[::-1, ::-1], "gaps": copy[:, 1::2]}[layout]


SIZES = st.integers(0, 20) | st.sampled_from([31, 48, 64, 65, 97, 256, 257, 530])
LAYOUTS = st.sampled_from(["rows", "rows", "columns", "reversed", "gaps"])


@pytest.mark.parametrize(
    "operands, result",
    [(np.float32, np.float32), (np.float16, np.float32), (np.float64, np.float64), (np.int8, np.int32), (int, int)],
)
@settings(max_examples=120)
@given(SIZES, SIZES, SIZES, st.tuples(LAYOUTS, LAYOUTS, LAYOUTS))
def test_any_shape_and_layout(operands, result, m, k, n, layouts):
    check("cpu", operands, result, m, k, n, layouts)


@pytest.mark.parametrize("target", ["cpu", pytest.param("cpu:host-avx2", marks=NEEDS_AVX2)])
def test_shapes_that_cross_the_blocks_of_each_routine(target):
    shapes = [(1, 20000, 1), (1100, 9000, 1), (600, 70, 3), (3, 9000, 530), (1, 5000, 13), (2000, 3, 3), (1, 700, 1001)]
    shapes += [(5, 1100, 1030), (50, 300, 4100), (140, 600, 70), (140, 300, 530), (29, 64, 301)]
    for shape, layouts in product_of(shapes, product_of(["rows", "columns"], repeat=3)):
        check(target, np.float32, np.float32, *shape, layouts)


def check(target, operands, result, m, k, n, layouts):
    rng = np.random.default_rng(m + k + n)
    limit = 128 if operands is np.int8 else 9
    a, b = rng.integers(-limit, limit, (m, k)), rng.integers(-limit, limit, (k, n))
    want = a.astype(np.float64) @ b
    c, d = (guarded(np.full((m, n), 7, result), layouts[2]) for _ in range(2))
    product.on(target)(guarded(a.astype(operands), layouts[0]), guarded(b.astype(operands), layouts[1]), c, d)
    assert np.array_equal(c, want)
    assert np.array_equal(d, 7 + 2 * want)


def test_infinities_stay_in_their_own_row_and_column():
    a, b = np.ones((7, 5), np.float32), np.ones((5, 19), np.float32)
    a[2, 4], b[4, 18] = np.inf, np.nan
    c, d = np.zeros((2, 7, 19), np.float32)
    product.on("cpu")(a, b, c, d)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(c, (a[:, :, None] * b).sum(1))
