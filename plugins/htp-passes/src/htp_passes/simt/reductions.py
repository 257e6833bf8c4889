"""Reduces an axis of a tile: each thread its own share, then by shuffles, then through shared memory."""

from __future__ import annotations

import math

from htp_passes.simt.steps import ThreadStep
from htp_passes.simt.teams import Team
from htp_passes.vector.tiles import Stored, Tile
from htp_passes.vector.views import inner_axis
from htp_tile.dtypes import DType
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value, canonical
from htp_tile.portable.combining import COMBINERS, identity
from htp_tile.symbolic import Index, cdiv, maximum, minimum, product

_AT_ONCE, _CHEAP = 4, 8
_TURNS_IN_A_BLOCK = 64  # a longer sum goes in blocks, to stay accurate


def identity_of(builder: Builder, kind: str, dtype: DType) -> Value:
    return builder.full(identity(kind, dtype), dtype)


def reduce_tile(team: Team, tile: Tile, kind: str, axis: int) -> Tile:
    kernel, builder, dtype, combine = team.kernel, team.builder, tile.dtype, COMBINERS[kind]
    result = team.scratch(dtype, (*tile.shape[:axis], *tile.shape[axis + 1 :]))
    if 0 in result.shape:
        return Stored(result)
    team.access(tile.roots, result.roots)
    lines, length, group = product(result.shape), tile.shape[axis], min(team.fragments.group, team.size)
    is_along = axis == inner_axis(tile.shape)
    count = team.run_length(tile, axis) if is_along else 1

    # `2**apart` threads share a line: neighbours if it lies along memory, and otherwise those a row of lines apart.
    whole = team.size.bit_length() - 1
    apart = whole - team.log2_above(lines, team.size)
    if is_along:
        apart = kernel.named(maximum(apart, team.log2_above(cdiv(length, count), group)), "apart")
    sharers, together = team.shifted(1, apart, up=True), team.shifted(team.size, apart)
    quotient = team.shifted(team.member, apart if is_along else whole - apart)
    remainder = kernel.named(team.member - quotient * (sharers if is_along else together), "remainder")
    slot, place = (quotient, remainder) if is_along else (remainder, quotient)

    with kernel.range(0, lines, together, "first") as first:
        total, is_real = (
            builder.variable(identity_of(builder, kind, dtype), "total"),
            builder.op("lt", first + slot, lines),
        )
        with builder.when(is_real):
            point = team.point_at(first + slot, result.shape)
            _own_share(team, tile, kind, total, point, axis, (place * count, sharers * count, count))
        value = builder.get(total)
        for distance in (1 << n for n in range(group.bit_length() - 1) if is_along):
            if not isinstance(sharers, int) or distance < sharers:
                both = builder.op(combine, value, builder.op("simt.shuffle", value, xor=distance))
                value = (
                    both
                    if isinstance(sharers, int)
                    else builder.op("select", builder.op("lt", distance, sharers), both, value)
                )
        builder.set(total, value)
        is_leader = is_real & builder.op("eq", place, 0)
        parts, spacing = (cdiv(sharers, group), group) if is_along else (sharers, together)
        if parts != 1:
            _across_groups(team, total, combine, is_leader, parts, spacing)
        with builder.when(is_leader):
            ThreadStep(kernel).write(result, team.point_at(first + slot, result.shape), canonical(builder.get(total)))
    return Stored(result)


def _own_share(
    team: Team, tile: Tile, kind: str, total: Value, point: list[Index], axis: int, runs: tuple[Index, Index, int]
) -> None:
    kernel, builder, length = team.kernel, team.builder, tile.shape[axis]
    start, step, count = runs
    parts = [part for part, _ in tile.parts()]
    reads_tensors = any(isinstance(part, Stored) and not part.view.is_scratch for part in parts)
    is_cheap = reads_tensors and team.size > 1 and sum(part.cost for part in parts) <= _CHEAP
    is_sum = kind == "sum" and tile.dtype.is_float

    def add_up(into: Value, first: Index, stop: Index) -> None:
        def add_run(start: Index) -> None:
            """A run is summed by itself first, which is more accurate and shortens the chain of additions."""
            own = (
                builder.variable(identity_of(builder, kind, tile.dtype), "run_total") if is_sum and count > 1 else into
            )

            def visit(at: ThreadStep, position: Index) -> None:
                element = at.vector(tile.at(at, (*point[:axis], position, *point[axis:])), tile.dtype)
                builder.set(own, builder.op(COMBINERS[kind], builder.get(own), element))

            team.along_runs(start, length, count, visit)
            if own is not into:
                builder.set(into, builder.get(into) + builder.get(own))

        if is_cheap and kernel.divides(count, length):  # so that several loads are in flight at once
            following = builder.variable(first, "next")
            with kernel.range(first, stop - (_AT_ONCE - 1) * step, _AT_ONCE * step, "runs") as runs:
                with kernel.unrolled(_AT_ONCE, "turn") as turn:
                    add_run(runs + turn * step)
                builder.set(following, runs + _AT_ONCE * step)
            first = builder.get(following).index
            kernel.bounds.multiples[str(first)] = count
        with kernel.range(first, stop, step, "run") as run:
            add_run(run)

    if not is_sum or (kernel.bounds.static(length) or math.inf) <= 32 * _TURNS_IN_A_BLOCK:
        add_up(total, start, length)
        return
    with kernel.range(start, length, step * _TURNS_IN_A_BLOCK, "layer") as layer:
        part = builder.variable(identity_of(builder, kind, tile.dtype), "part")
        add_up(part, layer, minimum(length, layer + step * _TURNS_IN_A_BLOCK))
        builder.set(total, builder.get(total) + builder.get(part))


def _across_groups(team: Team, total: Value, combine: str, is_leader: Value, parts: Index, spacing: Index) -> None:
    builder = team.builder
    partials = team.kernel.partials(total.dtype)

    def gather() -> None:
        builder.do("vec.write", partials, team.kernel.thread, builder.get(total))
        team.barrier()
        with builder.when(is_leader), builder.range(1, parts, named="other") as other:
            part = builder.op("vec.read", partials, team.kernel.thread + other * spacing)
            builder.set(total, builder.op(combine, builder.get(total), part))
        team.barrier()

    builder.choose(isinstance(parts, int) or builder.op("gt", parts, 1), gather, lambda: None)
