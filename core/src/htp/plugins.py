"""The registry: finds plugins, keeps their faults apart, and imports an extension only when it is asked for."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, reduce
from typing import Any, TypeVar

from htp.capabilities import Capability, parse_all
from htp.config import Config
from htp.diagnostics import Error, choices_hint, describe
from htp.extensions import Extension, check_type, extensions_of
from htp.fingerprint import fingerprint
from htp.version import API_VERSION, __version__

T = TypeVar("T")

CORE = "core"
API = Capability("htp.api", API_VERSION)
_BUILT_IN = (
    Extension("command", "cache", "htp.cli.cache:command", summary="Show or clear the compile cache."),
    Extension("command", "compile", "htp.cli.compile:command", summary="Compile a program into a package."),
    Extension("command", "plugins", "htp.cli.plugins:command", summary="Show the installed plugins."),
)


@dataclass
class Plugin:
    """One entry point: what it offers, and what is wrong with it."""

    name: str
    module: str
    distribution: Any = None
    extensions: list[Extension] = field(default_factory=list)
    problems: list[Error] = field(default_factory=list)

    @property
    def version(self) -> str:
        return self.distribution.version if self.distribution else __version__ if self.name == CORE else "unknown"


class Registry:
    """The installed plugins, plus `extra` ones (modules or objects, by name), minus the `disabled` names."""

    def __init__(
        self, extra: Mapping[str, object] | None = None, *, installed: bool = True, disabled: Iterable[str] = ()
    ) -> None:
        self._extra = dict(extra or {})
        self._installed = installed
        self._disabled = set(disabled)
        self._refused: dict[tuple[str, str], Error] = {}
        self._instances: dict[tuple[str, str], Any] = {}

    @property
    def plugins(self) -> list[Plugin]:
        return self._scan[0]

    @property
    def problems(self) -> list[Error]:
        return [problem for plugin in self.plugins for problem in plugin.problems]

    def extensions(self, kind: str | None = None) -> list[Extension]:
        """The usable descriptors of one kind, or of all, ordered by name."""
        return [extension for extension in self._scan[1].values() if kind in (None, extension.kind)]

    def extension(self, kind: str, name: str) -> Extension:
        if found := self._scan[1].get((kind, name)):
            return found
        if refusal := self._refused.get((kind, name)):
            raise Error(refusal.code, refusal.message, hint=refusal.hint)
        hint = choices_hint(name, (extension.name for extension in self.extensions(kind)), f"{kind} names")
        raise Error("plugin.unknown-extension", f"no plugin offers the {kind} `{name}`", hint=hint, notes=self.notes())

    def offers(self, kind: str, name: str) -> bool:
        """Whether some plugin declares this extension, usable or not."""
        return (kind, name) in self._scan[1] or (kind, name) in self._refused

    def load(self, kind: str, name: str) -> Any:
        """Import an extension and return the object that its descriptor names."""
        extension = self.extension(kind, name)
        if not isinstance(extension.target, str):
            return extension.target
        module, _, attribute = extension.target.partition(":")
        try:
            return reduce(getattr, attribute.split(".") if attribute else [], importlib.import_module(module))
        except Error:
            raise
        except Exception as cause:
            raise _broken(extension.plugin, cause, f"its {kind} `{name}` does not load") from cause

    def instance(self, kind: str, name: str, base: type[T]) -> T:
        """The extension as a `base`. A class is instantiated, once."""
        if (kind, name) not in self._instances:
            value = self.load(kind, name)
            try:
                value = value() if isinstance(value, type) and issubclass(value, base) else value
                if not isinstance(value, base):
                    check_type(value, base, "wrong type")
            except Error:
                raise
            except Exception as cause:
                raise _broken(self.extension(kind, name).plugin, cause, f"its {kind} `{name}` is unusable") from cause
            self._instances.setdefault((kind, name), value)
        return self._instances[kind, name]

    def notes(self) -> list[str]:
        """The plugins' problems, to add to an error about something missing: they may be its cause."""
        return list(dict.fromkeys(problem.message for problem in self.problems))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """A digest of each plugin's code. Any plugin can add a handler or a rewrite, so all of them count."""
        return {
            plugin.name: fingerprint({plugin.module, *(extension.module for extension in plugin.extensions)})
            for plugin in self.plugins
        }

    @cached_property
    def _scan(self) -> tuple[list[Plugin], dict[tuple[str, str], Extension]]:
        plugins = [Plugin(CORE, "htp", extensions=[replace(extension, plugin=CORE) for extension in _BUILT_IN])]
        if self._installed:
            import importlib_metadata

            # The bundle and the parts list the same entry points; installed together they still count once.
            points = {(point.name, point.value): point for point in importlib_metadata.entry_points(group="htp")}
            for (name, _), point in sorted(points.items()):
                if name not in self._disabled:
                    plugins.append(_read(Plugin(name, point.value.partition(":")[0], point.dist), point.load))
        for name, source in self._extra.items():
            if name not in self._disabled:
                module = getattr(source, "__module__", None) or getattr(source, "__name__", "builtins")
                plugins.append(_read(Plugin(name, module), lambda source=source: source))
        return plugins, self._index(plugins)

    def _index(self, plugins: list[Plugin]) -> dict[tuple[str, str], Extension]:
        owners: dict[tuple[str, str], list[tuple[Plugin, Extension]]] = {}
        for plugin in plugins:
            for extension in plugin.extensions:
                if plugin.problems:
                    self._refused[extension.kind, extension.name] = plugin.problems[0]
                else:
                    owners.setdefault((extension.kind, extension.name), []).append((plugin, extension))
        offered = {API, *(c for claims in owners.values() for _, e in claims for c in parse_all(e.provides))}

        usable = {}
        for key, claims in sorted(owners.items()):
            problem = _clash(claims) if len(claims) > 1 else _unmet(claims[0][1], offered)
            if not problem or claims[0][0] is plugins[0]:  # `htp plugins` must survive a clash to report it.
                usable[key] = claims[0][1]
            if problem:
                self._refused[key] = problem
                for plugin, _ in claims:
                    if plugin is not plugins[0] and problem not in plugin.problems:
                        plugin.problems.append(problem)
        return usable


