"""Prints functions, loops and branches, and the entry point. A parallel loop's body becomes a task for the pool."""

from __future__ import annotations

from collections.abc import Sequence

import htp
import htp_mlir
from htp_cpu.printer.calls import EXPECTED_WORK, RUNTIME, symbol_for
from htp_cpu.printer.text import POINTER, WORKER, Module, Ssa, Text, value_type
from htp_tile.contracts import Handlers, find_handler
from htp_tile.dtypes import bool_
from htp_tile.normal.analyses import free_names
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op
from htp_tile.normal.types import TensorType
from htp_tile.normal.values import Value


class ModulePrinter:
    def __init__(self, module: Module, handlers: Sequence[Handlers]) -> None:
        self._module, self._handlers = module, handlers
        self._locations: dict[htp.Location, str] = {}
        self._tasks = 0

    def print(self, functions: Sequence[Function], symbol: str) -> str:
        for function in functions[:-1]:
            self._function(function)
        self._body(functions[-1])
        entry = Text(self._module)
        arguments, status = entry.fresh(POINTER), entry.fresh(POINTER)
        body = _address_of(entry, "body", [POINTER, POINTER])
        text = entry.function(
            symbol, [arguments, status], entry.call("htp_v1_run", [body, arguments, status], "i32"), public=True
        )
        aliases = [f"{alias} = {htp_mlir.location(where)}" for where, alias in self._locations.items()]
        return "\n\n".join([RUNTIME, *self._module.functions.values(), text, "\n".join(aliases)]) + "\n"

    def _function(self, function: Function) -> None:
        text, name = Text(self._module), symbol_for(function.name)
        text.values = {each.name: text.fresh(value_type(each.type)) for each in function.parameters}
        parameters = [WORKER, *text.values.values()]
        self._block(text, function.body)
        results = [text.operand(each) for each in function.results]
        self._module.functions[name] = text.function(name, parameters, results, *["alwaysinline"] * function.inline)

    def _body(self, function: Function) -> None:
        """Its arguments are words: one for each scalar; for each tensor, results last, an address and the strides."""
        text = Text(self._module)
        words, at = text.fresh(POINTER), 0
        for value in (*function.parameters, *function.results):
            assert isinstance(value, Value)
            text.values[value.name] = text.word(words, at, value_type(value.type))
            rank = len(value.shape) if isinstance(value.type, TensorType) else 0
            text.values.update({f"{value.name}.{axis}": text.word(words, at + 1 + axis) for axis in range(rank)})
            at += 1 + rank
        self._block(text, function.body)
        self._module.functions["body"] = text.function("body", [WORKER, words])

    def _block(self, text: Text, block: Block) -> None:
        for statement in block:
            where = statement.where
            text.location = f" loc({self._locations.setdefault(where, f'#at{len(self._locations)}')})" if where else ""
            if isinstance(statement, Op):
                self._op(text, statement)
            elif isinstance(statement, If):
                self._branch(text, statement)
            elif statement.parallel:
                self._parallel(text, statement)
            else:
                self._sequential(text, statement)

    def _op(self, text: Text, op: Op) -> None:
        handler = find_handler(self._handlers, op)
        assert handler is not None, f"no earlier pass removed `{op.name}`"
        printed = handler.apply(text, op, *op.args, **op.attrs)
        values = [printed] if isinstance(printed, Ssa) else printed or []
        text.values.update(zip((each.name for each in op.results), values, strict=True))

    def _branch(self, text: Text, branch: If) -> None:
        condition = text.operand(branch.condition, bool_)
        text.either(condition, "", lambda: self._block(text, branch.then), lambda: self._block(text, branch.otherwise))

    def _sequential(self, text: Text, loop: Loop) -> None:
        counter, zero, one = text.fresh("i64"), text.constant(0), text.constant(1)
        axis = loop.axes[0] if loop.axes else None
        if (
            axis
            and loop.until is None
            and not loop.reverse
            and isinstance(axis.step, int)
            and (axis.step == 1 or not axis.label)
        ):
            start, stop, step = map(text.index, (axis.start, axis.stop, axis.step))
            with text.region(f"scf.for {counter} = {start} to {stop} step {step} : i64 {{"):
                _enter(text, axis, counter)
                self._block(text, loop.body)
            return
        # By count, so that a user's range that ends near the largest integer cannot wrap round.
        trips = _trips(text, axis) if axis else None
        with text.region(f"scf.if {text.compare('ne', trips or one, zero)} {{"):
            with text.region(f"{text.fresh('i64')} = scf.while ({counter} = {zero}) : (i64) -> i64 {{", None):
                following = text.op("arith.addi", counter, one)
                goes_on = text.compare("ne", following, trips) if trips else text.constant(True, bool_)
                if axis and trips:
                    _enter(
                        text,
                        axis,
                        _position(text, axis, text.op("arith.subi", trips, following) if loop.reverse else counter),
                    )
                self._block(text, loop.body)
                if loop.until is not None:
                    goes_on = text.select(text.operand(loop.until, bool_), text.constant(False, bool_), goes_on)
                text.line(f"scf.condition({goes_on}) {following} : i64")
            passed = text.fresh("i64")
            with text.region(f"}} do {{ ^bb0({passed}: i64):"):
                text.line(f"scf.yield {passed} : i64")

    def _parallel(self, text: Text, loop: Loop) -> None:
        captured, trips = free_names([loop]), [_trips(text, axis) for axis in loop.axes]
        count = text.constant(1)
        for each in trips:
            count = text.op("arith.muli", count, each)
        values = [*(text.values[name] for name in captured), *trips]
        self._tasks += 1
        name, task = f"task.{self._tasks}", Text(self._module)
        environment, first, stop = (task.fresh(each) for each in (POINTER, "i64", "i64"))
        loaded = [task.word(environment, at, value.type) for at, value in enumerate(values)]
        task.values = dict(zip(captured, loaded, strict=False))
        iteration = task.fresh("i64")
        with task.region(f"scf.for {iteration} = {first} to {stop} step {task.constant(1)} : i64 {{"):
            for at, axis in reversed(list(enumerate(loop.axes))):
                turns = loaded[len(captured) + at]
                _enter(task, axis, _position(task, axis, task.op("arith.remui", iteration, turns) if at else iteration))
                iteration = task.op("arith.divui", iteration, turns)
            self._block(task, loop.body)
        self._module.functions[name] = task.function(name, [WORKER, environment, first, stop])
        address = _address_of(text, name, [POINTER, POINTER, "i64", "i64"])
        work = text.values.pop(EXPECTED_WORK, None) or text.constant(1 << 40)
        text.call("htp_v1_parallel", [WORKER, address, text.words(values), count, work])


