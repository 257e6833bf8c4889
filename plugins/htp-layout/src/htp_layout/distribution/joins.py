"""The join rule of each intrinsic: which axes of its operands and results go together, as in an einsum.

Axes with one label are sharded alike. One with no label must be whole on every rank, and a label that no result has
is reduced. An intrinsic that has no rule here, an outsider's too, gets whole operands unless it is elementwise.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from htp_layout.distribution.views import source_axes
from htp_tile.dtypes import bool_
from htp_tile.normal.statements import Op
from htp_tile.normal.types import TileType
from htp_tile.normal.values import Value, is_tensor, type_of
from htp_tile.symbolic import Expr, Index

Path = tuple[int, ...]  # of an operand, through the tuples among a statement's arguments
Labels = tuple[int | None, ...]
_DEPTH = -1
POINTWISE = ("op.gather", "op.scatter", "op.atomic")


@dataclass
class Join:
    """The statement is linear in its `terms` taken together, and in any one of its `factors`."""

    operands: dict[Path, Labels]
    result: Labels = ()
    terms: Sequence[Path] = ()
    factors: Sequence[Path] = ()
    combine: str = "sum"
    shifts: dict[int, Index] = field(default_factory=dict)  # by label: where the result starts on the operand's axis


def operand_at(args: tuple[Any, ...], path: Path) -> Any:
    found: Any = args
    for at in path:
        found = found[at]
    return found


def with_operand(args: tuple[Any, ...], path: Path, operand: Any) -> tuple[Any, ...]:
    at, *rest = path
    return (*args[:at], with_operand(args[at], tuple(rest), operand) if rest else operand, *args[at + 1 :])


def _paths(argument: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(argument, tuple):
        for at, item in enumerate(argument):
            yield from _paths(item, (*path, at))
    else:
        yield path, argument


def _rank(operand: Any) -> int:
    return len(operand.shape) if isinstance(operand, Value) else 0


def _alike(op: Op, positions: Sequence[int], whole: int | None = None) -> dict[Path, Labels]:
    """The tiles and scalars at these positions, which have one shape."""
    return {
        path: tuple(None if axis == whole else axis for axis in range(_rank(operand)))
        for at in positions
        for path, operand in _paths(op.args[at], (at,))
        if isinstance(operand, Value | Expr | int | float) and not is_tensor(operand)
    }


def join_of(op: Op, as_typed: bool = False) -> Join:
    """For a statement that touches memory, the rule covers its tiles and scalars.

    `as_typed` gives the rule that users are held to, which lets a pending sum through a cast that rounds or wraps.
    Such a sum is in fact done first.
    """
    axes: Labels = tuple(range(_rank(op.results[0]))) if op.results else ()
    axis, first = op.attrs.get("axis"), [(0,)]
    if op.intrinsic.elementwise:
        return _elementwise(op, Join(_alike(op, range(len(op.args))), axes), as_typed)
    match op.name:
        case "op.wrap_index":
            return Join(_alike(op, (0, 2)), axes)
        case "op.full" | "layout.annotate" | "layout.relayout":
            return Join(_alike(op, (0,)), axes if op.name != "op.full" else (None,) * len(axes), first)
        case "op.broadcast":
            same = tuple(at if old == op.result.shape[at] else None for at, old in enumerate(type_of(op.args[0]).shape))
            return Join({(0,): same}, same or (None,) * len(axes), first)
        case "op.slice" | "op.transpose" | "op.reshape" if isinstance(op.args[0], Value):
            links = source_axes(op)
            shifts = {link[0]: link[1] for link in links if link}
            kept = tuple(at if at in shifts else None for at in range(_rank(op.args[0])))
            return Join({(0,): kept}, tuple(link and link[0] for link in links), first, shifts=shifts)
        case "op.concatenate":
            parts = _alike(op, (0,), axis)
            return Join(parts, next(iter(parts.values())), list(parts))
        case "op.reduce":
            kind = op.attrs["kind"]
            operands = _alike(op, (0,), axis if kind.startswith("arg") else None)
            kept = tuple(at for at in range(_rank(op.args[0])) if at != axis)
            return Join(operands, kept, first if kind == "sum" else (), combine=kind)
        case "op.accumulate" | "op.argsort":
            return Join(_alike(op, (0,), axis), tuple(None if at == axis else at for at in axes))
        case "op.scan":
            return Join(_alike(op, (1, 2), axis), tuple(None if at == axis else at for at in axes))
        case "op.fold":
            return Join(_alike(op, (1, 2, 3), axis), tuple(at for at in range(len(axes) + 1) if at != axis))
        case "op.matmul" if len(op.args) == 2:
            *batch, rows, columns = axes
            return Join({(0,): (*batch, rows, _DEPTH), (1,): (*batch, _DEPTH, columns)}, axes)
        case "op.gather" | "op.scatter" | "op.atomic":
            source = {} if is_tensor(op.args[0]) else {(0,): (None,) * _rank(op.args[0])}
            return Join(source | _alike(op, range(1, len(op.args))), axes)
    tiles = ((path, each) for path, each in _paths(op.args) if isinstance(each, Value))
    whole: dict[Path, Labels] = {path: (None,) * _rank(each) for path, each in tiles if isinstance(each.type, TileType)}
    return Join(whole, (None,) * len(axes))


def _elementwise(op: Op, join: Join, as_typed: bool) -> Join:
    paths = list(join.operands)
    if op.name in ("op.add", "op.sub", "op.neg"):
        join.terms = paths
    elif op.name == "op.select":
        join.terms = paths[1:]
    elif op.name in ("op.mul", "op.div"):
        join.factors = paths if op.name == "op.mul" else paths[:1]
    elif op.name == "op.cast":
        old, new = type_of(op.args[0]).dtype, op.result.dtype
        is_linear = (old.is_float and new.bits > old.bits) if new.is_float else old.is_integer and new.bits <= old.bits
        is_allowed = new is not bool_ and (new.is_float or not old.is_float)
        join.terms = paths if is_allowed and (is_linear or as_typed) else ()
    return join
