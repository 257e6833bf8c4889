"""What fills or empties each object of a stream: a box of a tensor, and then as much of the dump as is left."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from htp_aie.cores.program import RECORD, Program
from htp_aie.cores.steps import COLUMN, ROW
from htp_aie.emitting.arenas import OUTPUTS, SCRATCH, Arenas, Place
from htp_aie.emitting.evaluation import Visit
from htp_aie.emitting.patterns import Dims, Pattern, coalesced
from htp_aie.hardware import WORD
from htp_aie.mapping.streams import has_rows
from htp_aie.mapping.views import View, constant
from htp_tile.normal.types import TensorType


@dataclass
class Pieces:
    """Arrays that end in the axes of the cores: the word where each piece `starts`, and the number of its pattern."""

    visit: Visit
    starts: Any
    kinds: Any
    patterns: list[Pattern]
    root: str = ""
    box: tuple[Any, Any] | None = None  # its lowest and highest positions, along a new first axis


def pieces_of(visit: Visit, program: Program, words: int, arenas: Arenas) -> Pieces:
    """The first pattern is that of an object that is not wanted."""
    shape, unwanted = visit.time.shape, Pattern(SCRATCH, ())
    if visit.op is None:
        first, number = arenas.new_records(visit.time.size), visit.values[COLUMN] * shape[0] + visit.values[ROW]
        patterns = [unwanted, Pattern(OUTPUTS, ((RECORD // WORD, 1),))]
        return Pieces(visit, (first + number * RECORD) // WORD, np.ones(shape, np.int64), patterns)
    op, given = visit.op, visit.op.args[0]
    view = program.survey.view(given) if isinstance(getattr(given, "type", None), TensorType) else None
    place = arenas.places[view.root.name if view else str(given)]
    view = view or View(place.value, ())
    lows = [np.broadcast_to(visit.of(each), shape) for each in view.lowest()]
    highs, is_wanted = _highest(visit, view, program, lows), np.broadcast_to(visit.is_wanted, shape)
    for low, high, length in zip(lows, highs, view.root.shape, strict=False):  # outside, a check has failed
        is_wanted = is_wanted & (low >= 0) & (low <= high) & ((low if op.name == "stream.receive" else high) < length)
    starts = sum((low * stride for low, stride in zip(lows, place.strides, strict=True)), np.full(shape, place.offset))
    if op.name == "stream.receive":
        kinds, dims = (
            is_wanted.astype(np.int64),
            [_stretched(_dims(view, place, op.attrs["most"], op.attrs["pitch"]), words)],
        )
    else:
        kinds, dims = _of_stores(visit, view, place, is_wanted)
    patterns = [unwanted, *(Pattern(place.buffer, each) for each in dims)]
    for kind, each in enumerate(patterns[1:], 1):
        arenas.reach(
            place.buffer, int(starts[kinds == kind].max(initial=0) + WORD * each.reach * (kinds == kind).any())
        )
    box = (np.array(lows).reshape(len(lows), *shape), np.array(highs).reshape(len(lows), *shape))
    return Pieces(visit, starts // WORD, kinds, patterns, view.root.name, box)


def _highest(visit: Visit, view: View, program: Program, lows: list[Any]) -> list[Any]:
    spans = [view.span(axis)[1] for axis in range(len(lows))]
    survey = program.survey
    lengths = [visit.of(each) if survey.is_static(each) else survey.most(each) or 1 << 40 for each in spans]
    return [low + length - 1 for low, length in zip(lows, lengths, strict=True)]


def _of_stores(visit: Visit, view: View, place: Place, is_wanted: Any) -> tuple[Any, list[Dims]]:
    assert visit.op is not None
    extents = [visit.of(view.axes[at].extent) for at in view.in_memory_order()] + [1] * (not has_rows(view))
    for each in view.axes:
        is_wanted = is_wanted & (visit.of(each.extent) > 0)
    table = np.stack([np.broadcast_to(each, is_wanted.shape)[is_wanted] for each in extents], 1)
    shapes, numbers = np.unique(table, axis=0, return_inverse=True)
    kinds = np.zeros(is_wanted.shape, np.int64)
    kinds[is_wanted] = numbers.ravel() + 1
    return kinds, [_dims(view, place, each, visit.op.attrs["pitch"]) for each in shapes.tolist()]


def _dims(view: View, place: Place, extents: Any, pitch: int) -> Dims:
    steps = [
        abs(constant(view.axes[at].step)) * place.strides[view.axes[at].axis or 0] for at in view.in_memory_order()
    ]
    dims = [(size, step // WORD) for size, step in zip(extents, [*steps, pitch], strict=False)]
    if pitch < WORD:
        return coalesced((*dims[:-1], (-(-extents[-1] * pitch // WORD), 1)))
    return coalesced((*dims, (pitch // WORD, 1)))


def _stretched(dims: Dims, words: int) -> Dims:
    """A load that is a little short of its object reads on, which spares a transfer."""
    inner = prod(size for size, _ in dims[1:])
    return ((words // inner, dims[0][1]), *dims[1:]) if words % inner == 0 and words <= 2 * inner * dims[0][0] else dims


def barriers(found: list[Pieces]) -> list[int]:
    """The times at which a load must first wait for the stores so far, as it may read what its core has stored."""
    moving = [each for each in found if each.visit.op and each.box]
    stored = {each.root for each in moving if _stores(each)} & {each.root for each in moving if not _stores(each)}
    events: list[Any] = []
    for each in (each for each in moving if each.root in stored):
        assert each.box is not None
        cores = prod(each.kinds.shape[-2:])
        times, is_wanted = each.visit.time.reshape(-1, cores)[:, 0], each.kinds.reshape(-1, cores) > 0
        lows, highs = (np.moveaxis(x.reshape(len(x), len(times), cores), 0, 1) for x in each.box)
        events += [
            (at, _stores(each), each.root, *rest)
            for at, *rest in zip(times.tolist(), is_wanted, lows, highs, strict=True)
        ]
    result, dirty = list[int](), dict[str, Any]()
    for time, stores, root, is_wanted, low, high in sorted(events, key=lambda each: each[:2]):
        if stores:
            was, least, most = dirty.get(root, (False, 1 << 62, -1))
            least, most = (
                np.minimum(least, np.where(is_wanted, low, 1 << 62)),
                np.maximum(most, np.where(is_wanted, high, -1)),
            )
            dirty[root] = was | is_wanted, least, most
        elif (
            root in dirty
            and (is_wanted & dirty[root][0] & ((low <= dirty[root][2]) & (dirty[root][1] <= high)).all(0)).any()
        ):
            result.append(time)
            dirty = {}
    return result


def _stores(pieces: Pieces) -> bool:
    return pieces.visit.op is not None and pieces.visit.op.name == "stream.send"
