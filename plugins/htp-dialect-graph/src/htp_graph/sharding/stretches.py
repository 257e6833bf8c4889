"""Cuts a rank's graph at its collectives. Each stretch between them becomes a graph of its own, which is fused as any.

A stretch has only the work that the next collective needs. So a collective starts as soon as it can, and all the
work that does not need its result runs before it is awaited.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from htp_graph.passes.inlining import is_opaque, pieces
from htp_graph.passes.memory import InMemory, unsupported
from htp_layout.distribution.exchanges import WAITING
from htp_layout.distribution.views import is_view
from htp_passes.cloning import Cloner
from htp_passes.narrowing import REINDEXING
from htp_passes.simplify import remove_dead_code
from htp_tile.dtypes import bool_, i64
from htp_tile.normal.analyses import Memory, defined_names, free_names
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.statements import Block, Function, If, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import INDEX, TileType
from htp_tile.normal.values import Value, is_tensor, leaves, names_in

_SPAN = 512  # of a loop whose size is open, and has a collective in it


class _WithoutVariables(InMemory):
    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name in ("op.variable", "op.get", "op.set"):
            super().op(op, args)
        else:
            super(InMemory, self).op(op, args)


@dataclass(eq=False)
class _Work:
    """A statement, or a kernel between its marks. `needs` looks through the values that any stretch can make again."""

    piece: Block
    defines: set[str]
    needs: set[str]
    reads: frozenset[str]
    writes: frozenset[str]

    @property
    def op(self) -> Any:
        return self.piece[0] if len(self.piece) == 1 and isinstance(self.piece[0], Op) else None

    @property
    def is_long(self) -> bool:
        return self.op is None or self.op.name == "op.matmul"

    def is_a(self, *names: str) -> bool:
        return self.op is not None and self.op.name in names


def outline(program: Function, names: Names) -> tuple[list[Function], Function]:
    """The stretches, and the program that calls them."""
    program = remove_dead_code(_WithoutVariables(program, names).run())
    outliner = _Outliner(program, names)
    return outliner.stretches, replace(program, body=outliner.block(program.body))


class _Outliner:
    def __init__(self, program: Function, names: Names) -> None:
        self._program, self._memory, self._builder = program, Memory(program), Builder(names)
        ops = list(walk_ops(program.body))
        self._values = {x.name: x for x in (*program.parameters, *(x for op in ops for x in op.results))}
        self._writes = Counter(root for op in ops for root in self._memory.writes(op))
        self._known = {x.name for x in program.parameters}  # what the program itself has
        self._sizes = set(program.sizes)
        self._recipes: dict[str, Op] = {}  # in the order in which they can be made
        self._waiting: list[_Work] = []
        self._later: set[str] = set()
        self._arriving: set[str] = set()  # matrices from collectives, which nothing has used yet
        self.stretches: list[Function] = []

    def _value(self, name: str) -> Value:
        return self._values.get(name) or Value(name, INDEX)

    def block(self, block: Block, until: Any = None) -> Block:
        found, outer = list(pieces(block)), (self._waiting, self._later)
        last_writes = {root: at for at, piece in enumerate(found) for x in piece for root in self._memory.writes(x)}
        self._waiting = []
        with self._builder.block() as statements:
            for at, piece in enumerate(found):
                op = piece[0]
                if not is_opaque(piece) and op.blocks and any(x.name in WAITING for x in walk_ops(piece)):
                    self._finish([*_mentioned(x for each in found[at:] for x in each), *names_in(until)])
                    statements.append(self._directing(op))
                elif len(piece) == 1 and isinstance(op, Op) and self._is_for_the_program(op):
                    self._keep(op)
                elif len(piece) == 1 and isinstance(op, Op) and self._is_recipe(op, at, last_writes):
                    self._recipes[op.result.name] = op
                else:
                    self._waiting.append(self._work(piece))
            self._finish(names_in(until))
        self._waiting, self._later = outer
        return tuple(statements)

    def _keep(self, op: Op) -> None:
        self._builder.statements.append(op)
        self._known.update(map(str, op.results))

    def _is_for_the_program(self, op: Op) -> bool:
        """It works out indices and conditions; arithmetic on data is the target's."""
        values = [x for x in (*op.results, *leaves(op.args)) if isinstance(x, Value)]
        is_counting = all(isinstance(x.type, TileType) and not x.shape and x.dtype in (i64, bool_) for x in values)
        is_plain = op.intrinsic.elementwise or op.name in ("op.full", "op.check", "op.wrap_index")
        return is_counting and is_plain and op.name.startswith("op.") and self._known.issuperset(op.uses)

    def _is_recipe(self, op: Op, at: int, last_writes: dict[str, int]) -> bool:
        """Whether it costs less to make again than to pass on."""
        if op.name == "graph.constant" or is_view(op):
            return True
        if len(op.results) != 1 or (not op.result.shape and op.result.dtype in (i64, bool_)):
            return False
        if op.name == "op.load":
            return all(last_writes.get(root, -1) < at for root in self._memory.reads(op))
        made = [self._recipes.get(x.name) for x in leaves(op.args) if isinstance(x, Value) and x.shape]
        if op.name in ("op.reshape", "op.cast") and made and made[0] and made[0].name == "op.load":
            return True
        is_index = (op.intrinsic.elementwise or op.name == "op.wrap_index") and op.result.dtype is i64
        return op.name in (*REINDEXING, "op.full", "op.arange") or (is_index and all(made))

    def _through(self, names: Iterable[str]) -> tuple[set[str], list[Op]]:
        """What these names come from in the end, and the recipes on the way."""
        pending, seen, recipes = list(names), set[str](), []
        for name in pending:
            if name not in seen:
                seen.add(name)
                pending += names_in(tuple(self._value(name).shape))
                if op := self._recipes.get(name):
                    recipes.append(op)
                    pending += op.uses
        return seen - self._recipes.keys(), recipes

    def _work(self, piece: Block) -> _Work:
        needs, recipes = self._through(_mentioned(piece))
        reads = frozenset().union(*map(self._memory.reads, (*piece, *recipes)))
        defines = {name for each in piece if isinstance(each, Op) for name in defined_names(each)}
        return _Work(piece, defines, needs, reads, frozenset().union(*map(self._memory.writes, piece)))

    def _before(self, work: _Work) -> list[_Work]:
        """What still waits and must come first."""
        needs, reads, writes, found = set(work.needs), set(work.reads), set(work.writes), []
        for each in reversed(self._waiting[: self._waiting.index(work)]):
            clashes = each.writes & reads or writes & (each.reads | each.writes)
            if clashes or each.defines & needs or each.is_a("op.check"):
                found.append(each)
                needs, reads, writes = needs | each.needs, reads | each.reads, writes | each.writes
        return found[::-1]

    def _finish(self, later: list[str]) -> None:
        self._later = self._through(later)[0]
        fetches = self._fetch_late()
        for work in [each for each in self._waiting if each.is_a(*WAITING)]:
            earlier = self._waiting[: self._waiting.index(work)]
            self._overlap(earlier if work in fetches and any(each.is_long for each in earlier) else self._before(work))
            self._waiting.remove(work)
            self._keep(work.op)
            self._arriving.update(work.defines if len(work.op.result.shape) > 1 else ())
        self._overlap(list(self._waiting))

    def _fetch_late(self) -> list[_Work]:
        """Each weight is gathered while the one before it is used, so that a rank never needs room for them all."""
        waiting, parameters = self._waiting, self._program.parameters
        gathers = (x for x in waiting if x.is_a("mesh.all_gather") and x.op.args[0] in parameters)
        users = {x: next((y for y in waiting if x.defines & y.needs), None) for x in gathers if x.op.result.shape[1:]}
        firsts = sorted(((x, y) for x, y in users.items() if y), key=lambda pair: waiting.index(pair[1]))
        late = [(x, user) for (_, user), (x, _) in pairwise(firsts) if waiting.index(x) < waiting.index(user)]
        for gather, user in late:
            waiting.remove(gather)
            waiting.insert(waiting.index(user), gather)
        return [gather for gather, _ in late]

    def _overlap(self, group: list[_Work]) -> None:
        """Long work that needs nothing which is still under way goes first, by itself."""
        if awaited := self._arriving.intersection(name for each in group for name in each.needs):
            ways = ([*self._before(each), each] for each in group if each.is_long)
            early = {each for way in ways if all(awaited.isdisjoint(x.needs) for x in way) for each in way}
            self._run([each for each in group if each in early])
            self._arriving -= awaited
        self._run([each for each in group if each in self._waiting])

    def _run(self, group: list[_Work]) -> None:
        """A tensor whose shape a kernel works out is made after that kernel."""
        for at, work in enumerate(group):
            is_shared = work.is_a("op.empty") and work.defines & self._needed_after(group)
            if is_shared and not self._known.issuperset(work.needs):
                self._launch(group[:at])
                return self._run(group[at:])
        defined = set().union(*(each.defines for each in group))
        stores = (x for x in self._waiting if x.is_a("op.store") and str(x.op.args[1]) in defined and x not in group)
        extra = [each for each in stores if set(self._before(each)) <= set(group)]
        return self._launch([each for each in self._waiting if each in group or each in extra])

    def _needed_after(self, group: Sequence[_Work]) -> set[str]:
        members = set(group)
        return self._later.union(*(each.needs for each in self._waiting if each not in members))

    def _launch(self, group: list[_Work]) -> None:
        if not group:
            return
        builder, later = self._builder, self._needed_after(group)
        builder.where = where = group[-1].piece[0].where
        self._waiting = [each for each in self._waiting if each not in set(group)]
        for work in (each for each in group if each.is_a("op.empty") and each.defines & later):
            self._keep(builder.make("mesh.buffer", work.op.args, dict(work.op.attrs), like=work.op))
        group = [each for each in group if not each.defines & self._known]
        stores = (each.op for each in group if each.is_a("op.store") and each.op.args[0].name in self._known)
        homes = {op.args[1]: op for op in stores if self._writes[op.args[0].name] == 1 and _is_whole(op)}
        body: list[Statement] = []
        loads = []
        for work in (each for each in group if each.op not in homes.values() or not self._is_made(each, group)):
            body += work.piece
            for x in (self._value(name) for name in sorted(work.defines)):
                if x in homes or x.name in later:
                    loads.append(self._pass_on(x, homes[x].args[0] if x in homes else None, body, work.op))
        body = self._with_recipes(body)
        if all(isinstance(x, Op) and (x.name in ("op.load", "op.store") or is_view(x)) for x in body):
            builder.statements += self._renamed(body)
        else:
            self._call(body, where)
        for load in (each for each in loads if each.result.name in later):
            if not load.result.shape and load.result.dtype in (i64, bool_):
                self._keep(replace(load, id=builder.names.next_id()))
            else:
                self._recipes = {load.result.name: load} | self._recipes

    def _is_made(self, store: _Work, group: Sequence[_Work]) -> bool:
        return any(str(store.op.args[1]) in each.defines for each in group)

    def _pass_on(self, x: Value, home: Value | None, body: list[Statement], op: Op | None) -> Op:
        """Stores a value for later stretches. This one then reads it from there too, and so keeps no copy."""
        builder = self._builder
        if is_tensor(x) or not self._known.issuperset(names_in(x.shape)):
            raise unsupported("a sharded value whose shape depends on data", body[-1].where, "give it a fixed shape")
        if home is None:
            self._keep(made := builder.make("mesh.buffer", (x.shape,), {"dtype": x.dtype}, hint=x.name))
            home = self._values[made.result.name] = made.result
        load = replace(builder.make("load", (home,), {}), results=(x,))
        if op is None or len(op.results) > 1:
            body.append(builder.make("store", (home, x), {}))
        else:
            first = Value(builder.names.fresh(x.name), x.type)
            body[-1:] = replace(op, results=(first,)), builder.make("store", (home, first), {}), load
        return load

    def _with_recipes(self, body: Sequence[Statement]) -> list[Statement]:
        """Each comes just before the first statement that wants it, or before the marks around that statement."""
        done: list[Statement] = []
        made = {name for each in body for name in defined_names(each)}

        def add(statements: Block) -> None:
            for name in _mentioned(statements):
                if name in self._recipes and name not in made:
                    made.add(name)
                    add((replace(self._recipes[name], id=self._builder.names.next_id()),))
            done.extend(statements)

        for piece in pieces(tuple(body)):
            add(piece)
        return done

    def _renamed(self, body: Sequence[Statement]) -> list[Statement]:
        with self._builder.block() as statements:
            Cloner(self._builder).block(tuple(body))
        return statements

    def _call(self, body: Sequence[Statement], where: Any) -> None:
        inner = Builder(self._builder.names, where)
        own = {name for each in walk(body) for name in defined_names(each)}
        names = _mentioned(body)
        extents = names_in(tuple(self._value(name).shape for name in names))
        taken = sorted((self._value(x) for x in dict.fromkeys([*extents, *names]) if x not in own), key=is_tensor)
        for each in taken:
            inner.keep_parameter(each, each.name in self._sizes)
        name = inner.names.fresh(f"kernel_{len(self.stretches)}")
        inner.do("wsp.begin", name=name, kind="workload")
        inner.statements += body
        inner.do("wsp.end")
        self.stretches.append(inner.finish(name))
        self._builder.do("call", self.stretches[-1].callee, *taken)

    def _directing(self, statement: Statement) -> Statement:
        if isinstance(statement, If):
            return replace(statement, then=self.block(statement.then), otherwise=self.block(statement.otherwise))
        assert isinstance(statement, Loop)
        self._known.update(defined_names(statement))
        axes = tuple(replace(axis, step=axis.step or _SPAN) for axis in statement.axes)
        return replace(statement, axes=axes, body=self.block(statement.body, statement.until))


def _is_whole(store: Op) -> bool:
    return isinstance(store.args[1], Value) and store.args[1].shape == store.args[0].shape


def _mentioned(statements: Iterable[Statement]) -> list[str]:
    """The names that they take from outside, with those in the shapes that they make."""
    statements = list(statements)
    own = {name for each in walk(statements) for name in defined_names(each)}
    shapes = names_in(tuple(x.shape for op in walk_ops(statements) for x in op.results))
    return list(dict.fromkeys([*free_names(statements), *(name for name in shapes if name not in own)]))
