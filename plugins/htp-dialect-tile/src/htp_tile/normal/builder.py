"""Builds functions in normal form, one typed statement at a time."""

from __future__ import annotations

import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import htp
from htp_tile.contracts import find_intrinsic
from htp_tile.dtypes import BUILT_IN, DType
from htp_tile.normal.facts import Facts
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement
from htp_tile.normal.types import INDEX, Shape, Type
from htp_tile.normal.values import Operand, Value, active_builder, canonical, type_of
from htp_tile.symbolic import Expr, Index, symbol

_SNAPSHOT_WORDS = "op normal min max range reversed inf nan size Tile Tensor Variable TensorVariable Pointer"
_RESERVED = frozenset([*_SNAPSHOT_WORDS.split(), "SIGNATURE", "SITES", "__debug__", *BUILT_IN, *keyword.kwlist])


class Names:
    """Hands out the names and statement ids of one module."""

    def __init__(self) -> None:
        self.taken: set[str] = set(_RESERVED)
        self.last_id = 0
        self._counts: dict[str, int] = {}

    def fresh(self, hint: str = "") -> str:
        """An unused identifier, as near to `hint` as can be."""
        stem = unicodedata.normalize("NFKC", hint)
        if not stem.isidentifier():
            stem = re.sub(r"^\d+|\W", "", stem, flags=re.ASCII)
        name = stem
        while not name or name in self.taken:
            self._counts[stem] = count = self._counts.get(stem, 0) + 1
            name = f"{stem}_{count}" if stem else f"t{count}"
        self.taken.add(name)
        return name

    def next_id(self) -> int:
        self.last_id += 1
        return self.last_id


@dataclass
class OpenLoop:
    """A loop whose body is being built. Set `until` to a bool to leave the loop after an iteration where it holds."""

    axes: tuple[Axis, ...]
    until: Operand | None = None

    @property
    def index(self) -> Expr:
        return symbol(self.axes[0].index)


