"""What a reduction or an atomic of each kind is made of, for the passes that spell one out."""

from __future__ import annotations

import math

from htp_tile.dtypes import DType

COMBINERS = {"sum": "add", "prod": "mul", "max": "maximum", "min": "minimum"}
"""The elementwise intrinsic for each kind of `op.reduce` that has one."""
UPDATES = {"add": "add", "max": "maximum", "min": "minimum", "and": "and_", "or": "or_", "xor": "xor"}
"""The same, for the kinds of `op.atomic`."""


def identity(kind: str, dtype: DType) -> int | float:
    """The result of reducing no elements. A float with no infinity has its finite limits instead."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    is_unbounded = dtype.is_float and dtype.dtype.type(math.inf) == math.inf
    least, greatest = (-math.inf, math.inf) if is_unbounded else dtype.limits
    return least if kind == "max" else greatest
