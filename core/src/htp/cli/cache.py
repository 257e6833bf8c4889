"""`htp cache`."""

import json

import click

from htp.cache import Cache
from htp.config import Config
from htp.diagnostics import Error


@click.group("cache", invoke_without_command=True)
@click.pass_context
def command(context: click.Context) -> None:
    """Show or clear the compile cache."""
    if not context.invoked_subcommand:
        context.invoke(show)


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def show(as_json: bool) -> None:
    """Show where the cache is, and how full."""
    cache = Cache(Config.find())
    size, packages = _usage(cache)
    if as_json:
        click.echo(json.dumps({"path": str(cache.root), "packages": packages, "size": size, "limit": cache.limit}))
    else:
        click.echo(f"folder    {cache.root}\npackages  {packages}\nsize      {_bytes(size)} of {_bytes(cache.limit)}")


@command.command()
def clear() -> None:
    """Remove everything that HTP put in the cache."""
    cache = Cache(Config.find())
    size, packages = _usage(cache)
    doomed = [entry.path for entry in cache.entries("packages")]
    cache.clear()
    if doomed and all(path.exists() for path in doomed):
        raise Error("cache.unwritable", f"cannot remove anything from {cache.root}", hint="check its permissions")
    click.echo(f"removed {packages} package{'s' * (packages != 1)} ({_bytes(size)}) from {cache.root}")


def _usage(cache: Cache) -> tuple[int, int]:
    entries = cache.entries()
    return sum(entry.size for entry in entries), sum(entry.path.parent.name == "packages" for entry in entries)


def _bytes(size: int) -> str:
    units = (("GB", 10**9), ("MB", 10**6), ("kB", 10**3))
    return next((f"{size / scale:.1f} {unit}" for unit, scale in units if size >= scale), f"{size} B")
