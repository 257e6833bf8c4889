"""Tiles that every iteration adds to the same elements are added up first, with the same result."""

import numpy as np
import pytest

import htp
import htp_tile as tl

M, N = tl.dims("M N")
Rows, Row = tl.Tensor[tl.i32, M, N], tl.Tensor[tl.i32, N]


@tl.kernel
def by_tiles(x: Rows, sums: Row, others: Row):
    for m, n in tl.parallel(M, N):
        tl.atomic_add(sums, n.index, tl.sum(x[m, n], axis=0))
        tl.atomic_add(others, n.index // 2, tl.sum(x[m, n], axis=0), where=n.index > 2)


@tl.kernel
def by_rows(x: Rows, sums: Row, others: Row):
    for i in tl.each(M):
        tl.atomic_add(sums, tl.arange(N), x[i, :])
        tl.atomic_add(others, (tl.arange(N) + i) % N, x[i, :])


@tl.kernel
def observed(x: Rows, sums: Row, others: Row):
    for i in tl.each(M):
        tl.atomic_max(others, tl.arange(N), tl.atomic_add(sums, tl.arange(N), x[i, :]) + x[i, :])


def halved(x):
    return np.bincount(np.arange(3, x.shape[1]) // 2, x.sum(0)[3:], x.shape[1])


@pytest.mark.parametrize(
    "kernel, is_combined, others",
    [
        (by_tiles, True, halved),
        (by_rows, True, lambda x: sum((np.roll(row, i) for i, row in enumerate(x)), np.zeros(x.shape[1]))),
        (observed, False, lambda x: x.sum(0)),
    ],
)
def test_sums(kernel, is_combined, others):
    package = htp.compile(kernel, "cpu")
    assert any(x["snapshot"] for x in package.manifest["passes"] if x["name"] == "combine-atomics") == is_combined
    for shape in [(0, 5), (1, 1), (7, 70), (1001, 37)]:
        x, (sums, rest) = (
            np.random.default_rng(shape).integers(0, 99, shape, np.int32),
            np.zeros((2, shape[1]), np.int32),
        )
        package(x, sums, rest)
        np.testing.assert_array_equal(sums, x.sum(0))
        np.testing.assert_array_equal(rest, others(x))
