"""The instructions, written `isa.NAME`, destination first. A tile's type has its valid extents, so each is verified."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from htp_passes.vector.intrinsics import Pointer
from htp_pto.hardware import BLOCK, CAPACITIES
from htp_tile.contracts import Effects, IntrinsicSet
from htp_tile.dtypes import DType, bf16, bool_, f16, f32, i8, i16, i32, i64, u8
from htp_tile.normal.types import INDEX, PointerType, TensorType, TileType
from htp_tile.normal.values import Operand, Value
from htp_tile.portable.rules import holds, indices, require, tensor
from htp_tile.symbolic import Index

ISA = IntrinsicSet("isa")
_VIEW, _ORDERING = Effects(aliases=(0,)), Effects(observable=True)
_FLOATS, _NUMBERS = (f16, f32), (f16, f32, i16, i32)
CONVERSIONS = {
    **dict.fromkeys([(f16, f32), (bf16, f32), (i16, f32), (i8, f16), (u8, f16)], "NONE"),
    **dict.fromkeys([(f32, f16), (f32, bf16), (i32, f32), (f16, i8), (f16, u8)], "RINT"),
    (f32, i32): "TRUNC",
}
"""The rounding of each conversion that one instruction makes."""
PRODUCTS = {f16: f32, bf16: f32, f32: f32, i8: i32}
ELEMENTWISE: dict[str, tuple[np.ufunc, tuple[DType, ...]]] = {
    "tadd": (np.add, _NUMBERS),
    "tsub": (np.subtract, _NUMBERS),
    "tmul": (np.multiply, _NUMBERS),
    "tmax": (np.maximum, _NUMBERS),
    "tmin": (np.minimum, _NUMBERS),
    "tdiv": (np.divide, _FLOATS),
    "texp": (np.exp, _FLOATS),
    "tlog": (np.log, _FLOATS),
    "tsqrt": (np.sqrt, _FLOATS),
    "tabs": (np.abs, _FLOATS),
    "tand": (np.bitwise_and, (i16,)),
    "tor": (np.bitwise_or, (i16,)),
    "tnot": (np.invert, (i16,)),
    "tshl": (np.left_shift, (i16, i32)),
    "tshr": (np.right_shift, (i16, i32)),
}
REDUCTIONS: dict[str, tuple[int, Any, tuple[DType, ...]]] = {
    f"t{side}{kind}": (axis, getattr(np, kind), dtypes)
    for side, axis, dtypes in (("row", 1, _NUMBERS), ("col", 0, _FLOATS))
    for kind in ("sum", "max", "min")
}


def tile_bytes(dtype: DType, shape: tuple[int, int]) -> int:
    return shape[0] * shape[1] * dtype.itemsize


def _buffer_rule(*, size: int, space: str, at: int | None = None) -> PointerType:
    require(space in CAPACITIES and size % BLOCK == 0, "it takes a space, and whole blocks")
    return PointerType(u8)


@ISA.declare(_buffer_rule, effects=Effects(allocates=True))
def buffer(*, size: int, space: str, at: int | None = None) -> Pointer:
    """Bytes of one of the core's memories. Once it is placed, `at` is its address."""
    return Pointer(np.zeros(size, np.uint8), 0)


def _tile_rule(
    buffer: Value, bank: Index, rows: Index, columns: Index, *, dtype: DType, shape: tuple[int, int], **_: Any
) -> TensorType:
    require(shape[1] * dtype.itemsize % BLOCK == 0, "a row is whole blocks")
    return TensorType(dtype, indices(bank, rows, columns)[1:])


@ISA.declare(_tile_rule, effects=_VIEW, cost=0)
def tile(
    buffer: Pointer, bank: int, rows: int, columns: int, *, dtype: DType, shape: tuple[int, int], **layout: Any
) -> Any:
    """The valid part of a tile, which is one of the `banks` of this physical shape that begin the buffer.

    A `transposed` one, in L1, holds its fractals the other way round.
    """
    size = tile_bytes(dtype, shape)
    start = bank % layout.get("banks", 1) * size
    return buffer.memory[start : start + size].view(dtype.dtype).reshape(shape)[:rows, :columns]


def _window_rule(x: Value, offset: Index, rows: Index, columns: Index, stride: Index, **_: Any) -> TensorType:
    return TensorType(u8 if x.dtype is bool_ else x.dtype, indices(offset, stride, rows, columns)[2:])


