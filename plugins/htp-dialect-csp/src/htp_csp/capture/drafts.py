"""A network while it is traced. Each run-time block of a pipeline has its own, placed at its last process."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import htp
from htp_async.channels import networks
from htp_csp.items import Field, Item
from htp_csp.language import MOST_CHANNELS
from htp_tile import symbolic
from htp_tile.frontend.budget import Abandoned
from htp_tile.frontend.integers import extent_of, index_of
from htp_tile.frontend.promotion import dtype_of
from htp_tile.frontend.scopes import resolved
from htp_tile.frontend.tidying import filled
from htp_tile.frontend.tracer import Hole, current, error
from htp_tile.frontend.values import RunTime
from htp_tile.normal.analyses import Memory
from htp_tile.normal.printing import portable_location
from htp_tile.normal.statements import Block, Function, walk_ops


@dataclass(eq=False)
class Section:
    """One call of a process."""

    name: str
    kind: str
    draft: Draft
    where: htp.Location | None
    body: Block = ()
    hole: Hole = field(default_factory=Hole)


@dataclass(frozen=True)
class Claim:
    section: Section
    is_affine: bool


@dataclass(eq=False)
class Link:
    """One channel. `claims` says who has the writer's end, under True, and who the reader's."""

    name: str
    item: Item
    capacity: int
    draft: Draft
    number: int
    where: htp.Location | None
    claims: dict[bool, Claim] = field(default_factory=dict)


@dataclass(eq=False)
class Draft:
    region: Any
    links: list[Link] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)


@dataclass(eq=False)
class Pipeline:
    name: str
    capacities: Mapping[str, int]
    drafts: list[Draft] = field(default_factory=list)

    def here(self) -> Draft:
        region = current().region
        found = next((each for each in self.drafts if each.region is region), None)
        return found or appended(self.drafts, Draft(region))


def appended(items: list[Any], item: Any) -> Any:
    """Unless the tracer takes this step back."""
    items.append(item)
    current().undo.append(items.pop)
    return item


def innermost() -> Pipeline | Section | None:
    return current().tables.get("csp.innermost")


@contextmanager
def within(scope: Pipeline | Section) -> Iterator[None]:
    tables, outer = current().tables, innermost()
    tables["csp.innermost"] = scope
    try:
        yield
    finally:
        tables["csp.innermost"] = outer


def require_pipeline(what: str) -> Pipeline:
    scope = innermost()
    if not isinstance(scope, Pipeline):
        inside = f"the process `{scope.name}`" if scope else "a kernel"
        raise error("csp.bad-usage", f"{what} belongs in a pipeline, not in {inside}", "move it to a `@csp.pipeline`")
    return scope


def bound_item(item: Item, bindings: Mapping[str, Any]) -> Item:
    """With its dims and dtype variables as the kernel being traced has them."""

    def bound(size: Any) -> symbolic.Index:
        size = resolved(size, bindings)
        return extent_of(size) if isinstance(size, RunTime) or index_of(size, "a bound") < 0 else int(size)  # type: ignore[operator]

    fields = (Field(dtype_of(resolved(f.dtype, bindings)), tuple(map(bound, f.bounds)), f.weak) for f in item.fields)
    return replace(item, fields=tuple(fields))


def new_link(name: str, item: Item, capacity: int) -> Link:
    pipeline = require_pipeline("a new channel")
    if sum(len(each.links) for each in pipeline.drafts) >= MOST_CHANNELS:
        message = f"this pipeline has more than {MOST_CHANNELS:,} channels"
        raise Abandoned(error("csp.too-large", message, "send tuples or tiles through fewer channels"))
    draft = pipeline.here()
    link: Link = appended(draft.links, Link(name, item, capacity, draft, len(draft.links), current().builder.where))
    return link


def new_channel(item: Item, capacity: int, member: tuple[int, int] | None) -> Any:
    """A `member` of several has its position, and their number."""
    from htp_csp.capture.ends import Channel

    tracer = current()
    written = _assigned(tracer.builder.where)
    if isinstance(written, ast.Tuple) and member and len(written.elts) == member[1]:
        written, member = written.elts[member[0]], None
    while isinstance(written, ast.Subscript | ast.Attribute):
        written = written.value
    name = tracer.name_here or getattr(written, "id", "channel")
    return Channel(new_link(f"{name}[{member[0]}]" if member else name, bound_item(item, tracer.bindings()), capacity))


@lru_cache(maxsize=64)
def _assigned(where: htp.Location | None) -> ast.expr | None:
    """What the call at this place is assigned or appended to, if its statement is on one line."""
    try:
        (statement,) = ast.parse(where.text.lstrip() if where else "").body
    except (SyntaxError, ValueError):
        return None
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return statement.value.func if getattr(statement.value.func, "attr", "") == "append" else None
    if where is None or not isinstance(statement, ast.Assign):
        return None
    target, value = statement.targets[0], statement.value
    column = (where.column or 0) - (len(where.text) - len(where.text.lstrip()))
    while isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple) and len(target.elts) == len(value.elts):
        at = max(sum(each.col_offset <= column for each in value.elts) - 1, 0)
        target, value = target.elts[at], value.elts[at]
    return target


@contextmanager
def drafting(name: str, capacities: Mapping[str, int] = {}) -> Iterator[None]:
    tracer, pipeline = current(), Pipeline(name, capacities)
    known = len(tracer.errors)
    with within(pipeline):
        yield
    for draft in pipeline.drafts if len(tracer.errors) == known else ():
        problems = [*_unclaimed(draft), *_overtaken(draft)]
        tracer.errors += problems
        if draft.sections and not problems:
            _place(name, draft)


def _unclaimed(draft: Draft) -> Iterator[htp.Error]:
    for link in draft.links:
        if missing := [role for role, writes in (("writer", True), ("reader", False)) if writes not in link.claims]:
            message = f"the channel `{link.name}` has no {' and no '.join(missing)}"
            hint = "pass it to one process as `csp.Out` and to one as `csp.In`, or don't make it"
            yield htp.Error("csp.protocol", message, where=link.where, hint=hint)


def _overtaken(draft: Draft) -> Iterator[htp.Error]:
    """A statement between two calls of processes runs before both, which must not show."""
    positions = {id(each): at for at, each in enumerate(draft.region)}
    places = [positions[id(each.hole)] for each in draft.sections]
    between = [(at, each) for at in range(min(places, default=0), max(places, default=0)) for each in _at(draft, at)]
    if not any(op.intrinsic.effects.reads or op.intrinsic.effects.writes for _, s in between for op in walk_ops([s])):
        return
    memory = Memory(Function("", (), (*filled(draft.region), *(s for each in draft.sections for s in each.body))))
    touched = [
        [frozenset().union(*map(how, each.body)) for how in (memory.reads, memory.writes)] for each in draft.sections
    ]
    for at, statement in between:
        for section, called, (reads, writes) in zip(draft.sections, places, touched, strict=True):
            clash = memory.writes(statement) & (reads | writes) | memory.reads(statement) & writes
            if called < at and clash:
                message = f"this uses `{min(clash)}` between two calls of processes, and so would run before them all"
                hint = "move it above the first process, or below the last, where they have all ended"
                notes = [(f"`{section.name}` uses it too", section.where)]
                yield htp.Error("csp.race", message, where=statement.where, hint=hint, notes=notes)
                return


def _at(draft: Draft, position: int) -> Block:
    return filled(draft.region[position : position + 1])


def _distinct(names: Sequence[str]) -> list[str]:
    total, seen, result = Counter(names), Counter[str](), []
    for name in names:
        result.append(f"{name}#{seen[name]}" if total[name] > 1 else name)
        seen[name] += 1
    return result


def _json(where: htp.Location | None) -> Any:
    return where and portable_location(replace(where, caller=None)).to_json()


def _described(name: str, draft: Draft) -> networks.Network:
    numbers = {each: at for at, each in enumerate(draft.sections)}
    names = zip(_distinct([each.name for each in draft.sections]), draft.sections, strict=True)
    processes = tuple(networks.Process(own, each.kind, where=_json(each.where)) for own, each in names)
    channels = tuple(
        networks.Channel(
            own,
            link.capacity,
            tuple(each.dtype.name for each in link.item.fields),
            tuple(len(each.bounds) for each in link.item.fields),
            link.item.form,
            numbers[link.claims[True].section],
            numbers[link.claims[False].section],
            link.claims[False].is_affine,
            tuple(each.weak for each in link.item.fields),
            where=_json(link.where),
        )
        for own, link in zip(_distinct([each.name for each in draft.links]), draft.links, strict=True)
    )
    ends = Counter(claim.section for link in draft.links for claim in link.claims.values())
    selects = (op for each in draft.sections for op in walk_ops(each.body) if op.name == "chan.select")
    ports = sum(each.kind == "port" for each in draft.sections)
    widths = [1, ports, *(len(op.attrs["among"]) for op in selects), *(ends[s] for s in ends if s.kind == "host")]
    return networks.Network(name, processes, channels, max(widths))


def _place(name: str, draft: Draft) -> None:
    tracer, last = current(), draft.sections[-1]
    builder, bounds = tracer.builder, tuple(tuple(f.bounds for f in link.item.fields) for link in draft.links)
    tracer.needs.append(("csp", "csp.checked"))
    with tracer.filling(last.hole, last.where):
        axis = builder.axis(0, len(draft.sections), named="process").hinted(processes=True, sections=True)
        with builder.loop([axis], parallel=True) as loop:
            builder.do("chan.network", loop.index, bounds, described=_described(name, draft).to_text())
            for at, section in enumerate(draft.sections):
                builder.where = section.where
                builder.branch(builder.op("eq", loop.index, at), (*section.body, builder.make("chan.end", (), {})))
