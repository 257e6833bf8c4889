"""The form that a variable takes where paths meet: what stays known, and what goes through `op.variable`."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

import htp
from htp_tile.dtypes import DType, bool_, f64, i64
from htp_tile.frontend.promotion import dtype_of, meet_weakly
from htp_tile.frontend.tracer import current
from htp_tile.frontend.values import RunTime, Shaped, Span, Tensor, Text, Tile, describe, spell_size, weak_int
from htp_tile.normal.values import Operand
from htp_tile.symbolic import Index


@dataclass(frozen=True, eq=False)
class Unusable:
    """In a variable, a value that is an error to read. With no `code`, the error is already recorded."""

    code: str = ""
    problem: str = ""  # completes a sentence that begins with the variable's name
    hint: str = ""
    note: tuple[str, htp.Location | None] | None = None


POISON = Unusable()
UNBOUND = Unusable("tile.unbound-name", "is read before it is assigned", "assign it first")


@dataclass(frozen=True, eq=False)
class MaybeBound:
    """A value that exists if `bound` holds. Reading a `strict` one is a compile error; another gets a check."""

    value: Any
    bound: Operand
    strict: bool


@dataclass(frozen=True, eq=False)
class Fixed:
    """The same on every path."""

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and _is_same(self.value, other.value)


@dataclass(frozen=True)
class Held:
    """A scalar or tile, or with `roots` a tensor. An extent of None varies. `merged` is as for a `Tile`."""

    dtype: DType
    weak: bool = False
    extents: tuple[Index | None, ...] = ()
    unit: tuple[bool, ...] = ()
    roots: frozenset[str] | None = None
    merged: bool = False


@dataclass(frozen=True)
class Parts:
    """A tuple, list, dict, dataclass, slice or span."""

    kind: type
    keys: tuple[Any, ...]
    forms: tuple[Form, ...]

    def assemble(self, parts: list[Any]) -> Any:
        if self.kind in (tuple, list):
            return self.kind(parts)
        if self.kind is dict:
            return dict(zip(self.keys, parts, strict=True))
        if issubclass(self.kind, tuple | slice):
            return self.kind(*parts)
        made: Any = object.__new__(self.kind)
        for key, part in zip(self.keys, parts, strict=True):
            object.__setattr__(made, key, part)
        return made


@dataclass(frozen=True)
class Maybe:
    form: Form
    strict: bool


Form: TypeAlias = Fixed | Held | Parts | Maybe | Unusable


def parts_of(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, tuple | list):
        return dict(enumerate(value))
    if type(value) is dict:
        return value
    if isinstance(value, Span):
        return {"start": weak_int(value.first), "size": weak_int(value.length)}
    if isinstance(value, slice):
        return {"start": value.start, "stop": value.stop, "step": value.step}
    if dataclasses.is_dataclass(value) and not isinstance(value, type | RunTime | DType | Text):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
    return None


def _is_same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if isinstance(a, Tile) and isinstance(b, Tile):
        return (repr(a.operand), a.unit, a.weak) == (repr(b.operand), b.unit, b.weak)
    return type(a) is type(b) and isinstance(a, int | float | str | range | np.generic) and repr(a) == repr(b)


def _existed(value: Any, moment: int) -> bool:
    if isinstance(value, Shaped):
        return current().existed(value.operand, moment)
    parts = parts_of(value)
    if parts is not None:
        return all(_existed(part, moment) for part in parts.values())
    return not isinstance(value, Text) and getattr(value, "born", -1) <= moment


def form_of(value: Any, moment: int, changing: bool = False) -> Form:
    """The form of one value, as seen from where the variables were declared, at `moment`."""
    if isinstance(value, Unusable):
        return value
    if isinstance(value, MaybeBound):
        return Maybe(form_of(value.value, moment, changing), value.strict)
    if not changing and _existed(value, moment):
        return Fixed(value)
    tracer = current()
    if isinstance(value, Shaped):
        extents = tuple(n if tracer.existed(n, moment) else None for n in value.extents)
        roots = value.roots if isinstance(value, Tensor) else None
        weak, merged = (value.weak, value.merged) if isinstance(value, Tile) else (False, False)
        return Held(value.dtype, weak, extents, value.unit, roots, merged)
    if isinstance(value, np.generic) and not isinstance(value, np.character):
        return Held(dtype_of(value.dtype))
    if isinstance(value, int | float):
        return Held(bool_ if isinstance(value, bool) else i64 if isinstance(value, int) else f64, weak=True)
    parts = parts_of(value)
    if parts is not None:
        forms = tuple(form_of(part, moment, changing and isinstance(part, RunTime)) for part in parts.values())
        return Parts(type(value), tuple(parts), forms)
    if _existed(value, moment):
        return Fixed(value)
    return _conflict(f"holds {describe(value)}, which can't leave the branch or loop that made it")


def _conflict(problem: str, hint: str = "give it one kind of value on every path, or use two names") -> Unusable:
    return Unusable("tile.incompatible-paths", problem, hint, ("the paths meet here", current().builder.where))


def _spelled(form: Form) -> str:
    if isinstance(form, Held):
        if not form.extents and form.roots is None:
            return "a scalar"
        sizes = ", ".join([str(form.dtype), *map(spell_size, form.extents)])
        return f"a {'Tile' if form.roots is None else 'Tensor'}[{sizes}]"
    if isinstance(form, Parts):
        return "a span" if form.kind is Span else f"a {form.kind.__name__} of {len(form.forms)}"
    return describe(form.value) if isinstance(form, Fixed) else "nothing"


def join(a: Form, b: Form, moment: int, strict: bool) -> Form:
    """The form that holds both. Where one is unbound, the result is `strict` or not."""
    if a is POISON or b is POISON:
        other = b if a is POISON else a
        return POISON if other is UNBOUND else other
    if a is b or a == b:
        return a
    if broken := next((each for each in (a, b) if isinstance(each, Unusable) and each is not UNBOUND), None):
        return broken
    if any(each is UNBOUND or isinstance(each, Maybe) for each in (a, b)):
        inner = [each.form if isinstance(each, Maybe) else each for each in (a, b) if each is not UNBOUND]
        joined = join(inner[0], inner[-1], moment, strict)
        is_strict = strict and any(each is UNBOUND or (isinstance(each, Maybe) and each.strict) for each in (a, b))
        return joined if isinstance(joined, Unusable) else Maybe(joined, is_strict)
    a, b = (form_of(each.value, moment, changing=True) if isinstance(each, Fixed) else each for each in (a, b))
    if isinstance(a, Parts) and isinstance(b, Parts) and (a.kind, a.keys) == (b.kind, b.keys):
        forms = tuple(join(x, y, moment, strict) for x, y in zip(a.forms, b.forms, strict=True))
        return next((each for each in forms if isinstance(each, Unusable)), replace(a, forms=forms))
    if isinstance(a, Held) and isinstance(b, Held) and len(a.extents) == len(b.extents):
        return _join_held(a, b)
    problem = f"is {_spelled(a)} on one path and {_spelled(b)} on another"
    if isinstance(a, Held) and isinstance(b, Held):
        return _conflict(problem, "give it one rank on every path: start an accumulator with `tl.zeros(shape, dtype)`")
    return _conflict(problem)


def _join_held(a: Held, b: Held) -> Form:
    extents = tuple(x if x == y else None for x, y in zip(a.extents, b.extents, strict=True))
    unit = tuple(x and y for x, y in zip(a.unit, b.unit, strict=True))
    if a.roots is not None and b.roots is not None and a.dtype is b.dtype:
        return Held(a.dtype, False, extents, unit, a.roots | b.roots)
    roots = (a.roots or frozenset()) | (b.roots or frozenset())
    if roots & current().written:  # only a tensor that never changes is as good as a copy of it
        problem = f"is {_spelled(a)} on one path and {_spelled(b)} on another"
        return _conflict(problem, "load the tensor, as in `x[:]`, or give both paths tensors of one element type")
    merged = bool(roots) or a.merged or b.merged
    try:
        return Held(*meet_weakly((a.dtype, a.weak), (b.dtype, b.weak)), extents, unit, merged=merged)
    except htp.Error as refusal:
        return _conflict(f"is {a.dtype} on one path and {b.dtype} on another", refusal.hint)
