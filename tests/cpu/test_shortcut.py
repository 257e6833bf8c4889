"""A call that skips the Python entry does what the reference target's does."""

import sys

import numpy as np
import pytest
from catching import failure
from hypothesis import given, settings
from hypothesis import strategies as st

import htp
import htp_tile as tl

M, N = tl.dims("M N")
POOL = 4000


@tl.kernel
def update(x: tl.Tensor[tl.f32, M, N], y: tl.Tensor[tl.f32, N], at: tl.Tensor[tl.i8, 2], scale: float, shift: int):
    out = tl.empty((N, 2, M), tl.f64)
    out[:, 0, :] = x[:, :].T * scale
    y[:] = y[:] + x[at[0], :] + shift
    out[:, 1, :] = x[:, :].T
    return out


@pytest.fixture(scope="module")
def calls():
    return [htp.compile(update, target).function() for target in ("cpu", "numpy")]


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


CHANGES = st.just(lambda array: array) | st.sampled_from(
    [
        read_only,
        misaligned,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda array: array[::-1],
        lambda array: array[1:],
        lambda array: array[None],
        lambda array: array.astype(np.float64),
        lambda array: array.astype(array.dtype.newbyteorder()),
    ]
)
SIZES = st.sampled_from([0, 1, 2, 3, 40])
SCALARS = st.just((0.5, -3)) | st.tuples(st.sampled_from([1, 0.5, True, None]), st.sampled_from([7, 2**63, 1.0, True]))


@settings(max_examples=400)
@given(SIZES, SIZES, st.sampled_from([0, 1, 3, 6, 2000]), st.integers(0, 2), st.integers(0, 2), CHANGES, SCALARS)
def test_any_call_ends_as_on_the_reference_target(calls, m, n, start, row, changed, change, scalars):
    def outcome(call):
        pool = np.arange(POOL, dtype=np.float32)
        arrays = [pool[: m * n].reshape(m, n), pool[start : start + n], np.array([row, 0], np.int8)]
        arrays[changed] = change(arrays[changed])
        try:
            result = call(*arrays, *scalars)
        except htp.Error as error:
            return error.code, error.message
        assert result.flags.writeable and (result.nbytes <= 4096 or result.ctypes.data % 64 == 0)
        return result.dtype, result.shape, result.tolist(), pool.tolist(), np.asarray(arrays[1]).tolist()

    assert outcome(calls[0]) == outcome(calls[1])


@pytest.mark.parametrize("size", [2, 40])
def test_a_plain_call_runs_no_python_and_keeps_no_reference(calls, size):
    x, y, at, entered = np.ones((size, size), np.float32), np.ones(size, np.float32), np.zeros(2, np.int8), []
    held = x, y, np.dtype(np.float64), np.dtype(np.uint8)
    before = list(map(sys.getrefcount, held))
    sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
    for _ in range(100):
        result = calls[0](x, y, at, 1.0, 0)
    sys.setprofile(None)
    assert entered == [] and sys.getrefcount(result) == 2
    del result
    assert list(map(sys.getrefcount, held)) == before
    assert failure(calls[0], x, y, at + 99, 1.0, 0).code == "run.index-out-of-range"
