"""Turns a graph of global values into the graph that one rank runs on its shards, with collectives between."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from htp_graph.passes.inlining import is_opaque, pieces
from htp_graph.sharding.pins import PINS
from htp_graph.sharding.planning import Choice, Plan, spread_by
from htp_graph.sharding.rules import Rule
from htp_graph.sharding.spreads import Axes, Cut, Spread, steps
from htp_graph.sharding.tensors import READS, WRITES, is_memory
from htp_layout.distribution.joins import operand_at, with_operand
from htp_layout.distribution.roots import is_placing
from htp_layout.distribution.shards import Shards, extreme_of
from htp_passes.cloning import stem
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, Loop, Op
from htp_tile.normal.types import INDEX, Shape, TensorType
from htp_tile.normal.values import Value, canonical
from htp_tile.symbolic import Index, maximum, minimum, symbol


class Partitioner(Rewriter):
    """`lengths` are those whose shards' starts and sizes the program takes, as `mesh.run` hands them over."""

    def __init__(self, function: Function, names: Names, plan: Plan, written: Collection[str]) -> None:
        super().__init__(function, names)
        self._plan, self._mesh = plan, plan.grid.mesh
        self._shards = Shards(self.builder, self._mesh, self.mapped)
        self._versions: dict[Value, dict[Spread, Any]] = defaultdict(dict)
        self._in_kernel: Choice | None = None
        self._shared_axes: dict[str, Cut] = {}
        self._shared_tensors: dict[Value, Spread] = {}
        self._unchanging: dict[Any, Value] = {}  # the tensors that a collective can take in the place of their loads
        self._inputs = {x for x in function.parameters if x.name not in written}
        self.lengths: dict[tuple[Index, Axes], None] = {}

    def program(self, name: str, scalars: Sequence[Value], tensors: Sequence[Value]) -> Function:
        with self.builder as builder:
            self._shards.take_rank()
            for each in scalars:
                builder.keep_parameter(each, each.name in self.function.sizes)
                self._deliver(each, {Spread(()): canonical(each)} if not each.shape else {})
            local = [
                Value(x.name, TensorType(x.dtype, self._shape(self._plan.tensors.of(x), x.shape))) for x in tensors
            ]
            for old, new in zip(tensors, local, strict=True):
                self.replace(old, new)
            self.block(tuple(x for x in self.function.body if not set(getattr(x, "results", ())) & set(tensors)))
            for each in local:
                builder.keep_parameter(each)
            return builder.finish(builder.names.fresh(name))

    def _within(self, cut: Cut | None, extent: Index) -> tuple[Index, Index]:
        """The first position of the axis that is the rank's, and how many are."""
        if cut is None:
            return 0, self.mapped(extent)
        if cut.length != self._mesh.count(*cut.over) and (cut.length, cut.over) not in self.lengths:
            self.lengths[cut.length, cut.over] = None
            self._shards.take_piece(cut.length, cut.over)
        low, count = (each * cut.scale for each in self._shards.piece(cut.length, cut.over))
        if cut.spans(extent):
            return low, count
        first, last = (minimum(maximum(edge - cut.start, 0), extent) for edge in (low, low + count))
        return first, maximum(last - first, 0)

    def _firsts(self, spread: Spread, shape: Shape) -> Shape:
        return tuple(self._within(cut, n)[0] for cut, n in zip(spread.cuts, shape, strict=True))

    def _shape(self, spread: Spread, shape: Shape) -> Shape:
        return tuple(self._within(cut, n)[1] for cut, n in zip(spread.cuts, shape, strict=True))

    def block(self, block: Block) -> None:
        if self._in_kernel:
            super().block(block)
            return
        for piece in pieces(block):
            self.builder.where = piece[0].where
            if is_opaque(piece):
                self._kernel(piece)
            elif isinstance(piece[0], Op):
                self._operator(piece[0])
            else:
                super().block(piece)

    def _operator(self, op: Op) -> None:
        if op.name in ("layout.declare", "graph.segment", "graph.on_mesh"):
            return
        made: dict[Value, dict[Spread, Any]] = {x: {} for x in op.results}
        for choice in self._plan.choices[op]:
            args = self.mapped(op.args)
            for path, spread in choice.wanted.items():
                args = with_operand(args, path, self._versions[operand_at(op.args, path)][spread])
            for x, value in zip(op.results, self._local(op, self._plan.rules[op], choice, args), strict=True):
                if op.name == "op.load" and op.args[0] in self._inputs:
                    self._unchanging[value] = args[0]
                if is_memory(x):
                    self.replace(x, value)
                else:
                    made[x][choice.result if len(choice.result.cuts) == len(x.shape) else Spread.whole(x.shape)] = value
        for x, versions in (each for each in made.items() if each[1]):
            self._deliver(x, versions)

    def _deliver(self, x: Value, versions: dict[Spread, Any]) -> None:
        """Makes a value in every way that it is wanted, at once, so that its collectives start as early as can be."""
        demands = [each for each in self._plan.demands[x] if each not in versions]
        for want in sorted(demands, key=lambda each: len(each.sharded)):
            have = min(versions, key=lambda each: _cost(each, want))
            if have.pending - want.pending and len(demands) > 1:  # sum it once
                versions[have.leaving(want.pending)] = self._moved(x, versions[have], have, have.leaving(want.pending))
                have = have.leaving(want.pending)
            versions[want] = self._moved(x, versions[have], have, want)
        self._versions[x] = versions
        if (whole := Spread.whole(x.shape)) in versions:
            self.replace(x, versions[whole])

    def _moved(self, x: Value, value: Any, have: Spread, want: Spread) -> Any:
        builder = self.builder
        for kind, axes, made in steps(have, want):
            at, to, shape = self._firsts(have, x.shape), self._firsts(made, x.shape), self._shape(made, x.shape)
            if kind == "slice":
                value = builder.op("slice", value, tuple((b - a, n, 1) for a, b, n in zip(at, to, shape, strict=True)))
            else:
                if (term := self._unchanging.get(value)) is None:
                    term = builder.op("empty", self._shape(have, x.shape), dtype=x.dtype, named=stem(x.name) or "part")
                    builder.do("store", term, value)
                attrs: dict[str, Any] = {"over": tuple(each for each in self._mesh.names if each in axes)}
                attrs |= {"combine": have.combine} if "reduce" in kind else {}
                arrived = builder.op(f"mesh.{kind}", term, at, to, shape, named=stem(term.name), **attrs)
                self._unchanging[value := builder.op("load", arrived)] = arrived
            have = made
        if (added := want.pending - have.pending) and not self._plan.is_zero(x):
            value = builder.op("select", self._shards.is_first(sorted(added)), value, 0)
        return canonical(value)

    def _local(self, op: Op, rule: Rule, choice: Choice, args: tuple[Any, ...]) -> Sequence[Any]:
        builder, tensors, name = self.builder, self._plan.tensors, op.name
        if name in (*PINS, "layout.annotate"):
            return args[:1]
        if name == "op.print":
            with builder.when(self._shards.is_first(self._mesh.names)):
                return builder.do(name, *args, **op.attrs)
        if name in WRITES and (pending := tensors.of(op.args[0]).pending) and (1,) not in choice.wanted:
            value = builder.full(args[1], op.args[0].dtype)
            args = args[0], builder.op("select", self._shards.is_first(sorted(pending)), value, 0)
        if not op.results or name in READS:
            return builder.do(name, *args, named=stem(str(op.results and op.result)), **op.attrs)
        x = op.results[0]
        spread = tensors.of(x) if is_memory(x) else choice.result
        if not (spread.axes or choice.cuts or rule.counted):
            return builder.do(name, *args, named=stem(x.name), **op.attrs)
        shape = self._shape(spread, x.shape)
        if name in ("op.empty", "op.variable"):
            args = (shape,)
        elif name in ("op.full", "op.broadcast", "op.reshape"):
            args = args[0], shape
        elif name == "op.arange":
            args = args[0] + self._firsts(spread, x.shape)[0] * args[2], shape[0], args[2]
        elif name == "op.slice":
            outer = choice.wanted.get((0,)) or tensors.of(op.args[0])
            args = args[0], self._index(args[1], outer, op.args[0].shape, spread, x.shape)
        elif name == "graph.update":
            inner = choice.wanted.get((1,), Spread(()))
            args = *args[:2], self._index(args[2], spread, x.shape, inner, getattr(op.args[1], "shape", ()))
        elif name in ("op.gather", "graph.scatter"):
            args = self._points(op, rule, choice, args)
        elif name == "op.reduce" and spread.combine in ("max", "min"):
            if builder.facts.lt(0, args[0].shape[op.attrs["axis"]]):
                return [builder.op("reduce", args[0], **op.attrs)]
            return [builder.get(extreme_of(builder, args[0], **op.attrs))]
        made = builder.do(name, *args, named=stem(x.name), **op.attrs)
        if name == "op.concatenate" and made[0].shape != shape:  # equal, though not written alike
            return [builder.op("slice", made[0], tuple((0, n, 1) for n in shape))]
        return made

    def _index(self, index: Any, outer: Spread, whole: Shape, inner: Spread, part: Shape) -> tuple[Any, ...]:
        """A slice's index, from the rank's shard of the whole to its shard of the part."""
        firsts, runs = iter(self._firsts(outer, whole)), iter(zip(inner.cuts, part, strict=True))
        items = []
        for item in index:
            first = 0 if item is None else next(firsts)
            cut, extent = next(runs) if item is None or isinstance(item, tuple) else (None, 0)
            start, size = self._within(cut, extent)
            items.append((item[0] + start - first, size, 1) if cut else item)
        return tuple(items)

    def _points(self, op: Op, rule: Rule, choice: Choice, args: tuple[Any, ...]) -> tuple[Any, ...]:
        builder, (source, index, mask, value) = self.builder, args
        path, links = next(((p, x) for p, x in rule.operands.items() if p != (0,) and x), (None, rule.result))
        extents = operand_at(op.args, path).shape if path else op.result.shape
        shape, index = self._shape(spread_by(links, choice.cuts), extents), list(index)
        for at, (cut, n) in enumerate(zip(choice.wanted[(0,)].cuts, op.args[0].shape, strict=True)):
            if (axis := rule.counted.get(at)) is not None:
                items = tuple((0, size, 1) if each == axis else None for each, size in enumerate(shape))
                index[at] = builder.op(
                    "broadcast", builder.op("slice", builder.op("arange", 0, shape[axis], 1), items), shape
                )
            elif cut:
                first, size = self._within(cut, n)
                index[at] = own = builder.op("sub", index[at], first)
                inside = builder.op("ge", own, 0) & builder.op("lt", own, size)
                mask = inside if mask is True else builder.op("and_", mask, inside)
                value = 0 if op.name == "op.gather" else value
        return source, tuple(index), mask, value

    def _kernel(self, piece: Block) -> None:
        """A tensor that is not spread as the kernel wants goes in as a copy, and comes back if it is written."""
        builder, plan = self.builder, self._plan
        rule, (choice,) = plan.kernels[piece[0]], plan.choices[piece[0]]
        wanted = {x: spread_by(links, choice.cuts) for x, links in rule.tensors.items()}
        originals = {x: self.mapped(x) for x in wanted if wanted[x] != plan.tensors.of(x)}
        for x, original in originals.items():
            moved = self._moved(x, builder.op("load", original), plan.tensors.of(x), wanted[x])
            self.replace(x, builder.op("empty", self._shape(wanted[x], x.shape), dtype=x.dtype, named=stem(x.name)))
            builder.do("store", self.mapped(x), moved)
        cuts = {index: link.of_axis(choice.cuts.get(link.label)) for index, link in rule.axes.items()}
        self._shared_axes = {index: cut for index, cut in cuts.items() if cut}
        self._in_kernel, self._shared_tensors = choice, wanted
        self.block(piece)
        self._in_kernel, self._shared_axes = None, {}
        for x, original in originals.items():
            if x in rule.written:
                moved = self._moved(x, builder.op("load", self.mapped(x)), wanted[x], plan.tensors.of(x))
                builder.do("store", original, moved)
            self.replace(x, original)
        for x in (x for each in piece for x in getattr(each, "results", ()) if not is_memory(x)):
            self._deliver(x, {Spread.whole(x.shape): self.mapped(canonical(x))})

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        """A shared loop counts from the start of the rank's shard, and its body still sees global indices."""
        own = []
        for axis in axes:
            if cut := self._shared_axes.get(axis.index):
                first, size = self._within(cut, axis.stop)
                self.replace(Value(axis.index, INDEX), symbol(axis.index) + first)
                axis = replace(axis, stop=size)
            own.append(axis)
        super().loop(loop, own)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        """Of a kernel."""
        x = op.args[0] if op.args else None
        if op.name in PINS and (op.name != "layout.relayout" or is_placing(op)):
            self.replace(op.result, args[0])
        elif op.name == "op.slice" and x in self._shared_tensors and self._shared_tensors[x].sharded:
            axes = iter(zip(self._shared_tensors[x].cuts, x.shape, strict=True))
            items = []
            for item in args[1]:
                first = 0 if item is None else self._within(*next(axes))[0]
                items.append(
                    (item[0] - first, *item[1:]) if isinstance(item, tuple) else item - first if first != 0 else item
                )
            self.become(op, op.name, args[0], tuple(items))
        else:
            super().op(op, args)


def _cost(have: Spread, want: Spread) -> tuple[int, int]:
    kinds = [kind for kind, _, _ in steps(have, want)]
    return sum(kind != "slice" for kind in kinds), len(kinds)
