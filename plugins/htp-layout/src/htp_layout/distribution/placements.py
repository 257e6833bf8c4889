"""How a tensor is spread over a mesh, as users write it."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import htp
from htp.diagnostics import choices_hint
from htp_layout.algebra.composition import coalesce
from htp_layout.algebra.integers import cdiv, checked_int
from htp_layout.algebra.layout import Layout, as_mode, checked_layout, joined
from htp_layout.algebra.strides import OFFSET, axis, steps_of


@dataclass(frozen=True, init=False, repr=False)
class Mesh:
    """A grid of ranks with named axes: `Mesh(dp=2, tp=4)`. Ranks are numbered with the last axis fastest."""

    axes: tuple[tuple[str, int], ...]

    def __init__(self, /, *unnamed: Any, **axes: int) -> None:
        hint = "write `lay.Mesh(tp=2)`"
        if unnamed or not axes:
            raise htp.Error("layout.bad-facet", "a mesh has one or more axes, given by name", hint=hint)
        for name, count in axes.items():
            if isinstance(count, bool) or not hasattr(count, "__index__") or count < 1 or not name.isidentifier():
                message = (
                    f"the mesh axis `{name}` can't have {count!r} ranks: it takes an identifier and a positive int"
                )
                raise htp.Error("layout.bad-facet", message, hint=hint)
        object.__setattr__(self, "axes", tuple((name, operator.index(count)) for name, count in axes.items()))
        # Finding the plugins imports them. One that runs ranks must be there before this rank can fail.
        htp.registry().extensions("mesh-runner")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.axes)

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self.count(*self.names)

    def count(self, *names: str) -> int:
        """The number of ranks along these axes."""
        return math.prod(map(self.__getitem__, names))

    def coordinates(self) -> Iterator[dict[str, int]]:
        """Each rank's position on every axis, in the order of the ranks."""
        for point in itertools.product(*(range(count) for _, count in self.axes)):
            yield dict(zip(self.names, point, strict=True))

    def position(self, names: tuple[str, ...], coordinates: Mapping[str, Any]) -> Any:
        """A rank's number among those that differ only on these axes, the last being fastest."""
        position: Any = 0
        for name in names:
            position = position * self[name] + coordinates[name]
        return position

    def __getitem__(self, name: str) -> int:
        if name not in self.names:
            hint = choices_hint(str(name), self.names, "axes")
            raise htp.Error("layout.unknown-axis", f"`{self}` has no axis {name!r}", hint=hint)
        return dict(self.axes)[name]

    def __repr__(self) -> str:
        return f"Mesh({', '.join(f'{name}={count}' for name, count in self.axes)})"


@dataclass(frozen=True, init=False, repr=False)
class _OverAxes:
    axes: tuple[str, ...]

    def __init__(self, *axes: str) -> None:
        if not axes or not all(isinstance(name, str) for name in axes) or len(set(axes)) < len(axes):
            kind = type(self).__name__
            message = f"`{kind}` takes the names of one or more different mesh axes, not {axes!r}"
            raise htp.Error("layout.bad-facet", message, hint=f'write `lay.{kind}("tp")`')
        object.__setattr__(self, "axes", axes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.axes))})"


class Shard(_OverAxes):
    """A dim cut into `cdiv(n, ranks)` elements for each rank along these mesh axes, the last axis being fastest."""


class Partial(_OverAxes):
    """The value is the sum of what the ranks along these mesh axes hold."""


@dataclass(frozen=True, repr=False)
class Replicate:
    """A dim that every rank holds whole."""

    axes: tuple[()] = ()

    def __repr__(self) -> str:
        return "Replicate()"


