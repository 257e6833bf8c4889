"""`graph.export`: a graph as a module of TOSA, linalg and tensor operations."""

from __future__ import annotations

import os
from pathlib import Path

import htp
from htp_graph import programs
from htp_graph.exporting.statements import Exporter
from htp_graph.exporting.text import TensorText, element, quoted, tensor_type, tile_type, typed, types
from htp_graph.passes.simplifying import SimplifyGraph
from htp_mlir import toolchain
from htp_mlir.printing.text import Ssa
from htp_tile import symbolic
from htp_tile.hosting.files import write_whole
from htp_tile.normal.types import TensorType
from htp_tile.normal.unit import TileUnit
from htp_tile.normal.values import Value


def export(f: programs.function, path: str | os.PathLike[str] | None = None, *, tosa: bool = True) -> str:
    """The text of an MLIR module with one function, which computes `f`. Its constants are `ml_program` globals.

    With `path` it is written there too, as bytecode if the suffix is `.mlirbc`. Without `tosa`, `linalg` does its part.
    """
    if not isinstance(f, programs.function) or not isinstance(path, str | os.PathLike | None):
        hint = 'write `graph.export(f, "model.mlir")`, where `f` is a `@graph.function`'
        raise htp.Error("graph.bad-usage", "`graph.export` takes a graph, and perhaps a path", hint=hint)
    context = htp.Context(htp.Target("none"), htp.registry(), htp.Config())
    unit = f.capture(context)
    assert isinstance(unit, TileUnit)
    SimplifyGraph().apply(unit, context)
    text = toolchain.run_pipeline(_module(unit, tosa), "cse", locations=False, aliases=True)
    if path is not None:
        try:
            write_whole(path, toolchain.to_bytecode(text) if Path(path).suffix == ".mlirbc" else text.encode())
        except (OSError, ValueError) as cause:
            message = f"cannot write {path}: {getattr(cause, 'strerror', cause)}"
            raise htp.Error("export.cannot-write", message, hint="name a file in a folder that exists") from None
    return text


def _module(unit: TileUnit, tosa: bool) -> str:
    exporter, signature = Exporter(unit.functions, tosa), unit.signature
    text, dims = exporter.text, len(signature.dims)
    for name in (each.name for each in signature.parameters if each.written):
        message = f"`{signature.name}` writes to `{name}`, but MLIR's tensors never change"
        raise htp.Error("export.unsupported", message, where=signature.where, hint="return a new tensor")
    parameters, arguments = unit.entry.parameters[dims:], []
    for each in parameters:
        if isinstance(each.type, TensorType):
            arguments.append(text.fresh(tensor_type(each.shape, element(each.dtype, signed=True))))
            signless = text.convert("tensor.bitcast", arguments[-1], tensor_type(each.shape, element(each.dtype)))
            exporter.held[each] = text.cast(signless, tile_type(each.shape, element(each.dtype)))
        else:
            arguments.append(text.values.setdefault(each.name, text.fresh(element(each.dtype))))
    _find_dims(text, unit, arguments)
    exporter.block(unit.entry.body)
    results = []
    for value, declared in zip(unit.entry.results, signature.results, strict=True):
        assert isinstance(value, Value)
        made = exporter.read(value)
        if not declared.scalar:
            made = text.cast(made, tensor_type(value.shape, element(value.dtype)))
            made = text.convert("tensor.bitcast", made, tensor_type(value.shape, element(value.dtype, signed=True)))
        results.append(made)
    text.line(f"return {typed(results)}")
    head = (
        f"func.func @{quoted(signature.name)}({', '.join(f'{x}: {x.type}' for x in arguments)}) -> ({types(results)})"
    )
    return "\n".join([*(definition for _, definition in exporter.globals.values()), f"{head} {{", text.body() + "}"])


def _find_dims(text: TensorText, unit: TileUnit, arguments: list[Ssa]) -> None:
    """From the arguments' lengths, as a call finds them. The other lengths are checked."""
    signature, values = unit.signature, unit.entry.parameters
    written = [*signature.dims, *(each.name for each in signature.parameters)]
    dims = dict(zip(signature.dims, values, strict=False))
    renamed = {name: symbolic.symbol(each.name) for name, each in zip(written, values, strict=True)}
    renamed |= {name: symbolic.symbol(each.name) for name, each in dims.items()}

    def length(number: int, axis: int) -> Ssa:
        found = text.emit(f"tensor.dim {arguments[number]}, {text.position(axis)} : {arguments[number].type}", "index")
        return text.convert("arith.index_cast", found, "i64")

    known = set()
    for each in signature.solutions():
        found = length(each.parameter, each.axis)
        if (each.scale, each.offset) == (1, 0):
            known.add((each.parameter, each.axis))
        else:
            scale, offset = (symbolic.substitute(x, renamed) for x in (each.scale, each.offset))
            found = text.op("arith.subi", found, text.index(offset))
            found = text.op("arith.floordivsi", found, text.index(symbolic.maximum(scale, 1)))
        text.values[dims[each.dim].name] = found
    for number, (declared, value) in enumerate(zip(signature.parameters, values[len(dims) :], strict=True)):
        for axis, n in enumerate(value.shape):
            if not isinstance(n, int) and (number, axis) not in known:
                message = f"axis {axis} of `{declared.name}` must have the length {(declared.shape or ())[axis]}"
                text.assert_(text.compare("eq", length(number, axis), text.index(n)), message)
