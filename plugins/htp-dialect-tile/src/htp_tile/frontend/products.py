"""Matrix products and their relatives."""

from __future__ import annotations

import re
from typing import Any

from htp_tile.dtypes import DType, bool_, i8
from htp_tile.frontend import reductions, shaping
from htp_tile.frontend.broadcasting import common_shape, conform, mismatch, require_equal, stretch
from htp_tile.frontend.promotion import as_tile, literal, meet, summed, typed
from htp_tile.frontend.tracer import emit, error
from htp_tile.frontend.values import Tile, describe, result, spell
from htp_tile.symbolic import product


def _operand_type(a: Tile, b: Tile) -> DType:
    dtype = meet(a.dtype, b.dtype)
    return i8 if dtype is bool_ else dtype


def matmul(left: Any, right: Any, precision: str = "exact") -> Tile:
    if precision not in ("exact", "tf32"):
        raise error("tile.bad-argument", f"{precision!r} is not a precision of `matmul`", 'use "exact" or "tf32"')
    a, b = as_tile(left), as_tile(right)
    problem = f"the shapes {spell(a.extents)} and {spell(b.extents)} can't be multiplied as matrices"
    if not a.ndim or not b.ndim:
        raise mismatch(problem, "multiply by a scalar with `*`")
    dtype = _operand_type(a, b)
    rows, columns = a.ndim > 1, b.ndim > 1
    a, b = typed(a if rows else a[None, :], dtype), typed(b if columns else b[:, None], dtype)
    hint = "the last axis on the left must equal the last but one on the right; is a `.T` missing?"
    b = conform(b, (*b.extents[:-2], a.extents[-1], b.extents[-1]), problem, hint)
    batch, unit = common_shape([(each.extents[:-2], each.unit[:-2]) for each in (a, b)])
    operands = (stretch(each, (*batch, *each.extents[-2:]), problem).operand for each in (a, b))
    attrs = {} if precision == "exact" else {"precision": precision}
    made = result("matmul", *operands, dtype=summed(dtype), unit=(*unit, a.unit[-2], b.unit[-1]), **attrs)
    kept: Tile = made[..., slice(None) if rows else 0, slice(None) if columns else 0]
    return kept


def dot(left: Any, right: Any) -> Any:
    a, b = as_tile(left), as_tile(right)
    if not a.ndim or not b.ndim:
        return a * right if a.ndim else b * left
    if b.ndim <= 2:
        return matmul(a, b)
    first, second = [f"a{n}" for n in range(a.ndim - 1)], [f"b{n}" for n in range(b.ndim - 1)]
    return _contract(a, [*first, "k"], b, [*second[:-1], "k", second[-1]], {*first, *second})[0]


def outer(left: Any, right: Any) -> Any:
    return shaping.flattened(left)[:, None] * shaping.flattened(right)[None, :]


def einsum(subscripts: Any, operands: tuple[Any, ...]) -> Tile:
    tiles = [as_tile(each) for each in operands]
    inputs, output = _parse(subscripts, tiles)
    terms = [_diagonal(tile, labels) for tile, labels in zip(tiles, inputs, strict=True)]
    tile, labels = terms[0]
    for at, (other, other_labels) in enumerate(terms[1:], 2):
        needed = {*output, *(label for _, later in terms[at:] for label in later)}
        tile, labels = _contract(tile, labels, other, other_labels, needed)
    tile, labels = _summed_to(tile, labels, set(output))
    ordered: Tile = shaping.transpose(tile, [labels.index(label) for label in output])
    return ordered


