"""Products whose right matrix is panels of 32-bit words, each holding neighbours along the depth.

The words go to the dot-product instructions as they lie; an f32 is a word of one.
Every row is summed in the same order, however many there are.
"""

from __future__ import annotations

from contextlib import nullcontext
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
_UNROLL = 96  # products in a turn of the innermost loop
_DEEPEST, _MOST_ROWS = 4096, 192  # of a packed band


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

    def tile(self, machine: Simd) -> tuple[int, int]:
        """The rows and the vectors of a register tile. Scaled sums take two registers each, and planes need a few."""
        usual = machine.blocking(f32)
        rows = usual.rows - (self.planes > 1 and machine.registers < 32)
        return rows, 2 if self.is_scaled else usual.columns // usual.lanes

    def plane(self, builder: Builder, words: Value, number: int) -> Value:
        bits, low = self.bits, number * self.bits
        if bits == 32:
            return builder.op("bitcast", words, dtype=self.right)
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

    The two `scales` have a row for each group. Those of `c`'s rows are read up to a register tile past their end, and
    those of its columns by the same whole vectors as the panels.
    """
    width = panels.shape[2]
    assert isinstance(width, int)
    stem = "_".join(map(str, ["word_product", form.left, form.right, form.bits, form.total, width, form.group]))
    dtypes = [each.dtype for each in scales]
    routine = nests.module.routine(
        stem + "".join(f"_{x}_scaled" for x in dtypes[1:]), partial(_product, form, width, dtypes)
    )
    tables = [each for view in (panels, *scales) for each in nests.matrix_arguments(view)[:2]]
    matrices = (*nests.matrix_arguments(c), *nests.matrix_arguments(a), *tables)
    nests.builder.do("call", routine, *c.shape, a.shape[1], start, *matrices, accumulates)


def _table(nests: Nests, name: str, dtype: DType) -> View:
    pointer, step = nests.builder.parameter(name, PointerType(dtype)), nests.builder.parameter(f"{name}_step", INDEX)
    return View(pointer, (), (step.index, 1), frozenset([name]))


def _product(form: WordFormat, width: int, scale_dtypes: list[DType], nests: Nests) -> None:
    """A band of packed rows stays in the L2 cache. Strips of the panels pass it, each fetched during the one before."""
    builder, machine, lanes, named = nests.builder, nests.machine, nests.machine.lanes, nests.named
    m, n, k, start = nests.size_parameters("m", "n", "k", "start")
    c, a = nests.matrix_parameter("c", form.result, (m, n)), nests.matrix_parameter("a", form.left, (m, k))
    b = _table(nests, "b", i32)
    scales = [_table(nests, *each) for each in zip(("row_scales", "column_scales"), scale_dtypes, strict=False)]
    accumulates = builder.parameter("accumulates", TileType(bool_))
    (most_rows, count_of_vectors), size = form.tile(machine), form.element.itemsize
    columns = count_of_vectors * lanes
    layer_step = max(min(machine.l2 // 16 // columns * form.fields, _DEEPEST) // form.group, 1) * form.group
    room = maximum(machine.l2 * 3 // 8 // (maximum(minimum(k, layer_step), LINE) * size), most_rows)
    band_step = named(round_up(cdiv(maximum(m, 1), cdiv(maximum(m, 1), minimum(room, _MOST_ROWS))), most_rows), "band")
    # A constant pitch leaves one register for all the rows, and a line more puts them in different cache sets.
    packed = nests.scratch(form.element, (band_step, round_up(layer_step, 2 * LINE) + LINE // size), padded=False)
    sums = nests.scratch(form.result, (most_rows, columns))
    origin = start // lanes * lanes

    def offset(column: Index) -> Index:
        return column // width * b.strides[0] + column % width

    with (
        builder.spans(0, m, band_step, "band") as (band, rows),
        builder.spans(0, maximum(k, 1), layer_step, "layer") as (layer, thickness),  # with no depth, zeros are written
    ):
        builder.do("vec.poll")
        depth, adds = named(minimum(thickness, k), "depth"), accumulates | builder.op("gt", layer, 0)
        tiles, words = named(cdiv(rows, most_rows), "tiles"), named(cdiv(depth, form.fields), "words")
        band_rows = packed.narrowed(0, (0, tiles * most_rows, 1))
        starts = _pack(nests, form, band_rows, a.sliced([(band, rows, 1), (layer, depth, 1)]))
        with builder.range(origin, start + n, columns, "column") as column:
            last = (start + n - 1) // lanes * lanes  # vectors past the matrix repeat its last one
            firsts = [named(minimum(column + at, last), "first") for at in range(0, columns, lanes)]
            bases = map(offset, firsts)
            vectors = [builder.op("vec.advance", b.pointer, each + layer // form.fields * width) for each in bases]
            ahead = named(offset(column + round_up(columns, width)) - offset(column), "ahead")
            first = named(maximum(column, start), "from")
            count = named(minimum(column + columns, start + n) - first, "count")
            with builder.spans(0, rows, most_rows, "row") as (row, height):
                corners = [(scales[0], band + row), *((scales[1], x - origin) for x in firsts)] if scales else []
                factors = [replace(each, offset=each.at((layer // form.group, at))) for each, at in corners]
                own = packed.narrowed(0, (row, height, 1)), starts and starts.narrowed(1, (row, height, 1))
                _Tiles(
                    nests, form, *own, vectors, width, words, factors, sums, ahead, row // most_rows, tiles
                ).multiply()
                found = Stored(sums.sliced([(0, height, 1), (first - column, count, 1)]))
                deliver(nests, c.sliced([(band + row, height, 1), (first - start, count, 1)]), found, adds)


def _pack(nests: Nests, form: WordFormat, packed: View, matrix: View) -> View | None:
    """Rows as the instruction's other operand. It gives what each group's sums start from, to cancel the bias."""
    builder, (rows, depth), register = nests.builder, matrix.shape, nests.machine.vector_bytes // form.element.itemsize
    padded, zero = round_up(depth, form.group if form.bias else form.fields), Uniform(0, form.element)
    tile = Stored(matrix) if matrix.dtype is form.element else converted(Stored(matrix), in_registers(form.element))
    nests.write(packed.sliced([(0, rows, 1), (0, depth, 1)]), tile)
    nests.write(packed.sliced([(0, rows, 1), (depth, padded - depth, 1)]), zero)
    if form.total.is_float:  # a register tile may have a spare row, and a subnormal there would be slow
        nests.write(packed.sliced([(rows, minimum(rows % 2, packed.shape[0] - rows), 1), (0, padded, 1)]), zero)
    if form.planes > 1 and form.together > 1:
        length = max(register, form.fields)
        order = [at * form.planes + plane for plane in range(form.planes) for at in range(form.together)]
        pattern = tuple(word + each for word in range(0, length, form.fields) for each in order)
        with builder.range(0, rows, named="row") as row, builder.range(0, depth, length, "first") as first:
            line = builder.op("vec.read", packed.pointer, place := packed.at((row, first)), lanes=length)
            builder.do("vec.write", packed.pointer, place, builder.op("vec.shuffle", line, line, pattern=pattern))
    if not form.bias:
        return None
    groups = packed.reshaped((padded // form.group, rows, form.group), (form.group, packed.strides[0], 1))
    totals = reduce_tile(nests, converted(Stored(groups), i32), "sum", 2)
    return nests.stored(mapped("op.mul", i32, totals, Uniform(-form.bias, i32)))


@dataclass(frozen=True)
class _Tiles:
    """Up to a register tile's `rows`, times a strip of the right matrix, `words` deep, with a pointer for each vector.

    The next strip lies `ahead`, and this is one of a band's `tiles`, which share out the fetching of it.
    """

    nests: Nests
    form: WordFormat
    rows: View
    starts: View | None
    vectors: list[Value]
    width: int
    words: Index
    factors: list[View]
    results: View
    ahead: Index
    number: Index
    tiles: Index

    def multiply(self, height: int = 1) -> None:
        most = self.results.shape[0]
        assert isinstance(most, int)
        is_enough = height == most or self.nests.at_most(self.rows.shape[0], height)
        self.nests.builder.choose(is_enough, partial(self._tile, height), partial(self.multiply, min(2 * height, most)))

    def _tile(self, height: int) -> None:
        nests, builder, form, lanes = self.nests, self.nests.builder, self.form, self.nests.machine.lanes
        places = [(row, column) for row in range(height) for column in range(len(self.vectors))]
        zeros, size = builder.full(0, form.result, (lanes,)), form.group // form.fields
        totals = {place: builder.variable(zeros, "total") for place in places}
        most = min(max(_UNROLL // (form.planes * len(places)), 2), 8)
        unroll = next(each for each in range(most, 0, -1) if size % each == 0)
        pace = nests.named(cdiv(self.width, self.tiles), "pace")

        def add_group(group: Index, count: Index) -> None:
            starts, first, whole = self.starts, group * size, count // unroll * unroll
            lines = [builder.full(0, form.total, (lanes,))] * height
            if starts:
                values = (builder.op("vec.read", starts.pointer, starts.at((group, row))) for row in range(height))
                lines = [builder.full(each, form.total, (lanes,)) for each in values]
            sums = {(row, column): builder.variable(lines[row], "sum") for row, column in places}
            if form.is_scaled and count != size:
                whole = 0  # a last, short group is rare
            if whole != 0:
                with (
                    builder.range(first, first + whole, unroll, "word") if whole != unroll else nullcontext(first) as at
                ):
                    self._fetch(self.ahead + (self.number * self.words + at) * pace, unroll, height)
                    self._add(sums, height, [at + each for each in range(unroll)])
            if whole != count:
                with builder.range(first + whole, first + count, named="word") as at:
                    self._add(sums, height, [at])
            self._add_group(totals, sums, group)

        if form.is_scaled:
            with builder.range(0, self.words // size, named="group") as group:
                add_group(group, size)
            with builder.when(builder.op("ne", self.words % size, 0)):
                add_group(self.words // size, self.words % size)
        else:
            with builder.spans(0, self.words, size, "group") as (first, count):
                add_group(first // size, count)
        for (row, column), variable in totals.items():
            builder.do("vec.write", self.results.pointer, self.results.at((row, column * lanes)), builder.get(variable))

    def _fetch(self, offset: Index, words: int, height: int) -> None:
        """The tallest tiles mostly come several to a band, so each asks for half of the lines that it reads."""
        if height == 1 and not self.form.is_scaled:
            return  # streams that nothing holds up are quickest left to the hardware
        lines = max(words * self.width * 4 // LINE // (1 + (height == self.results.shape[0])), 1)
        level = 1 if self.form.is_scaled else 2  # a narrow strip of small elements fits in the L1 cache
        for pointer in self.vectors[:: self.width // self.nests.machine.lanes]:
            for line in range(lines):
                self.nests.builder.do("vec.prefetch", pointer, offset + line * LINE // 4, level=level)

    def _add(self, sums: Sums, height: int, words: list[Index]) -> None:
        builder, form, lanes = self.nests.builder, self.form, self.nests.machine.lanes
        left = builder.op("vec.advance", self.rows.pointer, self.rows.offset, named="left")
        left = builder.op("vec.retype", left, dtype=form.total if form.together == 1 else i32)
        pitch = self.rows.strides[0] // form.together
        running = {place: builder.get(variable) for place, variable in sums.items()}
        for word in words:
            line = [builder.op("vec.read", each, word * self.width, lanes=lanes) for each in self.vectors]
            for number in range(form.planes):
                plane = [form.plane(builder, each, number) for each in line]
                for row in range(height):
                    element = builder.op("vec.read", left, row * pitch + word * form.planes + number)
                    factor = builder.full(element, left.dtype, (lanes,))
                    for column, vector in enumerate(plane):
                        running[row, column] = self._add_product(factor, vector, running[row, column])
        for place, variable in sums.items():
            builder.set(variable, running[place])

    def _add_product(self, left: Value, right: Value, total: Value) -> Value:
        if self.form.together == 1:
            return add_product(self.nests, left, right, total)
        is_unsigned = self.form.element is i8 and self.nests.machine.unsigned_dot
        return self.nests.builder.op("vec.dot", left, right, total, dtype=self.form.element, unsigned=is_unsigned)

    def _add_group(self, totals: Sums, sums: Sums, group: Index) -> None:
        builder, lanes = self.nests.builder, self.nests.machine.lanes
        tables = [builder.op("vec.advance", each.pointer, each.at((group, 0))) for each in self.factors]
        columns = [builder.cast(builder.op("vec.read", each, 0, lanes=lanes), f32) for each in tables[1:]]
        for each in tables[1:2]:
            builder.do("vec.prefetch", each, 2 * len(self.vectors) * lanes)
        for (row, column), variable in sums.items():
            part, before = builder.get(variable), builder.get(totals[row, column])
            if tables:
                scale = builder.full(builder.op("vec.read", tables[0], row), f32, (lanes,))
                total = add_product(self.nests, builder.cast(part, f32) * columns[column], scale, before)
            else:
                total = before + part
            builder.set(totals[row, column], total)
