"""Works out how every value of a function is spread, and what must move so that each statement can run."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from htp_layout.distribution import refusals
from htp_layout.distribution.choosing import Choice, choose
from htp_layout.distribution.collectives import COLLECTIVES
from htp_layout.distribution.joins import POINTWISE, Join, Path, join_of, operand_at
from htp_layout.distribution.ownership import Ownership, entered, span_of
from htp_layout.distribution.placements import Partial
from htp_layout.distribution.roots import as_dist, is_placing
from htp_layout.distribution.spreads import Cut, Spread, collected
from htp_layout.distribution.survey import Survey
from htp_layout.distribution.views import is_view, items_of, source_axes
from htp_layout.passes import written_on
from htp_tile.normal.analyses import defined_names
from htp_tile.normal.statements import Block, Loop, Op
from htp_tile.normal.types import VariableType
from htp_tile.normal.values import Value, is_tensor, leaves, names_in
from htp_tile.symbolic import Index


class Inference(Survey):
    """A `strict` one types the program as the language does, and raises. The other plans, and finds repairs."""

    def run(self) -> Inference:
        changes = -1
        while changes != self.changes + self.roots.changes:
            changes = self.changes + self.roots.changes
            self.restart()
            for parameter in filter(is_tensor, self.function.parameters):
                self.spreads[parameter.name] = self.roots.of(parameter)
            self._block(self.function.body)
        for result in self.function.results:
            part = self.views.parts[str(result)]
            if part.root.name not in self.roots.partial_results:
                self.refuse_pending(self.spreads[str(result)], "the kernel returns", None)
        if self.errors:
            raise self.errors[0]
        return self

    def _block(self, block: Block) -> None:
        for statement in block:
            self.path.append(statement)
            if isinstance(statement, Op):
                self._op(statement)
            else:
                self._settle_scalars(statement.uses)
                if isinstance(statement, Loop):
                    self._loop(statement)
                else:
                    for inner in statement.blocks:
                        self._block(inner)
            self.path.pop()

    def _loop(self, loop: Loop) -> None:
        outer = self.taken
        if enter := entered(loop):
            self.taken |= set(enter.attrs["over"])
        else:
            ownership = Ownership(loop, self.views, self.memory, self.roots, self.facts)
            while found := ownership.choose(self.taken, spans=not self.strict):
                axis, cut = found
                if axis.index in self.owned:
                    break
                ownership.take(axis, cut)
                self.owned[axis.index] = cut
                if self.strict:  # what is pending does not depend on who runs an iteration
                    break
                self.taken |= set(cut.over)
        self._block(loop.body)
        self._settle_scalars(names_in(loop.until))
        self.taken = outer

    def _settle_scalars(self, names: Iterable[str]) -> None:
        for name in names:
            if (spread := self.spreads.get(name)) and spread.pending and self.is_scalar(name):
                self.move(name, spread, Spread())

    def _op(self, op: Op) -> None:
        if is_view(op):
            self._settle_scalars(names_in(op.args[1:]))
            self._view(op)
        elif op.name in COLLECTIVES or (op.name.startswith("layout.") and is_placing(op)):
            self._placing(op)
        elif op.name in ("op.variable", "op.get", "op.set"):
            self._variable(op)
        elif op.name in ("op.load", "op.store", "layout.declare"):
            self._access(op)
        else:
            self._joined(op)

    def _view(self, op: Op) -> None:
        source, links = self.spreads[op.args[0].name], source_axes(op)
        owned = {axis for axis, start, size in items_of(op) if self.owns(source.cuts[axis], start, size)}
        cuts = [
            cut.moved(link[1]) if link and link[0] not in owned and (cut := source.cuts[link[0]]) else None
            for link in links
        ]
        followed = owned | {link[0] for link in links if link}
        if op.args[0].name in self.irregular or any(cut and at not in followed for at, cut in enumerate(source.cuts)):
            self.irregular.add(op.result.name)
        self.spreads[op.result.name] = source.with_cuts(cuts)

    def _access(self, op: Op) -> None:
        if op.name == "layout.declare":
            return
        view = op.args[0]
        if op.name == "op.load":
            self.spreads[op.result.name] = self.usable(op, view)
            return
        value = self.spread_of(op.args[1])
        self._adopt(view, value)
        place = self.usable(op, view)
        if (
            value.cuts
            and self._both_written(place, value)
            and not place.settled.placed_as(value.settled)
            and value.sharded
        ):
            self.errors.append(refusals.conflict(place, value, self.mesh, op.where))
        self._operands(
            op,
            {(1,): place if value.cuts else place.with_cuts(())},
            "a tensor or result that is not marked `lay.Partial` is given",
        )

    def _adopt(self, view: Value, value: Spread) -> None:
        part = self.views.parts[view.name]
        for link, cut in zip(part.axes, value.cuts, strict=False):
            if link and cut and self.taken.isdisjoint(cut.over):
                whole = cut.moved(-link[1])
                if self.roots.can_adopt(part.root, link[0], whole):
                    self.roots.adopt(part.root, link[0], whole)

    def _operands(self, op: Op, wanted: dict[Path, Spread], use: str = "") -> None:
        """Have each operand spread so, and every other scalar that the statement mentions settled."""
        others, self.wanted[op.id] = list(op.uses), wanted
        for path, spread in wanted.items():
            operand = operand_at(op.args, path)
            if name := getattr(operand, "name", None):
                others.remove(name)
                self.move(name, self.spread_of(operand), spread, use)
        self._settle_scalars(others)

    def _variable(self, op: Op) -> None:
        if op.name == "op.variable":
            self.variables.setdefault(op.result.name, replace(Spread.whole(len(op.result.shape)), is_zero=True))
            self.spreads[op.result.name] = self.variables[op.result.name]
            self._settle_scalars(op.uses)
            return
        variable = op.args[0]
        held = self.spreads[variable.name]
        if op.name == "op.get":
            self.spreads[op.result.name] = replace(held, is_zero=held.is_zero and not variable.type.tensor)
            self._settle_scalars(names_in(op.args[1:]))
        elif variable.type.tensor:
            self.usable(op, op.args[1], whole=True)
        else:
            value = self.spread_of(op.args[1])
            self._widen(variable, held, value)
            if held.pending and not value.pending and not value.is_zero:
                self.refuse_pending(held, "a whole value is added to, or shares a variable with,", op.where)
            self._operands(op, {(1,): held})

    def _widen(self, variable: Value, held: Spread, value: Spread) -> None:
        """A variable takes each cut, and the pending sum, of the first value that has one."""
        assert isinstance(variable.type, VariableType)
        wider, declaration = replace(held, is_zero=held.is_zero and value.is_zero), self.definition(variable.name)
        taken = self.taken_at(declaration)
        if (
            value.pending
            and value.combine == "sum"
            and not held.pending
            and (held.axes | taken).isdisjoint(value.pending)
        ):
            wider = replace(wider, pending=value.pending, since=value.since)
        for axis, cut in enumerate(value.cuts):
            is_free = cut and not wider.cuts[axis] and (wider.axes | taken).isdisjoint(cut.over)
            if cut and is_free and variable.shape[axis] is not None and self.is_visible(cut.names, declaration):
                wider = wider.with_cut(axis, cut)
        if wider != held or wider.is_zero != held.is_zero:
            self.variables[variable.name] = self.spreads[variable.name] = wider
            self.changes += 1

    def _joined(self, op: Op) -> None:
        fixed: dict[int, Cut] = {}
        join, place = join_of(op, self.strict), None
        if op.name in POINTWISE:
            fixed, place = self._pointwise(op, join)
        else:
            for each in filter(is_tensor, leaves(op.args)):
                self.usable(op, each, whole=True)
        given = {path: self.spread_of(operand_at(op.args, path)) for path in join.operands}
        choice = choose(op, join, given, self.taken, fixed)
        if place is not None:
            self._at_place(op, join, choice, place, fixed)
        self._refuse_conflict(op, join, given, choice)
        self._operands(op, choice.wanted)
        for result in op.results:
            rank = len(result.shape)
            self.spreads[result.name] = choice.result if len(choice.result.cuts) == rank else Spread.whole(rank)
            if is_tensor(result):
                self.spreads[result.name] = self.roots.of(result)
        if op.name in ("layout.annotate", "op.cast"):
            self.spreads[op.result.name] = replace(choice.result, written=given[(0,)].written)

    def _pointwise(self, op: Op, join: Join) -> tuple[dict[int, Cut], Spread | None]:
        """A sharded axis stays so if its index only counts along one axis of the points."""
        if not is_tensor(op.args[0]):
            return {}, None
        view, fixed = op.args[0], {}
        for axis, cut in enumerate(self.spreads[view.name].cuts):
            index = op.args[1][axis]
            ramp = self.views.ramps.get(str(index))
            if (
                cut
                and ramp
                and ramp[0] not in fixed
                and self._lies_within(ramp[1], index.shape[ramp[0]], view.shape[axis])
            ):
                fixed[ramp[0]] = cut.moved(ramp[1])
            elif cut:
                return {}, self.usable(op, view, whole=True, may_be_pending=True)
        return fixed, self.usable(op, view)

    def _lies_within(self, start: Index, size: Index, length: Index) -> bool:
        return self.facts.le(0, start) and self.facts.le(start + size, length)

    def _at_place(self, op: Op, join: Join, choice: Choice, place: Spread, fixed: dict[int, Cut]) -> None:
        """Every copy of a tensor must get each write. Its terms, if it is pending, are the values' terms."""
        if op.name != "op.gather" or not place.pending.isdisjoint(choice.result.sharded):
            for path, labels in join.operands.items():
                choice.wanted[path] = Spread(tuple(fixed.get(label) for label in labels))  # type: ignore[arg-type]
            choice.result = Spread(tuple(fixed.get(label) for label in join.result))  # type: ignore[arg-type]
        if place.pending and op.attrs.get("kind", "add") != "add":
            self.errors.append(refusals.pending_reduction(place, f"`atomic_{op.attrs['kind']}` updates", op.where))
        choice.wanted[(3,)] = replace(choice.wanted[(3,)], pending=place.pending)
        choice.result = replace(choice.result, pending=place.pending, since=place.since)

    def _both_written(self, first: Spread, second: Spread) -> bool:
        return self.strict and None not in (first.written, second.written) and first.written != second.written

    def _refuse_conflict(self, op: Op, join: Join, given: dict[Path, Spread], choice: Choice) -> None:
        """Two annotations disagree if they shard the same axes differently."""
        for keeper in set(choice.keepers.values()):
            for path, spread in given.items():
                if not self._both_written(given[keeper], spread):
                    continue
                mine = dict(zip(join.operands[keeper], given[keeper].cuts, strict=True))
                pairs = [
                    (mine[at], cut) for at, cut in zip(join.operands[path], spread.cuts, strict=True) if at in mine
                ]
                differ = any(a and b and a.over != b.over for a, b in pairs)
                is_alike = join.operands[keeper] == join.operands[path] and op.intrinsic.elementwise
                if differ or (is_alike and spread.traffic(choice.wanted[path]) and not spread.placed_as(given[keeper])):
                    error = refusals.conflict(given[keeper], spread, self.mesh, op.where)
                    fix = refusals.spelled(choice.wanted[path].dist(self.mesh))
                    error.hint = f"move the second with `lay.relayout(x, {fix})`, or change one of the annotations"
                    self.errors.append(error)

    def _placing(self, op: Op) -> None:
        """A statement that says how its result is spread."""
        source = op.args[0]
        if op.name == "layout.declare":
            self._compare_declared(op)
            return
        have = self.usable(op, source) if is_tensor(source) else self.spread_of(source)
        origins = self._origins(op, have)
        if op.name in COLLECTIVES:
            target = collected(have, op.name, op.attrs["over"], op.attrs.get("axis"), origins)
            if op.name in ("layout.all_gather", "layout.all_to_all") and have.combine == "sum":
                self.refuse_pending(have.without(target.pending), f"`{op.intrinsic.name}` is given", op.where)
        else:
            target = Spread.of(as_dist(op, self.mesh), origins)
            if isinstance(written_on(op), Partial):
                target = replace(target, cuts=have.without(target.pending).cuts)
        if target.combine != "sum" or target.pending != have.pending:
            target = replace(target, pending=target.pending if target.combine == "sum" else frozenset(), combine="sum")
        target = replace(target.without(self.taken), since=have.since or op.where, is_zero=False)
        target = replace(target, written=None if op.name in COLLECTIVES else op.where)
        if op.name == "layout.annotate":
            if self._both_written(target, have) and have.sharded and not have.placed_as(target):
                self.errors.append(refusals.conflict(target, have, self.mesh, op.where))
            self._operands(op, {(0,): target})
        elif not is_tensor(source):
            self.prepare(op, have, target)
        self.spreads[op.result.name] = target
        if is_tensor(source):
            self.roots.note(op.result, target)

    def _compare_declared(self, op: Op) -> None:
        view = op.args[0]
        if self.strict and not isinstance(written_on(op), Partial) and view.name not in self.irregular:
            have = self.spreads[view.name]
            wanted = replace(Spread.of(as_dist(op, self.mesh), [(0, 0)] * len(view.shape)), written=op.where)
            if not have.settled.placed_as(wanted.settled) and op.attrs["role"] != "inferred":
                made = self.definition(self.views.parts[view.name].root.name)
                have = replace(have, written=have.written or (made.where if made else None))
                error = refusals.conflict(wanted, have, self.mesh, op.where)
                error.hint += "; the result is a copy, so if it is written, store it back afterwards"
                self.errors.append(error)

    def _origins(self, op: Op, have: Spread) -> Sequence[tuple[Index, Index]]:
        """An axis is part of the dim that it already is of, or of the loop's range that it is a span of, or whole."""
        spans: dict[Any, tuple[Index, Index]] = {}
        for loop in self.path:
            for axis in loop.axes if isinstance(loop, Loop) and not is_tensor(op.args[0]) else ():
                if axis.size and axis.start == 0 and not set(names_in(axis.stop)) & set(defined_names(loop)):
                    spans[span_of(axis)[1]] = axis.stop, span_of(axis)[0]
        written = op.args[1] if len(op.args) > 1 and op.args[1] else [None] * len(have.cuts)
        return [
            origin or (cut.origin if cut and not is_tensor(op.args[0]) else spans.get(extent, (extent, 0)))
            for origin, cut, extent in zip(written, have.cuts, op.result.shape, strict=True)
        ]
