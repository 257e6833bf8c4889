"""What a capture read from outside its source, as a test that is cheap enough for every call."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from htp_tile.symbolic import Expr

MISSING: Any = object()
_BY_VALUE = (int, float, str, bytes, range, np.generic)
_LONGEST_INLINE = 8


def _same(now: Any, then: Any) -> bool:
    """For objects that are not identical: whether a capture can't tell them apart."""
    if type(now) is not type(then):
        return False
    if isinstance(then, tuple):
        return len(now) == len(then) and all(a is b or _same(a, b) for a, b in zip(now, then, strict=True))
    if isinstance(then, MethodType | Expr):
        return bool(now == then)
    return isinstance(then, _BY_VALUE) and repr(now) == repr(then)


class Guards:
    def __init__(self) -> None:
        self._tests: dict[Any, tuple[str, str]] = {}
        self._objects: dict[str, Any] = {"same": _same, "is_": operator.is_, "MISSING": MISSING}

    @cached_property
    def changed(self) -> Callable[[], str | None]:
        """`changed()` names the first thing that is no longer as the capture saw it, or gives None."""
        lines = ["def changed():"]
        for test, what in self._tests.values():
            lines += [f" try:\n  if {test}: return {what!r}", f" except Exception:\n  return {what!r}"]
        namespace = dict(self._objects)
        exec("\n".join([*lines, " return None"]), namespace)
        function: Callable[[], str | None] = namespace["changed"]
        return function

    def _name(self, value: Any) -> str:
        name = f"o{id(value):x}"
        self._objects[name] = value
        return name

    def _watch(self, read: str, value: Any, what: str) -> None:
        if read not in self._tests:
            then = self._name(value)
            self._tests[read] = f"{read} is not {then} and not same({read}, {then})", what
            self.contents(value, what)

    def entry(self, namespace: dict[str, Any], name: str, what: str) -> None:
        """A global, or that there is none of this name."""
        if name in namespace:
            self._watch(f"{self._name(namespace)}[{name!r}]", namespace[name], what)
        else:
            self._tests[id(namespace), name] = f"{name!r} in {self._name(namespace)}", what

    def attribute(self, holder: Any, name: str, value: Any, what: str) -> None:
        plain = name.isidentifier() and value is not MISSING
        self._watch(
            f"{self._name(holder)}.{name}" if plain else f"getattr({self._name(holder)}, {name!r}, MISSING)",
            value,
            what,
        )

    def function(self, function: FunctionType) -> None:
        name = function.__name__
        self.attribute(function, "__code__", function.__code__, f"the code of `{name}`")
        for defaults in ("__defaults__", "__kwdefaults__"):
            if getattr(function, defaults):
                self.attribute(function, defaults, getattr(function, defaults), f"a default of `{name}`")

    def contents(self, value: Any, what: str) -> None:
        """Everything mutable inside a container."""
        if not isinstance(value, tuple | list | dict | set | np.ndarray) or id(value) in self._tests:
            return
        name = self._name(value)
        if isinstance(value, np.ndarray):
            then = self._name((value.shape, value.dtype, value.tobytes()))
            self._tests[id(value)] = f"({name}.shape, {name}.dtype, {name}.tobytes()) != {then}", what
            return
        items = list(value.values() if isinstance(value, dict) else value)
        if isinstance(value, set):
            self._tests[id(value)] = f"{name} != {self._name(frozenset(value))}", what
        elif isinstance(value, list) and len(value) <= _LONGEST_INLINE:
            tests = (f" or {name}[{at}] is not {self._name(item)}" for at, item in enumerate(items))
            self._tests[id(value)] = f"len({name}) != {len(value)}{''.join(tests)}", what
        elif isinstance(value, list):
            self._tests[id(value)] = (
                f"len({name}) != {len(value)} or not all(map(is_, {name}, {self._name(items)}))",
                what,
            )
        elif isinstance(value, dict):
            keys, values = self._name(list(value)), self._name(items)
            self._tests[id(value)] = f"[*{name}] != {keys} or not all(map(is_, {name}.values(), {values}))", what
        for item in items:
            self.contents(item, what)
