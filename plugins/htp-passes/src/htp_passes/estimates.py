"""Guesses, made before a loop starts, at the sizes and the work inside it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from htp_tile import symbolic
from htp_tile.normal.analyses import defined_names
from htp_tile.normal.statements import Axis, Block, Loop, Op, walk
from htp_tile.normal.types import TileType
from htp_tile.normal.values import Value, leaves
from htp_tile.symbolic import Index

_UNKNOWN_SIZE = 256
_ENDLESS = 1 << 20
_MOST_TERMS = 64


class Estimates:
    """Turns an expression from inside `loop` into one whose names are all in scope before it."""

    def __init__(self, loop: Loop, open_sizes: Mapping[str, Index] | None = None) -> None:
        self._guesses: dict[str, Index] = {}
        self._unknown: set[str] = set()
        for statement in walk([loop]):
            if isinstance(statement, Op):
                self._unknown.update(defined_names(statement))
                self._guesses.update(dict.fromkeys(defined_names(statement), _UNKNOWN_SIZE))
            for axis in getattr(statement, "axes", ()):
                self._guesses[axis.index] = self.size(axis.stop)
                if axis.size:
                    step = (open_sizes or {}).get(axis.size, _UNKNOWN_SIZE) if axis.step is None else axis.step
                    is_data = self._depends_on_data(axis.stop - axis.start)
                    whole = self.size(step if is_data else _length(axis))
                    self._guesses[axis.size] = symbolic.minimum(self.size(step), whole)

    def size(self, index: Index) -> Index:
        return symbolic.substitute(index, self._guesses)

    def work(self, block: Block) -> Index:
        """Element operations, roughly; large where that depends on data."""
        total: Index = 0
        for statement in block:
            if isinstance(statement, Op):
                total += self._op_work(statement)
            elif isinstance(statement, Loop):
                trips = _product(map(self._trips, statement.axes)) if statement.axes else _ENDLESS
                total += _product((self.work(statement.body), 1 if statement.hint("sections") else trips))
            else:
                total += self.work(statement.then + statement.otherwise)
        return total

    def _depends_on_data(self, index: Index) -> bool:
        return not self._unknown.isdisjoint(symbolic.names(index))

    def _trips(self, axis: Axis) -> Index:
        if self._depends_on_data(axis.stop - axis.start):
            return _ENDLESS
        return symbolic.cdiv(self.size(_length(axis)), symbolic.maximum(self.size(axis.step or 1), 1))

    def _op_work(self, op: Op) -> Index:
        if op.name == "op.matmul":
            return self.size(symbolic.product((*op.result.shape, op.args[0].shape[-1]))) // 16  # in registers
        tiles = [each for each in (*op.results, *leaves(op.args)) if isinstance(each, Value)]
        shape = max((each.shape for each in tiles if isinstance(each.type, TileType)), key=len, default=())
        return _product(map(self.size, shape)) * op.intrinsic.cost if shape else 4 * op.intrinsic.cost


def _product(factors: Iterable[Index]) -> Index:
    """Each factor that is a sum would double the terms. Inside a `max` it stays one factor."""
    result: Index = 1
    for factor in factors:
        count = len(symbolic.terms(factor))
        result *= (
            symbolic.maximum(factor, 0) if count > 1 and count * len(symbolic.terms(result)) > _MOST_TERMS else factor
        )
    return result


def _length(axis: Axis) -> Index:
    """Of a range that is cut short only at the end of another, its usual length."""
    factors = axis.stop.factors if isinstance(axis.stop, symbolic.Expr) else ()
    cut = factors[0] if len(factors) == 1 and axis.stop == symbolic.symbol(factors[0]) else None
    if isinstance(cut, symbolic.Call) and cut.kind == "min" and symbolic.names(axis.start):
        lengths = (side - axis.start for side in (cut.left, cut.right))
        return min(lengths, key=lambda length: len(symbolic.names(length) & symbolic.names(axis.start)))
    return axis.stop - axis.start
