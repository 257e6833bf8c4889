"""Machines: how they are described, compiled for, and run on."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from htp.capabilities import Capabilities, parse_all
from htp.diagnostics import Error, choices_hint

if TYPE_CHECKING:
    from htp.package import Package
    from htp.passes import Context, Pipeline
    from htp.plugins import Registry
    from htp.unit import Unit


@dataclass(frozen=True)
class Level:
    """A level of parallelism. `count` is None where it is known only at run time."""

    name: str
    count: int | None = None
    role: str = ""  # what it is on any machine: core, group or lane


@dataclass(frozen=True)
class MemorySpace:
    """Sizes are in bytes, and None is unbounded. `level` names the level whose members each have their own."""

    name: str
    capacity: int | None = None
    alignment: int = 1
    level: str | None = None
    role: str = ""  # global, cluster, local, staging, left, right, accumulator or register


@dataclass(frozen=True)
class Hardware:
    """The model that passes consult. Levels go from the outermost in; `properties` is the backend's own JSON."""

    levels: Sequence[Level] = ()
    spaces: Sequence[MemorySpace] = ()
    properties: Mapping[str, Any] = field(default_factory=dict)

    def level(self, name: str) -> Level:
        return _named(self.levels, name, "parallel level")

    def space(self, name: str) -> MemorySpace:
        return _named(self.spaces, name, "memory space")

    def to_json(self) -> dict[str, Any]:
        return {
            "levels": [asdict(level) for level in self.levels],
            "spaces": [asdict(space) for space in self.spaces],
            "properties": dict(self.properties),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Hardware:
        levels = tuple(Level(**level) for level in data["levels"])
        return cls(levels, tuple(MemorySpace(**space) for space in data["spaces"]), data["properties"])


@dataclass(frozen=True)
class Target:
    """One machine, named "backend" or "backend:variant". `binding` defaults to the backend's name."""

    name: str
    hardware: Hardware = field(default_factory=Hardware)
    capabilities: Capabilities = ()
    binding: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "capabilities", parse_all(self.capabilities))
        object.__setattr__(self, "binding", self.binding or self.backend)

    @property
    def backend(self) -> str:
        return self.name.partition(":")[0]

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "binding": self.binding,
            "capabilities": [str(capability) for capability in self.capabilities],
            "hardware": self.hardware.to_json(),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Target:
        return cls(data["name"], Hardware.from_json(data["hardware"]), data["capabilities"], data["binding"])


class Backend(ABC):
    """Compiles for a family of machines. A cache hit calls only `resolve`, so import the rest late."""

    @abstractmethod
    def resolve(self, variant: str | None) -> Target:
        """The target for "backend:variant", or for "backend" alone if `variant` is None."""

    @abstractmethod
    def pipelines(self, target: Target) -> Sequence[Pipeline]:
        """Templates, best first. The first that meets the program's needs is used."""

    @abstractmethod
    def emit(self, unit: Unit, context: Context) -> None:
        """Add the `codegen/` artifacts to `unit.files`, and complete `unit.entrypoints`."""


class Binding(ABC):
    """Runs a backend's packages. It is a separate extension so that running imports no compiler."""

    def build(self, package: Package) -> None:  # noqa: B027
        """Do what this machine must do before `load`, such as linking, inside `package.build_dir()`."""

    @abstractmethod
    def load(self, package: Package) -> Callable[..., Any]:
        """The function that runs the package."""

    def simulate(self, package: Package) -> Callable[..., Any]:
        """The function that runs the emitted artifacts in a simulator."""
        message = f"target `{package.target.name}` has no simulator"
        raise Error("simulate.unsupported", message, hint="run it without simulation")

    def synchronize(self) -> None:  # noqa: B027
        """Wait for asynchronous launches, and raise the first error among them."""

    def trace(self, package: Package, sink: Callable[[dict[str, Any]], None]) -> AbstractContextManager[Any]:
        """While the context is open, pass `sink` an event in Chrome's trace format for what each launch does."""
        return nullcontext()


def resolve_target(target: str | Target, registry: Registry) -> tuple[Backend, Target]:
    name, _, variant = (target.name if isinstance(target, Target) else str(target)).partition(":")
    if not registry.offers("backend", name):
        hint = choices_hint(name, (extension.name for extension in registry.extensions("backend")), "targets")
        hint += "; any other needs its plugin installed"
        raise Error("target.unknown", f"unknown target `{name}`", hint=hint, notes=registry.notes())
    backend = registry.instance("backend", name, Backend)
    return backend, target if isinstance(target, Target) else backend.resolve(variant or None)


def _named(items: Sequence[Any], name: str, what: str) -> Any:
    by_name = {item.name: item for item in items}
    if name not in by_name:
        hint = choices_hint(name, by_name, f"{what}s")
        raise Error("target.unknown-part", f"this target has no {what} `{name}`", hint=hint)
    return by_name[name]
