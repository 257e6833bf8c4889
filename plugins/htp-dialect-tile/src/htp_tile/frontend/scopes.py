"""Names: where each is looked up, and what reading one gives."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import htp
import htp_tile as tl
from htp_tile import symbolic
from htp_tile.annotations import DTypeVar
from htp_tile.frontend import integers
from htp_tile.frontend.forms import POISON, UNBOUND, MaybeBound, Unusable
from htp_tile.frontend.guards import Guards
from htp_tile.frontend.junction import Exit
from htp_tile.frontend.liveness import Variables
from htp_tile.frontend.tracer import Poisoned, current, error
from htp_tile.frontend.values import weak_int
from htp_tile.symbolic import Expr


@dataclass(eq=False)
class Scope:
    """The variables of one call, or of one comprehension. `function` has the closure and globals around them all."""

    function: FunctionType
    locals: set[str]
    parent: Scope | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    assignments: Counter[str] = field(default_factory=Counter)
    region: object = field(default_factory=lambda: current().region)

    def owner(self, name: str) -> Scope | None:
        return self if name in self.locals else self.parent and self.parent.owner(name)

    def visible_names(self) -> Iterator[str]:
        yield from self.locals
        if self.parent:
            yield from self.parent.visible_names()
        else:
            yield from (*self.function.__code__.co_freevars, *self.function.__globals__, *vars(builtins))


@dataclass(eq=False)
class LoopExits:
    """A parallel loop has no `broken`."""

    continued: Exit
    broken: Exit | None


@dataclass(eq=False)
class Frame:
    """One inlined call. `bindings` has the dims and dtype variables of the kernel that it is part of."""

    source: htp.Source
    syntax: Variables
    scope: Scope
    bindings: Mapping[str, Any]
    caller: htp.Location | None
    returned: Exit
    inner: Scope  # a comprehension's scope, or else `scope`
    loops: list[LoopExits] = field(default_factory=list)
    taken: list[Exit] = field(default_factory=list)  # the exits that may have been taken on the way here
    by_value: frozenset[str] = frozenset()  # lists that are replaced, not changed, when an item is assigned
    failed: bool = False  # a `return` was lost to an error


class Closure:
    """A function or lambda that is defined inside captured code."""

    def __init__(self, node: ast.FunctionDef | ast.Lambda, frame: Frame, signature: inspect.Signature) -> None:
        self.node, self.source, self.signature = node, frame.source, signature
        self.scope, self.bindings = frame.inner, frame.bindings
        self.__name__ = getattr(node, "name", "<lambda>")
        # What it closes over lasts as long as its frame; its defaults only as long as the block that made them.
        has_defaults = any(each.default is not each.empty for each in signature.parameters.values())
        self.born = current().now if has_defaults or frame.caller or frame.inner is not frame.scope else -1

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return current().call(self, list(args), kwargs)


def readable(name: str, value: Any) -> Any:
    """What reading a variable gives."""
    if value is POISON:
        raise Poisoned
    if isinstance(value, Unusable):
        raise error(value.code, f"{name} {value.problem}", value.hint, [value.note] if value.note else [])
    if not isinstance(value, MaybeBound):
        return value
    if value.strict:
        raise error("tile.unbound-name", f"{name} is not assigned on every path to here", "assign it before the `if`")
    message, hint = f"{name} is read, but the loop has not assigned it", "assign it before the loop"
    current().check(value.bound, code="run.unbound-name", message=message, hint=hint)
    return value.value


def look_up(name: str, frame: Frame, guards: Guards) -> Any:
    if name not in frame.syntax.globals and (scope := frame.inner.owner(name)):
        return readable(f"`{name}`", scope.variables.get(name, UNBOUND))
    function = frame.scope.function
    if name in function.__code__.co_freevars and name not in frame.syntax.globals:
        cell = (function.__closure__ or ())[function.__code__.co_freevars.index(name)]
        try:
            value = cell.cell_contents
        except ValueError:
            return readable(f"`{name}`", UNBOUND)
        guards.attribute(cell, "cell_contents", value, f"the variable `{name}`")
        return resolved(value, frame.bindings)
    guards.entry(function.__globals__, name, f"the global `{name}`")
    if name in function.__globals__:
        return resolved(function.__globals__[name], frame.bindings)
    if hasattr(builtins, name):
        return getattr(builtins, name)
    hint = f"did you mean `tl.{name}`?" if name in tl.__all__ else htp.did_you_mean(name, frame.inner.visible_names())
    raise error("tile.unknown-name", f"`{name}` is not defined", hint or "define it, or import it")


def resolved(value: Any, bindings: Mapping[str, Any]) -> Any:
    """A value from outside, with the dims and dtype variables in it bound."""
    if isinstance(value, Expr | DTypeVar):
        for name in sorted(value.names) if isinstance(value, Expr) else [value.name]:
            if name not in bindings:
                kind = "dim" if isinstance(value, Expr) else "dtype variable"
                hint = f"use it in a parameter's annotation, or fix it with `specialize({name}=...)`"
                raise error("tile.unbound", f"nothing binds the {kind} `{name}` in this kernel", hint)
        if isinstance(value, DTypeVar):
            return bindings[value.name]
        return bindings[value.name] if value.name else weak_int(bound_size(value, bindings))
    return type(value)(resolved(each, bindings) for each in value) if _is_symbolic(value) else value


def _is_symbolic(value: Any) -> bool:
    return any(map(_is_symbolic, value)) if type(value) in (tuple, list) else isinstance(value, Expr | DTypeVar)


def bound_size(size: symbolic.Index, bindings: Mapping[str, Any]) -> symbolic.Index:
    return symbolic.substitute(
        size, {name: integers.index_of(bindings[name], "a dim") for name in symbolic.names(size)}
    )
