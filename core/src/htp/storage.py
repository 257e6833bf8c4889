"""Puts files on disk, whole or not at all, and clears up after a process that was killed while it did so."""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from htp.diagnostics import Error
from htp.manifest import MANIFEST, decode, sha256

STAGING_PREFIX = ".htp-staging-"
PENDING = ".htp-update"
_HOST = sha256(os.fsencode(os.uname().nodename if hasattr(os, "uname") else ""))[:8]
_ABANDONED_AFTER_SECONDS, _PATIENCE_SECONDS = 3600, 5


@contextmanager
def locked(path: Path, patience: float, shared: bool = False) -> Iterator[bool]:
    """Whether it got the lock of a file or folder in time. The lock ends with its process."""
    with ExitStack() as stack:
        is_held, deadline = False, time.monotonic() + patience
        with suppress(OSError, ImportError):
            import fcntl

            stack.callback(os.close, file := os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR))
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                    stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A forked child may have it open too.
                    is_held = True
                if is_held or time.monotonic() >= deadline:
                    break
                time.sleep(0.01)
        yield is_held


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def sweep(folder: Path) -> None:
    """Remove what killed writers staged. A live one holds the folder's lock, which another host may not see."""
    with suppress(OSError):
        if found := list(folder.glob(f"{STAGING_PREFIX}*")):
            with locked(folder, 0) as is_alone:
                for path in found:
                    is_dead = is_alone and path.name.startswith(STAGING_PREFIX + _HOST)
                    if is_dead or time.time() - path.lstat().st_mtime > _ABANDONED_AFTER_SECONDS:
                        remove(path)


@contextmanager
def staging(folder: Path, shared: bool = True) -> Iterator[Path]:
    """A free name in a folder. What still has that name at the end is removed."""
    sweep(folder)
    path = folder / f"{STAGING_PREFIX}{_HOST}{os.urandom(8).hex()}"
    with locked(folder, _PATIENCE_SECONDS, shared):
        try:
            yield path
        finally:
            remove(path)


def create_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make `folder` appear with all of `files` at once. It is an OSError if it already holds anything."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with staging(folder.parent) as staged:
        _fill(staged, files)
        staged.rename(folder)


def update_folder(folder: Path, files: Mapping[str, bytes], record: str, outdated: Callable[[], Iterable[str]]) -> None:
    """Put `files` in a folder, which stays, as it may be a mount or hold the user's files.

    `record` vouches for the rest, so it moves in last. `outdated` raises if something is in the way, or else names the
    files to remove. The next update finishes one that was cut short.
    """
    if not os.path.lexists(folder):
        try:
            return create_folder(folder, files)
        except OSError:
            if not folder.is_dir():  # Another process may have got there first.
                raise
    with staging(folder, shared=False) as staged:
        _move_in(folder, record)
        doomed = list(outdated())
        _fill(staged, files)
        for path in doomed:
            (folder / path).unlink(missing_ok=True)
            with suppress(OSError):
                (folder / path).parent.rmdir()
        staged.rename(folder / PENDING)
        _move_in(folder, record)


def _fill(folder: Path, files: Mapping[str, bytes]) -> None:
    folder.mkdir()
    for path, data in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(data)


def _move_in(folder: Path, record: str) -> None:
    if (pending := folder / PENDING).is_dir() and not pending.is_symlink():
        paths = [file.relative_to(pending) for file in pending.rglob("*") if file.is_file()]
        for path in sorted(paths, key=lambda path: path == Path(record)):
            _require_plain_parents(folder, path)
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (pending / path).replace(folder / path)
        shutil.rmtree(pending)


def write_package(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write to a folder that the user chose, touching nothing in it but an earlier package's own files."""
    try:
        if os.path.lexists(folder) and not folder.is_dir():
            raise _occupied(folder, "exists and is not a folder")
        update_folder(folder, files, MANIFEST, lambda: _outdated(folder, files))
    except OSError as cause:
        message = f"cannot write the package to {folder}: {cause.strerror or cause}"
        raise Error("output.unwritable", message, hint="choose another folder, or make room in this one") from None


def _outdated(folder: Path, files: Mapping[str, bytes]) -> Iterator[str]:
    earlier = _earlier_artifacts(folder)
    for path in {*files, *earlier}:
        _require_plain_parents(folder, Path(path))
    for path, data in files.items():
        file = folder / path
        is_ours = file.is_file() and (path == MANIFEST or path in earlier or file.read_bytes() == data)
        if os.path.lexists(file) and not is_ours:
            raise _occupied(file, "is in the way, and HTP did not write it")
    for path in earlier.keys() - files.keys():
        with suppress(OSError):
            if sha256((folder / path).read_bytes()) == earlier[path]:
                yield path


def _require_plain_parents(folder: Path, path: Path) -> None:
    for parent in path.parents[:-1]:
        if (folder / parent).is_symlink() or (folder / parent).is_file():
            raise _occupied(folder / parent, "is not a plain folder")


def _earlier_artifacts(folder: Path) -> dict[str, str]:
    path = folder / MANIFEST
    if not path.is_file():
        return {}
    try:
        return {artifact["path"]: artifact["sha256"] for artifact in decode(path.read_bytes(), path)["artifacts"]}
    except Error:
        raise _occupied(path, "is not a manifest that this HTP can read") from None


def _occupied(path: Path, why: str) -> Error:
    return Error("output.occupied", f"{path} {why}", hint="choose another folder, or move that out of the way")
