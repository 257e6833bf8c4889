"""The top-level command. Each verb is a `command` extension, imported only when it is used."""

import io
import json
import sys
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import click

from htp.diagnostics import Error, choices_hint
from htp.plugins import registry
from htp.version import __version__


class _Verbs(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [extension.name for extension in registry().extensions("command")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if registry().offers("command", cmd_name):
            return registry().instance("command", cmd_name, click.Command)
        if ctx.resilient_parsing or cmd_name.startswith("-"):
            return None
        hint = choices_hint(cmd_name, self.list_commands(ctx), "commands") + "; any other needs its plugin installed"
        raise Error("cli.unknown-command", f"unknown command `{cmd_name}`", hint=hint, notes=registry().notes())

    def invoke(self, ctx: click.Context) -> Any:
        """Wrong usage never reaches the command that would print it as JSON."""
        wants_json = "--json" in takewhile("--".__ne__, ctx.args)
        try:
            return super().invoke(ctx)
        except click.UsageError as cause:
            if wants_json:
                error = Error("cli.usage", cause.format_message(), hint=f"see `{(cause.ctx or ctx).command_path} -h`")
                click.echo(json.dumps({"error": error.to_json()}, indent=2))
            raise

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(extension.name, extension.summary) for extension in registry().extensions("command")])


@click.group(cls=_Verbs, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="htp %(version)s")
def _htp() -> None:
    """Heterogeneous Tile Programming: compile tile programs into packages, and run them."""


def main(args: Sequence[str] | None = None) -> None:
    """Run a command line and exit: with 1 for a refusal, and with 2 for wrong usage."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's name or path may not fit the terminal's encoding
    try:
        _htp.main(args, prog_name="htp")
    except Error as error:
        click.echo(str(error), err=True)
        sys.exit(1)
    except OSError as cause:
        click.echo(str(Error("cli.system", str(cause))), err=True)
        sys.exit(1)
