"""Turns a function of global values into the one that each rank runs on its shards."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from htp_layout.distribution import refusals
from htp_layout.distribution.inference import Inference
from htp_layout.distribution.joins import POINTWISE, operand_at, with_operand
from htp_layout.distribution.lifting import is_move
from htp_layout.distribution.narrowing import summed_cut
from htp_layout.distribution.ownership import entered
from htp_layout.distribution.roots import is_placing
from htp_layout.distribution.shards import Shards, extreme_of
from htp_layout.distribution.spreads import Spread
from htp_layout.distribution.views import is_view, source_axes
from htp_tile.dtypes import DType, i64
from htp_tile.normal.analyses import defined_names
from htp_tile.normal.builder import Builder
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Block, Function, Loop, Op, walk, walk_ops
from htp_tile.normal.types import INDEX, TensorType
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Operand, Value, canonical, is_literal, is_tensor
from htp_tile.symbolic import Index


def partition(inference: Inference, unit: TileUnit) -> tuple[Function, Callable[[Function], Function]]:
    """The rank's program, and what makes the entry that runs it on every rank. Results become parameters."""
    function, mesh = inference.function, inference.mesh
    results = [inference.views.parts[str(each)].root for each in function.results]
    tensors = [*filter(is_tensor, function.parameters), *results]
    scalars = [each for each in function.parameters if not is_tensor(each)]
    partitioner = _Partitioner(inference, unit)
    program, dims = partitioner.program(scalars, tensors)
    written = {*(root.name for root in results)}.union(*map(inference.memory.writes, function.body))

    def place(tensor: Value) -> tuple[Any, ...]:
        spread = inference.spreads[tensor.name]
        return (
            tuple(cut.over if cut else () for cut in spread.cuts),
            tuple(sorted(spread.pending)),
            tensor.name in written,
        )

    def make_entry(program: Function) -> Function:
        builder = Builder(unit.names, unit.signature.where)
        for each in function.parameters:
            builder.keep_parameter(each, each.name in function.sizes)
        parts = [inference.views.parts[str(each)] for each in function.results]
        for part in parts:
            for op in (inference.def_use.producer(part.root), *part.steps):
                assert op is not None
                builder.append(replace(op, id=unit.names.next_id()))
        lengths, cuts = tuple(length for length, _ in dims), tuple(over for _, over in dims)
        attrs: dict[str, Any] = {"mesh": mesh.axes, "cuts": cuts, "places": tuple(map(place, tensors))}
        builder.do("mesh.run", program.callee, scalars, lengths, tensors, **attrs)
        return builder.finish(function.name, function.results)

    return program, make_entry


