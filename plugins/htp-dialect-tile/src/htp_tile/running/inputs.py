"""Turns a command line into a package and its arguments."""

from __future__ import annotations

import ast
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import click
import numpy as np

import htp
from htp.cli.programs import apply_settings, load_program, parse_assignments
from htp.diagnostics import choices_hint
from htp.manifest import MANIFEST
from htp_tile import symbolic
from htp_tile.annotations import Const, DTypeVar, Tensor
from htp_tile.calling import signature_of
from htp_tile.calling.arguments import Named
from htp_tile.calling.arrays import Array
from htp_tile.calling.general import conversion_hint
from htp_tile.calling.layouts import read_layout
from htp_tile.dtypes import BUILT_IN, DType, find_dtype
from htp_tile.portable.elementwise import cast
from htp_tile.program import Kernel
from htp_tile.running import npy
from htp_tile.scalars import as_scalar
from htp_tile.signature import Parameter, Signature

Read = Callable[[str, str], Array]
"""From a word and the name of its parameter."""
Make = Callable[[Parameter, tuple[int, ...], Callable[[tuple[int, ...]], Any]], Any]
"""From a parameter, its shape, and a function that gives its next values in any shape."""


def _read(text: str, name: str) -> Array:
    return npy.read_array(text)


def open_package(
    spec: str, words: Sequence[str], settings: Sequence[str], target: str | None, read: Read = _read
) -> tuple[htp.Program | None, htp.Package, dict[str, Any]]:
    """The program if there is one, its package, and by name the arguments that `words` give."""
    found = open_spec(spec, settings, target)
    if isinstance(found, Kernel):
        return compile_for(found, words, target, read)
    program, package = (None, found) if isinstance(found, htp.Package) else (found, htp.compile(found, target))
    signature = signature_of(package)
    tensors = {each.name for each in signature.parameters if each.is_tensor}
    texts = _by_name(words, signature.name, signature.parameters, list(signature.constants))
    given = {name: read(text, name) if name in tensors else _value(text) for name, text in texts.items()}
    return program, package, given


def open_spec(spec: str, settings: Sequence[str] = (), target: str | None = None) -> htp.Program | htp.Package:
    """What PACKAGE|FILE:NAME names, as `--set` and the plugins' options change it. They can't change a package."""
    spec = os.path.dirname(spec) or "." if os.path.basename(spec) == MANIFEST else spec
    if not os.path.isdir(spec) and (os.path.isfile(spec) or ":" in spec or spec.endswith(".py")):
        return apply_settings(load_program(spec), settings)
    package = htp.load(spec)
    is_retargeted = target not in (None, package.target.name, package.target.backend)
    if flags := [*["set"] * bool(settings), *["target"] * is_retargeted, *_program_options_given()]:
        listed = " and ".join(f"`--{each}`" for each in flags)
        message = f"{spec} is compiled already, for {package.target.name}, so {listed} can't change it"
        raise htp.Error("cli.bad-setting", message, hint=f"give {listed} to `htp compile`, or name FILE:NAME here")
    return package


def _program_options_given() -> list[str]:
    context = click.get_current_context(silent=True)
    names = (each.name for each in htp.registry().extensions("program-option"))
    typed = click.core.ParameterSource.COMMANDLINE
    return [name for name in names if context and context.get_parameter_source(name.replace("-", "_")) is typed]


def compile_for(
    kernel: Kernel, words: Sequence[str], target: str | None, read: Read = _read
) -> tuple[Kernel, htp.Package, dict[str, Any]]:
    """As in a call, the arguments bind dtype variables and constants."""
    fixed = kernel.declaration.consts.keys() & kernel.values.keys()
    parameters = {each.name: each for each in kernel.declaration.parameters if each.name not in fixed}
    given: dict[str, Any] = {}
    for name, text in _by_name(words, kernel.name, list(parameters.values()), list(kernel.values)).items():
        written = parameters[name].type if name in parameters else Const(None)
        if isinstance(written, Const):
            kernel = kernel.specialize(**{name: kernel.parse_value(name, text)})
        elif not isinstance(written, Tensor):
            given[name] = _value(text)
        else:
            given[name] = read(text, name)
            if isinstance(written.dtype, DTypeVar) and written.dtype.name not in kernel.values:
                kernel = kernel.specialize(**{written.dtype.name: _bound_dtype(written.dtype, given[name], text)})
    return kernel, htp.compile(kernel, target), given


