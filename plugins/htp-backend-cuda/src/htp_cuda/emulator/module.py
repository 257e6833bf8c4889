"""Cuts kernels into segments, orders them so that divergent threads meet again, and compiles each on first use."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from types import TracebackType
from typing import Any

# These register the handlers.
from . import arithmetic, collectives, control, conversions, effects, products, transfers  # noqa: F401
from .faults import UNREADABLE, bad_ptx, unreadable
from .names import Resolved
from .syntax import Function, Instruction, Variable, parse
from .writer import DTYPES, HELD, Namespace, Writer


class Segment:
    """Instructions that threads run together without a stop."""

    def __init__(self, writer: Writer, start: int, end: int, namespace: Namespace) -> None:
        self.writer, self.start, self.end = writer, start, end
        self.gathers = writer.gathers
        self.mnemonics = Counter(writer.mnemonics)
        self.targets: list[Segment] = []
        self.next: Segment | None = None
        self.rank = 0
        self.live_in = writer.used
        self.live_out = 0
        self._namespace = namespace

    @property
    def successors(self) -> list[Segment]:
        return [*self.targets, self.next] if self.next else self.targets

    @cached_property
    def live(self) -> list[int]:
        return [index for index, bit in enumerate(reversed(bin(self.live_in))) if bit == "1"]

    @cached_property
    def run(self) -> Callable[..., int]:
        writer = self.writer
        for index, register in writer.written.items():
            if self.live_out >> index & 1:
                writer.emit(f"R[{index}] = {writer.read(register, register.type)}")
        ranks = [target.rank for target in self.targets]
        ending = (writer.ending or "{next}").format(*ranks, next=self.next and self.next.rank, here=self.rank)
        writer.emit(f"return {ending}")
        source = "def segment(s, R, on, b):\n " + "\n ".join(statement for statement, _ in writer.lines)
        defined: dict[str, Any] = {}
        exec(compile(source, "<ptx>", "exec"), self._namespace.values, defined)
        return defined["segment"]

    def instruction_at(self, traceback: TracebackType | None) -> Instruction:
        """The instruction whose generated line raised."""
        while traceback:
            if traceback.tb_frame.f_code.co_filename == "<ptx>":
                return self.writer.lines[traceback.tb_lineno - 2][1]
            traceback = traceback.tb_next
        return self.writer.instruction


class Kernel:
    def __init__(self, entry: Function, functions: dict[str, Function], variables: dict[str, Variable]) -> None:
        self.name = entry.name
        self.code = code = Resolved(entry, functions, variables)
        self.parameters = code.parameters
        self.parameter_bytes = code.parameter_bytes
        self.required_block = entry.extents.get("reqntid")
        bound = self.required_block or entry.extents.get("maxntid")
        self.max_threads = math.prod(bound) if bound else None
        self.cluster = entry.extents.get("reqnctapercluster", (1, 1, 1))
        self.zeros = [DTYPES[HELD[register.type]].type(0) for register in code.registers]
        self.segments = _in_meeting_order(_segments(code))
        for rank, segment in enumerate(self.segments):
            segment.rank = rank
        _find_live_registers(self.segments)


class Module:
    """Parsed PTX. `kernels` maps each entry's name to its parameters and limits."""

    def __init__(self, ptx: str) -> None:
        functions, self.variables = parse(ptx)
        self.kernels = {
            name: Kernel(function, functions, self.variables)
            for name, function in functions.items()
            if function.is_entry
        }


def _segments(code: Resolved) -> Segment:
    """Translates every instruction, and returns the entry of the graph of segments."""
    namespace = Namespace()
    starts = {label.position for label in code.labels}
    # A failed wait is run again, so it must have nothing before it in its segment.
    starts |= {index for index, each in enumerate(code.instructions) if each.opcode.startswith("mbarrier.try_wait")}
    by_start: dict[int, Segment] = {}
    writer, start = Writer(namespace), 0
    for end, instruction in enumerate(code.instructions, 1):
        try:
            writer.translate(instruction)
            if any(getattr(target, "position", -1) < 0 for target in writer.targets):
                raise bad_ptx("the target of a branch is not a label")
        except UNREADABLE as cause:
            raise unreadable(cause, instruction) from None
        if writer.ending or end in starts:
            by_start[start] = Segment(writer, start, end, namespace)
            writer, start = Writer(namespace), end
    for segment in by_start.values():
        segment.targets = [by_start[label.position] for label in segment.writer.targets]
        if "{next}" in (segment.writer.ending or "{next}"):
            segment.next = by_start[segment.end]
    return by_start[0]


def _postorder(roots: list[Segment], edges: Callable[[Segment], list[Segment]], unseen: set[Segment]) -> list[Segment]:
    order = []
    stack: list[tuple[Segment | None, Any]] = [(None, iter(roots))]
    while stack:
        following = next((each for each in stack[-1][1] if each in unseen), None)
        if following:
            unseen.remove(following)
            stack.append((following, iter(edges(following))))
        elif finished := stack.pop()[0]:
            order.append(finished)
    return order


def _in_meeting_order(entry: Segment) -> list[Segment]:
    """A topological order in which each loop is contiguous.

    Running the threads that are earliest in it first makes them catch up with the others at every join.
    """
    predecessors: dict[Segment, list[Segment]] = {entry: []}
    pending = [entry]
    while pending:
        segment = pending.pop()
        for successor in segment.successors:
            if successor not in predecessors:
                pending.append(successor)
            predecessors.setdefault(successor, []).append(segment)

    def ordered(head: Segment, members: set[Segment]) -> list[Segment]:
        members = members - {head}
        order = [head]
        for segment in reversed(_postorder(head.successors, lambda each: each.successors, set(members))):
            if segment in members:
                loop = _postorder([segment], predecessors.__getitem__, members)
                order += ordered(segment, set(loop)) if len(loop) > 1 else loop
        return order

    return ordered(entry, set(predecessors))


def _find_live_registers(segments: list[Segment]) -> None:
    kept = {segment: ~sum(1 << index for index in segment.writer.written) for segment in segments}
    changed = True
    while changed:
        changed = False
        for segment in reversed(segments):
            for successor in segment.successors:
                segment.live_out |= successor.live_in
            live = segment.live_in | segment.live_out & kept[segment]
            changed |= live != segment.live_in
            segment.live_in = live
