"""MLIR islands: passes that hand a region of a program to MLIR and take the result back."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from htp_mlir.plugin import island_extensions

if TYPE_CHECKING:
    from htp_mlir.diagnostics import location
    from htp_mlir.island import Artifacts, Island

__all__ = ["Artifacts", "Island", "island_extensions", "location"]

# Imported on first use, because every process that lists the plugins imports this package.
_HOMES = {"Artifacts": "island", "Island": "island", "location": "diagnostics"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
