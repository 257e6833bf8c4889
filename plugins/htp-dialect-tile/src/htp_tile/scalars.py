"""Which Python values an `int`, `float` or `bool` parameter takes."""

from __future__ import annotations

import numbers
import operator
import reprlib
import struct
from collections.abc import Hashable
from typing import Any

import numpy as np

import htp
from htp_tile.dtypes import find_dtype

I64_RANGE = range(-(2**63), 2**63)


def as_scalar(value: Any, wanted: type, subject: str, where: htp.Location | None) -> Any:
    """`value` as exactly a `wanted`. An int serves as a float, and a bool as either; nothing is ever truncated."""
    number = _python_number(value)
    if number is None or (wanted is bool and not isinstance(number, bool)) or (wanted is int and type(number) is float):
        article = "an" if wanted is int else "a"
        message = f"{subject} must be {article} {wanted.__name__}, but is {describe(value)}"
        hint = f"pass {article} {wanted.__name__}" + (
            f", such as `{wanted.__name__}(...)` of it" * (number is not None)
        )
        raise htp.Error("call.not-a-scalar", message, where=where, hint=hint)
    if wanted is int and int(number) not in I64_RANGE:
        message = f"{subject} is {_digits(number)}, which does not fit in 64 bits"
        raise htp.Error("call.int-out-of-range", message, where=where, hint="pass an int from -2**63 to 2**63 - 1")
    try:
        return wanted(number)
    except OverflowError:
        message = f"{subject} is {_digits(number)}, which is too large for a float"
        raise htp.Error("call.int-out-of-range", message, where=where, hint="pass `math.inf`, or less") from None


def _python_number(value: Any) -> Any:
    if isinstance(value, np.generic):
        dtype = find_dtype(value.dtype)
        return None if dtype is None else float(value) if dtype.is_float else value.item()
    if isinstance(value, bool):
        return value
    if isinstance(value, numbers.Integral):
        return operator.index(value)
    if isinstance(value, numbers.Real):
        return float(value)
    if getattr(value, "shape", None) == () and hasattr(value, "item") and not hasattr(value, "mask"):
        try:
            item = value.item()
        except (TypeError, ValueError, RuntimeError):  # a tracer or a meta tensor has no value
            return None
        return item if type(item) in (bool, int, float) else None
    return None


def _digits(number: int) -> str:
    return str(number) if number.bit_length() < 200 else f"an int of {number.bit_length()} bits"


def describe(value: object) -> str:
    """A value for a message: short, with its type."""
    shape = getattr(value, "shape", None)
    shown = f"of shape {tuple(shape)}" if isinstance(shape, tuple) and shape else reprlib.repr(value)
    return "None" if value is None else f"the {type(value).__name__} {shown}"


def bits_of(constant: object) -> Hashable:
    """A key that tells 0.0 from -0.0 and 1 from True, and by which NaN is itself."""
    return struct.pack("d", constant) if type(constant) is float else (type(constant), constant)
