"""Under a limit on memory, makes a value a few rows at a time, so that the large ones that it comes from never exist.

The loop's size is left open until fusion has shown what each row needs.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from htp_graph.passes.grouping import Grouping, Mapping, differing, operand_mappings
from htp_graph.passes.inlining import is_opaque, opened, pieces
from htp_graph.passes.limits import CHUNK
from htp_graph.passes.strided import counting_axis
from htp_passes.cloning import stem
from htp_passes.narrowing import ALONG_AN_AXIS, REINDEXING, Narrower, Ranges, can_narrow
from htp_passes.simplify import remove_dead_code
from htp_passes.storage import is_tile
from htp_tile import symbolic
from htp_tile.normal.analyses import Memory
from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Function, Op, walk_ops
from htp_tile.normal.types import whole
from htp_tile.normal.values import Value, leaves

_TYPICAL = 4096  # for a length that only a call knows
_SHARE = 16  # a temporary is large if it takes more than the limit divided by this


def in_chunks(function: Function, names: Names, room: int) -> Function:
    grouping = Grouping(function, opened(function.body)[1])
    sizes = {x: math.prod(x.shape) * x.dtype.itemsize for x in grouping.kept if x not in grouping.homes}
    if isinstance(total := sum(sizes.values()), int) and total <= room:
        return function
    large = {x for x, size in sizes.items() if not isinstance(size, int) or size > room // _SHARE}
    return remove_dead_code(_Chunker(function, names, large, room).run())


class _Chunker(Narrower):
    """`_roots` has for a statement the axis to cut, those to take singly, and the values to make again."""

    def __init__(self, function: Function, names: Names, large: set[Value], room: int) -> None:
        super().__init__(function, names)
        self._room = room
        memory, found = Memory(function), list(pieces(opened(function.body)[1]))
        self._large, self._inside = large, set[Value]()
        self._roots: dict[Op, tuple[int, list[int], set[Value]]] = {}
        self._producers: dict[Value, Op] = {}
        written: set[str] = set()
        for piece in reversed(found):
            op = piece[0]
            is_value = not is_opaque(piece) and isinstance(op, Op) and (can_narrow(op) or op.name == "op.reshape")
            if is_value and isinstance(op, Op) and is_tile(op.result) and written.isdisjoint(memory.reads(op)):
                self._producers[op.result] = op
            written.update(*map(memory.writes, piece))
        needed: set[Value] = set()
        for piece in reversed(found):
            op = piece[0]
            is_known = len(piece) == 1 and isinstance(op, Op) and any(x in self._producers for x in op.results)
            if isinstance(op, Op) and (is_known or (op.name == "op.store" and op.args[1] in self._producers)):
                needed |= self._choose(op) if not is_known or op.result in needed else set()
            else:
                needed.update(x for each in walk_ops(piece) for x in leaves(each.args) if is_tile(x))

    def _choose(self, op: Op) -> set[Value]:
        """What it then needs whole."""
        x = op.args[1] if op.name == "op.store" else op.result
        options = [(axis, *self._region(x, axis)) for axis, n in enumerate(x.shape) if n != 1]

        def worth(option: Any) -> tuple[int, int]:
            """The bytes that it saves. If it needs more than that whole, an operand may do better."""
            axis, inside, outside = option
            left = self._large.intersection(each for y in outside for each in self._behind(y))
            saved = sum(map(_guessed_bytes, self._large & inside - left - {x}))
            return saved - sum(map(_guessed_bytes, left)), _guessed(x.shape[axis])

        if not options or worth(best := max(options, key=worth))[0] <= 0:
            return set(filter(is_tile, leaves(op.args)))
        alike = [axis for axis, *region in options if self._large & region[0] == self._large & best[1]]
        row = sum(math.prod(y.shape) * y.dtype.itemsize for y in self._large & best[1]) // x.shape[best[0]]
        *singles, axis = [best[0]] if isinstance(row, int) and row <= self._room // 4 else alike
        self._roots[op] = axis, singles, best[1]
        return best[2]

    def _behind(self, x: Value) -> Iterator[Value]:
        """It, and those that it only rearranges."""
        yield x
        if (made := self._producers.get(x)) and made.name in (*REINDEXING, "op.reshape") and is_tile(made.args[0]):
            yield from self._behind(made.args[0])

    def _region(self, root: Value, axis: int) -> tuple[set[Value], set[Value]]:
        """The values that can be cut as the root is, and those that are needed whole."""
        inside, outside, pending = set[Value](), set[Value](), [(root, axis)]
        seen = set(pending)
        for x, at in pending:
            operands = self._operands(self._producers[x], at) if x in self._producers else None
            (outside if operands is None else inside).add(x)
            for operand, own in operands or ():
                if own is None:
                    outside.add(operand)
                elif (operand, own) not in seen:
                    seen.add((operand, own))
                    pending.append((operand, own))
        return inside - outside, outside

    def _operands(self, op: Op, axis: int) -> list[tuple[Value, int | None]] | None:
        x, rank = op.args[0], len(op.result.shape)
        if op.name == "op.reshape":
            first, last = differing(x.shape, op.result.shape) if is_tile(x) else (0, 0)
            return [(x, axis)] if axis < first else [(x, axis - rank + len(x.shape))] if axis >= rank - last else None
        if op.name in ALONG_AN_AXIS and op.attrs["axis"] == axis:
            return None
        mapping = tuple(0 if at == axis else None for at in range(rank))
        found = [(x, own.index(0) if 0 in own else None) for x, own in _mappings(op, mapping)]
        if op.name == "op.gather" and is_tile(x):
            found.append((x, counting_axis(op, axis, self._producers)))
        return found

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op not in self._roots:
            return super().op(op, args)
        builder, is_store, self.parts = self.builder, op.name == "op.store", {}
        axis, singles, self._inside = self._roots[op]
        x = op.args[1] if is_store else op.result
        to = args[0] if is_store else builder.op("empty", self.mapped(x.shape), dtype=x.dtype, named=stem(x.name))
        rows, ranges = builder.axis(0, to.shape[axis], None, CHUNK, spans=True), list(whole(to.shape))
        ranges[axis] = symbolic.symbol(rows.index), symbolic.symbol(rows.size or ""), 1
        with builder.loop([rows]), ExitStack() as loops:
            for each in singles:
                ranges[each] = loops.enter_context(builder.loop([builder.axis(0, to.shape[each])])).index, 1, 1
            builder.do("store", self.sliced(to, tuple(ranges)), self.part(x, tuple(ranges)))
        if not is_store:
            self.become(op, "load", to)

    def recipe(self, x: Value) -> Op | None:
        return self._producers[x] if x in self._inside else None

    def _from_rows(self, op: Op, ranges: Ranges) -> Value:
        """Such as each row's score for its label."""
        rows, index = list(whole(self.mapped(op.args[0].shape))), [self.part(each, ranges) for each in op.args[1]]
        for axis, (start, size, step) in enumerate(ranges):
            if step == 1 and (at := counting_axis(op, axis, self._producers)) is not None:
                rows[at], index[at] = (start, size, 1), self.builder.op("sub", index[at], start)
        rest = (self.part(each, ranges) for each in op.args[2:])
        return self.builder.op("gather", self.part(op.args[0], tuple(rows)), tuple(index), *rest)

    def remade(self, op: Op, ranges: Ranges) -> Value:
        if op.name == "op.gather" and op.args[0] in self._inside:
            return self._from_rows(op, ranges)
        if op.name != "op.reshape":
            return super().remade(op, ranges)
        old, new = self.mapped(op.args[0].shape), self.mapped(op.result.shape)
        first, last = differing(old, new)
        middle = whole(new)[first : len(new) - last]
        part = self.part(
            op.args[0], (*ranges[:first], *whole(old)[first : len(old) - last], *ranges[len(new) - last :])
        )
        kept = (*ranges[:first], *middle, *ranges[len(new) - last :])
        wanted = (each if first <= at < len(new) - last else (0, each[1], 1) for at, each in enumerate(ranges))
        return self.sliced(self.builder.op("reshape", part, tuple(each[1] for each in kept)), tuple(wanted))


def _guessed(length: Any) -> int:
    return length if isinstance(length, int) else _TYPICAL


def _guessed_bytes(x: Value) -> int:
    return math.prod(map(_guessed, x.shape)) * x.dtype.itemsize


def _mappings(op: Op, mapping: Mapping) -> Iterator[tuple[Value, Mapping]]:
    yield from operand_mappings(op, mapping)
    if op.name == "op.matmul":
        yield from ((op.args[0], (*mapping[:-1], None)), (op.args[1], (*mapping[:-2], None, mapping[-1])))
