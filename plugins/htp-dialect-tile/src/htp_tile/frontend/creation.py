"""New tensors and tiles."""

from __future__ import annotations

from typing import Any

from htp_tile.dtypes import f32, i64
from htp_tile.frontend import indexing, integers
from htp_tile.frontend.broadcasting import stretch
from htp_tile.frontend.iteration import require_step, trip_count
from htp_tile.frontend.promotion import astype, convert, dtype_of, lift, settled
from htp_tile.frontend.tracer import current, emit
from htp_tile.frontend.values import Shaped, Tensor, Tile, result, weak_int
from htp_tile.normal.types import Shape
from htp_tile.symbolic import Index, cdiv


def allocate(shape: Shape, unit: tuple[bool, ...], dtype: Any, named: str = "") -> Tensor:
    made = emit("empty", shape, dtype=dtype, named=named)
    return Tensor(made, unit, frozenset([made.name]))


def empty(shape: Any, dtype: Any, fill: Any) -> Tensor:
    tensor = allocate(*integers.shape_of(shape), f32 if dtype is None else dtype_of(dtype), current().name_here)
    if fill is not None:
        indexing.store(tensor, fill)
    return tensor


def full(shape: Any, value: Any, dtype: Any) -> Tile:
    return _filled(*integers.shape_of(shape), value, dtype)


def full_like(like: Any, value: Any, dtype: Any) -> Tile:
    model = like if isinstance(like, Shaped) else lift(like)
    own = settled(model.dtype, getattr(model, "weak", False))
    return _filled(model.extents, model.unit, value, own if dtype is None else dtype)


def _filled(shape: Shape, unit: tuple[bool, ...], value: Any, written: Any) -> Tile:
    tile = lift(value)
    dtype = settled(tile.dtype, tile.weak) if written is None else dtype_of(written)
    if tile.ndim:
        return Tile(stretch(astype(tile, dtype), shape).operand, unit)
    return result("full", convert(tile, dtype), shape, dtype=dtype, unit=unit)


def arange(start: Any, stop: Any, step: Any, dtype: Any) -> Tile:
    if stop is None:
        start, stop = 0, start
    first, last, stride = (integers.index_of(each, "a bound of `arange`") for each in (start, stop, step))
    size = _range_length(first, last, stride)
    is_one = integers.is_written_one(stop - start) if isinstance(weak_int(size), int) else False
    positions = result("arange", first, size, stride, unit=(is_one and size == 1,))
    return positions if dtype is None or dtype_of(dtype) is i64 else astype(positions, dtype)


def _range_length(first: Index, last: Index, stride: Index) -> Index:
    """An expression of dims and int parameters where the bounds are, so that the tile can be returned."""
    facts = current().facts
    if not all(isinstance(each, int) for each in (first, last, stride)):
        distance, step = map(integers.over_parameters, (integers.compute("sub", last, first), stride))
        if integers.is_over_parameters(distance) and integers.is_over_parameters(step):
            require_step(stride)
            if step != 1:
                integers.require_small(distance)
                integers.require_small(step)
            return sum(  # one term for each direction; the step's sign keeps one of them
                facts.minimum(facts.maximum(sign * step, 0), 1)
                * facts.maximum(cdiv(sign * distance, facts.maximum(sign * step, 1)), 0)
                for sign in (1, -1)
            )
    return integers.compute("maximum", trip_count(first, last, stride), 0)


def diagonals(rows: Any, columns: Any) -> Any:
    """For each place of a matrix, its column less its row."""
    across, down = (Tile(emit("arange", 0, extent, 1)) for extent in (columns, rows))
    return across[None, :] - down[:, None]


def eye(rows: Any, columns: Any, k: Any, dtype: Any) -> Tile:
    shape, unit = integers.shape_of((rows, rows if columns is None else columns))
    return Tile(astype(diagonals(*shape) == k, f32 if dtype is None else dtype).operand, unit)
