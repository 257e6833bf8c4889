"""The intrinsics that each rank runs, written `mesh.NAME`. Their references are the engine for one process."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

import htp
from htp_layout.distribution.collectives import DISTRIBUTED, shard_size, shard_start
from htp_layout.distribution.placements import Mesh
from htp_tile.calling.memory import aligned_empty
from htp_tile.contracts import Effects, IntrinsicSet
from htp_tile.dtypes import DType
from htp_tile.normal.types import Shape, TensorType, TileType
from htp_tile.normal.values import Callee, Operand
from htp_tile.portable.memory import empty
from htp_tile.portable.rules import OP, indices, require, tensor, tile_or_tensor
from htp_tile.reference.turns import meet, take_turns

MESH = IntrinsicSet("mesh")
EXCHANGES = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all")
GIVING = tuple(f"mesh.{name}" for name in (*EXCHANGES, "shift"))
WAITING = (*GIVING, "mesh.merge")
Axes = tuple[str, ...]
Ints = tuple[int, ...]
_COMBINE = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_GIVES_COPY = Effects(reads=(0,), allocates=True, observable=True)
_here: ContextVar[tuple[Mesh, Mapping[str, int]]] = ContextVar("rank")


def _meet(name: str, over: Axes, offer: Any, settle: Callable[[list[Any]], list[Any]]) -> Any:
    mesh, rank = _here.get()

    def stuck() -> htp.Error:
        shown = ", ".join(f"{axis}={at}" for axis, at in rank.items())
        return _mismatch(
            f"the rank at {shown} waits at this `{name}`, which others along {', '.join(over)} never reach"
        )

    group = tuple(at for axis, at in rank.items() if axis not in over)
    return meet((name, over, group), mesh.position(over, rank), mesh.count(*over), offer, settle, stuck)


def _mismatch(message: str) -> htp.Error:
    hint = "have every rank reach the same collectives in the same order, with values of the same type and shape"
    return htp.Error("run.mesh-mismatch", message, hint=hint)


def _exchange_rule(x: Operand, at: Shape, to: Shape, shape: Shape, *, over: Axes, combine: str = "") -> Any:
    source = tile_or_tensor(x)
    require(len(indices(*at)) == len(indices(*to)) == len(shape) == len(source.shape), "the ranks differ")
    require(combine in ("", *_COMBINE), "unknown reduction")
    return type(source)(source.dtype, indices(*shape))


def _exchange(name: str, x: Any, at: Ints, to: Ints, shape: Ints, *, over: Axes, combine: str = "") -> Any:
    def settle(offers: list[Any]) -> list[Any]:
        blocks = [(block, start) for block, start, _ in offers]
        kinds = {(block.dtype, block.shape if name == "all_reduce" else block.ndim) for block, _ in blocks}
        if len(kinds) > 1:
            raise _mismatch(f"the ranks bring {', '.join(f'{b.dtype}{list(b.shape)}' for b, _ in blocks)} to `{name}`")
        made: dict[Any, Any] = {}
        return [
            made[wish].copy() if wish in made else made.setdefault(wish, _assemble(blocks, wish[0], wish[1], combine))
            for *_, wish in offers
        ]

    return _meet(name, over, (np.asarray(x), at, (to, shape)), settle)


def _assemble(blocks: list[tuple[Any, Ints]], to: Ints, shape: Ints, combine: str) -> Any:
    """The terms are taken in the order of the ranks, so that every rank gets the same bits."""
    dtype = blocks[0][0].dtype
    is_narrow = bool(combine) and dtype.kind not in "biu" and dtype.itemsize < 4
    result, filled = aligned_empty(shape, np.dtype(np.float32) if is_narrow else dtype), set()
    for block, start in blocks:
        low = tuple(map(max, start, to))
        high = tuple(min(a + n, b + m) for a, n, b, m in zip(start, block.shape, to, shape, strict=True))
        if any(a >= b for a, b in zip(low, high, strict=True)):
            continue
        source, place = _between(block, start, low, high), _between(result, to, low, high)
        if low in filled:
            _COMBINE[combine](place, source.astype(place.dtype, copy=False), out=place)
        else:
            place[...] = source
        filled.add(low)
    return result.astype(dtype, copy=False)


def _between(array: Any, origin: Ints, low: Ints, high: Ints) -> Any:
    return array[(*(slice(a - at, b - at) for a, b, at in zip(low, high, origin, strict=True)), ...)]


for _name in EXCHANGES:
    _reference = partial(_exchange, _name)
    _reference.__doc__ = (
        "Each rank along these mesh axes brings a block that lies `at` some offsets, and gets the block of this shape "
        "that lies at `to`. Where blocks coincide, they are combined."
    )
    MESH.declare(_exchange_rule, _name, effects=_GIVES_COPY)(_reference)


def _shift_rule(x: Operand, shape: Shape, by: Operand, *, over: Axes) -> TileType | TensorType:
    source = tile_or_tensor(x)
    require(len(shape) == len(source.shape), "the ranks differ")
    return type(source)(source.dtype, indices(*shape, by)[:-1])


@MESH.declare(_shift_rule, effects=_GIVES_COPY)
def shift(x: Any, shape: Ints, by: int, *, over: Axes) -> Any:
    """The value of the rank that is `by` places earlier in the ring, which has this shape."""

    def settle(offers: list[Any]) -> list[Any]:
        if len({(block.dtype, steps % len(offers)) for block, _, steps in offers}) > 1:
            raise _mismatch("the ranks shift values of different types, or by different distances")
        sent = [offers[(at - by) % len(offers)][0] for at in range(len(offers))]
        for block, (_, wanted, _) in zip(sent, offers, strict=True):
            if block.shape != wanted:
                raise _mismatch(f"a rank is sent the shape {block.shape}, but expects {wanted}")
        return [block.copy() for block in sent]

    return _meet("shift", over, (np.asarray(x), shape, by), settle)


@MESH.declare(lambda x, before, *, over: tensor(x) and None, effects=Effects(reads=(0,), writes=(0,), observable=True))
def merge(x: Any, before: Any, *, over: Axes) -> None:
    """Give every rank's copy of a tensor the elements that any of them has changed since `before`."""

    def settle(offers: list[Any]) -> list[Any]:
        bits = f"u{x.itemsize}"
        merged = offers[0][0].copy()
        for now, earlier in offers[1:]:
            np.copyto(merged, now, where=now.view(bits) != np.asarray(earlier).view(bits))
        return [merged] * len(offers)

    x[...] = _meet("merge", over, (x, before), settle)


