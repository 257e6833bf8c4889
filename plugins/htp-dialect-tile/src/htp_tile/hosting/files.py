"""Writes a file whole, or not at all."""

import os
import shutil
from pathlib import Path

from htp.storage import staging


def write_whole(path: str | os.PathLike[str], content: str | bytes) -> None:
    """A link is followed, and a pipe or a device is written to as it is."""
    data = content.encode() if isinstance(content, str) else content
    if os.path.exists(path) and not os.path.isfile(path):
        Path(path).write_bytes(data)
        return
    file = Path(os.path.realpath(path))
    with staging(file.parent) as staged:
        staged.write_bytes(data)
        if file.exists():
            shutil.copymode(file, staged)
        staged.replace(file)
