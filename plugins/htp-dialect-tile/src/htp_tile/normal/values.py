"""Named values, and the operands that statements take."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from htp_tile import symbolic
from htp_tile.dtypes import DType, bool_, f64, i64
from htp_tile.normal.types import INDEX, Shape, TensorType, TileType, Type
from htp_tile.symbolic import Expr

if TYPE_CHECKING:
    from htp_tile.normal.builder import Builder

active_builder: ContextVar[Builder] = ContextVar("active_builder")


def _binary(name: str, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def emit(self: Value, other: Operand) -> Value:
        return active_builder.get().op(name, *((other, self) if swap else (self, other)))

    return emit


@dataclass(frozen=True, repr=False)
class Value:
    """A name, assigned once. Operators append a statement to the function being built; `==` compares the names."""

    name: str
    type: Type

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape  # type: ignore[return-value]  # only a variable's may hold None

    @property
    def index(self) -> Expr:
        """An i64 scalar as a symbolic integer."""
        assert self.type == INDEX, self.type
        return symbolic.symbol(self.name)

    def __repr__(self) -> str:
        return self.name

    __add__, __radd__ = _binary("add"), _binary("add", swap=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swap=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swap=True)
    __truediv__, __rtruediv__ = _binary("div"), _binary("div", swap=True)
    __and__, __rand__ = _binary("and_"), _binary("and_", swap=True)
    __or__, __ror__ = _binary("or_"), _binary("or_", swap=True)
    __xor__, __rxor__ = _binary("xor"), _binary("xor", swap=True)
    __lshift__, __rlshift__ = _binary("shl"), _binary("shl", swap=True)
    __rshift__, __rrshift__ = _binary("shr"), _binary("shr", swap=True)
    __lt__, __le__, __gt__, __ge__ = _binary("lt"), _binary("le"), _binary("gt"), _binary("ge")

    def __neg__(self) -> Value:
        return active_builder.get().op("neg", self)

    def __invert__(self) -> Value:
        return active_builder.get().op("invert", self)


@dataclass(frozen=True, repr=False)
class Callee:
    """A function of the same module, as an operand."""

    name: str
    parameters: tuple[Type, ...]
    results: tuple[Type, ...]

    def __repr__(self) -> str:
        return self.name


# In a statement an i64 scalar is always an `Expr`. A literal takes the element type of the operands beside it.
Operand: TypeAlias = Value | Expr | int | float | bool


def type_of(operand: Operand) -> Type:
    if isinstance(operand, Value):
        return operand.type
    if isinstance(operand, bool):
        return TileType(bool_)
    return TileType(f64 if isinstance(operand, float) else i64)


def is_tensor(operand: object) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, TensorType)


def is_literal(operand: object) -> bool:
    return isinstance(operand, int | float)


def canonical(argument: Any) -> Any:
    """An argument as statements hold it."""
    if isinstance(argument, Value):
        return argument.index if argument.type == INDEX else argument
    if isinstance(argument, tuple | list):
        return tuple(map(canonical, argument))
    return argument


def leaves(argument: Any) -> Iterator[Any]:
    """Whatever an argument holds, through nested tuples."""
    if isinstance(argument, tuple):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def names_in(argument: Any) -> list[str]:
    """The names that an argument mentions, once for each mention."""
    found: list[str] = []
    for leaf in leaves(argument):
        if isinstance(leaf, Value):
            found.append(leaf.name)
        elif isinstance(leaf, Expr):
            found.extend(sorted(leaf.names))
    return found
