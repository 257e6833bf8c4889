"""Why a package is as it is, or why a target refuses a program."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import htp
from htp.diagnostics import choices_hint
from htp.manifest import DECISIONS
from htp_tile import symbolic
from htp_tile.anatomy import anatomy_of
from htp_tile.calling.damage import interpreting
from htp_tools.contents import decisions_of, part_names, snapshots_of
from htp_tools.inspecting.catalogue import Passes
from htp_tools.inspecting.codes import CODE, Meaning, known_codes, meaning_of
from htp_tools.progress import progress
from htp_tools.subjects import Named, checked_shape, compiled, opened

_USUAL_SIZE = 1024
_WIDTH = 110
_NOTHING = {
    "tile sizes": "no pass noted one: sizes that the program or its schedule gives are kept",
    "fusions": "none between kernels",
}


@dataclass(frozen=True)
class Explanation:
    """Each decision has a `topic`, a `choice`, a `why`, a `where` and, if it is a part's, the `kernel`."""

    name: str
    target: str
    decisions: list[dict[str, Any]]
    passes: list[dict[str, Any]]
    shape: dict[str, int]
    """The sizes that some tile size was worked out for."""

    def __str__(self) -> str:
        lines = [f"{self.name} on {self.target}"]
        for topic in dict.fromkeys(["pipeline", "fusions", "tile sizes", *(x["topic"] for x in self.decisions)]):
            own = [each for each in self.decisions if each["topic"] == topic]
            sizes = ", ".join(f"{name}={size}" for name, size in self.shape.items() if topic == "tile sizes")
            lines += ["", topic.capitalize() + f", at {sizes}" * bool(sizes)]
            lines += [line for each in own for line in _lines_of(each)] or [f"  {_NOTHING.get(topic, 'no record')}"]
        lines += ["", "Passes that matched"]
        width = max((len(each["name"]) for each in self.passes), default=0)
        for each in self.passes:
            lines += _wrapped(each["summary"] or " ", f"  {each['name']:{width}}  ") or [f"  {each['name']}"]
        return "\n".join(lines + ["  none"] * (not self.passes))

    def to_json(self) -> dict[str, Any]:
        return {"compiles": True, **vars(self)}


@dataclass(frozen=True)
class Refusal:
    """`others` says of each other target what `htp.check` does: None, or its error's code."""

    name: str
    error: htp.Error
    others: dict[str, str | None]

    def __str__(self) -> str:
        lines = [f"{self.name} does not compile for this target", "", str(self.error).rstrip(), ""]
        if self.error.code in known_codes():
            lines += [str(meaning_of(self.error.code)), ""]
        lines.append("Other targets")
        verdicts = {
            name: f"refuses it too ({code})" if code else "passes `htp check`" for name, code in self.others.items()
        }
        return "\n".join(lines + [f"  {name}: {verdict}" for name, verdict in verdicts.items()])

    def to_json(self) -> dict[str, Any]:
        return {"compiles": False, "name": self.name, "refusal": self.error.to_json(), "others": self.others}


def explain(
    what: Named, *, target: str | None = None, pipeline: str | None = None, shape: Mapping[str, int] | None = None
) -> Explanation | Refusal | Meaning:
    """Explain a program, a package, "FILE:NAME" or an error code. Tile sizes are worked out for `shape`."""
    if code := code_in(what):
        return meaning_of(code)
    found = opened(what, target)
    try:
        package = compiled(found, target, pipeline)
    except htp.Error as error:
        if not (error.code.endswith(".unsupported") or error.code.startswith(("capability.", "pipeline.no-slot"))):
            raise
        assert isinstance(found, htp.Program)
        return Refusal(found.name, error, _elsewhere(found, target))
    sizes, used = _sizes(package, checked_shape(shape)), dict[str, int]()
    decisions, passes = [], dict[str, dict[str, Any]]()
    known = Passes(package.target, package.registry)
    for kernel, each in _with_parts(package):
        own, stages = [x for x in decisions_of(each) if not (kernel and _is_template(x))], snapshots_of(each)[1:]
        if decisions_of(each, "deferred"):
            with suppress(htp.Error):  # these sizes may be too large for the machine
                completed = anatomy_of(each).completed(each, sizes)
                own += [x for x in decisions_of(completed) if x not in own and not _is_template(x)]
                stages, used = stages + snapshots_of(completed)[1:], used | sizes
        with interpreting(each.path / DECISIONS):
            decisions += [_worked_out(x, sizes, used) | ({"kernel": kernel} if kernel else {}) for x in own]
        passes |= {name: {"name": name, "summary": known.summary(name)} for name, _ in stages}
    if not decisions_of(package):
        why = "this package has no record of the reasons; compile it again"
        decisions.insert(0, {"topic": "pipeline", "choice": f"`{package.manifest['pipeline']}`", "why": why})
    shown = {name: size for name, size in sizes.items() if name in used}
    return Explanation(package.name, package.target.name, decisions, list(passes.values()), shown)


