"""Errors that point at the user's own source."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class Location:
    """A span of one source line. Columns are 0-based character offsets into `text`, the whole line."""

    file: str
    line: int
    column: int = 0
    end_column: int = 0
    text: str = ""
    caller: Location | None = None
    """The call that inlined this code."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Location:
        caller = data.get("caller")
        return cls(**{**data, "caller": cls.from_json(caller) if caller else None})


Note = str | tuple[str, Location | None]


class Error(Exception):
    """Every refusal: a stable code, what is wrong, where, and a way out.

    A note is a sentence, or a sentence and a second place to show.
    """

    def __init__(
        self, code: str, message: str, *, where: Location | None = None, hint: str = "", notes: Iterable[Note] = ()
    ) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.where = where
        self.hint = hint
        self.notes = tuple(notes)
        self._members: tuple[Error, ...] = ()

    @property
    def errors(self) -> tuple[Error, ...]:
        """The members of a group, or this error alone."""
        return self._members or (self,)

    @staticmethod
    def group(errors: Iterable[Error]) -> Error:
        """One error that shows them all, without repeats, and has the first one's code."""
        members = tuple({str(member): member for error in errors for member in error.errors}.values())
        if not members:
            raise ValueError("a group needs at least one error")
        first = members[0]
        if len(members) == 1:
            return first
        group = Error(first.code, first.message, where=first.where, hint=first.hint, notes=first.notes)
        group._members = members
        return group

    def to_json(self) -> dict[str, Any]:
        """The error's fields; a group also lists its members under "errors"."""
        data = {
            "code": self.code,
            "message": self.message,
            "where": self.where and self.where.to_json(),
            "hint": self.hint,
            "notes": [{"message": text, "where": where and where.to_json()} for text, where in _placed(self.notes)],
        }
        return {**data, "errors": [member.to_json() for member in self._members]} if self._members else data

    def __str__(self) -> str:
        if self._members:
            return "\n\n".join([*map(str, self._members), f"{len(self._members)} errors"])
        return _render(self)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The hint "did you mean `x`?" for the closest choice, or "" if none is close."""
    import difflib

    by_folded = {choice.lower(): choice for choice in sorted(choices) if choice != word}
    close = difflib.get_close_matches(word.lower(), by_folded, n=1)
    return f"did you mean `{by_folded[close[0]]}`?" if close else ""


def choices_hint(word: str, choices: Iterable[str], plural: str) -> str:
    """A hint for an unknown name: the closest choice, then all of them."""
    known = sorted(choices)
    listing = f"known {plural}: {', '.join(known)}" if known else f"there are no {plural}"
    return f"{did_you_mean(word, known)} {listing}".strip()


def describe(exception: BaseException) -> str:
    return exception.message if isinstance(exception, Error) else f"{type(exception).__name__}: {exception}"


def _placed(notes: Iterable[Note]) -> list[tuple[str, Location | None]]:
    return [(note, None) if isinstance(note, str) else note for note in notes]


def _render(error: Error) -> str:
    sections = [(f"error[{error.code}]: {error.message}", error.where)]
    caller = error.where and error.where.caller
    while caller:
        sections.append(("note: inlined from this call", caller))
        caller = caller.caller
    notes = _placed(error.notes)
    sections += [(f"note: {text}", where) for text, where in notes if where]
    margin = " " * max(len(str(where.line)) if where else 1 for _, where in sections)

    lines = []
    for heading, where in sections:
        lines += [heading, *(_excerpt(where, margin) if where else [])]
    footers = [("note", text) for text, where in notes if not where] + [("help", error.hint)]
    for label, text in footers:
        if text:
            lines.append(f"{margin} = {label}: " + text.replace("\n", f"\n{margin}{' ' * 9}"))
    return "\n".join(lines)


def _excerpt(where: Location, margin: str) -> list[str]:
    text = where.text.rstrip()
    if not text:
        return [f"{margin}--> {where}"]
    start = where.column or len(text) - len(text.lstrip())
    end = where.end_column if where.end_column > start else len(text)
    indent = _width(text[:start])
    underline = " " * indent + "^" * max(1, _width(text[:end]) - indent)
    return [
        f"{margin}--> {where}:{start + 1}",
        f"{margin} |",
        f"{where.line:>{len(margin)}} | {text.expandtabs(4)}",
        f"{margin} | {underline}",
    ]


def _width(text: str) -> int:
    """Terminal cells, so that the underline stays put after tabs and wide characters."""
    from unicodedata import combining, east_asian_width

    return sum(0 if combining(c) else 2 if east_asian_width(c) in "WF" else 1 for c in text.expandtabs(4))
