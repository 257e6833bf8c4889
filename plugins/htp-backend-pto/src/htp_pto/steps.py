"""The pipeline: from tiles to tasks, to instructions, to C++."""

from __future__ import annotations

from copy import deepcopy

import htp
from htp_passes.expand import Expand
from htp_passes.pools import PoolTensors
from htp_passes.serial import Serialise
from htp_passes.simplify import simplify
from htp_pto.printing import PtoIsland
from htp_pto.report.step import CheckAndReport
from htp_pto.rewrites.atomics import UpdateByTiles
from htp_pto.rewrites.comparisons import CompareAsIntegers
from htp_pto.scheduling import InsertFlags, MultiBuffer, PlaceBuffers
from htp_pto.support import CheckSupport, unsupported
from htp_pto.tasks.lowering import LowerKernels
from htp_pto.tasks.products import IsolateProducts
from htp_pto.tasks.sizes import ChooseCoreSizes
from htp_pto.tasks.splitting import SplitTasks
from htp_pto.vector.table import LOWERING
from htp_tile.normal.unit import TileUnit

_REWRITES = "pto.tiles"


class Compose(htp.Pass):
    """Writes out, in the kernels, the elementwise intrinsics that a core lacks. The host has them all."""

    requires = ("tile.normal-form",)
    _expand = Expand(LOWERING, own_rewrites=_REWRITES, outlines=False)

    def foresee(self, unit: htp.Unit, context: htp.Context) -> None:
        self._expand.foresee(unit, context)

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        kernels = self._expand.expanded(unit.functions[:-1], unit.names, context)
        unit.functions = [*(simplify(each, unit.names) for each in kernels), unit.entry]


class ExpandTiles(Expand):
    """Rewrites the other intrinsics that a core lacks."""

    def foresee(self, unit: htp.Unit, context: htp.Context) -> None:
        # Scans and atomics are loops by the time that this runs.
        assert isinstance(unit, TileUnit)
        ahead = TileUnit(unit.name, unit.functions, unit.signature, deepcopy(unit.names))
        Serialise().apply(ahead, context)
        super().foresee(ahead, context)


def steps() -> list[htp.Pass | type[htp.Pass] | htp.Slot | str]:
    return [
        htp.Slot("slot.tiles"),
        CompareAsIntegers,
        CheckSupport,
        UpdateByTiles,
        Serialise,
        PoolTensors(unsupported),
        ExpandTiles(LOWERING, elementwise=False, name="expand-tiles", own_rewrites=_REWRITES),
        "simplify",
        "merge-parallel",
        "fuse-addends",
        "hoist",
        ChooseCoreSizes,
        IsolateProducts,
        "obey-hints",
        htp.Slot("slot.sized-tiles"),
        SplitTasks,
        Compose,
        LowerKernels,
        MultiBuffer,
        PlaceBuffers,
        InsertFlags,
        PtoIsland(),
        CheckAndReport,
    ]
