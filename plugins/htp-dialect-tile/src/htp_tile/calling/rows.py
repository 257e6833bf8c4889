"""Calls a program on a part of its rows at a time, where a device has no room for them all.

A package may name, in `ROWS`, a dim along which each row of every result depends only on that row of the arguments.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

import htp
from htp_tile.calling.damage import interpreting
from htp_tile.calling.entry import ArrayLaunch
from htp_tile.signature import Signature

ROWS = "codegen/rows.json"


def written(dim: str) -> bytes:
    return json.dumps({"format": 1, "dim": dim}).encode()


def dim_of(package: htp.Package) -> str | None:
    """A later format is passed over, since a call is right without it."""
    if not any(each["path"] == ROWS for each in package.manifest["artifacts"]):
        return None
    with interpreting(package.path / ROWS):
        found = json.loads(package.read(ROWS))
        return str(found["dim"]) if found["format"] == 1 else None


def _compact(x: Any) -> Any:
    return x.copy() if isinstance(x, np.ndarray) and not x.flags.c_contiguous else x


def by_rows(signature: Signature, dim: str | None, launch: ArrayLaunch) -> ArrayLaunch:
    """It halves the rows of a launch until they fit. A launch that fails must have freed its memory."""
    if dim not in signature.dims:
        return launch
    at = signature.dims.index(dim)

    def cut(declared: Sequence[Any], values: Sequence[Any], rows: slice) -> tuple[Any, ...]:
        return tuple(
            x[tuple(rows if str(n) == dim else slice(None) for n in each.shape)] if each.shape else x
            for each, x in zip(declared, values, strict=True)
        )

    def in_parts(dims: tuple[int, ...], arguments: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        start, count = 0, dims[at]
        while True:
            rows = slice(start, start + (count := min(count, dims[at] - start)))
            parts = cut(signature.parameters, arguments, rows), cut(signature.results, results, rows)
            given, made = parts if count == dims[at] else (tuple(map(_compact, each)) for each in parts)
            try:
                launch((*dims[:at], count, *dims[at + 1 :]), given, made)
            except htp.Error as error:
                if error.code != "run.out-of-memory":
                    raise
                if count <= 1:
                    size = sum(getattr(x, "nbytes", 0) for each in parts for x in each)
                    message = f"with {dim} = {count} the arguments and results take {size:,} bytes, and {error.message}"
                    raise htp.Error(error.code, message, hint="free some of the device's memory") from None
                count = -(-count // 2)
                continue
            for part, own in zip(parts[1], made, strict=True):
                if own is not part:
                    part[...] = own
            if (start := rows.stop) >= dims[at]:
                return

    return in_parts
