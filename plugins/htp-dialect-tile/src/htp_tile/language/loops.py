"""Loops."""

from __future__ import annotations

from typing import Any

from htp_tile.language.primitives import frontend, primitive


@primitive
def parallel(*stops: Any, size: Any = None) -> Any:
    """Independent iterations over spans that cover `range(stop)`, for each stop. `size` is one size, or one for
    each range; `None` leaves it open, and the kernel must be right for every choice.
    """
    return frontend.iteration.parallel(stops, size)


@primitive
def each(*stops: Any) -> Any:
    """Independent iterations over the ints of `range(stop)`, for each stop."""
    return frontend.iteration.each(stops)


@primitive
def tiles(start: Any, stop: Any = None, size: Any = None, reverse: bool = False) -> Any:
    """Spans that cover `range(start, stop)`, or `range(start)`, in order. Only the last is shorter than `size`."""
    return frontend.iteration.tiles(start, stop, size, frontend.reductions.flag(reverse, "reverse"))
