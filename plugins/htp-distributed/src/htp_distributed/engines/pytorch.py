"""Finds the job of a process that `torchrun` started, or that has a torch.distributed process group."""

from __future__ import annotations

import atexit
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any

import htp
from htp_distributed import environment
from htp_distributed.engines.base import Engine, Launcher, Ranks

_BY_VARIABLES, _BY_GROUP = 2, 3  # both above MPI, whose launcher may have started `torchrun` itself


class TorchLauncher(Launcher):
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._group: Callable[[], Any] = lambda: None
        self._engines: dict[Ranks, Engine] = {}
        self._world: Engine | None = None

    def claim(self) -> int:
        if environment.torch_group() is not None:
            return _BY_GROUP
        return _BY_VARIABLES if environment.is_torch_rank() else 0

    def join(self) -> Engine:
        with self._lock:
            if environment.torch_group() is None and self._world is None:
                _initialise()
            if (group := environment.torch_group()) is not None:
                self._world = self.engine_of(tuple(range(group.size())))
            assert self._world  # ours goes on when the user has destroyed the group
            return self._world

    def adopt(self, communicator: Any) -> Engine | None:
        c10d = sys.modules.get("torch.distributed")
        if not c10d or not c10d.is_available():
            return None
        if type(communicator) is int and communicator == c10d.GroupMember.NON_GROUP_MEMBER:
            raise htp.Error("dist.bad-usage", "this rank is not in that process group", hint="pass one that it is in")
        if not isinstance(communicator, c10d.ProcessGroup):
            return None
        try:
            ranks = tuple(c10d.get_process_group_ranks(communicator))
        except (KeyError, ValueError):
            message = "this process group has been destroyed, or torch.distributed did not make it"
            raise htp.Error("dist.bad-usage", message, hint="pass one from `torch.distributed.new_group`") from None
        return self.engine_of(ranks)

    def engine_of(self, ranks: Ranks) -> Engine:
        """For these ranks of the default group, in this order."""
        if (group := environment.torch_group()) is None:
            message = "the default process group has been destroyed, or is that of this process's parent"
            raise htp.Error("dist.bad-usage", message, hint="call `torch.distributed.init_process_group` first")
        with self._lock:
            if self._group() is not group:
                self._group, self._engines = weakref.ref(group), {}
                if environment.is_torch_rank():
                    environment.own_rank()
            if ranks not in self._engines:
                self._engines[ranks] = _connected(ranks)
            return self._engines[ranks]


def _connected(ranks: Ranks) -> Engine:
    c10d = sys.modules["torch.distributed"]
    if not c10d.is_gloo_available() or c10d.get_backend() in ("fake", "mpi"):
        why = f"the backend `{c10d.get_backend()}` has no store" if c10d.is_gloo_available() else "it has no gloo"
        hint = "make the group with gloo or NCCL; inside `with dist.using(None):` this process runs alone"
        raise htp.Error("dist.no-engine", f"ranks can't meet through this PyTorch: {why}", hint=hint)
    from htp_distributed.engines import gloo, gloo_engine

    try:
        return gloo_engine.GlooEngine(ranks)
    except RuntimeError as cause:
        message = f"rank {c10d.get_rank()} has lost the process group's store, or another rank: {gloo.reason(cause)}"
        raise htp.Error("dist.rank-failed", message, hint="without `torchrun`, rank 0 holds the store") from None


def _initialise() -> None:
    try:
        import torch
        import torch.distributed as c10d

        c10d.init_process_group("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    except (ImportError, AttributeError, RuntimeError, ValueError) as cause:
        message = f"the environment makes this process rank {os.environ['RANK']} of a job, which it can't join: {cause}"
        hint = "install `torch`, and see that every rank starts; to run alone, unset `WORLD_SIZE`"
        raise htp.Error("dist.no-engine", message, hint=hint) from None
    atexit.register(_destroy, weakref.ref(c10d.group.WORLD))


def _destroy(made: Callable[[], Any]) -> None:
    if (group := made()) is not None and group is environment.torch_group():
        sys.modules["torch.distributed"].destroy_process_group()
