"""Calling kernels: arguments, dims, constants, overlap and threads."""

import math
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catching import failure
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import htp
import htp_tile as tl

M, N = tl.dims("M N")
T = tl.dtype_var("T", tl.f32, tl.f64)


@tl.kernel
def axpy(x: tl.Tensor[T, N], y: tl.Tensor[T, N], alpha: float = 1.0, *, shift: int = 0) -> tl.Tensor[T, N]:
    out = tl.empty((N,), T)
    for n in tl.parallel(N):
        out[n] = alpha * x[n] + y[n] + shift
    return out


@tl.kernel
def two_outputs(x: tl.Tensor[tl.i32, M, N], y: tl.Tensor[tl.i32, M, N], z: tl.Tensor[tl.i32, M, N]):
    for m in tl.each(M):
        y[m, :] = x[m, :] + 1000
        z[m, :] = z[m, :] - x[m, :]


@tl.kernel
def pairs(x: tl.Tensor[tl.i32, 2 * N + 1], count: int) -> tuple[tl.Tensor[tl.i32, N - 1], int, bool]:
    out = tl.empty((N - 1,), tl.i32, fill=7)
    return out, N + count, count > 0


@tl.kernel
def fill(x: tl.Tensor[tl.f32, N], value: tl.Const[float], scale: float = 1.0):
    x[:] = value * scale


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def test_defaults_and_keywords(target):
    x, y = np.arange(3, dtype=np.float32), ones(3)
    for call in (axpy.on(target), htp.compile(axpy.specialize(T=tl.f32), target)):
        assert call(x, y).tolist() == [1, 2, 3]
        assert call(x, y, 2).tolist() == [1, 3, 5]
        assert call(shift=np.int8(10), y=y, x=x, alpha=np.float32(0.5)).tolist() == [11, 11.5, 12]