def _bound_dtype(variable: DTypeVar, array: Array, path: str) -> DType:
    choices = variable.choices or tuple(BUILT_IN.values())
    found: list[DType | None] = [*npy.raw_candidates(array, choices)] or [find_dtype(array.dtype)]
    if len(found) > 1:
        message = f"{path} holds raw bytes, which may be {' or '.join(map(str, found))}"
        raise htp.Error("cli.bad-array", message, hint=f"say which, as with `--set {variable}={found[0]}`")
    if found[0] is None or not variable.accepts(found[0]):
        message = (
            f"{path} holds {found[0] or array.dtype}, but `{variable}` must be one of {', '.join(map(str, choices))}"
        )
        raise htp.Error(
            "call.dtype-mismatch", message, hint=conversion_hint("array", choices[0]) + ", and save it again"
        )
    return found[0]


def _by_name(words: Sequence[str], program: str, parameters: Sequence[Named], fixed: list[str]) -> dict[str, str]:
    """`NAME=VALUE` words go to their parameters, and the others to the rest, in order."""
    names, texts, bare = [each.name for each in parameters], {}, []
    for word in words:
        name, equals, text = word.partition("=")
        if not equals or not name.isidentifier() or (name not in names and os.path.isfile(word)):
            bare.append(word)
        elif name in texts:
            raise htp.Error("call.extra-argument", f"`{name}` is given twice", hint="keep one")
        elif name in names or name in fixed:
            texts[name] = text
        else:
            hint = choices_hint(name, names, "parameters") + f"; sizes go after `{_sizes_option()}`"
            hint += ", and types after `--set`"
            raise htp.Error("call.extra-argument", f"`{program}` has no parameter `{name}`", hint=hint)
    free = [each.name for each in parameters if each.name not in texts and not each.keyword_only]
    if len(bare) > len(free):
        message = f"`{program}` has no parameter left for `{bare[len(free)]}`"
        raise htp.Error("call.extra-argument", message, hint=f"it takes: {', '.join(names) or 'nothing'}")
    return {**dict(zip(free, bare, strict=False)), **texts}


