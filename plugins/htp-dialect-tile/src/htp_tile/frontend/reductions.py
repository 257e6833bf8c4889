"""Reductions, scans and sorting."""

from __future__ import annotations

from typing import Any

from htp_tile import symbolic
from htp_tile.dtypes import DType, bool_, f32, f64, i32
from htp_tile.frontend import shaping
from htp_tile.frontend.broadcasting import broadcast
from htp_tile.frontend.elementwise import as_mask, elementwise
from htp_tile.frontend.integers import axes_of, axis_of, holds
from htp_tile.frontend.promotion import as_tile, astype, convert, lift, meet_weakly, summed, truth, typed
from htp_tile.frontend.tidying import tidy
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import Tile, describe, not_constant, result, weak_int
from htp_tile.normal.analyses import defined_names, free_names
from htp_tile.normal.statements import Block, Function, Op, walk, walk_ops
from htp_tile.normal.types import INDEX, TileType, whole
from htp_tile.normal.values import Callee, Operand, Value, canonical, leaves, names_in

_SORT_KINDS = (None, "quicksort", "mergesort", "heapsort", "stable")
_HOISTED = ("op.load", "op.wrap_index")


def flag(value: Any, name: str) -> bool:
    known = truth(value)
    if not isinstance(known, bool):
        raise not_constant(value, f"`{name}`")
    return known


def _kept(reduced: Tile, axes: tuple[int, ...], rank: int) -> Tile:
    rest, flags = iter(whole(reduced.extents)), iter(reduced.unit)
    index = tuple(None if axis in axes else next(rest) for axis in range(rank))
    return result("slice", reduced.operand, index, unit=tuple(item is None or next(flags) for item in index))


def _along(kind: str, tile: Tile, axes: tuple[int, ...], keepdims: Any) -> Tile:
    rank, keeps = tile.ndim, flag(keepdims, "keepdims")
    for axis in sorted(axes, reverse=True):
        named = "" if keeps else current().name_here
        reduced = emit("reduce", tile.operand, kind=kind, axis=axis, named=named)
        tile = Tile(reduced, tile.unit[:axis] + tile.unit[axis + 1 :])
    return _kept(tile, axes, rank) if keeps and axes else tile


def require_elements(kind: str, tile: Tile, axes: tuple[int, ...]) -> None:
    tracer = current()
    message, hint = (
        f"`{kind}` of no elements has no value",
        "test the length first, or give `initial=` to `max` or `min`",
    )
    for axis in axes:
        if tile.extents[axis] == 0 and not tracer.conditions:
            raise error("tile.empty-reduction", message, hint)
        tracer.check(holds("lt", 0, tile.extents[axis]), code="run.empty-reduction", message=message, hint=hint)


def _for_adding(value: Any, written: Any) -> tuple[Tile, DType]:
    """The tile in the type that it is added up in, and the result's type."""
    tile = as_tile(value) if written is None else astype(value, written)
    wide = summed(tile.dtype)
    return typed(tile, wide), wide if written is None else tile.dtype


def reduce(kind: str, value: Any, axis: Any, keepdims: Any, dtype: Any = None, initial: Any = None) -> Any:
    if kind in ("sum", "prod"):
        tile, final = _for_adding(value, dtype)
        total = _along(kind, tile, axes_of(axis, tile.ndim), keepdims)
        if initial is not None:
            total = elementwise("add" if kind == "sum" else "mul", total, astype(initial, total.dtype))
        return typed(total, final)
    if kind in ("any", "all"):
        tile = typed(as_mask(value), bool_)
        return _along("max" if kind == "any" else "min", tile, axes_of(axis, tile.ndim), keepdims)
    tile = as_tile(value)
    axes = axes_of(axis, tile.ndim)
    if initial is not None:
        tile = shaping.pad(tile, [(int(each in axes), 0) for each in range(tile.ndim)], "constant", initial)
    require_elements(kind, tile, axes)
    return _along(kind, tile, axes, keepdims)


def position(kind: str, value: Any, axis: Any, keepdims: Any) -> Tile:
    """`argmax` or `argmin`."""
    tile = as_tile(value)
    axes = axes_of(None if axis is None else (axis,), tile.ndim)
    require_elements(kind, tile, axes)
    if axis is not None:
        return _along(kind, tile, axes, keepdims)
    found = _along(kind, shaping.flattened(tile), (0,), False)
    return _kept(found, axes, tile.ndim) if flag(keepdims, "keepdims") and axes else found


def _averaged(value: Any, written: Any) -> tuple[Tile, DType]:
    """The tile in the type that it is averaged in, and the result's type. f32 would round a wide int too early."""
    tile = as_tile(value) if written is None else astype(value, written)
    final = summed(tile.dtype) if tile.dtype.is_float else f32
    is_wide_int = tile.dtype.is_integer and tile.dtype.bits >= 32
    return typed(tile, f64 if is_wide_int else final), final if written is None else tile.dtype


