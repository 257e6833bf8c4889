"""The one hook that plugins implement, and the descriptors that it returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pluggy

from htp.capabilities import Capabilities, parse_all

hookimpl = pluggy.HookimplMarker("htp")
_hookspec = pluggy.HookspecMarker("htp")


@dataclass(frozen=True)
class Extension:
    """Describes one thing that a plugin offers, without importing it.

    `target` is "module:attribute", or the object itself where importing it costs nothing. `hint` says what to
    install when something in `requires` is missing. The registry fills in `plugin`.
    """

    kind: str
    name: str
    target: Any
    version: str | int = 1
    requires: Capabilities = ()
    provides: Capabilities = ()
    summary: str = ""
    hint: str = ""
    plugin: str = ""

    def __post_init__(self) -> None:
        if not all(isinstance(word, str) and word for word in (self.kind, self.name)):
            raise TypeError(f"an extension's kind and name are strings, not {self.kind!r} and {self.name!r}")
        object.__setattr__(self, "requires", parse_all(self.requires))
        object.__setattr__(self, "provides", parse_all(self.provides))

    @property
    def module(self) -> str:
        """The name of the module that holds the target."""
        if isinstance(self.target, str):
            return self.target.partition(":")[0]
        return getattr(self.target, "__module__", type(self.target).__module__)

    def to_json(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "name": self.name,
            "version": str(self.version),
            "requires": [str(capability) for capability in self.requires],
            "provides": [str(capability) for capability in self.provides],
            "summary": self.summary,
        }


class _Hooks:
    @_hookspec
    def htp_extensions(self) -> Any:
        """Return a list of `Extension`s."""


def extensions_of(plugin: object) -> list[Extension]:
    """Ask one plugin for its descriptors. It gets a manager of its own, so that its faults stay its own."""
    manager = pluggy.PluginManager("htp")
    manager.add_hookspecs(_Hooks)
    manager.register(plugin, name="plugin")
    manager.check_pending()
    answers = manager.hook.htp_extensions()
    if not answers:
        raise TypeError("it has no `@htp.hookimpl def htp_extensions()` that returns a list")
    extensions = list(answers[0])
    if not all(isinstance(extension, Extension) for extension in extensions):
        check_type(extensions, list[Extension], "the result of htp_extensions()")
    return extensions


def check_type(value: object, expected: Any, what: str) -> None:
    """Raise a TypeError unless `value` is an `expected`. Importing typeguard is slow: keep this off the JIT path."""
    import typeguard

    try:
        typeguard.check_type(value, expected, collection_check_strategy=typeguard.CollectionCheckStrategy.ALL_ITEMS)
    except typeguard.TypeCheckError as error:
        raise TypeError(f"{what}: {error}") from None
