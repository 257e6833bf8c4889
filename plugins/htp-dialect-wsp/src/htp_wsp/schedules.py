"""Schedules as values, and as TOML files."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import htp
from htp.backends import resolve_target
from htp.config import TomlFile
from htp.diagnostics import choices_hint
from htp.plugins import Registry
from htp_tile.hosting.files import write_whole
from htp_wsp.directives import Directive

FORMAT = 1
_EVERYWHERE = ""
Locate = Callable[[str], htp.Location | None]


class Schedule:
    """Directives for every target, and sections of them for some. It is made of directives and other schedules."""

    _sections: dict[str, tuple[Directive, ...]]

    def __init__(self, *parts: Directive | Schedule) -> None:
        sections: dict[str, tuple[Directive, ...]] = {}
        for part in parts:
            if not isinstance(part, Directive | Schedule):
                hint = "call it, as in `wsp.megakernel()`" if isinstance(part, type) else "pass a list with `*`"
                if isinstance(part, str | os.PathLike):
                    hint = "read a file with `wsp.Schedule.load(path)`"
                raise htp.Error("wsp.bad-directive", f"{part!r} is not a directive or a schedule", hint=hint)
            for target, directives in part._sections.items() if isinstance(part, Schedule) else [("", (part,))]:
                sections[target] = sections.get(target, ()) + directives
        self._sections = dict(sorted(sections.items()))

    def for_target(self, target: htp.Target | str) -> tuple[Directive, ...]:
        """Those for every target, then the backend's, then the variant's."""
        name = target if isinstance(target, str) else target.name
        keys = dict.fromkeys([_EVERYWHERE, name.partition(":")[0], name])
        return tuple(each for key in keys for each in self._sections.get(key, ()))

    def check_targets(self) -> None:
        """A section may be for a backend that is not installed, unless its name looks like a slip."""
        installed = {each.name: each.summary for each in htp.registry().extensions("backend")}
        for target in filter(None, self._sections):
            backend = target.partition(":")[0]
            if backend in installed and backend != target:
                resolve_target(target, htp.registry())
            elif backend not in installed and (guess := _guess_at(backend, installed)):
                hint = f"{guess} {choices_hint('', installed, 'targets')}"
                raise htp.Error("target.unknown", f"the schedule has a section for an unknown `{target}`", hint=hint)

    def to_data(self) -> dict[str, Any]:
        """What its TOML file holds."""
        tables = {key: {"directive": list(map(_as_table, each))} for key, each in self._sections.items()}
        return {"format": FORMAT, **tables.pop(_EVERYWHERE, {}), **({"target": tables} if tables else {})}

    def to_toml(self) -> str:
        lines = [f"format = {FORMAT}"]
        for target, directives in self._sections.items():
            header = f"target.{_toml_key(target)}.directive" if target else "directive"
            for each in directives:
                lines += ["", f"[[{header}]]", *(f"{_toml_key(k)} = {_toml(v)}" for k, v in _as_table(each).items())]
        return "\n".join(lines) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as TOML."""
        text = self.to_toml().encode()
        try:
            write_whole(path, text)
        except OSError as cause:
            hint = "name a file in a folder that exists and can be written"
            raise htp.Error("wsp.cannot-save", f"cannot write {path}: {cause.strerror}", hint=hint) from None

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Schedule:
        """Read a TOML file."""
        file = TomlFile(path)
        schedule = cls.from_data(file.data, file.locate)
        schedule.check_targets()
        return schedule

    @classmethod
    def from_data(
        cls, data: Mapping[str, Any], locate: Locate = lambda key: None, registry: Registry | None = None
    ) -> Schedule:
        version = data.get("format")
        if type(version) is int and version > FORMAT:
            message = f"this schedule has format {version}, and this HTP reads format {FORMAT}"
            raise htp.Error("wsp.too-new", message, where=locate("format"), hint="upgrade HTP")
        _check_keys(data, ("format", "directive", "target"), "a schedule", locate)
        if version != FORMAT or type(version) is not int:
            raise _bad_file("a schedule says its format", "format", f"begin the file with `format = {FORMAT}`", locate)
        sections = data.get("target", {})
        if not isinstance(sections, dict) or not all(isinstance(each, dict) for each in sections.values()):
            raise _bad_file(
                "`target` holds a table for each target", "target", "write [[target.cpu.directive]]", locate
            )
        for name, section in sections.items():
            _check_keys(section, ("directive",), f"the section for `{name}`", locate)
        own = (on(name, *_read_directives(section, locate, registry)) for name, section in sections.items())
        return cls(*_read_directives(data, locate, registry), *own)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schedule) and self._sections == other._sections

    def __hash__(self) -> int:
        return hash(tuple(self._sections.items()))

    def __bool__(self) -> bool:
        return bool(self._sections)

    def __repr__(self) -> str:
        listed = {key: ", ".join(map(repr, each)) for key, each in self._sections.items()}
        return f"Schedule({', '.join(f'on({key!r}, {text})' if key else text for key, text in listed.items())})"


