"""What users write in a program's annotations. `htp_tile.declaration` reads and checks them."""

from __future__ import annotations

import keyword
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

import htp
from htp.diagnostics import describe
from htp_tile import symbolic
from htp_tile.dtypes import DType, as_dtype, find_dtype


def dims(*names: str) -> Any:
    """Sizes that each call binds afresh: `M, N = tl.dims("M N")`. One name gives one dim, not a tuple."""
    hint = 'write `M, N = tl.dims("M N")`'
    if not all(isinstance(text, str) for text in names):
        raise htp.Error("tile.bad-name", f"`dims` takes names in a string, not {names!r}", hint=hint)
    words = [_checked_name(word, "a dim", hint) for word in " ".join(names).replace(",", " ").split()]
    if not words:
        raise htp.Error("tile.bad-name", "`dims` was given no names", hint=hint)
    if repeated := [word for word in words if words.count(word) > 1]:
        raise htp.Error("tile.bad-name", f"the dim `{repeated[0]}` is named twice", hint="give each dim its own name")
    symbols = tuple(map(symbolic.symbol, words))
    return symbols if len(symbols) > 1 else symbols[0]


@dataclass(frozen=True, repr=False)
class DTypeVar:
    """An element type that a call's arguments bind. With no `choices`, it may be any."""

    name: str
    choices: tuple[DType, ...] = ()

    def accepts(self, dtype: DType) -> bool:
        return not self.choices or dtype in self.choices

    def __repr__(self) -> str:
        return self.name


def dtype_var(name: str, *choices: Any) -> DTypeVar:
    """An element type that the arguments bind: `T = tl.dtype_var("T", tl.f32, tl.bf16)`. With no choices, any."""
    name = _checked_name(name, "a dtype variable", 'write `T = tl.dtype_var("T", tl.f32, tl.bf16)`')
    return DTypeVar(name, tuple(dict.fromkeys(map(as_dtype, choices))))


def _checked_name(name: object, what: str, hint: str) -> str:
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise htp.Error("tile.bad-name", f"{name!r} can't name {what}: it is not a Python identifier", hint=hint)
    return unicodedata.normalize("NFKC", name)  # as Python does with the identifiers in source


class _Annotation:
    def __or__(self, other: object) -> NoReturn:
        hint = "give it one type; for an optional tensor, add a `tl.Const[bool]` that says whether to use it"
        raise htp.Error("tile.bad-annotation", f"`{self}` can't be part of a union", hint=hint)

    __ror__ = __or__


@dataclass(frozen=True, repr=False)
class Shaped(_Annotation):
    """A subscript only records what is written; mistakes wait for the compile, which knows the line."""

    dtype: Any
    shape: tuple[Any, ...] = ()

    def __class_getitem__(cls, items: Any) -> Any:
        dtype, *sizes = (items or (None,)) if isinstance(items, tuple) else (items,)
        return cls(find_dtype(dtype) or dtype, tuple(map(_size, sizes)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}[{', '.join(map(repr, (self.dtype, *self.shape)))}]"


class Tensor(Shaped):
    """`Tensor[dtype, *sizes]`: memory with any strides. A size is an int, a dim, or an expression of them."""


class Tile(Shaped):
    """`Tile[dtype, *bounds]`: an immutable value, which may be shorter than its bounds."""


@dataclass(frozen=True, repr=False)
class Const(_Annotation):
    """`Const[int]`, `Const[float]` or `Const[bool]`: a parameter that is known at compile time."""

    type: Any

    def __class_getitem__(cls, item: Any) -> Any:
        return cls(item)

    def __repr__(self) -> str:
        return f"Const[{getattr(self.type, '__name__', self.type)}]"


class Foreign(_Annotation):
    """Another dialect's type of parameter. No call passes its value to compiled code."""

    def on_entry(self, name: str, bindings: Mapping[str, Any]) -> Any:
        """What the parameter holds when Python calls the program."""
        raise NotImplementedError

    def bind(self, value: Any, bindings: dict[str, Any], subject: str) -> None:
        """When a call is inlined: add the dims and dtype variables that this argument tells."""

    def fitted(self, value: Any, bindings: Mapping[str, Any], subject: str) -> Any:
        """And then, what the parameter holds."""
        return value


def is_alias(written: Any) -> bool:
    return type(written).__name__ == "TypeAliasType"  # `typing` has that class only from Python 3.12


def unaliased(written: Any, where: htp.Location | None = None) -> Any:
    """What the name of a `type Name = ...` statement stands for. Anything else is given back."""
    seen = []
    while is_alias(written) and written not in seen:
        seen.append(written)
        try:
            written = written.__value__
        except Exception as cause:
            message = f"the type `{written.__name__}` fails: {describe(cause)}"
            raise htp.Error("tile.bad-annotation", message, where=where, hint="mend its `type` statement") from None
    return written


def _size(written: object) -> object:
    return int(written) if isinstance(written, np.integer) else written
