"""Runs statements, all but loops."""

from __future__ import annotations

import ast
import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, get_args, get_origin

import numpy as np

import htp
from htp_tile.annotations import Shaped as ShapedType
from htp_tile.annotations import unaliased
from htp_tile.frontend import indexing, operators
from htp_tile.frontend.annotators import annotated
from htp_tile.frontend.calls import Calls
from htp_tile.frontend.expressions import BINARY, refused
from htp_tile.frontend.forms import POISON, parts_of
from htp_tile.frontend.integers import index_of
from htp_tile.frontend.junction import RESULT, Exit, any_taken
from htp_tile.frontend.kernels import check_annotation
from htp_tile.frontend.liveness import assigned, item_assigned, own_nodes
from htp_tile.frontend.operators import evaluating
from htp_tile.frontend.scopes import Scope
from htp_tile.frontend.tracer import Poisoned, emit, error
from htp_tile.frontend.values import Span, Tensor, Text, Tile, describe, holds_run_time, not_constant
from htp_tile.normal.values import Operand

_RESULTS = (ast.Return, ast.Yield, ast.YieldFrom)
# What running a statement gives: False if control never goes on, or statements to run in its place.
Outcome = bool | list[ast.stmt] | None


class Statements(Calls):
    """`run` goes to `run_<node class>`, which a dialect may add or override."""

    def run_block(self, body: Iterable[ast.stmt], end: Callable[[], None]) -> bool:
        """Call `end` where the block's end is reached, and say whether it ever is."""
        remaining, taken = deque(body), self.frame.taken
        while remaining:
            known = len(taken)
            outcome = self.run(remaining.popleft())
            if outcome is False:
                return False
            if isinstance(outcome, list):
                remaining.extendleft(reversed(outcome))
            if taken[known:]:
                with self.unless(taken[known:]):
                    return self.run_block(remaining, end)
        end()
        return True

    @contextmanager
    def unless(self, exits: list[Exit]) -> Iterator[None]:
        """What is traced inside runs only if none of these exits was taken."""
        left = any_taken(exits)
        if left is False:
            yield
            return
        staying = emit("invert", left)
        with self.tracer.branch() as block:
            yield
        self.builder.branch(staying, tuple(block))

    def run(self, node: ast.stmt) -> Outcome:
        """After an error the statement's variables are poisoned, so that other errors are found, but no echoes."""
        frame = self.frame
        variables, loops = frame.scope.variables, len(frame.loops)
        try:
            with self.at(node), self._lists_by_value(node):
                outcome: Outcome = getattr(self, f"run_{type(node).__name__}", self.refuse)(node)
                return outcome
        except (htp.Error, Poisoned) as failure:
            if isinstance(failure, htp.Error):
                self.tracer.errors.append(failure)
            frame.scope.variables = variables | dict.fromkeys(assigned(node), POISON)
            frame.scope.assignments.update(assigned(node))
            del frame.loops[loops:]
            if not frame.failed and any(isinstance(each, _RESULTS) for each in own_nodes(node)):
                frame.failed = True
                self.tracer.undo.append(lambda: setattr(frame, "failed", False))
            return not isinstance(node, ast.Return | ast.Break | ast.Continue | ast.Raise)

    @contextmanager
    def _lists_by_value(self, node: ast.stmt) -> Iterator[None]:
        """A list with one name can cross run-time control flow as a tuple does: `totals[j] += x` makes a new one."""
        frame, outer = self.frame, self.frame.by_value
        written = item_assigned(node) if isinstance(node, ast.For | ast.While | ast.If) else ()
        names = [name for name in written if name not in outer and self._is_only_name(frame.scope.variables.get(name))]
        frame.by_value = outer.union(names)
        try:
            yield
        finally:
            frame.by_value = outer
        for name in names:
            self.own(frame.scope.variables.get(name))

    def _is_only_name(self, container: Any) -> bool:
        def mentions(value: Any) -> int:
            return (value is container) + sum(map(mentions, (parts_of(value) or {}).values()))

        if not isinstance(container, list | dict) or id(container) not in self.made:
            return False
        is_here = self.made[id(container)][1] is self.tracer.region
        return is_here and sum(mentions(frame.scope.variables) for frame in self.frames) == 1

    def run_Expr(self, node: ast.Expr) -> None:
        self.evaluate(node.value)

    def run_Pass(self, node: ast.stmt) -> None:
        return None

    run_Global = run_Nonlocal = run_Pass

    def run_FunctionDef(self, node: ast.FunctionDef) -> None:
        decorators = [self.evaluate(each) for each in node.decorator_list]
        function = self.evaluate_Lambda(node)
        for decorator in reversed(decorators):
            function = self.call(decorator, [function], {})
        self.bind(node.name, function)

    def run_Assign(self, node: ast.Assign) -> None:
        names, items = (each.elts if isinstance(each, ast.Tuple) else [] for each in (node.targets[0], node.value))
        if items and len(names) == len(items) and not any(isinstance(each, ast.Starred) for each in items):
            value: Any = tuple(
                self.evaluate(item, getattr(name, "id", "")) for name, item in zip(names, items, strict=True)
            )
        else:
            value = self.evaluate(node.value, getattr(node.targets[0], "id", ""))
        for target in node.targets:
            self.assign(target, value)

    def run_AnnAssign(self, node: ast.AnnAssign) -> None:
        if node.value is not None:
            value = self.evaluate(node.value, getattr(node.target, "id", ""))
            self.assign(node.target, self.annotate(value, self._annotation(node.annotation)))

    def _annotation(self, node: ast.expr) -> Any:
        """Python never evaluates a local's annotation, so only one that may be a tile's or a tensor's type is."""
        if isinstance(node, ast.Subscript):
            kind = self._annotation(node.value)
            items = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
            if kind is Annotated:
                return Annotated[(self._annotation(items[0]) or Any, *map(self.evaluate, items[1:]))]
            if isinstance(kind, type) and issubclass(kind, ShapedType):
                dtype, *sizes = self.spread(items, self.evaluate)
                return kind(dtype, tuple(sizes))
        elif isinstance(node, ast.Name | ast.Attribute):
            try:
                named = self.evaluate(node)
            except htp.Error:
                return None
            named = unaliased(named)
            if get_origin(named) is Annotated:
                return Annotated[(unaliased(named.__origin__), *named.__metadata__)]
            return named
        return None

    def annotate(self, value: Any, annotation: Any) -> Any:
        """The value of an annotated assignment. A dialect overrides this to act on what `Annotated` carries."""
        written = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
        if isinstance(written, ShapedType):
            check_annotation(value, written, self.frame.bindings)
        return annotated(value, getattr(annotation, "__metadata__", ()), "variable")

    def run_AugAssign(self, node: ast.AugAssign) -> None:
        target, name = node.target, BINARY[type(node.op)]
        if isinstance(target, ast.Subscript):
            holder, key = self.evaluate_view(target.value), self.evaluate(target.slice)
            with self.at(target):
                old = self.subscript(holder, key)
            new = self._updated(name, old, self.evaluate(node.value))
            with self.at(target):
                self.set_item(target.value, holder, key, new)
            return
        old, change = self.evaluate(target), self.evaluate(node.value)
        outer, self.tracer.wanted_name = self.tracer.wanted_name, (self.builder.where, getattr(target, "id", ""))
        try:
            new = self._updated(name, old, change)
        finally:
            self.tracer.wanted_name = outer
        if new is not old:
            self.assign(target, new)

    def _updated(self, name: str, old: Any, change: Any) -> Any:
        """Tensors and lists change in place, as in NumPy and Python; everything else is replaced."""
        if isinstance(old, list | dict | set):
            self.require_own(old)
            with evaluating():
                return getattr(operator, f"i{operators.python_operator(name).__name__.strip('_')}")(old, change)
        if isinstance(old, Tile) and old.merged:
            message = "this would write to a tensor on one path, and make a new tile on another"
            raise error("tile.incompatible-paths", message, "write `v = v + ...`, or load the tensor, as in `x[:]`")
        if not isinstance(old, Tensor):
            return self.binary(name, old, change)
        indexing.store(old, operators.binary(name, old, change))
        return old

    def assign(self, target: ast.expr, value: Any, scope: Scope | None = None) -> None:
        with self.at(target):
            if isinstance(target, ast.Name):
                self.bind(target.id, value, scope)
            elif isinstance(target, ast.Subscript):
                self.set_item(target.value, self.evaluate_view(target.value), self.evaluate(target.slice), value)
            elif isinstance(target, ast.Tuple | ast.List):
                for each, item in zip(target.elts, self._unpacked(target.elts, value), strict=True):
                    self.assign(each.value if isinstance(each, ast.Starred) else each, item, scope)
            else:
                raise refused("assignment to an attribute", "keep the value in a variable, or in a tensor")

    def _unpacked(self, targets: list[ast.expr], value: Any) -> list[Any]:
        star = next((at for at, each in enumerate(targets) if isinstance(each, ast.Starred)), None)
        is_single = isinstance(value, int | float | Span) or (isinstance(value, Tile | Tensor) and not value.ndim)
        items = [] if is_single or value is None else self.items(value)
        if star is None and len(items) == len(targets):
            return items
        if star is not None and len(items) >= len(targets) - 1 and not is_single:
            rest = len(items) - (len(targets) - star - 1)
            return [*items[:star], self.own(items[star:rest]), *items[rest:]]
        message = f"{describe(value)} can't be unpacked into {len(targets)} names"
        raise error("tile.bad-unpacking", message, "write one name for each item; a loop gives one for each range")

    def bind(self, name: str, value: Any, scope: Scope | None = None) -> None:
        frame = self.frame
        if scope is None and name in frame.syntax.globals:
            raise refused(f"assignment to the global `{name}`", "return the value, or write it to a tensor")
        if scope is None and name in frame.syntax.outer:
            scope = frame.scope.owner(name)
            if scope is None or scope.region is not self.tracer.region:
                hint = "return the new value, and assign it in the caller"
                raise error(
                    "tile.mutation",
                    f"`nonlocal {name}` is assigned in a run-time loop or branch, or is not the kernel's",
                    hint,
                )
        scope = scope or frame.scope
        scope.variables[name] = value
        scope.assignments[name] += 1
        if isinstance(value, Tile) and value.ndim and self.tracer.names.hints.get(str(value.operand)) == "":
            self.tracer.names.hints[str(value.operand)] = name  # the operation that would have named it folded away
        self.show(name, value)

    def set_item(self, node: ast.expr, holder: Any, key: Any, value: Any) -> None:
        if isinstance(holder, np.ndarray):
            raise error("tile.mutation", "a NumPy array is a constant in a kernel", "pass it as a tensor parameter")
        if not isinstance(holder, list | dict):
            indexing.write(holder, key, value)
            return
        if holds_run_time(key):
            raise not_constant(key, f"an index of a {type(holder).__name__}")
        if isinstance(node, ast.Name) and node.id in self.frame.by_value:
            holder = self.frame.scope.variables[node.id].copy()
            self.bind(node.id, holder)
        else:
            self.require_own(holder)
        with evaluating():
            holder[key] = value

    def run_Delete(self, node: ast.Delete) -> None:
        for target in node.targets:
            if not isinstance(target, ast.Name) or target.id not in self.frame.scope.locals:
                raise refused("`del` on anything but its own variables", "build a new container without the item")
            self.evaluate(target)
            del self.frame.scope.variables[target.id]
            self.frame.scope.assignments[target.id] += 1

    def run_If(self, node: ast.If) -> Outcome:
        condition = self.test(node.test)
        if isinstance(condition, bool):
            return node.body if condition else node.orelse
        then, otherwise = (lambda end, body=body: self.run_block(body, end) for body in (node.body, node.orelse))
        return self.branch(condition, then, otherwise, self.frame.syntax.live[node])

    def leave(self, way_out: Exit, values: dict[str, Any]) -> bool:
        way_out.take(values)
        self.frame.taken.append(way_out)
        return False

    def run_Return(self, node: ast.Return) -> bool:
        if any(loop.broken is None for loop in self.frame.loops):
            raise _leaves_parallel("return")
        return self.leave(self.frame.returned, {RESULT: node.value and self.evaluate(node.value)})

    def run_Break(self, node: ast.Break) -> bool:
        broken = self.frame.loops[-1].broken
        if broken is None:
            raise _leaves_parallel("break")
        return self.leave(broken, self.frame.scope.variables)

    def run_Continue(self, node: ast.Continue) -> bool:
        return self.leave(self.frame.loops[-1].continued, self.frame.scope.variables)

    def run_Assert(self, node: ast.Assert) -> bool:
        condition = self.test(node.test)
        if condition is True:
            return True
        text = f"the assertion `{ast.unparse(node.test)}` failed"
        if node.msg is None or isinstance(node.msg, ast.Constant) or condition is False:
            self._fail_unless(condition, "assertion-failed", text, node.msg and self.evaluate(node.msg))
            return condition is not False
        failing = emit("invert", condition)
        variables = self.frame.scope.variables
        self.frame.scope.variables = dict(variables)
        with self.tracer.branch() as block:  # Python evaluates the message only on failure
            self._fail_unless(False, "assertion-failed", text, self.evaluate(node.msg))
        self.frame.scope.variables = variables
        self.builder.branch(failing, tuple(block))
        return True

    def run_Raise(self, node: ast.Raise) -> bool:
        if node.exc is None:
            raise refused("a bare `raise`", "name the exception")
        call = node.exc if isinstance(node.exc, ast.Call) else None
        message = self.evaluate(call.args[0]) if call and call.args else None
        self._fail_unless(False, "raised", f"the kernel raised {ast.unparse(call.func if call else node.exc)}", message)
        return False

    def _fail_unless(self, condition: Operand, code: str, text: str, message: Any) -> None:
        """A check shows up to three integers; other run-time values in the message appear as their types."""
        values: list[Any] = []
        parts = () if message is None else (": ", *(message.parts if isinstance(message, Text) else (message,)))
        certain = condition is False and not self.tracer.conditions
        template = ""
        for part in (text, *parts):
            if isinstance(part, Tile) and not part.ndim and not part.dtype.is_float and len(values) < 3 and not certain:
                template += f"{{{len(values)}}}"
                values.append(index_of(part, "this"))
            else:
                shown = f"<{describe(part)}>" if holds_run_time(part) else str(part)
                template += shown if certain else shown.replace("{", "{{").replace("}", "}}")
        if certain:
            raise error(f"tile.{code}", template, "this happens at every call with these constants and types")
        self.tracer.check(condition, *values, code=f"run.{code}", message=template)


def _leaves_parallel(word: str) -> htp.Error:
    hint = "its iterations have no order: skip the rest of one with `continue`, or use `range` or `tl.tiles`"
    return error("tile.exit-from-parallel", f"`{word}` can't leave a parallel loop", hint)
