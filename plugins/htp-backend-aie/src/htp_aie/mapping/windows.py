"""Works on a tile that is too large for a core a window at a time, making each window afresh from the tensors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

from htp_aie.hardware import LANES
from htp_aie.mapping.sizes import Rung
from htp_aie.mapping.views import Survey
from htp_passes.cloning import stem
from htp_passes.narrowing import REINDEXING, Narrower, Ranges
from htp_passes.simplify import simplify
from htp_passes.storage import is_tile
from htp_tile.dtypes import f32
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Function, Op
from htp_tile.normal.types import Shape, whole
from htp_tile.normal.values import Value
from htp_tile.portable.combining import COMBINERS, identity
from htp_tile.symbolic import product, symbol

_MOST_ROUNDS = 4  # a window of a product or a reduction may itself have large operands


def in_windows(function: Function, names: Names, rung: Rung) -> Function:
    for _ in range(_MOST_ROUNDS):
        cutter = _Cutter(function, names, rung)
        cut = cutter.run()
        if not cutter.has_cut:
            break
        function = simplify(cut, names)
    return function


def as_grids(function: Function, names: Names, rung: Rung, limit: int | None) -> Function:
    """A large store outside every loop becomes a parallel loop with open sizes, on up to `limit` cores."""
    return simplify(_Spreader(function, names, rung, limit).run(), names)


class _Cutter(Narrower):
    def __init__(self, function: Function, names: Names, rung: Rung) -> None:
        super().__init__(function, names)
        self._survey, self._rung, self.has_cut = Survey(function, names), rung, False
        self.parts = {}
        self._sink: Op | None = None

    def _is_large(self, shape: Shape) -> bool:
        rung = self._rung
        return self._survey.elements(shape) > max(rung.elements, rung.rows * rung.columns)

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        self._sink = op
        if op.name == "op.store" and self._is_large(op.args[0].shape) and self._is_in_step(op):
            with self._windows(op.args[0].shape, range(len(op.args[0].shape))) as ranges:
                self.builder.do("store", self.builder.op("slice", args[0], ranges), self.part(op.args[1], ranges))
        elif op.name == "op.matmul" and not self._is_large(op.result.shape) and self._is_deep(op):
            self._multiply(op)
        elif op.name == "op.reduce" and self._is_long(op):
            self._reduce(op, **op.attrs)
        else:
            super().op(op, args)

    def _is_deep(self, product: Op) -> bool:
        rung, (a, b) = self._rung, product.args[:2]
        room = rung.depth * max(rung.rows, rung.columns)
        is_deep = self._survey.elements(a.shape[-1:]) > rung.depth
        return is_deep and any(self._survey.elements(x.shape) > room and self._is_remade(x) for x in (a, b))

    def _is_long(self, reduce: Op) -> bool:
        is_combined = reduce.attrs["kind"] in COMBINERS and not self._is_large(reduce.result.shape)
        return is_combined and self._is_large(reduce.args[0].shape) and self._is_remade(reduce.args[0])

    def _is_remade(self, x: Any) -> bool:
        """Whether a window of it can be made without the whole."""
        made = self._survey.def_use.producer(x)
        if made is None or not is_tile(x):
            return False
        if made.name in ("op.load", "op.gather"):
            assert self._sink is not None
            return self._survey.order.is_unchanged(made, self._sink)
        if made.name in ("op.matmul", "op.reduce"):
            return self._is_large(x.shape)
        if made.name == "op.accumulate":
            return self._is_large(x.shape) and not self._is_large((x.shape[made.attrs["axis"]],))
        if made.name == "op.reshape":
            return self._is_large(x.shape) and _splits(made) is not None
        return made.intrinsic.elementwise or made.name in (*REINDEXING, "op.full", "op.arange")

    def _is_in_step(self, store: Op) -> bool:
        """Whether no window reads what an earlier one has written."""
        survey, pending, seen = self._survey, [(store.args[1], True)], set[tuple[Any, bool]]()
        written = survey.memory.writes(store)
        for x, is_aligned in (each for each in pending if each not in seen and self._is_remade(each[0])):
            seen.add((x, is_aligned))
            made: Any = survey.def_use.producer(x)
            if not written.isdisjoint(survey.memory.reads(made)):
                is_same = made.name == "op.load" and survey.view(made.args[0]) == survey.view(store.args[0])
                if not (is_aligned and is_same and survey.view(made.args[0])):
                    return False
            operands = [*made.args, *made.args[1]] if made.name == "op.gather" else made.args
            pending += [(each, is_aligned and made.intrinsic.elementwise) for each in operands if is_tile(each)]
        return True

    def _steps(self, shape: Shape, axes: Sequence[int]) -> dict[int, int]:
        """Whole rows if they fit, and otherwise parts of a few."""
        lengths = [min(self._survey.elements((each,)), 1 << 40) for each in shape]
        room = max(self._rung.elements // prod(int(n) for at, n in enumerate(lengths) if at not in axes), 1)
        steps = {}
        for axis in reversed(axes):
            if lengths[axis] > room:
                steps[axis] = max(room // LANES * LANES, LANES) if axis == len(shape) - 1 else room
            room = max(room // int(steps.get(axis, lengths[axis]) or 1), 1)
        return dict(sorted(steps.items()))

    @contextmanager
    def _windows(self, shape: Shape, axes: Sequence[int], steps: dict[int, int] | None = None) -> Iterator[Ranges]:
        self.has_cut, self.parts, ranges = True, {}, list(whole(self.mapped(shape)))
        if steps is None and self._has_product(self._sink.args[1] if self._sink and len(shape) > 1 else None):
            sides = (*[1] * (len(shape) - 2), self._rung.rows, self._rung.columns)
            steps = {at: n for at, n in enumerate(sides) if self._survey.elements(shape[at : at + 1]) > n}
        with ExitStack() as loops:
            for axis, step in (self._steps(shape, axes) if steps is None else steps).items():
                length = ranges[axis][1]
                start, size = loops.enter_context(self.builder.spans(0, length, step, "window"))
                ranges[axis] = start, step if isinstance(length, int) and length % step == 0 else size, 1
            yield tuple(ranges)

    def _has_product(self, x: Any, depth: int = 8) -> bool:
        made: Any = self._survey.def_use.producer(x) if depth and self._is_remade(x) else None
        return bool(made) and (made.name == "op.matmul" or any(self._has_product(y, depth - 1) for y in made.args))

    def _multiply(self, op: Op) -> None:
        builder, (a, b, *addend) = self.builder, op.args
        start = self.mapped(addend[0]) if addend else builder.full(0, op.result.dtype, self.mapped(op.result.shape))
        sums = builder.variable(start, stem(op.result.name) or "sums")
        with self._windows(a.shape, (), {len(a.shape) - 1: self._rung.depth}) as left:
            right = (*left[:-2], left[-1], *whole(self.mapped(b.shape[-1:])))
            parts = self.part(a, left), self.part(b, right)
            builder.set(sums, builder.op("matmul", *parts, builder.get(sums), **op.attrs))
        self.become(op, "get", sums)

    def _reduce(self, op: Op, *, kind: str, axis: int) -> None:
        builder, x, shape = self.builder, op.args[0], self.mapped(op.result.shape)
        dtype = f32 if x.dtype.is_narrow else x.dtype
        total = builder.variable(builder.full(identity(kind, dtype), dtype, shape), stem(op.result.name) or kind)
        with self._windows(x.shape, [axis], self._steps(x.shape, [axis])) as ranges:
            found = builder.op("reduce", builder.cast(self.part(x, ranges), dtype), kind=kind, axis=axis)
            builder.set(total, builder.op(COMBINERS[kind], builder.get(total), found))
        self.become(op, "cast", builder.get(total), dtype=x.dtype)

    def recipe(self, x: Value) -> Op | None:
        return self._survey.def_use.producer(x) if self._is_remade(x) else None

    def remade(self, op: Op, ranges: Ranges) -> Value:
        return self._of_reshape(op, ranges) if op.name == "op.reshape" else super().remade(op, ranges)

    def _of_reshape(self, op: Op, ranges: Ranges) -> Value:
        """Of the axes that one is split into, only the first narrows what is needed."""
        sources, shape, kept = list[Any](), list(self.mapped(op.result.shape)), list(ranges)
        for (first, inner), length in zip(_splits(op) or (), self.mapped(op.args[0].shape), strict=True):
            start, size, step = ranges[first]
            sources.append((start * inner, size * inner, 1) if step == 1 else (0, length, 1))
            if step == 1:
                shape[first], kept[first] = size, (0, size, 1)
        made = self.builder.op("reshape", self.part(op.args[0], tuple(sources)), tuple(shape))
        return self.builder.op("slice", made, tuple(kept))


def _splits(reshape: Op) -> list[tuple[int, int]] | None:
    """For each axis of the operand, the first that it becomes, and the elements in the others. None if any merge."""
    shape, found, at = reshape.result.shape, [], 0
    for length in reshape.args[0].shape:
        end = next((end for end in range(at + 1, len(shape) + 1) if product(shape[at:end]) == length), None)
        if end is None or not isinstance(inner := product(shape[at + 1 : end]), int):
            return None
        found.append((at, inner))
        at = end
    return found


class _Spreader(_Cutter):
    def __init__(self, function: Function, names: Names, rung: Rung, limit: int | None) -> None:
        super().__init__(function, names, rung)
        self._limit = limit

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        self._sink, self.parts, shape = op, {}, op.args[0].shape if op.name == "op.store" else ()
        is_outermost = self._survey.def_use.parents[op] is None and all(isinstance(each, int) for each in shape)
        if not (is_outermost and self._is_large(shape) and self._is_in_step(op)):
            Rewriter.op(self, op, args)
            return
        builder = self.builder
        axes = [builder.axis(0, each, None, "part", spans=True).hinted(limit=self._limit) for each in shape]
        with builder.loop(axes, parallel=True):
            ranges = tuple((symbol(each.index), symbol(each.size or ""), 1) for each in axes)
            builder.do("store", builder.op("slice", args[0], ranges), self.part(op.args[1], ranges))
