"""A mesh's package, opened: one rank's program, the kernels that it launches, and where its tensors lie."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

import htp
from htp.manifest import sha256
from htp_layout.distribution.exchanges import WAITING
from htp_layout.distribution.placements import Mesh
from htp_tile import symbolic
from htp_tile.calling import overlap, signature_of
from htp_tile.calling.damage import interpreting
from htp_tile.normal.analyses import Memory
from htp_tile.normal.statements import Op, walk_ops
from htp_tile.normal.unit import parse
from htp_tile.normal.values import Value
from htp_tile.reference.executor import Executor
from htp_tile.reference.translation import Replace
from htp_tile.signature import Signature

PROGRAM = "codegen/mesh.py"


class MeshProgram:
    def __init__(self, package: htp.Package) -> None:
        self.package, self.name, self.signature = package, package.name, signature_of(package)
        self.parts = {name: package.part(name) for name in package.manifest["entrypoints"][0]["mesh"]["kernels"]}
        self.identity = f"{package.name} for {package.target.backend}, {sha256(package.read(PROGRAM))[:12]}"
        """The same on machines whose processors differ."""
        with interpreting(package.path / PROGRAM):
            self._read(package.read(PROGRAM).decode())

    def _read(self, text: str) -> None:
        unit = parse(text)
        unit.verify()
        self.functions = unit.functions
        self._entry = self.functions[-1]
        if not isinstance(run := self._entry.body[-1], Op) or run.name != "mesh.run":
            raise ValueError("it does not end with `mesh.run`")
        self.run, self.arity = run, len(self._entry.parameters)
        self.mesh, self.cuts, self.places = Mesh(**dict(run.attrs["mesh"])), run.attrs["cuts"], run.attrs["places"]
        self.on_rank = {each.name: each for each in self.functions}[run.args[0].name]
        self.collectives = [op for op in walk_ops(self.on_rank.body) if op.name in WAITING]
        memory, merges = Memory(self.on_rank), [op for op in self.collectives if op.name == "mesh.merge"]
        merged = dict.fromkeys((root, op.attrs["over"]) for op in merges for root in sorted(memory.roots(op.args[0])))
        tensors = [each.name for each in self.on_rank.parameters[len(self.on_rank.parameters) - len(self.places) :]]
        self._merged_buffers = {root for root, _ in merged}.difference(tensors)
        self.merged = [(tensors.index(root), over) for root, over in merged if root in tensors]
        """The tensors that ranks merge their writes to, and along which axes. Their copies must begin the same."""

    def operands(self, arguments: Sequence[Any], results: Sequence[Any]) -> Any:
        """The scalars, lengths and tensors of `mesh.run`, from the dims and the arguments, and the results to fill."""
        values = dict(zip((each.name for each in self._entry.parameters), arguments, strict=True))
        values |= zip(map(str, self._entry.results), results, strict=True)
        return _evaluated(self.run.args[1:], values)

    def is_zeroed(self, op: Op) -> bool:
        """Whether it makes a buffer that ranks merge their writes to, which must begin the same on all."""
        return op.name == "mesh.buffer" and op.result.name in self._merged_buffers

    def function(self, kernels: Mapping[str, Callable[..., Any]], replace: Replace | None = None) -> Callable[..., Any]:
        def reference(op: Op, usual: Callable[..., Any]) -> Callable[..., Any]:
            usual = partial(_zeroed, usual) if self.is_zeroed(op) else usual
            return replace(op, usual) if replace else usual

        executor = Executor(self.functions, replace=reference, frees=True)
        for name, kernel in kernels.items():
            executor.substitute(name, kernel)
        return partial(executor.run, self.on_rank.name)

    @staticmethod
    def launcher(part: htp.Package, simulate: bool) -> Callable[..., Any]:
        """A kernel, as the rank's program calls it with the host's arrays."""
        return partial(_launch, part.function(simulate), signature_of(part))


def _zeroed(buffer: Callable[..., Any], *args: Any, **attrs: Any) -> Any:
    made = buffer(*args, **attrs)
    made[...] = 0
    return made


def _evaluated(argument: Any, values: dict[str, Any]) -> Any:
    if isinstance(argument, tuple):
        return tuple(_evaluated(each, values) for each in argument)
    if isinstance(argument, Value):
        value = values[argument.name]
        return value if isinstance(value, np.ndarray) else argument.dtype.dtype.type(value)
    return symbolic.substitute(argument, values)


def require_apart(signature: Signature, args: Sequence[Any]) -> None:
    """What a kernel writes must not be another of its arguments. It touches no element."""
    pairs = zip(signature.parameters, args, strict=True)
    tensors = [(each, np.asarray(value)) for each, value in pairs if each.is_tensor]
    for (first, a), (second, b) in combinations(tensors, 2):
        if (first.written or second.written) and np.may_share_memory(a, b) and overlap.share(a, b):
            message = (
                f"between two collectives, `{first.name}` and `{second.name}` are the same memory, and one is written"
            )
            hint = "refer to the tensor by one name there"
            raise htp.Error("layout.mesh.unsupported", message, where=signature.where, hint=hint)


def _launch(kernel: Callable[..., Any], signature: Signature, *args: Any) -> tuple[Any, ...]:
    require_apart(signature, args)
    pairs = zip(signature.parameters, args, strict=True)
    results = kernel(*(np.asarray(value) if each.is_tensor else each.scalar_type(value) for each, value in pairs))
    return tuple(result[()] for result in results or ())
