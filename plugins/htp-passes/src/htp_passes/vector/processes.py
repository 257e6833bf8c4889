"""The `sync.*` intrinsics stay as they are, on pointers. Tiles that lie in guarded memory are copied first."""

from __future__ import annotations

from typing import Any

from htp_passes.vector import LOWERING
from htp_passes.vector.lowering import Lowering
from htp_passes.vector.views import View
from htp_tile.contracts import Handlers
from htp_tile.dtypes import DType
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Value
from htp_tile.strides import row_major

HANDLERS = Handlers(LOWERING)


@HANDLERS.add("sync.load", "sync.store", "sync.wait")
def _signal(lowering: Lowering, op: Op, state: Value, guarded: Any, *args: Any, **attrs: Any) -> None:
    lowering.protect(lowering.memory.writes(op))
    lowering.become(op, op.name, lowering.views[state.name].pointer, (), *args, **attrs)


@HANDLERS.add("sync.network")
def _network(lowering: Lowering, op: Op, state: Value, **attrs: Any) -> None:
    lowering.become(op, op.name, lowering.views[state.name].pointer, **attrs)


@HANDLERS.add("sync.pause")
def _pause(lowering: Lowering, op: Op) -> None:
    lowering.keep(op)


@HANDLERS.add("sync.lend")
def _lend(lowering: Lowering, op: Op, shape: Shape, *, dtype: DType) -> View:
    pointer = lowering.builder.op(op.name, shape, dtype=dtype, flat=True, named=op.result.name)
    return View(pointer, shape, row_major(shape), frozenset([op.result.name]))


@HANDLERS.add("sync.host")
def _host(lowering: Lowering, op: Op, tensors: tuple[Value, ...], **attrs: Any) -> None:
    lowering.protect(lowering.memory.writes(op))
    views = [lowering.views[each.name] for each in tensors]
    arrays = [(lowering.builder.op("vec.advance", v.pointer, v.offset), v.shape, v.strides) for v in views]
    lowering.builder.do(op.name, arrays, **attrs)
