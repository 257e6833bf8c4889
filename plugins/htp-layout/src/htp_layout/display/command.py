"""`htp layout`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click

import htp
import htp_layout
from htp_layout.algebra.layout import Layout
from htp_layout.display.grid import grid_of
from htp_layout.display.svg import as_svg
from htp_layout.display.terminal import as_text
from htp_layout.expressions import evaluate
from htp_layout.notations.cute import from_cute, looks_like_cute
from htp_tile.hosting.files import write_whole


@click.group("layout")
def command() -> None:
    """Draw layouts."""


@command.command()
@click.argument("expression", metavar="EXPR")
@click.option("--shape", metavar="M,N", help="The tensor's sizes, if EXPR is a facet.")
@click.option("--dtype", help="Show banks and conflicts for this element type, or this width in bits.")
@click.option("--vector", type=click.IntRange(1), help="Elements that a lane reads at once. Needs --dtype.")
@click.option("--threads", metavar="EXPR", help="The layout of the lanes that read. Needs --dtype.")
@click.option("--limit", type=click.IntRange(1, 512), default=64, show_default=True, help="Most rows and columns.")
@click.option("--svg", type=click.Path(dir_okay=False, path_type=Path), help="Also write the picture to this file.")
def show(
    expression: str,
    shape: str | None,
    dtype: str | None,
    vector: int | None,
    threads: str | None,
    limit: int,
    svg: Path | None,
) -> None:
    """Draw EXPR: CuTe text such as '(8,8):(8,1)', or an expression such as 'divide(Layout(16), Layout(4))'."""
    if dtype is None and (vector or threads):
        raise click.UsageError("--vector and --threads describe reads from banks, and need --dtype")
    layout = _layout(expression, shape)
    element = int(dtype) if dtype and dtype.isdecimal() else dtype
    grid = grid_of(layout, limit, element, vector or 1, _layout(threads, None) if threads else None)
    if svg:
        try:
            write_whole(svg, as_svg(grid))
        except OSError as error:
            message = f"cannot write {svg}: {error.strerror}"
            raise htp.Error("layout.unwritable", message, hint="choose a file in a folder you can write") from None
    terminal = sys.stdout.isatty()
    colour = terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    click.echo(as_text(grid, colour=colour, line_width=shutil.get_terminal_size().columns if terminal else None))


def _layout(text: str, shape: str | None) -> Layout:
    value = from_cute(text) if looks_like_cute(text) else evaluate(text, _PublicNames())
    if isinstance(value, Layout):
        if shape is not None:
            raise click.UsageError(f"--shape is for facets, and `{value}` has a shape of its own")
        return value
    if isinstance(value, type) or not callable(getattr(value, "layout", None)):
        message = f"`{text}` is {value!r}, which is neither a layout nor a facet that has one"
        raise htp.Error("layout.bad-expression", message, hint="write `(8,8):(8,1)` or `Layout((8, 8), (8, 1))`")
    if shape is None:
        message = f"`{value!r}` is a facet, whose layout depends on the tensor's sizes"
        raise htp.Error("layout.bad-expression", message, hint="give them, as in `--shape 8,8`")
    sizes = evaluate(shape, {})
    return value.layout(sizes if isinstance(sizes, tuple | list) else (sizes,))


class _PublicNames(Mapping[str, Any]):
    """`lay`'s names, each imported only when an expression uses it."""

    def __getitem__(self, name: str) -> Any:
        if name not in htp_layout.__all__:
            raise KeyError(name)
        return getattr(htp_layout, name)

    def __iter__(self) -> Iterator[str]:
        return iter(htp_layout.__all__)

    def __len__(self) -> int:
        return len(htp_layout.__all__)
