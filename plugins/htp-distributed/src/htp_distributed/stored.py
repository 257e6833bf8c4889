"""Arrays in `.npy` and safetensors files: where their elements are, and how to read one block of them."""

from __future__ import annotations

import itertools
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import htp
from htp.diagnostics import did_you_mean
from htp_distributed.routes import Box
from htp_tile.calling.arrays import Array
from htp_tile.dtypes import BUILT_IN, DType
from htp_tile.portable.elementwise import cast
from htp_tile.running import npy

SUFFIXES = (".safetensors", ".safetensors.index.json")
SLAB_BYTES = 1 << 20
SHORT_RUN_BYTES = 256  # below this, the system calls cost more than the bytes between the runs
_PAGE_BYTES, _LONGEST_HEADER = 4096, 100_000_000
_SAFETENSORS_TYPES = {name.upper().rstrip("_").replace("F8", "F8_"): each for name, each in BUILT_IN.items()}


@dataclass(frozen=True)
class Stored:
    path: str
    offset: int
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool = False

    @property
    def native(self) -> np.dtype[Any]:
        return self.dtype if self.dtype.isnative else self.dtype.newbyteorder("=")

    def read(self, box: Box, out: Array, convert: DType | None = None) -> None:
        """Fill `out` with a block, a slab at a time."""
        shape = self.shape
        if self.is_fortran:
            shape, box, out = shape[::-1], Box(box.start[::-1], box.shape[::-1]), out.T
        with _reading(self.path), open(self.path, "rb", buffering=0) as file:
            for slab in slabs(_widened(box, shape, self.dtype.itemsize), self.dtype.itemsize):
                data = np.empty(slab.shape, f"V{self.dtype.itemsize}")
                for position, run in runs(slab, shape, data):
                    file.seek(self.offset + position)
                    while run:
                        if not (count := file.readinto(run)):
                            raise ValueError("it was cut short while it was read")
                        run = run[count:]
                if (own := slab & box).size:
                    values = data.view(self.dtype)[own.within(slab)]
                    with np.errstate(all="ignore"):
                        out[own.within(box)] = cast(values.astype(self.native), dtype=convert) if convert else values


def _last_cut(box: Box, shape: Sequence[int]) -> int:
    """The block's elements are adjacent in the file from this axis on."""
    return max((axis for axis, length in enumerate(shape) if box.shape[axis] != length), default=0)


def run_bytes(box: Box, shape: Sequence[int], itemsize: int) -> int:
    return math.prod(box.shape[_last_cut(box, shape) :]) * itemsize


def _widened(box: Box, shape: Sequence[int], itemsize: int) -> Box:
    """Tiny runs that share pages, which the system reads whole anyway, are read with what lies between them."""
    while box.size and (axis := _last_cut(box, shape)) and run_bytes(box, shape, itemsize) < SHORT_RUN_BYTES:
        if math.prod(shape[axis:]) * itemsize > _PAGE_BYTES or math.prod(box.shape[:axis]) < _PAGE_BYTES:
            break
        box = Box(box.start[:axis] + (0,) * len(shape[axis:]), (*box.shape[:axis], *shape[axis:]))
    return box


def slabs(box: Box, itemsize: int) -> Iterator[Box]:
    """Small blocks that make up this one, in row-major order."""
    if box.size * itemsize <= SLAB_BYTES:
        yield from [box] if box.size else []
        return
    axis = next(at for at in range(len(box.shape)) if math.prod(box.shape[at + 1 :]) * itemsize <= SLAB_BYTES)
    step = SLAB_BYTES // (math.prod(box.shape[axis + 1 :]) * itemsize)
    spans = [range(start, start + length) for start, length in zip(*box, strict=True)]
    for *outer, first in itertools.product(*spans[:axis], spans[axis][::step]):
        shape = (*(1,) * axis, min(step, spans[axis].stop - first), *box.shape[axis + 1 :])
        yield Box((*outer, first, *box.start[axis + 1 :]), shape)


def runs(box: Box, shape: Sequence[int], data: Array) -> Iterator[tuple[int, memoryview]]:
    """Each stretch of a block's row-major `data` that is also one in the whole array, with its offset there."""
    strides = [math.prod(shape[axis + 1 :]) * data.itemsize for axis in range(len(shape))]
    positions = np.array([sum(start * stride for start, stride in zip(box.start, strides, strict=True))])
    for axis in range(_last_cut(box, shape)):
        positions = np.add.outer(positions, np.arange(box.shape[axis]) * strides[axis]).ravel()
    rows = data.reshape(-1).view(np.uint8).reshape(len(positions), -1)
    return zip(positions.tolist(), (row.data for row in rows), strict=True)


