"""`htp run`."""

from __future__ import annotations

import difflib
import json
import math
import os
import re
import statistics
import sys
from collections.abc import Sequence
from contextlib import nullcontext, redirect_stdout
from typing import Any, NoReturn

import click

import htp
from htp.cli.programs import set_option
from htp.diagnostics import choices_hint
from htp.manifest import FIRST_SNAPSHOT
from htp_tile.calling import signature_of
from htp_tile.calling.arrays import Array
from htp_tile.calling.tracing import machine_of
from htp_tile.calling.tuned import tuned_package
from htp_tile.running import inputs, npy, scripts
from htp_tile.running.comparison import Difference, compare, tolerance_for
from htp_tile.running.jobs import Job, duration, outputs_of, quietly
from htp_tile.running.ranks import Site, site_for
from htp_tile.signature import Signature

_HAS_DASHES = "htp.run.has-dashes"


def _destinations(signature: Signature, texts: Sequence[str]) -> dict[str, str]:
    """The output that goes to each path."""
    outputs = list(outputs_of(signature))
    named = [(path, name) for text in texts for name, _, path in [text.partition("=")] if path and name in outputs]
    bare = [text for text in texts if not any(text == f"{name}={path}" for path, name in named)]
    free = [name for name in outputs if name not in dict(named).values()]
    for text in bare:
        name, equals, _ = text.partition("=")
        if equals and name.replace(".", "_").isidentifier():
            message = f"`{signature.name}` has no output `{name}`"
            raise htp.Error("cli.bad-output", message, hint=choices_hint(name, outputs, "outputs"))
    if len(bare) > len(free):
        message = f"`{signature.name}` has no output left for `-o {bare[len(free)]}`"
        raise htp.Error("cli.bad-output", message, hint=f"its outputs are: {', '.join(outputs) or 'none'}")
    pairs = [*named, *zip(bare, free, strict=False)]
    if len({os.path.realpath(path) for path, _ in pairs}) < len(pairs):
        raise htp.Error("cli.bad-output", "`-o` names one file twice", hint="give each output its own file")
    for path, _ in pairs:
        npy.check_writable(path)
    return dict(pairs)


def _check(
    package: htp.Package, job: Job, outputs: dict[str, Array], tolerance: float | None
) -> tuple[list[Difference], htp.Error | None]:
    from htp_tile.reference.backend import Reference

    tolerances = {
        name: tolerance_for(dtype, job.signature) if tolerance is None else tolerance
        for name, dtype in outputs_of(job.signature).items()
    }
    reference = Reference(package, FIRST_SNAPSHOT)
    wanted, _ = job.run(reference.call)
    differences = compare(outputs, wanted, tolerances)
    if reference.executor.has_open_loops:
        again, _ = job.run(Reference(package, FIRST_SNAPSHOT, second_sizes=True).call)
        if failed := [each for each in compare(again, wanted, tolerances) if not each.passed]:
            message = (
                f"the result depends on tile sizes that `{package.name}` leaves open: with others, {failed[0].detail}"
            )
            hint = "make it right for every size, or give the loop a `size=`"
            return differences, htp.Error("run.size-dependent", message, where=job.signature.where, hint=hint)
    if failed := [each for each in differences if not each.passed]:
        message = f"`{package.name}` on {package.target.name} differs from the reference: {failed[0].detail}"
        hint = (
            "if the kernel magnifies rounding, allow more with `--tolerance`; "
            "otherwise `htp verify` runs each snapshot, and names the pass at fault"
        )
        return differences, htp.Error("run.check-failed", message, where=job.signature.where, hint=hint)
    return differences, None


def _show(report: dict[str, Any], outputs: dict[str, Array]) -> None:
    calls = f"median of {report['calls']} warm calls" if report["calls"] > 1 else "one warm call"
    timing = f"time {duration(report['seconds'])} ({calls})"
    if report["simulated"]:
        timing = f"SIMULATED, and the simulator's {timing} says nothing of the device's"
    ranks = f", {report['ranks']} ranks" if "ranks" in report else ""
    click.echo(f"{report['name']} on {report['target']}{ranks}: {timing}")
    for each in report["outputs"]:
        line = f"  {each['name']}: {each['dtype']} {tuple(each['shape']) or outputs[each['name']][()]}"
        line += "".join(f" -> {path}" for path in each["files"])
        if "error" in each:
            error, relative = (float(each[key]) for key in ("error", "relative_error"))
            line += f", largest error {error:.3g} (relative {relative:.2g}, tolerance {each['tolerance']:.2g})"
        click.echo(line)
    if report["passed"]:
        click.echo("check passed")


