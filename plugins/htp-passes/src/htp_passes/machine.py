"""What the passes for SIMD machines read from a hardware model."""

from __future__ import annotations

from dataclasses import dataclass

import htp
from htp_tile.dtypes import DType
from htp_tile.symbolic import Index


@dataclass(frozen=True)
class Simd:
    """Sizes are in bytes. `dot_products` names the element types whose products one instruction sums into 32 bits."""

    vector_bytes: int
    registers: int
    l1: int
    l2: int
    l3: int
    cores: int
    fma: bool
    dot_products: tuple[str, ...]
    unsigned_dot: bool  # the instruction for i8 takes its right operand as u8
    masked_bytes: int = 0  # the size of the smallest elements that one instruction loads under a mask, if any

    @classmethod
    def of(cls, hardware: htp.Hardware) -> Simd:
        """Needs the level `thread`, the spaces `l1`, `l2` and `l3`, and the properties read here."""
        known = hardware.properties
        l1, l2, l3 = (hardware.space(name).capacity or 0 for name in ("l1", "l2", "l3"))
        cores = hardware.level("thread").count or 1
        dots = tuple(known.get("dot_products", ()))
        fma, unsigned_dot = (known.get(name, False) for name in ("fma", "unsigned_dot"))
        vectors = known["vector_bytes"], known["vector_registers"]
        return cls(*vectors, l1, l2, l3, cores, fma, dots, unsigned_dot, known.get("masked_bytes", 0))

    def masks(self, dtype: DType) -> bool:
        return 0 < self.masked_bytes <= dtype.itemsize

    @property
    def lanes(self) -> int:
        """32-bit lanes in a register."""
        return self.vector_bytes // 4

    def blocking(self, dtype: DType) -> Blocking:
        """How to multiply matrices whose products are summed in `dtype`."""
        lanes = self.vector_bytes // dtype.itemsize
        vectors = 4 if self.registers >= 32 else 2  # six rows of sums, a row of the right matrix, and one to spare
        columns, depth = vectors * lanes, 256
        width = max(1, min(self.l2 // 2, 1 << 19) // (depth * dtype.itemsize * columns)) * columns
        return Blocking(lanes, 6, columns, depth, width)


@dataclass(frozen=True)
class Blocking:
    """A `rows` x `columns` tile of sums stays in registers, and a packed `depth` x `width` block in the L2 cache."""

    lanes: int
    rows: int
    columns: int
    depth: int
    width: int


# With no more rows than this, packing the other matrix costs more than it saves.
SKINNY = 4
SHORT = 32  # and with no more than this, it takes as long as the arithmetic
SHALLOW = 16  # with no more depth than this, writing the result takes as long as the arithmetic
COMPACT = 1024  # bytes from one row of a right matrix to the next, up to which it is as good as packed
_FEW = 4


def is_too_short(extent: Index) -> bool:
    """Whether an axis is not worth the lanes of a vector."""
    return isinstance(extent, int) and extent <= _FEW
