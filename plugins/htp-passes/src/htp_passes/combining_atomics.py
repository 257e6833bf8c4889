"""Spares the atomics of a parallel loop whose iterations all add to the same elements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import htp
from htp_passes.base import FunctionPass
from htp_passes.cloning import Cloner
from htp_passes.machine import Simd
from htp_passes.simplify import remove_dead_code
from htp_passes.storage import is_tile
from htp_tile.normal.analyses import DefUse, Memory, defined_names
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, walk, walk_ops
from htp_tile.normal.values import names_in
from htp_tile.symbolic import cdiv, maximum, symbol

_SHARES = 4  # for each core, so that a slow one can be helped


class CombineAtomics(FunctionPass):
    """Each share of the loop adds up its tiles in a variable, and adds that to memory once."""

    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        if not any(op.name == "op.atomic" for op in walk_ops(function.body)):
            return function
        combiner = _Combiner(function, names, Simd.of(context.target.hardware).cores)
        combined = combiner.run()
        return remove_dead_code(combined) if combiner.changed else function


class _Combiner(Rewriter):
    def __init__(self, function: Function, names: Names, cores: int) -> None:
        super().__init__(function, names)
        self._def_use, self._memory, self._cores = DefUse(function), Memory(function), cores
        self.changed = False

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        # Products and inner parallel loops size their work by the loop as it is.
        inside = walk(loop.body)
        is_plain = not any(
            x.name == "op.matmul" if isinstance(x, Op) else getattr(x, "parallel", False) for x in inside
        )
        for axis in axes if loop.parallel and is_plain and not any(each.hints for each in axes) else ():
            if axis.step is None or (axis.step == 1 and not axis.size):
                atomics = (op for op in loop.body if isinstance(op, Op) and self._is_sum(loop, op))
                if found := {op: ops for op in atomics if (ops := self._destination(loop, axis, op)) is not None}:
                    return self._in_shares(loop, axes, axis, found)
        super().loop(loop, axes)

    def _is_sum(self, loop: Loop, op: Op) -> bool:
        if op.name != "op.atomic" or op.attrs.get("order", "relaxed") != "relaxed":
            return False
        value, written, memory = op.args[3], self._memory.writes(op), self._memory
        is_alone = not any(written & (memory.reads(each) | memory.writes(each)) for each in loop.body if each is not op)
        is_unused = not self._def_use.users[op.result.name]
        return op.attrs["kind"] == "add" and is_tile(value) and not value.dtype.is_narrow and is_alone and is_unused

    def _destination(self, loop: Loop, axis: Axis, op: Op) -> list[Op] | None:
        """The loop's statements that say where the atomic adds, if that is the same all along the axis."""
        varying = {axis.index, axis.size, *(name for each in loop.body for name in defined_names(each))}
        if not varying.isdisjoint(names_in(op.result.shape)):
            return None
        wanted, needed = set(names_in(op.args[:3])), []
        for each in reversed(loop.body):
            if not wanted.isdisjoint(defined_names(each)):
                if not isinstance(each, Op) or not each.intrinsic.effects.pure:
                    return None
                wanted.update(each.uses)
                needed.append(each)
        return needed[::-1] if wanted.isdisjoint((axis.index, axis.size)) else None

    def _in_shares(self, loop: Loop, axes: Sequence[Axis], axis: Axis, sums: dict[Op, list[Op]]) -> None:
        builder, self.changed = self.builder, True
        size = maximum(cdiv(axis.stop - axis.start, _SHARES * self._cores), 1)
        shares = builder.axis(axis.start, axis.stop, size, "share", spans=True)
        start, count = symbol(shares.index), symbol(shares.size or "")
        with builder.loop([shares if each is axis else each for each in axes], parallel=True, like=loop):
            zeros = (
                builder.full(-0.0 if op.result.dtype.is_float else 0, op.result.dtype, op.result.shape) for op in sums
            )
            totals = {op: builder.variable(each, "total") for op, each in zip(sums, zeros, strict=True)}
            with builder.loop([replace(axis, start=start, stop=start + count)]):
                for each in loop.body:
                    if isinstance(each, Op) and each in totals:
                        builder.set(totals[each], builder.get(totals[each]) + each.args[3])
                    else:
                        self.block((each,))
            for op, destination in sums.items():
                (copies := Cloner(builder)).block(tuple(destination))
                builder.where = op.where
                builder.do("atomic", *copies.mapped(op.args[:3]), builder.get(totals[op]), **op.attrs)
