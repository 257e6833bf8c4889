"""Meshes across processes: under a launcher, each process is one rank. Names are imported when first used."""

from importlib import import_module

from htp_distributed import environment
from htp_tile.lazy import lazy_names

_HOMES = {
    "arrays": "Sharded from_local shard",
    "files": "load save",
    "world": "rank size using",
    "reporting": "traffic",
}
__all__, __getattr__, __dir__ = lazy_names(__name__, _HOMES)

environment.share_cores()
environment.disown_children()
if place := environment.mpi_place():
    import_module(f"{__name__}.ending").prepare(*place)
