"""Lowers checks, prints, grid barriers and waits to plain accesses, so that no kernel ever traps."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import htp
from htp_async.channels.failures import DEADLOCK
from htp_async.channels.networks import network_in
from htp_cuda.runtime import abi
from htp_cuda.waiting import Words
from htp_tile import symbolic
from htp_tile.dtypes import i64
from htp_tile.normal.builder import Names
from htp_tile.normal.printing import portable_location
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Block, Function, Op, walk_ops
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index

_LOWERED = ("op.check", "vec.print", "simt.grid_barrier", "simt.count", "simt.await_counts")
# A kernel with grid barriers keeps this much at the start of each block's scratch. Block 0's has the counter.
_HEADER_BYTES = abi.SCRATCH_ALIGNMENT
_COUNTER, _VERDICT = 0, 16  # in words, on different cache lines
_ABANDONED = 1 << 62  # a bit of the counter, which makes it pass every barrier


class Reports(htp.Pass):
    requires = ("tile.normal-form",)

    def match(self, unit: htp.Unit, context: htp.Context) -> bool:
        assert isinstance(unit, TileUnit)
        return any(op.name in _LOWERED for kernel in unit.functions[:-1] for op in walk_ops(kernel.body))

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        *kernels, host = unit.functions
        threads = {op.args[0].name: op.attrs["threads"] for op in walk_ops(host.body) if op.name == "simt.launch"}
        meeting = {each.name: threads[each.name] for each in kernels if _has_grid_barrier(each)}
        lowered = [_Kernel(each, unit.names, meeting.get(each.name)).run() for each in kernels]
        unit.functions = [*lowered, _Host(host, unit.names, set(meeting)).run()]


def describe_site(op: Op) -> dict[str, Any]:
    """What the host needs to show a check or a print, before this pass or after it."""
    attrs: Mapping[str, Any] = op.attrs
    if "described" in attrs:
        return {"network": attrs["described"]}
    if "code" in attrs:
        where = op.where and portable_location(op.where).to_json()
        return {"code": attrs["code"], "message": attrs["message"], "hint": attrs.get("hint", ""), "where": where}
    shown = [each if isinstance(each, str) else {"dtype": each[0].dtype.name, "rank": len(each[1])} for each in op.args]
    return {"print": shown, "sep": attrs.get("sep", " "), "end": attrs.get("end", "\n")}


def _site_number(op: Op) -> int:
    """All packages report to one place, so a site goes by a hash of what it says."""
    digest = hashlib.sha256(json.dumps(describe_site(op), sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:7], "little") + 1


def _has_grid_barrier(function: Function) -> bool:
    return any(op.name == "simt.grid_barrier" for op in walk_ops(function.body))


class _Host(Rewriter):
    def __init__(self, function: Function, names: Names, meeting: set[str]) -> None:
        super().__init__(function, names)
        self._meeting = meeting

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name == "simt.launch" and args[0].name in self._meeting:
            args = (*args[:3], args[3] + _HEADER_BYTES)
        super().op(op, args)


class _Kernel(Rewriter):
    """`threads` is the size of a block if the kernel has grid barriers, and otherwise None."""

    def __init__(self, function: Function, names: Names, threads: int | None) -> None:
        super().__init__(function, names)
        self._threads, self._watched = threads, list[Op]()
        self._reported: dict[str, int] = {}  # each network's site, by its description
        self._has_processes = any(op.name == "simt.watch" for op in walk_ops(function.body))

    def block(self, block: Block) -> None:
        outer = len(self._watched)
        super().block(block)
        del self._watched[outer:]
        if block is self.function.body:  # once, since both a description and the waits grow with the network
            for described, site in self._reported.items():
                self.builder.do("nv.reported", described=described, site=site)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name == "op.check":
            self._check(op, *args)
        elif op.name == "vec.print":
            self._print(op, args)
        elif op.name == "simt.grid_barrier":
            self._grid_barrier()
        elif op.name == "simt.count":
            self.builder.do("simt.barrier")
            with self.builder.when(self._is_leader()):
                self._atomic("add", *args, 1, "acq_rel")  # type: ignore[call-arg]
        elif op.name == "simt.await_counts":
            self._await_counts(*args)
        elif op.name == "simt.watch":
            self._watched.append(replace(op, args=args))
        elif op.name == "simt.heed":
            self._heed(**op.attrs)
        elif op.name.startswith("sync."):
            self._signal(op, *args[2:])
        elif op.name == "simt.scratch" and self._threads:
            self.become(op, "vec.advance", self.builder.op("simt.scratch", **op.attrs), _HEADER_BYTES)
        else:
            super().op(op, args)

    def _context(self) -> Value:
        return self.builder.op("vec.retype", self.builder.op("nv.context"), dtype=i64, named="report")

    def _header(self, common: bool) -> Value:
        scratch = self.builder.op("simt.scratch", common=common)
        return self.builder.op("vec.retype", scratch, dtype=i64, named="header")

    def _is_leader(self) -> Value:
        return self.builder.op("eq", self.builder.op("simt.thread", threads=self._threads), 0, named="is_leader")

    def _atomic(self, kind: str, pointer: Value, offset: int, value: Index, order: str = "relaxed") -> Index:
        return self.builder.op("simt.atomic", pointer, offset, value, kind=kind, order=order).index

    def _check(self, op: Op, condition: Operand, *values: Index) -> None:
        builder, site = self.builder, _site_number(op)
        if condition is True:
            return
        with builder.when(True if condition is False else builder.op("invert", condition, named="failed")):
            context = self._context()
            # Atomics cross the bus one at a time, and a million threads may fail.
            with builder.when(builder.op("eq", builder.op("nv.load_acquire", context, abi.CLAIMED), 0)):
                is_first = builder.op("eq", self._atomic("xchg", context, abi.CLAIMED, 1), 0)
                with builder.when(is_first):
                    for at, value in enumerate(values, abi.FAILED_VALUES):
                        builder.do("vec.write", context, at, value)
                    if self._watched:
                        self._report(self._watched[-1])
                    builder.do("nv.store_release", context, abi.FAILED_SITE, site)
            if self._threads:
                # The rest of its block may live to ask a leader for a verdict.
                with nullcontext() if self._has_processes else builder.when(self._is_leader()):
                    builder.do("nv.store_release", self._header(common=False), _VERDICT, _ABANDONED)
                self._atomic("or", self._header(common=True), _COUNTER, _ABANDONED, "acq_rel")
            builder.do("nv.exit", *values, **op.attrs, site=site)

    def _words(self) -> Words:
        watch = self._watched[-1]
        return Words(self.builder, watch.args[0], network_in(watch.attrs["described"]))

    def _signal(self, op: Op, *args: Any) -> None:
        words = self._words()

        def require(is_live: Value) -> None:
            self._check(self.builder.make("check", [is_live], dict(DEADLOCK)), is_live)

        if op.name == "sync.store":
            words.store(*args)
        elif op.name == "sync.load":
            self.replace(op.result, words.load(*args))
        elif op.results:
            words.wait(args[0], args[1], op.attrs["place"], self._is_abandoned, require)
            self.replace(op.result, words.load(args[1][0][0]))
        else:
            words.announce(args[0], (), op.attrs["place"])

    def _is_abandoned(self) -> Value:
        """If so, the rest of the block learns of it too."""
        builder = self.builder
        state = builder.op("nv.load_acquire", self._header(common=True), _COUNTER, named="state")
        with builder.when(found := builder.op("ge", state, _ABANDONED)):
            builder.do("nv.store_release", self._header(common=False), _VERDICT, state, scope="gpu")
        return found

    def _heed(self, everywhere: bool = False) -> None:
        builder = self.builder
        verdict = builder.op("nv.load_acquire", self._header(everywhere), _COUNTER if everywhere else _VERDICT)
        with builder.when(builder.op("ge", verdict, _ABANDONED)):
            builder.do("nv.exit", code="cuda.abandoned", message="another process has failed a check")

    def _report(self, watch: Op) -> None:
        builder, words, context = self.builder, self._words(), self._context()
        if (described := watch.attrs["described"]) not in self._reported:
            self._reported[described] = _site_number(watch)
        start = self._atomic("add", context, abi.PRINT_CURSOR, length := 1 + words.network.words)
        with builder.when(builder.op("le", start + length, builder.op("vec.read", context, abi.PRINT_ROOM))):
            with builder.range(0, length - 1) as at:
                builder.do("vec.write", context, abi.PRINTS + start + 1 + at, words.load(at))
            builder.do("nv.store_release", context, abi.PRINTS + start, self._reported[described])

    def _grid_barrier(self) -> None:
        """The counter only grows, so the barrier opens when it reaches the next multiple of the number of blocks."""
        builder = self.builder
        own = self._header(common=False)
        builder.do("simt.barrier")
        with builder.when(self._is_leader()):
            common, blocks = self._header(common=True), builder.op("simt.blocks", named="blocks").index
            before = self._atomic("add", common, _COUNTER, 1, "acq_rel")
            goal = symbolic.minimum((before // blocks + 1) * blocks, _ABANDONED)
            with builder.loop() as waiting:
                arrived = builder.op("nv.load_acquire", common, _COUNTER, named="arrived")
                waiting.until = is_open = builder.op("ge", arrived, goal)
                builder.choose(
                    is_open, lambda: builder.do("vec.write", own, _VERDICT, arrived), lambda: builder.do("nv.sleep")
                )
        self._follow_verdict(own)

    def _await_counts(self, counters: Value, goals: tuple[tuple[int, Index], ...]) -> None:
        builder, own = self.builder, self._header(common=False)
        with builder.when(self._is_leader()):
            common = self._header(common=True)
            for at, goal in goals:
                with builder.loop() as waiting:
                    has_ended = builder.op("ge", builder.op("nv.load_acquire", counters, at, named="done"), goal)
                    is_over = builder.variable(has_ended, "is_over")
                    with builder.when(~has_ended):
                        builder.do("nv.sleep")
                        state = builder.op("nv.load_acquire", common, _COUNTER, named="state")
                        with builder.when(builder.op("ge", state, _ABANDONED)):
                            builder.do("vec.write", own, _VERDICT, state)
                            builder.set(is_over, True)
                    waiting.until = builder.get(is_over)
        self._follow_verdict(own)

    def _follow_verdict(self, own: Value) -> None:
        builder = self.builder
        builder.do("simt.barrier")
        # One thread's reading decides for the block, whose threads must all end or all go on.
        verdict = builder.op("nv.load_acquire", own, _VERDICT, named="verdict")
        builder.do("simt.barrier")
        with builder.when(builder.op("ge", verdict, _ABANDONED)):
            builder.do("nv.exit", code="cuda.abandoned", message="another block has failed a check")

    def _print(self, op: Op, items: tuple[Any, ...]) -> None:
        builder, site = self.builder, _site_number(op)
        tiles = [each for each in items if not isinstance(each, str)]
        sizes = [symbolic.cdiv(symbolic.product(shape) * pointer.dtype.itemsize, 8) for pointer, shape, _ in tiles]
        length = sum((len(shape) + size for (_, shape, _), size in zip(tiles, sizes, strict=True)), start=1)
        context = self._context()
        start = self._atomic("add", context, abi.PRINT_CURSOR, length)
        with builder.when(builder.op("le", start + length, builder.op("vec.read", context, abi.PRINT_ROOM))):
            at = abi.PRINTS + start + 1
            for (pointer, shape, strides), size in zip(tiles, sizes, strict=True):
                for axis, extent in enumerate(shape):
                    builder.do("vec.write", context, at + axis, extent)
                elements = builder.op("vec.advance", context, at + len(shape))
                self._copy(builder.op("vec.retype", elements, dtype=pointer.dtype), 0, pointer, 0, shape, strides)
                at += len(shape) + size
            builder.do("nv.store_release", context, abi.PRINTS + start, site)
        builder.do("nv.printed", *items, sep=op.attrs.get("sep", " "), end=op.attrs.get("end", "\n"), site=site)

    def _copy(
        self, dense: Value, to: Index, source: Value, at: Index, shape: tuple[Index, ...], strides: tuple[Index, ...]
    ) -> None:
        if not shape:
            self.builder.do("vec.write", dense, to, self.builder.op("vec.read", source, at))
            return
        with self.builder.range(0, shape[0]) as index:
            self._copy(dense, to * shape[0] + index, source, at + index * strides[0], shape[1:], strides[1:])
