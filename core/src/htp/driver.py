"""`htp.compile`: capture, ask the cache, and lower only if it has no answer."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from htp import plugins
from htp.backends import Backend, Target, resolve_target
from htp.cache import Cache
from htp.capabilities import parse_all
from htp.config import Config
from htp.diagnostics import Error, choices_hint
from htp.fingerprint import digest, fingerprint
from htp.forks import delaying_forks
from htp.lowering import foresee, internal_errors, lower
from htp.manifest import FIRST_SNAPSHOT, MANIFEST, sha256
from htp.package import Package, load
from htp.passes import Context, Pass, Pipeline
from htp.plugins import Registry
from htp.program import Program
from htp.storage import write_package
from htp.unit import Unit

# The manifest vouches for the artifacts; in the cache this file vouches for the manifest.
_SEAL = ".manifest.sha256"


@delaying_forks()
def compile(
    program: Program,
    target: str | Target | None = None,
    out: str | os.PathLike[str] | None = None,
    pipeline: str | Pipeline | None = None,
    *,
    reason: str = "",
    fresh: bool = False,
    registry: Registry | None = None,
    config: Config | None = None,
) -> Package:
    """Compile a program into a package: in the folder `out`, or else in the cache.

    The cache answers unless `out` or `fresh` is given. `reason` is what `HTP_LOG=compile` reports for a compile.
    """
    backend, unit, context = _capture(program, target, registry, config)
    pipeline = pipeline or context.config.pipeline
    if out is not None:
        _log(unit, context, reason, f"a package in {out} was asked for")
        files = lower(unit, backend, pipeline, context)
        write_package(Path(out), files)
        return Package(Path(out).absolute(), files, context.registry, context.config)

    with internal_errors(f"making the cache key of `{program.name}`", context, unit):
        parts = _key_parts(unit, pipeline, context)
    cache, key = Cache(context.config), digest(parts)
    if not fresh and (package := _cached(cache, key, context)):
        return package
    with cache.lock(key):
        if not fresh and (package := _cached(cache, key, context)):
            return package
        identity = digest([program.function.__module__, program.function.__qualname__, context.target.backend])
        why = _explain(parts, cache.last_key(identity), cache.path("packages", key))
        _log(unit, context, reason, "a fresh compile was asked for" if fresh else why)
        files = lower(unit, backend, pipeline, context)
        folder = cache.store("packages", key, {**files, _SEAL: sha256(files[MANIFEST]).encode()})
        cache.record_key(identity, parts)
    return Package(folder, files, context.registry, context.config)


@delaying_forks()
def check(
    program: Program,
    target: str | Target | None = None,
    pipeline: str | Pipeline | None = None,
    *,
    registry: Registry | None = None,
    config: Config | None = None,
) -> Unit:
    """Capture a program and see that the target can meet its needs, without running a pass or writing a file."""
    backend, unit, context = _capture(program, target, registry, config)
    foresee(unit, backend, pipeline or context.config.pipeline, context)
    return unit


def _capture(
    program: Program, target: str | Target | None, registry: Registry | None, config: Config | None
) -> tuple[Backend, Unit, Context]:
    if not isinstance(program, Program):
        hint = "decorate the function with a dialect's decorator"
        raise Error("compile.not-a-program", f"{program!r} is not an HTP program", hint=hint)
    config, registry = config or Config.find(), registry or plugins.registry()
    backend, resolved = resolve_target(target or _default_target(program, config, registry), registry)
    context = Context(resolved, registry, config)
    with internal_errors(f"capturing `{program.name}`", context, None):
        unit = program.capture(context)
        unit.files[FIRST_SNAPSHOT] = unit.render().encode()
    return backend, unit, context


def _default_target(program: Program, config: Config, registry: Registry) -> str:
    if target := config.target or program.default_target:
        return target
    known = choices_hint("", (extension.name for extension in registry.extensions("backend")), "targets")
    hint = f"name one, or set `target` under [compile] in htp.toml; {known}"
    raise Error("target.missing", f"no target was given for `{program.name}`", hint=hint)


def _cached(cache: Cache, key: str, context: Context) -> Package | None:
    folder = cache.path("packages", key)
    try:
        package = load(folder, registry=context.registry, config=context.config)
        if (folder / _SEAL).read_bytes() != package.digest.encode():
            return None
    except (Error, OSError):
        return None
    cache.touch(folder)
    return package


def _key_parts(unit: Unit, pipeline: str | Pipeline | None, context: Context) -> dict[str, str]:
    """The cache key, in parts whose names explain a miss. It imports no pass, so a hit stays cheap."""
    config = context.config
    needs = parse_all(need.capability for need in unit.needs)
    parts = {
        "the captured program": [unit.name, unit.entrypoints, {p: sha256(data) for p, data in unit.files.items()}],
        "the program's needs": [sorted(unit.dialects), repr(needs), repr(parse_all(unit.provides))],
        **{f"the input `{name}`": value for name, value in unit.inputs.items()},
        "the target": context.target.to_json(),
        "the pipeline": _describe(pipeline) if isinstance(pipeline, Pipeline) else pipeline,
        "htp.toml": [config.passes, config.needs, repr(config.options)],
        **{f"the code of plugin `{name}`": code for name, code in context.registry.fingerprints.items()},
    }
    return {name: digest(value) for name, value in parts.items()}


def _describe(pipeline: Pipeline) -> list[Any]:
    """A caller's own pipeline may hold passes from no plugin, so their options and code count too."""
    described: list[Any] = [pipeline.name, repr(parse_all(pipeline.requires))]
    for step in pipeline.steps:
        if isinstance(step, Pass | type):
            kind = step if isinstance(step, type) else type(step)
            # A class from a function or a notebook can change while its file, if it has one, does not.
            has_file = hasattr(sys.modules.get(kind.__module__), "__file__") and "<locals>" not in kind.__qualname__
            code = fingerprint([kind.__module__]) if has_file else os.urandom(8).hex()
            described.append([kind.__qualname__, code, repr(vars(step)) if isinstance(step, Pass) else None])
        else:
            described.append(repr(step))
    return described


def _explain(parts: dict[str, str], previous: dict[str, str] | None, folder: Path) -> str:
    if os.path.lexists(folder):
        return "its cache entry was damaged"
    if previous is None:
        return "first compile"
    changed = [name for name in {**parts, **previous} if parts.get(name) != previous.get(name)]
    return f"{' and '.join(changed)} changed" if changed else "it is no longer in the cache"


def _log(unit: Unit, context: Context, *reasons: str) -> None:
    if "compile" in os.environ.get("HTP_LOG", "").replace(",", " ").split():
        why = "; ".join(filter(None, reasons))
        print(f"htp: compiling {unit.name} for {context.target.name}: {why}", file=sys.stderr)
