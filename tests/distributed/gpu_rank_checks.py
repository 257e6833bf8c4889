"""Checks that every rank runs on its GPU, against NumPy. The GPUs and NCCL are fakes, unless `--real` comes first."""

import ctypes
import os
import runpy
import sys
import tempfile
import threading
from collections import Counter
from contextlib import contextmanager
from functools import cache
from itertools import product
from pathlib import Path
from typing import Annotated

import fake_nccl
import numpy as np
import pytest
from mpi4py import MPI
from spreading import facets

import htp
import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl
from htp_cuda.runtime import dlpack, driver
from htp_cuda.runtime.loading import architecture_of
from htp_distributed.memory import Memory, wire_dtype
from htp_distributed.nccl import library
from htp_distributed.nccl.gpu_memory import GpuMemory
from htp_distributed.nccl.streams import Streams
from htp_tile.calling.memory import address_of
from htp_tile.dtypes import BUILT_IN

sys.path.append(str(Path(__file__).parents[1] / "cuda"))
import stand_ins

RANK, SIZE, IS_REAL = dist.rank(), dist.size(), sys.argv[1] == "--real"
NCCL = None if IS_REAL else fake_nccl.install(SIZE)
LOG = NCCL.gpus.log if NCCL else []
GPU = driver.installed().gpu(RANK)
TARGET = f"cuda:{architecture_of(GPU)}"
DTYPES = [each.dtype for each in BUILT_IN.values()]

