"""The types of the normal form."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from htp_tile.dtypes import DType, i64
from htp_tile.symbolic import Index

Shape: TypeAlias = tuple[Index, ...]


def _spell(kind: str, dtype: DType, shape: tuple[Index | None, ...]) -> str:
    return f"{kind}[{', '.join(map(str, (dtype, *shape)))}]"


@dataclass(frozen=True, repr=False)
class TileType:
    """An immutable value. With no axes it is a scalar."""

    dtype: DType
    shape: Shape = ()

    def __repr__(self) -> str:
        return _spell("Tile", self.dtype, self.shape) if self.shape else self.dtype.name


@dataclass(frozen=True, repr=False)
class TensorType:
    """Memory with any strides."""

    dtype: DType
    shape: Shape = ()

    def __repr__(self) -> str:
        return _spell("Tensor", self.dtype, self.shape)


@dataclass(frozen=True, repr=False)
class VariableType:
    """A cell that carries a tile, or a reference to a tensor, through control flow. A `None` extent may vary."""

    dtype: DType
    shape: tuple[Index | None, ...] = ()
    tensor: bool = False

    def __repr__(self) -> str:
        return _spell("TensorVariable" if self.tensor else "Variable", self.dtype, self.shape)


@dataclass(frozen=True, repr=False)
class PointerType:
    """An address of elements, in lowered programs."""

    dtype: DType
    shape: tuple[()] = ()

    def __repr__(self) -> str:
        return _spell("Pointer", self.dtype, ())


Type: TypeAlias = TileType | TensorType | VariableType | PointerType
INDEX = TileType(i64)


def whole(shape: Shape) -> tuple[tuple[Index, Index, Index], ...]:
    """The index of `op.slice` that takes everything."""
    return tuple((0, extent, 1) for extent in shape)