class Builder:
    """Appends to the innermost open block. Inside `with builder:`, operators on values append to it too."""

    def __init__(self, names: Names | None = None, where: htp.Location | None = None) -> None:
        self.names = names or Names()
        self.where = where
        self.facts = Facts()
        self.statements: list[Statement] = []
        self.parameters: list[Value] = []
        self._sizes: set[str] = set()
        self._tokens: list[Any] = []

    def __enter__(self) -> Builder:
        self._tokens.append(active_builder.set(self))
        return self

    def __exit__(self, *_: object) -> None:
        active_builder.reset(self._tokens.pop())

    def parameter(self, hint: str, type_: Type, size: bool = False) -> Value:
        """Add a parameter. A `size` is an i64 that is never negative."""
        return self.keep_parameter(Value(self.names.fresh(hint), type_), size)

    def keep_parameter(self, parameter: Value, size: bool = False) -> Value:
        self.parameters.append(parameter)
        if parameter.type == INDEX:
            self.facts.define(parameter.name, (0,) if size else ())
        if size:
            self._sizes.add(parameter.name)
        return parameter

    def finish(self, name: str, results: Sequence[Operand] = (), inline: bool = False) -> Function:
        parameters, body = tuple(self.parameters), tuple(self.statements)
        return Function(name, parameters, body, canonical(results), frozenset(self._sizes), inline)

    def make(self, name: str, args: Sequence[Any], attrs: dict[str, Any], like: Op | None = None, hint: str = "") -> Op:
        """A typed statement, not yet appended. It takes over the id, place and result names of `like`."""
        name = name if "." in name else "op." + name
        intrinsic, args = find_intrinsic(name), canonical(args)
        try:
            inferred = intrinsic.rule(*args, **attrs)
        except TypeError as error:
            types = ", ".join(f"{arg}: {arg.type}" if isinstance(arg, Value) else str(arg) for arg in args)
            raise htp.Error(
                "tile.invalid-form",
                f"`{name}({types})` breaks the intrinsic's contract: {error}",
                where=self.where,
                hint="the pass or plugin that built this statement is at fault",
            ) from error
        results = inferred if isinstance(inferred, tuple) else () if inferred is None else (inferred,)
        if like is not None and len(like.results) == len(results):
            values = tuple(Value(old.name, new) for old, new in zip(like.results, results, strict=True))
            return Op(like.id, like.where, name, intrinsic, tuple(args), attrs, values)
        values = tuple(Value(self.names.fresh(hint), each) for each in results)
        return Op(self.names.next_id(), self.where, name, intrinsic, tuple(args), attrs, values)

    def append(self, op: Op) -> Op:
        self.statements.append(op)
        for result in op.results:
            if result.type == INDEX:
                bounds = op.intrinsic.bounds(*op.args, **op.attrs) if op.intrinsic.bounds else ()
                self.facts.define(result.name, *bounds)
        return op

    def op(self, intrinsic: str, /, *args: Any, named: str = "", **attrs: Any) -> Value:
        """Append an intrinsic with one result, whose name will be near `named`. `"add"` is short for `"op.add"`."""
        return self.append(self.make(intrinsic, args, attrs, hint=named)).result

    def do(self, intrinsic: str, /, *args: Any, named: str = "", **attrs: Any) -> tuple[Value, ...]:
        """Append an intrinsic with any number of results."""
        return self.append(self.make(intrinsic, args, attrs, hint=named)).results

    def full(self, value: Operand, dtype: DType, shape: Shape = (), named: str = "") -> Value:
        """A literal or a scalar as a value of this shape."""
        return self.op("full", value, shape, dtype=dtype, named=named)

    def cast(self, value: Operand, dtype: DType) -> Value:
        if isinstance(value, Value) and value.dtype is dtype:
            return value
        return self.op("cast", value, dtype=dtype)

    def variable(self, initial: Operand, named: str = "") -> Value:
        """A variable that starts as `initial`."""
        held = type_of(initial)
        variable = self.op("variable", held.shape, dtype=held.dtype, named=named)
        self.set(variable, initial)
        return variable

    def get(self, variable: Value) -> Value:
        return self.op("get", variable)

    def set(self, variable: Value, value: Operand) -> None:
        self.do("set", variable, value)

    @contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collect statements apart from the current block."""
        outer, self.statements = self.statements, []
        try:
            yield self.statements
        finally:
            self.statements = outer

    def axis(self, start: Index, stop: Index, step: Index | None = 1, named: str = "i", spans: bool = False) -> Axis:
        index = self.names.fresh(named)
        return Axis(index, start, stop, step, self.names.fresh(f"{index}_size") if spans else None)

    @contextmanager
    def loop(
        self, axes: Iterable[Axis] = (), parallel: bool = False, reverse: bool = False, like: Loop | None = None
    ) -> Iterator[OpenLoop]:
        opened = OpenLoop(tuple(axes))
        number, where = (like.id, like.where) if like else (self.names.next_id(), self.where)
        for axis in opened.axes:
            self.facts.define(axis.index, (axis.start,), (axis.stop - 1,))
            if axis.size is not None:
                room = axis.stop - symbol(axis.index)
                self.facts.define(axis.size, (1,), (room,) if axis.step is None else (room, axis.step))
        with self.block() as body:
            yield opened
        self.statements.append(Loop(number, where, opened.axes, tuple(body), parallel, reverse, opened.until))

    @contextmanager
    def range(self, start: Index, stop: Index, step: Index = 1, named: str = "i") -> Iterator[Expr]:
        with self.loop([self.axis(start, stop, step, named)]) as opened:
            yield opened.index

    @contextmanager
    def spans(self, start: Index, stop: Index, size: Index, named: str = "i") -> Iterator[tuple[Expr, Expr]]:
        """A sequential loop that gives each span's start and size."""
        axis = self.axis(start, stop, size, named, spans=True)
        with self.loop([axis]):
            yield symbol(axis.index), symbol(axis.size or "")

    def branch(self, condition: Operand, then: Block, otherwise: Block = (), like: If | None = None) -> None:
        """Append an `if` of blocks that are already built."""
        number, where = (like.id, like.where) if like else (self.names.next_id(), self.where)
        self.statements.append(If(number, where, condition, then, otherwise))

    @contextmanager
    def when(self, condition: Operand) -> Iterator[None]:
        with self.block() as then:
            yield
        self.branch(condition, tuple(then))

    def choose(self, condition: Operand, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        """Append an `if` with an `else`. Given a literal, build only the branch that it takes."""
        if isinstance(condition, bool):
            (then if condition else otherwise)()
            return
        with self.block() as first:
            then()
        with self.block() as second:
            otherwise()
        self.branch(condition, tuple(first), tuple(second))
