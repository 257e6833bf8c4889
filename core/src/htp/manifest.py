"""Writes and checks manifest.json. The shipped JSON Schema is the one definition of its shape."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from htp.diagnostics import Error
from htp.version import PACKAGE_FORMAT

if TYPE_CHECKING:
    from htp.package import Package

MANIFEST = "manifest.json"
FIRST_SNAPSHOT = "ir/00-capture.py"
DECISIONS, DECISIONS_FORMAT = "ir/decisions.json", 1
_JSON_TYPES = {dict: "object", list: "array", str: "string", int: "integer", type(None): "null"}


@cache
def schema() -> dict[str, Any]:
    return json.loads(Path(__file__).with_name("manifest.schema.json").read_bytes())


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def is_artifact(path: str, data: object) -> bool:
    rule = schema()["properties"]["artifacts"]["items"]["properties"]["path"]
    return isinstance(data, bytes) and not any(_faults(path, rule, "path"))


def encode(fields: Mapping[str, Any], files: Mapping[str, bytes]) -> bytes:
    """The manifest of `files`. The same arguments give the same bytes."""
    snapshots = {FIRST_SNAPSHOT, *(step["snapshot"] for step in fields["passes"])}
    artifacts = [
        {"path": path, "kind": "snapshot" if path in snapshots else _extension(path), "sha256": sha256(files[path])}
        for path in sorted(files)
    ]
    hashes = {"entrypoints_sha256": _entrypoints_hash(fields), "artifacts": artifacts}
    text = json.dumps({"format": PACKAGE_FORMAT, **fields, **hashes}, indent=2) + "\n"
    if fault := next(_faults(json.loads(text), schema(), "manifest"), None):
        raise ValueError(fault)
    return text.encode()


def decode(data: bytes, path: Path) -> dict[str, Any]:
    try:
        manifest = json.loads(data)
    except (ValueError, RecursionError) as cause:
        raise damaged(path, f"it is not valid JSON ({cause})") from None
    _refuse_newer(manifest.get("format") if isinstance(manifest, dict) else None, PACKAGE_FORMAT, path)
    if fault := next(_faults(manifest, schema(), "manifest"), None):
        raise damaged(path, fault)
    if manifest.get("entrypoints_sha256") not in (None, _entrypoints_hash(manifest)):
        raise damaged(path, "`entrypoints` does not match its hash")
    return manifest


def read_versioned(package: "Package", path: str, latest: int, key: str = "format") -> dict[str, Any]:
    """A JSON artifact that has a version of its own under `key`, from 1 to `latest`."""
    try:
        content: dict[str, Any] = json.loads(package.read(path))
        version = content[key]
    except (ValueError, LookupError, TypeError, RecursionError) as cause:
        raise damaged(package.path / path, f"{type(cause).__name__}: {cause}") from None
    _refuse_newer(version, latest, package.path / path)
    if type(version) is not int or version < 1:
        raise damaged(package.path / path, f"`{key}` cannot be {version!r}")
    return content


def _refuse_newer(version: object, latest: int, path: Path) -> None:
    if isinstance(version, int) and version > latest:
        message = f"{path} has format {version}, which is newer than the {latest} that this HTP reads"
        raise Error("package.too-new", message, hint="upgrade HTP, or compile the program again with this one")


def damaged(path: Path, why: str) -> Error:
    return Error("package.damaged", f"{path} is damaged: {why}", hint="copy the package again, or compile it again")


def _entrypoints_hash(manifest: Mapping[str, Any]) -> str:
    """Native code trusts the signature, so one wrong digit there would have it write outside an array."""
    return sha256(json.dumps(json.loads(json.dumps(manifest["entrypoints"])), sort_keys=True).encode())


def _extension(path: str) -> str:
    return PurePosixPath(path).suffix.lstrip(".") or "data"


def _faults(value: Any, rule: Mapping[str, Any], at: str) -> Iterator[str]:
    """The few keywords that our schema uses. Importing jsonschema would cost more than a whole warm start."""
    allowed = rule["type"] if isinstance(rule["type"], list) else [rule["type"]]
    if _JSON_TYPES.get(type(value)) not in allowed:
        yield f"{at} must be of type {' or '.join(allowed)}"
    elif value != rule.get("const", value) or ("pattern" in rule and not re.fullmatch(rule["pattern"], value)):
        yield f"{at} cannot be {value!r}"
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _faults(item, rule["items"], f"{at}[{index}]")
    elif isinstance(value, dict):
        yield from (f"{at} has no `{key}`" for key in rule.get("required", ()) if key not in value)
        for key, item in value.items():
            if key in rule.get("properties", ()):
                yield from _faults(item, rule["properties"][key], f"{at}.{key}")
            elif not rule.get("additionalProperties", True):
                yield f"{at} cannot have `{key}`"
