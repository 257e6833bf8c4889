"""A kernel that calls a kernel: binding the callee's dims and types, and checking values against annotations."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

import htp
from htp_tile import annotations as types
from htp_tile import symbolic
from htp_tile.annotations import Const, DTypeVar
from htp_tile.declaration import SCALAR_DTYPES, Declaration, Declared
from htp_tile.dtypes import DType, i64
from htp_tile.frontend import indexing
from htp_tile.frontend.annotators import annotated
from htp_tile.frontend.broadcasting import conform, mismatch
from htp_tile.frontend.creation import allocate
from htp_tile.frontend.integers import compute, extent_of, holds, index_of
from htp_tile.frontend.overlap import overlap, require_apart
from htp_tile.frontend.promotion import convert, dtype_of, lift, storable, typed, weakened
from htp_tile.frontend.scopes import Scope, bound_size
from htp_tile.frontend.tracer import current, error
from htp_tile.frontend.values import RunTime, Shaped, Size, Tensor, Tile, describe, not_constant, weak_int
from htp_tile.language.primitives import frontend
from htp_tile.signature import Parameter, Signature

if TYPE_CHECKING:
    from htp_tile.frontend.calls import Calls
    from htp_tile.program import Kernel


def fixed_bindings(values: Mapping[str, Any], declaration: Declaration) -> dict[str, Any]:
    is_dim = {name: type(value) is int and name not in declaration.consts for name, value in values.items()}
    return {name: Size(value) if is_dim[name] else value for name, value in values.items()}


def written_units(written: types.Shaped) -> tuple[bool, ...]:
    return tuple(type(size) is int and size == 1 for size in written.shape)


def call_kernel(interpreter: Calls, kernel: Kernel, args: list[Any], kwargs: dict[str, Any]) -> Any:
    tracer, declaration = current(), kernel.declaration
    tracer.builder.count_kernel_call()
    interpreter.guards.function(kernel.function)
    signature = inspect.signature(kernel.function, follow_wrapped=False)
    fixed = {name: kernel.values[name] for name in declaration.consts if name in kernel.values}
    signature = signature.replace(parameters=[each for each in signature.parameters.values() if each.name not in fixed])
    given = fixed | frontend.calls.bind_arguments(kernel.name, signature, args, kwargs)
    bindings = fixed_bindings(kernel.values, declaration)
    variables = _bind(declaration, given, bindings)
    tensors = {name: value for name, value in variables.items() if isinstance(value, Tensor)}
    tags = {name: f"{len(interpreter.frames)}:{tracer.now}:{name}" for name in tensors}
    staged: list[str] = []
    before_call = tracer.hole()
    while True:  # which arguments the callee writes is known only once it is traced
        roll_back = tracer.checkpoint()
        for name, tensor in tensors.items():
            own = _copy(tensor, f"{name}_before") if name in staged else tensor
            variables[name] = Tensor(own.operand, own.unit, own.roots | {tags[name]}, own.steps)
        tracer.written -= set(tags.values())
        source = kernel.source
        value = interpreter.inline(source, source.node, Scope(kernel.function, set()), dict(variables), bindings)
        outputs = [name for name in tensors if tags[name] in tracer.written]
        inputs = [name for name in tensors if name not in outputs and name not in staged]
        overlapping = [name for name in inputs if any(overlap(tensors[name], tensors[o]) is not False for o in outputs)]
        if not overlapping:
            break
        roll_back()
        staged += overlapping
    with tracer.filling(before_call):
        for first, second in combinations(outputs, 2):
            message = f"`{kernel.name}` writes both `{first}` and `{second}`, which share elements"
            require_apart(tensors[first], tensors[second], message)
    for name in outputs:
        if not isinstance(given[name], Tensor):
            message = f"`{kernel.name}` writes `{name}`, but is given {describe(given[name])}"
            raise error("tile.immutable", message, "pass a tensor, or write its subscript right in the call")
    results = [_as_result(item, each, bindings, set(tags.values())) for item, each in pair_results(value, declaration)]
    return (
        value
        if declaration.returns in (None, "nothing")
        else results[0]
        if declaration.returns == "one"
        else tuple(results)
    )


def _copy(value: Any, name: str) -> Tensor:
    tile = lift(value)
    tensor = allocate(tile.extents, tile.unit, tile.dtype, name)
    indexing.store(tensor, tile)
    return tensor


def _bind(declaration: Declaration, given: Mapping[str, Any], bindings: dict[str, Any]) -> dict[str, Any]:
    """The callee's parameters. Its dims, dtype variables and ints go into `bindings`."""
    variables = {
        each.name: _argument(each, given[each.name], declaration.name, bindings) for each in declaration.parameters
    }
    bindings |= {each.name: variables[each.name] for each in declaration.parameters if each.type in (int, Const(int))}
    for kind in (types.Tensor, types.Tile):  # a tile may be shorter, so it binds only what is left
        _solve(
            [(each.type, variables[each.name]) for each in declaration.parameters if isinstance(each.type, kind)],
            bindings,
        )
    for each in (each for each in declaration.parameters if isinstance(each.type, types.Foreign)):
        each.type.bind(variables[each.name], bindings, f"the argument `{each.name}` of `{declaration.name}`")
    if unbound := [name for name in (*declaration.dims, *declaration.dtype_vars) if name not in bindings]:
        message = f"no argument of `{declaration.name}` tells what `{unbound[0]}` is"
        raise error("tile.unbound", message, f"fix it outside the kernel, with `specialize({unbound[0]}=...)`")
    for each in declaration.parameters:
        subject = f"the argument `{each.name}` of `{declaration.name}`"
        if isinstance(each.type, types.Shaped):
            variables[each.name] = fitted(variables[each.name], each.type, bindings, subject)
        elif isinstance(each.type, types.Foreign):
            variables[each.name] = each.type.fitted(variables[each.name], bindings, subject)
        variables[each.name] = annotated(variables[each.name], each.extras, "variable", _inlined(each))
    return variables


