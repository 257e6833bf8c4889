"""Graphs that are built by expressions. Each is typed as it is formed, and formed again when its graph is captured."""

from __future__ import annotations

import linecache
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np

import htp
import htp_tile as tl
from htp_graph import constants, programs, segments
from htp_graph.operators.complex import Complex, part_type
from htp_tile import frontend, symbolic
from htp_tile.dtypes import DType, as_dtype
from htp_tile.frontend import members
from htp_tile.frontend.budget import Abandoned
from htp_tile.frontend.deep_stack import deep_stack
from htp_tile.frontend.operators import evaluating
from htp_tile.frontend.scopes import Scope
from htp_tile.frontend.tracer import Poisoned, Tracer
from htp_tile.frontend.values import weak_int
from htp_tile.language.primitives import active_tracer, mark_primitive
from htp_tile.normal.types import INDEX, TileType
from htp_tile.normal.values import Value

_births = count()
_OURS = ("htp", "htp_graph", "htp_tile")


def _callers_place() -> htp.Location:
    frame: Any = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _OURS:
        frame = frame.f_back
    file, line = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, line).rstrip()
    return htp.Location(file, line, len(text) - len(text.lstrip()), len(text), text)


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, tuple | list):
        return type(value)(_mapped(each, change) for each in value)
    if isinstance(value, slice):
        return slice(*_mapped((value.start, value.stop, value.step), change))
    return {key: _mapped(each, change) for key, each in value.items()} if isinstance(value, dict) else change(value)


def _leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    _mapped(value, found.append)
    return found


@dataclass(eq=False)
class _Call:
    function: Callable[..., Any]
    args: Any
    kwargs: Any
    where: htp.Location
    segments: tuple[segments.Open, ...]
    birth: int

    def run(self, value_of: Callable[[Expression], Any]) -> Any:
        def given(x: Any) -> Any:
            return value_of(x) if isinstance(x, Expression) else weak_int(x) if isinstance(x, symbolic.Expr) else x

        frontend.current().builder.where = self.where
        with evaluating("graph.bad-usage", "see the function's docstring"):
            return self.function(*_mapped(self.args, given), **_mapped(self.kwargs, given))


def _method(function: Callable[..., Any], swap: bool = False) -> Any:
    def apply(*args: Any) -> Any:
        if hasattr(type(args[-1]), "htp_override"):
            return NotImplemented
        return Expression.htp_record(function, args[::-1] if swap else args, {})

    return apply


class Expression:
    """A tensor of a graph that is being built. It has a tile's operators and methods, and `tl` functions take it."""

    __array_ufunc__ = None

    def __init__(self, like: frontend.Tile, call: _Call | None = None, number: int = 0, name: str = "") -> None:
        self.dtype, self.shape, self.ndim = like.dtype, like.extents, like.ndim
        self.call, self.number, self.name, self._unit = call, number, name, like.unit

    @staticmethod
    def htp_record(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """Types a call on stand-ins for its arguments."""
        call = _Call(function, args, kwargs, _callers_place(), tuple(segments.open_segments()), next(_births))
        tracer, leaves = Tracer(call.where), _leaves((args, kwargs))
        tracer.tables |= {programs.KEPT: [], programs.IS_PLAIN: True}
        interpreter = programs.function.interpreter(tracer, frontend.Guards())
        lengths = (n for x in leaves for n in (x.shape if isinstance(x, Expression) else (x,)))
        for name in sorted({name for n in lengths if isinstance(n, symbolic.Expr) for name in n.names}):
            tracer.builder.keep_parameter(Value(tracer.names.fresh(name), INDEX), size=True)
            tracer.assume_size(name)

        def stand_in(x: Expression) -> Any:
            return frontend.Tile(tracer.builder.parameter(x.name or "x", TileType(x.dtype, x.shape)), x._unit)

        made, numbers = _run_in_a_frame(interpreter, partial(call.run, stand_in)), count()
        return _mapped(made, lambda x: Expression(x, call, next(numbers)) if isinstance(x, frontend.Tile) else x)

    def traced(self) -> Any:
        """Its value in the graph being captured, if it needs no input."""
        return _formed([self], {})[0]

    def __getattr__(self, name: str) -> Any:
        if name in members.METHODS:
            return lambda *args, **kwargs: self.htp_record(members.METHODS[name], (self, *args), kwargs)
        if name in ("T", "mT"):
            return self.htp_record(members.PROPERTIES[name], (self,), {})
        raise AttributeError(f"a graph's tensor has no `{name}`")

    def __bool__(self) -> bool:
        message = "a graph's tensor has no truth value while the graph is being built"
        raise htp.Error("graph.bad-usage", message, where=_callers_place(), hint="use `graph.cond` or `tl.where`")

    def __iter__(self) -> Iterator[Any]:
        return iter(self.htp_record(tuple, (self,), {}))

    def __repr__(self) -> str:
        return f"Expression[{', '.join(map(str, (self.dtype, *self.shape)))}]"


for _name in "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift".split():  # noqa: SIM905
    setattr(Expression, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(Expression, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), swap=True))
for _name in "lt le gt ge eq ne neg pos invert abs getitem".split():  # noqa: SIM905
    setattr(Expression, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))


def _outermost(run: Callable[[], Any]) -> Any:
    return run()


