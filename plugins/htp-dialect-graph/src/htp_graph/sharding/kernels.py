"""The rule of a kernel that a graph calls: which of its parallel loops the ranks can share."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

from htp_graph.passes.inlining import opened, pieces
from htp_graph.sharding.rules import Link, Links
from htp_graph.sharding.spreads import Grid
from htp_passes.cloning import transformed
from htp_tile.normal.analyses import Memory, defined_names
from htp_tile.normal.statements import Axis, Block, Function, Loop, Op, walk, walk_ops
from htp_tile.normal.types import INDEX, TensorType
from htp_tile.normal.values import Value, leaves
from htp_tile.symbolic import Expr, Index, symbol


@dataclass
class KernelRule:
    """The links of the tensors that it takes from outside, and by their index, those of its loops' axes."""

    tensors: dict[Value, Links]
    written: list[Value]
    axes: dict[str, Link] = field(default_factory=dict)


def unmarked(function: Function) -> Function:
    """Without the graph's own marks, or those of a kernel that is only parallel loops and what they need."""

    def change(block: Block) -> Block:
        done: list[Any] = []
        for piece in pieces(block):
            first = piece[0]
            if len(piece) > 1:
                is_plain = all(isinstance(x, Op) or getattr(x, "parallel", False) for x in piece)
                is_plain &= not any("schedule" in op.attrs for op in walk_ops(piece))
                done += transformed(piece, lambda x: () if _is_mark(x) else (x,)) if is_plain else piece
            elif isinstance(first, Op) or getattr(first, "parallel", False):
                done.append(first)
            elif isinstance(first, Loop):
                done.append(replace(first, body=change(first.body)))
            else:
                done.append(replace(first, then=change(first.then), otherwise=change(first.otherwise)))
        return tuple(done)

    return replace(function, body=change(opened(function.body)[1]))


def _is_mark(statement: Any) -> bool:
    return getattr(statement, "name", "") in ("wsp.begin", "wsp.end")


def taken_by(piece: Block) -> list[Value]:
    """The values that it takes from outside."""
    own = {name for each in walk(piece) for name in defined_names(each)}
    found = (x for op in walk_ops(piece) for x in leaves(op.args) if isinstance(x, Value) and x.name not in own)
    tested = (getattr(each, "condition", None) or getattr(each, "until", None) for each in walk(piece))
    return list(dict.fromkeys([*found, *(x for x in tested if isinstance(x, Value) and x.name not in own)]))


def kernel_rule(piece: Block, views: Collection[Value], memory: Memory, grid: Grid) -> KernelRule:
    """A loop is shared if all that it writes goes by its index. So is each dim that only that index reaches."""
    tensors = [x for x in taken_by(piece) if isinstance(x.type, TensorType) and x not in views]
    changed = frozenset().union(*map(memory.writes, piece))
    rule = KernelRule({x: (None,) * len(x.shape) for x in tensors}, [x for x in tensors if x.name in changed])
    ops = list(walk_ops(piece))
    uses = {x: [op for op in ops if x in leaves(op.args)] for x in tensors}
    quotients = _quotients(ops)
    items = {
        x: [[quotients.get(each, each) for each in op.args[1] if each is not None] for op in uses[x]]
        for x in uses
        if all(op.name == "op.slice" for op in uses[x])
    }
    for loop in (each for each in walk(piece) if isinstance(each, Loop) and each.parallel):
        outside = memory.writes(loop) - {name for each in walk([loop]) for name in defined_names(each)}
        for axis in (x for x in loop.axes if x.start == 0 and x.step == (None if x.size else 1) and grid.knows(x.stop)):
            dims = {x: at for x in items if (at := _dim_of(axis, x, items[x])) is not None}
            lengths = {x.shape[at] for x, at in dims.items()} - {axis.stop}
            if len(lengths) > 1 or not outside <= {x.name for x, at in dims.items() if x.shape[at] == axis.stop}:
                continue
            extent = next(iter(lengths), axis.stop)
            rule.axes[axis.index] = Link(axis.index, extent, scale=axis.stop // extent)
            for x, at in dims.items():
                link = Link(axis.index, extent, scale=x.shape[at] // extent)
                rule.tensors[x] = (*rule.tensors[x][:at], link, *rule.tensors[x][at + 1 :])
    return rule


def _quotients(ops: list[Op]) -> dict[Any, Index]:
    """The indices that have a name only because their divisor is a dim."""
    found: dict[Any, Index] = {}
    for op in (each for each in ops if each.results and each.results[0].type == INDEX):
        if op.name == "op.floordiv" and isinstance(op.args[1], Expr):
            found[op.result.index] = op.args[0] // op.args[1]
        elif op.name == "op.wrap_index" and op.args[0] in found:
            found[op.result.index] = found[op.args[0]]
    return found


def _dim_of(axis: Axis, x: Value, slices: list[list[Any]]) -> int | None:
    """A dim may also be shorter than the loop, as are the heads of keys that several heads of queries share."""
    index = symbol(axis.index)
    for at, n in enumerate(x.shape):
        if n == 0 or axis.stop == 0 or (n != axis.stop and (axis.size or n == 1 or axis.stop % n != 0)):
            continue
        own = (index, symbol(axis.size), 1) if axis.size else index * n // axis.stop
        if all(items[at] == own for items in slices):
            return at
    return None
