"""Asynchronous copies: `cp.async`, and the bulk copies of the tensor memory accelerator."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from . import counts
from .access import check_shared
from .faults import Fault
from .lanes import Array, Lanes, Value
from .memory import UNITS, Region, check_alignment, check_bounds
from .tensor_maps import TensorMap

if TYPE_CHECKING:
    from .block import Block


@dataclass
class _Copy:
    """One `cp.async`, with an entry for each thread whose part is in flight."""

    threads: Array
    groups: Array
    places: Array
    data: Array


@dataclass
class _Store:
    """One bulk copy from shared to global memory."""

    chunks: Array
    inside: Array
    unit: int
    targets: list[tuple[Region, Any, Array]]
    read: bool = False


@dataclass
class _StoreGroups:
    open: list[_Store] = field(default_factory=list)
    committed: list[list[_Store]] = field(default_factory=list)


class Copies:
    def __init__(self, width: int) -> None:
        self.commits = np.zeros(width, np.int64)
        self.in_flight: list[_Copy] = []
        self.stores: defaultdict[int, _StoreGroups] = defaultdict(_StoreGroups)

    def finish(self, b: Block) -> None:
        for thread, groups in self.stores.items():
            for store in [store for group in (*groups.committed, groups.open) for store in group]:
                if b.checks and not store.read:
                    message = "the block ends while a bulk copy may still be reading its shared memory"
                    raise Fault("simulate.missing-wait", message, thread)
                _retire(b, store, thread, True)


def _fetch(b: Block, places: Array, size: int, threads: Array, by_proxy: bool = False) -> Array:
    data = np.empty(len(places), UNITS[size])
    if len(places):
        for region, part in b.launch.memory.split(places, size, threads):
            if b.checks and by_proxy:
                region.shadow.read_by_proxy(b.clocks, places[part], size, [threads[0]], "a bulk copy")
                region.shadow.note_read(b.clocks, places[part], size, threads[0])
            elif b.checks:
                region.shadow.read(b.clocks, places[part], size, threads[part])
            data[part] = region.get_poisoned(places[part], size)
    return data


def copy(b: Block, on: Lanes, target: Value, source: Value, size: int, length: Value, line: int) -> None:
    threads, places, sources, lengths = on.threads, on.pick(target), on.pick(source), on.pick(length)
    check_shared(b, places, size, threads, line)
    if lengths.max() > size:
        thread = int(threads[lengths.argmax()])
        raise Fault("simulate.bad-operand", f"reads {lengths.max()} bytes to copy {size}", thread)
    data = np.zeros(on.count, UNITS[size])
    reading = slice(None) if lengths.min() else np.flatnonzero(lengths)
    if len(sources[reading]):
        check_alignment(sources[reading], size, threads[reading])
        b.counts.sectors += counts.sectors(sources[reading], threads[reading])
        whole = lengths == size
        data[whole] = _fetch(b, sources[whole], size, threads[whole])
        if np.count_nonzero(whole) < np.count_nonzero(lengths):
            rows, columns = np.nonzero(~whole[:, None] & (np.arange(size) < lengths[:, None]))
            data.view(np.uint8)[rows * size + columns] = _fetch(b, sources[rows] + columns, 1, threads[rows])
    if b.checks:
        b.shared.shadow.begin_write(b.clocks, places, size, threads)
    if b.launch.early:
        b.shared.put(places, size, data)
    b.copies.in_flight.append(_Copy(threads, b.copies.commits[threads], places, data))


def commit(b: Block, on: Lanes) -> None:
    b.copies.commits += on.mask


def wait(b: Block, on: Lanes, allowed: int) -> None:
    """Lands all but each thread's last `allowed` groups; -1 lands uncommitted copies too."""
    limits = np.where(on.mask, b.copies.commits - allowed, 0)
    remaining = []
    for each in b.copies.in_flight:
        done = each.groups < limits[each.threads]
        count = np.count_nonzero(done)
        if count:
            part = slice(None) if count == len(done) else done
            if not b.launch.early:
                b.shared.put(each.places[part], each.data.itemsize, each.data[part])
            if b.checks:
                b.shared.shadow.end_write(each.places[part], each.data.itemsize, b.clocks.stamp(each.threads[part]))
        if count < len(done):
            left = ~done
            remaining.append(_Copy(*(x[left] for x in vars(each).values())) if count else each)
    b.copies.in_flight = remaining


def arrive_when_copied(b: Block, on: Lanes, address: Value, counted: bool) -> None:
    wait(b, on, -1)
    for part, place in on.by_value(address):
        b.mbarriers.find(b, part, place).arrive(b, part, part.count * counted)


def _each_thread(on: Lanes, *values: Value) -> Any:
    for thread in on.threads.tolist():
        yield thread, *(int(value[thread] if value.ndim else value) for value in values)


