"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import ml_dtypes
import numpy as np

import htp


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. A plugin adds one as an extension of the kind `element-type`."""

    name: str
    dtype: np.dtype[Any]  # under this name NumPy accepts a DType wherever it takes a dtype
    kind: Literal["bool", "int", "uint", "float"]

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_narrow(self) -> bool:
        """A float narrower than f32, whose arithmetic may keep f32 precision."""
        return self.kind == "float" and self.dtype.itemsize < 4

    @property
    def limits(self) -> tuple[Any, Any]:
        """The least and the greatest finite value, as Python numbers."""
        if self.kind == "bool":
            return False, True
        if self.kind == "float":
            largest = float(ml_dtypes.finfo(self.dtype).max)
            return -largest, largest
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


bool_ = DType("bool_", np.dtype(np.bool_), "bool")
i8, i16, i32, i64 = (DType(f"i{bits}", np.dtype(f"int{bits}"), "int") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{bits}", np.dtype(f"uint{bits}"), "uint") for bits in (8, 16, 32, 64))
f16, f32, f64 = (DType(f"f{bits}", np.dtype(f"float{bits}"), "float") for bits in (16, 32, 64))
bf16 = DType("bf16", np.dtype(ml_dtypes.bfloat16), "float")
f8e4m3 = DType("f8e4m3", np.dtype(ml_dtypes.float8_e4m3fn), "float")
f8e5m2 = DType("f8e5m2", np.dtype(ml_dtypes.float8_e5m2), "float")

BUILT_IN = {t.name: t for t in (bool_, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2)}
_BY_NUMPY = {t.dtype: t for t in BUILT_IN.values()}


def integer(bits: int, signed: bool = True) -> DType:
    return BUILT_IN[f"{'i' if signed else 'u'}{bits}"]


def find_dtype(written: object) -> DType | None:
    """The element type that a DType, its name, or a NumPy dtype stands for."""
    if isinstance(written, DType):
        return written
    if isinstance(written, str) and written in BUILT_IN:  # before NumPy, which reads "i8" as int64
        return BUILT_IN[written]
    try:
        numpy_dtype = np.dtype(written) if isinstance(written, str | type | np.dtype) else None
    except (TypeError, ValueError, SyntaxError):
        numpy_dtype = None
    if numpy_dtype is not None and numpy_dtype in _BY_NUMPY:
        return _BY_NUMPY[numpy_dtype]
    registry = htp.registry()
    added: list[DType] = [registry.load("element-type", each.name) for each in registry.extensions("element-type")]
    if isinstance(written, str) and (named := [each for each in added if each.name == written]):
        return named[0]
    return next((each for each in added if numpy_dtype is not None and each.dtype == numpy_dtype), None)


def as_dtype(written: object) -> DType:
    found = find_dtype(written)
    if found is None:
        raise htp.Error(
            "tile.unknown-dtype", f"{written!r} is not an element type", hint=f"use one of {', '.join(BUILT_IN)}"
        )
    return found
