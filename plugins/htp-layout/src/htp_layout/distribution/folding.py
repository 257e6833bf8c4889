"""For a target whose cores are its ranks: the program keeps its global values, and a rank is a loop's worker."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import htp
from htp.capabilities import parse_all
from htp_layout.distribution.inference import Inference
from htp_layout.distribution.ownership import entered
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, walk
from htp_tile.normal.values import is_tensor


def can_fold(function: Function, target: htp.Target) -> bool:
    """Code that each rank runs waits for the others, which a worker can't."""
    has_cores = any(each.name == "mesh.on-cores" for each in parse_all(target.capabilities))
    return has_cores and not any(isinstance(each, Loop) and entered(each) for each in walk(function.body))


def folded(inference: Inference, names: Names) -> Function:
    return _Folder(inference, names).run()


class _Folder(Rewriter):
    def __init__(self, inference: Inference, names: Names) -> None:
        super().__init__(inference.function, names)
        self._inference = inference

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        owned, mesh = self._inference.owned if loop.parallel else {}, self._inference.mesh
        placed = [
            x.hinted(level="core", workers=mesh.count(*owned[x.index].over)) if x.index in owned else x for x in axes
        ]
        super().loop(loop, placed)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if not op.name.startswith("layout."):
            super().op(op, args)
        elif op.results and is_tensor(op.result) and op.intrinsic.effects.allocates:
            self.become(op, "empty", args[0].shape, dtype=op.result.dtype)
            self.builder.do("store", self.mapped(op.result), self.builder.op("load", args[0]))
        elif op.results:
            self.replace(op.result, args[0])
