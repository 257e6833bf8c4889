"""The matrix product: packed blocks and a register tile, or for a skinny one, reductions that pack nothing."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from htp_passes.machine import SHORT, SKINNY
from htp_passes.vector.lanes import Point, Step
from htp_passes.vector.nests import Nests, Widths
from htp_passes.vector.packing import LINE, Format, first_sums, is_crosswise, pack_panels, usable_rows
from htp_passes.vector.reductions import reduce_tile
from htp_passes.vector.register_tiles import RegisterTiles, add_product, deliver
from htp_passes.vector.tiles import Stored, Uniform, converted, mapped
from htp_passes.vector.views import View
from htp_tile.dtypes import DType, bf16, bool_, f16, f32, i64
from htp_tile.normal.types import INDEX, TileType
from htp_tile.normal.values import Operand, Value
from htp_tile.symbolic import Index, cdiv, maximum, minimum, round_up

_STREAMS = 4  # rows read side by side: one alone does not keep the memory busy
_ROWS_TOGETHER = 8
_DEEPEST = 512  # a longer sum goes in blocks, to stay accurate
_CROSSWISE_ROWS = 48  # a multiple of the register tile's rows, and of the side of a transposed block


def multiply(nests: Nests, c: View, a: View, b: View, accumulates: bool) -> None:
    """`c = a @ b`, or `c += a @ b`."""
    while len(c.shape) > 2 and b.strides[-3] == 0 and all(_rows_continue(view) for view in (c, a)):
        c, a, b = _stacked(c), _stacked(a), b.narrowed(len(b.shape) - 3, 0)
    with nests.points(c.shape[:-2]) as batch:
        c, a, b = (view.sliced([*batch, *((0, size, 1) for size in view.shape[-2:])]) for view in (c, a, b))
        (m, n), along_depth = c.shape, nests.where(nests.is_one(a.strides[1]), nests.is_one(b.strides[0]))
        mirrored = [view.transposed((1, 0)) for view in (c, b, a)]

        def call(build: Callable[..., None], c: View, a: View, b: View) -> None:
            name = f"{build.__name__}_{a.dtype}_{b.dtype}_{c.dtype}".lstrip("_")
            routine = nests.module.routine(name, partial(build, c.dtype, a.dtype, b.dtype))
            matrices = (argument for view in (c, a, b) for argument in nests.matrix_arguments(view))
            nests.builder.do("call", routine, *c.shape, a.shape[1], *matrices, accumulates)

        def choose(cases: list[tuple[Callable[[], Operand], Callable[[], None]]]) -> None:
            (condition, then), *others = cases
            nests.builder.choose(condition(), then, lambda: choose(others))

        choose(
            [
                (lambda: n == 1 or nests.where(nests.at_most(n, SKINNY), along_depth), partial(call, _dots, c, a, b)),
                (lambda: nests.where(nests.at_most(m, SKINNY), along_depth), partial(call, _dots, *mirrored)),
                (lambda: _needs_no_packing(nests, c, a, b), partial(call, _direct_product, c, a, b)),
                (lambda: nests.at_most(m, SKINNY), partial(call, _scaled_rows, c, a, b)),
                (lambda: True, partial(call, packed_product, c, a, b)),
            ]
        )


def _rows_continue(view: View) -> bool:
    return view.strides[-3] == view.shape[-2] * view.strides[-2]


def _stacked(view: View) -> View:
    """A batch of matrices as one tall one, so that they share the packing of a common right matrix."""
    *batch, count, rows, columns = view.shape
    return view.reshaped((*batch, count * rows, columns), (*view.strides[:-3], *view.strides[-2:]))


def _parameters(
    nests: Nests, total: DType, left: DType, right: DType, b_axis: int = 1
) -> tuple[View, View, View, Value]:
    m, n, k = nests.size_parameters("m", "n", "k")
    c = nests.matrix_parameter("c", total, (m, n))
    a, b = nests.matrix_parameter("a", left, (m, k)), nests.matrix_parameter("b", right, (k, n), b_axis)
    return c, a, b, nests.builder.parameter("accumulates", TileType(bool_))


def _dots(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """For few columns: each element is one dot product, and `a` is read once."""
    c, a, b, accumulates = _parameters(nests, total, left, right, b_axis=0)
    (m, n), k = c.shape, a.shape[1]
    rows, columns = a.reshaped((m, n, k), (a.strides[0], 0, a.strides[1])), b.reshaped((m, n, k), (0, *b.strides[::-1]))
    terms = mapped("op.mul", total, converted(Stored(rows), total), converted(Stored(columns), total))
    deliver(nests, c, reduce_tile(nests, terms, "sum", 2, streams=_STREAMS), accumulates, by_vectors=False)


def _scaled_rows(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """For few rows: each is a sum of the rows of `b`, several of which stream past side by side."""
    builder = nests.builder
    c, a, b, accumulates = _parameters(nests, total, left, right)
    (m, n), k, sums = c.shape, a.shape[1], nests.scratch(total, c.shape)
    lanes = nests.machine.blocking(total).lanes

    def add_rows(first: Index, count: int) -> None:
        def visit(step: Step, point: Point) -> None:
            running = step.vector(step.read(sums, point), total)
            for depth in (first + at for at in range(count)):
                factors = step.read(a, (point[0], depth)), step.read(b, (depth, point[1]))
                factor, row = (step.vector(step.convert(each, total), total) for each in factors)
                running = add_product(nests, factor, row, running)
            step.write(sums, point, running)

        if count > 1:  # a hardware prefetcher takes a few lines to notice each of the next rows
            with builder.range(0, 4, named="line") as line, builder.range(count, 2 * count, named="row") as row:
                builder.do("vec.prefetch", b.pointer, b.at((first + row, line * (LINE // right.itemsize))), level=2)
        nests.sweep((m, n), Widths(lanes, 2 * lanes), visit)

    with builder.spans(0, maximum(k, 1), _DEEPEST, "layer") as (layer, thickness):
        builder.do("vec.poll")
        stop = layer + minimum(thickness, k)
        grouped = layer + (stop - layer) // _ROWS_TOGETHER * _ROWS_TOGETHER
        nests.write(sums, Uniform(0, total))
        for start, end, count in ((layer, grouped, _ROWS_TOGETHER), (grouped, stop, 1)):
            with builder.range(start, end, count, "depth") as first:
                add_rows(first, count)
        deliver(nests, c, Stored(sums), accumulates | builder.op("gt", layer, 0))


def _as_panels(form: Format, matrix: View, panel_pitch: Index, word_pitch: Index) -> View:
    (words, width), columns = matrix.shape, form.blocking.columns
    return matrix.reshaped((cdiv(width, columns), words, columns), (panel_pitch, word_pitch, 1))


def _needs_no_packing(nests: Nests, c: View, a: View, b: View) -> Operand:
    """Whether `b` is so compact as it lies that a copy would not pay."""
    is_cheap = b.dtype is c.dtype or (b.dtype in (f16, bf16) and c.dtype is f32)  # to widen for each register tile
    if a.dtype is not c.dtype or not is_cheap or not b.runs_along(1):
        return False
    extent, l1 = b.shape[0] * maximum(b.strides[0], -b.strides[0]) * b.dtype.itemsize, nests.machine.l1
    conditions = [nests.is_one(b.strides[1]), nests.at_most(b.shape[0], _DEEPEST), nests.at_most(2, c.shape[0])]
    if b.is_scratch:
        return nests.where(*conditions, nests.at_most(extent, 2 * l1))
    # A panel must not reach past the end of a tensor, whose vectors may also straddle cache lines.
    has_whole_panels = nests.is_one(b.shape[1] % nests.machine.blocking(c.dtype).columns + 1)
    return nests.where(*conditions, has_whole_panels, nests.at_most(extent, l1 // 2))


def _direct_product(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """Register tiles that read both matrices where they are."""
    builder, form = nests.builder, Format(total, total, nests.machine.blocking(total))
    c, a, b, accumulates = _parameters(nests, total, left, right)
    edge = nests.scratch(total, (form.blocking.rows, form.blocking.columns))
    panels = _as_panels(form, b, form.blocking.columns, b.strides[0])
    with builder.spans(0, c.shape[0], form.blocking.rows, "row") as (row, height):
        band = (row, height, 1)
        # The matrix that comes next is most often the next in memory: of a batch, or of a paged cache.
        beyond = nests.either(nests.at_most(row, 0), b.shape[0] * b.strides[0], 0, "beyond")
        tiles = RegisterTiles(nests, form, a.narrowed(0, band), panels, beyond=beyond)
        tiles.multiply(c.narrowed(0, band), edge, accumulates)


def packed_product(total: DType, left: DType, right: DType, nests: Nests, panel_width: int = 0) -> None:
    """A block of `b` stays in the L2 cache while all the rows of `a` pass it, a register tile's worth at a time.

    With a `panel_width`, `b` is stored as panels of so many columns, and a last parameter says how far apart they are.
    """
    builder, form = nests.builder, Format.choose(left, right, total, nests.machine)
    c, a, b, accumulates = _parameters(nests, total, left, right)
    (m, n), k, blocking = c.shape, a.shape[1], form.blocking
    panel_step = builder.parameter("b_panel_step", INDEX).index if panel_width else 0

    def pack(layer: Index, depth: Index, block: Index, width: Index, words: Index) -> None:
        if not panel_width:
            pack_panels(nests, form, panels, b.sliced([(layer, depth, 1), (block, width, 1)]), words)
            return
        with builder.spans(0, width, blocking.columns, "first") as (first, count):
            offset = (block + first) // panel_width * panel_step + (block + first) % panel_width + layer * panel_width
            into = builder.op("vec.advance", panels, first // blocking.columns * form.panel_pitch(words))
            pack_panels(nests, form, into, b.reshaped((depth, count), (panel_width, 1), offset), words)

    def even(extent: Index, most: Index, multiple: int, named: str) -> Index:
        return builder.full(round_up(cdiv(extent, cdiv(extent, most)), multiple), i64, named=named).index

    whole_depth = maximum(k, 1)  # with no depth, one turn still writes the zeros
    # With few rows the time goes into reading `b`, which is quickest in long runs.
    is_short = nests.where(not panel_width, nests.at_most(m, SHORT), nests.is_one(b.strides[1]))
    stretch = nests.either(is_short, 4, 1, "stretch")
    depth_step = even(whole_depth, blocking.depth * form.group // stretch, 16, "depth_step")
    width_step = even(maximum(n, 1), blocking.width * stretch, blocking.columns, "width_step")
    panels = nests.scratch(form.word, (width_step // blocking.columns * form.panel_pitch(depth_step),)).pointer
    packed_rows = nests.scratch(form.word, (_CROSSWISE_ROWS * form.row_pitch,)).pointer
    edge = nests.scratch(total, (blocking.rows, blocking.columns))
    crosswise = form.group == 1 and is_crosswise(nests, a)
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
        packed = _as_panels(
            form, nests.buffer_at(panels, (words, width), False), form.panel_pitch(words), blocking.columns
        )
        with builder.spans(0, m, band_step, "band") as (band, band_rows):
            builder.do("vec.poll")
            rows = usable_rows(nests, form, packed_rows, a.sliced([(band, band_rows, 1), (layer, depth, 1)]), crosswise)
            with builder.spans(0, band_rows, blocking.rows, "row") as (row, height):
                upcoming = a.sliced([(band + band_step, blocking.rows, 1), (layer, depth, 1)])
                these = rows.narrowed(0, (row, height, 1))
                tiles = RegisterTiles(nests, form, these, packed, upcoming, first_sums(nests, form, these, words))
                tiles.multiply(c.sliced([(band + row, height, 1), (block, width, 1)]), edge, adds, is_far)
