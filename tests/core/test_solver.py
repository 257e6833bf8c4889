"""Which passes run, seen through `htp.compile`."""

import itertools

import pytest
from htp_toy.dialect import formula
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import htp


class Mark(htp.Pass):
    def __init__(self, name, requires=(), provides=(), invalidates=(), asks=()):
        self.name, self.requires, self.provides, self.invalidates = name, requires, provides, invalidates
        self.asks = asks

    def apply(self, unit, context):
        for capability in self.asks:
            unit.need(capability, f"what `{self.name}` wrote")


@formula
def identity(x):
    return x


@pytest.fixture
def order(toy_registry, tmp_path):
    """The names of the passes that run, given a template, installed passes, and htp.toml's requests."""
    folders = (tmp_path / str(number) for number in itertools.count())

    def run(template, *installed, **config):
        registry = toy_registry(*(htp.Extension("pass", p.name, p, provides=p.provides) for p in installed))
        pipeline = htp.Pipeline("test", template)
        package = htp.compile(
            identity, "stack", next(folders), pipeline, registry=registry, config=htp.Config(**config)
        )
        return [step["name"] for step in package.manifest["passes"]]

    return run


OPEN = [htp.Slot("only")]


def test_a_pass_joins_when_the_program_needs_it_and_not_otherwise(formulas, registry):
    package = htp.compile(formulas.square, registry=registry)
    assert [step["name"] for step in package.manifest["passes"]] == ["expand-squares", "fold"]
    assert package(9) == 81
    assert [step["name"] for step in htp.compile(formulas.line, registry=registry).manifest["passes"]] == ["fold"]


def test_a_missing_capability_is_named_with_its_asker_line_and_hint(formulas, registry):
    with pytest.raises(htp.Error) as raised:
        htp.compile(formulas.half, registry=registry)
    error = raised.value
    assert (error.code, error.hint, error.where.line) == ("capability.unsupported", "install htp-toy-math", 13)
    assert all(word in error.message for word in ("`x // 2`", "`toy.floordiv`", "`stack`"))


def test_check_finds_a_missing_capability_without_compiling(formulas, registry, cache):
    assert "x ** 2" in htp.check(formulas.square, registry=registry).render()
    with pytest.raises(htp.Error, match="toy.floordiv"):
        htp.check(formulas.half, registry=registry)
    assert not cache.exists()


def test_all_missing_capabilities_are_reported_at_once(order):
    with pytest.raises(htp.Error) as raised:
        order([Mark("a", requires=["x"])], needs=("y",))
    assert [error.message.split(",")[0] for error in raised.value.errors] == [
        "pass `a` needs `x`",
        "htp.toml needs `y`",
    ]


def test_a_newer_version_serves_an_older_need_only(order):
    provider = Mark("p", provides=["c@2"])
    assert order(OPEN, provider, needs=("c",)) == ["p"]
    with pytest.raises(htp.Error, match="only version 2 is available"):
        order(OPEN, provider, needs=("c@3",))


def test_a_pass_joins_the_slot_it_names_or_else_the_first_where_it_can_run(order):
    template = [htp.Slot("early"), Mark("a", provides=["x"]), htp.Slot("middle"), Mark("b"), htp.Slot("late")]
    joiners = [Mark("named", requires=["late"]), Mark("needy", requires=["x"]), Mark("free")]
    assert order(template, *joiners, passes=("named", "needy", "free")) == ["free", "a", "needy", "b", "named"]


def test_an_invalidated_capability_is_provided_again(order):
    template = [htp.Slot("one"), Mark("a", ["x"], invalidates=["x"]), htp.Slot("two"), Mark("b", ["x"])]
    assert order(template, Mark("p", provides=["x"])) == ["p", "a", "p", "b"]


