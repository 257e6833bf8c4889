"""Subscripts. Basic ones are slices; `gathering` has the others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from htp_tile import symbolic
from htp_tile.dtypes import bool_
from htp_tile.frontend.broadcasting import stretch
from htp_tile.frontend.integers import both, compute, holds, index_of, pick
from htp_tile.frontend.intervals import LARGEST_SIZE
from htp_tile.frontend.promotion import lift, storable
from htp_tile.frontend.tracer import current, error
from htp_tile.frontend.values import RunTime, Shaped, Size, Span, Tensor, Tile, describe, rearranged, result, spell
from htp_tile.language.primitives import frontend
from htp_tile.normal.types import whole
from htp_tile.normal.values import Operand
from htp_tile.portable.memory import OUT_OF_RANGE
from htp_tile.symbolic import Index


@dataclass(frozen=True)
class Run:
    """Evenly spaced positions that are known to be in range."""

    start: Index
    size: Index
    step: Index = 1
    unit: bool = False


# An item of a subscript: None, an integer, a `Run`, a `Span`, or a tile of positions.
Item = Any


def items_of(source: Shaped, key: Any, filling: bool = False) -> list[Item]:
    """One item for each axis, with the `None`s among them. An `...` that stands for no axis is kept.

    When `filling`, a slice must lie inside its axis.
    """
    written = list(key) if isinstance(key, tuple) else [key]
    count = sum(each is not None and each is not ... for each in written)
    if count > source.ndim or sum(each is ... for each in written) > 1:
        message = f"{describe(source)} has {source.ndim} axes, but this subscript has {count}"
        raise error("tile.bad-index", message if count > source.ndim else "a subscript has two `...`", "drop one")
    if count < source.ndim:
        at = next((at for at, each in enumerate(written) if each is ...), len(written))
        written[at : at + 1] = [slice(None)] * (source.ndim - count)
    axes = iter(zip(source.extents, source.unit, strict=True))
    return [each if each is None or each is ... else _item(each, *next(axes), filling) for each in written]


def _item(written: Any, extent: Index, unit: bool, filling: bool) -> Item:
    if isinstance(written, slice):
        if filling:
            _require_inside(written, extent)
        return _run(written, extent, unit)
    if isinstance(written, Span):
        return written
    if not isinstance(written, Shaped | int | float | np.generic | np.ndarray | list | tuple | range):
        raise error("tile.bad-index", f"{describe(written)} is not an index", "use ints, slices, spans or int tiles")
    tile = lift(written)
    if tile.dtype is bool_:
        hint = "use `tl.where(mask, a, b)`, or `tl.store(y, index, value, where=mask)`"
        raise error("tile.boolean-index", "boolean indexing is not supported: its shape would depend on data", hint)
    if tile.dtype.is_float:
        message = f"an index must be an integer, but is {describe(written)}"
        raise error("tile.not-an-integer", message, "divide with `//`, or convert with `.astype(tl.i64)`")
    return tile if tile.ndim else index_of(tile, "an index")


def _require_inside(written: slice, extent: Index) -> None:
    """A slice wraps and clamps just where `fill` is promised, so either meaning would surprise someone."""
    tracer = current()
    problem = "a slice wraps and clamps, so `fill` can't stand in for what is outside the axis"
    hint = "index with `tl.arange(start, stop)` to get `fill` there, or keep the bounds between 0 and the length"
    backward = written.step is not None and holds("lt", index_of(written.step, "a slice's step"), 0)
    for given, most in ((written.start, pick(backward, extent - 1, extent)), (written.stop, extent)):
        if given is not None:
            bound = index_of(given, "a slice's bound")
            inside = both(holds("le", 0, bound), holds("le", bound, most))
            if inside is False and not tracer.conditions:
                raise error("tile.bad-index", problem, hint)
            message = f"{problem}: the bound is {{0}} and the length {{1}}"
            tracer.check(inside, bound, extent, code=OUT_OF_RANGE["code"], message=message, hint=hint)


def _run(written: slice, extent: Index, unit: bool) -> Run:
    start, stop, step = (
        None if each is None else index_of(each, "a slice's bound")
        for each in (written.start, written.stop, written.step)
    )
    step = 1 if step is None else step
    if step == 0:
        raise error("tile.bad-step", "a slice's step is zero", "use a step that is positive or negative")
    tracer = current()
    tracer.check(holds("ne", step, 0), code="run.bad-step", message="a slice's step is zero")
    if not tracer.intervals.is_tame(step):
        step = compute("maximum", compute("minimum", step, LARGEST_SIZE), -LARGEST_SIZE)
    forward = holds("lt", 0, step)
    if isinstance(forward, bool):
        first, size = _clamped(start, stop, step if forward else -step, extent, forward)
    else:
        up, down = (_clamped(start, stop, compute("maximum", s * step, 1), extent, s > 0) for s in (1, -1))
        first, size = pick(forward, up[0], down[0]), pick(forward, up[1], down[1])
        size = compute("minimum", compute("maximum", size, 0), extent)
    if start is None and stop is None:
        return Run(first, size, step, unit)
    # `x[:, :1]` and `x[i : i + 1]` are written with the length 1, and may broadcast.
    is_one = step == 1 and symbolic.substitute((stop or 0) - (start or 0), tracer.sums) == 1
    is_one = is_one and not any(isinstance(each, Size) for each in (written.start, written.stop))
    return Run(first, size, step, is_one)


def _clamped(
    start: Index | None, stop: Index | None, stride: Index, extent: Index, forward: bool
) -> tuple[Index, Index]:
    """Python's rule for a slice's first position and length."""
    tracer = current()
    facts = tracer.facts
    if start is None and stop is None:  # an extent is never negative, even where the facts don't say so
        return 0 if forward else extent - 1, symbolic.cdiv(extent, stride)

    def from_front(bound: Index) -> Index:
        negative = holds("lt", bound, 0)
        if negative is False:
            return bound
        position = pick(negative, compute("add", bound, extent), bound)
        if negative is not True:
            exact = bound - extent * symbolic.maximum(symbolic.minimum(bound, 0), -1)
            tracer.slice_bounds[str(position)] = symbolic.substitute(exact, tracer.slice_bounds)
        return position

    def clamp(bound: Index, least: Index, most: Index) -> Index:
        return facts.minimum(facts.maximum(bound, least), most)

    if forward:
        low = 0 if start is None else facts.maximum(from_front(start), 0)
        first = facts.minimum(low, extent)
        high = extent if stop is None else from_front(stop)
        # Without the clamps that change nothing, `x[1:]` and `x[:-1]` get one and the same length.
        high = facts.minimum(high, extent) if tracer.intervals.is_tame(high) else clamp(high, 0, extent)
        distance = high - (low if tracer.intervals.is_tame(low) else first)
    else:
        last = extent - 1 if start is None else clamp(from_front(start), -1, extent - 1)
        distance = last - (-1 if stop is None else clamp(from_front(stop), -1, extent - 1))
        first = facts.maximum(last, 0) if start is not None else last
    return first, symbolic.cdiv(facts.maximum(distance, 0), stride)


def is_inside(position: Index, extent: Index) -> bool:
    facts = current().facts
    return facts.le(0, position) and facts.lt(position, extent)


def position_in(index: Index, extent: Index, mask: Operand = True) -> Index:
    """An integer index, counted from the front and checked."""
    tracer = current()
    if is_inside(index, extent):
        return index
    if tracer.facts.lt(index, 0) and is_inside(index + extent, extent):
        return index + extent
    if isinstance(index, int) and isinstance(extent, int) and mask is True and not tracer.conditions:
        message = OUT_OF_RANGE["message"].format(index, extent)
        raise error("tile.index-out-of-range", message, OUT_OF_RANGE["hint"])
    return tracer.once("wrap_index", index, extent, mask).index


def span_fits(span: Span, extent: Index) -> Operand:
    return both(holds("le", 0, span.first), holds("le", span.first, extent - span.length))


def check_span(span: Span, extent: Index, fits: Operand) -> None:
    message = "the span of {1} positions from {0} leaves an axis of length {2}"
    hint = OUT_OF_RANGE["hint"]
    current().check(fits, span.first, span.length, extent, code=OUT_OF_RANGE["code"], message=message, hint=hint)


def is_basic(items: list[Item]) -> bool:
    return not any(isinstance(item, Tile) for item in items)


def sliced(source: Any, items: list[Item]) -> Any:
    """Part of a tile, or a view of a tensor, by basic items."""
    index: list[Any] = []
    unit = []
    extents = iter(source.extents)
    for item in items:
        if item is ...:
            continue
        if isinstance(item, Span):
            extent = next(extents)
            check_span(item, extent, span_fits(item, extent))
            index.append((item.first, item.length, 1))
        elif isinstance(item, Run):
            next(extents)
            index.append((item.start, item.size, item.step))
        else:
            index.append(None if item is None else position_in(item, next(extents)))
        if item is None or isinstance(item, Span | Run):
            unit.append(item is None or (isinstance(item, Run) and item.unit))
    if tuple(index) != whole(source.extents):
        return rearranged(source, "slice", tuple(index), unit=tuple(unit))
    if isinstance(source, Tensor):
        return Tensor(source.operand, tuple(unit), source.roots, source.steps)
    return Tile(source.operand, tuple(unit))


def _indexable(value: Any) -> Shaped:
    if isinstance(value, RunTime) and not isinstance(value, Shaped):
        hint = "use its `.index` for a tile of positions" if isinstance(value, Span) else "index a tensor or a tile"
        raise error("tile.bad-index", f"{describe(value)} can't be indexed", hint)
    return value if isinstance(value, Tensor) else cast(Shaped, frontend.promotion.as_tile(value))


def read(value: Any, key: Any, view: bool = False) -> Any:
    """`value[key]`: a copy, or with `view` a tensor where a basic subscript allows one."""
    source = _indexable(value)
    items = items_of(source, key)
    if not is_basic(items):
        return frontend.gathering.gather(source, items)
    part = sliced(source, items)
    return result("load", part.operand, unit=part.unit) if isinstance(part, Tensor) and not view else part


def writable(target: Any) -> Tensor:
    if not isinstance(target, Tensor):
        hint = (
            "make a tensor with `tl.empty(shape, fill=0)` or `tl.empty_like(x, fill=0)`, or a new tile with `tl.where`"
        )
        raise error("tile.immutable", f"only a tensor can be written to, and this is {describe(target)}", hint)
    if target.roots & current().merged:
        message = "this writes to a tensor that a variable holds on one path, where it holds a tile on another"
        raise error("tile.incompatible-paths", message, "load the tensor on that path, as in `x[:]`")
    current().written |= target.roots
    return target


def write(target: Any, key: Any, value: Any) -> None:
    """`target[key] = value`."""
    tensor = writable(target)
    items = items_of(tensor, key)
    if is_basic(items):
        store(sliced(tensor, items), value)
    else:
        frontend.gathering.scatter(tensor, items, value)


def store(view: Tensor, value: Any) -> None:
    tile = storable(value, writable(view).dtype)
    problem = f"a value of shape {spell(tile.extents)} does not fit a place of shape {spell(view.extents)}"
    current().builder.do("store", view.operand, stretch(tile, view.extents, problem).operand)


def axis_key(axis: int, item: Any) -> tuple[Any, ...]:
    """The subscript that applies one item to one axis."""
    return (*[slice(None)] * axis, item)


def length_of(value: Shaped) -> Any:
    if not value.ndim:
        raise error("tile.bad-operand", f"{describe(value)} has no length", "only tiles and tensors with an axis do")
    return value.shape[0]
