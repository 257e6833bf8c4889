"""Math functions, narrow floats and random numbers, rewritten into the arithmetic that every target has.

Each rewrite runs inside `with builder:`, on values of one shape. `docs/math.md` gives the methods and the errors.
"""

from htp_passes.maths import (
    arithmetic,
    exponentials,
    logarithms,
    narrow_floats,
    philox,
    powers,
    sigmoids,
    trigonometry,
)
from htp_passes.maths.rewrites import REWRITES

__all__ = [
    "REWRITES",
    "arithmetic",
    "exponentials",
    "logarithms",
    "narrow_floats",
    "philox",
    "powers",
    "sigmoids",
    "trigonometry",
]