def code_in(what: object) -> str | None:
    """The error code that `what` is, perhaps as it was printed, unless it names a file."""
    if not isinstance(what, str) or os.path.exists(what) or what.endswith((".py", ".mlir", ".json")):
        return None
    code = what.strip().removeprefix("error").strip("[]:") if "[" in what else what
    return code if CODE.fullmatch(code) else None


def _is_template(decision: dict[str, Any]) -> bool:
    return decision["topic"] == "pipeline" and "joined" not in decision


def _with_parts(package: htp.Package, path: str = "") -> Iterator[tuple[str, htp.Package]]:
    yield path, package
    for name in part_names(package):
        yield from _with_parts(package.part(name), f"{path}/{name}".lstrip("/"))


def _sizes(package: htp.Package, given: Mapping[str, int]) -> dict[str, int]:
    entry = package.manifest["entrypoints"][0] if package.manifest["entrypoints"] else {}
    dims = list(entry.get("dims", ()))
    scalars = [each["name"] for each in entry.get("parameters", ()) if each.get("shape") is None]
    for name, size in given.items():
        if name not in (*dims, *scalars):
            message = f"`{package.name}` has no open dim `{name}`"
            raise htp.Error("cli.bad-setting", message, hint=choices_hint(name, dims, "dims"))
        if type(size) is not int or size < 0:
            message = f"the dim `{name}` can't be {size}"
            raise htp.Error("cli.bad-setting", message, hint="a size is an int that is not negative")
    return dict.fromkeys(dims, _USUAL_SIZE) | dict(given)


def _worked_out(decision: dict[str, Any], sizes: dict[str, int], used: dict[str, int]) -> dict[str, Any]:
    """A size that is a formula gets its value at `sizes`, or None if it changes within a call."""
    if "size" not in decision:
        return decision
    values: dict[str, symbolic.Index] = dict(sizes)
    for name, text in [*decision["given"], [" size", decision["size"]], [" length", decision["length"]]]:
        formula = symbolic.parse(text)
        used |= {each: sizes[each] for each in symbolic.names(formula) if each in sizes}
        values[name] = symbolic.substitute(formula, values)
    size, length = values[" size"], values[" length"]
    shown = (
        f"spans of {size}"
        if isinstance(size, int)
        else f"a size that goes by {', '.join(sorted(symbolic.names(size)))}"
    )
    if isinstance(size, int) and isinstance(length, int):
        shown = f"spans of {size}, over {length}" if size < length else f"one span, of all {length}"
    own = {key: value for key, value in decision.items() if key not in ("given", "length")}
    return own | {"choice": f"{decision['choice']}: {shown}", "size": size if isinstance(size, int) else None}


def _lines_of(decision: dict[str, Any]) -> list[str]:
    place = decision.get("where") or decision.get("kernel")
    return [*_wrapped(decision["choice"] + f"  ({place})" * bool(place), "  "), *_wrapped(decision["why"], " " * 6)]


def _wrapped(text: str, indent: str) -> list[str]:
    following = " " * len(indent)
    return textwrap.wrap(text, _WIDTH, initial_indent=indent, subsequent_indent=following, break_on_hyphens=False)


def _elsewhere(program: htp.Program, target: str | None) -> dict[str, str | None]:
    own = (target or htp.Config.find().target or program.default_target or "").partition(":")[0]
    names = [each.name for each in htp.registry().extensions("backend") if each.name != own]
    verdicts: dict[str, str | None] = dict.fromkeys(names)
    with progress("other targets", len(names)) as update:
        for at, name in enumerate(names):
            update(at, name)
            try:
                htp.check(program, name)
            except htp.Error as error:
                verdicts[name] = error.code
    return verdicts