@dataclass(frozen=True, init=False, repr=False)
class Dist:
    """`Dist(mesh, *placements)`: a `Shard` or a `Replicate` for each dim, and a `Partial` if a sum is pending.

    With no `Shard` or `Replicate` at all, every dim is replicated.
    """

    mesh: Mesh
    dims: tuple[Shard | Replicate, ...]
    partial: tuple[str, ...]

    def __init__(self, mesh: Mesh, *placements: Shard | Replicate | Partial) -> None:
        hint = 'write `lay.Dist(mesh, lay.Replicate(), lay.Shard("tp"))`'
        if not isinstance(mesh, Mesh):
            raise htp.Error("layout.bad-facet", f"`Dist` starts with a `Mesh`, not {mesh!r}", hint=hint)
        for each in placements:
            if not isinstance(each, Shard | Replicate | Partial):
                message = f"{each!r} is not a `Shard(...)`, a `Replicate()` or a `Partial(...)`"
                raise htp.Error("layout.bad-facet", message, hint=hint)
        used = [name for each in placements for name in each.axes]
        mesh.count(*used)
        if repeated := [name for name in used if used.count(name) > 1]:
            message = f"the mesh axis {repeated[0]!r} is used twice in {placements!r}"
            raise htp.Error("layout.bad-facet", message, hint="an axis shards one dim, or holds a pending sum")
        pending = {name for each in placements if isinstance(each, Partial) for name in each.axes}
        object.__setattr__(self, "mesh", mesh)
        object.__setattr__(self, "dims", tuple(each for each in placements if not isinstance(each, Partial)))
        object.__setattr__(self, "partial", tuple(name for name in mesh.names if name in pending))

    def layout(self, shape: Sequence[int]) -> Layout:
        """Where each element is: its coordinates on the mesh, and its offset in that rank's row-major shard.

        A sharded dim is padded to `cdiv(n, ranks)` for each rank. The other mesh axes hold replicas, or, where a sum
        is pending, terms of it.
        """
        dims = checked_dims(self, shape)
        if OFFSET in self.mesh.names:
            message = f"`{self.mesh}` has no layout: the axis {OFFSET!r} is the position in a rank's memory"
            raise htp.Error("layout.bad-facet", message, hint="rename the mesh axis")
        modes, stride = [], 1
        for size, placement in reversed(dims):
            local = cdiv(size, self.mesh.count(*placement.axes))
            ranks = [(self.mesh[name], axis(name)) for name in reversed(placement.axes)]
            modes.append(Layout(*as_mode([(local, stride), *ranks])))
            stride *= local
        sharding = {name for placement in self.dims for name in placement.axes}
        replicas = {name: count for name, count in self.mesh.axes if name not in sharding}
        return Layout(*joined(reversed(modes)), replicas=replicas)

    @classmethod
    def from_layout(cls, layout: Layout, mesh: Mesh) -> Dist:
        """The distribution that has this layout. A layout can't say that a sum is pending, so none is."""
        modes = list(checked_layout(layout, "Dist.from_layout"))
        whole = Layout(*joined(modes), replicas=layout.replicas, swizzle=layout.swizzle)
        slowest_first = [[name for _, each in reversed(mode.leaves) for name, _ in steps_of(each)] for mode in modes]
        sharding = [[name for name in dict.fromkeys(names) if name != OFFSET] for names in slowest_first]
        used = [name for names in sharding for name in names]
        if len(set(used)) == len(used) and set(used) <= set(cls(mesh).mesh.names):
            dist = cls(mesh, *(Shard(*names) if names else Replicate() for names in sharding))
            if coalesce(dist.layout(layout.sizes), by_mode=True) == coalesce(whole, by_mode=True):
                return dist
        hint = "a `Dist` gives each rank one row-major block, and has replicas on every other axis of the mesh"
        raise htp.Error("layout.no-conversion", f"`{layout}` is no distribution over `{mesh}`", hint=hint)

    def __repr__(self) -> str:
        parts = [self.mesh, *self.dims, *([Partial(*self.partial)] if self.partial else [])]
        return f"Dist({', '.join(map(repr, parts))})"


def checked_sizes(shape: Any, least: int = 1) -> tuple[int, ...]:
    if not isinstance(shape, tuple | list):
        raise htp.Error("layout.bad-layout", f"a shape can't be {shape!r}", hint="give a tuple, with each dim's size")
    return tuple(checked_int(size, "a size", least) for size in shape)


def checked_dims(dist: Dist, shape: Any, least: int = 1) -> list[tuple[int, Shard | Replicate]]:
    """Each dim's size, with its placement."""
    sizes = checked_sizes(shape, least)
    if not isinstance(dist, Dist) or len(dist.dims) not in (0, len(sizes)):
        message = f"`{dist!r}` is not a distribution of the shape {sizes}"
        raise htp.Error("layout.bad-facet", message, hint="give a `Dist` with a `Shard` or `Replicate` for each dim")
    return list(zip(sizes, dist.dims or [Replicate()] * len(sizes), strict=True))