def _value(text: str) -> Any:
    """A scalar; what is none stays text, for the call to refuse."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.endswith(".npy"):
        return npy.read_array(text)[()]
    for read in (ast.literal_eval, int, float):
        try:
            return read(text)
        except (ValueError, SyntaxError, TypeError):
            continue
    return text


def complete(
    signature: Signature,
    given: dict[str, Any],
    random: Sequence[str],
    seed: int,
    default_size: int | None = None,
    make: Make | None = None,
) -> dict[str, Any]:
    """Every argument, by name. A tensor that was not given is random, or zeros if it is an output."""
    arguments = dict(given)
    sizes = _read_sizes(signature, [text for text in random if text], arguments)
    for each in signature.parameters:
        if each.is_tensor and each.name in arguments:
            arguments[each.name] = npy.with_dtype(arguments[each.name], each.dtype)
        elif not each.is_tensor:
            if each.name not in arguments and each.default is None:
                message = f"`{signature.name}` was not given `{each.name}`"
                raise htp.Error("call.missing-argument", message, hint=f"add `{each.name}=VALUE`")
            value = arguments.get(each.name, each.default)
            is_flag = each.scalar_type is bool and type(value) is int and value in (0, 1)
            arguments[each.name] = as_scalar(
                bool(value) if is_flag else value, each.scalar_type, f"`{each.name}`", None
            )
            if each.scalar_type is int:
                sizes[each.name] = arguments[each.name]
    _solve_from_files(signature, arguments, sizes)
    if default_size is not None:  # all different, so that swapped axes show
        sizes = {dim: default_size + 2 * at for at, dim in enumerate(signature.dims)} | sizes

    missing = [each for each in signature.parameters if each.name not in arguments]
    unknown = [dim for dim in signature.dims if dim not in sizes]
    sized = ",".join(f"{dim}=64" for dim in unknown)
    suggestion = f"shape=dict({sized})" if (option := _sizes_option()) == "shape" else f"{option} {sized}".strip()
    if inputs := [f"`{each.name}`" for each in missing if not each.written and not random]:
        message = f"`{signature.name}` was not given {', '.join(inputs)}"
        raise htp.Error("call.missing-argument", message, hint=f"name a .npy file for each, or add `{suggestion}`")
    shapes = {each.name: _shape(each, sizes, suggestion) for each in missing}
    shapes |= {name: array.shape for name, array in arguments.items() if isinstance(array, np.ndarray)}
    generator = np.random.default_rng(seed)
    for each in missing:
        shape = shapes[each.name]
        others = [length for name, other in shapes.items() if name != each.name for length in other]
        values: Callable[[tuple[int, ...]], Any] = partial(np.zeros, dtype=each.dtype)
        values = partial(_random, generator, each, lengths=others or shape) if random else values
        try:
            made = make(each, shape, values) if make else values(shape)
        except (MemoryError, ValueError, OverflowError):
            message = f"there is no room for `{each.name}` with the shape {shape}"
            raise htp.Error("run.out-of-memory", message, hint="choose smaller sizes") from None
        arguments[each.name] = np.asarray(made)
    return arguments


def known_sizes(signature: Signature, given: dict[str, Any], texts: Sequence[str]) -> dict[str, int]:
    """The dims and int parameters that the arguments and `texts` tell. Scalars that `texts` name join `given`."""
    sizes = _read_sizes(signature, [text for text in texts if text], given)
    sizes |= {name: int(value) for name, value in given.items() if type(value) is int or isinstance(value, np.integer)}
    _solve_from_files(signature, given, sizes)
    return sizes


def _sizes_option() -> str:
    """What the command in progress calls the option that gives sizes."""
    context = click.get_current_context(silent=True)
    if context is None:
        return "shape"
    return next((each.opts[0] for each in context.command.params if "--shape" in each.opts), "--random")


def _read_sizes(signature: Signature, texts: Sequence[str], arguments: dict[str, Any]) -> dict[str, int]:
    sizes = {}
    scalars = [each.name for each in signature.parameters if not each.is_tensor]
    for name, text in parse_assignments(texts, _sizes_option()).items():
        value = _value(text)
        if name in signature.dims:
            if type(value) is not int or value < 0:
                message = f"the dim `{name}` can't be {text}"
                raise htp.Error("cli.bad-setting", message, hint="a size is an int that is not negative")
            sizes[name] = value
        elif name in scalars or name in signature.constants:
            if arguments.setdefault(name, value) != value:
                raise htp.Error("call.extra-argument", f"`{name}` is given twice", hint="keep one")
        else:
            message = f"`{signature.name}` has no dim `{name}`"
            raise htp.Error("cli.bad-setting", message, hint=choices_hint(name, signature.dims, "dims"))
    return sizes


def _solve_from_files(signature: Signature, arguments: dict[str, Any], sizes: dict[str, int]) -> None:
    """Add the dims that the given tensors tell. Whether everything then fits is for the call to say."""
    tensors = [each for each in signature.parameters if each.is_tensor and each.name in arguments]
    for each in tensors:
        shape, rank = arguments[each.name].shape, len(each.shape or ())
        if len(shape) != rank:
            message = f"`{each.name}` has rank {len(shape)} (its shape is {shape}), but must have rank {rank}"
            raise htp.Error("call.rank-mismatch", message, hint=f"give an array that fits `{each}`")
    for solution in Signature(signature.name, signature.dims, tuple(tensors)).solutions():
        name = tensors[solution.parameter].name
        length = arguments[name].shape[solution.axis]
        scale, offset = (symbolic.substitute(each, sizes) for each in (solution.scale, solution.offset))
        if isinstance(scale, int) and isinstance(offset, int) and scale:
            value = max((length - offset) // scale, 0)
            if sizes.setdefault(solution.dim, value) != value:
                option, dim = _sizes_option(), solution.dim
                message = f"`{option}` has {dim}={sizes[dim]}, but `{name}` has {dim}={value}"
                raise htp.Error("call.dim-mismatch", message, hint=f"leave {dim} out of `{option}`")


def _shape(parameter: Parameter, sizes: dict[str, int], suggestion: str) -> tuple[int, ...]:
    shape = tuple(symbolic.substitute(size, sizes) for size in parameter.shape or ())
    if unknown := sorted(name for size in shape for name in symbolic.names(size)):
        message = f"nothing says what the dim `{unknown[0]}` of `{parameter.name}` is"
        raise htp.Error("call.missing-argument", message, hint=f"add the sizes, as with `{suggestion}`")
    lengths = tuple(size for size in shape if isinstance(size, int))
    if min(lengths, default=0) < 0:
        raise htp.Error(
            "call.dim-mismatch", f"`{parameter}` would have the shape {lengths}", hint="choose larger sizes"
        )
    return lengths


def _random(
    generator: np.random.Generator, parameter: Parameter, shape: tuple[int, ...], lengths: Sequence[int]
) -> Any:
    """Ints of 8 bits are taken for data. Wider ones may be indices, so they fit the shortest of `lengths`."""
    dtype = parameter.dtype
    if dtype.is_float:
        values = generator.standard_normal(shape, np.float64 if dtype.bits == 64 else np.float32)
        return cast(values, dtype=dtype) if dtype.bits == 8 else values.astype(dtype.dtype, copy=False)
    low, high = read_layout(parameter.layout).limits(dtype) if parameter.layout else dtype.limits
    if dtype.bits > 8:
        low, high = 0, min(high, min((length for length in lengths if length), default=100) - 1)
    return generator.integers(low, high, shape, dtype.dtype, endpoint=True)
