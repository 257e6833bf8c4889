"""The disk cache: shared between processes, bounded, and never needed for a right answer."""

from __future__ import annotations

import atexit
import json
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path

from htp.config import Config
from htp.diagnostics import Error
from htp.storage import create_folder, locked, staging, sweep

_SECTIONS = ("packages", "builds", "failures", "history", "locks")
# The cache may be pointed at a folder that holds other things, so only names of this form are ever removed.
_OWN_NAME = re.compile(r"[0-9a-f]{32,64}")
_LOCK_PATIENCE_SECONDS = 120


@dataclass(frozen=True)
class Entry:
    path: Path
    size: int
    last_used: float


class Cache:
    def __init__(self, config: Config) -> None:
        self.limit = config.cache_size
        self.root = config.cache_dir or _default_root()

    def path(self, section: str, key: str) -> Path:
        return self.root / section / key

    def touch(self, path: Path) -> None:
        with suppress(OSError):
            os.utime(path)

    def store(self, section: str, key: str, files: Mapping[str, bytes]) -> Path:
        """Save a folder of files. If the cache is read-only or full, it goes to a temporary folder instead."""
        folder = self.path(section, key)
        try:
            if not _holds(folder, files):
                self.remove(folder)
                create_folder(folder, files)
                self.account(sum(map(len, files.values())), keep=folder)
        except OSError:
            if not _holds(folder, files):  # Another process may have got there first.
                folder = self._temporary_folder(files, keep=section == "failures")
        return folder

    def workspace(self, key: str) -> Path:
        """A writable folder that outlives the process if the cache can hold it."""
        folder = self.path("builds", key)
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            self.touch(folder)
        return folder if os.access(folder, os.W_OK) else self._temporary_folder({}, keep=False)

    def lock(self, key: str) -> AbstractContextManager[bool]:
        """Saves others from repeating our work. Writes are atomic anyway, so without the lock we just go ahead."""
        with suppress(OSError):
            (self.root / "locks").mkdir(parents=True, exist_ok=True)
            self.path("locks", key).touch()
        return locked(self.path("locks", key), _LOCK_PATIENCE_SECONDS)

    def last_key(self, program: str) -> dict[str, str] | None:
        """The parts of the key that a program was last compiled under."""
        try:
            return dict(json.loads(self.path("history", program).read_bytes()))
        except (OSError, ValueError, TypeError, RecursionError):
            return None

    def record_key(self, program: str, parts: Mapping[str, str]) -> None:
        path = self.path("history", program)
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            self.account(path.write_text(json.dumps(parts)), keep=path)

    def entries(self, section: str | None = None) -> list[Entry]:
        """Least recently used first."""
        found = []
        for name in [section] if section else _SECTIONS:
            for path in (self.root / name).glob("*"):
                with suppress(OSError):  # Another process may be removing it.
                    if _OWN_NAME.fullmatch(path.name):
                        found.append(Entry(path, size_of(path), path.stat().st_mtime))
        return sorted(found, key=lambda entry: entry.last_used)

    def account(self, size: int, keep: Path) -> None:
        """Note `size` new bytes in a running ledger, so that the cache is measured only when it may be too big."""
        ledger = self.root / "htp-usage"
        with suppress(OSError):
            with suppress(FileNotFoundError, ValueError):
                if sum(map(int, ledger.read_bytes().split())) + size <= self.limit:
                    with ledger.open("a") as file:
                        file.write(f"{size}\n")
                    return
            ledger.write_text(f"{self._evict(self.limit, keep)}\n")

    def clear(self) -> None:
        with suppress(OSError):
            self._evict(-1, None)
            (self.root / "htp-usage").unlink()

    def remove(self, path: Path) -> None:
        """Renames first, so that nobody sees half an entry."""
        with suppress(OSError):
            if path.is_dir() and not path.is_symlink():
                with staging(path.parent) as doomed:
                    path.rename(doomed)
            else:
                path.unlink()

    def _evict(self, limit: int, keep: Path | None) -> int:
        for section in _SECTIONS:
            sweep(self.root / section)
        entries = self.entries()
        total = sum(entry.size for entry in entries)
        goal = limit * 0.9 if total > limit else limit  # Some slack, or every compile would measure the cache.
        for entry in entries:
            if total > goal and entry.path != keep:
                self.remove(entry.path)
                total -= entry.size
        return total

    def _temporary_folder(self, files: Mapping[str, bytes], keep: bool) -> Path:
        import tempfile

        try:
            folder = Path(tempfile.mkdtemp(prefix="htp-"))
            if not keep:
                atexit.register(_remove_temporary, folder, os.getpid())
            if files:
                create_folder(folder, files)
        except OSError as cause:
            message = f"neither the cache ({self.root}) nor a temporary folder can be written: {cause}"
            raise Error("cache.unwritable", message, hint="point HTP_CACHE_DIR at a writable folder") from None
        return folder


def size_of(path: Path) -> int:
    return sum(file.lstat().st_size for file in (path, *path.rglob("*")) if not file.is_dir())


def _holds(folder: Path, files: Mapping[str, bytes]) -> bool:
    try:
        return all((folder / path).read_bytes() == data for path, data in files.items())
    except OSError:
        return False


def _remove_temporary(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must not remove it from under its parent.
        shutil.rmtree(folder, ignore_errors=True)


def _default_root() -> Path:
    import platformdirs

    with suppress(RuntimeError):
        if (root := platformdirs.user_cache_path("htp", appauthor=False)).is_absolute():
            return root
    return Path(os.devnull)  # With no home there is no cache, and temporary folders serve.
