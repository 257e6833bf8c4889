"""Subscripts that pick elements one by one: tiles of indices, masked loads and stores, and atomics."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from htp_tile.dtypes import bool_, i64, u64
from htp_tile.frontend import indexing
from htp_tile.frontend.broadcasting import aligned, common_shape, stretch
from htp_tile.frontend.elementwise import as_mask, elementwise, logical
from htp_tile.frontend.indexing import Item, Run, check_span, is_inside, position_in, span_fits, writable
from htp_tile.frontend.integers import MOST, both, holds
from htp_tile.frontend.promotion import as_tile, convert, lift, literal, storable
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import Shaped, Span, Tensor, Tile, result, spell
from htp_tile.normal.types import Shape, whole
from htp_tile.normal.values import Operand
from htp_tile.symbolic import Index


@dataclass
class Points:
    """The operands of `op.gather`, `op.scatter` or `op.atomic`."""

    source: Shaped
    index: tuple[Operand, ...]
    mask: Operand
    shape: Shape
    unit: tuple[bool, ...]

    def values(self, value: Any) -> Operand:
        tile = storable(value, self.source.dtype)
        problem = f"a value of shape {spell(tile.extents)} does not fit the index's shape {spell(self.shape)}"
        return stretch(tile, self.shape, problem).operand


class _Plan:
    """Where each item's axes lie in the result, by NumPy's rules."""

    def __init__(self, items: list[Item]) -> None:
        tiles = [item for item in items if isinstance(item, Tile)]
        self.block, block_unit = common_shape([(each.extents, each.unit) for each in tiles])
        self.problem = f"the indices' shapes {' and '.join(spell(each.extents) for each in tiles)} do not match"
        keeps = [item is None or isinstance(item, Run | Span) for item in items]
        advanced = [at for at, item in enumerate(items) if not keeps[at] and item is not ...]
        together = bool(tiles) and advanced[-1] - advanced[0] == len(advanced) - 1
        self.block_at = sum(keeps[: advanced[0]]) if together else 0
        self.axes: dict[int, int] = {}
        shape: list[Index] = []
        unit: list[bool] = []
        for at, item in enumerate(items):
            if keeps[at]:
                self.axes[at] = len(shape) + len(self.block) * (len(shape) >= self.block_at)
                shape.append(1 if item is None else item.size if isinstance(item, Run) else item.length)
                unit.append(item is None or (isinstance(item, Run) and item.unit))
        shape[self.block_at : self.block_at], unit[self.block_at : self.block_at] = self.block, block_unit
        self.shape, self.unit = tuple(shape), tuple(unit)

    def placed(self, tile: Tile, first_axis: int) -> Tile:
        """With axes of length 1 around it, up to the result's rank."""
        after = len(self.shape) - first_axis - tile.ndim
        if not tile.ndim or not first_axis + after:
            return tile
        index = (*[None] * first_axis, *whole(tile.extents), *[None] * after)
        return Tile(emit("slice", tile.operand, index), (*[True] * first_axis, *tile.unit, *[True] * after))


def _points(source: Shaped, items: list[Item], where: Any = True, clip: bool = False) -> Points:
    """With `clip`, what is out of range is masked off; otherwise it is an error wherever `where` holds."""
    plan = _Plan(items)
    given = as_mask(where)
    problem = f"a mask of shape {spell(given.extents)} does not fit the index's shape {spell(plan.shape)}"
    given = aligned(given, plan.shape, problem)
    masks = [given]
    before: list[Item] = []  # the basic subscript that goes first
    indices: list[Tile] = []
    extents = iter(source.extents)
    for at, item in enumerate(items):
        if item is None or item is ...:
            continue
        extent = next(extents)
        if isinstance(item, Span) and (span_fits(item, extent) is True or (given.operand is True and not clip)):
            check_span(item, extent, span_fits(item, extent))
            item = Run(item.first, item.length)
        if isinstance(item, Run):
            before.append(item)
            indices.append(plan.placed(Tile(emit("arange", 0, item.size, 1)), plan.axes[at]))
            continue
        if not isinstance(item, Tile | Span) and (is_inside(item, extent) or (given.operand is True and not clip)):
            before.append(item)
            continue
        before.append(Run(0, extent))
        if isinstance(item, Span):
            index = plan.placed(Tile(emit("arange", item.first, item.length, 1)), plan.axes[at])
            if clip:
                masks += _span_masks(item, index, extent)
            else:
                _check_span_under(given, item, index, extent)
        elif isinstance(item, Tile):
            index = plan.placed(aligned(widened(item), plan.block, plan.problem), plan.block_at)
            if clip:
                masks += [index >= 0, index < Tile(extent)]
            else:
                index = Tile(emit("wrap_index", index.operand, extent, _needed(given, index)), index.unit)
        elif clip:
            index = Tile(item)
            masks.append(Tile(both(holds("le", 0, item), holds("lt", item, extent)), weak=True))
        else:
            index = Tile(position_in(item, extent, _needed(given, Tile(item))))
        indices.append(index)
    mask = _conjunction(masks, plan.shape)
    operands = tuple(_spread(index, plan.shape) for index in indices)
    if plan.shape and not mask.ndim and not any(index.ndim for index in indices):
        mask = Tile(emit("full", mask.operand, plan.shape, dtype=bool_))
    return Points(indexing.sliced(source, before), operands, mask.operand, plan.shape, plan.unit)


