"""Runs each scenario in a new process. `HTP_SLOW_TESTS=1` makes them longer."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scenarios fork, and read /proc")

SCENARIOS = [
    "a_compile_into_a_folder_is_cut_short",
    "a_library_is_cut_short",
    "a_compile_into_the_cache_is_cut_short",
    "clearing_the_cache_removes_what_a_kill_left",
    "native_compiles_are_killed_at_random",
    "outputs_meet_a_full_disk_or_a_kill",
    "a_native_compile_finds_no_room",
    "the_cache_is_read_only",
    "there_is_no_home",
    "each_file_of_the_cache_is_damaged",
    "sixteen_processes_share_a_cache_that_is_being_emptied",
    "sixteen_processes_write_to_one_folder",
    "forks_come_while_threads_compile_and_call",
    "a_fork_comes_while_a_pipeline_is_open",
    "nothing_leaks",
]


def server(folder, warm_up):
    script = f"import disk_faults, process_faults, fault_kit as kit; {warm_up}; kit.serve(disk_faults, process_faults)"
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": path, "HTP_NUM_THREADS": "4"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-u", "-c", script], cwd=folder, env=environment, **pipes)


def play(process, scenario, folder):
    print(scenario, folder, file=process.stdin, flush=True)
    status = process.stdout.readline()
    print(Path(f"{folder}.log").read_text())
    assert status == "0\n"


@pytest.fixture(scope="module")
def warm_server(tmp_path_factory):
    """It has imported the compiler, so that the scenarios need not."""
    warm_up = "[kit.htp.compile(kit.row_sums, target, target) for target in ('numpy', 'cpu')]"
    with server(tmp_path_factory.mktemp("server"), warm_up) as process:
        yield process


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_nothing_is_lost_or_hangs(scenario, warm_server, tmp_path_factory):
    play(warm_server, scenario, tmp_path_factory.mktemp("scenario"))


@pytest.mark.skipif(os.environ.get("HTP_SLOW_TESTS") != "1", reason="it builds each simulation five times")
@pytest.mark.parametrize("simulation", ["a_pto", "an_aie"])
def test_a_simulation_is_killed_while_it_builds(simulation, warm_server, tmp_path_factory):
    if simulation == "a_pto" and not os.environ.get("PTO_ISA_ROOT"):
        pytest.skip("PTO_ISA_ROOT is not set")
    play(warm_server, f"{simulation}_simulation_is_killed_while_it_builds", tmp_path_factory.mktemp("scenario"))


def test_a_fork_during_another_threads_first_compile(tmp_path_factory):
    with server(folder := tmp_path_factory.mktemp("scenario"), "pass") as process:
        play(process, "a_fork_comes_during_another_threads_first_compile", folder)
