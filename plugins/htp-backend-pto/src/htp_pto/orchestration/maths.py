"""The host's scalar functions that the shared C++ printer leaves to the target, from <cmath>."""

from __future__ import annotations

from typing import Any

from htp_passes.cpp import PRINTING
from htp_passes.cpp.source import Source
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, bf16, f16, f32, f64
from htp_tile.normal.statements import Op
from htp_tile.normal.values import Operand, type_of
from htp_tile.portable.predicates import on_floats, on_integers, operand_dtype

HANDLERS = Handlers(PRINTING)

_PLAIN = "erf exp exp2 expm1 log log2 log1p sin cos tan tanh sinh cosh isnan isinf isfinite"
# These are computed in f64 and rounded once, as their references are.
_FORMULAS = {f"op.{name}": f"std::{name}({{}})" for name in _PLAIN.split()} | {
    "op.arctan2": "std::atan2({}, {})",
    "op.power": "std::pow({}, {})",
    "op.rsqrt": "1 / std::sqrt({})",
}
_FUNCTIONS = {
    "sigmoid": """\
template <class T> T sigmoid(T x) {
  const f64 small = std::exp(-std::fabs(f64(x)));
  return T((x >= 0 ? 1 : small) / (1 + small));
}""",
    "sign": "template <class T> T sign(T x) { return x != x ? x : T((x > 0) - (x < 0)); }",
    "mod": """\
template <class T> T mod(T a, T b) {
  const T rest = std::fmod(a, b);
  return rest == 0 ? std::copysign(T(0), b) : (rest < 0) != (b < 0) ? rest + b : rest;
}""",
    "floordiv": """\
template <class T> T floordiv(T a, T b) {
  if (b == 0) return a / b;
  const T rest = std::fmod(a, b), near = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
  if (near == 0) return std::copysign(T(0), a / b);
  return std::floor(near) + (near - std::floor(near) > T(0.5));
}""",
    "power": """\
template <class T> T power(T base, T exponent) {
  if (exponent < 0) return base == 1 || (base == T(-1) && exponent & 1) ? base : T(base == T(-1));
  u64 result = 1;
  for (u64 square = base, left = exponent; left; left >>= 1, square *= square)
    if (left & 1) result *= square;
  return T(result);
}""",
    "random": """\
// Philox4x32-10.
template <class T> f32 random(T seed, T index) {
  u32 k0 = u32(seed), k1 = u32(u64(seed) >> 32), a = u32(index), b = u32(u64(index) >> 32), c = 0, d = 0;
  for (int turn = 0; turn < 10; ++turn, k0 += 0x9E3779B9u, k1 += 0xBB67AE85u) {
    const u64 first = a * 0xD2511F53ull, second = c * 0xCD9E8D57ull;
    a = u32(second >> 32) ^ b ^ k0, b = u32(second), c = u32(first >> 32) ^ d ^ k1, d = u32(first);
  }
  return f32(a >> 8) * 0x1p-24f;
}""",
    "from_f16": """\
inline f32 from_f16(u16 bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const f32 finite = exponent ? std::ldexp(f32(fraction + 1024), exponent - 25) : std::ldexp(f32(fraction), -24);
  return std::copysign(exponent < 31 ? finite : fraction ? NAN : INFINITY, bits >> 15 ? -1.0f : 1.0f);
}""",
}


@HANDLERS.add(*_FORMULAS, accepts=lambda op: not op.result.shape and on_floats(op))
def _formula(source: Source, op: Op, *operands: Operand, **_: Any) -> str:
    widened = (f"f64({source.expression(each, operand_dtype(op))})" for each in operands)
    return _FORMULAS[op.name].format(*widened)


@HANDLERS.add("op.sigmoid", "op.mod", "op.floordiv", accepts=on_floats)
@HANDLERS.add("op.power", "op.random", accepts=on_integers)
@HANDLERS.add("op.sign", accepts=lambda op: not operand_dtype(op).is_narrow)
def _function(source: Source, op: Op, *operands: Operand, **_: Any) -> str:
    name = source.define("maths", op.intrinsic.name, _FUNCTIONS[op.intrinsic.name])
    return f"{name}<{operand_dtype(op)}>({', '.join(source.expression(each, operand_dtype(op)) for each in operands)})"


@HANDLERS.add("op.cast", accepts=lambda op: type_of(op.args[0]).dtype in (f16, bf16) and op.result.dtype in (f32, f64))
def _widen(source: Source, op: Op, x: Operand, *, dtype: DType) -> str:
    if type_of(x).dtype is bf16:
        return f"{source.support('bitcast')}<f32>(u32({source.expression(x)}) << 16)"
    return f"{source.define('maths', 'from_f16', _FUNCTIONS['from_f16'])}({source.expression(x)})"
