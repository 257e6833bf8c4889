"""For each intrinsic, the gradients of its operands from that of its result. They are themselves differentiable."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

from htp_passes.tiles import stretched
from htp_tile.dtypes import bool_, f32
from htp_tile.normal.builder import Builder
from htp_tile.normal.statements import Op
from htp_tile.normal.types import Shape, whole
from htp_tile.normal.values import Value

Rule = Callable[..., Iterator[tuple[Any, Callable[[], Value]]]]
RULES: dict[str, Rule] = {}
"""`rule(builder, op, gradient)` gives operands, each with a function that makes its gradient if that is wanted."""
FLAT = ("sign", "floor", "ceil", "round", "trunc", "floordiv", "random")
_MOVES = ("relayout", "all_reduce", "reduce_scatter", "all_gather", "all_to_all")


def _rule(*names: str) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.update(dict.fromkeys(names, rule)) or rule


def _summed(b: Builder, x: Value, shape: Shape) -> Value:
    """The gradient of what was stretched from this shape."""
    dtype, axes = x.dtype, [at for at, n in enumerate(x.shape) if not shape or n != shape[at]]
    for axis in reversed(axes):
        x = b.op("reduce", b.cast(x, f32) if dtype.is_narrow else x, kind="sum", axis=axis)
    x = b.cast(x, dtype)
    return b.op("reshape", x, shape) if axes and shape else x


def _share(b: Builder, wins: Value, ties: Value, g: Value) -> Value:
    return b.op("select", wins, g, b.op("select", ties, g * 0.5, 0.0))


def _of_base(b: Builder, g: Value, y: Value, x: Value, by: Value) -> Value:
    return g * b.op("select", b.op("eq", by, 0.0), 0.0, by * b.op("power", x, by - 1.0))


_ELEMENTWISE: dict[str, tuple[Callable[..., Value] | None, ...]] = {
    "add": (lambda b, g, y, x, z: g, lambda b, g, y, x, z: g),
    "sub": (lambda b, g, y, x, z: g, lambda b, g, y, x, z: -g),
    "mul": (lambda b, g, y, x, z: g * z, lambda b, g, y, x, z: g * x),
    "div": (lambda b, g, y, x, z: g / z, lambda b, g, y, x, z: -(g / z) * y),
    "mod": (lambda b, g, y, x, z: g, lambda b, g, y, x, z: -g * b.op("floordiv", x, z)),
    "power": (_of_base, lambda b, g, y, x, z: g * y * b.op("log", b.op("select", b.op("eq", x, 0.0), 1.0, x))),
    "fma": (lambda b, g, y, x, z, c: g * z, lambda b, g, y, x, z, c: g * x, lambda b, g, y, x, z, c: g),
    "neg": (lambda b, g, y, x: -g,),
    "abs": (lambda b, g, y, x: g * b.op("sign", x),),
    "copysign": (lambda b, g, y, x, z: g * b.op("sign", x) * b.op("sign", y), None),
    "minimum": (lambda b, g, y, x, z: _share(b, x < z, x <= z, g), lambda b, g, y, x, z: _share(b, z < x, z <= x, g)),
    "maximum": (lambda b, g, y, x, z: _share(b, x > z, x >= z, g), lambda b, g, y, x, z: _share(b, z > x, z >= x, g)),
    "sqrt": (lambda b, g, y, x: g * 0.5 / y,),
    "rsqrt": (lambda b, g, y, x: g * -0.5 * y * y * y,),
    "erf": (lambda b, g, y, x: g * (2 / math.sqrt(math.pi)) * b.op("exp", -x * x),),
    "sigmoid": (lambda b, g, y, x: g * y * (1.0 - y),),
    "arctan2": (lambda b, g, y, x, z: g * z / (x * x + z * z), lambda b, g, y, x, z: -g * x / (x * x + z * z)),
    "exp": (lambda b, g, y, x: g * y,),
    "exp2": (lambda b, g, y, x: g * y * math.log(2),),
    "expm1": (lambda b, g, y, x: g * (y + 1.0),),
    "log": (lambda b, g, y, x: g / x,),
    "log2": (lambda b, g, y, x: g / (x * math.log(2)),),
    "log1p": (lambda b, g, y, x: g / (x + 1.0),),
    "sin": (lambda b, g, y, x: g * b.op("cos", x),),
    "cos": (lambda b, g, y, x: -g * b.op("sin", x),),
    "tan": (lambda b, g, y, x: g * (1.0 + y * y),),
    "tanh": (lambda b, g, y, x: g * (1.0 - y * y),),
    "sinh": (lambda b, g, y, x: g * b.op("cosh", x),),
    "cosh": (lambda b, g, y, x: g * b.op("sinh", x),),
    "select": (
        None,
        lambda b, g, y, c, x, z: b.op("select", c, g, 0.0),
        lambda b, g, y, c, x, z: b.op("select", c, 0.0, g),
    ),
    "cast": (lambda b, g, y, x: b.cast(g, x.dtype),),
}


@_rule(*(f"op.{name}" for name in _ELEMENTWISE))
def _elementwise(b: Builder, op: Op, g: Value) -> Any:
    def make(formula: Callable[..., Value], x: Value) -> Value:
        operands = [each if isinstance(each, Value) else b.full(each, g.dtype) for each in op.args]
        return _summed(b, formula(b, g, op.result, *operands), x.shape)

    for x, formula in zip(op.args, _ELEMENTWISE[op.intrinsic.name], strict=True):
        if formula:
            yield x, lambda formula=formula, x=x: make(formula, x)


@_rule(*(f"op.{name}" for name in FLAT))
def _flat(b: Builder, op: Op, g: Value) -> Any:
    return ()


@_rule("op.full", "op.broadcast")
def _broadcast(b: Builder, op: Op, g: Value) -> Any:
    yield op.args[0], lambda: _summed(b, g, op.args[0].shape)


@_rule("op.load", "op.get", "op.with_strides", "graph.spread_like", *(f"layout.{name}" for name in _MOVES))
def _same(b: Builder, op: Op, g: Value) -> Any:
    yield op.args[0], lambda: g


@_rule("layout.annotate")
def _annotate(b: Builder, op: Op, g: Value) -> Any:
    yield op.args[0], lambda: b.op("graph.spread_like", g, op.result)


@_rule("op.reshape", "op.merge_axes", "op.split_axis")
def _reshape(b: Builder, op: Op, g: Value) -> Any:
    yield op.args[0], lambda: b.op("reshape", g, op.args[0].shape)


@_rule("op.transpose")
def _transpose(b: Builder, op: Op, g: Value) -> Any:
    axes = op.attrs["axes"]
    yield op.args[0], lambda: b.op("transpose", g, axes=tuple(map(axes.index, range(len(axes)))))


def zeros_like(b: Builder, x: Value) -> Value:
    return b.full(0.0, x.dtype, x.shape)


@_rule("op.slice")
def _slice(b: Builder, op: Op, g: Value) -> Any:
    x, index = op.args
    items = zip((each for each in index if each is not None), x.shape, strict=True)
    is_all = all(item == (0, n, 1) or n == 1 == (item[1] if isinstance(item, tuple) else 1) for item, n in items)
    yield x, lambda: b.op("reshape", g, x.shape) if is_all else b.op("graph.update", zeros_like(b, x), g, index)


@_rule("graph.update")
def _update(b: Builder, op: Op, g: Value) -> Any:
    base, value, index = op.args
    yield base, lambda: b.op("graph.update", g, zeros_like(b, value), index)
    yield value, lambda: b.op("slice", g, index)


@_rule("op.concatenate")
def _concatenate(b: Builder, op: Op, g: Value) -> Any:
    axis, start = op.attrs["axis"], 0
    for part in op.args[0]:
        index = (*whole(g.shape[:axis]), (start, part.shape[axis], 1), *whole(g.shape[axis + 1 :]))
        yield part, lambda index=index: b.op("slice", g, index)
        start += part.shape[axis]


@_rule("op.gather")
def _gather(b: Builder, op: Op, g: Value) -> Any:
    x, index, mask, fill = op.args
    wide = f32 if x.dtype.is_narrow else x.dtype

    def added() -> Value:
        return b.op("graph.scatter", b.full(0.0, wide, x.shape), index, mask, b.cast(g, wide), kind="add")

    yield x, lambda: b.cast(added(), x.dtype)
    yield (
        fill,
        lambda: _summed(b, b.op("select", b.full(mask, bool_) if isinstance(mask, bool) else mask, 0.0, g), fill.shape),
    )


@_rule("graph.scatter")
def _scatter(b: Builder, op: Op, g: Value) -> Any:
    (base, index, mask, value), kind, y = op.args, op.attrs["kind"], op.result

    def taken(x: Value) -> Value:
        return b.op("gather", x, index, mask, 0.0)

    def counted(wins: Value, start: Value) -> Value:
        return b.op("graph.scatter", start, index, mask, b.cast(wins, g.dtype), kind="add")

    if kind == "add":
        yield from ((base, lambda: g), (value, lambda: _summed(b, taken(g), value.shape)))
    elif kind == "set":
        yield base, lambda: b.op("graph.scatter", g, index, mask, 0.0, kind="set")
        yield value, lambda: b.op("select", _is_last(b, base, index, mask, value), taken(g), 0.0)
    else:  # those that tie share it
        stays, wins = b.op("eq", base, y), b.op("eq", value, taken(y))
        share = g / b.op("maximum", counted(wins, b.cast(stays, g.dtype)), 1.0)
        yield from (
            (base, lambda: b.op("select", stays, share, 0.0)),
            (value, lambda: b.op("select", wins, taken(share), 0.0)),
        )


def _is_last(b: Builder, base: Value, index: Any, mask: Any, value: Value) -> Value:
    """Of repeated indices, the last wins."""
    order = b.op("reshape", b.op("arange", 0, math.prod(value.shape), 1), value.shape)
    last = b.op("graph.scatter", b.full(-1, order.dtype, base.shape), index, mask, order, kind="set")
    return b.op("eq", b.op("gather", last, index, mask, -1), order)


@_rule("op.matmul")
def _matmul(b: Builder, op: Op, g: Value) -> Any:
    left, right, *addend = op.args
    axes = (*range(len(g.shape) - 2), len(g.shape) - 1, len(g.shape) - 2)

    def product(x: Value, y: Value) -> Value:
        return b.cast(b.op("matmul", b.cast(x, left.dtype), b.cast(y, left.dtype), **op.attrs), left.dtype)

    yield left, lambda: product(g, b.op("transpose", right, axes=axes))
    yield right, lambda: product(b.op("transpose", left, axes=axes), g)
    yield from ((each, lambda: g) for each in addend)


@_rule("op.reduce")
def _reduce(b: Builder, op: Op, g: Value) -> Any:
    x, kind, axis = op.args[0], op.attrs["kind"], op.attrs["axis"]

    def spread(y: Value) -> Value:
        return stretched(b, y, axis, x.shape)

    def count(where: Value) -> Value:
        return b.op("reduce", b.cast(where, x.dtype), kind="sum", axis=axis)

    def make() -> Value:
        if kind == "sum":
            return spread(g)
        if kind != "prod":  # those that tie share it
            wins = b.op("eq", x, spread(op.result))
            return b.op("select", wins, spread(g / count(wins)), 0.0)
        is_zero = b.op("eq", x, 0.0)
        others = b.op("select", is_zero, 1.0, x)
        alone = b.op("eq", spread(count(is_zero)), b.cast(is_zero, x.dtype))
        return b.op("select", alone, spread(g * b.op("reduce", others, kind="prod", axis=axis)) / others, 0.0)

    yield x, make


@_rule("op.accumulate")
def _accumulate(b: Builder, op: Op, g: Value) -> Any:
    x, axis = op.args[0], op.attrs["axis"]
    backwards = (*whole(x.shape[:axis]), (x.shape[axis] - 1, x.shape[axis], -1), *whole(x.shape[axis + 1 :]))

    def from_the_end(y: Value) -> Value:
        return b.op("slice", b.op("accumulate", b.op("slice", y, backwards), kind="sum", axis=axis), backwards)

    def make() -> Value:
        if op.attrs["kind"] == "sum":
            return from_the_end(g)
        is_zero = b.op("eq", x, 0.0)
        zeros = b.op("accumulate", b.cast(is_zero, x.dtype), kind="sum", axis=axis)
        is_first = is_zero & b.op("eq", zeros, 1.0)
        without = b.op("accumulate", b.op("select", is_first, 1.0, x), kind="prod", axis=axis)
        early = from_the_end(g * op.result) / b.op("select", is_zero, 1.0, x)
        return b.op("select", is_first, from_the_end(g * without), b.op("select", b.op("eq", zeros, 0.0), early, 0.0))

    yield x, make
