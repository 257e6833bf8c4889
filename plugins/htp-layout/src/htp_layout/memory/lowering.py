"""Replaces declarations of memory facets by known strides, and packed tensors by their storage."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from htp_layout.memory.access import PackedView
from htp_layout.memory.inference import unsupported
from htp_layout.memory.packings import Fields, Packing
from htp_layout.memory.strided import OVERLAP, Order, Strided
from htp_layout.memory.windows import VIEWS, Memory, Window, memory_on
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Axis, Function, Loop, Op, walk_ops
from htp_tile.normal.types import Shape, TensorType
from htp_tile.normal.values import Value, leaves
from htp_tile.strides import new_strides
from htp_tile.symbolic import product

_ACCESSES = ("op.load", "op.store", "op.gather", "op.scatter", "op.atomic")
_PLAIN_COPY = "work on a copy that is not packed, from `lay.relayout(tensor, lay.Order(...))`"


class Lowering(Rewriter):
    def __init__(self, function: Function, names: Names) -> None:
        self._layouts: dict[str, Memory] = {}
        for op in walk_ops(function.body):
            if layout := memory_on(op):
                self._layouts.setdefault(op.args[0].name, layout)
        self._packed: dict[str, PackedView] = {}
        self._parallel_depth = 0
        self._made_at: dict[str, int] = {}  # inside how many parallel loops
        super().__init__(function, names)
        self.function = replace(function, parameters=tuple(map(self._parameter, function.parameters)))

    def _parameter(self, parameter: Value) -> Value:
        layout = self._layouts.get(parameter.name)
        if not isinstance(layout, Packing):
            return parameter
        storage = Value(parameter.name, TensorType(*layout.storage(parameter.dtype, parameter.shape)))
        self._packed[parameter.name] = PackedView(self.builder, layout, storage, Window.whole(parameter))
        return storage

    def loop(self, loop: Loop, axes: Sequence[Axis]) -> None:
        self._parallel_depth += loop.parallel
        super().loop(loop, axes)
        self._parallel_depth -= loop.parallel

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        packed = [each for each in leaves(op.args) if isinstance(each, Value) and each.name in self._packed]
        if layout := memory_on(op):
            if isinstance(layout, Strided) and op.attrs.get("role") == "parameter" and args[0] == op.args[0]:
                known = self.builder.op("with_strides", args[0], strides=layout.known, named=args[0].name)
                self.replace(args[0], known)
            elif packed and op.attrs.get("role") == "parameter":
                self._assume_dense(packed[0])
        elif op.name == "op.empty" and op.result.name in self._layouts:
            self._allocate(op, args[0], self._layouts[op.result.name])
        elif packed:
            self._on_packed(op, args, packed[0])
        elif op.name == "layout.declare" and op.attrs.get("role") == "parameter":
            self.builder.append(op)  # another facet's, which looks for the parameter itself
        else:
            super().op(op, args)

    def _assume_dense(self, parameter: Value) -> None:
        view = self._packed[parameter.name]
        strides = tuple(each if isinstance(each, int) else None for each in new_strides(view.storage.shape)[0])
        storage = self.builder.op("with_strides", view.storage, strides=strides, named=parameter.name)
        self._packed[parameter.name] = replace(view, storage=storage)

    def _allocate(self, op: Op, shape: Shape, layout: Memory) -> None:
        builder = self.builder
        if isinstance(layout, Packing):
            dtype, stored_shape = layout.storage(op.result.dtype, shape)
            self.become(op, "empty", stored_shape, dtype=dtype)
            storage = self.mapped(op.result)
            builder.do("store", storage, builder.full(0, dtype))  # for the padding
            self._packed[op.result.name] = PackedView(builder, layout, storage, Window.whole(op.result))
            self._made_at[op.result.name] = self._parallel_depth
            return
        if isinstance(layout, Order):
            self.become(op, "empty", shape, **op.attrs, order=layout.order)
            return
        for axis, stride, room in layout.clearances(shape):
            if not builder.facts.le(room, stride):
                is_unused = builder.op("le", shape[axis], 1) | builder.op("eq", product(shape), 0)
                builder.do("check", is_unused | builder.op("le", room, stride), axis, stride, room, **OVERLAP)
        self.become(op, "empty", shape, **op.attrs, order=layout.order, strides=layout.known)

    def _on_packed(self, op: Op, args: tuple[Any, ...], tensor: Value) -> None:
        view = self._packed[tensor.name]
        root = view.window.root
        if op.name in VIEWS:
            self._packed[op.result.name] = replace(view, window=view.window.after(op, args))
        elif op.name in _ACCESSES:
            if op.intrinsic.effects.writes and view.packing.fields:
                self._check_bit_write(op, view, view.packing.fields)
            made = getattr(view, op.intrinsic.name)(*args[1:], **op.attrs)
            if op.results:
                self.replace(op.result, made)
        elif op.name == "op.bind":
            return  # a debugger would be shown the storage under the tensor's name
        elif op.name == "layout.declare":
            self.become(op, op.name, view.storage, **op.attrs)
        else:
            what = {"op.set": "held in a variable that a branch or loop reassigns"}.get(
                op.name, f"given to `{op.name}`"
            )
            what = "reshaped" if op.name in ("op.merge_axes", "op.split_axis") else what
            raise unsupported(f"`{root}` is packed as `{view.packing!r}`, so it can't be {what}", op, _PLAIN_COPY)

    def _check_bit_write(self, op: Op, view: PackedView, fields: Fields) -> None:
        root = view.window.root
        if op.name == "op.atomic":
            raise unsupported(f"`{root}` is packed as `{view.packing!r}`, which has no atomics", op, _PLAIN_COPY)
        start, size, step = view.window.ranges[fields.axis]
        is_whole = (start, step) == (0, 1) and self.builder.facts.eq(size, root.shape[fields.axis])
        if self._parallel_depth > self._made_at.get(root.name, 0) and not (op.name == "op.store" and is_whole):
            message = f"`{root}` is packed as `{view.packing!r}`, so parallel iterations could write to the same byte"
            way = f"rows, as in `{root}[m, :] = ...`" if fields.axis == -1 else f"columns, as in `{root}[:, n] = ...`"
            raise unsupported(message, op, f"store whole {way}, or use a sequential loop")
