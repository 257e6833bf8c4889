"""Faults, which are raised with no place and given one by whoever knows the instruction."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import htp

if TYPE_CHECKING:
    from .syntax import Instruction

_WAYS_OUT = {
    "simulate.bad-ptx": "mend that line, or compile the program again",
    "simulate.unsupported": "run it on a GPU, or do without that feature",
}


class Fault(Exception):
    def __init__(self, code: str, message: str, thread: int | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.thread = None if thread is None else int(thread)

    def placed(self, instruction: Instruction | None, who: str = "") -> htp.Error:
        notes = [who] if who else []
        if instruction:
            notes.insert(0, f"PTX line {instruction.line}: {instruction.text[:200]}")
            if instruction.source:
                notes.insert(1, f"from {instruction.source}")
        return htp.Error(self.code, self.message, hint=_WAYS_OUT.get(self.code, ""), notes=notes)


UNREADABLE = (Fault, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError, struct.error)
"""What reading a malformed statement raises."""


def unreadable(cause: Exception, statement: Instruction) -> htp.Error:
    why = "it is nested too deeply" if isinstance(cause, RecursionError) else str(cause)[:200]
    return (cause if isinstance(cause, Fault) else bad_ptx(f"this statement is malformed: {why}")).placed(statement)


def bad_ptx(message: str) -> Fault:
    return Fault("simulate.bad-ptx", message)


def unsupported(what: str) -> Fault:
    return Fault("simulate.unsupported", f"the emulator does not implement {what}")
