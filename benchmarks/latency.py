"""Times what a user waits for besides the kernel: compiling, starting up and calling."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parents[1] / "examples"
TINY_CALLS = {
    "matmul": ("matmul", "matmul(a, a)"),
    "linear+GELU": ("matmul", "linear_gelu(a, a, v)"),
    "softmax": ("reductions", "softmax(a)"),
    "RMSNorm": ("reductions", "rms_norm(a, v)"),
    "axpy": ("elementwise", "axpy(v, v, alpha=2.5)"),
    "causal attention": ("attention", "attention(q, q, q, causal=True)"),
}
SCRIPT = """
import os, sys, time, timeit
import numpy as np
from {module} import *
a, v, q = (np.ones(shape, np.float32) for shape in ((4, 4), 4, (1, 1, 4, 4)))
start = time.perf_counter()
{call}
print(time.perf_counter() - start, time.time())
print(min(timeit.repeat("{call}", globals=globals(), number=2000, repeat=5)) / 2000)
"""


def run(module: str, call: str, cache: str) -> tuple[float, float, float]:
    """Seconds for the first call, from the start of the process to its end, and for a warm call."""
    environment = os.environ | {"HTP_CACHE_DIR": cache, "PYTHONPATH": str(EXAMPLES)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    started = time.time()
    output = subprocess.check_output([sys.executable, "-c", SCRIPT.format(module=module, call=call)], env=environment)
    first_call, first_result, warm_call = map(float, output.split())
    return first_call, first_result - started, warm_call


def list_plugins() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "htp", "plugins", "list"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    print("\n| best of 3 | first call, empty cache, s | new process to first result, warm cache, s | warm call, µs |")
    print("|---|--:|--:|--:|")
    for name, (module, call) in TINY_CALLS.items():
        cold, warm = [], []
        for _ in range(3):
            with tempfile.TemporaryDirectory() as cache:
                cold.append(run(module, call, cache))
                warm.append(run(module, call, cache))
        compiling, starting, calling = (min(row[at] for row in rows) for at, rows in enumerate((cold, warm, warm)))
        print(f"| {name} | {compiling:.2f} | {starting:.2f} | {calling * 1e6:.1f} |", flush=True)
    print(f"\n`htp plugins list` takes {min(list_plugins() for _ in range(5)):.2f} s.")


if __name__ == "__main__":
    main()
