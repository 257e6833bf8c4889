"""How the tensors and variables of a graph are spread: as declared, or like what is stored in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

from htp_graph.passes.inlining import is_opaque, pieces
from htp_graph.sharding.kernels import taken_by
from htp_graph.sharding.spreads import Grid, Spread
from htp_layout.distribution.placements import Dist
from htp_layout.distribution.views import is_view, source_axes
from htp_tile.normal.builder import Builder, Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Op, walk_ops
from htp_tile.normal.types import TensorType, TileType
from htp_tile.normal.values import Value, leaves

READS, WRITES = ("op.load", "op.get"), ("op.store", "op.set")


def all_pieces(block: Block) -> Iterator[Block]:
    """Those in the graph's own loops and branches too."""
    for piece in pieces(block):
        yield piece
        for inner in () if is_opaque(piece) else piece[0].blocks:
            yield from all_pieces(inner)


def is_memory(x: Any) -> bool:
    return isinstance(x, Value) and not isinstance(x.type, TileType)


class Tensors:
    """A dim stays `whole` if anything takes only a part of it. `views` has each one's root, and its dims of that."""

    def __init__(self, function: Function, grid: Grid, declared: Mapping[Value, Dist]) -> None:
        self._grid, self._results = grid, set(function.results)
        self._spreads = {x: grid.spread(dist, x.shape) for x, dist in declared.items()}
        self._fixed = {*declared, *function.parameters}
        self.views: dict[Value, tuple[Value, tuple[int | None, ...]]] = {}
        self.whole: dict[Value, set[int]] = defaultdict(set)
        self.changes = 0
        for piece in all_pieces(function.body):
            if is_opaque(piece):
                taken = (x for x in taken_by(piece) if x in self.views or not isinstance(x.type, TensorType))
                self._keep_whole(*taken, *(x for op in walk_ops(piece) for x in op.results))
            elif isinstance(piece[0], Op):
                self._survey(piece[0])

    def _place(self, x: Value) -> tuple[Value, tuple[int | None, ...]]:
        return self.views.get(x) or (x, tuple(range(len(x.shape))))

    def _keep_whole(self, *values: Any) -> None:
        for root, _ in map(self._place, filter(is_memory, values)):
            self.whole[root].update(range(len(root.shape)))

    def _survey(self, op: Op) -> None:
        if is_view(op):
            (root, dims), old = self._place(op.args[0]), op.args[0].shape
            links = source_axes(op) if op.name in ("op.slice", "op.transpose") else [None] * len(op.result.shape)
            pairs = zip(links, op.result.shape, strict=True)
            kept = tuple(dims[x[0]] if x and (x[1], n) == (0, old[x[0]]) else None for x, n in pairs)
            self.views[op.result] = root, kept
            self.whole[root].update(at for at in range(len(root.shape)) if at not in kept)
        elif op.name in (*READS, *WRITES):
            if None in op.args[0].shape or any(map(is_memory, (*op.args[1:], *op.results))):
                self._keep_whole(*op.args, *op.results)
        elif op.name not in ("op.empty", "op.variable", "layout.declare"):
            self._keep_whole(*leaves(op.args), *op.results)

    def of(self, x: Value) -> Spread:
        root, dims = self._place(x)
        spread = self._spreads.get(root) or Spread.whole(root.shape)
        return replace(spread, cuts=tuple(None if at is None else spread.cuts[at] for at in dims))

    def adopt(self, x: Value, stored: Spread) -> None:
        root, dims = self._place(x)
        for at, cut in zip(
            dims, (self._grid.plain(stored, x.shape) if root in self._results else stored).cuts, strict=True
        ):
            own = self.of(root)
            is_open = root not in self._fixed and at is not None and at not in self.whole[root] and not own.cuts[at]
            if at is not None and cut and is_open and own.axes.isdisjoint(cut.over):
                self._spreads[root] = Spread((*own.cuts[:at], cut, *own.cuts[at + 1 :]))
                self.changes += 1

    def clashing(self) -> list[Value]:
        """Those that are declared to be spread as their uses don't allow."""
        return [x for x, own in self._spreads.items() if any(own.cuts[at] or own.pending for at in self.whole[x])]


def with_copies(function: Function, names: Names, tensors: list[Value], written: Collection[str]) -> Function:
    """The graph works on a copy of each of these parameters and results."""
    rewriter = Rewriter(function, names)
    builder: Builder = rewriter.builder
    made = [op for op in function.body if isinstance(op, Op) and op.name == "op.empty" and op.result in tensors]
    builder.statements += made
    for x in tensors:
        rewriter.replace(x, builder.op("empty", x.shape, dtype=x.dtype, named=f"{x}_whole"))
        if x in function.parameters:
            builder.do("store", rewriter.mapped(x), builder.op("load", x))
    rewriter.block(tuple(each for each in function.body if each not in made))
    for x in (each for each in tensors if each.name in written):
        builder.do("store", x, builder.op("load", rewriter.mapped(x)))
    return replace(function, body=tuple(builder.statements))