@ISA.declare(_window_rule, effects=_VIEW, cost=0)
def window(x: Pointer, offset: int, rows: int, columns: int, stride: int, *, transposed: bool = False) -> Any:
    """A matrix in global memory, whose rows are `stride` apart; or with `transposed`, whose columns are."""
    steps, size = (1, stride) if transposed else (stride, 1), x.memory.itemsize
    first, _ = x.positions([offset, offset + (rows - 1) * steps[0] + (columns - 1) * steps[1]])
    bits = x.memory[first:].view(f"u{size}")
    strided = np.lib.stride_tricks.as_strided(bits, (rows, columns), [each * size for each in steps])
    return strided if x.memory.dtype == bool else strided.view(x.memory.dtype)


@ISA.declare(lambda x, offset: indices(offset) and x.type, effects=_VIEW, cost=0)
def advance(x: Pointer, offset: int) -> Pointer:
    """The address of a later element."""
    return Pointer(x.memory, x.origin + offset)


@ISA.declare(lambda value: indices(value) and INDEX, cost=0)
def position(value: int) -> int:
    """A name for integer arithmetic that never overflows."""
    return value


@ISA.declare(lambda: PointerType(i64), effects=Effects(allocates=True))
def status() -> Pointer:
    """Where a kernel records a failed check: its site, and then its values."""
    return Pointer(np.zeros(8, np.int64), 0)


def _declare(name: str, doc: str, rule: Callable[..., Any], compute: Callable[..., Any], scratch: bool = False) -> None:
    """The last operand of one with `scratch` is a tile that it overwrites."""

    def reference(destination: Any, *operands: Any, **attrs: Any) -> None:
        with np.errstate(all="ignore"):
            destination[...] = compute(destination, *operands[: len(operands) - scratch], **attrs)

    reference.__doc__ = doc
    reads = tuple(range(1, rule.__code__.co_argcount - scratch))
    writes = (0, rule.__code__.co_argcount - 1) if scratch else (0,)
    ISA.declare(rule, name, effects=Effects(reads=reads, writes=writes))(reference)


def _alike(dtypes: tuple[DType, ...] | None, *tiles: Operand) -> None:
    require(len(set(map(tensor, tiles))) == 1, "the tiles must have one element type, and equal valid extents")
    require(dtypes is None or tensor(tiles[0]).dtype in dtypes, "the device lacks it for this element type")


def _with_scalar(dtypes: tuple[DType, ...], scalar: Operand, *tiles: Value) -> None:
    _alike(dtypes, *tiles)
    holds(tiles[0].dtype, scalar)


def _elementwise(name: str, function: Callable[..., Any], dtypes: tuple[DType, ...]) -> None:
    doc = f"NumPy's `{function.__name__}`."
    if name in ("texp", "tlog", "tsqrt", "tabs", "tnot"):
        _declare(name, doc, lambda to, x: _alike(dtypes, to, x), lambda to, x: function(x))
        return
    if name not in ("tshl", "tshr"):
        _declare(name, doc, lambda to, a, b: _alike(dtypes, to, a, b), lambda to, a, b: function(a, b))
    if name not in ("tdiv", "tand", "tor"):  # by a scalar, the device multiplies by its reciprocal
        _declare(
            f"{name}s",
            doc,
            lambda to, x, scalar: _with_scalar(dtypes, scalar, to, x),
            lambda to, x, scalar: function(x, to.dtype.type(scalar)),
        )


def _along(name: str, doc: str, axis: int, function: Callable[..., Any] | None, dtypes: tuple[DType, ...]) -> None:
    """A reduction, or with no function a broadcast."""

    def check(to: Value, x: Value) -> None:
        thin, wide = (to, x) if function else (x, to)
        require(thin.shape == tuple(1 if at == axis else n for at, n in enumerate(wide.shape)), "the extents differ")
        require(to.dtype is x.dtype and x.dtype in dtypes, "the device lacks it for this element type")

    has_scratch = bool(function and axis)
    rule = (lambda to, x, scratch: check(to, x)) if has_scratch else check
    _declare(name, doc, rule, lambda to, x: function(x, axis, keepdims=True) if function else x, has_scratch)


for _name, _row in ELEMENTWISE.items():
    _elementwise(_name, *_row)
for _name, _reduces in REDUCTIONS.items():
    _along(_name, f"The {_name[-3:]} of each {'row' if _reduces[0] else 'column'}.", *_reduces)
_along("trowexpand", "Fill each row with its one element of the source.", 1, None, _NUMBERS)
_along("tcolexpand", "Copy the source's one row into each.", 0, None, _NUMBERS)


def _same_extents(to: Value, x: Value) -> None:
    require(tensor(to).shape == tensor(x).shape, "the valid extents differ")


def _convert_rule(to: Value, x: Value) -> None:
    _same_extents(to, x)
    require((x.dtype, to.dtype) in CONVERSIONS, "the device lacks this conversion")


