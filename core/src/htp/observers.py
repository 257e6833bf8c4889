"""Watching passes and launches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from htp.config import Config
    from htp.package import Package
    from htp.passes import Context
    from htp.plugins import Registry
    from htp.unit import Unit


class Observer:
    """Override what you want to see. A compile that the cache answers runs no passes."""

    def before_pass(self, name: str, unit: Unit, context: Context) -> None:
        pass

    def after_pass(self, name: str, unit: Unit, context: Context, applied: bool) -> None:
        pass

    def before_launch(self, package: Package, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        pass

    def after_launch(self, package: Package, result: Any, error: BaseException | None) -> None:
        pass


ObserverT = TypeVar("ObserverT", bound=Observer)

# Changed only in place, so that a launch can test it for the price of one global lookup.
active: list[Observer] = []


@contextmanager
def observe(observer: ObserverT) -> Iterator[ObserverT]:
    """Show `observer` every pass and launch, on any thread, inside the `with` block."""
    active.append(observer)
    try:
        yield observer
    finally:
        active.remove(observer)


def configured(registry: Registry, config: Config) -> list[Observer]:
    """The observer extensions that htp.toml switches on. Installing one is not enough."""
    return [registry.instance("observer", name, Observer) for name in config.observers]
