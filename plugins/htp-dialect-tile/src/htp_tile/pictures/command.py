"""`htp graph`."""

from __future__ import annotations

from pathlib import Path

import click

import htp
from htp.cli.programs import set_option
from htp.diagnostics import choices_hint
from htp_tile.hosting.files import write_whole
from htp_tile.pictures import Picture
from htp_tile.pictures.dot import as_dot
from htp_tile.pictures.svg import as_svg
from htp_tile.running.inputs import open_spec

_FORMATS = {"svg": as_svg, "dot": as_dot}


@click.command("graph")
@click.argument("spec", metavar="FILE:NAME|PACKAGE")
@click.option("--target", metavar="TARGET", default="numpy", help="What to compile a program for. [default: numpy]")
@set_option
@click.option("--view", metavar="NAME", help="What to draw, if there is a choice. `htp plugins list` shows the views.")
@click.option("--format", "form", type=click.Choice(list(_FORMATS)), help="By default the file's suffix, or dot.")
@click.option("-o", "--out", metavar="FILE", help="Where to write it. By default it is printed.")
def command(
    spec: str, target: str, settings: tuple[str, ...], view: str | None, form: str | None, out: str | None
) -> None:
    """Draw the structure of a program or a package, such as its tasks, as SVG or DOT."""
    suffix = Path(out).suffix.lower().lstrip(".") if out else "dot"
    form = form or {"gv": "dot"}.get(suffix, suffix)
    if form not in _FORMATS:
        raise htp.Error(
            "graph.bad-output", f"can't tell a format from {out}", hint="end it in .svg or .dot, or give --format"
        )
    found = open_spec(spec, settings)
    package = found if isinstance(found, htp.Package) else htp.compile(found, target)
    text = _FORMATS[form](_picture(package, view))
    if out is None:
        click.echo(text, nl=False)
        return
    try:
        write_whole(out, text)
    except OSError as cause:
        hint = "choose a file in a folder that you can write"
        raise htp.Error("graph.bad-output", f"cannot write {out}: {cause.strerror}", hint=hint) from None


def _picture(package: htp.Package, view: str | None) -> Picture:
    """The first view, by name, that has something to show."""
    registry = htp.registry()
    known = sorted(each.name for each in registry.extensions("view"))
    if view is not None and view not in known:
        raise htp.Error("graph.no-view", f"there is no view `{view}`", hint=choices_hint(view, known, "views"))
    for name in [view] if view else known:
        if isinstance(picture := registry.load("view", name)(package), Picture) and picture.nodes:
            return picture
    message = f"`{package.name}` has nothing to draw" + (f" as `{view}`" if view else "")
    raise htp.Error("graph.no-view", message, hint="a kernel is one task; draw a workload or a pipeline")
