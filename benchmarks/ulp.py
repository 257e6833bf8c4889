"""Measures the largest error of each math function through a compiled kernel, and prints a Markdown table.

One-argument f32 functions get every `--step`th bit pattern. The others get a seeded random sample.
The exit status is 1 if a function is past its bound.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any

import mpmath
import numpy as np

import htp_tile as tl
from htp_tile.contracts import find_intrinsic

FAST = ["exp", "exp2", "log", "log2", "log1p", "tanh", "sigmoid", "erf"]
UNARY = [*FAST, "expm1", "sin", "cos", "tan", "sinh", "cosh", "rsqrt"]
BINARY = ["power", "arctan2"]
CHUNK = 2**18
N = tl.dims("N")


def kernel_for(name: str, dtype: Any, precision: str) -> Any:
    function = getattr(tl, name)

    @tl.kernel
    def unary(x: tl.Tensor[dtype, N]) -> tl.Tensor[dtype, N]:
        out = tl.empty((N,), dtype)
        for n in tl.parallel(N):
            out[n] = function(x[n], precision=precision)
        return out

    @tl.kernel
    def binary(x: tl.Tensor[dtype, N], y: tl.Tensor[dtype, N]) -> tl.Tensor[dtype, N]:
        out = tl.empty((N,), dtype)
        for n in tl.parallel(N):
            out[n] = function(x[n], y[n])
        return out

    return binary if name in BINARY else unary


def bit_patterns(step: int) -> Iterator[list[np.ndarray]]:
    for start in range(0, 2**32, CHUNK * step):
        yield [np.arange(start, min(start + CHUNK * step, 2**32), step).astype(np.uint32).view(np.float32)]


def samples(name: str, dtype: np.dtype, count: int) -> Iterator[list[np.ndarray]]:
    """A third each of random bits, of magnitudes from 2**-10 to 2**10, and of magnitudes near 1."""
    rng = np.random.default_rng(0)

    def draw(size: int, reach: float | None) -> np.ndarray:
        if reach is None:
            return np.frombuffer(rng.bytes(size * dtype.itemsize), dtype).copy()
        return (rng.choice([-1, 1], size) * 2 ** rng.uniform(-reach, reach, size)).astype(dtype)

    for start in range(0, count, 3 * CHUNK):
        size = max(1, min(CHUNK, (count - start) // 3))
        for reach in (None, 10, 2):
            operands = [draw(size, reach) for _ in range(2 if name in BINARY else 1)]
            if name == "power":  # for half of them, choose the exponent that gives a result in range
                base, exponent = (each[: size // 2] for each in operands)
                base[:] = np.abs(base)
                exponent[:] = rng.uniform(-1.2, 1.1, base.size) * np.finfo(dtype).maxexp / np.log2(base)
            yield operands


def long_erf(x: np.ndarray) -> np.ndarray:
    with mpmath.workprec(80):
        values = (mpmath.nstr(mpmath.erf(each), 22) for each in x.clip(-8, 8).astype(float).tolist())
        return np.array([np.longdouble(each) for each in values])


LONG = {"erf": long_erf, "sigmoid": lambda x: 1 / (1 + np.exp(-x)), "rsqrt": lambda x: 1 / np.sqrt(x)}


def truth(name: str, operands: list[np.ndarray]) -> np.ndarray:
    """The function in f64 for f32 operands, and in long double for f64."""
    if operands[0].dtype == np.float32:
        return find_intrinsic(f"op.{name}").reference(*(each.astype(np.float64) for each in operands))
    return (LONG.get(name) or getattr(np, name))(*(each.astype(np.longdouble) for each in operands))


def largest_error(got: np.ndarray, wanted: np.ndarray, relative: bool) -> float:
    """In ulp, or relative to the result or the least normal number. A wrong sign or NaN is an infinite error."""
    info, number = np.finfo(got.dtype), ~np.isnan(wanted)
    if (np.isnan(got) == number).any() or (np.signbit(got) != np.signbit(wanted))[number].any():
        return np.inf
    beyond = np.ldexp(wanted.dtype.type(1), info.maxexp)  # infinity counts as the next float after the largest
    got, wanted = (each[number].astype(wanted.dtype).clip(-beyond, beyond) for each in (got, wanted))
    unit = np.maximum(np.abs(wanted), info.smallest_normal)
    if not relative:
        unit = np.ldexp(wanted.dtype.type(info.eps) / 2, np.frexp(unit)[1])
    return float((np.abs(got - wanted) / unit).max(initial=0))


def measure(name: str, dtype: Any, precision: str, options: argparse.Namespace) -> float:
    run: Callable[..., np.ndarray] = kernel_for(name, dtype, precision).on(options.target)
    if dtype is tl.f32 and name in UNARY:
        batches = bit_patterns(options.step)
    else:
        batches = samples(name, dtype.dtype, options.samples // (50 if name == "erf" else 1))  # mpmath is slow
    return max(largest_error(run(*each), truth(name, each), precision == "fast") for each in batches)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUNCTION", help="what to measure (default: every function)")
    parser.add_argument("--step", type=int, default=509, help="1 takes every f32 (default: %(default)s)")
    parser.add_argument("--samples", type=int, default=1_500_000, help="size of a sample (default: %(default)s)")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()
    if unknown := set(options.names) - {*UNARY, *BINARY}:
        parser.error(f"unknown function {', '.join(sorted(unknown))}; choose from {', '.join(UNARY + BINARY)}")
    if min(options.step, options.samples) < 1:
        parser.error("--step and --samples must be positive")
    has_long_double = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant

    print("| function | f32, ulp | f32 `fast`, relative | f64, ulp |\n|---|---|---|---|")
    within_bounds = True
    for name in options.names or UNARY + BINARY:
        cells = []
        for dtype, precision, bound, style, applies in [
            (tl.f32, "exact", 4, ".2f", True),
            (tl.f32, "fast", 2**-14, ".1e", name in FAST),
            (tl.f64, "exact", 4, ".2f", has_long_double),
        ]:
            with np.errstate(all="ignore"):
                error = measure(name, dtype, precision, options) if applies else None
            within_bounds &= error is None or error <= bound
            cells.append("" if error is None else format(error, style))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    return 0 if within_bounds else 1


if __name__ == "__main__":
    sys.exit(main())
