"""Splits PTX text into functions, variables and statements."""

from __future__ import annotations

import re
import struct
from dataclasses import dataclass, field
from typing import Any

from .faults import UNREADABLE, bad_ptx, unreadable, unsupported

TYPE_BYTES = {f"{kind}{bits}": bits // 8 for kind in "bus" for bits in (8, 16, 32, 64)}
TYPE_BYTES |= {"f16": 2, "bf16": 2, "f16x2": 4, "bf16x2": 4, "f32": 4, "f64": 8}

_LARGEST_VARIABLE = 1 << 30
_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_STATEMENT = re.compile(
    r"""\s*(?:
        (?P<brace>[{}])
      | (?P<label>[\w$%]+)\s*:(?!:)
      | (?P<line>\.(?:loc|file|version|target|address_size)\b[^\n]*)
      | (?P<section>\.section\b[^{]*\{[^}]*\})
      | (?P<header>(?:\.(?:visible|extern|weak)\s+)*\.(?:entry|func)\b[^{;]*;?)
      | (?P<plain>[^;\s][^;]*);
    )""",
    re.VERBOSE,
)
_HEADER = re.compile(r"\.(entry|func)\s*(?:\(([^)]*)\))?\s*([\w$]+)\s*(?:\(([^)]*)\))?(.*)", re.DOTALL)
_EXTENTS = re.compile(r"\.(reqntid|maxntid|reqnctapercluster)\b([^.]*)")
_VARIABLE = re.compile(r"((?:\.\w+\s*(?:\d+\s+)?)+)([\w$%]+)\s*((?:\[\d*\]\s*)*)(?:=(.*))?", re.DOTALL)


@dataclass(slots=True)
class Instruction:
    """A statement. `names.py` fills in an instruction's opcode, operands and guard."""

    line: int
    text: str
    source: str = ""
    opcode: str = ""
    operands: tuple[Any, ...] = ()
    guard: Any = None


@dataclass(frozen=True)
class Parameter:
    name: str
    offset: int
    size: int
    alignment: int


@dataclass(frozen=True)
class Variable:
    name: str
    space: str
    size: int
    alignment: int
    external: bool
    initial: bytes


@dataclass
class Function:
    name: str
    is_entry: bool
    results: list[Variable]
    parameters: list[Variable]
    extents: dict[str, tuple[int, ...]]
    """Of directives such as `.maxntid`, each filled up to three."""
    body: list[Instruction] = field(default_factory=list)


def number(text: str) -> int | float | None:
    """The value of a literal. A float given by its bits is returned as those bits."""
    if text[:2] in ("0f", "0F", "0d", "0D"):
        return int(text[2:], 16)
    try:
        digits = text.rstrip("U")
        return int(digits, 8) if re.fullmatch(r"-?0\d+", digits) else int(digits, 0)
    except ValueError:
        return float(text) if re.fullmatch(r"-?\d+\.?\d*([eE][-+]?\d+)?", text) else None


def variable(text: str) -> Variable:
    match = _VARIABLE.fullmatch(text.strip())
    words = re.findall(r"\w+", match[1]) if match else []
    spaces = [word for word in words if word in ("param", "shared", "local", "global", "const")]
    element = next((word for word in words if word in TYPE_BYTES), None)
    if not match or not spaces or not element:
        raise bad_ptx("this is not a declaration of a variable")
    width = TYPE_BYTES[element]
    size = natural = width * (4 if "v4" in words else 2 if "v2" in words else 1)
    for extent in re.findall(r"\[(\d*)\]", match[3]):
        size *= int(extent or 0)
    # After `.ptr`, an alignment describes what is pointed at.
    own = words[: words.index("ptr")] if "ptr" in words else words
    alignment = int(own[own.index("align") + 1]) if "align" in own else natural
    if alignment.bit_count() != 1:
        raise bad_ptx("an alignment is a power of two")
    if max(size, alignment) > _LARGEST_VARIABLE:
        raise unsupported(f"variables of more than {_LARGEST_VARIABLE} bytes")
    initial = b""
    for item in re.findall(r"[^\s,{}]+", match[4] or ""):
        value = number(item)
        if value is None:
            raise unsupported("addresses in initialisers")
        if isinstance(value, float):
            initial += struct.pack("<f" if width == 4 else "<d", value)
        else:
            initial += (value % (1 << 8 * width)).to_bytes(width, "little")
    return Variable(match[2], spaces[0], max(size, len(initial)), alignment, "extern" in words, initial)


def _function(header: str) -> Function:
    match = _HEADER.search(header)
    if not match:
        raise bad_ptx("this is not a function's header")
    results, parameters = ([variable(p) for p in (match[i] or "").split(",") if p.strip()] for i in (2, 4))
    extents = {name: (*map(int, text.split(",")), 1, 1)[:3] for name, text in _EXTENTS.findall(match[5])}
    return Function(match[3], match[1] == "entry", results, parameters, extents)


def parse(ptx: str) -> tuple[dict[str, Function], dict[str, Variable]]:
    """The functions that have a body, and the module's variables."""
    text = _COMMENT.sub(lambda m: m[0] if m[0][0] == '"' else "\n" * m[0].count("\n"), ptx).rstrip("\0 \t\r\n")
    files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text))
    functions: dict[str, Function] = {}
    variables: dict[str, Variable] = {}
    function: Function | None = None
    position = counted = depth = 0
    line, source = 1, ""
    statement = Instruction(1, text[:40])
    try:
        if not re.match(r"\s*\.version\b", text):
            raise bad_ptx("PTX starts with a .version directive")
        while position < len(text):
            match = _STATEMENT.match(text, position)
            if not match:
                rest = text[position:].lstrip()
                statement = Instruction(text.count("\n", 0, len(text) - len(rest)) + 1, rest.split("\n")[0])
                raise bad_ptx("this statement has no end")
            kind = match.lastgroup or ""
            line += text.count("\n", counted, match.start(kind))
            counted, position = match.start(kind), match.end()
            words = match[kind].split()
            statement = Instruction(line, " ".join(words) + ":" * (kind == "label"), source)
            if kind == "line":
                if words[0] == ".loc":
                    source = f"{files.get(words[1], 'file ' + words[1])}:{words[2]}"
                elif words == [".address_size", "32"]:
                    raise unsupported("32-bit addresses")
            elif kind == "header":
                if depth:
                    raise bad_ptx("a function begins inside another")
                function, source = _function(statement.text), ""
            elif function and (depth or words == ["{"]):
                depth += {"{": 1, "}": -1}.get(statement.text, 0)
                function.body.append(statement)
                if not depth:
                    functions[function.name], function = function, None
            elif kind != "section" and words[0] != ".pragma":
                declared = variable(statement.text)
                variables[declared.name] = declared
        if depth:
            raise bad_ptx("the text ends inside a function")
    except UNREADABLE as cause:
        raise unreadable(cause, statement) from None
    return functions, variables
