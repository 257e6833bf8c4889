"""Reads and writes of a packed tensor, as portable intrinsics on its storage."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from htp_layout.memory.packings import OUT_OF_RANGE, Bits, Packing, Panels
from htp_layout.memory.windows import Window
from htp_tile.dtypes import as_dtype, i64
from htp_tile.normal.builder import Builder
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Operand, Value, active_builder, canonical
from htp_tile.portable.storage import field_of
from htp_tile.symbolic import cdiv, product


def _operator(name: str, identity: int | None = None) -> Callable[[_Ints, Any], _Ints]:
    def apply(self: _Ints, other: Any) -> _Ints:
        right = other.operand if isinstance(other, _Ints) else other
        if isinstance(right, int) and right == identity:
            return self
        return _Ints(canonical(active_builder.get().op(name, self.operand, right)))

    return apply


@dataclass(frozen=True)
class _Ints:
    """Indices, as a tile or a scalar, with the operators that `Packing.locate` uses."""

    operand: Operand

    __add__, __mul__ = _operator("add", 0), _operator("mul", 1)
    __lshift__, __rshift__ = _operator("shl", 0), _operator("shr", 0)
    __and__, __xor__ = _operator("and_"), _operator("xor")

    def __floordiv__(self, divisor: int) -> _Ints:
        return self >> divisor.bit_length() - 1 if divisor.bit_count() == 1 else _operator("floordiv")(self, divisor)

    def __mod__(self, divisor: int) -> _Ints:
        return self & divisor - 1 if divisor.bit_count() == 1 else _operator("mod")(self, divisor)


@dataclass(frozen=True)
class PackedView:
    """A method takes the arguments of the intrinsic that it is named for, after the tensor."""

    builder: Builder
    packing: Packing
    storage: Value
    window: Window

    def load(self) -> Value:
        if (box := self._load_box()) is None:
            return self.gather(self._every_point(), True, 0)
        builder, (axes, tile) = self.builder, box
        wanted = [axis for axis in self.window.axes if axis is not None]
        if len(wanted) < len(axes):
            tile = builder.op(
                "slice", tile, [(0, n, 1) if a in wanted else 0 for a, n in zip(axes, tile.shape, strict=True)]
            )
        if wanted != sorted(wanted):
            tile = builder.op("transpose", tile, axes=tuple(map(sorted(wanted).index, wanted)))
        if None in self.window.axes:
            pairs = zip(self.window.axes, self.window.shape, strict=True)
            tile = builder.op("slice", tile, [None if axis is None else (0, size, 1) for axis, size in pairs])
        return tile

    def _load_box(self) -> tuple[list[int], Value] | None:
        """Runs of neighbours are read as runs. It gives the root's axes that the tile has, and the tile."""
        builder, packing, ranges = self.builder, self.packing, self.window.ranges
        last = len(ranges) - 1
        start, size, step = ranges[last]
        if step != 1 or last not in self.window.axes or not self._keeps_extents():
            return None
        if isinstance(packing, Panels) and all(axis is None or axis >= last - 1 for axis in self.window.axes):
            (panels, words, width), (top, height, apart) = self.storage.shape[-3:], ranges[-2]
            if packing.bits and apart != 1:
                return None
            rows = (0, words, 1) if packing.bits else ranges[-2]
            index = [*(first for first, _, _ in ranges[:-2]), (0, panels, 1), rows, (0, width, 1)]
            args = builder.op("slice", self.storage, index), start, size
            if not packing.bits:
                return [last - 1, last], builder.op("load_panels", *args)
            dtype = self.window.root.dtype
            return [last - 1, last], builder.op("load_panels", *args, top, height, bits=packing.bits, dtype=dtype)
        if not isinstance(packing, Bits):
            return None
        first, skipped = start // packing.per_byte, start % packing.per_byte
        index = [*ranges[:-1], (first, cdiv(skipped + size, packing.per_byte), 1)]
        packed = builder.op("load", builder.op("slice", self.storage, index))
        fields = builder.op("unpack_bits", packed, bits=packing.bits, dtype=self.window.root.dtype)
        tile = builder.op("slice", fields, [*((0, n, 1) for n in fields.shape[:-1]), (skipped, size, 1)])
        return list(range(len(ranges))), tile

    def _keeps_extents(self) -> bool:
        """An axis that `None` added may since have been sliced to nothing."""
        return all(size == 1 for axis, size in zip(self.window.axes, self.window.shape, strict=True) if axis is None)

    def _every_point(self) -> list[Operand]:
        builder, shape = self.builder, self.window.shape

        def along(axis: int) -> Value:
            index = [(0, size, 1) if at == axis else None for at, size in enumerate(shape)]
            return builder.op("broadcast", builder.op("slice", builder.op("arange", 0, shape[axis], 1), index), shape)

        return [along(axis) for axis in range(len(shape))]

    def _locate(self, index: Sequence[Operand], *others: Operand) -> tuple[list[Operand], _Ints]:
        """The index in the storage, and the position along the root's axis whose elements share words."""
        point = [_Ints(start) for start, _, _ in self.window.ranges]
        for given, axis in zip(index, self.window.axes, strict=True):
            if axis is not None:
                start, _, step = self.window.ranges[axis]
                point[axis] = _Ints(given) * step + start
        located = [each.operand for each in self.packing.locate(point, self.window.root.shape)]
        if (shape := _shape(*index, *others)) and not _shape(*located):
            located[0] = self.builder.full(located[0], i64, shape)
        return located, point[self.packing.fields.axis if self.packing.fields else -1]

    def gather(self, index: Sequence[Operand], mask: Operand, fill: Operand) -> Value:
        builder, packing, dtype = self.builder, self.packing, self.window.root.dtype
        located, column = self._locate(index, mask, fill)
        if not (fields := packing.fields):
            return builder.op("gather", self.storage, located, mask, fill)
        words = builder.op("gather", self.storage, located, mask, 0)
        value = field_of(builder, words, (column % fields.count).operand, fields.bits, dtype)
        return value if mask is True else builder.op("select", mask, value, fill)

    def store(self, value: Operand) -> None:
        self.scatter(self._every_point(), True, value)

    def scatter(self, index: Sequence[Operand], mask: Operand, value: Operand) -> None:
        builder, packing = self.builder, self.packing
        located, column = self._locate(index, mask, value)
        if not (fields := packing.fields):
            builder.do("scatter", self.storage, located, mask, value)
            return
        value = value if isinstance(value, Value) else builder.full(value, self.window.root.dtype)
        if fields.bits < value.dtype.bits:
            self._check_range(value, mask, _shape(*located), *fields.limits(value.dtype))
        own = builder.cast(builder.op("bitcast", value, dtype=as_dtype(f"u{value.dtype.bits}")), fields.word)
        ones, which = (1 << fields.bits) - 1, (column % fields.count).operand
        for field in range(fields.count):  # one at a time, so that neighbours in a word don't undo each other
            chosen = self._spread(builder.op("eq", which, field) & mask, _shape(*located))
            word, place = builder.op("gather", self.storage, located, chosen, 0), field * fields.bits
            builder.do("scatter", self.storage, located, chosen, word ^ (((word >> place) ^ own) & ones) << place)

    def atomic(self, index: Sequence[Operand], mask: Operand, *values: Operand, **attrs: Any) -> Value:
        return self.builder.op("atomic", self.storage, self._locate(index, mask, *values)[0], mask, *values, **attrs)

    def _spread(self, value: Value, shape: Shape) -> Value:
        return value if value.shape == shape else self.builder.op("broadcast", value, shape)

    def _check_range(self, value: Value, mask: Operand, shape: Shape, least: int, most: int) -> None:
        builder = self.builder
        wrong = self._spread(((value < least) | (value > most)) & mask, shape)
        culprit = builder.op("select", wrong, builder.cast(value, i64), i64.limits[0])
        with builder.when(builder.op("gt", product(shape), 0)):
            while culprit.shape:
                culprit = builder.op("reduce", culprit, kind="max", axis=len(culprit.shape) - 1)
            builder.do("check", builder.op("eq", culprit, i64.limits[0]), culprit, least, most, **OUT_OF_RANGE)


def _shape(*operands: Operand) -> Shape:
    return max((each.shape for each in operands if isinstance(each, Value)), key=len, default=())
