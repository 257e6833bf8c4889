"""The intrinsics written `graph.NAME`. A graph is otherwise a tile program whose tiles are whole tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from htp_graph import constants
from htp_tile.contracts import Effects, IntrinsicSet, find_intrinsic
from htp_tile.dtypes import DType
from htp_tile.normal.types import Shape, TensorType, TileType
from htp_tile.normal.values import Operand
from htp_tile.portable.rules import holds, require, tile

GRAPH = IntrinsicSet("graph")
LINKED, SHARDED = "graph.linked", "graph.sharded"


@GRAPH.declare(lambda shape, *, dtype, digest: TensorType(dtype, shape), cost=0, needs=(LINKED,))
def constant(shape: Shape, *, dtype: DType, digest: str) -> Any:
    """The tensor, never written, whose row-major bytes have this digest."""
    return constants.elements(digest).view(dtype.dtype).reshape(shape)


@GRAPH.declare(lambda *, name, device: None, effects=Effects(observable=True, marks=True), needs=(LINKED,))
def segment(*, name: str, device: int) -> None:
    """What follows belongs to this segment. The one with no name is all that is in no other."""


@GRAPH.declare(lambda x, inputs, outputs, *, rule: tile(x), cost=0, needs=(LINKED,))
def with_gradient(x: Any, inputs: tuple[Any, ...], outputs: tuple[Any, ...], *, rule: int) -> Any:
    """`x`, one of the outputs of a custom operator, whose gradient is that rule's. The rule -1 gives none."""
    return x


@GRAPH.declare(lambda: None, effects=Effects(observable=True, marks=True), needs=(SHARDED, LINKED))
def on_mesh() -> None:
    """The first statement of a graph that names a mesh. Its shardings are propagated, and its sums done unasked."""


@GRAPH.declare(lambda x, like: tile(x), cost=0, needs=(LINKED,))
def spread_like(x: Any, like: Any) -> Any:
    """`x`, spread over the mesh as `like` is."""
    return x


def _update_rule(base: Operand, value: Operand, index: tuple[Any, ...]) -> TileType:
    require(find_intrinsic("op.slice").rule(base, index) == tile(value), "the value must have the slice's type")
    return tile(base)


@GRAPH.declare(_update_rule, needs=(LINKED,))
def update(base: Any, value: Any, index: tuple[Any, ...]) -> Any:
    """A copy of `base`, with `value` in the place of what `op.slice` would take."""
    result = np.array(base)
    find_intrinsic("op.slice").reference(result[None], (None, 0, *index))[...] = value
    return result[()]


def _scatter_rule(base: Operand, index: tuple[Operand, ...], mask: Operand, value: Operand, *, kind: str) -> TileType:
    require(kind in ("set", "add", "max", "min") and len(index) == len(tile(base).shape), "it takes an index an axis")
    holds(tile(base).dtype, value)
    return tile(base)


@GRAPH.declare(_scatter_rule, needs=(LINKED,))
def scatter(base: Any, index: tuple[Any, ...], mask: Any, value: Any, *, kind: str) -> Any:
    """A copy of `base` after `op.scatter`, or after the atomic of this kind."""
    result, attrs = np.array(base), {} if kind == "set" else {"kind": kind}
    find_intrinsic("op.atomic" if attrs else "op.scatter").reference(result, index, mask, value, **attrs)
    return result
