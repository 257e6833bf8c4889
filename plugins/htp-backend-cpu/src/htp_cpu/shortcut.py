"""Puts runtime/shortcut.ll in front of a kernel's Python entry: for small arrays, Python is most of a call's time."""

from __future__ import annotations

import ctypes
import functools
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from htp_cpu import native
from htp_tile.signature import Parameter, Result, Signature
from htp_tile.symbolic import Index

# In the order of the table in runtime/shortcut.ll.
_PYTHON_API = (
    "PyTuple_GetItem",
    "PyBytes_AsString",
    "PyObject_Vectorcall",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyFloat_AsDouble",
    "PyLong_AsLongLongAndOverflow",
    "Py_IncRef",
)
_NUMPY_API = (94, 282)  # PyArray_NewFromDescr, PyArray_SetBaseObject
_NUMPY_ABI = 0x02000000
_ROW_MAJOR_AND_ALIGNED, _WRITEABLE = 0x101, 0x400
_MOST_DIMS, _MOST_PARAMETERS, _MOST_AXES, _MOST_WORDS = 16, 32, 32, 128  # what it has room for on its stack


def with_shortcut(
    general: Callable[..., Any],
    signature: Signature,
    entry: Any,
    fail: Callable[[int, Any], object],
    runtime_object: bytes,
) -> Callable[..., Any]:
    """A function that does what `general` does. `fail(outcome, status)` raises the error of a launch."""
    if not _is_simple(signature) or (method := _method(runtime_object)) is None:
        return general

    def report(outcome: int, *status: int) -> None:
        fail(outcome, native.Status(*status))

    counts = len(signature.dims), len(signature.parameters), len(signature.results)
    words = [ctypes.cast(entry, ctypes.c_void_p).value, id(general), id(report), *counts]
    values: list[Parameter | Result] = [*signature.parameters, *signature.results]
    for each in values:
        words += _describe(each, signature.dims)
    plan = struct.pack(f"{len(words)}q", *words)
    new_function = _api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    function: Callable[..., Any] = new_function(method, (plan, general, report, entry, signature), None)
    return function


def _is_simple(signature: Signature) -> bool:
    """Whether each length is a dim or a number, and there is at most a plain array to return."""
    parameters, results = signature.parameters, signature.results
    shapes: list[Sequence[Index]] = [*(each.shape or () for each in parameters), *(each.shape for each in results)]
    named = {size.name for shape in shapes[: len(parameters)] for size in shape if not isinstance(size, int)}
    return (
        named == set(signature.dims)
        and all(size > 0 if isinstance(size, int) else size.name in named for shape in shapes for size in shape)
        and not any(each.layout or each.keyword_only for each in parameters)
        and all(each.is_tensor or each.scalar_type is not bool for each in parameters)
        and (signature.returns, len(results)) in (("nothing", 0), ("one", 1))
        and not any(each.layout or each.scalar for each in results)
        and len(signature.dims) <= _MOST_DIMS
        and len(parameters) <= _MOST_PARAMETERS
        and all(len(shape) <= _MOST_AXES for shape in shapes)
        and len(signature.dims) + sum(1 + len(shape) for shape in shapes) <= _MOST_WORDS
    )


def _describe(value: Parameter | Result, dims: Sequence[str]) -> Iterator[int]:
    if value.shape is None:
        yield from (id(float), 0, -1, 0, 0) if value.dtype.is_float else (id(int), 0, -2, 0, 0)
        return
    flags = _ROW_MAJOR_AND_ALIGNED | _WRITEABLE * getattr(value, "written", False)
    yield from (id(np.ndarray), id(value.dtype.dtype), len(value.shape), value.dtype.itemsize, flags)
    yield from (size if isinstance(size, int) else ~dims.index(size.name or "") for size in value.shape)


def _api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


@functools.cache
def _method(runtime_object: bytes) -> int | None:
    """The address of its `PyMethodDef`; None if the runtime lacks it, or objects are not laid out as it reads them."""
    runtime = native.runtime_that_has("htp_v1_shortcut", runtime_object)
    capsule = getattr(sys.modules.get("numpy._core._multiarray_umath"), "_ARRAY_API", None)
    is_usual = sys.implementation.name == "cpython" and object.__basicsize__ == 16 and sys.maxsize > 2**32
    if not (runtime and capsule and is_usual and all(hasattr(ctypes.pythonapi, name) for name in _PYTHON_API)):
        return None
    address = _api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(capsule, None)
    numpy_api = ctypes.cast(address, ctypes.POINTER(ctypes.c_void_p))
    if ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_api[0])() != _NUMPY_ABI:
        return None
    fields: list[Any] = [ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value for name in _PYTHON_API]
    fields += [*(numpy_api[at] for at in _NUMPY_API), id(np.dtype(np.uint8)), id(None)]
    (ctypes.c_void_p * len(fields)).from_address(runtime.address("htp_v1_interpreter"))[:] = fields
    return runtime.address("htp_v1_shortcut")
