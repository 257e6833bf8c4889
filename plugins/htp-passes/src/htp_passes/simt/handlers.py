"""How each portable intrinsic that is not elementwise is lowered for a team. Views and recipes are as for vectors."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import htp
from htp_passes.simt import LOWERING, products, reductions, scans, scatters, sorting
from htp_passes.simt.fragments import Fragments, Held
from htp_passes.simt.lowering import ThreadLowering
from htp_passes.simt.steps import ThreadStep
from htp_passes.simt.teams import Scope
from htp_passes.vector import handlers as vector
from htp_passes.vector.combining import combiner
from htp_passes.vector.tiles import Deferred, Stored, Tile, Uniform
from htp_passes.vector.variables import declare
from htp_passes.vector.views import View, in_registers, inner_axis
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, bool_, i64
from htp_tile.normal.statements import Loop, Op
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Callee, Operand, Value, canonical, leaves, type_of
from htp_tile.portable.combining import COMBINERS
from htp_tile.strides import Known, new_strides
from htp_tile.symbolic import Expr, maximum

_AS_FOR_VECTORS = "full arange broadcast slice reshape merge_axes split_axis concatenate load store gather get set"
_LARGEST_TURNED = 64 * 64
HANDLERS = Handlers(LOWERING)
HANDLERS.table |= {f"op.{name}": vector.HANDLERS.table[f"op.{name}"] for name in _AS_FOR_VECTORS.split()}
HANDLERS.table |= {name: vector.HANDLERS.table[name] for name in ("op.check", "op.bind", "op.breakpoint")}


@HANDLERS.add("op.transpose")
def _transpose(lowering: ThreadLowering, op: Op, x: Value, *, axes: tuple[int, ...]) -> Any:
    """A tensor's rows that become columns go through shared memory, so that both sides' accesses are in runs."""
    source, team = lowering.views.get(x.name) or lowering.tile(x, type_of(x).dtype), lowering.nests
    if isinstance(source, Tile) and axes == (1, 0) and team.is_whole_block:
        rows, columns = (team.kernel.bounds.static(extent) or 0 for extent in source.shape)
        is_multiplied = any(
            getattr(user, "name", "") == "op.matmul" for user in lowering.plan.def_use.users[op.result.name]
        )
        reads_tensors = any(isinstance(part, Stored) and not part.view.is_scratch for part, _ in source.parts())
        if reads_tensors and not is_multiplied and min(rows, columns) >= 16 and rows * columns <= _LARGEST_TURNED:
            buffer = team.scratch(
                source.dtype, (rows, columns | 1), padded=False
            )  # an odd pitch spreads over the banks
            team.write(turned := buffer.sliced([(0, extent, 1) for extent in source.shape]), source)
            source = Stored(turned)
    return source.transposed(axes)


@HANDLERS.add("op.with_strides")
def _with_strides(lowering: ThreadLowering, op: Op, x: Value, *, strides: Known) -> View:
    """The view keeps its symbols, from which an engine reads off coordinates."""
    view, checked = lowering.views[x.name], vector.HANDLERS.table[op.name][0].apply(lowering, op, x, strides=strides)
    if view.pointer.name not in lowering.kernel.arguments or x.name not in view.roots:
        return checked
    pairs = zip(view.strides, strides, strict=True)
    lowering.kernel.known_strides |= {str(old): new for old, new in pairs if isinstance(old, Expr) and new is not None}
    return replace(view, likely_unit=str(view.strides[strides.index(1)])) if 1 in strides else view


@HANDLERS.add("op.empty")
def _empty(
    lowering: ThreadLowering,
    op: Op,
    shape: Shape,
    *,
    dtype: DType,
    order: Any = None,
    strides: Known | None = None,
    **hints: Any,
) -> View:
    team, name = lowering.nests, op.result.name
    steps, room = new_strides(shape, order, strides)
    if hints.get("space") == "local" and team.is_whole_block:
        loops = (each for each in lowering.plan.def_use.parents if isinstance(each, Loop) and each.parallel)
        if team.scope is Scope.GRID and any(name in lowering.memory.writes(each) for each in loops):
            message = f"`{name}` is to be in one block's memory, but several blocks write it"
            raise htp.Error("simt.unsupported", message, where=op.where, hint="keep it in global memory")
        pointer = team.kernel.on_chip(dtype, (maximum(room, 0),) if strides else shape)
        return View(pointer, shape, tuple(steps), frozenset([name]))
    is_referred_to = any(
        name in lowering.memory.targets(each.args[0])
        for each in lowering.plan.def_use.parents
        if isinstance(each, Op) and each.name == "op.set"
    )
    taken = lowering.slots_holding(name) if any(lowering.plan.def_use.loops_around(op)) else ()
    slot = team.new_slot(taken) if is_referred_to else None
    is_common = team.scope is Scope.GRID
    with team.kernel.favouring(name in lowering.copied_into):
        buffer = team.scratch(dtype, (maximum(room, 0),) if strides else shape, False, slot, is_common)
    team.common.update([name] if is_common else [])
    own = replace(buffer.reshaped(shape, steps), roots=frozenset([name]), is_scratch=False)
    return replace(own, slot=-1 if slot is None else slot)


class _HeldVariable:
    """Copies between arrays of registers cost nothing once they are allocated, and spare all thought of aliasing."""

    def __init__(self, lowering: ThreadLowering, variable: Value, shape: Shape) -> None:
        self._lowering, self._fragments = lowering, lowering.nests.fragments
        self._held = self._fragments.new(in_registers(variable.dtype), shape, variable.name)
        self._fragments.assign(self._held, Uniform(0, self._held.dtype))

    def get(self, op: Op) -> Held:
        return self._fragments.hold(self._held, op.result.name)

    def set(self, op: Op, value: Operand) -> None:
        tile = self._lowering.tile(value, op.args[0].dtype)
        self._fragments.assign(
            self._held, Stored(self._lowering.nests.stored(tile)) if isinstance(tile, Deferred) else tile
        )


@HANDLERS.add("op.variable")
def _variable(lowering: ThreadLowering, op: Op, shape: Any, *, dtype: DType, tensor: bool = False) -> None:
    is_held = op.result.name in lowering.holding.names and lowering.nests.is_whole_block
    lowering.variables[op.result.name] = (
        _HeldVariable(lowering, op.result, shape) if is_held else declare(lowering, op, shape)
    )


@HANDLERS.add("op.reduce", accepts=lambda op: op.attrs["kind"] in COMBINERS)
def _reduce(lowering: ThreadLowering, op: Op, x: Value, *, kind: str, axis: int) -> Tile:
    team, tile = lowering.nests, lowering.tiles[x.name]
    return (
        team.fragments.reduce(tile, kind) if Fragments.holds(tile) else reductions.reduce_tile(team, tile, kind, axis)
    )


@HANDLERS.add("op.accumulate")
def _accumulate(lowering: ThreadLowering, op: Op, x: Value, *, kind: str, axis: int) -> Tile:
    def combine(step: ThreadStep, earlier: Any, later: Any) -> list[Any]:
        return [step.apply(f"op.{COMBINERS[kind]}", [*earlier, *later])]

    tile = lowering.tiles[x.name]
    scans.scan(lowering.nests, [result := lowering.nests.scratch(tile.dtype, tile.shape)], [tile], axis, combine)
    return Stored(result)


@HANDLERS.add("op.scan", "op.fold")
def _scan(lowering: ThreadLowering, op: Op, callee: Callee, xs: tuple[Value, ...], *rest: Any, axis: int) -> list[Tile]:
    team, tiles = lowering.nests, [lowering.tiles[x.name] for x in xs]
    results = [team.scratch(tile.dtype, lowering.mapped(op.results[0].shape)) for tile in tiles]
    for each in (each for each in leaves(rest[-1]) if isinstance(each, Value)):
        source = lowering.views.get(each.name) or lowering.tiles.get(each.name)
        team.access(source.roots if source else frozenset())
    initial = None
    if op.name == "op.fold":
        starts = (lowering.typed(lowering.tile(start, x.dtype)) for start, x in zip(rest[0], xs, strict=True))
        initial = [each.at(ThreadStep(lowering.kernel), ()) for each in starts]
    scans.scan(team, results, tiles, axis, combiner(lowering, callee, rest[-1])[0], initial)
    return [Stored(each) for each in results]


@HANDLERS.add("op.argsort")
def _argsort(lowering: ThreadLowering, op: Op, x: Value, *, axis: int, descending: bool = False) -> Tile:
    return sorting.argsort(lowering.nests, lowering.tiles[x.name], axis, descending)


def _points(lowering: ThreadLowering, view: View, values: Any, mask: Operand, index: Any) -> tuple[list[Tile], Shape]:
    typed = [*((each, view.dtype) for each in values), (mask, bool_), *((each, i64) for each in index)]
    tiles = lowering.apart_from(view, *(lowering.tile(*each) for each in typed))
    return tiles, max((tile.shape for tile in tiles), key=len)


@HANDLERS.add("op.scatter")
def _scatter(lowering: ThreadLowering, op: Op, x: Value, index: Any, mask: Operand, value: Operand) -> None:
    team, view = lowering.nests, lowering.views[x.name]
    tiles, shape = _points(lowering, view, [value], mask, index)

    def visit(step: ThreadStep, point: Any) -> None:
        element, condition, *where = (tile.at(step, point if tile.shape else ()) for tile in tiles)
        step.write(view, where, element, condition)

    team.access(frozenset().union(*(tile.roots for tile in tiles)), view.roots)
    scatters.in_order(team, shape, scatters.distinct_axes(team, shape, tiles[2:]), view, visit)


@HANDLERS.add("op.atomic")
def _atomic(
    lowering: ThreadLowering,
    op: Op,
    x: Value,
    index: Any,
    mask: Operand,
    *values: Operand,
    kind: str,
    order: str = "relaxed",
) -> Tile:
    builder, team, view = lowering.builder, lowering.nests, lowering.views[x.name]
    tiles, shape = _points(lowering, view, values, mask, index)
    dtype, is_used = in_registers(view.dtype), bool(lowering.plan.def_use.users[op.result.name])
    olds = team.scratch(dtype, shape, common=team.scope is Scope.GRID) if is_used else None

    def visit(step: ThreadStep, point: Any) -> None:
        found: list[Any] = [tile.at(step, point if tile.shape else ()) for tile in tiles]
        operands, (condition, *where) = (
            [step.vector(each, dtype) for each in found[: len(values)]],
            found[len(values) :],
        )

        def note(old: Any) -> None:
            if olds is not None:
                ThreadStep(team.kernel).write(olds, point, canonical(old))

        update = partial(scatters.update, builder, view.pointer, view.at(where), operands, kind, order)
        builder.choose(condition, lambda: note(update()), lambda: note(0))

    orders_others = order != "relaxed" and team.scope is not Scope.THREAD
    if orders_others:
        team.in_block.flush()
    team.access(frozenset().union(*(tile.roots for tile in tiles)), view.roots | (olds.roots if olds else frozenset()))
    if is_used or kind in ("xchg", "cas"):
        scatters.in_order(team, shape, scatters.distinct_axes(team, shape, tiles[len(values) + 1 :]), view, visit)
    else:
        team.spread(shape, visit, inner_axis(shape), among=view)
    if orders_others:
        team.in_block.flush()
    return Stored(olds) if olds else Uniform(0, dtype, shape)


@HANDLERS.add("op.matmul")
def _matmul(lowering: ThreadLowering, op: Op, *operands: Value, dtype: DType, **choices: str) -> Tile:
    team, (a, b, *addends) = lowering.nests, (lowering.tiles[each.name] for each in operands)
    addend = next((each for each in addends if not getattr(each, "is_zero", False)), None)
    if lowering.holding.is_narrow(op) or not team.is_whole_block or not lowering.holding.rows:
        return products.as_reduction(team, a, b, addend, dtype)
    recipe = lowering.machine.recipe(op)
    if op in lowering.holding.products:
        return lowering.products.block(a, b, addend, recipe, partial(lowering.operand, op))
    fill = partial(lowering.products.by_blocks, a=a, b=b, addend=addend, recipe=recipe)
    return Deferred(fill, dtype, lowering.mapped(op.result.shape), [a, b], addend)


@HANDLERS.add("op.print")
def _print(lowering: ThreadLowering, op: Op, *items: Any, **attrs: str) -> None:
    builder, team = lowering.builder, lowering.nests
    shown: list[Any] = []
    for item, written in zip(items, op.args, strict=True):
        if not isinstance(item, str):
            tile = lowering.tile(item, type_of(written).dtype)
            team.write(buffer := team.scratch(type_of(written).dtype, tile.shape), tile)
            team.access(buffer.roots)
        shown.append(item if isinstance(item, str) else (buffer.pointer, buffer.shape, buffer.strides))
    block = builder.op("simt.block").index if team.scope is Scope.GRID else 0
    with builder.when(builder.op("eq", team.member + block, 0)):
        builder.do("vec.print", *canonical(shown), **attrs)
