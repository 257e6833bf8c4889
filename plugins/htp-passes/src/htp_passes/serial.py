"""What happens one element after another: scans, folds, atomics and sorts, as loops."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import htp
from htp_passes.cloning import Cloner
from htp_passes.turns import serialised
from htp_tile.dtypes import bool_, f32, i32, i64, integer
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, walk_ops
from htp_tile.normal.types import INDEX, Shape
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Callee, Operand, Value
from htp_tile.portable.combining import UPDATES
from htp_tile.symbolic import Expr, Index

_SERIAL = ("op.scan", "op.fold", "op.atomic", "op.call")


class Serialise(htp.Pass):
    """For cores that can't update an element atomically: a parallel loop that has an atomic runs on one."""

    requires = ("tile.normal-form",)

    def match(self, unit: htp.Unit, context: htp.Context) -> bool:
        assert isinstance(unit, TileUnit)
        return len(unit.functions) > 1 or any(op.name in _SERIAL for op in walk_ops(unit.entry.body))

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        done: dict[str, Function] = {}
        for each in unit.functions:
            done[each.name] = _Serialiser(each, unit.names, done).run()
        unit.functions = [done[unit.entry.name]]


@contextmanager
def each_index(builder: Builder, shape: Shape) -> Iterator[tuple[Index, ...]]:
    with ExitStack() as loops:
        yield tuple(loops.enter_context(builder.range(0, extent)) for extent in shape)


def element(builder: Builder, x: Operand, index: Sequence[Index]) -> Operand:
    return builder.op("slice", x, tuple(index)) if isinstance(x, Value) and x.shape else x


class _Serialiser(Rewriter):
    def __init__(self, function: Function, names: Names, callees: dict[str, Function]) -> None:
        super().__init__(function, names)
        self._callees = callees

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        super().loop(loop, axes)
        if loop.parallel and any(op.name == "op.atomic" for op in walk_ops(loop.body)):
            made = self.builder.statements.pop()
            assert isinstance(made, Loop)
            self.builder.statements += serialised(made, self.builder.names)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name not in _SERIAL:
            super().op(op, args)
            return
        for old, new in zip(op.results, getattr(self, f"_{op.intrinsic.name}")(*args, **op.attrs), strict=True):
            self.replace(old, new if isinstance(new, Value | Expr) else self.builder.full(new, old.dtype))

    def _call(self, callee: Callee, *arguments: Any) -> tuple[Any, ...]:
        function, cloner, where = self._callees[callee.name], Cloner(self.builder), self.builder.where
        for parameter, given in zip(function.parameters, arguments, strict=True):
            cloner.replace(
                parameter, given if isinstance(given, Value | Expr) else self.builder.full(given, parameter.dtype)
            )
            for own, extent in zip(parameter.shape, getattr(given, "shape", ()), strict=True):
                if isinstance(own, Expr) and own.name:
                    cloner.replace(Value(own.name, INDEX), extent)
        cloner.block(function.body)
        self.builder.where = where
        return tuple(cloner.mapped(function.results))

    def _scan(self, combine: Callee, xs: Sequence[Value], captured: Any, *, axis: int) -> list[Value]:
        builder, shape = self.builder, xs[0].shape
        results = [builder.op("empty", shape, dtype=each.dtype, named="scanned") for each in xs]
        with each_index(builder, (*shape[:axis], *shape[axis + 1 :])) as line:
            totals = [builder.op("variable", (), dtype=each.dtype, named="total") for each in xs]
            with builder.range(0, shape[axis]) as at:
                index = (*line[:axis], at, *line[axis:])
                later = [element(builder, each, index) for each in xs]
                builder.choose(
                    builder.op("eq", at, 0),
                    lambda: self._assign(totals, later),
                    lambda: self._assign(totals, self._call(combine, *map(builder.get, totals), *later, *captured)),
                )
                for result, total in zip(results, totals, strict=True):
                    builder.do("store", builder.op("slice", result, index), builder.get(total))
        return [builder.op("load", each) for each in results]

    def _fold(self, combine: Callee, xs: Sequence[Value], initial: Any, captured: Any, *, axis: int) -> list[Value]:
        builder, shape = self.builder, xs[0].shape
        kept = (*shape[:axis], *shape[axis + 1 :])
        results = [builder.op("empty", kept, dtype=each.dtype, named="folded") for each in xs]
        with each_index(builder, kept) as line:
            totals = [
                builder.variable(builder.full(start, x.dtype), "total") for start, x in zip(initial, xs, strict=True)
            ]
            with builder.range(0, shape[axis]) as at:
                later = [element(builder, each, (*line[:axis], at, *line[axis:])) for each in xs]
                self._assign(totals, self._call(combine, *map(builder.get, totals), *later, *captured))
            for result, total in zip(results, totals, strict=True):
                builder.do("store", builder.op("slice", result, line), builder.get(total))
        return [builder.op("load", each) for each in results]

    def _assign(self, variables: Sequence[Value], values: Sequence[Operand]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self.builder.set(variable, value)

    def _atomic(self, x: Value, indices: Any, mask: Operand, *values: Operand, kind: str, **_: Any) -> list[Value]:
        builder = self.builder
        shape = max((each.shape for each in (*indices, mask, *values) if isinstance(each, Value)), key=len, default=())
        olds = builder.op("empty", shape, dtype=x.dtype, named="old")
        builder.do("store", olds, builder.full(0, x.dtype))
        with each_index(builder, shape) as at, builder.when(element(builder, mask, at)):
            index = [element(builder, each, at) for each in indices]
            old = builder.op("gather", x, index, True, builder.full(0, x.dtype))
            new, *expected = (builder.full(element(builder, each, at), x.dtype) for each in values)
            if kind == "cas":
                bits = [
                    builder.op("bitcast", each, dtype=integer(x.dtype.bits)) if x.dtype.is_float else each
                    for each in (old, *expected)
                ]
                new = builder.op("select", builder.op("eq", *bits), new, old)
            builder.do("scatter", x, index, True, builder.op(UPDATES[kind], old, new) if kind in UPDATES else new)
            builder.do("store", builder.op("slice", olds, at), old)
        return [builder.op("load", olds)]


def argsort_by_ranks(builder: Builder, x: Value, *, axis: int, descending: bool = False) -> Value:
    """An element's rank is the number of those that come before it."""
    x, length = builder.cast(x, f32) if x.dtype.is_narrow or x.dtype is bool_ else x, x.shape[axis]
    order = builder.op("empty", x.shape, dtype=i64, named="order")
    with each_index(builder, (*x.shape[:axis], *x.shape[axis + 1 :])) as line, builder.range(0, length) as at:
        keys = builder.op("slice", x, (*line[:axis], (0, length, 1), *line[axis:]))
        key: Operand = element(builder, keys, (at,))
        is_earlier = builder.op("lt", builder.op("arange", 0, length, 1), at)
        before = builder.op("gt" if descending else "lt", keys, key) | (builder.op("eq", keys, key) & is_earlier)
        if x.dtype.is_float:
            before |= builder.op("ne", key, key) & (builder.op("eq", keys, keys) | is_earlier)
        rank = builder.cast(builder.op("reduce", builder.cast(before, i32), kind="sum", axis=0), i64)
        builder.do("store", builder.op("slice", order, (*line[:axis], rank.index, *line[axis:])), at)
    return builder.op("load", order)
