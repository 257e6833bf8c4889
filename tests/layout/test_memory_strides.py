"""`Order` and `Strides`: at the call, on new tensors, in the CPU's code, and where they are inferred."""

from dataclasses import replace
from typing import Annotated

import numpy as np
import pytest
from catching import failure
from hypothesis import given, settings
from hypothesis import strategies as st

import htp
import htp_layout as lay
import htp_tile as tl
from htp_cpu import binding
from htp_tile import normal
from htp_tile.normal import builder
from htp_tile.normal.statements import walk_ops
from htp_tile.reference.backend import Reference

M, N, K = tl.dims("M N K")
Plain = tl.Tensor[tl.f32, M, N]
Fortran = Annotated[Plain, lay.Order(1, 0)]
Rows = Annotated[Plain, lay.Order(0, 1)]


def rand(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def snapshot(package, name):
    (path,) = (package.path / "ir").glob(f"*-{name}.py")
    return path.read_text()


@tl.kernel
def double(x: Fortran) -> Fortran:
    y = tl.empty((M, N), tl.f32)
    for m, n in tl.parallel(M, N):
        y[m, n] = x[m, n] * 2
    return y


@settings(max_examples=20)
@given(m=st.integers(0, 40), n=st.integers(0, 9), padding=st.integers(0, 3))
@pytest.mark.parametrize("where", ["numpy", "cpu"])
def test_a_fortran_result_of_a_padded_fortran_argument(where, m, n, padding):
    x = np.asfortranarray(rand(m + padding, n))[:m]
    y = double.on(where)(x)
    assert y.flags.f_contiguous and np.array_equal(y, x * 2)


def test_another_order_is_refused_at_the_parameter(target):
    error = failure(double.on(target), rand(3, 4))
    assert error.code == "call.layout-mismatch" and "np.asfortranarray(x)" in error.hint
    assert error.where.text[error.where.column :].startswith("x: Fortran")
    assert np.array_equal(double.on(target)(rand(1, 4)), rand(1, 4) * 2)


def test_the_compiled_code_checks_strides_by_itself():
    package = htp.compile(double, "cpu")
    signature = binding.signature_of(package)
    unchecked = replace(signature, parameters=(replace(signature.parameters[0], layout=None),))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(binding, "signature_of", lambda _: unchecked)
        error = failure(binding.CpuBinding().load(package), rand(3, 4))
    assert error.code == "call.layout-mismatch" and "axis 0 of this tensor has the stride 4" in error.message


def test_a_declared_order_removes_the_strided_version():
    @tl.kernel
    def undeclared(x: Plain) -> Plain:
        y = tl.empty((M, N), tl.f32)
        for m, n in tl.parallel(M, N):
            y[m, n] = x[m, n] * 2
        return y

    def steps_between_lanes(kernel):
        ops = list(walk_ops(normal.parse(snapshot(htp.compile(kernel, "cpu"), "vectorise")).entry.body))
        assert not any(op.name == "op.call" for op in ops)
        after_offset = {"vec.read": 2, "vec.write": 3}
        return {step for op in ops if (at := after_offset.get(op.name)) for step in op.args[at : at + 1]}

    assert steps_between_lanes(undeclared) != {1}
    assert steps_between_lanes(double) == {1}


def test_fortran_kernels_with_reductions_and_products(target):
    @tl.kernel
    def mixed(
        x: Fortran, w: Annotated[tl.Tensor[tl.f32, N, N], lay.Order(1, 0)], bias: tl.Tensor[tl.f32, N]
    ) -> Fortran:
        y = tl.empty((M, N), tl.f32)
        for n in tl.parallel(N):
            z = tl.zeros((M, n.size), tl.f32)
            for k in tl.tiles(N):
                z += x[:, k] @ w[k, n]
            e = tl.exp(z - tl.max(z, axis=0, keepdims=True))
            y[:, n] = tl.cumsum(e / tl.sum(e, axis=0), axis=0) + bias[n] + tl.argmax(z, axis=0)
        return y

    x, w, bias = np.asfortranarray(rand(37, 19)), np.asfortranarray(rand(19, 19)), rand(19)
    e = np.exp(x @ w - (x @ w).max(0))
    wanted = np.cumsum(e / e.sum(0), 0) + bias + (x @ w).argmax(0)
    np.testing.assert_allclose(mixed.on(target)(x, w, bias), wanted, atol=1e-4)


def test_an_order_on_a_mesh(target):
    Sharded = Annotated[Fortran, lay.Dist(lay.Mesh(tp=2), lay.Shard("tp"), lay.Replicate())]

    @tl.kernel
    def halves(x: Sharded) -> Sharded:
        y = tl.empty((M, N), tl.f32)
        for m, n in tl.parallel(M, N):
            y[m, n] = x[m, n] * 2
        return y

    y = halves.on(target)(np.asfortranarray(rand(7, 5)))
    assert y.flags.f_contiguous and np.array_equal(y, rand(7, 5) * 2)


def test_fixed_strides(target):
    Padded = Annotated[Plain, lay.Strides(8, 1)]

    @tl.kernel
    def shift(x: Padded, out: Plain) -> Padded:
        local: Annotated[Plain, lay.Strides(None, 2)] = tl.empty((M, N), tl.f32)
        out[:, :] = 0
        local[:, :] = x[:, :] + 1
        return local[:, :]

    x = lay.relayout(rand(3, 5), lay.Strides(8, 1))
    y = shift.on(target)(x, x)  # the input is staged, in its own layout
    assert y.strides == (32, 4) and np.array_equal(y, rand(3, 5) + 1)
    assert failure(shift.on(target), rand(3, 5), rand(3, 5)).code == "call.layout-mismatch"
    assert failure(lay.relayout, rand(3, 9), lay.Strides(8, 1)).code == "layout.overlap"


def test_a_local_tensor_too_wide_for_its_strides(target):
    @tl.kernel
    def narrow(x: Plain) -> Plain:
        return lay.relayout(x, lay.Strides(4, 1))

    assert np.array_equal(narrow.on(target)(rand(3, 4)), rand(3, 4))
    assert failure(narrow.on(target), rand(3, 5)).code == "layout.overlap"


def test_a_flat_layout_is_strides(target):
    @tl.kernel
    def copy(x: Annotated[tl.Tensor[tl.f32, 4, 3], lay.Layout((4, 3), (1, 4))]) -> tl.Tensor[tl.f32, 4, 3]:
        return x[:, :]

    assert np.array_equal(copy.on(target)(np.asfortranarray(rand(4, 3))), rand(4, 3))
    assert "Strides(1, 4)" in failure(copy.on(target), rand(4, 3)).message


def test_a_result_is_laid_out_as_its_annotation_says(target):
    @tl.kernel
    def both(x: Plain) -> tuple[Plain, Fortran]:
        local: Fortran = tl.empty((M, N), tl.f32)
        local[:, :] = x[:, :]
        return local, lay.relayout(x, lay.Order(1, 0))

    package = htp.compile(both, target)
    snapshots = [Reference(package, f"ir/{path.name}").call for path in (package.path / "ir").glob("*.py")]
    for call in (package, *snapshots):
        plain, fortran = call(rand(5, 7))
        assert plain.flags.c_contiguous and fortran.flags.f_contiguous
        assert np.array_equal(plain, rand(5, 7)) and np.array_equal(fortran, plain)


@tl.kernel
def add_into(x: Fortran, out: Fortran):
    out[:, :] += x[:, :]


def test_a_local_adopts_a_facet_and_an_input_is_copied_once(target):
    @tl.kernel
    def caller(x: Plain) -> Plain:
        total = tl.empty((M, N), tl.f32, fill=1)
        for m in tl.parallel(M):
            add_into(x[m, :], total[m, :])
        return total[:, :] + x[:, :]

    package = htp.compile(caller, target)
    inferred = snapshot(package, "infer-layouts")
    assert inferred.count("layout.relayout") == 1 and inferred.index("layout.relayout") < inferred.index("    for ")
    assert "inferred" in inferred
    np.testing.assert_allclose(package(rand(9, 5)), rand(9, 5) * 2 + 1, atol=1e-6)


def test_a_transposed_view_has_the_other_order():
    @tl.kernel
    def caller(x: Rows, out: Rows):
        add_into(x.T, out.T)

    out = rand(3, 4)
    caller.on("numpy")(rand(3, 4), out)
    assert np.array_equal(out, rand(3, 4) * 2)


def test_a_conflict_shows_both_layouts():
    @tl.kernel
    def caller(x: Rows, out: Fortran):
        add_into(x, out)

    error = failure(htp.compile, caller, "numpy")
    assert error.code == "layout.conflict" and "lay.relayout(x, lay.Order(1, 0))" in error.hint
    (first, first_place), (second, second_place) = error.notes[:2]
    assert "Order(0, 1)" in first and "def caller" in first_place.text
    assert "Order(1, 0)" in second and "def add_into" in second_place.text


def test_an_undeclared_output_is_not_copied():
    @tl.kernel
    def caller(x: Fortran, out: Plain):
        add_into(x, out)

    assert failure(htp.compile, caller, "numpy").code == "layout.conflict"


def test_a_contract_asks_for_a_facet(monkeypatch):
    plain = builder.find_intrinsic
    demanding = replace(plain("op.load"), requires={0: ("Order(1, 0)",)})
    monkeypatch.setattr(builder, "find_intrinsic", lambda name: demanding if name == "op.load" else plain(name))

    @tl.kernel
    def undeclared(x: Plain, out: Plain):
        out[:, :] = x

    @tl.kernel
    def declared(x: Rows, out: Plain):
        out[:, :] = x

    assert "layout.relayout(x" in snapshot(htp.compile(undeclared, "numpy"), "infer-layouts")
    error = failure(htp.compile, declared, "numpy")
    assert error.code == "layout.contract" and "`op.load` needs" in error.message


@pytest.mark.parametrize(
    "facet",
    [
        lambda: lay.Order(0, 0),
        lambda: lay.Order(0),
        lambda: lay.Strides(-1, 1),
        lambda: lay.Panels(0),
        lambda: lay.Bits(3),
        lambda: lay.Bits(4),
        lambda: lay.Layout((4, 5)),
        lambda: lay.Layout(((2, 2), 3), ((1, 1), 4)),
        lambda: lay.Layout((4, 3), (lay.axis("lane"), 1)),
        lambda: "F",
    ],
)
def test_facets_that_describe_no_such_tensor(facet):
    assert failure(lambda: lay.relayout(rand(4, 3), facet())).code == "layout.bad-facet"
