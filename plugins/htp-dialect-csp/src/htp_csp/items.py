"""The type of a channel's items."""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import htp
from htp_tile.annotations import DTypeVar, Tensor, Tile, unaliased
from htp_tile.declaration import SCALAR_DTYPES
from htp_tile.dtypes import DType

_KINDS = "an item is a `tl.Tile[dtype, *bounds]`, a dtype, `int`, `float`, `bool` or a tuple of them; or else `object`"


@dataclass(frozen=True)
class Field:
    """A `weak` one is a Python number."""

    dtype: Any
    bounds: tuple[Any, ...] = ()
    weak: bool = False

    def __repr__(self) -> str:
        if self.weak:
            return next(kind.__name__ for kind, dtype in SCALAR_DTYPES.items() if dtype is self.dtype)
        return f"Tile[{', '.join(map(str, (self.dtype, *self.bounds)))}]" if self.bounds else str(self.dtype)


@dataclass(frozen=True)
class Item:
    """`form` nests the numbers of the `fields` in lists, as the tuples do. It is None for a Python object."""

    fields: tuple[Field, ...]
    form: Any

    def matches(self, other: Item) -> bool:
        return self.form == other.form and all(
            (a.dtype, a.bounds) == (b.dtype, b.bounds) for a, b in zip(self.fields, other.fields, strict=True)
        )

    def __repr__(self) -> str:
        return "object" if self.form is None else repr(assembled(self.form, self.fields))


def item_of(written: Any) -> Item:
    fields: list[Field] = []

    def form_of(part: Any) -> Any:
        part = unaliased(part)
        if isinstance(part, tuple) or typing.get_origin(part) is tuple:
            return [form_of(each) for each in (part if isinstance(part, tuple) else typing.get_args(part))]
        if isinstance(part, Tile) and isinstance(part.dtype, DType | DTypeVar):
            fields.append(Field(part.dtype, part.shape))
        elif isinstance(part, DType | DTypeVar):
            fields.append(Field(part))
        elif any(part is each for each in SCALAR_DTYPES):
            fields.append(Field(SCALAR_DTYPES[part], weak=True))
        else:
            hint = (
                "a channel copies values: write `tl.Tile` with the same sizes" if isinstance(part, Tensor) else _KINDS
            )
            raise htp.Error("csp.bad-usage", f"a channel can't carry `{getattr(part, '__name__', part)}`", hint=hint)
        return len(fields) - 1

    if unaliased(written) is object:
        return Item((), None)
    form = form_of(written)
    return Item(tuple(fields), form)


def assembled(form: Any, values: Sequence[Any]) -> Any:
    return tuple(assembled(each, values) for each in form) if isinstance(form, list) else values[form or 0]


def taken_apart(form: Any, item: Any, wrong: Callable[[], Exception]) -> Iterator[Any]:
    if not isinstance(form, list):
        yield item
        return
    if not isinstance(item, tuple | list) or len(item) != len(form):
        raise wrong()
    for part, value in zip(form, item, strict=True):
        yield from taken_apart(part, value, wrong)
