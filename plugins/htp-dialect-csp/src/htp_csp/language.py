"""`channel`, `channels` and `select`, which mean the same in compiled code and in Python."""

from __future__ import annotations

from typing import Any

import htp
from htp_csp.items import item_of
from htp_tile.language.primitives import active_tracer, mark_primitive

_MOST_CAPACITY = 1 << 24
MOST_CHANNELS = 1 << 14


def _count(value: Any, what: str, most: int) -> int:
    if active_tracer.get(None):
        from htp_tile.frontend.integers import constant_int

        value = constant_int(value, what)
    if isinstance(value, bool) or not hasattr(value, "__index__") or not 0 <= value <= most:
        raise htp.Error("csp.bad-usage", f"{what} can't be {value!r}", hint=f"use an int from 0 to {most}")
    return int(value)


def _one(written: Any, capacity: Any, member: tuple[int, int] | None = None) -> Any:
    item, capacity = item_of(written), _count(capacity, "a capacity", _MOST_CAPACITY)
    if active_tracer.get(None):
        from htp_csp.capture.drafts import new_channel

        return new_channel(item, capacity, member)
    from htp_csp.hosting.ports import Port

    return Port(item, capacity)


@mark_primitive
def channel(type: Any, capacity: int = 1) -> Any:
    """A queue of up to `capacity` items from one process to another. With 0, each put waits for its get.

    Outside a pipeline, it gives a channel to pass to `start`, whose other end the caller keeps.
    """
    return _one(type, capacity)


@mark_primitive
def channels(type: Any, count: int, capacity: int = 1) -> Any:
    """A tuple of `count` channels."""
    count = _count(count, "a number of channels", MOST_CHANNELS)
    made = [_one(type, capacity, (at, count)) for at in range(count)]
    if not active_tracer.get(None):
        return tuple(made)
    from htp_csp.capture.ends import Several

    return Several(*made)


@mark_primitive
def select(*ends: Any, block: bool = True) -> Any:
    """The index of the first end that is ready: a `get` from it has an item, or a `put` into it has room.

    It is -1 once all of them are closed and empty; with `block=False`, also while none is ready.
    """
    if active_tracer.get(None):
        from htp_csp.capture.ends import select_among

        return select_among(ends, block)
    from htp_csp.hosting.ends import select_on_host

    return select_on_host(ends, block)