def _count(tile: Tile, axes: tuple[int, ...]) -> Any:
    return weak_int(symbolic.product(tile.extents[axis] for axis in axes))


def mean(value: Any, axis: Any, keepdims: Any, dtype: Any = None) -> Any:
    tile, final = _averaged(value, dtype)
    axes = axes_of(axis, tile.ndim)
    return typed(_along("sum", tile, axes, keepdims) / _count(tile, axes), final)


def variance(value: Any, axis: Any, keepdims: Any, ddof: Any, dtype: Any = None) -> Any:
    tile, final = _averaged(value, dtype)
    axes = axes_of(axis, tile.ndim)
    deviation = tile - mean(tile, axes, True)
    divisor = elementwise("maximum", _count(tile, axes) - ddof, 0)
    return typed(_along("sum", deviation * deviation, axes, keepdims) / divisor, final)


def accumulate(kind: str, value: Any, axis: Any, dtype: Any) -> Tile:
    tile, final = _for_adding(value, dtype)
    if axis is None:
        tile, axis = shaping.flattened(tile), 0
    return typed(result("accumulate", tile.operand, kind=kind, axis=axis_of(axis, tile.ndim), unit=tile.unit), final)


def count_nonzero(value: Any, axis: Any, keepdims: Any) -> Any:
    return reduce("sum", typed(as_mask(value), i32), axis, keepdims)


def require_sort_kind(kind: Any) -> None:
    if not isinstance(kind, str | None) or kind not in _SORT_KINDS:
        raise error(
            "tile.bad-argument", f"{describe(kind)} is not a kind of sort", "leave it out: every sort is stable"
        )


def argsort(value: Any, axis: Any, descending: Any) -> Tile:
    tile = shaping.flattened(value) if axis is None else as_tile(value)
    attrs = {"descending": True} if flag(descending, "descending") else {}
    return result("argsort", tile.operand, axis=axis_of(axis or 0, tile.ndim), unit=tile.unit, **attrs)


def sort(value: Any, axis: Any, descending: Any) -> Tile:
    tile = shaping.flattened(value) if axis is None else as_tile(value)
    return shaping.take_along_axis(tile, argsort(tile, axis or 0, descending), axis or 0, checked=False)


def _operands(value: Any) -> list[Tile]:
    tiles = [as_tile(each) for each in (value if isinstance(value, tuple | list) else (value,))]
    if not any(each.ndim for each in tiles):
        raise error(
            "tile.bad-argument", f"{describe(value)} has no axis to run along", "pass a tile, or a tuple of them"
        )
    stretched, unit = broadcast(tiles)
    shape = next(each.extents for each in stretched if each.ndim)
    return [Tile(each.operand if each.ndim else emit("broadcast", each.operand, shape), unit) for each in stretched]


def _combiner(function: Any, dtypes: list[DType], as_tuple: bool) -> tuple[Callee, tuple[Operand, ...], list[DType]]:
    """The user's function as one of scalars, what it takes from around it, and the types that it settles on."""
    tracer = current()
    while True:
        roll_back = tracer.checkpoint()
        sides = [[_scalar(side, dtype) for dtype in dtypes] for side in ("earlier", "later")]
        with tracer.scoped(), tracer.builder.block() as body:
            arguments = [tuple(map(Tile, side)) if as_tuple else Tile(side[0]) for side in sides]
            given = tracer.call(function, arguments, {})
            items = given if isinstance(given, tuple | list) else (given,)
            if len(items) != len(dtypes) or any(getattr(each, "ndim", 0) for each in items):
                message = (
                    f"the function must return {len(dtypes)} scalar{'s' * (len(dtypes) > 1)}, not {describe(given)}"
                )
                raise error("tile.bad-argument", message, "it combines two single elements into one")
            tiles = [lift(each) for each in items]
            wider = [
                meet_weakly((old, False), (new.dtype, new.weak))[0] for old, new in zip(dtypes, tiles, strict=True)
            ]
            results = canonical([typed(each, dtype).operand for each, dtype in zip(tiles, wider, strict=True)])
        if wider == dtypes:
            break
        roll_back()
        dtypes = wider
    own = [*sides[0], *sides[1]]
    block = _hoisted(tidy(body, names_in(results)), {each.name for each in own})
    if any(
        not isinstance(op.args[at].type, TileType) and not op.name.endswith(".set")
        for op in walk_ops(block)
        for at in op.intrinsic.effects.writes
    ):
        raise error("tile.bad-argument", "the function of a scan writes to memory", "let it only combine its arguments")
    captured = _captured(block, results, {each.name for each in own})
    name = tracer.names.fresh(getattr(function, "__name__", "").strip("<>").replace("lambda", "") or "combine")
    sizes = frozenset(each.name for each in captured if each.name in tracer.intervals.sizes)
    tracer.functions.append(Function(name, (*own, *captured), block, results, sizes))
    return tracer.functions[-1].callee, canonical(captured), dtypes