def _argument(declared: Declared, value: Any, callee: str, bindings: dict[str, Any]) -> Any:
    written, subject = declared.type, f"the argument `{declared.name}` of `{callee}`"
    if isinstance(written, types.Foreign):
        return value
    if isinstance(written, Const) and isinstance(value, RunTime):
        raise not_constant(value, subject)
    if not isinstance(written, types.Shaped):
        return as_scalar(value, getattr(written, "type", written), subject)
    is_tensor = isinstance(written, types.Tensor)
    if not isinstance(value, Shaped) and (is_tensor or not isinstance(value, int | float)):
        raise _wrong_type(subject, written, value)
    shaped: Any = value if is_tensor else lift(value)
    if shaped.ndim != len(written.shape):
        raise _wrong_type(subject, written, value)
    if isinstance(written.dtype, DTypeVar) and written.dtype.name not in bindings:
        dtype = typed(shaped).dtype if isinstance(shaped, Tile) else shaped.dtype
        if not written.dtype.accepts(dtype):
            raise _wrong_type(subject, written, value, f"`{written.dtype}` is one of {written.dtype.choices}")
        bindings[written.dtype.name] = dtype
    return _copy(shaped, declared.name) if is_tensor and isinstance(shaped, Tile) else shaped


def _wrong_type(subject: str, written: Any, value: Any, hint: str = "change the value, or the annotation") -> Exception:
    wanted = getattr(written, "__name__", written)
    return error("tile.type-mismatch", f"{subject} is declared as `{wanted}`, but is {describe(value)}", hint)


def as_scalar(value: Any, wanted: type, subject: str) -> Any:
    """A weak `int`, `float` or `bool`; nothing is ever truncated."""
    dtype = SCALAR_DTYPES[wanted]
    value = value.item() if isinstance(value, np.generic) else value
    tile = lift(value) if isinstance(value, Shaped | int | float) else None
    if (
        tile is None
        or tile.ndim
        or (tile.dtype.is_float and wanted is not float)
        or (wanted is bool and tile.dtype is not dtype)
    ):
        raise _wrong_type(subject, wanted, value)
    return value if isinstance(value, Size) and wanted is int else weakened(convert(tile, dtype))


