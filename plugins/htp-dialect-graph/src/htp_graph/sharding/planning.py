"""Propagates shardings through a graph.

Forwards, each operator keeps as many of its operands' cuts as agree. Backwards, it also takes the cuts that all its
users want, so that no rank computes what it then drops.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from htp_graph.passes.inlining import is_opaque
from htp_graph.sharding.kernels import KernelRule, kernel_rule, taken_by
from htp_graph.sharding.pins import PINS
from htp_graph.sharding.rules import Links, Rule, rule_of, tiles_in
from htp_graph.sharding.spreads import Cut, Grid, Spread
from htp_graph.sharding.tensors import READS, WRITES, Tensors, all_pieces, is_memory
from htp_layout.distribution.joins import Path, operand_at
from htp_layout.distribution.placements import Dist, Partial
from htp_layout.passes import written_on
from htp_passes.narrowing import REINDEXING
from htp_passes.storage import is_tile
from htp_tile.normal.analyses import DefUse, Memory
from htp_tile.normal.statements import Block, Function, Op, Statement, walk_ops
from htp_tile.normal.types import INDEX
from htp_tile.normal.values import Value

Cuts = dict[Any, Cut]  # by label
_FREE = ("op.full", "op.arange", "op.broadcast", "op.transpose")


@dataclass
class Choice:
    """One way to run an operator: how it wants each operand, and how its results then are."""

    wanted: dict[Path, Spread]
    result: Spread
    cuts: Cuts


def spread_by(links: Links, cuts: Mapping[Any, Cut]) -> Spread:
    return Spread(tuple(link.of_axis(cuts.get(link.label)) if link else None for link in links))


class Plan:
    """`choices` has every way in which an operator is run, and `demands` every way in which a value is wanted."""

    def __init__(self, function: Function, grid: Grid, tensors: Tensors) -> None:
        self.grid, self.tensors, self._def_use = grid, tensors, DefUse(function)
        self._pieces = list(all_pieces(function.body))
        self._ops = [x[0] for x in self._pieces if isinstance(x[0], Op) and not is_opaque(x)]
        self._producers = {x: op for op in walk_ops(function.body) for x in op.results}
        memory = Memory(function)
        self.rules = {op: rule_of(op, self._producers, grid) for op in self._ops}
        self.kernels: dict[Statement, KernelRule] = {
            piece[0]: kernel_rule(piece, tensors.views, memory, grid) for piece in self._pieces if is_opaque(piece)
        }
        self.choices: dict[Statement, list[Choice]] = {}
        self.demands: dict[Value, dict[Spread, None]] = defaultdict(dict)
        self._spreads: dict[Value, Spread] = {}
        self._wishes: dict[Value, Spread] = {}
        self._counted: set[Value] = set()  # tiles that come from no memory
        self._stretched: set[Value] = set()
        self._stayed: set[tuple[Value, Cut]] = set()  # what one product left in place, its gradient does too
        self._gathered: dict[Any, Spread] = {}  # by index and shape: a gather's gradient is spread like its source
        self._classify()
        self._wish()
        changes = None
        while changes != tensors.changes:  # a loop's later turns see what its earlier ones stored
            changes = tensors.changes
            self._stayed.clear()
            for piece in self._pieces:
                self._forward(piece)
        for piece in reversed(self._pieces):
            self._backward(piece)

    def spread_of(self, x: Value) -> Spread:
        return self._spreads.get(x) or Spread.whole(x.shape)

    def is_zero(self, x: Any) -> bool:
        made = self._producers.get(x)
        return made is not None and made.name == "op.full" and made.args[0] == 0

    def _classify(self) -> None:
        for op in self._ops:
            tiles = [x for _, x in tiles_in(op.args) if x.shape]
            is_simple = op.intrinsic.elementwise or op.name in (*_FREE, "op.slice", "op.wrap_index")
            if is_simple and is_tile(op.results[0]) and self._counted.issuperset(tiles):
                self._counted.update(op.results)
            if op.name == "op.broadcast" or (is_simple and tiles and self._stretched.issuperset(tiles)):
                self._stretched.update(op.results)

    def _is_free(self, op: Op) -> bool:
        """Whether it costs so little that it is run once for each way in which it is wanted."""
        if len(op.results) != 1 or not is_tile(op.result):
            return False
        source = getattr(op.args[0], "shape", ())
        is_view = op.name == "op.slice" and [n for n in source if n != 1] == [n for n in op.result.shape if n != 1]
        return is_view or op.name in _FREE or op.result in self._counted

    def _wish(self) -> None:
        """What an annotation further on would like, which decides between operands that disagree."""
        for op in reversed(self._ops):
            rule, written = self.rules[op], written_on(op)
            if op.name == "layout.relayout" and isinstance(written, Dist):
                self._wishes[op.args[0]] = self.grid.spread(written, op.result.shape)
            elif op.name in WRITES and is_tile(op.args[1]) and self.tensors.of(op.args[0]).sharded:
                self._wishes[op.args[1]] = self.tensors.of(op.args[0])
            elif op.name not in ("op.matmul", "op.reduce") and op.results and op.results[0] in self._wishes:
                cuts = dict(self._offers(rule.result, self._wishes[op.results[0]]))
                for path, links in rule.operands.items():
                    self._wishes[operand_at(op.args, path)] = spread_by(links, cuts)

    def _offers(self, links: Links, spread: Spread) -> list[tuple[Any, Cut]]:
        pairs = zip(links, spread.cuts, strict=True)
        return [(link.label, own) for link, cut in pairs if link and cut and (own := link.of_label(cut, self.grid))]

    def _forward(self, piece: Block) -> None:
        op = piece[0]
        if op in self.kernels:
            rule = self.kernels[op]
            offers = [each for x, links in rule.tensors.items() for each in self._offers(links, self.tensors.of(x))]
            cuts = _agreeing(offers, {}, frozenset())
            self.choices[op] = [Choice({}, Spread(()), cuts)]
            for x in rule.written:
                self.tensors.adopt(x, spread_by(rule.tensors[x], cuts))
        elif isinstance(op, Op):
            self.choices[op] = [choice := self._choose(op)]
            self._spreads.update((x, choice.result) for x in op.results if len(x.shape) == len(choice.result.cuts))

    def _choose(self, op: Op) -> Choice:
        rule = self.rules[op]
        if op.name in READS:
            return Choice({}, self.tensors.of(op.args[0]), {})
        if op.name in WRITES and (1,) in rule.operands and op.args[1].shape == op.args[0].shape:
            self.tensors.adopt(op.args[0], self.spread_of(op.args[1]))
            return Choice({(1,): self.tensors.of(op.args[0])}, Spread(()), {})
        if op.name in (*PINS, "layout.annotate") and (0,) in rule.operands:
            return Choice({(0,): (pinned := self._pinned(op))}, pinned, {})
        carried = self._carried(op, rule)
        kept = [link and link.label for link in rule.result]
        wished = (
            self._offers(rule.result, self._wishes[op.results[0]]) if set(op.results[:1]) & self._wishes.keys() else []
        )
        offers = []
        for path, links in rule.operands.items():
            x = operand_at(op.args, path)
            for label, cut in self._offers(links, self.spread_of(x)):
                # A cut of a reduced axis costs a collective later. A batch leads, and stays where it is.
                place = kept.index(label) if label in kept else len(kept)
                is_loose = op.name != "op.matmul" or (self._source(x), cut) not in self._stayed
                is_unwished, is_cheap = (label, cut) not in wished, x in self._stretched
                order = label not in kept, is_unwished, is_loose, is_cheap, place, cut.start != 0
                offers.append((order, (label, cut), x))
        cuts = _agreeing((offer for _, offer, _ in sorted(offers, key=lambda each: each[0])), {}, carried)
        if op.name == "op.gather" and (0,) in rule.operands:
            self._gathered[op.args[1], op.args[0].shape] = self.spread_of(op.args[0])
        elif op.name == "graph.scatter" and (source := self._gathered.get((op.args[1], op.result.shape))):
            cuts = _agreeing(self._offers(rule.result, source), cuts, carried)
        elif op.name == "op.matmul":
            self._stayed.update((self._source(x), cut) for _, (label, cut), x in offers if cuts.get(label) == cut)
        return _choice(rule, cuts, carried)

    def _source(self, x: Value) -> Value:
        made = self._producers.get(x)
        is_same = made and made.name in (*REINDEXING, "op.cast", "op.reshape") and is_tile(made.args[0])
        return self._source(made.args[0]) if made and is_same else x

    def _carried(self, op: Op, rule: Rule) -> frozenset[str]:
        """The pending sums that go on into the result. One that has another user too is done once, at its source."""
        terms = [operand_at(op.args, path) for path in rule.terms]
        if not terms or not all(isinstance(x, Value) for x in terms):
            return frozenset()
        users, parents = self._def_use.users, self._def_use.parents
        found = []
        for x in (each for each in terms if not self.is_zero(each)):
            is_only = users[x.name] == [op] and parents.get(self._producers.get(x, op)) is parents[op]
            found.append(self.spread_of(x).pending if is_only and self.spread_of(x).combine == "sum" else frozenset())
        return frozenset.intersection(*found) if found else frozenset()

    def _pinned(self, op: Op) -> Spread:
        grid, shape, have = self.grid, op.result.shape, self.spread_of(op.args[0])
        if op.name == "graph.spread_like":
            return self.spread_of(op.args[1]).leaving(())
        if (written := written_on(op)) is not None:
            if isinstance(written, Dist):
                have = replace(have, cuts=grid.spread(written, shape).cuts)
            pending = written.axes if isinstance(written, Partial) else getattr(written, "partial", ())
            return have.leaving(pending if have.combine == "sum" else ())
        over, axis, cuts = op.attrs["over"], op.attrs.get("axis"), []
        if op.name == "layout.all_reduce":
            return have.leaving(())
        for at, (cut, n) in enumerate(zip(have.cuts, shape, strict=True)):
            axes = (*(each for each in (cut.over if cut else ()) if each not in over), *(over if at == axis else ()))
            cuts.append(cut if cut and cut.over == axes else grid.cut(axes, n))
        return Spread(tuple(cuts))

    def _backward(self, piece: Block) -> None:
        op = piece[0]
        if op in self.kernels or not isinstance(op, Op):
            tested = getattr(op, "condition", None) or getattr(op, "until", None)
            for x in taken_by(piece) if op in self.kernels else [tested] if isinstance(tested, Value) else ():
                if not is_memory(x):
                    self.demands[x][Spread.whole(x.shape)] = None
            return
        for x in (each for each in op.results if each.type == INDEX):
            self.demands[x][Spread(())] = None
        demands = [each for x in op.results for each in self.demands[x]]
        (choice,), rule = self.choices[op], self.rules[op]
        if (
            op.results
            and not demands
            and (op.intrinsic.effects.pure or op.name in PINS)
            and not is_memory(op.results[0])
        ):
            self.choices[op] = []
        elif self._is_free(op):
            made = (self._as_wanted(rule, choice, each) for each in demands)
            self.choices[op] = list({each.result: each for each in made}.values())
        elif demands and op.name not in (*READS, *PINS, "layout.annotate"):
            self.choices[op] = [self._refined(op, rule, choice, demands)]
        for each in self.choices[op]:
            for path, spread in each.wanted.items():
                self.demands[operand_at(op.args, path)][spread] = None

    def _as_wanted(self, rule: Rule, choice: Choice, demand: Spread) -> Choice:
        carried = choice.result.pending & demand.pending
        return _choice(rule, _agreeing(self._exact(rule, demand), {}, carried), carried)

    def _exact(self, rule: Rule, demand: Spread) -> list[tuple[Any, Cut]]:
        """The labels' cuts that give a result the very cuts that are wanted."""
        offers = dict(self._offers(rule.result, demand))
        triples = zip(rule.result, spread_by(rule.result, offers).cuts, demand.cuts, strict=True)
        return [(link.label, offers[link.label]) for link, made, wanted in triples if link and made and made == wanted]

    def _refined(self, op: Op, rule: Rule, choice: Choice, demands: list[Spread]) -> Choice:
        carried = choice.wanted[rule.terms[0]].pending if rule.terms and rule.terms[0] in choice.wanted else frozenset()
        if len(rule.terms) == 1 and op.name not in ("op.reduce", "op.slice"):  # the sum is no smaller for waiting
            carried = carried.intersection(*(each.pending for each in demands))
        first, *others = (self._exact(rule, each) for each in demands)
        shared = (each for each in first if all(each in other for other in others))
        return _choice(rule, _agreeing(shared, choice.cuts, carried), carried)


def _agreeing(offers: Iterable[tuple[Any, Cut]], cuts: Cuts, busy: frozenset[str]) -> Cuts:
    """With each offer whose label and mesh axes are still free."""
    cuts, used = dict(cuts), {*busy, *(axis for cut in cuts.values() for axis in cut.over)}
    for label, cut in offers:
        if label not in cuts and used.isdisjoint(cut.over):
            cuts[label] = cut
            used.update(cut.over)
    return cuts


def _choice(rule: Rule, cuts: Cuts, carried: frozenset[str]) -> Choice:
    kept = {link.label for link in rule.result if link}
    reduced = frozenset(axis for label, cut in cuts.items() if label not in kept for axis in cut.over)
    pending = dict.fromkeys(rule.terms, carried) | ({rule.addend: reduced} if rule.addend else {})
    wanted = {
        path: Spread(spread_by(links, cuts).cuts, pending.get(path, frozenset()))
        for path, links in rule.operands.items()
    }
    result = Spread(spread_by(rule.result, cuts).cuts, carried | reduced, rule.combine if reduced else "sum")
    return Choice(wanted, result, cuts)
