"""Turns a pipeline template into a plan that meets a program's needs, or says why none does."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from htp.capabilities import Capability, Need, parse_all
from htp.diagnostics import Error
from htp.passes import Context, Pass, Pipeline, Slot, name_of
from htp.plugins import API, Registry
from htp.unit import Unit

# What these kinds provide holds only where they are used; any other kind's holds once it is installed.
_KINDS_IN_USE_ONLY = ("pass", "pipeline", "backend", "binding")
_MOST_JOINS_OF_ONE_PASS = 32


@dataclass(frozen=True, eq=False)
class Step:
    """A pass with its place in a plan. One that joined has its `slot`, and the step that `pulled` it in, if any."""

    name: str
    action: Pass
    requires: tuple[Capability, ...]
    provides: tuple[Capability, ...]
    invalidates: frozenset[str]
    hint: str = ""
    slot: Slot | None = None
    pulled_by: Step | None = None
    reason: str = ""

    def after(self, facts: frozenset[Capability]) -> frozenset[Capability]:
        return frozenset(fact for fact in facts if fact.name not in self.invalidates).union(self.provides)


def step_of(written: Pass | type[Pass] | str, registry: Registry) -> Step:
    """An installed pass also has what its descriptor requires and provides."""
    if isinstance(written, str):
        extension = registry.extension("pass", written)
        step = step_of(registry.instance("pass", written, Pass), registry)
        requires = parse_all([*step.requires, *extension.requires])
        provides = parse_all([*step.provides, *extension.provides])
        return replace(step, name=written, requires=requires, provides=provides, hint=extension.hint or step.hint)
    action = written() if isinstance(written, type) else written
    spoils = [action.invalidates] if isinstance(action.invalidates, str) else action.invalidates
    requires, provides = parse_all(action.requires), parse_all(action.provides)
    return Step(name_of(action), action, requires, provides, frozenset(spoils), action.hint)


class Plan:
    """The steps still to run, and the capabilities that hold now."""

    def __init__(self, pipeline: Pipeline, unit: Unit, context: Context) -> None:
        self.name = pipeline.name
        self._context = context
        self._registry = context.registry
        self._facts = initial_facts(unit, context)
        self._pending: list[Step | Slot] = [
            s if isinstance(s, Slot) else step_of(s, self._registry) for s in pipeline.steps
        ]
        self._slot_names = {step.name for step in self._pending if isinstance(step, Slot)}
        self._joins: Counter[str] = Counter()
        self._standing_needs = [
            *(Need(capability, f"pipeline `{self.name}`") for capability in parse_all(pipeline.requires)),
            *(Need(capability, "htp.toml") for capability in context.config.needs),
        ]
        for name in context.config.passes:
            if all(step.name != name for step in self._pending if isinstance(step, Step)):
                self._join(step_of(name, self._registry), Need(name, "htp.toml"), None, after=-1)
        self.meet(unit.needs)

    def pop(self) -> Step | None:
        """The next step. A slot closes once a step beyond it is taken."""
        while self._pending:
            if isinstance(step := self._pending.pop(0), Step):
                return step
        return None

    def record(self, step: Step, applied: bool) -> None:
        self._facts = step.after(self._facts) if applied else self._facts.union(step.provides)

    def meet(self, needs: Sequence[Need]) -> None:
        """Let passes join until each step's requirements hold before it, and `needs` hold at the end."""
        while unmet := self._unmet([*needs, *self._standing_needs]):
            missing = [self._missing(need) for need, _ in unmet if not self._providers(need)]
            if missing:
                raise Error.group(missing)
            need, consumer = unmet[0]
            self._join(self._provider(need), need, consumer, after=self._last_spoiler(need, consumer))

    def _facts_before(self, index: int) -> frozenset[Capability]:
        facts = self._facts
        for step in self._pending[:index]:
            facts = step.after(facts) if isinstance(step, Step) else facts
        return facts

    def _lacking(self, step: Step, facts: frozenset[Capability]) -> list[Capability]:
        return [wanted for wanted in step.requires if wanted.name not in self._slot_names and not wanted.is_in(facts)]

    def _unmet(self, needs: Iterable[Need]) -> list[tuple[Need, Step | None]]:
        unmet: list[tuple[Need, Step | None]] = []
        facts = self._facts
        for step in self._pending:
            if isinstance(step, Step):
                unmet += [(Need(c, f"pass `{step.name}`", step.hint), step) for c in self._lacking(step, facts)]
                facts = step.after(facts)
        return unmet + [(need, None) for need in needs if not Capability.parse(need.capability).is_in(facts)]

    def _providers(self, need: Need) -> list[str]:
        wanted = Capability.parse(need.capability)
        return [e.name for e in self._registry.extensions("pass") if wanted.is_in(parse_all(e.provides))]

    def _provider(self, need: Need) -> Step:
        names = self._providers(need)
        names = [name for name in names if name in self._context.config.passes] or names
        if len(names) > 1:
            owners = (f"`{name}` (plugin `{self._registry.extension('pass', name).plugin}`)" for name in names)
            message = f"{need.asker} needs `{need.capability}`, and several passes provide it: {', '.join(owners)}"
            hint = f'choose one in htp.toml: `passes = ["{names[0]}"]` under [compile]'
            raise Error("capability.tie", message, where=need.where, hint=hint)
        return step_of(names[0], self._registry)

    def _position(self, consumer: Step | None) -> int:
        return self._pending.index(consumer) if consumer else len(self._pending)

    def _last_spoiler(self, need: Need, consumer: Step | None) -> int:
        name = Capability.parse(need.capability).name
        earlier = enumerate(self._pending[: self._position(consumer)])
        return max((i for i, step in earlier if isinstance(step, Step) and name in step.invalidates), default=-1)

    def _join(self, step: Step, need: Need, consumer: Step | None, after: int) -> None:
        self._refuse_cycle(step, need, consumer)
        end = self._position(consumer)
        places = [(i, slot) for i, slot in enumerate(self._pending[:end]) if isinstance(slot, Slot) and i > after]
        if consumer and consumer.slot:
            places.append((end, consumer.slot))
        if named := {wanted.name for wanted in step.requires} & self._slot_names:
            places = [(index, slot) for index, slot in places if slot.name in named]
        if not places:
            message = f"{need.asker} needs `{need.capability}`, but pipeline `{self.name}` has no open slot"
            hint = need.hint or "choose another pipeline, or one of your own with a slot there"
            raise Error("pipeline.no-slot", f"{message} where pass `{step.name}` can run", where=need.where, hint=hint)
        # The earliest place where the pass can run as it is, or else the one where it lacks least.
        index, slot = min(places, key=lambda place: len(self._lacking(step, self._facts_before(place[0]))))
        reason = f"{need.asker} needs `{need.capability}`"
        self._pending.insert(index, replace(step, slot=slot, pulled_by=consumer, reason=reason))

    def _refuse_cycle(self, step: Step, need: Need, consumer: Step | None) -> None:
        chain = [step.name]
        while consumer:
            chain.insert(0, consumer.name)
            if consumer.name == step.name:
                message = f"passes require each other in a cycle: {' -> '.join(chain)}"
                raise Error("pipeline.cycle", message, where=need.where, hint="one of them must require less")
            consumer = consumer.pulled_by
        self._joins[step.name] += 1
        if self._joins[step.name] > _MOST_JOINS_OF_ONE_PASS:
            names = ", ".join(f"`{name}`" for name, count in sorted(self._joins.items()) if count > 2)
            message = f"passes {names} keep undoing each other's work, in a cycle"
            raise Error("pipeline.cycle", message, where=need.where, hint="one of them must invalidate less")

    def _missing(self, need: Need) -> Error:
        wanted = Capability.parse(need.capability)
        offered = {*self._facts, *(c for e in self._registry.extensions("pass") for c in parse_all(e.provides))}
        notes = [f"only version {older.version} is available" for older in sorted(offered) if _older(older, wanted)]
        notes += [
            f"pass `{step.name}` {verb} it"
            for step in self._pending
            if isinstance(step, Step)
            for verb, names in (("provides", [c.name for c in step.provides]), ("invalidates", step.invalidates))
            if wanted.name in names
        ]
        return Error(
            "capability.unsupported",
            f"{need.asker} needs `{wanted}`, which nothing provides on target `{self._context.target.name}`",
            where=need.where,
            hint=need.hint or "install a plugin that provides it, or choose another target",
            notes=[*notes, *self._registry.notes()],
        )