M, N, K, H = tl.dims("M N K H")
mesh, grid = lay.Mesh(tp=SIZE), lay.Mesh(dp=2, tp=SIZE // 2)
rows, columns = lay.Dist(mesh, lay.Shard("tp"), lay.Replicate()), lay.Dist(mesh, lay.Replicate(), lay.Shard("tp"))
line = lay.Dist(mesh, lay.Shard("tp"))
random, memory = np.random.default_rng(SIZE), GpuMemory(Streams(RANK))


def rand(*shape, dtype=np.float32):
    return random.standard_normal(shape).astype(dtype)


def on_gpu(array):
    """As another library would hand it over."""
    return memory.lend(memory.here(array))


def fetched(lent):
    return memory.on_host(memory.view(lent, "lent")[0])


def same(got, wanted):
    assert got.dtype == wanted.dtype
    if wanted.dtype.kind not in "biu":
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    np.testing.assert_array_equal(got, wanted, strict=True)


@contextmanager
def asking(*calls, scalars=0):
    """Inside, only so many scalars go to or from the host, and NCCL gets these calls or, with `...`, any."""
    LOG.clear()
    yield
    if NCCL:
        copies = [size for name, size in LOG if name in ("upload", "download")]
        assert len(copies) <= scalars and max(copies, default=0) <= 8, LOG
        assert ... in calls or {name for name, _ in LOG if name.startswith("nccl")} == set(calls), LOG


@cache
def example(name, **constants):
    """From `examples/tensor_parallel.py`, with a mesh of this job's size."""
    text = (Path(__file__).parents[2] / "examples/tensor_parallel.py").read_text()
    path = Path(tempfile.mkdtemp(dir=os.environ["SCRATCH"]), "tensor_parallel.py")
    path.write_text(text.replace("lay.Mesh(tp=2)", f"lay.Mesh(tp={SIZE})"))
    return runpy.run_path(str(path))[name].specialize(**constants).on(TARGET)


def the_mlp_in_bf16():
    mlp = example("mlp", T=tl.bf16, M=3, K=8, N=5)
    for hidden in (7, 1):
        x, up, down = (rand(*shape, dtype=tl.bf16.dtype) for shape in [(3, 8), (8, hidden), (hidden, 5)])
        facets = lay.Dist(mesh), columns, rows
        shards = [dist.shard(on_gpu(each), facet) for each, facet in zip((x, up, down), facets, strict=True)]
        with asking("ncclAllReduce"):
            y = mlp(*shards)
        wanted = np.maximum(x.astype("f") @ up.astype("f"), 0) @ down.astype("f")
        np.testing.assert_allclose(fetched(y.to_local()).astype("f"), wanted, atol=0.1)
    same(mlp(x, up, down), np.asarray(y))


def ring_attention():
    q, k, v = rand(3, 5, 4)
    shards = [dist.shard(on_gpu(each), rows) for each in (q, k, v)]
    with asking("ncclSend", "ncclRecv", scalars=2 * SIZE):  # the lengths of the shards that arrive
        out = example("ring_attention", T=tl.f32, N=5, K=4)(*shards)
    asked, weights = LOG.copy(), np.exp(q @ k.T / 2)
    np.testing.assert_allclose(np.asarray(out), weights / weights.sum(1, keepdims=True) @ v, atol=1e-2)
    return asked


@tl.kernel
def grid_mlp(
    x: Annotated[tl.Tensor[tl.f32, M, K], lay.Dist(grid, lay.Shard("dp"), lay.Replicate())],
    up: Annotated[tl.Tensor[tl.f32, K, H], lay.Dist(grid, lay.Replicate(), lay.Shard("tp"))],
    down: Annotated[tl.Tensor[tl.f32, H, N], lay.Dist(grid, lay.Shard("tp"), lay.Replicate())],
):
    y = lay.all_reduce(tl.maximum(x[:, :] @ up[:, :], 0) @ down[:, :], "tp")
    return lay.all_gather(y, "dp")


def two_mesh_axes():
    for m, h in [(3, 5), (1, 1)]:
        x, up, down = rand(m, 4), rand(4, h), rand(h, 3)
        lent = list(map(on_gpu, (x, up, down)))
        with asking("ncclAllReduce", "ncclBroadcast") if m > 1 else asking(...):
            y = grid_mlp.specialize(K=4, N=3).on(TARGET)(*lent)
        np.testing.assert_allclose(fetched(y), np.maximum(x @ up, 0) @ down, atol=2e-2)


@tl.kernel
def extremes(x: Annotated[tl.Tensor[tl.f32, M, 4], rows], at: Annotated[tl.Tensor[tl.i64, N], line]):
    return tl.max(x[:, :], axis=0), lay.all_reduce(tl.sum(at[:]), "tp")


def a_maximum_with_nan_and_a_scalar():
    x = -abs(rand(SIZE + 1, 4))
    x[0, 0], x[SIZE, 1] = np.nan, -np.nan
    shards = dist.shard(on_gpu(x), rows), dist.shard(on_gpu(np.arange(9)), line)
    with asking("ncclAllReduce", scalars=3):
        most, total = extremes.on(TARGET)(*shards)
    same(np.asarray(most), x.max(0))
    assert np.asarray(total) == 36


def every_collective():
    pending, everywhere = lay.Dist(mesh, lay.Partial("tp")), lay.Dist(mesh)
    for length, old, new, calls in [
        (SIZE, pending, everywhere, ["ncclAllReduce"]),
        (SIZE, pending, rows, ["ncclReduceScatter"]),
        (SIZE + 1, pending, rows, ["ncclReduce"]),
        (SIZE, rows, everywhere, ["ncclAllGather"]),
        (1, rows, everywhere, ["ncclBroadcast"]),
        (2 * SIZE - 1, rows, columns, ["ncclSend", "ncclRecv"]),
        (0, rows, everywhere, []),
    ]:
        array = dist.shard(on_gpu(whole := rand(length, SIZE)), old)
        with asking(*calls):
            moved = array.relayout(new)
        same(fetched(moved.to_local()), whole[moved.index])
    for dtype in DTYPES:
        shape = tuple(map(int, random.choice([1, 2, 3, 5], random.integers(4))))
        whole, choices = np.asarray(random.integers(0, 7, shape).astype(dtype)), list(facets(grid, len(shape)))
        array = dist.shard(on_gpu(whole), choices[random.integers(len(choices))])
        with asking(...):
            moved = array.relayout(choices[random.integers(len(choices))])
        same(np.asarray(moved), whole)


def conversions_are_those_of_the_host():
    """The ranks share out the types. Each narrow one is tried on all its values, or on a spread of them."""
    for dtype, combine in product(DTYPES[RANK::SIZE], ("sum", "max", "min")):
        bits = np.arange(256).repeat(dtype.itemsize).astype(np.uint8) % (2 if dtype.kind == "b" else np.int16(256))
        values = bits.astype(np.uint8).view(dtype)
        if dtype.kind not in "biu":
            values = np.concatenate([values, np.array([np.inf, -np.inf, -0.0, np.nan]).astype(dtype)])
        wire, host = wire_dtype(dtype, combine), Memory()
        with np.errstate(all="ignore"):
            host.encode(encoded := np.empty(values.shape, wire), values, combine)
            memory.encode(got := np.empty_like(encoded), values, combine)
            same(got, encoded)
            if wire.kind == "f":  # sums fall between the values, on ties too, and beyond them
                encoded = np.concatenate([encoded, (encoded[1:] + encoded[:-1]) / 2, encoded * np.float32(1.3)])
            host.decode(decoded := np.empty(encoded.shape, dtype), encoded, combine)
            memory.decode(got := np.empty_like(decoded), encoded, combine)
            same(got, decoded)


@tl.kernel
def neighbours(x: Annotated[tl.Tensor[tl.i32, N], line], at: tl.Tensor[tl.i64, SIZE], out: tl.Tensor[tl.i32, SIZE]):
    for r in lay.ranks(mesh):
        arriving = lay.shift(lay.local(x)[:], "tp")
        own = 0
        for step in range(2):
            own += lay.local(x)[at[r] + step]
        out[r] = arriving[0] + own


def neighbours_of(x):
    return np.roll(x[::2], 1) + x[::2] + x[1::2]


def pytorch_arrays_on_a_side_stream():
    machine = stand_ins.Machine.__new__(stand_ins.Machine)
    machine.api, machine.driver, machine.streams = NCCL.gpus, driver.installed(), dict.fromkeys(range(SIZE), 0)
    sys.modules["torch"] = torch = stand_ins.fake_torch(machine)
    x = np.arange(2 * SIZE, dtype=np.int32) ** 2
    local, fresh = torch.tensor(np.zeros(2, np.int32), RANK), torch.tensor(x[2 * RANK :][:2], RANK)
    sharded, out = dist.from_local(local, line, x.shape), torch.tensor(np.zeros(2 * SIZE, np.int32), RANK)
    at = torch.tensor(np.zeros(SIZE, np.int64), RANK)
    with machine.using(machine.new_stream(RANK), RANK) as stream:
        with machine.on(RANK):
            GPU.call("cuMemcpyDtoDAsync", local.data_ptr(), fresh.data_ptr(), 8, stream)
        with asking("ncclSend", "ncclRecv", "ncclAllReduce", scalars=2):
            neighbours.on(TARGET)(sharded, at, out[::2])
    same(machine.read(out.view, RANK), np.stack([neighbours_of(x), 0 * x[::2]], 1).ravel())
    lent = sharded.to_local()
    assert lent.__cuda_array_interface__["data"][0] == local.data_ptr() and lent.__dlpack_device__() == (2, RANK)
    assert address_of(dlpack.view_of(lent.__dlpack__())) == local.data_ptr()
    for call, code in [
        (lambda: dist.shard(torch.tensor(x, (RANK + 1) % SIZE), line), "call.wrong-device"),
        (lambda: neighbours.on("numpy")(sharded, np.zeros(SIZE, np.int64), x[:SIZE]), "call.wrong-device"),
        (lambda: np.asarray(sharded if RANK else dist.shard(x, line)), "dist.mismatch"),
    ]:
        with pytest.raises(htp.Error) as caught:
            call()
        assert caught.value.code == code


@tl.kernel
def moved(x: Annotated[tl.Tensor[tl.f32, M, N], rows], scratch: Annotated[tl.Tensor[tl.f32, M, N], rows]):
    scratch[:, :] = 1
    return lay.relayout(x, columns)


def a_program_without_kernels_runs_where_its_data_is():
    x = rand(5, 3)
    lent = on_gpu(x)
    with asking(...):
        y = moved.on(TARGET)(lent, lent)
    same(fetched(y), x)
    same(fetched(lent), np.ones_like(x))
    same(moved.on(TARGET)(x, x.copy()), x)


def ring_attention_overlaps_its_transfers():
    """Each is held back until the kernel is launched. Streams run as late as they may, so it must still end first."""
    launch, start, launched = NCCL.gpus._launch, NCCL.ncclGroupStart, threading.Condition(NCCL.gpus.lock)
    kernels, held = [], []

    def noting(function, *rest, **more):
        kernels.extend({function.name} - {"copy"})
        launched.notify_all()
        return launch(function, *rest, **more)

    def late():
        if threading.current_thread() is not threading.main_thread():
            held.append(launched.wait_for(lambda: kernels, 60))
        start()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NCCL.gpus, "_launch", noting)
        patch.setattr(NCCL, "ncclGroupStart", late)
        order = [name for name, size in ring_attention() if name == "kernel" or size > 8]
    first = Counter(order[: order.index("kernel")])
    assert held and all(held) and set(first.values()) == {2}, order  # both the keys and the values


