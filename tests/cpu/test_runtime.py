"""The native runtime, driven by the kernels of runtime_kernels.c."""

import ctypes
import os
import platform
import shutil
import signal
import struct
import subprocess
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import htp
from htp_cpu import hardware, native
from htp_cpu.runtime import HEADER_NAME, runtime_header, runtime_object

HERE = Path(__file__).parent
MIB = 1 << 20

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="the test kernels are written in C")
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# What a fresh process needs to call a kernel.
PRELUDE = """
import ctypes, os, signal, sys, threading, time
from pathlib import Path
from htp_cpu import native

def run(symbol, *words):
    kernel = native.load(Path("kernels.o").read_bytes(), Path("runtime.o").read_bytes(), symbol)
    words = [word if isinstance(word, int) else ctypes.addressof(word) for word in words]
    status = native.Status()
    outcome = kernel.entry((ctypes.c_int64 * len(words))(*words), status)
    if outcome == native.INTERRUPTED:
        native.raise_interrupt(status)
    return outcome

def array(count):
    return (ctypes.c_int64 * count)()

def threads_used(count, meeting):
    out = array(count)
    assert run("identify", out, count, meeting) == 0
    return len(set(out))

def wait_until(condition):
    while not condition():
        time.sleep(0.001)

def tasks():
    return {int(task) for task in os.listdir("/proc/self/task")}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runtime")
    (folder / HEADER_NAME).write_text(runtime_header())
    (folder / "runtime.o").write_bytes(runtime_object(hardware.host()))
    command = ["cc", "-c", "-O1", "-fPIC", "-Wall", "-Werror", "-I.", HERE / "runtime_kernels.c", "-o", "kernels.o"]
    subprocess.run(command, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="module")
def run(folder):
    """Calls a kernel on integers and arrays, and returns the outcome and the status."""
    objects = (folder / "kernels.o").read_bytes(), (folder / "runtime.o").read_bytes()
    kernels = {}

    def run(symbol, *words, status=None):
        if symbol not in kernels:
            kernels[symbol] = native.load(*objects, symbol)
        status = status or native.Status()
        packed = struct.pack(f"{len(words)}q", *(word if isinstance(word, int) else word.ctypes.data for word in words))
        outcome = kernels[symbol].entry(packed, status)
        if outcome == native.INTERRUPTED:
            native.raise_interrupt(status)
        return outcome, list(status)

    return run


@pytest.fixture
def python(folder):
    """Runs a script in a fresh process, and returns what it printed."""

    def python(script, **environment):
        inherited = {name: value for name, value in os.environ.items() if name != "HTP_NUM_THREADS"}
        command = [sys.executable, "-W", "ignore", "-c", PRELUDE + textwrap.dedent(script)]
        done = subprocess.run(
            command, cwd=folder, env=inherited | environment, capture_output=True, text=True, timeout=60
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.strip()

    return python


@pytest.fixture(autouse=True)
def four_threads():
    native.set_threads(4)
    yield
    native.set_threads(None)


def zeros(count):
    return np.zeros(count, np.int64)


def eventually(condition):
    for _ in range(2000):
        if condition():
            return True
        time.sleep(0.005)
    return False


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def assert_pool_works(run):
    out = zeros(4)
    assert run("identify", out, 4, 4)[0] == native.OK
    assert len(set(out)) == 4


@pytest.mark.parametrize("threads", [1, 2, 7])
def test_every_iteration_runs_exactly_once(run, threads):
    native.set_threads(threads)
    for count in (-3, 0, 1, 2, 3, 64, 1001, 300_007):
        for work in (0, 32767, 32768, 1 << 22, 1 << 40, -1):
            out = zeros(max(count, 0) + 1)
            assert run("visit", out, count, work, -1) == (native.OK, [0, 0, 0, 0])
            assert (out[:-1] == 1).all() and out[-1] == 0, (count, work)


def test_each_thread_starts_on_the_same_range_in_every_call(run):
    first, second = zeros(4), zeros(4)
    run("identify", first, 4, 4)
    run("identify", second, 4, 4)
    assert first[0] == threading.get_ident() and len(set(first)) == 4
    assert list(first) == list(second)


def test_a_loop_of_one_iteration_leaves_the_pool_to_the_loops_inside_it(run):
    out = zeros(4)
    assert run("identify_inside_single", out, 4, 4)[0] == native.OK
    assert len(set(out)) == 4


@pytest.mark.parametrize("bad", [0, 4999, 9999])
@pytest.mark.parametrize("work", [1, 1 << 30])
def test_a_failure_is_reported_and_leaves_the_pool_usable(run, bad, work):
    assert run("visit", zeros(10_000), 10_000, work, bad) == (native.CHECK_FAILED, [7, bad, 10_000, -5])
    assert_pool_works(run)


@pytest.mark.parametrize("rows", [1, 9])
def test_nested_loops_run_and_fail(run, rows):
    out = zeros(rows * 500)
    assert run("visit_nested", out, rows, 500, -1)[0] == native.OK
    assert (out == 1).all()
    assert run("visit_nested", out, rows, 500, out.size - 2) == (native.CHECK_FAILED, [7, 498, 500, -5])
    assert_pool_works(run)


@pytest.mark.parametrize("failing", [0, 3], ids=["caller", "worker"])
def test_a_failed_call_returns_only_after_the_others_have_left(run, failing):
    counters = zeros(2)
    assert run("straggle", counters, 4, failing) == (native.CHECK_FAILED, [3, failing, 0, 0])
    assert counters[1] == 3


def test_many_threads_call_at_once(run):
    def call(number):
        out, bad = zeros(2000), number if number % 3 == 0 else -1
        outcome, status = run("visit", out, 2000, 1 << 20, bad)
        return (outcome, status[1]) == (1, bad) if bad >= 0 else outcome == 0 and (out == 1).all()

    with ThreadPoolExecutor(8) as callers:
        assert all(callers.map(call, range(2000)))


def test_a_kernel_releases_the_gil_and_a_second_caller_does_not_wait_for_it(run):
    flags, out = zeros(3), zeros(50)
    with ThreadPoolExecutor(1) as other:
        waiting = other.submit(run, "wait_for_flag", flags, 4, -1)
        try:
            assert eventually(lambda: flags[0] == 4)
            assert run("identify", out, 50, 1)[0] == native.OK
        finally:
            flags[1] = 1
    assert waiting.result()[0] == native.OK
    assert set(out) == {threading.get_ident()}


def test_scratch_is_aligned_staggered_and_kept(run):
    requests = [word for slot in (*range(40), 3000) for word in (slot, 4096 if slot else 0)]
    first, second, grown = zeros(41), zeros(41), zeros(2)
    assert run("allocate", first, 41, *requests)[0] == native.OK
    run("allocate", second, 41, *requests)
    assert (first % 64 == 0).all() and first.all() and list(first) == list(second)
    assert len(set(first[:40] % 4096)) == 40
    run("allocate", grown, 2, 1, 8 * MIB, 2, 100)
    assert grown[0] % 64 == 0 and grown[1] == first[2]


def test_each_worker_has_its_own_scratch(run):
    out = zeros(4)
    assert run("allocate_everywhere", out, 4, 1000)[0] == native.OK
    assert len(set(out)) == 4


@pytest.mark.parametrize(("slot", "size"), [(0, -1), (0, 1 << 62), (0, -(1 << 63)), (-1, 8), (1 << 40, 8)])
def test_absurd_scratch_is_out_of_memory(run, slot, size):
    assert run("allocate", zeros(1), 1, slot, size) == (native.OUT_OF_MEMORY, [0, size, slot, 0])
    assert run("allocate", zeros(1), 1, 0, 64)[0] == native.OK


@linux_only
def test_a_refused_allocation_is_out_of_memory(python):
    script = """
        import resource
        assert run("allocate_everywhere", array(2), 2, 64) == 0
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
        print(run("allocate_everywhere", array(2), 2, 8 << 30), run("allocate_everywhere", array(2), 2, 64))
    """
    assert python(script, HTP_NUM_THREADS="2") == "2 0"


@linux_only
def test_large_scratch_is_given_back(run):
    native.set_threads(2)
    before = resident_bytes()
    assert run("allocate_everywhere", zeros(2), 2, 80 * MIB)[0] == native.OK
    assert eventually(lambda: resident_bytes() < before + 40 * MIB)


@linux_only
def test_threads_that_exit_leave_no_scratch_behind(run):
    before = resident_bytes()
    for _ in range(8):
        thread = threading.Thread(target=run, args=("allocate", zeros(1), 1, 0, 40 * MIB))
        thread.start()
        thread.join()
    assert eventually(lambda: resident_bytes() < before + 30 * MIB)


def test_the_host_hears_every_worker_and_may_call_kernels_itself(run):
    heard, status = [], native.Status()

    def receiver(site, words):
        heard.append((site, *words[:2]))
        assert run("allocate", zeros(1), 1, 0, 16)[0] == native.OK

    with native.receiving(status, receiver):
        assert run("tell", 100, status=status)[0] == native.OK
        assert run("tell", 5)[0] == native.OK
    assert sorted(heard) == [(9, i, i * i) for i in range(100)]


def test_a_receivers_exception_comes_out_of_the_call(run):
    def receiver(site, words):
        if words[0] >= 50:
            raise BrokenPipeError("closed")

    status = native.Status()
    with native.receiving(status, receiver), pytest.raises(BrokenPipeError, match="closed"):
        run("tell", 100, status=status)
    assert_pool_works(run)


@pytest.mark.parametrize(
    ("threads", "kernel"),
    [
        (1, ("wait_for_flag", 1, -1)),
        (4, ("wait_for_flag", 4, -1)),
        (4, ("wait_for_flag", 4, 0)),
        (1, ("dawdle",)),
        (4, ("dawdle",)),
    ],
    ids=["alone", "all busy", "caller only waits", "between chunks alone", "between chunks"],
)
def test_ctrl_c_stops_a_kernel(run, threads, kernel):
    native.set_threads(threads)
    flags = zeros(3)
    sender = threading.Thread(target=lambda: eventually(lambda: flags[0]) and os.kill(os.getpid(), signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sender.start()
        with pytest.raises(KeyboardInterrupt):
            run(kernel[0], flags, *kernel[1:])
    finally:
        sender.join()
        signal.signal(signal.SIGINT, previous)
    native.set_threads(4)
    assert_pool_works(run)


def test_a_signal_handler_decides_whether_the_kernel_goes_on(python):
    script = """
        def after_start(flags):
            wait_until(lambda: flags[0])
            os.kill(os.getpid(), signal.SIGINT)

        def finish(*_):
            flags[1] = 1

        def refuse(*_):
            raise TimeoutError("mine")

        for handler in (finish, refuse):
            flags = array(3)
            signal.signal(signal.SIGINT, handler)
            threading.Thread(target=after_start, args=(flags,)).start()
            try:
                print(run("wait_for_flag", flags, 2, -1))
            except TimeoutError as error:
                print(error)
    """
    assert python(script, HTP_NUM_THREADS="2").split() == ["0", "mine"]


def test_a_child_forked_while_another_thread_is_in_a_kernel_gets_its_own_pool(python):
    script = """
        flags = array(3)
        def work_then_fork():
            wait_until(lambda: flags[0] == 3)
            if (child := os.fork()) == 0:
                print(threads_used(3, 3), flush=True)
                signal.signal(signal.SIGALRM, lambda *_: 1 / 0)
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                try:
                    run("dawdle", array(1))
                except ZeroDivisionError:
                    os._exit(0)
            print(os.waitpid(child, 0)[1])
            flags[1] = 1
        threading.Thread(target=work_then_fork).start()
        print(run("wait_for_flag", flags, 3, -1), threads_used(3, 3))
    """
    assert python(script, HTP_NUM_THREADS="3").split() == ["3", "0", "0", "3"]


def test_a_child_forked_by_a_handler_inside_a_loop_gets_an_error(python):
    script = """
        import htp
        flags = array(3)
        def fork(*_):
            if child := os.fork():
                os.waitpid(child, 0)
                flags[1] = 1
        signal.signal(signal.SIGUSR1, fork)
        threading.Thread(target=lambda: wait_until(lambda: flags[0]) or os.kill(os.getpid(), signal.SIGUSR1)).start()
        try:
            print(run("wait_for_flag", flags, 2, 0))
        except htp.Error as error:
            print(error.code, threads_used(2, 2), flush=True)
            os._exit(0)
    """
    assert python(script, HTP_NUM_THREADS="2").split() == ["cpu.forked-in-kernel", "2", "0"]


def test_the_process_exits_while_a_daemon_thread_is_in_a_kernel(python):
    script = """
        flags = array(3)
        threading.Thread(target=run, args=("wait_for_flag", flags, 2, -1), daemon=True).start()
        wait_until(lambda: flags[0] == 2)
        print("mlir" in sys.modules, "htp_mlir.toolchain" in sys.modules)
    """
    assert python(script, HTP_NUM_THREADS="2") == "False False"


@linux_only
def test_workers_start_late_and_sleep_when_idle(python):
    script = """
        before = tasks()
        run("visit", array(100), 100, 100, -1)
        print(len(tasks() - before), threads_used(3, 3), len(workers := tasks() - before))
        def activity():
            lines = [line for task in workers for line in open(f"/proc/self/task/{task}/status")]
            return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]
        wait_until(lambda: not any("running" in line for line in activity()))
        asleep = activity()
        time.sleep(0.1)
        print(activity() == asleep)
    """
    assert python(script, HTP_NUM_THREADS="3").split() == ["0", "3", "2", "True"]


@linux_only
def test_the_pool_follows_the_affinity_mask(python):
    script = """
        cpus = sorted(os.sched_getaffinity(0))[:2]
        before = tasks()
        os.sched_setaffinity(0, cpus[:1])
        print(threads_used(1000, 1), native.threads(), len(tasks() - before))
        os.sched_setaffinity(0, cpus)
        time.sleep(0.05)
        print(threads_used(len(cpus), len(cpus)) == len(cpus))
        os.sched_setaffinity(0, cpus[-1:])
        native.set_threads(2)
        time.sleep(0.05)
        threads_used(2, 2)
        print([os.sched_getaffinity(task) for task in tasks() - before] == [{cpus[-1]}])
    """
    assert python(script).split() == ["1", "1", "0", "True", "True"]


@pytest.mark.parametrize("value", ["0", "-2", "two", "1.5", "1025"])
def test_a_bad_thread_variable_is_an_error(monkeypatch, value):
    with monkeypatch.context() as patch, pytest.raises(htp.Error, match="HTP_NUM_THREADS"):
        patch.setenv("HTP_NUM_THREADS", value)
        native.set_threads(None)


def test_a_bad_thread_count_stops_loading_and_setting(python):
    script = """
        import htp
        for attempt in (lambda: threads_used(1, 1), lambda: native.set_threads(0)):
            try:
                attempt()
            except htp.Error as error:
                print(error.code)
    """
    assert python(script, HTP_NUM_THREADS="many").split() == ["cpu.bad-thread-count"] * 2


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="edits glibc's fenv_t")
def test_kernels_round_to_nearest_and_keep_subnormals_whatever_the_callers_mode(python):
    script = """
        libm, environment, out = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)(), array(4)
        libm.fegetenv(environment)
        environment[7] = 0xDFC0  # MXCSR: flush to zero, round upwards, read subnormals as zero
        libm.fesetenv(environment)
        run("round_everywhere", out, 2)
        libm.fegetenv(environment)
        print(*out, hex(environment[7] & ~0x3F))
    """
    subnormal, one = 32, ctypes.c_int64.from_buffer(ctypes.c_double(1)).value
    assert python(script, HTP_NUM_THREADS="2") == f"{subnormal} {one} {subnormal} {one} 0xdfc0"


def test_a_c_program_links_two_runtimes_and_survives_stress(folder):
    shutil.copy(folder / "runtime.o", folder / "other_runtime.o")
    objects = ["kernels.o", "runtime.o", "other_runtime.o"]
    subprocess.run(
        ["cc", "-I.", HERE / "runtime_stress.c", *objects, "-pthread", "-o", "stress"], cwd=folder, check=True
    )
    environment = os.environ | {"HTP_NUM_THREADS": "3"}
    done = subprocess.run([folder / "stress", "2000"], env=environment, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("ok on 3 threads\n", "")


@pytest.mark.parametrize(("variant", "magic"), [("aarch64", b"\x7fELF"), ("apple-m1", b"\xcf\xfa\xed\xfe")])
def test_the_runtime_compiles_for_other_systems(variant, magic):
    data = runtime_object(hardware.named(variant))
    assert data.startswith(magic) and b"htp_v1_parallel" in data
