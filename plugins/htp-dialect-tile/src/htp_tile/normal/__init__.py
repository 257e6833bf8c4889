"""The tile dialect's normal form and its shared analyses: what passes and backends are written against."""

from __future__ import annotations

from importlib import import_module
from typing import Any

# Imported on first use, so that running a package loads none of this.
_HOMES = {
    "htp_tile.normal.analyses": "DefUse Memory Region free_names last_uses",
    "htp_tile.normal.builder": "Builder",
    "htp_tile.normal.rewriter": "Rewriter",
    "htp_tile.normal.statements": "Axis Function If Loop Op walk",
    "htp_tile.normal.types": "PointerType TensorType TileType VariableType",
    "htp_tile.normal.unit": "TileUnit parse",
    "htp_tile.normal.values": "Value",
    "htp_tile.snapshot": "Snapshot",
}
__all__ = [name for names in _HOMES.values() for name in names.split()]


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
