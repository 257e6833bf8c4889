"""Runs generated CPU code with every tensor and scratch block flush against a page that nothing may touch.

    with guard_pages():                          # in a test
        htp.compile(kernel, "cpu")(a, b)
    pytest -p guard_pages tests/test_gallery.py  # or around tests that know nothing of it

It holds for the packages that are first called inside the block. Each launch runs twice, on copies with the caller's
strides: once starting where a guard ends, and once ending where one starts. Results and packed storage are tensors
too. Inputs are read-only, scratch memory starts as NaNs, and the gaps in a strided output must not change. A stray
access is a SIGSEGV, which ends the process.

A kernel's prints come twice, and scratch memory is never refused. A pipeline's scratch memory is not guarded, nor are
its tensors if it has host processes.
"""

import ctypes
import mmap
import struct
import threading
import weakref
from contextlib import ExitStack, contextmanager, suppress
from unittest.mock import patch

import numpy as np

import htp
from htp_cpu import binding, loader, networks, tracing
from htp_tile.calling import entry
from htp_tile.calling.general import evaluate
from htp_tile.calling.memory import ALIGNMENT, address_of, array_at, reach

_LIBC, _PAGE, _PROT_NONE = ctypes.CDLL(None), mmap.PAGESIZE, 0
_GUARD = 256 * _PAGE  # wide, so that a stray row lands in it too
_FILLER = 0xFF


class _Block:
    """`bytes` lies against the guard before or after it, or as near as leaves its address `phase` modulo `align`."""

    def __init__(self, size, at_end, align=1, phase=0):
        inner = -(-(size + align) // _PAGE) * _PAGE
        memory = np.frombuffer(mmap.mmap(-1, inner + 2 * _GUARD, mmap.MAP_PRIVATE), np.uint8)
        self.pages = memory[_GUARD:-_GUARD]
        _protect(memory[:_GUARD], _PROT_NONE)
        _protect(memory[-_GUARD:], _PROT_NONE)
        self.pages[:] = _FILLER
        start = inner - size - (inner - size - phase) % align if at_end else phase
        self.address, self.bytes = address_of(self.pages) + start, self.pages[start : start + size]


def _protect(pages, access):
    assert _LIBC.mprotect(ctypes.c_void_p(address_of(pages)), ctypes.c_size_t(pages.size), access) == 0


class _Tensor:
    """A guarded copy of what the words of a launch describe."""

    def __init__(self, declared, shape, words, is_written, at_end):
        (address, *strides), dtype = words, np.dtype(f"u{declared.dtype.itemsize}")
        low, high = reach(shape, [each * dtype.itemsize for each in strides], dtype.itemsize)
        align = ALIGNMENT if declared.layout else 1  # a layout may promise an alignment
        self._block = _Block(high - low, at_end, align, (address + low) % align)
        self.address, self.is_written = self._block.address - low, is_written
        self._original, self._copy = (array_at(at, shape, strides, dtype) for at in (address, self.address))
        self._copy[...] = self._original
        if not is_written:
            _protect(self._block.pages, mmap.PROT_READ)

    def finish(self, keep):
        if keep:
            self._original[...] = self._copy
        self._copy[...] = np.iinfo(self._copy.dtype).max
        assert (self._block.pages == _FILLER).all(), "the kernel wrote beside the elements of a tensor"


class _Launches:
    """They take turns, so that all scratch memory is the current one's."""

    def __init__(self):
        self._turn, self._scratch, self._at_end = threading.RLock(), {}, True
        word = ctypes.c_int64
        self.scratch = ctypes.CFUNCTYPE(word, word, word, word)(self._scratch_block)

    def _scratch_block(self, worker, slot, size):
        block = self._scratch.get((worker, slot))
        if block is None or block.bytes.size < size:
            block = self._scratch[worker, slot] = _Block(size, self._at_end, ALIGNMENT)
        return block.address

    def run(self, signature, launch, packed):
        with self._turn:
            with suppress(htp.Error):  # the second run raises it again
                self._run(signature, launch, packed, at_end=False)
            self._run(signature, launch, packed, at_end=True)

    def _run(self, signature, launch, packed, at_end):
        words = list(struct.unpack(f"{len(packed) // 8}q", packed))
        known, at, places = dict(zip(signature.dims, words, strict=False)), len(signature.dims), []
        for each in (*signature.parameters, *signature.results):
            if each.shape is None:
                known[each.name] = words[at]
            else:
                places.append((each, at))
            at += 1 + len(each.shape or ())
        tensors = []
        for each, at in places:
            shape, own = [_length(size, known) for size in each.shape], words[at : at + 1 + len(each.shape)]
            tensors.append(_Tensor(each, shape, own, getattr(each, "written", True), at_end))
            words[at] = tensors[-1].address
        self._at_end = at_end
        try:
            launch(struct.pack(f"{len(words)}q", *words))
        finally:
            self._scratch.clear()
            for tensor in tensors:
                if tensor.is_written:
                    tensor.finish(keep=at_end)


def _length(size, known):
    try:
        return evaluate(size, known)
    except ZeroDivisionError:  # as a call has it
        return 0


_launches = _Launches()


@contextmanager
def guard_pages():
    def native_entry(signature, launch):
        if packings := entry.Packings(signature):
            return packings.entry(native_entry(packings.stored(), launch))
        return entry.native_entry(signature, lambda words: _launches.run(signature, launch, words))

    def load(data, imports=None, load=loader.load):
        if imports is None or b"htp_v1_processes" in data:  # Python can't be called on a fiber's stack
            return load(data, imports)
        own = {"htp_v1_scratch": ctypes.cast(_launches.scratch, ctypes.c_void_p).value}
        return load(data, loader.Library(lambda name: own.get(name) or imports.find(name), imports.holds, imports))

    with (
        patch.object(binding, "native_entry", native_entry),
        patch.object(binding, "with_shortcut", lambda general, *_: general),
        patch.object(networks, "native_entry", native_entry),
        patch.object(loader, "load", load),
        patch.object(tracing, "_codes", weakref.WeakValueDictionary()),
    ):
        yield


def pytest_configure(config):
    stack = ExitStack()
    stack.enter_context(guard_pages())
    config.add_cleanup(stack.close)
