"""Symbolic integers: polynomials over names, in a canonical form, so that equal sizes compare equal.

An `Index` is an int or an `Expr`, and an `Expr` is never constant. Values are 64-bit; `//`, `%`, `minimum` and
`maximum` simplify as if nothing overflowed, and a divisor must be positive.
"""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, reduce
from typing import TYPE_CHECKING, TypeAlias

import htp
from htp.source import parse_python

Monomial: TypeAlias = tuple[str, ...]


class NotANumber(htp.Error, TypeError):
    """A dim is used as only a number can be."""


def _misuse(size: Expr, what: str) -> NotANumber:
    hint = "outside a kernel, dims take only `+`, `-`, `*`, `//` and `%` with ints and dims; inside one they are ints"
    return NotANumber("tile.bad-size", f"`{size}` has no value until a call, so it can't be {what}", hint=hint)


def _refusing(what: str) -> Callable[[Expr, object], object]:
    def refuse(self: Expr, other: object) -> object:
        if isinstance(other, int | float | Expr):
            raise _misuse(self, what)
        return NotImplemented

    return refuse


class Call(str):
    """A factor that is no name: `//`, `%`, `min` or `max`. It is its own text, so factors sort and hash as strings."""

    kind: str
    left: Index
    right: Index

    def __new__(cls, kind: str, left: Index, right: Index) -> Call:
        text = f"{kind}({left}, {right})" if kind in ("min", "max") else f"({_grouped(left)} {kind} {_grouped(right)})"
        call = super().__new__(cls, text)
        call.kind, call.left, call.right = kind, left, right
        return call

    def __getnewargs__(self) -> tuple[str, Index, Index]:  # type: ignore[override]
        return self.kind, self.left, self.right