def locate(path: str, name: str | None = None) -> Stored:
    """Reads only headers. A file of several tensors needs a `name`."""
    if path.endswith(".json"):
        name = _chosen(path, files := _index(path), name)
        return locate(os.path.join(os.path.dirname(path), files[name]), name)
    with _reading(path), open(path, "rb", buffering=0) as file:
        if path.endswith(SUFFIXES[0]) or file.read(9)[8:] == b"{":
            start, tensors = _header(path)
            stored = _tensor(path, start, tensors[name := _chosen(path, tensors, name)], name)
        elif name is not None:
            message = f"{path} is no safetensors file, so it has no tensor named {name!r}"
            raise htp.Error("dist.no-tensor", message, hint="leave the name out")
        else:
            file.seek(0)
            dtype, shape, order = npy.read_header(file)
            stored = Stored(path, file.tell(), dtype, shape, order == "F")
        wanted, present = math.prod(stored.shape) * stored.dtype.itemsize, os.path.getsize(path) - stored.offset
        if present < wanted:
            raise ValueError(f"it is cut short: the shape {stored.shape} needs {wanted} bytes, and it has {present}")
    return stored


def names_in(path: str) -> list[str]:
    """Of a safetensors file, or of a checkpoint's index."""
    return list(_index(path) if path.endswith(".json") else _header(path)[1])


def _chosen(path: str, tensors: dict[str, Any], name: str | None) -> str:
    if name is None and len(tensors) == 1:
        return next(iter(tensors))
    if name is not None and name in tensors:
        return name
    listed = f"it has: {', '.join(list(tensors)[:12]) or 'none'}{', ...' if len(tensors) > 12 else ''}"
    if name is None:
        raise htp.Error("dist.no-tensor", f"{path} has {len(tensors)} tensors, and none is named", hint=listed)
    raise htp.Error("dist.no-tensor", f"{path} has no tensor {name!r}", hint=did_you_mean(name, tensors) or listed)


def _index(path: str) -> dict[str, str]:
    with _reading(path):
        index = json.loads(Path(path).read_bytes())
        files = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(files, dict) or not all(type(x) is str and not x.endswith(".json") for x in files.values()):
            raise ValueError("it has no `weight_map` from tensors to safetensors files")
    return files


def _header(path: str) -> tuple[int, dict[str, Any]]:
    """The library's reader maps the whole file, and gives NumPy no bf16 or f8."""
    with _reading(path), open(path, "rb", buffering=0) as file:
        start = file.read(8)
        if (length := int.from_bytes(start, "little")) > _LONGEST_HEADER:
            is_pointer = start == b"version "
            raise ValueError("it is a Git LFS pointer, without the data" if is_pointer else "it is not safetensors")
        try:
            header = json.loads(file.read(length))
            return 8 + length, {name: each for name, each in header.items() if name != "__metadata__"}
        except (ValueError, AttributeError):
            raise ValueError("its header is damaged or cut short") from None


def _tensor(path: str, start: int, entry: Any, name: str) -> Stored:
    try:
        kind, shape, (first, stop) = entry["dtype"], tuple(entry["shape"]), entry["data_offsets"]
        dtype = _SAFETENSORS_TYPES.get(kind)
        is_sound = all(type(each) is int and each >= 0 for each in (*shape, first, stop))
    except (LookupError, TypeError, ValueError):
        is_sound = False
    if not is_sound or (dtype and stop - first != math.prod(shape) * dtype.itemsize):
        raise ValueError(f"its header is damaged at {name!r}")
    if dtype is None:
        raise ValueError(f"{name!r} holds {kind}, which is not an element type of kernels")
    return Stored(path, start + first, dtype.dtype, shape)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        neighbours = map(str, Path(path).parent.glob("*"))
        hint = did_you_mean(path, neighbours) or "name a file that every rank's machine has"
        raise htp.Error("dist.no-file", f"there is no file {path}", hint=hint) from None
    except (OSError, ValueError, OverflowError, RecursionError) as cause:
        message = f"cannot read {path}: {getattr(cause, 'strerror', None) or cause}"
        hint = "name a whole file from `np.save` or safetensors, or a checkpoint's `model.safetensors.index.json`"
        raise htp.Error("dist.bad-file", message, hint=hint) from None
