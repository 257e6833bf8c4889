"""Cheap digests for cache keys."""

import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Iterable, Iterator


def digest(value: object) -> str:
    """32 hex digits that stand for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def fingerprint(modules: Iterable[str]) -> str:
    """Changes when any file of these modules' top-level packages does. It reads sizes and times, not contents."""
    paths = sorted({path for module in modules for path in _locations(module)})
    return digest([stamp for path in paths for stamp in _stamps(path)])


def _locations(module: str) -> list[str]:
    top = module.partition(".")[0]
    try:
        spec = importlib.util.find_spec(top)
    except (ImportError, ValueError):  # `__main__` has no spec.
        spec = None
    if spec and spec.origin and spec.submodule_search_locations:
        return list(spec.submodule_search_locations)
    if file := getattr(sys.modules.get(module), "__file__", None) or (spec and spec.origin):
        return [file]
    return list(spec.submodule_search_locations or ()) if spec else []


def _stamps(path: str) -> Iterator[tuple[str, int, int]]:
    try:
        if os.path.isdir(path):
            for name in sorted(os.listdir(path)):
                if name != "__pycache__" and not name.startswith("."):
                    yield from _stamps(path + os.sep + name)
        else:
            status = os.stat(path)
            yield path, status.st_size, status.st_mtime_ns
    except OSError:
        return
