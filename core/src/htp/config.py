"""Settings from htp.toml and the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from htp.diagnostics import Error, Location, choices_hint

# table -> key -> (field of Config, accepted type, how to say that type)
_NAMES = (list, "a list of strings")
_KEYS: dict[str, dict[str, tuple[str, Any, str]]] = {
    "compile": {
        "target": ("target", str, "a string"),
        "pipeline": ("pipeline", str, "a string"),
        "passes": ("passes", *_NAMES),
        "needs": ("needs", *_NAMES),
    },
    "cache": {"dir": ("cache_dir", str, "a string"), "size": ("cache_size", str | int, 'a size such as "500MB"')},
    "plugins": {"disable": ("disabled_plugins", *_NAMES), "observers": ("observers", *_NAMES)},
}
_UNITS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


@dataclass(frozen=True)
class Config:
    """The settings in force. `options` holds the `[options.PLUGIN]` tables, which belong to the plugins."""

    target: str | None = None
    pipeline: str | None = None
    passes: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    cache_dir: Path | None = None
    cache_size: int = 10**9
    disabled_plugins: tuple[str, ...] = ()
    observers: tuple[str, ...] = ()
    options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @classmethod
    def find(cls) -> Config:
        """Read $HTP_CONFIG, or the nearest htp.toml from the working folder up; the environment overrides it."""
        path = os.environ.get("HTP_CONFIG") or _nearest_file()
        config = cls.read(path) if path else cls()
        if target := os.environ.get("HTP_TARGET"):
            config = replace(config, target=target)
        if folder := os.environ.get("HTP_CACHE_DIR"):
            config = replace(config, cache_dir=_expanded(folder, None).absolute())
        if size := os.environ.get("HTP_CACHE_SIZE"):
            config = replace(config, cache_size=parse_size(size, "HTP_CACHE_SIZE", None))
        return config

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Config:
        file = TomlFile(path)
        values: dict[str, Any] = {}
        for table, entries in file.data.items():
            if table not in (*_KEYS, "options"):
                homes = [f"`{table}` belongs under [{name}]" for name, keys in _KEYS.items() if table in keys]
                hint = homes[0] if homes else choices_hint(table, (*_KEYS, "options"), "tables")
                raise Error("config.unknown-key", f"unknown table `{table}`", where=file.locate(table), hint=hint)
            if not isinstance(entries, dict):
                raise Error("config.bad-value", f"`{table}` must be a table", where=file.locate(table))
            if table == "options":
                values["options"] = _read_options(file, entries)
            else:
                values.update(_read_setting(file, table, key, value) for key, value in entries.items())
        return cls(**values)


class TomlFile:
    """A TOML file as people save it (a byte-order mark and CRLF are fine), able to point at its keys."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        import tomli

        self.path = Path(path)
        try:
            text = self.path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as cause:
            hint = "it must be a readable UTF-8 file"
            raise Error("config.unreadable", f"cannot read {path}: {cause}", hint=hint) from None
        self._lines = text.split("\n")
        try:
            self.data: dict[str, Any] = tomli.loads(text)
        except tomli.TOMLDecodeError as cause:
            where = Location(str(path), cause.lineno, cause.colno - 1, cause.colno, self._lines[cause.lineno - 1])
            raise Error("config.syntax", f"{self.path.name} is not valid TOML: {cause.msg}", where=where) from None
        except (ValueError, RecursionError):
            message = f"{path} has a number that is too long, or values that are nested too deeply"
            raise Error("config.syntax", message, hint="shorten that value") from None

    def locate(self, key: str) -> Location:
        pattern = re.compile(rf"""[^#=]*?(?<![\w-])({re.escape(key)})["']?\s*[=.\]]""")
        for number, line in enumerate(self._lines, 1):
            if found := pattern.match(line):
                return Location(str(self.path), number, *found.span(1), line)
        return Location(str(self.path), 1)


def _nearest_file() -> Path | None:
    try:
        here = Path.cwd()
    except OSError:
        return None
    return next((folder / "htp.toml" for folder in (here, *here.parents) if os.path.isfile(folder / "htp.toml")), None)


def _read_options(file: TomlFile, tables: dict[str, Any]) -> dict[str, Any]:
    for plugin, table in tables.items():
        if not isinstance(table, dict):
            message = f"`options.{plugin}` must be a table, named after a plugin"
            raise Error("config.bad-value", message, where=file.locate(plugin))
    return tables


def _read_setting(file: TomlFile, table: str, key: str, value: Any) -> tuple[str, Any]:
    where = file.locate(key)
    if key not in _KEYS[table]:
        hint = choices_hint(key, _KEYS[table], "keys")
        raise Error("config.unknown-key", f"unknown key `{key}` in [{table}]", where=where, hint=hint)
    name, expected, in_words = _KEYS[table][key]
    if not isinstance(value, expected) or (expected is list and not all(isinstance(item, str) for item in value)):
        raise Error("config.bad-value", f"`{key}` must be {in_words}, not {value!r}", where=where)
    if name == "cache_size":
        return name, parse_size(str(value), "`size`", where)
    if name == "cache_dir":
        return name, file.path.absolute().parent / _expanded(value, where)
    return name, tuple(value) if expected is list else value


def _expanded(folder: str, where: Location | None) -> Path:
    if "\0" in folder:
        raise Error("config.bad-value", "the cache's folder has a NUL character", where=where, hint="remove it")
    try:
        return Path(folder).expanduser()
    except RuntimeError:
        message = f"the cache's folder is {folder}, and that home folder is unknown"
        raise Error("config.bad-value", message, where=where, hint="write the path in full") from None


def parse_size(text: str, what: str, where: Location | None) -> int:
    found = re.fullmatch(r"\s*(\d{1,20}(?:\.\d+)?)\s*(?:([kmgt])(i?))?b?\s*", text.lower())
    if not found:
        hint = 'write a number of bytes, or a size such as "500MB" or "2GiB"'
        raise Error("config.bad-value", f"{what} must be a size, not {text!r}", where=where, hint=hint)
    number, unit, binary = found.groups("")
    return int(float(number) * (1024 if binary else 1000) ** _UNITS[unit])
