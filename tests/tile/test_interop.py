"""Arrays of other libraries go in and come back."""

import array

import ml_dtypes
import numpy as np
import pytest

import htp
import htp_tile as tl
from htp_tile.calling import array_entry, signature_of

N = tl.dims("N")
T = tl.dtype_var("T")


@tl.kernel
def exchange(x: tl.Tensor[T, N], y: tl.Tensor[T, N]) -> tl.Tensor[T, N]:
    old = tl.empty((N,), T)
    for n in tl.parallel(N):
        old[n] = y[n]
        y[n] = x[n]
    return old


def code_of(*args):
    with pytest.raises(htp.Error) as caught:
        exchange.on("numpy")(*args)
    return caught.value.code


def addresses(*args):
    """What a binding is given for f32 arguments and their result, and what the caller then gets."""
    seen = []
    signature = signature_of(htp.compile(exchange.specialize(T=tl.f32), "numpy"))
    result = array_entry(signature, lambda _, arguments, results: seen.extend((*arguments, *results)))(*args)
    return [each.ctypes.data for each in seen], result


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def jax():
    return pytest.importorskip("jax")


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn"])
def test_torch_tensors(torch, target, name):
    dtype = getattr(torch, name)
    x, y = torch.arange(8.0).to(dtype)[1::2], torch.ones(4, 2).to(dtype)
    old = exchange.on(target)(x, y[:, 1])
    assert type(old) is torch.Tensor and old.dtype is dtype and old.float().tolist() == [1] * 4
    assert y.float().tolist() == [[1, 1], [1, 3], [1, 5], [1, 7]]
    assert exchange.on(target)(x[:0], y[:0, 0]).shape == (0,)


def test_torch_tensors_are_not_copied(torch):
    x, y = torch.ones(10)[::2], torch.ones(5)
    seen, result = addresses(x, y)
    assert seen == [x.data_ptr(), y.data_ptr(), result.data_ptr()]


def test_autograd_is_never_misled(torch):
    weight, saved = torch.ones(3, requires_grad=True), torch.ones(3)
    assert code_of(weight, saved) == "call.requires-grad"
    loss = (weight * saved).sum()
    with torch.no_grad():
        exchange.on("numpy")(weight, saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_unusual_torch_tensors(torch):
    y = torch.zeros(2)
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    with torch.inference_mode():
        inferred = torch.zeros(2)
        exchange.on("numpy")(negated, inferred)
    assert negated.is_neg() and inferred.tolist() == [-2, -4]
    assert code_of(y, negated) == "call.read-only"
    assert code_of(torch.zeros(2, device="meta"), y) == "call.wrong-device"
    assert code_of(torch.ones(2).to_sparse(), y) == "call.not-an-array"
    assert code_of(torch.ones(2, dtype=torch.complex64).conj(), y) == "call.dtype-mismatch"
    assert code_of(y, torch.zeros(1).expand(2)) == "call.read-only"
    with pytest.raises(htp.Error, match="no storage"):
        torch.vmap(exchange.on("numpy"))(torch.ones(3, 2), torch.ones(3, 2))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_jax_arrays(jax, target, dtype):
    y = np.ones(3, dtype)
    old = exchange.on(target)(jax.numpy.arange(3.0).astype(dtype), y)
    assert isinstance(old, jax.Array) and old.dtype == dtype and old.tolist() == [1, 1, 1]
    assert y.tolist() == [0, 1, 2]


def test_jax_arrays_are_not_copied(jax):
    x, y = jax.numpy.ones(5000), np.ones(5000, np.float32)
    seen, result = addresses(x, y)
    assert seen == [x.unsafe_buffer_pointer(), y.ctypes.data, result.unsafe_buffer_pointer()]


def test_jax_keeps_all_64_bits_of_a_result(jax):
    @tl.kernel
    def widen(x: tl.Tensor[tl.i32, N]) -> tl.Tensor[tl.i64, N]:
        out = tl.empty((N,), tl.i64)
        out[:] = x[:].astype(tl.i64) << 40
        return out

    assert widen.on("numpy")(jax.numpy.arange(2)).tolist() == [0, 2**40]


def test_unusual_jax_arrays(jax):
    x, y = jax.numpy.ones(2), np.ones(2, np.float32)
    assert code_of(y, x) == "call.read-only"
    with pytest.raises(htp.Error, match="tracer"):
        jax.jit(lambda traced: exchange.on("numpy")(traced, y))(x)
    x.delete()
    assert code_of(x, y) == "call.not-an-array"


class Exported:
    def __init__(self, data, device=1):
        self.__dlpack__ = data.__dlpack__
        self.__dlpack_device__ = lambda: (device, 0)


def test_dlpack_buffers_and_mapped_files(target, tmp_path):
    call = exchange.on(target)
    mapped, buffer = np.memmap(tmp_path / "data", np.float32, "w+", shape=(2,)), array.array("f", [5, 6])
    assert call(Exported(np.float32([1, 2])), buffer).tolist() == [5, 6]
    assert type(call(memoryview(buffer), mapped)) is np.ndarray
    mapped.flush()
    assert np.fromfile(tmp_path / "data", np.float32).tolist() == [1, 2]


def test_a_device_array_is_refused():
    assert code_of(Exported(np.ones(2), device=2), np.ones(2)) == "call.wrong-device"
