"""Writes out, as new tensors and stores, what a graph does with variables and what it makes piece by piece."""

from __future__ import annotations

from typing import Any

import htp
from htp_graph.passes.inlining import is_opaque, opened, pieces
from htp_passes.cloning import stem
from htp_tile.normal.analyses import free_names
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Op
from htp_tile.normal.types import whole
from htp_tile.normal.values import Value


def unsupported(what: str, where: htp.Location | None, hint: str) -> htp.Error:
    return htp.Error("graph.unsupported", f"a graph can't have {what}", where=where, hint=hint)


class InMemory(Rewriter):
    """It also moves the tensors that a kernel makes for its results to before its marks."""

    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(function, names)
        self._variables: set[Value] = set()
        self._is_in_kernel = False

    def block(self, block: Block) -> None:
        if self._is_in_kernel:
            super().block(block)
            return
        first, body, last = opened(block) if block is self.function.body else ((), block, ())
        super().block(first)
        for piece in pieces(body):
            self._is_in_kernel = is_opaque(piece)
            super().block(_with_results_first(piece))
            self._is_in_kernel = False
        super().block(last)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name in ("op.get", "op.set") and op.args[0] in self._variables:
            self.become(op, *(("load", args[0]) if op.name == "op.get" else ("store", *args)))
        elif self._is_in_kernel or op.name not in _WRITTEN_OUT:
            super().op(op, args)
        elif op.name == "op.variable":
            if None in args[0] or op.attrs.get("tensor"):
                raise unsupported("a variable whose shape changes", op.where, "give it one shape, and mask it")
            self._variables.add(op.result)
            self.become(op, "empty", args[0], dtype=op.result.dtype)
        else:
            made = self.builder.op(
                "empty", self.mapped(op.result.shape), dtype=op.result.dtype, named=stem(op.result.name)
            )
            getattr(self, f"_{op.intrinsic.name}")(made, *args, **op.attrs)
            self.become(op, "load", made)

    def _concatenate(self, made: Value, parts: tuple[Value, ...], *, axis: int) -> None:
        start = 0
        for part in parts:
            index = (*whole(made.shape[:axis]), (start, part.shape[axis], 1), *whole(made.shape[axis + 1 :]))
            self.builder.do("store", self.builder.op("slice", made, index), part)
            start += part.shape[axis]  # type: ignore[assignment]

    def _update(self, made: Value, base: Value, value: Value, index: Any) -> None:
        self.builder.do("store", made, base)
        self.builder.do("store", self.builder.op("slice", made, index), value)

    def _scatter(self, made: Value, base: Value, *rest: Any, kind: str) -> None:
        self.builder.do("store", made, base)
        attrs: dict[str, Any] = {} if kind == "set" else {"kind": kind}
        self.builder.do("atomic" if attrs else "scatter", made, *rest, **attrs)


_WRITTEN_OUT = ("op.variable", "op.concatenate", "graph.update", "graph.scatter")


def _with_results_first(piece: Block) -> Block:
    """With the scalars that their shapes need."""
    if len(piece) == 1:
        return piece
    needed, first = set[str](), list[Op]()
    for op in (each for each in reversed(piece) if isinstance(each, Op)):
        is_scalar = op.intrinsic.effects.pure and not any(each.shape for each in op.results)
        if op.name == "op.empty" or (is_scalar and not needed.isdisjoint(map(str, op.results))):
            first.insert(0, op)
            needed.update(op.uses)
    rest = tuple(each for each in piece if each not in first)
    own = {str(x) for each in rest if isinstance(each, Op) for x in each.results}
    return (*first, *rest) if own.isdisjoint(free_names(first)) else piece
