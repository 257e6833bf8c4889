"""What a package holds: its files, snapshots, parts and decisions."""

from __future__ import annotations

from typing import Any

import htp
from htp.manifest import DECISIONS, DECISIONS_FORMAT, FIRST_SNAPSHOT, MANIFEST, read_versioned
from htp_tile.calling.damage import interpreting

CAPTURE = "capture"


def paths_of(package: htp.Package) -> list[str]:
    """Those of its parts too."""
    return [each["path"] for each in package.manifest["artifacts"]]


def files_of(package: htp.Package) -> dict[str, bytes]:
    return {path: package.read(path) for path in (MANIFEST, *paths_of(package))}


def snapshots_of(package: htp.Package) -> list[tuple[str, str]]:
    """In order: the pass that wrote each, and its path."""
    later = [(each["name"], each["snapshot"]) for each in package.manifest["passes"] if each["snapshot"]]
    return [(CAPTURE, FIRST_SNAPSHOT), *later]


def part_names(package: htp.Package) -> list[str]:
    """Of the packages that this one launches itself, with numbers in order."""
    found = [path[len("codegen/") : -len(MANIFEST) - 1] for path in paths_of(package) if path.endswith(f"/{MANIFEST}")]
    own = [name for name in found if not any(name.startswith(f"{other}/") for other in found)]
    return sorted(own, key=lambda name: (len(name.partition("_")[0]), name))


def decisions_of(package: htp.Package, topic: str | None = None) -> list[dict[str, Any]]:
    """What its passes noted. A package may have no such record."""
    if DECISIONS not in paths_of(package):
        return []
    with interpreting(package.path / DECISIONS):
        written = read_versioned(package, DECISIONS, DECISIONS_FORMAT)
        for each in written["decisions"]:
            texts = (each["topic"], each["choice"], each["why"], each["where"] or "", each.get("part", ""))
            if not all(isinstance(text, str) for text in texts):
                raise ValueError("a decision's topic, choice, reason or place is not text")
        return [each for each in written["decisions"] if topic in (None, each["topic"])]