def _run(
    site: Site,
    as_json: bool,
    spec: str,
    words: tuple[str, ...],
    out: tuple[str, ...],
    random: tuple[str, ...],
    seed: int,
    settings: tuple[str, ...],
    target: str | None,
    check: bool,
    tolerance: float | None,
    simulate: bool,
) -> tuple[dict[str, Any], dict[str, Array], htp.Error | None]:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise htp.Error("cli.bad-setting", f"the tolerance can't be {tolerance}", hint="give one such as 1e-3")
    with site.together():
        program, package, given = inputs.open_package(spec, words, settings, target, site.read)
        signature = signature_of(package)
        destinations = _destinations(signature, out)
        job = site.job(package, given, random, seed)
        chosen = package if simulate else tuned_package(program, package, job.arguments)
    options = [f"--seed={seed}", *(f"--out={text}" for text in out), *(f"--random={text}" for text in random)]
    options += ["--check"] * check + ["--json"] * as_json + [f"--tolerance={tolerance}"] * (tolerance is not None)
    site.hand_over(chosen, job, options, simulate)
    call = chosen.simulate if simulate else chosen
    outputs, _ = job.run(call)
    is_checked, differences, failure = check or tolerance is not None, list[Difference](), None
    with quietly():
        times = job.time(call)
        if is_checked:
            whole = site.whole(job, outputs)
            with site.together(), site.alone():
                differences, failure = _check(package, *whole, tolerance) if site.speaks else ([], None)
    site.write({path: outputs[name] for path, name in destinations.items()})

    rows: dict[str, dict[str, Any]] = {}
    for name, dtype in outputs_of(signature).items():
        files = [path for path, output in destinations.items() if output == name]
        rows[name] = {"name": name, "dtype": dtype.name, "shape": list(outputs[name].shape), "files": files}
    for each in differences:
        figures = {"error": each.error, "relative_error": each.relative, "tolerance": each.tolerance}
        rows[each.name] |= {key: value if math.isfinite(value) else "inf" for key, value in figures.items()}
    report = {
        "name": package.name,
        "target": package.target.name,
        "simulated": simulate or bool(machine_of(package.target, package.registry).get("simulated")),
        "seconds": statistics.median(times),
        "calls": len(times),
        "outputs": list(rows.values()),
        "passed": failure is None if is_checked else None,
    }
    return report | site.facts(), outputs, failure


def refuse_options(context: click.Context, parameter: click.Parameter | None, given: Any) -> Any:
    """Click passes unknown options on, so that `-2.5` can be a value; the others are mistakes."""
    for word in given if isinstance(given, tuple) else (given,):
        if word.startswith("-") and not re.match(r"-(\.?\d|inf|nan)", word) and not os.path.exists(word):
            name, known = word.partition("=")[0], [name for each in context.command.params for name in each.opts]
            raise click.NoSuchOption(name, possibilities=difflib.get_close_matches(name, known), ctx=context)
    return given


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_HAS_DASHES] = "--" in args
        return super().parse_args(ctx, args)


def _is_script(context: click.Context, spec: str, words: Sequence[str]) -> bool:
    """FILE alone also names the one program that it defines, and a kernel's options say that this is meant."""
    typed = click.core.ParameterSource.COMMANDLINE
    given = {each.name for each in context.command.params if context.get_parameter_source(each.name or "") is typed}
    if not given <= {"spec", "words", "target", "simulate", "as_json", "ranks"}:
        return False
    return scripts.is_script(spec, () if context.meta[_HAS_DASHES] else words)


def _run_script(
    site: Site, spec: str, words: Sequence[str], target: str | None, simulate: bool, as_json: bool
) -> NoReturn:
    status = site.script(*scripts.command_for(spec, words, target, simulate), 2 if as_json else None)
    if as_json and site.speaks:
        click.echo(json.dumps({"script": spec, "target": target, "simulated": simulate, "status": status}, indent=2))
    sys.exit(status)


@click.command("run", cls=_Run, context_settings={"ignore_unknown_options": True})
@click.argument("spec", metavar="PACKAGE|FILE:NAME|SCRIPT", callback=refuse_options)
@click.argument("words", metavar="[A.npy | VALUE | NAME=A.npy | NAME=VALUE]...", nargs=-1)
@click.option(
    "-o", "--out", multiple=True, metavar="[NAME=]FILE", help="Save the next output, or a named one, as .npy."
)
@click.option(
    "--random",
    "--shape",
    "random",
    multiple=True,
    is_flag=False,
    flag_value="",
    metavar="[M=64,N=64]",
    help="Fill the tensors that no file gives with random values, at these sizes.",
)
@click.option("--seed", type=click.IntRange(min=0), default=0, metavar="N", help="The seed of --random.")
@set_option
@click.option("--target", metavar="TARGET", help="What to compile FILE:NAME for, or a script's default target.")
@click.option("--check", is_flag=True, help="Compare with the package's first snapshot on the numpy target.")
@click.option("--tolerance", type=float, help="The error that --check allows, relative to the largest value.")
@click.option("--simulate", is_flag=True, help="Run in the target's simulator.")
@click.option("--ranks", type=click.IntRange(min=1), metavar="N", help="Start N processes, each one rank of a job.")
@click.option("--json", "as_json", is_flag=True, help="Print the report, or the error, as JSON.")
def command(as_json: bool, ranks: int | None, **options: Any) -> None:
    """Run a package, or the kernel NAME of a Python file, and time it; or run a script, with its words after `--`."""
    context, site = click.get_current_context(), Site()
    try:
        site = site_for(ranks, options["words"])
        if _is_script(context, options["spec"], options["words"]):
            _run_script(site, options["spec"], options["words"], options["target"], options["simulate"], as_json)
        refuse_options(context, None, options["words"])
        try:
            with redirect_stdout(sys.stderr) if as_json else nullcontext():
                report, outputs, failure = _run(site, as_json, **options)
        except MemoryError:
            message = "there is no room for the copies of the outputs that `htp run` keeps"
            raise htp.Error("run.out-of-memory", message, hint="choose smaller sizes") from None
    except htp.Error as error:
        if not site.speaks:
            site.failed()
            sys.exit(1)
        if error.code.startswith(("cli.file-failed", "cli.no-program")) and scripts.is_script(options["spec"], ()):
            error.notes += ("to run the file as a script, put its own words after `--`",)
        if as_json:
            click.echo(json.dumps({"error": error.to_json()}, indent=2))
        raise
    if not site.speaks:
        return
    if as_json:
        click.echo(json.dumps(report | ({"error": failure.to_json()} if failure else {}), indent=2))
    else:
        _show(report, outputs)
    if failure:
        raise failure
