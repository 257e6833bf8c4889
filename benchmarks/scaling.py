"""How a compile's time and memory grow when the program is ten times as large.

python benchmarks/scaling.py [CASE ...] [--target cpu] [--scale 1] [--simulate]

Times are CPU seconds, which other work on the machine disturbs less than the clock. Each case has a new process, which
first compiles a tiny program of its kind, so that imports don't count. `--simulate` adds the first simulated call,
which runs g++ on `pto` and `aie`. The cache is a new one, so `pto` needs PTO_ISA_ROOT.
"""

import argparse
import multiprocessing
import os
import resource
import runpy
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import htp

HERE = Path(__file__).resolve().parent
CASES = runpy.run_path(str(HERE / "scaling_cases.py"))["CASES"]
sys.path[:] = [each for each in sys.path if Path(each).resolve() != HERE]  # its `cuda.py` would hide NVIDIA's package


class Cost(NamedTuple):
    own: float  # seconds in the main thread: Python and MLIR
    tools: float  # seconds in other threads and processes: LLVM, NVRTC, g++, and a graph's kernels
    peak: float  # MiB, of this process


def spent():
    own, children = time.thread_time(), resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2 ** (20 if sys.platform == "darwin" else 10)
    return Cost(own, time.process_time() - own + children.ru_utime + children.ru_stime, peak)


def cost_of(case, size, target, simulate, folder):
    path = Path(folder, f"size_{size}.py")
    path.write_text(CASES[case][0](size))
    before = spent()
    program = runpy.run_path(str(path))["program"]
    package = htp.compile(program, target)
    if simulate:
        shapes = (each.shape for each in program.declaration.signature({}).parameters)
        package.simulate(*(np.ones([n if isinstance(n, int) else 64 for n in shape], np.float32) for shape in shapes))
    after = spent()
    return Cost(after.own - before.own, after.tools - before.tools, after.peak)


def row(case, size, target, simulate):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HTP_CACHE_DIR"] = str(Path(folder, "cache"))
        try:
            tiny, small, large = (cost_of(case, each, target, simulate, folder) for each in (2, size, 10 * size))
        except htp.Error as error:
            return f"| {case} | {size:,} → {10 * size:,} | `{error.code}` | | |"
    memory = growth(small.peak - tiny.peak, large.peak - tiny.peak, digits=0)
    cells = case, f"{size:,} → {10 * size:,}", growth(small.own, large.own), growth(small.tools, large.tools), memory
    return f"| {' | '.join(cells)} |"


def growth(small, large, digits=2):
    if round(large, digits) <= 0:
        return ""
    ratio = f" ({large / small:.0f}×)" if round(small, digits) else ""
    return f"{small:.{digits}f} → {large:.{digits}f}{ratio}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--scale", type=float, default=1, help="multiplies both sizes")
    parser.add_argument("--simulate", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)}")
    print("| case | size | HTP, s | tools, s | added memory, MiB |\n|---|---|---|---|---|")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in options.cases or CASES:
            size = max(3, round(CASES[case][1] * options.scale))
            print(pool.submit(row, case, size, options.target, options.simulate).result(), flush=True)


if __name__ == "__main__":
    main()
