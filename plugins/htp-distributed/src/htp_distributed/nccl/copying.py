"""Kernels that copy strided elements on a GPU, and convert them on the way. They are PTX, so they need no compiler."""

from __future__ import annotations

import math
import struct
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from htp_cuda.runtime.launches import new_arguments
from htp_distributed.nccl.streams import Streams
from htp_tile.calling.arrays import Array
from htp_tile.calling.memory import address_of

Steps = tuple[str, ...]
"""Instructions that change `%v`. It has 32 bits, or 64 for such elements; narrower ones are sign-extended."""

_THREADS, _BLOCKS_PER_MULTIPROCESSOR = 128, 16
_INFINITIES = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0x7F80_0000, "float64": 0x7FF << 52}
_INFINITIES |= {"float8_e5m2": 0x7C, "float8_e4m3fn": 0x7E}  # the last has none, and this is its greatest number
_FROM_HALF = ("cvt.u16.u32 %h, %v", "cvt.f32.f16 %f, %h")
_WIDENED: dict[str, Steps] = {
    "uint16": ("and.b32 %v, %v, 65535",),
    "bfloat16": ("shl.b32 %v, %v, 16",),
    "float16": (*_FROM_HALF, "mov.b32 %v, %f"),
    "float8_e5m2": ("shl.b32 %v, %v, 8", *_FROM_HALF, "mov.b32 %v, %f"),
    "float8_e4m3fn": (
        *("and.b32 %a, %v, 127", "shl.b32 %v, %v, 7", "and.b32 %v, %v, 0xBF80", *_FROM_HALF),
        *("mul.rn.f32 %f, %f, 0f43800000", "mov.b32 %v, %f"),  # the biases are 8 apart
        *("setp.eq.s32 %p, %a, 127", "selp.b32 %v, 0x7FC00000, %v, %p"),
    ),
}


def _to_f8(fraction: int, bias: int, overflow: int) -> Steps:
    """Rounds to the nearest even. The hardware's own conversion saturates, and older GPUs lack it."""
    dropped, scale = 23 - fraction, (127 + bias - 1 + fraction) << 23
    return (
        *("and.b32 %a, %v, 0x7FFFFFFF", f"shr.u32 %b, %a, {dropped}", "and.b32 %b, %b, 1", "add.s32 %b, %b, %a"),
        *(f"add.s32 %b, %b, {(1 << dropped - 1) - 1}", f"shr.u32 %b, %b, {dropped}"),
        *(f"sub.s32 %b, %b, {127 - bias << fraction}", f"min.s32 %b, %b, {overflow}"),
        *("mov.b32 %f, %a", f"mul.rn.f32 %f, %f, 0f{scale:08X}", "cvt.rni.s32.f32 %c, %f"),  # if it is subnormal
        *(f"setp.lt.s32 %p, %a, {128 - bias << 23}", "selp.b32 %b, %c, %b, %p"),
        *("setp.gt.s32 %p, %a, 0x7F800000", "selp.b32 %b, 127, %b, %p"),
        *("shr.u32 %v, %v, 24", "and.b32 %v, %v, 128", "or.b32 %v, %v, %b"),
    )


_NARROWED: dict[str, Steps] = {
    "bfloat16": ("mov.b32 %f, %v", "cvt.rn.bf16.f32 %h, %f", "cvt.u32.u16 %v, %h"),
    "float16": ("mov.b32 %f, %v", "cvt.rn.f16.f32 %h, %f", "cvt.u32.u16 %v, %h"),
    "float8_e5m2": _to_f8(2, 15, 0x7C),
    "float8_e4m3fn": _to_f8(3, 7, 0x7F),
}


def _bits(itemsize: int) -> int:
    return 64 if itemsize == 8 else 32


def _in_order(dtype: np.dtype[Any]) -> Steps:
    """Between values and signed ints that have their order. It is its own inverse."""
    bits, most = _bits(dtype.itemsize), (1 << 8 * dtype.itemsize - 1) - 1
    if dtype.kind == "u":
        return (f"xor.b{bits} %v, %v, {(1 << bits) - 1 - most:#x}",)
    return f"shr.s{bits} %b, %v, {bits - 1}", f"and.b{bits} %b, %b, {most}", f"xor.b{bits} %v, %v, %b"


def encoding(dtype: np.dtype[Any], combine: str) -> Steps:
    """What `Memory.encode` does."""
    if dtype.kind in "bi" or combine in ("sum", "prod"):
        return _WIDENED.get(dtype.name, ())
    if dtype.kind == "u":
        return _in_order(dtype)
    bits, most = _bits(dtype.itemsize), (1 << 8 * dtype.itemsize - 1) - 1
    winner = most if combine == "max" else (1 << bits) - 1 - most
    is_nan = f"and.b{bits} %a, %v, {most}", f"setp.gt.s{bits} %p, %a, {_INFINITIES[dtype.name]}"
    return (*is_nan, *_in_order(dtype), f"selp.b{bits} %v, {winner:#x}, %v, %p")


def decoding(dtype: np.dtype[Any], combine: str) -> Steps:
    """What `Memory.decode` does."""
    return _NARROWED.get(dtype.name, ()) if dtype.kind in "bi" or combine in ("sum", "prod") else _in_order(dtype)


