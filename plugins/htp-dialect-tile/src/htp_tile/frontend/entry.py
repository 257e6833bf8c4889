"""Captures a kernel as the entry function of a unit."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import htp
from htp_tile import annotations as types
from htp_tile import limits, symbolic
from htp_tile.calling.layouts import find_layout
from htp_tile.declaration import Declaration, Declared
from htp_tile.dtypes import f64, i64
from htp_tile.frontend import indexing
from htp_tile.frontend.annotators import annotated
from htp_tile.frontend.budget import Abandoned, require_rank, too_deep
from htp_tile.frontend.creation import allocate
from htp_tile.frontend.deep_stack import deep_stack
from htp_tile.frontend.elementwise import APPROXIMABLE
from htp_tile.frontend.guards import Guards
from htp_tile.frontend.hazards import find_hazards
from htp_tile.frontend.integers import over_parameters
from htp_tile.frontend.junction import RESULT, Arrival, Junction
from htp_tile.frontend.kernels import as_scalar, fitted, fixed_bindings, pair_results, written_units
from htp_tile.frontend.loops import Interpreter
from htp_tile.frontend.promotion import lift
from htp_tile.frontend.scopes import Scope, bound_size
from htp_tile.frontend.tidying import filled, rewritten, tidy
from htp_tile.frontend.tracer import Poisoned, Tracer, error
from htp_tile.frontend.undoing import stop_recording
from htp_tile.frontend.values import Shaped, Tensor, Tile, describe
from htp_tile.normal.analyses import Memory
from htp_tile.normal.statements import Op, Statement
from htp_tile.normal.types import TensorType, TileType
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value
from htp_tile.signature import Result, Signature

if TYPE_CHECKING:
    from htp_tile.program import Kernel

_MOST_ERRORS = 20


@dataclass(frozen=True)
class Capture:
    unit: TileUnit
    guards: Guards
    around_runs: Sequence[Callable[[Any], Any]] = ()


def capture(kernel: Kernel) -> Capture:
    """A kernel in normal form, or an `htp.Error` with all that is wrong with it.

    A subclass of `Kernel` may name a subclass of `Interpreter` as its `interpreter`.
    """
    interpreter = getattr(kernel, "interpreter", Interpreter)
    with deep_stack():
        entry = _Entry(kernel, interpreter, debugging=False)
        unit = entry.trace()
        if entry.interpreter.saw_breakpoint:
            entry = _Entry(kernel, interpreter, debugging=True)
            unit = entry.trace()
    return Capture(unit, entry.interpreter.guards, entry.tracer.around_runs)


class _Entry:
    def __init__(self, kernel: Kernel, interpreter: type[Interpreter], debugging: bool) -> None:
        self.kernel, self.declaration = kernel, kernel.declaration
        _require_small(self.declaration)
        self.signature = self.declaration.signature(kernel.values)
        self.tracer = Tracer(self.declaration.where)
        self.tracer.declaration = self.declaration
        self.builder = self.tracer.builder
        self.interpreter = interpreter(self.tracer, Guards())
        self.interpreter.debugging = debugging
        self.bindings = fixed_bindings(self.signature.constants, self.declaration)

    def trace(self) -> TileUnit:
        try:
            return self._trace()
        except Abandoned as fatal:  # a dialect's closing statements count too
            _report(self.tracer.errors)
            raise fatal.args[0] from None

    def _trace(self) -> TileUnit:
        kernel, tracer, results = self.kernel, self.tracer, []
        function: Any = kernel.function
        self.interpreter.guards.function(function)
        with tracer.activated(), kernel.attachment.tracing(kernel):
            try:
                with kernel.as_entry():
                    variables, source = self._parameters(), kernel.source
                    scope = Scope(function, set())
                    junction = self.interpreter.trace_body(source, source.node, scope, variables, self.bindings, None)
                results = self._results(junction)
            except Poisoned:
                assert tracer.errors
            except Abandoned as fatal:
                tracer.errors.append(fatal.args[0])
            except RecursionError:
                tracer.errors.append(too_deep(self.declaration.where))
            except htp.Error as last:
                tracer.errors.append(last)
        _report(tracer.errors)
        return self._unit(results)

    def _parameters(self) -> dict[str, Any]:
        builder, signature, declared = self.builder, self.signature, {p.name: p for p in self.declaration.parameters}
        extents = {
            size.name for each in signature.parameters for size in each.shape or () if isinstance(size, symbolic.Expr)
        }
        dims = {name: builder.names.fresh(name) for name in signature.dims}
        names = {each.name: builder.names.fresh(each.name) for each in signature.parameters}  # may shadow a dim
        renamed = {name: symbolic.symbol(fresh) for name, fresh in (names | dims).items()}
        self.tracer.sizes = {**renamed, **{name: n for name, n in signature.constants.items() if isinstance(n, int)}}
        for name, fresh in dims.items():
            self.bindings[name] = Tile(builder.keep_parameter(Value(fresh, TileType(i64)), size=True), weak=True)
            self.tracer.assume_size(fresh)
        for lengths in [each.shape or () for each in signature.parameters] + [each.shape for each in signature.results]:
            self.tracer.intervals.note_shape(symbolic.substitute(size, renamed) for size in lengths)
        variables: dict[str, Any] = {name: signature.constants[name] for name in self.declaration.consts}
        for each in signature.parameters:
            name = names[each.name]
            if each.shape is not None:
                shape = tuple(symbolic.substitute(size, renamed) for size in each.shape)
                value = builder.keep_parameter(Value(name, TensorType(each.dtype, shape)))
                variables[each.name] = Tensor(value, written_units(declared[each.name].type), frozenset([name]))
                continue
            is_size = each.dtype is i64 and each.name in extents
            variables[each.name] = Tile(builder.keep_parameter(Value(name, TileType(each.dtype)), is_size), weak=True)
            if each.dtype is i64:
                self.bindings[each.name] = variables[each.name]
            if is_size:
                self.tracer.assume_size(name)
        for name, parameter in declared.items():
            if isinstance(parameter.type, types.Foreign):
                outer, builder.where = builder.where, parameter.where
                variables[name], builder.where = parameter.type.on_entry(name, self.bindings), outer
            variables[name] = annotated(variables[name], parameter.extras, "parameter", parameter.where)
        return variables

    def _results(self, junction: Junction) -> list[Value]:
        """A tensor of the top level for each result: the kernel's own if it can be, or else one to store it in."""
        if self.declaration.returns is None and junction.arrivals:
            self._infer_results(junction.arrivals[0])
        returned = []
        for arrival in junction.arrivals:
            with self.tracer.filling(arrival.hole, arrival.where):
                returned.append([item for item, _ in pair_results(arrival.values[RESULT], self.declaration)])
        statements = filled(self.builder.statements)
        made = {each.result for each in statements if isinstance(each, Op) and each.name == "op.empty"}
        results: list[Value] = []
        for at, (result, declared) in enumerate(zip(self.signature.results, self.declaration.results, strict=True)):
            shape = tuple(bound_size(size, self.bindings) for size in result.shape)
            given = {items[at].operand if isinstance(items[at], Tensor) else None for items in returned}
            own = given.pop() if len(given) == 1 else None
            if own in made and own not in results and own.type == TensorType(result.dtype, shape) and not result.scalar:
                results.append(own)
                continue
            with self.tracer.filling(junction.hole, declared.where):
                tensor = allocate(shape, (False,) * len(shape), result.dtype, "result")
            for arrival, items in zip(junction.arrivals, returned, strict=True):
                with self.tracer.filling(arrival.hole, arrival.where):
                    subject = f"the {declared.name}"
                    if result.scalar:
                        indexing.store(tensor, as_scalar(items[at], declared.type, subject))
                    else:
                        indexing.store(tensor, fitted(items[at], declared.type, self.bindings, subject))
            results.append(tensor.operand)
        for value, declared in zip(results, self.declaration.results, strict=True):
            whole = Tensor(value, (False,) * len(value.shape), frozenset([value.name]))
            annotated(whole, declared.extras, "result", declared.where)
        return results

    def _infer_results(self, arrival: Arrival) -> None:
        """Without an annotation, the first `return` says what the results are."""
        value, declared, results = arrival.values[RESULT], [], []
        users = {
            str(each.operand): symbolic.symbol(name) for name, each in self.bindings.items() if isinstance(each, Tile)
        }
        with self.tracer.filling(arrival.hole, arrival.where):
            for item in value if isinstance(value, tuple | list) else () if value is None else (value,):
                shaped = item if isinstance(item, Shaped) else lift(item)
                extents = [over_parameters(symbolic.substitute(n, self.tracer.slice_bounds)) for n in shaped.extents]
                if not all(symbolic.names(size) <= users.keys() for size in extents):
                    message = (
                        f"the shape of {describe(item)} is not known before the kernel runs, so it can't be returned"
                    )
                    hint = "make its sizes of dims and int parameters, or store it in a tensor that the caller passes"
                    raise error("tile.bad-return", message, hint)
                shape = tuple(symbolic.substitute(size, users) for size in extents)
                written: Any = types.Tensor(shaped.dtype, shape)
                if isinstance(shaped, Tile) and shaped.weak:
                    written = float if shaped.dtype is f64 else int if shaped.dtype is i64 else bool
                results.append(Result(shaped.dtype, shape, scalar=not isinstance(written, types.Tensor)))
                declared.append(_declared(written, arrival))
        returns: Any = "tuple" if isinstance(value, tuple | list) else "nothing" if value is None else "one"
        self.declaration = replace(self.declaration, results=tuple(declared), returns=returns)
        self.signature = replace(self.signature, results=tuple(results), returns=returns)

    def _with_layouts(self) -> Signature:
        def laid_out(tensor: Any, declared: Declared) -> Any:
            return replace(tensor, layout=find_layout(declared.extras, tensor.dtype, tensor.shape, declared.where))

        signature, declared = self.signature, {each.name: each for each in self.declaration.parameters}
        parameters = tuple(laid_out(each, declared[each.name]) for each in signature.parameters)
        results = tuple(map(laid_out, signature.results, self.declaration.results))
        return replace(signature, parameters=parameters, results=results)

    def _unit(self, results: list[Value]) -> TileUnit:
        builder, signature = self.builder, self._with_layouts()
        stop_recording(builder.names)
        builder.statements = list(tidy(builder.statements, (each.name for each in results)))
        entry = builder.finish(builder.names.fresh(self.kernel.name), results)
        memory = Memory(entry)
        _report(find_hazards(entry, memory, builder.facts, self.declaration.where))
        roots = frozenset().union(*map(memory.writes, entry.body))
        pairs = zip(signature.parameters, entry.parameters[len(signature.dims) :], strict=True)
        signature = signature.writing({each.name for each, value in pairs if value.name in roots})
        outputs = [each.dtype for each in signature.results] + [p.dtype for p in signature.parameters if p.written]
        floats = [dtype for dtype in outputs if dtype.is_float]
        functions = [*self.tracer.functions, entry]
        if floats and all(dtype.is_narrow for dtype in floats):
            functions = [replace(each, body=rewritten(each.body, _fast)) for each in functions]
        unit = TileUnit(self.kernel.name, functions, signature, builder.names)
        for dialect, capability in self.tracer.needs:
            unit.dialects.add(dialect)
            unit.need(capability)
        unit.needs.sort(key=lambda need: str(need.capability).partition("@")[0] not in dict(self.tracer.needs).values())
        unit.inputs = {
            "source": hashlib.sha256(self.kernel.source.text.encode()).hexdigest(),
            "constants": signature.to_json()["constants"],
        }
        return unit


