"""Takes a call of a kernel to the package that is compiled for its dtypes and constants."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any
from weakref import ref

import numpy as np

import htp
from htp.forks import delaying_forks
from htp_tile.annotations import Const, DTypeVar, Foreign, Tensor
from htp_tile.calling.arguments import Arrangement
from htp_tile.calling.arrays import element_type
from htp_tile.calling.checks import listed
from htp_tile.calling.devices import PLACES, held_here, target_of, view_anywhere
from htp_tile.calling.general import conversion_hint
from htp_tile.calling.layouts import PackedArray
from htp_tile.calling.tuned import tuned_call
from htp_tile.declaration import Declared
from htp_tile.dtypes import DType
from htp_tile.scalars import as_scalar, bits_of

if TYPE_CHECKING:
    from htp_tile.program import Kernel


@dataclass(slots=True)
class _Variant:
    """`changed()` names what the package was compiled from that has changed since, if anything has."""

    run: Callable[..., Any]
    changed: Callable[[], str | None]


_alive: set[ref[Dispatcher]] = set()


def forget_choices(name: str) -> None:
    """The tuning records of the kernels with this name have changed, so their next calls look for packages again."""
    for dispatcher in filter(None, (each() for each in _alive.copy())):
        if dispatcher._kernel.name == name:
            dispatcher._variants.clear()
            dispatcher._shortcuts.clear()


class Dispatcher:
    """`call` is the kernel on one target. It needs no lock: threads that race to compile find the same package."""

    def __init__(self, kernel: Kernel, target: str | htp.Target | None, simulate: bool) -> None:
        self._kernel, self._target, self._simulate = kernel, target, simulate
        kernel.declaration.require_entry()
        self._where = kernel.declaration.where
        self._parameters: list[Declared] = []
        self._passed: list[tuple[int, str | None]] = []  # what the package takes: a position, and a keyword or None
        after_const = after_fixed = False
        for each in (each for each in kernel.declaration.parameters if not isinstance(each.type, Foreign)):
            is_const, is_optional = isinstance(each.type, Const), each.default is not None
            if is_const and each.name in kernel.values:
                after_const = after_fixed = True
                continue
            if not is_const:
                by_keyword = each.keyword_only or (after_const and is_optional)
                self._passed.append((len(self._parameters), each.name if by_keyword else None))
            self._parameters.append(replace(each, keyword_only=each.keyword_only or (after_fixed and is_optional)))
            after_const = after_const or is_const
        self._generic = {
            at: each
            for at, each in enumerate(self._parameters)
            if isinstance(each.type, Tensor)
            and isinstance(each.type.dtype, DTypeVar)
            and each.type.dtype.name not in kernel.values
        }
        self._consts = {at: each for at, each in enumerate(self._parameters) if isinstance(each.type, Const)}
        # With no target named, the first tensor's device decides. The binding sees that the others are there too.
        tensors = (at for at, each in enumerate(self._parameters) if isinstance(each.type, Tensor))
        self._placed = next(tensors, None) if target is None else None
        self._variants: dict[Hashable, _Variant] = {}
        self._shortcuts: dict[Hashable, _Variant] = {}  # by the arguments' own dtype objects and raw constants
        self._arrangement = Arrangement(kernel.name, self._parameters, kernel.values, self._where)
        self.call = self._generate()
        _alive.add(ref(self, _alive.discard))

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Kernel, dict[str, Any]]:
        """The kernel that this call would compile, and by name the arguments of its package."""
        args = self._arrangement.arrange(args, kwargs)
        passed = {self._parameters[at].name: args[at] for at, _ in self._passed}
        return self._kernel.specialize(**self._values(args)), passed

    def _generate(self) -> Callable[..., Any]:
        kernel = self._kernel
        arrangement = self._arrangement
        key = [f"a{at}.dtype" for at in self._generic] + [f"bits_of(a{at})" for at in self._consts]
        if (first := self._placed) is not None:
            key.append(f"type(a{first}) is ndarray or places[type(a{first})](a{first})")
        positional = listed(f"a{at}" for at, keyword in self._passed if keyword is None)
        keywords = listed(f"{keyword!r}: a{at}" for at, keyword in self._passed if keyword is not None)
        text = f"""def call(*args, **kwargs):
            if kwargs or len(args) != {arrangement.plain_count}:
                args = arrange(args, kwargs)
            ({listed(f"a{at}" for at in range(len(self._parameters)))}) = args
            try:
                variant = shortcuts.get(key := ({listed(key)}))
            except (AttributeError, TypeError):
                variant = key = None
            if variant is None or variant.changed():
                variant = find(args, key)
            return variant.run({positional}{f"**{{{keywords}}}" if keywords else ""})"""
        namespace = {
            "arrange": arrangement.arrange,
            "shortcuts": self._shortcuts,
            "find": self._find,
            "bits_of": bits_of,
            "ndarray": np.ndarray,
            "places": PLACES,
        }
        exec(compile(text, "<htp dispatch>", "exec"), namespace)
        call: Any = namespace["call"]
        call.__name__ = call.__qualname__ = kernel.name
        call.__doc__ = kernel.function.__doc__
        return call

    def _values(self, args: tuple[Any, ...]) -> dict[str, Any]:
        values: dict[str, Any] = self._dtypes(args)
        for at, each in self._consts.items():
            values[each.name] = as_scalar(args[at], each.type.type, f"`{each.name}`", self._where)
        return values

    def _find(self, args: tuple[Any, ...], shortcut: Hashable) -> _Variant:
        values = self._values(args)
        device_target = None if self._placed is None else target_of(args[self._placed])
        key = (device_target, *map(bits_of, values.values()))
        variant = self._variants.get(key)
        if variant is None:
            shown = ", ".join(f"{name}={value}" for name, value in values.items())
            variant = self._variants[key] = self._compile(values, device_target, shown and f"first call with {shown}")
        elif change := variant.changed():
            variant = self._variants[key] = self._compile(values, device_target, f"{change} changed")
        # Other kinds of number may be equal and yet have different bits.
        if shortcut is not None and all(type(args[at]) in (bool, int, float) for at in self._consts):
            self._shortcuts[shortcut] = variant
        return variant

    @delaying_forks()
    def _compile(self, values: dict[str, Any], device_target: str | None, reason: str) -> _Variant:
        program = self._kernel.specialize(**values)
        if device_target and (htp.Config.find().target or "").startswith(device_target.partition(":")[0] + ":"):
            device_target = None  # the variant that was configured
        package = htp.compile(program, self._target or device_target, reason=reason)
        run = package.simulate if self._simulate else tuned_call(program, package, self._target or device_target)
        return _Variant(reduce(lambda inner, around: around(inner), program.around_runs, run), program.guards.changed)

    def _dtypes(self, args: tuple[Any, ...]) -> dict[str, Any]:
        bound: dict[str, DType] = {}
        binders: dict[str, str] = {}
        given = {each.type.dtype.name for at, each in self._generic.items() if args[at] is not None}
        for at, each in self._generic.items():
            if args[at] is None and each.type.dtype.name in given:  # the package says whether it can do without
                continue
            try:
                array: Any = held_here(args[at])
                array = array if isinstance(array, PackedArray) else view_anywhere(array, each.name)[0]
            except htp.Error as error:
                error.where = each.where
                raise
            variable, dtype = each.type.dtype, element_type(array)
            held = f"`{each.name}` holds {dtype or array.dtype}"
            if dtype is None or not variable.accepts(dtype):
                allowed = ", ".join(map(str, variable.choices))
                message = f"{held}, but `{variable}` must be {f'one of {allowed}' if allowed else 'an element type'}"
                hint = conversion_hint(each.name, variable.choices[0]) if allowed else "pass bools, ints or floats"
                raise htp.Error("call.dtype-mismatch", message, where=each.where, hint=hint)
            binder = binders.setdefault(variable.name, each.name)
            if (earlier := bound.setdefault(variable.name, dtype)) is not dtype:
                message = f"{held}, but `{binder}` holds {earlier}, and both are `{variable}`"
                raise htp.Error(
                    "call.dtype-mismatch", message, where=each.where, hint=conversion_hint(each.name, earlier)
                )
        return bound
