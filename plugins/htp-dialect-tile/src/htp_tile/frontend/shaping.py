"""Rearranging tiles, and viewing tensors in other shapes."""

from __future__ import annotations

from typing import Any

from htp_tile import symbolic
from htp_tile.dtypes import bool_
from htp_tile.frontend import gathering, indexing, integers
from htp_tile.frontend.broadcasting import conform, mismatch, require_equal, stretch
from htp_tile.frontend.creation import diagonals
from htp_tile.frontend.elementwise import where
from htp_tile.frontend.integers import axes_of, axis_of, holds
from htp_tile.frontend.iteration import items_of
from htp_tile.frontend.promotion import as_tile, lift, literal, promote, settled, typed
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import Shaped, Span, Tensor, Tile, describe, rearranged, result, spell
from htp_tile.normal.types import Shape, whole
from htp_tile.symbolic import product

_SAME_COUNT = "a reshape keeps the number of elements"


def shaped(value: Any) -> Shaped:
    return value if isinstance(value, Tensor) else as_tile(value)


def _permuted(x: Shaped, axes: tuple[int, ...]) -> Any:
    if axes == tuple(range(x.ndim)):
        return x
    return rearranged(x, "transpose", axes=axes, unit=tuple(x.unit[axis] for axis in axes))


def transpose(value: Any, axes: Any) -> Any:
    x = shaped(value)
    order = tuple(reversed(range(x.ndim))) if axes is None else axes_of(axes, x.ndim)
    if len(order) != x.ndim:
        raise error("tile.bad-axis", f"{order} is not an order of the {x.ndim} axes of {describe(x)}", "name each once")
    return _permuted(x, order)


def swapaxes(value: Any, first: Any, second: Any) -> Any:
    x = shaped(value)
    a, b = axis_of(first, x.ndim), axis_of(second, x.ndim)
    return _permuted(x, tuple({a: b, b: a}.get(axis, axis) for axis in range(x.ndim)))


def moveaxis(value: Any, source: Any, destination: Any) -> Any:
    x = shaped(value)
    sources, destinations = axes_of(source, x.ndim), axes_of(destination, x.ndim)
    if len(sources) != len(destinations):
        raise error("tile.bad-axis", "`source` and `destination` name different numbers of axes", "pair them up")
    moved, others = dict(zip(destinations, sources, strict=True)), (a for a in range(x.ndim) if a not in sources)
    return _permuted(x, tuple(moved[axis] if axis in moved else next(others) for axis in range(x.ndim)))


def expand_dims(value: Any, axis: Any) -> Any:
    x = shaped(value)
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added = axes_of(axis if isinstance(axis, tuple | list) else (axis,), rank)
    return indexing.read(x, tuple(None if each in added else slice(None) for each in range(rank)), view=True)


def squeeze(value: Any, axis: Any) -> Any:
    """With no axis, only those written as 1 go, so that the rank does not depend on the sizes of a call."""
    x = shaped(value)
    axes = tuple(each for each in range(x.ndim) if x.unit[each]) if axis is None else axes_of(axis, x.ndim)
    for each in axes:
        require_equal(x.extents[each], 1, f"axis {each} of {describe(x)} can't be squeezed", "its length must be 1")
    index = tuple(0 if each in axes else item for each, item in enumerate(whole(x.extents)))
    return rearranged(x, "slice", index, unit=tuple(flag for each, flag in enumerate(x.unit) if each not in axes))


def flip(value: Any, axis: Any) -> Any:
    x = shaped(value)
    axes = axes_of(axis, x.ndim)
    return indexing.read(x, tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim)), view=True)