@cache
def registry() -> Registry:
    """The registry of the installed plugins. It imports none until it is first asked."""
    return Registry(disabled=Config.find().disabled_plugins)


def _read(plugin: Plugin, load: Any) -> Plugin:
    try:
        plugin.extensions = [replace(extension, plugin=plugin.name) for extension in extensions_of(load())]
    except (Exception, SystemExit) as cause:
        plugin.problems.append(_broken(plugin.name, cause, "it does not load"))
    wanted = max([API, *(c for e in plugin.extensions for c in parse_all(e.requires) if c.name == API.name)])
    if wanted > API:
        message = f"plugin `{plugin.name}` needs version {wanted.version} of HTP's API, and this core has {API.version}"
        plugin.problems.append(Error("plugin.too-new", message, hint="upgrade HTP, or use an older plugin"))
    return plugin


def _broken(plugin: str, cause: BaseException, what: str) -> Error:
    hint = f'reinstall or uninstall it, or put `disable = ["{plugin}"]` under [plugins] in htp.toml'
    return Error("plugin.broken", f"plugin `{plugin}` is broken: {what} ({describe(cause)})", hint=hint)


def _clash(claims: list[tuple[Plugin, Extension]]) -> Error:
    extension = claims[0][1]
    names = " and ".join(f"`{plugin.name}`" for plugin, _ in claims)
    hint = "uninstall one, or list it in `disable` under [plugins] in htp.toml"
    return Error("plugin.clash", f"plugins {names} each offer the {extension.kind} `{extension.name}`", hint=hint)


def _unmet(extension: Extension, offered: set[Capability]) -> Error | None:
    missing = [f"`{capability}`" for capability in parse_all(extension.requires) if not capability.is_in(offered)]
    if not missing or extension.kind in ("pass", "pipeline"):  # Theirs depend on the program: the solver checks them.
        return None
    who = f"the {extension.kind} `{extension.name}` of plugin `{extension.plugin}`"
    hint = extension.hint or "install a plugin that provides it"
    return Error("plugin.unmet", f"{who} requires {', '.join(missing)}, which no plugin provides", hint=hint)
