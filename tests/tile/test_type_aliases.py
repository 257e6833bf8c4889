"""Python 3.12's `type` statement in annotations. `TypeAliasType` makes the same objects on 3.11."""

import sys
from typing import Annotated, TypeVar

import numpy as np
import pytest
from typing_extensions import TypeAliasType

import htp
import htp_csp as csp
import htp_layout as lay
import htp_tile as tl

N, T = tl.dims("N"), TypeVar("T")
Vector = TypeAliasType("Vector", tl.Tensor[tl.f32, N])
Signal = TypeAliasType("Signal", Vector)
Count = TypeAliasType("Count", int)
Pair = TypeAliasType("Pair", tl.Tile[tl.f32, 2])
Shared = TypeAliasType("Shared", Annotated[Pair, lay.Space("shared")])
Source = TypeAliasType("Source", csp.In[Pair])
Generic = TypeAliasType("Generic", tl.Tensor[T, N], type_params=(T,))
X = np.arange(4, dtype=np.float32)


def test_parameters_and_results():
    @tl.kernel
    def scale(x: Annotated[Signal, "kept"], by: Count) -> tuple[Vector, Count]:
        return x[:] * by, by + 1

    scaled, count = scale.on("numpy")(X, 2)
    assert (scaled.tolist(), count) == ([0, 2, 4, 6], 3)
    assert scale.declaration.parameters[0].extras == ("kept",)


def test_a_variable_is_checked_and_gets_its_facet():
    @tl.kernel
    def head(x: Vector, length: tl.Const[int]):
        first: Shared = x[tl.arange(length)]
        return first

    assert b"shared" in htp.compile(head.specialize(length=2), "numpy").read("ir/00-capture.py")
    with pytest.raises(htp.Error, match=r"Tile\[f32, 2\]"):
        htp.check(head.specialize(length=3), "numpy")


def test_channels_and_their_ends():
    @csp.process
    def send(x: Vector, out: csp.Out[Pair]):
        out.put(x[tl.arange(2)])

    @csp.process
    def receive(sources: list[Source], x: Vector):
        x[2:] = sources[0].get()

    @csp.pipeline
    def repeat(x: Vector):
        pairs = csp.channel(Pair)
        send(x, pairs)
        receive([pairs], x)

    repeat.on("numpy")(x := X.copy())
    assert x.tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("annotation", [Generic[tl.f32], Generic, tl.Tensor[T, N], tl.Tensor[tl.f32, T]], ids=str)
def test_type_parameters_are_refused_with_what_to_write(annotation):
    @tl.kernel
    def first(x: annotation):
        return x[0]

    with pytest.raises(htp.Error, match=r"(?s)type parameters.*def first.*tl\.dtype_var"):
        htp.check(first, "numpy")


@pytest.mark.skipif(sys.version_info < (3, 12), reason="only the statement is lazy")
@pytest.mark.parametrize("value, words", [("Missing", "`Lazy` fails.*Missing"), ("Lazy", "`Lazy` is not a type")])
def test_an_alias_that_stands_for_nothing(value, words):
    exec(f"type Lazy = {value}", names := {})
    lazy = names["Lazy"]

    @tl.kernel
    def first(x: lazy):
        return x[0]

    with pytest.raises(htp.Error, match=rf"(?s){words}.*def first"):
        htp.check(first, "numpy")
