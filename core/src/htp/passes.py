"""Passes, the templates that order them, and what they may look at."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from htp.capabilities import Capabilities

if TYPE_CHECKING:
    from htp.backends import Target
    from htp.config import Config
    from htp.diagnostics import Location
    from htp.plugins import Registry
    from htp.unit import Unit


@dataclass
class Context:
    """What one compile is for. While a pass runs, `stage` is its snapshot's stem, such as "ir/03-fuse"."""

    target: Target
    registry: Registry
    config: Config
    stage: str = "ir/00-capture"
    decisions: dict[Any, dict[str, Any]] = field(default_factory=dict, repr=False, compare=False)

    def note(
        self, topic: str, choice: str, why: str, where: Location | None = None, *, key: Any = None, **data: Any
    ) -> None:
        """Record a decision in the package, for `htp explain`. It replaces an earlier one with the same `key`."""
        place = where and f"{PurePath(where.file).name}:{where.line}"
        decision = {"topic": topic, "choice": choice, "why": why, "where": place, **data}
        self.decisions[topic, (choice, place) if key is None else key] = decision


class Pass(ABC):
    """One rewrite or analysis of a unit.

    `requires` must hold before it runs. `provides` holds afterwards, even if it did not match. `invalidates` names
    the capabilities and side tables that it spoils; "*" stands for every side table.
    """

    name: str = ""
    requires: Capabilities = ()
    provides: Capabilities = ()
    invalidates: Sequence[str] = ()
    hint: str = ""
    """What to install when nothing provides something in `requires`."""

    def foresee(self, unit: Unit, context: Context) -> None:  # noqa: B027
        """For `htp.check`: raise if the captured unit already shows that this pass will refuse it. Change nothing."""

    def match(self, unit: Unit, context: Context) -> bool:
        """Whether there is anything to do."""
        return True

    @abstractmethod
    def apply(self, unit: Unit, context: Context) -> None:
        """Change the unit in place."""

    def check(self, unit: Unit, context: Context) -> None:  # noqa: B027
        """Raise if what this pass promises does not hold after `apply`."""


@dataclass(frozen=True)
class Slot:
    """A place where other plugins' passes may join. A pass that lists `name` in its `requires` joins only here."""

    name: str


@dataclass(frozen=True)
class Pipeline:
    """A template: passes (objects, classes or registered names) and slots, in order."""

    name: str
    steps: Sequence[Pass | type[Pass] | str | Slot] = ()
    requires: Capabilities = ()


def name_of(step: Pass | type[Pass]) -> str:
    """The pass's own name, or its class's in kebab case."""
    class_name = (step if isinstance(step, type) else type(step)).__name__
    return step.name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", class_name).lower().strip("_")