def reshape(value: Any, shape: Any) -> Any:
    x = shaped(value)
    sizes = list(shape) if isinstance(shape, tuple | list) else [shape]
    unit = tuple(map(integers.is_written_one, sizes))
    unknown = [at for at, size in enumerate(sizes) if isinstance(size, int) and size == -1]
    if len(unknown) > 1:
        raise mismatch("only one size of a reshape can be -1", "write the others out")
    extents = [1 if at in unknown else integers.extent_of(size) for at, size in enumerate(sizes)]
    total, known = product(x.extents), product(extents)
    if unknown:
        divides = known != 0 and symbolic.mod(total, known) == 0
        extents[unknown[0]] = total // known if divides else integers.compute("floordiv", total, known)
    count = product(extents)
    if count != total and not current().intervals.is_tame(count):
        for extent in extents:  # or their product could wrap round to the right number
            fits = integers.either(holds("eq", total, 0), holds("le", extent, total))
            current().check(
                fits, extent, code="run.shape-mismatch", message="the size {0} is too large for this reshape"
            )
    problem = f"the shape {spell(x.extents)} can't become {spell(tuple(extents))}"
    require_equal(total, count, problem, _SAME_COUNT)
    if isinstance(x, Tensor):
        return _view(x, tuple(extents), unit)
    if x.extents == tuple(extents):
        return Tile(x.operand, unit)
    return result("reshape", x.operand, tuple(extents), unit=unit)


def _view(x: Tensor, shape: Shape, unit: tuple[bool, ...]) -> Tensor:
    """Merges and splits as few axes as it can, since only a merge depends on the strides."""
    view, old, new = x.operand, [n for n in x.extents if n != 1], [n for n in shape if n != 1]
    if not old or not new:
        old, new = old or [1], new or [1]
    if tuple(old) != x.extents:
        index = tuple(0 if n == 1 else (0, n, 1) for n in x.extents)
        view = emit("slice", view, (*index, None) if old == [1] else index)
    axis = 0
    while old:
        pairs = ((i, j) for i in range(1, len(old)) for j in range(1, len(new)) if product(old[:i]) == product(new[:j]))
        merged, split = next(pairs, (len(old), len(new)))
        if merged > 1:
            view = emit("merge_axes", view, first=axis, count=merged)
        if tuple(new[:split]) != (view.shape[axis],):
            view = emit("split_axis", view, tuple(new[:split]), axis=axis)
        axis, old, new = axis + split, old[merged:], new[split:]
    if view.shape != shape:
        restored = tuple(None if n == 1 else (0, n, 1) for n in shape)
        view = emit("slice", view, (0, *restored) if view.shape == (1,) else restored)
    return Tensor(view, unit, x.roots)


def flattened(value: Any) -> Tile:
    tile = as_tile(value)
    return tile if tile.ndim == 1 else Tile(emit("reshape", tile.operand, (product(tile.extents),)))


def broadcast_to(value: Any, shape: Any) -> Tile:
    tile, (extents, unit) = as_tile(value), integers.shape_of(shape)
    if tile.ndim > len(extents):
        raise mismatch(f"the shape {spell(tile.extents)} does not broadcast to {spell(extents)}", "it has more axes")
    if not tile.ndim:
        return result("broadcast", tile.operand, extents, unit=unit)
    return Tile(stretch(tile, extents).operand, unit)


def _alike(values: Any) -> list[Tile]:
    if isinstance(values, Shaped) and not (values.ndim and isinstance(values.extents[0], int)):
        message = f"the tiles to join come as one list or tuple, but this is {describe(values)}"
        raise error("tile.bad-argument", message, "put them in brackets, as in `tl.concatenate([a, b])`")
    tiles = [lift(each) for each in items_of(values)]
    if not tiles:
        raise error("tile.bad-argument", "there are no tiles to join", "pass at least one")
    dtype = settled(*promote(tiles))
    return [typed(each, dtype) for each in tiles]


