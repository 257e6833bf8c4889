"""A snapshot from a package's `ir/` folder, as a program."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, Self

import htp


def _snapshot() -> None:
    """A tile program in normal form."""


class Snapshot(htp.Program):
    """The program in the file at `path`, or in `text` if that is given. By default it runs on the reference target."""

    default_target = "numpy"

    def __init__(self, path: str | os.PathLike[str], text: str | None = None) -> None:
        super().__init__(_snapshot)
        self.path = Path(path).absolute()
        self.name = self.path.stem
        self._text = text

    def capture(self, context: htp.Context) -> htp.Unit:
        from htp_tile.normal.unit import parse

        try:
            text = self.path.read_text(encoding="utf-8") if self._text is None else self._text
        except (OSError, UnicodeDecodeError) as cause:
            hint = "take the file from a package's `ir/` folder"
            raise htp.Error("tile.invalid-form", f"cannot read the snapshot {self.path}: {cause}", hint=hint) from None
        return parse(text)

    def specialize(self, /, **values: Any) -> Self:
        if values:
            message = f"`{next(iter(values))}` can't be set in a snapshot, whose types and constants are already fixed"
            raise htp.Error("tile.unknown-setting", message, hint="set it when compiling the kernel")
        return self
