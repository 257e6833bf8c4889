"""Writes each kernel of a graph as a task: a parallel loop with open sizes, between a workload's marks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import cycle
from typing import Any

import htp
from htp_graph.passes.batches import batch_dim
from htp_graph.passes.chunking import in_chunks
from htp_graph.passes.grouping import Grouping, Kernel, differing
from htp_graph.passes.inlining import is_opaque, opened, pieces
from htp_graph.passes.limits import ChunkSizes, limit_of
from htp_graph.passes.memory import InMemory
from htp_graph.passes.strided import strided
from htp_passes.base import offers
from htp_passes.cloning import stem
from htp_passes.narrowing import REINDEXING, Narrower, Ranges
from htp_passes.simplify import remove_dead_code
from htp_passes.storage import is_tile
from htp_tile import symbolic
from htp_tile.calling import rows
from htp_tile.normal.analyses import free_names
from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Block, Function, Op
from htp_tile.normal.types import TensorType, whole
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value, canonical

ROW_MAJOR = "row_major"  # the name of a kernel that only copies a tensor
_UNNAMED = (*REINDEXING, "op.load", "op.full", "op.arange", "op.cast", "op.wrap_index")


class FuseGraph(htp.Pass):
    """The reference takes the graph as it is, so that it checks the fusion."""

    requires = ("tile.normal-form", "graph.simplified")

    def match(self, unit: htp.Unit, context: htp.Context) -> bool:
        return not offers(context.target, "tile.references")

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        names, room = unit.names, limit_of(unit.entry, context.target)
        if dim := batch_dim(unit.entry, unit.signature):
            unit.files[rows.ROWS] = rows.written(dim)
        entry = InMemory(unit.entry, names).run()
        entry = entry if room is None else in_chunks(entry, names, room)
        entry = remove_dead_code(_Fuser(entry, names, context).run())
        unit.functions = [*unit.functions[:-1], entry if room is None else ChunkSizes(entry, names, room).run()]


class _Fuser(Narrower):
    def __init__(self, function: Function, names: Names, context: htp.Context) -> None:
        super().__init__(function, names)
        self._context = context
        self._grouping = Grouping(function, opened(function.body)[1])
        self._tensors: dict[Value, Value] = {}  # of the values that are kept
        self._done: set[Op] = set(self._grouping.homes.values())
        self._done |= {self._grouping.producers[op.args[0]] for op in self._grouping.aliases}
        self._tiles = {each.name: each for each in self._grouping.producers if is_tile(each)}
        self._is_in_kernel = False
        self.parts = {}

    def block(self, block: Block) -> None:
        if self._is_in_kernel:
            super().block(block)
            return
        first, body, last = opened(block) if block is self.function.body else ((), block, ())
        self.builder.statements += first
        for piece in pieces(body):
            self.builder.where = piece[0].where
            if is_opaque(piece):
                self._as_written(piece)
            elif not isinstance(piece[0], Op):
                super().block(piece)
            elif piece[0] not in self._done:
                self._statement(piece[0])
        self.builder.statements += last

    def _as_written(self, piece: Block) -> None:
        with self._task("loop") if len(piece) == 1 else nullcontext():
            self._is_in_kernel, (mark, rest) = True, (piece[:1], piece[1:]) if len(piece) > 1 else ((), piece)
            super().block(mark)
            tiles = [self._tiles[name] for name in free_names(piece) if name in self._tiles]
            for each in tiles:
                self.replace(each, self.builder.op("load", self.view(each)))
            super().block(rest)
            self._is_in_kernel = False

    def _statement(self, op: Op) -> None:
        grouping = self._grouping
        if op in grouping.kernels and op not in grouping.aliases:
            self._note(grouping.kernels[op], op)
        if op in grouping.aliases:
            self.replace(op.args[0], self.view(op.args[1]))
        elif op not in grouping.kernels:
            if not any(map(is_tile, op.results)):
                self.op(op, self.mapped(op.args))
        elif op.name == "op.store":
            self._fill(grouping.kernels[op], self.mapped(op.args[0]), op.args[1], None)
        elif grouping.kernels[op].shape:
            self._fill(grouping.kernels[op], made := self._memory_for(op.result), op.result, op)
            self._tensors[op.result] = made
        else:
            self._without_a_loop(op)

    def _note(self, kernel: Kernel, last: Op) -> None:
        extra = [last] * (not kernel.shape and last.name != "op.store")
        words = [_word_for(op) for op in dict.fromkeys((*reversed(kernel.ops), *extra)) if op.name not in _UNNAMED]
        choice = f"kernel `{_name_of(kernel, *extra)}` has {', '.join(words) or 'only a copy'}"
        self._context.note("fusions", choice, f"its value is stored because {kernel.why}", last.where, key=last.id)

    def _memory_for(self, x: Value) -> Value:
        if (store := self._grouping.homes.get(x)) is None:
            return self.builder.op("empty", self.mapped(x.shape), dtype=x.dtype, named=stem(x.name) or "value")
        if (made := self._grouping.producers[store.args[0]]) not in self._done:
            self._statement(made)
        found: Value = self.mapped(store.args[0])
        return found

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        super().op(op, args)
        if op.name == "op.empty":
            self._done.add(op)

    @contextmanager
    def _task(self, name: str) -> Iterator[None]:
        builder, where, self.parts = self.builder, self.builder.where, {}
        builder.do("wsp.begin", name=name)
        yield
        builder.where = where
        builder.do("wsp.end")

    def _fill(self, kernel: Kernel, to: Value, x: Any, made: Op | None) -> None:
        builder, shape = self.builder, self.mapped(kernel.shape)
        with self._task(ROW_MAJOR if made and made.name == "op.load" else _name_of(kernel)):
            axes = {
                at: builder.axis(0, shape[at], 1 if at in kernel.single else None, name, spans=at not in kernel.single)
                for at, name in zip(kernel.cut, cycle("ijklmn"), strict=False)
            }
            ranges = list(whole(shape))
            for at, axis in axes.items():
                ranges[at] = symbolic.symbol(axis.index), symbolic.symbol(axis.size) if axis.size else 1, 1
            labelled = [type(x)(x.index, x.start, x.stop, x.step, x.size, stem(x.index)) for x in axes.values()]
            with builder.loop(labelled, parallel=True) if axes else nullcontext():
                value = self.remade(made, tuple(ranges)) if made else self.part(x, tuple(ranges))
                builder.do("store", self.sliced(to, tuple(ranges)), value)

    def _without_a_loop(self, op: Op) -> None:
        builder = self.builder
        if op.name in ("op.gather", "op.slice", "op.reshape") and is_tile(op.args[0]) and not is_tile(op.result):
            source = self.view(op.args[0])
            if op.name == "op.gather":
                self.become(op, op.name, source, *self.mapped(op.args[1:]))
            else:
                index = self.mapped(op.args[1]) if op.name == "op.slice" else (0,) * len(source.shape)
                self.become(op, "load", builder.op("slice", source, index))
            return
        tensors = {x: self._memory_for(x) for x in op.results if x in self._grouping.kept}
        with self._task(_name_of(self._grouping.kernels[op], op)):
            results = builder.do(op.name, *self._in_whole(op.args), **op.attrs)
            for x, value in zip(op.results, results, strict=True):
                builder.do("store", tensors[x], value) if x in tensors else None
        self._tensors |= tensors
        for x in (x for x in tensors if not is_tile(x)):
            self.replace(x, builder.op("load", tensors[x], named=stem(x.name)))

    def _in_whole(self, x: Any) -> Any:
        if isinstance(x, tuple):
            return tuple(map(self._in_whole, x))
        return self.part(x, whole(self.mapped(x.shape))) if is_tile(x) else self.mapped(x)

    def recipe(self, x: Value) -> Op | None:
        made = self._grouping.producers[x]
        return None if x in self._tensors or made.name == "op.reshape" else made

    def remade(self, op: Op, ranges: Ranges) -> Value:
        found = strided(op, self._grouping.producers)
        if found and all(ranges[axis][1] == 1 for axis in found.single):
            return found.read(self.builder, self.tensor(op.args[0]), ranges, self.mapped)
        return super().remade(op, ranges)

    def cut(self, x: Value, ranges: Ranges) -> Value:
        return self.builder.op("load", self.sliced(self.view(x), ranges), named=stem(x.name))

    def tensor(self, x: Value) -> Value:
        return self.mapped(x) if isinstance(x.type, TensorType) else self.view(x)

    def view(self, x: Value) -> Value:
        """The memory of a value that is kept, or is only rearranged from one."""
        if x in self._tensors:
            return self._tensors[x]
        builder, made = self.builder, self._grouping.producers[x]
        if made.name == "op.load":
            return self.mapped(made.args[0])
        source = self.view(made.args[0])
        if made.name != "op.reshape":
            return builder.op(made.name, source, *self.mapped(made.args[1:]), **made.attrs)
        shape = self.mapped(x.shape)
        first, last = differing(source.shape, shape)
        count, sizes = len(source.shape) - first - last, shape[first : len(shape) - last]
        source = builder.op("merge_axes", source, first=first, count=count) if count > 1 else source
        source = builder.op("split_axis", source, canonical(sizes), axis=first) if len(sizes) > 1 else source
        return self.sliced(source, whole(shape))


def _word_for(op: Op) -> str:
    return str(op.attrs.get("kind", op.intrinsic.name)).rstrip("_")


def _name_of(kernel: Kernel, *last: Op) -> str:
    """After its costliest operators."""
    ops = dict.fromkeys(each for each in (*reversed(kernel.ops), *last) if each.name not in _UNNAMED)
    words = {_word_for(op): op.intrinsic.cost + 99 * (not op.intrinsic.elementwise) for op in ops}
    chosen = sorted(words, key=lambda each: -words[each])[:3]
    return "_".join(each for each in words if each in chosen) or "copy"
