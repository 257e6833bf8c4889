"""Runs the CPU backend's packages."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import htp
from htp.manifest import read_versioned
from htp_cpu import hardware, native
from htp_cpu.reports import arrays_in, fail
from htp_cpu.shortcut import with_shortcut
from htp_cpu.tracing import Code, shared_code, tracing
from htp_tile.calling import native_entry, signature_of
from htp_tile.calling.damage import interpreting
from htp_tile.calling.sites import print_at
from htp_tile.calling.tracing import Sink

ABI = 1
LAUNCH, RUNTIME = "codegen/launch.json", "codegen/runtime.o"


class CpuBinding(htp.Binding):
    def load(self, package: htp.Package) -> Callable[..., Any]:
        signature, code = signature_of(package), _code_of(package)
        entry, sites, new_status = code.entry(), code.launch["sites"], native.Status
        if any("network" in site for site in sites):
            from htp_cpu.networks import network_entry

            return network_entry(package, signature, code)

        def launch(words: bytes) -> None:
            status = new_status()
            if outcome := entry(words, status):
                fail(outcome, status, sites, signature.where)

        def launch_printing(words: bytes) -> None:
            status = new_status()
            with native.receiving(
                status, lambda site, items: print_at(sites[site], arrays_in(sites[site]["print"], items))
            ):
                outcome = entry(words, status)
            if outcome:
                fail(outcome, status, sites, signature.where)

        if any("print" in site for site in sites):
            return native_entry(signature, launch_printing)
        failing = partial(fail, sites=sites, kernel=signature.where)
        return with_shortcut(native_entry(signature, launch), signature, entry, failing, package.read(RUNTIME))

    def trace(self, package: htp.Package, sink: Sink) -> AbstractContextManager[Any]:
        return tracing(_code_of(package), sink)

    def machine(self) -> dict[str, Any]:
        return {"threads": native.threads()}


def _code_of(package: htp.Package) -> Code:
    def load() -> Code:
        cpu, symbol, launch = read_launch(package)
        hardware.require_runnable(cpu)
        kernel = native.load(package.read("codegen/kernel.o"), package.read(RUNTIME), symbol)
        return Code(package.name, kernel.library, launch)

    return shared_code(package.digest, load)


def read_launch(package: htp.Package) -> tuple[hardware.Cpu, str, dict[str, Any]]:
    """The processor, the kernel's symbol, and all of launch.json."""
    with interpreting(package.path / LAUNCH):
        launch = read_versioned(package, LAUNCH, ABI, "abi")
        return hardware.Cpu.from_json(launch["cpu"]), str(launch["symbol"]), launch | {"sites": list(launch["sites"])}
