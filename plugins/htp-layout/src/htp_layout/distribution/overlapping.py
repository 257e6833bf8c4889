"""Orders a rank's program so that each collective starts early, and its result is first used late."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from heapq import heappop, heappush

from htp_layout.distribution.exchanges import GIVING
from htp_tile.normal.analyses import Memory, defined_names, free_names
from htp_tile.normal.statements import Block, Function, If, Loop, Op, Statement, walk_ops

_MOST_AHEAD = 2  # each one that starts before its time holds its result's memory meanwhile
_PRINTED = "<the output>"


def overlapped(function: Function) -> Function:
    return replace(function, body=_ordered(function.body, Memory(function)))


def _is_collective(statement: Statement) -> bool:
    return isinstance(statement, Op) and statement.name in GIVING


def is_transfer(statement: Statement) -> bool:
    """Whether it may still be under way when the next statement begins. A number is waited for at once."""
    return isinstance(statement, Op) and statement.name in GIVING and bool(statement.result.shape)


def _ordered(block: Block, memory: Memory) -> Block:
    if not any(map(is_transfer, walk_ops(block))):
        return block
    order = _order(block, _needs(block, memory)) if any(map(is_transfer, block)) else range(len(block))
    return tuple(_inside(block[at], memory) for at in order)


def _inside(statement: Statement, memory: Memory) -> Statement:
    if isinstance(statement, If):
        then, otherwise = (_ordered(each, memory) for each in statement.blocks)
        return replace(statement, then=then, otherwise=otherwise)
    return replace(statement, body=_ordered(statement.body, memory)) if isinstance(statement, Loop) else statement


def _needs(block: Block, memory: Memory) -> list[set[int]]:
    """For each statement, the earlier ones that it must follow."""
    writers: dict[str, int] = {}
    readers: dict[str, list[int]] = defaultdict(list)
    needs, checked = [], set[int]()
    for at, statement in enumerate(block):
        reads, writes = memory.reads(statement), set(memory.writes(statement))
        if not _is_collective(statement) and any(op.intrinsic.effects.observable for op in walk_ops([statement])):
            writes.add(_PRINTED)
        before = {writers[name] for name in (*free_names([statement]), *reads, *writes) if name in writers}
        # What follows a check may lean on it; a collective's own operands have been made already.
        needs.append(
            before.union(*(readers.pop(name, ()) for name in writes), () if _is_collective(statement) else checked)
        )
        for name in reads:
            readers[name].append(at)
        writers |= dict.fromkeys((*writes, *defined_names(statement)), at)
        if isinstance(statement, Op) and statement.name == "op.check":
            checked = {at}
    return needs


def _order(block: Block, needs: list[set[int]]) -> list[int]:
    """Of those that are ready: numbers that travel, then transfers, then what needs no transfer, then the rest."""
    followers, missing = defaultdict(list), [len(each) for each in needs]
    for at, before in enumerate(needs):
        for each in before:
            followers[each].append(at)
    fetched = {each for at, before in enumerate(needs) if _is_collective(block[at]) for each in before}
    numbers, transfers, free, waiting = queues = tuple(list[int]() for _ in range(4))
    order: list[int] = []
    in_flight: set[int] = set()

    def admit(at: int) -> None:
        statement = block[at]
        is_fetch = at in fetched and isinstance(statement, Op) and statement.name == "op.get"
        queue = transfers if is_transfer(statement) else numbers if is_fetch or _is_collective(statement) else None
        heappush(queue if queue is not None else waiting if needs[at] & in_flight else free, at)

    for at, count in enumerate(missing):
        if not count:
            admit(at)
    while any(queues):
        is_due = transfers and (len(in_flight) < _MOST_AHEAD or transfers[0] <= min(each[0] for each in queues if each))
        order.append(at := heappop(numbers or (transfers if is_due else free or waiting or transfers)))
        in_flight = in_flight - needs[at] | ({at} if is_transfer(block[at]) else set())
        for each in followers[at]:
            missing[each] -= 1
            if not missing[each]:
                admit(each)
    return order
