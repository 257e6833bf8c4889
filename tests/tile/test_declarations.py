"""What annotations declare, here all postponed."""

from __future__ import annotations

import json
import math
from typing import Annotated

import numpy as np
import pytest

import htp
import htp_tile as tl
from htp_tile.signature import Signature

M, N = tl.dims("M N")


def make(dtype, width):
    rows = tl.dims("rows")

    @tl.kernel
    def count(x: Annotated[tl.Tensor[dtype, rows, width], "kept"]) -> int:
        return x.shape[0]

    return count


def test_annotations_see_the_locals_around_them():
    narrow, wide = make(tl.i8, 2), make(np.float64, 3)
    assert narrow.on("numpy")(np.zeros((5, 2), np.int8)) == 5
    assert wide.on("numpy")(np.zeros((4, 3))) == 4
    assert narrow.declaration.parameters[0].extras == ("kept",)


def test_sizes_may_be_expressions_and_int_parameters():
    @tl.kernel
    def sizes(
        flat: tl.Tensor[tl.u8, M * N], blocks: tl.Tensor[tl.u8, tl.cdiv(N, 4), M + 1], extra: int
    ) -> tl.Tensor[tl.u8, N + extra]:  # noqa: F821
        return tl.empty((N + extra,), tl.u8, fill=1)

    assert sizes.on("numpy")(np.zeros(15, "u1"), np.zeros((2, 4), "u1"), 2).shape == (7,)
    with pytest.raises(htp.Error, match="axis 0 of `blocks` has length 3"):
        sizes.on("numpy")(np.zeros(15, "u1"), np.zeros((3, 4), "u1"), 2)


def test_the_manifest_holds_the_signature_as_strict_json():
    @tl.kernel
    def clamp(x: tl.Tensor[tl.f32, 2 * N], low: float = -math.inf, *, high: tl.Const[float] = math.nan):
        x[:] = tl.maximum(x[:], low)

    (entry,) = htp.compile(clamp, "numpy").manifest["entrypoints"]
    signature = Signature.from_json(json.loads(json.dumps(entry, allow_nan=False)))
    x, low = signature.parameters
    assert (x.shape, x.written, low.default) == ((2 * N,), True, -math.inf)
    assert math.isnan(signature.constants["high"])


@pytest.mark.parametrize("names", ["", "M M", "2x", "for", "a-b", 3])
def test_a_bad_dim_name(names):
    with pytest.raises(htp.Error, match="tile.bad-name"):
        tl.dims(names)


def unannotated(x): ...
def no_dtype(x: tl.Tensor[M, N]): ...
def bare(x: tl.Tensor): ...
def negative(x: tl.Tensor[tl.f32, -1]): ...
def halved(x: tl.Tensor[tl.f32, N / 2]): ...
def undefined(x: tl.Tensor[tl.f32, NN]): ...  # noqa: F821
def text(x: str): ...
def const_text(x: tl.Const[str]): ...
def variadic(*xs: int): ...
def bad_default(x: int = 1.5): ...
def bad_result(x: int) -> list: ...
def unsolvable(x: tl.Tensor[tl.f32, M + N]): ...
def takes_tile(x: tl.Tile[tl.f32, 4]): ...


@pytest.mark.parametrize(
    "function, words",
    [
        (unannotated, "has no annotation"),
        (no_dtype, "must start with an element type"),
        (bare, "needs a subscript"),
        (negative, "is not a size"),
        (halved, "divided with `/`"),
        (undefined, "did you mean `N`?"),
        (text, "`str` is not a type"),
        (const_text, "not a constant's type"),
        (variadic, "any number of arguments"),
        (bad_default, "must be an int"),
        (bad_result, "`list` is not a type"),
        (unsolvable, "what the dim `M` is"),
        (takes_tile, "only another kernel"),
    ],
)
def test_a_bad_declaration_fails_at_the_compile_and_shows_its_line(function, words):
    kernel = tl.kernel(function)
    with pytest.raises(htp.Error, match=rf"(?s)test_declarations\.py:\d+.*def {function.__name__}") as caught:
        htp.compile(kernel, "numpy")
    assert words in str(caught.value)
