"""A short seeded run of the fuzzer, and proof that it notices what it should."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from fuzzer.checking import Verdict, cases, check, load_kernel, script
from fuzzer.comparison import difference
from fuzzer.generator import generate, programs
from fuzzer.meshes import sharded
from fuzzer.shrinking import shrink
from fuzzer.worker import Worker
from hypothesis import Phase, given, settings

from htp_passes.simplify import Simplify
from htp_tile.frontend import reductions
from htp_tile.normal.rewriter import Rewriter


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("kernels")


@pytest.fixture
def planting(monkeypatch, tmp_path):
    """A cache of its own, so that right and wrong compilers never get each other's code."""
    monkeypatch.setenv("HTP_CACHE_DIR", str(tmp_path / "cache"))
    return monkeypatch


def first_failure(target, folder):
    verdicts = ((program, check(program, target, folder)) for program in map(generate, range(20)))
    return next((program, verdict) for program, verdict in verdicts if verdict.failed)


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600)


@settings(max_examples=14, phases=[Phase.generate])  # a smaller seed is not a smaller program
@given(program=programs())
def test_cpu_and_numpy_give_numpys_answer(folder, program):
    verdict = check(program, "cpu", folder)
    assert verdict.kind == "passed", f"{verdict.details}\n{program.source}"


@pytest.mark.parametrize("seed", range(6))
def test_simulated_cuda_gives_numpys_answer(folder, seed):
    program = generate(seed, 5)
    verdict = check(program, ("cuda:sm_80", "cuda:sm_90a")[seed % 2], folder, simulate=True)
    assert verdict.kind == "passed", f"{verdict.details}\n{program.source}"


@pytest.mark.parametrize("seed", range(12))
def test_sharding_changes_no_result(folder, seed):
    program = sharded(generate(seed, 4))
    verdict = check(program, "numpy", folder)
    assert verdict.kind == "passed", f"{verdict.details}\n{program.source}"


def test_a_chosen_pipeline_is_the_one_that_compiles(folder):
    program = generate(0, 3)
    assert check(program, "cuda:sm_80", folder, simulate=True, pipeline="mlir", inputs=[1]).kind == "passed"
    assert "nonesuch" in check(program, "cuda:sm_80", folder, simulate=True, pipeline="nonesuch").details


class SwapSubtraction(Rewriter):
    def op(self, op, args):
        super().op(op, args[::-1] if op.name == "op.sub" and op.result.shape else args)


def test_a_wrong_pass_is_caught(planting, folder, tmp_path):
    planting.setattr(Simplify, "rewrite", lambda self, function, names, _: SwapSubtraction(function, names).run())
    program, verdict = first_failure("cpu", folder)
    assert verdict.kind == "cpu: wrong values"

    (tmp_path / "failure.py").write_text(script(program, verdict, "cpu"))
    saved = {"__name__": "failure"}
    exec(compile((tmp_path / "failure.py").read_text(), tmp_path / "failure.py", "exec"), saved)
    with pytest.raises(SystemExit, match="cpu: wrong values"):
        saved["main"]()


def test_a_wrong_front_end_is_caught_though_both_targets_share_it(planting, folder):
    planting.setattr(reductions, "flag", lambda value, name: bool(value) != (name in ("reverse", "descending")))
    assert first_failure("numpy", folder)[1].kind == "numpy: wrong values"


def test_a_script_passes_when_the_compiler_is_right(tmp_path):
    (tmp_path / "right.py").write_text(script(generate(1), Verdict("numpy: wrong values"), "numpy"))
    done = python(tmp_path / "right.py")
    assert done.returncode == 0, done.stderr


def test_a_seed_gives_the_same_program_in_every_process():
    code = f"import sys; sys.path[0] = {str(Path(__file__).parent)!r}; import run; print(run.generate(5).source)"
    assert python("-c", code).stdout == generate(5).source + "\n"


def test_some_inputs_must_raise():
    risky = (program for program in map(generate, range(100)) if program.source.count("fault") > 1)
    assert any(isinstance(expected, str) for program in risky for _, _, expected in cases(program))


def test_the_comparison_is_exact_unless_told_otherwise():
    one, near = ({"y": np.float32([value, np.nan])} for value in (1, 1 + 2**-23))
    assert difference(one, one, {}) is None
    assert difference(near, one, {})[0] == "wrong values"
    assert difference(near, one, {"y": 1e-6}) is None
    assert difference({"y": np.int64([2**60])}, {"y": np.int64([2**60 + 1])}, {})[0] == "wrong values"
    assert difference(one, "run.overflow", {})[0] == "no error instead of run.overflow"


def test_shrinking_keeps_what_the_failure_needs(folder):
    def fails_with_a_product(program):
        load_kernel(program, folder)
        return Verdict("product" if " @ " in program.source else "passed")

    program = next(each for each in map(generate, range(20)) if " @ " in each.source)
    shrunk, _ = shrink(program, Verdict("product"), fails_with_a_product, seconds=600)
    assert " @ " in shrunk.source and len(shrunk.source) < len(program.source)


def test_a_worker_survives_a_crash_and_a_hang(folder):
    program, worker = generate(1), Worker("numpy", folder)
    crash = replace(program, source=f"import os\nos.kill(os.getpid(), 9)\n{program.source}")
    assert worker.check(crash).kind == "crash: SIGKILL"
    assert worker.check(program).kind == "passed"
    worker.timeout = 0.2
    assert worker.check(replace(program, source=f"while True: pass\n{program.source}")).kind == "hang"


def test_the_command_saves_and_groups_failures(tmp_path):
    done = python(Path(__file__).with_name("run.py"), "--target=none", "--programs=2", "--shrink=0", "--out", tmp_path)
    (group,) = tmp_path.iterdir()
    assert sorted(os.listdir(group)) == ["seed_0.py", "seed_1.py"]
    assert done.returncode == 1 and "(seeds 0, 1)" in done.stdout
