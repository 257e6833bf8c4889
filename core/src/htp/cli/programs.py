"""Finds the programs that a command line names."""

import linecache
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterable
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from typing import Any, TypeVar, cast

import click

from htp.diagnostics import Error, Location, choices_hint, describe, did_you_mean
from htp.plugins import registry
from htp.program import Program

ProgramT = TypeVar("ProgramT", bound=Program)
CommandT = TypeVar("CommandT", bound=Callable[..., Any])
_GIVEN_OPTIONS = "htp.program-options"
_ASSIGNMENT_BREAK = re.compile(r",(?=\s*\w+\s*=)")


def set_option(command: CommandT) -> CommandT:
    """Give a click command `--set`, as its `settings`, and the options that plugins add, such as `--schedule`."""
    for extension in registry().extensions("program-option"):
        remember = partial(_remember_option, extension.name)
        option = click.option(f"--{extension.name}", help=extension.summary, expose_value=False, callback=remember)
        command = option(command)
    help = "Fix a size, a type or a constant. Repeatable."
    return click.option("--set", "settings", multiple=True, metavar="NAME=VALUE", help=help)(command)


def load_program(spec: str) -> Program:
    """The program that FILE:NAME names. FILE alone will do if it defines just one."""
    file, name = _split(spec)
    if registry().offers("program-format", suffix := Path(file).suffix[1:]):
        return cast(Program, registry().load("program-format", suffix)(file, name or None))
    module = _run_file(file)
    programs = _programs_of(module)
    if not name and len(programs) == 1:
        return next(iter(programs.values()))
    if isinstance(found := vars(module).get(name), Program):
        return found
    hint = choices_hint(name, programs, "programs")
    if not name:
        raise Error("cli.no-program", f"say which program of {file} you mean, as {file}:NAME", hint=hint)
    if name in vars(module):
        hint = f"decorate it with a dialect's decorator; {hint}"
        raise Error("compile.not-a-program", f"`{name}` in {file} is not an HTP program", hint=hint)
    raise Error("cli.no-program", f"{file} has no program `{name}`", hint=hint)


def load_programs(spec: str) -> dict[str, Program]:
    """By name: all the programs that FILE defines, or the one that FILE:NAME names."""
    file, name = _split(spec)
    if name or registry().offers("program-format", Path(file).suffix[1:]):
        return {name or Path(file).stem: load_program(spec)}
    return _programs_of(_run_file(file))


def parse_assignments(texts: Iterable[str], option: str = "--set") -> dict[str, str]:
    """Reads "A=1,B=2" strings. A comma that no NAME= follows is part of a value."""
    values: dict[str, str] = {}
    for text in texts:
        for assignment in _ASSIGNMENT_BREAK.split(text):
            name, _, value = (part.strip() for part in assignment.partition("="))
            if not name.isidentifier() or not value:
                raise Error("cli.bad-setting", f"cannot read `{option} {text}`", hint=f"write {option} NAME=VALUE")
            if values.setdefault(name, value) != value:
                message = f"{option} gives `{name}` two values, {values[name]} and {value}"
                raise Error("cli.bad-setting", message, hint="keep one")
    return values


def apply_settings(program: ProgramT, settings: Iterable[str]) -> ProgramT:
    """Specialise a program by the strings of `--set`, which its dialect parses, then apply plugins' options."""
    values = {name: program.parse_value(name, text) for name, text in parse_assignments(settings).items()}
    program = program.specialize(**values) if values else program
    context = click.get_current_context(silent=True)
    for name, text in context.meta.get(_GIVEN_OPTIONS, ()) if context else ():
        program = registry().load("program-option", name)(program, text)
    return program


def _remember_option(name: str, context: click.Context, option: click.Parameter, text: str | None) -> None:
    if text is not None:
        context.meta.setdefault(_GIVEN_OPTIONS, []).append((name, text))


def _split(spec: str) -> tuple[str, str]:
    file, colon, name = spec.rpartition(":")
    return (file, name) if colon and not os.path.isfile(spec) else (spec, "")


def _programs_of(module: types.ModuleType) -> dict[str, Program]:
    """Those defined here, or else the imported ones."""
    programs = {name: value for name, value in vars(module).items() if isinstance(value, Program)}
    return {name: p for name, p in programs.items() if p.function.__module__ == module.__name__} or programs


def _run_file(file: str) -> types.ModuleType:
    """Run a file as a module that can import its neighbours. Its `__main__` block does not run."""
    path = Path(file)
    if not os.path.isfile(path):
        neighbours = (str(neighbour) for neighbour in path.parent.glob("*.py"))
        hint = did_you_mean(file, neighbours) or "name a Python file and a program in it, as FILE:NAME"
        raise Error("cli.no-file", f"there is no file {file}", hint=hint)
    # A name of its own, so that a file called `random.py` does not replace the real module.
    module = types.ModuleType(f"htp_file_{path.stem}".replace(".", "_"))
    module.__file__ = str(path.absolute())
    sys.modules[module.__name__] = module
    if (folder := str(path.absolute().parent)) not in sys.path:
        sys.path.append(folder)
    try:
        exec(compile(_text_of(path), file, "exec", dont_inherit=True), vars(module))
    except Error as error:
        error.where = error.where or _place_of(error, file)
        raise
    except (Exception, SystemExit) as cause:
        hint = 'fix it, and keep what is only for running the file under `if __name__ == "__main__":`'
        message = f"{file} does not load: {describe(cause)}"
        raise Error("cli.file-failed", message, where=_place_of(cause, file), hint=hint) from cause
    return module


def _text_of(path: Path) -> str:
    """Given bytes, Python would count a syntax error's column in bytes."""
    try:
        return decode_source(data := path.read_bytes())
    except (UnicodeDecodeError, SyntaxError) as cause:
        where = Location(str(path), data.count(b"\n", 0, getattr(cause, "start", 0)) + 1)
        hint = "save it as UTF-8, or name its encoding in a first line such as `# coding: latin-1`"
        raise Error("cli.file-failed", f"{path} does not load: {cause}", where=where, hint=hint) from None


def _place_of(cause: BaseException, file: str) -> Location | None:
    if isinstance(cause, SyntaxError) and cause.filename and cause.lineno:
        column = (cause.offset or 1) - 1
        return Location(cause.filename, cause.lineno, column, column + 1, (cause.text or "").rstrip())
    lines = [line for frame, line in traceback.walk_tb(cause.__traceback__) if frame.f_code.co_filename == file]
    return Location(file, lines[-1], text=linecache.getline(file, lines[-1]).rstrip()) if lines else None
