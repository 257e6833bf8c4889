"""Lowers each task's kernel to instructions, and tells the host its blocks, regions, directions and spare memory."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import htp
from htp_passes.base import installed_handlers
from htp_passes.ordering import Order
from htp_passes.simplify import remove_dead_code
from htp_pto.hardware import CORES, KEPT_BYTES, WINDOW
from htp_pto.scheduling import fits
from htp_pto.tasks.packing import packed
from htp_pto.tasks.regions import Span, touched
from htp_pto.vector.guards import Guards, can_fail
from htp_pto.vector.lifetimes import Survey
from htp_pto.vector.lowering import Lowering, turns_of
from htp_pto.vector.memories import Strided
from htp_pto.vector.table import LOWERING
from htp_tile import symbolic
from htp_tile.contracts import Handlers
from htp_tile.normal.analyses import free_names
from htp_tile.normal.builder import Builder
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Function, Loop, Op, walk_ops
from htp_tile.normal.types import INDEX, TensorType
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value, names_in
from htp_tile.strides import row_major

# The size of a window, the room for whole tiles, and whether loads must overlap the work: each in turn, until one fits.
_LADDER = [
    *[(WINDOW >> n, KEPT_BYTES, True) for n in range(4)],
    *[(WINDOW >> 2, KEPT_BYTES >> 1, True), (WINDOW >> 3, KEPT_BYTES >> 2, False), (WINDOW >> 5, 0, False)],
]
_LONGEST = 2**31 - 1  # of an axis


class LowerKernels(htp.Pass):
    requires = ("tile.normal-form", "tile.sizes-chosen")

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        host = _Host(unit, installed_handlers(context, LOWERING))
        entry = remove_dead_code(host.run())
        unit.functions = [*host.lowered, entry]


class _Host(Rewriter):
    def __init__(self, unit: TileUnit, handlers: Sequence[Handlers]) -> None:
        super().__init__(unit.entry, unit.names)
        self._handlers, self._order, self._sites = handlers, Order(unit.entry), count(1)
        self._kernels = {each.name: Survey(each, unit.names) for each in unit.functions[:-1]}
        self._writes = {name: _written(each.order) for name, each in self._kernels.items()}
        self._writers = Counter(tensor for each in self._writes.values() for tensor in each)
        self._dims = {name for each in unit.entry.parameters for n in each.shape for name in _bare(n)}
        self.lowered: list[Function] = []

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if op.name != "task.submit":
            super().op(op, args)
            return
        host, core, survey = self.builder, op.attrs["core"], self._kernels[args[0].name]
        given = dict(zip((each.name for each in survey.kernel.parameters), args[1], strict=True))
        tensors = [each for each in survey.kernel.parameters if isinstance(each.type, TensorType)]
        regions = {each: self._region(op, survey, each) for each in tensors}
        grid = next((each for each in survey.kernel.body if isinstance(each, Loop) and each.parallel), None)
        turns = 1 if grid is None else turns_of(grid)
        blocks = symbolic.minimum(turns, CORES[core]) if set(names_in(turns)) <= given.keys() else CORES[core]
        kernel, lowering = self._fitted(survey, regions)
        for demand in lowering.demands:
            host.append(demand)
        arguments, directions = [], []
        wholes = tuple(given[each.name].shape for each in kernel.parameters if each.name in {x.name for x in tensors})
        spare = iter(lowering.spills.items())
        for each in kernel.parameters:
            if each.name not in given:
                dtype, (_, size) = next(spare)
                arguments.append(host.op("empty", (host.facts.maximum(blocks, 0), size), dtype=dtype, named="spare"))
                directions.append("out")
            elif isinstance(each.type, TensorType):
                root, region = given[each.name], regions[given[each.name]]
                arguments.append(host.op("slice", root, _items(region), named=f"{root}_part") if region else root)
                directions.append(self._direction(op, survey, root))
            else:
                arguments.append(given[each.name])
        kernel, arguments = packed(kernel, arguments, [x for x in kernel.parameters if self._is_short(x)], host.names)
        self.lowered.append(kernel)
        watches = {"watches": True} if any(each.name == "isa.status" for each in walk_ops(kernel.body)) else {}
        self.become(
            op, op.name, kernel.callee, arguments, blocks, wholes, core=core, directions=tuple(directions), **watches
        )

    def _is_short(self, value: Value) -> bool:
        if value.type != INDEX or not self.builder.facts.le(0, value.index):
            return False
        limits: list[symbolic.Index] = [_LONGEST, *map(symbolic.symbol, self._dims)]
        return any(self.builder.facts.le(value.index, each) for each in limits)

    def _region(self, submit: Op, survey: Survey, tensor: Value) -> list[Span]:
        """A task in a loop names its part of what others write too, so that it need not wait for them all."""
        is_shared = self._is_repeated(submit, tensor) and tensor.name in self._writers
        spans = touched(survey.order, tensor, survey.bounds.known, self.builder.facts) if is_shared else []
        return spans if spans != [(0, each) for each in tensor.shape] else []

    def _is_repeated(self, submit: Op, tensor: Value) -> bool:
        def_use = self._order.def_use
        made = def_use.producer(tensor)
        return len(list(def_use.loops_around(submit))) > len(list(def_use.loops_around(made) if made else ()))

    def _direction(self, submit: Op, survey: Survey, tensor: Value) -> str:
        """`out` waits for no earlier writer, so it is only for the one task that fills a new tensor."""
        if tensor.name not in self._writes[survey.kernel.name]:
            return "in"
        is_alone = self._writers[tensor.name] == 1
        is_read = any(tensor.name in survey.order.memory.reads(each) for each in survey.kernel.body)
        is_new = self._order.def_use.producer(tensor) is not None and not self._is_repeated(submit, tensor)
        return "out" if is_alone and is_new and not is_read else "inout"

    def _fitted(self, survey: Survey, regions: dict[Value, list[Span]]) -> tuple[Function, Lowering]:
        sites, self._sites = self._sites, count()
        first = next(sites)
        for size, room, buffered in _LADDER:
            lowering = Lowering(survey, self.builder.names, self._handlers, size, room)
            self._sites = count(first)
            kernel = self._lower(lowering, regions, self._sites)
            if fits(kernel, buffered):
                break
        return kernel, lowering

    def _lower(self, lowering: Lowering, regions: dict[Value, list[Span]], sites: Iterator[int]) -> Function:
        builder, source = lowering.builder, lowering.survey.kernel
        builder.where = next((each.where for each in source.body if each.where), None)
        with builder:
            tensors = [_take(lowering, each, region) for each, region in regions.items()]
            with builder.block() as body:
                lowering.block(source.body)
            tensors += _spare_memory(lowering)
            if can_fail(*body):
                Guards(builder, sites).run(tuple(body))
            else:
                builder.statements += body
            kernel = remove_dead_code(builder.finish(source.name))
            code = tuple(each for each in kernel.body if not (isinstance(each, Op) and each.name == "task.within"))
            used = {*free_names(each for each in code), *(name for each in tensors for name in names_in(each.shape))}
            scalars = [each for each in source.parameters if each.name in used and each not in regions]
            with builder.block() as bounds:
                self._state_bounds(builder, lowering.survey, scalars)
        parameters = (
            *(each for each in tensors if each.name in used or each.name not in {x.name for x in regions}),
            *scalars,
        )
        sizes = source.sizes & {each.name for each in scalars}
        return replace(kernel, parameters=parameters, body=(*bounds, *code), sizes=sizes)

    def _state_bounds(self, builder: Builder, survey: Survey, scalars: list[Value]) -> None:
        for each in (each for each in scalars if each.type == INDEX):
            low = 1 if survey.facts.le(1, each.index) else None
            high = survey.bounds.static(each.index) or (_LONGEST if each.name in self._dims else None)
            if low or high:
                builder.do("task.within", each.index, low=low, high=high)


def _bare(extent: Any) -> list[str]:
    return [extent.name] if isinstance(extent, symbolic.Expr) and extent.name else []


def _written(kernel: Order) -> frozenset[str]:
    return frozenset().union(*map(kernel.memory.writes, kernel.function.body))


def _items(region: list[Span]) -> tuple[Any, ...]:
    return tuple((start, stop - start, 1) for start, stop in region)


def _take(lowering: Lowering, tensor: Value, region: list[Span]) -> Value:
    """The parameter for a tensor, or for a region of it, whose strides are the whole one's."""
    strides = row_major(tensor.shape)
    shape = tuple(stop - start for start, stop in region) or tensor.shape
    parameter = Value(tensor.name, TensorType(tensor.dtype, shape))
    offset = -sum(start * stride for (start, _), stride in zip(region, strides, strict=False))
    pointer = lowering.builder.op("vec.base", parameter, named=f"{tensor.name}_data")
    lowering.recipes.storages[tensor.name] = Strided(pointer, tensor.dtype, offset, strides)
    return parameter


def _spare_memory(lowering: Lowering) -> list[Value]:
    """The parameters for what spills, which have a row for each block."""
    builder, tensors = lowering.builder, []
    for dtype, (pointer, size) in lowering.spills.items():
        tensors.append(Value(builder.names.fresh("spare"), TensorType(dtype, (CORES["aiv"], size))))
        base, block = builder.op("vec.base", tensors[-1]), builder.op("task.block", named="block")
        builder.append(replace(builder.make("isa.advance", (base, block.index * size), {}), results=(pointer,)))
    return tensors
