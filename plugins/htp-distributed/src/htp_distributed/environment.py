"""What an MPI launcher has told this process."""

from __future__ import annotations

import os

_PLACES = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)
_NEIGHBOURS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "LOCAL_WORLD_SIZE")
_OWNER = "HTP_RANK_PID"


def is_child_of_rank() -> bool:
    """A rank's own child processes inherit its variables, but are no ranks."""
    return os.environ.get(_OWNER, own := str(os.getpid())) != own


def own_rank() -> None:
    os.environ.setdefault(_OWNER, str(os.getpid()))


def mpi_place() -> tuple[int, int] | None:
    """This process's rank, and the number of ranks, if there are several."""
    for rank, size in _PLACES:
        if rank in os.environ and _number(size) > 1 and not is_child_of_rank():
            return _number(rank), _number(size)
    return None


def share_cores() -> None:
    """Ranks on one machine divide its cores, unless the user or the launcher has done so."""
    ranks, cores = max(map(_number, _NEIGHBOURS)), os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    if ranks > 1 and not os.environ.get("HTP_NUM_THREADS") and allowed * ranks > cores:
        os.environ["HTP_NUM_THREADS"] = str(max(1, allowed // ranks))


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isascii() and text.isdigit() else 0
