"""The strides of a new tensor, which its maker, its caller and the code in between must agree on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from htp_tile.symbolic import Index, product

Known: TypeAlias = tuple[int | None, ...]
"""For each axis its stride in elements, or None for any."""


def new_strides(
    shape: Sequence[Index], order: Sequence[int] | None = None, known: Known | None = None
) -> tuple[tuple[Index, ...], Index]:
    """The strides, and the room that they take. An axis with no `known` stride just steps over the faster ones."""
    strides: list[Index] = [0] * len(shape)
    room: Index = 1
    for axis in reversed(range(len(shape)) if order is None else order):
        fixed = known[axis] if known else None
        strides[axis] = room if fixed is None else fixed
        room = room + (shape[axis] - 1) * strides[axis] if fixed is not None else room * shape[axis]
    return tuple(strides), room


def new_array(
    shape: Sequence[int], dtype: np.dtype[Any], order: Sequence[int] | None, known: Known | None, empty: Any = np.empty
) -> Any:
    """An array with those strides, in memory from `empty(shape, dtype)`."""
    if 0 in shape:
        return empty(tuple(shape), dtype)
    strides: Any
    strides, room = new_strides(shape, order, known)
    memory = empty((room * dtype.itemsize,), np.dtype(np.uint8))
    return np.ndarray(shape, dtype, memory, 0, [stride * dtype.itemsize for stride in strides])


def row_major(shape: Sequence[Index]) -> tuple[Index, ...]:
    return tuple(product(shape[axis + 1 :]) for axis in range(len(shape)))
