"""`graph.grad`: the program that gives another's gradients."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Annotated, Any

import htp
from htp.diagnostics import choices_hint
from htp_graph import pairs, programs
from htp_graph.autodiff.backward import Backward
from htp_graph.autodiff.rules import zeros_like
from htp_graph.passes.sharding import names_a_mesh
from htp_tile import frontend
from htp_tile.annotations import Tensor
from htp_tile.declaration import Declared
from htp_tile.frontend.tidying import filled
from htp_tile.language.primitives import mark_primitive
from htp_tile.normal.statements import Block, Op


@mark_primitive
def grad(f: programs.function, wrt: str | Sequence[str] | None = None) -> programs.function:
    """A program that takes `f`'s arguments, and gives the gradients of its scalar result as a tuple.

    `wrt` names the parameters; by default they are all its tensors of floats.
    """
    return _differentiated(f, wrt, False)


@mark_primitive
def value_and_grad(f: programs.function, wrt: str | Sequence[str] | None = None) -> programs.function:
    """As `grad`, with `f`'s result before the gradients."""
    return _differentiated(f, wrt, True)


def chosen(f: Any, wrt: str | Sequence[str] | None) -> list[str]:
    if not isinstance(f, programs.function):
        raise htp.Error("graph.bad-usage", f"{f!r} is not a graph", hint="decorate the function with `@graph.function`")
    tensors = {x.name: x.type.dtype for x in f.declaration.parameters if isinstance(x.type, Tensor)}
    floats = [name for name, dtype in tensors.items() if getattr(dtype, "is_float", True)]
    names: list[Any] = floats if wrt is None else list(wrt) if isinstance(wrt, tuple | list | set) else [wrt]
    for name in (each for each in names or [""] if each not in floats):
        message = f"`{f.name}` has no tensor of floats" + f" named `{name}`" * bool(names)
        raise htp.Error(
            "graph.bad-usage", message, where=f.declaration.where, hint=choices_hint(str(name), floats, "tensors")
        )
    return names


def _differentiated(f: programs.function, wrt: Any, with_value: bool) -> programs.function:
    names = chosen(f, wrt)
    return like(f, f"{f.name}{'_value_and' * with_value}_grad", lambda given: _gradients(f, given, names, with_value))


def like(f: programs.function, name: str, body: Any) -> programs.function:
    """A program with `f`'s parameters, whose `body` takes a dict of their values."""
    parameters = inspect.signature(f.function, follow_wrapped=False).parameters
    written = {each.name: _annotation(each) for each in f.declaration.parameters}

    def run(*values: Any) -> Any:
        return body({key: x for key, x in zip(written, values, strict=True) if key not in f.values})

    made = programs.traced(
        name, written, run, keyword_only=[k for k, x in parameters.items() if x.kind is x.KEYWORD_ONLY]
    )
    made.function.__defaults__, made.function.__kwdefaults__ = f.function.__defaults__, f.function.__kwdefaults__
    made.attachment = f.attachment
    return made.specialize(**f.values) if f.values else made


def _annotation(parameter: Declared) -> Any:
    """Its type, and how it is spread over a mesh."""
    facets = [each for each in parameter.extras if type(each).__module__.startswith("htp_layout.distribution.")]
    return Annotated[parameter.type, *facets] if facets else parameter.type


def _gradients(f: programs.function, given: dict[str, Any], names: list[str], with_value: bool) -> tuple[Any, ...]:
    tracer = frontend.current()
    builder, where = tracer.builder, tracer.builder.where
    written = {each.name: each.type for each in f.declaration.parameters}
    for name in names:  # a name of its own, since the same tensor may be passed twice
        x = pairs.packed(given[name])
        given[name] = frontend.result("reshape", x.operand, x.extents, unit=x.unit)
    with builder.block() as statements:
        arguments = {name: pairs.unpacked(x, written[name]) if name in names else x for name, x in given.items()}
        made = tracer.call(f.attached(programs.function.attachment), [], arguments)
    result = made[0] if isinstance(made, tuple) and len(made) == 1 else made
    if not isinstance(result, frontend.Tile) or result.ndim or not result.dtype.is_float:
        builder.where = f.declaration.where
        message = f"a gradient is of one float, but `{f.name}` gives {frontend.describe(result)}"
        raise frontend.error("graph.not-scalar", message, "reduce it, with `tl.sum` or `tl.mean`")
    backward = Backward(given[name].operand for name in names)
    block = backward.forward(filled(statements))
    gradients: Any = {result.operand: builder.full(1.0, result.dtype)}
    backward.run(block, gradients)
    builder.where = where
    found, spread, is_on_a_mesh = [], _as_declared(block), names_a_mesh(filled(builder.statements))
    for name, x in zip(names, map(given.__getitem__, names), strict=True):
        gradient = gradients.get(x.operand) or zeros_like(builder, x.operand)
        if is_on_a_mesh:
            gradient = builder.op("graph.spread_like", gradient, spread.get(x.operand, x.operand))
        found.append(pairs.unpacked(frontend.Tile(gradient, x.unit), written[name]))
    return (result, *found) if with_value else tuple(found)


def _as_declared(block: Block) -> dict[Any, Any]:
    """Each argument as the graph's own parameter has it, which may be sharded otherwise than the caller's value."""
    ops = [each for each in block if isinstance(each, Op)]
    stored = {op.args[0]: op.args[1] for op in ops if op.name == "op.store"}
    return {stored[op.args[0]]: op.result for op in reversed(ops) if op.name == "op.load" and op.args[0] in stored}
