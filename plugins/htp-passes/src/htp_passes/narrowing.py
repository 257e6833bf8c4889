"""Makes a part of a tile from parts of what it is made from, so that the whole need never exist."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from htp_passes.cloning import stem
from htp_passes.storage import is_tile
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Op
from htp_tile.normal.types import whole
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index

Ranges = tuple[tuple[Index, Index, Index], ...]
"""For each axis a start, a size and a step."""
REINDEXING = ("op.slice", "op.transpose", "op.broadcast")
ALONG_AN_AXIS = ("op.accumulate", "op.argsort")
_OTHERS = ("op.load", "op.gather", "op.full", "op.arange", "op.wrap_index", "op.reduce", "op.matmul")


def can_narrow(op: Op) -> bool:
    return op.intrinsic.elementwise or op.name in (*REINDEXING, *ALONG_AN_AXIS, *_OTHERS)


class Narrower(Rewriter, ABC):
    """`parts` has those made so far. Clear it when they go out of scope."""

    parts: dict[tuple[str, Ranges], Value]

    @abstractmethod
    def recipe(self, x: Value) -> Op | None:
        """The statement to make a part by. With None, the part is `cut` from the whole."""

    def cut(self, x: Value, ranges: Ranges) -> Value:
        return self.builder.op("slice", self.mapped(x), ranges)

    def tensor(self, x: Value) -> Value:
        """What a load reads, or a gather."""
        found: Value = self.mapped(x)
        return found

    def part(self, x: Any, ranges: Ranges) -> Any:
        if not is_tile(x):
            return self.mapped(x)
        if (x.name, ranges) not in self.parts:
            made, outer = self.recipe(x), self.builder.where
            self.builder.where = made.where if made else outer
            self.parts[x.name, ranges] = self.remade(made, ranges) if made else self.cut(x, ranges)
            self.builder.where = outer
        return self.parts[x.name, ranges]

    def remade(self, op: Op, ranges: Ranges) -> Value:
        builder, x, shape = self.builder, op.args[0], tuple(each[1] for each in ranges)
        arguments: Sequence[Any]
        match op.name:
            case "op.load":
                arguments = [self.sliced(self.tensor(x), ranges)]
            case "op.gather":
                index = tuple(self.part(each, ranges) for each in op.args[1])
                arguments = [self.tensor(x), index, *(self.part(each, ranges) for each in op.args[2:])]
            case "op.full":
                arguments = [self.mapped(x), shape]
            case "op.arange":
                start, _, step = self.mapped(op.args)
                arguments = [start + ranges[0][0] * step, shape[0], step * ranges[0][2]]
            case "op.transpose":
                arguments = [self.part(x, tuple(ranges[op.attrs["axes"].index(at)] for at in range(len(ranges))))]
            case "op.broadcast":
                kept = zip(getattr(x, "shape", ()), ranges, strict=False)
                arguments = [self.part(x, tuple((0, 1, 1) if n == 1 else each for n, each in kept)), shape]
            case "op.slice":
                arguments = self._of_slice(op, ranges)
            case "op.reduce":
                axis = op.attrs["axis"]
                arguments = [self.part(x, (*ranges[:axis], (0, self.mapped(x.shape[axis]), 1), *ranges[axis:]))]
            case "op.accumulate" | "op.argsort":
                axis = op.attrs["axis"]
                line = self.part(x, (*ranges[:axis], (0, self.mapped(x.shape[axis]), 1), *ranges[axis + 1 :]))
                wanted = (*whole(shape[:axis]), ranges[axis], *whole(shape[axis + 1 :]))
                return self.sliced(builder.op(op.name, line, **op.attrs), wanted)
            case "op.matmul":
                depth = (0, self.mapped(x.shape[-1]), 1)
                operands = (*ranges[:-1], depth), (*ranges[:-2], depth, ranges[-1]), ranges
                arguments = [self.part(*each) for each in zip(op.args, operands, strict=False)]
            case _:
                arguments = [self.part(each, ranges) for each in op.args]
        return builder.op(op.name, *arguments, named=stem(op.result.name), **op.attrs)

    def sliced(self, x: Value, ranges: Ranges) -> Value:
        return x if ranges == whole(x.shape) else self.builder.op("slice", x, ranges)

    def _of_slice(self, op: Op, ranges: Ranges) -> list[Any]:
        given, sources, items = iter(ranges), list[Any](), list[Any]()
        for item in self.mapped(op.args[1]):
            own: Any = next(given) if item is None or isinstance(item, tuple) else None
            if item is None:
                items.append(None)
            elif own is None:
                sources.append((item, 1, 1))
                items.append(0)
            else:
                sources.append((item[0] + own[0] * item[2], own[1], item[2] * own[2]))
                items.append((0, own[1], 1))
        return [self.part(op.args[0], tuple(sources)), tuple(items)]
