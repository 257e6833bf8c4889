"""Runs the AMD backend's packages. One whose sizes are open is compiled again for those of each call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

import htp
from htp.manifest import read_versioned
from htp_tile.calling.damage import interpreting
from htp_tile.calling.tracing import SimulatedCalls, Sink

ABI, LAUNCH, OPEN = 1, "codegen/launch.json", "codegen/open.py"
_KEPT = 64  # designs of one package that stay loaded. The cache has the others
_TRACES = SimulatedCalls()


class AieBinding(htp.Binding):
    def build(self, package: htp.Package) -> None:
        from htp_aie.host import build

        if "specialises" not in _launch_of(package):
            build(package)

    def load(self, package: htp.Package) -> Callable[..., Any]:
        return _entry(package, False)

    def simulate(self, package: htp.Package) -> Callable[..., Any]:
        return _TRACES.counted(package, _entry(package, True), _counts)

    def trace(self, package: htp.Package, sink: Sink) -> AbstractContextManager[Any]:
        return _TRACES.open(package, sink)


@contextmanager
def _counts() -> Iterator[dict[str, Any]]:
    from htp_aie.host.options import counting

    details: dict[str, Any] = {}
    with counting() as launches:
        yield details
    details["counts"] = {"launches": len(launches)} | {
        name.replace("_", " "): sum(getattr(each, name) for each in launches)
        for name in ("kernel_calls", "transfers", "bytes_read", "bytes_written")
    }
    if launches:
        details["occupancy"] = sum(each.occupancy for each in launches) / len(launches)


def _launch_of(package: htp.Package) -> dict[str, Any]:
    return read_versioned(package, LAUNCH, ABI, "abi")


def size_places(package: htp.Package) -> tuple[dict[str, int], dict[int, int]]:
    """Where each open size is among a call's dims and arguments, and the size that each fixed place must hold."""
    from htp_tile.calling import signature_of

    described, signature = _launch_of(package), signature_of(package)
    with interpreting(package.path / LAUNCH):
        places, fixed = dict(described.get("specialises", {}).items()), dict(described.get("fixed", ()))
        values = [*(True for _ in signature.dims), *(not each.is_tensor for each in signature.parameters)]
        if not all(at >= 0 and values[at] for at in (*places.values(), *fixed)):
            raise ValueError("a size's place is not that of a dim or a number")
    return places, fixed


def _entry(package: htp.Package, simulate: bool) -> Callable[..., Any]:
    from htp_aie.host.calls import launcher
    from htp_tile.calling import array_entry, signature_of

    (places, required), signature = size_places(package), signature_of(package)

    @lru_cache(_KEPT)
    def design_for(*sizes: int) -> Any:
        if not places:
            return launcher(package, simulate)
        from htp_aie.specialising import Specialised

        fixed = dict(zip(places, sizes, strict=True))
        reason = f"first call with {', '.join(f'{name}={size}' for name, size in fixed.items())}"
        program = Specialised(package.name, package.read(OPEN).decode(), fixed)
        return launcher(htp.compile(program, package.target.name, reason=reason), simulate)

    def launch(dims: Sequence[int], arguments: Sequence[Any], results: Sequence[Any]) -> None:
        given = (*dims, *arguments)
        if any(given[at] != size for at, size in required.items()):
            message, hint = (
                "this design was compiled for the sizes of another call",
                "call the package that it came from",
            )
            raise htp.Error("call.dim-mismatch", message, where=signature.where, hint=hint)
        design_for(*(int(given[at]) for at in places.values()))(dims, arguments, results)

    if not places:
        design_for()
    return array_entry(signature, launch)
