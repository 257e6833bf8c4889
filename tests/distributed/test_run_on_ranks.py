"""`htp run --ranks`, on real processes."""

import json
import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from job_running import HERE, ROOT, SCRIPTS, run, write
from safetensors.numpy import save_file

import htp
from htp_tile.running.command import command

HTP, PROGRAMS = SCRIPTS / "htp", HERE / "io_programs.py"


def here(*words):
    return CliRunner().invoke(command, list(map(str, words)))


def test_four_ranks_load_run_check_and_save(tmp_path):
    a, b = np.random.default_rng(0).standard_normal((2, 7, 7), np.float32)
    np.save(tmp_path / "a b.npy", a[:5])
    save_file({"b": b, "unused": a}, tmp_path / "w.safetensors")
    words = ("a b.npy", "w.safetensors", "-2.5", "--ranks", 4, "--check", "-o", "c.npy")
    ended = run(HTP, "run", f"{PROGRAMS}:product", *words, cwd=tmp_path, env={"PATH": os.defpath})
    assert ended.status == 0 and not ended.err, ended
    assert ended.out.count("product on cpu, 4 ranks") == ended.out.count("check passed") == 1
    assert np.allclose(np.load(tmp_path / "c.npy"), -2.5 * a[:5] @ b, atol=1e-4)


def test_under_mpiexec_random_values_are_those_of_one_process(tmp_path):
    words = (f"{PROGRAMS}:add", "--set", "T=bf16", "--random", "N=600001", "--seed", 3, "--json", "-o")
    ended = run(SCRIPTS / "mpiexec", "-n", 2, HTP, "run", *words, tmp_path / "two.npy")
    assert ended.status == 0 and json.loads(ended.out)["ranks"] == 2, ended
    assert here(*words, tmp_path / "one.npy").exit_code == 0
    assert (tmp_path / "one.npy").read_bytes() == (tmp_path / "two.npy").read_bytes()


def test_the_rank_that_fails_is_named_and_nothing_is_written(tmp_path):
    save_file({"ids": np.array([0, 1, 2, 3, 4, 99]), "table": np.zeros(5, np.float32)}, tmp_path / "x.safetensors")
    words = ("x.safetensors", "--ranks", 3, "--json", "-o", "found.npy")  # its mesh is as large as the job
    ended = run(HTP, "run", f"{PROGRAMS}:look_up", *words, cwd=tmp_path)
    assert ended.status and "rank 2 failed: [run.index-out-of-range]" in ended.err, ended
    assert json.loads(ended.out)["error"]["code"] == "dist.rank-failed" and not (tmp_path / "found.npy").exists()


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (("product", "--random", "M=1,N=1,K=1", "--ranks", 2), "dist.mesh-size"),
        (("plain", "--random", "N=1", "--ranks", 2), "dist.no-mesh"),
        (("product", "absent.npy", "--ranks", 4), "dist.no-file"),
        (("product", "x.npy", "x.npy", "--ranks", 4), "call.dim-mismatch"),
    ],
)
def test_mistakes_are_found_before_a_rank_starts(words, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("htp_distributed.running.starting.run", None)
    np.save("x.npy", np.zeros((2, 3), np.float32))
    assert here(f"{PROGRAMS}:{words[0]}", *words[1:]).exception.code == code


def test_without_the_plugin_it_says_what_to_install(monkeypatch):
    registry = htp.registry()
    extensions = registry.extensions
    monkeypatch.setattr(registry, "extensions", lambda kind: [] if kind == "run-site" else extensions(kind))
    assert "htp-distributed" in here(f"{PROGRAMS}:product", "--ranks", 4).exception.hint


@pytest.mark.parametrize("start", [(HTP, "run", "--ranks", 2), (SCRIPTS / "mpiexec", "-n", 2, HTP, "run")])
def test_a_script_gets_its_words_and_gives_its_status(tmp_path, start):
    text = """
        import sys
        import htp_distributed as dist
        if dist.rank() == 1:
            print(dist.size(), *sys.argv[1:])
            sys.exit(3)
    """
    words = ["-n", "a b", *[":"] * (start[0] == HTP)]
    ended = run(*start, write(tmp_path, text), "--", *words)
    assert (ended.status, ended.out.split()) == (3, ["2", *" ".join(words).split()]), ended


def is_running(process):
    with suppress(OSError):
        return Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.skipif(not os.path.isdir("/proc"), reason="it looks for processes in /proc")
def test_ctrl_c_leaves_no_process(tmp_path):
    text = """
        import os, signal, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        os.write(1, b"%d\\n" % os.getpid())
        time.sleep(100)
    """
    with subprocess.Popen(
        [HTP, "run", write(tmp_path, text), "--ranks", "2"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        ranks = [process.stdout.readline().strip() for _ in range(2)]
        assert all(map(is_running, ranks))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        deadline = time.monotonic() + 30
        while any(map(is_running, ranks)):
            assert time.monotonic() < deadline
            time.sleep(0.1)


def test_stages_on_ranks_are_let_through(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr("htp_distributed.running.starting.run", lambda count, *_: started.append(count) or 0)
    monkeypatch.syspath_prepend(ROOT / "examples" / "distributed")
    text = """
        import htp_wsp as wsp
        from pipeline_parallel import mlp
        placed = wsp.schedule(mlp, wsp.map("write", "rank", at=2))
    """
    pipeline = (f"{write(tmp_path, text)}:placed", "--random", "M=3")
    graph = (f"{ROOT}/examples/distributed/pipeline_parallel.py:loss", "--random=")
    for words, fits, other in ((pipeline, 3, 2), (graph, 2, 3)):
        assert here(*words, "--ranks", fits).exit_code == 0 and started.pop() == fits
        assert here(*words, "--ranks", other).exception.code == "dist.mesh-size"
