"""Processes and channels: `import htp_csp as csp`."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "annotations": "Event In Out affine",
    "language": "channel channels select",
    "programs": "pipeline process",
    "helpers": "broadcast gather merge scatter",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
