"""For each operator, which axes of its operands and results go together, as in an einsum.

Axes with one label are sharded alike, an axis with none is whole on every rank, and a label that the result lacks is
reduced. An operator with no rule gets whole operands.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from htp_graph.passes.strided import strided
from htp_graph.sharding.spreads import Cut, Grid
from htp_layout.distribution.joins import Path, join_of, operand_at
from htp_layout.distribution.views import source_axes
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape, TileType
from htp_tile.normal.values import Value, is_literal
from htp_tile.symbolic import Index, product

_DEPTH = -1


@dataclass(frozen=True)
class Link:
    """An axis that begins at `start` of its label's `extent`, or has `scale` elements for each of the label's."""

    label: Any
    extent: Index
    start: Index = 0
    scale: Index = 1
    is_part: bool = False

    def of_axis(self, cut: Cut | None) -> Cut | None:
        """From the label's cut."""
        return cut and replace(cut, scale=cut.scale * self.scale, start=(cut.start + self.start) * self.scale)

    def of_label(self, cut: Cut, grid: Grid) -> Cut | None:
        """From the axis's cut; or an even cut over the same ranks, if that one says nothing of the whole label."""
        if self.scale == 1 and not self.is_part:
            return cut
        if not self.is_part and cut.spans(self.extent * self.scale) and cut.scale % self.scale == 0:
            return replace(cut, scale=cut.scale // self.scale)
        return grid.cut(cut.over, self.extent)


Links = tuple[Link | None, ...]


@dataclass
class Rule:
    """The operator is linear in its `terms` together. An `addend` is added once, however the work is shared."""

    operands: dict[Path, Links] = field(default_factory=dict)
    result: Links = ()
    terms: list[Path] = field(default_factory=list)
    addend: Path | None = None
    combine: str = "sum"
    counted: dict[int, int] = field(default_factory=dict)  # axes of a gather's source that follow one of its points


def tiles_in(argument: Any, path: Path = ()) -> Iterator[tuple[Path, Value]]:
    if isinstance(argument, tuple):
        for at, item in enumerate(argument):
            yield from tiles_in(item, (*path, at))
    elif isinstance(argument, Value) and isinstance(argument.type, TileType):
        yield path, argument


def _own(shape: Shape) -> Links:
    return tuple(Link(at, n) for at, n in enumerate(shape))


def rule_of(op: Op, producers: Mapping[Value, Op], grid: Grid) -> Rule:
    rule = Rule({path: (None,) * len(x.shape) for path, x in tiles_in(op.args)})
    if op.results:
        rule.result = (None,) * len(op.results[0].shape)
    if op.name in ("op.gather", "graph.scatter"):
        _points(op, rule, producers)
    elif op.name in _RULES:
        _RULES[op.name](op, rule)
    elif op.intrinsic.elementwise or op.name in _JOINED:
        _joined(op, rule)
    links = [link for each in (*rule.operands.values(), rule.result) for link in each if link]
    unknown = {link.label for link in links if not grid.knows(link.extent, link.start, link.scale)}
    for path, x in tiles_in(op.args):
        pairs = zip(rule.operands.get(path, ()), x.shape, strict=False)
        unknown.update(link.label for link, n in pairs if link and not grid.knows(n))
    for x in op.results[:1]:
        unknown.update(link.label for link, n in zip(rule.result, x.shape, strict=True) if link and not grid.knows(n))

    def kept(each: Links) -> Links:
        return tuple(link if link and link.label not in unknown else None for link in each)

    return replace(rule, operands={path: kept(each) for path, each in rule.operands.items()}, result=kept(rule.result))


_JOINED = ("op.wrap_index", "op.reduce", "op.accumulate", "op.argsort", "op.scan", "op.fold", "op.transpose")


def _joined(op: Op, rule: Rule) -> None:
    """Those that a kernel's tiles follow too."""
    join = join_of(op)

    def links(labels: Any, shape: Shape) -> Links:
        return tuple(None if label is None else Link(label, n) for label, n in zip(labels, shape, strict=True))

    captured = len(op.args) - 1 if op.name in ("op.scan", "op.fold") else None
    for path in (each for each in rule.operands if each in join.operands and each[0] != captured):
        rule.operands[path] = links(join.operands[path], operand_at(op.args, path).shape)
    rule.result, rule.combine = links(join.result, op.results[0].shape), join.combine
    if op.name != "op.select":
        rule.terms = list(join.terms)
    # By anything but a finite number, the zero of a rank that holds nothing could become NaN.
    for path in join.factors:
        factor = op.args[1 - path[0]]
        if is_literal(factor) and math.isfinite(factor) and factor != 0:
            rule.terms = [path]


def _made(op: Op, rule: Rule) -> None:
    rule.result = _own(op.result.shape)


def _broadcast(op: Op, rule: Rule) -> None:
    rule.result = _own(op.result.shape)
    if (0,) in rule.operands:
        pairs = zip(rule.result, op.args[0].shape, strict=False)
        rule.operands[(0,)] = tuple(link if link and link.extent == n else None for link, n in pairs)


def _matmul(op: Op, rule: Rule) -> None:
    *batch, rows, columns = rule.result = _own(op.result.shape)
    depth = Link(_DEPTH, op.args[0].shape[-1])
    rule.operands |= {(0,): (*batch, rows, depth), (1,): (*batch, depth, columns)}
    if len(op.args) > 2:
        rule.operands[(2,)], rule.addend = rule.result, (2,)


def _sliced(source: Shape, index: tuple[Any, ...]) -> tuple[Links, Links]:
    """The links of a tile, and of its slice."""
    outer: list[Link | None] = []
    inner: list[Link | None] = []
    for item in index:
        at = len(outer)
        run = item if isinstance(item, tuple) and item[2] == 1 else None
        if item is not None:
            outer.append(Link(at, source[at]) if run else None)
        if item is None or isinstance(item, tuple):
            inner.append(Link(at, source[at], run[0], is_part=run[:2] != (0, source[at])) if run else None)
    return tuple(outer), tuple(inner)


def _slice(op: Op, rule: Rule) -> None:
    if (0,) in rule.operands:
        (rule.operands[(0,)], rule.result), rule.terms = _sliced(op.args[0].shape, op.args[1]), [(0,)]


def _update(op: Op, rule: Rule) -> None:
    rule.result, inner = _sliced(op.result.shape, op.args[2])
    rule.operands |= {path: links for path, links in (((0,), rule.result), ((1,), inner)) if path in rule.operands}


def _concatenate(op: Op, rule: Rule) -> None:
    rule.result, axis, start = _own(op.result.shape), op.attrs["axis"], 0
    for at, part in enumerate(op.args[0]):
        link = Link(axis, op.result.shape[axis], start, is_part=True)
        rule.operands[0, at] = (*rule.result[:axis], link, *rule.result[axis + 1 :])
        start += part.shape[axis]


def _reshape(op: Op, rule: Rule) -> None:
    """Two axes go together if as many elements come before each. Shards are then runs of their common divisor."""
    if (0,) not in rule.operands:
        return
    old, new = op.args[0].shape, op.result.shape
    starts = {product(new[:at]): at for at, n in enumerate(new) if n != 1}
    before, after = list(rule.operands[(0,)]), list(rule.result)
    for at, a in enumerate(old if 0 not in (*old, *new) else ()):
        if a == 1 or (to := starts.get(product(old[:at]))) is None:
            continue
        b = new[to]
        common = math.gcd(a, b) if isinstance(a, int) and isinstance(b, int) else a if b % a == 0 else b
        if common != 1 and a % common == 0:
            before[at], after[to] = Link(at, common, scale=a // common), Link(at, common, scale=b // common)
        elif (scale := _inside(new[to + 1 :], old[at + 1 :])) is not None:
            before[at], after[to] = Link(at, b, scale=scale), Link(at, b)
        elif (scale := _inside(old[at + 1 :], new[to + 1 :])) is not None:
            before[at], after[to] = Link(at, a), Link(at, a, scale=scale)
    rule.operands[(0,)], rule.result, rule.terms = tuple(before), tuple(after), [(0,)]


def _inside(longer: Shape, shorter: Shape) -> Index | None:
    """The size of the axes that one end of a shape has more than another, as `N // 4` after a split of `N`."""
    extra = len(longer) - len(shorter)
    return product(longer[:extra]) if extra > 0 and longer[extra:] == shorter else None


def _points(op: Op, rule: Rule, producers: Mapping[Value, Op]) -> None:
    """Where data picks the index, each rank deals with the points that fall in its shard."""
    source, index, mask, value = op.args
    shape = next((x.shape for _, x in tiles_in(op.args[1:]) if x.shape), ())
    if (0,) not in rule.operands or not shape:
        return
    points, is_gather = _own(shape), op.name == "op.gather"
    for at, each in enumerate(index):
        axis = _counting(each, producers)
        if axis is not None and shape[axis] == source.shape[at] and axis not in rule.counted.values():
            rule.counted[at] = axis
            del rule.operands[1, at]
    is_summed = (mask is True or value == 0) and source.dtype.kind != "bool" and not strided(op, producers)
    own = (Link(("source", at), n) if is_summed or not is_gather else None for at, n in enumerate(source.shape))
    links = tuple(points[rule.counted[at]] if at in rule.counted else link for at, link in enumerate(own))
    if not is_gather and op.attrs["kind"] != "add":
        points = tuple(link if at in rule.counted.values() else None for at, link in enumerate(points))
    rule.operands = {path: points if each else () for path, each in rule.operands.items()} | {(0,): links}
    rule.result, rule.addend = (points, None) if is_gather else (links, (0,))


def _counting(x: Any, producers: Mapping[Value, Op]) -> int | None:
    """The axis along which a tile counts from 0, if that is all it does."""
    op = producers.get(x) if isinstance(x, Value) else None
    if op is None:
        return None
    if op.name == "op.arange":
        return 0 if (op.args[0], op.args[2]) == (0, 1) else None
    is_passed_on = op.name in ("op.wrap_index", "op.broadcast", "op.slice", "op.reshape", "op.transpose")
    if not is_passed_on or (axis := _counting(op.args[0], producers)) is None:
        return None
    if op.name in ("op.wrap_index", "op.broadcast"):
        return axis if op.args[0].shape[axis] == x.shape[axis] else None
    return next((at for at, link in enumerate(source_axes(op)) if link == (axis, 0)), None)


_RULES = {
    "op.full": _made,
    "op.arange": _made,
    "op.broadcast": _broadcast,
    "op.matmul": _matmul,
    "op.slice": _slice,
    "op.reshape": _reshape,
    "op.concatenate": _concatenate,
    "graph.update": _update,
}