class _Partitioner(Rewriter):
    def __init__(self, inference: Inference, unit: TileUnit) -> None:
        super().__init__(inference.function, unit.names)
        self._inference, self._spreads, self._name = inference, inference.spreads, unit.name
        self._shards = Shards(self.builder, inference.mesh, self.mapped)
        self._given: set[str] = set()
        self._taken: frozenset[str] = frozenset()

    def program(self, scalars: Sequence[Value], tensors: Sequence[Value]) -> tuple[Function, list[Any]]:
        cuts = (cut for tensor in tensors for cut in self._spreads[tensor.name].cuts if cut)
        dims = list(dict.fromkeys((cut.length, cut.over) for cut in cuts))
        with self.builder as builder:
            self._shards.take_rank()
            for each in scalars:
                builder.keep_parameter(each, each.name in self.function.sizes)
            for length, over in dims:
                self._shards.take_piece(length, over)
            for each in tensors:
                shape = self._shards.shape(self._spreads[each.name], each.shape)
                self.replace(each, builder.keep_parameter(Value(each.name, TensorType(each.dtype, shape))))
                self._given.add(each.name)
            self.block(self.function.body)
            return builder.finish(builder.names.fresh(f"{self._name}_on_rank")), dims

    def block(self, block: Block) -> None:
        with self._shards.scope():
            super().block(block)

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        outer = self._taken
        if enter := entered(loop):
            self._ranks(loop, enter.attrs["over"])
        else:
            own = []
            for written, axis in zip(loop.axes, axes, strict=True):
                cut = self._inference.owned.get(axis.index)
                self._taken |= set(cut.over if cut else ())
                cut = cut or summed_cut(self._inference, loop, written)
                own.append(self._shards.narrowed(axis, cut) if cut else axis)
            super().loop(loop, own)
        self._taken = outer

    def _ranks(self, loop: Loop, over: tuple[str, ...]) -> None:
        """Each rank runs its own iteration. What they write to a tensor that each has a copy of is merged."""
        inference, builder = self._inference, self.builder
        self._taken |= set(over)
        for axis, name in zip(loop.axes, over, strict=True):
            self.replace(Value(axis.index, INDEX), self._shards.rank[name])
        inside = {name for each in walk([loop]) for name in defined_names(each)}
        shared = []
        for name in sorted(inference.memory.writes(loop) - inside):
            root = inference.views.parts[name].root
            if axes := tuple(axis for axis in over if axis not in self._spreads[name].sharded):
                self._refuse_unmergeable(loop, root)
                shared.append((self.mapped(root), builder.op("load", self.mapped(root), named=f"{root}_before"), axes))
        self.block(loop.body)
        builder.where = loop.where
        for tensor, before, axes in shared:
            builder.do("mesh.merge", tensor, before, over=axes)

    def _refuse_unmergeable(self, loop: Loop, root: Value) -> None:
        for op in walk_ops(loop.body):
            if op.intrinsic.effects.atomic and root.name in self._inference.memory.writes(op):
                message = f"each rank has its own copy of `{root}`, so an atomic can't combine the ranks' updates"
                raise refusals.unsupported(message, op.where, "sum them with `lay.all_reduce`, and let one rank write")
        made = self._inference.definition(root.name)
        around = {None, *self._ancestors(loop)}
        if made is not None and self._inference.def_use.parents[made] not in around:
            message = f"ranks write `{root}`, which was made in a block that has ended"
            raise refusals.unsupported(message, loop.where, "make the tensor before the loop or branch")

    def _ancestors(self, statement: Any) -> list[Any]:
        parent = self._inference.def_use.parents[statement]
        return [] if parent is None else [parent, *self._ancestors(parent)]

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name == "mesh.enter" or (op.name == "layout.declare" and self._is_idle_declaration(op)):
            return
        if op.results and (op.results[0].name in self._given or op.results[0].name in self._inference.irregular):
            return
        if is_move(op):
            self._move(op, args[0])
            return
        for path, wanted in self._inference.wanted.get(op.id, {}).items():
            args = with_operand(args, path, self._operand(op, path, wanted))
        if op.name == "layout.annotate" and is_placing(op):
            self.replace(op.result, args[0])
        elif op.name in ("layout.shard_start", "layout.shard_size"):
            self.replace(op.result, self._shards.piece(op.args[0], op.attrs["over"])[op.name == "layout.shard_size"])
        elif op.name == "op.reduce" and op.attrs["kind"] in ("max", "min") and self._spreads[op.result.name].pending:
            self.become(op, "get", extreme_of(self.builder, args[0], **op.attrs))
        elif op.name in ("op.print", "op.breakpoint"):
            quiet = [axis for axis in self._inference.mesh.names if axis not in self._taken]
            self.builder.choose(
                self._shards.is_first(quiet), lambda: self.become(op, op.name, *args, **op.attrs), lambda: None
            )
        else:
            self.become(op, op.name, *self._local_arguments(op, args), **op.attrs)

    def _is_idle_declaration(self, op: Op) -> bool:
        return is_placing(op) or op.args[0].name in self._inference.irregular

    def _operand(self, op: Op, path: tuple[int, ...], wanted: Spread) -> Operand:
        written = operand_at(op.args, path)
        typed = op.results[0] if op.results else op.args[0]
        have = self._inference.spread_of(written)
        return self._for_free(written, self.mapped(written), have, wanted, getattr(typed, "dtype", i64))

    def _for_free(self, written: Any, value: Any, have: Spread, wanted: Spread, dtype: DType) -> Any:
        """This rank's part of what it has whole; and of a sum that is to be pending, the first rank keeps it all."""
        builder = self.builder
        if have.cuts != wanted.cuts:
            ranges = (
                (0, size, 1) if old == new else (*self._shards.within(new, extent), 1)
                for old, new, extent, size in zip(have.cuts, wanted.cuts, written.shape, value.shape, strict=True)
            )
            value = builder.op("slice", value, tuple(ranges))
        if (added := wanted.pending - have.pending) and not have.is_zero:
            value = builder.full(value, dtype) if is_literal(value) else value
            value = builder.op("select", self._shards.is_first(sorted(added)), value, 0)
        return canonical(value)

    def _local_arguments(self, op: Op, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if op.name in ("op.empty", "op.variable"):
            return (self._local_shape(op.result),)
        if op.name in ("op.broadcast", "op.reshape") or (op.name == "op.get" and len(args) > 1):
            return args[0], self._local_shape(op.result)
        if op.name == "op.slice":
            return args[0], self._local_index(op, args[1])
        if op.name in POINTWISE and is_tensor(args[0]):
            cuts = self._spreads[op.args[0].name].cuts
            firsts = (cut and self._shards.within(cut, n)[0] for cut, n in zip(cuts, op.args[0].shape, strict=True))
            index = (self.builder.op("sub", each, at) if at else each for each, at in zip(args[1], firsts, strict=True))
            return args[0], tuple(index), *args[2:]
        return args

    def _local_shape(self, value: Value) -> tuple[Index, ...]:
        return self._shards.shape(self._spreads[value.name], value.shape)

    def _local_index(self, op: Op, index: tuple[Any, ...]) -> tuple[Any, ...]:
        source = op.args[0]
        have = self._spreads[source.name] if is_view(op) else self._inference.wanted[op.id][(0,)]
        result_axes = {link[0]: at for at, link in enumerate(source_axes(op)) if link}
        items, axes = [], iter(range(len(have.cuts)))
        for item in index:
            axis = None if item is None else next(axes)
            if axis is None or have.cuts[axis] is None:
                items.append(item)
                continue
            first, _ = self._shards.within(have.cuts[axis], source.shape[axis])
            if not isinstance(item, tuple):
                items.append(item - first)
                continue
            at = result_axes[axis]
            start, size = self._shards.within(self._spreads[op.result.name].cuts[at], op.result.shape[at])
            items.append((item[0] + start - first, size, 1))
        return tuple(items)

    def _move(self, op: Op, value: Any) -> None:
        source, builder = op.args[0], self.builder
        have, target = self._inference.spread_of(source), self._spreads[op.result.name]
        traffic, shape = have.traffic(target), op.result.shape
        arrived = replace(target, pending=target.pending & have.pending - traffic)
        if traffic or is_tensor(source):
            reduces, gathers = not traffic.isdisjoint(have.pending), not traffic.isdisjoint(have.sharded)
            scatters = not traffic.isdisjoint(target.sharded)
            kind = (
                ("reduce_scatter" if scatters else "all_reduce")
                if reduces
                else "all_to_all"
                if scatters
                else "all_gather"
            )
            kind = "reduce_scatter" if reduces and gathers else kind
            offsets = [
                tuple(self._shards.within(*each)[0] for each in zip(side.cuts, shape, strict=True))
                for side in (have, target)
            ]
            attrs = {"over": tuple(axis for axis in self._inference.mesh.names if axis in traffic)}
            combine = {"combine": have.combine} if reduces else {}
            local = self._shards.shape(target, shape)
            value = builder.op(f"mesh.{kind}", value, *offsets, local, named=op.result.name, **attrs, **combine)
            have = arrived
        if is_tensor(source) and have.pending != target.pending:
            builder.do(
                "store", value, self._for_free(op.result, builder.op("load", value), have, target, op.result.dtype)
            )
        elif not is_tensor(source):
            value = self._for_free(op.result, value, have, target, op.result.dtype)
        self.replace(op.result, canonical(value))
