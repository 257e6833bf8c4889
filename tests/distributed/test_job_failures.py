"""However a rank fails, the job ends, and says which rank it was. The others would otherwise wait for ever."""

import re

import pytest
from job_running import mpiexec, write

SCRIPT = """
    import os, signal, sys, time
    from typing import Annotated
    import numpy as np
    {first}
    import htp, htp_layout as lay, htp_tile as tl

    mesh, rank = lay.Mesh(dp=2, tp=int(os.environ["PMI_SIZE"]) // 2), int(os.environ["PMI_RANK"])
    is_last, N = rank == mesh.size - 1, tl.dims("N")

    @tl.kernel
    def kernel(x: Annotated[tl.Tensor[tl.f32, N], lay.Dist(mesh, lay.Shard("dp", "tp"))], how: int):
        for d, t in lay.ranks(mesh):
            is_odd = d == 1 and t == mesh["tp"] - 1
            assert not (is_odd and how == 1), "planted"
            if is_odd and how == 3:
                lay.local(x)[:] = lay.shift(lay.local(x)[:], "dp")
            if not (is_odd and how == 2):
                lay.local(x)[:] = lay.all_reduce(lay.local(x)[:], "dp")

    def call(how=0, n=8):
        kernel.on("numpy")(np.ones(n, np.float32), how)

    {last}
    call()
    time.sleep(1000)
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)"
CAUGHT = "\n    try: call(1)\n    except htp.Error: is_last and time.sleep(1000)"
CASES = {
    "raises": (4, "", "call(); 1 / (not is_last)", ["ZeroDivisionError", "rank 3 of 4 raised"]),
    "raises before the first call": (2, "", "1 / (not is_last)", ["ZeroDivisionError", "rank 1 of 2 raised"]),
    "raises after starting MPI itself": (2, "from mpi4py import MPI", "1 / (not is_last)", ["rank 1 of 2 raised"]),
    "exits": (2, "", "call(); is_last and sys.exit(0)", ["rank 1 has ended"]),
    "exits after starting MPI itself": (2, "from mpi4py import MPI", "is_last and sys.exit(3)", ["rank 1 ended"]),
    "never comes": (2, 'os.environ["PMI_RANK"] == "1" and os._exit(0)', "", ["rank 1 ended before its first call"]),
    "is killed": (4, "", f"call(); is_last and {KILL}", ["rank 3 of 4 (process", "was killed"]),
    "vanishes with status 0": (2, "", "call(); is_last and os._exit(0)", ["rank 1 of 2 (process"]),
    "fails in a kernel": (4, "", "call(1)", ["planted", "rank 3 of 4"]),
    "fails, catches it and goes on": (2, "", CAUGHT, ["rank 1 failed", "planted"]),
    "has other shapes": (4, "", "call(n=8 + 4 * is_last)", ["the dim N: ranks 0, 1, 2 have 8; rank 3 has 12"]),
    "skips a collective": (4, "", "call(2)", ["rank 1 waits at `all_reduce` over dp (job.py:", "rank 3 waits at"]),
    "comes to another collective": (2, "", "call(3)", ["the next collective", "rank 1 has `shift`"]),
}


@pytest.mark.parametrize("case", CASES)
def test_a_rank_that(case, tmp_path):
    ranks, first, last, words = CASES[case]
    ended = mpiexec(ranks, write(tmp_path, SCRIPT.format(first=first, last=last)), timeout=90)
    assert ended.status != 0 and all(each in ended.err for each in words), str(ended)
    assert ("killed" in ended.err) == (case in ("is killed", "vanishes with status 0")), str(ended)


def test_a_rank_that_dies_before_its_helper_is_up_is_the_one_named(tmp_path):
    script = """
    import os
    import htp_layout as lay
    os.write(1, b"%d " % os.getpid())
    lay.Mesh(tp=2)
    os._exit(3)
    """
    ended = mpiexec(2, write(tmp_path, script))
    named = set(re.findall(r"\(process (\d+) on", ended.err))
    assert named and named <= set(ended.out.split()[:2]), str(ended)


def test_a_long_wait_says_for_whom(tmp_path):
    """Rank 1 is in a call that is not HTP's, until rank 0 has spoken."""
    script = """
    import sys
    from unittest.mock import Mock
    import numpy as np
    from mpi4py import MPI
    import htp_distributed as dist, htp_layout as lay
    from htp_distributed import jobs

    def write(text):
        if sys.__stderr__.write(text) > 1:
            MPI.COMM_WORLD.Barrier()

    x = dist.shard(np.ones(4), lay.Dist(lay.Mesh(tp=2), lay.Shard("tp")))
    if dist.rank() == 0:
        jobs._REMARK_SECONDS, sys.stderr = 0, Mock(write=write)
    else:
        MPI.COMM_WORLD.Barrier()
    x.gather()
    sys.stderr = sys.__stderr__
    """
    ended = mpiexec(2, write(tmp_path, script), timeout=90)
    assert ended.status == 0 and re.search("rank 0 waits at `gather`.* rank 1 has not come", ended.err), str(ended)


def test_a_ranks_own_children_are_no_ranks(tmp_path):
    script = """
    import multiprocessing, subprocess, sys
    import htp_distributed as dist
    assert dist.size() == 2
    child = multiprocessing.get_context("fork").Process(target=print, args=("forked",))
    child.start(), child.join()
    subprocess.run([sys.executable, "-c", "import htp_distributed as dist; print('alone', dist.size())"], check=True)
    """
    ended = mpiexec(2, write(tmp_path, script))
    assert (ended.status, ended.out.count("alone 1"), ended.out.count("forked"), ended.err) == (0, 2, 2, "")
