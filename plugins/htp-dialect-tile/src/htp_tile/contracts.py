"""Intrinsics as declared contracts, and the handlers that give them to targets.

A plugin offers an `IntrinsicSet` as an extension of the kind `intrinsics`, and `Handlers` of the kind `handlers`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import htp

if TYPE_CHECKING:
    from htp_tile.normal.statements import Op

__all__ = ["Effects", "Handlers", "IntrinsicSet", "find_handler"]

_Function = TypeVar("_Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Effects:
    """What an intrinsic does besides giving results. Positions are those of tensor, variable or pointer arguments."""

    reads: tuple[int, ...] = ()
    writes: tuple[int, ...] = ()
    aliases: tuple[int, ...] = ()  # the result is a view of these
    atomic: bool = False
    allocates: bool = False
    observable: bool = False  # it can fail or print, so it is never dropped or moved
    marks: bool = False  # it is observable only so as to be kept, and orders nothing
    meets: bool = False  # it waits for the other iterations of the enclosing parallel loop, which take turns

    @property
    def pure(self) -> bool:
        return not (self.reads or self.writes or self.allocates or self.observable)


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """`rule` and `reference` take the statement's arguments and attributes.

    `rule` gets operands, and gives the result's type, a tuple of types, or None; it raises TypeError on a misuse.
    `reference` gets NumPy arrays and scalars in their place, and ints for symbolic integers. An elementwise intrinsic's
    operands are tiles of one shape, or scalars; its reference gets literals and ints as NumPy scalars too.
    """

    name: str
    rule: Callable[..., Any]
    reference: Callable[..., Any]
    effects: Effects = Effects()
    elementwise: bool = False
    cost: int = 1  # of one element, in additions: a costly result is stored rather than computed twice
    bounds: Callable[..., tuple[Any, Any]] | None = None  # inclusive lower and upper bounds of an i64 scalar result
    needs: tuple[str, ...] = ()  # capabilities of a program that uses it: the passes that provide them join
    requires: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # facets, as text, by argument position
    gives: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # and those of its results
    facets_optional: bool = False  # `requires` and `gives` bind only in a program that has facets for another reason
    watches: bool = False  # the reference takes its statement first, and tensors as `reference.watch` holds them
    flops: Callable[..., Any] | None = None  # for profiles: its arithmetic as a size, from what `rule` takes

    @property
    def doc(self) -> str:
        return self.reference.__doc__ or ""


@dataclass
class IntrinsicSet:
    """Intrinsics that snapshots write as `name.intrinsic(...)`."""

    name: str
    intrinsics: dict[str, Intrinsic] = field(default_factory=dict)

    def declare(self, rule: Callable[..., Any], name: str = "", **contract: Any) -> Callable[[_Function], _Function]:
        """Decorate an intrinsic's NumPy reference, whose name and docstring become the intrinsic's."""

        def register(reference: _Function) -> _Function:
            chosen = name or reference.__name__
            self.intrinsics[chosen] = Intrinsic(chosen, rule, reference, **contract)
            return reference

        return register


@cache
def find_intrinsic(qualified: str) -> Intrinsic:
    """The intrinsic that a name such as `op.add` stands for."""
    set_name, _, name = qualified.partition(".")
    try:
        known = htp.registry().load("intrinsics", set_name).intrinsics
    except htp.Error as error:
        if error.code == "plugin.unknown-extension":
            error.hint = f"install the plugin that has `{qualified}`; {error.hint}"
        raise
    if name not in known:
        raise htp.Error(
            "tile.unknown-intrinsic",
            f"the intrinsic set `{set_name}` has no `{name}`",
            hint=htp.did_you_mean(name, known) or "compile again with the plugins that are installed now",
        )
    intrinsic: Intrinsic = known[name]
    return intrinsic


@dataclass(frozen=True)
class Handler:
    """One way to carry out an intrinsic, for the statements that `accepts` lets through."""

    apply: Callable[..., Any]
    accepts: Callable[[Op], bool]


@dataclass
class Handlers:
    """Handlers for the targets that have the capability `target`; what they take and give is that capability's matter.

    With no `target` they are rewrites, which serve every target that has no handler of its own:
    `apply(builder, *args, **attrs)` builds the same result from other intrinsics.
    """

    target: str | None = None
    table: dict[str, list[Handler]] = field(default_factory=dict)

    def add(
        self, *intrinsics: str, accepts: Callable[[Op], bool] = lambda op: True
    ) -> Callable[[_Function], _Function]:
        def register(apply: _Function) -> _Function:
            for name in intrinsics:
                self.table.setdefault(name, []).append(Handler(apply, accepts))
            return apply

        return register


def find_handler(tables: Iterable[Handlers], op: Op) -> Handler | None:
    return next((each for handlers in tables for each in handlers.table.get(op.name, ()) if each.accepts(op)), None)