def on(target: str, /, *directives: Directive | Schedule) -> Schedule:
    """A schedule whose directives hold only on one backend, such as "cuda", or one variant, such as "cuda:sm_80"."""
    section = Schedule(*directives)
    if not isinstance(target, str) or not target or set(section._sections) - {_EVERYWHERE}:
        message = "`wsp.on` takes a target's name, and directives that name no other"
        raise htp.Error("wsp.bad-directive", message, hint='write `wsp.on("cuda", wsp.megakernel())`')
    section._sections = {target: section.for_target("")} if section else {}
    return section


def _guess_at(name: str, summaries: Mapping[str, str]) -> str:
    """A "did you mean" for a variant without its backend, a word that describes a backend, or a misspelling."""
    near = []
    for backend in summaries:
        try:
            variant = resolve_target(f"{backend}:{name}", htp.registry())[1].name
        except htp.Error as error:
            meant = re.findall(r"did you mean `(?:[^`:]+:)?([^`]+)`", error.hint or "")
            near += [f"did you mean `{backend}:{each}`?" for each in meant]
        else:
            if variant != backend:
                return f"did you mean `{variant}`?"
    word = re.compile(rf"\b{re.escape(name)}s?\b", re.IGNORECASE)
    described = [f"did you mean `{backend}`?" for backend, summary in summaries.items() if word.search(summary)]
    return next(filter(None, [*described, htp.did_you_mean(name, summaries), *near]), "")


def _as_table(directive: Directive) -> dict[str, Any]:
    fields = {each.name: getattr(directive, each.name) for each in dataclasses.fields(directive)}
    given = {name: list(value) if isinstance(value, tuple) else value for name, value in fields.items()}
    return {"kind": directive.kind, **{name: value for name, value in given.items() if value is not None}}


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml(key)


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")


def _bad_file(message: str, key: str, hint: str, locate: Locate) -> htp.Error:
    return htp.Error("wsp.bad-schedule", message, where=locate(key), hint=hint)


def _check_keys(table: Mapping[str, Any], known: tuple[str, ...], what: str, locate: Locate) -> None:
    for key in (key for key in table if key not in known):
        raise _bad_file(f"{what} has no key `{key}`", key, choices_hint(key, known, "keys"), locate)


def _read_directives(section: Mapping[str, Any], locate: Locate, registry: Registry | None) -> Iterator[Directive]:
    tables, registry = section.get("directive", []), registry or htp.registry()
    if not isinstance(tables, list) or not all(isinstance(each, dict) for each in tables):
        raise _bad_file("`directive` is an array of tables", "directive", "begin each with [[directive]]", locate)
    kinds = [each.name for each in registry.extensions("directive")]
    for table in tables:
        kind = table.get("kind")
        if kind is None:
            slip = next((key for key in table if htp.did_you_mean(key, ["kind"])), None)
            hint = "did you mean `kind`?" if slip else 'give each one a line such as `kind = "tile"`'
            raise _bad_file(
                f"a directive has no {f'key `{slip}`' if slip else '`kind`'}", slip or "directive", hint, locate
            )
        if kind not in kinds:
            raise _bad_file(
                f"there is no directive `{kind}`", str(kind), choices_hint(str(kind), kinds, "directives"), locate
            )
        made = registry.load("directive", kind)
        fields = {each.name: each for each in dataclasses.fields(made)}
        _check_keys(table, ("kind", *fields), f"the directive `{kind}`", locate)
        for name in (
            name for name, each in fields.items() if each.default is dataclasses.MISSING and name not in table
        ):
            raise _bad_file(f"the directive `{kind}` lacks `{name}`", kind, f"it takes {', '.join(fields)}", locate)
        given = {
            key: tuple(value) if isinstance(value, list) else value for key, value in table.items() if key != "kind"
        }
        try:
            yield made.from_fields(**given)
        except htp.Error as error:
            error.where = error.where or locate(next((key for key in given if f"`{key}`" in error.message), kind))
            raise
