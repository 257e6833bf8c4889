"""`@graph.function`, and the same for a body that is plain Python."""

from __future__ import annotations

import ast
import keyword
import linecache
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import htp
import htp_tile as tl
from htp_graph import constants, pairs, segments
from htp_graph.intrinsics import LINKED, SHARDED
from htp_graph.operators.complex import Complex, as_complex, is_complex
from htp_graph.passes.sharding import names_a_mesh
from htp_tile import frontend
from htp_tile.declaration import Declaration
from htp_tile.frontend.operators import evaluating, python_operator
from htp_tile.frontend.statements import Outcome
from htp_tile.language.primitives import mark_primitive
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import walk_ops
from htp_tile.normal.unit import TileUnit
from htp_wsp.programs import Scheduled

KEPT = "graph.constants"  # a table of the tracer, and then of the unit: the arrays that its digests name
_ADVICE = {
    "tile.immutable": "in a graph, `graph.update(x, index, value)` gives a changed copy",
    "tile.bad-return": "a graph gives a tensor or a flat tuple of them, whose shapes follow from its arguments'",
}
IS_PLAIN = "graph.plain"  # whether Python itself runs the code that is being traced


def as_values(value: Any) -> Any:
    """Tensors as tiles, which nothing can change."""
    if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
        return type(value)(map(as_values, value))
    return value.load() if isinstance(value, frontend.Tensor) else value


class _Interpreter(frontend.Interpreter):
    _is_in_kernel = False  # or in a workload, whose tensors can be written

    def trace_body(self, source: Any, node: Any, around: Any, variables: dict[str, Any], *rest: Any) -> Any:
        graph = vars(around.function).get("htp_graph")
        if graph is None or node is not graph.source.node:
            return super().trace_body(source, node, around, variables, *rest)
        declaration, is_entry = graph.declaration, not self.frames
        written = {each.name: each.type for each in declaration.parameters}
        variables = {
            name: pairs.unpacked(value.load(name) if isinstance(value, frontend.Tensor) else value, written[name])
            for name, value in variables.items()
        }
        junction = super().trace_body(source, node, around, variables, *rest)
        results = pairs.pack_results(junction, declaration, is_entry)
        if is_entry and (results or any(isinstance(each, pairs.Pairs) for each in written.values())):
            self.tracer.around_runs.append(partial(pairs.viewing, declaration=declaration, results=results))
        return junction

    def binary(self, name: str, left: Any, right: Any) -> Any:
        """Python's own complex numbers, which a kernel refuses."""
        if isinstance(left, Complex) or isinstance(right, Complex) or not (is_complex(left) or is_complex(right)):
            return super().binary(name, left, right)
        with evaluating():
            if isinstance(left, frontend.RunTime) or isinstance(right, frontend.RunTime):
                left, right = (x if is_complex(x) else Complex(x) for x in (left, right))
            return python_operator(name)(left, right)

    def compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Eq | ast.NotEq) and isinstance(right, Complex):
            left, right = as_complex(left, right)
        if isinstance(op, ast.Eq | ast.NotEq) and isinstance(left, Complex):
            return left == right if isinstance(op, ast.Eq) else left != right
        return super().compare(op, left, right)

    def attribute(self, holder: Any, name: str) -> Any:
        """Those of a complex value are not state that a later call must look at again."""
        is_own = isinstance(holder, Complex) and name in dir(holder)
        return getattr(holder, name) if is_own else super().attribute(holder, name)

    def call_program(self, program: htp.Program, args: list[Any], kwargs: dict[str, Any]) -> Any:
        is_inner, self._is_in_kernel = self._is_in_kernel, self._is_in_kernel or not isinstance(program, function)
        try:
            made = super().call_program(program, args, kwargs)
        finally:
            self._is_in_kernel = is_inner
        return made if is_inner else as_values(made)

    def _sequential(self, *loop: Any) -> bool:
        tables = self.tracer.tables
        outer, tables[segments.LOOPS] = tables.get(segments.LOOPS), True
        try:
            return super()._sequential(*loop)
        finally:
            tables[segments.LOOPS] = outer

    def evaluate(self, node: ast.expr, *rest: Any) -> Any:
        value = super().evaluate(node, *rest)
        if isinstance(value, Complex) and hasattr(type(value.real), "htp_record"):
            return Complex(value.real.traced(), value.imag.traced())
        return value.traced() if hasattr(type(value), "htp_record") else value

    def run_With(self, node: ast.With) -> Outcome:
        for item in node.items:
            opened = self.evaluate(item.context_expr)
            if not isinstance(opened, segments.segment) or item.optional_vars:
                raise frontend.error(
                    "graph.bad-usage", "`with` takes only a segment here", 'write `with graph.segment("name"):`'
                )
            opened.__enter__()
        return [*node.body, *(ast.copy_location(_EndOfSegment(), node) for _ in node.items)]

    def run__EndOfSegment(self, node: ast.stmt) -> None:
        segments.end_segment()


class _EndOfSegment(ast.Pass):
    pass


