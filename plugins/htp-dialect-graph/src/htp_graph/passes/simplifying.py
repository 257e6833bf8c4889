"""Inlines calls, folds constants, shares common work, drops dead code, and tidies algebra and shapes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import htp
from htp_graph import constants
from htp_graph.passes.inlining import Inliner, without_unread_tensors
from htp_graph.passes.sharding import MESH, names_a_mesh
from htp_graph.programs import KEPT
from htp_passes.narrowing import REINDEXING
from htp_passes.simplify import remove_dead_code, simplify
from htp_passes.storage import is_tile
from htp_tile.dtypes import f32, f64, i64
from htp_tile.normal.builder import Names
from htp_tile.normal.rewriter import Rewriter
from htp_tile.normal.statements import Function, Op
from htp_tile.normal.types import whole
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value, canonical, is_literal
from htp_tile.portable.elementwise import operand_dtypes
from htp_tile.portable.shaping import literal
from htp_tile.symbolic import Expr

_FOLDED = ("op.reduce", "op.accumulate", "op.matmul", "op.reshape", "op.slice", "op.transpose")
_MOST_PRODUCTS = 1 << 24  # of a product of constants


class SimplifyGraph(htp.Pass):
    requires = ("tile.normal-form",)

    def apply(self, unit: htp.Unit, context: htp.Context) -> None:
        assert isinstance(unit, TileUnit)
        entry, names = unit.entry, unit.names
        if names_a_mesh(entry.body):
            from htp_graph.sharding.pins import Pinned, graph_mesh

            if mesh := graph_mesh(unit):
                entry, unit.tables[MESH] = Pinned(entry, names, mesh).run(), mesh
        entry = Inliner(entry, names, is_sharded=MESH in unit.tables).run()
        entry = _Algebra(simplify(entry, names), names, unit.tables.setdefault(KEPT, [])).run()
        unit.functions = [*unit.functions[:-1], remove_dead_code(without_unread_tensors(simplify(entry, names)))]


class _Algebra(Rewriter):
    """A rule gives the value that stands for a statement, or None. What it makes goes through the rules too."""

    def __init__(self, function: Function, names: Names, kept: list[Any]) -> None:
        super().__init__(function, names)
        self._made: dict[Any, Op] = {}
        self._kept = kept

    def op(self, op: Op, args: tuple[Any, ...]) -> None:
        if (
            len(op.results) == 1
            and (found := self._simpler(op.name, args, dict(op.attrs), self.mapped(op.result.shape))) is not None
        ):
            self.replace(op.result, found)
            return
        super().op(op, args)
        made = self.builder.statements[-1]
        if isinstance(made, Op) and len(made.results) == 1:
            self._made[made.result] = made

    def _emit(self, name: str, *args: Any, **attrs: Any) -> Value:
        made = self.builder.make(name, args, attrs)
        if (found := self._simpler(made.name, made.args, attrs, made.result.shape)) is not None:
            return found
        self._made[made.result] = self.builder.append(made)
        return made.result

    def _by(self, x: Any, *names: str) -> Any:
        made = self._made.get(x) if isinstance(x, Value) else None
        return made if made and made.name in names else None

    def _simpler(self, name: str, args: tuple[Any, ...], attrs: dict[str, Any], shape: Any) -> Any:
        if name in ("op.slice", "op.reshape") and shape and isinstance(args[0], int | Expr):
            return self._emit("full", args[0], shape, dtype=i64)
        if not args or not any(map(is_tile, args)):
            return self._of_constant(args[0]) if name == "op.load" else None
        made = self.builder.make(name, args, attrs)
        if not made.intrinsic.effects.pure or not made.results[0].shape:
            return None
        if (folded := self._folded(made)) is not None:
            return folded
        if made.intrinsic.elementwise:
            return self._elementwise(made)
        return getattr(self, f"_{made.intrinsic.name}")(*args, **attrs) if name in (*REINDEXING, "op.reshape") else None

    def _array(self, x: Any) -> Any:
        """The elements of a constant, or None."""
        load = self._by(x, "op.load")
        made = load and self._by(load.args[0], "graph.constant")
        return made.intrinsic.reference(*made.args, **made.attrs) if made else None

    def _of_constant(self, tensor: Any) -> Any:
        """One whose elements are all alike needs no memory."""
        if not (made := self._by(tensor, "graph.constant")) or not math.prod(tensor.shape):
            return None
        flat = made.intrinsic.reference(*made.args, **made.attrs).reshape(-1)
        bits = flat.view(f"u{flat.itemsize}")
        if bits[0] != bits[-1] or (bits != bits[0]).any():
            return None
        number = float(flat[0]) if tensor.dtype.is_float else flat[0].item()
        return canonical(self._emit("full", number, tensor.shape, dtype=tensor.dtype))

    def _folded(self, op: Op) -> Any:
        if not (op.intrinsic.elementwise or op.name in _FOLDED) or not all(
            self._array(x) is not None for x in op.args if is_tile(x)
        ):
            return None
        arguments = [self._array(x) if is_tile(x) else x for x in op.args]
        is_unknown = any(name not in map(str, filter(is_tile, op.args)) for name in op.uses)
        if is_unknown or (op.name == "op.matmul" and arguments[0].size * arguments[1].shape[-1] > _MOST_PRODUCTS):
            return None
        if op.name == "op.cast" and op.result.dtype.bits > op.args[0].dtype.bits:  # a narrow weight stays narrow
            return None
        if op.intrinsic.elementwise:
            arguments = [
                literal(x, dtype) if is_literal(x) else x
                for x, dtype in zip(arguments, operand_dtypes(op.name, op.args), strict=True)
            ]
        with np.errstate(all="ignore"):
            digest, data = constants.frozen(
                np.asarray(op.intrinsic.reference(*arguments, **op.attrs), op.result.dtype.dtype)
            )
        self._kept.append(data)
        return self._emit("load", self._emit("graph.constant", op.result.shape, dtype=op.result.dtype, digest=digest))

    def _scalar(self, x: Any) -> Any:
        """What every element of a tile is, if that is known."""
        made = self._by(x, "op.full", "op.broadcast")
        return made.args[0] if made and not is_tile(made.args[0]) else x if not is_tile(x) else None

    def _typed(self, x: Any, dtype: Any) -> Any:
        return self._emit("full", x, (), dtype=dtype) if is_literal(x) else x

    def _number(self, x: Any) -> Any:
        for _ in range(2):
            x = made.args[0] if (made := self._by(x, "op.full", "op.broadcast")) else x
        return x if is_literal(x) else None

    def _elementwise(self, op: Op) -> Any:
        name, args, result = op.intrinsic.name, op.args, op.result
        if (same := self._unchanged(name, args, result)) is not None and is_tile(same):
            return same
        if name == "cast" and (inner := self._by(args[0], "op.cast")) and inner.args[0].dtype.is_float:
            is_exact = args[0].dtype is f64 or (args[0].dtype is f32 and inner.args[0].dtype.is_narrow)
            if is_exact and is_tile(inner.args[0]) and inner.args[0].dtype is not result.dtype:
                return self._emit("cast", inner.args[0], **op.attrs)
        scalars = list(map(self._scalar, args))
        if any(is_tile(x) and y is not None for x, y in zip(args, scalars, strict=True)) and op.name.startswith("op."):
            operands = [
                x if y is None else self._typed(y, dtype)
                for x, y, dtype in zip(args, scalars, operand_dtypes(op.name, args), strict=True)
            ]
            made = self._emit(op.name, *operands, **op.attrs)
            return made if made.shape else self._emit("full", made, result.shape, dtype=result.dtype)
        return self._before_stretching(op) or self._before_reshaping(op)

    def _unchanged(self, name: str, args: tuple[Any, ...], result: Value) -> Any:
        """Only what keeps every bit: a float plus 0 loses the sign of -0."""
        first, last = self._number(args[0]), self._number(args[-1])
        if name in ("neg", "invert") and (inner := self._by(args[0], f"op.{name}")):
            return inner.args[0]
        if name == "select":
            return args[1] if args[1] == args[2] else None if first is None else args[1 if first else 2]
        if len(args) != 2:
            return None
        if (name in ("mul", "div") and last == 1) or (
            name in ("minimum", "maximum", "and_", "or_") and args[0] == args[1]
        ):
            return args[0]
        is_exact = not result.dtype.is_float or (last == 0 and (math.copysign(1, last) > 0) == (name == "sub"))
        if name in ("add", "sub") and last == 0 and is_exact:
            return args[0]
        return (
            args[1]
            if (name, first) == ("mul", 1) or ((name, first) == ("add", 0) and not result.dtype.is_float)
            else None
        )

    def _moved(self, op: Op, name: str) -> list[Any] | None:
        """The operands as they were before a statement of this name, if all the tiles went through alike ones."""
        sources = [made.args[0] if (made := self._by(x, name)) else None for x in op.args if is_tile(x)]
        if not all(map(is_tile, sources)) or len({x.shape for x in sources if x}) > 1:
            return None
        return [self._made[x].args[0] if is_tile(x) else x for x in op.args]

    def _before_stretching(self, op: Op) -> Any:
        operands = self._moved(op, "op.broadcast")
        return operands and self._emit("broadcast", self._emit(op.name, *operands, **op.attrs), op.result.shape)

    def _before_reshaping(self, op: Op) -> Any:
        """A reshape needs its operand in memory, so work that can join that operand's kernel goes first."""
        reshapes = [made for x in op.args if (made := self._by(x, "op.reshape")) and is_tile(made.args[0])]
        computed = [made.args[0].shape for made in reshapes if not self._by(made.args[0], "op.load", "op.transpose")]
        if not computed or any(is_tile(x) and self._by(x, *REINDEXING, "op.matmul", "op.reduce") for x in op.args):
            return None
        others = (x for x in op.args if is_tile(x) and not self._by(x, "op.reshape"))
        if any(x in self._made and not self._by(x, "op.load") for x in others):
            return None
        operands = [self._emit("reshape", x, computed[0]) if is_tile(x) else x for x in op.args]
        return self._emit("reshape", self._emit(op.name, *operands, **op.attrs), op.result.shape)

    def _filled(self, x: Value, shape: Any) -> Any:
        scalar = self._scalar(x)
        return None if scalar is None else self._emit("full", scalar, shape, dtype=x.dtype)

    def _broadcast(self, x: Value, shape: Any) -> Any:
        inner = self._by(x, "op.broadcast")
        return (
            x
            if shape == x.shape
            else self._filled(x, shape) or (inner and self._emit("broadcast", inner.args[0], shape))
        )

    def _transpose(self, x: Value, *, axes: tuple[int, ...]) -> Any:
        shape = tuple(x.shape[at] for at in axes)
        if inner := self._by(x, "op.transpose"):
            return self._emit("transpose", inner.args[0], axes=tuple(inner.attrs["axes"][at] for at in axes))
        long = [at for at in axes if x.shape[at] != 1]
        return self._emit("reshape", x, shape) if long == sorted(long) else self._filled(x, shape)

    def _reshape(self, x: Value, shape: Any) -> Any:
        if shape == x.shape:
            return x
        inner = self._by(x, "op.reshape") or self._by(x, "op.slice")
        if inner and is_tile(inner.args[0]) and (inner.name == "op.reshape" or _only_units(inner)):
            return self._emit("reshape", inner.args[0], shape)
        index = _by_units(x.shape, shape)
        if not index and shape and (line := self._by(x, "op.arange")):
            return self._counted(line.args[0], line.args[2], shape)
        return self._filled(x, shape) or (index and self._emit("slice", x, index))

    def _counted(self, start: Any, step: Any, shape: Any) -> Any:
        """As a sum over the axes, of which any part can be made alone."""
        for axis in reversed(range(len(shape))):
            line = self._emit("mul", self._emit("arange", 0, shape[axis], 1), step)
            index = tuple((0, n, 1) if at == axis else None for at, n in enumerate(shape))
            start = self._emit("add", self._emit("broadcast", self._emit("slice", line, index), shape), start)
            step *= shape[axis]
        return start

    def _slice(self, x: Value, index: tuple[Any, ...]) -> Any:
        if index == whole(x.shape):
            return x
        made = self.builder.make("slice", (x, index), {})
        if _only_units(made) and (inner := self._by(x, "op.reshape", "op.slice")):  # noqa: SIM102
            if is_tile(inner.args[0]) and (inner.name == "op.reshape" or _only_units(inner)):
                return self._emit("reshape", inner.args[0], made.result.shape)
        return self._filled(x, made.result.shape)


def _only_units(slice_: Op) -> bool:
    """Whether it only adds and drops axes of length 1."""
    items = zip((each for each in slice_.args[1] if each is not None), slice_.args[0].shape, strict=True)
    return all(item == (0, length, 1) or (item == 0 and length == 1) for item, length in items)


def _by_units(old: Any, new: Any) -> tuple[Any, ...] | None:
    """The slice that a reshape is, if it is one."""
    if [n for n in old if n != 1] != [n for n in new if n != 1]:
        return None
    left, index = list(old), list[Any]()
    for length in new:
        while length != 1 and left[0] == 1:
            index.append(left.pop(0) - 1)
        index.append((0, left.pop(0), 1) if left[:1] == [length] else None)
    return (*index, *[0] * len(left))
