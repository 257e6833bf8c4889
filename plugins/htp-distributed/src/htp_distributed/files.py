"""Each rank reads and writes only its own part of a file."""

from __future__ import annotations

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

import htp
from htp_distributed import placing, stored, world
from htp_distributed.arrays import Sharded, checking, own_box
from htp_distributed.jobs import Job
from htp_distributed.routes import Box
from htp_layout.distribution.placements import Dist, checked_dims
from htp_tile.calling.arrays import Array
from htp_tile.calling.memory import aligned_empty
from htp_tile.dtypes import BUILT_IN, DType, as_dtype, find_dtype
from htp_tile.running import npy
from htp_tile.scalars import describe


def load(path: str | os.PathLike[str], facet: Dist, name: str | None = None, dtype: Any = None) -> Sharded:
    """This rank's shard of a `.npy` file, or of the tensor `name` in a safetensors file or checkpoint.

    `dtype` says what a file of raw bytes holds, or converts floats as they are read. Every rank must call it.
    """
    job = world.current()
    with checking(job, "`load`"):
        if name is not None and not isinstance(name, str):
            raise htp.Error("dist.bad-usage", f"a tensor's name is text, not {describe(name)}", hint="write `name=`")
        wanted = None if dtype is None else as_dtype(dtype)
        source, held = _typed(stored.locate(_text(path), name), wanted)
        convert = None if wanted in (None, held) else wanted
        if convert and not (held.is_float and convert.is_float):
            message = f"{source.path} holds {held}, not {convert}, and only floats are converted"
            raise htp.Error("call.dtype-mismatch", message, hint="leave `dtype` out")
        array = filled(
            lambda box, out: source.read(box, out, convert), facet, source.shape, (convert or held).dtype, job
        )
    _meet(job, "`load`", array.terms())
    return array


def filled(
    fill: Callable[[Box, Array], None], facet: Dist, shape: tuple[int, ...], dtype: np.dtype[Any], job: Job | None
) -> Sharded:
    """The array whose blocks `fill` gives. Of a pending sum, the first rank gets it all."""
    box = own_box(facet, shape, job)
    try:
        local = aligned_empty(box.shape, dtype)
    except (MemoryError, ValueError):
        message = f"there is no room for a shard of the shape {box.shape}"
        raise htp.Error("run.out-of-memory", message, hint="spread it over more ranks") from None
    if job is None or placing.is_first(facet.mesh, facet.partial, job.rank):
        fill(box, local)
    else:
        local[...] = 0
    return Sharded(local, facet, shape, job)


def _typed(source: stored.Stored, wanted: DType | None) -> tuple[stored.Stored, DType]:
    raw = npy.raw_candidates(np.empty(0, source.dtype), list(BUILT_IN.values()))
    if wanted and npy.raw_candidates(np.empty(0, source.dtype), [wanted]):
        raw = [wanted]
    if len(raw) > 1:
        message = f"{source.path} holds raw bytes, which may be {' or '.join(map(str, raw))}"
        raise htp.Error("dist.bad-file", message, hint=f"say which, as with `dtype=tl.{raw[0]}`")
    source = replace(source, dtype=raw[0].dtype) if raw else source
    if (held := find_dtype(source.native)) is None:
        message = f"{source.path} holds {source.dtype}, which is not an element type of kernels"
        raise htp.Error("dist.bad-file", message, hint="save bools, ints or floats")
    return source, held


def save(path: str | os.PathLike[str], sharded: Sharded) -> None:
    """Write one `.npy` file, which appears whole or not at all. Every rank must call it, and see the same folder."""
    job = sharded.job if isinstance(sharded, Sharded) else world.current()
    with checking(job, "`save`"):
        if not isinstance(sharded, Sharded):
            message = f"`save` takes a sharded array, not {describe(sharded)}"
            raise htp.Error("dist.bad-usage", message, hint="make one with `dist.shard` or `dist.from_local`")
        path = _text(path)
        with _writing(path):
            _check_destination(path)
    _meet(job, "`save`", sharded.terms() | {"the file's name": os.path.basename(path)})
    if job and (facet := _facet_to_write(sharded)) != sharded.facet:
        sharded = sharded.relayout(facet)
    header, word, is_first = _header(sharded), os.urandom(8).hex(), not job or job.rank == 0
    if job:
        with job.call("`save`", {}):
            word = job.gather(job.everyone, "`save`", word)[0]
    staged = os.path.join(os.path.dirname(final := os.path.realpath(path)), f".htp-{word}")
    try:
        with _step(job, path):
            if is_first:
                with open(staged, "xb") as file:
                    file.write(header)
        with _step(job, path):
            _write_part(staged, len(header), sharded)
        with _step(job, path):
            if is_first:
                os.replace(staged, final)
    finally:
        with suppress(OSError):
            os.unlink(staged)


