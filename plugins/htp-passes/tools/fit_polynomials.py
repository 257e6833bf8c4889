"""Fits the approximations of `htp_passes.maths`, writes its `coefficients.py`, and prints each fit's error.

Run it with no arguments. It needs mpmath and NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

mp.mp.prec = 200
OUTPUT = Path(__file__).parent.parent / "src/htp_passes/maths/coefficients.py"
LN2, QUARTER_PI, SQRT2 = mp.log(2), mp.pi / 4, mp.sqrt(2)
Function = Callable[[Any], Any]


def rounded(value: Any, bits: int) -> float:
    return float(np.float32(value)) if bits == 32 else float(value)


def chebyshev_points(low: Any, high: Any, count: int) -> list[Any]:
    return [low + (high - low) * (1 - mp.cos(mp.pi * (i + 0.5) / count)) / 2 for i in range(count)]


def remez(rows: list[list[Any]], wanted: list[Any]) -> list[Any]:
    """The c with the least max |rows @ c - wanted|, by exchanging the points where the error peaks."""
    size = len(rows[0]) + 1
    chosen = [round(i * (len(rows) - 1) / (size - 1)) for i in range(size)]
    for _ in range(30):
        system = mp.matrix([[*rows[at], (-1) ** i] for i, at in enumerate(chosen)])
        *solution, level = mp.lu_solve(system, mp.matrix([wanted[at] for at in chosen]))
        errors = [mp.fdot(row, solution) - each for row, each in zip(rows, wanted, strict=True)]
        peaks: list[int] = []
        for at, error in enumerate(errors):
            if abs(error) < abs(level) and at not in chosen:
                continue
            if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
                peaks.append(at)
            elif abs(error) > abs(errors[peaks[-1]]):
                peaks[-1] = at
        while len(peaks) > size:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        if peaks == chosen or len(peaks) < size:
            break
        chosen = peaks
    return solution


def polynomial(f: Function, weight: Function, low: Any, high: Any, terms: int, bits: int) -> tuple[list[float], float]:
    """Minimises |weight * (P - f)|. Coefficients are rounded lowest first, so that the higher ones make up for it."""
    points = chebyshev_points(low, high, 300)
    weights = [abs(weight(x)) for x in points]
    rest, found = [f(x) for x in points], []
    for power in range(terms):
        # Dividing x**power out of the basis keeps it one whose best error alternates.
        scales = [w * abs(x) ** power for x, w in zip(points, weights, strict=True)]
        rows = [[s * x**k for k in range(terms - power)] for x, s in zip(points, scales, strict=True)]
        if power < 4:  # beyond these, rounding costs nothing
            best = remez(rows, [s * r for s, r in zip(scales, rest, strict=True)])
        found.append(rounded(best.pop(0), bits))
        rest = [(r - found[-1]) / x for x, r in zip(points, rest, strict=True)]
    return found, float(max(abs(w * r * x**terms) for x, w, r in zip(points, weights, rest, strict=True)))


def saturating_rational(f: Function, end: float, top: int, bottom: int) -> tuple[list[float], list[float], float]:
    """P, a monic Q and a limit: x P(x**2) / Q(x**2) is near f, and in f32 first reaches 1, exactly, at the limit."""
    x = np.array([*map(float, chebyshev_points(0, end, 600)), end])
    wanted = np.array([float(f(each)) for each in x[:-1]] + [1 + 1e-6])
    tops, bottoms = (np.vander(x * x, n + 1, increasing=True) for n in (top, bottom))
    system = np.hstack([tops * (x / wanted)[:, None], -bottoms[:, :-1]])
    weights, q = np.ones_like(x), np.ones_like(x)
    for _ in range(300):  # Lawson's reweighted least squares, with the end pinned
        scale = np.sqrt(np.append(weights[:-1] / weights[:-1].sum(), 1e4)) / q
        c = np.linalg.lstsq(system * scale[:, None], bottoms[:, -1] * scale, rcond=None)[0]
        q = bottoms @ np.append(c[top + 1 :], 1)
        weights *= np.abs(system @ c - bottoms[:, -1]) / q
        weights /= weights.max()
    numerator, denominator = [rounded(each, 32) for each in c[: top + 1]], [rounded(each, 32) for each in c[top + 1 :]]
    denominator.append(1.0)

    def horner(coefficients: list[float], z: Any) -> Any:
        total = np.full(z.shape, coefficients[-1], np.float32)
        for coefficient in reversed(coefficients[:-1]):
            total = (total.astype(np.float64) * z + coefficient).astype(np.float32)
        return total

    near = np.arange(*np.float32([end - 1, end + 0.1]).view(np.int32), dtype=np.int32).view(np.float32)
    values = near * horner(numerator, near * near) / horner(denominator, near * near)
    first = np.argmax(values >= 1)
    assert values[first] == 1
    return numerator, denominator, float(near[first])


def of_square(f: Function) -> Function:
    return lambda z: f(mp.sqrt(z))


def logarithm(base: Any) -> tuple[Function, Function, Any, Any]:
    """log(m) = u + u**3 P(u**2), where u = 2 (m - 1) / ((m + 1) ln(base))."""
    k = 2 / mp.log(base)
    return of_square(lambda u: (k * mp.atanh(u / k) - u) / u**3), lambda z: z, 0, (k * (3 - 2 * SQRT2)) ** 2 * 1.001


def exponential(rate: Any, reach: Any, scale: Any = 1) -> tuple[Function, Function, Any, Any]:
    """scale * exp(rate * r) = scale + r P(r)."""
    return lambda r: scale * mp.expm1(rate * r) / r, lambda r: r / mp.exp(rate * r) / scale, -reach, reach


def erf_tail(end: float) -> tuple[Function, Function, Any, Any]:
    """erf(x) = 1 - P(x)**8."""
    return lambda x: mp.erfc(x) ** 0.125, lambda x: 8 * mp.erfc(x) ** 0.875 / mp.erf(x), 1, end


# exp reduces by u = x * STEP / (2 ln 2) - m * STEP. STEP must be below 256, and that factor nearly an f32.
STEP = min(range(1, 256), key=lambda b: abs(rounded(b / (2 * LN2), 32) * 2 * LN2 / b - 1))
HALF_LN2, ANGLE = LN2 / 2 * 1.001, (QUARTER_PI * 1.02) ** 2
EXPM1 = (lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -HALF_LN2, HALF_LN2)
COTH = (of_square(lambda r: (r * mp.coth(r) - 1) / r**2), lambda z: z, 0, (HALF_LN2 / 2) ** 2)
LOG_TAIL = (of_square(lambda s: (2 * mp.atanh(s) - 2 * s - 2 * s**3 / 3) / s**5), lambda z: z * z / 2, 0, 0.0295)
SIN = (of_square(lambda r: (mp.sin(r) / r - 1) / r**2), lambda z: z, 0, ANGLE)
COS = (of_square(lambda r: (mp.cos(r) - 1) / r**2), of_square(lambda r: r**2 / mp.cos(r)), 0, ANGLE)
COT = (of_square(lambda r: (r * mp.cot(r) - 1) / r**2), of_square(lambda r: r * mp.tan(r)), 0, ANGLE)
ARCTAN = (of_square(lambda r: (mp.atan(r) - r) / r**3), of_square(lambda r: r**3 / mp.atan(r)), 0, 1)
ERF = (of_square(lambda x: mp.erf(x) / x - 1), of_square(lambda x: x / mp.erf(x)), 0, 1)

# The problem, and the number of terms for each use. "power" is f64 arithmetic that serves an f32 result.
FITS: list[tuple[str, tuple[Function, Function, Any, Any], dict[str, int]]] = [
    ("HALF_ROOT_EXP", exponential(LN2 / STEP, STEP * 0.5001, 0.5), {"f32": 6}),
    ("HALF_ROOT_EXP", exponential(LN2, 0.5001, 0.5), {"fast": 4}),
    ("EXP2", exponential(LN2, 0.5), {"fast": 4, "f32": 5, "power": 7, "f64": 11}),
    ("EXP_OF_NEGATED", exponential(-1, HALF_LN2), {"fast": 4, "f32": 5, "f64": 11}),
    ("EXPM1", EXPM1, {"f32": 5, "f64": 11}),
    ("R_COTH_R", COTH, {"f32": 2, "f64": 5}),
    ("LOG", logarithm(mp.e), {"fast": 1, "f32": 3, "f64": 7}),
    ("LOG2", logarithm(2), {"fast": 1, "f32": 3, "power": 4, "f64": 7}),
    ("LOG_TAIL", LOG_TAIL, {"f64": 8}),
    ("SIN", SIN, {"f32": 3, "f64": 6}),
    ("COS", COS, {"f32": 3, "f64": 6}),
    ("R_COT_R", COT, {"f32": 4, "f64": 9}),
    ("ARCTAN", ARCTAN, {"f32": 8, "f64": 20}),
    ("ERF", ERF, {"f32": 6, "f64": 12}),
    ("ERF_TAIL", erf_tail(4), {"f32": 7}),
    ("ERF_TAIL", erf_tail(6), {"f64": 18}),
]


def pieces(value: Any, bits: int, count: int) -> list[float]:
    """Positive floats that add up to nearly `value`."""
    found = []
    for _ in range(count):
        found.append(float(mp.fadd(value, 0, prec=24 if bits == 32 else 53, rounding="d")))
        value -= found[-1]
    return found


def two_over_pi_digits(count: int) -> list[float]:
    with mp.workprec(53 * (count + 1)):
        return [int(2 / mp.pi * 2 ** (53 * (i + 1))) % 2**53 / 2**53 for i in range(count)]


def spell(value: Any, indent: str = "") -> str:
    inner = indent + "    "
    if isinstance(value, dict):
        return "{\n" + "".join(f'{inner}"{key}": {spell(each, inner)},\n' for key, each in value.items()) + "}"
    if not isinstance(value, list):
        return repr(value)
    if len(value) <= 4:
        return repr(value)
    lines = (", ".join(map(repr, value[at : at + 4])) for at in range(0, len(value), 4))
    return "[\n" + "".join(f"{inner}{line},\n" for line in lines) + indent + "]"


def main() -> None:
    tables: dict[str, Any] = {"EXP_STEP": STEP}
    for name, problem, uses in FITS:
        for use, terms in uses.items():
            found, error = polynomial(*problem, terms, 32 if use in ("fast", "f32") else 64)
            tables.setdefault(name, {})[use] = found
            print(f"{name:15}{use:6}{terms:3} terms  {error:.2e}")
    for name, f, end in (("FAST_TANH", mp.tanh, 5.8), ("FAST_ERF", mp.erf, 2.87)):
        tables[f"{name}_TOP"], tables[f"{name}_BOTTOM"], tables[f"{name}_LIMIT"] = saturating_rational(f, end, 2, 3)
    tables["LN2_PIECES"] = {f"f{bits}": pieces(LN2, bits, 2) for bits in (32, 64)}
    tables["HALF_PI_PIECES"] = {f"f{bits}": pieces(mp.pi / 2, bits, 3) for bits in (32, 64)}
    tables["TWO_OVER_PI_DIGITS"] = two_over_pi_digits(22)
    body = "".join(f"{name} = {spell(value)}\n" for name, value in tables.items())
    heading = '"""Written by `tools/fit_polynomials.py`, which defines each table. The lowest power comes first."""'
    OUTPUT.write_text(f"{heading}\n\n# fmt: off\n{body}")


if __name__ == "__main__":
    main()