class function(tl.Kernel):
    """A function of whole tensors, with no loops over their elements. The compiler fuses it into kernels."""

    attachment = Scheduled("workload")
    interpreter = _Interpreter
    files: Mapping[str, bytes] = {}
    """Artifacts for the package's `ir/`, such as the text that it was imported from."""

    def __init__(self, function: Callable[..., Any] | None = None, **options: Any) -> None:
        if function is None or options:
            hint = "write `@graph.function` with no parentheses"
            raise htp.Error("graph.bad-usage", "`graph.function` takes a function, and no options", hint=hint)
        super().__init__(function)
        vars(function)["htp_graph"] = self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        for each in (*args, *kwargs.values()):
            if type(each) is not np.ndarray and (record := getattr(type(each), "htp_record", None)):
                return record(lambda *given, **named: frontend.current().call(self, list(given), named), args, kwargs)
        return super().__call__(*args, **kwargs)

    @cached_property
    def declaration(self) -> Declaration:
        return pairs.read_declaration(self.function, self._scope)

    @contextmanager
    def as_entry(self) -> Iterator[None]:
        self._kept = frontend.current().tables.setdefault(KEPT, [])
        yield

    def called(self, inline: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if KEPT not in frontend.current().tables:
            message = f"only a graph can call the graph `{self.name}`"
            raise frontend.error("graph.bad-usage", message, "call the kernel from a graph, or both from Python")
        declaration = self.declaration
        written = {each.name: each.type for each in declaration.parameters if each.name not in self.values}
        depth = len(segments.open_segments())
        made = inline(
            [*map(pairs.packed, args, written.values()), *args[len(written) :]],
            {name: pairs.packed(x, written.get(name)) for name, x in kwargs.items()},
        )
        while len(segments.open_segments()) > depth:  # it returned from inside them
            segments.end_segment()
        if declaration.returns == "tuple":
            return tuple(pairs.unpacked(x, each.type) for x, each in zip(made, declaration.results, strict=True))
        return pairs.unpacked(made, declaration.results[0].type) if declaration.returns == "one" else made

    def capture(self, context: htp.Context) -> htp.Unit:
        try:
            unit = super().capture(context)
        except htp.Error as error:
            error.hint = "; ".join(filter(None, (error.hint, _ADVICE.get(error.code))))
            raise
        assert isinstance(unit, TileUnit)
        unit.dialects.add("graph")
        others = [need for need in unit.needs if not str(need.capability).startswith(LINKED)]
        unit.needs = [htp.Need(LINKED, "a graph"), *others]
        if names_a_mesh(unit.entry.body):
            mark = Builder(unit.names, unit.signature.where).make("graph.on_mesh", (), {})
            unit.functions = [*unit.functions[:-1], replace(unit.entry, body=(mark, *unit.entry.body))]
            unit.needs.insert(0, htp.Need(SHARDED, "a graph on a mesh"))
        used = (op.attrs["digest"] for op in walk_ops(unit.entry.body) if op.name == "graph.constant")
        unit.tables[KEPT] = [constants.elements(each) for each in used]
        unit.files.update(self.files)
        return unit


def _callers_module() -> str:
    """A graph counts as defined where it was asked for."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("htp_graph"):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", __name__))


def traced(
    name: str,
    parameters: Mapping[str, Any] | Sequence[Any],
    body: Callable[..., Any],
    files: Mapping[str, bytes] | None = None,
    keyword_only: Sequence[str] = (),
) -> function:
    """A graph whose `body` is run, as plain Python, on the parameters' values. Each parameter has an annotation."""
    named = parameters if isinstance(parameters, Mapping) else {f"x{at}": each for at, each in enumerate(parameters)}
    for each in (each for each in named if not each.isidentifier() or keyword.iskeyword(each) or each.startswith("_")):
        raise htp.Error("graph.bad-usage", f"{each!r} can't name a parameter", hint="use a Python identifier")
    plain = name if name.isidentifier() and not keyword.iskeyword(name) else "model"
    declared = ", ".join(f"{'*, ' * (each in keyword_only[:1])}{each}: _type{at}" for at, each in enumerate(named))
    text = f"def {plain}({declared}):\n    return _body({', '.join(named)})\n"
    file = f"<graph {plain} of {', '.join(named)[:40]}#{len(named)}>"
    while linecache.cache.setdefault(file, (0, None, text.splitlines(True), file))[2:3] != (text.splitlines(True),):
        file = file[:-1] + "'>"

    def _body(*values: Any) -> Any:
        tables = frontend.current().tables
        outer, tables[IS_PLAIN] = tables.get(IS_PLAIN), True
        try:
            return body(*values)
        finally:
            tables[IS_PLAIN] = outer

    scope = {f"_type{at}": each for at, each in enumerate(named.values())} | {"_body": mark_primitive(_body)}
    exec(compile(text, file, "exec", dont_inherit=True), scope := scope | {"__name__": _callers_module()})
    made = function(scope[plain])
    made.files = dict(files or {})
    return made
