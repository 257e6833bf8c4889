"""Attributes and methods: of tiles, tensors and spans, and of the objects that a kernel reads."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Callable, MutableSequence, Sequence
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

import htp
import htp_tile as tl
from htp_tile.dtypes import DType
from htp_tile.frontend import indexing, promotion, shaping
from htp_tile.frontend.elementwise import where
from htp_tile.frontend.guards import MISSING, Guards
from htp_tile.frontend.integers import index_of
from htp_tile.frontend.operators import evaluating
from htp_tile.frontend.tracer import current, error
from htp_tile.frontend.values import RunTime, Shaped, Span, Tile, describe, holds_run_time, words
from htp_tile.language.primitives import mark_primitive
from htp_tile.spellings import advice_for

STATIC = ("shape", "dtype", "ndim", "size")
VIEWS = ("T", "mT", "reshape", "ravel", "transpose", "swapaxes", "squeeze")
_LIBRARIES = frozenset([*sys.stdlib_module_names, "numpy", "ml_dtypes", "torch", "jax", "htp", "htp_tile"])
_IMMUTABLE = (str, int, float, tuple, range, slice, DType, np.dtype, np.generic)
_GUARDED_WHOLE = (list, dict, set, np.ndarray)


def _one_or_many(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else values


def _item(x: Any) -> Any:
    scalar = shaping.squeeze(promotion.lift(x), range(x.ndim)) if x.ndim else promotion.lift(x)
    wide = tl.f64 if x.dtype.is_float else tl.i64 if x.dtype.is_integer else x.dtype
    return promotion.weakened(promotion.convert(scalar, wide))


def _bit_length(x: Any) -> Any:
    index_of(x, "what `bit_length` measures")
    return _item(tl.count_nonzero(abs(_item(x)) >> tl.arange(64)))


METHODS: dict[str, Callable[..., Any]] = {
    "astype": mark_primitive(lambda x, dtype: promotion.astype(x, dtype)),
    "reshape": mark_primitive(lambda x, *shape: shaping.reshape(x, _one_or_many(shape))),
    "transpose": mark_primitive(lambda x, *axes: shaping.transpose(x, _one_or_many(axes) if axes else None)),
    "flatten": mark_primitive(lambda x: shaping.flattened(x)),
    "ravel": mark_primitive(lambda x: shaping.reshape(x, -1)),
    "copy": mark_primitive(lambda x: promotion.lift(x)),
    "item": mark_primitive(_item),
    "bit_length": mark_primitive(_bit_length),
    "view": tl.bitcast,
    **{
        name: getattr(tl, name)
        for name in words(
            "sum prod mean var std max min any all argmax argmin cumsum cumprod argsort clip round squeeze swapaxes "
            "dot take repeat"
        )
    },
}
for _name, _method in METHODS.items():  # messages about a method's arguments go by its name
    if _method.__module__ == __name__:
        _method.__name__ = _name
PROPERTIES: dict[str, Callable[[Any], Any]] = {
    **{name: lambda x, name=name: getattr(x, name) for name in STATIC},
    "T": lambda x: shaping.transpose(x, None),
    "mT": lambda x: shaping.swapaxes(x, -1, -2),
    "itemsize": lambda x: x.dtype.itemsize,
}
_OF_SPANS = ("start", "stop", "size", "index")


def is_users(function: Any) -> bool:
    """Whether a function or class is the user's own, to be read, rather than a library's, to be run or refused."""
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    if package in sys.stdlib_module_names and (code := getattr(function, "__code__", None)):
        return not code.co_filename.startswith(("<", sys.base_prefix))  # a user's module may shadow the name
    return package not in _LIBRARIES


def has_own(value: Any) -> bool:
    """Whether a value's operators are the user's."""
    return is_users(type(value))


def require_guarded(*values: Any) -> None:
    """Refuse to read from data in which a change would go unseen."""
    for value in values:
        is_array = hasattr(type(value), "__dlpack__") or isinstance(value, MutableSequence | memoryview)
        if is_array and not isinstance(value, _GUARDED_WHOLE):
            message = f"a kernel can't use a {type(value).__name__} as a constant"
            raise error("tile.refused-syntax", message, "pass it as a tensor parameter, or make it a tuple")


def attribute(holder: Any, name: str, guards: Guards) -> Any:
    if isinstance(holder, Shaped):
        if name in PROPERTIES:
            return PROPERTIES[name](holder)
        if name in METHODS:
            return partial(METHODS[name], holder)
        hint = f"write `tl.{name}(x)`" if name in tl.__all__ else advice_for(name, [*PROPERTIES, *METHODS])
        raise error("tile.unknown-attribute", f"{describe(holder)} has no `{name}`", hint)
    if isinstance(holder, Span) and name not in _OF_SPANS:
        hint = htp.did_you_mean(name, _OF_SPANS) or "a span has `.start`, `.stop`, `.size` and `.index`"
        raise error("tile.unknown-attribute", f"a span has no `{name}`", hint)
    found = None if isinstance(holder, type | ModuleType) else inspect.getattr_static(holder, name, None)
    if isinstance(found, property) and inspect.isfunction(found.fget) and is_users(found.fget):
        return current().call(found.fget, [holder], {})
    with evaluating():
        value = getattr(holder, name, MISSING)
    if value is MISSING:
        raise _missing(holder, name)
    is_fixed = holder is tl or holder is math or isinstance(holder, (*_IMMUTABLE, *_GUARDED_WHOLE, RunTime))
    if not is_fixed and not holds_run_time(value):
        owner = getattr(holder, "__name__", type(holder).__name__)
        guards.attribute(holder, name, value, f"`{owner}.{name}`")
    return value


def _missing(holder: Any, name: str) -> htp.Error:
    known = [each for each in dir(holder) if not each.startswith("_")]
    owner = f"`{'tl' if holder is tl else holder.__name__}`" if isinstance(holder, ModuleType) else describe(holder)
    hint = advice_for(name, tl.__all__) if holder is tl else htp.did_you_mean(name, known) or "check the name"
    return error("tile.unknown-attribute", f"{owner} has no `{name}`", hint)


def table_entry(numbers: Sequence[Any], key: Tile) -> Any:
    """One of some Python numbers, as weak as they are."""
    at = Tile(indexing.position_in(index_of(key, "an index"), len(numbers)), weak=True)
    if len(numbers) > 8:
        dtype = tl.f64 if any(isinstance(each, float) for each in numbers) else tl.i64
        return promotion.weakened(promotion.lift(np.array(numbers, dtype.dtype))[at].operand)
    entry = numbers[-1]
    for position, number in enumerate(numbers[:-1]):
        entry = where(at == position, number, entry)
    return entry
