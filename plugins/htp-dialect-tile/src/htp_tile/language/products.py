"""Matrix products."""

from __future__ import annotations

from typing import Any

from htp_tile.language.primitives import frontend, primitive


@primitive
def matmul(a: Any, b: Any, precision: str = "exact") -> Any:
    """`a @ b`, batched too, in the type that `sum` would have. "tf32" allows f32 operands to be rounded to TF32."""
    return frontend.products.matmul(a, b, precision)


@primitive
def dot(a: Any, b: Any) -> Any:
    """NumPy's `dot`: the last axis of `a` with the last but one of `b`."""
    return frontend.products.dot(a, b)


@primitive
def outer(a: Any, b: Any) -> Any:
    """The matrix of each element of `a` times each element of `b`."""
    return frontend.products.outer(a, b)


@primitive
def einsum(subscripts: str, *operands: Any) -> Any:
    """Products and sums by labelled axes, such as "bij,bjk->bik". Operands are contracted from left to right."""
    return frontend.products.einsum(subscripts, operands)