def simulation_needs_no_gpu():
    x = np.arange(2 * SIZE, dtype=np.int32)
    with asking():
        neighbours.on(TARGET, simulate=True)(x, np.zeros(SIZE, np.int64), out := np.zeros(SIZE, np.int32))
    same(out, neighbours_of(x))


@contextmanager
def new_job():
    with dist.using(MPI.COMM_WORLD.Dup()):
        yield dist.shard(on_gpu(rand(SIZE, 2)), rows)


def gone():
    return all(each.is_gone for each in list(NCCL.communicators.values())[-1:]) and ("ncclCommAbort", 0) in LOG


def too_few_gpus():
    with pytest.MonkeyPatch.context() as patch, dist.using(MPI.COMM_WORLD.Dup()):
        patch.setenv("LOCAL_RANK", str(RANK + SIZE))
        with pytest.raises(htp.Error, match=f"at least {RANK + SIZE + 1} ranks, but {SIZE} GPUs"):
            neighbours.on(TARGET)(np.zeros(4, np.int32), np.zeros(SIZE, np.int64), np.zeros(SIZE, np.int32))
        patch.setenv("LOCAL_RANK", "0")
        with pytest.raises(htp.Error, match="ranks 0 and 1 have the same GPU"):
            neighbours.on(TARGET)(np.zeros(4, np.int32), np.zeros(SIZE, np.int64), np.zeros(SIZE, np.int32))


