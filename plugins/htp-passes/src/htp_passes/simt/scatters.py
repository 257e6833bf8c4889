"""Writes at computed indices. Points that may hit one element go to one thread, which takes them in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from htp_passes.simt.steps import ThreadStep
from htp_passes.simt.teams import Team
from htp_passes.vector.tiles import Tile
from htp_passes.vector.views import View, in_registers, inner_axis
from htp_tile import symbolic
from htp_tile.dtypes import bool_, integer, u8
from htp_tile.normal.analyses import defined_names
from htp_tile.normal.builder import Builder
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Value, names_in
from htp_tile.portable.combining import UPDATES
from htp_tile.symbolic import Index


def distinct_axes(team: Team, shape: Shape, index: Sequence[Tile]) -> list[int]:
    """Those along which some index counts, and depends on nothing else."""
    point = tuple(symbolic.symbol(team.builder.names.fresh("probe")) for _ in shape)
    with team.builder.block() as discarded:
        found = [each.at(ThreadStep(team.kernel), point) for each in index if each.shape]
    varying = {*names_in(point), *(name for each in discarded for name in defined_names(each))}
    return [
        axis
        for axis, position in enumerate(point)
        if any(varying.isdisjoint(names_in(each - position)) for each in found if isinstance(each, symbolic.Expr))
    ]


def in_order(
    team: Team, shape: Shape, apart: Sequence[int], view: View, visit: Callable[[ThreadStep, Any], None]
) -> None:
    """Threads share the axes that are `apart`."""
    shared = tuple(size if axis in apart else 1 for axis, size in enumerate(shape))

    def serially(_: ThreadStep, point: tuple[Index, ...]) -> None:
        with ExitStack() as loops:
            whole = tuple(
                point[axis] if axis in apart or size == 1 else loops.enter_context(team.kernel.range(0, size))
                for axis, size in enumerate(shape)
            )
            visit(ThreadStep(team.kernel), whole)

    team.spread(shared, serially, inner_axis(shared), among=view)


def update(builder: Builder, pointer: Value, offset: Index, values: Sequence[Value], kind: str, order: str) -> Value:
    """One atomic update, and the old value. It and `values` are in their register type."""
    dtype = pointer.dtype
    if (dtype.is_integer or kind == "add") and dtype.bits >= 32:
        return builder.op("simt.atomic", pointer, offset, *values, kind=kind, order=order)
    bits = u8 if dtype is bool_ else integer(dtype.bits, signed=False)
    cell, reinterpret = builder.op("vec.retype", pointer, dtype=bits), "cast" if dtype is bool_ else "bitcast"

    def to_bits(value: Value) -> Value:
        return builder.op(reinterpret, builder.cast(value, dtype), dtype=bits)

    def from_bits(value: Value) -> Value:
        return builder.cast(builder.op(reinterpret, value, dtype=dtype), in_registers(dtype))

    if kind == "cas":
        return from_bits(builder.op("simt.atomic", cell, offset, *map(to_bits, values), kind=kind, order=order))
    seen = builder.variable(builder.full(0, bits), "seen")
    with builder.loop() as attempts:
        old, name = builder.get(seen), "or_" if dtype is bool_ and kind == "add" else UPDATES.get(kind)
        new = to_bits(builder.op(name, from_bits(old), values[0]) if name else values[0])
        found = builder.op("simt.atomic", cell, offset, new, old, kind="cas", order=order)
        builder.set(seen, found)
        attempts.until = builder.op("eq", found, old)
    return from_bits(builder.get(seen))
