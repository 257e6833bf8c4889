"""Dicts and sets whose changes can be taken back, at a cost that does not grow with what they hold."""

from __future__ import annotations

from collections.abc import Callable, Iterable, MutableMapping, MutableSet
from functools import partial
from typing import Any

Undo = list[Callable[[], object]]


class _Dict(dict[Any, Any]):
    def __init__(self, items: dict[Any, Any], undo: Undo) -> None:
        super().__init__(items)
        self._undo = undo

    def __setitem__(self, key: Any, value: Any) -> None:
        is_old = key in self
        self._undo.append(partial(super().__setitem__, key, self[key]) if is_old else partial(super().pop, key))
        super().__setitem__(key, value)

    setdefault = MutableMapping.setdefault
    update = MutableMapping.update

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class _Set(set[Any]):
    def __init__(self, items: set[Any], undo: Undo) -> None:
        super().__init__(items)
        self._undo = undo

    def add(self, item: Any) -> None:
        if item not in self:
            self._undo.append(partial(super().discard, item))
            super().add(item)

    def discard(self, item: Any) -> None:
        if item in self:
            self._undo.append(partial(super().add, item))
            super().discard(item)

    def update(self, *others: Iterable[Any]) -> None:
        for other in others:
            self |= other  # type: ignore[arg-type]

    __ior__ = MutableSet.__ior__
    __isub__ = MutableSet.__isub__

    def __reduce__(self) -> tuple[Any, ...]:
        return set, (list(self),)


def undoable(container: Any, undo: Undo) -> Any:
    """A copy that notes in `undo` how to take back each item that is set, added or discarded."""
    return _Dict(container, undo) if isinstance(container, dict) else _Set(container, undo)


def record_changes(holder: object, undo: Undo) -> None:
    """Make each of an object's dicts and sets undoable."""
    for name, value in vars(holder).items():
        if isinstance(value, dict | set):
            setattr(holder, name, undoable(value, undo))


def stop_recording(holder: object) -> None:
    for name, value in vars(holder).items():
        if isinstance(value, _Dict | _Set):
            setattr(holder, name, value.copy())
