"""One step of a vector loop: its values, and how it reads and writes memory."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from htp_passes.vector.views import View, in_registers
from htp_tile import symbolic
from htp_tile.dtypes import DType, bool_, i32, i64
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Statement
from htp_tile.normal.values import Operand, Value, canonical, type_of
from htp_tile.symbolic import Call, Index

_MIRRORED = {"op.lt": "op.gt", "op.le": "op.ge", "op.gt": "op.lt", "op.ge": "op.le", "op.eq": "op.eq", "op.ne": "op.ne"}
_CACHE_LINE = 64


@dataclass(frozen=True)
class Ramp:
    """The i64 vector `base + step * lane`, kept as a formula so that memory at such indices is read as a run."""

    base: Index
    step: Index


Lanes: TypeAlias = Operand | Ramp  # a scalar stands for the same value in every lane
Point: TypeAlias = tuple[Index | Ramp, ...]


def is_uniform(lanes: Lanes) -> bool:
    return not isinstance(lanes, Ramp) and not (isinstance(lanes, Value) and lanes.shape)


def affine(lanes: Index | Ramp, scale: Index, shift: Index) -> Index | Ramp:
    return Ramp(lanes.base * scale + shift, lanes.step * scale) if isinstance(lanes, Ramp) else lanes * scale + shift


def _parts(lanes: Index | Ramp) -> tuple[Index, Index]:
    return (lanes.base, lanes.step) if isinstance(lanes, Ramp) else (lanes, 0)


@dataclass
class Row:
    """What the steps along one row share. Values that are the same for the whole row go in its `preheader`.

    Fast steps make assumptions, and run only on the part of the row where those hold.
    """

    preheader: list[Statement] | None = None
    uniform: dict[Any, Lanes] = field(default_factory=dict)
    unit_strides: dict[str, int] = field(default_factory=dict)
    position: str | None = None  # the fast steps' loop variable, if they may assume more than unit strides
    conditions: list[Operand] = field(default_factory=list)
    starts: list[Index] = field(default_factory=list)
    stops: list[Index] = field(default_factory=list)


@dataclass
class Step:
    """`width` lanes, or with 0 one scalar. A fast step assumes unit strides; a careful one has `count` lanes."""

    builder: Builder
    row: Row = field(default_factory=Row)
    width: int = 0
    count: Index | None = None
    is_fast: bool = False
    is_on_grid: bool = True  # it starts a whole number of registers into its row
    stream_above: int = 0  # write tensors of more bytes than this past the caches
    values: dict[Any, Lanes] = field(default_factory=dict)
    is_assuming: bool = False
    is_guessing: bool = False  # what it reads only steers a prefetch, and may lie past a view's end

    def likely(self, evaluate: Callable[[], Lanes]) -> Lanes:
        """A mask that is false only near the edges. As far as it can, a fast step assumes that it is true."""
        if not self.is_fast or self.row.position is None or self.is_assuming:
            return evaluate()
        self.is_assuming = True
        mask = evaluate()
        self.is_assuming = False
        if isinstance(mask, Value) and is_uniform(mask):
            self.row.conditions.append(mask)
            return True
        return mask

    def _assume(self, name: str, base: Index, limit: Index) -> bool:
        """Confine the fast steps to where `base + lane` compares so with `limit`."""
        position = self.row.position or ""
        bound = limit - (base - symbolic.symbol(position))
        if name not in ("op.ge", "op.lt") or position in symbolic.names(bound) or not self._is_small(limit):
            return False
        (self.row.starts if name == "op.ge" else self.row.stops).append(bound)
        return True

    @contextmanager
    def placed(self, *operands: Lanes) -> Iterator[None]:
        """What is built inside goes before the loop, if these operands are the same in every step."""
        if self.row.preheader is None or not all(map(is_uniform, operands)):
            yield
            return
        inner, self.builder.statements = self.builder.statements, self.row.preheader
        try:
            yield
        finally:
            self.builder.statements = inner

    def vector(self, lanes: Lanes, dtype: DType) -> Value:
        """A value with this step's own shape."""
        if isinstance(lanes, Ramp):
            return self.builder.op("arange", lanes.base, self.width, lanes.step)
        shape = (self.width,) if self.width else ()
        if isinstance(lanes, Value) and lanes.shape == shape:
            return lanes
        with self.placed(lanes):
            return self.builder.full(lanes, dtype, shape)

    def apply(self, name: str, operands: Sequence[Lanes], attrs: Mapping[str, Any] | None = None) -> Lanes:
        """An elementwise intrinsic."""
        attrs = attrs or {}
        if name == "op.and_" and any(each is True for each in operands):
            return operands[1] if operands[0] is True else operands[0]
        if any(isinstance(each, Ramp) for each in operands) and (simple := self._on_ramps(name, operands)) is not None:
            return simple
        with self.placed(*operands):
            args = [self.vector(each, i64) if isinstance(each, Ramp) else each for each in operands]
            result: Lanes = canonical(self.builder.op(name, *args, **attrs))
            return result

    def convert(self, lanes: Lanes, dtype: DType) -> Lanes:
        is_same = not isinstance(lanes, Ramp) and type_of(lanes).dtype is dtype
        return lanes if is_same else self.apply("op.cast", [lanes], {"dtype": dtype})

    def _on_ramps(self, name: str, operands: Sequence[Any]) -> Lanes | None:
        if len(operands) != 2 or any(isinstance(each, Value) for each in operands):
            return None
        (a, a_step), (b, b_step) = map(_parts, operands)
        if name in ("op.add", "op.sub"):
            return Ramp(a + b, a_step + b_step) if name == "op.add" else Ramp(a - b, a_step - b_step)
        if name == "op.mul" and 0 in (a_step, b_step):
            return Ramp(a * b, a_step * b + a * b_step)
        if name in _MIRRORED and a_step == 0:
            name, a, a_step, b, b_step = _MIRRORED[name], b, b_step, a, a_step
        if name in _MIRRORED and b_step == 0 and isinstance(a_step, int) and self._is_small(a + abs(a_step)):
            if self.is_assuming and a_step == 1 and self._assume(name, a, b):
                return True
            # Only the distance from the first lane matters, and that fits in lanes half as wide.
            distance = (b if self._is_small(b) else _clamped(b, 1 << 61)) - a
            return self.builder.op(name, self._iota(a_step), self.builder.cast(_clamped(distance, 1 << 30), i32))
        return None

    def _iota(self, step: int = 1) -> Value:
        return self.builder.cast(self.builder.op("arange", 0, self.width, step), i32)

    def _is_small(self, index: Index) -> bool:
        """Whether it is made of sizes and positions in memory, and so far from overflowing."""

        def is_bounded(factor: str) -> bool:
            if isinstance(factor, Call):
                return self._is_small(factor.left) and self._is_small(factor.right)
            lower, upper = self.builder.facts.bounds(factor)
            is_size = any(each.name == factor for each in self.builder.parameters) and lower == (0,)
            return is_size or (any(map(self._is_small, lower)) and any(map(self._is_small, upper)))

        return all(
            abs(scale) < 1 << 20 and len(factors) <= 1 and all(map(is_bounded, factors))
            for factors, scale in symbolic.terms(index)
        )

    def active(self, mask: Lanes = True) -> Operand:
        """`mask`, without the lanes past the end of the row."""
        if self.count is not None:
            if "active" not in self.values:
                self.values["active"] = self._iota() < self.builder.cast(self.count, i32)
            mask = self.values["active"] if mask is True else self.apply("op.and_", [self.values["active"], mask])
        return True if mask is True else self.vector(mask, bool_)

    def _locate(self, view: View, point: Sequence[Lanes]) -> tuple[Index, Index, Value | None]:
        """The first lane's offset, the step between lanes, and offsets to add that follow no formula."""
        step: Index = 0
        offset, irregular = view.offset, None
        for index, stride in zip(point, view.strides, strict=True):
            if isinstance(index, Value):
                scaled = index if stride == 1 else index * stride
                irregular = scaled if irregular is None else irregular + scaled
            else:
                start, apart = _parts(index)  # type: ignore[arg-type]  # an index is no float
                offset, step = offset + start * stride, step + apart * stride
        if self.is_fast and view.likely_unit and symbolic.names(step) == {view.likely_unit}:
            self.row.unit_strides[view.likely_unit] = 1
            offset, step = (symbolic.substitute(each, self.row.unit_strides) for each in (offset, step))
        if irregular is not None and step != 0:
            irregular += self.builder.op("arange", 0, self.width, step)
        return offset, step, irregular

    def read(self, view: View, point: Sequence[Lanes], mask: Lanes = True, ahead: Index = 0) -> Lanes:
        """Elements in their register type; 0 where the mask is false. Also asks for the memory `ahead` of them."""
        builder, (offset, step, irregular) = self.builder, self._locate(view, point)
        if irregular is not None:
            value = builder.op(
                "vec.gather", builder.op("vec.advance", view.pointer, offset), irregular, self.active(mask)
            )
        elif all(map(is_uniform, (*point, mask))):
            if self.is_guessing and view.last is not None:
                low, high = symbolic.minimum(view.last, 0), symbolic.maximum(view.last, 0)
                offset = symbolic.maximum(symbolic.minimum(offset, high), low)
            with self.placed():
                value = builder.op("vec.read", view.pointer, offset, *(() if mask is True else (1, mask)))
        else:
            may_overrun = view.is_scratch and step == 1 and mask is True
            active = True if may_overrun else self.active(mask)
            rest = () if step == 1 and active is True else (step, active)
            value = builder.op("vec.read", view.pointer, offset, *rest, lanes=self.width)
            if ahead != 0:
                self.prefetch(view, point, ahead)
        return self.convert(canonical(value), in_registers(view.dtype))

    def prefetch(self, view: View, point: Sequence[Lanes], ahead: Index = 0, is_alone: bool = False) -> None:
        """Ask early for the memory `ahead` of these elements, if they are a run.

        If it `is_alone`, the hardware brings neither its last, straddled line, nor any line to the L1 cache.
        """
        offset, step, irregular = self._locate(view, point)
        if self.is_fast and step == 1 and irregular is None:
            for lane in (*range(0, self.width, _CACHE_LINE // view.dtype.itemsize), *[self.width - 1] * is_alone):
                self.builder.do("vec.prefetch", view.pointer, offset + ahead + lane, level=1 if is_alone else 2)

    def write(self, view: View, point: Sequence[Lanes], lanes: Lanes, mask: Lanes = True) -> None:
        builder, (offset, step, irregular) = self.builder, self._locate(view, point)
        value = self.vector(self.convert(lanes, view.dtype) if view.dtype.is_narrow else lanes, view.dtype)
        if irregular is not None:
            builder.do(
                "vec.scatter", builder.op("vec.advance", view.pointer, offset), irregular, value, self.active(mask)
            )
            return
        is_padded = self.is_on_grid and view.padding and view.padding % max(self.width, 1) == 0
        may_overrun = is_padded and step == 1 and mask is True
        active = True if may_overrun else self.active(mask)
        if not self.width and mask is True:
            builder.do("vec.write", view.pointer, offset, value)
        elif step != 1 or active is not True:
            builder.do("vec.write", view.pointer, offset, value, step, active)
        else:
            builder.choose(
                self._should_stream(view, offset),
                lambda: builder.do("vec.write", view.pointer, offset, value, stream=True),
                lambda: builder.do("vec.write", view.pointer, offset, value),
            )

    def _should_stream(self, view: View, offset: Index) -> Operand:
        """A result too large for the caches would only push out of them what is still to be read."""
        fills_lines = self.width * view.dtype.itemsize % _CACHE_LINE == 0
        if not (self.stream_above and fills_lines) or self.builder.facts.le(view.bulk, self.stream_above):
            return False
        with self.placed():
            is_large = self.builder.op("gt", view.bulk, self.stream_above)
        return is_large & self.builder.op("vec.is_aligned", view.pointer, offset)

    def nested(self) -> Step:
        """The same lanes inside a further loop, where nothing can be hoisted."""
        return replace(self, row=Row(unit_strides=self.row.unit_strides), values={})


def _clamped(index: Index, limit: int) -> Index:
    return symbolic.maximum(symbolic.minimum(index, limit), -limit)
