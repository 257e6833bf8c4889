"""Meshes across processes: under a launcher, each process is one rank. Names are imported when first used."""

from importlib import import_module
from typing import Any

from htp_distributed import environment

_HOMES = {
    "Sharded": "arrays",
    "from_local": "arrays",
    "load": "files",
    "rank": "world",
    "save": "files",
    "shard": "arrays",
    "size": "world",
    "traffic": "reporting",
    "using": "world",
}
__all__ = sorted(_HOMES)

environment.share_cores()
environment.disown_children()
if place := environment.mpi_place():
    import_module(f"{__name__}.ending").prepare(*place)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
