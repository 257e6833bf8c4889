"""Seeing a tile's bits as another element type."""

from __future__ import annotations

from typing import Any

from htp_tile.dtypes import bool_, integer, u8
from htp_tile.frontend.broadcasting import mismatch, require_equal
from htp_tile.frontend.promotion import astype, dtype_of, lift, typed
from htp_tile.frontend.tracer import emit, error
from htp_tile.frontend.values import Tile, result


def bitcast(value: Any, written: Any) -> Tile:
    """Between widths the last axis changes its length, with the low bytes first."""
    x, dtype = lift(value), dtype_of(written)
    x = typed(x, x.dtype if dtype.bits == 64 else None)
    if dtype is bool_:
        raise error("tile.bad-operand", "not every byte is a bool", "compare instead: `x != 0`")
    x = astype(x, u8) if x.dtype is bool_ else astype(x, x.dtype)  # a narrow float's extra precision must go
    if x.dtype.bits != dtype.bits:
        if not x.ndim:
            raise mismatch(f"a scalar {x.dtype} can't be seen as {dtype}", "the widths differ: add an axis first")
        x = _rewidened(bitcast(x, integer(x.dtype.bits, False)), dtype.bits)
    return x if x.dtype is dtype else result("bitcast", x.operand, dtype=dtype, unit=x.unit)


def _rewidened(x: Tile, bits: int) -> Tile:
    own, target = x.dtype.bits, integer(bits, False)
    leading, last, unit = x.extents[:-1], x.extents[-1], (*x.unit[:-1], False)
    if own > bits:
        shifts = astype(Tile(emit("arange", 0, own // bits, bits)), x.dtype)
        pieces = astype(x[..., None] >> shifts, target)
        return Tile(emit("reshape", pieces.operand, (*leading, last * (own // bits))), unit)
    count = bits // own
    require_equal(last // count * count, last, f"the last axis does not hold whole {bits}-bit elements", "pad it")
    groups = Tile(emit("reshape", x.operand, (*leading, last // count, count)))
    total = astype(groups[..., 0], target)
    for piece in range(1, count):
        total = total | astype(groups[..., piece], target) << piece * own
    return Tile(total.operand, unit)
