"""A loop that only adds up products is one deeper product, where each turn's matrices continue the last one's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from htp_passes.storage import widens
from htp_passes.turns import count_of
from htp_passes.vector.tiles import Stored
from htp_passes.vector.views import View
from htp_tile.normal.analyses import DefUse, free_names
from htp_tile.normal.statements import Loop, Op, Statement
from htp_tile.normal.values import Operand, names_in
from htp_tile.symbolic import names, substitute, symbol

if TYPE_CHECKING:
    from htp_passes.vector.lowering import Lowering

_VIEWS = ("op.slice", "op.load", "op.transpose", "op.broadcast")


@contextmanager
def joined(lowering: Lowering, product: Op, a: View, b: View) -> Iterator[tuple[View, View]]:
    """The matrices for this turn. If the strides allow it, the first turn has them all, and the others do nothing."""
    nests, builder = lowering.nests, lowering.builder
    loop = _adding_loop(lowering.plan.def_use, product)
    continues = loop is not None and nests.where(_continues(lowering, loop, a, -1), _continues(lowering, loop, b, -2))
    if loop is None or continues is False:
        yield a, b
        return
    axis = loop.axes[0]
    start, count = lowering.mapped((axis.start, count_of(axis)))
    depth = nests.either(continues, count * a.shape[-1], a.shape[-1], "depth")
    with builder.when(builder.op("le", symbol(axis.index), nests.either(continues, start, symbol(axis.index), "last"))):
        yield a.reshaped((*a.shape[:-1], depth), a.strides), b.reshaped((*b.shape[:-2], depth, b.shape[-1]), b.strides)


def _adding_loop(def_use: DefUse, product: Op) -> Loop | None:
    """The loop over ints around it, if that does nothing but `acc += a @ b` of views."""
    loop = def_use.parents[product]
    if not isinstance(loop, Loop) or loop.parallel or loop.reverse or loop.until is not None or len(loop.axes) != 1:
        return None
    work = [each for each in loop.body if not _is_view(each)]
    match work:
        case [Op(name="op.get") as get, Op(name="op.matmul"), Op(name="op.set") as put] if not loop.axes[0].size:
            is_added = product.args[2:] == (get.result,) and get.result not in product.args[:2]
            is_kept = put.args == (get.args[0], product.result) and def_use.users[get.result.name] == [product]
            return loop if is_added and is_kept else None
    return None


def _is_view(op: Statement) -> bool:
    """Scalars don't count: as an index, one could move a matrix anywhere from one turn to the next."""
    return isinstance(op, Op) and (op.name in _VIEWS or widens(op)) and bool(op.result.shape)


def _continues(lowering: Lowering, loop: Loop, view: View, along: int) -> Operand:
    """Whether the next turn's view starts where this one's depth ends, in memory that is older than the loop."""
    axis = loop.axes[0]
    advance = substitute(view.offset, {axis.index: symbol(axis.index) + lowering.mapped(axis.step)}) - view.offset
    if axis.index not in names(view.offset) or axis.index in names_in((view.shape, view.strides, advance)):
        return False
    outside = free_names([loop])
    older = [lowering.views[name] for name in outside if name in lowering.views]
    older += [tile.view for name in outside if isinstance(tile := lowering.tiles.get(name), Stored)]
    is_older = any(view.pointer == each.pointer for each in older)
    return is_older and lowering.nests.is_one(advance - view.shape[along] * view.strides[along] + 1)
