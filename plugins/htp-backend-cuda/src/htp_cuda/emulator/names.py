"""Resolves a kernel's names through nested scopes, lays out its variables, and inlines the functions it calls."""

from __future__ import annotations

import re
from collections import ChainMap
from dataclasses import dataclass, replace
from typing import Any

from .faults import UNREADABLE, bad_ptx, unreadable, unsupported
from .syntax import TYPE_BYTES, Function, Instruction, Parameter, Variable, number, variable

SHARED_BASE = 1024  # the hardware keeps a block's first kilobyte, so no variable has the address 0
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([a-z][\w.:]*)\s*(.*)")
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|\([^)]*\)|[^,\s][^,]*")
_NUMBERED = re.compile(r"(.*?)(\d+)")
_SPECIAL = re.compile(
    r"%(n?tid|n?ctaid)\.[xyz]|%(laneid|warpid|smid|nsmid|clock|clock64|globaltimer|dynamic_smem_size|lanemask_\w\w)"
)
Scope = ChainMap[str, Any]


@dataclass(frozen=True, slots=True)
class Register:
    index: int
    type: str


@dataclass(frozen=True, slots=True)
class Literal:
    value: int | float
    float_bits: int = 0  # 32 or 64 if `value` is the bit pattern of a float


@dataclass(frozen=True, slots=True)
class Negated:
    predicate: Any


@dataclass(frozen=True, slots=True)
class Special:
    name: str


@dataclass(frozen=True, slots=True)
class Symbol:
    """A variable's address: `offset` alone, or past the address that the launch gives to `base`."""

    space: str
    offset: int
    base: str = ""


@dataclass(frozen=True, slots=True)
class Address:
    base: Any
    offset: int
    coordinates: tuple[Any, ...] = ()


@dataclass(eq=False)
class Label:
    position: int = -1
    targets: tuple[Label, ...] = ()


CARRY = Register(0, "pred")


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


