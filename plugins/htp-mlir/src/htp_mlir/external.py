"""Runs an outside tool, such as a vendor's `*-opt`, on an island's MLIR."""

import re
import subprocess
from collections.abc import Sequence

import htp
from htp_mlir import diagnostics

# How MLIR-based tools report an error: `file:3:4: error: ...`, or `loc("file":3:4): error: ...`.
_ERROR = re.compile(r'^(?:loc\(")?(.+?)"?:(\d+):(\d+)\)?: error: (.*)', re.MULTILINE)


def run_tool(command: Sequence[str], mlir: str) -> str:
    """Gives the tool `mlir` on stdin, and returns its stdout."""
    try:
        done = subprocess.run(command, input=mlir, capture_output=True, encoding="utf-8", errors="replace")
    except OSError as error:
        message = f"an island needs `{command[0]}`, which did not start: {error.strerror}"
        raise htp.Error("mlir.tool-missing", message, hint="install it, and put it on PATH") from None
    if done.returncode == 0:
        return done.stdout
    if found := _ERROR.search(done.stderr):
        where, notes = diagnostics.trace_back(diagnostics.place(found[1], int(found[2]), int(found[3])), mlir)
        raise htp.Error("mlir.tool-failed", f"`{command[0]}` failed: {found[4]}", where=where, notes=notes)
    message = f"`{command[0]}` failed with status {done.returncode}"
    raise htp.Error("mlir.tool-failed", message, notes=done.stderr.splitlines()[:8])
