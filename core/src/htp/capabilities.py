"""What something offers, and what a program asks for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from htp.diagnostics import Error, Location


@dataclass(frozen=True, order=True)
class Capability:
    """A name and a version, written "name" or "name@2". A version serves needs for itself and for earlier ones."""

    name: str
    version: int = 1

    @classmethod
    def parse(cls, written: Capability | str) -> Capability:
        if isinstance(written, Capability):
            return written
        name, at, version = str(written).partition("@")
        if not isinstance(written, str) or name.split() != [name] or (at and not version.isdecimal()):
            raise Error("capability.malformed", f"{written!r} is not a capability", hint='write "name" or "name@2"')
        return cls(name, int(version or 1))

    def is_in(self, offered: Iterable[Capability]) -> bool:
        return any(other.name == self.name and other.version >= self.version for other in offered)

    def __str__(self) -> str:
        return self.name if self.version == 1 else f"{self.name}@{self.version}"


Capabilities = Iterable[Capability | str]


def parse_all(written: Capabilities) -> tuple[Capability, ...]:
    # A lone string is nearly always a one-element tuple that lost its comma.
    items = [written] if isinstance(written, str | Capability) else written
    return tuple(sorted({Capability.parse(item) for item in items}))


@dataclass(frozen=True)
class Need:
    """A capability that must hold when the program is emitted, who asked for it, and their advice if it is missing."""

    capability: Capability | str
    asker: str = "the program"
    hint: str = ""
    where: Location | None = None
