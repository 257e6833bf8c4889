"""Translates one function in normal form into Python that calls the intrinsics' references.

Values and constants all live in one list of slots, which leaves a frame's locals to the user's own names, and lets
any run of statements become a function of its own.
"""

from __future__ import annotations

import builtins
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np

import htp
from htp_tile.normal.analyses import last_uses
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement
from htp_tile.normal.types import INDEX
from htp_tile.normal.values import Callee, Operand, Value, is_literal, names_in, type_of
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.portable.shaping import literal
from htp_tile.reference import loops, turns, watch
from htp_tile.reference.frames import Frame, callee_name, callers_of
from htp_tile.symbolic import Call, Expr, Index

_DEEPEST_NESTING = 15  # Python refuses more than 20 blocks
Replace = Callable[[Op, Callable[..., Any]], Callable[..., Any]]


class Translation:
    """`body(slots)` runs the function on a copy of `slots`, and keeps its position in `places` in slot 0."""

    def __init__(
        self,
        function: Function,
        callees: Callable[[str], Callable[..., Any]],
        open_sizes: Mapping[tuple[str, str], loops.OpenSize],
        shown_names: Sequence[str] = (),
        where: htp.Location | None = None,
        replace: Replace | None = None,
        frees: bool = False,
    ) -> None:
        self._replace = replace
        self._dying = dict(_deaths(function.body, names_in(function.results))) if frees else {}
        self.slots: list[Any] = [0]
        self.places: list[htp.Location | None] = [where]
        self._function = function
        self._callees = callees
        self._open_sizes = open_sizes
        self._named: dict[str, int] = {}
        self._constants: dict[int, int] = {}
        self.parameter_slots = [self._slot(parameter.name) for parameter in function.parameters]

        first = next((each.where for each in function.body if each.where), htp.Location(function.name, 1))
        callers = () if where else callers_of(first)
        frame = Frame(function.name, where or first, callers)
        for name, slot in zip(shown_names, self.parameter_slots, strict=False):
            frame.add(0, f"{frame.local(name)} = {self._constant(watch.plain)}(v[{slot}])", None)
        self._block(frame, function.body, 0)
        frame.add(0, f"return {_tuple(map(self._result, function.results))}", None)
        self.body = frame.compile()

    def _slot(self, name: str) -> int:
        if name not in self._named:
            self._named[name] = len(self.slots)
            self.slots.append(None)
        return self._named[name]

    def _name(self, name: str) -> str:
        return f"v[{self._slot(name)}]"

    def _constant(self, value: object) -> str:
        if id(value) not in self._constants:
            self._constants[id(value)] = len(self.slots)
            self.slots.append(value)
        return f"v[{self._constants[id(value)]}]"

    def _index(self, index: Index) -> str:
        if not isinstance(index, Expr):
            return repr(index)
        terms = [
            "*".join([*map(self._factor, factors), *([str(scale)] if scale != 1 or not factors else [])])
            for factors, scale in index.terms
        ]
        is_one_factor = len(terms) == 1 and len(index.terms[0][0]) == 1 and index.terms[0][1] == 1
        return terms[0] if is_one_factor else f"((({'+'.join(terms)})+{2**63}&{2**64 - 1})-{2**63})"

    def _factor(self, factor: str) -> str:
        if not isinstance(factor, Call):
            return self._name(factor)
        left, right = self._index(factor.left), self._index(factor.right)
        if factor.kind in ("//", "%") and isinstance(factor.right, int) and factor.right > 0:
            return f"({left}{factor.kind}{right})"
        return f"{self._constant(_CALLS[factor.kind])}({left},{right})"

    def _argument(self, argument: Any) -> str:
        if isinstance(argument, Value):
            return self._name(argument.name)
        if isinstance(argument, Expr):
            return self._index(argument)
        if isinstance(argument, tuple):
            return _tuple(map(self._argument, argument))
        if isinstance(argument, Callee):
            return self._constant(self._callees(argument.name))
        return repr(argument) if argument is None or type(argument) in (int, bool) else self._constant(argument)

    def _result(self, operand: Operand) -> str:
        if isinstance(operand, bool | float):
            return self._constant(literal(operand, type_of(operand).dtype))
        return self._argument(operand)

    def _elementwise_arguments(self, op: Op) -> Iterator[str]:
        for operand, dtype in zip(op.args, operand_dtypes(op.name, op.args), strict=True):
            if is_literal(operand):
                yield self._constant(literal(operand, dtype))
            elif isinstance(operand, Expr):
                yield f"{self._constant(np.int64)}({self._index(operand)})"
            else:
                yield self._argument(operand)

    def _block(self, frame: Frame, block: Sequence[Statement], depth: int) -> None:
        def inlined_by(statement: Statement) -> htp.Location | None:
            callers, known = callers_of(statement.where) if statement.where else (), len(frame.callers)
            return callers[known] if len(callers) > known and callers[:known] == frame.callers else None

        if not block:
            frame.add(depth, "pass", None)
        elif depth > _DEEPEST_NESTING:
            self._outline(frame, Frame(frame.name, frame.where, frame.callers), block, depth, None)
            return
        for call, group in groupby(block, inlined_by):
            statements = list(group)
            if call is None:
                for statement in statements:
                    self._statement(frame, statement, depth)
                    if names := self._dying.get(statement):
                        frame.add(depth, f"{' = '.join(map(self._name, names))} = None", statement.where)
            elif first := statements[0].where:
                inside = (*callers_of(first), first)[len(frame.callers) + 1]
                self._outline(frame, Frame(callee_name(call), inside, (*frame.callers, call)), statements, depth, call)

    def _outline(
        self, frame: Frame, inner: Frame, block: Sequence[Statement], depth: int, call: htp.Location | None
    ) -> None:
        self._block(inner, block, 0)
        frame.add(depth, f"{self._constant(inner.compile())}(v)", call)

    def _statement(self, frame: Frame, statement: Statement, depth: int) -> None:
        where = statement.where
        if isinstance(statement, If):
            frame.add(depth, f"if {self._argument(statement.condition)}:", where)
            self._block(frame, statement.then, depth + 1)
            if statement.otherwise:
                frame.add(depth, "else:", where)
                self._block(frame, statement.otherwise, depth + 1)
            return
        self.places.append(where)
        frame.add(depth, f"v[0] = {len(self.places) - 1}", where)
        if isinstance(statement, Op):
            frame.add(depth, self._op(frame, statement), where)
            return
        if statement.parallel and any(isinstance(op, Op) and op.intrinsic.effects.meets for op in statement.body):
            self._in_turns(frame, statement, depth)
            return
        frame.add(depth, self._header(statement), where)
        self._block(frame, statement.body, depth + 1)
        if statement.until is not None:
            frame.add(depth + 1, f"if {self._argument(statement.until)}: break", where)

    def _in_turns(self, frame: Frame, loop: Loop, depth: int) -> None:
        """Iterations that wait for each other: each runs the body on slots of its own."""
        inner = Frame(frame.name, frame.where, frame.callers)
        self._block(inner, loop.body, 0)
        body, indices = inner.compile(), [self._slot(axis.index) for axis in loop.axes]

        def iterate(slots: list[Any], point: tuple[int, ...]) -> None:
            own = slots.copy()
            for slot, index in zip(indices, point, strict=True):
                own[slot] = index
            try:
                body(own)
            except Exception:
                slots[0] = own[0]
                raise

        def run(slots: list[Any], *ranges: range) -> None:
            turns.take_turns([partial(iterate, slots, point) for point in loops.grid(*ranges)])

        frame.add(depth, f"{self._constant(run)}(v,{','.join(map(self._range, loop.axes))})", loop.where)

    def _header(self, loop: Loop) -> str:
        if not loop.axes:
            return "while True:"
        targets = [_tuple(map(self._name, (a.index, a.size))) if a.size else self._name(a.index) for a in loop.axes]
        ranges = ",".join(map(self._range, loop.axes))
        if loop.parallel:
            return f"for {_tuple(targets)} in {self._constant(watch.parallel)}({ranges}):"
        return f"for {targets[0]} in {f'{self._constant(reversed)}({ranges})' if loop.reverse else ranges}:"

    def _range(self, axis: Axis) -> str:
        step = self._open_sizes[self._function.name, axis.index] if axis.step is None else axis.step
        bounds = ",".join(map(self._argument, (axis.start, axis.stop, step)))
        return f"{self._constant(loops.Spans if axis.size else loops.ints)}({bounds})"

    def _op(self, frame: Frame, op: Op) -> str:
        if op.name == "op.bind":
            shown = self._constant(_span_as_slice if isinstance(op.args[0], tuple) else watch.plain)
            return f"{frame.local(op.attrs['name'])} = {shown}({self._argument(op.args[0])})"
        if op.name == "op.breakpoint":
            return f"{self._constant(builtins.breakpoint)}()"
        reference = watch.checked_reference(op)
        reference = self._replace(op, reference) if self._replace else reference
        arguments = self._elementwise_arguments(op) if op.intrinsic.elementwise else map(self._argument, op.args)
        call = f"{self._constant(partial(reference, **op.attrs) if op.attrs else reference)}({','.join(arguments)})"
        targets = [self._name(result.name) for result in op.results]
        if not targets:
            return call
        is_one = op.intrinsic.elementwise or not isinstance(op.intrinsic.rule(*op.args, **op.attrs), tuple)
        lines = [f"{targets[0] if is_one and len(targets) == 1 else _tuple(targets)} = {call}"]
        for target, result in zip(targets, op.results, strict=True):
            if result.type == INDEX:
                lines.append(f"{target} = {self._constant(int)}({target})")
        return "; ".join(lines)


def _deaths(block: Block, kept: Sequence[str]) -> Iterator[tuple[Statement, list[str]]]:
    """The tensors and tiles that each statement is the last to use."""
    last, dying = last_uses(block), defaultdict(list)
    for at, statement in enumerate(block):
        for each in statement.results if isinstance(statement, Op) else ():
            if each.shape and each.name not in kept:
                dying[block[last.get(each.name, at)]].append(each.name)
        for inner in statement.blocks:
            yield from _deaths(inner, ())
    yield from dying.items()


def _span_as_slice(span: tuple[int, int]) -> slice:
    return slice(span[0], span[0] + span[1])


def _tuple(items: Any) -> str:
    return f"({''.join(item + ',' for item in items)})"


_CALLS: dict[str, Callable[[int, int], int]] = {
    "min": min,
    "max": max,
    "//": lambda a, b: (a // b + 2**63) % 2**64 - 2**63 if b else 0,
    "%": lambda a, b: a % b if b else 0,
}
