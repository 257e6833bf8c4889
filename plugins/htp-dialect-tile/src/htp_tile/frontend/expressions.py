"""Evaluates expressions. `Conditions`, `Calls`, `Statements` and `Loops` build the interpreter up from here."""

from __future__ import annotations

import ast
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np

import htp
from htp_tile.frontend import indexing, members, operators
from htp_tile.frontend.guards import Guards
from htp_tile.frontend.iteration import items_of
from htp_tile.frontend.liveness import assigned_in
from htp_tile.frontend.operators import evaluating
from htp_tile.frontend.promotion import weakened
from htp_tile.frontend.scopes import Closure, Frame, Scope, look_up, resolved
from htp_tile.frontend.tracer import Tracer, error
from htp_tile.frontend.values import Tensor, Text, Tile, describe, holds_run_time, not_constant
from htp_tile.normal.values import Operand

BINARY = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "div",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.MatMult: "matmul",
    ast.LShift: "shl",
    ast.RShift: "shr",
    ast.BitAnd: "and_",
    ast.BitOr: "or_",
    ast.BitXor: "xor",
}
_UNARY = {ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "invert"}
_REFUSED = {
    "Await": ("`await`", "kernels are not coroutines"),
    "Yield": ("`yield`", "return a tuple instead"),
    "YieldFrom": ("`yield from`", "return a tuple instead"),
    "Try": ("`try`", "test the condition with `if`; an error ends the kernel"),
    "TryStar": ("`try`", "test the condition with `if`; an error ends the kernel"),
    "With": ("`with`", "write its body without it"),
    "Match": ("`match`", "use `if` and `elif`"),
    "ClassDef": ("`class`", "define a `NamedTuple` or a dataclass outside the kernel"),
    "Import": ("`import`", "import it outside the kernel"),
    "ImportFrom": ("`import`", "import it outside the kernel"),
    "AsyncFunctionDef": ("`async def`", "use `def`"),
}


def refused(what: str, hint: str) -> htp.Error:
    return error("tile.refused-syntax", f"a kernel can't use {what}", hint)


