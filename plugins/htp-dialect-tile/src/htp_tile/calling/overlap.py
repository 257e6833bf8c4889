"""Whether arrays share elements."""

from __future__ import annotations

from typing import Any

import numpy as np

_SOLVER_STEPS: Any = 10_000  # some of NumPy's stubs allow only -1 and 0
_MOST_LISTED = 2**24


def is_nested(array: Any) -> bool:
    """Whether each axis steps over all the finer ones, as after any slicing or transposing. Then nothing overlaps."""
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1:
            if stride < reach:
                return array.size == 0
            reach += stride * (length - 1)
    return True


def overlaps_itself(array: Any) -> bool:
    """Exact, except that a huge array with irregular strides is taken to overlap."""
    if is_nested(array):
        return False
    return array.size > _MOST_LISTED or bool((np.diff(_addresses(array)) < array.itemsize).any())


def may_share(a: Any, b: Any) -> bool:
    """Exact if that is quick, and otherwise true."""
    return _quickly_share(a, b) is not False


def share(a: Any, b: Any) -> bool:
    """Exact, except that huge arrays with irregular strides are taken to share."""
    if (answer := _quickly_share(a, b)) is not None or a.size + b.size > _MOST_LISTED:
        return answer is not False
    first, second = _addresses(a), _addresses(b)
    return bool(
        (np.searchsorted(second, first - b.itemsize, "right") < np.searchsorted(second, first + a.itemsize)).any()
    )


def _quickly_share(a: Any, b: Any) -> bool | None:
    try:
        return bool(np.shares_memory(a, b, max_work=_SOLVER_STEPS))
    except (np.exceptions.TooHardError, OverflowError):
        return None


def _addresses(array: Any) -> Any:
    """Of every element, in order."""
    found = np.array([array.ctypes.data], np.int64)
    for length, stride in zip(array.shape, array.strides, strict=True):
        found = np.add.outer(found, np.arange(length) * stride).ravel()
    return np.sort(found)
