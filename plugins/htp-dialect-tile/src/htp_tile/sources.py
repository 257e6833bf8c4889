"""Finds the user's files again. A package names them without their folders, so that it is the same everywhere."""

from __future__ import annotations

import linecache
import os
from collections.abc import Iterable
from dataclasses import replace

import htp

LONGEST_TEXT = 500  # that a snapshot keeps of a line, once for each expression on it
_known: dict[str, tuple[str, ...]] = {}


def remember_files(files: Iterable[str]) -> None:
    """Note files that this process has compiled from."""
    for file in files:
        name = os.path.basename(file)
        _known[name] = tuple(dict.fromkeys((file, *_known.get(name, ()))))


def find_file(where: htp.Location) -> str | None:
    """A file that has this very line, if one is known."""
    candidates = (where.file,) if os.path.isabs(where.file) else _known.get(where.file, ())
    text = where.text[:LONGEST_TEXT].rstrip()
    lines = ((file, linecache.getline(file, where.line)[:LONGEST_TEXT]) for file in candidates)
    return next((file for file, line in lines if line.rstrip() == text), None)


def restored(where: htp.Location | None) -> htp.Location | None:
    """The same place, with its folders where they are known."""
    return where and replace(where, file=find_file(where) or where.file, caller=restored(where.caller))