def toggling(itemsize: int) -> Steps:
    return f"ld.global.u{8 * itemsize} %a, [%to]", f"xor.b{_bits(itemsize)} %v, %v, %a"


def ptx_of(axes: int, to_size: int, source_size: int, steps: Steps) -> str:
    """Without a `source_size` it fills, and `source` is the value. The first axis is the fastest."""
    bits = _bits(to_size)
    names = ["to0", "source0", "count", *(f"{each}{at}" for at in range(axes) for each in ("length", "out", "in"))]

    def lines() -> Iterator[str]:
        yield f".reg .b64 %i, %rest, %next, %at, %step, %to, %source, {', '.join(f'%{each}' for each in names)}"
        yield from (
            f".reg .b{bits} %v, %a, %b, %c",
            ".reg .b32 %x, %y",
            ".reg .b16 %h",
            ".reg .f32 %f",
            ".reg .pred %p",
        )
        yield from (f"ld.param.u64 %{each}, [the_{each}]" for each in names)
        yield from ("mov.u32 %x, %ctaid.x", "mov.u32 %y, %tid.x", f"mad.lo.u32 %x, %x, {_THREADS}, %y")
        yield from ("cvt.u64.u32 %i, %x", "mov.u32 %x, %nctaid.x", f"mul.wide.u32 %step, %x, {_THREADS}")
        yield from ("again:\n  setp.ge.u64 %p, %i, %count", "@%p bra end")
        yield from ("mov.b64 %rest, %i", "mov.b64 %to, %to0", "mov.b64 %source, %source0")
        for at in range(axes):
            if at == axes - 1:
                yield "mov.b64 %at, %rest"
            else:
                yield from (f"div.u64 %next, %rest, %length{at}", f"mul.lo.u64 %at, %next, %length{at}")
                yield from ("sub.u64 %at, %rest, %at", "mov.b64 %rest, %next")
            yield from (f"mad.lo.s64 %to, %at, %out{at}, %to", f"mad.lo.s64 %source, %at, %in{at}, %source")
        if source_size:
            yield f"ld.global.s{8 * source_size} %v, [%source]"
        else:
            yield "mov.b64 %v, %source" if bits == 64 else "cvt.u32.u64 %v, %source"
        yield from steps
        yield from (f"st.global.u{8 * to_size} [%to], %v", "add.u64 %i, %i, %step", "bra again", "end:\n  ret")

    head = f".visible .entry copy({', '.join(f'.param .u64 the_{each}' for each in names)})"
    body = "".join(f"  {line};\n" for line in lines())
    return f".version 8.0\n.target sm_80\n.address_size 64\n\n{head}\n{{\n{body}}}\n"


def _axes(to: Array, strides: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """Each one's length and both strides, from the fastest of `to`, with those joined that follow each other."""
    axes: list[tuple[int, int, int]] = []
    for length, out, step in sorted(zip(to.shape, to.strides, strides, strict=True), key=lambda axis: abs(axis[1])):
        if length == 1:
            continue
        if axes and (out, step) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            axes[-1] = (axes[-1][0] * length, *axes[-1][1:])
        else:
            axes.append((length, out, step))
    return axes


class Copier:
    """Its arrays are on the GPU, have one shape, and are not empty. The work goes on the thread's stream."""

    def __init__(self, streams: Streams) -> None:
        self._streams = streams
        self._kernels: dict[tuple[int, int, int, Steps], Any] = {}
        self._lock = threading.Lock()

    def copy(self, to: Array, source: Array, steps: Steps = ()) -> None:
        axes, size, streams = _axes(to, source.strides), to.itemsize, self._streams
        if not steps and source.itemsize == size and axes in ([], [(to.size, size, size)]):
            streams.call("cuMemcpyDtoDAsync", address_of(to), address_of(source), to.nbytes, streams.current)
        else:
            self._launch(to, address_of(source), source.itemsize, axes, steps)

    def fill(self, to: Array, element: bytes) -> None:
        axes, streams = _axes(to, (0,) * to.ndim), self._streams
        if len(set(element)) == 1 and axes in ([], [(to.size, to.itemsize, 0)]):
            streams.call("cuMemsetD8Async", address_of(to), element[0], to.nbytes, streams.current)
        else:
            self._launch(to, int.from_bytes(element, "little"), 0, axes, ())

    def _launch(self, to: Array, source: int, source_size: int, axes: list[tuple[int, int, int]], steps: Steps) -> None:
        streams, key = self._streams, (len(axes), to.itemsize, source_size, steps)
        with self._lock:
            if key not in self._kernels:
                module = streams.call("cuModuleLoadData", ptx_of(*key).encode() + b"\0")
                self._kernels[key] = streams.call("cuModuleGetFunction", module, b"copy")
        words = [address_of(to), source, to.size, *(each for axis in axes for each in axis)]
        buffer, pointers = new_arguments([8] * len(words))
        struct.pack_into(f"={len(words)}Q", buffer, 0, *(each % 2**64 for each in words))
        blocks = min(math.ceil(to.size / _THREADS), streams.gpu.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR)
        streams.call(
            "cuLaunchKernel", self._kernels[key], blocks, 1, 1, _THREADS, 1, 1, 0, streams.current, pointers, 0
        )