def _trips(text: Text, axis: Axis) -> Ssa:
    """How many turns an axis has, as an unsigned number."""
    start, stop, one = text.index(axis.start), text.index(axis.stop), text.constant(1)
    last = text.op("arith.subi", text.op("arith.subi", stop, start), one)
    trips = text.op(
        "arith.addi", text.op("arith.divui", last, text.op("arith.maxsi", text.index(axis.step or 1), one)), one
    )
    return text.select(text.compare("slt", start, stop), trips, text.constant(0))


def _position(text: Text, axis: Axis, turn: Ssa) -> Ssa:
    return text.op("arith.addi", text.index(axis.start), text.op("arith.muli", turn, text.index(axis.step or 1)))


def _enter(text: Text, axis: Axis, position: Ssa) -> None:
    text.values[axis.index] = position
    if axis.size is not None:
        left = text.op("arith.subi", text.index(axis.stop), position)
        text.values[axis.size] = text.op("arith.minui", text.index(axis.step or 1), left)


def _address_of(text: Text, function: str, parameters: Sequence[str]) -> Ssa:
    type_ = f"({', '.join(parameters)}) -> ()"
    return text.convert(
        "builtin.unrealized_conversion_cast", text.emit(f"func.constant @{function} : {type_}", type_), POINTER
    )