@MESH.declare(OP.intrinsics["empty"].rule, effects=Effects(allocates=True))
def buffer(shape: Ints, *, dtype: DType, **layout: Any) -> Any:
    """As `op.empty`, but a tensor of this rank's own, which lasts from one kernel to the next."""
    return empty(shape, dtype=dtype, **layout) if layout else aligned_empty(shape, dtype.dtype)


@MESH.declare(lambda *rank, mesh, over: None, effects=Effects(observable=True, meets=True), needs=DISTRIBUTED)
def enter(*rank: int, mesh: Any, over: Axes) -> None:
    """The loop that this begins has one iteration for each rank along these axes of the mesh."""
    _here.set((Mesh(**dict(mesh)), dict(zip(over, rank, strict=True))))


def _run_rule(program: Callee, scalars: Any, lengths: Shape, tensors: Any, *, mesh: Any, **_: Any) -> None:
    count = len(mesh) + len(scalars) + 2 * len(indices(*lengths)) + len(tensors)
    require(len(program.parameters) == count, "the number of arguments differs")


@MESH.declare(_run_rule, effects=Effects(reads=(3,), writes=(3,), observable=True))
def run(
    program: Callable[..., Any],
    scalars: tuple[Any, ...],
    lengths: Ints,
    tensors: tuple[Any, ...],
    *,
    mesh: Any,
    cuts: tuple[Axes, ...],
    places: tuple[tuple[tuple[Axes, ...], Axes, bool], ...],
) -> None:
    """Scatter the tensors, run the program on every rank, and gather what it wrote.

    The program gets the rank's coordinates, the scalars, the start and size of its shard of each length under the
    matching `cuts`, and its shards. A tensor's place is the mesh axes of each dim, the pending ones, and whether it is
    written.
    """
    grid = Mesh(**dict(mesh))
    terms: list[tuple[Any, Any]] = []

    def piece(length: int, over: Axes, rank: Mapping[str, int]) -> tuple[int, int]:
        at, ranks = grid.position(over, rank), grid.count(*over)
        return shard_start(length, at, over=over, ranks=ranks), shard_size(length, at, over=over, ranks=ranks)

    def shard(whole: Any, dims: tuple[Axes, ...], pending: Axes, is_written: bool, rank: Mapping[str, int]) -> Any:
        """The first rank that holds a shard gets the caller's own memory."""
        pieces = (piece(length, over, rank) for length, over in zip(whole.shape, dims, strict=True))
        view = whole[(*(slice(start, start + size) for start, size in pieces), ...)]
        others = {axis for axis, at in rank.items() if at and not any(axis in over for over in dims)}
        if others.isdisjoint(pending):
            return view.copy(order="K") if others and is_written else view
        term = np.zeros_like(view)
        if is_written and others.issubset(pending):
            terms.append((view, term))
        return term

    def play(rank: Mapping[str, int], shards: list[Any]) -> None:
        _here.set((grid, rank))
        pieces = (number for length, over in zip(lengths, cuts, strict=True) for number in piece(length, over, rank))
        program(*rank.values(), *scalars, *pieces, *shards)

    take_turns(
        [
            partial(play, rank, [shard(whole, *place, rank) for whole, place in zip(tensors, places, strict=True)])
            for rank in grid.coordinates()
        ]
    )
    for view, term in terms:
        view += term
