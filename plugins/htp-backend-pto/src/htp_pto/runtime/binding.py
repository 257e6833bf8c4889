"""Runs the Ascend backend's packages."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np

import htp
from htp_pto.runtime import abi, options
from htp_pto.runtime.program import Parameter, Program
from htp_tile.calling import array_entry
from htp_tile.calling.arrays import Array, bits_of
from htp_tile.calling.tracing import SimulatedCalls, Sink

Execute = Callable[[list[Array], list[int]], None]
"""Takes the entry's tensors and the words of its scalars, and updates the tensors that are not `in`."""
_TRACES = SimulatedCalls()


class PtoBinding(htp.Binding):
    def load(self, package: htp.Package) -> Callable[..., Any]:
        from htp_pto.runtime.simpler import OnRuntime

        program = Program(package)
        return _entry(program, OnRuntime(program))

    def simulate(self, package: htp.Package) -> Callable[..., Any]:
        from htp_pto.runtime.simulator import Simulator

        program = Program(package)
        return _TRACES.counted(package, _entry(program, Simulator(program)), _counts)

    def trace(self, package: htp.Package, sink: Sink) -> AbstractContextManager[Any]:
        return _TRACES.open(package, sink)

    def machine(self) -> dict[str, Any]:
        platform, _ = options.device()
        return {"device": platform, "simulated": platform.endswith("sim")}


@contextmanager
def _counts() -> Iterator[dict[str, Any]]:
    details: dict[str, Any] = {}
    with options.counting() as counted:
        yield details
    details["counts"] = {
        "tasks": counted.tasks,
        "cube blocks": counted.cube_blocks,
        "vector blocks": counted.vector_blocks,
    }


def _entry(program: Program, execute: Execute) -> Callable[..., Any]:
    def launch(dims: Sequence[int], arguments: Sequence[Any], results: Sequence[Array]) -> None:
        given = list(zip(program.parameters, (*dims, *arguments), strict=True))
        scalars = [_word(each, value, program) for each, value in given if not each.direction]
        arrays: list[tuple[str, Any]] = [(f"`{each.name}`", value) for each, value in given if each.direction]
        arrays += [("a result", each) for each in results]
        directions = program.directions[:-1]
        staged = [_staged(*each, direction, program) for each, direction in zip(arrays, directions, strict=True)]
        status = np.zeros(abi.STATUS_WORDS, np.int64)
        execute([*staged, status], scalars)
        program.raise_failure(status.tolist())
        for (_, array), copy, direction in zip(arrays, staged, directions, strict=True):
            if direction != "in" and array.size and copy is not array:
                bits_of(array)[...] = bits_of(copy).reshape(array.shape)

    return array_entry(program.signature, launch)


def _word(parameter: Parameter, value: Any, program: Program) -> int:
    if parameter.bounded and value >= abi.LENGTH_LIMIT:
        raise _too_large(f"`{parameter.name}` is {value}, but on this target must be below 2**31", program)
    with np.errstate(all="ignore"):
        return int(bits_of(np.asarray(value).astype(parameter.dtype.dtype)))


def _staged(what: str, array: Array, direction: str, program: Program) -> Array:
    """Row-major, with an axis and an element at least. What is updated is a copy, so a failure leaves it as it was."""
    if max(array.shape, default=0) >= abi.LENGTH_LIMIT or math.prod(array.shape) >= abi.ELEMENT_LIMIT:
        limits = "each length must be below 2**31, and their product below 2**32"
        raise _too_large(f"{what} has the shape {array.shape}, but on this target {limits}", program)
    if not array.size:
        return np.zeros((1,) * array.ndim, array.dtype)
    if array.ndim and array.flags.c_contiguous and direction != "inout":
        return array
    try:
        return np.array(bits_of(array), order="C", ndmin=1).view(array.dtype)
    except MemoryError:
        message = f"there is no room for a row-major copy of {what}, whose shape is {array.shape}"
        hint = "work on a part of the data at a time"
        raise htp.Error("run.out-of-memory", message, where=program.where, hint=hint) from None


def _too_large(message: str, program: Program) -> htp.Error:
    return htp.Error("call.too-large", message, where=program.where, hint="work on a part of the data at a time")
