"""How weights are stored, and how they get that way."""

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

import htp_layout as lay
import htp_tile as tl

PANEL = 16


@dataclass(frozen=True)
class Format:
    """Matrices, and the rows that they multiply, hold `dtype`. Ints have a scale for each `group` along the depth.

    Without `is_packed`, a matrix is a plain array, which suits devices that lay out their own operands.
    """

    dtype: Any
    bits: int | None = None
    group: int = 0
    is_packed: bool = True

    @property
    def facet(self) -> lay.Panels:
        return lay.Panels(PANEL, self.bits)

    def matrix(self, *shape: Any) -> Any:
        plain = tl.Tensor[(self.dtype, *shape)]
        return Annotated[plain, self.facet] if self.is_packed else plain

    def groups(self, depth: Any) -> Any:
        return tl.cdiv(depth, self.group) if self.group else 1

    def stored(self, matrix: np.ndarray) -> Any:
        return lay.relayout(matrix, self.facet) if self.is_packed else np.array(matrix, order="C")

    def encoded(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The elements and the scales of an f32 matrix, whose rows are the depth."""
        depth, columns = matrix.shape
        if not self.group:
            return matrix.astype(self.dtype.dtype, copy=False), np.ones((1, columns), np.float16)
        groups = np.pad(matrix, [(0, -depth % self.group), (0, 0)]).reshape(-1, self.group, columns)
        scales = _best_scales(groups, most := 1 << self.bits - 1).astype(np.float16)
        return _rounded(groups, scales, most).reshape(-1, columns)[:depth].astype(np.int8), scales[:, 0]


def _rounded(groups: np.ndarray, scales: np.ndarray, most: int) -> np.ndarray:
    values = groups / np.where(scales == 0, 1, scales)
    return np.clip(np.rint(values, out=values), -most, most - 1, out=values)


def _best_scales(groups: np.ndarray, most: int) -> np.ndarray:
    """The largest element takes the one more value that negative ints have. Few bits are worth a search around that."""
    low, high = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    extreme = np.where(-low > high, low, high)
    if most > 8:
        return np.abs(extreme) / (most - 1)
    scales = np.stack([extreme / -(most + each) for each in (-0.5, 0, 0.5)])
    errors = [np.square(_rounded(groups, each, most) * each - groups).sum(1, keepdims=True) for each in scales]
    return np.take_along_axis(scales, np.argmin(errors, 0)[None], 0)[0]


FORMATS = {
    "f32": Format(tl.f32),
    "bf16": Format(tl.bf16, 16),
    "int8": Format(tl.i8, 8, 64),
    "int4": Format(tl.i8, 4, 32),
}
