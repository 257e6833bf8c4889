"""Sizes and printing."""

from __future__ import annotations

from typing import Any

import htp
from htp_tile import symbolic
from htp_tile.language.primitives import active_tracer, frontend, mark_primitive, primitive


@mark_primitive
def cdiv(a: Any, b: Any) -> Any:
    """`a / b`, rounded up. It works outside kernels too, on ints and dims."""
    if active_tracer.get(None) is not None:
        return frontend.elementwise.divide_up(a, b)
    if not all(isinstance(each, symbolic.Expr) or hasattr(each, "__index__") for each in (a, b)):
        raise htp.Error("tile.not-an-integer", f"`cdiv` takes ints and dims, not {a!r} and {b!r}", hint="pass ints")
    if isinstance(a, symbolic.Expr) or isinstance(b, symbolic.Expr):
        return symbolic.cdiv(a, b)
    return -(-int(a) // int(b)) if b else 0


@primitive
def print(*values: Any, sep: str = " ", end: str = "\n") -> None:
    """Print strings, f-strings, scalars and tiles when the kernel runs. Python's own `print` does the same."""
    frontend.python_functions.print_values(*values, sep=sep, end=end)
