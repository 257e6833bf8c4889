"""An outsider's plugin, with one island."""

import htp
from htp_mlir import island_extensions


@htp.hookimpl
def htp_extensions():
    summary = "Hoists arithmetic out of a loop with MLIR."
    requires = ["tile.normal-form", "slot.tiles"]
    return island_extensions("mlir-hoist", "htp_hoist.island:Hoist", requires=requires, summary=summary)
