"""The user's function in a scan or a reduction: on vectors if it is plain arithmetic, and otherwise on scalars."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from htp_passes.vector.elementwise import elementwise
from htp_passes.vector.lanes import Lanes, Step
from htp_passes.vector.lowering import Lowering
from htp_passes.vector.scans import Combine
from htp_passes.vector.tiles import Uniform
from htp_tile import symbolic
from htp_tile.normal.statements import Function, Op
from htp_tile.normal.values import Callee, Operand, Value, leaves
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.symbolic import Expr


def combiner(lowering: Lowering, callee: Callee, captured: Sequence[Operand]) -> tuple[Combine, bool]:
    """The function, and whether it takes vectors."""
    function = lowering.functions[callee.name]
    if _is_plain(function):
        return lambda step, earlier, later: _inlined(lowering, function, step, [*earlier, *later, *captured]), True
    return lambda step, earlier, later: lowering.inline(function, [*earlier, *later, *captured]), False


def _is_plain(function: Function) -> bool:
    ops = [
        each
        for each in function.body
        if isinstance(each, Op) and (each.intrinsic.elementwise or each.name == "op.full")
    ]
    operands = [*function.results, *(leaf for op in ops for leaf in leaves(op.args))]
    has_formulas = any(isinstance(each, Expr) and each.name is None for each in operands)
    return len(ops) == len(function.body) and not has_formulas and not any(op.result.shape for op in ops)


def _inlined(lowering: Lowering, function: Function, step: Step, arguments: Sequence[Lanes]) -> list[Lanes]:
    values: dict[str, Any] = dict(zip((each.name for each in function.parameters), arguments, strict=True))

    def lanes(operand: Operand) -> Any:
        return values[str(operand)] if isinstance(operand, Value | symbolic.Expr) else operand

    for op in function.body:
        assert isinstance(op, Op)
        if op.name == "op.full":
            values[op.result.name] = lowering.typed(Uniform(lanes(op.args[0]), op.result.dtype)).at(step, ())
        else:
            operands = list(map(Uniform, map(lanes, op.args), operand_dtypes(op.name, op.args)))
            values[op.result.name] = elementwise(lowering.nests, op, list(operands)).at(step, ())
    return [lanes(result) for result in function.results]
