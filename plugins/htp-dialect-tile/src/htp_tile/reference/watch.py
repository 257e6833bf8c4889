"""Finds races, and reads of memory that was never written.

Each tensor that may be written is `Watched`: beside its data goes a tensor of element numbers, through the same views.
Iterations run one after another, and each access is stamped with the time. An earlier access is concurrent with the
present if it was made in an earlier iteration of a parallel loop that is still running.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

import htp
from htp_tile.normal.statements import Op
from htp_tile.normal.values import is_tensor, leaves
from htp_tile.portable import memory
from htp_tile.reference import loops
from htp_tile.sources import restored

_WRITE, _READ, _ATOMIC = "writes", "reads", "atomically updates"
CONFLICTS = {_WRITE: (_WRITE, _READ, _ATOMIC), _READ: (_WRITE, _ATOMIC), _ATOMIC: (_WRITE, _READ)}
_TICK = 1 << 20  # the low bits of a stamp number the statement


class Clock:
    """The time within one call, and for each running parallel loop, when it and its present iteration began."""

    def __init__(self) -> None:
        self.now = _TICK
        self.loops: list[list[int]] = []
        self.statements: dict[Op, int] = {}

    def stamp(self, op: Op) -> int:
        return self.now + self.statements.setdefault(op, len(self.statements))

    def concurrent(self, stamps: Any) -> Any:
        """Which of these stamps are concurrent with the present; None if it is plain that none is."""
        if not np.count_nonzero(stamps) or stamps.max() < self.loops[0][0]:
            return None
        found = np.zeros(stamps.shape, bool)
        for began, iteration_began in self.loops:
            found |= (began <= stamps) & (stamps < iteration_began)
        return found


clock: ContextVar[Clock] = ContextVar("clock")
watchers: ContextVar[tuple[Callable[[Any, str, Any, Op], None], ...]] = ContextVar("watchers", default=())
"""Plugins' own checks, which are told of each access in this context: its root, kind, elements and statement."""


def parallel(*axes: range | loops.Spans) -> Iterator[tuple[Any, ...]]:
    time = clock.get()
    running = [time.now + _TICK, 0]
    time.loops.append(running)
    for point in loops.grid(*axes):
        running[1] = time.now = time.now + _TICK
        yield point
    time.loops.pop()


class _Root:
    """What has happened to each element of one parameter or allocation."""

    def __init__(self, name: str, shape: tuple[int, ...], size: int, made_by: Op | None) -> None:
        self.name, self.shape, self.size, self.made_by = name, shape, size, made_by
        self.written = np.zeros(size, bool) if made_by else None
        self.stamps: dict[str, Any] = {}

    is_unwatched = False  # by the `watchers`, since code that they can't see uses it
    guard: Callable[[bool, Any, Op], None] | None = None
    """A plugin's own check, which is told of each access: whether it writes, its elements, and its statement."""

    def touch(self, kind: str, ids: Any, op: Op) -> None:
        if self.guard:
            self.guard(kind is not _READ, ids, op)
        for watcher in () if self.is_unwatched else watchers.get():
            watcher(self, kind, ids, op)
        time = clock.get()
        if time.loops:
            self._record(kind, ids, op, time)
        if self.written is None:
            return
        if kind is _WRITE or op.attrs.get("kind") == "xchg":
            self.written[ids] = True
        else:
            self.require_written(ids, "read")

    def _record(self, kind: str, ids: Any, op: Op, time: Clock) -> None:
        for other in CONFLICTS[kind]:
            if other in self.stamps:
                stamps = self.stamps[other][ids]
                racing = time.concurrent(stamps)
                if racing is not None and racing.any():
                    earlier = list(time.statements)[stamps[racing][0] % _TICK]
                    raise self._race(ids[racing][0], kind, other, earlier)
        if kind not in self.stamps:
            self.stamps[kind] = np.zeros(self.size, np.int64)
        # Of two concurrent reads the earlier is kept: whatever races with the later one races with it too.
        kept = None if kind is _WRITE else time.concurrent(self.stamps[kind][ids])
        self.stamps[kind][ids if kept is None else ids[~kept]] = time.stamp(op)

    def require_written(self, ids: Any, verb: str) -> None:
        if self.written is not None and not (written := self.written[ids]).all():
            made = restored(self.made_by.where if self.made_by else None)
            raise htp.Error(
                "run.uninitialised",
                f"{self.element(ids[~written][0])} is {verb}, but was never written",
                where=made if verb == "returned" else None,
                notes=[] if verb == "returned" else [("the tensor is made here", made)],
                hint="write every element first, or give `tl.empty` a `fill=`",
            )

    def element(self, number: int) -> str:
        return f"`{self.name}[{', '.join(map(str, np.unravel_index(number, self.shape))) or '()'}]`"

    def _race(self, number: int, kind: str, other: str, earlier: Op) -> htp.Error:
        return htp.Error(
            "run.race",
            f"one parallel iteration {kind} {self.element(number)}, and another {other} it",
            notes=[(f"the other iteration {other} it here", restored(earlier.where))],
            hint="give each iteration its own elements, make both accesses atomic, or use a sequential loop",
        )