def concatenate(values: Any, axis: Any) -> Tile:
    parts = _alike(values)
    if axis is None:
        parts, axis = [flattened(part) for part in parts], 0
    first, at = parts[0].extents, axis_of(axis, parts[0].ndim)
    problem = f"the shapes {', '.join(spell(part.extents) for part in parts[:4])} can't be joined along axis {at}"
    hint = "the other axes must be equal"
    parts = [
        conform(part, (*first[:at], *part.extents[at : at + 1], *first[at + 1 :]), problem, hint) for part in parts
    ]
    if any(part.ndim != len(first) for part in parts):
        raise mismatch(problem, "give them the same number of axes")
    if len(parts) == 1:
        return parts[0]
    unit = tuple(each != at and all(part.unit[each] for part in parts) for each in range(len(first)))
    return result("concatenate", tuple(part.operand for part in parts), axis=at, unit=unit)


def stack(values: Any, axis: Any) -> Tile:
    return concatenate([expand_dims(part, axis) for part in _alike(values)], axis)


def split(value: Any, sections: Any, axis: Any) -> list[Any]:
    x = shaped(value)
    at = axis_of(axis, x.ndim)
    if isinstance(sections, tuple | list):
        cuts = [None, *sections, None]
        parts = [slice(low, high) for low, high in zip(cuts, cuts[1:], strict=False)]
        return [indexing.read(x, indexing.axis_key(at, part), view=True) for part in parts]
    count = integers.constant_int(sections, "the number of sections")
    if count < 1:
        raise error("tile.bad-argument", f"an axis can't be split into {count} sections", "ask for at least one")
    size = x.extents[at] // count
    require_equal(size * count, x.extents[at], f"the axis does not split into {count} equal parts", "pass positions")
    return [indexing.read(x, indexing.axis_key(at, Span(n * size, size)), view=True) for n in range(count)]


def _positions(x: Shaped, axis: int) -> Tile:
    """The positions along an axis, shaped to broadcast against `x`."""
    line = Tile(emit("arange", 0, x.extents[axis], 1), (x.unit[axis],))
    placed: Tile = line[tuple(slice(None) if each == axis else None for each in range(x.ndim))]
    return placed


def take_along_axis(value: Any, indices: Any, axis: Any, checked: bool = True) -> Tile:
    x, chosen = shaped(value), as_tile(indices)
    if axis is None:
        x, axis = flattened(x), 0
    at = axis_of(axis, x.ndim)
    if chosen.ndim != x.ndim:
        raise mismatch(f"the indices are {describe(chosen)}, for {describe(x)}", "give them as many axes as the tile")
    if not chosen.dtype.is_integer:
        raise error("tile.not-an-integer", f"the indices are {describe(chosen)}", "convert with `.astype(tl.i64)`")
    shape = tuple(chosen.extents[n] if n == at or x.unit[n] else x.extents[n] for n in range(x.ndim))
    picked = gathering.widened(chosen)
    if checked:
        picked = Tile(emit("wrap_index", picked.operand, x.extents[at], True), picked.unit)
    index = tuple(stretch(picked if n == at else _positions(x, n), shape).operand for n in range(x.ndim))
    unit = tuple(chosen.unit[n] and (n == at or x.unit[n]) for n in range(x.ndim))
    return result("gather", x.operand, index, True, literal(0, x.dtype), unit=unit)


def take(value: Any, indices: Any, axis: Any) -> Any:
    x = flattened(value) if axis is None else shaped(value)
    return indexing.read(x, indexing.axis_key(axis_of(axis or 0, x.ndim), indices))


