"""Real kernels beside signals, threads, forks and other processes."""

import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import htp_tile as tl

KERNELS = """
import numpy as np
import htp_tile as tl

M, N, K = tl.dims("M N K")
T = tl.dtype_var("T")
Started = tl.Tensor[tl.i64, 2]

@tl.kernel
def add_rows(x: tl.Tensor[T, M, N]) -> tl.Tensor[T, M]:
    y = tl.empty(M, T)
    for m in tl.parallel(M):
        y[m] = tl.sum(x[m, :], axis=1)
    return y

def works():
    return add_rows(np.ones((2000, 500), np.int32)).tolist() == [500] * 2000

@tl.kernel
def endless_while(state: Started):
    tl.atomic_add(state, 0, 1)
    while state[1] >= 0:
        state[1] = (state[1] * 3 + 1) % 1001

@tl.kernel
def huge_range(state: Started, n: int = 2**60):
    tl.atomic_add(state, 0, 1)
    for i in range(n):
        state[1] = (state[1] * 3 + i) % 1001

@tl.kernel
def huge_parallel_loop(state: Started, n: int = 2**50):
    tl.atomic_add(state, 0, 1)
    for i in tl.each(n):
        tl.atomic_add(state, 1, i)

@tl.kernel
def endless_iterations(state: Started):
    for i in tl.each(8):
        while tl.atomic_add(state, 0, 1) >= 0:
            pass

@tl.kernel
def huge_matmul(state: Started, a: tl.Tensor[tl.f32, M, K], b: tl.Tensor[tl.f32, K, N], c: tl.Tensor[tl.f32, M, N]):
    tl.atomic_add(state, 0, 1)
    for m, n in tl.parallel(M, N):
        acc = tl.zeros((m.size, n.size), tl.f32)
        for k in tl.tiles(K):
            acc += a[m, k] @ b[k, n]
        c[m, n] = acc


@tl.kernel
def huge_sum(state: tl.Tensor[tl.i64, 2], x: tl.Tensor[tl.f32, M, N]) -> float:
    state[0] = 1
    return tl.sum(tl.max(x[:, :], axis=1)) if M > 1 else tl.sum(x[0, :])

@tl.kernel
def no_columns(rows: int, columns: int):
    return tl.zeros((rows, columns), tl.f32), tl.zeros((rows, 0), tl.f32)
"""


@pytest.fixture
def start(tmp_path):
    """Starts a script that has the kernels above, on four threads."""
    (tmp_path / "kernels.py").write_text(KERNELS)
    started = []

    def run(script, **environment):
        command = [sys.executable, "-c", f"from kernels import *\n{script}"]
        environment = {**os.environ, "HTP_NUM_THREADS": "4", **environment}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes))
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


def finish(process, timeout=120):
    printed, errors = process.communicate(timeout=timeout)
    assert process.returncode == 0, errors
    return printed, errors


INTERRUPT = """
import os, signal, threading, time

def interrupt():
    while not state[0]:
        time.sleep(0.01)
    time.sleep(0.05)  # past the first check for signals
    os.kill(os.getpid(), signal.SIGINT)
    signal.alarm(5)  # ends a kernel that does not stop

def ones(*shape):
    return np.broadcast_to(np.float32(1), shape)

signal.signal(signal.SIGINT, signal.default_int_handler)
state = np.zeros(2, np.int64)
threading.Thread(target=interrupt, daemon=True).start()
try:
    {call}
except KeyboardInterrupt:
    signal.alarm(0)
    print("stopped", works())
"""


@pytest.mark.parametrize(
    "call",
    [
        "endless_while(state)",
        "huge_range(state)",
        "huge_parallel_loop(state)",
        "endless_iterations(state)",
        "huge_sum(state, ones(1, 2**39))",
        "huge_sum(state, ones(2**22, 2**18))",
        "huge_sum(state, ones(2, 2**38))",
        "huge_matmul(state, ones(512, 2**30), ones(2**30, 512), np.empty((512, 512), np.float32))",
    ],
    ids=lambda call: call.partition("(")[0],
)
def test_ctrl_c_stops_a_kernel_and_the_target_stays_usable(start, call):
    assert finish(start(INTERRUPT.format(call=call)))[0] == "stopped True\n"


def test_an_empty_tile_takes_no_time_however_many_rows_it_has(start):
    assert finish(start("print(no_columns(2**39, 0)[0].shape)"), timeout=60)[0] == f"({2**39}, 0)\n"


def test_many_processes_share_one_compile(start, tmp_path):
    processes = [start("print(works())", HTP_CACHE_DIR=str(tmp_path / "cache"), HTP_LOG="compile") for _ in range(4)]
    printed, logs = zip(*map(finish, processes), strict=True)
    assert printed == ("True\n",) * 4
    assert "".join(logs).count("htp: compiling add_rows for cpu") == 1


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing_sends_kernels_to_children_after_the_pool_has_started(start, method):
    script = f"""
import multiprocessing
assert works()
x = np.ones((2000, 500), np.int32)
with multiprocessing.get_context("{method}").Pool(1) as pool:
    print([int(pool.apply(kernel, [x]).sum()) for kernel in (add_rows, add_rows.specialize(T=tl.i32))], works())
"""
    assert finish(start(script))[0] == "[1000000, 1000000] True\n"


M, N = tl.dims("M N")
T = tl.dtype_var("T")


@tl.kernel
def gram(x: tl.Tensor[T, M, N]) -> tl.Tensor[T, M, M]:
    y = tl.empty((M, M), T)
    for i, j in tl.parallel(M, M):
        y[i, j] = x[i, :] @ x[j, :].T
    return y


def test_many_threads_call_a_kernel_that_uses_the_pool_and_scratch():
    def agrees(seed):
        x = np.random.default_rng(seed).integers(-3, 4, (100 + seed, 200)).astype(np.float32)
        return all(np.array_equal(gram(x), x @ x.T) for _ in range(5))

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(agrees, range(24))) == [True] * 24


def test_a_kernel_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(gram)) is gram
    fixed = pickle.loads(pickle.dumps(gram.specialize(T=tl.f32).specialize(N=3)))
    assert fixed.function is gram.function and fixed.values == {"T": tl.f32, "N": 3} and gram.values == {}
