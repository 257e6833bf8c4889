"""What a caller can ask of the simulations inside a `with` block, on its own thread."""

from __future__ import annotations

from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import fields

import htp
from htp_cuda.emulator import Counts
from htp_tile.hosting.settings import setting

_LANDINGS = {"late": ("late",), "early": ("early",), "both": ("early", "late")}
_totals: ContextVar[tuple[Counts, ...]] = ContextVar("totals", default=())
landings: ContextVar[tuple[str, ...]] = ContextVar("landings", default=("late",))


def counting() -> AbstractContextManager[Counts]:
    """Adds up the `instructions`, `sectors` and `bank_conflicts` of the launches that are simulated."""
    total = Counts()
    return setting(_totals, (*_totals.get(), total), total)


def landing(copies: str) -> AbstractContextManager[None]:
    """Has asynchronous copies land as "late" or as "early" as they may; with "both", the two runs must agree."""
    if copies not in _LANDINGS:
        raise htp.Error("cuda.bad-option", f"copies can't land {copies!r}", hint='pass "late", "early" or "both"')
    return setting(landings, _LANDINGS[copies], None)


def count(counts: Counts) -> None:
    for total in _totals.get():
        summed = total + counts
        for field in fields(Counts):
            setattr(total, field.name, getattr(summed, field.name))
