"""The last pass that both templates share, and the one by which the second reaches its island."""

from __future__ import annotations

from dataclasses import dataclass

import htp
from htp_cuda.instructions.ptx import CODE
from htp_passes.expand import Expand
from htp_tile.normal.statements import walk_ops
from htp_tile.normal.unit import TileUnit


@dataclass
class ExpandKernels(Expand):
    """Expands every function but the entry, which is the host's and is never printed."""

    target: str = CODE
    name: str = "expand-kernels"

    def match(self, unit: htp.Unit, context: htp.Context) -> bool:
        assert isinstance(unit, TileUnit)
        is_handled = self._predicate(context)
        return not all(is_handled(op) for function in unit.functions[:-1] for op in walk_ops(function.body))

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        unit.functions = [*self.expanded(unit.functions[:-1], unit.names, context), unit.entry]


class CompileNvvm(htp.Pass):
    """Imports the island only to run it, so that without htp-mlir the template merely lacks a capability."""

    requires = ("tile.normal-form", "mlir.islands")
    hint = "install the plugin `htp-mlir`, or use the pipeline `nvrtc`"

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        from htp_cuda.printing.island import NvvmIsland

        NvvmIsland().apply(unit, context)
