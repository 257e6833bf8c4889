"""What each rank of a PyTorch job checks. test_torch_jobs.py starts it."""

import multiprocessing
import os
import signal
import sys
from typing import Annotated

import numpy as np
import pytest
import torch
import torch.distributed as c10d
from torch._C._distributed_c10d import FakeProcessGroup
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor

import htp
import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl
from htp_distributed import world

M, N, K = tl.dims("M N K")
T = tl.dtype_var("T", tl.f32, tl.bf16)
WHOLE = lay.Replicate()
line, grid = lay.Mesh(tp=2), lay.Mesh(dp=2, tp=2)
LEFT, RIGHT = lay.Dist(grid, lay.Shard("dp"), lay.Shard("tp")), lay.Dist(grid, lay.Shard("tp"), WHOLE)
TERMS = lay.Dist(grid, lay.Shard("dp"), WHOLE, lay.Partial("tp"))


@tl.kernel
def product(
    a: Annotated[tl.Tensor[tl.f32, M, K], LEFT], b: Annotated[tl.Tensor[tl.f32, K, N], RIGHT]
) -> Annotated[tl.Tensor[tl.f32, M, N], TERMS]:
    c = tl.empty((M, N), tl.f32)
    for m in tl.parallel(M):
        c[m, :] = a[m, :] @ b[:, :]
    return c


@tl.kernel
def add_terms(
    terms: Annotated[tl.Tensor[tl.f32, M, N], TERMS], total: Annotated[tl.Tensor[tl.f32, M, N], LEFT], *, by: float
):
    for m in tl.parallel(M):
        total[m, :] += lay.all_reduce(terms[m, :], "tp") * by


@tl.kernel
def doubled(x: Annotated[tl.Tensor[T, N], lay.Dist(line, lay.Shard("tp"))]) -> tl.Tensor[T, N]:
    y = tl.empty((N,), T)
    for n in tl.parallel(N):
        y[n] = x[n] + x[n]
    return y


@tl.kernel
def look_up(
    ids: Annotated[tl.Tensor[tl.i64, N], lay.Dist(grid, lay.Shard("dp", "tp"))], table: tl.Tensor[tl.f32, M]
) -> tl.Tensor[tl.f32, N]:
    found = tl.empty((N,), tl.f32)
    for n in tl.parallel(N):
        found[n] = table[ids[n]]
    return found


def numbers(*shape):
    return torch.from_numpy(np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32))


def spread(tensor, mesh, *placements):
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def engine_calls():
    job = world.current()
    team = job.team(((2, 0, 3), (1,)))
    group, at, count = team.group, team.position, len(team.members)
    for counts in ([3, 3, 3][:count], [4, 0, 1][:count], [0] * count):
        starts = np.cumsum([0, *counts])
        for dtype in ("i1", "i4", "i8", "f4", "f8"):
            terms = np.random.default_rng(0).integers(-4, 5, (count, starts[-1])).astype(dtype)
            terms.flags.writeable = False
            for combine in ("sum", "prod", "max", "min"):
                wanted, got = getattr(np, combine)(terms, axis=0), np.empty(starts[-1], dtype)
                job.wait(group.all_reduce(terms[at], got, combine))
                job.wait(group.reduce_scatter(terms[at], own := np.empty(counts[at], dtype), counts, combine))
                assert (got == wanted).all() and (own == wanted[starts[at] : starts[at + 1]]).all()
        whole, got = np.arange(starts[-1], dtype="u1"), np.empty(starts[-1], "u1")
        own = whole[starts[at] : starts[at + 1]]
        job.wait(group.all_gather(own, got, counts))
        assert (got == whole).all()
        got = np.empty((count, counts[at]), "u1")
        job.wait(group.all_to_all(whole + at, counts, got.reshape(-1), [counts[at]] * count))
        assert (got == own + np.arange(count)[:, None]).all()
        if count > 1:
            job.wait(group.shift(own, (at + 1) % 3, got := np.empty(counts[at - 1], "u1"), (at - 1) % 3))
            assert (got == whole[starts[(at - 1) % 3] :][: got.size]).all()
    sends = [job.engine.send(np.full(size, size, "u1"), job.rank ^ 1, 7) for size in (2, 0, 5)]
    for size in (2, 0, 5):
        job.wait(job.engine.receive(got := np.empty(size, "u1"), job.rank ^ 1, 7))
        assert got.tolist() == [size] * size
    for done in sends:
        job.wait(done)


def users_traffic():
    theirs, whole = torch.ones(3), numbers(5, 3).numpy()
    early = c10d.all_reduce(theirs, async_op=True) if dist.rank() % 2 else None
    with torch.inference_mode():
        assert (np.asarray(dist.shard(whole, LEFT)) == whole).all()
    (early or c10d.all_reduce(theirs, async_op=True)).wait()
    assert theirs.tolist() == [4, 4, 4]


