"""The state of one capture: the function being built, what is known so far, and the errors found."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

import htp
from htp.diagnostics import Note
from htp_tile import symbolic
from htp_tile.declaration import Declaration
from htp_tile.frontend.budget import BudgetedBuilder
from htp_tile.frontend.intervals import Intervals
from htp_tile.frontend.undoing import Undo, record_changes, undoable
from htp_tile.language.primitives import active_tracer
from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Function, Statement
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index

if TYPE_CHECKING:
    from htp_tile.program import Kernel


class Poisoned(Exception):
    """Abandons a statement that needs a value whose error is already recorded."""


@dataclass(eq=False)
class Hole:
    """A place for statements that are not known yet. `tidying` replaces it by them."""

    statements: list[Statement] = field(default_factory=list)


class DatedNames(Names):
    """Knows the order in which names were handed out, and what each was to be called."""

    def __init__(self) -> None:
        super().__init__()
        self.born: dict[str, int] = {}
        self.hints: dict[str, str] = {}

    def fresh(self, hint: str = "") -> str:
        name = super().fresh(hint)
        self.born[name] = len(self.born)
        self.hints[name] = hint
        return name


class Tracer:
    call: Callable[[Any, list[Any], dict[str, Any]], Any]
    """Calls any function as the kernel's source would: a helper is inlined. The interpreter sets it."""
    bindings: Callable[[], Mapping[str, Any]]
    """The dims and dtype variables of the kernel being traced. The interpreter sets it."""
    declaration: Declaration
    """Of the kernel that Python calls."""
    sizes: dict[str, Index]
    """What the names in its annotations stand for."""

    def __init__(self, where: htp.Location | None = None) -> None:
        self.names = DatedNames()
        self.builder = BudgetedBuilder(self.names, where)
        self.facts = self.builder.facts
        self.intervals = Intervals(self.facts)
        self.undo: Undo = []
        for holder in (self.names, self.facts, self.intervals):
            record_changes(holder, self.undo)
        self.functions: list[Function] = []
        self.errors: list[htp.Error] = []
        self.conditions = 0  # how many run-time branches enclose this point
        self.written: set[str] = undoable(set(), self.undo)  # the `Tensor.roots` written so far
        self.merged: set[str] = undoable(set(), self.undo)  # those loaded where they met a tile from another path
        self.slice_bounds: dict[str, Index] = undoable({}, self.undo)
        """For a bound that may count from the end, its value as arithmetic."""
        self.sums: dict[str, Index] = undoable({}, self.undo)
        """For an opaque integer, the polynomial that it equals modulo 2**64."""
        self.recipes: dict[str, tuple[str, Index, Index]] = undoable({}, self.undo)  # and the operation that made it
        self.wanted_name: tuple[htp.Location | None, str] = (None, "")
        self.tables: dict[str, Any] = {}  # plugins' own, by name
        self.around_calls: Callable[[Kernel], AbstractContextManager[object]] = lambda kernel: nullcontext()
        """A plugin may replace it, to be told of every kernel that is inlined."""
        self.needs: list[tuple[str, str]] = []
        """A dialect that the program uses, and a capability that it needs before those of its intrinsics."""
        self.around_runs: list[Callable[[Any], Any]] = []
        """Each takes the function that runs the package, and gives the one that a call of the kernel runs."""
        self._known: dict[Any, Any] = {}

    @contextmanager
    def activated(self) -> Iterator[None]:
        token = active_tracer.set(self)
        try:
            with self.builder:
                yield
        finally:
            active_tracer.reset(token)

    @property
    def region(self) -> object:
        """Stands for the innermost run-time block."""
        return self.builder.statements

    @property
    def name_here(self) -> str:
        """The user's variable, if the expression at hand is all that is assigned to it."""
        return self.wanted_name[1] if self.wanted_name[0] is self.builder.where else ""

    def once(self, intrinsic: str, *args: Any, **attrs: Any) -> Value:
        """A pure statement on integers, shared with an equal one that is in scope, so that sizes compare equal."""
        key = (intrinsic, args, tuple(attrs.items()))
        if key not in self._known:
            self._known[key] = self.builder.op(intrinsic, *args, **attrs)
        return cast(Value, self._known[key])

    def note_in_scope(self, key: Hashable, value: Any) -> None:
        """Remember something for the rest of this run-time block, and for the blocks inside it."""
        self._known["noted", key] = value

    def in_scope(self, key: Hashable) -> Any:
        return self._known.get(("noted", key))

    def check(self, condition: Operand, *values: Operand, code: str, message: str, hint: str = "") -> None:
        """Fail at run time unless the condition holds."""
        if condition is not True and (condition is False or ("check", condition) not in self._known):
            self._known["check", condition] = True
            self.builder.do("check", condition, *values, code=code, message=message, hint=hint)

    def assume_size(self, name: str) -> None:
        """Record that an i64 is the length of something that exists."""
        self.facts.define(name, (0,))
        self.intervals.sizes.add(name)

    @contextmanager
    def scoped(self) -> Iterator[None]:
        """What is computed inside is not shared with what follows."""
        outer, self._known = self._known, dict(self._known)
        try:
            yield
        finally:
            self._known = outer

    @contextmanager
    def branch(self) -> Iterator[list[Statement]]:
        """Collect statements that may not run."""
        self.conditions += 1
        try:
            with self.scoped(), self.builder.block() as statements:
                yield statements
        finally:
            self.conditions -= 1

    def hole(self) -> Hole:
        hole = Hole()
        self.builder.statements.append(cast(Statement, hole))
        return hole

    @contextmanager
    def filling(self, hole: Hole, where: htp.Location | None = None) -> Iterator[None]:
        builder = self.builder
        outer = builder.statements, self._known, builder.where
        builder.statements, self._known, builder.where = hole.statements, {}, where or builder.where
        try:
            yield
        finally:
            builder.statements, self._known, builder.where = outer

    @property
    def now(self) -> int:
        return len(self.names.born)

    def existed(self, operand: Operand, moment: int) -> bool:
        """Whether all that a live operand mentions was defined before `moment`, and so is in scope there."""
        names: Iterable[str] = (operand.name,) if isinstance(operand, Value) else symbolic.names(cast(Index, operand))
        return all(self.names.born[name] < moment for name in names)

    def checkpoint(self) -> Callable[[], None]:
        """A function that takes back, once, all that is traced from now on."""
        last_id, known = self.names.last_id, dict(self._known)
        lists: list[list[Any]] = [self.builder.statements, self.errors, self.functions, self.needs]
        lists.append(self.intervals.shapes)
        lengths, undone = [len(each) for each in lists], len(self.undo)

        def roll_back() -> None:
            self.names.last_id, self._known = last_id, known
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            while len(self.undo) > undone:
                self.undo.pop()()

        return roll_back


def current() -> Tracer:
    return cast(Tracer, active_tracer.get())


def emit(intrinsic: str, /, *args: Any, **attrs: Any) -> Value:
    """Append an intrinsic with one result."""
    return current().builder.op(intrinsic, *args, **attrs)


def error(code: str, message: str, hint: str = "", notes: Iterable[Note] = ()) -> htp.Error:
    """An error at the expression being traced."""
    tracer = active_tracer.get(None)
    return htp.Error(code, message, where=tracer and tracer.builder.where, hint=hint, notes=notes)
