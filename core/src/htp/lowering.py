"""Takes a captured unit through its passes and its emitter, to the files of a package."""

from __future__ import annotations

import errno
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from htp import manifest, observers
from htp.backends import Backend
from htp.cache import Cache
from htp.capabilities import parse_all
from htp.diagnostics import Error, choices_hint, describe
from htp.fingerprint import digest
from htp.passes import Context, Pipeline
from htp.plugins import CORE
from htp.solver import Plan, Step, choose_plan
from htp.unit import Unit


def plan_for(unit: Unit, backend: Backend, pipeline: str | Pipeline | None, context: Context) -> Plan:
    with internal_errors("verifying the captured program", context, unit):
        unit.verify()
    with internal_errors("choosing a pipeline", context, unit):
        return choose_plan(_templates(backend, pipeline, context), unit, context, is_asked=pipeline is not None)


def foresee(unit: Unit, backend: Backend, pipeline: str | Pipeline | None, context: Context) -> None:
    """Raise what the passes can tell beforehand. One that joined a slot is the last asked: it may change anything."""
    plan, refusals = plan_for(unit, backend, pipeline, context), []
    while step := plan.pop():
        try:
            with internal_errors(f"pass `{step.name}`", context, unit):
                step.action.foresee(unit, context)
        except Error as error:
            refusals.append(error)
        if step.slot:
            break
    if refusals:
        raise Error.group(refusals)


def lower(unit: Unit, backend: Backend, pipeline: str | Pipeline | None, context: Context) -> dict[str, bytes]:
    """Every file of the package, by its path. `unit.files` already has the first snapshot."""
    plan = plan_for(unit, backend, pipeline, context)
    passes: list[dict[str, Any]] = []
    participants: list[object] = [unit, backend]
    while not unit.binding and (step := plan.pop()):
        number = 1 + sum(1 for earlier in passes if earlier["snapshot"])
        context.stage = f"ir/{number:02}-" + re.sub(r"[^\w.-]+", "-", step.name)
        if step.slot:
            context.note("pipeline", f"pass `{step.name}` joined at `{step.slot.name}`", step.reason, joined=step.name)
        with internal_errors(f"pass `{step.name}`", context, unit):
            applied = run_pass(step, unit, context)
            plan.record(step, applied)
            plan.meet(unit.needs)
        passes.append({"name": step.name, "snapshot": f"{context.stage}.py" if applied else None})
        participants.append(step.action)

    for name, part in unit.parts.items():
        part.files[manifest.FIRST_SNAPSHOT] = part.render().encode()
        files = lower(part, backend, pipeline, Context(context.target, context.registry, context.config))
        unit.files.update({f"codegen/{name}/{path}": data for path, data in files.items()})
    with internal_errors(f"the emitter of target `{context.target.name}`", context, unit):
        if not unit.binding:
            backend.emit(unit, context)
        decisions = {"format": manifest.DECISIONS_FORMAT, "decisions": list(context.decisions.values())}
        unit.files[manifest.DECISIONS] = json.dumps(decisions, indent=1).encode()
        fields = {
            "name": unit.name,
            "inputs": unit.inputs,
            "versions": _versions(participants, unit, context),
            "dialects": sorted(unit.dialects),
            "pipeline": plan.name,
            "passes": passes,
            "target": {**context.target.to_json(), "binding": unit.binding or context.target.binding},
            "entrypoints": unit.entrypoints,
        }
        return {**unit.files, manifest.MANIFEST: manifest.encode(fields, unit.files)}


@contextmanager
def internal_errors(culprit: str, context: Context, unit: Unit | None) -> Iterator[None]:
    """Turn a plugin's own bug into an Error that says whose it is, and leave the evidence on disk."""
    try:
        yield
    except Exception as cause:
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            message = f"{culprit} cannot write a temporary file: {cause.strerror}"
            raise Error("cache.unwritable", message, hint="make room, or point TMPDIR at another disk") from None
        refusal = cause if isinstance(cause, Error) else None
        # Once a program is captured, only the compiler can break its dialect's form.
        if refusal and not (unit and refusal.code.endswith(".invalid-form")):
            raise
        import traceback

        report = "".join(traceback.format_exception(cause))
        saved = {path: data for path, data in (unit.files if unit else {}).items() if manifest.is_artifact(path, data)}
        key = digest([report, [manifest.sha256(data) for data in saved.values()]])
        folder = Cache(context.config).store("failures", key, {**saved, "traceback.txt": report.encode()})
        raise Error(
            refusal.code if refusal else "compile.internal",
            f"{culprit} failed: {describe(cause)}",
            where=refusal.where if refusal else None,
            notes=[f"the {'snapshots so far and the traceback are' if saved else 'traceback is'} in {folder}"],
            hint="this is a bug in the compiler, not in your program; please report it with that folder",
        ) from cause


def run_pass(step: Step, unit: Unit, context: Context) -> bool:
    """Whether it matched."""
    watching = [*observers.configured(context.registry, context.config), *observers.active]
    for observer in watching:
        observer.before_pass(step.name, unit, context)
    applied = bool(step.action.match(unit, context))
    if applied:
        step.action.apply(unit, context)
        rebuilt = {capability.name for capability in step.provides}
        for table in (set(unit.tables) if "*" in step.invalidates else step.invalidates) - rebuilt:
            unit.tables.pop(table, None)
        unit.files[f"{context.stage}.py"] = unit.render().encode()  # Before the checks, so that a failure leaves it.
        unit.verify()
        step.action.check(unit, context)
    for observer in reversed(watching):
        observer.after_pass(step.name, unit, context, applied)
    return applied


def _templates(backend: Backend, requested: str | Pipeline | None, context: Context) -> Sequence[Pipeline]:
    if isinstance(requested, Pipeline):
        return [requested]
    offered = list(backend.pipelines(context.target)) or [Pipeline("default")]
    if requested is None:
        return offered
    if named := [template for template in offered if template.name == requested]:
        return named
    if context.registry.offers("pipeline", requested):
        template = context.registry.instance("pipeline", requested, Pipeline)
        requires = [*parse_all(template.requires), *context.registry.extension("pipeline", requested).requires]
        return [Pipeline(requested, template.steps, requires)]
    known = [template.name for template in offered] + [e.name for e in context.registry.extensions("pipeline")]
    message = f"target `{context.target.name}` has no pipeline `{requested}`"
    raise Error("pipeline.unknown", message, hint=choices_hint(requested, known, "pipelines"))


def _versions(participants: list[object], unit: Unit, context: Context) -> dict[str, str]:
    """Only the plugins that took part, so that installing another changes no manifest."""
    packages = {base.__module__.partition(".")[0] for member in participants for base in type(member).__mro__}
    dialects = {e.plugin for e in context.registry.extensions("dialect") if e.name in unit.dialects}
    return {
        plugin.name: plugin.version
        for plugin in context.registry.plugins
        if plugin.name in (CORE, *dialects) or plugin.module.partition(".")[0] in packages
    }
