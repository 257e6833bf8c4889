"""`tile` and `unroll`."""

from __future__ import annotations

import math
from dataclasses import replace

from htp_passes.channels.sections import channel_ops
from htp_tile.limits import MOST_STATEMENTS
from htp_tile.normal.statements import Block
from htp_wsp import directives
from htp_wsp.plan import Plan


def apply_tile(directive: directives.tile, plan: Plan) -> None:
    for index in plan.loops(directive.loop):
        loop, axis = plan.find(index)
        if index not in plan.open:
            reason = f"the size of `{axis.label}` is written, and so is part of the program's meaning"
            hint = "leave `size=` out of the loop"
            if axis.size and next(channel_ops(loop.body), None):
                reason = f"`{axis.label}` uses a channel, so its size decides how many items there are"
                hint = "change the loop's `size=`, or the bound of the channel's items"
            elif not axis.size:
                reason, hint = f"`{axis.label}` runs over ints", "loop over spans, with `tl.parallel` or `tl.tiles`"
            raise plan.refusal("wsp.not-open", reason, hint, loop.where)
        plan.set_axis(replace(axis, step=directive.size))


def apply_unroll(directive: directives.unroll, plan: Plan) -> None:
    for index in plan.loops(directive.loop):
        plan.hint(index, unroll=directive.n if directive.n > 1 else None)
        if (size := _unrolled_size(plan.function.body)) > MOST_STATEMENTS:
            reason = f"the program would have {size:,} operations, which is more than {MOST_STATEMENTS:,}"
            hint = "unroll less: the factors of loops inside each other multiply"
            raise plan.refusal("wsp.too-large", reason, hint, plan.find(index)[0].where)


def _unrolled_size(block: Block) -> int:
    """An unrolled loop keeps one more copy of its body, for the iterations that are left over."""
    size = len(block)
    for each in block:
        copies = math.prod((axis.hint("unroll") or 0) + 1 for axis in getattr(each, "axes", ()))
        size += copies * sum(map(_unrolled_size, each.blocks))
    return size
