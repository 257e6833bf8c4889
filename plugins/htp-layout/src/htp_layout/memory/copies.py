"""Writes out each change of a tensor's memory facet as a new tensor and a loop that fills it."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

from htp_layout.memory.packings import Packing
from htp_layout.memory.windows import Memory, memory_on
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Op, walk_ops
from htp_tile.normal.values import Value
from htp_tile.symbolic import symbol


class Copies(Rewriter):
    """A result that is not declared is row-major, so a tensor laid out otherwise is copied as it is returned."""

    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(function, names)
        declarations = [op for op in walk_ops(function.body) if op.name == "layout.declare" and memory_on(op)]
        as_results = {op.args[0] for op in declarations if op.attrs.get("role") == "result"}
        self._only_inside = {op.args[0] for op in declarations} - as_results

    def block(self, block: Block) -> None:
        super().block(block)
        for result in self.function.results if block is self.function.body else ():
            if isinstance(result, Value) and result in self._only_inside:
                copy = self.builder.op("empty", result.shape, dtype=result.dtype, named="result")
                self._fill(copy, result, None)
                self.replace(result, copy)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name != "layout.relayout" or (layout := memory_on(op)) is None:
            super().op(op, args)
            return
        self.become(op, "empty", args[0].shape, dtype=args[0].dtype)
        self.builder.do("layout.declare", op.result, facet=repr(layout), role="inferred")
        self._fill(op.result, args[0], layout)

    def _fill(self, destination: Value, source: Value, layout: Memory | None) -> None:
        builder, shape = self.builder, source.shape
        fields = layout.fields if isinstance(layout, Packing) else None
        whole = len(shape) + fields.axis if fields else None  # elements that share a word stay with one thread
        axes = [builder.axis(0, size, None, "copy", spans=True) for at, size in enumerate(shape) if at != whole]
        index: list[Any] = [(symbol(axis.index), symbol(axis.size or ""), 1) for axis in axes]
        if whole is not None:
            index.insert(whole, (0, shape[whole], 1))
        with builder.loop(axes, parallel=True) if axes else nullcontext():
            part = builder.op("load", builder.op("slice", source, index))
            builder.do("store", builder.op("slice", destination, index), part)