def dtensors():
    named = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    for mesh, (m, k, n) in ((named, (5, 7, 3)), (init_device_mesh("cpu", (2, 2)), (1, 1, 4))):
        a, b = numbers(m, k), numbers(k, n)
        c = product(spread(a, mesh, Shard(0), Shard(1)), b=spread(b, mesh, Replicate(), Shard(0)))
        assert isinstance(c, DTensor) and c.device_mesh is mesh and c.placements == (Shard(0), Partial())
        assert torch.equal(c.full_tensor(), a @ b)
        total = spread(torch.ones(m, n), mesh, Shard(0), Shard(1))
        address, version = total.to_local().data_ptr(), total._version
        add_terms(c, total, by=2.0)
        assert torch.equal(total.full_tensor(), 1 + 2 * a @ b)
        assert total.to_local().data_ptr() == address and total._version > version
    turned = init_device_mesh("cpu", (2, 2), mesh_dim_names=("tp", "dp"))
    a, b = numbers(5, 7), numbers(7, 3)
    c = product(spread(a, turned, Shard(1), Shard(0)), b)
    assert c.placements == (Partial(), Shard(0)) and torch.equal(c.full_tensor(), a @ b)
    for axis, dtype in (("dp", torch.float32), ("tp", torch.bfloat16)):
        x = numbers(5).to(dtype)
        assert torch.equal(doubled(spread(x, named[axis], Shard(0))).full_tensor(), x + x)
    backwards = DeviceMesh("cpu", [3, 1])
    if dist.rank() % 2:
        y = doubled(spread(torch.arange(3.0), backwards, Shard(0)))
        assert y.to_local().tolist() == {3: [0, 2], 1: [4]}[dist.rank()]

    with pytest.raises(htp.Error, match=r"a.redistribute\(placements=\[Shard\(0\), Shard\(1\)\]\)"):
        product(spread(a, named, Shard(1), Replicate()), b)
    with pytest.raises(htp.Error, match=r"dist\.mesh-size"):
        doubled(spread(numbers(4), named, Shard(0), Replicate()))
    with pytest.raises(htp.Error, match="already spread"):
        dist.shard(spread(numbers(4), named["tp"], Shard(0)), lay.Dist(lay.Mesh(tp=4), lay.Shard("tp")))
    with pytest.raises(htp.Error, match="one `DeviceMesh`"):
        product(spread(a, named, Shard(0), Shard(1)), spread(b, turned, Shard(0), Replicate()))
    with pytest.raises(htp.Error, match=r"call\.requires-grad"):
        doubled(spread(numbers(4).requires_grad_(), named["tp"], Shard(0)))


def subgroups():
    pairs = [c10d.new_group([0, 2]), c10d.new_group([1, 3])]
    rank, x = dist.rank(), np.arange(5, dtype=np.float32) + dist.rank() % 2
    with dist.using(pairs[rank % 2]):
        assert (dist.rank(), dist.size()) == (rank // 2, 2) and (doubled(x) == 2 * x).all()
    with pytest.raises(htp.Error, match="not in that process group"), dist.using(pairs[1 - rank % 2]):
        pass


def children():
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(10 + dist.size()))
    child.start()
    child.join()
    assert child.exitcode == 11


def another_group():
    rank, whole = dist.rank(), numbers(5, 3).numpy()
    earlier = dist.shard(whole, LEFT)
    c10d.destroy_process_group()
    assert dist.size() == 1
    c10d.init_process_group("gloo", f"file://{sys.argv[1]}/store", rank=3 - rank, world_size=4)
    assert dist.rank() == 3 - rank
    assert (np.asarray(dist.shard(whole, LEFT)) == whole).all() and (np.asarray(earlier) == whole).all()


def all_is_well():
    for check in (engine_calls, users_traffic, dtensors, subgroups, children, another_group):
        check()
        if os.environ["RANK"] == "0":
            print("passed", check.__name__, flush=True)


def meet(length=5):
    np.asarray(dist.shard(np.zeros((length, 3), np.float32), LEFT))


def on_rank_2(act, is_first=False):
    def scenario():
        if not is_first:
            meet()
        if c10d.get_rank() == 2:
            act()
        meet()

    return scenario


def without_gloo():
    """As for NCCL, the default group can carry nothing on the host."""
    c10d.Backend.register_backend(
        "elsewhere", lambda store, rank, size, _: FakeProcessGroup._create_internal(rank, size), devices="cuda"
    )
    c10d.destroy_process_group()
    c10d.init_process_group("cuda:elsewhere", f"file://{sys.argv[1]}/other", rank=int(os.environ["RANK"]), world_size=4)
    meet()


def look_too_far():
    ids = np.array([0, 1, 2, 3, 0, 9, 2, 3])
    np.asarray(look_up(ids, np.zeros(4, np.float32)))


SCENARIOS = {
    "well": all_is_well,
    "no-gloo": without_gloo,
    "raises": look_too_far,
    "killed": on_rank_2(lambda: os.kill(os.getpid(), signal.SIGKILL)),
    "leaves": on_rank_2(sys.exit),
    "never-comes": on_rank_2(sys.exit, is_first=True),
    "mismatch": lambda: meet(5 + (dist.rank() == 2)),
}


def be_rank(name, rank):
    os.environ["RANK"] = str(rank)
    sys.stderr = open(f"{sys.argv[1]}/{name}.{rank}", "w", buffering=1)  # noqa: SIM115
    os.dup2(sys.stderr.fileno(), 2)
    c10d.init_process_group("gloo", f"file://{sys.argv[1]}/{name}", rank=rank, world_size=4)
    c10d.barrier()
    SCENARIOS[name]()


if __name__ == "__main__":  # ranks are forked, with no agent to end them, so that PyTorch is imported once
    for program in (product, add_terms, look_up, *(doubled.specialize(T=each) for each in (tl.f32, tl.bf16))):
        htp.compile(program, "cpu").function()
    for name in SCENARIOS:
        ranks = [multiprocessing.get_context("fork").Process(target=be_rank, args=(name, rank)) for rank in range(4)]
        for each in ranks:
            each.start()
        for each in ranks:
            each.join(60)
        print("ended", name, *(each.exitcode for each in ranks), flush=True)
        for each in ranks:
            each.kill()
