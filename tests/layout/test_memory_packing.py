"""Packed tensors: the host's packing and the kernels' addressing both follow the algebra."""

import pickle
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import ml_dtypes
import numpy as np
import pytest
from catching import failure
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import htp
import htp_layout as lay
import htp_tile as tl
from htp.cli import load_program
from htp_passes.expand import Expand
from htp_tile.reference.backend import Reference
from htp_tile.running.command import command as run_command

EXAMPLE = Path(__file__).parents[2] / "examples" / "packed_matmul.py"
packed_matmul = load_program(f"{EXAMPLE}:packed_matmul")
B, M, N, K = tl.dims("B M N K")
NESTED = lay.Layout(((2, 3), (7, 3)), ((1, 14), (2, 42)))
FACETS = [lay.Panels(), lay.Panels(3), lay.Bits(4), lay.Bits(1), lay.Swizzle(2, 1, 2), NESTED]


def ints(*shape, low=-1, high=0, dtype=np.int8):
    return np.random.default_rng(1).integers(low, high, shape, dtype, endpoint=True)


def values_for(facet):
    return ints(6, 21) if facet == lay.Bits(1) else ints(6, 21, low=-8, high=7)


@settings(max_examples=40)
@given(
    shape=st.lists(st.integers(1, 7), min_size=2, max_size=3),
    facet=st.sampled_from([*FACETS[:-1], lay.Bits(2)]),
    dtype=st.sampled_from([np.int8, np.uint8]),
)
def test_the_host_packs_as_the_algebra_says(shape, facet, dtype):
    bits = getattr(facet, "bits", 8) if isinstance(facet, lay.Bits) else 8
    low = -(2 ** (bits - 1)) if dtype is np.int8 else 0
    array = ints(*shape, low=low, high=low + 2**bits - 1, dtype=dtype)
    packed, layout = lay.relayout(array, facet), facet.layout(shape)
    wanted = np.zeros(packed.data.size, np.uint8)
    for index in np.ndindex(*shape):
        byte, bit = divmod(layout(*index) * bits, 8)
        wanted[byte] |= (int(array[index]) % 2**bits) << bit
    assert packed.data.tobytes() == wanted.tobytes()
    assert np.array_equal(np.asarray(pickle.loads(pickle.dumps(packed))), array)


def test_a_nested_layout_packs_as_it_maps():
    array = values_for(NESTED)
    data = lay.relayout(array, NESTED).data
    assert all(data[NESTED(*index)] == array[index] for index in np.ndindex(6, 21))


@pytest.mark.parametrize("facet", FACETS, ids=repr)
def test_every_way_of_reading(facet, target):
    @tl.kernel
    def read(x: Annotated[tl.Tensor[tl.i8, 6, 21], facet], rows: tl.Tensor[tl.i64, 3], at: int):
        return (
            x[1:5, at:],
            x[::-2, 1::3],
            x[at, :],
            x[-1, at],
            x[rows[:], :],
            x.T[at:, None, 2],
            tl.load(x, (rows[:], 20), fill=9),
        )

    x, rows = values_for(facet), np.array([5, -2, 0])
    wanted = x[1:5, 3:], x[::-2, 1::3], x[3], x[-1, 3], x[rows], x.T[3:, None, 2], [x[5, 20], 9, x[0, 20]]
    for got, expected in zip(read.on(target)(lay.relayout(x, facet), rows, 3), wanted, strict=True):
        assert np.array_equal(got, expected)


@pytest.mark.parametrize("facet", FACETS, ids=repr)
def test_writing(facet, target):
    Plain = tl.Tensor[tl.i8, 6, 21]

    @tl.kernel
    def write(x: Plain, out: Annotated[Plain, facet]) -> Annotated[Plain, facet]:
        out[1:, 3:18] = x[1:, 3:18]
        out[0, 20] = -1
        return lay.relayout(x, facet)

    x, wanted = values_for(facet), values_for(facet)[::-1].copy()
    out = lay.relayout(wanted, facet)
    copy = write.on(target)(x, out)
    wanted[1:, 3:18], wanted[0, 20] = x[1:, 3:18], -1
    assert np.array_equal(out.data, lay.relayout(wanted, facet).data)
    assert copy.facet == out.facet and np.array_equal(copy.data, lay.relayout(x, facet).data)


