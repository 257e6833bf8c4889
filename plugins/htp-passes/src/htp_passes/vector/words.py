"""Products whose right matrix is panels of 32-bit words, each holding neighbours along the depth.

The words go to the dot-product instructions as they lie. Every row is summed in the same order, however many there are.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from htp_passes.machine import Simd
from htp_passes.vector.nests import Nests
from htp_passes.vector.packing import LINE
from htp_passes.vector.reductions import reduce_tile
from htp_passes.vector.register_tiles import Sums, add_product, deliver
from htp_passes.vector.tiles import Stored, Uniform, converted, mapped
from htp_passes.vector.views import View, in_registers
from htp_tile.dtypes import DType, bf16, bool_, f32, i8, i16, i32, u8, u32
from htp_tile.normal.builder import Builder
from htp_tile.normal.types import INDEX, PointerType, TileType
from htp_tile.normal.values import Value
from htp_tile.symbolic import Index, cdiv, maximum, minimum, round_up

UNSCALED_GROUP = 512  # a longer sum goes in blocks, to stay accurate
_UNROLL = 4


@dataclass(frozen=True)
class WordFormat:
    """The right matrix has `bits` bits of `right` in each field, and the instruction multiplies `element`s.

    The products of a `group` of rows are summed in `total`; if `is_scaled`, those sums are scaled and added in f32.
    """

    left: DType
    right: DType
    bits: int
    element: DType
    total: DType
    group: int
    is_scaled: bool
    is_unsigned: bool  # fields are taken as unsigned, and signed ones are biased for it

    @classmethod
    def choose(cls, machine: Simd, left: DType, right: DType, bits: int, total: DType, group: int | None) -> WordFormat:
        element, dots = total, machine.dot_products
        if left is bf16 and right is bf16 and "bf16" in dots:
            element = bf16
        elif total is i32 and left is i8 and "i8" in dots and (machine.unsigned_dot or bits < 8 or right is i8):
            element = i8
        elif total is i32 and left in (i8, u8, i16) and "i16" in dots:
            element = i16
        is_unsigned = element is i16 or (element is i8 and (machine.unsigned_dot or bits < 8))
        return cls(left, right, bits, element, total, group or UNSCALED_GROUP, group is not None, is_unsigned)

    @property
    def fields(self) -> int:
        return 32 // self.bits

    @property
    def together(self) -> int:
        """The elements in a lane of the instruction."""
        return 4 // self.element.itemsize

    @property
    def planes(self) -> int:
        """The instructions that a word takes. Plane `p` has the fields `p`, `p + planes`, ..."""
        return self.fields // self.together

    @property
    def bias(self) -> int:
        return 1 << self.bits - 1 if self.is_unsigned and self.right is i8 else 0

    @property
    def result(self) -> DType:
        return f32 if self.is_scaled else self.total

    def plane(self, builder: Builder, words: Value, number: int) -> Value:
        bits, low = self.bits, number * self.bits
        if self.together == 1 and self.right is bf16:
            return builder.op("bitcast", words & -65536 if number else words << 16, dtype=f32)
        if self.together == 1:
            on_top = words << 32 - bits - low
            return builder.cast((on_top if self.right is i8 else _unsigned(builder, on_top)) >> 32 - bits, self.total)
        if self.bias:
            words = words ^ _repeated(self.bias, bits)
        if self.planes == 1:
            return words
        return (words >> low if low else words) & _repeated((1 << bits) - 1, self.element.bits)


def _unsigned(builder: Builder, words: Value) -> Value:
    return builder.op("bitcast", words, dtype=u32)


def _repeated(pattern: int, bits: int) -> int:
    word = sum(pattern << at for at in range(0, 32, bits))
    return word - (word >> 31 << 32)


def multiply_words(
    nests: Nests, form: WordFormat, c: View, a: View, panels: View, start: Index, accumulates: bool, *scales: View
) -> None:
    """`c = a @ b`, or `c += a @ b`, where `b` is `c`'s width of dense `panels` from the column `start`.

    The `scales` of the rows and of the columns have a row for each group; a vector read of the second may overrun.
    """
    width = panels.shape[2]
    stem = "_".join(map(str, ["word_product", form.left, form.right, form.bits, form.total, width, form.group]))
    routine = nests.module.routine(stem + "_scaled" * form.is_scaled, partial(_product, form, width))
    tables = [each for view in (panels, *scales) for each in nests.matrix_arguments(view)[:2]]
    matrices = (*nests.matrix_arguments(c), *nests.matrix_arguments(a), *tables)
    nests.builder.do("call", routine, *c.shape, a.shape[1], start, *matrices, accumulates)


def _table(nests: Nests, name: str, dtype: DType) -> View:
    pointer, step = nests.builder.parameter(name, PointerType(dtype)), nests.builder.parameter(f"{name}_step", INDEX)
    return View(pointer, (), (step.index, 1), frozenset([name]))


def _product(form: WordFormat, width: int, nests: Nests) -> None:
    """A band of packed rows stays in the L2 cache. Strips of the panels pass it, each fetched during the one before."""
    builder, machine, lanes = nests.builder, nests.machine, nests.machine.lanes
    m, n, k, start = nests.size_parameters("m", "n", "k", "start")
    c, a = nests.matrix_parameter("c", form.result, (m, n)), nests.matrix_parameter("a", form.left, (m, k))
    b = _table(nests, "b", i32)
    scales = [_table(nests, name, f32) for name in ("row_scales", "column_scales") if form.is_scaled]
    accumulates = builder.parameter("accumulates", TileType(bool_))
    blocking, named = machine.blocking(f32), nests.named
    columns, most_rows = blocking.columns, blocking.rows - (form.planes > 1 and machine.registers < 32)
    layer_step = max(machine.l2 // 4 // (4 * columns) * form.fields // form.group, 1) * form.group
    padded = named(round_up(minimum(k, layer_step), form.group if form.bias else 4 * lanes), "padded")
    pitch = named(round_up(padded, 4 * lanes) + LINE // form.element.itemsize, "pitch")
    room = maximum(machine.l2 * 3 // 8 // (pitch * form.element.itemsize), most_rows)
    band_step = named(round_up(cdiv(maximum(m, 1), cdiv(maximum(m, 1), room)), most_rows), "band_step")
    packed = nests.scratch(form.element, (band_step, pitch), padded=False)
    sums = nests.scratch(form.result, (most_rows, columns))
    origin = start // lanes * lanes

    def vectors(column: Index) -> list[Index]:
        """The first column of each vector of a strip. Those past the matrix repeat its last one."""
        last = (start + n - 1) // lanes * lanes
        return [named(minimum(column + at, last), "first") for at in range(0, columns, lanes)]

    def pointers(firsts: list[Index], layer: Index) -> list[Value]:
        offsets = (each // width * b.strides[0] + each % width + layer // form.fields * width for each in firsts)
        return [builder.op("vec.advance", b.pointer, each, named="right") for each in offsets]

    with (
        builder.spans(0, m, band_step, "band") as (band, rows),
        builder.spans(0, maximum(k, 1), layer_step, "layer") as (layer, thickness),  # with no depth, zeros are written
    ):
        builder.do("vec.poll")
        depth, adds = named(minimum(thickness, k), "depth"), accumulates | builder.op("gt", layer, 0)
        starts = _pack(nests, form, packed.narrowed(0, (0, rows, 1)), a.sliced([(band, rows, 1), (layer, depth, 1)]))
        words, tiles = named(cdiv(depth, form.fields), "words"), cdiv(rows, most_rows)
        with builder.range(origin, start + n, columns, "column") as column:
            firsts = vectors(column)
            following = [column + columns + at for at in range(0, columns, lanes)]
            first = named(maximum(column, start), "from")
            count = named(minimum(column + columns, start + n) - first, "count")
            strip = _Strip(nests, form, pointers(firsts, layer), pointers(following, layer), width, words, sums)
            with builder.spans(0, rows, most_rows, "row") as (row, height):
                factors = [
                    replace(scales[0], offset=scales[0].at((layer // form.group, band + row))),
                    *(replace(scales[1], offset=scales[1].at((layer // form.group, x - origin))) for x in firsts),
                ] if scales else []  # fmt: skip
                these = (row, height, 1)
                share = (row // most_rows, tiles)
                strip.multiply(packed.narrowed(0, these), starts and starts.narrowed(0, these), factors, share)
                found = Stored(sums.sliced([(0, height, 1), (first - column, count, 1)]))
                deliver(nests, c.sliced([(band + row, height, 1), (first - start, count, 1)]), found, adds)


def _pack(nests: Nests, form: WordFormat, packed: View, matrix: View) -> View | None:
    """Rows as the instruction's other operand. It gives what each group's sums start from, to cancel the bias."""
    builder, (rows, depth), register = nests.builder, matrix.shape, nests.machine.vector_bytes // form.element.itemsize
    padded = round_up(depth, form.group if form.bias else form.fields)
    tile = Stored(matrix) if matrix.dtype is form.element else converted(Stored(matrix), in_registers(form.element))
    nests.write(packed.narrowed(1, (0, depth, 1)), tile)
    nests.write(packed.narrowed(1, (depth, padded - depth, 1)), Uniform(0, form.element))
    if form.planes > 1 and form.together > 1:
        length = max(register, form.fields)
        order = [at * form.planes + plane for plane in range(form.planes) for at in range(form.together)]
        pattern = tuple(word + each for word in range(0, length, form.fields) for each in order)
        with builder.range(0, rows, named="row") as row, builder.range(0, depth, length, "first") as first:
            line = builder.op("vec.read", packed.pointer, place := packed.at((row, first)), lanes=length)
            builder.do("vec.write", packed.pointer, place, builder.op("vec.shuffle", line, line, pattern=pattern))
    if not form.bias:
        return None
    groups = packed.reshaped((rows, padded // form.group, form.group), (packed.strides[0], form.group, 1))
    totals = reduce_tile(nests, converted(Stored(groups), i32), "sum", 2)
    return nests.stored(mapped("op.mul", i32, totals, Uniform(-form.bias, i32)))


@dataclass(frozen=True)
class _Strip:
    """A register tile's width of the right matrix, `words` deep: a pointer for each vector, and for the next's."""

    nests: Nests
    form: WordFormat
    vectors: list[Value]
    ahead: list[Value]
    width: int
    words: Index
    results: View

    def multiply(self, rows: View, starts: View | None, factors: list[View], share: tuple[Index, Index]) -> None:
        """Fills `results`. Of the band's register tiles this is one, and it does that share of the fetching."""
        most = self.results.shape[0]
        assert isinstance(most, int)

        def lowest(height: int) -> None:
            tile = partial(self._tile, height, rows, starts, factors, share)
            is_enough = height == most or self.nests.at_most(rows.shape[0], height)
            self.nests.builder.choose(is_enough, tile, partial(lowest, min(2 * height, most)))

        lowest(1)

    def _tile(
        self, height: int, rows: View, starts: View | None, factors: list[View], share: tuple[Index, Index]
    ) -> None:
        nests, builder, form, lanes = self.nests, self.nests.builder, self.form, self.nests.machine.lanes
        # Rows past the last one repeat it.
        numbers = [nests.named(builder.facts.minimum(at, rows.shape[0] - 1), "row") for at in range(height)]
        word = form.total if form.together == 1 else i32
        lefts = [builder.op("vec.advance", rows.pointer, rows.at((each, 0)), named="left") for each in numbers]
        lefts = [builder.op("vec.retype", each, dtype=word) for each in lefts]
        places = [(row, column) for row in range(height) for column in range(len(self.vectors))]
        zeros, size = builder.full(0, form.result, (lanes,)), form.group // form.fields
        for row, column in places:
            builder.do("vec.write", self.results.pointer, self.results.at((row, column * lanes)), zeros)
        pace = nests.named(cdiv(self.width, share[1]), "pace")
        unroll = next(each for each in range(max(_UNROLL // form.planes, 2), 0, -1) if size % each == 0)
        with builder.spans(0, self.words, size, "group") as (first, count):
            sums: Sums = {}
            for row, number in enumerate(numbers):
                start = builder.op("vec.read", starts.pointer, starts.at((number, first // size))) if starts else 0
                line = builder.full(start, form.total, (lanes,))
                sums |= {(row, column): builder.variable(line, "sum") for column in range(len(self.vectors))}
            whole = first + count // unroll * unroll
            with builder.range(first, whole, unroll, "word") as at:
                for pointer in self.ahead[:: max(self.width // lanes, 1)]:
                    lines = max(unroll * self.width * 4 // LINE, 1)
                    for line_number in range(lines):
                        offset = (share[0] * self.words + at) * pace + line_number * unroll * pace // lines
                        builder.do("vec.prefetch", pointer, offset, level=2)
                self._add(sums, lefts, [at + each for each in range(unroll)])
            with builder.range(whole, first + count, named="word") as at:
                self._add(sums, lefts, [at])
            self._deliver(sums, factors, numbers, first // size)

    def _add(self, sums: Sums, lefts: list[Value], words: list[Index]) -> None:
        builder, form, lanes = self.nests.builder, self.form, self.nests.machine.lanes
        running = {place: builder.get(variable) for place, variable in sums.items()}
        is_unsigned = form.element is i8 and self.nests.machine.unsigned_dot
        for word in words:
            line = [builder.op("vec.read", each, word * self.width, lanes=lanes) for each in self.vectors]
            for number in range(form.planes):
                plane = [form.plane(builder, each, number) for each in line]
                for row, left in enumerate(lefts):
                    factor = builder.full(
                        builder.op("vec.read", left, word * form.planes + number), left.dtype, (lanes,)
                    )
                    for column, vector in enumerate(plane):
                        operands = factor, vector, running[row, column]
                        if form.together == 1:
                            running[row, column] = add_product(self.nests, *operands)
                        else:
                            running[row, column] = builder.op(
                                "vec.dot", *operands, dtype=form.element, unsigned=is_unsigned
                            )
        for place, variable in sums.items():
            builder.set(variable, running[place])

    def _deliver(self, sums: Sums, factors: list[View], numbers: list[Index], group: Index) -> None:
        builder, lanes = self.nests.builder, self.nests.machine.lanes
        columns = [builder.op("vec.read", each.pointer, each.at((group, 0)), lanes=lanes) for each in factors[1:]]
        for (row, column), variable in sums.items():
            place = self.results.at((row, column * lanes))
            part, before = builder.get(variable), builder.op("vec.read", self.results.pointer, place, lanes=lanes)
            if factors:
                scale = builder.op("vec.read", factors[0].pointer, factors[0].at((group, numbers[row])))
                scaled = builder.cast(part, f32) * columns[column]
                total = add_product(self.nests, scaled, builder.full(scale, f32, (lanes,)), before)
            else:
                total = before + part
            builder.do("vec.write", self.results.pointer, place, total)