class Resolved:
    """A kernel as one flat list of instructions."""

    def __init__(self, entry: Function, functions: dict[str, Function], variables: dict[str, Variable]) -> None:
        self.instructions: list[Instruction] = []
        self.registers: list[Register] = [CARRY]
        self.labels: list[Label] = []
        self.parameters: list[Parameter] = []
        self.parameter_bytes = self.local_bytes = self.static_shared_bytes = 0
        self.dynamic_alignment = 16
        self._functions, self._variables = functions, variables
        self._module_scope: dict[str, Any] = {}
        self._callers: list[str] = []
        names = {}
        for parameter in entry.parameters:
            offset = aligned(self.parameter_bytes, parameter.alignment)
            self.parameters.append(Parameter(parameter.name, offset, parameter.size, parameter.alignment))
            self.parameter_bytes = offset + parameter.size
            names[parameter.name] = Symbol("param", offset, "%parameters")
        self._inline(entry, names, None)
        self.instructions.append(replace(entry.body[-1], opcode="exit"))

    def _label(self) -> Label:
        self.labels.append(Label())
        return self.labels[-1]

    def _place(self, declared: Variable) -> Symbol:
        if declared.space in ("global", "const"):
            return Symbol("global", 0, declared.name)
        if declared.space != "shared":  # the parameters of a call live in the stack frame too
            offset = aligned(self.local_bytes, declared.alignment)
            self.local_bytes = offset + declared.size
            return Symbol("local", offset)
        if declared.external:
            self.dynamic_alignment = max(self.dynamic_alignment, declared.alignment)
            return Symbol("shared", 0, "%dynamic")
        offset = aligned(self.static_shared_bytes, declared.alignment)
        self.static_shared_bytes = offset + declared.size
        return Symbol("shared", SHARED_BASE + offset)

    def _inline(self, function: Function, names: dict[str, Any], after: Label | None) -> None:
        if function.name in self._callers:
            raise unsupported("recursion")
        self._callers.append(function.name)
        labels = self._labels_by_scope(function)
        scope: Scope = ChainMap(names, self._module_scope)
        for index, statement in enumerate(function.body):
            text = statement.text
            try:
                if text == "{":
                    scope = scope.new_child(labels[index])
                elif text == "}":
                    scope = scope.parents
                elif text[-1] == ":":
                    scope[text[:-1]].position = len(self.instructions)
                elif text.startswith(".branchtargets"):
                    table = scope[function.body[index - 1].text[:-1]]
                    table.targets = self._operands(text.removeprefix(".branchtargets"), scope)
                elif text[0] == ".":
                    self._declare(text, scope)
                else:
                    self._instruction(statement, scope, after)
            except UNREADABLE as cause:
                raise unreadable(cause, statement) from None
        self._callers.pop()

    def _labels_by_scope(self, function: Function) -> dict[int, dict[str, Any]]:
        """A branch may come before its label, so each scope's labels are known when it opens."""
        labels: dict[int, dict[str, Any]] = {}
        opened = []
        for index, statement in enumerate(function.body):
            if statement.text == "{":
                opened.append(labels.setdefault(index, {}))
            elif statement.text == "}":
                opened.pop()
            elif statement.text[-1] == ":":
                opened[-1][statement.text[:-1]] = self._label()
        return labels

    def _declare(self, text: str, scope: Scope) -> None:
        if match := re.fullmatch(r"\.reg\s*\.(\w+)\s+([^.]*)", text):
            if match[1] not in TYPE_BYTES and match[1] != "pred":
                raise unsupported(f"registers of type .{match[1]}")
            for name in match[2].replace(" ", "").split(","):
                stem, _, count = name.rstrip(">").partition("<")
                if count:
                    scope[stem + "<"] = (match[1], int(count))
                else:
                    scope[name] = self._register(match[1])
        elif not text.startswith(".pragma"):
            declared = variable(text)
            self._variables.setdefault(declared.name, declared)
            scope[declared.name] = self._place(declared)

    def _register(self, type: str) -> Register:
        self.registers.append(Register(len(self.registers), type))
        return self.registers[-1]

    def _instruction(self, statement: Instruction, scope: Scope, after: Label | None) -> None:
        match = _INSTRUCTION.fullmatch(statement.text)
        if not match:
            raise bad_ptx("this is not an instruction")
        guard = self._operand(match[1], scope) if match[1] else None
        opcode = match[2]
        base = opcode.partition(".")[0]

        def add(opcode: str, operands: tuple[Any, ...], guard: Any = None) -> None:
            self.instructions.append(
                Instruction(statement.line, statement.text, statement.source, opcode, operands, guard)
            )

        skip = None
        if guard and (base in ("call", "ret", "exit", "brx", "wgmma") or may_block(opcode)):
            skip = self._label()
            add("bra", (skip,), guard.predicate if isinstance(guard, Negated) else Negated(guard))
            guard = None
        if base == "call":
            self._call(match[3], scope)
        elif base == "ret" and after:
            add("bra", (after,))
        else:
            operands = self._operands(match[3], scope)
            add(opcode, operands, guard)
            if base in ("bar", "barrier") and ".red" in opcode:
                add("reduced" + opcode[opcode.index(".red") + 4 :], operands[:1])
        if skip:
            skip.position = len(self.instructions)

    def _call(self, text: str, scope: Scope) -> None:
        match = re.fullmatch(r"(?:\(([^)]*)\)\s*,)?\s*([\w$]+)\s*(?:,\s*\(([^)]*)\))?", text)
        if not match or match[2] not in self._functions:
            raise unsupported("calls through pointers or to functions outside the module")
        callee = self._functions[match[2]]
        actual = self._operands(match[1] or "", scope) + self._operands(match[3] or "", scope)
        formal = [declared.name for declared in callee.results + callee.parameters]
        if len(actual) != len(formal):
            raise bad_ptx(f"the call does not match the parameters of {callee.name}")
        after = self._label()
        self._inline(callee, dict(zip(formal, actual, strict=True)), after)
        after.position = len(self.instructions)

    def _operands(self, text: str, scope: Scope) -> tuple[Any, ...]:
        return tuple([self._operand(item.strip(), scope) for item in _OPERAND.findall(text)])

    def _operand(self, text: str, scope: Scope) -> Any:
        for names in scope.maps:
            if text in names:
                return names[text]
        start = text[:1]
        if start == "{":
            return self._operands(text[1:-1], scope)
        if start == "[":
            place, _, coordinates = text[1:-1].partition(",")
            base, offset = self._displaced(place, scope)
            return Address(base, offset, self._operand(coordinates.strip(), scope) if coordinates else ())
        if start == "!":
            return Negated(self._operand(text[1:].strip(), scope))
        if "|" in text:
            return self._operands(text.replace("|", ","), scope)
        if (start.isdigit() or start == "-") and (value := number(text)) is not None:
            return Literal(value, {"0f": 32, "0d": 64}.get(text[:2].lower(), 0))
        if "+" in text:
            base, offset = self._displaced(text, scope)
            if isinstance(base, Symbol | Literal):
                return _moved(base, offset)
        return self._first_use(text, scope)

    def _displaced(self, text: str, scope: Scope) -> tuple[Any, int]:
        base, *terms = text.replace(" ", "").replace("+-", "-").replace("-", "+-").lstrip("+").split("+")
        offsets = [number(term) for term in terms]
        if not all(isinstance(offset, int) for offset in offsets):
            raise bad_ptx(f"`{text}` is not an address")
        return self._operand(base, scope), sum(int(offset or 0) for offset in offsets)

    def _first_use(self, text: str, scope: Scope) -> Any:
        if match := _NUMBERED.fullmatch(text):
            for names in scope.maps:
                type, count = names.get(match[1] + "<", ("", 0))
                if int(match[2]) < count:
                    names[text] = self._register(type)
                    return names[text]
        if text in self._variables:
            return self._module_scope.setdefault(text, self._place(self._variables[text]))
        if text == "_":
            return None
        if text == "WARP_SZ":
            return Literal(32)
        if _SPECIAL.fullmatch(text):
            return Special(text)
        if re.match(r"%(n?cluster|envreg|pm\d|gridid|nwarpid|total_smem)", text):
            raise unsupported(f"the special register {text}")
        raise bad_ptx(f"`{text}` is not declared")


def _moved(base: Symbol | Literal, offset: int) -> Symbol | Literal:
    return replace(base, offset=base.offset + offset) if isinstance(base, Symbol) else Literal(base.value + offset)


def may_block(opcode: str) -> bool:
    """Whether threads can be made to wait at this instruction."""
    return opcode.startswith(("bar.", "barrier.", "mbarrier.try_wait")) and not opcode.startswith("bar.warp")
