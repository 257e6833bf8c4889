"""Times the example kernels beside NumPy, PyTorch, torch.compile and jax.jit, and prints Markdown tables.

Contenders take turns in one process, and each allocates its own result. A figure is the best call of all rounds.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

THREAD_SETTINGS = ("HTP_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
TURN_SECONDS = 0.15


def contenders(case: Any, peers: list[str]) -> dict[str, Callable[[], Any]]:
    import jax
    import numpy as np
    import torch

    arrays = case.inputs()
    arguments = case.prepare(*arrays)
    tensors = [
        torch.tensor(each.view(np.int16)).view(torch.bfloat16) if each.dtype.kind == "V" else torch.tensor(each)
        for each in arrays
    ]
    on_device = [jax.numpy.array(each) for each in arrays]
    torch.compiler.reset()
    compiled, jitted = torch.compile(case.torch, dynamic=False), jax.jit(case.jax)
    calls = {
        "HTP": lambda: case.kernel(*arguments),
        "NumPy": case.numpy and (lambda: case.numpy(*arrays)),
        "PyTorch": lambda: case.torch(*tensors),
        "torch.compile": lambda: compiled(*tensors),
        "jax.jit": lambda: jax.block_until_ready(jitted(*on_device)),
    }
    return {name: call for name, call in calls.items() if call and name in ("HTP", *peers)}


def check(case: Any, calls: dict[str, Callable[[], Any]]) -> None:
    """All must agree, or the times compare different work."""
    import numpy as np

    def as_f64(result: Any) -> Any:
        if isinstance(result, tuple):
            return np.concatenate([as_f64(each).ravel() for each in result])
        return result.double().numpy() if hasattr(result, "double") else np.asarray(result).astype(np.float64)

    ours = case.compared(as_f64(calls["HTP"]()))
    for name, call in calls.items():
        error = np.abs(case.compared(as_f64(call())) - ours).max() / np.abs(ours).max()
        if not error <= case.tolerance:
            raise SystemExit(f"{case.name}: HTP and {name} differ by {error:.1e} of the largest value")


def best_times(calls: dict[str, Callable[[], Any]], rounds: int, pause: float) -> dict[str, float]:
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            if best[name] > 5 * min(best.values()) and best[name] != math.inf:
                continue  # far behind
            time.sleep(pause)  # lets the last contender's spinning threads fall asleep
            deadline = time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < deadline:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def measure(options: argparse.Namespace) -> None:
    """In a process of its own, since the peers read their thread settings once."""
    if options.worker == 1 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # the only way to hold JAX to one core
    import cpu_cases
    import gallery_cases

    for case in (*cpu_cases.CASES, *gallery_cases.CASES):
        if not options.only or any(word.lower() in case.name.lower() for word in options.only):
            calls = contenders(case, options.peers)
            check(case, calls)
            print(json.dumps([case.name, best_times(calls, options.rounds, 0.15 * (options.worker > 1))]), flush=True)


def table(threads: int, options: argparse.Namespace) -> None:
    environment = os.environ | dict.fromkeys(THREAD_SETTINGS, str(threads))
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they would hold NumPy to an older kernel
        environment.pop(name, None)
    columns = ["HTP", *options.peers]
    print(f"\n| {threads} thread{'s' * (threads > 1)}, ms | {' | '.join(columns)} | fastest peer / HTP |")
    print("|---" + "|--:" * (len(columns) + 1) + "|", flush=True)
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", str(threads)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as worker:
        for line in worker.stdout or ():
            name, times = json.loads(line)
            ratio = min((seconds for who, seconds in times.items() if who != "HTP"), default=math.nan) / times["HTP"]
            cells = [f"{times[who] * 1e3:.3g}" if who in times else "" for who in columns]
            print(f"| {name} | {' | '.join(cells)} | **{ratio:.2f}** |", flush=True)
    if worker.returncode:
        raise SystemExit(worker.returncode)


def main() -> None:
    peers = ["NumPy", "PyTorch", "torch.compile", "jax.jit"]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the cases whose names contain one of these words")
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, cores}))
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        measure(options)
        return
    for threads in options.threads:
        table(threads, options)
    if not options.only:
        import latency

        latency.main()


if __name__ == "__main__":
    main()
