"""Times the example kernels beside NumPy, PyTorch, torch.compile and jax.jit, and prints a Markdown table.

Contenders take turns in one process, and each allocates its own result. A figure is the best call of all rounds.
"""

import argparse
import json
import sys
from collections.abc import Callable
from typing import Any

from contest import add_settings, all_runs, become_worker, best_times, ratio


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
    """All must agree, or the times compare different work. A peer that differs is left out, if another agrees."""
    import numpy as np

    def as_f64(result: Any) -> Any:
        if isinstance(result, tuple):
            return np.concatenate([as_f64(each).ravel() for each in result])
        return result.double().numpy() if hasattr(result, "double") else np.asarray(result).astype(np.float64)

    ours = case.compared(as_f64(calls["HTP"]()))
    for name, call in list(calls.items())[1:]:
        error = np.abs(case.compared(as_f64(call())) - ours).max() / np.abs(ours).max()
        if not error <= case.tolerance:
            print(f"{case.name}: HTP and {name} differ by {error:.1e} of the largest value", file=sys.stderr)
            del calls[name]
            if len(calls) == 1:
                raise SystemExit(f"{case.name}: no peer agrees with HTP")


def measure(options: argparse.Namespace) -> None:
    become_worker(options.worker)
    import cpu_cases
    import gallery_cases

    for case in (*cpu_cases.CASES, *gallery_cases.CASES):
        if not options.only or any(word.lower() in case.name.lower() for word in options.only):
            calls = contenders(case, options.peers)
            check(case, calls)
            print(json.dumps([case.name, best_times(calls, options.rounds, 0.15 * (options.worker > 1))]), flush=True)


def print_table(runs: dict[str, dict[str, dict[str, float]]]) -> None:
    """HTP's time in the first run, and for each run the fastest peer and its time over HTP's."""
    print(f"| | HTP, ms | {' | '.join(runs)} |\n|---|--:" + "|---" * len(runs) + "|")
    for case, first in next(iter(runs.values())).items():
        cells = []
        for times in (run[case] for run in runs.values()):
            fastest = min((who for who in times if who != "HTP"), key=times.__getitem__, default="")
            cells.append(f"**{ratio(times):.2f}** {fastest}")
        print(f"| {case} | {first['HTP'] * 1e3:.3g} | {' | '.join(cells)} |")


def main() -> None:
    peers = ["NumPy", "PyTorch", "torch.compile", "jax.jit"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="run only the cases whose names contain one of these words")
    parser.add_argument("--peers", nargs="*", choices=peers, default=peers)
    add_settings(parser)
    options = parser.parse_args()
    if options.worker:
        measure(options)
        return
    print_table(all_runs(options))
    if not options.only:
        import latency

        latency.main()


if __name__ == "__main__":
    main()
