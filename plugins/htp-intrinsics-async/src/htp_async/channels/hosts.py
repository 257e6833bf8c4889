"""What a target needs from whoever runs the Python side of a call's networks."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from htp_async.channels.ends import Station


class Hosts(Protocol):
    failure: BaseException | None

    def away(self, station: Station, process: int, rank: int) -> None:
        """This hosted process is another rank's, and will not begin here."""

    def begin(self, station: Station, process: int, number: int, values: Sequence[Any]) -> None:
        """Start host function `number` as this process, and return at once. If it fails, stop the station."""


current: ContextVar[Hosts | None] = ContextVar("hosts", default=None)
STOPPED = {"code": "csp.stopped", "message": "the pipeline was stopped", "hint": "start it again"}
