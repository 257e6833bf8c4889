"""Loops: parallel ones, sequential ones with the values that they carry, and unrolled ones."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Any

from htp_tile.frontend.forms import POISON, UNBOUND, Form, Unusable, form_of
from htp_tile.frontend.guards import Guards
from htp_tile.frontend.iteration import Iteration, Range, as_iteration
from htp_tile.frontend.junction import Exit, Junction, any_taken
from htp_tile.frontend.liveness import assigned_in, item_assigned
from htp_tile.frontend.scopes import LoopExits
from htp_tile.frontend.statements import Statements
from htp_tile.frontend.tracer import Tracer, error
from htp_tile.frontend.values import Tile, not_constant
from htp_tile.limits import LONGEST_UNROLLING

LoopNode = ast.For | ast.While
_CURED_BY_UNROLLING = ("tile.not-constant", "tile.mutation", "tile.incompatible-paths")
_MOST_TRACES = 40


class Interpreter(Statements):
    """The whole front end. A dialect subclasses this, and names its class as its decorator's `interpreter`."""

    def __init__(self, tracer: Tracer, guards: Guards) -> None:
        super().__init__(tracer, guards)
        tracer.call, tracer.bindings = self.call, lambda: self.frame.bindings

    def run_For(self, node: ast.For) -> bool:
        source = self.evaluate(node.iter)
        with self.at(node.iter):
            iteration = as_iteration(source)
            items = self.items(source) if iteration is None else None
        if iteration is None:
            return self._unrolled(node, items or ())
        if iteration.parallel:
            return self._parallel(node, iteration)
        return self._loop_or_unroll(node, iteration, iteration.unrolled)

    def run_While(self, node: ast.While) -> bool:
        def rounds() -> Iterator[None]:
            for _ in range(LONGEST_UNROLLING):
                condition = self.test(node.test)
                if condition is False:
                    return
                if condition is not True:
                    raise not_constant(Tile(condition), "the condition of an unrolled loop")
                yield None
            raise error("tile.too-large", "this loop is too long to unroll", "make its body need no constants")

        return self._loop_or_unroll(node, None, rounds)

    def _loop_or_unroll(self, node: LoopNode, iteration: Iteration | None, items: Callable[[], Any]) -> bool:
        """A loop stays a loop unless its body needs constants, and unrolling gives it them."""
        errors, known = self.tracer.errors, len(self.tracer.errors)
        roll_back = self._checkpoint()
        alive = self._sequential(node, iteration)
        found = errors[known:]
        if not any(each.code in _CURED_BY_UNROLLING for each in found):
            return alive
        roll_back()
        roll_back, listed = self._checkpoint(), items()
        if listed is not None:
            try:
                return self._unrolled(node, listed)
            except Exception as failure:
                if getattr(failure, "code", None) not in ("tile.not-constant", "tile.too-large"):
                    raise
        roll_back()
        alive = self._sequential(node, iteration)
        if isinstance(iteration, Range) and isinstance(iteration.count, int) and iteration.count > LONGEST_UNROLLING:
            for each in (each for each in errors[known:] if each.code in _CURED_BY_UNROLLING):
                each.notes += (f"a loop of more than {LONGEST_UNROLLING:,} turns is not unrolled",)
        return alive

    def _checkpoint(self) -> Callable[[], None]:
        frame, restore = self.frame, self.tracer.checkpoint()
        variables, taken = dict(frame.scope.variables), len(frame.taken)

        def roll_back() -> None:
            restore()
            frame.scope.variables = variables
            del frame.taken[taken:]

        return roll_back

    @contextmanager
    def _inside(self, continued: Exit, broken: Exit | None) -> Iterator[None]:
        frame = self.frame
        frame.loops.append(LoopExits(continued, broken))
        try:
            yield
        finally:
            frame.loops.pop()
            frame.taken[:] = [each for each in frame.taken if each is not continued]

    def _axes(self, node: LoopNode, iteration: Iteration | None) -> tuple[Any, ...]:
        if iteration is None or not isinstance(node, ast.For):
            return ()
        targets = node.target.elts if isinstance(node.target, ast.Tuple | ast.List) else [node.target]
        return iteration.axes([getattr(each, "id", "") for each in targets] or [""])

    def _assigned(self, node: LoopNode) -> list[str]:
        lists = [name for name in item_assigned(node) if name in self.frame.by_value]
        return [*assigned_in([node.target if isinstance(node, ast.For) else node.test, *node.body]), *lists]

    def _is_empty(self, axes: tuple[Any, ...]) -> bool:
        return any(self.tracer.facts.le(axis.stop, axis.start) for axis in axes)

    def _parallel(self, node: ast.For, iteration: Iteration) -> bool:
        if node.orelse:
            raise error(
                "tile.refused-syntax", "a parallel loop can't have an `else`", "put its statements after the loop"
            )
        scope, here = self.frame.scope, self.builder.where
        before, names = scope.variables, self._assigned(node)
        hint = "iterations have no order: use `range` or `tl.tiles`, an atomic, or a tensor with a place for each"
        note = "the parallel loop is here", here
        carried = Unusable("tile.carried-in-parallel", "is carried from one parallel iteration to the next", hint, note)
        while True:
            roll_back, counts, errors = self._checkpoint(), scope.assignments.copy(), len(self.tracer.errors)
            axes = self._axes(node, iteration)
            if self._is_empty(axes):
                return True
            scope.variables = before | {
                name: carried for name in names if name in before and before[name] is not POISON
            }
            with (
                self.tracer.scoped(),
                self.builder.loop(axes, parallel=True),
                self._inside(Exit(Junction(), "skipped"), None),
            ):
                self.assign(node.target, iteration.item(axes))
                self.run_block(node.body, lambda: None)
            # An assignment in a branch that is folded away carries nothing.
            changed = [name for name in names if scope.assignments[name] > counts[name]]
            failed = len(self.tracer.errors) > errors
            if not failed or not any(name in before for name in names if name not in changed):
                break
            roll_back()
            names = changed
        hint = "no iteration is the last: store the value in a tensor, or assign the variable again after the loop"
        lost = Unusable("tile.carried-in-parallel", "is assigned in a parallel loop, and read after it", hint, note)
        scope.variables = before | dict.fromkeys(changed, POISON if failed else lost)
        return True

    def _sequential(self, node: LoopNode, iteration: Iteration | None) -> bool:
        """Trace the body until the forms of the carried values hold whatever it makes of them."""
        frame, scope = self.frame, self.frame.scope
        before, live = scope.variables, frame.syntax.live[node]
        names = self._assigned(node)
        moment = self.tracer.now
        forms = {name: form_of(before.get(name, UNBOUND), moment, changing=True) for name in names if name in live}
        for _ in range(_MOST_TRACES):
            roll_back, counts, known = self._checkpoint(), scope.assignments.copy(), len(frame.taken)
            axes = self._axes(node, iteration)
            if self._is_empty(axes):
                return self._after_loop(node, [], finishes=True)
            junction = Junction()
            junction.moment = moment
            junction.declare(forms)
            junction.store(before)
            broken = Exit(junction, "broke")
            head, finishes = self._trace_iteration(node, iteration, axes, before, junction, broken)
            wider: dict[str, Form] = {name: junction.joined(name, form, strict=False) for name, form in forms.items()}
            changed = [name for name in names if scope.assignments[name] > counts[name]]
            if wider == forms:
                wider = {name: form for name, form in forms.items() if name in changed or name not in before}
            if wider == forms:
                break
            roll_back()
            forms = wider
        else:
            raise error(
                "tile.incompatible-paths", "the types that this loop carries never settle", "give them fixed types"
            )
        junction.store_arrivals(head)
        scope.variables = {name: value for name, value in before.items() if name not in changed} | junction.fetch()
        for name in forms:
            self.show(name, scope.variables[name])
        exits = frame.taken[known:]
        frame.taken[:] = [each for each in frame.taken if each is not broken]
        return self._after_loop(node, exits, finishes) if node.orelse else finishes or broken in exits

    def _trace_iteration(
        self,
        node: LoopNode,
        iteration: Iteration | None,
        axes: tuple[Any, ...],
        before: dict[str, Any],
        junction: Junction,
        broken: Exit,
    ) -> tuple[dict[str, Any], bool]:
        """Gives the carried values at the top of the body, and whether the loop can end without an exit."""
        frame, scope, finished = self.frame, self.frame.scope, Exit(junction, "finished")
        known = len(frame.taken)

        def body() -> None:
            if isinstance(node, ast.For) and iteration is not None:
                self.assign(node.target, iteration.item(axes))
            with self._inside(Exit(junction, "skipped"), broken):
                self.run_block(node.body, lambda: junction.arrive(scope.variables))

        with (
            self.tracer.scoped(),
            self.builder.loop(axes, reverse=bool(iteration is not None and iteration.reverse)) as loop,
        ):
            head = junction.fetch()
            scope.variables = before | head
            for name, value in head.items():
                self.show(name, value)
            condition = (
                self.test(node.test) if isinstance(node, ast.While) else iteration is None or iteration.proceeds()
            )
            if condition is not True:
                with self.tracer.branch() as otherwise:
                    finished.take(scope.variables)
                with self.tracer.branch() as then:
                    if condition is not False:
                        body()
                self.builder.branch(condition, tuple(then), tuple(otherwise))
            else:
                body()
            until = any_taken([*frame.taken[known:], finished])
            loop.until = None if until is False else until
        return head, iteration is not None or finished.flag is not None

    def _after_loop(self, node: LoopNode, exits: list[Exit], finishes: bool) -> bool:
        """Run the loop's `else`, unless one of these exits was taken."""
        scope, junction = self.frame.scope, Junction()
        before, left = scope.variables, any_taken(exits)
        if left is False or not finishes:
            if finishes:
                self.run_block(node.orelse, lambda: junction.arrive(scope.variables))
                scope.variables = junction.merge(before)
            return bool(junction.arrivals) or not finishes
        return self.branch(
            left, lambda end: end(), lambda end: self.run_block(node.orelse, end), self.frame.syntax.live[node]
        )

    def _unrolled(self, node: LoopNode, items: Iterable[Any]) -> bool:
        with self.builder.unrolling(len(items) if isinstance(items, Sized) else 1):
            return self._each_item(node, items)

    def _each_item(self, node: LoopNode, items: Iterable[Any]) -> bool:
        frame, scope, errors = self.frame, self.frame.scope, len(self.tracer.errors)
        live, known = frame.syntax.live[node], len(frame.taken)
        before, after, alive = dict(scope.variables), Junction(), True
        broken = Exit(after, "broke")
        for item in items:
            if isinstance(node, ast.While) and frame.taken[known:]:
                raise not_constant(Tile(any_taken(frame.taken[known:])), "the end of an unrolled loop")
            start, following = dict(scope.variables), Junction()
            with self._inside(Exit(following, "skipped"), broken), self.unless(frame.taken[known:]):
                if isinstance(node, ast.For):
                    self.assign(node.target, item)
                self.run_block(node.body, lambda: following.arrive(scope.variables))  # noqa: B023
            alive = bool(following.arrivals)
            if not alive:
                break
            scope.variables = following.merge(start, live, strict=False)
            if len(self.tracer.errors) > errors:
                break
        if alive:
            with self.unless(frame.taken[known:]):
                self.run_block(node.orelse, lambda: after.arrive(scope.variables))
        frame.taken[:] = [each for each in frame.taken if each is not broken]
        scope.variables = after.merge(before, live, strict=False)
        return bool(after.arrivals)