class Expressions(ABC):
    """`evaluate` goes to `evaluate_<node class>`, which a dialect may add or override."""

    def __init__(self, tracer: Tracer, guards: Guards) -> None:
        self.tracer, self.builder, self.guards = tracer, tracer.builder, guards
        self.frames: list[Frame] = []
        self.made: dict[int, tuple[Any, object]] = {}  # the containers made during capture, each with its region

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @abstractmethod
    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any, scope: Scope | None = None) -> None: ...

    @abstractmethod
    def test(self, node: ast.expr) -> Operand: ...

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        builder, frame = self.builder, self.frame
        outer, builder.where = builder.where, frame.source.locate(node, frame.caller)
        builder.depth += 1
        try:
            builder.count_step()
            yield
        except htp.Error as raised:
            raised.where = raised.where or builder.where
            raise
        finally:
            builder.where = outer
            builder.depth -= 1

    def refuse(self, node: ast.AST) -> Any:
        kind = type(node).__name__
        raise refused(*_REFUSED.get(kind, (f"Python's `{kind}` syntax", "write it another way")))

    def evaluate(self, node: ast.expr, named: str = "") -> Any:
        """`named` is the variable that will hold the value."""
        with self.at(node):
            outer = self.tracer.wanted_name
            if named:
                self.tracer.wanted_name = self.builder.where, named
            try:
                return getattr(self, f"evaluate_{type(node).__name__}", self.refuse)(node)
            finally:
                self.tracer.wanted_name = outer

    def evaluate_view(self, node: ast.expr) -> Any:
        """The same, but a basic subscript of a tensor stays a view, through `.T` and reshapes too."""
        with self.at(node):
            if isinstance(node, ast.Subscript):
                return self.subscript(self.evaluate_view(node.value), self.evaluate(node.slice), view=True)
            if isinstance(node, ast.Attribute) and node.attr in members.VIEWS:
                return self.attribute(self.evaluate_view(node.value), node.attr)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in members.VIEWS:
                return self.call(self.evaluate_view(node.func), *self.arguments(node, self.evaluate))
        return self.evaluate(node)

    def own(self, container: Any) -> Any:
        self.made[id(container)] = container, self.tracer.region
        return container

    def require_own(self, container: Any) -> None:
        """Compile-time data can't change a run-time number of times, or outlast the capture."""
        if id(container) not in self.made:
            message = f"this changes {describe(container)}, which comes from outside the kernel or from another path"
            raise error("tile.mutation", message, "copy it first, or keep changing data in a tensor")
        if self.made[id(container)][1] is not self.tracer.region:
            message = (
                f"this changes a {type(container).__name__} inside a run-time loop or branch, but it was made outside"
            )
            raise error("tile.mutation", message, "assign a new one to the variable, or keep the data in a tensor")

    def evaluate_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def evaluate_Name(self, node: ast.Name) -> Any:
        return look_up(node.id, self.frame, self.guards)

    def evaluate_Attribute(self, node: ast.Attribute) -> Any:
        # Only the shape is wanted, so nothing is read.
        holder = self.evaluate_view(node.value) if node.attr in members.STATIC else self.evaluate(node.value)
        return self.attribute(holder, node.attr)

    def attribute(self, holder: Any, name: str) -> Any:
        return resolved(members.attribute(holder, name, self.guards), self.frame.bindings)

    def evaluate_Subscript(self, node: ast.Subscript) -> Any:
        holder = self.evaluate(node.value) if _reshapes_a_copy(node.value) else self.evaluate_view(node.value)
        return self.subscript(holder, self.evaluate(node.slice))

    def subscript(self, holder: Any, key: Any, view: bool = False) -> Any:
        if isinstance(holder, Tile | Tensor):
            return indexing.read(holder, key, view)
        if inspect.isfunction(method := getattr(type(holder), "__getitem__", None)) and not isinstance(holder, type):
            return self.call(method, [holder, key], {})
        members.require_guarded(holder)
        if holds_run_time(key) and not isinstance(holder, type):
            is_table = isinstance(holder, tuple | list | range) and all(
                isinstance(each, int | float) for each in holder
            )
            if isinstance(holder, np.ndarray) or (is_table and isinstance(key, Tile) and key.ndim):
                return indexing.read(holder, key)
            if is_table and isinstance(key, Tile) and holder:
                return members.table_entry(holder, key)
            raise not_constant(key, f"an index of a {type(holder).__name__}")
        with evaluating():
            item = holder[key]
        return (
            self.own(item) if isinstance(key, slice) and isinstance(item, list) else resolved(item, self.frame.bindings)
        )

    def evaluate_Slice(self, node: ast.Slice) -> slice:
        return slice(*(each and self.evaluate(each) for each in (node.lower, node.upper, node.step)))

    def spread(self, nodes: Iterable[ast.expr], evaluate: Callable[[ast.expr], Any]) -> list[Any]:
        values: list[Any] = []
        for node in nodes:
            values += self.items(self.evaluate(node.value)) if isinstance(node, ast.Starred) else [evaluate(node)]
        return values

    def items(self, value: Any) -> list[Any]:
        members.require_guarded(value)
        return [resolved(item, self.frame.bindings) for item in items_of(value)]

    def evaluate_Tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.spread(node.elts, self.evaluate))

    def evaluate_List(self, node: ast.List) -> Any:
        return self.own(self.spread(node.elts, self.evaluate))

    def evaluate_Set(self, node: ast.Set) -> Any:
        return self.own(set(map(self.key, self.spread(node.elts, self.evaluate))))

    def key(self, value: Any) -> Any:
        if holds_run_time(value):
            raise not_constant(value, "a key")
        with evaluating():
            hash(value)
        return value

    def evaluate_Dict(self, node: ast.Dict) -> Any:
        made: dict[Any, Any] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            with evaluating():
                made |= self.evaluate(value) if key is None else {self.key(self.evaluate(key)): self.evaluate(value)}
        return self.own(made)

    def comprehend(self, generators: list[ast.comprehension], element: Callable[[], Any]) -> list[Any]:
        frame = self.frame
        found: list[Any] = []

        def run(remaining: list[ast.comprehension], source: Any) -> None:
            clause, *inner = remaining
            with self.at(clause.iter):
                items = self.items(source)
            with self.builder.unrolling(len(items)):
                for item in items:
                    self.assign(clause.target, item, scope)
                    if all(map(passes, clause.ifs)):
                        run(inner, self.evaluate(inner[0].iter)) if inner else found.append(element())

        def passes(test: ast.expr) -> bool:
            known = self.test(test)
            if not isinstance(known, bool):
                with self.at(test):
                    raise not_constant(Tile(known), "a comprehension's filter")
            return known

        first, outer = self.evaluate(generators[0].iter), frame.inner
        scope = frame.inner = Scope(outer.function, set(assigned_in(each.target for each in generators)), outer)
        try:
            run(generators, first)
        finally:
            frame.inner = outer
        return found

    def evaluate_ListComp(self, node: ast.ListComp) -> Any:
        return self.own(self.comprehend(node.generators, lambda: self.evaluate(node.elt)))

    def evaluate_GeneratorExp(self, node: ast.GeneratorExp) -> tuple[Any, ...]:
        return tuple(self.comprehend(node.generators, lambda: self.evaluate(node.elt)))

    def evaluate_SetComp(self, node: ast.SetComp) -> Any:
        return self.own(set(self.comprehend(node.generators, lambda: self.key(self.evaluate(node.elt)))))

    def evaluate_DictComp(self, node: ast.DictComp) -> Any:
        pairs = self.comprehend(node.generators, lambda: (self.key(self.evaluate(node.key)), self.evaluate(node.value)))
        return self.own(dict(pairs))

    def evaluate_JoinedStr(self, node: ast.JoinedStr) -> Any:
        values = map(self.evaluate, node.values)
        parts = tuple(part for value in values for part in (value.parts if isinstance(value, Text) else (value,)))
        return Text(parts) if holds_run_time(parts) else "".join(parts)

    def evaluate_FormattedValue(self, node: ast.FormattedValue) -> Any:
        value, spec = self.evaluate(node.value), node.format_spec and self.evaluate(node.format_spec)
        if holds_run_time((value, spec)):
            if spec:
                raise refused("a format specification on a run-time value", "drop the part after the `:`")
            return value
        converters: dict[int, Callable[[Any], Any]] = {ord("r"): repr, ord("s"): str, ord("a"): ascii}
        with evaluating():
            return format(converters.get(node.conversion, lambda same: same)(value), spec or "")

    def evaluate_BinOp(self, node: ast.BinOp) -> Any:
        if (number := _spelled_number(node)) is not None:
            return number
        return self.binary(BINARY[type(node.op)], self.evaluate(node.left), self.evaluate(node.right))

    def binary(self, name: str, left: Any, right: Any) -> Any:
        for holder, other, prefix in ((left, right, "__"), (right, left, "__r")):
            method = getattr(type(holder), f"{prefix}{operators.python_operator(name).__name__.strip('_')}__", None)
            if (
                inspect.isfunction(method)
                and members.is_users(method)
                and (prefix == "__" or not members.has_own(left))
            ):
                return self.call(method, [holder, other], {})
        value = operators.binary(name, left, right)
        return self.own(value) if isinstance(value, list | dict | set) else value

    def evaluate_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return operators.negation(weakened(self.test(node.operand)))
        if (number := _spelled_number(node)) is not None:
            return number
        return operators.unary(_UNARY[type(node.op)], self.evaluate(node.operand))

    def evaluate_NamedExpr(self, node: ast.NamedExpr) -> Any:
        value = self.evaluate(node.value, node.target.id)
        self.assign(node.target, value)
        return value

    def evaluate_Lambda(self, node: ast.Lambda | ast.FunctionDef) -> Closure:
        args, kinds, parameters = node.args, inspect.Parameter, []
        positional: list[Any] = [(each, kinds.POSITIONAL_ONLY) for each in args.posonlyargs]
        positional += [(each, kinds.POSITIONAL_OR_KEYWORD) for each in args.args]
        declared = [*positional, (args.vararg, kinds.VAR_POSITIONAL)]
        declared += [*((each, kinds.KEYWORD_ONLY) for each in args.kwonlyargs), (args.kwarg, kinds.VAR_KEYWORD)]
        defaults = [*[None] * (len(positional) - len(args.defaults)), *args.defaults, None, *args.kw_defaults, None]
        for (arg, kind), default in zip(declared, defaults, strict=True):
            if arg is not None:
                parameters.append(kinds(arg.arg, kind, default=self.evaluate(default) if default else kinds.empty))
        return Closure(node, self.frame, inspect.Signature(parameters))

    def arguments(self, node: ast.Call, evaluate: Callable[[ast.expr], Any]) -> tuple[list[Any], dict[str, Any]]:
        args = self.spread(node.args, evaluate)
        kwargs: dict[str, Any] = {}
        for keyword in node.keywords:
            value = evaluate(keyword.value)
            with evaluating("tile.bad-call", "pass each keyword once, and a dict after `**`"):
                kwargs = dict(**kwargs, **({keyword.arg: value} if keyword.arg else value))
        return args, kwargs


