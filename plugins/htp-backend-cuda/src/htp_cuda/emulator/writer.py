"""Writes a straight run of instructions as Python source over NumPy values."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from .faults import bad_ptx, unsupported
from .names import Address, Label, Literal, Negated, Register, Special, Symbol
from .syntax import Instruction

DTYPES: dict[str, Any] = {
    f"{kind}{bits}": np.dtype(f"{letter}{bits // 8}")
    for kind, letter, sizes in (("u", "u", (8, 16, 32, 64)), ("s", "i", (8, 16, 32, 64)), ("f", "f", (32, 64)))
    for bits in sizes
} | {"pred": np.dtype(bool)}
# How a value of each PTX type is held. Narrow floats are held as their bits.
HELD = {name: name for name in DTYPES} | {f"b{bits}": f"u{bits}" for bits in (8, 16, 32, 64)}
HELD |= dict.fromkeys(("f16", "bf16", "e4m3x2", "e5m2x2"), "u16") | dict.fromkeys(("f16x2", "bf16x2", "tf32"), "u32")


def bits_of(type: str) -> int:
    return int(HELD[type][1:])


class Opcode:
    """An opcode's words. A handler takes the modifiers that it honours, and any left over are refused."""

    def __init__(self, text: str) -> None:
        self.base, *words = text.split(".")
        self.types = [word for word in words if word in HELD or word in ("e4m3", "e5m2")]
        self.rest = [word for word in words if word not in self.types]

    @property
    def type(self) -> str:
        return self.types[-1]

    def take(self, *choices: str) -> str:
        """Removes every one of these modifiers, and returns the first that was there, or ""."""
        found = self.rest and [word for word in self.rest if word in choices]
        if found:
            self.rest = [word for word in self.rest if word not in choices]
        return found[0] if found else ""

    def take_prefixed(self, *prefixes: str) -> str:
        return self.take(*[word for word in self.rest if word.startswith(prefixes)])


Handler = Callable[..., None]
HANDLERS: dict[str, Handler] = {}


def handles(*bases: str) -> Callable[[Handler], Handler]:
    """Registers `handler(writer, opcode, *operands)` for these mnemonics."""

    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(bases, handler))
        return handler

    return register


@cache
def mnemonic(opcode: str) -> str:
    """The key under which an instruction is counted."""
    words = opcode.replace("::", ".").split(".")
    if words[0] in ("ld", "st"):
        return ".".join([words[0], *[w for w in words if w in ("global", "shared", "local", "param", "const")]])
    if words[0] == "cp":
        stem = ("cp", "reduce", "async", "bulk", "prefetch", "tensor", "commit_group", "wait_group", "wait_all")
        return ".".join(word for word in words if word in stem) + ".mbarrier" * (words[2] == "mbarrier")
    if opcode.startswith("fence.proxy"):
        return ".".join(words[:3])
    return ".".join(words[:2]) if words[0] in ("wgmma", "mbarrier") else words[0]


