"""How far a result is from the reference's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from htp_tile.calling.arrays import Array
from htp_tile.dtypes import DType, bf16, f8e4m3, f8e5m2, f16, f32, f64
from htp_tile.signature import Signature

_TOLERANCES = {f64: 1e-10, f32: 1e-4, f16: 4e-3, bf16: 2e-2, f8e4m3: 0.13, f8e5m2: 0.26}


@dataclass(frozen=True)
class Difference:
    """The largest error in one output. `relative` is to the reference's largest finite magnitude."""

    name: str
    error: float
    relative: float
    tolerance: float
    detail: str

    @property
    def passed(self) -> bool:
        return self.relative <= self.tolerance


def tolerance_for(dtype: DType, signature: Signature) -> float:
    """Ints must be exact. A float output is given the slack of the narrowest float that it may be computed in."""
    if not dtype.is_float:
        return 0.0
    inputs = [each.dtype for each in signature.parameters if each.dtype.is_float and each.dtype.bits > 8]
    return max(_TOLERANCES.get(each, _TOLERANCES[bf16]) for each in (dtype, *inputs))


def compare(got: Mapping[str, Array], wanted: Mapping[str, Array], tolerances: Mapping[str, float]) -> list[Difference]:
    with np.errstate(all="ignore"):
        return [_difference(name, got[name], wanted[name], tolerances[name]) for name in wanted]


def _difference(name: str, got: Array, wanted: Array, tolerance: float) -> Difference:
    a, b = got.astype(np.float64).ravel(), wanted.astype(np.float64).ravel()
    if wanted.dtype.kind in "iu":  # f64 would lose the low bits
        high, low = np.maximum(got, wanted).astype(np.uint64), np.minimum(got, wanted).astype(np.uint64)
        errors = (high - low).astype(np.float64).ravel()
    else:
        errors = np.where(
            (a == b) | (np.isnan(a) & np.isnan(b)), 0, np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)
        )
    if not errors.any():
        return Difference(name, 0.0, 0.0, tolerance, "")
    at = np.unravel_index(errors.argmax(), wanted.shape)
    scale = np.abs(b[np.isfinite(b)]).max(initial=0)
    element = f"{name}[{', '.join(map(str, at))}]" if at else name
    detail = f"`{element}` is {got[at]}, not {wanted[at]}"
    return Difference(name, float(errors.max()), float(errors.max() / scale), tolerance, detail)
