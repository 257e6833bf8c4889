"""`map`."""

from __future__ import annotations

from dataclasses import replace

import htp
from htp_layout.hardware.roles import role_named
from htp_passes.lifting import on_vectors
from htp_passes.storage import is_tile
from htp_tile.normal.statements import Loop, walk, walk_ops
from htp_wsp import directives
from htp_wsp.arranging.spreading import spread
from htp_wsp.arranging.temporaries import made_private
from htp_wsp.calls import Call
from htp_wsp.directives.networks import map_processes, map_to_ranks
from htp_wsp.plan import Plan

_FROM_OUTSIDE_IN = ("core", "group", "lane")


def apply_map(directive: directives.map, plan: Plan) -> None:
    if directive.level == directives.RANK and map_to_ranks(directive, plan):
        return
    level, role = level_named(plan, directive.level)
    if directive.count and role != "core" and level and directive.count > (level.count or directive.count):
        reason = f"the level `{level.name}` has {level.count} members"
        raise plan.refusal("wsp.capacity", reason, f"use a count of {level.count} or less")
    if not plan.scope.named(directive.loop, "loops") and map_processes(directive, role, plan):
        return
    tasks = [] if plan.scope.named(directive.loop, "loops") else plan.scope.calls(directive.loop)
    for index in _outermost_loops(plan, tasks) if tasks else plan.loops(directive.loop):
        loop, axis = plan.find(index)
        if not loop.parallel:
            _make_parallel(plan, index)
        plan.hint(index, level=role, workers=directive.count)
        _check_nesting(plan, index)
        if role != "core" and not plan.offers("loops.on-lanes") and not axis.size:
            _lift(plan, index)


def level_named(plan: Plan, name: str) -> tuple[htp.Level | None, str]:
    """The target's level, if it has one with that role, and the role."""
    levels = plan.context.target.hardware.levels
    try:
        role = next((each.role for each in levels if each.name == name), None) or role_named(
            name, "levels", plan.context
        )
    except htp.Error as error:
        hint = htp.diagnostics.choices_hint(name, [each.name for each in levels], "levels")
        raise plan.refusal("wsp.unknown-level", error.message, hint) from None
    if role not in _FROM_OUTSIDE_IN:
        raise plan.refusal("wsp.unsupported", f"the level `{name}` has no role", "map it to cores, groups or lanes")
    return next((each for each in levels if each.role == role), None), role


def _outermost_loops(plan: Plan, calls: list[Call]) -> list[str]:
    blocks = (block[begin:end] for block, begin, end in map(plan.block_of, calls))
    loops = [each for block in blocks for each in block if isinstance(each, Loop) and each.axes]
    if not loops:
        raise plan.refusal("wsp.unknown-loop", "that task has no loop", "name a loop, or a task that has one")
    return [each.axes[0].index for each in [each for each in loops if each.parallel] or loops]


def _make_parallel(plan: Plan, index: str) -> None:
    plan.function = made_private(plan.function, plan.names)
    loop, axis = plan.find(index)
    if loop.until is not None:
        reason = f"whether an iteration of `{axis.label}` runs depends on the ones before it"
        raise plan.refusal("wsp.dependence", reason, "map only a loop that has no `break`", loop.where)
    plan.forbid(plan.dependences.carried(loop), f"the iterations of `{axis.label}` would run at once")
    plan.replace(loop, [replace(loop, parallel=True, reverse=False)])


def _check_nesting(plan: Plan, index: str) -> None:
    """A level's members can't hold an outer level. Two loops on one level become one."""
    loop, axis = plan.find(index)
    around = [each for each in plan.dependences.def_use.loops_around(loop) if each.hint("level")]
    inside = [each for each in walk(loop.body) if isinstance(each, Loop) and each.hint("level")]
    for outer, inner in [*((each, loop) for each in around), *((loop, each) for each in inside)]:
        deepest = max(_FROM_OUTSIDE_IN.index(each.hint("level") or "core") for each in outer.axes if each.hint("level"))
        if _FROM_OUTSIDE_IN.index(inner.hint("level")) > deepest:
            continue
        is_same = inner.hint("level") == outer.hint("level")
        merged = spread(outer, plan.dependences, plan.names) if is_same else None
        if merged is None or len(merged) > 1:
            reason = f"the loop is inside or around one on the level `{outer.hint('level')}`, which has no more to give"
            notes = [("the other loop is here", (inner if outer is loop else outer).where)]
            raise plan.refusal("wsp.capacity", reason, "map the inner loop to an inner level", loop.where, notes)
        plan.replace(outer, merged)
        return


def _lift(plan: Plan, index: str) -> None:
    """Vector lanes run in lock step, so they take a loop of scalars only as one of tiles."""
    loop, axis = plan.find(index)
    if any(is_tile(each) for op in walk_ops(loop.body) for each in op.results) or plan.offers("tile.references"):
        return
    lifted = on_vectors(loop, axis, plan.names)
    if lifted is None:
        reason = "the lanes of a vector can't branch, loop or fail one by one"
        raise plan.refusal("wsp.unsupported", reason, "loop over spans, and choose with `tl.where`", loop.where)
    plan.replace(loop, [lifted])
