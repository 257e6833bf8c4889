"""Compiles and links a library, and puts its folder on disk."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import htp
from htp.manifest import sha256
from htp.storage import PENDING, STAGING_PREFIX, create_folder, update_folder
from htp_tile.hosting.builds import build_failure

FORMAT, RECORD = 1, "library.json"
_EXPORTS = b"{ global: htp_*; local: *; };\n"
_COMPILING = ["-std=gnu11", "-O1", "-fPIC", "-fwrapv", "-fvisibility=hidden", "-pthread"]
# The workers of a thread pool outlive `dlclose`, so their code must too.
_LINKING = ["-shared", "-Wl,--version-script=exports.map,-z,defs,-z,nodelete,-z,noexecstack", "-lm", "-ldl"]


def shared_library(name: str, source: str, files: Mapping[str, bytes]) -> bytes:
    """`files` are the objects, and whatever the source includes."""
    if sys.platform != "linux":
        raise htp.Error("c.unsupported", f"libraries are made on Linux, not on {sys.platform}", hint="make it there")
    compiler = os.environ.get("CC") or "cc"
    with tempfile.TemporaryDirectory(prefix="htp-") as scratch:
        folder = Path(scratch, "build")
        create_folder(folder, {**files, "library.c": source.encode(), "exports.map": _EXPORTS})
        inputs = ["library.c", *(each for each in files if each.endswith(".o"))]
        try:
            program, *flags = shlex.split(compiler)
            command = [os.path.abspath(shutil.which(program) or program), *flags, *_COMPILING, *inputs, *_LINKING]
            command += [f"-Wl,-soname,{name}", "-o", name]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        except (OSError, ValueError):
            message = f"making a library needs a C compiler, and `{compiler}` does not run"
            raise htp.Error("c.no-compiler", message, hint="install gcc or clang, or name one in CC") from None
        if done.returncode or not (folder / name).is_file():
            hint = "CC must name gcc or clang, for the package's architecture"
            raise build_failure("c.build-failed", f"`{compiler}` could not build {name}", done.stderr, None, hint)
        return (folder / name).read_bytes()


def cmake_config(name: str) -> str:
    return f"""\
# For `find_package(htp_{name})`. Every path is found from this file, so the folder can be moved.
if(NOT TARGET htp::{name})
  get_filename_component(_htp_folder "${{CMAKE_CURRENT_LIST_DIR}}/../../.." ABSOLUTE)
  add_library(htp::{name} SHARED IMPORTED)
  set_target_properties(htp::{name} PROPERTIES
    IMPORTED_LOCATION "${{_htp_folder}}/lib/libhtp_{name}.so"
    IMPORTED_SONAME "libhtp_{name}.so"
    INTERFACE_INCLUDE_DIRECTORIES "${{_htp_folder}}/include")
  unset(_htp_folder)
endif()
"""


def earlier_files(folder: Path) -> dict[str, str]:
    """The hashes of the library that is there. It is an error if the folder is something else."""
    try:
        names = set(os.listdir(folder)) if os.path.lexists(folder) else set()
        if RECORD not in names and (PENDING in names or all(each.startswith(STAGING_PREFIX) for each in names)):
            return {}  # it is empty, or its first library was cut short
        record = json.loads((folder / RECORD).read_bytes())
        if record["format"] == FORMAT and record["function"].startswith("htp_"):
            inside = os.path.join(os.path.realpath(folder), "")
            return {
                path: x for path, x in record["files"].items() if os.path.realpath(folder / path).startswith(inside)
            }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        pass
    raise _occupied(folder, "is neither an empty folder nor a library")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier library's files are replaced, never written over, since a process may have them loaded."""

    def outdated() -> set[str]:
        ours = {path for path, x in earlier_files(folder).items() if _hash_of(folder / path) == x}
        for path, data in files.items():
            is_free = path in ours or path == RECORD or not os.path.lexists(folder / path)
            if not is_free and _hash_of(folder / path) != sha256(data):
                raise _occupied(folder / path, "is in the way, and is not as HTP wrote it")
        return ours - files.keys()

    earlier_files(folder)
    try:
        update_folder(folder, files, RECORD, outdated)
    except OSError as cause:
        message = f"cannot write the library to {folder}: {cause.strerror or cause}"
        raise htp.Error("output.unwritable", message, hint="choose another folder, or make room in this one") from None


def _hash_of(file: Path) -> str | None:
    return sha256(file.read_bytes()) if file.is_file() else None


def _occupied(path: Path, why: str) -> htp.Error:
    return htp.Error("output.occupied", f"{path} {why}", hint="choose another folder, or move that out of the way")
