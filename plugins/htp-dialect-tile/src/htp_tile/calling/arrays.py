"""Views other libraries' arrays as NumPy arrays, and gives results back as theirs. Nothing here copies data."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import Any

import numpy as np

import htp
from htp_tile.calling.layouts import PackedArray
from htp_tile.calling.memory import array_at
from htp_tile.dtypes import BY_NUMPY_NAME, DType, find_dtype
from htp_tile.scalars import describe

Array = np.ndarray[Any, Any]
Export = Callable[[Array], Any]
_DLPACK_HOST = (1, 3, 11)  # ordinary memory, and that pinned by CUDA or ROCm


def bits_of(array: Array) -> Array:
    """A view as unsigned integers, which NumPy copies and compares exactly, whatever the element type."""
    return array.view(f"u{array.itemsize}")


def as_array(value: Any, name: str, written: bool = False) -> tuple[Array, Export | None]:
    """A NumPy view of the argument `name`, and what turns a result into the same kind of array."""
    if type(value) is np.ndarray:
        return value, None
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return _from_torch(torch, value, name, written), _to_torch
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return _from_jax(jax, value, name)
    if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
        message = f"`{name}` is a masked array, whose mask a kernel would ignore"
        raise htp.Error("call.not-an-array", message, hint=f"pass `{name}.filled(...)` or `{name}.data`")
    if isinstance(value, PackedArray):
        message = f"`{name}` is packed as `{value.facet!r}`, but must be a plain array"
        hint = f"pass `np.asarray({name})`, or declare that facet on the parameter"
        raise htp.Error("call.layout-mismatch", message, hint=hint)
    if isinstance(value, np.generic):
        return np.broadcast_to(value, ()), None  # read-only, for a write could never reach the scalar
    if isinstance(value, np.ndarray) or _has(value, "__array_interface__"):
        return np.asarray(value), None
    if _has(value, "__dlpack__"):
        return _from_dlpack(value, name)
    try:
        return np.asarray(memoryview(value)), None
    except (TypeError, ValueError, BufferError, NotImplementedError):
        hint = f"pass a NumPy, PyTorch or JAX array, such as `np.asarray({name}, dtype)`"
        raise htp.Error(
            "call.not-an-array", f"`{name}` must be an array, but is {describe(value)}", hint=hint
        ) from None


def element_type(array: Array) -> DType | None:
    """Whatever its byte order."""
    return find_dtype(array.dtype if array.dtype.isnative else array.dtype.newbyteorder("="))


def _has(value: object, attribute: str) -> bool:
    return not isinstance(value, type) and hasattr(value, attribute)


def _wrong_device(name: str, device: object, move: str) -> htp.Error:
    message = f"`{name}` is on the device {device}, and this target runs on the host's memory"
    return htp.Error("call.wrong-device", message, hint=f"move it first, {move}")


def _unusable(name: str, why: object, hint: str) -> htp.Error:
    return htp.Error("call.not-an-array", f"`{name}` has no memory that a kernel can use: {why}", hint=hint)


@cache
def _numpy_dtype(torch_dtype: Any) -> np.dtype[Any] | None:
    """PyTorch's names for element types are NumPy's."""
    known = BY_NUMPY_NAME.get(str(torch_dtype).removeprefix("torch."))
    return known.dtype if known else None


def _from_torch(torch: Any, tensor: Any, name: str, written: bool) -> Array:
    if not tensor.is_cpu:
        raise _wrong_device(name, tensor.device, f"with `{name}.cpu()`")
    tensor, dtype = usable_tensor(torch, tensor, name, written)
    # `Tensor.numpy` knows no bf16 or f8, and would stop the tensor from ever being resized.
    return array_at(tensor.data_ptr() if tensor.numel() else 0, tensor.shape, tensor.stride(), dtype, tensor)


def usable_tensor(torch: Any, tensor: Any, name: str, written: bool) -> tuple[Any, np.dtype[Any]]:
    """A PyTorch tensor on any device, with memory that holds its values, and its element type."""
    if tensor.requires_grad and torch.is_grad_enabled():
        message = f"`{name}` requires a gradient, and autograd can't see inside a kernel"
        hint = f"pass `{name}.detach()`, call under `torch.no_grad()`, or wrap the call in a `torch.autograd.Function`"
        raise htp.Error("call.requires-grad", message, hint=hint)
    if (dtype := _numpy_dtype(tensor.dtype)) is None:
        message = f"`{name}` holds {tensor.dtype}, which is not an element type of kernels"
        raise htp.Error("call.dtype-mismatch", message, hint=f"convert it with `{name}.to(...)`")
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise _unusable(name, "it is sparse or nested", f"pass a dense tensor, such as `{name}.to_dense()`")
    if tensor.is_neg():  # its memory holds the opposites of its values
        if written:
            message = f"`{name}` is written, but is a lazily negated view"
            raise htp.Error("call.read-only", message, hint=f"pass `{name}.resolve_neg()`")
        tensor = tensor.resolve_neg()
    try:
        address = tensor.data_ptr()
    except RuntimeError:
        address = 0
    if not address and tensor.numel():
        raise _unusable(name, "it has no storage", "call the kernel on plain tensors, outside `vmap` and tracing")
    if written and not tensor.is_inference():
        torch.autograd.graph.increment_version(tensor)  # so that autograd notices if it had saved the old values
    return tensor, dtype


def _to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype.isbuiltin == 1:
        return torch.from_numpy(array)
    if not hasattr(torch, array.dtype.name):
        message = f"the result holds {array.dtype}, which PyTorch lacks"
        raise htp.Error("call.dtype-mismatch", message, hint="pass NumPy arrays")
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def _from_jax(jax: Any, value: Any, name: str) -> tuple[Array, Export]:
    if isinstance(value, jax.core.Tracer):
        raise _unusable(name, "it is a JAX tracer", "call the kernel outside `jax.jit`, or through `jax.pure_callback`")
    try:
        device = min(value.devices(), key=lambda each: each.id)
        if device.platform != "cpu":
            raise _wrong_device(name, device, f'with `jax.device_put({name}, jax.devices("cpu")[0])`')
        array = np.asarray(value)
    except (RuntimeError, TypeError) as cause:
        raise _unusable(name, cause, "pass an array of numbers that has not been deleted or donated") from None
    return array, partial(_to_jax, jax, device)


def _to_jax(jax: Any, device: Any, array: Array) -> Any:
    with keeping_width(jax, array.dtype):
        return jax.device_put(array, device, may_alias=True)


def keeping_width(jax: Any, dtype: np.dtype[Any]) -> Any:
    """A context in which JAX does not cut new 64-bit arrays to 32 bits."""
    enable = jax.enable_x64 if hasattr(jax, "enable_x64") else jax.experimental.enable_x64
    return enable(True) if dtype.itemsize == 8 else nullcontext()


def _from_dlpack(value: Any, name: str) -> tuple[Array, Export | None]:
    try:
        kind, number = value.__dlpack_device__()
        if kind not in _DLPACK_HOST:
            raise _wrong_device(name, f"{getattr(kind, 'name', kind)}:{number}", "to the host")
        array = np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError, AttributeError) as cause:
        raise _unusable(name, cause, "convert it to a NumPy array") from None
    return array, value.__array_namespace__().from_dlpack if _has(value, "__array_namespace__") else None