@pytest.mark.parametrize("facet", [lay.Panels(4), lay.Bits(2)], ids=repr)
def test_a_batch_of_any_size(facet, target):
    @tl.kernel
    def unpack(x: Annotated[tl.Tensor[tl.u8, B, M, N], facet]) -> tl.Tensor[tl.u8, B, M, N]:
        y = tl.empty((B, M, N), tl.u8)
        for b in tl.each(B):
            for m, n in tl.parallel(M, N):
                y[b, m, n] = x[b, m, n]
        return y

    for shape in [(2, 3, 301), (1, 1, 1), (2, 0, 5), (2, 5, 0)]:
        x = ints(*shape, low=0, high=3, dtype=np.uint8)
        assert np.array_equal(unpack.on(target)(lay.relayout(x, facet)), x)


@settings(max_examples=40)
@given(
    m=st.sampled_from([0, 1, 2, 4, 5, 7, 13, 16, 200]),
    k=st.sampled_from([0, 1, 7, 256, 531]),
    n=st.integers(0, 70),
    dtype=st.sampled_from([np.float32, ml_dtypes.bfloat16, np.int8]),
)
def test_products_of_odd_shapes(m, k, n, dtype):
    a, b = ints(m, k, low=-4, high=4).astype(np.float32), ints(k, n, low=-9, high=9).astype(dtype)
    assert np.array_equal(packed_matmul.on("cpu")(a, lay.relayout(b, lay.Panels())), a @ b.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "width"), [(tl.f32, 16), (tl.f32, 5), (tl.f16, 64), (tl.i8, 8), (tl.i8, 32)], ids=str
)
def test_products_from_any_column(dtype, width, target):
    @tl.kernel
    def part(a: tl.Tensor[dtype, M, K], b: Annotated[tl.Tensor[dtype, K, N], lay.Panels(width)], at: int):
        return a[:, 1:] @ b[1:, at:]

    b = ints(22, 83, low=-9, high=9).astype(dtype)
    for rows, at in [(3, 0), (9, 5), (20, 37), (7, 32), (1, 3), (9, 83)]:
        a = np.asfortranarray(ints(rows, 22, low=-9, high=9).astype(dtype))
        got = part.on(target)(a, lay.relayout(b, lay.Panels(width)), at)
        assert np.array_equal(got, a[:, 1:].astype(int) @ b[1:, at:].astype(int))


@pytest.mark.parametrize("where", ["cpu", "cpu:x86-64-v4"])
def test_every_snapshot_runs_and_nothing_packs_the_panels(where):
    package = htp.compile(packed_matmul.specialize(T=tl.f32, W=tl.f32), where)
    a, b = (ints(*shape, low=-4, high=4).astype(np.float32) for shape in [(7, 9), (9, 83)])
    snapshots = sorted((package.path / "ir").glob("*.py"))
    for path in snapshots:
        assert np.array_equal(Reference(package, f"ir/{path.name}").call(a, lay.relayout(b, lay.Panels())), a @ b)
    assert "def word_product" in snapshots[-1].read_text() and "packed_product" not in snapshots[-1].read_text()


@pytest.mark.parametrize("facet", [lay.Panels(), lay.Bits(4)], ids=repr)
def test_targets_with_no_handler_get_rewrites(facet):
    class ExpandStorage(Expand):
        def _predicate(self, context):
            return lambda op: op.name not in ("op.load_panels", "op.unpack_bits")

    @tl.kernel
    def read(x: Annotated[tl.Tensor[tl.i8, 6, 21], facet]):
        return x[1:, 3:]

    pipeline = htp.Pipeline("rewritten", [htp.Slot("slot.tiles"), ExpandStorage("none")])
    package = htp.compile(read, "numpy", pipeline=pipeline)
    assert not any(name in package.read("codegen/kernel.py") for name in (b"load_panels", b"unpack_bits"))
    assert np.array_equal(package(lay.relayout(values_for(facet), facet)), values_for(facet)[1:, 3:])