def _run_in_a_frame(interpreter: Any, run: Callable[[], Any]) -> Any:
    """A kernel can be inlined only into a function."""
    found: list[Any] = []

    def keep() -> None:
        found.append(run())

    outermost: Any = _outermost
    source, variables = htp.source_of(outermost), {"run": mark_primitive(keep)}
    try:
        with deep_stack(), interpreter.tracer.activated(), suppress(Poisoned):
            interpreter.trace_body(source, source.node, Scope(outermost, set()), variables, {}, None)
    except Abandoned as fatal:
        interpreter.tracer.errors.append(fatal.args[0])
    for error in interpreter.tracer.errors:
        raise error
    return found[0]


def tensor(shape: Sequence[Any], dtype: Any = tl.f32, name: str = "") -> Any:
    """An input. A length is an int or a dim."""
    lengths = tuple(shape) if isinstance(shape, tuple | list) else (shape,)
    if not all(isinstance(n, symbolic.Expr) or (isinstance(n, int) and n >= 0) for n in lengths):
        hint = "give a tuple of ints and of dims from `tl.dims`"
        raise htp.Error("graph.bad-usage", f"{shape!r} is not a shape", where=_callers_place(), hint=hint)
    if part := part_type(dtype):
        made = Complex(tensor(shape, part, name), tensor(shape, part, name))
        made.real.name = name
        return made
    like = frontend.Tile(Value("x", TileType(as_dtype(dtype), lengths)), tuple(n == 1 for n in lengths))
    return Expression(like, name=name)


@mark_primitive
def constant(array: Any, dtype: Any = None) -> Any:
    """A copy of an array, which becomes part of the graph. Python's floats become f32."""
    is_python = not hasattr(array, "dtype")
    try:
        np.shape(array)
    except ValueError as cause:
        raise htp.Error("graph.bad-usage", f"this is not an array: {cause}", hint="give rows of one length") from None
    if part := part_type(getattr(array, "dtype", complex) if dtype is None and np.iscomplexobj(array) else dtype):
        return Complex(constant(np.real(array), part), constant(np.imag(array), part))
    array = np.asarray(array, None if dtype is None else as_dtype(dtype).dtype)
    array = array.astype(np.float32) if is_python and dtype is None and array.dtype == np.float64 else array
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    make = partial(_constant, *constants.frozen(array), array.shape, as_dtype(array.dtype))
    return make() if active_tracer.get(None) else Expression.htp_record(make, (), {})


def _constant(digest: str, data: Any, shape: tuple[int, ...], dtype: DType) -> Any:
    frontend.current().tables.setdefault(programs.KEPT, []).append(data)
    made = frontend.emit("graph.constant", shape, dtype=dtype, digest=digest)
    return frontend.result("load", made, unit=tuple(each == 1 for each in shape))


def _formed(outputs: Sequence[Expression], inputs: dict[int, Any]) -> list[Any]:
    """Forms again, in their first order, the expressions that these need."""
    calls, pending, results = set[_Call](), list(outputs), dict[_Call, list[Any]]()
    for each in pending:
        if each.call is None and id(each) not in inputs:
            hint = "list it among the inputs of `graph.build`"
            raise frontend.error(
                "graph.bad-usage", f"this graph needs {each.name or each!r}, which is not its input", hint
            )
        if each.call is not None and each.call not in calls and id(each) not in inputs:
            calls.add(each.call)
            pending += (x for x in _leaves((each.call.args, each.call.kwargs)) if isinstance(x, Expression))

    def value_of(x: Expression) -> Any:
        return inputs[id(x)] if x.call is None or id(x) in inputs else results[x.call][x.number]

    builder, opened = frontend.current().builder, segments.open_segments()
    where, outer = builder.where, opened[-1] if opened else segments.OUTSIDE
    current = outer
    for call in sorted(calls, key=lambda each: each.birth):
        if (own := call.segments[-1] if call.segments else outer) != current:
            segments.mark(current := own)
        results[call] = [x for x in _leaves(call.run(value_of)) if isinstance(x, frontend.Tile)]
    if current != outer:
        segments.mark(outer)
    builder.where = where
    return list(map(value_of, outputs))


def _parts(*values: Any) -> list[Any]:
    return [part for x in values for part in ((x.real, x.imag) if isinstance(x, Complex) else (x,))]


def build(inputs: Sequence[Expression], outputs: Any, name: str = "model") -> programs.function:
    """The program that takes these tensors and gives that one, or that tuple."""
    wanted = list(outputs) if isinstance(outputs, tuple | list) else [outputs]
    if not isinstance(inputs, tuple | list) or not all(isinstance(x, Expression) for x in _parts(*inputs, *wanted)):
        message, hint = "`graph.build` takes a list of inputs, and the outputs", "make the inputs with `graph.tensor`"
        raise htp.Error("graph.bad-usage", message, where=_callers_place(), hint=hint)

    def body(*values: Any) -> Any:
        parts = iter(_formed(_parts(*wanted), dict(zip(map(id, _parts(*inputs)), _parts(*values), strict=True))))
        made = [Complex(next(parts), next(parts)) if isinstance(each, Complex) else next(parts) for each in wanted]
        return tuple(made) if isinstance(outputs, tuple | list) else made[0]

    names = [_parts(x)[0].name or f"x{at}" for at, x in enumerate(inputs)]
    annotations = {key: tl.Tensor[(x.dtype, *x.shape)] for key, x in zip(names, inputs, strict=True)}  # type: ignore[misc]
    if len(annotations) < len(inputs):
        raise htp.Error("graph.bad-usage", "two inputs have one name", where=_callers_place(), hint="rename one")
    return programs.traced(name, annotations, body)
