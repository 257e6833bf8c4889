"""Translates barriers, and the instructions that the threads of a warp run together."""

from __future__ import annotations

from typing import Any

from . import barriers, warps
from .faults import unsupported
from .writer import Opcode, Writer, handles


@handles("bar", "barrier")
def _barrier(w: Writer, op: Opcode, *operands: Any) -> None:
    op.take("cta", "aligned")
    mode = op.take("sync", "arrive", "red")
    if op.take("warp"):
        w.gather(32)
        return w.effect(warps.synchronise, w.read(operands[0], "u32"))
    if op.take("popc", "and", "or"):
        w.effect(barriers.cast_votes, w.read(operands[-1], "pred"))
        operands = operands[1:-1]
    expected = w.read(operands[1], "u32") if len(operands) > 1 else "u32.type(b.width)"
    w.ending = f"b.barrier(s, {w.read(operands[0], 'u32')}, {expected}, {mode!r}, {{here}}, {{next}})"


@handles("reduced")
def _barrier_result(w: Writer, op: Opcode, result: Any) -> None:
    """The second half of `bar.red`, which runs once the barrier has let the thread through."""
    op.take("aligned")
    w.mnemonics.pop()
    tests = {"popc": "", "or": " != 0", "and": " == b.barriers.voters"}
    w.write(result, op.type, "b.barriers.ayes" + tests[op.take(*tests)])


def collective(w: Writer, op: Opcode, threads: int = 32) -> None:
    if not op.take("sync"):
        raise unsupported(f"`{op.base}` without .sync")
    op.take("aligned")
    w.gather(threads)


def _pair(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result, None)


@handles("shfl")
def _shuffle(w: Writer, op: Opcode, result: Any, value: Any, lane: Any, bounds: Any, members: Any) -> None:
    collective(w, op)
    values = [w.read(each, "u32") for each in (value, lane, bounds, members)]
    mode = repr(op.take("up", "down", "bfly", "idx"))
    w.effect(warps.shuffle, mode, *values, results=_pair(result), type=["u32", "pred"])


@handles("vote")
def _vote(w: Writer, op: Opcode, result: Any, predicate: Any, members: Any) -> None:
    collective(w, op)
    mode = repr(op.take("all", "any", "uni", "ballot"))
    w.effect(warps.vote, mode, w.read(predicate, "pred"), w.read(members, "u32"), results=result, type=op.type)


@handles("activemask")
def _active_mask(w: Writer, op: Opcode, result: Any) -> None:
    w.effect(warps.active_mask, results=result)


@handles("elect")
def _elect(w: Writer, op: Opcode, result: Any, members: Any) -> None:
    collective(w, op)
    w.effect(warps.elect, w.read(members, "u32"), results=result, type=["u32", "pred"])


@handles("redux")
def _reduce(w: Writer, op: Opcode, result: Any, value: Any, members: Any) -> None:
    collective(w, op)
    operation = repr(op.take("add", "min", "max", "and", "or", "xor"))
    w.effect(warps.reduce, operation, w.read(value, op.type), w.read(members, "u32"), results=result, type=op.type)


@handles("match")
def _match(w: Writer, op: Opcode, result: Any, value: Any, members: Any) -> None:
    collective(w, op)
    arguments = repr(op.take("any", "all")), w.read(value, op.type), w.read(members, "u32")
    w.effect(warps.match, *arguments, results=_pair(result), type=["u32", "pred"])
