"""MLIR islands: passes that hand a region of a program to MLIR and take the result back."""

from htp_mlir.diagnostics import location
from htp_mlir.island import Artifacts, Island
from htp_mlir.plugin import island_extensions

__all__ = ["Artifacts", "Island", "island_extensions", "location"]