def _require_small(declaration: Declaration) -> None:
    declared = (*declaration.parameters, *declaration.results)
    if len(declared) > limits.MOST_PARAMETERS:
        message = f"`{declaration.name}` has more than {limits.MOST_PARAMETERS:,} parameters and results"
        hint = "stack tensors of one shape along a new axis"
        raise htp.Error("tile.too-large", message, where=declaration.where, hint=hint)
    for each in declared:
        if isinstance(each.type, types.Shaped):
            require_rank(len(each.type.shape), f"`{each.name}`", each.where)


def _declared(written: Any, arrival: Arrival) -> Declared:
    assert arrival.where is not None
    return Declared("result", written, arrival.where)


def _fast(statement: Statement) -> Statement:
    if not isinstance(statement, Op) or statement.name.removeprefix("op.") not in (*APPROXIMABLE, "power"):
        return statement
    is_free = statement.result.dtype.is_float and statement.result.dtype is not f64
    return replace(statement, attrs={"precision": "fast", **statement.attrs}) if is_free else statement


def _report(errors: list[htp.Error]) -> None:
    """Raise them all, but once for a place that is inlined or unrolled many times."""
    distinct: dict[Any, htp.Error] = {}
    for each in errors:
        is_echo = each.code in ("tile.incompatible-paths", "tile.carried-in-parallel")  # at each read of a variable
        place = (each.message, each.notes) if is_echo else each.where and replace(each.where, caller=None)
        distinct.setdefault((each.code, place), each)
    if distinct:
        raise htp.Error.group(list(distinct.values())[:_MOST_ERRORS])
