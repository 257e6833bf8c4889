"""A call of a process becomes a section of its network."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import htp
from htp_csp.annotations import EndType
from htp_csp.capture import drafts, passing
from htp_csp.capture.drafts import Link, Section, appended
from htp_csp.capture.ends import Channel, End
from htp_csp.hosting.calls import Host, Late, with_hosts
from htp_tile import symbolic
from htp_tile.frontend.budget import Abandoned
from htp_tile.frontend.calls import bind_arguments
from htp_tile.frontend.promotion import typed
from htp_tile.frontend.tidying import filled, rewritten
from htp_tile.frontend.tracer import current, error
from htp_tile.frontend.values import Size, Tensor, Tile, describe, holds_run_time
from htp_tile.normal.statements import Axis, Loop, Statement, walk_ops
from htp_tile.normal.values import type_of

if TYPE_CHECKING:
    from htp_csp.programs import Process

_MOST_PROCESSES = 4096


@contextmanager
def _section(name: str, kind: str) -> Iterator[Section]:
    tracer = current()
    draft = drafts.require_pipeline(f"a call of the process `{name}`").here()
    if len(draft.sections) >= _MOST_PROCESSES:
        message = f"this network has more than {_MOST_PROCESSES:,} processes"
        raise Abandoned(error("csp.too-large", message, "give each process more of the work, in a loop"))
    section = Section(name, kind, draft, tracer.builder.where)
    with drafts.within(section), tracer.scoped(), tracer.builder.block() as statements:
        yield section
    section.body, section.hole = rewritten(filled(statements), partial(_sized, section)), tracer.hole()
    appended(draft.sections, section)


def add_compiled(inline: Callable[..., Any], process: Process, args: list[Any], kwargs: dict[str, Any]) -> None:
    with _section(process.name, "compiled"):
        if (value := inline(args, kwargs)) is not None:
            message = f"the process `{process.name}` returns {describe(value)}, which nothing could wait for"
            raise error("csp.bad-usage", message, "put it into a channel, or store it in a tensor")


def _sized(section: Section, statement: Statement) -> Statement:
    """How many items a loop moves can't be left to the compiler, so an open size is the bound of its items."""
    if not isinstance(statement, Loop) or statement.hint("processes"):
        return statement
    uses = _own_channel_ops(statement)
    if uses and statement.parallel:
        message = f"`{section.name}` uses a channel in a parallel loop, whose iterations have no order"
        notes = [("the loop is here", statement.where)]
        raise htp.Error(
            "csp.protocol", message, where=uses[0].where, hint="loop with `range` or `tl.tiles`", notes=notes
        )
    if not uses or not statement.axes or statement.axes[0].step is not None:
        return statement
    (axis,) = statement.axes
    bound = next(_bounds_of(axis, statement, section), None)
    if bound is None:
        message = "this loop uses a channel, and no item's bound tells the size of its spans"
        raise htp.Error("csp.bad-usage", message, where=statement.where, hint="give it a `size=`")
    return replace(statement, axes=(replace(axis, step=symbolic.maximum(bound, 1)),))


def _own_channel_ops(statement: Statement) -> list[Any]:
    if isinstance(statement, Loop) and statement.hint("processes"):
        return []
    inside = [op for block in statement.blocks for each in block for op in _own_channel_ops(each)]
    return [statement] if getattr(statement, "name", "").startswith("chan.") else inside


def _bounds_of(axis: Axis, loop: Loop, section: Section) -> Iterator[symbolic.Index]:
    size, got = symbolic.symbol(axis.size or ""), {}
    for op in walk_ops(loop.body):
        if op.name == "chan.extent":
            got[op.result.index] = op.args[0]
        elif op.name == "op.eq" and size in op.args:
            yield from (got[each] for each in op.args if each in got)
    for op in (op for op in _own_channel_ops(loop) if op.name == "chan.put"):
        for value, wanted in zip(op.args, section.draft.links[op.attrs["channel"]].item.fields, strict=True):
            yield from (bound for n, bound in zip(type_of(value).shape, wanted.bounds, strict=True) if n == size)


def _begin(host: Host, values: list[Any]) -> None:
    tracer = current()
    if "csp.hosts" not in tracer.tables:
        tracer.around_runs.append(partial(with_hosts, tracer.tables.setdefault("csp.hosts", [])))
    tracer.builder.do("chan.host", values, number=len(tracer.tables["csp.hosts"]))
    appended(tracer.tables["csp.hosts"], host)


def add_port(link: Link, writes: bool) -> None:
    with _section(link.name, "port") as section:
        passing.claim(link, writes, section, is_affine=True)
        _begin(Host(None, {link.name: Late("end", (link.number, writes))}), [])


def add_host(process: Process, args: list[Any], kwargs: dict[str, Any]) -> None:
    tracer, values = current(), list[Any]()
    signature = inspect.signature(process.function)
    given, bindings = bind_arguments(process.name, signature, args, kwargs), dict(tracer.bindings())

    def late(value: Any, subject: str) -> Any:
        if isinstance(value, End):
            return Late("end", (value.number(), value.writes))
        if isinstance(value, passing.Argument):
            return Late("object", value.name)
        if isinstance(value, Tensor | Tile):
            tracer.written |= getattr(value, "roots", frozenset())
            values.append(value.operand if isinstance(value, Tensor) else typed(value, value.dtype).operand)
            return Late("tensor" if isinstance(value, Tensor) else "number" if value.weak else "tile", len(values) - 1)
        if isinstance(value, tuple | list) and holds_run_time(value):
            return Late("list" if isinstance(value, list) else "tuple", [late(each, subject) for each in value])
        if holds_run_time(value):
            hint = "declare it `csp.In[...]` or `csp.Out[...]`" if isinstance(value, Channel) else "pass its parts"
            raise error("csp.bad-usage", f"{subject} can't be {describe(value)}", hint)
        return int(value) if isinstance(value, Size) else value

    with _section(process.name, "host"):
        arguments = {}
        for each in process.declaration.parameters:
            value, subject = given[each.name], f"the argument `{each.name}` of `{process.name}`"
            if isinstance(each.type, EndType):
                each.type.bind(value, bindings, subject)
                value = each.type.fitted(value, bindings, subject)
            arguments[each.name] = late(value, subject)
        _begin(Host(process.function, arguments), values)
