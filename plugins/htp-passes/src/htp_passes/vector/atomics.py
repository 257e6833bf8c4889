"""Atomic updates of one element."""

from __future__ import annotations

from collections.abc import Sequence

from htp_passes.vector.views import in_registers
from htp_tile.dtypes import bool_, integer, u8
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index

_ON_FLOATS = {"add": "add", "max": "maximum", "min": "minimum"}
_ON_BOOLS = {"add": "or"}


def update(builder: Builder, pointer: Value, offset: Index, values: Sequence[Value], kind: str, order: str) -> Value:
    """The old value. It and `values` are in their register type."""
    dtype = pointer.dtype
    if dtype.is_integer:
        return builder.op("vec.atomic", pointer, offset, *values, kind=kind, order=order)
    bits = u8 if dtype is bool_ else integer(dtype.bits)
    cell = builder.op("vec.retype", pointer, dtype=bits)

    def to_bits(value: Value) -> Value:
        return builder.op("cast" if dtype is bool_ else "bitcast", builder.cast(value, dtype), dtype=bits)

    def from_bits(value: Value) -> Value:
        return builder.cast(
            builder.op("cast" if dtype is bool_ else "bitcast", value, dtype=dtype), in_registers(dtype)
        )

    if dtype is bool_ or kind not in _ON_FLOATS:
        kind = _ON_BOOLS.get(kind, kind)
        return from_bits(builder.op("vec.atomic", cell, offset, *map(to_bits, values), kind=kind, order=order))
    seen = builder.variable(builder.op("vec.read", cell, offset), "seen")
    with builder.loop() as attempts:
        old = builder.get(seen)
        new = to_bits(builder.op(_ON_FLOATS[kind], from_bits(old), values[0]))
        found = builder.op("vec.atomic", cell, offset, new, old, kind="cas", order=order)
        builder.set(seen, found)
        attempts.until = builder.op("eq", found, old)
    return from_bits(builder.get(seen))
