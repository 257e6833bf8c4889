"""Runs a mesh's package: each rank follows the emitted program, and launches the compiled kernels.

The ranks take turns in this process, unless an extension of the kind `mesh-runner` has others for them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import htp
from htp_layout.distribution.program import MeshProgram
from htp_tile.calling import array_entry
from htp_tile.calling.tracing import Sink, through_parts


class MeshBinding(htp.Binding):
    def load(self, package: htp.Package) -> Callable[..., Any]:
        return _entry(package, simulate=False)

    def simulate(self, package: htp.Package) -> Callable[..., Any]:
        return _entry(package, simulate=True)

    def trace(self, package: htp.Package, sink: Sink) -> AbstractContextManager[Any]:
        parts = map(package.part, package.manifest["entrypoints"][0]["mesh"]["kernels"])
        return through_parts(((part, lambda _: package.name) for part in parts), sink)


def _entry(package: htp.Package, simulate: bool) -> Callable[..., Any]:
    program = MeshProgram(package)
    on_rank = program.function({name: program.launcher(part, simulate) for name, part in program.parts.items()})

    def launch(dims: tuple[int, ...], arguments: tuple[Any, ...], results: tuple[Any, ...]) -> None:
        program.run.intrinsic.reference(on_rank, *program.operands((*dims, *arguments), results), **program.run.attrs)

    call = array_entry(program.signature, launch)
    for runner in package.registry.extensions("mesh-runner"):
        call = package.registry.load("mesh-runner", runner.name)(program, call, simulate)
    return call
