"""Calls: helpers and kernels are inlined, primitives run, and pure library functions fold."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import enum
import functools
import inspect
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, MappingView
from contextlib import suppress
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

import htp
import htp_tile as tl
from htp_tile.dtypes import DType, find_dtype
from htp_tile.frontend import members
from htp_tile.frontend.budget import require_short
from htp_tile.frontend.conditions import Conditions
from htp_tile.frontend.expressions import refused
from htp_tile.frontend.forms import parts_of
from htp_tile.frontend.guards import MISSING
from htp_tile.frontend.iteration import items_of
from htp_tile.frontend.junction import RESULT, Exit, Junction
from htp_tile.frontend.kernels import call_kernel
from htp_tile.frontend.liveness import variables_of
from htp_tile.frontend.operators import evaluating
from htp_tile.frontend.promotion import astype
from htp_tile.frontend.python_functions import ON_RUN_TIME_VALUES, print_values
from htp_tile.frontend.scopes import Closure, Frame, Scope, readable, resolved
from htp_tile.frontend.tracer import Poisoned, error
from htp_tile.frontend.values import RunTime, Shaped, Size, Span, describe, holds_run_time, words
from htp_tile.language.primitives import is_primitive
from htp_tile.limits import LONGEST_CONSTANT
from htp_tile.spellings import advice_for, call_advice, keyword_advice

_PURE_MODULES = words("""
    math cmath operator _operator functools _functools itertools numpy ml_dtypes fractions statistics struct _struct
    dataclasses collections typing bisect _bisect
""")
_PURE_BUILTINS = words("""
    abs all any bin bool bytes callable chr dict divmod enumerate filter float format frozenset hex int isinstance
    issubclass len list map max min oct ord pow range repr reversed round set slice sorted str sum tuple type zip
""")
_ARRAY_LIBRARIES = {"numpy": "NumPy", "torch": "PyTorch", "jax": "JAX"}
_IMPURE_IN_NUMPY = words("load save savez loadtxt savetxt genfromtxt fromfile memmap copyto put place putmask empty")
_MUTATORS = words("""
    append extend insert pop remove clear sort reverse update setdefault popitem add discard fill put resize
    __setitem__ __delitem__ __iadd__ setitem delitem iadd insort
