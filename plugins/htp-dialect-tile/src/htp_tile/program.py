"""The `@tl.kernel` decorator."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from operator import methodcaller
from typing import Any, NoReturn, Self

import htp
from htp.backends import resolve_target
from htp.diagnostics import choices_hint
from htp.forks import delaying_forks
from htp_tile.annotations import DTypeVar, Tile
from htp_tile.calling.dispatch import Dispatcher
from htp_tile.declaration import Declaration, annotation_scope, read_declaration, symbols_used
from htp_tile.dtypes import BUILT_IN, find_dtype
from htp_tile.scalars import as_scalar, bits_of, describe
from htp_tile.signature import DIM_LIMIT
from htp_tile.sources import remember_files
from htp_tile.symbolic import Expr


class Attachment:
    """What a plugin adds to a kernel without changing its source, such as a schedule. It must be picklable."""

    def tracing(self, kernel: Kernel) -> AbstractContextManager[object]:
        """Around the tracing of the kernel's body, whether Python or another kernel calls it."""
        return nullcontext()

    def captured(self, unit: htp.Unit) -> None:
        """The kernel is this unit's entry."""


class Kernel(htp.Program):
    """A function over tiles, with NumPy's meaning. Calling it compiles it for its arguments' types, and runs it."""

    default_target = "cpu"
    attachment: Attachment = Attachment()

    def __init__(self, function: Callable[..., Any] | None = None, **options: Any) -> None:
        if function is None or options:
            hint = "write `@tl.kernel` with no parentheses; choose a target with `kernel.on(target)`"
            raise htp.Error("tile.bad-usage", "`tl.kernel` takes a function, and no options", hint=hint)
        super().__init__(function)
        self._scope = annotation_scope(function)
        self._calls: dict[tuple[Any, bool], Callable[..., Any]] = {}
        self.guards: Any = None
        """What the latest `capture` depended on."""
        self.around_runs: Sequence[Callable[[Any], Any]] = ()

    @cached_property
    def declaration(self) -> Declaration:
        return read_declaration(self.function, self._scope)

    def capture(self, context: htp.Context) -> htp.Unit:
        from htp_tile import frontend
        from htp_tile.normal.statements import walk

        self.declaration.constants(self.values)
        captured = frontend.capture(self)
        self.guards, self.around_runs = captured.guards, captured.around_runs
        self.attachment.captured(captured.unit)
        places = (each.where for function in captured.unit.functions for each in walk(function.body))
        remember_files({self.declaration.where.file, *(where.file for where in places if where)})
        return captured.unit

    def only_called_because(self) -> str:
        """Why it can be checked only as part of another program, or "" if it stands alone."""
        declared = (*self.declaration.parameters, *self.declaration.results)
        return "takes or returns tiles" if any(isinstance(each.type, Tile) for each in declared) else ""

    def as_entry(self) -> AbstractContextManager[object]:
        """For a dialect: around the tracing of the parameters and the body, when Python calls the program."""
        return nullcontext()

    def called(
        self, inline: Callable[[list[Any], dict[str, Any]], Any], args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        """For a dialect: what a call from another program does."""
        return inline(args, kwargs)

    def attached(self, attachment: Attachment) -> Self:
        """A new kernel, which has this attachment in place of its own."""
        kernel = self.specialize()
        kernel.attachment = attachment
        return kernel

    def __reduce__(self) -> str | tuple[Any, ...]:
        if self._original is None or self.attachment is getattr(self._original, "attachment", None):
            return super().__reduce__()
        return methodcaller("attached", self.attachment), (self._original.specialize(**self.values),)

    def __getitem__(self, grid: object) -> NoReturn:
        hint = f"call `{self.name}(...)` directly, and loop inside it with `tl.parallel`"
        raise htp.Error("tile.bad-usage", f"`{self.name}` takes no launch grid", hint=hint)

    @delaying_forks()
    def specialize(self, /, *unnamed: Any, **values: Any) -> Self:
        """A new kernel with these dims, dtype variables or `Const` parameters fixed."""
        if unnamed:
            raise self._bad_value("`specialize` takes its values by name", "write `specialize(T=tl.f32, N=64)`")
        checked = {name: self._checked(name, value) for name, value in values.items()}
        for name in checked.keys() & self.values.keys():
            if bits_of(checked[name]) != bits_of(self.values[name]):
                message = f"`{name}` is already fixed to {self.values[name]}, so it can't be {checked[name]}"
                raise self._bad_value(message, "specialize the original kernel instead")
        kernel = super().specialize(**checked)
        kernel._calls = {}
        return kernel

    def parse_value(self, name: str, text: str) -> Any:
        kind = self._kind_of(name)
        if isinstance(kind, DTypeVar):
            return text.removeprefix("tl.")
        if kind is bool:
            return {"true": True, "false": False, "1": True, "0": False}.get(text.lower(), text)
        try:
            return float(text) if kind is float else super().parse_value(name, text)
        except ValueError:
            return text

    def on(self, target: str | None, simulate: bool = False) -> Callable[..., Any]:
        """The kernel as a function that runs on `target`, or in its simulator."""
        try:
            return self._calls[target, simulate]
        except (KeyError, TypeError):
            pass
        return self._new_call(target, simulate)

    @delaying_forks()
    def _new_call(self, target: str | None, simulate: bool) -> Callable[..., Any]:
        if target is not None:
            resolve_target(target, htp.registry())
        is_simulated = simulate or (target is None and os.environ.get("HTP_SIMULATE") == "1")
        call = Dispatcher(self, target, is_simulated).call
        return self._calls.setdefault((target, simulate), call) if isinstance(target, str | None) else call

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.on(None)(*args, **kwargs) if kwargs else self.on(None)(*args)

    def _kind_of(self, name: str) -> Any:
        """A `DTypeVar`, a `Const`'s Python type, or `Expr` for a dim."""
        declaration = self.declaration
        kinds: dict[str, Any] = {}
        for used in symbols_used(self.function):
            kinds |= {used.name: used} if isinstance(used, DTypeVar) else dict.fromkeys(used.names, Expr)
        run_time = {each.name for each in declaration.parameters} - declaration.consts.keys()
        kinds = {known: kind for known, kind in kinds.items() if known not in run_time}
        kinds |= dict.fromkeys(declaration.dims, Expr) | declaration.dtype_vars
        kinds |= {known: each.type.type for known, each in declaration.consts.items()}
        if name in kinds:
            return kinds[name]
        hint = choices_hint(name, kinds, "names")
        if name in run_time:
            hint = f"`{name}` is passed at each call; only a scalar declared as `tl.Const[...]` can be fixed"
        message = f"`{self.name}` has no dim, dtype variable or constant `{name}`"
        raise htp.Error("tile.unknown-setting", message, where=declaration.where, hint=hint)

    def _checked(self, name: str, value: Any) -> Any:
        kind = self._kind_of(name)
        if isinstance(kind, DTypeVar):
            dtype = find_dtype(value)
            if dtype is None or not kind.accepts(dtype):
                choices = ", ".join(map(str, kind.choices or BUILT_IN))
                raise self._bad_value(f"`{name}` can't be {dtype or describe(value)}", f"use one of {choices}")
            return dtype
        try:
            number = as_scalar(value, int if kind is Expr else kind, f"`{name}`", None)
        except htp.Error as error:
            raise self._bad_value(error.message, error.hint) from None
        if kind is Expr and (not 0 <= number < DIM_LIMIT or isinstance(value, bool)):
            hint = "a size is an int that is not negative, and is below 2**40"
            raise self._bad_value(f"the dim `{name}` can't be {value}", hint)
        return number

    def _bad_value(self, message: str, hint: str) -> htp.Error:
        return htp.Error("tile.bad-setting", message, where=self.declaration.where, hint=hint)