def _check_destination(path: str) -> None:
    if path.endswith(stored.SUFFIXES):
        raise OSError("`save` writes only the .npy format")
    if not os.path.basename(path) or (os.path.exists(path) and not os.path.isfile(path)):
        raise OSError("it names a folder or a device")
    if not os.path.isdir(os.path.dirname(os.path.realpath(path))):
        raise OSError("its folder does not exist")


def _facet_to_write(array: Sharded) -> Dist:
    """One with no pending sum, and whose shards are not in tiny pieces all over the file."""
    facet, shape = array.facet, array.shape
    dims = [each.axes for _, each in checked_dims(facet, shape, least=0)]
    if facet.partial and shape:
        dims[shape.index(max(shape))] += facet.partial
    box = placing.box_of(placing.facet_of(facet.mesh, dims), shape, 0)
    run = stored.run_bytes(box, shape, array.dtype.itemsize)
    if run < stored.SHORT_RUN_BYTES and box.size * array.dtype.itemsize > stored.SLAB_BYTES:
        axis = next((at for at, length in enumerate(shape) if length >= facet.mesh.size), 0)
        return placing.facet_of(facet.mesh, [facet.mesh.names if at == axis else () for at in range(len(shape))])
    return placing.facet_of(facet.mesh, dims) if facet.partial else facet


def _header(array: Sharded) -> bytes:
    is_numpys = array.dtype.type.__module__ == "numpy"  # the others are saved as raw bytes
    descr = np.lib.format.dtype_to_descr(array.dtype if is_numpys else np.dtype(f"V{array.dtype.itemsize}"))
    header = {"descr": descr, "fortran_order": False, "shape": tuple(map(int, array.shape))}
    np.lib.format.write_array_header_1_0(text := io.BytesIO(), header)
    return text.getvalue()


def _write_part(staged: str, offset: int, array: Sharded) -> None:
    facet, job = array.facet, array.job
    copies = [axis for axis in facet.mesh.names if not any(axis in each.axes for each in facet.dims)]
    if job and not placing.is_first(facet.mesh, copies, job.rank):
        return
    if not os.path.exists(staged):
        raise OSError("this rank does not see the folder that rank 0 sees")
    box = own_box(facet, array.shape, job)
    with open(staged, "r+b", buffering=0) as file:
        for slab in stored.slabs(box, array.dtype.itemsize):
            data, part = np.empty(slab.shape, array.dtype), array.local[slab.within(box)]
            (array.fabric.memory.copy if array.fabric else np.copyto)(data, part)
            for position, run in stored.runs(slab, array.shape, data):
                file.seek(offset + position)
                while run:
                    run = run[file.write(run) :]
        os.fsync(file.fileno())


@contextmanager
def _step(job: Job | None, path: str) -> Iterator[None]:
    """No rank goes on until all have done it, and a failure on one is raised on all."""
    with checking(job, "`save`"), _writing(path):
        yield
    _meet(job, "`save`", {})


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as cause:
        message = f"cannot write {path}: {getattr(cause, 'strerror', None) or cause}"
        raise htp.Error(
            "output.unwritable", message, hint="name a .npy file in a folder that all ranks share"
        ) from None


def _meet(job: Job | None, what: str, terms: dict[str, Any]) -> None:
    if job:
        with job.call(what, terms):
            pass


def _text(path: Any) -> str:
    if not isinstance(path, str | os.PathLike):
        raise htp.Error("dist.bad-usage", f"a file's path can't be {describe(path)}", hint="pass the path first")
    return os.fsdecode(path)
