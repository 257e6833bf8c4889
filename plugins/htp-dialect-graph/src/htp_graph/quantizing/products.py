"""Finds the products among a graph's traced statements, and what each of their operands is."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from htp_passes.cloning import transformed
from htp_passes.storage import is_tile
from htp_tile import frontend
from htp_tile.frontend.tidying import filled
from htp_tile.normal.statements import Block, Op, Statement, walk_ops
from htp_tile.normal.types import whole
from htp_tile.normal.values import Value, is_literal, leaves
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.portable.shaping import literal

_MOVES = ("op.reshape", "op.transpose", "op.broadcast")


@dataclass(frozen=True, eq=False)
class Operand:
    """`moves` make it from `source`. They only copy elements, so the smaller `source` is what gets quantised.

    A weight has its `elements`. Anything else is an activation.
    """

    source: Value
    moves: tuple[Op, ...] = ()
    elements: Callable[[], Any] | None = None


@dataclass(frozen=True, eq=False)
class Product:
    number: int
    op: Op
    segment: str
    operands: tuple[Operand, Operand]


class Survey:
    """`products` are those of floats, in order, but for those of two constants and those in a kernel."""

    def __init__(self, block: Block) -> None:
        self.block, self.products = block, list[Product]()
        self._made: dict[Value, Op] = {}
        self._uses: dict[Value, list[Op]] = defaultdict(list)
        self._fixed: set[Value] = set()  # known while compiling
        self._positions: set[Value] = set()  # made from sizes alone
        self._arrays: dict[Value, Any] = {}
        self._copies: dict[Value, Value] = {}
        self._equal: set[frozenset[Any]] = set()  # lengths that a check has compared
        self._segment = ""
        for op in walk_ops(block):
            self._made |= dict.fromkeys(op.results, op)
            for x in (x for x in leaves(op.args) if isinstance(x, Value)):
                self._uses[x].append(op)
        self._visit(block)

    def _visit(self, block: Block) -> None:
        kinds, outer = list[str](), set(self._equal)
        for each in block:
            name = each.name if isinstance(each, Op) else ""
            if isinstance(each, Op) and name == "wsp.begin":
                kinds.append(each.attrs.get("kind", "kernel"))
            elif name == "wsp.end":
                kinds.pop()
            elif "kernel" in kinds or getattr(each, "parallel", False):
                continue
            elif isinstance(each, Op):
                self._op(each)
            for inner in each.blocks:
                self._visit(inner)
        self._equal = outer

    def _op(self, op: Op) -> None:
        self._segment = op.attrs["name"] if op.name == "graph.segment" else self._segment
        values = [x for x in leaves(op.args) if isinstance(x, Value)]
        is_static = {x.name for x in values}.issuperset(op.uses)
        if op.name == "op.store" and op.args[1] in self._fixed and self._is_only_a_copy(op):
            self._fixed.add(op.args[0])
            self._copies[op.args[0]] = op.args[1]
        if op.name == "op.check" and (test := self._made.get(op.args[0])) and test.name == "op.eq":
            self._equal.add(frozenset(test.args))
        if len(op.results) != 1 or not (op.intrinsic.effects.pure or op.name == "op.load") or op.name == "op.empty":
            return
        if op.name != "graph.constant" and self._positions.issuperset(values):
            self._positions.add(op.result)
        if self._fixed.issuperset(values) and self._only_renames(op):
            self._fixed.add(op.result)
            self._copies[op.result] = op.args[0]
        elif is_static and self._fixed.issuperset(values):
            self._fixed.add(op.result)
        elif op.name == "op.matmul" and op.result.dtype.is_float:
            operands = self._operand(op.args[0]), self._operand(op.args[1])
            self.products.append(Product(len(self.products), op, self._segment, operands))

    def _only_renames(self, op: Op) -> bool:
        """Whether it only writes its operand's lengths another way, as when a weight meets a dim."""
        if op.name != "op.slice" or op.args[1] != whole(op.result.shape):
            return False
        lengths = map(frozenset, zip(op.args[0].shape, op.result.shape, strict=True))
        return all(len(each) == 1 or each in self._equal for each in lengths)

    def _is_only_a_copy(self, store: Op) -> bool:
        """A value goes through such a tensor on its way into or out of another graph."""
        to, value = store.args
        is_new = to in self._made and self._made[to].name == "op.empty" and to.shape == value.shape
        return is_new and all(each is store or each.name == "op.load" for each in self._uses[to])

    def _operand(self, x: Value) -> Operand:
        source, moves, made = x, tuple[Op, ...](), self._made.get(x)
        if made and made.name == "op.broadcast" and getattr(made.args[0], "shape", ())[-2:] == x.shape[-2:]:
            source, moves = made.args[0], (made,)
        if source in self._fixed:
            return Operand(source, moves, lambda: self._array(source))
        while (made := self._made.get(source)) and self._only_copies(made):
            source, moves = made.args[0], (made, *moves)
        return Operand(source, moves)

    def _only_copies(self, op: Op) -> bool:
        if op.name == "op.gather":  # a convolution's windows, and not a few rows of a large table
            indices = (x for x in leaves(op.args[1:3]) if isinstance(x, Value))
            fill = self._made[op.args[3]].args[0] if op.args[3] in self._positions else op.args[3]
            return is_tile(op.args[0]) and self._positions.issuperset(indices) and is_literal(fill) and fill == 0
        if op.name == "op.slice":
            return is_tile(op.args[0]) and [n for n in op.args[0].shape if n != 1] == [
                n for n in op.result.shape if n != 1
            ]
        return op.name in _MOVES and is_tile(op.args[0])

    def _array(self, x: Any) -> Any:
        if not isinstance(x, Value):
            return tuple(map(self._array, x)) if isinstance(x, tuple) else x
        if x in self._copies:
            return self._array(self._copies[x])
        if x not in self._arrays:
            op = self._made[x]
            args = list(map(self._array, op.args))
            if op.intrinsic.elementwise:
                pairs = zip(op.args, args, operand_dtypes(op.name, op.args), strict=True)
                args = [literal(value, dtype) if is_literal(written) else value for written, value, dtype in pairs]
            with np.errstate(all="ignore"):
                self._arrays[x] = np.asarray(op.intrinsic.reference(*args, **op.attrs), x.dtype.dtype)
        return self._arrays[x]

    def append(self, chosen: Sequence[Product], change: Callable[[Product], object]) -> None:
        """Appends the statements, with whatever `change` appends in the place of each chosen product."""
        tracer, by_id = frontend.current(), {each.op.id: each for each in chosen}
        builder, where = tracer.builder, tracer.builder.where

        def replaced(statement: Statement) -> Block:
            if statement.id not in by_id:
                return (statement,)
            builder.where = statement.where
            with tracer.scoped(), builder.block() as statements:
                change(by_id[statement.id])
            return filled(statements)

        builder.statements += transformed(self.block, replaced)
        builder.where = where
