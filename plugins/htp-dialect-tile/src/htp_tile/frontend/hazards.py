"""The races, and the reads of memory that was never written, that can be proved from a function in normal form."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product

import htp
from htp_tile import symbolic
from htp_tile.normal.analyses import Memory, Region, defined_names
from htp_tile.normal.facts import Facts
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, walk, walk_ops
from htp_tile.normal.values import names_in
from htp_tile.symbolic import Index, symbol

_MOST_ACCESSES = 48  # of one tensor in one loop; pairs of more would take long


def find_hazards(function: Function, memory: Memory, facts: Facts, where: htp.Location) -> list[htp.Error]:
    loops = [each for each in walk(function.body) if isinstance(each, Loop) and each.parallel]
    races = [race for loop in loops for axis in loop.axes for race in _Races(loop, axis, memory, facts).find()]
    return [*races, *_unwritten_reads(function, memory, facts, where)]


@dataclass(frozen=True)
class _Access:
    op: Op
    region: Region
    writes: bool


class _Races:
    """Compares two neighbouring iterations of one axis. Sizes that the loop does not affect count as positive."""

    def __init__(self, loop: Loop, axis: Axis, memory: Memory, facts: Facts) -> None:
        self.loop, self.axis, self.memory, self.facts = loop, axis, memory, facts
        self.own = {axis.index, axis.size or axis.index}
        self.varying = set(self.own)  # what may differ between the two iterations
        self.unwrapped: dict[str, Index] = {}
        self.accesses: dict[str, list[_Access]] = {}

    def find(self) -> Iterator[htp.Error]:
        axis = self.axis
        if self.facts.le(axis.stop, axis.start + (1 if axis.step is None else axis.step)):
            return
        self._collect(self.loop.body, certain=True)
        private = {name for each in walk(self.loop.body) for name in defined_names(each)}
        for accesses in self.accesses.values():
            some = accesses[:_MOST_ACCESSES] if accesses[0].region.root not in private else []
            pairs = ((write, other) for write, other in product(some, some) if write.writes)
            if found := next((pair for pair in pairs if self._collide(*pair)), None):
                yield self._error(*found)

    def _collect(self, block: Block, certain: bool) -> None:
        written = self.memory.writes(self.loop)
        for statement in block:
            varies = not self.varying.isdisjoint(statement.uses)
            if isinstance(statement, Op):
                is_opaque = statement.name in ("op.get", "op.call") or not written.isdisjoint(
                    self.memory.reads(statement)
                )
                if varies or is_opaque or not statement.name.startswith("op."):
                    self.varying.update(defined_names(statement))
                if statement.name == "op.wrap_index" and statement.args[2] is True and not statement.result.shape:
                    self.unwrapped[statement.result.name] = symbolic.substitute(statement.args[0], self.unwrapped)
                if certain:
                    self._note(statement)
                continue
            if varies:
                self.varying.update(defined_names(statement))
            always = isinstance(statement, Loop) and statement.until is None and not varies
            for inner in statement.blocks:
                self._collect(inner, certain and always)

    def _note(self, op: Op) -> None:
        is_scatter = op.name == "op.scatter" and op.args[2] is True
        is_fixed_scatter = is_scatter and self.varying.isdisjoint(names_in(op.args[:2]))
        if op.name not in ("op.load", "op.store") and not is_fixed_scatter:
            return
        region = self.memory.region(op.args[0])
        if region is None or None in region.ranges:
            return
        ranges = tuple(tuple(symbolic.substitute(n, self.unwrapped) for n in each or ()) for each in region.ranges)
        names = {name for each in ranges for n in each for name in symbolic.names(n)}
        if names & self.varying <= self.own:
            key = f"{region.root} by {op.id}" if is_fixed_scatter else region.root  # it collides only with itself
            access = _Access(op, Region(region.root, ranges), op.name != "op.load")  # type: ignore[arg-type]
            self.accesses.setdefault(key, []).append(access)

    def _collide(self, write: _Access, other: _Access) -> bool:
        axis = self.axis
        own = symbol(axis.index), symbol(axis.size) if axis.size else 1, 1
        if (own, own) in zip(write.region.ranges, other.region.ranges, strict=True):  # the usual case needs no proof
            return False
        following = {axis.index: symbol(axis.index) + (symbol(axis.size) if axis.size else axis.step or 1)}
        if axis.size:
            self.facts.define(f"{axis.size}'", (1,))
            following[axis.size] = symbol(f"{axis.size}'")
        first = {axis.index: axis.start}
        second = {name: symbolic.substitute(value, first) for name, value in following.items()}
        this: dict[str, Index] = {}
        orders = ((this, following), (following, this), (first, second), (second, first))
        return any(self._overlap(write.region, one, other.region, two) for one, two in orders)

    def _overlap(self, a: Region, in_a: Mapping[str, Index], b: Region, in_b: Mapping[str, Index]) -> bool:
        for one, two in zip(a.ranges, b.ranges, strict=True):
            assert one and two
            if not all(self._has_elements(size) for _, size, _ in (one, two)):
                return False
            x, y = (tuple(symbolic.substitute(n, at) for n in each) for each, at in ((one, in_a), (two, in_b)))
            if x[0] != y[0] and not self._contains(x, y[0]) and not self._contains(y, x[0]):
                return False
        return True

    def _has_elements(self, size: Index) -> bool:
        return size != 0 and (self.own.isdisjoint(symbolic.names(size)) or self.facts.lt(0, size))

    def _contains(self, positions: tuple[Index, ...], position: Index) -> bool:
        start, size, step = positions
        return step == 1 and self.facts.le(start, position) and self.facts.lt(position, start + size)

    def _error(self, write: _Access, other: _Access) -> htp.Error:
        loop, root = f"`{self.axis.label}`" if self.axis.label else "a parallel loop", write.region.root
        verb = "writes" if other.writes else "reads"
        message = f"one iteration of {loop} writes an element of `{root}` that another {verb}"
        notes = [("the parallel loop is here", self.loop.where)]
        if other.op.where != write.op.where:
            notes.insert(0, (f"the other iteration {verb} it here", other.op.where))
        hint = "give each iteration its own elements, use an atomic, or loop with `range` or `tl.tiles`"
        return htp.Error("tile.race", message, where=write.op.where, hint=hint, notes=notes)


def _unwritten_reads(function: Function, memory: Memory, facts: Facts, where: htp.Location) -> Iterator[htp.Error]:
    made = {op.result.name: op for op in walk_ops(function.body) if op.name == "op.empty" and 0 not in op.result.shape}
    untouched = set(made)

    def has_elements(size: Index) -> bool:
        return size != 0 and (symbolic.names(size) <= function.sizes or facts.lt(0, size))

    def refusal(root: str, verb: str, place: htp.Location | None) -> htp.Error:
        untouched.discard(root)
        hint = "write it first, or make it with `tl.empty(shape, dtype, fill=0)`"
        notes = [("it is made here", made[root].where)] if made[root].where != place else []
        message = f"`{root}` is {verb}, but nothing has been written to it"
        return htp.Error("tile.uninitialised", message, where=place, hint=hint, notes=notes)

    def visit(block: Block, certain: bool) -> Iterator[htp.Error]:
        """A read that is certain to happen comes first in the first iteration too, before any later write."""
        for statement in block:
            if isinstance(statement, Op):
                # A length that may be 0 at first, as that of `x[:i]`, may grow only once there has been a write.
                is_read = statement.name == "op.load" and all(map(has_elements, statement.result.shape))
                is_read |= (
                    statement.name == "op.gather"
                    and statement.args[2] is True
                    and all(map(has_elements, statement.result.shape))
                )
                is_read |= (
                    statement.name == "op.atomic" and statement.args[2] is True and statement.attrs["kind"] != "xchg"
                )
                if certain and is_read and (roots := memory.reads(statement)) and roots <= untouched:
                    yield refusal(min(roots), "read", statement.where)
            for inner in statement.blocks:
                is_nested = isinstance(statement, Loop) and any(isinstance(each, Loop) for each in walk(inner))
                if is_nested:  # an inner loop may be empty in the first iteration, and so read only after a write
                    untouched.difference_update(
                        memory.writes(statement) & _read_in_inner_loops(inner, memory, statement)
                    )
                yield from visit(inner, certain and not isinstance(statement, If))
            untouched.difference_update(memory.writes(statement))

    yield from visit(function.body, certain=True)
    for result in function.results:
        if (name := getattr(result, "name", "")) in untouched:
            yield refusal(name, "returned", made[name].where or where)


def _read_in_inner_loops(block: Block, memory: Memory, outer: Loop | If | Op) -> frozenset[str]:
    inside = {*defined_names(outer), *(name for each in walk(block) for name in defined_names(each))}
    loops = (each for each in walk(block) if isinstance(each, Loop) and not inside.isdisjoint(each.uses))
    return frozenset().union(*map(memory.reads, loops))