def failures_reach_every_rank_and_abort_nccl():
    LOG.clear()
    with new_job(), pytest.raises(htp.Error, match="index 9 is out of range") as caught:
        neighbours.on(TARGET)(np.zeros(2 * SIZE, np.int32), np.arange(SIZE) // (SIZE - 1) * 9, np.zeros(SIZE, np.int32))
    assert caught.value.code == ("run.index-out-of-range" if RANK == SIZE - 1 else "dist.rank-failed") and gone()
    with new_job() as array:
        np.asarray(array)
        LOG.clear()
        if RANK == 0:  # the others are left inside the collective
            NCCL.ncclAllGather = lambda *_: fake_nccl.require(False, "the link is down", fake_nccl.SYSTEM_ERROR)
        with pytest.raises(htp.Error, match="the link is down") as caught:
            np.asarray(array)
        assert caught.value.code == ("dist.rank-failed" if RANK else "nccl.failed") and gone()
        NCCL.__dict__.pop("ncclAllGather", None)


def the_fake_is_strict():
    nccl, streams, data = library.installed(), Streams(RANK), memory.here(np.ones(16, np.float32))
    at, stream, host = address_of(data), streams.for_transfers, np.ones(4, np.float32)

    def communicator():
        with new_job() as array:
            np.asarray(array)
        return list(NCCL.communicators)[-1]

    def finish(own):
        while not nccl.is_ready(own):
            pass
        event = streams.mark(stream)
        while nccl.is_ready(own) and not event.has_passed():
            pass

    def refused(words, *call):
        with pytest.raises(htp.Error, match=words):
            nccl.call(*call)

    with GPU.current():
        own = communicator()
        refused("not all in one allocation", "ncclAllReduce", address_of(host), at, 4, 7, 0, own, stream)
        refused(f"{4 * 2**32 + 4} bytes", "ncclAllReduce", at, at, 2**32 + 1, 7, 0, own, stream)
        refused("overlap", "ncclAllReduce", at, at + 4, 4, 7, 0, own, stream)
        refused("no such type", "ncclAllReduce", at, at, 4, 12, 0, own, stream)
        refused("no group", "ncclGroupEnd")
        with driver.installed().gpu((RANK + 1) % SIZE).current():
            refused("current GPU", "ncclAllReduce", at, at, 4, 7, 0, own, stream)
        nccl.call("ncclAllReduce", at, at, 4, 7, 0, own, stream)
        refused("not ready", "ncclAllReduce", at, at, 4, 7, 0, own, stream)
        assert not nccl.is_ready(own)
        with pytest.raises(htp.Error, match="may still be using it"):
            memory.on_host(data)
        finish(own)
        assert memory.on_host(data)[3:5].tolist() == [SIZE, 1]
        for differing in [(4 + RANK, 7, 0), (4, 7 if RANK else 2, 0), (4, 7, RANK)]:
            nccl.call("ncclAllReduce", at, at, *differing, own := communicator(), stream)
            with pytest.raises(htp.Error, match="calls differ"):
                finish(own)
            nccl.call("ncclCommAbort", own)
            GPU.call("cuStreamSynchronize", stream)
        refused("is gone", "ncclCommGetAsyncError", own, ctypes.byref(ctypes.c_int()))


if __name__ == "__main__":
    for name in sys.argv[1 + IS_REAL :]:
        globals()[name]()
        MPI.COMM_WORLD.Barrier()
        if RANK == 0:
            print("passed", name, flush=True)
