"""Passes a large tile through the host's memory, where no window of it could otherwise be made afresh."""

from __future__ import annotations

from dataclasses import replace
from math import prod
from typing import Any

from htp_aie.mapping.views import Survey
from htp_passes.cloning import stem
from htp_passes.storage import is_tile
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Function, Loop, Op, walk_ops
from htp_tile.normal.types import Shape, VariableType, whole
from htp_tile.normal.values import Value

_LARGE = 8192  # bytes


def with_spills(function: Function, names: Names) -> Function:
    """Only outside parallel loops. It is the function itself if there is nothing to spill."""
    spiller = _Spiller(function, names)
    spilled = spiller.run()
    return replace(spilled, body=(*spiller.made, *spilled.body)) if spiller.made else function


def _is_large(x: Value) -> bool:
    lengths = [each for each in x.shape if isinstance(each, int)]
    return len(lengths) == len(x.shape) and prod(lengths) * x.dtype.itemsize > _LARGE


class _Spiller(Rewriter):
    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(function, names)
        self._survey = survey = Survey(function, names)
        self._written = {root for op in walk_ops(function.body) for root in survey.memory.writes(op)}
        self._variables: dict[Value, Value] = {}
        self.made: list[Op] = []

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        builder, x = self.builder, args[0] if args else None
        if op.name == "op.set" and x in self._variables:
            builder.do("store", self._variables[x], args[1])
        elif op.name == "op.get" and x in self._variables:
            self.become(op, "load", self._copy(builder.op("load", self._variables[x])))
        elif any(isinstance(each, Loop) and each.parallel for each in self._survey.around(op)):
            super().op(op, args)
        elif op.name == "op.gather" and is_tile(x) and _is_large(args[0]):
            self.become(op, op.name, self._copy(args[0]), *args[1:], **op.attrs)
        elif not (len(op.results) == 1 and _is_large(op.result) and self._spill(op, *args)):
            super().op(op, args)

    def _spill(self, op: Op, x: Any = None, *_: Any) -> bool:
        builder, result = self.builder, op.result
        if isinstance(result.type, VariableType) and not result.type.tensor:
            self._variables[result] = self._temporary(result.shape, result)
        elif op.name == "op.load" and self._is_written(op.args[0]):
            self.become(op, "load", self._copy(builder.op("load", x)))
        elif op.name == "op.concatenate":
            self.become(op, "load", self._joined(x, op.attrs["axis"], result))
        elif op.name == "op.reshape" and _is_large(x):
            self.become(op, "load", self._reshaped(x, result.shape))
        elif op.name == "op.merge_axes" and not self._is_written(op.args[0]):
            self.replace(result, self._reshaped(builder.op("load", x), result.shape))
        else:
            return False
        return True

    def _is_written(self, tensor: Value) -> bool:
        return not self._written.isdisjoint(self._survey.memory.roots(tensor))

    def _temporary(self, shape: Shape, like: Value) -> Value:
        name = f"{stem(like.name) or 'tile'}_spilled"
        self.made.append(self.builder.make("empty", (shape,), {"dtype": like.dtype}, hint=name))
        return self.made[-1].result

    def _copy(self, x: Value) -> Value:
        self.builder.do("store", copy := self._temporary(x.shape, x), x)
        return copy

    def _joined(self, parts: tuple[Value, ...], axis: int, result: Value) -> Value:
        joined, ranges, start = self._temporary(result.shape, result), list(whole(result.shape)), 0
        for part in parts:
            ranges[axis] = start, part.shape[axis], 1
            self.builder.do("store", self.builder.op("slice", joined, tuple(ranges)), part)
            start += part.shape[axis]  # type: ignore[assignment]
        return joined

    def _reshaped(self, x: Value, shape: Shape) -> Value:
        """A transfer can follow an axis that is split, but not axes that are merged."""
        flat = self._temporary((prod(shape),), x)
        self.builder.do("store", self.builder.op("split_axis", flat, x.shape, axis=0), x)
        return self.builder.op("split_axis", flat, shape, axis=0)
