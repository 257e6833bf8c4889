"""Elementwise operations: promote, broadcast, then one intrinsic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from htp_tile import symbolic
from htp_tile.contracts import find_intrinsic
from htp_tile.dtypes import DType, bool_, f32, f64, i8, i64, u64
from htp_tile.frontend import integers
from htp_tile.frontend.broadcasting import broadcast
from htp_tile.frontend.promotion import convert, lift, promote, settled, typed, weakened
from htp_tile.frontend.tracer import current, emit, error
from htp_tile.frontend.values import Tile, describe, is_index, result, weak_int, words
from htp_tile.normal.values import is_literal

COMPARISONS = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}  # each with its mirror image
APPROXIMABLE = words("rsqrt exp exp2 expm1 log log2 log1p sin cos tan tanh sinh cosh arctan2 erf sigmoid")
_OF_FLOATS = (*APPROXIMABLE, "div", "sqrt", "copysign", "isnan", "isinf", "isfinite")
_ROUNDINGS = ("floor", "ceil", "round", "trunc")
_BITWISE = ("and_", "or_", "xor", "invert")
_WRAPPING = ("add", "sub", "mul", *_BITWISE)  # wrapping an operand first gives the same result
_ON_BOOLS = {"add": "or_", "mul": "and_", **{name: name for name in (*_BITWISE, "minimum", "maximum")}}


def apply(intrinsic: str, tiles: Sequence[Tile], dtype: DType, weak: bool = False, **attrs: Any) -> Any:
    """An elementwise intrinsic of any set, on operands converted to `dtype` and broadcast."""
    converted = [Tile(convert(each, dtype), each.unit, weak=True) for each in tiles]
    if all(is_literal(each.operand) for each in converted):
        if weak:
            with np.errstate(all="ignore"):
                reference = find_intrinsic(intrinsic if "." in intrinsic else f"op.{intrinsic}").reference
                return reference(*(dtype.dtype.type(each.operand) for each in converted), **attrs).item()
        converted[0] = typed(converted[0], dtype)
    stretched, unit = broadcast(converted)
    made = result(intrinsic, *(each.operand for each in stretched), unit=unit, **attrs)
    made.weak = weak
    return made


def elementwise(name: str, *values: Any, precision: str | None = None) -> Any:
    """A portable intrinsic under NumPy's rules and the language's."""
    if precision not in (None, "exact", "fast"):
        raise error("tile.bad-argument", f"{precision!r} is not a precision", 'use "exact" or "fast"')
    tiles = [lift(value) for value in values]
    if name in COMPARISONS:
        return _compare(name, *tiles)
    dtype, weak = promote(tiles)
    if name in _OF_FLOATS and not dtype.is_float:
        dtype = f64 if weak else f32
    elif name in _ROUNDINGS and not dtype.is_float:
        return values[0] if weak else tiles[0]
    elif dtype.is_float and name in (*_BITWISE, "shl", "shr"):
        message = f"bit operations take integers or bools, not {describe(next(t for t in tiles if t.dtype.is_float))}"
        raise error(
            "tile.bad-operand", message, "put comparisons in parentheses, or use `tl.bitcast` for a float's bits"
        )
    elif dtype.is_float and dtype.bits == 8:
        dtype = f32
    elif dtype is bool_:
        if weak and name not in ("and_", "or_", "xor", "minimum", "maximum"):
            dtype = i64
        elif name == "abs":
            return tiles[0]
        elif name in ("sub", "neg", "sign"):
            raise error(
                "tile.bad-operand", "bools can't be subtracted or negated", "use `^` or `~`, or `.astype(tl.i32)`"
            )
        else:
            name, dtype = (_ON_BOOLS[name], bool_) if name in _ON_BOOLS else (name, i8)
    if dtype.is_integer:
        tiles = [_fitted(each, dtype, wraps=name in _WRAPPING, among_weak=weak) for each in tiles]
    if dtype is i64 and not any(each.ndim for each in tiles) and (name in integers.SYMBOLIC or name == "neg"):
        operands: list[Any] = [convert(each, i64) for each in tiles]
        index = integers.compute("sub", 0, *operands) if name == "neg" else integers.compute(name, *operands)
        return weak_int(index) if weak else Tile(index)
    return apply(name, tiles, dtype, weak, **({"precision": precision} if precision else {}))


def _fitted(tile: Tile, dtype: DType, wraps: bool, among_weak: bool) -> Tile:
    """Makes sure that narrowing a weak int to `dtype` changes no result."""
    if not tile.weak or not is_index(tile):
        return tile
    if isinstance(tile.operand, int):
        return Tile(integers.wrapped(tile.operand), weak=True) if wraps and among_weak else tile
    if not wraps and dtype is not i64:
        index, (least, most) = integers.index_of(tile, "this"), dtype.limits
        fits = integers.both(integers.holds("le", least, index), dtype is u64 or integers.holds("le", index, most))
        message, hint = f"the integer {{0}} is out of range for {dtype}", "widen the other side with `.astype(tl.i64)`"
        current().check(fits, index, code="run.overflow", message=message, hint=hint)
    return tile


def _compare(name: str, a: Tile, b: Tile) -> Any:
    """A weak number is compared with an integer exactly, whatever their types."""
    if a.weak and (not b.weak or (is_literal(a.operand) and not is_literal(b.operand))):
        return _compare(COMPARISONS[name], b, a)
    dtype, weak = promote((a, b))
    if b.weak and not a.dtype.is_float:
        if b.dtype.is_float:
            is_exact = a.dtype.bits <= 16 and isinstance(b.operand, float) and (b.operand * 4).is_integer()
            dtype = f32 if is_exact else f64
        elif isinstance(b.operand, int) and not dtype.limits[0] <= b.operand <= dtype.limits[1]:
            answer = name == "ne" or (name != "eq" and (name in ("lt", "le")) == (b.operand > 0))
            return answer if weak else result("full", answer, a.extents, dtype=bool_, unit=a.unit)
        elif not is_literal(b.operand) and dtype is u64:
            return where(_compare("lt", b, lift(0)), name in ("gt", "ge", "ne"), apply(name, (a, b), u64))
        elif not is_literal(b.operand) and dtype.is_integer:
            dtype = i64
    if dtype is i64 and not a.ndim and not b.ndim:
        operands: list[Any] = [convert(a, i64), convert(b, i64)]
        decided = integers.holds(name, *operands)
        return weakened(decided) if weak else typed(Tile(decided))
    return apply(name, (a, b), f32 if dtype.is_float and dtype.bits == 8 else dtype, weak)


def power(base: Any, exponent: Any, precision: str | None = None) -> Any:
    x, y = lift(base), lift(exponent)
    dtype, weak = promote((x, y))
    count = y.operand if isinstance(y.operand, int | float) else None
    if not dtype.is_float and count is not None and count < 0:
        if not weak:
            message = "an integer can't be raised to a negative power"
            raise error("tile.bad-operand", message, "convert it with `.astype(tl.f32)`, or write the power as a float")
        dtype = f64
    elif weak and not dtype.is_float and count is None:  # Python would give a float
        index = integers.index_of(y, "this")
        message, hint = "an integer is raised to the negative power {0}", "make the base a float"
        current().check(integers.holds("le", 0, index), index, code="run.overflow", message=message, hint=hint)
    small = (0.5, *range(-2, 5)) if dtype.is_float else range(9)
    if count is None or count not in small or is_literal(x.operand):
        widened = Tile(convert(x, f64), weak=True) if weak and dtype is f64 else x
        return elementwise("power", widened, y, precision=precision)
    dtype = f32 if dtype.is_float and dtype.bits == 8 else (i64 if weak else i8) if dtype is bool_ else dtype
    x = Tile(convert(x, dtype), x.unit, weak)
    if count == 0.5:
        return elementwise("sqrt", x)
    if count == 0:
        return (1.0 if dtype.is_float else 1) if weak else result("full", 1, x.extents, dtype=dtype, unit=x.unit)
    product = _repeated_product(x, abs(int(count)))
    return product if count > 0 else elementwise("div", 1, product)


def _repeated_product(x: Tile, count: int) -> Any:
    if count == 1:
        return x
    half = _repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


def as_mask(value: Any) -> Tile:
    tile = lift(value)
    return Tile(convert(tile, bool_), tile.unit, tile.weak)


def logical(name: str, *values: Any) -> Any:
    masks = [as_mask(value) for value in values]
    return apply(name, masks, bool_, all(each.weak for each in masks))


def where(condition: Any, a: Any, b: Any) -> Any:
    mask, choices = as_mask(condition), [lift(a), lift(b)]
    dtype, weak = promote(choices)
    if weak and isinstance(mask.operand, bool):
        return weakened(convert(choices[not mask.operand], dtype))
    if mask.ndim:
        dtype, weak = settled(dtype, weak), False
    first, second = (Tile(convert(each, dtype), each.unit, weak=True) for each in choices)
    if is_literal(first.operand) and is_literal(second.operand) and dtype not in (bool_, i64, f64):
        first = Tile(emit("full", first.operand, (), dtype=dtype))
    stretched, unit = broadcast((mask, first, second))
    chosen = result("select", *(each.operand for each in stretched), unit=unit)
    chosen.weak = weak
    return chosen


def clip(x: Any, low: Any, high: Any) -> Any:
    tile = lift(x)
    for name, bound, side in (("maximum", low, 0), ("minimum", high, 1)):
        if isinstance(bound, int) and tile.dtype.is_integer:  # as in NumPy, a bound past the type's range is no bound
            bound = (max, min)[side](bound, tile.dtype.limits[side])
        if bound is not None:
            tile = lift(elementwise(name, tile, bound))
    return weakened(tile.operand) if tile.weak else tile


def round_to(x: Any, decimals: Any) -> Any:
    places, tile = integers.constant_int(decimals, "`decimals`"), lift(x)
    if not places or (places > 0 and not tile.dtype.is_float):
        return elementwise("round", tile)
    scale = 10.0 ** abs(places)
    if places > 0:
        return elementwise("div", elementwise("round", tile * scale), scale)
    rounded = lift(elementwise("round", (tile if tile.dtype.is_float else typed(tile, f64)) / scale) * scale)
    return Tile(convert(rounded, tile.dtype), tile.unit, tile.weak)


def random(seed: Any, index: Any) -> Any:
    tiles = [lift(seed), lift(index)]
    if floats := [each for each in tiles if each.dtype.is_float]:
        message = f"a seed and an index are integers, not {describe(floats[0])}"
        raise error("tile.not-an-integer", message, "convert it with `.astype(tl.i64)`")
    return apply("random", [_fitted(each, i64, wraps=True, among_weak=True) for each in tiles], i64)


def divide_up(a: Any, b: Any) -> Any:
    x, y = lift(a), lift(b)
    if x.dtype.is_float or y.dtype.is_float:
        raise error(
            "tile.not-an-integer", f"`cdiv` takes integers, not {describe(a)} and {describe(b)}", "use `tl.ceil`"
        )
    if is_index(x) and is_index(y):
        top, bottom = integers.index_of(x, "this"), integers.index_of(y, "this")
        if current().intervals.is_tame(top + bottom) and current().facts.lt(0, bottom):
            quotient = weak_int(symbolic.cdiv(top, bottom)) if x.weak and y.weak else Tile(symbolic.cdiv(top, bottom))
            return int(quotient) if type(a) is int and type(b) is int else quotient
    return elementwise("add", elementwise("floordiv", x, y), elementwise("ne", elementwise("mod", x, y), 0))
