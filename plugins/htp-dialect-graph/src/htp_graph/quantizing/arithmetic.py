"""What takes the place of one product. A float is `scale * (q - zero)`, where `q` is an int8."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import htp_tile as tl
from htp_graph.expressions import constant
from htp_graph.quantizing.products import Operand, Product
from htp_tile import frontend
from htp_tile.frontend import integers
from htp_tile.normal.types import whole

Ranges = Mapping[tuple[int, int], tuple[float, float]]
"""The least and the greatest value of each activation, by its product's number and its side."""
_LEAST_SCALE = float(np.finfo(np.float32).tiny)  # its reciprocal is finite
_MOST_TERMS = 2**31 // (255 * 127)


@dataclass(frozen=True)
class _Side:
    """`totals` are a weight's sums along the axis that the product sums over."""

    values: Any
    scale: Any = 1.0
    zero: int = 0
    totals: Any = None


def in_int8(product: Product, ranges: Ranges) -> None:
    """Both sides are int8, and the sums i32."""
    _require_short(product)
    sides = [
        _weight(each, at, tl.i8) if each.elements else _activation(product, at, *ranges[product.number, at])
        for at, each in enumerate(product.operands)
    ]
    sums = frontend.result("matmul", sides[0].values, sides[1].values, dtype=tl.i32)
    for one, other in (sides, sides[::-1]):
        sums = sums - constant(one.zero * other.totals, tl.i32) if one.zero else sums
    _finish(product, sums, sides)


def with_int8_weights(product: Product) -> None:
    """The weights are widened as they are read."""
    sides = [
        _weight(each, at, x.dtype) if each.elements else _Side(x)
        for at, (each, x) in enumerate(zip(product.operands, product.op.args, strict=True))
    ]
    _finish(product, frontend.result("matmul", sides[0].values, sides[1].values, **product.op.attrs), sides)


def _finish(product: Product, sums: Any, sides: list[_Side]) -> None:
    builder, result = frontend.current().builder, product.op.result
    made = tl.astype(sums, result.dtype) * constant(np.multiply(sides[0].scale, sides[1].scale), result.dtype)
    builder.append(builder.make("reshape", (made.operand, result.shape), {}, like=product.op))


def _require_short(product: Product) -> None:
    terms, hint = product.op.args[0].shape[-1], f"leave it in floats, with `skip=[{product.number}]`"
    message = f"a sum of {{0}} products of int8 could overflow an i32, which is safe up to {_MOST_TERMS}"
    if (is_short := integers.holds("le", terms, _MOST_TERMS)) is False:
        raise frontend.error("graph.too-long-for-int8", message.format(terms), hint)
    frontend.current().check(is_short, terms, code="graph.too-long-for-int8", message=message, hint=hint)


def _weight(operand: Operand, side: int, dtype: tl.DType) -> _Side:
    """Each row on the left, or column on the right, has its own scale."""
    assert operand.elements is not None
    floats, axis = operand.elements().astype(np.float64), -1 - side
    if not np.isfinite(floats).all():
        hint = "mend the weight, or leave the product in floats with `skip`"
        raise frontend.error("graph.not-finite", "a weight of this product holds an infinity or a NaN", hint)
    scale = np.maximum(np.abs(floats).max(axis, keepdims=True, initial=0) / 127, _LEAST_SCALE)
    steps = np.rint(floats / scale).astype(np.int8, order="C")
    stored = frontend.result("slice", constant(steps).operand, whole(operand.source.shape))
    values = _moved(operand, tl.astype(stored, dtype), 0)
    return _Side(values, scale, totals=steps.sum(axis, np.int64, keepdims=True))


def _activation(product: Product, side: int, low: float, high: float) -> _Side:
    """Beside a weight it uses all 256 steps, since the cost of a zero point can then be worked out beforehand."""
    operand, low, high = product.operands[side], min(low, 0), max(high, 0)
    is_shifted = product.operands[1 - side].elements is not None
    scale = max((high - low) / 255 if is_shifted else max(high, -low) / 127, _LEAST_SCALE)
    zero = round(-128 - low / scale) if is_shifted else 0
    steps = tl.round(tl.astype(frontend.Tile(operand.source), product.op.result.dtype) * (1 / scale))
    return _Side(_moved(operand, tl.astype(steps + zero if zero else steps, tl.i8), zero), scale, zero)


def _moved(operand: Operand, tile: Any, zero: int) -> Any:
    value = tile.operand
    for op in operand.moves:
        rest = (*op.args[1:3], zero) if op.name == "op.gather" else op.args[1:]
        value = frontend.emit(op.name, value, *rest, **op.attrs)
    return value