def roll(value: Any, shift: Any, axis: Any) -> Tile:
    x = as_tile(value)
    if isinstance(shift, tuple | list) or isinstance(axis, tuple | list):
        shifts, axes = (list(each) if isinstance(each, tuple | list) else [each] for each in (shift, axis))
        count = len(axes) if len(shifts) == 1 else len(shifts)
        if len(axes) not in (1, count):
            message = f"there are {len(shifts)} shifts for {len(axes)} axes"
            raise error("tile.bad-argument", message, "give one shift, or one for each axis")
        for at in range(count):
            x = roll(x, shifts[at % len(shifts)], axes[at % len(axes)])
        return x
    if axis is None:
        rolled = roll(flattened(x), shift, 0)
        return rolled if x.ndim == 1 else Tile(emit("reshape", rolled.operand, x.extents), x.unit)
    at = axis_of(axis, x.ndim)
    moved = take_along_axis(x, (_positions(x, at) - shift) % Tile(x.extents[at]), at, checked=False)
    return Tile(moved.operand, x.unit)


def repeat(value: Any, repeats: Any, axis: Any) -> Tile:
    x = flattened(value) if axis is None else as_tile(value)
    at, count = axis_of(axis or 0, x.ndim), integers.extent_of(repeats)
    before, after = x.extents[:at], x.extents[at + 1 :]
    copies = stretch(expand_dims(x, at + 1), (*before, x.extents[at], count, *after))
    unit = tuple(flag and each != at for each, flag in enumerate(x.unit))
    return result("reshape", copies.operand, (*before, x.extents[at] * count, *after), unit=unit)


def _for_both_ends(written: Any, rank: int, what: str) -> list[tuple[Any, Any]]:
    pairs = written if isinstance(written, tuple | list) else (written,)
    if not any(isinstance(each, tuple | list) for each in pairs):
        pairs = (pairs,)
    if len(pairs) not in (1, rank) or not all(isinstance(each, tuple | list) and len(each) in (1, 2) for each in pairs):
        hint = "write one, `(before, after)`, or such a pair for each axis"
        raise error("tile.bad-argument", f"these are not the {what} for {rank} axes", hint)
    return [(each[0], each[-1]) for each in pairs] * (rank // len(pairs))


def pad(value: Any, widths: Any, mode: str, fill: Any) -> Any:
    x = shaped(value)
    if mode not in ("constant", "edge", "wrap", "reflect"):
        raise error("tile.bad-argument", f"{mode!r} is not a way to pad", 'use "constant", "edge", "wrap" or "reflect"')
    pairs = [tuple(map(integers.extent_of, each)) for each in _for_both_ends(widths, x.ndim, "widths")]
    spans = [Span(-before, before + n + after) for (before, after), n in zip(pairs, x.extents, strict=True)]
    unit = tuple(flag and pair == (0, 0) for flag, pair in zip(x.unit, pairs, strict=True))
    if mode == "constant" and isinstance(fill, tuple | list):
        for axis, ends in enumerate(_for_both_ends(fill, x.ndim, "values")):  # a later axis wins the corners
            low, high = (gathering.load(x, indexing.axis_key(axis, spans[axis]), each) for each in ends)
            x = where(_positions(low, axis) < Tile(pairs[axis][0]), low, high)
        return Tile(lift(x).operand, unit)
    if mode == "constant":
        return Tile(gathering.load(x, tuple(spans), fill).operand, unit)
    for axis, span in enumerate(spans):
        if pairs[axis] != (0, 0):
            at, n = Tile(emit("arange", span.first, span.length, 1)), Tile(x.extents[axis])
            if mode == "edge":
                at = where(at < 0, 0, where(at < n, at, n - 1))
            else:
                at = at % n if mode == "wrap" else (n - 1) - abs(at % (2 * n - 2) - (n - 1))
            x = indexing.read(x, indexing.axis_key(axis, at))
    return Tile(lift(x).operand, unit)


def triangle(value: Any, k: Any, lower: bool) -> Tile:
    x = as_tile(value)
    if x.ndim < 2:
        raise mismatch(f"{describe(x)} is not a matrix", "pass a tile with two axes or more")
    offsets = diagonals(*x.extents[-2:])
    kept = where(offsets <= k if lower else offsets >= k, Tile(x.operand), False if x.dtype is bool_ else 0)
    return Tile(kept.operand, x.unit)
