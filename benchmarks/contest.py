"""What the CPU benchmarks share: the settings of a run, and contenders that take turns."""

import argparse
import itertools
import json
import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

THREAD_SETTINGS = ("HTP_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
HELD_TO_AVX2 = {
    "HTP_TARGET": "cpu:host-avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "TORCHINDUCTOR_FX_GRAPH_CACHE": "0",  # its key leaves out the vector width, so wider code would be reused
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2 --xla_cpu_experimental_ynn_fusion_type=",  # YNNPACK ignores the first
}


def best_times(
    calls: dict[str, Callable[[], Any]], rounds: int, pause: float, turn_seconds: float = 0.15
) -> dict[str, float]:
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            if best[name] > 5 * min(best.values()) and best[name] != math.inf:
                continue  # far behind
            time.sleep(pause)  # lets the last contender's spinning threads fall asleep
            deadline = time.perf_counter() + turn_seconds
            while (start := time.perf_counter()) < deadline:
                call()
                best[name] = min(best[name], time.perf_counter() - start)
    return best


def ratio(times: dict[str, float]) -> float:
    """The fastest peer's time over HTP's."""
    return min((seconds for who, seconds in times.items() if who != "HTP"), default=math.nan) / times["HTP"]


def add_settings(parser: argparse.ArgumentParser) -> None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, cores}))
    parser.add_argument("--vectors", nargs="+", choices=["widest", "avx2"], default=["widest"])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--worker", type=int, help=argparse.SUPPRESS)


def all_runs(options: argparse.Namespace) -> dict[str, dict[str, dict[str, float]]]:
    """Seconds by setting, case and contender. Each case also goes to stderr as it ends."""
    runs: dict[str, dict[str, dict[str, float]]] = {}
    for vectors, threads in itertools.product(options.vectors, options.threads):
        run = runs[name := f"{vectors}, {threads} thread{'s' * (threads > 1)}"] = {}
        for case, times in _from_worker(vectors, threads):
            run[case] = times
            each = ", ".join(f"{who} {seconds * 1e6:.1f} µs" for who, seconds in times.items())
            print(f"{name}, {case}: {ratio(times):.2f} ({each})", file=sys.stderr, flush=True)
    return runs


def _from_worker(vectors: str, threads: int) -> Iterator[Any]:
    """The JSON lines of this same command with `--worker`: the peers read their settings once in a process."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    environment |= dict.fromkeys(THREAD_SETTINGS, str(threads)) | (HELD_TO_AVX2 if vectors == "avx2" else {})
    command = [sys.executable, *sys.argv, "--worker", str(threads)]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as worker:
        yield from map(json.loads, worker.stdout or ())
    if worker.returncode:
        raise SystemExit(worker.returncode)


def become_worker(threads: int) -> None:
    if threads == 1 and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])  # the only way to hold JAX to one core
