"""Finds a function's source and AST."""

from __future__ import annotations

import ast
import inspect
import linecache
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

from htp.diagnostics import Error, Location

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_remembered: WeakKeyDictionary[Callable[..., Any], tuple[CodeType, list[str]]] = WeakKeyDictionary()


def parse_python(text: str) -> ast.Module:
    """`ast.parse`, which in some Python releases fails if a finaliser lets another thread parse meanwhile."""
    for _ in range(20):
        with suppress(SystemError):
            return ast.parse(text)
    return ast.parse(text)


@dataclass(frozen=True, eq=False)
class Source:
    """A function's definition, with its file's own line numbers. `node` is shared: copy it before changing it."""

    file: str
    node: Definition
    lines: Sequence[str]
    """The whole file."""

    @property
    def text(self) -> str:
        """The lines of the definition, with its decorators."""
        return "".join(self.lines[_first_line(self.node) - 1 : self.node.end_lineno])

    def locate(self, node: ast.AST, caller: Location | None = None) -> Location:
        """Where `node` is. One that spans several lines is shown by its first."""
        placed: Any = node if hasattr(node, "lineno") else self.node
        text = sys.intern(self.lines[placed.lineno - 1].rstrip("\r\n"))  # One copy for all that is on a line.
        if text.isascii():
            end = placed.end_col_offset if placed.end_lineno == placed.lineno else len(text)
            return Location(
                self.file, placed.lineno, min(placed.col_offset, len(text)), min(end, len(text)), text, caller
            )
        encoded = text.encode()  # The AST counts bytes.
        end = placed.end_col_offset if placed.end_lineno == placed.lineno else len(encoded)
        column, end_column = (len(encoded[:offset].decode(errors="ignore")) for offset in (placed.col_offset, end))
        return Location(self.file, placed.lineno, column, end_column, text, caller)


def remember_lines(function: Callable[..., Any]) -> list[str]:
    """The function's file as it was when first asked, so that editing the file does not change a running program."""
    code = function.__code__
    if function not in _remembered or _remembered[function][0] is not code:
        linecache.checkcache(code.co_filename)
        _remembered[function] = code, linecache.getlines(code.co_filename, function.__globals__)
    return _remembered[function][1]


def source_of(function: Callable[..., Any]) -> Source:
    """The source of a function or lambda, wherever it is nested."""
    if not inspect.isfunction(function):
        raise Error("source.not-a-function", f"{function!r} is not a Python function", hint="write it with `def`")
    code, lines = function.__code__, remember_lines(function)
    where = Location(code.co_filename, code.co_firstlineno)
    if not lines:
        hint = "define it in a file or a notebook; `python -c`, `exec` and the plain prompt keep no source"
        raise Error("source.unavailable", f"Python kept no source for `{code.co_name}`", where=where, hint=hint)
    candidates = _definitions("".join(lines)).get((code.co_firstlineno, code.co_name), [])
    if len(candidates) > 1:
        candidates = [node for node in candidates if _contains(node, code)]
    if not candidates:
        message = f"the source of `{code.co_name}` has changed since Python read it"
        raise Error("source.changed", message, where=where, hint="reload the module, or restart Python")
    return Source(code.co_filename, max(candidates, key=lambda node: node.col_offset), lines)


def _first_line(node: Definition) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


@lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[int, str], list[Definition]]:
    try:
        tree = parse_python(text)
    except SyntaxError:
        return {}
    found: dict[tuple[int, str], list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            found.setdefault((_first_line(node), getattr(node, "name", "<lambda>")), []).append(node)
    return found


def _contains(node: Any, code: CodeType) -> bool:
    """Tells apart lambdas on one line, by where their instructions came from."""
    body = node.body if isinstance(node, ast.Lambda) else node
    return all(
        (body.lineno, body.col_offset) <= (line, column) and (end_line, end) <= (body.end_lineno, body.end_col_offset)
        for line, end_line, column, end in code.co_positions()
        if line and (column or end)
    )
