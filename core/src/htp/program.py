"""The base class of every dialect's decorator."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from htp.diagnostics import Error
from htp.source import Source, remember_lines, source_of

if TYPE_CHECKING:
    from htp.package import Package
    from htp.passes import Context
    from htp.unit import Unit


class Program(ABC):
    """A decorated function. Decorating only records it; every check waits for `capture`."""

    default_target: str | None = None
    """Where a call runs if htp.toml names no target."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not inspect.isfunction(function):
            message = f"{type(self).__name__} decorates a Python function, not {function!r}"
            raise Error("source.not-a-function", message, hint="put the decorator directly above a `def`")
        functools.update_wrapper(self, function, updated=())
        remember_lines(function)
        self.function = function
        self.name = function.__name__
        self.values: dict[str, Any] = {}
        """What `specialize` has fixed."""
        self._packages: dict[str, Package] = {}
        self._original: Program | None = None

    @property
    def source(self) -> Source:
        return source_of(self.function)

    @abstractmethod
    def capture(self, context: Context) -> Unit:
        """Check the function and make a new unit of it. This runs on cache hits too, so nothing can go stale."""

    def specialize(self, /, **values: Any) -> Self:
        """A new program with these values fixed. Override it to check the names."""
        program = copy.copy(self)
        program.values = {**self.values, **values}
        program._packages, program._original = {}, self._original or self
        return program

    def parse_value(self, name: str, text: str) -> Any:
        """What `--set name=text` means: by default a Python literal, or else the text itself."""
        try:
            return ast.literal_eval(text)
        except (ValueError, SyntaxError):
            return text

    def on(self, target: str | None, simulate: bool = False) -> Callable[..., Any]:
        """The program as a function that runs on `target`, or in its simulator."""
        from htp.driver import compile

        package = compile(self, target)
        package = self._packages.setdefault(package.digest, package)  # The earlier one is already loaded.
        return package.simulate if simulate else package

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run on the default target. This captures at every call; a dialect overrides it to dispatch faster."""
        return self.on(None)(*args, **kwargs)

    def __copy__(self) -> Self:
        program = object.__new__(type(self))
        vars(program).update(vars(self))
        return program

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, as a function is. A specialised program is its original, and its values."""
        if self._original is None:
            return self.function.__qualname__
        return operator.methodcaller("specialize", **self.values), (self._original,)

    def __repr__(self) -> str:
        fixed = "".join(f" {name}={value!r}" for name, value in self.values.items())
        return f"<{type(self).__name__} {self.name}{fixed}>"
