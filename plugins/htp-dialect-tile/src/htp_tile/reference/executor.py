"""Runs functions in normal form, one reference at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import htp
from htp_tile.normal.statements import Function, Loop, walk
from htp_tile.normal.types import INDEX, TileType, Type
from htp_tile.portable.shaping import literal
from htp_tile.reference import watch
from htp_tile.reference.loops import OpenSize
from htp_tile.reference.translation import Replace, Translation
from htp_tile.signature import Signature
from htp_tile.sources import restored

# NumPy raises a ValueError, not a MemoryError, for a size that no machine could have.
_TOO_LARGE = ("too big", "too large", "Maximum allowed")


class Executor:
    """Runs the functions of one module. `second_sizes` gives every open loop another tile size.

    With the entry's `signature`, its parameters get the user's names, and those that it writes are checked for races.
    Tensors from `op.empty` are always checked, for races and for reads of what was never written.
    `replace(op, reference)` gives what runs a statement in the place of its reference. With `frees`, a value is
    dropped after its last use.
    """

    def __init__(
        self,
        functions: Sequence[Function],
        signature: Signature | None = None,
        second_sizes: bool = False,
        replace: Replace | None = None,
        frees: bool = False,
    ) -> None:
        self._replace, self._frees = replace, frees
        self._functions = {function.name: function for function in functions}
        self._signatures = {functions[-1].name: signature} if signature else {}
        self._compiled: dict[str, Callable[..., tuple[Any, ...]]] = {}
        open_axes = [
            (function.name, axis.index)
            for function in functions
            for loop in walk(function.body)
            if isinstance(loop, Loop)
            for axis in loop.axes
            if axis.step is None
        ]
        self._open_sizes = {axis: OpenSize(n, len(open_axes), second_sizes) for n, axis in enumerate(open_axes)}

    @property
    def has_open_loops(self) -> bool:
        return bool(self._open_sizes)

    def substitute(self, name: str, function: Callable[..., tuple[Any, ...]]) -> None:
        """Have calls of one function go to another, such as its compiled form. Do so before the first run."""
        self._compiled[name] = function

    def run(self, name: str, *args: Any) -> tuple[Any, ...]:
        """The function's results. Tensors and tiles are NumPy arrays, and an i64 is an int."""
        function, arguments = self._function(name), list(args)
        token = watch.clock.set(watch.Clock())
        try:
            if signature := self._signatures.get(name):
                for at, parameter in enumerate(signature.parameters, len(signature.dims)):
                    if parameter.written:
                        arguments[at] = watch.watch(arguments[at], parameter.name)
            with np.errstate(all="ignore"):
                return tuple(map(watch.returned, function(*arguments)))
        except MemoryError as cause:
            raise _failure(cause, signature.where if signature else None) from None
        finally:
            watch.clock.reset(token)

    def _function(self, name: str) -> Callable[..., tuple[Any, ...]]:
        if name not in self._compiled:
            self._compiled[name] = self._compile(self._functions[name], self._signatures.get(name))
        return self._compiled[name]

    def _compile(self, function: Function, signature: Signature | None) -> Callable[..., tuple[Any, ...]]:
        shown = [*signature.dims, *(each.name for each in signature.parameters)] if signature else []
        where = signature.where if signature else None
        code = Translation(function, self._function, self._open_sizes, shown, where, self._replace, self._frees)
        entries = list(zip(code.parameter_slots, (_converter(each.type) for each in function.parameters), strict=True))

        def call(*args: Any) -> tuple[Any, ...]:
            slots = code.slots.copy()
            for (slot, convert), argument in zip(entries, args, strict=True):
                slots[slot] = convert(argument) if convert else argument
            try:
                return code.body(slots)
            except htp.Error as error:
                error.where = error.where or restored(code.places[slots[0]])
                raise
            except (MemoryError, ValueError, IndexError, TypeError, ArithmeticError) as cause:
                raise _failure(cause, code.places[slots[0]]) from cause

        return call


def run_function(functions: Sequence[Function], name: str, *args: Any, second_sizes: bool = False) -> tuple[Any, ...]:
    """Run one function of a module once. To run it again, keep an `Executor`."""
    return Executor(functions, second_sizes=second_sizes).run(name, *args)


def _converter(type_: Type) -> Callable[[Any], Any] | None:
    if type_ == INDEX:
        return int
    if isinstance(type_, TileType) and not type_.shape:
        return lambda value: value if isinstance(value, np.generic | np.ndarray) else literal(value, type_.dtype)
    return None


def _failure(cause: Exception, where: htp.Location | None) -> htp.Error:
    if isinstance(cause, MemoryError) or any(words in str(cause) for words in _TOO_LARGE):
        hint = "use smaller tiles or tensors"
        return htp.Error("run.out-of-memory", f"this needs too much memory: {cause}", where=restored(where), hint=hint)
    message = f"an intrinsic's reference failed: {type(cause).__name__}: {cause}"
    hint = "this is a bug in the intrinsic, or in the pass that used it; please report it"
    return htp.Error("run.internal", message, where=restored(where), hint=hint)
