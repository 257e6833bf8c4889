"""Elementwise intrinsics. Operands have one element type; promotion and broadcasting are statements of their own."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from htp_tile.dtypes import DType, bool_, f32, i64
from htp_tile.normal.types import TileType
from htp_tile.normal.values import Operand
from htp_tile.portable.rules import OP, common_dtype, common_shape, holds, require, tile

_ANY, _NUMBER, _FLOAT, _BITS = "bool int uint float", "int uint float", "float", "bool int uint"


def operand_dtypes(name: str, operands: Sequence[Operand]) -> list[DType]:
    """The element type that each operand of an elementwise statement has, or as a literal takes."""
    if name == "op.select":
        return [bool_, *[common_dtype(operands[1:])] * 2]
    try:
        return [common_dtype(operands)] * len(operands)
    except TypeError:  # another set's intrinsic may mix types
        return [tile(each).dtype for each in operands]


def _declare(
    name: str, doc: str, function: Callable[..., Any], arity: int, kinds: str, cost: int = 1, gives: DType | None = None
) -> None:
    def rule(*operands: Operand, precision: str = "exact") -> TileType:
        dtype = common_dtype(operands)
        require(len(operands) == arity and dtype.kind in kinds.split(), f"it takes {arity} of {kinds}")
        return TileType(gives or dtype, common_shape(operands))

    def reference(*operands: Any, precision: str = "exact") -> Any:
        return np.asarray(function(*operands)).astype(gives or operands[0].dtype, copy=False)[()]

    reference.__doc__ = doc
    OP.declare(rule, name, elementwise=True, cost=cost)(reference)


def _in_f64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Rounded once from f64, the reference is as good as the element type allows, whatever NumPy's own loops do."""
    return lambda *operands: function(*(np.asarray(each).astype(np.float64) for each in operands))


def _power(base: Any, exponent: Any) -> Any:
    if base.dtype.kind not in "iu":
        return _in_f64(np.power)(base, exponent)
    negative = exponent < 0
    whole = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), 0, whole)


def _fma(a: Any, b: Any, c: Any) -> Any:
    if a.dtype != np.float64:
        return _in_f64(lambda a, b, c: a * b + c)(a, b, c)
    return np.vectorize(_exact_fma, otypes=[np.float64])(a, b, c)


def _exact_fma(a: float, b: float, c: float) -> float:
    from fractions import Fraction

    if not (math.isfinite(a) and math.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _sigmoid(x: Any) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x >= 0, 1, small) / (1 + small)


_function: Any
for _name, _doc, _function, _arity, _kinds, _cost in [
    ("add", "a + b; integers wrap.", np.add, 2, _NUMBER, 1),
    ("sub", "a - b; integers wrap.", np.subtract, 2, _NUMBER, 1),
    ("mul", "a * b; integers wrap.", np.multiply, 2, _NUMBER, 1),
    ("div", "a / b.", np.divide, 2, _FLOAT, 6),
    ("floordiv", "a // b, rounded down; an integer divided by zero gives 0.", np.floor_divide, 2, _NUMBER, 30),
    ("mod", "a % b, with the sign of b; an integer modulo zero gives 0.", np.mod, 2, _NUMBER, 30),
    ("power", "a ** b; for integers a negative exponent gives 1 / a ** -b, truncated.", _power, 2, _NUMBER, 50),
    ("fma", "a * b + c, rounded once.", _fma, 3, _FLOAT, 1),
    ("neg", "-a.", np.negative, 1, _NUMBER, 1),
    ("abs", "The magnitude.", np.abs, 1, _NUMBER, 1),
    ("sign", "-1, 0 or 1, or NaN.", np.sign, 1, _NUMBER, 3),
    ("copysign", "The magnitude of a with the sign of b.", np.copysign, 2, _FLOAT, 1),
    ("minimum", "The lesser; NaN if either is.", np.minimum, 2, _ANY, 2),
    ("maximum", "The greater; NaN if either is.", np.maximum, 2, _ANY, 2),
    ("and_", "a & b.", np.bitwise_and, 2, _BITS, 1),
    ("or_", "a | b.", np.bitwise_or, 2, _BITS, 1),
    ("xor", "a ^ b.", np.bitwise_xor, 2, _BITS, 1),
    ("invert", "~a; for bools, not a.", np.invert, 1, _BITS, 1),
    ("shl", "a << b; a shift that is negative or past the width gives 0.", np.left_shift, 2, "int uint", 1),
    ("shr", "a >> b; a shift that is negative or past the width leaves the sign.", np.right_shift, 2, "int uint", 1),
    ("floor", "Rounded down.", np.floor, 1, _FLOAT, 1),
    ("ceil", "Rounded up.", np.ceil, 1, _FLOAT, 1),
    ("round", "Rounded to the nearest integer, ties to even.", np.rint, 1, _FLOAT, 1),
    ("trunc", "Rounded toward zero.", np.trunc, 1, _FLOAT, 1),
    ("sqrt", "The square root.", np.sqrt, 1, _FLOAT, 8),
    ("rsqrt", "1 / sqrt(a).", _in_f64(lambda x: 1 / np.sqrt(x)), 1, _FLOAT, 14),
    ("erf", "The error function.", _in_f64(np.vectorize(math.erf, otypes=[np.float64])), 1, _FLOAT, 30),
    ("sigmoid", "1 / (1 + exp(-a)).", _in_f64(_sigmoid), 1, _FLOAT, 25),
    ("arctan2", "The angle of the point (b, a).", _in_f64(np.arctan2), 2, _FLOAT, 40),
    *(
        (name, f"NumPy's `{name}`.", _in_f64(getattr(np, name)), 1, _FLOAT, 20)
        for name in ["exp", "exp2", "expm1", "log", "log2", "log1p", "sin", "cos", "tan", "tanh", "sinh", "cosh"]
    ),
]:
    _declare(_name, _doc, _function, _arity, _kinds, _cost)

