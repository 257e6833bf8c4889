"""Each channel becomes a ring of slots and two words, which only grow and have one writer each. No lock is needed.

A process keeps what it last saw of the other's word, and looks again only when that is not enough.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import htp
from htp_async.channels import failures, hosts, ranks
from htp_async.channels.networks import ENDED, NEVER, RECORD_WORDS, RECORDS, STOP, Channel, place
from htp_passes.base import offers
from htp_passes.channels.placing import placed
from htp_passes.channels.sections import Sections, channel_ops, is_network
from htp_passes.channels.slots import Slots, fixed_extents
from htp_passes.channels.uses import uses_of
from htp_tile.dtypes import i64
from htp_tile.normal.analyses import DefUse, Memory
from htp_tile.normal.builder import Names
from htp_tile.normal.printing import portable_location
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, If, Loop, Op, walk_ops
from htp_tile.normal.types import TensorType
from htp_tile.normal.values import Operand, Value, leaves, type_of
from htp_tile.symbolic import Index


def as_rings(function: Function, names: Names, target: htp.Target) -> Function:
    if not offers(target, "tasks.on-threads"):
        function = replace(function, body=placed(function.body, names, target))
    return _Rings(function, names, target).run()


@dataclass
class _End:
    """Variables: the items that have passed it, the other end's word, and whether it is closed, if it ever is early."""

    count: Value
    seen: Value
    is_closed: Value | None


@dataclass
class _Network:
    sections: Sections
    state: Value
    slots: list[Slots]
    shared: tuple[Value, ...]  # tensors that one process writes and another may use
    places: dict[htp.Location | None, int]
    ends: list[list[tuple[int, bool]]]  # for each process, its channels and whether it writes them


