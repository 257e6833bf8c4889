"""Reads the sections, symbols and relocations of an x86-64 ELF relocatable object."""

import struct
from typing import NamedTuple

_HEADER = struct.Struct("<6s10xHH20xQ12xH")
_SECTION = struct.Struct("<4xIQ8xQQIIQ8x")
_SYMBOL = struct.Struct("<IBxHQ8x")
_RELOCATION = struct.Struct("<QIIq")

_LITTLE_ENDIAN_64, _RELOCATABLE, _X86_64 = b"\x7fELF\x02\x01", 1, 62
_SYMBOL_TABLE, _RELOCATION_TABLE, _ZERO_FILLED, _UNWIND_TABLE = 2, 4, 8, 0x70000001
_WRITE, _ALLOCATE, _EXECUTE = 1, 2, 4

UNDEFINED, ABSOLUTE = 0, 0xFFF1  # in place of a symbol's section number


class Section(NamedTuple):
    contents: bytes  # empty if the section is all zeros
    size: int
    alignment: int
    writable: bool
    executable: bool


class Symbol(NamedTuple):
    name: str
    exported: bool
    section: int
    offset: int


class Relocation(NamedTuple):
    section: int
    offset: int
    kind: int
    symbol: int
    addend: int


class Object(NamedTuple):
    sections: dict[int, Section]  # by number; only those that running the code needs
    symbols: list[Symbol]
    relocations: list[Relocation]


def parse(data: bytes) -> Object:
    """Raises ValueError, LookupError or struct.error if `data` is not such an object."""
    magic, file_type, machine, table, count = _HEADER.unpack_from(data)
    if (magic, file_type, machine) != (_LITTLE_ENDIAN_64, _RELOCATABLE, _X86_64):
        raise ValueError("it is not an x86-64 ELF relocatable object")
    headers = [_SECTION.unpack_from(data, table + number * _SECTION.size) for number in range(count)]

    def contents(number: int) -> bytes:
        kind, _, offset, size, *_ = headers[number]
        if kind == _ZERO_FILLED:
            return b""
        if offset + size > len(data):
            raise ValueError("it is cut short")
        return data[offset : offset + size]

    result = Object({}, [], [])
    for number, (kind, flags, _, size, _, _, alignment) in enumerate(headers):
        if flags & _ALLOCATE and kind != _UNWIND_TABLE:
            writable, executable = bool(flags & _WRITE), bool(flags & _EXECUTE)
            result.sections[number] = Section(contents(number), size, max(alignment, 1), writable, executable)
    for number, (kind, _, _, _, link, target, _) in enumerate(headers):
        if kind == _SYMBOL_TABLE:
            names = contents(link)
            for start, info, section, offset in _SYMBOL.iter_unpack(contents(number)):
                name = names[start : names.index(0, start)].decode()
                result.symbols.append(Symbol(name, info >> 4 != 0, section, offset))
        elif kind == _RELOCATION_TABLE and target in result.sections:
            result.relocations.extend(Relocation(target, *row) for row in _RELOCATION.iter_unpack(contents(number)))
    return result