def choose_plan(templates: Sequence[Pipeline], unit: Unit, context: Context, is_asked: bool = False) -> Plan:
    """The plan of the first template that can meet the needs. If none can, the first one's refusal."""
    refusals = []
    for template in templates:
        try:
            plan = Plan(template, unit, context)
        except Error as error:
            if error.code not in ("capability.unsupported", "pipeline.no-slot"):
                raise
            refusals.append(error)
            context.note("pipeline", f"not `{template.name}`", "; ".join(each.message for each in error.errors))
            continue
        offered = ", ".join(f"`{each.name}`" for each in templates)
        why = f"of the target's templates ({offered}), it is the first that meets the program's needs"
        context.note("pipeline", f"`{template.name}`", "it was asked for" if is_asked else why)
        return plan
    raise refusals[0]


def _older(offered: Capability, wanted: Capability) -> bool:
    return offered.name == wanted.name and offered.version < wanted.version


def initial_facts(unit: Unit, context: Context) -> frozenset[Capability]:
    installed = (
        capability
        for extension in context.registry.extensions()
        if extension.kind not in _KINDS_IN_USE_ONLY
        or (extension.kind, extension.name) == ("backend", context.target.backend)
        for capability in extension.provides
    )
    return frozenset(parse_all([API, *installed, *context.target.capabilities, *parse_all(unit.provides)]))
