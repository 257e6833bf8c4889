"""Whole-tile work that takes several statements."""

from __future__ import annotations

from htp_tile.normal.builder import Builder
from htp_tile.normal.types import Shape, whole
from htp_tile.normal.values import Value


def reduced(builder: Builder, kind: str, x: Value) -> Value:
    """Along every axis, to a scalar."""
    while x.shape:
        x = builder.op("reduce", x, kind=kind, axis=len(x.shape) - 1)
    return x


def stretched(builder: Builder, x: Value, axis: int, shape: Shape) -> Value:
    """With a new axis, as long as that of the shape."""
    kept = whole(x.shape)
    return builder.op("broadcast", builder.op("slice", x, (*kept[:axis], None, *kept[axis:])) if kept else x, shape)
