"""A device's memory, and launches on it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np

import htp

from .block import Block
from .counts import Counts
from .faults import Fault, unsupported
from .lanes import Array, Lanes
from .memory import AddressSpace, Region
from .module import Kernel, Module
from .names import SHARED_BASE, aligned
from .ordering import Timeline
from .tensor_maps import TensorMap

_MOST_SHARED_BYTES = 227 * 1024
_MOST_LOCAL_BYTES = 512 * 1024
_IDLE_ROUNDS = 2000  # of polling with nothing written, after which no thread is expected to give up by itself


@contextmanager
def _as_errors() -> Iterator[None]:
    try:
        yield
    except Fault as fault:
        raise fault.placed(None) from None


class Device:
    """`copies` says when the bytes of an asynchronous copy move: at its issue, or at the wait for it."""

    def __init__(
        self, multiprocessors: int = 4, copies: Literal["late", "early"] = "late", checks: bool = True
    ) -> None:
        if copies not in ("late", "early"):
            raise ValueError(f"copies is 'late' or 'early', not {copies!r}")
        self.multiprocessors, self.copies, self.checks = multiprocessors, copies, checks
        self.memory = AddressSpace()
        self._variables: WeakKeyDictionary[Module, dict[str, int]] = WeakKeyDictionary()

    def allocate(self, nbytes: int) -> int:
        with _as_errors():
            return self.memory.allocate(nbytes, self.checks).start

    def map(self, array: Array) -> int:
        """Makes contiguous host bytes visible to kernels, at an address that is aligned as theirs is."""
        if array.dtype != np.uint8 or not array.flags.c_contiguous:
            raise ValueError("only a contiguous array of uint8 can be mapped")
        with _as_errors():
            return self.memory.add(array.reshape(-1), array.ctypes.data & 0xFF).start

    def free(self, address: int) -> None:
        with _as_errors():
            self.memory.remove(address)

    def _span(self, address: int, nbytes: int) -> tuple[Region, slice]:
        with _as_errors():
            region = self.memory.holding(address, nbytes)
        return region, slice(address - region.start, address - region.start + nbytes)

    def read(self, address: int, nbytes: int) -> bytes:
        region, span = self._span(address, nbytes)
        return region.data[span].tobytes()

    def write(self, address: int, data: Any) -> None:
        values = np.frombuffer(data.tobytes() if isinstance(data, np.ndarray) else data, np.uint8)
        self._set(address, len(values), values)

    def fill(self, address: int, byte: int, nbytes: int) -> None:
        self._set(address, nbytes, byte)

    def _set(self, address: int, nbytes: int, values: Any) -> None:
        region, span = self._span(address, nbytes)
        region.data[span] = values
        if nbytes == len(region.data):
            region.defined = None
        elif region.defined is not None:
            region.defined[span] = 1

    def tensor_map(
        self,
        dtype_bytes: int,
        address: int,
        dims: Sequence[int],
        strides_in_bytes: Sequence[int],
        box: Sequence[int],
        swizzle_bytes: int,
    ) -> bytes:
        """What `cuTensorMapEncodeTiled` makes. Dimensions go innermost first, and the first has no stride."""
        sizes = (tuple(map(int, each)) for each in (dims, strides_in_bytes, box))
        with _as_errors():
            return TensorMap(dtype_bytes, int(address), swizzle_bytes, *sizes).encode()

    def launch(
        self,
        module: Module,
        name: str,
        grid: Sequence[int],
        block: Sequence[int],
        shared_bytes: int,
        parameters: bytes,
        cooperative: bool = False,
    ) -> Counts:
        """Runs a kernel to its end: all blocks at once if `cooperative`, or else one after another."""
        if name not in module.kernels:
            raise htp.Error("simulate.bad-launch", f"the module has no kernel {name}, only {list(module.kernels)}")
        with _as_errors():
            launch = Launch(self, module.kernels[name], grid, block, shared_bytes, bytes(parameters))
        launch.symbols |= self._variables_of(module)
        launch.symbols["%parameters"] = self.memory.add(np.frombuffer(launch.parameters, np.uint8)).start
        try:
            with np.errstate(all="ignore"):
                numbers = range(math.prod(launch.grid))
                for together in [numbers] if cooperative else ([number] for number in numbers):
                    launch.run([Block(launch, number) for number in together])
        finally:
            self.memory.remove(launch.symbols["%parameters"])
            for region in self.memory.regions:
                region.forget_accesses()
        return launch.totals()

    def _variables_of(self, module: Module) -> dict[str, int]:
        if module not in self._variables:
            self._variables[module] = addresses = {}
            for name, variable in module.variables.items():
                if variable.space in ("global", "const"):
                    data = bytearray(variable.initial.ljust(variable.size, b"\0"))
                    addresses[name] = self.memory.add(np.frombuffer(data, np.uint8)).start
        return self._variables[module]


class Launch:
    """What the blocks of one launch share."""

    def __init__(
        self, device: Device, kernel: Kernel, grid: Sequence[int], block: Sequence[int], dynamic: int, parameters: bytes
    ) -> None:
        self.kernel, self.parameters = kernel, parameters
        self.memory, self.checks, self.multiprocessors = device.memory, device.checks, device.multiprocessors
        self.early = device.copies == "early"
        self.grid, self.block = (*map(int, grid), 1, 1)[:3], (*map(int, block), 1, 1)[:3]
        static = kernel.code.static_shared_bytes
        dynamic_start = aligned(static, kernel.code.dynamic_alignment)
        self.shared_bytes = dynamic_start + dynamic if dynamic else static
        self._check()
        self.symbols = {"%dynamic": SHARED_BASE + dynamic_start}
        self.everyone = Lanes.first_threads(math.prod(self.block))
        self.whole = Lanes.first_threads(self.everyone.width)  # with the last warp filled up
        self.specials = self._special_registers(dynamic)
        self.counts = Counts()
        self.timeline = Timeline()
        self.weights = [0] * len(kernel.segments)  # how many warps have run each segment
        self.patterns: dict[Any, int] = {}  # the bank conflicts of shared accesses that have passed their checks
        self.progress = 0  # grows whenever memory may have changed
        self.idle = 0  # rounds of all blocks since it last grew

    def _check(self) -> None:
        kernel, threads = self.kernel, math.prod(self.block)
        if kernel.cluster != (1, 1, 1):
            raise unsupported("clusters")
        limits = zip(self.grid + self.block, (2**31 - 1, 65535, 65535, 1024, 1024, 64), strict=True)
        problem = ""
        if not all(1 <= extent <= limit for extent, limit in limits):
            problem = f"a grid of {self.grid} blocks of {self.block} threads is outside the device's limits"
        elif threads > (kernel.max_threads or 1024):
            problem = f"a block has {threads} threads, and may have {kernel.max_threads or 1024}"
        elif kernel.required_block not in (None, self.block):
            problem = f"a block is {self.block}, and must be {kernel.required_block}"
        elif not 0 <= self.shared_bytes <= _MOST_SHARED_BYTES:
            problem = f"a block has {self.shared_bytes} bytes of shared memory, and may have {_MOST_SHARED_BYTES}"
        elif kernel.code.local_bytes > _MOST_LOCAL_BYTES:
            problem = f"a thread has {kernel.code.local_bytes} bytes of local memory, and may have {_MOST_LOCAL_BYTES}"
        elif len(self.parameters) < kernel.parameter_bytes:
            problem = f"the parameters are {len(self.parameters)} bytes, and must be {kernel.parameter_bytes}"
        if problem:
            raise Fault("simulate.bad-launch", f"{kernel.name}: {problem}")

    def _special_registers(self, dynamic: int) -> dict[str, Any]:
        threads = np.arange(self.everyone.width)
        own = 1 << (threads & 31)
        values: dict[str, Any] = {"%laneid": threads & 31, "%warpid": threads >> 5, "%nsmid": self.multiprocessors}
        values |= {"%lanemask_eq": own, "%lanemask_lt": own - 1, "%lanemask_le": 2 * own - 1}
        values |= {"%lanemask_ge": -own, "%lanemask_gt": -2 * own, "%dynamic_smem_size": dynamic}
        for axis, blocks, extent in zip("xyz", self.grid, self.block, strict=True):
            values |= {f"%nctaid.{axis}": blocks, f"%ntid.{axis}": extent}
            values[f"%tid.{axis}"] = threads % extent if extent > 1 else 0
            threads = threads // extent
        return {name: np.asarray(value).astype(np.uint32)[()] for name, value in values.items()}

    def run(self, blocks: list[Block]) -> None:
        self.idle = 0
        while blocks:
            progress = self.progress
            for block in blocks:
                block.run()
            blocks = [block for block in blocks if block.strands]
            self.idle = self.idle + 1 if self.progress == progress else 0
            if blocks and (self.idle > _IDLE_ROUNDS or not any(block.spins for block in blocks)):
                waiters = [line for block in blocks for line in block.waiters()]
                raise htp.Error("simulate.deadlock", f"no thread of {self.kernel.name} can go on", notes=waiters[:12])

    def totals(self) -> Counts:
        for segment, warps in zip(self.kernel.segments, self.weights, strict=True):
            if warps:
                self.counts.instructions.update({name: count * warps for name, count in segment.mnemonics.items()})
        return self.counts
