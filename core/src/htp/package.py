"""A compiled program: open it, check it, run it."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from htp import observers, plugins
from htp.backends import Binding, Target
from htp.cache import Cache, size_of
from htp.config import Config
from htp.diagnostics import Error, choices_hint
from htp.forks import delaying_forks
from htp.manifest import MANIFEST, damaged, decode, sha256
from htp.observers import active as _active_observers
from htp.plugins import Registry

_bindings_in_use: dict[int, Binding] = {}


class Package:
    """Made by `htp.compile` and `htp.load`. Call it to run it.

    It keeps the checked bytes of its files, so it goes on working if the folder is moved or evicted from the cache.
    """

    def __init__(self, path: Path, files: Mapping[str, bytes], registry: Registry, config: Config) -> None:
        self.path = path
        self.manifest = decode(files[MANIFEST], path / MANIFEST)
        self.name: str = self.manifest["name"]
        self.digest = sha256(files[MANIFEST])
        """Identifies the package's whole content."""
        self.registry = registry
        self._files = files
        self._config = config
        self._observers = observers.configured(registry, config)
        self._lock = threading.RLock()
        self._built = False
        self._build_dir: Path | None = None
        self._functions: dict[bool, Callable[..., Any]] = {}
        self._run: Callable[..., Any] = self._first_run

    @cached_property
    def target(self) -> Target:
        return Target.from_json(self.manifest["target"])

    @cached_property
    def binding(self) -> Binding:
        name = self.target.binding
        if not self.registry.offers("binding", name):
            message = f"{self.path} is for target `{self.target.name}`, and no installed plugin runs that"
            hint = f"install the plugin that has the `{name}` binding"
            raise Error("package.no-binding", message, hint=hint, notes=self.registry.notes())
        binding = self.registry.instance("binding", name, Binding)
        return _bindings_in_use.setdefault(id(binding), binding)

    def read(self, path: str) -> bytes:
        """The checked content of an artifact."""
        if path not in self._files:
            hint = choices_hint(path, self._files, "files")
            raise Error("package.no-artifact", f"{self.path} has no artifact {path}", hint=hint)
        return self._files[path]

    def part(self, name: str) -> Package:
        """One of the packages that this one launches."""
        folder = f"codegen/{name}/"
        files = {path.removeprefix(folder): data for path, data in self._files.items() if path.startswith(folder)}
        return Package(
            self.path / folder, {**files, MANIFEST: self.read(folder + MANIFEST)}, self.registry, self._config
        )

    def build_dir(self) -> Path:
        """A writable folder for what the binding derives on this machine. Other processes may share it."""
        if not (self._build_dir and self._build_dir.is_dir()):
            self._build_dir = Cache(self._config).workspace(self.digest[:32])
        return self._build_dir

    @delaying_forks()
    def build(self) -> None:
        """Prepare the package for this machine. The first call does so anyway."""
        with self._lock:
            if not self._built:
                self.binding.build(self)
                self._built = True
                if self._build_dir:
                    with suppress(OSError):
                        Cache(self._config).account(size_of(self._build_dir), keep=self._build_dir)

    def function(self, simulate: bool = False) -> Callable[..., Any]:
        """The binding's own callable, loaded once. Observers do not see calls made through it."""
        if simulate not in self._functions:
            with delaying_forks(), self._lock:
                if simulate not in self._functions:
                    if not simulate:
                        self.build()
                    self._functions[simulate] = (self.binding.simulate if simulate else self.binding.load)(self)
        return self._functions[simulate]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if _active_observers or self._observers:
            return self._launch_observed(self.function(), args, kwargs)
        return self._run(*args, **kwargs) if kwargs else self._run(*args)

    def simulate(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the emitted artifacts in the backend's simulator."""
        return self._launch_observed(self.function(simulate=True), args, kwargs)

    def trace(self, sink: Callable[[dict[str, Any]], None]) -> AbstractContextManager[Any]:
        """Inside `with package.trace(events.append):` the binding reports what launches do, as Chrome trace events."""
        return self.binding.trace(self, sink)

    def _first_run(self, /, *args: Any, **kwargs: Any) -> Any:
        self._run = self.function()
        return self._run(*args, **kwargs)

    def _launch_observed(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        watching = [*self._observers, *_active_observers]
        for observer in watching:
            observer.before_launch(self, args, kwargs)
        result, failure = None, None
        try:
            result = function(*args, **kwargs)
            return result
        except BaseException as error:
            failure = error
            raise
        finally:
            for observer in reversed(watching):
                observer.after_launch(self, result, failure)

    def __repr__(self) -> str:
        return f"<Package {self.name} for {self.target.name} at {self.path}>"


@delaying_forks()
def load(path: str | os.PathLike[str], *, registry: Registry | None = None, config: Config | None = None) -> Package:
    """Open the package in a folder, checking every file against the manifest."""
    folder = Path(path).absolute()
    if not os.path.isfile(folder / MANIFEST):
        why = f"it has no {MANIFEST}" if os.path.isdir(folder) else "there is no such folder"
        hint = "name the folder that `htp compile -o` wrote"
        raise Error("package.not-found", f"{path} is not a package: {why}", hint=hint)
    inside = os.path.join(os.path.realpath(folder), "")
    files = {MANIFEST: _read(folder / MANIFEST, inside)}
    package = Package(folder, files, registry or plugins.registry(), config or Config.find())
    for artifact in package.manifest["artifacts"]:
        file = folder / artifact["path"]
        files[artifact["path"]] = data = _read(file, inside)
        if sha256(data) != artifact["sha256"]:
            raise damaged(file, "its content does not match the manifest's hash")
    return package


def synchronize() -> None:
    """Wait for every launch so far, and raise any error that an asynchronous device has yet to report."""
    errors = []
    for binding in list(_bindings_in_use.values()):
        try:
            binding.synchronize()
        except Error as error:
            errors.append(error)
    if errors:
        raise Error.group(errors)


def _read(file: Path, inside: str) -> bytes:
    if not os.path.realpath(file).startswith(inside):
        raise damaged(file, "it is a link that leads out of the package")
    if not os.path.isfile(file):
        raise damaged(file, "the file is missing")
    try:
        return file.read_bytes()
    except OSError as cause:
        raise damaged(file, f"it cannot be read ({cause.strerror})") from None