@pytest.mark.parametrize(
    "args, kwargs, code, words",
    [
        ((ones(3), ones(4)), {}, "call.dim-mismatch", "length 4, but must have length N = 3"),
        ((ones(3), ones(3, 1)), {}, "call.rank-mismatch", "(3, 1)"),
        ((ones(3), ones(3, dtype="f8")), {}, "call.dtype-mismatch", "`y` holds f64, but `x` holds f32"),
        ((ones(3, dtype="i4"), ones(3)), {}, "call.dtype-mismatch", "one of f32, f64"),
        ((ones(3, dtype=complex), ones(3)), {}, "call.dtype-mismatch", "complex128"),
        ((ones(1), [1.0]), {}, "call.not-an-array", "the list [1.0]"),
        ((ones(3), np.ma.masked_array(ones(3))), {}, "call.not-an-array", "masked"),
        ((ones(3),), {}, "call.missing-argument", "`y`"),
        ((ones(3), ones(3), 1.0, 2), {}, "call.extra-argument", "was given 4"),
        ((ones(3), ones(3)), {"x": ones(3)}, "call.extra-argument", "`x` twice"),
        ((ones(3), ones(3)), {"alpah": 1}, "call.extra-argument", "did you mean `alpha`?"),
        ((ones(3), ones(3), "1"), {}, "call.not-a-scalar", "the str '1'"),
        ((ones(3), ones(3), ones(3)), {}, "call.not-a-scalar", "of shape (3,)"),
        ((ones(3), ones(3)), {"shift": 1.5}, "call.not-a-scalar", "must be an int"),
        ((ones(3), ones(3)), {"shift": 2**63}, "call.int-out-of-range", str(2**63)),
        ((ones(3), ones(3)), {"alpha": 10**5000}, "call.int-out-of-range", "too large for a float"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_argument_is_explained(target, args, kwargs, code, words):
    axpy.on(target)(ones(3), ones(3))
    error = failure(axpy.on(target), *args, **kwargs)
    assert error.code == code
    assert words in str(error)
    assert re.search(r"test_calls\.py:\d+", str(error))
    assert error.hint


def test_dims_are_solved_and_results_come_back_as_python_values(target):
    call = pairs.on(target)
    out, total, positive = call(ones(9, dtype="i4"), 2**62)
    assert (out.tolist(), total, positive) == ([7, 7, 7], 4 + 2**62, True)
    assert (type(total), type(positive)) == (int, bool)
    assert "no size N makes `2 * N + 1`" in str(failure(call, ones(8, dtype="i4"), 0))
    assert "would be (-1,)" in str(failure(call, ones(1, dtype="i4"), 0))


def test_awkward_names_and_tensors_with_no_axes(target):
    @tl.kernel
    def awkward(args: tl.Tensor[tl.f32], self: int = 1, *, kwargs: float = 2.0, é: bool = False) -> tuple[float]:
        return (args[()] * self * (-kwargs if é else kwargs),)

    assert awkward.on(target)(np.float32(5)) == (10.0,)
    assert awkward.on(target)(args=ones(), self=3, kwargs=4, é=np.True_) == (-12.0,)


@pytest.mark.filterwarnings("error")
def test_broadcast_inputs(target):
    x, y = np.broadcast_arrays(np.float32([2]), ones(3))
    assert axpy.on(target)(x, y).tolist() == [3, 3, 3]
    assert axpy.on(target)(x[:1], y[:1]).tolist() == [3]


def test_a_result_that_cannot_fit_is_an_error(target):
    @tl.kernel
    def outer(x: tl.Tensor[tl.f32, N]) -> tl.Tensor[tl.f32, N, N]:
        return x[:][:, None] * x[:]

    assert failure(outer.on(target), np.broadcast_to(np.float32(1), (2**29,))).code == "run.out-of-memory"


def test_large_results_are_aligned(target):
    results = [axpy.on(target)(ones(n), ones(n)) for n in range(2000, 2008)]
    assert all(each.ctypes.data % 64 == 0 and each.flags.c_contiguous and each.flags.writeable for each in results)


def test_constants_are_told_apart_by_their_bits(monkeypatch, capsys):
    monkeypatch.setenv("HTP_LOG", "compile")
    x, call = ones(1), fill.specialize().on("numpy")
    for value in (0.0, -0.0, np.float32(0.0), np.float32(-0.0), math.inf):
        call(x, value)
        assert x.tobytes() == np.float32(value).tobytes()
    assert "value=-0.0" in capsys.readouterr().err
    call(x, float("nan"))
    capsys.readouterr()
    call(x, float("nan"))
    assert np.isnan(x[0]) and not capsys.readouterr().err


def test_a_fixed_constant_may_be_repeated_but_not_changed():
    x, fixed = ones(1), fill.specialize(value=3)
    for call in (fixed.on("numpy"), htp.compile(fixed, "numpy")):
        call(x, value=3.0, scale=2)
        assert x[0] == 6
        assert failure(call, x, value=4.0).code == "call.constant-mismatch"
        assert failure(call, x, 3.0).code == "call.extra-argument"  # it must not land in `scale`


def test_a_fixed_dim_is_checked():
    call = axpy.specialize(N=3, T=np.float32).on("numpy")
    assert call(ones(3), ones(3)).tolist() == [2, 2, 2]
    assert "must have length 3" in str(failure(call, ones(4), ones(4)))


@pytest.mark.parametrize(
    "values, words",
    [
        ({"t": tl.f32}, "did you mean `T`?"),
        ({"T": tl.i8}, "use one of f32, f64"),
        ({"N": -1}, "can't be -1"),
        ({"N": 2.0}, "must be an int"),
        ({"alpha": 2.0}, "tl.Const"),
    ],
)
def test_a_wrong_specialization(values, words):
    assert words in str(failure(axpy.specialize, **values))


def test_compiling_an_unbound_kernel_says_how_to_bind_it():
    assert "`axpy.specialize(T=tl.f32)`" in str(failure(htp.compile, axpy, "numpy"))
    assert "`--set value=1.0`" in str(failure(htp.compile, fill, "numpy"))


def test_a_recompile_says_what_changed(monkeypatch, capsys):
    gain = 11

    @tl.kernel
    def amplify(x: tl.Tensor[tl.f32, N]):
        x[:] = x[:] * gain

    monkeypatch.setenv("HTP_LOG", "compile")
    x = ones(1)
    amplify.on("numpy")(x)
    gain = 13
    amplify.on("numpy")(x)
    assert x[0] == 143
    assert "gain" in capsys.readouterr().err.splitlines()[-1]


def test_nothing_falls_back(target):
    assert failure(axpy.on(target, simulate=True), ones(1), ones(1)).code == "simulate.unsupported"
    assert failure(axpy.on, "cpuu").code == "target.unknown"


def test_misaligned_and_byte_swapped_arrays_are_staged(target):
    x = np.arange(6).reshape(2, 3).astype(">i4")
    y = np.zeros(25, np.uint8)[1:].view(np.int32).reshape(2, 3)
    records = np.ones((2, 3), [("flag", "u1"), ("z", ">i4")])
    two_outputs.on(target)(x, y, records["z"])
    assert np.array_equal(y, x + 1000) and np.array_equal(records["z"], 1 - x) and records["flag"].all()


def test_outputs_that_cannot_be_written_are_refused(target):
    call, (x, y, z) = two_outputs.on(target), ones(3, 2, 2, dtype="i4")
    assert failure(call, x, y, y.T).code == "call.overlapping-outputs"
    assert failure(call, x, y, as_strided(z, strides=(4, 4))).code == "call.overlapping-outputs"
    assert failure(call, x, y, np.broadcast_arrays(z[0], x)[0]).code == "call.read-only"
    assert failure(call, x, y, np.broadcast_to(z[0], (2, 2))).code == "call.read-only"
    z.flags.writeable = False
    assert failure(call, x, y, z).code == "call.read-only"
    assert (y == 1).all()


def test_interleaved_views_are_not_copied():
    from htp_tile.calling import array_entry, signature_of

    seen = []
    call = array_entry(signature_of(htp.compile(two_outputs, "numpy")), lambda _, args, __: seen.extend(args))
    views = list(np.zeros((50, 40, 3), np.int32).transpose(2, 0, 1)[:, ::-1])
    call(*views)
    assert [id(each) for each in seen] == [id(each) for each in views]


VIEWS = st.tuples(st.integers(40, 160), st.integers(-9, 9), st.integers(-4, 4))


@pytest.mark.parametrize("target", ["numpy", "cpu"])
@settings(max_examples=300)
@given(shape=st.tuples(st.integers(0, 4), st.integers(0, 4)), views=st.tuples(VIEWS, VIEWS, VIEWS), near=st.booleans())
def test_any_three_views_of_one_buffer(target, shape, views, near):
    memory = np.arange(220, dtype=np.int32)
    x, y, z = (
        as_strided(memory[40 + start % 12 if near else start :], shape, (4 * rows, 4 * columns))
        for start, rows, columns in views
    )
    at_x, at_y, at_z = x.copy(), y.copy(), z.copy()  # each element starts as its own position
    expected = memory.copy()
    if len({*at_y.flat, *at_z.flat}) < 2 * x.size:
        assert failure(two_outputs.on(target), x, y, z).code in ("call.overlapping-outputs", "call.read-only")
    else:
        two_outputs.on(target)(x, y, z)
        expected[at_y], expected[at_z] = at_x + 1000, at_z - at_x
    assert np.array_equal(memory, expected)


def test_many_threads_share_a_new_kernel(target):
    call = axpy.specialize().on(target)

    def work(n):
        return all((call(ones(n), ones(n), n) == n + 1).all() for _ in range(10))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(1, 33)))


def test_a_loaded_package_needs_no_compiler(target, tmp_path):
    htp.compile(axpy.specialize(T=tl.f32), target, out=tmp_path / "out")
    script = (
        "import sys, htp, numpy as np\n"
        "x = np.ones(2, 'f4')\n"
        "print(htp.load('out')(x, x, 2), [name for name in sys.modules if name.startswith(tuple(sys.argv[1:]))])"
    )
    command = [sys.executable, "-c", script, "htp_tile.frontend", "htp_passes.", "mlir", "torch", "jax"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert printed.replace("'htp_passes.plugin'", "") == "[3. 3.] []\n"