class Expr:
    """A sum of products of factors, each with an integer coefficient."""

    def __init__(self, terms: tuple[tuple[Monomial, int], ...]) -> None:
        self.terms = terms

    @cached_property
    def names(self) -> frozenset[str]:
        found: set[str] = set()
        for factor in self.factors:
            found |= names(factor.left) | names(factor.right) if isinstance(factor, Call) else {factor}
        return frozenset(found)

    @cached_property
    def factors(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(factor for monomial, _ in self.terms for factor in monomial))

    @property
    def name(self) -> str | None:
        """The name, if that is all there is to this expression."""
        (monomial, coefficient), *others = self.terms
        is_name = not others and coefficient == 1 and len(monomial) == 1 and not isinstance(monomial[0], Call)
        return monomial[0] if is_name else None

    @cached_property
    def _text(self) -> str:
        text = ""
        for monomial, coefficient in sorted(self.terms, key=lambda term: (not term[0], term[1] < 0)):
            parts = list(monomial) if abs(coefficient) == 1 and monomial else [str(abs(coefficient)), *monomial]
            text += (" - " if coefficient < 0 else " + ") + " * ".join(parts)
        return text[3:] if text[1] == "+" else "-" + text[3:]

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expr) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(self.terms)

    def __add__(self, other: Index) -> Index:
        if not isinstance(other, int | Expr):
            return NotImplemented
        return from_terms((*self.terms, *terms(other))) if other != 0 else self

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, float):
            raise _misuse(self, "scaled by a float")
        if not isinstance(other, int | Expr):
            return NotImplemented
        if other == 1:
            return self
        return from_terms((tuple(sorted(a + b)), x * y) for a, x in self.terms for b, y in terms(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other if isinstance(other, int | Expr) else NotImplemented

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return floordiv(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rfloordiv__(self, other: Index) -> Index:
        return floordiv(other, self) if isinstance(other, int) else NotImplemented

    def __mod__(self, other: Index) -> Index:
        return mod(self, other) if isinstance(other, int | Expr) else NotImplemented

    def __rmod__(self, other: Index) -> Index:
        return mod(other, self) if isinstance(other, int) else NotImplemented

    if not TYPE_CHECKING:  # so that a type checker still refuses them
        __truediv__ = __rtruediv__ = _refusing("divided with `/`")
        __pow__ = __rpow__ = _refusing("in a power")
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = _refusing("in a shift")
        __lt__ = __le__ = __gt__ = __ge__ = _refusing("compared, as by `max` or `min`")

        def __index__(self):
            raise _misuse(self, "used as a Python number")


Index: TypeAlias = int | Expr


def symbol(name: str) -> Expr:
    return Expr((((name,), 1),))


def terms(index: Index) -> tuple[tuple[Monomial, int], ...]:
    if isinstance(index, Expr):
        return index.terms
    return (((), int(index)),) if index else ()


def from_terms(parts: Iterable[tuple[Monomial, int]]) -> Index:
    total: dict[Monomial, int] = {}
    for monomial, coefficient in parts:
        total[monomial] = total.get(monomial, 0) + coefficient
    kept = sorted(term for term in total.items() if term[1])
    if not kept:
        return 0
    return kept[0][1] if len(kept) == 1 and not kept[0][0] else Expr(tuple(kept))


def names(index: Index) -> frozenset[str]:
    return index.names if isinstance(index, Expr) else frozenset()


def _grouped(index: Index) -> str:
    return f"({index})" if isinstance(index, Expr) and index.name is None else str(index)


def _divide_terms(index: Index, divisor: Index) -> tuple[Index, Index]:
    """Split `index` into `quotient * divisor + rest`, taking whole the terms that the divisor divides."""
    if len(terms(divisor)) != 1:
        return (1, 0) if index == divisor else (0, index)
    ((factors, scale),) = terms(divisor)
    quotient, rest = [], []
    for monomial, coefficient in terms(index):
        left = list(monomial)
        if coefficient % scale == 0 and all(monomial.count(factor) >= factors.count(factor) for factor in factors):
            for factor in factors:
                left.remove(factor)
            quotient.append((tuple(left), coefficient // scale))
        else:
            rest.append((monomial, coefficient))
    return from_terms(quotient), from_terms(rest)


def floordiv(index: Index, divisor: Index) -> Index:
    quotient, rest = _divide_terms(index, divisor)
    if rest == 0 or divisor == 0:
        return quotient
    if isinstance(rest, int) and isinstance(divisor, int):
        return quotient + rest // divisor
    return quotient + symbol(Call("//", rest, divisor))


def mod(index: Index, divisor: Index) -> Index:
    _, rest = _divide_terms(index, divisor)
    if rest == 0 or divisor == 0:
        return 0
    return rest % divisor if isinstance(rest, int) and isinstance(divisor, int) else symbol(Call("%", rest, divisor))


def minimum(a: Index, b: Index) -> Index:
    difference = a - b
    if isinstance(difference, int):
        return a if difference <= 0 else b
    return symbol(Call("min", *sorted((a, b), key=str)))


def maximum(a: Index, b: Index) -> Index:
    difference = a - b
    if isinstance(difference, int):
        return a if difference >= 0 else b
    return symbol(Call("max", *sorted((a, b), key=str)))


def cdiv(index: Index, divisor: Index) -> Index:
    return floordiv(index + divisor - 1, divisor)


def round_up(index: Index, multiple: Index) -> Index:
    return cdiv(index, multiple) * multiple


def product(factors: Iterable[Index]) -> Index:
    return reduce(operator.mul, factors, 1)


CALLS: dict[str, Callable[[Index, Index], Index]] = {"//": floordiv, "%": mod, "min": minimum, "max": maximum}


def substitute(index: Index, values: Mapping[str, Index]) -> Index:
    """Replace names, or whole factors, by values. With an int for every name this evaluates `index`."""
    if not isinstance(index, Expr) or not any(key in values for key in (*index.names, *index.factors)):
        return index

    def value(factor: str) -> Index:
        if factor in values:
            return values[factor]
        if isinstance(factor, Call):
            return CALLS[factor.kind](substitute(factor.left, values), substitute(factor.right, values))
        return symbol(factor)

    return from_terms(term for factors, scale in index.terms for term in terms(product(map(value, factors)) * scale))


_OPERATORS: dict[type, Callable[[Index, Index], Index]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: floordiv,
    ast.Mod: mod,
}


def from_ast(node: ast.expr) -> Index:
    match node:
        case ast.Constant(value=int(value)):
            return value
        case ast.Name(id=name):
            return symbol(name)
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return -from_ast(operand)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](from_ast(left), from_ast(right))
        case ast.Call(func=ast.Name(id="min" | "max" as kind), args=[left, right]):
            return CALLS[kind](from_ast(left), from_ast(right))
    raise ValueError(f"`{ast.unparse(node)}` is not integer arithmetic")


def parse(text: str) -> Index:
    """The inverse of `str`."""
    match parse_python(text).body:
        case [ast.Expr(value=expression)]:
            return from_ast(expression)
    raise ValueError(f"`{text}` is not integer arithmetic")
