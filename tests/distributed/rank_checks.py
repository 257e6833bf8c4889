"""Checks that every rank of a real job runs, each against NumPy. Rank 0 prints the name of each that passes."""

import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from mpi4py import MPI
from spreading import facets

import htp
import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl

sys.path.insert(0, str(Path(__file__).parents[1] / "layout"))
import test_mesh as alone
from test_mesh import close, on, rand

M, N, K = tl.dims("M N K")
RANK, SIZE = dist.rank(), dist.size()
mesh = lay.Mesh(tp=SIZE)
grid = lay.Mesh(dp=2, tp=SIZE // 2) if SIZE % 2 == 0 else lay.Mesh(dp=1, tp=SIZE)
rows, columns = lay.Dist(mesh, lay.Shard("tp"), lay.Replicate()), lay.Dist(mesh, lay.Replicate(), lay.Shard("tp"))
NARROW = [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
DTYPES = [
    np.dtype(each) for each in [*["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"], *NARROW]
]


def programs_of_one_process():
    """The tests of meshes in one process, now with a process for each rank."""
    if SIZE == 4:
        for m, h in [(7, 33), (1, 1), (0, 5), (5, 0)]:
            alone.test_two_mesh_axes_with_uneven_and_empty_shards("cpu", m, h)
        alone.test_a_rank_runs_its_own_ints_and_fetches_the_weight_once("numpy")
        alone.test_explicit_collectives_and_writes_to_a_shared_tensor("numpy")
        return
    alone.test_reduce_scatter("numpy")
    alone.test_partial_tensors_hold_pending_sums("numpy")
    alone.test_a_maximum_over_shards_is_combined_unasked("numpy", 2)
    alone.test_where_inferred_layouts_disagree_the_cheaper_value_moves("numpy")
    alone.test_explicit_moves("numpy")
    alone.test_gathers_atomics_and_neighbours("numpy")
    alone.test_collectives_in_a_loop_that_depends_on_data("numpy")
    alone.test_a_collective_that_cannot_be_lifted_still_runs("numpy")
    alone.test_scalars_that_start_at_zero_accumulate_and_are_rescaled("numpy")
    for n in (7, 2):
        alone.test_a_ring_of_uneven_shards("numpy", n)


def every_relayout():
    random = np.random.default_rng(SIZE)
    for _ in range(150):
        shape = tuple(random.choice([0, 1, 2, 3, 5, 8], random.integers(4), p=[0.05, 0.15, 0.2, 0.2, 0.2, 0.2]))
        dtype, choices = DTYPES[random.integers(len(DTYPES))], list(facets(grid, len(shape)))
        whole = np.asarray(random.integers(0, 7, shape).astype(dtype))
        array = dist.shard(whole, choices[random.integers(len(choices))])
        moved = array.relayout(choices[random.integers(len(choices))])
        if not moved.facet.partial:
            np.testing.assert_array_equal(moved.to_local(), whole[moved.index], strict=True)
        np.testing.assert_array_equal(np.asarray(moved), whole, strict=True)
        if (on_last := array.gather(root=SIZE - 1)) is not None:
            np.testing.assert_array_equal(on_last, whole, strict=True)
        assert (on_last is None) == (RANK != SIZE - 1)


T = tl.dtype_var("T")


@tl.kernel
def extremes(x: on(mesh, (M, "tp"), N, dtype=T)):
    return tl.max(x[:, :], axis=0), tl.min(x[:, :], axis=0)


def reductions_of_every_dtype():
    random = np.random.default_rng(0)
    for dtype in DTYPES:
        bits = random.integers(0, 2 if dtype.kind == "b" else 256, (SIZE + 1, 40 * dtype.itemsize), np.uint8)
        x = bits.view(dtype)
        if dtype.kind not in "biu":
            x[1, 0], x[SIZE, 1], x[:, 2] = np.nan, -np.nan, -x.dtype.type(3)
        exact = x if dtype.kind in "biu" else x.astype(np.float64)
        for got, wanted in zip(extremes.on("numpy")(x), (exact.max(0), exact.min(0)), strict=True):
            np.testing.assert_array_equal(got.astype(exact.dtype), wanted, str(dtype))
        terms = x[:SIZE] if dtype.kind in "biu" else random.integers(-3, 4, (SIZE, 40)).astype(dtype)
        total = dist.from_local(terms[RANK], lay.Dist(mesh, lay.Partial("tp")), (40,))
        wanted = terms.sum(0, dtype) if dtype.kind in "biu" else terms.astype(np.float32).sum(0).astype(dtype)
        np.testing.assert_array_equal(np.asarray(total), wanted, strict=True)


@tl.kernel
def scaled(x: on(mesh, (M, "tp"), N), y: on(mesh, (M, "tp"), N), by: float = 2.0):
    y[:, :] += x[:, :] * by
    return x[:, :] + 1, lay.all_reduce(tl.sum(x[:, :]), "tp")


def results_stay_sharded():
    x, y = rand(SIZE + 1, 3), dist.shard(np.ones((SIZE + 1, 3), np.float32), rows)
    memory = y.to_local()
    more, total = scaled(dist.shard(x, rows), y, by=3.0)
    assert more.facet == rows and more.shape == x.shape
    assert len(more.to_local()) == {2: [2, 1], 3: [2, 2, 0], 4: [2, 2, 1, 0]}[SIZE][RANK]
    close(memory, (1 + 3 * x)[y.index])
    close(total, x.sum())
    close(scaled(more, y)[0], x + 2)
    with pytest.raises(htp.Error, match="relayout") as caught:
        scaled(dist.shard(x, columns), y)
    assert caught.value.code == "call.layout-mismatch"
    zero, half = (dist.shard(np.full((1, 1), each), rows) for each in (0.0, 2.5))
    assert (bool(zero), bool(half), int(half), float(half), half.item()) == (False, True, 2, 2.5, 2.5)
    with pytest.raises(htp.Error, match="not one number"):
        bool(more)
    with pytest.raises(htp.Error, match=r"array\.relayout"):
        dist.shard(more, columns)
    whole = x.copy()
    assert type(scaled(whole, whole)[0]) is np.ndarray
    close(whole, 3 * x)


@tl.kernel
def numbered(table: tl.Tensor[tl.i32, SIZE]):
    own = tl.empty((SIZE,), tl.i32)
    for r in lay.ranks(mesh):
        table[r], own[r] = 7, 0
    return own


def unwritten_memory_may_differ_between_ranks():
    table = np.full(SIZE, 7 * RANK, np.int32)
    assert numbered.on("numpy")(table).tolist() == [0] * SIZE and table.tolist() == [7] * SIZE


@tl.kernel
def laid_out(
    x: alone.Annotated[tl.Tensor[tl.f32, M, K], rows, lay.Order(1, 0)],
    w: alone.Annotated[tl.Tensor[tl.f32, K, N], lay.Panels()],
) -> alone.Annotated[tl.Tensor[tl.f32, M, N], rows, lay.Order(1, 0)]:
    return x[:, :] @ w[:, :]


def memory_facets():
    x, w = np.asfortranarray(rand(9, 5)), rand(5, 7)
    y = laid_out.on("numpy")(x, lay.relayout(w, lay.Panels()))
    close(y, x @ w)
    assert y.flags.f_contiguous


def disagreements_raise_everywhere_and_the_job_goes_on():
    x, last = rand(4, 3), RANK == SIZE - 1
    other = scaled.specialize(N=3)
    for call, words in [
        (lambda: scaled(rand(4 + last, 3), rand(4 + last, 3) + 1), f"the dim M: .*rank {SIZE - 1} has 5"),
        (lambda: scaled(x, x + 1, 2.0 + last), f"`by`: .*rank {SIZE - 1} has 3.0"),
        (lambda: scaled(x + last, x + 1), f"`x`: .*rank {SIZE - 1} has a whole array with the checksum"),
        (lambda: scaled(x + last, x + 1), "seeding the generator"),
        (lambda: (other if last else scaled)(x, x + 1), f"the package: .*rank {SIZE - 1} has scaled for cpu"),
        (lambda: scaled(x, rand(4 + last, 3) + 1), f"(?s)must have length.*rank {SIZE - 1}|rank {SIZE - 1}.*must have"),
        (lambda: np.asarray(dist.shard(x, rows)) if last else scaled(x, x + 1), f"rank {SIZE - 1} has `gather`"),
    ]:
        with pytest.raises(htp.Error, match=words):
            call()
    close(scaled(x, x + 1)[0], x + 1)


def other_communicators():
    with pytest.raises(htp.Error, match=f"has 3 ranks, but the job has {SIZE}") if SIZE != 3 else dist.using(None):
        alone.test_reduce_scatter("numpy")
    with dist.using(None):
        assert (dist.rank(), dist.size()) == (0, 1)
        x = rand(4, 3) + RANK
        close(scaled(dist.shard(x, rows), x + 1)[0], x + 1)
    with dist.using(MPI.COMM_WORLD.Split(RANK % 2)):
        assert dist.rank() == RANK // 2
        facet = lay.Dist(lay.Mesh(half=dist.size()), lay.Partial("half"))
        assert np.asarray(dist.from_local(np.array(RANK), facet, ())) == sum(range(RANK % 2, SIZE, 2))


if __name__ == "__main__":
    for name in sys.argv[1:]:
        globals()[name]()
        if RANK == 0:
            print("passed", name, flush=True)
