"""Ranks on NVIDIA's GPUs, joined by NCCL. Only a package or an array that is on one imports the rest of this folder."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import htp
from htp_distributed.engines.base import Fabric, Fabrics
from htp_distributed.jobs import Job

_fabrics: dict[Job, Fabric] = {}
_lock = threading.Lock()


class NcclFabrics(Fabrics):
    def for_kernels(self, job: Job, parts: Sequence[htp.Package], simulate: bool) -> Fabric | None:
        if simulate or not parts:
            return None
        bindings = [part.binding for part in parts]  # which imports their modules
        cuda = sys.modules.get("htp_cuda.runtime.binding")
        return _fabric(job) if cuda and all(isinstance(each, cuda.CudaBinding) for each in bindings) else None

    def for_array(self, job: Job, value: Any) -> Fabric | None:
        if not find_spec("htp_cuda"):
            return None
        from htp_cuda.runtime.libraries import locate

        return _fabric(job) if locate(value) else None


def _fabric(job: Job) -> Fabric:
    from htp_distributed.nccl.groups import NcclFabric

    with _lock:
        if job not in _fabrics:
            _fabrics[job] = NcclFabric(job)
        return _fabrics[job]
