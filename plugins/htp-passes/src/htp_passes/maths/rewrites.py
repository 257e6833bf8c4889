"""The table of rewrites, and the choice among their polynomials."""

from __future__ import annotations

from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType, f32

REWRITES = Handlers()


def grade(dtype: DType, precision: str) -> str:
    """Which of a table's polynomials to use. f64 has no fast ones."""
    return "fast" if precision == "fast" and dtype is f32 else dtype.name
