"""The language's element types, promotion and casts, written from its specification and not from the front end."""

import ml_dtypes
import numpy as np

DTYPES = {
    "bool_": np.dtype(bool),
    **{f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "iu" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
NAMES = {dtype: name for name, dtype in DTYPES.items()}
INTS = [name for name in DTYPES if name[0] in "iu"]
FLOATS = ["f16", "bf16", "f32", "f64"]
F8 = ["f8e4m3", "f8e5m2"]
# Every whole number up to this size is a value of the type.
WHOLE_LIMIT = {"f8e4m3": 16, "f8e5m2": 8, "bf16": 256, "f16": 2048, "f32": 2**24, "f64": 2**53}


def is_float(name):
    return name in WHOLE_LIMIT


def bits(name):
    return DTYPES[name].itemsize * 8


def promote(a, b):
    """None for the pairs that the language refuses."""
    if a == b:
        return a
    if is_float(a) and is_float(b):
        return "f64" if "f64" in (a, b) else "f32"
    if is_float(a) or is_float(b):
        real, other = (a, b) if is_float(a) else (b, a)
        return real if bits(other) < 16 or real == "f64" else "f32"
    found = NAMES[np.promote_types(DTYPES[a], DTYPES[b])]
    return None if is_float(found) else found


def promote_weakly(name, number):
    if isinstance(number, float):
        return name if is_float(name) else "f32"
    return "i64" if name == "bool_" and not isinstance(number, bool) else name


def summed(name):
    if is_float(name):
        return "f64" if name == "f64" else "f32"
    return name if name in ("u32", "i64", "u64") else "i32"


def cast(array, name):
    dtype = DTYPES[name]
    if name in F8:
        most = float(ml_dtypes.finfo(dtype).max)
        return np.asarray(np.clip(array.astype(np.float32), -most, most)).astype(dtype)
    if name in INTS and is_float(NAMES[array.dtype]):
        wide, limits = np.trunc(array.astype(np.float64)), np.iinfo(dtype)
        low, high = wide <= limits.min, wide >= limits.max
        inside = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype)
        return np.where(low, dtype.type(limits.min), np.where(high, dtype.type(limits.max), inside))
    return array.astype(dtype)
