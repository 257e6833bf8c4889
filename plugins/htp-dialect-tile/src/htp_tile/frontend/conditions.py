"""Comparisons, and the expressions that evaluate only one of two paths."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from htp_tile.frontend import operators
from htp_tile.frontend.elementwise import where
from htp_tile.frontend.expressions import Expressions
from htp_tile.frontend.junction import RESULT, Junction
from htp_tile.frontend.promotion import lift, truth, weakened
from htp_tile.frontend.scopes import readable
from htp_tile.frontend.tidying import filled
from htp_tile.frontend.values import Tile
from htp_tile.normal.statements import Op
from htp_tile.normal.values import Operand

_COMPARISONS = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge", ast.Eq: "eq", ast.NotEq: "ne"}

# Traces one path, and calls its argument, with the path's value if it has one, wherever the path reaches its end.
Path = Callable[[Callable[..., None]], object]


class Conditions(Expressions):
    def test(self, node: ast.expr) -> Operand:
        """An expression of which only the truth matters."""
        with self.at(node):
            if isinstance(node, ast.BoolOp):
                return truth(
                    self.short_circuit(node.op, [lambda n=each: weakened(self.test(n)) for each in node.values])
                )
            return truth(self.evaluate(node))

    def evaluate_BoolOp(self, node: ast.BoolOp) -> Any:
        return self.short_circuit(node.op, [lambda n=each: self.evaluate(n) for each in node.values])

    def short_circuit(self, op: ast.boolop, operands: list[Callable[..., Any]]) -> Any:
        for at, operand in enumerate(operands[:-1]):
            first = operand()
            condition = truth(first)
            if not isinstance(condition, bool):
                paths = partial(self.short_circuit, op, operands[at + 1 :]), (lambda value=first: value)
                return self.choose(condition, *(paths if isinstance(op, ast.And) else paths[::-1]))
            if condition != isinstance(op, ast.And):
                return first
        return operands[-1]()

    def evaluate_Compare(self, node: ast.Compare) -> Any:
        values = [self.evaluate(node.left)]

        def step(op: ast.cmpop, right: ast.expr) -> Any:
            values.append(self.evaluate(right))
            return self.compare(op, *values[-2:])

        pairs = zip(node.ops, node.comparators, strict=True)
        return self.short_circuit(ast.And(), [lambda pair=pair: step(*pair) for pair in pairs])

    def compare(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            for value, other in ((left, right), (right, left)):
                if isinstance(value, Tile) and value.weak and isinstance(other, bool) and value.dtype.kind == "bool":
                    return operators.binary("eq" if isinstance(op, ast.Is) else "ne", value, other)
            return (left is right) == isinstance(op, ast.Is)
        if isinstance(op, ast.In | ast.NotIn):
            found = operators.contains(left, right)
            return found if isinstance(op, ast.In) else operators.negation(found)
        return operators.binary(_COMPARISONS[type(op)], left, right)

    def evaluate_IfExp(self, node: ast.IfExp) -> Any:
        return self.choose(self.test(node.test), lambda: self.evaluate(node.body), lambda: self.evaluate(node.orelse))

    def choose(self, condition: Operand, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """The value of one of two expressions, of which only that one is evaluated."""
        if isinstance(condition, bool):
            return then() if condition else otherwise()
        self.branch(condition, lambda end: end(then()), lambda end: end(otherwise()))
        return readable("this expression", self.frame.scope.variables.pop(RESULT))

    def branch(self, condition: Operand, then: Path, otherwise: Path, live: Iterable[str] | None = None) -> bool:
        """Trace both paths of a run-time test, and merge the variables. False if neither path reaches its end."""
        scope, junction, blocks = self.frame.scope, Junction(), []
        before = scope.variables

        def end(*value: Any) -> None:
            junction.arrive({**scope.variables, RESULT: value[0]} if value else scope.variables)

        for path in (then, otherwise):
            scope.variables = dict(before)
            with self.tracer.branch() as block:
                path(end)
            blocks.append(block)
        if _is_selection(junction, blocks, before):
            self.builder.statements += [*blocks[0], *blocks[1]]
            chosen = where(Tile(condition, weak=True), *(lift(each.values[RESULT]) for each in junction.arrivals))
            scope.variables = {**before, RESULT: chosen}
        else:
            self.builder.branch(condition, tuple(blocks[0]), tuple(blocks[1]))
            scope.variables = junction.merge(before, live)
        return bool(junction.arrivals)


def _is_selection(junction: Junction, blocks: list[Any], before: dict[str, Any]) -> bool:
    """Whether two paths only compute a scalar each, harmlessly, so that both may run."""
    for arrival in junction.arrivals:
        value = arrival.values.get(RESULT)
        if not (isinstance(value, int | float) or (isinstance(value, Tile) and not value.ndim)):
            return False
        if any(each is not before.get(name) for name, each in arrival.values.items() if name != RESULT):
            return False
    statements = filled([*blocks[0], *blocks[1]])
    is_cheap = all(isinstance(each, Op) and each.intrinsic.elementwise for each in statements)
    return len(junction.arrivals) == 2 and is_cheap and not any(each.result.shape for each in statements)  # type: ignore[union-attr]