""")
_CALLING_BACK = (map, filter, sorted, min, max, functools.reduce, itertools.accumulate, itertools.starmap)
_LAZY = (len, bool, isinstance, type, repr, str, reversed, enumerate, zip, itertools.islice)
_DATA = (str, bytes, int, float, tuple, list, dict, set, frozenset, range, slice, np.ndarray, np.generic, np.dtype)


class Calls(Conditions):
    debugging = False  # whether assignments are shown to the debugger
    saw_breakpoint = False

    @abstractmethod
    def run_block(self, body: list[ast.stmt], end: Callable[[], None]) -> bool: ...

    def evaluate_Call(self, node: ast.Call) -> Any:
        function = self.evaluate(node.func)
        takes_views = isinstance(function, htp.Program) or function is len or getattr(function, "takes_views", False)
        if takes_views and not isinstance(function, htp.Program):  # only the first arguments are memory
            views = node.args[: int(takes_views)]
            return self.call(function, *self.arguments(node, lambda each: self._argument(each, each in views)))
        return self.call(function, *self.arguments(node, lambda each: self._argument(each, takes_views)))

    def _argument(self, node: ast.expr, view: bool) -> Any:
        return self.evaluate_view(node) if view else self.evaluate(node)

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if is_primitive(function):
            bind_arguments(function.__name__, inspect.signature(function), args, kwargs)
            with evaluating("tile.bad-argument", f"see the docstring of `{function.__name__}`"):
                return function(*args, **kwargs)
        if isinstance(function, Closure):
            variables = bind_arguments(function.__name__, function.signature, args, kwargs)
            return self.inline(function.source, function.node, function.scope, variables, function.bindings)
        if isinstance(function, htp.Program):
            return self.call_program(function, args, kwargs)
        if isinstance(function, functools.partial):
            self.guards.contents((function.args, function.keywords), "the arguments of a `partial`")
            given = {name: resolved(value, self.frame.bindings) for name, value in function.keywords.items()}
            return self.call(function.func, [*resolved(function.args, self.frame.bindings), *args], given | kwargs)
        if isinstance(function, MethodType) and (
            is_primitive(function.__func__) or members.is_users(function.__func__)
        ):
            return self.call(function.__func__, [function.__self__, *args], kwargs)
        if isinstance(function, FunctionType) and members.is_users(function):
            return self._call_helper(function, args, kwargs)
        if isinstance(function, DType) or (isinstance(function, type) and issubclass(function, np.generic)):
            if len(args) == 1 and not kwargs and (isinstance(function, DType) or holds_run_time(args)):
                return astype(args[0], find_dtype(function))
        elif hasattr(function, "cache_info") and hasattr(function, "__wrapped__"):
            return self.call(function.__wrapped__, args, kwargs)
        method = inspect.getattr_static(type(function), "__call__", None)
        if inspect.isfunction(method) and (is_primitive(method) or members.is_users(method)):
            return self.call(method, [function, *args], kwargs)
        if not callable(function):
            hint = (
                "it is an attribute: drop the `()`"
                if isinstance(function, RunTime | int | tuple)
                else "call a function"
            )
            raise error("tile.bad-call", f"{describe(function)} can't be called", hint)
        return self._call_library(function, args, kwargs)

    def call_program(self, program: htp.Program, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """A dialect overrides this for the programs that it does not simply inline."""
        if not isinstance(program, tl.Kernel):
            raise error(
                "tile.bad-call", f"a kernel can't call {program!r}", "only kernels and plain functions are inlined"
            )

        def inline(args: list[Any], kwargs: dict[str, Any]) -> Any:
            with self.tracer.around_calls(program), program.attachment.tracing(program):
                return call_kernel(self, program, args, kwargs)

        return program.called(inline, args, kwargs)

    def _call_helper(self, function: FunctionType, args: list[Any], kwargs: dict[str, Any]) -> Any:
        self.guards.function(function)
        try:
            source = htp.source_of(function)
        except htp.Error as missing:
            raise error(missing.code, missing.message, missing.hint) from None
        signature = inspect.signature(function, follow_wrapped=False)
        variables = bind_arguments(function.__name__, signature, args, kwargs)
        variables = {name: resolved(value, self.frame.bindings) for name, value in variables.items()}
        return self.inline(source, source.node, Scope(function, set()), variables, self.frame.bindings)

    def inline(
        self, source: htp.Source, node: Any, around: Scope, variables: dict[str, Any], bindings: Mapping[str, Any]
    ) -> Any:
        """The value of a function's body, traced in place."""
        junction = self.trace_body(source, node, around, variables, bindings, self.builder.where)
        merged = junction.merge({})
        return readable(f"the result of `{getattr(node, 'name', 'lambda')}`", merged.get(RESULT))

    def trace_body(
        self,
        source: htp.Source,
        node: Any,
        around: Scope,
        variables: dict[str, Any],
        bindings: Mapping[str, Any],
        caller: htp.Location | None,
    ) -> Junction:
        """Trace a function's body. Each of its returns arrives at the junction that this gives."""
        if isinstance(node, ast.AsyncFunctionDef):
            self.refuse(node)
        self.builder.count_call(len(self.frames))
        syntax, junction = variables_of(node), Junction()
        self.saw_breakpoint |= syntax.calls_breakpoint
        scope = Scope(around.function, syntax.locals, around, variables)
        frame = Frame(source, syntax, scope, bindings, caller, Exit(junction, "returned"), scope)
        self.frames.append(frame)
        try:
            with self.at(node):
                for name, value in variables.items():
                    self.show(name, value)
                if isinstance(node, ast.Lambda):
                    junction.arrive({RESULT: self.evaluate(node.body)})
                else:
                    self.run_block(node.body, lambda: junction.arrive({RESULT: None}))
        finally:
            self.frames.pop()
        if frame.failed:
            raise Poisoned
        return junction

    def show(self, name: str, value: Any) -> None:
        if self.debugging and isinstance(value, Span):
            self.builder.do("bind", (value.first, value.length), name=name)
        elif self.debugging and isinstance(value, Shaped | int | float):
            plain = int(value) if isinstance(value, Size) else value
            self.builder.do("bind", value.operand if isinstance(value, Shaped) else plain, name=name)

    def _call_library(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        name = getattr(function, "__name__", type(function).__name__)
        if function is builtins.breakpoint:
            self.builder.do("breakpoint")
            return None
        if function in (getattr, hasattr) and len(args) in (2, 3) and isinstance(args[1], str):
            return self._optional_attribute(function, *args)
        stays_a_loop = function in (reversed, enumerate, zip) and all(isinstance(each, range) for each in args[:1])
        is_run_time = holds_run_time((args, kwargs)) or (stays_a_loop and bool(args))
        if function is print or (is_run_time and function.__hash__ and function in ON_RUN_TIME_VALUES):
            compiled = print_values if function is print else ON_RUN_TIME_VALUES[function]
            with suppress(ValueError):  # some builtins have no signature
                bind_arguments(name, inspect.signature(function), args, kwargs)
            bind_arguments(name, inspect.signature(compiled), args, kwargs)
            with evaluating("tile.bad-call", f"see what `{name}` takes"):
                return compiled(*args, **kwargs)
        self._require_foldable(function, name, args, is_run_time)
        members.require_guarded(*args, getattr(function, "__self__", None))
        self._guard_fields(args)
        if function not in _LAZY:
            for each in (each for each in args if isinstance(each, range)):
                require_short(len(each[: LONGEST_CONSTANT + 1]))
        if function in _CALLING_BACK:
            args, kwargs = list(map(self._callable_here, args)), {k: self._callable_here(v) for k, v in kwargs.items()}
        with evaluating():
            value = function(*args, **kwargs)
        if isinstance(value, Iterator | MappingView):
            return tuple(items_of(value))
        if type(value) is int and any(isinstance(each, Size) for each in args):
            return Size(value)
        is_new = function in (list, dict, set, sorted) or name == "copy"
        return self.own(value) if is_new else resolved(value, self.frame.bindings)

    def _guard_fields(self, args: list[Any]) -> None:
        """A library function may read the fields of a dataclass where no guard sees it."""
        for each in args:
            if dataclasses.is_dataclass(each) and not isinstance(each, type | RunTime | DType):
                for name, value in (parts_of(each) or {}).items():
                    self.guards.attribute(each, name, value, f"`{type(each).__name__}.{name}`")

    def _callable_here(self, value: Any) -> Any:
        """A function that a library calls back, as `map` does, must still go through the interpreter."""
        if callable(value) and not isinstance(value, Closure):
            return lambda *args, **kwargs: self.call(value, list(args), kwargs)
        return value

    def _optional_attribute(self, function: Any, holder: Any, name: str, default: Any = MISSING) -> Any:
        try:
            value = self.attribute(holder, name)
        except htp.Error as missing:
            if missing.code != "tile.unknown-attribute" or (function is getattr and default is MISSING):
                raise
            if not isinstance(holder, RunTime):
                self.guards.attribute(holder, name, MISSING, f"the attribute `{name}`")
            return default if function is getattr else False
        return value if function is getattr else True

    def _require_foldable(self, function: Any, name: str, args: list[Any], is_run_time: bool) -> None:
        """Only what gives the same answer at every call may run at compile time."""
        owner = getattr(function, "__self__", None)
        owner = None if isinstance(owner, ModuleType) else owner
        module = getattr(function, "__module__", None) or type(function if owner is None else owner).__module__
        package = module.partition(".")[0]
        if package in _ARRAY_LIBRARIES and is_run_time:
            hint = f"use `tl.{name}`" if name in tl.__all__ else advice_for(name, tl.__all__)
            message = f"{_ARRAY_LIBRARIES[package]}'s `{name}` can't run on a kernel's values"
            raise error("tile.numpy-call", message, hint)
        changed = next(iter(args), None) if owner is None and package != "numpy" else owner
        if name in _MUTATORS and isinstance(changed, list | dict | set | np.ndarray):
            self.require_own(changed)
        if package == "math" and is_run_time:
            raise error(
                "tile.bad-call", f"`math.{name}` takes only constants in a kernel", "compose it from `tl` functions"
            )
        is_record = isinstance(function, type) and (
            issubclass(function, tuple | enum.Enum | BaseException) or dataclasses.is_dataclass(function)
        )
        is_builtin = name in _PURE_BUILTINS and getattr(builtins, name) is function
        is_pure = (package in _PURE_MODULES and "random" not in module) or isinstance(owner, _DATA) or owner in _DATA
        if package == "numpy" and name in _IMPURE_IN_NUMPY:
            is_pure = False
        if not (is_record or is_builtin or is_pure):
            hints = {"random": "use `tl.random(seed, index)`", "builtins": "it has no meaning in compiled code"}
            hint = hints.get(
                "random" if "random" in module else package, "call it outside the kernel, and pass the result in"
            )
            raise refused(f"`{name}`" if package == "builtins" else f"`{package.lstrip('_')}.{name}`", hint)


def bind_arguments(name: str, signature: inspect.Signature, args: list[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as cause:
        unknown = next((each for each in kwargs if each not in signature.parameters), "")
        near = keyword_advice(unknown, signature.parameters) if unknown else call_advice(name)
        plain = signature.replace(
            parameters=[each.replace(annotation=each.empty) for each in signature.parameters.values()],
            return_annotation=signature.empty,
        )
        raise error(
            "tile.bad-call", f"`{name}` can't take these arguments: {cause}", near or f"it takes `{plain}`"
        ) from None
    bound.apply_defaults()
    return dict(bound.arguments)
