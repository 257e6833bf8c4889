"""Tiles as recipes for their elements. Nothing is computed until a loop asks, which is all that fusion is."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from htp_passes.vector.lanes import Lanes, Point, Step, affine, is_uniform
from htp_passes.vector.views import View, in_registers, inner_axis
from htp_tile.dtypes import DType, f32, i64
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Operand
from htp_tile.symbolic import Expr, Index, maximum, minimum

_GATHERED_AHEAD = 16384  # bytes of rows that are asked for early


class Tile:
    cost = 0

    def __init__(self, dtype: DType, shape: Shape, inputs: Sequence[Tile] = ()) -> None:
        self.dtype, self.shape, self.inputs = in_registers(dtype), shape, tuple(inputs)

    def at(self, step: Step, point: Point) -> Lanes:
        if step.is_assuming:  # what comes of an assumption is no answer for anyone else
            return self.compute(step, point)
        key = self, point
        known = step.row.uniform.get(key, step.values.get(key))
        if known is None:
            known = self.compute(step, point)
            is_hoisted = step.row.preheader is not None and is_uniform(known)
            (step.row.uniform if is_hoisted else step.values)[key] = known
        return known

    def compute(self, step: Step, point: Point) -> Lanes:
        raise NotImplementedError

    def parts(self) -> Iterator[tuple[Tile, bool]]:
        """This recipe and those it is made from, each with whether it is asked only for the element being made."""
        pending, seen = [(self, True)], set()
        while pending:
            if (entry := pending.pop()) not in seen:
                seen.add(entry)
                yield entry
                tile, is_aligned = entry
                pending += [(each, is_aligned and tile.passes_point(each)) for each in tile.inputs]

    def passes_point(self, source: Tile) -> bool:
        return False

    def may_overrun(self) -> bool:
        """Whether a step that is guessing may ask it for a row that it lacks."""
        return type(self) in (Uniform, Counting, Reindexed, Mapped)

    @property
    def roots(self) -> frozenset[str]:
        """The memory that it reads."""
        return frozenset().union(*(tile.view.roots for tile, _ in self.parts() if isinstance(tile, Stored)))

    def conflicts_with(self, destination: View) -> bool:
        """Whether writing it there could change elements that it has yet to read."""
        return any(
            tile.view.roots & destination.roots and not (is_aligned and tile.view == destination)
            for tile, is_aligned in self.parts()
            if isinstance(tile, Stored)
        )

    def reindexed(self, shape: Shape, to_source: Callable[[Point], Point], of_view: Callable[[View], View]) -> Tile:
        if isinstance(self, Uniform):
            return Uniform(self.value, self.dtype, shape, self.is_zero)
        return Stored(of_view(self.view)) if isinstance(self, Stored) else Reindexed(self, shape, to_source)

    def sliced(self, index: Sequence[Any]) -> Tile:
        def to_source(point: Point) -> Point:
            given, source = iter(point), []
            for item in index:
                if isinstance(item, tuple):
                    source.append(affine(next(given), item[2], item[0]))
                elif item is None:
                    next(given)
                else:
                    source.append(item)
            return tuple(source)

        shape = tuple(1 if item is None else item[1] for item in index if item is None or isinstance(item, tuple))
        return self.reindexed(shape, to_source, lambda view: view.sliced(index))

    def narrowed(self, axis: int, item: Any) -> Tile:
        return self.sliced([item if at == axis else (0, size, 1) for at, size in enumerate(self.shape)])

    def transposed(self, axes: Sequence[int]) -> Tile:
        shape = tuple(self.shape[axis] for axis in axes)
        order = [axes.index(axis) for axis in range(len(axes))]
        return self.reindexed(shape, lambda point: tuple(point[at] for at in order), lambda view: view.transposed(axes))

    def broadcast(self, shape: Shape) -> Tile:
        def to_source(point: Point) -> Point:
            return tuple(index if size != 1 else 0 for index, size in zip(point, self.shape, strict=False))

        return self if shape == self.shape else self.reindexed(shape, to_source, lambda view: view.broadcast(shape))


class Stored(Tile):
    """Elements in memory. Each read also asks for the memory `ahead` of it."""

    def __init__(self, view: View) -> None:
        super().__init__(view.dtype, view.shape)
        self.view = view
        self.ahead: Index = 0

    def compute(self, step: Step, point: Point) -> Lanes:
        moving = tuple(index if stride != 0 else 0 for index, stride in zip(point, self.view.strides, strict=True))
        return step.read(self.view, moving, ahead=self.ahead)

    def may_overrun(self) -> bool:
        return self.view.last is not None


class Uniform(Tile):
    """One scalar everywhere. Only as a direct operand of a `Mapped` may it be a literal, which has no type."""

    def __init__(self, value: Operand, dtype: DType, shape: Shape = (), is_zero: bool = False) -> None:
        super().__init__(dtype, shape)
        self.value, self.is_zero = value, is_zero

    def at(self, step: Step, point: Point) -> Lanes:
        return self.value


class Counting(Tile):
    def __init__(self, start: Index, size: Index, step: Index) -> None:
        super().__init__(i64, (size,))
        self._start, self._step = start, step

    def compute(self, step: Step, point: Point) -> Lanes:
        return affine(point[0], self._step, self._start)


class Computed(Tile):
    """`function(step, point)`."""

    def __init__(self, function: Callable[[Step, Point], Lanes], dtype: DType, shape: Shape) -> None:
        super().__init__(dtype, shape)
        self._function = function

    def compute(self, step: Step, point: Point) -> Lanes:
        return self._function(step, point)


class Reindexed(Tile):
    def __init__(self, source: Tile, shape: Shape, to_source: Callable[[Point], Point]) -> None:
        super().__init__(source.dtype, shape, [source])
        self._to_source = to_source

    def compute(self, step: Step, point: Point) -> Lanes:
        return self.inputs[0].at(step, self._to_source(point))


class Mapped(Tile):
    """`function(step, *lanes)` of the same element of each input."""

    def __init__(
        self, function: Callable[..., Lanes], dtype: DType, shape: Shape, inputs: Sequence[Tile], cost: int = 1
    ) -> None:
        super().__init__(dtype, shape, inputs)
        self._function, self.cost = function, cost

    def compute(self, step: Step, point: Point) -> Lanes:
        return self._function(step, *(each.at(step, point if each.shape else ()) for each in self.inputs))

    def passes_point(self, source: Tile) -> bool:
        return True


def mapped(name: str, dtype: DType, *inputs: Tile, attrs: Mapping[str, Any] | None = None, cost: int = 1) -> Tile:
    """An elementwise intrinsic of tiles, whose result has the type `dtype`."""
    shape = max((each.shape for each in inputs), key=len)
    return Mapped(lambda step, *lanes: step.apply(name, lanes, attrs), dtype, shape, inputs, cost)


def converted(tile: Tile, dtype: DType) -> Tile:
    return tile if tile.dtype is dtype else mapped("op.cast", dtype, tile, attrs={"dtype": dtype})


class Rounded(Mapped):
    """A tile rounded to a narrow float type. Storing it as that type need not round twice."""

    def __init__(self, source: Tile, narrow: DType) -> None:
        super().__init__(
            lambda step, lanes: step.convert(step.convert(lanes, narrow), f32), f32, source.shape, [source], 4
        )
        self.narrow = narrow


class Gathered(Tile):
    def __init__(self, source: Stored, shape: Shape, index: Sequence[Tile], mask: Tile, fill: Tile) -> None:
        super().__init__(source.dtype, shape, [source, mask, fill, *index])
        self._view = source.view
        self.is_scattered = not source.view.is_scratch and any(each.roots for each in index)
        self.cost = 20 if self.is_scattered else 4

    def compute(self, step: Step, point: Point) -> Lanes:
        fill, *index = (each.at(step, point if each.shape else ()) for each in self.inputs[2:])
        condition = partial(self.inputs[1].at, step, point if self.inputs[1].shape else ())
        # A read that is the same all along the row goes before the loop, where no assumption holds yet.
        mask = condition() if all(map(is_uniform, index)) else step.likely(condition)
        value = step.read(self._view, index, mask)
        outer = inner_axis(self.shape[:-1])
        if step.is_fast and self.is_scattered and outer is not None and isinstance(row := point[outer], int | Expr):
            self._fetch_ahead(step, point, outer, row)
        fills_itself = mask is True or getattr(self.inputs[2], "is_zero", False)
        return value if fills_itself else step.apply("op.select", [mask, value, fill])

    def _fetch_ahead(self, step: Step, point: Point, outer: int, row: Index) -> None:
        """The hardware can't guess which row is next. Past this tile's indices most often lie the next one's."""
        row_bytes, index = maximum(self.shape[-1] * self._view.dtype.itemsize, _GATHERED_AHEAD // 32), self.inputs[3:]
        ahead = row + maximum(_GATHERED_AHEAD // row_bytes, 1)
        if all(part.may_overrun() for each in index for part, _ in each.parts()):
            step = replace(step, is_guessing=True)
        else:
            ahead = minimum(ahead, self.shape[outer] - 1)
        following = (*point[:outer], ahead, *point[outer + 1 :])
        step.prefetch(self._view, [each.at(step, following if each.shape else ()) for each in index], is_alone=True)


class Deferred(Tile):
    """A tile that can only be made whole, by `fill(destination)`. It waits to learn where it is wanted."""

    def __init__(
        self, fill: Callable[[View], None], dtype: DType, shape: Shape, inputs: Sequence[Tile], onto: Tile | None = None
    ) -> None:
        super().__init__(dtype, shape, [*inputs, *([onto] if onto else [])])
        self.fill = fill
        self._onto = None if onto in inputs else onto  # an input that may share the destination

    def passes_point(self, source: Tile) -> bool:
        return source is self._onto
