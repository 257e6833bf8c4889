"""Handlers for tensors, scratch memory, and reads and writes of vectors."""

from __future__ import annotations

from typing import Any

from htp_cpu.printer.arithmetic import HANDLERS
from htp_cpu.printer.text import WORKER, Text
from htp_cpu.printer.vectors import all_lanes, extract, mask_bits, shuffle
from htp_mlir.printing.memory import address_of, from_memory, in_memory, to_memory
from htp_mlir.printing.text import POINTER, Ssa, lanes_of, spell_type
from htp_passes.vector.intrinsics import SLACK
from htp_tile.dtypes import DType, bool_, f64, i64
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape
from htp_tile.normal.values import Operand, Value, type_of
from htp_tile.symbolic import Index, product

_MOST_ON_THE_STACK = 64  # elements
_MOST_ELEMENTS = 2.0**50


@HANDLERS.add("vec.stride")
def _stride(text: Text, op: Op, x: Value, *, axis: int) -> Ssa:
    return text.values[f"{x.name}.{axis}"]


@HANDLERS.add("op.empty")
def _result(text: Text, op: Op, *_: Any, **__: Any) -> Ssa:
    """Only results are still made this way, and the caller has made them."""
    return text.values[op.result.name]


@HANDLERS.add("vec.scratch")
def _scratch(text: Text, op: Op, shape: Shape, slot: Index, *, dtype: DType) -> Ssa:
    count = product(shape)
    if (
        isinstance(count, int) and isinstance(slot, int) and count <= _MOST_ON_THE_STACK
    ):  # where LLVM may turn it into registers
        return text.stack(-(-(count + SLACK) * dtype.itemsize // 64) * 64, zeroed=True)
    estimate = text.constant(1, f64)  # an integer product could wrap round to a small size
    for extent in shape:
        estimate = text.op("arith.mulf", estimate, text.convert("arith.uitofp", text.index(extent), "f64"))
    is_sane = text.compare("olt", estimate, text.constant(_MOST_ELEMENTS, f64))
    size = text.select(is_sane, text.index((count + SLACK) * dtype.itemsize), text.constant(-1))
    return text.call("htp_v1_scratch", [WORKER, text.index(slot), size], POINTER)[0]


@HANDLERS.add("vec.read")
def _read(
    text: Text, op: Op, pointer: Value, offset: Index, step: Index = 1, mask: Operand = True, *, lanes: int = 0
) -> Ssa:
    dtype = in_memory(pointer.dtype)
    type_, element = spell_type(dtype, lanes), spell_type(dtype)

    def whole(shift: Index = 0, kind: str = type_) -> Ssa:
        return text.load(address_of(text, pointer, offset + shift), kind, dtype.itemsize)

    if mask is not True:
        value = _Partial(text, address_of(text, pointer, offset), step, text.operand(mask), dtype, lanes).read()
    elif step == 1:
        value = whole()
    elif step == -1:
        value = shuffle(text, backwards := whole(1 - lanes), backwards, list(reversed(range(lanes))))
    elif step == 2:  # the second vector overlaps the first, so that it ends at the last element wanted
        value = shuffle(text, whole(), whole(lanes - 1), [2 * at + (2 * at >= lanes) for at in range(lanes)])
    else:
        scalars = ", ".join(str(whole(at * step, element)) for at in range(lanes))
        value = text.emit(f"vector.from_elements {scalars} : {type_}", type_)
    return from_memory(text, value, pointer.dtype, lanes)


@HANDLERS.add("vec.write")
def _write(
    text: Text,
    op: Op,
    pointer: Value,
    offset: Index,
    value: Operand,
    step: Index = 1,
    mask: Operand = True,
    *,
    stream: bool = False,
) -> None:
    dtype, lanes = in_memory(pointer.dtype), lanes_of(type_of(value))
    stored, address = to_memory(text, value, pointer.dtype, lanes), address_of(text, pointer, offset)
    if stream:
        text.store(stored, address, 64, ", nontemporal")
    elif mask is True and step == 1:
        text.store(stored, address, dtype.itemsize)
    elif mask is True:
        for at in range(lanes):
            text.store(extract(text, stored, at), address_of(text, pointer, offset + at * step), dtype.itemsize)
    else:
        _Partial(text, address, step, text.operand(mask), dtype, lanes).write(stored)


class _Partial:
    """Some lanes of a vector: by one instruction where the CPU and the stride allow, and otherwise one by one."""

    def __init__(self, text: Text, address: Ssa, step: Index, mask: Ssa, dtype: DType, lanes: int) -> None:
        self.text, self.address, self.step, self.mask = text, address, text.index(step), mask
        self.dtype, self.lanes, self.type = dtype, lanes, spell_type(dtype, lanes)
        self.is_unit = text.compare("eq", self.step, text.constant(1))
        self.bits = mask_bits(text, mask, lanes)
        self.has_masks = 0 < text.module.cpu.masked_bytes <= dtype.itemsize

    def _is_whole(self) -> Ssa:
        return self.text.op("arith.andi", self.is_unit, all_lanes(self.text, self.bits, self.lanes))

    def read(self) -> Ssa:
        text, type_, alignment = self.text, self.type, self.dtype.itemsize

        def masked() -> Ssa:
            operands = f"{self.address}, {self.mask}, {text.constant(0, self.dtype, self.lanes)}"
            types = f"({POINTER}, {self.mask.type}, {type_}) -> {type_}"
            return text.emit(f"llvm.intr.masked.load {operands} {{alignment = {alignment} : i32}} : {types}", type_)

        def one_by_one() -> Ssa:
            return text.call(self._lane_loop(reads=True), [self.address, self.step, self.bits], type_)[0]

        if self.has_masks:
            return text.either(self.is_unit, type_, masked, one_by_one)
        return text.either(self._is_whole(), type_, lambda: text.load(self.address, type_, alignment), one_by_one)

    def write(self, value: Ssa) -> None:
        text, alignment = self.text, self.dtype.itemsize

        def masked() -> None:
            types = f"{self.type}, {self.mask.type} into {POINTER}"
            operands = f"{value}, {self.address}, {self.mask}"
            text.line(f"llvm.intr.masked.store {operands} {{alignment = {alignment} : i32}} : {types}")

        def one_by_one() -> object:
            return text.call(self._lane_loop(reads=False), [self.address, self.step, self.bits, value])

        def some() -> object:
            return text.either(self.is_unit, "", masked, one_by_one) if self.has_masks else one_by_one()

        if "avx512bw" in text.module.cpu.features:
            some()
        else:  # AVX2's masked stores are slow on some cores
            text.either(self._is_whole(), "", lambda: text.store(value, self.address, alignment), some)

    def _lane_loop(self, reads: bool) -> str:
        """The name of a function that moves the lanes whose bits are set."""
        element, size, functions = spell_type(self.dtype), self.dtype.itemsize, self.text.module.functions
        name = f"{'read' if reads else 'write'}_lanes.{self.lanes}x{element}"
        if name in functions:
            return name
        text = Text(self.text.module)
        parameters = [text.fresh(each) for each in (POINTER, "i64", "i64", *([] if reads else [self.type]))]
        (address, step, bits), place = parameters[:3], text.stack(max(self.lanes * size, 8))
        result_type = self.type if reads else ""

        def every_lane() -> Ssa | None:
            places = [
                text.address(address, text.op("arith.muli", step, text.constant(at)), element)
                for at in range(self.lanes)
            ]
            if reads:
                scalars = ", ".join(str(text.load(each, element, size)) for each in places)
                return text.emit(f"vector.from_elements {scalars} : {self.type}", self.type)
            for at, each in enumerate(places):
                text.store(extract(text, parameters[3], at), each, size)
            return None

        def some_lanes() -> Ssa | None:
            text.store(text.constant(0, self.dtype, self.lanes) if reads else parameters[3], place)
            lane, zero, one = text.fresh("i64"), text.constant(0), text.constant(1)
            stop = text.op("arith.subi", text.constant(64), text.op("math.ctlz", bits))
            with text.region(f"scf.for {lane} = {zero} to {stop} step {one} : i64 {{"):
                is_set = text.convert("arith.trunci", text.op("arith.shrui", bits, lane), "i1")
                with text.region(f"scf.if {is_set} {{"):
                    far = text.address(address, text.op("arith.muli", lane, step), element)
                    near = text.address(place, lane, element)
                    text.store(text.load(far if reads else near, element, size), near if reads else far, size)
            return text.load(place, self.type) if reads else None

        result = text.either(all_lanes(text, bits, self.lanes), result_type, every_lane, some_lanes)
        functions[name] = text.function(name, parameters, [result] if reads else [], "cold")
        return name


@HANDLERS.add("vec.gather")
def _gather(text: Text, op: Op, pointer: Value, offsets: Value, mask: Operand) -> Ssa:
    dtype, lanes = in_memory(pointer.dtype), lanes_of(offsets.type)
    operands = [address_of(text, pointer, offsets), text.operand(mask, bool_, lanes), text.constant(0, dtype, lanes)]
    names, types, type_ = ", ".join(map(str, operands)), ", ".join(each.type for each in operands), operands[2].type
    value = text.emit(
        f"llvm.intr.masked.gather {names} {{alignment = {dtype.itemsize} : i32}} : ({types}) -> {type_}", type_
    )
    return from_memory(text, value, pointer.dtype, lanes)


@HANDLERS.add("vec.scatter")
def _scatter(text: Text, op: Op, pointer: Value, offsets: Value, value: Value, mask: Operand) -> None:
    lanes = lanes_of(offsets.type)
    stored, addresses = to_memory(text, value, pointer.dtype, lanes), address_of(text, pointer, offsets)
    active = text.operand(mask, bool_, lanes)
    text.line(
        f"llvm.intr.masked.scatter {stored}, {addresses}, {active} {{alignment = {pointer.dtype.itemsize} : i32}}"
        f" : {stored.type}, {active.type} into {addresses.type}"
    )


@HANDLERS.add("vec.atomic")
def _atomic(text: Text, op: Op, pointer: Value, offset: Index, *values: Operand, kind: str, order: str) -> Ssa:
    address, (new, *expected) = (
        address_of(text, pointer, offset),
        (text.operand(each, pointer.dtype) for each in values),
    )
    success, failure = ("monotonic", "monotonic") if order == "relaxed" else ("acq_rel", "acquire")
    if kind == "cas":
        pair = text.emit(
            f"llvm.cmpxchg {address}, {expected[0]}, {new} {success} {failure} : {POINTER}, {new.type}", ""
        )
        return text.emit(f"llvm.extractvalue {pair}[0] : !llvm.struct<({new.type}, i1)>", new.type)
    prefix = (
        "_" if kind in ("and", "or", "xor") else "u" if kind in ("max", "min") and pointer.dtype.kind == "uint" else ""
    )
    return text.emit(f"llvm.atomicrmw {prefix}{kind} {address}, {new} {success} : {POINTER}, {new.type}", new.type)


@HANDLERS.add("vec.prefetch")
def _prefetch(text: Text, op: Op, pointer: Value, offset: Index, *, level: int = 1) -> None:
    options = f"cache = 1 : i32, hint = {4 - level} : i32, rw = 0 : i32"
    text.line(f'"llvm.intr.prefetch"({address_of(text, pointer, offset)}) <{{{options}}}> : ({POINTER}) -> ()')


@HANDLERS.add("vec.is_aligned")
def _is_aligned(text: Text, op: Op, pointer: Value, offset: Index) -> Ssa:
    bits = text.convert("llvm.ptrtoint", address_of(text, pointer, offset), "i64")
    return text.compare("eq", text.op("arith.andi", bits, text.constant(63)), text.constant(0, i64))
