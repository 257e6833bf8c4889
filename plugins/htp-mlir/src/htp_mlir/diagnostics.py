"""Turns MLIR's diagnostics into errors that point at the user's line."""

import dataclasses
import linecache
import re
from typing import Any

import htp

_MODULE_TEXT = "-"  # MLIR's name for a file that it was given as a string
_FILE_LOCATION = re.compile(r'loc\((?:callsite\()*"((?:[^"\\]|\\.)*)":(\d+):(\d+)')


def location(where: htp.Location | None) -> str:
    """The `loc(...)` to print after an operation, so that MLIR's errors about it lead back to `where`."""
    return f"loc({_location_body(where)})" if where else "loc(unknown)"


def to_error(doing: str, diagnostic: Any, text: str) -> htp.Error:
    """The error for a diagnostic about the module whose text is `text`."""
    where = user_location(diagnostic.location)
    notes = [str(note.message).partition("\n")[0][:200] for note in diagnostic.notes]
    if where is not None and where.file == _MODULE_TEXT:
        # The parser reports a place in the text. The operation there says where it came from, if it fits on a line.
        line = "".join(text.split("\n")[where.line - 1 : where.line])
        notes.insert(0, f"line {where.line} of the MLIR is: {line.strip()[:200]}")
        found = _FILE_LOCATION.search(line)
        where = _source_location(_unescape(found[1]), int(found[2]), int(found[3])) if found else None
    return htp.Error("mlir.failed", f"{doing}: {diagnostic.message}", where=where, notes=tuple(notes))


def user_location(mlir_location: Any) -> htp.Location | None:
    """The place in a source file that an `mlir.ir.Location` names, if any."""
    if mlir_location.is_a_file():
        return _source_location(mlir_location.filename, mlir_location.start_line, mlir_location.start_col)
    if mlir_location.is_a_callsite():
        callee, caller = user_location(mlir_location.callee), user_location(mlir_location.caller)
        return dataclasses.replace(callee, caller=caller) if callee else caller
    if mlir_location.is_a_name():
        return user_location(mlir_location.child_loc)
    if mlir_location.is_a_fused():
        return next(filter(None, map(user_location, mlir_location.locations)), None)
    return None


def _source_location(file: str, line: int, column: int) -> htp.Location:
    return htp.Location(file, line, column, text=linecache.getline(file, line).rstrip("\n"))


def _location_body(where: htp.Location) -> str:
    here = f'"{_escape(where.file)}":{where.line}:{where.column}'
    return f"callsite({here} at {_location_body(where.caller)})" if where.caller else here


def _escape(name: str) -> str:
    data = name.encode(errors="replace")
    return "".join(chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}" for byte in data)


def _unescape(literal: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        return bytes.fromhex(escape[1].decode()) if len(escape[1]) == 2 else escape[1]

    return re.sub(rb"\\([0-9A-Fa-f]{2}|.)", byte, literal.encode()).decode(errors="replace")
