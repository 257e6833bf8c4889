"""The general path of a call on arrays that are on a GPU already."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

import htp
from htp_cuda.runtime.driver import Driver, Gpu
from htp_cuda.runtime.libraries import LEGACY_STREAM, Ints, Resident
from htp_cuda.runtime.memory import StreamMemory
from htp_cuda.runtime.program import Program
from htp_tile.calling.arrays import Array
from htp_tile.calling.general import GeneralPath, evaluate
from htp_tile.calling.memory import address_of, reach, words_of
from htp_tile.signature import ELEMENT_LIMIT, Signature
from htp_tile.strides import new_strides


class DeviceCalls:
    def __init__(self, signature: Signature, program: Program, driver: Driver) -> None:
        self._signature, self._program, self._driver = signature, program, driver
        self.general = GeneralPath(signature)

    def call(self, args: Sequence[Any], residents: Mapping[int, Resident | None]) -> Any:
        """`residents` has what `locate` gave for each tensor, by position."""
        try:
            gpu, arrays = self._gpu_of(residents)
            checked = [self._checked(at, value, arrays.get(at)) for at, value in enumerate(args)]
        except htp.Error as error:
            error.where = error.where or self.general.where
            raise
        dims, at_risk = self.general.check(checked)
        run, lead = self._program.on(gpu).run, next(iter(arrays.values()))
        gpu.raise_pending()
        stream = _plain(lead.stream())
        with gpu.current(), StreamMemory(gpu, stream) as memory:
            waits = self._waits(gpu, stream, arrays)
            results = [self._result(at, gpu, lead, dims, checked) for at in range(len(self._signature.results))]
            allocate, words, copies = lead.allocator() or memory.allocate, list(dims), []
            prints = self._program.prints
            with (
                gpu.own_record(prints) if waits else nullcontext(gpu.shared_record(prints)) as record,
                _ordered_with(gpu, stream, {_plain(each.stream()) for each in arrays.values()} - {stream}),
            ):
                for at, value in enumerate(checked):
                    if at in at_risk:
                        copies.append(_Copy(gpu, stream, value, allocate))
                        words += words_of(value, copies[-1].address)
                    else:
                        words += words_of(value, address_of(value)) if at in arrays else [value]
                for _, view in results:
                    words += words_of(view, address_of(view))
                run(stream, record.address, allocate, *words)
                if waits:
                    gpu.call("cuStreamSynchronize", stream)
            pairs = zip(results, self._signature.results, strict=True)
            values = [_scalar(gpu, view) if wanted.scalar else made.value for (made, view), wanted in pairs]
        return tuple(values) if self._signature.returns == "tuple" else values[0] if values else None

    def _gpu_of(self, residents: Mapping[int, Resident | None]) -> tuple[Gpu, dict[int, Resident]]:
        places: dict[int | None, str] = {}
        for at, each in residents.items():
            if each is None or each.ordinal is not None:
                places.setdefault(each.ordinal if each else None, self._signature.parameters[at].name)
        if len(places) > 1 or None in places:
            shown = (f"`{name}` is {'not on a GPU' if at is None else f'on GPU {at}'}" for at, name in places.items())
            raise htp.Error("call.wrong-device", ", but ".join(shown), hint="move all the arrays to one device")
        ordinal = next(iter(places), None)
        gpu = self._driver.gpu(self._driver.current_ordinal() if ordinal is None else ordinal)
        return gpu, {at: each for at, each in residents.items() if each}

    def _checked(self, at: int, value: Any, resident: Resident | None) -> Any:
        if resident is None:
            return self.general.scalar(at, value)
        parameter = self._signature.parameters[at]
        view = resident.view(parameter.name, parameter.written)
        require_aligned(view, parameter.name)
        return view

    def _waits(self, gpu: Gpu, stream: int, arrays: Mapping[int, Resident]) -> bool:
        has_scalar = any(each.scalar for each in self._signature.results)
        must = has_scalar or any(each.needs_wait for each in arrays.values())
        mixes_streams = any(_plain(each.stream()) != stream for each in arrays.values())
        if not (must or mixes_streams or self._program.prints) or not gpu.is_capturing(stream):
            return must or self._program.prints
        if must or mixes_streams:
            why = "it returns a Python number" if has_scalar else "its arrays are not all used on the capturing stream"
            hint = "return a tensor with no axes" if has_scalar else "pass the arrays of one library, PyTorch or CuPy"
            message = f"this call can't be captured in a CUDA graph, because {why}"
            raise htp.Error("cuda.not-capturable", message, where=self.general.where, hint=hint)
        return False

    def result_strides(self, at: int, shape: Ints) -> Ints:
        """In elements."""
        if self._signature.results[at].layout or min(shape, default=0) < 0 or np.prod(shape, 0, float) >= ELEMENT_LIMIT:
            untouched = self.general.allocate(at, shape)  # which also refuses what it must
            return tuple(stride // untouched.itemsize for stride in untouched.strides)
        strides: Any = new_strides(shape)[0]
        return tuple(strides)

    def _result(
        self, at: int, gpu: Gpu, lead: Resident, dims: Sequence[int], args: Sequence[Any]
    ) -> tuple[Resident, Array]:
        signature = self._signature
        known = {each.name: value for each, value in zip(signature.parameters, args, strict=True) if not each.is_tensor}
        known.update(zip(signature.dims, dims, strict=True))
        shape = tuple(evaluate(size, known) for size in signature.results[at].shape)
        strides = self.result_strides(at, shape)
        made = lead.new(gpu, shape, strides, signature.results[at].dtype.dtype)
        view = made.view("result", False)
        steps = zip(shape, view.strides, strides, strict=True)
        if view.size and any(length > 1 and got != wanted * view.itemsize for length, got, wanted in steps):
            message = f"the result must have the strides {strides}, and this library can't make such an array"
            raise htp.Error("call.layout-mismatch", message, where=self.general.where, hint="use PyTorch or CuPy")
        return made, view


def require_aligned(view: Array, name: str) -> None:
    steps = (stride for length, stride in zip(view.shape, view.strides, strict=True) if length > 1)
    if view.size and (not view.dtype.isnative or any(each % view.itemsize for each in (address_of(view), *steps))):
        message = f"`{name}` is on a GPU, and its elements are misaligned or byte-swapped"
        raise htp.Error("cuda.misaligned", message, hint="pass a plain copy of it")


def _plain(stream: int) -> int:
    return 0 if stream == LEGACY_STREAM else stream


class _Copy:
    """An input as it was before the call, with the same strides and alignment."""

    def __init__(self, gpu: Gpu, stream: int, view: Array, allocate: Callable[[int], Any]) -> None:
        low, high = reach(view.shape, view.strides, view.itemsize)
        skew = (address_of(view) + low) % 16
        self._memory = allocate(skew + high - low)
        start = self._memory.data_ptr() + skew
        gpu.call("cuMemcpyDtoDAsync", start, address_of(view) + low, high - low, stream)
        self.address = start - low


@contextmanager
def _ordered_with(gpu: Gpu, stream: int, others: set[int]) -> Iterator[None]:
    """What is put on `stream` inside this block comes after the others' work so far, and before their later work."""

    def order(first: int, second: int) -> None:
        event = gpu.call("cuEventCreate", int(gpu.driver.api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        gpu.call("cuEventRecord", event, first)
        gpu.call("cuStreamWaitEvent", second, event, 0)
        gpu.call("cuEventDestroy", event)

    for other in others:
        order(other, stream)
    yield
    for other in others:
        order(stream, other)


def _scalar(gpu: Gpu, view: Array) -> Any:
    value = np.empty((), view.dtype)
    gpu.call("cuMemcpyDtoH", address_of(value), address_of(view), view.itemsize)
    return value.item()