def widened(index: Tile) -> Tile:
    if index.dtype is u64:  # so that a huge one does not pass for a negative one
        index = elementwise("minimum", index, MOST)
    return Tile(convert(index, i64), index.unit)


def _spread(tile: Tile, shape: Shape) -> Operand:
    return emit("broadcast", tile.operand, shape) if tile.ndim and tile.extents != shape else tile.operand


def _conjunction(masks: list[Tile], shape: Shape) -> Tile:
    """Masks of one small shape are combined before they are broadcast."""
    by_shape: dict[Shape, Tile] = {}
    for mask in masks:
        if mask.operand is not True:
            earlier = by_shape.get(mask.extents)
            by_shape[mask.extents] = mask if earlier is None else lift(logical("and_", earlier, mask))
    spread = [Tile(_spread(mask, shape)) for mask in by_shape.values()]
    total = spread[0] if spread else Tile(True, weak=True)
    for mask in spread[1:]:
        total = Tile(emit("and_", total.operand, mask.operand))
    return total


def _span_masks(span: Span, index: Tile, extent: Index) -> list[Tile]:
    facts = current().facts
    low = [] if facts.le(0, span.first) else [index >= 0]
    return low if facts.le(span.first + span.length, extent) else [*low, index < Tile(extent)]


def _needed(mask: Tile, index: Tile) -> Operand:
    """For each element of an index that is not yet broadcast, whether the mask lets it be used anywhere."""
    if not mask.ndim:
        return mask.operand
    kept = index.extents or (1,) * mask.ndim
    operand = mask.operand
    restore: list[Any] = []
    for axis in reversed(range(mask.ndim)):
        if not index.ndim or (kept[axis] == 1 and mask.extents[axis] != 1):
            operand = emit("reduce", operand, kind="max", axis=axis)
            restore.append(None)
        else:
            restore.append((0, mask.extents[axis], 1))
    if not index.ndim:
        return operand
    return _spread(Tile(emit("slice", operand, tuple(reversed(restore))) if None in restore else operand), kept)


def _check_span_under(mask: Tile, span: Span, index: Tile, extent: Index) -> None:
    tracer, fits = current(), span_fits(span, extent)
    leaves = True if fits is False else emit("invert", fits)
    with tracer.branch() as slow_path:
        outside = (index < 0) | (index >= Tile(extent))
        wrong = Tile(emit("and_", outside.operand, _needed(mask, index)))
        check_span(span, extent, emit("invert", _needed(wrong, Tile(0))))
    tracer.builder.branch(leaves, tuple(slow_path))


def gather(source: Shaped, items: list[Item]) -> Tile:
    points = _points(source, items)
    return result("gather", points.source.operand, points.index, True, literal(0, source.dtype), unit=points.unit)


def scatter(target: Tensor, items: list[Item], value: Any, where: Any = True) -> None:
    points = _points(target, items, where)
    current().builder.do("scatter", points.source.operand, points.index, points.mask, points.values(value))


def load(value: Any, key: Any, fill: Any) -> Any:
    if fill is None:
        return indexing.read(value, key)
    source = value if isinstance(value, Tensor) else as_tile(value)
    items = indexing.items_of(source, key, filling=True)
    extents = iter(source.extents)
    if all(item is None or item is ... or _is_in_range(item, next(extents)) for item in items):
        storable(fill, source.dtype)
        return lift(indexing.sliced(source, items))
    points = _points(source, items, clip=True)
    return result("gather", points.source.operand, points.index, points.mask, points.values(fill), unit=points.unit)


def _is_in_range(item: Item, extent: Index) -> bool:
    if isinstance(item, Span):
        facts = current().facts
        return facts.le(0, item.first) and facts.le(item.first + item.length, extent)
    return isinstance(item, Run) or (not isinstance(item, Tile) and is_inside(item, extent))


def store(target: Any, key: Any, value: Any, where: Any) -> None:
    if where is True:
        indexing.write(target, key, value)
    else:
        scatter(writable(target), indexing.items_of(target, key), value, where)


def atomic(kind: str, target: Any, key: Any, values: tuple[Any, ...], where: Any, order: str) -> Tile:
    tensor = writable(target)
    if order not in ("relaxed", "acq_rel"):
        raise error("tile.bad-argument", f"{order!r} is not a memory order", 'use "relaxed" or "acq_rel"')
    if kind in ("and", "or", "xor") and tensor.dtype.is_float:
        raise error(
            "tile.bad-operand", f"`atomic_{kind}` takes integers or bools, not {tensor.dtype}", "use an int tensor"
        )
    points = _points(tensor, indexing.items_of(tensor, key), where)
    operands = [points.values(value) for value in values]
    attrs = {"kind": "or" if kind == "add" and tensor.dtype is bool_ else kind}
    attrs |= {} if order == "relaxed" else {"order": order}
    arguments = (points.source.operand, points.index, points.mask, *operands)
    return result("atomic", *arguments, unit=points.unit, **cast(Any, attrs))
