"""Writes a tool's output file whole, or not at all."""

from __future__ import annotations

import os
from collections.abc import Callable

import htp
from htp_tile.hosting.files import write_whole


def require_replaceable(path: str | os.PathLike[str], what: str, is_one: Callable[[bytes], bool]) -> None:
    """An output replaces only an empty file, or one whose start shows that it is `what` too."""
    if not os.path.isfile(path):
        return
    with open(path, "rb") as stream:
        start = stream.read(1024)
    if start and not is_one(start):
        hint = "name another file, or move that out of the way"
        raise htp.Error("output.occupied", f"{path} is in the way, and is not {what}", hint=hint)


def save_text(path: str | os.PathLike[str], text: str) -> None:
    try:
        write_whole(path, text)
    except OSError as cause:
        hint = "name a file in a folder that exists, and that you may write to"
        raise htp.Error("cli.bad-output", f"cannot write {path}: {cause.strerror}", hint=hint) from None