for _name, _doc, _function, _arity, _kinds in [
    ("lt", "a < b.", np.less, 2, _ANY),
    ("le", "a <= b.", np.less_equal, 2, _ANY),
    ("gt", "a > b.", np.greater, 2, _ANY),
    ("ge", "a >= b.", np.greater_equal, 2, _ANY),
    ("eq", "a == b.", np.equal, 2, _ANY),
    ("ne", "a != b.", np.not_equal, 2, _ANY),
    ("isnan", "Whether it is NaN.", np.isnan, 1, _FLOAT),
    ("isinf", "Whether it is infinite.", np.isinf, 1, _FLOAT),
    ("isfinite", "Whether it is neither infinite nor NaN.", np.isfinite, 1, _FLOAT),
]:
    _declare(_name, _doc, _function, _arity, _kinds, gives=bool_)


def _select_rule(condition: Operand, a: Operand, b: Operand) -> TileType:
    holds(bool_, condition)
    return TileType(common_dtype((a, b)), common_shape((condition, a, b)))


@OP.declare(_select_rule, elementwise=True)
def select(condition: Any, a: Any, b: Any) -> Any:
    """a where the condition holds, else b."""
    return np.where(condition, a, b)[()]


@OP.declare(lambda x, *, dtype: TileType(dtype, tile(x).shape), elementwise=True)
def cast(x: Any, *, dtype: DType) -> Any:
    """Convert. Floats round to nearest even, and to f8 saturate; float to int truncates and saturates, NaN giving 0.

    A cast of a narrow float to its own type rounds away whatever extra precision a target has kept.
    """
    x = np.asarray(x)
    if x.dtype.kind not in "biu" and x.dtype.itemsize < 4:
        x = x.astype(np.float32)
    low, high = dtype.limits
    if dtype.is_integer and x.dtype.kind == "f":
        inside = np.where((x > float(low)) & (x < float(high)), x, 0).astype(dtype)
        return np.where(x >= float(high), dtype.dtype.type(high), np.where(x <= low, dtype.dtype.type(low), inside))[()]
    if dtype.is_narrow:
        x = _to_f32_rounding_to_odd(x.astype(np.float64))
        x = np.clip(x, low, high) if dtype.bits == 8 else x
    return x.astype(dtype)[()]


def _to_f32_rounding_to_odd(x: Any) -> Any:
    """An inexact result gets an odd last bit, so that rounding it again is the same as rounding `x` once."""
    near = x.astype(np.float32)
    toward_zero = np.where(np.abs(near) > np.abs(x), np.nextafter(near, np.float32(0)), near)
    return (toward_zero.view(np.uint32) | (toward_zero != x)).astype(np.uint32).view(np.float32)


def _bitcast_rule(x: Operand, *, dtype: DType) -> TileType:
    require(tile(x).dtype.bits == dtype.bits and bool_ not in (dtype, tile(x).dtype), "it takes numbers of one width")
    return TileType(dtype, tile(x).shape)


@OP.declare(_bitcast_rule, elementwise=True, cost=0)
def bitcast(x: Any, *, dtype: DType) -> Any:
    """The same bits, as another type of the same width."""
    return np.asarray(x).view(dtype.dtype)[()]


def _random_rule(seed: Operand, index: Operand) -> TileType:
    holds(i64, seed, index)
    return TileType(f32, common_shape((seed, index)))


@OP.declare(_random_rule, elementwise=True, cost=80)
def random(seed: Any, index: Any) -> Any:
    """The top 24 bits of Philox4x32-10's first word, over 2**24. The i64 seed is the key, the i64 index the counter."""
    low = np.uint64(0xFFFFFFFF)
    seed, index = np.asarray(seed).view(np.uint64), np.asarray(index).view(np.uint64)
    key = [seed & low, seed >> 32]
    words = [index & low, index >> 32, np.uint64(0), np.uint64(0)]
    for _ in range(10):
        first, second = words[0] * np.uint64(0xD2511F53), words[2] * np.uint64(0xCD9E8D57)
        words = [(second >> 32) ^ words[1] ^ key[0], second & low, (first >> 32) ^ words[3] ^ key[1], first & low]
        key = [(key[0] + np.uint64(0x9E3779B9)) & low, (key[1] + np.uint64(0xBB67AE85)) & low]
    return (words[0] >> 8).astype(np.float32) * np.float32(2**-24)
