"""What a target needs to run a network whose processes are placed on ranks.

Every rank runs the same code, and skips the processes that are marked as away. Whoever has the other ranks keeps the
words and slots of those processes up to date, so a channel has the same protocol wherever its ends are.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

import htp
from htp_async.channels.ends import Station
from htp_async.channels.networks import Network
from htp_tile.signature import Signature

OPENING, CLOSING = -1, -2  # in place of a process, in the requests before and after such a network


class Ranks(Protocol):
    """Neither method raises: it stops the station. `tensors` are those that the processes may write."""

    def open(self, station: Station, tensors: Sequence[Any]) -> None:
        """Before any process begins: mark those that are away, and begin to stand in for them."""

    def close(self, station: Station, tensors: Sequence[Any]) -> None:
        """After this rank's have ended: wait for the others, and bring in what they wrote."""


current: ContextVar[Ranks | None] = ContextVar("ranks", default=None)


def with_runners(
    package: htp.Package, signature: Signature, networks: Sequence[Network], call: Callable[..., Any]
) -> Callable[..., Any]:
    """`call` runs every process here, unless an extension of the kind `network-runner` sets `current` around it."""
    placed = [each for each in networks if each.is_placed]
    for runner in package.registry.extensions("network-runner") if placed else ():
        call = package.registry.load("network-runner", runner.name)(package, signature, placed, call)
    return call
