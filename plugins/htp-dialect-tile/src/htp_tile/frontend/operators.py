"""Python's operators, on constants and on run-time values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import htp
from htp.diagnostics import describe as describe_exception
from htp_tile.dtypes import DType, find_dtype
from htp_tile.frontend import integers
from htp_tile.frontend.budget import Abandoned, require_short
from htp_tile.frontend.elementwise import COMPARISONS, elementwise, logical, power
from htp_tile.frontend.promotion import lift, truth, weakened
from htp_tile.frontend.tracer import Poisoned, emit, error
from htp_tile.frontend.values import RunTime, Size, Span, Tile, describe, holds_run_time, not_constant
from htp_tile.language.primitives import frontend

_RENAMED = {"div": "truediv", "power": "pow", "shl": "lshift", "shr": "rshift"}


def python_operator(name: str) -> Callable[..., Any]:
    function: Callable[..., Any] = getattr(operator, _RENAMED.get(name, name))
    return function


@contextmanager
def evaluating(code: str = "tile.constant-failed", hint: str = "Python raised this while compiling") -> Iterator[None]:
    """Python code runs inside, and whatever it raises belongs to the user's line."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (htp.Error, Poisoned, Abandoned, RecursionError):
        raise
    except Exception as cause:
        raise error(code, describe_exception(cause), hint) from cause


def binary(name: str, left: Any, right: Any) -> Any:
    if name == "mod" and isinstance(left, str) and holds_run_time(right):
        raise error("tile.refused-syntax", "a kernel can't use `%` to format run-time values", "use an f-string")
    if not isinstance(left, RunTime) and not isinstance(right, RunTime):
        if name in COMPARISONS and (holds_run_time(left) or holds_run_time(right)):
            return _compare_sequences(name, left, right)
        with evaluating():
            return _fold(name, left, right)
    if name in ("add", "sub") and (isinstance(left, Span) or (name == "add" and isinstance(right, Span))):
        span, shift = (left, right) if isinstance(left, Span) else (right, left)
        if not isinstance(shift, Span) and not getattr(shift, "ndim", 0):
            return Span(integers.compute(name, span.first, integers.index_of(shift, "a span's shift")), span.length)
    if name in ("eq", "ne") and any(each is None or isinstance(each, str) for each in (left, right)):
        return name == "ne"
    for sequence, other in ((left, right), (right, left)):
        if isinstance(sequence, tuple | list | str) and isinstance(other, Tile) and other.weak:
            if name in ("eq", "ne"):
                return name == "ne"
            raise not_constant(other, f"an operand beside a {type(sequence).__name__}")
    if name == "matmul":
        return frontend.products.matmul(left, right)
    return power(left, right) if name == "power" else elementwise(name, left, right)


def unary(name: str, value: Any) -> Any:
    if isinstance(value, RunTime):
        return lift(value) if name == "pos" else elementwise(name, value)
    with evaluating():
        folded = python_operator(name)(value)
    return _like(folded, value) if isinstance(value, int) else folded


def negation(value: Any) -> Any:
    known = truth(value)
    return not known if isinstance(known, bool) else weakened(emit("invert", known))


def contains(item: Any, container: Any) -> Any:
    if isinstance(container, RunTime):
        return weakened(truth(frontend.reductions.reduce("any", binary("eq", container, item), None, False)))
    if isinstance(container, range) and isinstance(item, Tile) and item.dtype.is_integer and container:
        low, high = sorted((container[0], container[-1]))
        return weakened(truth((item >= low) & (item <= high) & ((item - low) % abs(container.step) == 0)))
    if not isinstance(item, DType) and not holds_run_time(item) and not holds_run_time(container):
        with evaluating():
            return item in container
    found: Any = False
    for member in frontend.iteration.items_of(container):
        found = logical("or_", found, weakened(truth(binary("eq", item, member))))
    return found


def _fold(name: str, left: Any, right: Any) -> Any:
    if name in ("eq", "ne") and (isinstance(left, DType) or isinstance(right, DType)):
        return (find_dtype(left) is find_dtype(right)) == (name == "eq")
    if type(left) in (int, bool, Size) and type(right) in (int, bool, Size) and name not in COMPARISONS:
        if name in ("floordiv", "mod") and not right:
            return _like(0, left, right)
        if name in ("shl", "shr") and not 0 <= right < 64 and integers.LEAST <= left <= integers.MOST:
            return _like(-1 if name == "shr" and left < 0 else 0, left, right)
        if name == "power" and right >= 0:
            return _like(integers.wrapped(pow(left, right, 2**64)), left, right)
        is_hash = name in ("mul", "xor") and max(abs(left), abs(right)) < 2**64  # its constants are written unsigned
        if name != "div" and name != "power" and (is_hash or Size in (type(left), type(right))):
            folded = python_operator(name)(left, right)
            return folded if isinstance(folded, bool) else _like(integers.wrapped(folded), left, right)
        if name != "div":
            return _like(python_operator(name)(left, right), left, right)
    if name == "div" and isinstance(right, Size) and not right:  # as it would be with the dim left open
        return float(np.float64(left) / 0)
    for sequence, other in ((left, right), (right, left)):
        if isinstance(sequence, tuple | list | str | bytes) and name in ("add", "mul"):
            require_short(len(sequence) * (other if name == "mul" and isinstance(other, int) else 1))
    folded = python_operator(name)(left, right)
    if isinstance(folded, complex):
        raise error("tile.bad-operand", f"the result is {describe(folded)}", "kernels have no complex numbers")
    return folded


def _like(folded: Any, *operands: int) -> Any:
    """An int result wraps as it would at run time, unless an operand was already past 64 bits."""
    if type(folded) is not int:
        return folded
    if all(integers.LEAST <= each <= integers.MOST for each in operands):
        folded = integers.wrapped(folded)
    return Size(folded) if any(isinstance(each, Size) for each in operands) else folded


def _compare_sequences(name: str, left: Any, right: Any) -> Any:
    if not isinstance(left, tuple | list) or not isinstance(right, tuple | list):
        with evaluating():
            return python_operator(name)(left, right)
    if isinstance(left, tuple) != isinstance(right, tuple) and name in ("eq", "ne"):
        return name == "ne"
    answer = python_operator(name)(len(left), len(right))
    if name in ("eq", "ne") and len(left) != len(right):
        return answer
    for a, b in reversed(list(zip(left, right, strict=False))):  # the first pair that differs decides
        same, decided = (weakened(truth(binary(each, a, b))) for each in ("eq", name))
        answer = frontend.elementwise.where(same, answer, decided)
    return answer
