"""The statements of a rank's program, on tensors and tiles that are on its GPU. Scalars are on the host."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

import htp
from htp_cuda.runtime.memory import StreamMemory
from htp_cuda.runtime.program import Program
from htp_distributed.nccl.streams import FOR_KERNELS, Streams
from htp_layout.distribution.program import require_apart
from htp_tile.calling import signature_of
from htp_tile.calling.arrays import Array
from htp_tile.calling.devices import Remote
from htp_tile.calling.general import GeneralPath, evaluate
from htp_tile.calling.memory import address_of, words_of
from htp_tile.dtypes import DType
from htp_tile.normal.statements import Op
from htp_tile.normal.types import TensorType
from htp_tile.portable.shaping import NOT_A_VIEW
from htp_tile.strides import new_array

if TYPE_CHECKING:
    from htp_distributed.nccl.gpu_memory import GpuMemory

Reference = Callable[..., Any]


class Kernel:
    def __init__(self, memory: GpuMemory, streams: Streams, part: htp.Package) -> None:
        self._memory, self._streams, self._program = memory, streams, Program(part)
        self._signature = signature_of(part)
        self._general = GeneralPath(self._signature)

    def launch(self, *args: Any) -> tuple[Any, ...]:
        """It waits for the kernel only if that gives a scalar."""
        memory, signature, gpu = self._memory, self._signature, self._streams.gpu
        given: list[Any] = [
            memory.here(value) if each.is_tensor else self._general.scalar(at, each.scalar_type(value))
            for at, (each, value) in enumerate(zip(signature.parameters, args, strict=True))
        ]
        require_apart(signature, given)
        words: list[Any] = self._general.check(given)[0]
        known = {each.name: value for each, value in zip(signature.parameters, given, strict=True)}
        shapes = (tuple(evaluate(size, known) for size in each.shape) for each in signature.results)
        results = [memory.empty(shape, each.dtype.dtype) for shape, each in zip(shapes, signature.results, strict=True)]
        for value in (*given, *results):
            words += words_of(value, address_of(value)) if isinstance(value, Remote) else [value]
        run = self._program.on(gpu).run
        with gpu.current(), StreamMemory(gpu, FOR_KERNELS) as scratch:
            run(FOR_KERNELS, self._streams.record(self._program.prints), scratch.allocate, *words)
        return tuple(each if each.shape else memory.on_host(each)[()] for each in results)


def buffer(memory: GpuMemory, is_zeroed: bool, shape: tuple[int, ...], *, dtype: DType, **layout: Any) -> Array:
    made: Array = new_array(shape, dtype.dtype, layout.get("order"), layout.get("strides"), memory.empty).view(Remote)
    if is_zeroed:
        memory.copy(made, dtype.dtype.type(0))
    return made


def on_gpu(memory: GpuMemory, op: Op, on_host: Reference) -> Reference:
    effects = op.intrinsic.effects
    if op.name in _OWN:
        return partial(_OWN[op.name], memory, on_host)
    if op.name in ("op.call", "op.get", "op.set") or effects.marks:  # they only pass arrays on
        return on_host
    if effects.aliases and isinstance(op.result.type, TensorType):
        return partial(_view, on_host)
    if effects.writes:
        message = f"a rank's program can't do `{op.name}` on a GPU's memory"
        raise htp.Error("nccl.statement.unsupported", message, hint="this is a bug in the pass that left it there")

    def fetched(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(fetched, value))
        return memory.on_host(value) if isinstance(value, Remote) else value

    return lambda *args, **attrs: on_host(*fetched(args), **attrs)  # indices and conditions


def _view(on_host: Reference, x: Array, *args: Any, **attrs: Any) -> Any:
    return on_host(x, *args, **attrs).view(type(x))


def _merge_axes(memory: GpuMemory, on_host: Reference, x: Array, *, first: int, count: int) -> Any:
    """NumPy would find out by copying."""
    axes = [axis for axis in list(zip(x.shape, x.strides, strict=True))[first : first + count] if axis[0] > 1]
    if x.size and any(outer != length * inner for (_, outer), (length, inner) in zip(axes, axes[1:], strict=False)):
        raise htp.Error(NOT_A_VIEW["code"], NOT_A_VIEW["message"], hint=NOT_A_VIEW["hint"])
    return _view(on_host, x, first=first, count=count)


def _load(memory: GpuMemory, on_host: Reference, x: Array) -> Any:
    if not x.shape:
        return memory.on_host(x)[()]
    memory.copy(tile := memory.empty(x.shape, x.dtype), x)
    return tile


def _store(memory: GpuMemory, on_host: Reference, x: Array, value: Any) -> None:
    memory.copy(x, value)


def _full(memory: GpuMemory, on_host: Reference, value: Any, shape: tuple[int, ...], *, dtype: DType) -> Any:
    element = on_host(value, (), dtype=dtype)
    if not shape:
        return element
    memory.copy(tile := memory.empty(shape, dtype.dtype), element)
    return tile


def _variable(memory: GpuMemory, on_host: Reference, shape: tuple[int | None, ...], **attrs: Any) -> Any:
    """A kernel that sets it is handed what it holds before."""
    cell = on_host((0,) * len(shape), **attrs)
    if shape:
        zero = memory.here(cell.dtype.dtype.type(0))
        cell.value = np.broadcast_to(zero, [extent or 0 for extent in shape], subok=True)
    return cell


_OWN: dict[str, Reference] = {
    "op.merge_axes": _merge_axes,
    "op.load": _load,
    "op.store": _store,
    "op.full": _full,
    "op.variable": _variable,
}
