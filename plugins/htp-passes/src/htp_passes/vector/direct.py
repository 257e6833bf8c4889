"""The matrix product that reads both matrices where they are: for few rows, or a compact right matrix."""

from __future__ import annotations

from htp_passes.machine import COMPACT, SHORT
from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import LINE, Format
from htp_passes.vector.register_tiles import FEWER_ROWS, RegisterTiles, as_panels, even_step, product_parameters
from htp_passes.vector.views import View
from htp_tile.dtypes import DType, bf16, f16, f32
from htp_tile.normal.values import Operand
from htp_tile.symbolic import Index, cdiv, maximum, minimum

_SHALLOWEST = 16  # rows of `b` that stream past side by side
_SHARE = 8  # a slab takes an eighth of the L2 cache
_SET_BYTES = 4096  # rows so far apart share a set of the L1 cache
_NARROW = 4 * LINE
_SHALLOW, _TILES_IN_A_CALL = 128, 64


def _pitch(b: View) -> Index:
    return maximum(maximum(b.strides[0], -b.strides[0]), 1) * b.dtype.itemsize


def _is_aliased(nests: Nests, b: View) -> Operand:
    return nests.is_one(_pitch(b) % _SET_BYTES + 1)


def is_direct(nests: Nests, c: View, a: View, b: View) -> Operand:
    """Whether a copy of `b` would not pay."""
    machine, (m, n) = nests.machine, c.shape
    is_widened = b.dtype in (f16, bf16) and c.dtype is f32  # again for each register tile
    if a.dtype is not c.dtype or not (b.dtype is c.dtype or is_widened) or not b.runs_along(1):
        return False
    # Without masks, a panel must not reach past the end of a tensor.
    is_safe = b.is_scratch or machine.masks(b.dtype) or nests.is_one(n % machine.blocking(c.dtype).columns + 1)
    is_compact = (
        nests.at_most(b.shape[0] * _pitch(b), 2 * machine.l1) if is_widened else nests.at_most(_pitch(b), COMPACT)
    )
    if machine.blocking(c.dtype).columns * c.dtype.itemsize <= LINE:
        # A panel takes one line of each row, so far rows come slowly, and crowd into a few sets of the L1 cache.
        is_narrow = is_widened or nests.at_most(_pitch(b), _NARROW)
        pays = nests.where(is_compact, nests.where_any(is_narrow, nests.at_most(m, SHORT)))
    else:
        most = nests.either(_is_aliased(nests, b), 4 * machine.lanes, 8 * machine.lanes, "most")  # rows
        pays = nests.where_any(nests.at_most(m, SHORT if is_widened else most), is_compact)
    least = nests.either(is_compact, 2, 3, "least")  # with fewer rows, `scaled_rows` is faster
    return nests.where(nests.is_one(b.strides[1]), nests.at_most(least, m), is_safe, pays)


def direct_product(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """A slab of `b` stays in the L2 cache while all the rows of `a` pass it, and they share out fetching the next."""
    builder, named, machine = nests.builder, nests.named, nests.machine
    form = Format(total, total, blocking := machine.blocking(total))
    c, a, b, accumulates = product_parameters(nests, total, left, right)
    (m, n), k, room = c.shape, a.shape[1], machine.l2 // _SHARE
    # Each slab passes over the sums, which more rows push further from the core.
    least = maximum(minimum(m * machine.lanes // 8, blocking.depth), _SHALLOWEST)
    deepest = named(maximum(room // _pitch(b), least), "deepest")
    slab_step = even_step(nests, maximum(k, 1), deepest, 1, "slab_step")
    widest = maximum(room // total.itemsize // maximum(minimum(m, 8 * machine.lanes), _SHALLOWEST), blocking.columns)
    width_step = even_step(nests, maximum(n, 1), widest, blocking.columns, "width_step")
    # Tall register tiles come first, and then low ones, so that at most one row is wasted.
    count = named(cdiv(m, blocking.rows), "count")
    tall = named(maximum(cdiv(m - FEWER_ROWS * count, blocking.rows - FEWER_ROWS), 0), "tall")
    # What follows a small matrix in memory is most often the next: of a batch, or of a paged cache.
    has_next = nests.where(nests.at_most(m, SHORT), nests.at_most(k * _pitch(b), machine.l1))
    # One register tile reads a narrow matrix from end to end, which the hardware foresees.
    is_crossed = nests.where_any(
        nests.at_most(2, count), nests.at_most(blocking.columns * b.dtype.itemsize + 1, _pitch(b))
    )
    # Edge tiles are called, which is dear beside a shallow one.
    is_slight = nests.where(nests.at_most(n, blocking.columns - 1), nests.at_most(k, _SHALLOW))
    together = nests.either(is_slight, _TILES_IN_A_CALL, 1, "together")

    def top_of(tile: Index) -> Index:
        return FEWER_ROWS * tile + (blocking.rows - FEWER_ROWS) * minimum(tile, tall)

    with (
        builder.spans(0, n, width_step, "block") as (block, width),
        builder.spans(0, maximum(k, 1), slab_step, "slab") as (slab, thickness),  # with no depth, zeros are written
    ):
        depth, is_last = named(minimum(thickness, k), "depth"), nests.at_most(k, slab + thickness)
        wraps = nests.where(is_last, nests.at_most(block + width + 1, n))
        beyond = nests.either(wraps, width - slab * b.strides[0], depth * b.strides[0], "beyond")
        is_fetched = nests.where_any(nests.where(nests.at_most(slab + thickness + 1, k), is_crossed), wraps, has_next)
        share = nests.either(is_fetched, cdiv(minimum(depth, blocking.depth), maximum(count, 1)), 0, "share")
        with builder.range(0, count, together, "tile") as tile:
            builder.do("vec.poll")
            row = named(top_of(tile), "row")
            band = (row, named(minimum(top_of(tile + together), m) - row, "height"), 1)
            with builder.spans(0, thickness, blocking.depth, "layer") as (layer, words):
                span = (slab + layer, minimum(words, k), 1)
                panels = as_panels(form, b.sliced([span, (block, width, 1)]), blocking.columns, b.strides[0])
                fetched = beyond + tile * share * b.strides[0], minimum(share, words - tile * share)
                tiles = RegisterTiles(nests, form, a.sliced([band, span]), panels, fetched=fetched)
                tiles.multiply(c.sliced([band, (block, width, 1)]), accumulates | builder.op("gt", slab + layer, 0))
