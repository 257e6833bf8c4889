"""Puts packages on disk, whole or not at all."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from htp.diagnostics import Error
from htp.manifest import MANIFEST, decode, sha256

STAGING_PREFIX = ".htp-staging-"


def staging_name(parent: Path) -> Path:
    return parent / f"{STAGING_PREFIX}{os.urandom(8).hex()}"


def create_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make `folder` appear with all of `files` at once. It is an OSError if it already holds anything."""
    with _staged(folder.parent, files) as staging:
        staging.rename(folder)


def write_package(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write to a folder that the user chose, touching nothing in it but an earlier package's own files."""
    try:
        if folder.is_dir():
            _update(folder, files)
        elif os.path.lexists(folder):
            raise _occupied(folder, "exists and is not a folder")
        else:
            create_folder(folder, files)
    except OSError as cause:
        message = f"cannot write the package to {folder}: {cause.strerror or cause}"
        raise Error("output.unwritable", message, hint="choose another folder, or make room in this one") from None


@contextmanager
def _staged(parent: Path, files: Mapping[str, bytes]) -> Iterator[Path]:
    staging = staging_name(parent)
    try:
        for path, data in files.items():
            (staging / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).write_bytes(data)
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _update(folder: Path, files: Mapping[str, bytes]) -> None:
    """The folder stays, as it may be a mount or hold the user's files. All that can fail comes before any change."""
    earlier = _earlier_artifacts(folder)
    for path in {*files, *earlier}:
        for parent in Path(path).parents[:-1]:
            if (folder / parent).is_symlink() or (folder / parent).is_file():
                raise _occupied(folder / parent, "is not a plain folder")
    for path, data in files.items():
        file = folder / path
        is_ours = file.is_file() and (path == MANIFEST or path in earlier or file.read_bytes() == data)
        if os.path.lexists(file) and not is_ours:
            raise _occupied(file, "is in the way, and HTP did not write it")

    with _staged(folder, files) as staging:
        for path in sorted(files, key=lambda path: path == MANIFEST):  # The manifest last: it vouches for the rest.
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (staging / path).replace(folder / path)
    for path in earlier.keys() - files.keys():
        with suppress(OSError):
            if sha256((folder / path).read_bytes()) == earlier[path]:
                (folder / path).unlink()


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
