"""Turns MLIR's diagnostics into errors that point at the user's line."""

import dataclasses
import functools
import linecache
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import htp

_MODULE_TEXT = ("-", "<stdin>")  # MLIR's names for a module that did not come from a file
_FILE_LOCATION = re.compile(r'loc\((?:callsite\()*"((?:[^"\\]|\\.)*)":(\d+):(\d+)')
_FOLDERS = re.compile(r'"/(?:[^"\n]*/)?(?=[^"/\n]*":\d+:\d+)')

# MLIR keeps only a file, a line and a column. This keeps the rest: the width, and the text of a line with no file.
_printed: ContextVar[dict[tuple[str, int, int], htp.Location] | None] = ContextVar("printed", default=None)


def location(where: htp.Location | None) -> str:
    """The `loc(...)` to print after an operation, so that MLIR's errors about it lead back to `where`."""
    return f"loc({_location_body(where)})" if where else "loc(unknown)"


@contextmanager
def remembering_locations() -> Iterator[None]:
    """Inside the block, errors show a place that went through `location` exactly as it was given."""
    token = _printed.set({})
    try:
        yield
    finally:
        _printed.reset(token)


def without_folders(text: str) -> str:
    """MLIR with its absolute paths cut to file names, so that a package is the same wherever it was compiled."""
    return _FOLDERS.sub('"', text)


def to_error(doing: str, diagnostic: Any, text: str) -> htp.Error:
    """The error for a diagnostic about the module whose text is `text`."""
    where, notes = trace_back(user_location(diagnostic.location), text)
    notes += [str(note.message).partition("\n")[0][:200] for note in diagnostic.notes]
    return htp.Error("mlir.failed", f"{doing}: {diagnostic.message}", where=where, notes=notes)


def trace_back(where: htp.Location | None, text: str) -> tuple[htp.Location | None, list[str]]:
    """Turns a place in the module's own text into the user's place that its line names, and a note with that line."""
    if where is None or where.file not in _MODULE_TEXT:
        return where, []
    line = "".join(text.split("\n")[where.line - 1 : where.line])
    found = _FILE_LOCATION.search(line)
    origin = place(_unescape(found[1]), int(found[2]), int(found[3])) if found else None
    return origin, [f"line {where.line} of the MLIR is: {line.strip()[:200]}"]


def user_location(mlir_location: Any) -> htp.Location | None:
    """The place in a source file that an `mlir.ir.Location` names, if any."""
    if mlir_location.is_a_file():
        return place(mlir_location.filename, mlir_location.start_line, mlir_location.start_col)
    if mlir_location.is_a_callsite():
        callee, caller = user_location(mlir_location.callee), user_location(mlir_location.caller)
        return dataclasses.replace(callee, caller=caller) if callee else caller
    if mlir_location.is_a_name():
        return user_location(mlir_location.child_loc)
    if mlir_location.is_a_fused():
        return next(filter(None, map(user_location, mlir_location.locations)), None)
    return None


def place(file: str, line: int, column: int) -> htp.Location:
    """The location with as much as is known about it."""
    if known := (_printed.get() or {}).get((file, line, column)):
        return known
    return htp.Location(file, line, column, text=linecache.getline(file, line).rstrip("\n"))


def _location_body(where: htp.Location) -> str:
    if (printed := _printed.get()) is not None:
        printed[where.file, where.line, where.column] = where
    here = f'"{_escape(where.file)}":{where.line}:{where.column}'
    return f"callsite({here} at {_location_body(where.caller)})" if where.caller else here


@functools.lru_cache(maxsize=256)
def _escape(name: str) -> str:
    data = name.encode(errors="replace")
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in data)


def _unescape(literal: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if len(escape[1]) == 2 else escape[1]

    return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", byte, literal.encode()).decode(errors="replace")
