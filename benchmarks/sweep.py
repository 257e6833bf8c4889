"""Times one matmul kernel on 100 shapes, beside NumPy's OpenBLAS and PyTorch's MKL, and prints a Markdown table."""

import argparse
import itertools
import json
import statistics
import sys
from functools import partial
from pathlib import Path

from contest import add_settings, all_runs, become_worker, best_times, ratio

# M x K x N
FAMILIES = {
    "square": "32x32x32 48x48x48 64x64x64 96x96x96 128x128x128 192x192x192 256x256x256 384x384x384 512x512x512 "
    "768x768x768 1024x1024x1024 1536x1536x1536 2048x2048x2048",
    "odd": "33x33x33 65x65x65 100x100x100 127x127x127 129x129x129 255x255x255 257x257x257 333x777x555 511x511x511 "
    "513x513x513 1000x517x1023 1025x1025x1025 97x1009x211 1201x89x1301 701x1499x131 17x1999x2003",
    "few rows": "1x256x256 1x768x3072 1x4096x4096 1x4096x1000 2x1024x1024 2x4096x4096 3x777x3001 4x2048x2048 "
    "5x1024x4096 7x513x1025 8x512x512 8x4096x4096 12x768x2304 16x1024x1024 16x4096x4096 24x2048x1000 32x768x3072 "
    "48x3072x768 64x2048x2048",
    "few columns": "256x256x1 4096x4096x1 50000x64x1 100000x8x1 1024x1024x2 4096x1024x3 2048x2048x4 3001x777x5 "
    "4096x512x8 10000x784x10 4096x4096x16 2000x1000x17 2048x1024x24 4096x768x32 8192x256x48 3136x576x64",
    "shallow": "1024x1x1024 2048x2x2048 100000x3x3 1000x4x1000 512x8x512 2048x16x2048 777x17x1001 4096x32x256 "
    "1024x64x1024 50176x27x64 64x32x50000",
    "deep": "1x1000000x1 1x65536x16 4x100000x4 8x65536x8 16x32768x16 32x16384x32 64x16384x64 100x10007x100 "
    "128x8192x256 256x4096x256",
    "layers": "128x768x768 128x768x2304 128x768x3072 128x3072x768 197x768x3072 512x1024x4096 512x4096x1024 "
    "256x576x1536 77x512x2048 32x768x50257 784x1152x128 196x2304x256 49x4608x512 2048x128x2048 2048x2048x128",
}
SHAPES = {shape: family for family, shapes in FAMILIES.items() for shape in shapes.split()}


def measure(options: argparse.Namespace) -> None:
    become_worker(options.worker)
    import numpy as np
    import torch

    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    from matmul import matmul

    rng = np.random.default_rng(0)
    for shape in options.only or SHAPES:
        m, k, n = map(int, shape.split("x"))
        a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        np.testing.assert_allclose(matmul(a, b), a @ b, atol=1e-4 * k**0.5, err_msg=shape)
        calls = {
            "HTP": partial(matmul, a, b),
            "NumPy": partial(np.matmul, a, b),
            "PyTorch": partial(torch.matmul, torch.from_numpy(a), torch.from_numpy(b)),
        }
        times = best_times(calls, options.rounds, 0.1 * (options.worker > 1), turn_seconds=0.03)
        print(json.dumps([shape, times]), flush=True)


def summary(ratios: dict[str, float]) -> str:
    return f"**{statistics.geometric_mean(ratios.values()):.2f}** ({min(ratios.values()):.2f})"


def in_family(ratios: dict[str, float], family: str) -> dict[str, float]:
    return {shape: each for shape, each in ratios.items() if family in (SHAPES.get(shape), "all")}


def draw(runs: dict[str, dict[str, float]], path: str) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}
    figure, axes = plt.subplots(figsize=(10, 4), layout="constrained")
    for (name, ratios), marker in zip(runs.items(), itertools.cycle("os^D")):
        axes.plot([ratios.get(shape) for shape in SHAPES], marker, markersize=3.5, alpha=0.8, label=name)
    edges = [0, *itertools.accumulate(len(shapes.split()) for shapes in FAMILIES.values())]
    axes.set_xticks([(left + right - 1) / 2 for left, right in itertools.pairwise(edges)], FAMILIES)
    for edge in edges[1:-1]:
        axes.axvline(edge - 0.5, color="0.85")
    for level, style in ((1, "-"), (0.7, ":")):
        axes.axhline(level, color="0.3", linestyle=style, linewidth=0.8)
    axes.set(yscale="log", ylabel="the faster BLAS's time / HTP's", title="f32 matmul: above 1, HTP is faster")
    axes.set_yticks(ticks := [0.5, 0.7, 1, 1.5, 2, 3, 5, 10], map(str, ticks))
    axes.minorticks_off()
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith(".svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="MxKxN", help="time these shapes instead")
    parser.add_argument("--chart", metavar="FILE", help="draw every ratio there; this needs matplotlib")
    add_settings(parser)
    options = parser.parse_args()
    if options.worker:
        measure(options)
        return
    runs = {name: {shape: ratio(times) for shape, times in run.items()} for name, run in all_runs(options).items()}
    print(f"| geometric mean (least) | shapes | {' | '.join(runs)} |\n|---|--:" + "|--:" * len(runs) + "|")
    for family in (*FAMILIES, "all"):
        if all(parts := [in_family(ratios, family) for ratios in runs.values()]):
            print(f"| {family} | {len(parts[0])} | {' | '.join(map(summary, parts))} |")
    if options.chart:
        draw(runs, options.chart)


if __name__ == "__main__":
    main()
