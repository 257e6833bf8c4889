"""Reads and writes `.npy` files. NumPy's own reader can't open every file that it writes for ml_dtypes' types."""

from __future__ import annotations

import ast
import math
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

import htp
from htp.storage import staging
from htp_tile.calling.arrays import Array
from htp_tile.dtypes import DType, f8e5m2

_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 16


def read_array(path: str) -> Array:
    """In native byte order. bf16 and f8 are saved as raw bytes, and come back so: see `with_dtype`."""
    try:
        with open(path, "rb") as file:
            dtype, shape, order = read_header(file)
            wanted = math.prod(shape) * dtype.itemsize
            present = os.fstat(file.fileno()).st_size - file.tell()
            if present < wanted:
                raise ValueError(f"it is cut short: its shape {shape} needs {wanted} bytes, and it has {present}")
            array = np.fromfile(file, dtype, math.prod(shape)).reshape(shape, order=order)
        return array if dtype.isnative else array.astype(dtype.newbyteorder("="))
    except FileNotFoundError:
        neighbours = map(str, Path(path).parent.glob("*.npy"))
        hint = htp.did_you_mean(path, neighbours) or "name a file that `np.save` wrote, or use `--random`"
        raise htp.Error("cli.no-file", f"there is no file {path}", hint=hint) from None
    except (OSError, ValueError, MemoryError, OverflowError) as cause:
        why = getattr(cause, "strerror", None) or cause
        hint = "save one array of numbers in it, with `np.save`"
        raise htp.Error("cli.bad-array", f"cannot read {path}: {why}", hint=hint) from None


def read_header(file: BinaryIO) -> tuple[np.dtype[Any], tuple[int, ...], Any]:
    start = file.read(len(_MAGIC) + 2)
    if not start.startswith(_MAGIC):
        raise ValueError("it is an archive, such as .npz" if start.startswith(b"PK") else "it is not a .npy file")
    length = int.from_bytes(file.read(2 if start[len(_MAGIC) :][:1] == b"\x01" else 4), "little")
    try:
        header = ast.literal_eval(file.read(min(length, _LONGEST_HEADER)).decode("latin-1").strip())
        name, shape, is_fortran = header["descr"], tuple(header["shape"]), header["fortran_order"]
        dtype = f8e5m2.dtype if name in ("<f1", "|f1") else np.lib.format.descr_to_dtype(name)
        if not all(type(length) is int and length >= 0 for length in shape):
            raise ValueError
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError):
        raise ValueError("its header is damaged or cut short") from None
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    return dtype, shape, "F" if is_fortran else "C"


def is_raw(array: Array) -> bool:
    return array.dtype.type is np.void and array.dtype.names is None


def raw_candidates(array: Array, among: Sequence[DType]) -> list[DType]:
    """The element types that a file of raw bytes may hold: those of its width that NumPy itself lacks."""
    return [each for each in among if is_raw(array) and each.itemsize == array.itemsize and each.dtype.isbuiltin != 1]


def with_dtype(array: Array, dtype: DType) -> Array:
    return array.view(dtype.dtype) if raw_candidates(array, [dtype]) else array


def check_writable(path: str) -> None:
    """Fail before the work is done, rather than after."""
    folder = os.path.dirname(os.path.realpath(path))
    if not os.path.basename(path) or os.path.isdir(path):
        raise _unwritable(path, "it names a folder")
    if not os.path.isdir(folder):
        raise _unwritable(path, "its folder does not exist")


def write_arrays(arrays: Mapping[str, Array]) -> None:
    """Each file appears whole, and none does until all have been written."""
    staged: dict[str, Path] = {}
    try:
        with ExitStack() as stack:
            for path, array in arrays.items():
                is_device = os.path.exists(path) and not os.path.isfile(path)  # such as /dev/null, which must stay
                if not is_device:
                    staged[path] = stack.enter_context(staging(Path(os.path.realpath(path)).parent))
                with open(staged.get(path, path), "wb") as file:
                    np.save(file, array if array.dtype.isbuiltin == 1 else array.view(f"V{array.itemsize}"))
            for path, temporary in staged.items():
                os.replace(temporary, os.path.realpath(path))
    except OSError as cause:
        raise _unwritable(path, cause.strerror or str(cause)) from None


def _unwritable(path: str, why: str) -> htp.Error:
    return htp.Error("output.unwritable", f"cannot write {path}: {why}", hint="give `-o` another file")
