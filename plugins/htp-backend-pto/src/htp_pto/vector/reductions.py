"""Reduces each window by a row or column instruction, and combines the windows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from htp_passes.cloning import stem
from htp_pto.vector.arithmetic import combine, instruction, magnitude, on_scalar_unit, unless_nan
from htp_pto.vector.table import HANDLERS
from htp_pto.vector.values import ONE, Datum, Point, Vec, held
from htp_pto.vector.window import Window
from htp_tile.dtypes import DType, bool_, f32, i32
from htp_tile.normal.statements import Op
from htp_tile.normal.values import Value
from htp_tile.portable.combining import COMBINERS, identity

if TYPE_CHECKING:
    from htp_pto.vector.lowering import Lowering


@HANDLERS.add("op.reduce", accepts=lambda op: op.attrs["kind"] in COMBINERS and not op.result.dtype.is_narrow)
def reduce(lowering: Lowering, op: Op, x: Value, *, kind: str, axis: int, insists: bool = False) -> None:
    """One that `insists` is the instruction alone, whatever that does with a NaN."""
    geometry, is_logic = lowering.geometry, x.dtype is bool_
    lanes, dtype = geometry.lanes(x.shape), f32 if is_logic else x.dtype
    storage = lowering.allocate(op.result) if op.result.shape else None
    with geometry.windows(x.shape, lanes, without=axis) as (outer, place):
        outer.name, total = stem(op.result.name) or kind, None
        if not geometry.is_one_window(x.shape[axis], lanes.along(axis)):
            start = float(kind == "min") if is_logic else held(identity(kind, dtype), dtype)
            total = outer.vec(start, dtype, (outer.rows, outer.columns))
        with geometry.along(x.shape, lanes, axis, is_apart=False) as (position, extent):
            is_down, is_across = axis == lanes.row_axis, axis == lanes.column_axis
            window = outer.inner(extent if is_down else outer.rows, extent if is_across else outer.columns)
            found = lowering.recipes.at(window, x, (*place[:axis], position, *place[axis:]))
            found = window.numbers(found) if is_logic else found
            if insists and (is_down or is_across):
                found = by_instruction(window, window.vec(found, dtype, (window.rows, window.columns)), kind, is_across)
            elif is_down or is_across:
                found = _within(window, found, kind, dtype, is_across, may_be_nan=not is_logic)
            if total is not None:
                merge = instruction if is_logic or insists else combine
                window.put(total, merge(window, COMBINERS[kind], dtype, total, found))
        result = found if total is None else total
        result = outer.test(outer.vec(result, f32), "GT", 0.0) if is_logic and storage else result
        if storage:
            storage.write(outer, place, result)
            lowering.recipes.storages[op.result.name] = storage
        else:
            value = outer.element(result, Point())
            lowering.define(op, on_scalar_unit(outer, "gt", f32, value, 0.0) if is_logic else value)


def _within(window: Window, x: Datum, kind: str, dtype: DType, is_across: bool, may_be_nan: bool) -> Datum:
    if kind == "prod" or not (dtype is f32 or (dtype is i32 and is_across)):
        return _one_by_one(window, window.addressable(x), kind, dtype, is_across)
    whole = window.vec(x, dtype, (window.rows, window.columns))
    found = by_instruction(window, whole, kind, is_across)
    if kind == "sum" or dtype is not f32 or not may_be_nan:
        return found
    size = by_instruction(window, window.vec(magnitude(window, f32, whole), f32), "sum", is_across)
    return unless_nan(window, size, found)


def by_instruction(window: Window, x: Vec, kind: str, is_across: bool) -> Vec:
    if not is_across:
        return window.fill(f"tcol{kind}", window.new(x.dtype, ONE, x.columns), x)
    scratch = window.new(x.dtype, x.rows, x.columns)
    return window.fill(f"trow{kind}", window.new(x.dtype, x.rows, ONE), x, scratch)


def _one_by_one(window: Window, x: Datum, kind: str, dtype: DType, is_across: bool) -> Datum:
    builder = window.builder

    def compute(point: Point) -> Any:
        total = builder.variable(builder.full(held(identity(kind, dtype), dtype), dtype), kind)
        with builder.range(0, (window.columns if is_across else window.rows).valid) as step:
            element = window.element(x, Point(point.row, step) if is_across else Point(step, point.column))
            builder.set(total, builder.op(COMBINERS[kind], builder.get(total), element))
        return builder.get(total)

    return window.pointwise(compute, window.rows if is_across else ONE, ONE if is_across else window.columns)
