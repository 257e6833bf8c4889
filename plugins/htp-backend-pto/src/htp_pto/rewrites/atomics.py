"""A core has no atomics, so their loops run in order. There, an update of distinct elements is plain vector work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import htp
from htp_passes.base import FunctionPass
from htp_passes.serial import each_index
from htp_passes.simplify import remove_dead_code
from htp_passes.storage import is_tile
from htp_passes.turns import serialised
from htp_tile import symbolic
from htp_tile.normal.analyses import DefUse
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, walk_ops
from htp_tile.portable.combining import UPDATES


class UpdateByTiles(FunctionPass):
    def rewrite(self, function: Function, names: Names, context: htp.Context) -> Function:
        updater = _Updater(function, names)
        return remove_dead_code(updater.run()) if updater.distinct else function


class _Updater(Rewriter):
    """`distinct` has, for each atomic that it takes, the axes of the tensor that its tile's last axes run along."""

    def __init__(self, function: Function, names: Names) -> None:
        super().__init__(function, names)
        self._def_use = DefUse(function)
        atomics = (op for op in walk_ops(function.body) if op.name == "op.atomic")
        self.distinct = {op: axes for op in atomics if (axes := self._whole_axes(op))}

    def _whole_axes(self, op: Op) -> list[int]:
        x, indices, mask = op.args[:3]
        shape, found = op.result.shape, list[int]()
        if op.attrs["kind"] not in UPDATES or mask is not True or self._def_use.users[op.result.name]:
            return found
        varying = [self._varies_along(each) for each in indices]
        for axis in reversed(range(len(shape))):
            at, *others = [at for at, each in enumerate(varying) if axis in each] or [-1]
            is_whole = at >= 0 and not others and x.shape[at] == shape[axis] and self._counts(indices[at])
            if not is_whole or (found and at > found[0]):
                break
            found.insert(0, at)
        return found

    def _varies_along(self, index: Any) -> set[int]:
        made = self._def_use.producer(index) if is_tile(index) else None
        if made and made.name == "op.broadcast":
            return {axis for axis, n in enumerate(getattr(made.args[0], "shape", ())) if n != 1}
        return {axis for axis, n in enumerate(getattr(index, "shape", ())) if n != 1}

    def _counts(self, index: Any) -> bool:
        """Whether it is 0, 1, 2 and so on, with axes added and stretched."""
        made = self._def_use.producer(index) if is_tile(index) else None
        if made is None or made.name == "op.arange":
            return made is not None and (made.args[0], made.args[2]) == (0, 1)
        if made.name == "op.slice":
            is_same = [each for each in made.args[1] if each is not None] == [(0, n, 1) for n in made.args[0].shape]
            return is_same and self._counts(made.args[0])
        return made.name == "op.broadcast" and self._counts(made.args[0])

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        super().loop(loop, axes)
        if loop.parallel and any(op in self.distinct for op in walk_ops(loop.body)):
            made = self.builder.statements.pop()
            assert isinstance(made, Loop)
            self.builder.statements += serialised(made, self.builder.names)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op not in self.distinct:
            super().op(op, args)
            return
        builder, whole, (x, indices, _, value) = self.builder, self.distinct[op], args
        shape = self.mapped(op.result.shape)
        outer, inner = shape[: -len(whole)], shape[-len(whole) :]
        # An empty tile has no first element, to take the other indices from.
        with builder.when(builder.op("gt", symbolic.product(inner), 0)), each_index(builder, outer) as row:

            def item(at: int) -> Any:
                if at in whole:
                    return 0, x.shape[at], 1
                if not is_tile(indices[at]):
                    return indices[at]
                # A task that has failed a check leaves garbage for the later ones.
                given = builder.op("slice", indices[at], (*row, *[0] * len(whole))).index
                return symbolic.maximum(symbolic.minimum(given, x.shape[at] - 1), 0)

            part = builder.op("slice", x, tuple(map(item, range(len(x.shape)))))
            own = builder.op("slice", value, (*row, *((0, n, 1) for n in inner))) if row and is_tile(value) else value
            builder.do("store", part, builder.op(UPDATES[op.attrs["kind"]], builder.op("load", part), own))
