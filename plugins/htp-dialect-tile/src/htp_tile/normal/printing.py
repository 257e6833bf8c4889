"""Writes functions in normal form as Python source: the text of a snapshot."""

from __future__ import annotations

import pprint
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePath
from typing import Any

import htp
from htp_tile.normal.statements import Axis, Block, Function, If, Loop, Op, Statement
from htp_tile.normal.values import type_of
from htp_tile.sources import LONGEST_TEXT

_HEADER = '''\
"""A tile program in normal form. A statement's comment is its id and, after `@`, its entry in SITES."""

from __future__ import annotations

from htp_tile import normal
'''


@lru_cache(maxsize=256)
def _file_name(path: str) -> str:
    return PurePath(path).name


def portable_location(where: htp.Location) -> htp.Location:
    """The same place with no folders, which would make a package depend on where it was compiled."""
    caller = where.caller and portable_location(where.caller)
    return replace(where, file=_file_name(where.file), caller=caller)


def render_module(functions: Sequence[Function], signature: dict[str, Any]) -> str:
    printer = _Printer()
    for function in functions:
        printer.function(function)
    sites = "".join(f"    {number}: {site!r},\n" for site, number in printer.sites.items())
    return (
        _HEADER
        + "\n".join(printer.lines)
        + f"\n\n\nSIGNATURE = {pprint.pformat(signature, width=120, sort_dicts=False)}\n"
        + f"SITES = {{  # file, line, column, end column, text, caller\n{sites}}}\n"
        + f"{functions[-1].name} = normal.Snapshot(__file__)\n"
    )


def spell(argument: Any) -> str:
    if isinstance(argument, tuple):
        return f"({', '.join(map(spell, argument))}{',' if len(argument) == 1 else ''})"
    return repr(float(argument)) if isinstance(argument, float) else repr(argument)


def _assignment(op: Op) -> str:
    arguments = [*map(spell, op.args), *(f"{key}={spell(value)}" for key, value in op.attrs.items())]
    call = f"{op.name}({', '.join(arguments)})"
    if len(op.results) == 1:
        return f"{op.result.name}: {op.result.type} = {call}"
    return f"{', '.join(result.name for result in op.results)} = {call}" if op.results else call


def _range(axis: Axis) -> str:
    arguments = f"{axis.start}, {axis.stop}" + ("" if axis.step == 1 and not axis.size else f", {axis.step}")
    if not axis.size and not axis.label and not axis.hints:
        return f"range({arguments})"
    label = f", label={axis.label!r}" if axis.label else ""
    label += "".join(f", {name}={value!r}" for name, value in axis.hints)
    return f"normal.{'spans' if axis.size else 'ints'}({arguments}{label})"


def _header(loop: Loop) -> str:
    if not loop.axes:
        return "while True:"
    targets = [f"({axis.index}, {axis.size})" if axis.size else axis.index for axis in loop.axes]
    ranges = ", ".join(map(_range, loop.axes))
    if loop.parallel:
        return f"for [{', '.join(targets)}] in normal.parallel({ranges}):"
    return f"for {targets[0].strip('()')} in {f'reversed({ranges})' if loop.reverse else ranges}:"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.sites: dict[tuple[Any, ...], int] = {}
        self._numbers: dict[int, int] = {}
        self._shown: tuple[str, int] | None = None

    def function(self, function: Function) -> None:
        parameters = (f"{p.name}: {'size' if p.name in function.sizes else p.type}" for p in function.parameters)
        self.lines += ["", "", *(["@normal.inline"] if function.inline else [])]
        self.lines.append(
            f"def {function.name}({', '.join(parameters)}) -> {spell(tuple(map(type_of, function.results)))}:"
        )
        self._shown = None
        for statement in function.body:
            self._statement(statement, "    ")
        self.lines.append(f"    return {spell(function.results)}")

    def _block(self, block: Block, indent: str) -> None:
        for statement in block:
            self._statement(statement, indent)
        if not block:
            self.lines.append(indent + "pass")

    def _statement(self, statement: Statement, indent: str) -> None:
        mark, where, inner = f"  # {statement.id}", statement.where, indent + "    "
        if where is not None:
            mark += f" @{self._site(where)}"
            if (where.file, where.line) != self._shown:
                self._shown = where.file, where.line
                source = f"{_file_name(where.file)}:{where.line}  {where.text[:LONGEST_TEXT].strip()}"
                self.lines.append(f"{indent}# {''.join(c if c.isprintable() else ' ' for c in source)}")
        if isinstance(statement, Op):
            self.lines.append(indent + _assignment(statement) + mark)
        elif isinstance(statement, If):
            self.lines.append(f"{indent}if {statement.condition}:{mark}")
            self._block(statement.then, inner)
            if statement.otherwise:
                self.lines.append(f"{indent}else:")
                self._block(statement.otherwise, inner)
        else:
            self.lines.append(indent + _header(statement) + mark)
            self._block(statement.body, inner)
            if statement.until is not None:
                self.lines += [f"{inner}if {statement.until}:", f"{inner}    break"]

    def _site(self, where: htp.Location) -> int:
        if id(where) not in self._numbers:
            caller = where.caller and self._site(where.caller)
            text = where.text[:LONGEST_TEXT]
            site = _file_name(where.file), where.line, where.column, where.end_column, text, caller
            self._numbers[id(where)] = self.sites.setdefault(site, len(self.sites) + 1)
        return self._numbers[id(where)]