@lru_cache(maxsize=4096)
def _spelled_number(node: ast.expr) -> int | None:
    """An integer written with literals alone, such as `2**64 - 1`, is a literal itself: it does not wrap."""
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int else None
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        operand = _spelled_number(node.operand)
        return None if operand is None else -operand
    if not isinstance(node, ast.BinOp) or not isinstance(node.op, ast.Add | ast.Sub | ast.Pow | ast.LShift):
        return None
    left, right = _spelled_number(node.left), _spelled_number(node.right)
    if left is None or right is None:
        return None
    if isinstance(node.op, ast.Pow | ast.LShift) and not (0 <= right <= 1024 and abs(left) < 2**64):
        return None
    return int(operators.python_operator(BINARY[type(node.op)])(left, right))


def _reshapes_a_copy(node: ast.expr, is_reshaped: bool = False) -> bool:
    """Whether a chain such as `x[m, :].reshape(...)` reshapes a subscript. That is a copy, which any strides allow."""
    if isinstance(node, ast.Subscript):
        return is_reshaped or _reshapes_a_copy(node.value)
    if isinstance(node, ast.Attribute):
        return _reshapes_a_copy(node.value, is_reshaped or node.attr in ("reshape", "ravel"))
    return isinstance(node, ast.Call) and _reshapes_a_copy(node.func, is_reshaped)