def _transpose_rule(to: Value, x: Value, scratch: Value) -> None:
    require(tensor(to) == TensorType(x.dtype, x.shape[::-1]) and x.dtype.itemsize <= 4, "the types differ")


def _compare_rule(to: Value, x: Value, scalar: Operand, *, mode: str) -> None:
    _with_scalar((i32, *_FLOATS) if mode == "EQ" else _FLOATS, scalar, x)
    require(tensor(to) == TensorType(u8, (1, (x.shape[1] + 7) // 8)) and x.shape[0] == 1, "a mask has a bit for each")


def _compare(to: Any, x: Any, scalar: Any, *, mode: str) -> Any:
    test: Any = {"LT": np.less, "LE": np.less_equal, "GT": np.greater, "GE": np.greater_equal, "EQ": np.equal}[mode]
    return np.packbits(np.asarray(test(x, x.dtype.type(scalar)), bool), axis=1, bitorder="little")


def _select(to: Any, mask: Any, a: Any, b: Any) -> Any:
    return np.where(np.unpackbits(mask, axis=1, count=to.shape[1], bitorder="little"), a, b)


def _gather_rule(to: Value, x: Value, at: Value, scratch: Value) -> None:
    _same_extents(to, at)
    require(to.dtype is x.dtype and at.dtype is i32 and x.shape[0] == 1, "it takes one row, and i32 positions")


def _product_rule(to: Value, a: Value, b: Value) -> None:
    require(a.dtype is b.dtype and to.dtype is PRODUCTS.get(a.dtype), "wrong types")
    require(a.shape[1] == b.shape[0] and to.shape == (a.shape[0], b.shape[1]), "the valid extents differ")


def _product(to: Any, a: Any, b: Any) -> Any:
    return a.astype(to.dtype) @ b.astype(to.dtype)


_declare("tload", "Copy a window into a tile.", lambda to, x: _alike(None, to, x), lambda to, x: x)
_declare("tstore", "Copy a tile into a window. From L0C it may round.", _same_extents, lambda to, x: x)
_declare("tmov", "Copy a tile.", lambda to, x: _alike(None, to, x), lambda to, x: x)
_declare("tcvt", "Convert, as `CONVERSIONS` rounds.", _convert_rule, lambda to, x: x.astype(to.dtype))
_declare("ttrans", "Transpose.", _transpose_rule, lambda to, x: x.T, scratch=True)
_declare("texpands", "Fill with a scalar.", lambda to, scalar: None, lambda to, scalar: scalar)
_declare("tci", "Count up along a row.", lambda to, n: holds(i32, n), lambda to, n: np.arange(to.shape[1]) + n)
_declare("tcmps", "Compare one row with a scalar, into bits.", _compare_rule, _compare)
_declare("tsel", "Choose by bits.", lambda to, mask, a, b, tmp: _alike((f32, i32), to, a, b), _select, scratch=True)
_declare("tgather", "Elements of one row.", _gather_rule, lambda to, x, at: x[0, at], scratch=True)
_declare(
    "textract",
    "Copy part of a matrix from L1 to L0.",
    lambda to, x, row, column: require(to.dtype is x.dtype, "the element types differ"),
    lambda to, x, row, column: x[row : row + to.shape[0], column : column + to.shape[1]],
)
_declare("tmatmul", "A matrix product.", _product_rule, _product)
_declare(
    "tmatmul_acc",
    "A matrix product, added to `so_far`.",
    lambda to, so_far, a, b: _product_rule(to, a, b),
    lambda to, so_far, a, b: so_far + _product(to, a, b),
)


@ISA.declare(lambda x, row, column: TileType(tensor(x).dtype), effects=Effects(reads=(0,)))
def get_value(x: Any, row: int, column: int) -> Any:
    """An element, for the scalar unit."""
    return x[row, column]


@ISA.declare(lambda x, row, column, value: holds(tensor(x).dtype, value), effects=Effects(writes=(0,)))
def set_value(x: Any, row: int, column: int, value: Any) -> None:
    """Write an element from the scalar unit."""
    x[row, column] = value


@ISA.declare(lambda *, source, to, event: None, effects=_ORDERING)
def set_flag(*, source: str, to: str, event: int) -> None:
    """Raise a flag once the pipe `source` has finished all that came before."""


@ISA.declare(lambda *, source, to, event: None, effects=_ORDERING)
def wait_flag(*, source: str, to: str, event: int) -> None:
    """Hold the pipe `to` until that flag is raised, and lower it."""


@ISA.declare(lambda *, pipe: None, effects=_ORDERING)
def barrier(*, pipe: str) -> None:
    """Hold a pipe, or "ALL", until it has finished all that came before."""
