"""Executes a parsed device: its cores, DMAs and runtime sequence, side by side in a seeded order."""

from __future__ import annotations

import ctypes

import numpy as np

from htp_aie.design.hardware import FIRST_CORE_ROW, ROWS
from htp_aie.design.model import Device
from htp_aie.design.pools import lower
from htp_aie.simulator.cores import RunningCore
from htp_aie.simulator.memory import Memory
from htp_aie.simulator.scheduler import Counts, Scheduler
from htp_aie.simulator.sequences import Host
from htp_aie.simulator.streams import Shim, Stream, TileDma
from htp_aie.verifier.patterns import check_tile_patterns
from htp_aie.verifier.structure import check_structure

__all__ = ["Counts", "run"]


def run(device: Device, buffers: list[np.ndarray], kernels: ctypes.CDLL | None, seed: int = 0) -> Counts:
    """Runs until the sequence ends, as the device does, and changes the host's `buffers` in place.

    The sequence is taken as it is, verified or not: what would go wrong on the device goes wrong here.
    """
    check_structure(device)
    lowering = lower(device)
    check_tile_patterns(lowering)
    scheduler, memory = Scheduler(device.source, seed), Memory(lowering)
    shims: dict[str, Shim] = {}
    host = Host(device, buffers, shims, scheduler)
    for name, ports in lowering.ports.items():
        if ports[0].has_dma:
            stream = Stream(ports[0].fifo, scheduler)
            stream.ends = [TileDma(port, memory, stream) if port.pool else Shim(port, stream, host) for port in ports]
            shims.update((name, end) for end in stream.ends if isinstance(end, Shim))
    for core in device.cores:
        RunningCore(core, lowering, memory, kernels, scheduler)
    scheduler.run(until=host)
    memory.check_guards()
    scheduler.counts.occupancy = len(device.cores) / (device.columns * (ROWS - FIRST_CORE_ROW))
    return scheduler.counts
