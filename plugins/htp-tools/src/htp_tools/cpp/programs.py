"""Makes a program of a graph's file, by forming each of its tensors again with the graph dialect."""

from __future__ import annotations

import keyword
import re
from functools import partial
from typing import Any

import htp
import htp_graph as graph
import htp_tile as tl
from htp.diagnostics import choices_hint
from htp_tile import frontend, symbolic
from htp_tile.frontend.operators import evaluating
from htp_tile.frontend.values import weak_int
from htp_tile.signature import Parameter, Signature
from htp_tools.cpp import files
from htp_tools.cpp.files import REMAKE, Earlier, GraphFile, Node, Segment
from htp_tools.cpp.operators import OPERATORS


def load(path: str, name: str | None = None) -> htp.Program:
    """The graph that the C++ header wrote to this file."""
    written = files.read(path)
    own = _identifier(written.name, set(), "model")
    if name not in (None, own, written.name):
        raise htp.Error("cli.no-program", f"{path} has no program `{name}`", hint=choices_hint(name, [own], "programs"))
    inputs = [each for each in written.nodes if each.op == "input"]
    dims = _dims_of(inputs)
    kept = {name for each in inputs if _identifier(name := each.arguments[0], dims, "x") == name}
    annotations: dict[str, Any] = {}
    for each in inputs:
        given = each.arguments[0]
        others = (kept - {given}) | dims | annotations.keys()
        annotations[_identifier(given, others, "x")] = tl.Tensor[(each.dtype, *each.shape)]  # type: ignore[misc]
    program: htp.Program = graph.traced(own, annotations, partial(_formed, written, dims))
    return program


def _dims_of(inputs: list[Node]) -> set[str]:
    places = {dim: each.where for each in inputs for length in each.shape for dim in sorted(symbolic.names(length))}
    parameters = tuple(Parameter(f"x{at}", each.dtype, each.shape) for at, each in enumerate(inputs))
    solved = {each.dim for each in Signature("", tuple(places), parameters).solutions()}
    for dim in sorted(places.keys() - solved):
        message = f"no input's shape tells what the dim `{dim}` is"
        hint = f"give some input an axis of length `{dim}`, or of a multiple of it plus a number"
        raise htp.Error("cpp.unknown-dim", message, where=places[dim], hint=hint)
    return set(places)


def _identifier(text: str, taken: set[str], otherwise: str) -> str:
    """C++ allows any text as a name, and a program only identifiers."""
    name = re.sub(r"\W", "_", text, flags=re.ASCII)
    name = name if name[:1].isalpha() else otherwise + name
    while name in taken or keyword.iskeyword(name):
        name += "_"
    return name


def _formed(written: GraphFile, dims: set[str], *parameters: Any) -> Any:
    builder, inputs = frontend.current().builder, iter(parameters)
    outermost, values = builder.where, list[frontend.Tile]()
    opened: tuple[Segment, ...] = ()
    for node in written.nodes:
        builder.where = node.where
        opened = _moved(opened, node.segments)
        with evaluating("cpp.bad-graph", REMAKE):
            made = frontend.as_tile(next(inputs) if node.op == "input" else _applied(node, values, dims))
        values.append(_as_declared(made, node))
    _moved(opened, ())
    builder.where = outermost
    outputs = tuple(values[number] for number in written.outputs)
    return outputs if len(outputs) > 1 else outputs[0]


def _moved(opened: tuple[Segment, ...], wanted: tuple[Segment, ...]) -> tuple[Segment, ...]:
    while opened != wanted[: len(opened)]:
        graph.end_segment()
        opened = opened[:-1]
    for each in wanted[len(opened) :]:
        graph.begin_segment(each.name, each.device)
    return wanted


def _applied(node: Node, values: list[frontend.Tile], dims: set[str]) -> Any:
    def given(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(given, value))
        if isinstance(value, symbolic.Expr):
            return weak_int(_bound(value, dims))
        return values[value.number] if isinstance(value, Earlier) else value

    function = graph.constant if node.op == "constant" else OPERATORS.get(node.op)
    if function is None:
        raise frontend.error("cpp.bad-graph", f"this HTP has no operator `{node.op}`", REMAKE)
    return function(*given(node.arguments), **{key: given(each) for key, each in node.options.items()})


def _bound(length: symbolic.Index, dims: set[str]) -> symbolic.Index:
    for name in sorted(symbolic.names(length) - dims):
        message = f"no input has the dim `{name}`, so a run can't tell its value"
        raise frontend.error("cpp.unknown-dim", message, choices_hint(name, dims, "dims"))
    return symbolic.substitute(length, frontend.current().sizes)


def _as_declared(made: frontend.Tile, node: Node) -> frontend.Tile:
    """The header typed it too, and has told its user so. There, every axis whose length is the number 1 broadcasts."""
    lengths = zip(made.extents, node.shape, strict=False)
    differs = any(isinstance(have, int) and isinstance(said, int) and have != said for have, said in lengths)
    if made.dtype is not node.dtype or made.ndim != len(node.shape) or differs:
        message = f"the file says that `{node.op}` gives {node.dtype} {node.shape}, but it gives {made!r}"
        raise frontend.error("cpp.bad-graph", message, REMAKE)
    return frontend.Tile(made.operand, tuple(each == 1 for each in node.shape))
