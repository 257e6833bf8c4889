"""Python functions that run under the user's own file names and line numbers."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import htp
from htp.source import parse_python
from htp_tile.sources import find_file

_SLOTS = ".slots"  # no identifier, so it can't be one of the user's


@dataclass
class Frame:
    """The function for a kernel or an inlined call. Its text says `v` for the slots, and `u3` for a user's name."""

    name: str
    where: htp.Location
    callers: tuple[htp.Location, ...] = ()
    _lines: list[str] = field(default_factory=list)
    _places: list[htp.Location] = field(default_factory=list)
    _user_names: dict[str, str] = field(default_factory=dict)

    def add(self, depth: int, text: str, where: htp.Location | None) -> None:
        if where is None or where.file != self.where.file:
            where = self._places[-1] if self._places else self.where
        self._lines.append(" " * (depth + 1) + text)
        self._places.append(where)

    def local(self, user_name: str) -> str:
        return self._user_names.setdefault(user_name, f"u{len(self._user_names)}")

    def compile(self) -> Callable[[list[Any]], Any]:
        tree = parse_python("\n".join(["def frame(v):", *self._lines]))
        positions = [_position(where) for where in (self.where, *self._places)]
        names = {"v": _SLOTS, **{local: name for name, local in self._user_names.items()}}
        for node in ast.walk(tree):
            if isinstance(node, ast.stmt | ast.expr | ast.arg | ast.keyword):
                node.lineno, node.end_lineno, node.col_offset, node.end_col_offset = positions[node.lineno - 1]
                if isinstance(node, ast.Name):
                    node.id = names[node.id]
                elif isinstance(node, ast.arg):
                    node.arg = _SLOTS
        namespace: dict[str, Any] = {"__name__": self.name, "np": np}  # `np` is for whoever is in the debugger
        exec(compile(tree, _file_name(self.where, self._places), "exec", dont_inherit=True), namespace)
        function = namespace.pop("frame")
        function.__code__ = function.__code__.replace(co_name=self.name, co_qualname=self.name)
        return function


def callers_of(where: htp.Location) -> tuple[htp.Location, ...]:
    """The calls that inlined this place, from the outermost in."""
    return (*callers_of(where.caller), where.caller) if where.caller else ()


def callee_name(call: htp.Location) -> str:
    found = re.match(r"[\w.]+(?=\s*\()", call.text[call.column :])
    return found[0].rpartition(".")[2] if found else "<inlined>"


def _position(where: htp.Location) -> tuple[int, int, int, int]:
    start, end = (len(where.text[:column].encode(errors="replace")) for column in (where.column, where.end_column))
    return where.line, where.line, start, max(start, end)


def _file_name(first: htp.Location, others: Iterable[htp.Location]) -> str:
    """The user's file; or, if that is not here, a stand-in with the lines that the package recorded."""
    if found := find_file(first):
        return found
    texts = {where.line: where.text for where in (first, *others)}
    lines = [texts.get(number, "") + "\n" for number in range(1, max(texts) + 1)]
    name = f"<{first.file} {hash(tuple(lines)) % 16**6:06x}>"
    linecache.cache[name] = (0, None, lines, name)
    return name
