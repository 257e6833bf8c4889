"""Sizes that the front end's proofs rule out are refused."""

import numpy as np
import pytest

import htp
import htp_tile as tl

K, M, N = tl.dims("K M N")


@tl.kernel
def count(x: tl.Tensor[tl.u8, K, M, N]) -> int:
    return K * M * N


def broadcast(*shape):
    return np.broadcast_to(np.uint8(0), shape)


@pytest.mark.parametrize(
    ("x", "words"),
    [
        (broadcast(1, 1, 2**40), "the dim `N` is 1099511627776"),
        (broadcast(2**16, 2**16, 2**16), "`x` has the shape (65536, 65536, 65536)"),
        (np.empty((0, 2**40, 1), np.uint8), "the dim `M`"),
        (np.empty((0, 2**30, 2**30), np.uint8), "less than 2**48"),
    ],
    ids=["a long axis", "many elements", "a long axis of nothing", "an empty axis beside many elements"],
)
def test_an_argument_that_is_too_large_is_refused(target, x, words):
    with pytest.raises(htp.Error) as caught:
        count.on(target)(x)
    assert caught.value.code == "call.too-large" and words in caught.value.message


def test_the_largest_sizes_are_taken(target):
    assert count.on(target)(broadcast(1, 256, 2**40 - 1)) == 2**48 - 256
    assert count.on(target)(np.empty((0, 3, 2**40 - 1), np.uint8)) == 0


def test_an_int_that_is_a_length_has_a_dims_limit():
    @tl.kernel
    def last(x: tl.Tensor[tl.u8, N], N: int) -> int:
        return x[N - 1]

    assert last.on("numpy")(broadcast(3), 3) == 0
    with pytest.raises(htp.Error, match=r"below 2\*\*40"):
        last.on("numpy")(broadcast(2**40), 2**40)


def test_a_dim_cannot_be_fixed_beyond_the_limit():
    assert count.specialize(N=2**40 - 1).values == {"N": 2**40 - 1}
    with pytest.raises(htp.Error, match=r"below 2\*\*40"):
        count.specialize(N=2**40)


def test_a_product_of_unrelated_dims_wraps(target):
    a_, b_, c_, d_ = tl.dims("A B C D")

    @tl.kernel
    def wraps(
        a: tl.Tensor[tl.u8, a_], b: tl.Tensor[tl.u8, b_], c: tl.Tensor[tl.u8, c_], d: tl.Tensor[tl.u8, d_]
    ) -> bool:
        return a_ * b_ * c_ * d_ < 0

    x = np.zeros(2**16, np.uint8)
    assert wraps.on(target)(x, x, x, x[: 2**15]) is True
