"""Where paths of control meet. Values cross through variables that are declared before the paths part."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import htp
from htp_tile.frontend.forms import (
    POISON,
    UNBOUND,
    Fixed,
    Form,
    Held,
    Maybe,
    MaybeBound,
    Parts,
    Unusable,
    form_of,
    join,
    parts_of,
)
from htp_tile.frontend.promotion import convert, lift
from htp_tile.frontend.tracer import Hole, current, emit
from htp_tile.frontend.values import Span, Tensor, Tile
from htp_tile.normal.values import Operand, Value, canonical

RESULT = ""  # among the user's names, the value of an expression or a function


class Cell:
    """The variables that hold a value of some form."""

    def __init__(self, form: Form, name: str) -> None:
        self.form, self.name = form, name
        builder = current().builder
        if isinstance(form, Held):
            attrs = {} if form.roots is None else {"tensor": True}
            self._variable = emit("variable", form.extents, dtype=form.dtype, named=f"{name}_var", **attrs)
            self._lengths = {
                axis: builder.variable(0, f"{name}_length_var") for axis, n in enumerate(form.extents) if n is None
            }
        elif isinstance(form, Parts):
            self._parts = [Cell(each, name) for each in form.forms]
        elif isinstance(form, Maybe):
            self._variable, self._parts = builder.variable(False, f"{name}_bound"), [Cell(form.form, name)]

    def set(self, value: Any) -> None:
        builder, form = current().builder, self.form
        if isinstance(form, Maybe):
            bound = value.bound if isinstance(value, MaybeBound) else not isinstance(value, Unusable)
            builder.set(self._variable, bound)
            self._parts[0].set(value.value if isinstance(value, MaybeBound) else value)
        elif isinstance(value, Unusable):
            return
        elif isinstance(form, Held):
            if isinstance(value, Tensor) and form.roots is None:
                current().merged |= value.roots
            shaped = lift(value) if form.roots is None else value
            builder.set(self._variable, shaped.operand if isinstance(shaped, Tensor) else convert(shaped, form.dtype))
            for axis, length in self._lengths.items():
                builder.set(length, shaped.extents[axis])
        elif isinstance(form, Parts):
            for cell, part in zip(self._parts, (parts_of(value) or {}).values(), strict=True):
                cell.set(part)

    def get(self) -> Any:
        form = self.form
        if isinstance(form, Fixed):
            return form.value
        if isinstance(form, Maybe):
            return MaybeBound(self._parts[0].get(), emit("get", self._variable), form.strict)
        if isinstance(form, Parts):
            parts = [cell.get() for cell in self._parts]
            if form.kind is not Span:
                return form.assemble(parts)
            first, length = (each.operand if isinstance(each, Tile) else int(each) for each in parts)
            if isinstance(form.forms[1], Held):
                current().assume_size(str(length))
            return Span(first, length)  # type: ignore[arg-type]
        return self._held(form) if isinstance(form, Held) else form

    def _held(self, form: Held) -> Any:
        lengths = {axis: emit("get", each, named=f"{self.name}_length") for axis, each in self._lengths.items()}
        for length in lengths.values():
            current().assume_size(length.name)
        shape = [tuple(canonical(lengths.get(axis, n)) for axis, n in enumerate(form.extents))] if lengths else []
        value = emit("get", self._variable, *shape, named=self.name)
        if form.roots is not None:
            return Tensor(value, form.unit, form.roots)
        tile = Tile(value, form.unit, form.weak)
        tile.merged = form.merged
        return tile


@dataclass
class Arrival:
    hole: Hole
    values: Mapping[str, Any]
    region: object
    where: htp.Location | None


class Junction:
    """Make it before the paths part, let each path `arrive`, and `merge` after they have met."""

    def __init__(self) -> None:
        tracer = current()
        self.moment, self.region, self.hole = tracer.now, tracer.region, tracer.hole()
        self.arrivals: list[Arrival] = []
        self._cells: dict[str, Cell] = {}

    def arrive(self, values: Mapping[str, Any]) -> None:
        tracer = current()
        self.arrivals.append(Arrival(tracer.hole(), dict(values), tracer.region, tracer.builder.where))
        tracer.undo.append(self.arrivals.pop)

    def joined(self, name: str, start: Form | None = None, strict: bool = True) -> Form:
        """The form that holds `start`, and what each path brings under this name."""
        form = start
        for arrival in self.arrivals:
            brought = form_of(arrival.values.get(name, UNBOUND), self.moment)
            form = brought if form is None else join(form, brought, self.moment, strict)
        return form or POISON

    def declare(self, forms: Mapping[str, Form]) -> None:
        with current().filling(self.hole):
            self._cells = {name: Cell(form, name or "result") for name, form in forms.items()}

    def store(self, values: Mapping[str, Any], unchanged: Mapping[str, Any] | None = None) -> None:
        """Set the variables, but for those that still hold the value."""
        for name, cell in self._cells.items():
            value = values.get(name, UNBOUND)
            if unchanged is None or value is not unchanged[name]:
                cell.set(value)

    def store_arrivals(self, unchanged: Mapping[str, Any] | None = None) -> None:
        for arrival in self.arrivals:
            with current().filling(arrival.hole, arrival.where):
                self.store(arrival.values, unchanged)

    def fetch(self) -> dict[str, Any]:
        return {name: cell.get() for name, cell in self._cells.items()}

    def merge(
        self, before: Mapping[str, Any], live: Iterable[str] | None = None, strict: bool = True
    ) -> dict[str, Any]:
        """The values after the paths have met. Of those that changed since `before`, only the `live` ones remain."""
        if len(self.arrivals) == 1 and self.arrivals[0].region is self.region:
            return dict(self.arrivals[0].values)
        names = dict.fromkeys(name for arrival in self.arrivals for name in arrival.values)
        kept = {
            name: before[name]
            for name in names
            if name in before and all(each.values.get(name, UNBOUND) is before[name] for each in self.arrivals)
        }
        wanted = names if live is None else set(live)
        self.declare({name: self.joined(name, None, strict) for name in names if name not in kept and name in wanted})
        self.store_arrivals()
        return kept | self.fetch()


class Exit:
    """A way out of the statements at hand: `break`, `continue` or `return`. Its flag says that it was taken."""

    def __init__(self, junction: Junction, name: str) -> None:
        tracer = current()
        self.junction, self._name = junction, name
        self._hole, self._region = tracer.hole(), tracer.region
        self.flag: Value | None = None

    def take(self, values: Mapping[str, Any]) -> None:
        tracer = current()
        self.junction.arrive(values)
        if tracer.region is self._region:  # no run-time test led here, so nothing follows to be skipped
            return
        if self.flag is None:
            with tracer.filling(self._hole):
                self.flag = tracer.builder.variable(False, self._name)
            tracer.undo.append(self._forget)
        tracer.builder.set(self.flag, True)

    def _forget(self) -> None:
        self.flag = None
        self._hole.statements.clear()


def any_taken(exits: Iterable[Exit]) -> Operand:
    taken: Operand = False
    for each in dict.fromkeys(exits):
        if each.flag is not None:
            now = emit("get", each.flag)
            taken = now if taken is False else emit("or_", taken, now)
    return taken
