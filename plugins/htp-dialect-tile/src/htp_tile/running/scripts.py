"""`htp run script.py`: Python's own run of a file, with another default target."""

from __future__ import annotations

import ast
import os
import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import htp
from htp.backends import resolve_target

_ARRAY_FILE = re.compile(r"\.npy$|\.safetensors(\.index\.json)?(:|$)")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)


def is_script(file: str, words: Sequence[str]) -> bool:
    """Whether the file does more than define things, and the words are not a kernel's arguments."""
    if not file.endswith(".py") or not os.path.isfile(file) or any(map(_ARRAY_FILE.search, words)):
        return False
    try:
        body = ast.parse(Path(file).read_bytes()).body
    except (SyntaxError, ValueError, OSError):  # loading it reports that
        return False
    decorated = [each for each in body if isinstance(each, ast.FunctionDef) and each.decorator_list]
    if words and len(decorated) == 1 and "Tensor" not in ast.unparse(decorated[0].args):
        return False  # a kernel of scalars
    acts = (each for each in body if not isinstance(each, _DEFINITIONS))
    return any(not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)) for each in acts)


def run_script(
    file: str | os.PathLike[str],
    args: Sequence[str] = (),
    *,
    target: str | None = None,
    simulate: bool = False,
    stdout: IO[str] | int | None = None,
) -> int:
    """Run a Python file in a new process, where a call that names no target gets `target`. Gives its exit status."""
    command, environment = command_for(file, args, target, simulate)
    return status_of(subprocess.Popen(command, env=environment, stdout=stdout))


def command_for(
    file: str | os.PathLike[str], args: Sequence[str], target: str | None, simulate: bool
) -> tuple[list[str], dict[str, str]]:
    """With its environment."""
    if not os.path.isfile(file):
        raise htp.Error("cli.no-file", f"there is no file {file}", hint="name a Python file")
    environment = dict(os.environ, **{"HTP_SIMULATE": "1"} if simulate else {})
    if target:
        resolve_target(target, htp.registry())
        environment["HTP_TARGET"] = target
    path = os.fspath(file)
    return [sys.executable, f"./{path}" if path.startswith("-") else path, *args], environment


def status_of(process: subprocess.Popen[Any]) -> int:
    with process:
        while process.returncode is None:
            try:
                process.wait()
            except KeyboardInterrupt:  # the terminal sent it to the script too, which decides
                continue
    return process.returncode if process.returncode >= 0 else 128 - process.returncode