class Watched:
    """A view of a tensor that may be written."""

    __slots__ = ("data", "ids", "root")

    def __init__(self, data: Any, ids: Any, root: _Root) -> None:
        self.data, self.ids, self.root = data, ids, root


def watch(data: Any, name: str, made_by: Op | None = None) -> Watched:
    """Start watching a parameter, or with `made_by` a new tensor that has no values yet."""
    return Watched(data, np.arange(data.size).reshape(data.shape), _Root(name, data.shape, data.size, made_by))


def plain(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(plain, value))
    return value.data if type(value) is Watched else value


def accessed(value: Any, op: Op, writes: bool) -> None:
    """For a reference that `watches`: the statement reads or writes all of this tensor now."""
    if type(value) is Watched:
        value.root.touch(_WRITE if writes else _READ, value.ids.ravel(), op)


def returned(value: Any) -> Any:
    if type(value) is Watched:
        value.root.require_written(value.ids.ravel(), "returned")
    return plain(value)


def checked_reference(op: Op) -> Callable[..., Any]:
    """The statement's reference, made to take `Watched` tensors and to report what it does to them."""
    reference = op.intrinsic.reference
    if op.intrinsic.watches:
        return lambda *args, **attrs: reference(op, *args, **attrs)
    if op.name == "op.empty":
        return lambda *args, **attrs: watch(reference(*args, **attrs), op.result.name, op)
    has_tensor = any(is_tensor(leaf) for leaf in leaves(op.args))
    if not has_tensor or op.name in ("op.set", "op.call", "op.scan", "op.fold"):
        return reference
    if op.name not in _CHECKS:
        return lambda *args, **attrs: _opaque(op, args, attrs)
    check = _CHECKS[op.name]

    def checked(x: Any, *args: Any, **attrs: Any) -> Any:
        return check(op, x, *args, **attrs) if type(x) is Watched else reference(x, *args, **attrs)

    return checked


def _view(op: Op, x: Watched, *args: Any, **attrs: Any) -> Watched:
    view = op.intrinsic.reference
    return Watched(view(x.data, *args, **attrs), view(x.ids, *args, **attrs), x.root)


def _reshaped(op: Op, x: Watched, *args: Any, **attrs: Any) -> Watched:
    data = op.intrinsic.reference(x.data, *args, **attrs)
    return Watched(data, x.ids.reshape(data.shape), x.root)  # the numbers may be copied where the data can't be


def _whole(kind: str) -> Callable[..., Any]:
    def access(op: Op, x: Watched, *args: Any) -> Any:
        x.root.touch(kind, x.ids.ravel(), op)
        return op.intrinsic.reference(x.data, *args)

    return access


def _panels(op: Op, x: Watched, start: int, size: int, *rows: int, **attrs: Any) -> Any:
    x.root.touch(_READ, op.intrinsic.reference(x.ids, start, size).ravel(), op)
    return op.intrinsic.reference(x.data, start, size, *rows, **attrs)


def _points(kind: str) -> Callable[..., Any]:
    def access(op: Op, x: Watched, index: Any, mask: Any, *values: Any, **attrs: Any) -> Any:
        ids = np.ravel(memory.gather(x.ids, index, mask, -1))
        x.root.touch(kind, ids[ids >= 0], op)
        return op.intrinsic.reference(x.data, index, mask, *values, **attrs)

    return access


def _opaque(op: Op, args: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    """Another set's intrinsic may write any part of a tensor, then or through a pointer, without our seeing it."""
    effects = op.intrinsic.effects
    for leaf in leaves(tuple(args[at] for at in (*effects.writes, *effects.aliases) if at < len(args))):
        if type(leaf) is Watched:
            leaf.root.written = None
    return op.intrinsic.reference(*plain(args), **attrs)


_CHECKS: dict[str, Callable[..., Any]] = {
    "op.slice": _view,
    "op.transpose": _view,
    "op.merge_axes": _reshaped,
    "op.split_axis": _reshaped,
    "op.with_strides": _reshaped,
    "op.load_panels": _panels,
    "op.load": _whole(_READ),
    "op.store": _whole(_WRITE),
    "op.gather": _points(_READ),
    "op.scatter": _points(_WRITE),
    "op.atomic": _points(_ATOMIC),
}
