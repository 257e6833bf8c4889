"""Element types."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

import htp
from htp_tile.hosting.interrupts import import_native


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. A plugin adds one as an extension of the kind `element-type`."""

    name: str
    dtype: np.dtype[Any]  # under this name NumPy accepts a DType wherever it takes a dtype
    kind: Literal["bool", "int", "uint", "float"]

    @cached_property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @cached_property
    def numpy_name(self) -> str:
        return self.dtype.name

    @property
    def bits(self) -> int:
        return 8 * self.itemsize

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @property
    def is_narrow(self) -> bool:
        """A float narrower than f32, whose arithmetic may keep f32 precision."""
        return self.kind == "float" and self.itemsize < 4

    @property
    def limits(self) -> tuple[Any, Any]:
        """The least and the greatest finite value, as Python numbers."""
        if self.kind == "bool":
            return False, True
        if self.kind == "float":
            largest = float(self.finfo.max)
            return -largest, largest
        return int(np.iinfo(self.dtype).min), int(np.iinfo(self.dtype).max)

    @property
    def finfo(self) -> Any:
        """A float's parameters, as `np.finfo` gives them."""
        is_numpy_own = self.dtype.isbuiltin == 1
        return (np if is_numpy_own else import_native("ml_dtypes")).finfo(self.dtype)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


class _AddedFloat(DType):
    """One of ml_dtypes' floats. Some releases of that take most of a second to import, so it waits until needed."""

    def __init__(self, name: str, numpy_name: str, itemsize: int) -> None:
        vars(self).update(name=name, kind="float", numpy_name=numpy_name, itemsize=itemsize)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(getattr(import_native("ml_dtypes"), self.numpy_name))


bool_ = DType("bool_", np.dtype(np.bool_), "bool")
i8, i16, i32, i64 = (DType(f"i{bits}", np.dtype(f"int{bits}"), "int") for bits in (8, 16, 32, 64))
u8, u16, u32, u64 = (DType(f"u{bits}", np.dtype(f"uint{bits}"), "uint") for bits in (8, 16, 32, 64))
f16, f32, f64 = (DType(f"f{bits}", np.dtype(f"float{bits}"), "float") for bits in (16, 32, 64))
bf16 = _AddedFloat("bf16", "bfloat16", 2)
f8e4m3 = _AddedFloat("f8e4m3", "float8_e4m3fn", 1)
f8e5m2 = _AddedFloat("f8e5m2", "float8_e5m2", 1)

BUILT_IN = {t.name: t for t in (bool_, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64, f8e4m3, f8e5m2)}
BY_NUMPY_NAME = {t.numpy_name: t for t in BUILT_IN.values()}


def integer(bits: int, signed: bool = True) -> DType:
    return BUILT_IN[f"{'i' if signed else 'u'}{bits}"]


@cache
def _from_numpy(numpy_dtype: np.dtype[Any]) -> DType | None:
    known = BY_NUMPY_NAME.get(numpy_dtype.name)
    return known if known and known.dtype == numpy_dtype else None


def find_dtype(written: object) -> DType | None:
    """The element type that a DType, its name, or a NumPy dtype stands for."""
    if isinstance(written, DType):
        return written
    if isinstance(written, str) and (known := BUILT_IN.get(written) or BY_NUMPY_NAME.get(written)):
        return known  # before NumPy, which reads "i8" as int64
    try:
        numpy_dtype = np.dtype(written) if isinstance(written, str | type | np.dtype) else None
    except (TypeError, ValueError, SyntaxError):
        numpy_dtype = None
    if numpy_dtype is not None and (known := _from_numpy(numpy_dtype)):
        return known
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
