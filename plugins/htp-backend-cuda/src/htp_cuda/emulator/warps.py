"""Instructions by which the lanes of a warp exchange values."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from .faults import Fault
from .lanes import Array, Lanes, Value

if TYPE_CHECKING:
    from .block import Block

_LANE = np.arange(32, dtype=np.uint32)
_REDUCTIONS: dict[str, Any] = {"add": np.add, "min": np.minimum, "max": np.maximum}
_REDUCTIONS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def _ballot(mask: Array) -> Array:
    """For each thread, a bit for each lane of its warp."""
    return np.packbits(mask, bitorder="little").view(np.uint32).repeat(32)


def _require_members(b: Block, on: Lanes, members: Value) -> None:
    if on.whole_warps and not members.ndim and members == 0xFFFFFFFF:
        return
    outside = on.mask & (members >> np.resize(_LANE, on.width) & 1 == 0)
    if outside.any():
        raise Fault("simulate.deadlock", "the thread is not in the member mask that it gives", outside.argmax())
    absent = on.pick(members & ~_ballot(on.mask | b.exited))
    if absent.any():
        at = absent.argmax()
        message = f"waits for the lanes {absent[at]:#010x} of its warp, which never reach this instruction"
        raise Fault("simulate.deadlock", message, int(on.threads[at]))


def require_whole(on: Lanes, warpgroups: bool = False) -> None:
    if not (on.whole_warpgroups if warpgroups else on.whole_warps):
        unit = "warpgroup" if warpgroups else "warp"
        raise Fault("simulate.deadlock", f"waits for the rest of its {unit}, which never reaches this instruction")


def synchronise(b: Block, on: Lanes, members: Value) -> None:
    _require_members(b, on, members)
    if b.checks:
        b.clocks.synchronise_warps(on)


def _sources(width: int, mode: str, operand: Any, bounds: Any) -> tuple[Array, Array]:
    threads = np.arange(width)
    lane, operand, segment = threads & 31, operand & 31, bounds >> 8 & 31
    limit = lane & segment | bounds & 31 & ~segment
    source = {
        "up": lane - operand,
        "down": lane + operand,
        "bfly": lane ^ operand,
        "idx": lane & segment | operand & ~segment,
    }[mode]
    valid = source >= limit if mode == "up" else source <= limit
    return threads - lane + np.where(valid, source, lane), valid


_fixed_sources = lru_cache(maxsize=1024)(_sources)


def shuffle(b: Block, on: Lanes, mode: str, value: Value, operand: Value, bounds: Value, members: Value) -> Any:
    _require_members(b, on, members)
    if operand.ndim or bounds.ndim:
        sources, valid = _sources(on.width, mode, operand.astype(np.int64), bounds.astype(np.int64))
    else:
        sources, valid = _fixed_sources(on.width, mode, int(operand), int(bounds))
    result = value.take(sources) if value.ndim else value
    if not on.whole_warps:  # what a lane that takes no part gives is undefined
        result = np.where(on.mask[sources], result, np.uint32(0xFFFFFFFF))
    return result, valid


def vote(b: Block, on: Lanes, mode: str, predicate: Value, members: Value) -> tuple[Array]:
    _require_members(b, on, members)
    ayes, voters = _ballot(on.mask & predicate) & members, _ballot(on.mask) & members
    return ({"ballot": ayes, "any": ayes != 0, "all": ayes == voters, "uni": (ayes == 0) | (ayes == voters)}[mode],)


def active_mask(b: Block, on: Lanes) -> tuple[Array]:
    return (_ballot(on.mask),)


def elect(b: Block, on: Lanes, members: Value) -> tuple[Array, Array]:
    _require_members(b, on, members)
    present = _ballot(on.mask) & members
    leader = np.bitwise_count(~present & present - np.uint32(1)).astype(np.uint32)
    return leader, leader == np.arange(on.width) & 31


def _peers(b: Block, on: Lanes, value: Value, members: Value) -> tuple[Array, Array]:
    """For each thread, its warp's 32 values and which of them take part."""
    _require_members(b, on, members)
    values = np.broadcast_to(value, on.width).reshape(-1, 32).repeat(32, axis=0)
    return values, (_ballot(on.mask) & members)[:, None] >> _LANE & 1 != 0


def reduce(b: Block, on: Lanes, operation: str, value: Value, members: Value) -> tuple[Array]:
    values, present = _peers(b, on, value, members)
    limits = np.iinfo(value.dtype)
    neutral = {"min": limits.max, "max": limits.min, "and": limits.max}.get(operation, 0)
    return (_REDUCTIONS[operation].reduce(values, axis=1, dtype=value.dtype, where=present, initial=neutral),)


def match(b: Block, on: Lanes, mode: str, value: Value, members: Value) -> tuple[Array, Array]:
    values, present = _peers(b, on, value, members)
    same = present & (values == np.broadcast_to(value, on.width)[:, None])
    lanes, unanimous = np.packbits(same, bitorder="little").view(np.uint32), (same == present).all(axis=1)
    return lanes * unanimous if mode == "all" else lanes, unanimous
