"""Matrix products with so few rows or columns that they are reductions, and pack nothing."""

from __future__ import annotations

from dataclasses import replace

from htp_passes.machine import COMPACT
from htp_passes.vector.lanes import Point, Ramp, Step
from htp_passes.vector.nests import Nests, Widths
from htp_passes.vector.packing import LINE
from htp_passes.vector.reductions import reduce_tile
from htp_passes.vector.register_tiles import DEEPEST, add_product, deliver, product_parameters
from htp_passes.vector.tiles import Stored, Uniform, converted, mapped
from htp_passes.vector.views import View
from htp_tile.dtypes import DType
from htp_tile.normal.builder import Builder
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index, maximum, minimum

_ROWS_TOGETHER = 8  # read side by side: one alone does not keep the memory busy
_BAND = 512  # rows whose dot products wait in a buffer


def dots(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """For few columns, and unit strides along the depth: each element is one dot product, and `a` is read once."""
    builder = nests.builder
    c, a, b, accumulates = product_parameters(nests, total, left, right)
    (m, n), k, sums = c.shape, a.shape[1], nests.scratch(total, (c.shape[1], _BAND))
    a, b = a.reshaped((m, k), (a.strides[0], 1)), b.reshaped((n, k), (b.strides[1], 1))
    with (
        builder.spans(0, m, _BAND, "band") as (band, height),
        builder.spans(0, maximum(k, 1), DEEPEST * nests.machine.blocking(total).lanes, "layer") as (layer, thickness),
    ):
        builder.do("vec.poll")
        span = (layer, nests.named(minimum(thickness, k), "depth"), 1)
        rows, columns = a.sliced([(band, height, 1), span]), b.narrowed(1, span)

        def one_dot() -> None:
            factors = (converted(Stored(each.narrowed(0, (0, 1, 1))), total) for each in (rows, columns))
            dot = reduce_tile(nests, mapped("op.mul", total, *factors), "sum", 1)
            nests.write(sums.sliced([0, (0, 1, 1)]), dot)

        def one_column() -> None:
            column = columns.narrowed(0, (0, 1, 1))
            builder.choose(nests.at_most(m, 1), one_dot, lambda: _dot_tiles(nests, sums, rows, column, 1))

        builder.choose(nests.at_most(n, 1), one_column, lambda: _dot_tiles(nests, sums, rows, columns, 2))
        part = c.narrowed(0, (band, height, 1)).transposed((1, 0))
        deliver(nests, part, Stored(sums.narrowed(1, (0, height, 1))), accumulates | builder.op("gt", layer, 0))


def _dot_tiles(nests: Nests, sums: View, rows: View, columns: View, width: int) -> None:
    """`sums = columns @ rows.T`, by `width` columns at a time. Rows and columns past the last repeat it."""
    builder, total, height = nests.builder, sums.dtype, _ROWS_TOGETHER // width
    lanes = nests.machine.blocking(total).lanes
    lefts = [nests.named(minimum(at, rows.shape[0] - 1), "row") for at in range(height)]
    # Short rows, read side by side, look like no stream to the hardware's prefetcher.
    pitch, line = rows.strides[0], LINE // rows.dtype.itemsize
    is_short = nests.where(nests.at_most(2 * line, pitch), nests.at_most(pitch, 4 * line))
    fetched = nests.either(is_short, height * pitch, 0, "fetched")
    with (
        builder.range(0, rows.shape[0], height, "row") as row,
        builder.range(0, columns.shape[0], width, "column") as first,
    ):
        top = nests.named(minimum(row, maximum(rows.shape[0] - height, 0)), "top")  # the last tile overlaps
        tile = replace(rows, pointer=builder.op("vec.advance", rows.pointer, top * rows.strides[0]))
        with builder.range(0, fetched, line, "ahead") as ahead:
            builder.do("vec.prefetch", tile.pointer, tile.offset + 2 * fetched + ahead, level=1)
        rights = [nests.named(minimum(first + at, columns.shape[0] - 1), "column") for at in range(width)]
        running = [[builder.variable(builder.full(0, total, (lanes,)), "sum") for _ in lefts] for _ in rights]

        def visit(step: Step, depth: Ramp) -> None:
            xs, ys = (
                [step.vector(step.convert(step.read(view, (at, depth)), total), total) for at in lines]
                for view, lines in ((tile, lefts), (columns, rights))
            )
            for y, variables in zip(ys, running, strict=True):
                for x, variable in zip(xs, variables, strict=True):
                    builder.set(variable, add_product(nests, x, y, builder.get(variable)))

        nests.along(rows.shape[1], Widths(lanes, lanes), visit)
        for column, variables in zip(rights, running, strict=True):
            for at in range(0, height, lanes):
                totals = _totals(builder, [builder.get(each) for each in variables[at : at + lanes]])
                builder.do("vec.write", sums.pointer, sums.at((column, top + at)), totals)


def _totals(builder: Builder, vectors: list[Value]) -> Value:
    """A lane for each vector, which holds the sum of its lanes."""

    def neighbours_added(a: Value, b: Value, lanes: int) -> Value:
        evens, odds = (builder.op("vec.shuffle", a, b, pattern=tuple(range(at, 2 * lanes, 2))) for at in (0, 1))
        return evens + odds

    count, lanes = len(vectors), vectors[0].shape[0]
    assert isinstance(lanes, int)
    while len(vectors) > 1:
        vectors = [neighbours_added(a, b, lanes) for a, b in zip(vectors[::2], vectors[1::2], strict=True)]
    totals = vectors[0]
    while (lanes := lanes // 2) >= count:
        totals = neighbours_added(totals, totals, lanes)
    return totals


def scaled_rows(total: DType, left: DType, right: DType, nests: Nests) -> None:
    """For few rows: each is a sum of the rows of `b`, several of which stream past side by side."""
    builder = nests.builder
    c, a, b, accumulates = product_parameters(nests, total, left, right)
    (m, n), k, sums = c.shape, a.shape[1], nests.scratch(total, c.shape)
    lanes = nests.machine.blocking(total).lanes
    lines = nests.either(nests.at_most(b.strides[0] * right.itemsize, COMPACT), 0, 4, "lines")

    def add_rows(first: Index, count: int) -> None:
        def visit(step: Step, point: Point) -> None:
            def factors(depth: Index) -> tuple[Value, Value]:
                read = step.read(a, (point[0], depth)), step.read(b, (depth, point[1]))
                factor, row = (step.vector(step.convert(each, total), total) for each in read)
                return factor, row

            running = builder.op("mul", *factors(first))
            for at in range(1, count):
                running = add_product(nests, *factors(first + at), running)
            # The sums so far come last, so that the next rows need not wait for these.
            step.write(sums, point, step.vector(step.read(sums, point), total) + running)

        if count > 1:  # a hardware prefetcher takes a few lines to notice each of the next rows
            with builder.range(0, lines, named="line") as line, builder.range(count, 2 * count, named="row") as row:
                builder.do("vec.prefetch", b.pointer, b.at((first + row, line * (LINE // right.itemsize))), level=2)
        nests.sweep((m, n), Widths(lanes, LINE // total.itemsize), visit)

    with builder.spans(0, maximum(k, 1), DEEPEST, "layer") as (layer, thickness):
        builder.do("vec.poll")
        stop = layer + minimum(thickness, k)
        grouped = layer + (stop - layer) // _ROWS_TOGETHER * _ROWS_TOGETHER
        nests.write(sums, Uniform(0, total))
        for start, end, count in ((layer, grouped, _ROWS_TOGETHER), (grouped, stop, 1)):
            with builder.range(start, end, count, "depth") as first:
                add_rows(first, count)
        deliver(nests, c, Stored(sums), accumulates | builder.op("gt", layer, 0))
