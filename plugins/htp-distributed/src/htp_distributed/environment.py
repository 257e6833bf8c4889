"""What a launcher has told this process."""

from __future__ import annotations

import os
import sys
from typing import Any

_PLACES = (
    ("PMI_RANK", "PMI_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS"),
)
_NEIGHBOURS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "LOCAL_WORLD_SIZE")
_OWNER = "HTP_RANK_PID"
_TORCH_NEEDS = ("RANK", "MASTER_ADDR", "MASTER_PORT")

_parents_groups: list[Any] = []


def is_child_of_rank() -> bool:
    """A rank's own child processes inherit its variables, but are no ranks."""
    return os.environ.get(_OWNER, own := str(os.getpid())) != own


def for_successor(variables: dict[str, str]) -> dict[str, str]:
    """For a child that takes this process's place as a rank, or that starts a job of its own."""
    return {name: value for name, value in variables.items() if name != _OWNER}


def own_rank() -> None:
    os.environ.setdefault(_OWNER, str(os.getpid()))


def mpi_place() -> tuple[int, int] | None:
    """This process's rank, and the number of ranks, if there are several."""
    for rank, size in _PLACES:
        if rank in os.environ and _number(size) > 1 and not is_child_of_rank():
            return _number(rank), _number(size)
    return None


def is_torch_rank() -> bool:
    """Whether the variables of torch.distributed make this one of several ranks. Under MPI, only `torchrun`'s count."""
    if _number("WORLD_SIZE") < 2 or not all(name in os.environ for name in _TORCH_NEEDS) or is_child_of_rank():
        return False
    return "TORCHELASTIC_RUN_ID" in os.environ or mpi_place() is None


def torch_group() -> Any:
    """The default process group of torch.distributed, if this process has made one."""
    group = getattr(getattr(sys.modules.get("torch.distributed"), "group", None), "WORLD", None)
    return None if any(group is each for each in _parents_groups) else group


def place() -> tuple[int, int] | None:
    """As `mpi_place`, for either launcher."""
    return (_number("RANK"), _number("WORLD_SIZE")) if is_torch_rank() else mpi_place()


def disown_children() -> None:
    """They inherit a PyTorch rank's variables, and by a fork its process group too."""
    if is_torch_rank():
        own_rank()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: _parents_groups.append(torch_group()))


def share_cores() -> None:
    """Ranks on one machine divide its cores, unless the user or the launcher has done so."""
    ranks, cores = max(map(_number, _NEIGHBOURS)), os.cpu_count() or 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else cores
    if ranks > 1 and not os.environ.get("HTP_NUM_THREADS") and allowed * ranks > cores:
        os.environ["HTP_NUM_THREADS"] = str(max(1, allowed // ranks))


def _number(name: str) -> int:
    text = os.environ.get(name, "")
    return int(text) if text.isascii() and text.isdigit() else 0
