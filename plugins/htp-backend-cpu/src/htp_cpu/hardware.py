"""The CPU's hardware model: what the passes tune for, and what a package needs of the machine that runs it."""

import dataclasses
import functools
import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import htp

KIB = 1024
MIB = 1024 * KIB

_X86_LINUX = "x86_64-unknown-linux-gnu"
_ARM_LINUX = "aarch64-unknown-linux-gnu"
_ARM_MACOS = "arm64-apple-macosx11.0.0"

# Each level lists all that LLVM takes its name to imply, so that `require_runnable` checks everything that code uses.
_V1 = frozenset({"sse", "sse2"})
_V2 = _V1 | {"cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
_X86_LEVELS = {"x86-64-v4": _V4, "x86-64-v3": _V3, "x86-64-v2": _V2, "x86-64": _V1}

# Turning a feature on in LLVM turns these on too. A hypervisor may hide one of them, and then the feature must go.
# Prerequisites come before what needs them.
_PREREQUISITES = {
    "ssse3": {"sse3"},
    "sse4.1": {"ssse3"},
    "sse4.2": {"sse4.1"},
    "avx": {"sse4.2"},
    "avx2": {"avx"},
    "f16c": {"avx"},
    "fma": {"avx"},
    "avxvnni": {"avx2"},
    **dict.fromkeys(sorted(_V4 - _V3), _V4),
    "avx512vnni": {"avx512f"},
    "avx512bf16": {"avx512bw"},
    "dotprod": {"neon"},
    "fullfp16": {"neon"},
}

# LLVM's name for each flag of /proc/cpuinfo. Linux clears the flags whose registers it does not save.
_LINUX_X86_FLAGS = {name: name for name in _V4} | {
    "pni": "sse3",
    "sse4_1": "sse4.1",
    "sse4_2": "sse4.2",
    "lahf_lm": "sahf",
    "abm": "lzcnt",
    "bmi1": "bmi",
    "avx_vnni": "avxvnni",
    "avx512_vnni": "avx512vnni",
    "avx512_bf16": "avx512bf16",
}
_LINUX_ARM_FLAGS = {"asimd": "neon", "asimddp": "dotprod", "asimdhp": "fullfp16"}
_APPLE_FEATURES = frozenset({"neon", "dotprod", "fullfp16"})  # every Apple Silicon Mac has them


@dataclass(frozen=True)
class Cpu:
    """One CPU. Sizes are in bytes: `l1` and `l2` as one core sees them, `l3` the cache that cores share."""

    name: str
    triple: str
    llvm_cpu: str  # a generic level, which implies nothing outside `features`
    tune: str  # the LLVM processor to schedule for; it enables no instructions
    features: tuple[str, ...]  # LLVM's names, sorted
    vector_bytes: int
    vector_registers: int
    l1: int
    l2: int
    l3: int
    cores: int  # the machine's logical CPUs, whatever the affinity mask

    @property
    def architecture(self) -> str:
        """`x86_64` or `aarch64`."""
        first = self.triple.partition("-")[0]
        return "aarch64" if first == "arm64" else first

    @property
    def system(self) -> str:
        """`linux` or `darwin`."""
        return "darwin" if "-apple-" in self.triple else "linux"

    @property
    def masked_bytes(self) -> int:
        """The size of the smallest elements that one instruction moves under a mask, or 0."""
        return 1 if "avx512bw" in self.features else 4 if "avx2" in self.features else 0

    def to_json(self) -> dict[str, Any]:
        return {**dataclasses.asdict(self), "features": list(self.features)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Cpu":
        values = {field.name: data.get(field.name) for field in dataclasses.fields(cls)}
        for field in dataclasses.fields(cls):
            value = values[field.name]
            if field.name == "features":
                valid = isinstance(value, list | tuple) and all(isinstance(feature, str) for feature in value)
            else:
                valid = type(value) is field.type
            if not valid:
                message = f"the CPU model's `{field.name}` is missing or has the wrong type"
                raise htp.Error("cpu.bad-model", message, hint="compile the package again")
        checked: dict[str, Any] = {**values, "features": tuple(data["features"])}
        return cls(**checked)


def _model(name: str, triple: str, tune: str, features: Iterable[str], l1: int, l2: int, l3: int, cores: int) -> Cpu:
    usable = set(features)
    for feature, prerequisites in _PREREQUISITES.items():
        if not prerequisites <= usable:
            usable.discard(feature)
    if triple == _X86_LINUX:
        usable |= _V1
        level = next(level for level, implied in _X86_LEVELS.items() if implied <= usable)
        width, registers = (64, 32) if "avx512f" in usable else (32, 16) if "avx2" in usable else (16, 16)
    else:
        level, width, registers = "generic", 16, 32
    return Cpu(name, triple, level, tune, tuple(sorted(usable)), width, registers, l1, l2, l3, cores)


# Caches are on the small side for each class of machine: a tile that is too small costs less than one too large.
_NAMED = {
    cpu.name: cpu
    for cpu in (
        _model("x86-64-v2", _X86_LINUX, "generic", _V2, 32 * KIB, 256 * KIB, 8 * MIB, 4),
        _model("x86-64-v3", _X86_LINUX, "generic", _V3, 32 * KIB, 512 * KIB, 16 * MIB, 8),
        _model("x86-64-v4", _X86_LINUX, "generic", _V4, 32 * KIB, 1 * MIB, 32 * MIB, 16),
        _model("aarch64", _ARM_LINUX, "generic", {"neon"}, 64 * KIB, 512 * KIB, 8 * MIB, 8),
        _model("apple-m1", _ARM_MACOS, "apple-m1", _APPLE_FEATURES, 128 * KIB, 3 * MIB, 12 * MIB, 8),
    )
}
VARIANTS = tuple(_NAMED)
HOST_AVX2 = "host-avx2"


def named(variant: str) -> Cpu:
    """The model that `cpu:VARIANT` names. But for `HOST_AVX2`, it is the same on every host."""
    if variant == HOST_AVX2:
        return _held_to_avx2(host())
    if variant not in _NAMED:
        known = ", ".join(f"cpu:{name}" for name in VARIANTS)
        hint = f"the known ones are {known}; plain `cpu` is this machine, and `cpu:{HOST_AVX2}` its AVX2 part"
        raise htp.Error("cpu.unknown-variant", f"unknown CPU variant `{variant}`", hint=hint)
    return _NAMED[variant]


def _held_to_avx2(cpu: Cpu) -> Cpu:
    if not set(cpu.features) >= _V3:
        message = f"`cpu:{HOST_AVX2}` is this machine's AVX2 part, and it has none"
        raise htp.Error("cpu.missing-features", message, hint="use `cpu`, or `cpu:x86-64-v3` for another machine")
    return _model(HOST_AVX2, cpu.triple, cpu.tune.replace("znver4", "znver3"), _V3, cpu.l1, cpu.l2, cpu.l3, cpu.cores)


@functools.cache
def host() -> Cpu:
    """The machine that this process runs on."""
    machine = os.uname().machine if hasattr(os, "uname") else "unknown"
    cores = os.cpu_count() or 1
    if sys.platform == "linux" and machine in ("x86_64", "aarch64") and sys.maxsize > 2**32:
        return from_linux(machine, _first_processor(), _linux_caches(), cores)
    if sys.platform == "darwin" and machine == "arm64":
        return _apple_host(cores)
    message = f"the CPU backend does not run on {sys.platform} {machine}"
    hint = "it needs 64-bit Linux on x86-64 or AArch64, or macOS on Apple Silicon; the `numpy` target runs anywhere"
    raise htp.Error("cpu.unsupported-host", message, hint=hint)


def require_runnable(cpu: Cpu) -> None:
    """Refuses code built for `cpu` if this machine could not execute it."""
    here = host()
    hint = "compile it again on this machine with `--target cpu`"
    if (cpu.architecture, cpu.system) != (here.architecture, here.system):
        message = f"this package was built for {cpu.triple}, but this machine is {here.triple}"
        raise htp.Error("cpu.wrong-architecture", message, hint=hint)
    if missing := [feature for feature in cpu.features if feature not in here.features]:
        message = f"this package needs CPU features that this machine lacks: {', '.join(missing)}"
        raise htp.Error("cpu.missing-features", message, hint=hint)


def from_linux(machine: str, cpuinfo: Mapping[str, str], caches: Mapping[int, int], cores: int) -> Cpu:
    """The model of a Linux machine, from one processor's lines of /proc/cpuinfo and its data caches by level."""
    if machine == "x86_64":
        triple, names, flags = _X86_LINUX, _LINUX_X86_FLAGS, cpuinfo.get("flags", "")
    else:
        triple, names, flags = _ARM_LINUX, _LINUX_ARM_FLAGS, cpuinfo.get("Features", "asimd")
    features = {names[flag] for flag in flags.split() if flag in names}
    l2 = caches.get(2, 512 * KIB)
    l3 = caches.get(3, l2 if 2 in caches else 8 * MIB)
    return _model("host", triple, _tuning(cpuinfo, features), features, caches.get(1, 32 * KIB), l2, l3, cores)


def _tuning(cpuinfo: Mapping[str, str], features: set[str]) -> str:
    """AMD's cores have scheduling models of their own; LLVM's generic one describes a recent Intel core."""
    family = cpuinfo.get("cpu family", "")
    if cpuinfo.get("vendor_id") != "AuthenticAMD" or not family.isdigit() or int(family) < 0x17:
        return "generic"
    if int(family) < 0x19:
        return "znver2"
    return "znver4" if "avx512f" in features else "znver3"


def _first_processor() -> dict[str, str]:
    """Reads no further than the first blank line, since the whole file is slow to produce on a large machine."""
    fields = {}
    try:
        with open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
            for line in lines:
                if not line.strip():
                    break
                key, _, value = line.partition(":")
                fields[key.strip()] = value.strip()
    except OSError:
        pass  # without /proc, the architecture's baseline is still right
    return fields


def _linux_caches() -> dict[int, int]:
    def read(index: int, name: str) -> str:
        with open(f"/sys/devices/system/cpu/cpu0/cache/index{index}/{name}", "rb", buffering=0) as file:
            return file.read(64).decode().strip()

    caches = {}
    for index in range(8):
        try:
            if read(index, "type") != "Instruction" and (size := int(read(index, "size").removesuffix("K"))):
                caches[int(read(index, "level"))] = size * KIB
        except (OSError, ValueError):
            break  # the end of the list, or a virtual machine that does not say
    return caches


def _apple_host(cores: int) -> Cpu:
    import ctypes

    libc = ctypes.CDLL(None)

    def sysctl(name: str, default: int) -> int:
        value, size = ctypes.c_int64(0), ctypes.c_size_t(8)
        failed = libc.sysctlbyname(name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0))
        return default if failed or value.value <= 0 else value.value

    # Level 0 is the performance cores. A cluster of them shares its L2, which is also the last level that they own.
    l1 = sysctl("hw.perflevel0.l1dcachesize", 128 * KIB)
    cluster = sysctl("hw.perflevel0.l2cachesize", 12 * MIB)
    l2 = cluster // sysctl("hw.perflevel0.cpusperl2", 4)
    return _model("host", _ARM_MACOS, "apple-m1", _APPLE_FEATURES, l1, l2, cluster, cores)
