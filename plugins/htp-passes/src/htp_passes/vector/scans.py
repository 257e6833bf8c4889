"""Running sums and products, and scans and reductions by a user's function."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from htp_passes.vector.lanes import Lanes, Point, Ramp, Step
from htp_passes.vector.nests import Nests, Widths, with_axis
from htp_passes.vector.tiles import Stored, Tile, mapped
from htp_passes.vector.views import View, inner_axis
from htp_tile.normal.values import Value, canonical
from htp_tile.portable.combining import COMBINERS, identity
from htp_tile.symbolic import Index

Combine = Callable[[Step, Sequence[Lanes], Sequence[Lanes]], Sequence[Lanes]]


def accumulate(nests: Nests, destination: View, tile: Tile, kind: str, axis: int) -> None:
    if axis != inner_axis(tile.shape):
        _accumulate_rows(nests, destination, tile, kind, axis)
    elif kind == "prod" and tile.dtype.is_float:  # in another order, a zero could meet an overflow
        scan(nests, [destination], [tile], axis, lambda step, a, b: [step.apply("op.mul", [*a, *b])], False)
    else:
        _accumulate_lanes(nests, destination, tile, kind, axis)


def _accumulate_rows(nests: Nests, destination: View, tile: Tile, kind: str, axis: int) -> None:
    builder, extent = nests.builder, tile.shape[axis]
    with builder.when(nests.at_most(1, extent)):
        nests.write(destination.narrowed(axis, 0), tile.narrowed(axis, 0))
    with builder.range(1, extent, named="row") as row:
        earlier = Stored(destination.narrowed(axis, row - 1))
        nests.write(
            destination.narrowed(axis, row),
            mapped(f"op.{COMBINERS[kind]}", tile.dtype, earlier, tile.narrowed(axis, row)),
        )


def _accumulate_lanes(nests: Nests, destination: View, tile: Tile, kind: str, axis: int) -> None:
    builder, combine, neutral = nests.builder, COMBINERS[kind], identity(kind, tile.dtype)
    width = nests.machine.vector_bytes // max(tile.dtype.itemsize, 4)

    def within_register(lanes: Value) -> Value:
        """In each round, the upper half of every block of lanes takes in the last lane of the lower half."""
        padding, half = builder.full(neutral, tile.dtype, (width,)), 1
        while half < width:
            pattern = tuple(lane // half * half - 1 if lane & half else width + lane for lane in range(width))
            lanes = builder.op(combine, builder.op("vec.shuffle", lanes, padding, pattern=pattern), lanes)
            half *= 2
        return lanes

    with nests.points(tile.shape, [axis]) as point:
        carry = builder.variable(builder.full(neutral, tile.dtype, (width,)), "carry")

        def visit(step: Step, ramp: Ramp) -> None:
            here = with_axis(point, axis, ramp)
            lanes, results = step.vector(tile.at(step, here), tile.dtype), []
            if (active := step.active()) is not True:  # more steps may follow a short one
                lanes = builder.op("select", active, lanes, neutral)
            for first in range(0, step.width, width):
                local = within_register(
                    builder.op("vec.shuffle", lanes, lanes, pattern=tuple(range(first, first + width)))
                )
                before, last = builder.get(carry), builder.op("vec.shuffle", local, local, pattern=(width - 1,) * width)
                results.append(builder.op(combine, before, local))
                builder.set(carry, builder.op(combine, before, last))
            step.write(
                destination, here, builder.op("vec.shuffle", results[0], results[-1], pattern=tuple(range(step.width)))
            )

        nests.along(tile.shape[axis], Widths(width, 2 * width), visit)


def scan(
    nests: Nests,
    destinations: Sequence[View],
    tiles: Sequence[Tile],
    axis: int,
    combine: Combine,
    takes_vectors: bool,
    initial: Sequence[Lanes] | None = None,
) -> None:
    """Combine along an axis in order. Keep every result, or starting from `initial` only the last."""
    builder, shape = nests.builder, tiles[0].shape

    def visit(step: Step, point: Point) -> None:
        def at(position: Index) -> Point:
            return (*point[:axis], position, *point[axis:])

        def write(writer: Step, where: Point, values: Sequence[Lanes]) -> None:
            for destination, value in zip(destinations, values, strict=True):
                writer.write(destination, where, value)

        first = [tile.at(step, at(0)) for tile in tiles] if initial is None else initial
        carried = [
            builder.variable(step.vector(each, tile.dtype), "carry") for each, tile in zip(first, tiles, strict=True)
        ]
        if initial is None:
            write(step, at(0), first)
        with builder.range(int(initial is None), shape[axis], named="position") as position:
            inner, earlier = step.nested(), [canonical(builder.get(each)) for each in carried]
            results = combine(inner, earlier, [tile.at(inner, at(position)) for tile in tiles])
            for variable, result in zip(carried, results, strict=True):
                builder.set(variable, inner.vector(result, variable.dtype))
            if initial is None:
                write(inner, at(position), results)
        if initial is not None:
            write(step, point, [builder.get(each) for each in carried])

    widths = nests.widths(*tiles) if takes_vectors and axis != inner_axis(shape) else None
    with builder.when(initial is not None or nests.at_most(1, shape[axis])):
        nests.sweep(shape[:axis] + shape[axis + 1 :], widths, visit)
