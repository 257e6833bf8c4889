"""Ranks on torch.distributed, as real processes."""

import sys

import pytest
from job_running import HERE, SCRIPTS, passed, run, write

pytest.importorskip("torch")
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"}


def test_four_ranks_with_no_agent(tmp_path):
    ended = run(sys.executable, HERE / "torch_ranks.py", tmp_path, env=LOOPBACK)
    statuses = {words[1]: words[2:] for words in map(str.split, ended.out.splitlines()) if words[0] == "ended"}

    def said(name, ranks=range(4)):
        return [(tmp_path / f"{name}.{rank}").read_text() for rank in ranks]

    assert said("well") == said("no-gloo") == [""] * 4, ended
    assert passed(ended) == {"engine_calls", "users_traffic", "dtensors", "subgroups", "children", "another_group"}
    assert statuses["well"] == statuses["no-gloo"] == ["0"] * 4
    for name, own, words in (
        ("raises", "1", "rank 2 failed: [run.index-out-of-range]"),
        ("killed", "-9", "rank 2 failed: it was killed"),
        ("leaves", "0", "rank 2 has ended"),
        ("never-comes", "0", "rank 2 never came"),
        ("mismatch", "1", "rank 2 has [6, 3]"),
    ):
        assert statuses[name] == ["1", "1", own, "1"], said(name)
        assert all(words in each and "error[dist." in each for each in said(name, (0, 1, 3))), said(name)


def test_torchrun_needs_no_set_up(tmp_path):
    script = write(
        tmp_path,
        """
        import os, subprocess, sys
        import numpy as np
        import htp_distributed as dist
        from io_programs import add

        total = np.ones(5, np.float32)
        add(np.arange(5, dtype=np.float32), total)
        assert total.tolist() == [1, 2, 3, 4, 5] and (dist.rank(), dist.size()) == (int(os.environ["RANK"]), 2)
        assert sys.modules["torch.distributed"].is_initialized() and "mpi4py.MPI" not in sys.modules
        if dist.rank() == 0:
            child = [sys.executable, "-c", "import htp_distributed as dist; print('passed child of', dist.size())"]
            subprocess.run(child, check=True)
        """,
    )
    options = ("--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2)
    ended = run(SCRIPTS / "torchrun", *options, script, env=LOOPBACK)
    assert passed(ended) == {"child of 1"} and not ended.err, ended