def test_other_arguments_are_refused_with_the_call_to_make(target):
    a, b = np.ones((2, 3), np.float32), np.ones((3, 4), np.float32)
    for wrong in (b, lay.relayout(b, lay.Panels(8))):
        error = failure(packed_matmul.on(target), a, wrong)
        assert error.code == "call.layout-mismatch" and "lay.relayout(b, lay.Panels(width=16))" in error.hint
    packed = lay.relayout(b, lay.Panels())
    assert failure(packed_matmul.on(target), packed, packed).code == "call.layout-mismatch"
    assert failure(packed_matmul.on(target), b, packed).code == "call.dim-mismatch"


def test_values_that_do_not_fit_are_refused(target):
    @tl.kernel
    def pack(x: tl.Tensor[tl.i8, M, N]) -> Annotated[tl.Tensor[tl.i8, M, N], lay.Bits(4)]:
        return x[:, :]

    for function in (pack.on(target), lambda x: lay.relayout(x, lay.Bits(4))):
        error = failure(function, np.array([[7, -9, -8]], np.int8))
        assert error.code == "layout.out-of-range" and "-9 is not from -8 to 7" in error.message


def test_what_a_packed_tensor_cannot_do():
    Nibbles = Annotated[tl.Tensor[tl.u8, M, N], lay.Bits(4)]

    @tl.kernel
    def shares_bytes(x: Nibbles):
        for m, n in tl.parallel(M, N):
            x[m, n] = 1

    @tl.kernel
    def reshapes(x: Nibbles):
        return x.reshape(M * N)[:]

    @tl.kernel
    def is_sharded(x: Annotated[Nibbles, lay.Dist(lay.Mesh(tp=2), lay.Shard("tp"), lay.Replicate())]):
        return x[:, :]

    for kernel in (shares_bytes, reshapes, is_sharded):
        assert failure(htp.compile, kernel, "numpy").code == "layout.unsupported"


def test_a_plain_input_is_packed_for_a_called_kernel(target):
    @tl.kernel
    def caller(a: tl.Tensor[tl.f32, M, K], b: tl.Tensor[tl.f32, K, N]) -> tl.Tensor[tl.f32, M, N]:
        return packed_matmul(a, b)

    a, b = (ints(*shape, low=-4, high=4).astype(np.float32) for shape in [(7, 9), (9, 21)])
    assert np.array_equal(caller.on(target)(a, b), a @ b)


def test_a_saved_package_runs_without_the_compiler(tmp_path):
    htp.compile(load_program(f"{EXAMPLE}:int4_matmul"), "cpu", out=tmp_path / "out")
    script = f"""
import sys, htp, numpy as np, htp_layout as lay
w = lay.relayout(np.full((3, 5), -2, np.int8), lay.Bits(4))
assert (htp.load({str(tmp_path / "out")!r})(np.ones((2, 3), "f"), w, np.ones(5, "f")) == -6).all()
compiler = ("htp_passes.base", "mlir", "htp_layout.passes", "htp_layout.memory.lowering", "htp_tile.frontend")
assert not [name for name in compiler if name in sys.modules]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    result = CliRunner().invoke(run_command, [str(tmp_path / "out"), "--random", "M=3,K=70,N=45", "--check"])
    assert "check passed" in result.output


def test_other_libraries_arrays():
    torch = pytest.importorskip("torch")
    b = torch.arange(12.0).reshape(3, 4)
    assert lay.relayout(b, lay.Order(1, 0)).stride() == (1, 3)
    assert torch.equal(packed_matmul.on("numpy")(torch.eye(3), lay.relayout(b, lay.Panels())), b)
