"""Reads the parameters and results that a function's annotations declare."""

from __future__ import annotations

import ast
import inspect
import re
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import htp
from htp.diagnostics import describe
from htp_tile import symbolic
from htp_tile.annotations import Const, DTypeVar, Foreign, Shaped, Tensor, Tile, is_alias, unaliased
from htp_tile.dtypes import BUILT_IN, DType, bool_, f64, i64
from htp_tile.scalars import as_scalar
from htp_tile.signature import Parameter, Result, Returns, Scalar, Signature
from htp_tile.symbolic import Expr, Index

SCALAR_DTYPES: dict[type, DType] = {int: i64, float: f64, bool: bool_}
_KNOWN_TYPES = "use `tl.Tensor[dtype, *sizes]`, `tl.Tile[dtype, *bounds]`, `int`, `float`, `bool` or `tl.Const[...]`"


@dataclass(frozen=True)
class Declared:
    """A parameter or a result. `type` is a `Tensor`, `Tile`, `Const` or `Foreign`, or `int`, `float` or `bool`."""

    name: str
    type: Any
    where: htp.Location
    extras: tuple[Any, ...] = ()  # what `typing.Annotated` carried
    default: Scalar | None = None
    keyword_only: bool = False


@dataclass(frozen=True)
class Declaration:
    """A dim that has the name of an `int` or `Const[int]` parameter is that parameter."""

    name: str
    parameters: tuple[Declared, ...]
    results: tuple[Declared, ...]
    returns: Returns | None  # None without a return annotation
    where: htp.Location

    @property
    def _shaped(self) -> list[Shaped]:
        return [each.type for each in (*self.parameters, *self.results) if isinstance(each.type, Shaped)]

    @property
    def dims(self) -> tuple[str, ...]:
        ints = {each.name for each in self.parameters if each.type in (int, Const(int))}
        names = (name for each in self._shaped for size in each.shape for name in sorted(symbolic.names(size)))
        return tuple(name for name in dict.fromkeys(names) if name not in ints)

    @property
    def dtype_vars(self) -> dict[str, DTypeVar]:
        return {each.dtype.name: each.dtype for each in self._shaped if isinstance(each.dtype, DTypeVar)}

    @property
    def consts(self) -> dict[str, Declared]:
        return {each.name: each for each in self.parameters if isinstance(each.type, Const)}

    def constants(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """`values` and the defaults of the other `Const`s. It is an error if one, or a dtype variable, is left open."""
        bound = {**{name: each.default for name, each in self.consts.items() if each.default is not None}, **values}
        examples = {name: (each.choices or [BUILT_IN["f32"]])[0] for name, each in self.dtype_vars.items()}
        examples |= {name: each.type.type(1) for name, each in self.consts.items()}
        if unbound := {name: example for name, example in examples.items() if name not in bound}:
            python = ", ".join(f"{name}={'tl.' * isinstance(value, DType)}{value}" for name, value in unbound.items())
            flags = " ".join(f"--set {name}={value}" for name, value in unbound.items())
            names = " and ".join(f"`{name}`" for name in unbound)
            raise htp.Error(
                "tile.unbound",
                f"`{self.name}` can't be compiled while {names} {'is' if len(unbound) == 1 else 'are'} unbound",
                where=self.where,
                hint=f"bind with `{self.name}.specialize({python})`, or on the command line with `{flags}`",
            )
        return bound

    def require_entry(self) -> None:
        """Raise unless Python can call this function."""
        for each in (*self.parameters, *self.results):
            if isinstance(each.type, Tile):
                message = f"`{self.name}` takes or returns a tile, so only another kernel can call it"
                raise htp.Error("tile.tile-in-entry", message, where=each.where, hint="use `tl.Tensor` here")

    def signature(self, values: Mapping[str, Any]) -> Signature:
        """The signature as an entry point, with these values fixed. No parameter is marked as written yet."""
        self.require_entry()
        constants = self.constants(values)
        parameters, after_const = [], False
        for each in self.parameters:
            if isinstance(each.type, Const):
                after_const = True
            if isinstance(each.type, Const | Foreign):
                continue
            # Otherwise a value passed in the place of the fixed `Const` would silently land here.
            keyword_only = each.keyword_only or (after_const and each.default is not None)
            dtype, shape = self._concrete(each, constants)
            parameters.append(Parameter(each.name, dtype, shape, False, each.default, keyword_only))
        concrete = [self._concrete(each, constants) for each in self.results]
        results = tuple(Result(dtype, shape or (), shape is None) for dtype, shape in concrete)
        dims = tuple(name for name in self.dims if name not in constants)
        returns = self.returns or "nothing"
        signature = Signature(self.name, dims, tuple(parameters), results, returns, constants, self.where)
        solved = {solution.dim for solution in signature.solutions()}
        for name in dims:
            if name not in solved:
                message = f"no argument of `{self.name}` tells what the dim `{name}` is"
                hint = (
                    f"give some tensor parameter a size of the form `a * {name} + b`, add the parameter `{name}: int`, "
                    f"or fix it with `{self.name}.specialize({name}=...)` or `--set {name}=...`"
                )
                raise htp.Error("tile.unsolvable-dim", message, where=self.where, hint=hint)
        return signature

    def _concrete(self, declared: Declared, constants: Mapping[str, Any]) -> tuple[DType, tuple[Index, ...] | None]:
        if not isinstance(declared.type, Tensor):
            return SCALAR_DTYPES[declared.type], None
        dtype = declared.type.dtype
        sizes = {name: value for name, value in constants.items() if type(value) is int}
        shape = tuple(symbolic.substitute(size, sizes) for size in declared.type.shape)
        if any(isinstance(size, int) and size < 0 for size in shape):
            message = f"`{declared.type}` has a negative size: its shape is {shape}"
            raise htp.Error("tile.bad-annotation", message, where=declared.where, hint="fix its sizes to other values")
        return constants[dtype.name] if isinstance(dtype, DTypeVar) else dtype, shape


def annotation_scope(function: Callable[..., Any]) -> dict[str, Any]:
    """What the names in postponed annotations stand for now. Call it while the function is being decorated.

    Python keeps no closure for a local that only annotations use, so those are found in the defining frames.
    """
    texts = [text for text in function.__annotations__.values() if isinstance(text, str)]
    wanted = set(re.findall(r"\w+", " ".join(texts)))
    scopes: list[Mapping[str, Any]] = []
    code: CodeType = function.__code__
    frame: FrameType | None = sys._getframe(1) if wanted else None
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            scopes.append(frame.f_locals)
            code = frame.f_code
        frame = frame.f_back
    visible = ChainMap(*scopes, _closure(function), function.__globals__)  # type: ignore[arg-type]
    return {name: visible[name] for name in wanted if name in visible}


def symbols_used(function: Callable[..., Any]) -> Iterator[Expr | DTypeVar]:
    """The dims and dtype variables that a function's body names, which its annotations may not."""
    codes = [function.__code__]
    for code in codes:
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    named = [function.__globals__.get(name) for code in codes for name in code.co_names]
    return (value for value in (*named, *_closure(function).values()) if isinstance(value, Expr | DTypeVar))


def _closure(function: Callable[..., Any]) -> dict[str, Any]:
    values = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return values


def read_declaration(
    function: Callable[..., Any],
    scope: Mapping[str, Any] | None = None,
    adopt: Callable[[Any], Any] = lambda same: same,
) -> Declaration:
    """`scope` is what `annotation_scope` gave when the function was decorated. `adopt` may make a type `Foreign`."""
    return DeclarationReader(function, annotation_scope(function) if scope is None else scope, adopt).read()


class DeclarationReader:
    def __init__(self, function: Callable[..., Any], scope: Mapping[str, Any], adopt: Callable[[Any], Any]) -> None:
        self.function, self._adopt = function, adopt
        self.source = htp.source_of(function)
        self.parameters = inspect.signature(function, follow_wrapped=False).parameters
        # A postponed annotation may use an int parameter as a size.
        ints = [name for name, each in self.parameters.items() if re.search(r"\bint\b", str(each.annotation))]
        own = {name: symbolic.symbol(name) for name in ints if name not in function.__globals__}
        self.scope = {**own, **_closure(function), **scope}

    def read(self) -> Declaration:
        node, errors, parameters = self.source.node, [], []
        places = {arg.arg: self.source.locate(arg) for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        where = self.source.locate(node)
        for name, parameter in self.parameters.items():
            try:
                parameters.append(self._parameter(parameter, places.get(name, where)))
            except htp.Error as error:
                errors.append(error)
        try:
            results, returns = self._results(self.source.locate(getattr(node, "returns", None) or node))
        except htp.Error as error:
            errors.append(error)
        if errors:
            raise htp.Error.group(errors)
        declaration = Declaration(self.function.__name__, tuple(parameters), results, returns, where)
        _check_names(declaration)
        return declaration

    def _parameter(self, parameter: inspect.Parameter, where: htp.Location) -> Declared:
        name = parameter.name
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise _bad(f"`{name}` takes any number of arguments, which a kernel can't", where, "name each parameter")
        written, extras = self._evaluate(parameter.annotation, where)
        try:
            written = self._adopt(written)
        except htp.Error as error:
            error.where = where
            raise
        if isinstance(written, Foreign):
            return Declared(name, written, where, keyword_only=parameter.kind is parameter.KEYWORD_ONLY)
        if written is parameter.empty:
            raise _bad(f"the parameter `{name}` has no annotation", where, _KNOWN_TYPES)
        check_type(written, where)
        default = None
        if parameter.default is not parameter.empty:
            if isinstance(written, Shaped):
                raise _bad(f"`{name}` has a default, which only a scalar can", where, "pass it at each call")
            wanted = written.type if isinstance(written, Const) else written
            try:
                default = as_scalar(parameter.default, wanted, f"the default of `{name}`", where)
            except htp.Error as error:
                raise _bad(error.message, where, "change the default, or the annotation") from None
        return Declared(name, written, where, extras, default, parameter.kind is parameter.KEYWORD_ONLY)

    def _results(self, where: htp.Location) -> tuple[tuple[Declared, ...], Returns | None]:
        if "return" not in self.function.__annotations__:
            return (), None
        written, extras = self._evaluate(self.function.__annotations__["return"], where)
        if written is None or written is type(None):
            return (), "nothing"
        is_tuple = isinstance(written, tuple) or typing.get_origin(written) is tuple
        items = written if isinstance(written, tuple) else typing.get_args(written)
        results: list[Declared] = []
        for item, carried in [self._evaluate(item, where) for item in items] if is_tuple else [(written, extras)]:
            if isinstance(item, Const):
                raise _bad("a result can't be a `Const`", where, "use `int`, `float` or `bool`")
            check_type(item, where)
            results.append(Declared(f"result {len(results)}" if is_tuple else "result", item, where, carried))
        return tuple(results), "tuple" if is_tuple else "one"

    def _evaluate(self, written: Any, where: htp.Location) -> tuple[Any, tuple[Any, ...]]:
        extras: tuple[Any, ...] = ()
        for _ in range(8):  # a string may hold a string, or an `Annotated`
            written = unaliased(written, where)
            if isinstance(written, typing.ForwardRef):
                written = written.__forward_arg__
            elif typing.get_origin(written) is typing.Annotated:
                written, extras = written.__origin__, (*written.__metadata__, *extras)
            elif isinstance(written, str):
                written = self._evaluate_text(written, where)
        return written, extras

    def _evaluate_text(self, text: str, where: htp.Location) -> Any:
        try:
            return eval(text, {**self.function.__globals__, **self.scope})
        except NameError as cause:
            near = htp.did_you_mean(cause.name or "", [*self.scope, *self.function.__globals__])
            hint = near or "define it before the kernel; sizes come from `tl.dims`, element types from `tl.dtype_var`"
            raise _bad(f"the annotation `{text}` uses `{cause.name}`, which is not defined", where, hint) from None
        except Exception as cause:
            hint = cause.hint if isinstance(cause, htp.Error) else _KNOWN_TYPES
            raise _bad(f"the annotation `{text}` fails: {describe(cause)}", where, hint) from None


def check_type(written: Any, where: htp.Location | None) -> None:
    """Raise unless this is a well-formed `Tensor`, `Tile`, `Const`, `int`, `float` or `bool`."""
    parts = (written.dtype, *written.shape) if isinstance(written, Shaped) else ()
    if any(isinstance(part, typing.TypeVar) for part in parts) or is_alias(typing.get_origin(written)):
        hint = 'instead, use dims from `tl.dims("N")`, and element types from `tl.dtype_var("T")`'
        raise _bad(f"`{written}` has Python's type parameters, which kernels don't take", where, hint)
    if isinstance(written, Shaped):
        if not isinstance(written.dtype, DType | DTypeVar):
            hint = f"write `tl.{type(written).__name__}[dtype, *sizes]`, with a dtype such as `tl.f32`"
            raise _bad(f"`{written}` must start with an element type, not {written.dtype!r}", where, hint)
        for size in written.shape:
            if not isinstance(size, Expr) and not (type(size) is int and 0 <= size < 2**63):
                hint = 'a size is an int that is not negative, a dim from `tl.dims("N")`, or an expression of them'
                raise _bad(f"{size!r} in `{written}` is not a size", where, hint)
    elif isinstance(written, Const):
        if not any(written.type is each for each in SCALAR_DTYPES):
            raise _bad(f"`{written}` is not a constant's type", where, "use `tl.Const[int]`, `[float]` or `[bool]`")
    elif any(written is each for each in (Tensor, Tile, Const)):
        raise _bad(f"`{written.__name__}` needs a subscript", where, _KNOWN_TYPES)
    elif not any(written is each for each in SCALAR_DTYPES):
        raise _bad(f"`{getattr(written, '__name__', written)}` is not a type that kernels know", where, _KNOWN_TYPES)


def _check_names(declaration: Declaration) -> None:
    """`specialize` and `--set` go by name, so one name must mean one thing."""
    variables, dims, consts = declaration.dtype_vars, declaration.dims, declaration.consts
    clashes = [name for name in variables if name in dims or name in consts] + [name for name in dims if name in consts]
    for each in declaration._shaped:
        if isinstance(each.dtype, DTypeVar) and variables[each.dtype.name] != each.dtype:
            clashes.append(each.dtype.name)
    if clashes:
        message = f"`{declaration.name}` has two different dims, dtype variables or constants named `{clashes[0]}`"
        raise _bad(message, declaration.where, "rename one of them")


def _bad(message: str, where: htp.Location | None, hint: str) -> htp.Error:
    return htp.Error("tile.bad-annotation", message, where=where, hint=hint)