def _box(b: Block, thread: int, start: int, descriptor: int, corner: list[int]) -> tuple[Array, Array, Array, int]:
    check_alignment(np.array([descriptor]), 64, np.array([thread]))
    check_alignment(np.array([start]), 128, np.array([thread]))
    region = b.launch.memory.holding(descriptor, 128, thread)
    tensor = TensorMap.decode(region.data[descriptor - region.start :][:128].tobytes())
    return tensor.shared_chunks(start), *tensor.global_units(corner)


def _run(thread: int, start: int, address: int, nbytes: int) -> tuple[Array, Array, Array, int]:
    if nbytes % 16 or not nbytes:
        raise Fault("simulate.misaligned", f"a bulk copy of {nbytes} bytes is not a positive multiple of 16", thread)
    check_alignment(np.array([start, address]), 16, np.array([thread, thread]))
    offsets = np.arange(0, nbytes, 16)
    return start + offsets, address + offsets, np.ones(len(offsets), bool), 16


def bulk(b: Block, on: Lanes, tensor: bool, shared: Value, other: Value, extent: Any, mbarrier: Value | None) -> None:
    """A load if there is an mbarrier, or else a store. `extent` is a box's corner, or holds a number of bytes."""
    signal = np.int64(0) if mbarrier is None else mbarrier
    for thread, start, address, place, *rest in _each_thread(on, shared, other, signal, *extent):
        chunks, places, inside, unit = (
            _box(b, thread, start, address, rest) if tensor else _run(thread, start, address, rest[0])
        )
        places = places[inside]
        threads = np.full(len(inside), thread)
        check_bounds(b.shared, chunks, 16, threads)
        if len(places):
            b.counts.sectors += counts.sectors(places, threads[: len(places)])
        if mbarrier is None:
            if tensor and min(rest) < 0:
                raise Fault("simulate.out-of-bounds", f"a bulk store starts at the negative coordinates {rest}", thread)
            _begin_store(b, thread, chunks, places, inside, unit)
            continue
        data = np.zeros(len(inside), UNITS[unit])
        data[inside] = _fetch(b, places, unit, threads[: len(places)], by_proxy=True)
        if b.checks:
            b.shared.shadow.begin_write(b.clocks, chunks, 16, threads[: len(chunks)])
        if b.launch.early:
            b.shared.put(chunks, 16, data.view(UNITS[16]))
        issuer = on if on.count == 1 else on.of(np.arange(on.width) == thread) or on
        b.mbarriers.find(b, issuer, place).copies.append((chunks, data.view(UNITS[16])))
        b.wake("mbarrier", str(place))


def _begin_store(b: Block, thread: int, chunks: Array, places: Array, inside: Array, unit: int) -> None:
    threads = np.full(len(places), thread)
    parts = b.launch.memory.split(places, unit, threads) if len(places) else []
    store = _Store(chunks, inside, unit, [(region, part, places[part]) for region, part in parts])
    if b.checks:
        b.shared.shadow.read_by_proxy(b.clocks, chunks, 16, [thread], "a bulk copy")
        b.shared.shadow.begin_read(chunks)
        for region, part, addresses in store.targets:
            region.shadow.begin_write(b.clocks, addresses, unit, threads[part])
    if b.launch.early:
        _move(b, store)
    b.copies.stores[thread].open.append(store)


def _move(b: Block, store: _Store) -> None:
    data = b.shared.get(store.chunks, 16).view(UNITS[store.unit])[store.inside]
    for region, part, places in store.targets:
        region.put(places, store.unit, data[part])
    b.launch.progress += 1


def _retire(b: Block, store: _Store, thread: int, written: bool) -> None:
    if not store.read:
        store.read = True
        if not b.launch.early:
            _move(b, store)
        if b.checks:
            b.shared.shadow.end_read(b.clocks, store.chunks, thread)
    if written and b.checks:
        for region, _, places in store.targets:
            # Marked strong, because what the copy engine wrote needs no proxy fence before it reads that again.
            region.shadow.end_write(places, store.unit, b.clocks.stamp(thread, strong=True))


def commit_bulk(b: Block, on: Lanes) -> None:
    for thread, groups in b.copies.stores.items():
        if on.mask[thread]:
            groups.committed.append(groups.open)
            groups.open = []


def wait_bulk(b: Block, on: Lanes, allowed: int, only_reads: bool) -> None:
    for thread, groups in b.copies.stores.items():
        if on.mask[thread]:
            done = max(len(groups.committed) - allowed, 0)
            for group in groups.committed[:done]:
                for store in group:
                    _retire(b, store, thread, not only_reads)
            if not only_reads:
                del groups.committed[:done]