class _Rings(Rewriter):
    def __init__(self, function: Function, names: Names, target: htp.Target) -> None:
        super().__init__(function, names)
        self._memory, self._def_use = Memory(function), DefUse(function)
        self._has_threads = offers(target, "tasks.on-threads")
        hosts = [op for op in walk_ops(function.body) if op.name == "chan.host"]
        self._lent = frozenset().union(*map(self._memory.writes, hosts)) - self._def_use.returned
        self._network: _Network
        self._process, self._ends = 0, dict[tuple[int, bool], _End]()
        self._guarded: tuple[Value, ...] = ()

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        if not is_network(loop):
            super().loop(loop, axes)
            return
        builder, sections, outer = self.builder, Sections(loop), dict(vars(self))
        self._network = own = self._open(sections)
        network = sections.network
        places = tuple(each and portable_location(replace(each, caller=None)).to_json() for each in own.places)
        uses = dict(uses_of(sections, self.function, self._memory)) if network.is_placed else {}
        self._text = replace(network, places=places, uses=tuple(uses.values())).to_text()
        written = [self.mapped(tensor) for tensor, use in uses.items() if use.writers]
        self._meet_ranks(ranks.OPENING, written)
        threads = min(max(len(network.processes) - len(network.hosted), 1), loop.hint("limit") or NEVER)
        threads = 1 if any(each.level == "group" for each in network.processes) and self._has_threads else threads
        with builder.loop(axes, parallel=True, like=loop) as opened:
            builder.do("sync.network", own.state, described=self._text, threads=threads)
            self.block(sections.private)
            for self._process, branch in enumerate(each for each in loop.body if isinstance(each, If)):
                builder.where = branch.where
                with builder.when(builder.op("eq", opened.index, self._process)):
                    away = network.is_placed and self._word(network.away_at(self._process))
                    with builder.when(builder.op("eq", away, 0)) if network.is_placed else nullcontext():
                        self._section(branch)
        self._meet_ranks(ranks.CLOSING, written)
        self._require_all_got()
        vars(self).update(outer)

    def _meet_ranks(self, moment: int, written: Sequence[Value]) -> None:
        builder, own = self.builder, self._network
        if own.sections.network.is_placed:
            builder.where, rings = own.sections.loop.where, [x for each in own.slots for x in each.tensors]
            builder.do("sync.host", [own.state, *rings, *written], described=self._text, process=moment, number=0)
            builder.do("check", builder.op("eq", self._word(STOP), 0), **hosts.STOPPED)

    def _word(self, at: int) -> Index:
        return self.builder.op("load", self.builder.op("slice", self._network.state, (at,))).index

    def _open(self, sections: Sections) -> _Network:
        builder, network = self.builder, sections.network
        maker = "sync.lend" if network.hosted or network.is_placed else "empty"
        state = builder.op(maker, (network.words,), dtype=i64, named="state")
        builder.do("store", state, 0)
        for word, value in ((RECORDS, network.records), (RECORD_WORDS, network.record_words)):
            builder.do("store", builder.op("slice", state, (word,)), value)
        slots, fixed = [], fixed_extents(sections)
        ends: list[list[tuple[int, bool]]] = [[] for _ in network.processes]
        for at, (channel, bounds) in enumerate(zip(network.channels, sections.bounds, strict=True)):
            is_hosted = network.is_placed or not {channel.writer, channel.reader}.isdisjoint(network.hosted)
            builder.where, known = place(channel.where), {} if is_hosted else fixed[at]
            slots.append(Slots(builder, channel, channel.slots, self.mapped(bounds), known, is_hosted))
            ends[channel.writer].append((at, True))
            ends[channel.reader].append((at, False))
        builder.where = sections.loop.where
        waits = dict.fromkeys([None, *(op.where for body in sections.bodies for op in channel_ops(body))])
        places = {each: at for at, each in enumerate(waits)}
        return _Network(sections, state, slots, self._shared(sections), places, ends)

    def _shared(self, sections: Sections) -> tuple[Value, ...]:
        roots = sections.shared(self._memory)
        made = [*self.function.parameters, *(each for op in walk_ops(self.function.body) for each in op.results)]
        return tuple(self.mapped(each) for each in made if isinstance(each.type, TensorType) and each.name in roots)

    def _section(self, branch: If) -> None:
        builder, network, used = self.builder, self._network.sections.network, self._memory
        touched = used.reads(branch) | used.writes(branch)
        self._guarded = tuple(each for each in self._network.shared if each.name in touched)
        closes = {
            (op.attrs["channel"], op.attrs["writes"]) for op in channel_ops(branch.then) if op.name == "chan.close"
        }

        def body() -> None:
            self._ends = {}
            for end in self._network.ends[self._process] if self._process not in network.hosted else ():
                is_closed = builder.variable(False, "is_closed") if end in closes else None
                self._ends[end] = _End(builder.variable(0, "count"), builder.variable(0, "seen"), is_closed)
            self.block(branch.then)

        if not self._has_threads:
            body()
            return
        with builder.loop([builder.axis(0, 1, named="own")], parallel=True):  # which makes it a function of its own
            body()

    def _require_all_got(self) -> None:
        builder, network = self.builder, self._network.sections.network

        def items(word: int) -> Index:
            return self._word(word) % ENDED // 2

        for at, channel in enumerate(network.channels):
            if not channel.is_affine:
                builder.where = place(channel.where)
                sent, got = items(network.sent_at(at)), items(network.got_at(at))
                builder.do("check", builder.op("eq", sent, got), sent, got, **failures.left_over(channel))

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name == "op.empty" and op.result.name in self._lent:
            self.become(op, "sync.lend", *args, dtype=op.attrs["dtype"])
        elif not op.name.startswith("chan."):
            super().op(op, args)
        elif (made := getattr(self, f"_{op.intrinsic.name}")(op, *args, **op.attrs)) is not None:
            self.replace(op.result, made)

    def _about(self, channel: int, writes: bool) -> tuple[Channel, _End, int, int]:
        """The channel, this end, its own word and the other end's."""
        network = self._network.sections.network
        words = network.got_at(channel), network.sent_at(channel)
        return network.channels[channel], self._ends[channel, writes], words[writes], words[not writes]

    def _sync(self, name: str, channel: int | None, *args: Any, **attrs: Any) -> Any:
        slots = () if channel is None else self._network.slots[channel].tensors
        results = self.builder.do(f"sync.{name}", self._network.state, (*slots, *self._guarded), *args, **attrs)
        return results[0].index if results else None

    def _wait(self, op: Op, channel: int | None, goals: Sequence[tuple[int, Index]]) -> Any:
        record = self._network.sections.network.record_at(self._process)
        return self._sync("wait", channel, record, goals, place=self._network.places[op.where])

    def _value(self, variable: Value) -> Index:
        return self.builder.get(variable).index

    def _require_open(self, channel: Channel, end: _End) -> None:
        if end.is_closed is not None:
            self.builder.do("check", ~self.builder.get(end.is_closed), **failures.after_close(channel))

    def _put(self, op: Op, *fields: Operand, channel: int) -> None:
        builder, (about, end, own, other) = self.builder, self._about(channel, True)
        self._require_open(about, end)
        sent = self._value(end.count) + 1
        self._network.slots[channel].write((sent - 1) % about.slots, fields)
        builder.set(end.count, sent)
        self._sync("store", channel, own, 2 * sent)
        with builder.when(builder.op("lt", self._value(end.seen), least := about.room_for(sent))):
            seen = self._wait(op, channel, [(other, least)])
            if not about.is_affine:
                seen %= ENDED
                builder.do("check", builder.op("ge", seen, least), sent, seen // 2, **failures.left_over(about))
            builder.set(end.seen, seen)

    def _more(self, op: Op, *, channel: int) -> Value:
        builder, (about, end, own, other) = self.builder, self._about(channel, False)
        got = self._value(end.count)
        must_wait = builder.op("le", self._value(end.seen), 2 * got)
        with builder.when(self._unless_closed(end, must_wait)):
            if not about.capacity:
                self._sync("store", channel, own, 2 * got + 1)
            builder.set(end.seen, self._wait(op, channel, [(other, 2 * got + 1)]))
        return self._unless_closed(end, builder.op("ge", self._value(end.seen), 2 * got + 2))

    def _unless_closed(self, end: _End, condition: Value) -> Value:
        return condition if end.is_closed is None else condition & ~self.builder.get(end.is_closed)

    def _get(self, op: Op, *, channel: int) -> None:
        about, end, own, _ = self._about(channel, False)
        self._require_open(about, end)
        got = self._value(end.count)
        self.builder.do("check", self._more(op, channel=channel), got, **failures.past_the_end(about))
        self.builder.set(end.count, got + 1)
        self._sync("store", channel, own, 2 * got + 2)

    def _held(self, channel: int) -> Index:
        about, end, _, _ = self._about(channel, False)
        return (self._value(end.count) - 1) % about.slots

    def _extent(self, op: Op, bound: Index, *, channel: int, field: int, axis: int) -> Index:
        return self._network.slots[channel].extent(self._held(channel), field, axis)

    def _field(self, op: Op, shape: Any, *, channel: int, field: int, dtype: Any) -> Value:
        return self._network.slots[channel].read(self._held(channel), field, shape)

    def _close(self, op: Op, *, channel: int, writes: bool) -> None:
        _, end, own, _ = self._about(channel, writes)
        self._sync("store", channel, own, 2 * self._value(end.count) + (1 if writes else ENDED))
        if end.is_closed is not None:
            self.builder.set(end.is_closed, True)

    def _end(self, op: Op) -> None:
        for channel, writes in self._ends:
            self._close(op, channel=channel, writes=writes)
        self._wait(op, None, [])

    def _look(self, channel: int, writes: bool) -> tuple[Value, Value, Index]:
        """Whether an end is ready, whether it is over, and the least word at which either changes."""
        builder, (about, end, _, other) = self.builder, self._about(channel, writes)
        count, word = self._value(end.count), self._sync("load", channel, other)
        least = about.room_for(count + 1) - 1 if writes else 2 * count + 1
        is_ready = self._unless_closed(end, builder.op("ge", word, least + (not writes)))
        is_over = builder.op("ge", word, ENDED) if writes else builder.op("eq", word, least)
        return is_ready, ~self._unless_closed(end, ~is_over), least

    def _is_over(self, op: Op, *, channel: int, writes: bool) -> Value:
        self.builder.do("sync.pause")
        return self._look(channel, writes)[1]

    def _select(self, op: Op, *, among: Sequence[tuple[int, bool]], block: bool) -> Index:
        builder = self.builder
        found = builder.variable(-1, "ready")
        with builder.loop() as looking:
            first: Index = -1
            goals, is_hopeless = [], builder.op("eq", 0, 0)
            for at, (channel, writes) in reversed(list(enumerate(among))):
                is_ready, is_over, least = self._look(channel, writes)
                first, is_hopeless = builder.op("select", is_ready, at, first).index, is_hopeless & is_over
                goals.append((self._about(channel, writes)[3], builder.op("select", is_over, NEVER, least).index))
            builder.set(found, first)
            is_settled = builder.op("ge", first, 0) | is_hopeless
            with builder.when(~is_settled):
                self._wait(op, None, goals[::-1]) if block else builder.do("sync.pause")
            looking.until = is_settled if block else True
        return builder.op("maximum", self._value(found), -1).index

    def _host(self, op: Op, values: tuple[Operand, ...], *, number: int) -> None:
        builder, own = self.builder, self._network
        network, tensors = own.sections.network, [own.state]
        for channel, slots in zip(network.channels, own.slots, strict=True):
            tensors += slots.tensors if self._process in (channel.writer, channel.reader) else ()
        for value in leaves(values):
            if not isinstance(held := type_of(value), TensorType):
                builder.do("store", copy := builder.op("sync.lend", held.shape, dtype=held.dtype), value)
            tensors.append(value if isinstance(held, TensorType) else copy)
        builder.do("sync.host", tensors, described=self._text, process=self._process, number=number)
        if network.processes[self._process].kind == "host":
            self._wait(op, None, [(network.done_at(self._process), 1)])
