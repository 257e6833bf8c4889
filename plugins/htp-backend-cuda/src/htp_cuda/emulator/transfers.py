"""Translates asynchronous copies, and the mbarriers that track them."""

from __future__ import annotations

from typing import Any

from . import copies, mbarriers
from .effects import SPACES, shared_address, space_of
from .faults import bad_ptx, unsupported
from .names import Address, Register
from .writer import Opcode, Writer, handles


@handles("mbarrier")
def _mbarrier(w: Writer, op: Opcode, *operands: Any) -> None:
    action, position = op.rest.pop(0), 0 if isinstance(operands[0], Address) else 1
    address = shared_address(w, space_of(op, operands[position]), operands[position])
    op.take("acquire", "release", "relaxed")
    values = [w.read(each, "u32") for each in operands[position + 1 :]]
    one, zero = w.constant(1, "u32"), w.constant(0, "u32")
    if action == "init":
        w.effect(mbarriers.initialise, address, values[0])
    elif action == "inval":
        w.effect(mbarriers.invalidate, address)
    elif action in ("expect_tx", "complete_tx"):
        w.effect(mbarriers.expect, address, values[0], 1 if action == "expect_tx" else -1)
    elif action == "arrive":
        amounts = (one, values[0]) if op.take("expect_tx") else (values[0] if values else one, zero)
        w.effect(mbarriers.arrive, address, *amounts, results=(operands[0],), type="u64")
    elif action == "test_wait":
        op.take("parity")
        w.effect(mbarriers.test, address, values[0], w.instruction.line, results=operands[0], type="pred")
    elif action == "try_wait":
        op.take("parity")
        w.write(operands[0], "pred", w.constant(1, "pred"))
        w.ending = f"b.await_phase(s, {address}, {values[0]}, {{here}}, {{next}})"
    else:
        raise unsupported(f"`mbarrier.{action}`")
    w.give_way()


@handles("cp")
def _copy(w: Writer, op: Opcode, *operands: Any) -> None:
    if op.take("reduce") or not op.take("async"):
        raise unsupported(f"`{w.instruction.opcode}`")
    bulk = op.take("bulk")
    if op.take("commit_group"):
        w.effect(copies.commit_bulk if bulk else copies.commit)
    elif bulk and op.take("wait_group"):
        w.effect(copies.wait_bulk, operands[0].value, bool(op.take("read")))
    elif op.take("wait_group", "wait_all"):
        w.effect(copies.wait, operands[0].value if operands else -1)
    elif op.take("mbarrier"):
        op.take("arrive")
        w.effect(copies.arrive_when_copied, shared_address(w, space_of(op), operands[0]), bool(op.take("noinc")))
    elif bulk:
        _bulk_copy(w, op, *operands)
    else:
        target, source, size, *rest = operands[:-1] if "L2::cache_hint" in op.rest else operands
        if size.value not in ((16,) if "cg" in op.rest else (4, 8, 16)):
            raise bad_ptx(f"cp.async can't copy {size.value} bytes here")
        space_of(op)
        if rest and isinstance(rest[0], Register) and rest[0].type == "pred":
            length = f"~{w.read(rest[0], 'pred')} * {w.read(size, 'u32')}"
        else:
            length = w.read(rest[0] if rest else size, "u32")
        w.effect(copies.copy, w.address(target), w.address(source), size.value, length, w.instruction.line)


def _bulk_copy(w: Writer, op: Opcode, *operands: Any) -> None:
    tensor, rank = bool(op.take("tensor")), op.take("1d", "2d", "3d", "4d", "5d")
    op.take("tile")
    spaces = [word[:6] for word in op.rest if word in SPACES]
    space_of(op)
    if op.take("prefetch"):
        op.take("L2")
        return
    loads = spaces == ["shared", "global"]
    if not op.take("mbarrier::complete_tx::bytes" if loads else "bulk_group"):
        raise unsupported("this direction or completion of a bulk copy")
    shared, other = operands[:2] if loads else operands[1::-1]
    if tensor and len(other.coordinates) != int(rank[0]):
        raise bad_ptx(f"a {rank} copy has {len(other.coordinates)} coordinates")
    extent = w.read_all(other.coordinates if tensor else operands[2], "s32")
    mbarrier = w.address(operands[2 if tensor else 3]) if loads else None
    w.effect(copies.bulk, tensor, w.address(shared), w.address(other), extent, mbarrier)
    w.give_way()
