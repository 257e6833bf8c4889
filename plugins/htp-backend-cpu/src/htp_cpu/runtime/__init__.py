"""Builds the native runtime, which every package carries, from the LLVM IR beside this file."""

import functools
from importlib import resources

from htp_cpu.hardware import Cpu

HEADER_NAME = "htp_runtime.h"

_PORTABLE = "common call scratch pool loop threads bell records fibers network tracing python shortcut"
_PASSES = "always-inline,function(sroa,simplifycfg)"


def runtime_header() -> str:
    """The C header that documents the ABI."""
    return _read(HEADER_NAME)


def runtime_object(cpu: Cpu) -> bytes:
    """The runtime for the baseline instruction set of `cpu`'s triple.

    The work is done by other processes, so a thread that calls this runs alongside a kernel's compilation.
    """
    return _compile(cpu.triple, cpu.system, cpu.architecture)


@functools.cache
def _compile(triple: str, system: str, architecture: str) -> bytes:
    from htp_mlir import toolchain

    source = "\n".join(_read(f"{part}.ll") for part in (*_PORTABLE.split(), system, architecture))
    baseline = "x86-64" if architecture == "x86_64" else "generic"
    return toolchain.compile_object(source, triple, baseline, (), passes=_PASSES)


def _read(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text(encoding="utf-8")
