"""The matrix product: the shapes and strides at run time choose among its routines."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from htp_passes.machine import SKINNY
from htp_passes.vector.blocked import packed_batch, packed_product
from htp_passes.vector.direct import direct_product, is_direct
from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import is_crosswise
from htp_passes.vector.skinny import dots, scaled_rows
from htp_passes.vector.tiles import Stored
from htp_passes.vector.transposes import copy_crosswise
from htp_passes.vector.views import View
from htp_tile.normal.types import whole
from htp_tile.normal.values import Operand
from htp_tile.symbolic import Index

_TURNED_VECTORS = 8  # up to so many of rows, transposing them and the result costs less than transposing `b`
_DEEP, _TALL = 64, 16  # the depth and the rows that repay a copy of a few columns
_LOW = 16  # with so few rows, a batch's matrices fill register tiles badly one by one
_SHARING_ROWS = 96


def multiply(nests: Nests, c: View, a: View, b: View, accumulates: bool) -> None:
    """`c = a @ b`, or `c += a @ b`."""
    while len(c.shape) > 2 and b.strides[-3] == 0 and all(_rows_continue(view) for view in (c, a)):
        c, a, b = _stacked(c), _stacked(a), b.narrowed(len(b.shape) - 3, 0)
    sharing: _Sharing | None = None
    if len(c.shape) > 2 and b.strides[-3] == 0:
        c, a = _stacked_by_copy(nests, c, a) if a.is_scratch and _rows_continue(c) else (c, a)
        sharing = _Sharing.of(nests, c, a, b)
    batch = c.shape[:-2] if sharing is None else (*c.shape[:-3], sharing.calls)
    with nests.points(batch) as point:
        c, a, b = (view.sliced([*point, *whole(view.shape[-2:])]) for view in (c, a, b))
        _choose_routine(nests, c, a, b, accumulates, sharing)


@dataclass(frozen=True)
class _Sharing:
    """If it `pays`, one call packs a common right matrix for a whole batch. That call ends in `arguments`."""

    pays: Operand
    calls: Index
    arguments: tuple[Index, Index, Index]

    @classmethod
    def of(cls, nests: Nests, c: View, a: View, b: View) -> _Sharing | None:
        (count, m, n), k, at_most = c.shape[-3:], a.shape[-1], nests.at_most
        is_wide = at_most(2 * nests.machine.blocking(c.dtype).columns + 1, n)
        is_large = at_most(nests.machine.l1 + 1, k * n * b.dtype.itemsize)
        pays = nests.where(
            at_most(2, count), at_most(_LOW + 1, m), at_most(_SHARING_ROWS, count * m), is_wide, is_large
        )
        if pays is False:
            return None
        arguments = nests.either(pays, count, 1, "together"), a.strides[-3], c.strides[-3]
        return cls(pays, nests.either(pays, 1, count, "calls"), arguments)


def _choose_routine(nests: Nests, c: View, a: View, b: View, accumulates: bool, sharing: _Sharing | None) -> None:
    (m, n), k, builder, where, at_most = c.shape, a.shape[1], nests.builder, nests.where, nests.at_most
    a_is_along, b_is_along = nests.is_one(a.strides[1]), nests.is_one(b.strides[0])
    mirrored = [view.transposed((1, 0)) for view in (c, b, a)]

    def call(build: Callable[..., None], c: View, a: View, b: View, *, last: tuple[Index, ...] = ()) -> None:
        routine = nests.module.routine(
            f"{build.__name__}_{a.dtype}_{b.dtype}_{c.dtype}", partial(build, c.dtype, a.dtype, b.dtype)
        )
        matrices = (argument for view in (c, a, b) for argument in nests.matrix_arguments(view))
        builder.do("call", routine, *c.shape, a.shape[1], *matrices, accumulates, *last)

    def is_turned() -> Operand:
        fits = c.dtype is a.dtype is b.dtype and not b.runs_along(1)
        return fits and where(
            at_most(m, _TURNED_VECTORS * nests.machine.lanes), at_most(2 * m, n), at_most(m, k), b_is_along
        )

    def turned() -> None:
        """The transpose of the product, whose left matrix is `b` as it lies."""
        rows, sums = nests.scratch(a.dtype, (k, m)), nests.scratch(c.dtype, (n, m))
        copy_crosswise(nests, rows, mirrored[2], 0)
        if accumulates:
            copy_crosswise(nests, sums, mirrored[0], 0)
        call(direct_product, sums, mirrored[1], rows)
        copy_crosswise(nests, c, sums.transposed((1, 0)), 0)

    def by_dots() -> None:
        """`b` is narrow, so it is cheap to lay its columns along memory."""
        columns, is_apart = mirrored[1], k != 1 and b_is_along is not True and builder.op("ne", b.strides[0], 1)
        if is_apart is not False:
            copy = nests.scratch(b.dtype, (nests.either(is_apart, n, 0, "copied"), k))
            with builder.when(is_apart):
                copy_crosswise(nests, replace(copy, shape=(n, k)), columns, 0)
            columns = nests.either_view(is_apart, copy, columns)
        call(dots, c, a, columns.transposed((1, 0)))

    def has_few_columns() -> Operand:
        repays_copy = nests.where_any(at_most(n, 1), where(at_most(_DEEP, k), at_most(_TALL, m)))
        return where(at_most(n, SKINNY), at_most(n, m), a_is_along, nests.where_any(b_is_along, repays_copy))

    def choose(cases: list[tuple[Callable[[], Operand], Callable[[], None]]]) -> None:
        (condition, then), *others = cases
        builder.choose(condition(), then, lambda: choose(others))

    is_same = a.dtype is b.dtype  # then the mirrored product shares its routine
    packing, last = (packed_batch, sharing.arguments) if sharing else (packed_product, ())
    packed = partial(call, packing, c, a, b, last=last)
    choose(
        [
            (lambda: sharing is not None and sharing.pays, packed),
            (lambda: where(is_same, at_most(n, 1), is_crosswise(nests, a)), partial(call, scaled_rows, *mirrored)),
            (has_few_columns, by_dots),
            (lambda: where(at_most(m, SKINNY), a_is_along, b_is_along), partial(call, dots, *mirrored)),
            (lambda: n != 1 and is_direct(nests, c, a, b), partial(call, direct_product, c, a, b)),
            (lambda: n == 1 or at_most(m, SKINNY), partial(call, scaled_rows, c, a, b)),
            (is_turned, turned),
            (lambda: True, packed),
        ]
    )


def _rows_continue(view: View) -> bool:
    return view.strides[-3] == view.shape[-2] * view.strides[-2]


def _stacked_by_copy(nests: Nests, c: View, a: View) -> tuple[View, View]:
    """The same batch, or if its matrices are low, a batch of one tall copy of them."""
    *batch, count, rows, depth = a.shape
    stacks = nests.where(nests.at_most(2, count), nests.at_most(rows, _LOW))
    if stacks is False:
        return c, a
    shape = *batch, nests.either(stacks, count, 0, "copied"), rows, depth
    copy = nests.scratch(a.dtype, shape, padded=depth != 1)  # a single column's padding would part the matrices
    nests.write(copy, Stored(a.reshaped(copy.shape, a.strides)))
    outer = *batch, nests.either(stacks, 1, count, "count"), nests.either(stacks, count * rows, rows, "rows")
    either = replace(nests.either_view(stacks, copy, a), shape=(*outer, depth), is_scratch=True)
    return c.reshaped((*outer, c.shape[-1]), c.strides), either


def _stacked(view: View) -> View:
    """A batch of matrices as one tall one, so that they share the packing of a common right matrix."""
    *batch, count, rows, columns = view.shape
    return view.reshaped((*batch, count * rows, columns), (*view.strides[:-3], *view.strides[-2:]))
