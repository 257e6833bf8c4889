"""The CUDA backend."""

from htp_tile.lazy import lazy_names

_HOMES = {
    "simulator.options": "counting landing",
    "runtime.libraries": "DeviceArray",
    "tiles.language": "cp_async mma stmatrix tma_load wgmma",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)