class Namespace:
    """The globals of a kernel's generated functions."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {**DTYPES, "np": np}
        self._names: dict[Any, str] = {}

    def name(self, value: Any) -> str:
        key = (value.dtype, value.tobytes()) if isinstance(value, np.generic) else value
        if key not in self._names:
            self._names[key] = f"k{len(self._names)}"
            self.values[self._names[key]] = value
        return self._names[key]


class Writer:
    """One segment's source. In it `s` is the strand, `R` its registers, `on` its threads and `b` the block."""

    def __init__(self, namespace: Namespace) -> None:
        self.name = namespace.name
        self.lines: list[tuple[str, Instruction]] = []
        self.mnemonics: list[str] = []
        self.used = 0  # a bit for each register that is read before it is written
        self.written: dict[int, Register] = {}
        self.gathers = 0  # 32 or 128 if whole warps or warpgroups must run this together
        self.ending = ""  # an expression for the next segment; {0}, {1}, ... are the targets, {next} and {here}
        self.targets: tuple[Label, ...] = ()
        self.instruction = Instruction(0, "")
        self._forms: dict[int, dict[str, str]] = {}  # the variables that hold a register, by NumPy type
        self._evaluated: dict[str, str] = {}
        self.guard = ""  # the variable that holds the current instruction's predicate

    def translate(self, instruction: Instruction) -> None:
        self.instruction = instruction
        opcode = Opcode(instruction.opcode)
        if opcode.base not in HANDLERS:
            raise unsupported(f"`{opcode.base}`")
        self.guard = self.read(instruction.guard, "pred") if instruction.guard else ""
        self.mnemonics.append(mnemonic(instruction.opcode))
        try:
            HANDLERS[opcode.base](self, opcode, *instruction.operands)
        except (TypeError, IndexError, KeyError, ValueError, AttributeError) as error:
            if opcode.rest:
                raise unsupported(f"this form of `{instruction.opcode}`") from error
            raise bad_ptx(f"these types and operands do not suit `{opcode.base}`") from error
        if opcode.rest:
            raise unsupported(f"`.{opcode.rest[0]}` in `{instruction.opcode}`")

    def emit(self, statement: str) -> None:
        self.lines.append((statement, self.instruction))

    def let(self, expression: str) -> str:
        if expression.isidentifier():
            return expression
        variable = f"v{len(self.lines)}"
        self.emit(f"{variable} = {expression}")
        return variable

    def once(self, expression: str) -> str:
        """A variable for a pure expression, which the segment evaluates only the first time."""
        if expression not in self._evaluated:
            self._evaluated[expression] = self.let(expression)
        return self._evaluated[expression]

    def call(self, function: Callable[..., Any], *arguments: Any) -> str:
        return f"{self.name(function)}({', '.join(map(str, arguments))})"

    def constant(self, value: int | float, type: str) -> str:
        dtype = DTYPES[HELD[type]]
        if dtype.kind in "fb":
            return self.name(dtype.type(value))
        return self.name(np.dtype(f"u{dtype.itemsize}").type(value % (1 << 8 * dtype.itemsize)).view(dtype))

    def read(self, operand: Any, type: str) -> str:
        held = HELD[type]
        if isinstance(operand, Register):
            forms = self._forms.get(operand.index)
            if forms is None:
                self.used |= 1 << operand.index
                forms = self._forms[operand.index] = {HELD[operand.type]: self.let(f"R[{operand.index}]")}
            if held not in forms:
                forms[held] = self.let(_converted(*next(iter(forms.items())), held))
            return forms[held]
        if isinstance(operand, Literal):
            if not operand.float_bits:
                return self.constant(operand.value, type)
            value = DTYPES[f"u{operand.float_bits}"].type(operand.value)
            if held[0] == "f":
                value = value.view(f"f{operand.float_bits // 8}")
            return self.name(value.astype(DTYPES[held]))
        if isinstance(operand, Negated):
            return self.let(f"~{self.read(operand.predicate, 'pred')}")
        if isinstance(operand, Special):
            return self.let(f"b.special({operand.name!r}, {held})")
        if isinstance(operand, Symbol):
            if not operand.base:
                return self.constant(operand.offset, type)
            if operand.base != "%dynamic" and held[1:] != "64":
                raise unsupported("addresses of parameters or global variables in fewer than 64 bits")
            return self.let(f"{held}.type(b.launch.symbols[{operand.base!r}] + {operand.offset})")
        raise bad_ptx("an operand is not a value")

    def read_all(self, operands: Any, type: str) -> str:
        """A tuple of a vector's elements, or of one scalar."""
        return f"({''.join(self.read(operand, type) + ', ' for operand in elements(operands))})"

    def address(self, operand: Address) -> str:
        """An address as a signed 64-bit value; one in a 32-bit register wraps at 32 bits."""
        narrow = isinstance(operand.base, Register) and bits_of(operand.base.type) == 32
        type = "u32" if narrow else "s64"
        value = self.read(operand.base, type)
        if operand.offset:
            value = f"({value} + {self.constant(operand.offset, type)})"
        return f"{value}.astype(s64)" if narrow else value

    def write(self, register: Register | None, type: str, expression: str) -> None:
        if register is None:
            return
        held, own = HELD[type], HELD[register.type]
        if held[1:] != own[1:]:
            if "pred" in (held, own) or int(held[1:]) > int(own[1:]):
                raise bad_ptx(f"a .{type} does not fit a .{register.type} register")
            expression, held = _converted(held, f"({expression})", own), own
        if self.guard:
            expression = self.call(select, self.guard, expression, self.read(register, held))
        self._forms[register.index] = {held: self.let(expression)}
        self.written[register.index] = register

    def effect(self, function: Callable[..., Any], *arguments: Any, results: Any = (), type: Any = "u32") -> None:
        """Calls `function(block, threads, ...)` for the threads that pass the guard. It returns a row per result."""
        results = elements(results)
        types = [type] * len(results) if isinstance(type, str) else type
        call = self.call(function, "b", "g" if self.guard else "on", *arguments)
        if self.guard:
            idle = "".join(self.constant(0, each) + ", " for each in types)
            call = f"{call} if (g := b.guarded(on, {self.guard}, {self.mnemonics.pop()!r})) else ({idle})"
        self.unpack(results, types, call)

    def unpack(self, results: tuple[Any, ...], types: list[str], expression: str) -> None:
        variables = [f"v{len(self.lines)}_{index}" for index in range(len(results))]
        self.emit(f"{', '.join(variables)}, = {expression}" if results else expression)
        for result, type, variable in zip(results, types, variables, strict=True):
            self.write(result, type, variable)

    def give_way(self) -> None:
        """Ends the segment after a signal or a poll: what follows may have to wait for whoever is at the other end."""
        self.ending = self.ending or "{next}"

    def gather(self, threads: int) -> None:
        self.gathers = max(self.gathers, threads)


def select(predicate: Any, chosen: Any, otherwise: Any) -> Any:
    if predicate.ndim:
        return np.where(predicate, chosen, otherwise)
    return chosen if predicate else otherwise


def elements(operand: Any) -> tuple[Any, ...]:
    return operand if isinstance(operand, tuple) else (operand,)


def _converted(held: str, value: str, wanted: str) -> str:
    """The same bits as another type: cut, or extended by the sign of `held`, if the sizes differ."""
    if held[1:] == wanted[1:]:
        return f"{value}.view({wanted})"
    if "pred" in (held, wanted):
        raise bad_ptx("a predicate and a number are mixed up")
    if held[0] == "f":
        value = f"{value}.view(u{held[1:]})"
    return f"{value}.astype(u{wanted[1:]}).view({wanted})" if wanted[0] == "f" else f"{value}.astype({wanted})"
