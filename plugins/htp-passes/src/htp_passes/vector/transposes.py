"""Copies between views whose elements are neighbours along different axes, by blocks turned in registers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from htp_passes.vector.lanes import Ramp, Step
from htp_passes.vector.nests import Nests
from htp_passes.vector.tiles import Stored
from htp_passes.vector.views import View, in_registers, inner_axis
from htp_tile.dtypes import DType
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value

_SHUFFLE_BYTES = 16  # shuffles within this much of a register are the cheap ones


def crosswise_axis(view: View) -> int | None:
    """The axis that runs along memory, if that is not the one that vectors run along."""
    inner = inner_axis(view.shape)
    if inner is None or view.runs_along(inner):
        return None
    along = (axis for axis in range(inner) if view.shape[axis] != 1 and view.strides[axis] != 0)
    return next((axis for axis in along if view.runs_along(axis)), None)


def copy_crosswise(nests: Nests, destination: View, source: View, axis: int) -> None:
    """`source` runs along `axis`, and the destination along its inner axis."""
    inner = inner_axis(source.shape)
    build = partial(_transpose, source.dtype, destination.dtype)
    routine = nests.module.routine(f"transpose_{source.dtype}_to_{destination.dtype}", build)
    with nests.points(source.shape, [axis, inner]) as point:
        plane = [(0, source.shape[at], 1) if at in (axis, inner) else index for at, index in enumerate(point)]
        matrices = (
            argument for view in (source, destination) for argument in nests.matrix_arguments(view.sliced(plane))
        )
        nests.builder.do("call", routine, *source.sliced(plane).shape, destination.bulk, *matrices)


def _transpose(from_dtype: DType, to_dtype: DType, nests: Nests) -> None:
    builder = nests.builder
    rows, columns, bulk = nests.size_parameters("rows", "columns", "bulk")
    shape = rows, columns
    source = nests.matrix_parameter("source", from_dtype, shape, unit_axis=0)
    destination = replace(nests.matrix_parameter("destination", to_dtype, shape), bulk=bulk)
    dtype = in_registers(to_dtype)
    side = min(nests.machine.vector_bytes, 32) // max(dtype.itemsize, 4)
    is_usual = nests.where(nests.is_one(source.strides[0]), nests.is_one(destination.strides[1]))
    block_rows = nests.either(is_usual, rows // side * side, 0, "block_rows")
    block_columns = columns // (2 * side) * 2 * side
    # Blocks go two by two, so that each cache line, read or written, is finished with at once.
    with (
        builder.spans(0, block_rows, 2 * side, "band") as (band, height),
        builder.range(0, block_columns, 2 * side, "column") as column,
        builder.range(band, band + height, side, "row") as row,
    ):
        step, wide = nests.fast_step(side), nests.fast_step(2 * side)
        halves = []
        for first in (column, column + side):
            lines = [step.convert(step.read(source, (Ramp(row, 1), first + at)), dtype) for at in range(side)]
            halves.append(turned(builder, [step.vector(each, dtype) for each in lines]))
        joined = [
            builder.op("vec.shuffle", *pair, pattern=tuple(range(2 * side))) for pair in zip(*halves, strict=True)
        ]

        def write(stream_above: int) -> None:
            for at, line in enumerate(joined):
                replace(wide, stream_above=stream_above).write(destination, (row + at, Ramp(column, 1)), line)

        builder.choose(nests.at_most(bulk, wide.stream_above), partial(write, 0), partial(write, wide.stream_above))
    is_ragged = nests.at_most(block_columns + 1, columns)
    with builder.range(nests.either(is_ragged, 0, block_rows, "first_row"), rows, named="row") as row:
        first = nests.either(nests.at_most(block_rows, row), 0, block_columns, "first_column")
        with builder.range(first, columns, named="column") as column:
            step = Step(builder)
            step.write(destination, (row, column), step.convert(Stored(source).at(step, (row, column)), dtype))


def turned(builder: Builder, lines: list[Value]) -> list[Value]:
    """The columns of a square of vectors: interleave within groups of lanes, then exchange whole groups."""
    side = len(lines)
    group = min(side, _SHUFFLE_BYTES // lines[0].dtype.itemsize)

    def shuffle(a: Value, b: Value, pattern: list[int]) -> Value:
        return builder.op("vec.shuffle", a, b, pattern=tuple(pattern))

    def interleaved(a: Value, b: Value, half: int) -> Value:
        return shuffle(a, b, [n // group * group + half + n % group // 2 + n % 2 * side for n in range(side)])

    for _ in range(group.bit_length() - 1):
        lines = [
            interleaved(lines[first + at], lines[first + at + group // 2], half)
            for first in range(0, side, group)
            for at in range(group // 2)
            for half in (0, group // 2)
        ]
    distance = group
    while distance < side:
        low = [n + side - distance if n & distance else n for n in range(side)]
        lines = [
            shuffle(lines[at & ~distance], lines[at | distance], [n + (at & distance) for n in low])
            for at in range(side)
        ]
        distance *= 2
    return lines