def test_needs_are_checked_again_after_each_pass(order):
    asker, provider = Mark("asker", asks=["x"]), Mark("p", provides=["x"])
    assert order([asker, *OPEN], provider) == ["asker", "p"]
    with pytest.raises(htp.Error, match="what `asker` wrote needs `x`, which nothing provides"):
        order([asker, *OPEN])
    with pytest.raises(htp.Error, match="pipeline.no-slot"):
        order([*OPEN, asker], provider)


def test_a_tie_is_an_error_until_the_config_chooses(order):
    rivals = Mark("p", provides=["x"]), Mark("q", provides=["x"])
    with pytest.raises(htp.Error, match="capability.tie.*`p`.*`q`"):
        order(OPEN, *rivals, needs=("x",))
    assert order(OPEN, *rivals, needs=("x",), passes=("q",)) == ["q"]


def test_cycles_are_errors(order):
    with pytest.raises(htp.Error, match="pipeline.cycle.*p -> q -> p"):
        order(OPEN, Mark("p", ["y"], ["x"]), Mark("q", ["x"], ["y"]), needs=("x",))
    with pytest.raises(htp.Error, match="pipeline.cycle.*`p`, `q`"):
        order(OPEN, Mark("p", [], ["x"], ["y"], asks=["y"]), Mark("q", [], ["y"], ["x"]), needs=("x",))


def test_the_first_template_that_can_meet_the_needs_is_used(toy_registry):
    class Picky(type(toy_registry().instance("backend", "stack", htp.Backend))):
        def pipelines(self, target):
            return [htp.Pipeline("fancy", requires=["absent"]), htp.Pipeline("plain")]

    registry = toy_registry(htp.Extension("backend", "picky", Picky))
    assert htp.compile(identity, "picky", registry=registry).manifest["pipeline"] == "plain"


def test_a_pipeline_is_chosen_by_name(toy_registry, formulas):
    registry = toy_registry(htp.Extension("pipeline", "twice", htp.Pipeline("twice", ["fold", "fold"])))
    for name, passes in [("plain", 0), ("twice", 2)]:
        manifest = htp.compile(formulas.line, pipeline=name, registry=registry).manifest
        assert (manifest["pipeline"], len(manifest["passes"])) == (name, passes)
    with pytest.raises(htp.Error, match="did you mean `plain`.*default, plain, twice"):
        htp.compile(formulas.line, pipeline="plane", registry=registry)


NAMES = "abcde"
subsets = st.lists(st.sampled_from(NAMES), max_size=2, unique=True)
quick = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


@quick
@given(st.lists(st.tuples(subsets, subsets, subsets), max_size=6), st.integers(0, 2), subsets)
def test_any_plan_that_runs_is_sound(order, declared, fixed, needs):
    passes = {f"p{index}": Mark(f"p{index}", *fields) for index, fields in enumerate(declared)}
    in_template, installed = list(passes.values())[:fixed], list(passes.values())[fixed:]
    template = [htp.Slot("first"), *(s for p in in_template for s in (p, htp.Slot(f"after-{p.name}")))]
    try:
        ran = [passes[name] for name in order(template, *installed, needs=tuple(needs))]
    except htp.Error as error:
        assert error.code in ("capability.unsupported", "capability.tie", "pipeline.cycle")
        return
    facts = set()
    for step in ran:
        assert facts >= set(step.requires)
        facts = facts - set(step.invalidates) | set(step.provides)
    assert facts >= set(needs)
    assert [step for step in ran if step in in_template] == in_template


@quick
@given(st.tuples(*[subsets] * len(NAMES)), st.permutations(NAMES), subsets)
def test_without_cycles_exactly_the_needed_passes_run_once_each(order, wishes, ranking, needs):
    requires = {name: [w for w in wishes[i] if w in ranking[:i]] for i, name in enumerate(ranking)}
    needed = set(needs)
    for name in reversed(ranking):
        needed.update(requires[name] if name in needed else ())
    ran = order(OPEN, *(Mark(name, requires[name], [name]) for name in ranking), needs=tuple(needs))
    assert sorted(ran) == sorted(needed)
