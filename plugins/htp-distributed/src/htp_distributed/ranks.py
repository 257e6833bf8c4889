"""Runs a package's `codegen/mesh.py` as one rank of a job."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import htp
from htp_distributed import placing
from htp_distributed.engines.base import Fabric
from htp_distributed.exchanges import Exchanges
from htp_distributed.jobs import Job
from htp_distributed.overlap import InFlight
from htp_distributed.routes import Box
from htp_layout.distribution.exchanges import WAITING
from htp_layout.distribution.program import MeshProgram
from htp_tile.calling import signature_of
from htp_tile.calling.arrays import Array
from htp_tile.normal.statements import Op
from htp_tile.normal.types import TileType
from htp_tile.normal.values import leaves
from htp_tile.sources import restored

Ints = tuple[int, ...]


class Rank:
    def __init__(self, program: MeshProgram, job: Job, fabric: Fabric, simulate: bool) -> None:
        self._program, self._job, self._fabric, self._memory = program, job, fabric, fabric.memory
        self._teams: dict[tuple[str, ...], Exchanges] = {}
        self._in_flight = InFlight(job)
        kernels = {name: self._kernel(part, simulate) for name, part in program.parts.items()}
        self._function = program.function(kernels, self._reference)

    def run(self, scalars: Sequence[Any], lengths: Sequence[int], shards: Sequence[Array]) -> None:
        """Inside a call of the job."""
        program, job = self._program, self._job
        for over in (op.attrs["over"] for op in program.collectives):
            if over not in self._teams:
                self._teams[over] = Exchanges(job, self._fabric, program.mesh, over)
        for at, over in program.merged:  # what a caller left unwritten may differ between ranks
            self._teams[over].merge(f"the start of `{program.name}`", shards[at], None)
        cuts = zip(lengths, program.cuts, strict=True)
        pieces = (number for length, over in cuts for number in placing.piece(program.mesh, over, length, job.rank))
        self._function(*placing.coordinates(program.mesh, job.rank).values(), *scalars, *pieces, *shards)
        self._in_flight.finish()

    def _kernel(self, part: htp.Package, simulate: bool) -> Callable[..., Any]:
        launch = self._memory.kernel(part, self._program.launcher(part, simulate))
        written = [at for at, each in enumerate(signature_of(part).parameters) if each.written]

        def kernel(*args: Any) -> Any:
            self._in_flight.release(args, [args[at] for at in written])
            self._in_flight.start()
            return launch(*args)

        return kernel

    def _reference(self, op: Op, usual: Callable[..., Any]) -> Callable[..., Any]:
        if op.name in WAITING:
            special: dict[str, Callable[..., Any]] = {"mesh.shift": self._shift, "mesh.merge": self._merge}
            return partial(special.get(op.name, self._exchange), op)
        reference, effects = self._memory.reference(op, usual, self._program.is_zeroed(op)), op.intrinsic.effects
        if op.name in ("op.call", "op.set") or effects.aliases or not (effects.reads or effects.writes):
            return reference

        def in_turn(*args: Any, **attrs: Any) -> Any:
            self._in_flight.release(list(leaves(args)), [args[at] for at in effects.writes])
            return reference(*args, **attrs)

        return in_turn

    def _exchange(self, op: Op, x: Any, at: Ints, to: Ints, shape: Ints, *, over: Any, combine: str = "") -> Any:
        x, out = np.asanyarray(x), self._result(op, shape)
        same = {"shape": x.shape} if op.name == "mesh.all_reduce" else {}
        block, wish = Box(at, x.shape), Box(to, shape)
        self._ask(op, x, out, partial(self._teams[over].exchange, _named(op), x, block, out, wish, combine, **same))
        return out

    def _shift(self, op: Op, x: Any, shape: Ints, by: int, *, over: Any) -> Any:
        x, out = np.asanyarray(x), self._result(op, shape)
        self._ask(op, x, out, partial(self._teams[over].shift, _named(op), x, out, int(by)))
        return out

    def _merge(self, op: Op, x: Array, before: Any, *, over: Any) -> None:
        self._in_flight.finish()
        self._teams[over].merge(_named(op), x, np.asanyarray(before))

    def _result(self, op: Op, shape: Ints) -> Array:
        is_number = isinstance(op.result.type, TileType) and not shape
        return (np.empty if is_number else self._memory.empty)(shape, op.result.dtype.dtype)

    def _ask(self, op: Op, x: Array, out: Array, work: Callable[[], None]) -> None:
        def placed() -> None:
            try:
                work()
            except htp.Error as error:
                error.where = error.where or restored(op.where)
                raise

        self._in_flight.add(self._memory.later(placed), x, out)
        if not out.shape:  # the program itself may read a number
            self._in_flight.finish()


def _named(op: Op) -> str:
    place = f" ({op.where.file}:{op.where.line})" if op.where else ""
    return f"`{op.name.removeprefix('mesh.')}` over {', '.join(op.attrs['over'])}{place}"
