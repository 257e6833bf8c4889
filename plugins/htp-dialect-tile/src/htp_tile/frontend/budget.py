"""Ends the capture of a program that outgrows the limits, before it takes long or takes much memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import htp
from htp_tile import limits
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Op, Statement

_KEEP_LOOPS = "calls are inlined, and loops over tuples unrolled: repeat the work with a loop over `range`"


class Abandoned(Exception):
    """Ends the whole capture; its argument is the last error."""


class BudgetedBuilder(Builder):
    """Work that is traced and then taken back counts too: it took its time."""

    def __init__(self, names: Names, where: htp.Location | None) -> None:
        super().__init__(names, where)
        self.depth = 0  # of the syntax being evaluated, through the inlined calls
        self._steps = self._calls = self._kernel_calls = self._blocks = 0
        self._copies = 1

    def append(self, op: Op) -> Op:
        if op.id > limits.MOST_STATEMENTS:
            raise self._too_large(f"the program has more than {limits.MOST_STATEMENTS:,} operations", _KEEP_LOOPS)
        for result in op.results:
            require_rank(len(result.shape), "this value", self.where)
        return super().append(op)

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        if self._blocks >= limits.DEEPEST_BLOCK:
            hint = (
                "each `elif`, `and` and `or`, and what follows each early exit, is one level deeper: "
                "use `&`, `|`, `tl.where`, a table or a loop"
            )
            message = f"run-time loops and branches are nested more than {limits.DEEPEST_BLOCK} deep"
            raise Abandoned(htp.Error("tile.too-deep", message, where=_briefly(self.where), hint=hint))
        self._blocks += 1
        try:
            with super().block() as statements:
                yield statements
        finally:
            self._blocks -= 1

    def count_step(self) -> None:
        self._steps += 1
        if self._steps > limits.MOST_STEPS:
            message = f"compiling this evaluates more than {limits.MOST_STEPS:,} statements and expressions"
            hint = f"{_KEEP_LOOPS}, compute constants outside, and start each carried variable in its final type"
            raise self._too_large(message, hint)
        if self.depth > limits.DEEPEST_SYNTAX:
            raise Abandoned(too_deep(self.where))

    def count_call(self, depth: int) -> None:
        if depth >= limits.DEEPEST_CALL:
            hint = "calls are inlined, so a recursion must end on a compile-time condition; otherwise write a loop"
            message = f"calls are nested more than {limits.DEEPEST_CALL} deep"
            raise Abandoned(htp.Error("tile.recursion", message, where=_briefly(self.where), hint=hint))
        self._calls += 1
        if self._calls > limits.MOST_CALLS:
            raise self._too_large(f"the program inlines more than {limits.MOST_CALLS:,} calls", _KEEP_LOOPS)

    def count_kernel_call(self) -> None:
        self._kernel_calls += 1
        if self._kernel_calls > limits.MOST_KERNEL_CALLS:
            message = f"the program inlines more than {limits.MOST_KERNEL_CALLS:,} calls of kernels"
            raise self._too_large(message, _KEEP_LOOPS)

    @contextmanager
    def unrolling(self, count: int) -> Iterator[None]:
        """What is traced inside is traced for each of so many items."""
        outer = self._copies
        if outer * count > limits.MOST_COPIES:
            message = f"with the unrolled loops around it, this makes more than {limits.MOST_COPIES:,} copies"
            raise self._too_large(message, _KEEP_LOOPS)
        self._copies *= max(count, 1)
        try:
            yield
        finally:
            self._copies = outer

    def _too_large(self, message: str, hint: str) -> Abandoned:
        return Abandoned(htp.Error("tile.too-large", message, where=_briefly(self.where), hint=hint))


def require_rank(rank: int, subject: str, where: htp.Location | None) -> None:
    if rank > limits.MOST_AXES:
        message = f"{subject} has {rank} axes, which is more than {limits.MOST_AXES}"
        raise htp.Error("tile.too-large", message, where=where, hint="merge axes that are used together")


def require_short(length: int) -> None:
    """Of a constant that Python is about to make, or to go through."""
    if length > limits.LONGEST_CONSTANT:
        message = f"this constant has more than {limits.LONGEST_CONSTANT:,} items"
        raise htp.Error("tile.too-large", message, hint="keep the data in a tensor, and loop over `range`")


def too_deep(where: htp.Location | None) -> htp.Error:
    message = f"expressions or constants are nested more than {limits.DEEPEST_SYNTAX:,} deep"
    hint = "each operator of a chain such as `a + b + c` is one level: assign parts of it to variables"
    return htp.Error("tile.too-deep", message, where=_briefly(where), hint=hint)


def _briefly(where: htp.Location | None) -> htp.Location | None:
    """With only the outermost of the calls that led there."""
    first = where
    while first and first.caller:
        first = first.caller
    return where and replace(where, caller=first if first is not where else None)
