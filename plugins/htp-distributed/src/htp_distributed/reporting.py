"""The bytes that each collective of a package sends, at given sizes, on a mesh of any size: `htp traffic`."""

from __future__ import annotations

import json
import math
from collections import Counter, defaultdict
from dataclasses import asdict, dataclass
from typing import Any

import click
import numpy as np

import htp
from htp.cli.programs import parse_assignments, set_option
from htp.diagnostics import choices_hint
from htp_distributed.memory import wire_dtype
from htp_distributed.rehearsing import rehearse
from htp_distributed.routes import Box, Route
from htp_layout.distribution.program import MeshProgram
from htp_tile.normal.statements import Op
from htp_tile.normal.values import type_of
from htp_tile.running.inputs import open_spec
from htp_tile.scalars import as_scalar
from htp_tile.signature import Signature


@dataclass(frozen=True)
class Collective:
    """In one call it runs `times` in each team, and sends `bytes` between all the mesh's ranks together."""

    name: str
    over: tuple[str, ...]
    dtype: str
    where: str
    times: int
    bytes: int


def traffic(program: htp.Program | htp.Package, /, **sizes: Any) -> list[Collective]:
    """What one call sends, at these dims and scalar arguments. It needs no ranks, and runs none of the work."""
    package = program if isinstance(program, htp.Package) else htp.compile(program)
    if "mesh" not in package.manifest["entrypoints"][0]:
        hint = "name a program whose tensors have a `lay.Dist`, for a target that runs a rank's kernels one by one"
        raise htp.Error("dist.bad-usage", f"`{package.name}` has no ranks that send", hint=hint)
    opened = MeshProgram(package)
    mesh, turns = opened.mesh, Counter[Any]()
    meetings: dict[Op, dict[Any, dict[int, Any]]] = defaultdict(lambda: defaultdict(dict))

    def record(op: Op, point: tuple[int, ...], *geometry: Any) -> None:
        rank, over = dict(zip(mesh.names, point, strict=True)), op.attrs["over"]
        turns[op, point] += 1
        team = tuple(at for axis, at in rank.items() if axis not in over)
        meetings[op][turns[op, point], team][mesh.position(over, rank)] = geometry

    rehearse(opened, _values(opened.signature, sizes), record)
    return [
        Collective(
            op.name.removeprefix("mesh."),
            op.attrs["over"],
            type_of(op.args[0]).dtype.name,
            f"{op.where.file}:{op.where.line}" if op.where else "",
            max((turn for turn, _ in meetings[op]), default=0),
            sum(_sent(op, [each[at] for at in sorted(each)]) for each in meetings[op].values()),
        )
        for op in opened.collectives
    ]


def _sent(op: Op, members: list[Any]) -> int:
    dtype = type_of(op.args[0]).dtype.dtype
    if op.name == "mesh.shift":
        return dtype.itemsize * sum(math.prod(shape) for shape, _, by in members if by % len(members))
    if op.name == "mesh.merge":
        dtype, combine = np.dtype(f"u{dtype.itemsize}"), "max"
        blocks = wishes = [Box.whole(shape) for (shape,) in members]
    else:
        combine = op.attrs.get("combine", "")
        blocks, wishes = [Box(at, shape) for shape, at, *_ in members], [Box(*each[2:]) for each in members]
    return Route(blocks, wishes, combine).sent() * wire_dtype(dtype, combine).itemsize


def _values(signature: Signature, given: dict[str, Any]) -> dict[str, Any]:
    scalars = {each.name: each for each in signature.parameters if not each.is_tensor}
    kinds = dict.fromkeys(signature.dims, int) | {name: each.scalar_type for name, each in scalars.items()}
    if unknown := given.keys() - kinds.keys():
        message = f"`{signature.name}` has no dim or scalar `{min(unknown)}`"
        raise htp.Error("dist.bad-usage", message, hint=choices_hint(min(unknown), kinds, "names"))
    defaults = {name: each.default for name, each in scalars.items() if each.default is not None}
    given = {name: 0.0 for name, kind in kinds.items() if kind is float} | defaults | given
    if missing := [name for name in kinds if name not in given]:
        hint = f"give {', '.join(f'{name}=...' for name in missing)}"
        raise htp.Error("dist.bad-usage", f"the traffic of `{signature.name}` needs every size", hint=hint)
    values = {name: as_scalar(given[name], kind, f"`{name}`", signature.where) for name, kind in kinds.items()}
    if negative := [name for name in signature.dims if values[name] < 0]:
        raise htp.Error("dist.bad-usage", f"the dim `{negative[0]}` is negative", hint="give a size of 0 or more")
    return values


def _number(name: str, text: str) -> Any:
    try:
        return json.loads(text.lower())
    except ValueError:
        raise htp.Error("cli.bad-setting", f"`{name}` can't be {text!r}", hint="give a number") from None


@click.command("traffic")
@click.argument("spec", metavar="PACKAGE|FILE:NAME")
@click.option("--shape", multiple=True, metavar="M=64,N=64", help="The dims, and any int parameters.")
@set_option
@click.option("--json", "as_json", is_flag=True, help="Print the report, or the error, as JSON.")
def command(spec: str, shape: tuple[str, ...], settings: tuple[str, ...], as_json: bool) -> None:
    """Count the bytes that each collective sends in one call, over all the ranks."""
    try:
        sizes = {name: _number(name, text) for name, text in parse_assignments(shape, "--shape").items()}
        rows = traffic(open_spec(spec, settings), **sizes)
    except htp.Error as error:
        if as_json:
            click.echo(json.dumps({"error": error.to_json()}, indent=2))
        raise
    total = sum(each.bytes for each in rows)
    if as_json:
        click.echo(json.dumps({"collectives": list(map(asdict, rows)), "bytes": total}, indent=2))
        return
    for each in rows:
        what = f"{each.times} x {each.name} of {each.dtype} over {', '.join(each.over)}"
        click.echo(f"{each.bytes:>17,} bytes  {what}  {each.where}")
    click.echo(f"{total:>17,} bytes  in all")
