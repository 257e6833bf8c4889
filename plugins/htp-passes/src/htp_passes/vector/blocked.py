"""The large matrix product: register tiles on packed blocks."""

from __future__ import annotations

from dataclasses import replace

from htp_passes.machine import SHALLOW, SHORT
from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import Format, first_sums, is_crosswise, pack_panels, usable_rows
from htp_passes.vector.register_tiles import RegisterTiles, as_panels, even_step, product_parameters
from htp_tile.dtypes import DType, i64
from htp_tile.normal.types import INDEX
from htp_tile.symbolic import Index, maximum, minimum

_CROSSWISE_ROWS = 48  # a multiple of the register tile's rows, and of the side of a transposed block


def packed_batch(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """Left matrices that share the packing of `b`. Last come their number, their spacing and the results'."""
    packed_product(total, left, right, nests, is_batch=True)


def packed_product(
    total: DType, left: DType, right: DType, nests: Nests, panel_width: int = 0, is_batch: bool = False
) -> None:
    """A block of `b` stays in the L2 cache while all the rows of `a` pass it, a register tile's worth at a time.

    With a `panel_width`, `b` is stored as panels of so many columns, and a last parameter says how far apart they are.
    """
    builder, form = nests.builder, Format.choose(left, right, total, nests.machine)
    all_c, all_a, b, accumulates = product_parameters(nests, total, left, right)
    (m, n), k, blocking = all_c.shape, all_a.shape[1], form.blocking
    panel_step = builder.parameter("b_panel_step", INDEX).index if panel_width else 0
    batch_parameters = (builder.parameter(name, INDEX).index for name in ("count", "a_step", "c_step"))
    matrices, a_step, c_step = batch_parameters if is_batch else (1, 0, 0)

    def pack(layer: Index, depth: Index, block: Index, width: Index, words: Index) -> None:
        if not panel_width:
            pack_panels(nests, form, panels, b.sliced([(layer, depth, 1), (block, width, 1)]), words)
            return
        with builder.spans(0, width, blocking.columns, "first") as (first, count):
            offset = (block + first) // panel_width * panel_step + (block + first) % panel_width + layer * panel_width
            into = builder.op("vec.advance", panels, first // blocking.columns * form.panel_pitch(words))
            pack_panels(nests, form, into, b.reshaped((depth, count), (panel_width, 1), offset), words)

    whole_depth = maximum(k, 1)  # with no depth, one turn still writes the zeros
    # With few rows the time goes into reading `b`, which is quickest in long runs.
    is_short = nests.where(not panel_width, nests.at_most(matrices * m, SHORT), nests.is_one(b.strides[1]))
    stretch = nests.either(is_short, 4, 1, "stretch")
    depth_step = even_step(nests, whole_depth, blocking.depth * form.group // stretch, 16, "depth_step")
    is_shallow = nests.where(not panel_width, nests.at_most(k, SHALLOW), nests.at_most(SHORT + 1, m))
    stretch = nests.either(is_shallow, blocking.depth // SHALLOW, stretch, "widening")
    width_step = even_step(nests, maximum(n, 1), blocking.width * stretch, blocking.columns, "width_step")
    panels = nests.scratch(form.word, (width_step // blocking.columns * form.panel_pitch(depth_step),)).pointer
    packed_rows = nests.scratch(form.word, (_CROSSWISE_ROWS * form.row_pitch,)).pointer
    crosswise = form.group == 1 and is_crosswise(nests, all_a)
    band_step = nests.either(crosswise, _CROSSWISE_ROWS, blocking.rows, "band_step")
    is_far = builder.op("gt", m * n * total.itemsize, nests.machine.l2 // 4)
    with (
        builder.spans(0, n, width_step, "block") as (block, width),
        builder.spans(0, whole_depth, depth_step, "layer") as (layer, thickness),
    ):
        depth = minimum(thickness, k)
        words = builder.full(form.words(depth), i64, named="words").index
        adds = accumulates | builder.op("gt", layer, 0)
        pack(layer, depth, block, width, words)
        packed = as_panels(
            form, nests.buffer_at(panels, (words, width), False), form.panel_pitch(words), blocking.columns
        )
        with nests.points((matrices,)) as (matrix,), builder.spans(0, m, band_step, "band") as (band, band_rows):
            a, c = (replace(view, offset=matrix * step) for view, step in ((all_a, a_step), (all_c, c_step)))
            builder.do("vec.poll")
            rows = usable_rows(nests, form, packed_rows, a.sliced([(band, band_rows, 1), (layer, depth, 1)]), crosswise)
            with builder.spans(0, band_rows, blocking.rows, "row") as (row, height):
                upcoming = a.sliced([(band + band_step, blocking.rows, 1), (layer, depth, 1)])
                these = rows.narrowed(0, (row, height, 1))
                tiles = RegisterTiles(nests, form, these, packed, upcoming, first_sums(nests, form, these, words))
                tiles.multiply(c.sliced([(band + row, height, 1), (block, width, 1)]), adds, is_far)
