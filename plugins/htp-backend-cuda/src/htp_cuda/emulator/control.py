"""Translates control flow, and the hints that change no result."""

from __future__ import annotations

from typing import Any

from .effects import space_of
from .faults import Fault, bad_ptx
from .names import Literal
from .writer import Opcode, Writer, handles


@handles("bra")
def _branch(w: Writer, op: Opcode, target: Any) -> None:
    op.take("uni")
    w.targets = (target,)
    w.ending = f"b.branch(s, {w.guard}, {{0}}, {{next}})" if w.guard else "{0}"


@handles("brx")
def _branch_by_index(w: Writer, op: Opcode, index: Any, table: Any) -> None:
    op.take("idx", "uni")
    w.targets = table.targets
    targets = "".join(f"{{{position}}}, " for position in range(len(w.targets)))
    w.ending = f"b.branch_by_index(s, {w.read(index, 'u32')}, ({targets}))"


@handles("ret", "exit")
def _exit(w: Writer, op: Opcode) -> None:
    op.take("uni")
    w.ending = "b.exit(s)"


def _trapped(block: Any, on: Any) -> None:
    raise Fault("simulate.trap", "the kernel ran a trap instruction", on.first)


@handles("trap")
def _trap(w: Writer, op: Opcode) -> None:
    w.effect(_trapped)


@handles("nanosleep", "prefetch", "prefetchu", "griddepcontrol")
def _hint(w: Writer, op: Opcode, *operands: Any) -> None:
    """These change only timing."""
    space_of(op)
    op.take("L1", "L2", "tensormap", "wait", "launch_dependents")


@handles("createpolicy")
def _cache_policy(w: Writer, op: Opcode, result: Any, *operands: Any) -> None:
    space_of(op)
    op.take("fractional")
    w.write(result, "u64", w.constant(0, "u64"))


@handles("setmaxnreg")
def _set_registers(w: Writer, op: Opcode, count: Literal) -> None:
    op.take("inc", "dec", "sync", "aligned")
    if not 24 <= count.value <= 256 or count.value % 8:
        raise bad_ptx("a register count is a multiple of 8 from 24 to 256")
