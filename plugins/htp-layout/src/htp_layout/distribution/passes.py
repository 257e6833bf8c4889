"""The steps from a program on a mesh to the kernels of one rank."""

from __future__ import annotations

from functools import reduce
from operator import mul
from typing import Any

import htp
from htp_layout.distribution.exchanges import WAITING
from htp_layout.distribution.folding import can_fold, folded
from htp_layout.distribution.inference import Inference
from htp_layout.distribution.lifting import lift_one
from htp_layout.distribution.outlining import as_part, outline
from htp_layout.distribution.overlapping import overlapped
from htp_layout.distribution.partition import partition
from htp_layout.distribution.placements import Mesh
from htp_layout.distribution.program import PROGRAM
from htp_layout.distribution.repairing import settle
from htp_layout.distribution.roots import mesh_of
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Op, walk_ops
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value, is_tensor, type_of

_MOST_LIFTS = 256  # a loop whose collectives stay in it runs its iterations one after another, which is right too


def inferred(function: Function, names: Names) -> Function:
    mesh = mesh_of(function)
    Inference(function, names, mesh, strict=True).run()
    return _ShowInferred(settle(function, names, mesh), names).run()


class _ShowInferred(Rewriter):
    """Declares what each root without an annotation was found to be."""

    def __init__(self, inference: Inference, names: Names) -> None:
        super().__init__(inference.function, names)
        self._inference = inference

    def block(self, block: Block) -> None:
        for parameter in self.function.parameters if block is self.function.body else ():
            self._show(parameter)
        super().block(block)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        super().op(op, args)
        if op.name == "op.empty":
            self._show(op.result)

    def _show(self, root: Value) -> None:
        inference = self._inference
        if is_tensor(root) and not inference.roots.is_declared(root):
            facet = repr(inference.roots.of(root).dist(inference.mesh))
            self.builder.do("layout.declare", root, facet=facet, role="inferred")


class LiftCollectives(htp.Pass):
    """Splits each parallel loop at its collectives, which then move whole tensors, once."""

    requires = ("tile.normal-form", "layout.lowered")

    def match(self, unit: htp.Unit, context: htp.Context) -> bool:
        assert isinstance(unit, TileUnit)
        mesh = mesh_of(unit.entry)
        inference = settle(unit.entry, unit.names, mesh)
        for _ in range(0 if can_fold(unit.entry, context.target) else _MOST_LIFTS):
            if (lifted := lift_one(inference, unit.names)) is None:
                break
            inference = settle(lifted, unit.names, mesh)
        unit.tables[_SETTLED] = inference
        return inference.function is not unit.entry

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        unit.functions = [*unit.functions[:-1], unit.tables[_SETTLED].function]


_SETTLED = "layout.settled"


class SplitAtCollectives(htp.Pass):
    """Writes the program of one rank: collectives, and between them kernels that the target compiles as it does any."""

    requires = ("tile.normal-form", "layout.lifted")

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        inference = unit.tables.pop(_SETTLED, None)
        if inference is None or inference.function is not unit.entry:
            inference = settle(unit.entry, unit.names, mesh_of(unit.entry))
        if can_fold(unit.entry, context.target):
            unit.functions = [*unit.functions[:-1], folded(inference, unit.names)]
            return
        helpers, (program, make_entry) = unit.functions[:-1], partition(inference, unit)
        kernels, program = outline(overlapped(program), unit.names)
        unit.functions = [*helpers, *kernels, program, make_entry(program)]
        unit.parts = {kernel.name: as_part(kernel, helpers, unit) for kernel in kernels}
        as_mesh_package(unit, inference.mesh)


def as_mesh_package(unit: TileUnit, mesh: Mesh) -> None:
    """Ends the pipeline of a unit whose entry is a `mesh.run`, and whose parts are the kernels that it calls."""
    unit.files[PROGRAM] = unit.render().encode()
    unit.entrypoints[0]["mesh"] = {
        "axes": dict(mesh.axes),
        "kernels": list(unit.parts),
        "collectives": [_described(op) for each in unit.functions for op in walk_ops(each.body) if op.name in WAITING],
    }
    unit.binding = "mesh"


def _described(op: Op) -> dict[str, Any]:
    """`bytes` is the size of the block that one rank brings, in the names of the rank's program."""
    block = type_of(op.args[0])
    return {
        "collective": op.name.removeprefix("mesh."),
        "over": list(op.attrs["over"]),
        "dtype": block.dtype.name,
        "bytes": str(reduce(mul, block.shape, block.dtype.itemsize)),
        "line": op.where and op.where.line,
    }
