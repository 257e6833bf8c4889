"""Walks traced statements from the last, appending those that give their gradients.

A branch or a loop is run again, on copies of its variables, to have its values. A loop keeps each turn's on a tape.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from htp_graph import segments
from htp_graph.autodiff.rules import RULES, zeros_like
from htp_graph.custom import RULES as CUSTOM
from htp_passes.cloning import Cloner, iterations
from htp_passes.tiles import reduced
from htp_passes.turns import count_of
from htp_tile import frontend
from htp_tile.dtypes import DType, f32
from htp_tile.frontend.broadcasting import conform
from htp_tile.frontend.tidying import filled
from htp_tile.normal.analyses import defined_names
from htp_tile.normal.statements import Block, If, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import VariableType, whole
from htp_tile.normal.values import Value, leaves

Gradients = dict[Value, Value]
_WRITES = ("op.set", "op.store")
_UNROLLED = 16  # turns


def _values(statements: Iterable[Statement]) -> list[Value]:
    return list(dict.fromkeys(x for op in walk_ops(statements) for x in leaves(op.args) if isinstance(x, Value)))


def _free(statement: Statement) -> list[Value]:
    own = {name for each in walk([statement]) for name in defined_names(each)}
    return [each for each in _values([statement]) if each.name not in own]


def _refusal(what: str, statement: Statement, hint: str) -> Exception:
    frontend.current().builder.where = statement.where
    return frontend.error("graph.not-differentiable", f"no gradient is known for {what}", hint)


class Backward:
    """`active` are the values, variables and tensors that depend on what the gradient is for."""

    def __init__(self, inputs: Iterable[Value]) -> None:
        self._builder, self.active = frontend.current().builder, set(inputs)
        self._before: dict[Statement, dict[Value, Value]] = {}  # what a compound statement's variables held
        self._roots: dict[Value, Value] = {}

    def forward(self, block: Block) -> Block:
        """Appends the statements, with what their gradient will need."""
        builder, first = self._builder, len(self._builder.statements)
        for each in block:
            if isinstance(each, Loop) and _is_short(each):
                for body in iterations(self._builder, each):
                    self.forward(body)
                continue
            if each.blocks:
                read = {op.args[0] for op in walk_ops([each]) if op.name == "op.get"}
                self._before[each] = {x: builder.get(x) for x in _free(each) if x in read}
            builder.statements.append(each)
            while sum(map(self._spread, walk_ops([each]))) and each.blocks:
                pass
        return tuple(builder.statements[first:])

    def _spread(self, op: Op) -> bool:
        if op.intrinsic.effects.aliases and op.name != "op.get":
            self._roots[op.result] = self._roots.get(op.args[0], op.args[0])
        used = leaves(op.args[1] if op.name == "graph.with_gradient" else op.args)
        if not any(isinstance(x, Value) and self._roots.get(x, x) in self.active for x in used):
            return False
        written = (self._roots.get(op.args[at], op.args[at]) for at in op.intrinsic.effects.writes)
        new = {
            each for each in (*op.results, *written) if isinstance(each, Value) and each.dtype.is_float
        } - self.active
        self.active |= new
        return bool(new)

    def run(self, block: Block, gradients: Gradients) -> None:
        marks = [each for each in block if isinstance(each, Op) and each.name == "graph.segment"]
        opened = [segments.OUTSIDE, *((each.attrs["name"], each.attrs["device"]) for each in marks)]
        for each in reversed(block):
            self._builder.where = each.where
            if not isinstance(each, Op):
                self._compound(each, gradients)
            elif each.name == "graph.segment":
                opened.pop()
                name, device = opened[-1]
                segments.mark((name and f"{name}.gradient", device))
            else:
                self._op(each, gradients)

    def _add(self, gradients: Gradients, x: Any, make: Any) -> None:
        if isinstance(x, Value) and x in self.active:
            made = make()
            gradients[x] = gradients[x] + made if x in gradients else made

    def _op(self, op: Op, gradients: Gradients) -> None:
        if op.name in _WRITES and op.args[0] not in self._roots:
            if (g := gradients.pop(op.args[0], None)) is not None:
                self._add(gradients, op.args[1], lambda: g if op.args[1].shape else reduced(self._builder, "sum", g))
        elif op.intrinsic.effects.writes:
            if any(self._roots.get(x, x) in gradients for x in leaves(op.args[0]) if isinstance(x, Value)):
                raise _refusal("a write to part of a tensor", op, "use `graph.update`, or `graph.op` with a gradient")
        elif (g := next((gradients.pop(x) for x in op.results if x in gradients), None)) is None:
            return
        elif op.name == "graph.with_gradient":
            self._custom(op, g, gradients)
        elif op.name in RULES:
            for x, make in RULES[op.name](self._builder, op, g):
                self._add(gradients, x, make)
        elif op.name not in ("op.variable", "op.empty"):
            raise _refusal(
                f"`{op.intrinsic.name}`", op, "wrap it in `graph.op` with a gradient, or in `graph.stop_gradient`"
            )

    def _custom(self, op: Op, g: Value, gradients: Gradients) -> None:
        if op.attrs["rule"] < 0:
            return
        tracer, operands = frontend.current(), iter(op.args[1])
        name, gradient, inputs, outputs, is_tuple, attrs = tracer.tables[CUSTOM][op.attrs["rule"]]
        inputs = [frontend.Tile(next(operands), x.unit, x.weak) if isinstance(x, frontend.Tile) else x for x in inputs]
        # The output keeps its rule, for a second derivative.
        results = [self._builder.op(op.name, y, *op.args[1:], **op.attrs) for y in op.args[2]]
        grads = [g if y == op.args[0] else zeros_like(self._builder, y) for y in op.args[2]]
        given = [
            tuple(frontend.Tile(y, x.unit) for x, y in zip(outputs, each, strict=True)) for each in (grads, results)
        ]
        made = tracer.call(gradient, [*(each if is_tuple else each[0] for each in given), *inputs], attrs)
        made = made if isinstance(made, tuple | list) else (made,)
        if len(made) != len(inputs):
            message = f"the gradient of `{name}` gives {len(made)} values for {len(inputs)} inputs"
            raise frontend.error("graph.bad-op", message, "give one for each input, or None")
        for x, own in zip(inputs, made, strict=True):
            if own is not None and isinstance(x, frontend.Tile):
                self._add(gradients, x.operand, lambda x=x, own=own: self._fitted(name, frontend.as_tile(own), x))

    def _fitted(self, name: str, gradient: Any, x: Any) -> Value:
        problem = f"the gradient of `{name}` gives {gradient!r} for {x!r}"
        if gradient.ndim != x.ndim:
            raise frontend.error("graph.bad-op", problem, "give each gradient its input's shape")
        return self._builder.cast(conform(gradient, x.extents, problem).operand, x.dtype)

    def _compound(self, statement: Loop | If, gradients: Gradients) -> None:
        builder, free = self._builder, _free(statement)
        written = {
            self._roots.get(op.args[0], op.args[0]) for op in walk_ops([statement]) if op.intrinsic.effects.writes
        }
        if not (wanted := [each for each in free if each in written and each in gradients]):
            return
        if any(not isinstance(each.type, VariableType) for each in wanted) or getattr(statement, "parallel", False):
            hint = "give a kernel a gradient with `graph.op`; for a second derivative, give a loop 16 turns or fewer"
            raise _refusal("what writes to a tensor: a kernel, or the gradient of a loop", statement, hint)
        sums = {
            x: builder.variable(builder.cast(gradients.pop(x, 0) or zeros_like(builder, x), _summed_in(x)), "gradient")
            for x in free
            if x in self.active
        }
        state = [each for each in free if isinstance(each.type, VariableType)]
        if isinstance(statement, If):
            ways = [lambda x=each: self._again(x, self._restored(statement, state), sums) for each in statement.blocks]
            builder.choose(statement.condition, *ways)
        else:
            self._loop(statement, state, sums)
        gradients.update({x: builder.cast(builder.get(each), x.dtype) for x, each in sums.items()})

    def _restored(self, statement: Statement, state: list[Value]) -> Cloner:
        return self._with_copies(state, self._before[statement])

    def _with_copies(self, state: list[Value], held: dict[Value, Value]) -> Cloner:
        builder, cloner = self._builder, Cloner(self._builder)
        for each in state:
            cloner.replace(each, copy := builder.op("variable", each.shape, dtype=each.dtype))
            self.active |= {copy} if each in self.active else set()
            if each in held:
                builder.set(copy, held[each])
        return cloner

    def _again(self, block: Block, cloner: Cloner, sums: dict[Value, Value]) -> None:
        builder = self._builder
        with builder.block() as statements:
            cloner.block(block)
        again = self.forward(filled(statements))
        gradients = {cloner.mapped(x): builder.get(each) for x, each in sums.items() if each.dtype is x.dtype}
        self.run(again, gradients)
        for x, each in sums.items():
            own = gradients.get(cloner.mapped(x)) or zeros_like(builder, x)
            builder.set(each, own if each.dtype is x.dtype else builder.get(each) + builder.cast(own, each.dtype))

    def _loop(self, loop: Loop, state: list[Value], sums: dict[Value, Value]) -> None:
        builder, counter = self._builder, self._builder.variable(0, "turns")
        self._repeat(loop, self._restored(loop, state), counter, {})
        turns = builder.get(counter).index
        with builder.when(builder.op("lt", 0, turns)):
            tapes = {x: builder.op("empty", (turns, *x.shape), dtype=x.dtype, named="tape") for x in self._before[loop]}
            self._repeat(loop, self._restored(loop, state), builder.variable(0, "turn"), tapes)
            with builder.loop([builder.axis(0, turns, named="turn")], reverse=True) as back:
                held = {x: builder.op("load", _entry(builder, tape, back.index)) for x, tape in tapes.items()}
                cloner = self._with_copies(state, held)
                for axis in loop.axes:
                    index = axis.start + (count_of(axis) - 1 - back.index if loop.reverse else back.index) * (
                        axis.step or 1
                    )
                    cloner.bind(axis, index, builder.facts.minimum(axis.step or 1, axis.stop - index))
                self._again(loop.body, cloner, sums)

    def _repeat(self, loop: Loop, cloner: Cloner, counter: Value, tapes: dict[Value, Value]) -> None:
        builder = self._builder
        if any(each.step is None for each in loop.axes):
            raise _refusal("a loop over spans whose size is open", loop, "give `tl.tiles` a size")
        with builder.loop(list(map(cloner.renamed, loop.axes)), reverse=loop.reverse) as opened:
            turn = builder.get(counter).index
            for x, tape in tapes.items():
                builder.do("store", _entry(builder, tape, turn), builder.get(cloner.mapped(x)))
            builder.set(counter, turn + 1)
            cloner.block(loop.body)
            opened.until = cloner.mapped(loop.until)


def _summed_in(x: Value) -> DType:
    """What every turn adds to is not rounded at each."""
    return f32 if x.dtype.is_narrow and not isinstance(x.type, VariableType) else x.dtype


def _entry(builder: Any, tape: Value, turn: Any) -> Value:
    made: Value = builder.op("slice", tape, (turn, *whole(tape.shape[1:])))
    return made


def _is_short(loop: Loop) -> bool:
    is_counted = bool(loop.axes) and not loop.parallel and loop.until is None and not loop.uses
    return is_counted and loop.axes[0].step is not None and count_of(loop.axes[0]) in range(_UNROLLED + 1)