def _hoisted(block: Block, varying: set[str]) -> Block:
    """Compute once, outside, what does not depend on the elements, so that mostly scalars are captured."""
    kept = []
    for statement in block:
        is_plain = isinstance(statement, Op) and (statement.intrinsic.effects.pure or statement.name in _HOISTED)
        if is_plain and varying.isdisjoint(statement.uses):
            current().builder.statements.append(statement)
        else:
            kept.append(statement)
            varying.update(defined_names(statement))
    return tuple(kept)


def _scalar(hint: str, dtype: DType) -> Value:
    tracer = current()
    value = Value(tracer.names.fresh(hint), TileType(dtype))
    if value.type == INDEX:
        tracer.facts.define(value.name)
    return value


def _captured(block: Block, results: Any, own: set[str]) -> list[Value]:
    """What a function uses from outside, with the sizes of those values first."""
    mentions = [*leaves(tuple(results))]
    for statement in walk(block):
        mentions += leaves(
            (getattr(statement, "args", ()), getattr(statement, "condition", None), getattr(statement, "until", None))
        )
    values = {each.name: each for each in mentions if isinstance(each, Value)}
    defined = {each.name for op in walk_ops(block) for each in op.results}
    free = [name for name in (*free_names(block), *names_in(results)) if name not in own and name not in defined]
    sizes = [name for each in free if each in values for name in names_in(values[each].shape)]
    ordered = sorted(dict.fromkeys((*sizes, *free)), key=lambda name: name in values)
    return [values.get(name) or Value(name, INDEX) for name in ordered]


def scan(function: Any, value: Any, axis: Any, reverse: Any) -> Any:
    tiles, as_tuple = _operands(value), isinstance(value, tuple | list)
    at, backwards = axis_of(axis, tiles[0].ndim), flag(reverse, "reverse")
    combine, captured, dtypes = _combiner(function, [each.dtype for each in tiles], as_tuple)
    tiles = [shaping.flip(each, at) if backwards else each for each in tiles]
    operands = tuple(convert(each, dtype) for each, dtype in zip(tiles, dtypes, strict=True))
    made = [Tile(each, tiles[0].unit) for each in current().builder.do("scan", combine, operands, captured, axis=at)]
    made = [shaping.flip(each, at) if backwards else each for each in made]
    return tuple(made) if as_tuple else made[0]


def fold(function: Any, value: Any, axis: Any, initial: Any, keepdims: Any) -> Any:
    tiles, as_tuple = _operands(value), isinstance(value, tuple | list)
    rank = tiles[0].ndim
    axes = axes_of(None if axis is None else (axis,), rank)
    if axis is None:
        tiles, axis = [shaping.flattened(each) for each in tiles], 0
    at, dtypes = axis_of(axis, tiles[0].ndim), [each.dtype for each in tiles]
    starts = (
        []
        if initial is None
        else [lift(each) for each in (initial if isinstance(initial, tuple | list) else (initial,))]
    )
    if initial is not None:
        if len(starts) != len(tiles) or any(each.ndim for each in starts):
            message = f"`initial` is {describe(initial)}, for {len(tiles)} tile{'s' * (len(tiles) > 1)}"
            raise error("tile.bad-argument", message, "give one scalar for each tile")
        dtypes = [meet_weakly((dtype, False), (s.dtype, s.weak))[0] for dtype, s in zip(dtypes, starts, strict=True)]
    else:
        require_elements("reduce", tiles[0], (at,))
    combine, captured, dtypes = _combiner(function, dtypes, as_tuple)
    operands = tuple(convert(each, dtype) for each, dtype in zip(tiles, dtypes, strict=True))
    builder = current().builder
    if initial is None:
        last = tuple(item[1] - 1 if n == at else item for n, item in enumerate(whole(tiles[0].extents)))
        values = tuple(emit("slice", each, last) for each in builder.do("scan", combine, operands, captured, axis=at))
    else:
        first = tuple(typed(each, dtype).operand for each, dtype in zip(starts, dtypes, strict=True))
        values = builder.do("fold", combine, operands, first, captured, axis=at)
    made = [Tile(each, tiles[0].unit[:at] + tiles[0].unit[at + 1 :]) for each in values]
    made = [_kept(each, axes, rank) for each in made] if flag(keepdims, "keepdims") else made
    return tuple(made) if as_tuple else made[0]