def _parse(subscripts: Any, tiles: list[Tile]) -> tuple[list[list[str]], list[str]]:
    """Each operand's labels and the result's. An axis under `...` is labelled by its distance from the end."""

    def wrong(problem: str) -> Exception:
        return error("tile.bad-argument", f"{problem} in the subscripts {subscripts!r}", 'write them as in "ij,jk->ik"')

    term = r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*"
    text = subscripts.replace(" ", "") if isinstance(subscripts, str) else "?"
    if not re.fullmatch(rf"{term}(,{term})*(->{term})?", text):
        raise wrong("there is a mistake")
    left, arrow, right = text.partition("->")
    if len(left.split(",")) != len(tiles):
        raise wrong(f"there are not {len(tiles)} operands")

    def expand(written: str, hidden: int) -> list[str]:
        head, dots, tail = written.partition("...")
        return [*head, *(f".{n}" for n in range(hidden * bool(dots), 0, -1)), *tail]

    pairs = list(zip(left.split(","), tiles, strict=True))
    inputs = [expand(written, tile.ndim - len(written.replace("...", ""))) for written, tile in pairs]
    for labels, tile in zip(inputs, tiles, strict=True):
        if len(labels) != tile.ndim:
            raise wrong(f"{describe(tile)} does not have as many labels as axes")
    every = [label for labels in inputs for label in labels]
    hidden = len({label for label in every if label[0] == "."})
    once = "".join(sorted(label for label in every if label[0] != "." and every.count(label) == 1))
    output = expand(right if arrow else "..." + once, hidden)
    if len(set(output)) < len(output) or not set(output) <= set(every):
        raise wrong("a label of the result is repeated or unknown")
    return inputs, output


def _diagonal(tile: Tile, labels: list[str]) -> tuple[Tile, list[str]]:
    distinct = list(dict.fromkeys(labels))
    if len(distinct) == len(labels):
        return tile, labels
    shape = tuple(tile.extents[labels.index(label)] for label in distinct)
    index = []
    for label, extent in zip(labels, tile.extents, strict=True):
        axis = distinct.index(label)
        require_equal(extent, shape[axis], f"the axes labelled `{label}` differ", "a repeated label takes a diagonal")
        line = Tile(emit("arange", 0, shape[axis], 1))[
            tuple(slice(None) if each == label else None for each in distinct)
        ]
        index.append(stretch(line, shape).operand)
    return Tile(emit("gather", tile.operand, tuple(index), True, literal(0, tile.dtype))), distinct


def _summed_to(tile: Tile, labels: list[str], needed: set[str]) -> tuple[Tile, list[str]]:
    axes = [axis for axis, label in enumerate(labels) if label not in needed]
    return reductions.reduce("sum", tile, axes, False) if axes else tile, [each for each in labels if each in needed]


def _contract(a: Tile, left: list[str], b: Tile, right: list[str], needed: set[str]) -> tuple[Tile, list[str]]:
    (a, left), (b, right) = _summed_to(a, left, needed | set(right)), _summed_to(b, right, needed | set(left))
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows, columns = [label for label in left if label not in right], [label for label in right if label not in left]
    a = shaping.transpose(a, [left.index(label) for label in (*rows, *batch, *inner)])
    b = shaping.transpose(b, [right.index(label) for label in (*columns, *batch, *inner)])
    m, n, count = len(rows), len(columns), len(batch)
    shared, shared_unit = common_shape([(a.extents[m:], a.unit[m:]), (b.extents[n:], b.unit[n:])])
    problem = f"the axes labelled {', '.join((*batch, *inner))} are {spell(a.extents[m:])} and {spell(b.extents[n:])}"
    shape = (*shared[:count], *a.extents[:m], *b.extents[:n])
    unit = (*shared_unit[:count], *a.unit[:m], *b.unit[:n])
    matrices = []
    for tile, own, is_left in ((a, m, True), (b, n, False)):
        tile = stretch(tile, (*tile.extents[:own], *shared), problem)
        free, contracted = [*range(own)], [*range(own + count, tile.ndim)]
        order = [*range(own, own + count), *(free + contracted if is_left else contracted + free)]
        sizes = product(tile.extents[:own]), product(shared[count:])
        matrices.append(
            _regrouped(shaping.transpose(tile, order), (*shared[:count], *(sizes if is_left else sizes[::-1])))
        )
    return Tile(_regrouped(matmul(matrices[0], matrices[1]), shape).operand, unit), [*batch, *rows, *columns]


def _regrouped(tile: Tile, shape: tuple[Any, ...]) -> Tile:
    return Tile(tile.operand if tile.extents == shape else emit("reshape", tile.operand, shape))
