"""The types of parameters that only processes and pipelines have."""

from __future__ import annotations

import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import htp
from htp_csp.items import Item, item_of
from htp_tile.annotations import Const, Foreign, Shaped, Tensor, Tile, unaliased
from htp_tile.dtypes import DType

Event = ()
"""The type of an item that carries nothing: `done.put()` signals it, and `done.get()` waits for it."""


class _Affine:
    def __repr__(self) -> str:
        return "affine"


affine = _Affine()
"""`In[type, affine]` is an end that may leave items. Once it ends, puts are discarded."""


def _passing() -> Any:
    """Running a package needs no front end."""
    return import_module("htp_csp.capture.passing")


@dataclass(frozen=True, repr=False)
class EndType(Foreign):
    """A subscript only records what is written; mistakes wait for the compile, which knows the line."""

    writes: ClassVar[bool]
    written: Any
    is_affine: bool = False
    is_many: bool = False

    def __class_getitem__(cls, items: Any) -> Any:
        if not isinstance(items, tuple) or not any(each is affine for each in items):
            return cls(items)
        kept = tuple(each for each in items if each is not affine)
        return cls(kept[0] if len(kept) == 1 else kept, is_affine=True)

    @property
    def item(self) -> Item | None:
        """None if it takes a channel of any type."""
        if self.is_affine and self.writes:
            raise htp.Error("csp.bad-usage", "only a reader's end can be affine", hint="write `csp.Out[type]`")
        return None if self.written is Any else item_of(self.written)

    def __repr__(self) -> str:
        one = f"{type(self).__name__}[{self.item or 'Any'}{', affine' * self.is_affine}]"
        return f"list[{one}]" if self.is_many else one

    def on_entry(self, name: str, bindings: Mapping[str, Any]) -> Any:
        return _passing().port(self, name, bindings)

    def bind(self, value: Any, bindings: dict[str, Any], subject: str) -> None:
        _passing().bind(self, value, bindings, subject)

    def fitted(self, value: Any, bindings: Mapping[str, Any], subject: str) -> Any:
        return _passing().passed(self, value, bindings, subject)


class In(EndType):
    """`In[type]`: the end of a channel that a process gets from. `list[In[type]]` is several."""

    writes = False


class Out(EndType):
    """`Out[type]`: the end of a channel that a process puts into."""

    writes = True


class PythonObject(Foreign):
    """Whatever only a host process can use."""

    def on_entry(self, name: str, bindings: Mapping[str, Any]) -> Any:
        return _passing().Argument(name)


def with_lists_of_ends(written: Any) -> Any:
    if any(written is each for each in (In, Out)):
        raise htp.Error("csp.bad-usage", f"`{written.__name__}` needs the type of its items", hint="write `In[type]`")
    first = unaliased(next(iter(typing.get_args(written)), None))
    if typing.get_origin(written) in (list, tuple, Sequence) and isinstance(first, EndType):
        return type(first)(first.written, first.is_affine, is_many=True)
    return written


def with_objects(written: Any) -> Any:
    """What no kernel knows is a Python object, but for what looks like a slip."""
    written = with_lists_of_ends(written)
    is_known = any(written is each for each in (int, float, bool, Tensor, Tile, Const))
    return written if is_known or isinstance(written, Shaped | Const | DType | Foreign) else PythonObject()


def only_ends(written: Any) -> Any:
    written = with_lists_of_ends(written)
    return written if isinstance(written, EndType) else PythonObject()
