"""Which tensors the processes of a network on ranks use, so that a rank can do without the others."""

from __future__ import annotations

from collections.abc import Iterator

from htp_async.channels.networks import Use
from htp_passes.channels.sections import Sections, is_network
from htp_passes.cloning import stem
from htp_tile.normal.analyses import Memory
from htp_tile.normal.statements import Block, Function, Loop, Op, walk_ops
from htp_tile.normal.types import TensorType
from htp_tile.normal.values import Value


def uses_of(sections: Sections, function: Function, memory: Memory) -> Iterator[tuple[Value, Use]]:
    """Every tensor parameter, and the temporaries and results that the processes write."""
    inside, written = set(walk_ops([sections.loop])), memory.writes(sections.loop)
    made = [x for op in walk_ops(function.body) if op not in inside for x in op.results if x.name in written]
    everywhere = {root for op in _on_every_rank(function.body) for root in memory.reads(op) | memory.writes(op)}
    reads, writes = (
        [frozenset().union(*map(how, body)) for body in sections.bodies] for how in (memory.reads, memory.writes)
    )
    for at, value in [*enumerate(function.parameters), *((None, each) for each in made)]:
        if isinstance(value.type, TensorType):
            readers, writers = ([n for n, roots in enumerate(side) if value.name in roots] for side in (reads, writes))
            name = value.name if at is not None else stem(value.name) or value.name
            yield value, Use(name, at, tuple(readers), tuple(writers), value.name in everywhere)


def _on_every_rank(block: Block) -> Iterator[Op]:
    for each in block:
        if isinstance(each, Op):
            yield each
        elif not (isinstance(each, Loop) and is_network(each) and Sections(each).network.is_placed):
            for inner in each.blocks:
                yield from _on_every_rank(inner)
