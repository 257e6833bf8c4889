"""One core's steps, with its streams and the place of everything in its memory."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from htp_aie.cores.steps import Cutter, Node, Part, is_object, steps_in, stream_of
from htp_aie.hardware import ALIGNMENT, DESCRIPTORS, MEMORY, STACK, WORD
from htp_aie.mapping.views import Survey
from htp_aie.support import DoesNotFit
from htp_passes.bounds import next_multiple
from htp_passes.channels.sections import Sections, is_network
from htp_tile.normal.analyses import defined_names, used_names
from htp_tile.normal.builder import Names
from htp_tile.normal.statements import Block, Loop, Op, Statement, walk, walk_ops
from htp_tile.normal.types import PointerType, TensorType

RECORD = 32  # bytes of a failed check: its site, and three values
DECISION_AT = RECORD // WORD  # in words


@dataclass
class Stream:
    """`first` is the statement that gives one of its objects, if any does."""

    words: int
    depth: int
    first: Op | None


def is_for_the_host(statement: Statement) -> bool:
    """It says where a transfer goes, which no core needs to know."""
    if not isinstance(statement, Op):
        return False
    is_view = any(isinstance(each.type, TensorType) for each in statement.results)
    return is_view or statement.name in ("stream.receive", "stream.send", "stream.put", "chan.end")


class Program:
    """`kept` are the scalars that pass between parts. `places` has each buffer's offset, and each copied object's."""

    def __init__(self, survey: Survey, launch: Loop, body: Block | None, names: Names) -> None:
        self.survey, self.body, buffers = survey, body or launch.body, launch.hint("buffers")
        cutter = Cutter(survey, names, min(buffers, 2))
        self.nodes: list[Node] = cutter.of_grid(launch) if body is None else cutter.of_process(body)
        self.steps, self.decision, self.counts = list(steps_in(self.nodes)), cutter.decision, cutter.counts
        self.streams = self._streams(buffers, Sections(launch).network.channels if is_network(launch) else ())
        self.kept, copied = self._crossing()
        self.state = next_multiple(RECORD + 8 * (len(self.kept) + 1), ALIGNMENT)
        local = [op for op in walk_ops(self.body) if op.name == "stream.memory" and not is_object(op)]
        self.buffers = {op.result.name: op for op in (*local, *copied)}
        self.places = self._placed()
        self.size = max([self.state, *(at + _size(self.buffers[name]) for name, at in self.places.items())])

    def _streams(self, buffers: int, channels: Any) -> dict[tuple[str, int], Stream]:
        streams: dict[tuple[str, int], Stream] = {}
        for step in self.steps:
            held = Counter(map(stream_of, step.objects))
            sizes = [(stream_of(op), op.attrs["size"], op) for op in step.objects]
            for (way, number), size, op in [(("out", 0), RECORD, None)] if step.reports else sizes:
                depth = held[way, number] * buffers if way == "in" else min(buffers, 2)
                depth = max(channels[number].capacity, 1) if way in ("take", "put") else min(depth, 6)
                stream = streams.setdefault((way, number), Stream(0, 0, op))
                stream.words, stream.depth = max(stream.words, size // WORD), max(stream.depth, depth)
        return streams

    def _crossing(self) -> tuple[dict[str, Any], list[Op]]:
        homes: dict[str, tuple[Part, Any, Op]] = {}
        kept, copied = dict[str, Any](), dict[Op, None]()
        for step in self.steps:
            for part in step.parts:
                inside = [each for each in walk(part.statements) if not is_for_the_host(each)]
                ops = (each for each in part.statements if isinstance(each, Op))
                homes |= {name: (part, step, op) for op in ops for name in defined_names(op)}
                guards = [part.guard.name] if part.guard else []
                for name in (each for each in (*guards, *(n for x in inside for n in used_names(x))) if each in homes):
                    home, made_in, op = homes[name]
                    if not isinstance(op.result.type, PointerType):
                        kept |= {name: op.result} if home is not part else {}
                    elif is_object(op) and made_in is not step:
                        copied[op] = None
        return kept, list(copied)

    def _placed(self) -> dict[str, int]:
        order, places = self.survey.order, dict[str, int]()
        lives = {name: (order.first[op], order.last_use(op)) for name, op in self.buffers.items()}
        for name in sorted(self.buffers, key=lambda name: -_size(self.buffers[name])):
            (first, last), at = lives[name], self.state
            others = (each for each in places if lives[each][0] <= last and first <= lives[each][1])
            for start, size in sorted((places[each], _size(self.buffers[each])) for each in others):
                at = max(at, start + size) if start < at + _size(self.buffers[name]) else at
            places[name] = at
        return places

    def require_room(self, launch: Loop) -> None:
        sizes = {key: each.depth * next_multiple(each.words * WORD, ALIGNMENT) for key, each in self.streams.items()}
        total = STACK + self.size + 2 * ALIGNMENT + sum(sizes.values())
        if total <= MEMORY and sum(each.depth for each in self.streams.values()) <= DESCRIPTORS:
            return
        objects = [(each.first, sizes[key]) for key, each in self.streams.items() if each.first]
        largest = sorted([*objects, *((op, _size(op)) for op in self.buffers.values())], key=lambda each: -each[1])
        notes = [f"`{op.result.name}` takes {size:,} bytes" for op, size in largest[:4]]
        what = f"this: even with its smallest tiles, a core needs {total:,} bytes, and has {MEMORY:,}"
        hint = "work on a part at a time, as with `tl.tiles`, or leave the loop's `size` open"
        where = largest[0][0].where if largest else launch.where
        if any(isinstance(each, Loop) and each.where == where for each in self.survey.unsteady):
            notes.append("data decides how many turns this loop has, so a core keeps all that it may reach")
            hint = "count from 0 up to a cap, as in `for i in range(min(count, 32))`"
        raise DoesNotFit(what, where, hint, notes)


def _size(op: Op) -> int:
    return next_multiple(op.attrs["size"], ALIGNMENT)


def programs_of(survey: Survey, launch: Loop, names: Names) -> list[Program]:
    """One for each process, or the one that all the cores of a grid run."""
    bodies: list[Any] = Sections(launch).bodies if is_network(launch) else [None]
    return [Program(survey, launch, each, names) for each in bodies]
