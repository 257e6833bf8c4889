"""A package's plan and sources, and how a call's arrays get into the host buffers and out again."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

import htp
from htp.manifest import damaged, read_versioned
from htp_aie.host.plan import ABI, RECORD_WORDS, Plan, Tensor
from htp_tile.calling import signature_of
from htp_tile.calling.arrays import Array
from htp_tile.calling.damage import interpreting
from htp_tile.calling.sites import raise_recorded
from htp_tile.sources import restored

_LAUNCH = "codegen/launch.json"


class Program:
    def __init__(self, package: htp.Package) -> None:
        self.package = package
        self.signature = signature_of(package)
        self.where = restored(self.signature.where)
        with interpreting(package.path / _LAUNCH):
            launch = read_versioned(package, _LAUNCH, ABI, "abi")
            self.plan = Plan(launch)
            for each in self.plan.tensors:
                if not 0 <= each.index < len(self.signature.results if each.is_result else self.signature.parameters):
                    raise ValueError(f"`{each.name}` is not in the manifest's signature")

    def damaged(self, why: str) -> htp.Error:
        return damaged(self.package.path / _LAUNCH, why)

    def source(self, path: str) -> bytes:
        return self.package.read(f"codegen/{path}")

    def headers(self) -> dict[str, bytes]:
        """What the kernels include, by the name that they use."""
        paths = (each["path"] for each in self.package.manifest["artifacts"])
        wanted = (path for path in paths if path.rpartition("/")[0] == "codegen/kernels" and not path.endswith(".cc"))
        return {path.rpartition("/")[2]: self.package.read(path) for path in wanted}

    def copy_in(self, buffers: Sequence[Array], arguments: Sequence[Any]) -> None:
        for tensor in self.plan.tensors:
            if not tensor.is_result and 0 not in tensor.shape:
                bits = self._bits(tensor, np.asarray(arguments[tensor.index], tensor.dtype.dtype))
                _placed(tensor, buffers)[...] = bits.reshape(tensor.shape)
        self._status(buffers)[...] = 0

    def copy_out(self, buffers: Sequence[Array], arguments: Sequence[Any], results: Sequence[Array]) -> None:
        for tensor in self.plan.tensors:
            if tensor.written and 0 not in tensor.shape:
                bits = self._bits(tensor, (results if tensor.is_result else arguments)[tensor.index])
                bits[...] = _placed(tensor, buffers).reshape(bits.shape)

    def has_failed(self, buffers: Sequence[Array]) -> bool:
        return bool(self._status(buffers)[:, 0].any())

    def raise_failure(self, buffers: Sequence[Array]) -> None:
        records = self._status(buffers)
        with interpreting(self.package.path / _LAUNCH):
            raise_recorded(records[records[:, 0] != 0].tolist(), self.plan.sites, self.signature.where, "aie.fault")

    def no_room(self) -> htp.Error:
        message = f"there is no room for host buffers of {sum(self.plan.buffers)} bytes"
        return htp.Error("run.out-of-memory", message, where=self.where, hint="work on a part of the data at a time")

    def _status(self, buffers: Sequence[Array]) -> Array:
        if not (status := self.plan.status):
            return np.zeros((0, RECORD_WORDS), np.int64)
        return np.ndarray((status.records, RECORD_WORDS), np.int64, buffers[status.buffer], status.offset)

    def _bits(self, tensor: Tensor, array: Array) -> Array:
        if (array.size, array.itemsize) != (math.prod(tensor.shape), tensor.dtype.itemsize):
            raise self.damaged(f"`{tensor.name}` does not have the size that the manifest gives it")
        return array.view(f"u{array.itemsize}")


def _placed(tensor: Tensor, buffers: Sequence[Array]) -> Array:
    return np.ndarray(tensor.shape, f"u{tensor.dtype.itemsize}", buffers[tensor.buffer], tensor.offset, tensor.strides)
