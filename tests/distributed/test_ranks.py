"""Meshes with one rank in each process give NumPy's answers."""

import pytest
from job_running import HERE, ROOT, mpiexec, passed, write

CHECKS = {
    2: ["every_relayout", "results_stay_sharded", "memory_facets", "unwritten_memory_may_differ_between_ranks"],
    3: ["programs_of_one_process", "reductions_of_every_dtype"],
    4: [
        "programs_of_one_process",
        "every_relayout",
        "results_stay_sharded",
        "disagreements_raise_everywhere_and_the_job_goes_on",
        "other_communicators",
    ],
}


@pytest.mark.parametrize("ranks", CHECKS)
def test_real_processes(ranks):
    assert passed(mpiexec(ranks, HERE / "rank_checks.py", *CHECKS[ranks])) == set(CHECKS[ranks])


@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("example", sorted((ROOT / "examples/distributed").glob("*.py")), ids=lambda path: path.stem)
def test_the_examples(example, ranks):
    ended = mpiexec(ranks, example)
    assert ended.status == 0 and ended.out.count("ok") == 1 and not ended.err, str(ended)


def test_one_rank_of_a_machine_compiles(tmp_path):
    settings = {"HTP_CACHE_DIR": str(tmp_path), "HTP_LOG": "compile"}
    ended = mpiexec(4, ROOT / "examples/distributed/tensor_parallel_mlp.py", env=settings)
    assert ended.status == 0 and ended.err.count("compiling mlp") == 1, str(ended)


PRELUDE = """
    import sys, threading, time
    from typing import Annotated
    import numpy as np
    import htp, htp_distributed as dist, htp_layout as lay, htp_tile as tl
    mesh = lay.Mesh(tp=2)
    rows = lay.Dist(mesh, lay.Shard("tp"))
"""


def test_a_collective_ends_while_a_kernel_runs(tmp_path):
    """Rank 0 stays in a kernel until rank 1 has the result of their collective."""
    script = """
    from mpi4py import MPI
    Half = Annotated[tl.Tensor[tl.i32, 2], rows]

    @tl.kernel
    def program(x: Half, flags: Half, seen: Half):
        for r in lay.ranks(mesh):
            own, turns = lay.local(x)[:], 0
            while r == 0 and tl.atomic_add(lay.local(flags), 0, 0) == 0:
                turns += 1
            lay.local(seen)[:] = lay.shift(own, "tp")

    x, flags, seen = (dist.shard(np.array(each, np.int32), rows) for each in ([5, 6], [0, 0], [0, 0]))
    if dist.rank() == 0:
        threading.Thread(target=lambda: flags.to_local().fill(MPI.COMM_WORLD.recv(source=1))).start()
    program(x, flags, seen)
    if dist.rank() == 1:
        MPI.COMM_WORLD.send(1, 0)
    assert np.asarray(seen).tolist() == [6, 5]
    print("passed overlap")
    """
    assert passed(mpiexec(2, write(tmp_path, PRELUDE + script), timeout=90))


def test_a_rank_holds_only_its_share(tmp_path):
    script = """
    import tracemalloc
    sys.path.insert(0, sys.argv[1])
    from tensor_parallel_mlp import mlp_on
    mlp, columns, rows = mlp_on(lay.Mesh(tp=4))
    def peak(h):
        tracemalloc.start()
        up = dist.from_local(np.ones((64, h // 4), np.float32), columns, (64, h))
        down = dist.from_local(np.ones((h // 4, 64), np.float32), rows, (h, 64))
        assert (mlp(np.ones((64, 64), np.float32), up, down).to_local() == 64 * h).all()
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    peak(4)
    whole = 3 * 64 * 65536 * 4  # the two weights, and the hidden layer
    assert whole / 4 < peak(65536)[0] < 1.1 * whole / 4
    print("passed memory")
    """
    assert passed(mpiexec(4, write(tmp_path, PRELUDE + script), ROOT / "examples/distributed"))


def test_more_than_two_to_the_31_elements(tmp_path):
    with open("/proc/meminfo") as file:
        if int(next(line for line in file if "MemAvailable" in line).split()[1]) < 14 << 20:
            pytest.skip("it needs 14 GB of free memory")
    script = """
    n, marks = 2**31 + 10, [0, 2**30 + 5, 2**31 - 1, 2**31 + 9]
    term = np.zeros(n, np.int8)
    term[marks] = 1 + dist.rank()
    pending = dist.from_local(term, lay.Dist(mesh, lay.Partial("tp")), (n,))
    for total in (lambda: pending.gather(), lambda: pending.relayout(rows).gather()):
        whole = total()
        assert whole[marks].tolist() == [3] * 4 and np.count_nonzero(whole) == 4
        del whole
    one_row = lay.Dist(mesh, lay.Shard("tp"), lay.Replicate())
    moved = dist.from_local(term[None][: 1 - dist.rank()], one_row, (1, n)).gather(root=1)
    assert moved is None or (moved[0, marks].tolist() == [1] * 4 and np.count_nonzero(moved) == 4)
    print("passed large")
    """
    assert passed(mpiexec(2, write(tmp_path, PRELUDE + script)))
