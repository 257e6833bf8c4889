"""Puts a call's positional and keyword arguments in the order of the parameters."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, Protocol

import htp
from htp.diagnostics import choices_hint
from htp_tile.dtypes import DType, find_dtype
from htp_tile.scalars import as_scalar, bits_of


class Named(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def default(self) -> Any: ...
    @property
    def keyword_only(self) -> bool: ...


class Arrangement:
    """`fixed` holds the constants that were compiled in. A call may name one again, with the same value."""

    def __init__(
        self, name: str, parameters: Sequence[Named], fixed: Mapping[str, Any], where: htp.Location | None
    ) -> None:
        self._name, self._parameters, self._fixed, self._where = name, parameters, fixed, where
        self._positional = [each.name for each in parameters if not each.keyword_only]
        self._defaults = tuple(each.default for each in parameters)
        self._orders: dict[tuple[Any, ...], Callable[[tuple[Any, ...]], tuple[Any, ...]]] = {}
        self.plain_count = len(parameters) if len(self._positional) == len(parameters) else -1
        """A call with this many arguments and no keywords is in order already."""

    def arrange(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        form = (len(args), *kwargs)
        try:
            order = self._orders[form]
        except KeyError:
            order = self._orders[form] = self._order(len(args), list(kwargs))
        return order((*args, *kwargs.values(), *self._defaults))

    def _order(self, count: int, keywords: list[str]) -> Callable[[tuple[Any, ...]], tuple[Any, ...]]:
        """A function from the arguments, the keywords' values and the defaults to one value for each parameter."""
        if count > len(self._positional):
            message = f"`{self._name}` takes {len(self._positional)} positional argument(s), but was given {count}"
            raise self._error("call.extra-argument", message)
        names = [each.name for each in self._parameters]
        places = {name: at for at, name in enumerate(self._positional[:count])}
        repeated: dict[str, int] = {}
        for at, keyword in enumerate(keywords, count):
            if keyword in places:
                raise self._error("call.extra-argument", f"`{self._name}` was given `{keyword}` twice")
            if keyword not in names and keyword not in self._fixed:
                message = f"`{self._name}` has no parameter `{keyword}`"
                hint = choices_hint(keyword, names, "parameters")
                raise htp.Error("call.extra-argument", message, where=self._where, hint=hint)
            (places if keyword in names else repeated)[keyword] = at
        if missing := [
            f"`{each.name}`" for each in self._parameters if each.name not in places and each.default is None
        ]:
            raise self._error("call.missing-argument", f"`{self._name}` was not given {', '.join(missing)}")
        picks = [places.get(name, at) for at, name in enumerate(names, count + len(keywords))]
        if len(picks) > 1 and not repeated:
            return itemgetter(*picks)

        def order(values: tuple[Any, ...]) -> tuple[Any, ...]:
            for name, at in repeated.items():
                if values[at] is not self._fixed[name]:
                    self._require_fixed(name, values[at])
            return tuple([values[at] for at in picks])

        return order

    def _require_fixed(self, name: str, value: Any) -> None:
        fixed = self._fixed[name]
        given = (
            find_dtype(value) if isinstance(fixed, DType) else as_scalar(value, type(fixed), f"`{name}`", self._where)
        )
        if bits_of(given) != bits_of(fixed):
            message = f"`{self._name}` was compiled with {name}={fixed}, but was given {name}={value}"
            hint = "leave the argument out, or specialize or compile the kernel for this value"
            raise htp.Error("call.constant-mismatch", message, where=self._where, hint=hint)

    def _error(self, code: str, message: str) -> htp.Error:
        shown = [each.name + ("" if each.default is None else f"={each.default}") for each in self._parameters]
        written = sorted(zip((each.keyword_only for each in self._parameters), shown, strict=True), key=itemgetter(0))
        words = [text for _, text in written]
        if len(self._positional) < len(words):
            words.insert(len(self._positional), "*")
        fixed = ", ".join(f"{name}={value}" for name, value in self._fixed.items())
        notes = [f"fixed already: {fixed}"] if fixed else []
        return htp.Error(code, message, where=self._where, notes=notes, hint=f"call `{self._name}({', '.join(words)})`")
