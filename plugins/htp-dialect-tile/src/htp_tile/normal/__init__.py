"""The tile dialect's normal form and its shared analyses: what passes and backends are written against."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "analyses": "DefUse Memory Region free_names last_uses",
    "builder": "Builder",
    "rewriter": "Rewriter",
    "statements": "Axis Function If Loop Op walk",
    "types": "PointerType TensorType TileType VariableType",
    "unit": "TileUnit parse",
    "values": "Value",
    ".snapshot": "Snapshot",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