def _solve(pairs: list[tuple[types.Shaped, Shaped]], bindings: dict[str, Any]) -> None:
    names = {name for written, _ in pairs for size in written.shape for name in symbolic.names(size)}
    parameters = tuple(Parameter("", i64, written.shape) for written, _ in pairs)
    for found in Signature("", tuple(sorted(names - bindings.keys())), parameters).solutions():
        extent = pairs[found.parameter][1].extents[found.axis]
        if isinstance(pairs[found.parameter][0], types.Tile):
            for written, value in pairs:
                for size, other in zip(written.shape, value.extents, strict=True):
                    if size == pairs[found.parameter][0].shape[found.axis]:
                        extent = compute("maximum", extent, other)
        rest = compute("sub", extent, bound_size(found.offset, bindings))
        bindings[found.dim] = weak_int(
            extent_of(weak_int(compute("floordiv", rest, bound_size(found.scale, bindings))))
        )


def element_type(written: types.Shaped, bindings: Mapping[str, Any]) -> DType:
    return dtype_of(frontend.scopes.resolved(written.dtype, bindings))


def fitted(value: Any, written: types.Shaped, bindings: Mapping[str, Any], subject: str) -> Any:
    """A tile or tensor that is checked against an annotation, and typed with a tensor annotation's own sizes."""
    dtype = element_type(written, bindings)
    if isinstance(value, np.generic | np.ndarray):
        value = lift(value)
    if isinstance(value, int | float) or (isinstance(value, Tile) and value.weak):
        value = typed(storable(value, dtype), dtype)
    if not isinstance(value, Shaped) or value.ndim != len(written.shape):
        raise _wrong_type(subject, written, value)
    if value.dtype is not dtype:
        raise _wrong_type(subject, replace(written, dtype=dtype), value, f"convert it with `.astype(tl.{dtype})`")
    sizes = [
        bound_size(size, bindings) if isinstance(size, symbolic.Expr) else index_of(size, "a size")
        for size in written.shape
    ]
    problem = f"{subject} is declared as `{written}`, but is {describe(value)}"
    if isinstance(written, types.Tile):
        for extent, bound in zip(value.extents, sizes, strict=True):
            fits, hint = holds("le", extent, bound), "a tile may be shorter than its bounds, but not longer"
            if fits is False:
                raise mismatch(problem, hint)
            message = f"{problem}: its length {{0}} is over {{1}}"
            current().check(fits, extent, bound, code="run.shape-mismatch", message=message, hint=hint)
        tile = lift(value)
        return Tile(tile.operand, tuple(a or b for a, b in zip(tile.unit, written_units(written), strict=True)))
    shaped = conform(value, tuple(sizes), problem, "change the value, or the annotation")
    if isinstance(shaped, Tensor):
        return Tensor(shaped.operand, written_units(written), shaped.roots, shaped.steps)
    return Tile(shaped.operand, written_units(written))


def check_annotation(value: Any, written: types.Shaped, bindings: Mapping[str, Any]) -> None:
    fitted(value, written, bindings, "this variable")


def pair_results(value: Any, declaration: Declaration) -> list[tuple[Any, Declared]]:
    """What a kernel returned, item by item, with each one's annotation."""
    if declaration.returns is None:
        return []
    items = list(value) if isinstance(value, tuple | list) else [] if value is None else [value]
    if len(items) != len(declaration.results) or isinstance(value, tuple | list) != (declaration.returns == "tuple"):
        wanted = ", ".join(str(getattr(each.type, "__name__", each.type)) for each in declaration.results) or "None"
        message = f"`{declaration.name}` is declared to return `{wanted}`, but returns {describe(value)}"
        raise error("tile.bad-return", message, "return that on every path, or change the annotation")
    return list(zip(items, declaration.results, strict=True))


def _as_result(value: Any, declared: Declared, bindings: Mapping[str, Any], parameters: set[str]) -> Any:
    if not isinstance(declared.type, types.Shaped):
        return as_scalar(value, declared.type, f"the {declared.name}")
    checked = fitted(value, declared.type, bindings, f"the {declared.name}")
    is_own = isinstance(checked, Tensor) and not checked.roots & parameters
    result = checked if is_own or isinstance(declared.type, types.Tile) else _copy(checked, "result")
    return annotated(result, declared.extras, "variable", _inlined(declared))


def _inlined(declared: Declared) -> htp.Location:
    return replace(declared.where, caller=current().builder.where)
