"""Runs and times any compiled form of a program on one set of arguments."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

import numpy as np

from htp_tile.calling.arrays import Array
from htp_tile.calling.layouts import read_layout
from htp_tile.dtypes import DType
from htp_tile.signature import Signature

# How the codes of errors end where a simulator may still serve.
NO_DEVICE = (".no-device", ".no-driver", ".no-runtime", ".no-toolchain")
_TIMING_SECONDS = 0.25
_MOST_TIMED_CALLS = 200


class Job:
    """One set of arguments. Every run gets its own copies of those that are written."""

    def __init__(self, signature: Signature, arguments: dict[str, Any]) -> None:
        self.signature, self.arguments = signature, arguments
        self._written = [each.name for each in signature.parameters if each.written]
        self._layouts = {each.name: read_layout(each.layout) for each in signature.parameters if each.layout}
        self.arguments = arguments | {name: self._copy(name) for name in self._layouts.keys() - self._written}

    def _copy(self, name: str) -> Any:
        array = self.arguments[name]
        return self._layouts[name].holding(array) if name in self._layouts else array.copy("K")

    def run(self, call: Callable[..., Any]) -> tuple[dict[str, Array], float]:
        """The outputs by name, and the seconds that the call took."""
        arguments = self.arguments | {name: self._copy(name) for name in self._written}
        keywords = dict(arguments)
        positional = [keywords.pop(each.name) for each in self.signature.parameters if not each.keyword_only]
        started = time.perf_counter()
        returned = call(*positional, **keywords)
        seconds = time.perf_counter() - started
        results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
        values = [*results, *(arguments[name] for name in self._written)]
        dtypes = outputs_of(self.signature).items()
        return {name: self._output(value, dtype) for (name, dtype), value in zip(dtypes, values, strict=True)}, seconds

    def _output(self, value: Any, dtype: DType) -> Any:
        return np.asarray(value, dtype.dtype)

    def _agreed(self, goes_on: bool) -> bool:
        return goes_on

    def time(self, call: Callable[..., Any]) -> list[float]:
        times: list[float] = []
        deadline = time.perf_counter() + _TIMING_SECONDS
        while not times or self._agreed(len(times) < _MOST_TIMED_CALLS and time.perf_counter() < deadline):
            times.append(self.run(call)[1])
        return times


def outputs_of(signature: Signature) -> dict[str, DType]:
    """The results, then the parameters that are written."""
    written = {each.name: each.dtype for each in signature.parameters if each.written}
    is_one = signature.returns == "one" and "result" not in written
    return {"result" if is_one else f"result.{at}": each.dtype for at, each in enumerate(signature.results)} | written


@contextmanager
def quietly() -> Iterator[None]:
    """Only the first run prints, or stops at breakpoints."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *args, **kwargs: None
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        sys.breakpointhook = hook


def duration(seconds: float) -> str:
    unit, scale = ("s", 1.0) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("us", 1e6)
    return f"{seconds * scale:.3g} {unit}" if seconds < 100 else f"{seconds:.0f} s"
