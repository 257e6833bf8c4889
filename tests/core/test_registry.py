import types

import pytest

import htp


def registry_of(**plugins):
    return htp.Registry(plugins, installed=False)


def test_a_plugin_defines_a_new_kind_and_it_loads_only_when_asked(plugin):
    registry = registry_of(
        a=plugin(htp.Extension("colour", "red", "no_such_module:RED"), htp.Extension("colour", "pi", "math:pi"))
    )
    assert [(e.name, e.plugin) for e in registry.extensions("colour")] == [("pi", "a"), ("red", "a")]
    assert not registry.problems
    assert registry.load("colour", "pi") == pytest.approx(3.14159)
    with pytest.raises(htp.Error, match="plugin `a` is broken.*no_such_module"):
        registry.load("colour", "red")
    with pytest.raises(htp.Error, match="did you mean `red`"):
        registry.load("colour", "redd")


@pytest.mark.parametrize(
    ("hooks", "code", "said"),
    [
        ({"htp_extensions": lambda: 1 / 0}, "plugin.broken", "ZeroDivisionError"),
        ({"htp_extensions": lambda: ["text"]}, "plugin.broken", "item 0"),
        ({"htp_extentions": lambda: None}, "plugin.broken", "htp_extentions"),
        ({}, "plugin.broken", "htp_extensions"),
        ({"htp_extensions": lambda: [htp.Extension("k", "n", 1, provides=["a b"])]}, "plugin.broken", "'a b'"),
        ({"htp_extensions": lambda: [htp.Extension("k", "n", 1, requires=["htp.api@99"])]}, "plugin.too-new", "99"),
        ({"htp_extensions": lambda: [htp.Extension("k", "n", 1, requires=["gone"])]}, "plugin.unmet", "`gone`"),
    ],
)
def test_a_faulty_plugin_is_named_and_the_others_work(plugin, hooks, code, said):
    bad = types.ModuleType("bad")
    vars(bad).update({name: htp.hookimpl(hook) for name, hook in hooks.items()})
    registry = registry_of(bad=bad, good=plugin(htp.Extension("k", "fine", 42)))
    (problem,) = registry.problems
    assert problem.code == code and "`bad`" in problem.message and said in problem.message
    assert [extension.name for extension in registry.extensions("k")] == ["fine"]
    assert registry.load("k", "fine") == 42


def test_a_clash_names_both_owners_until_one_is_disabled(plugin):
    plugins = {
        "a": plugin(htp.Extension("k", "n", 1), htp.Extension("k", "own", 3)),
        "b": plugin(htp.Extension("k", "n", 2)),
    }
    registry = registry_of(**plugins)
    with pytest.raises(htp.Error, match="plugin.clash.*`a` and `b`"):
        registry.load("k", "n")
    assert registry.load("k", "own") == 3
    assert htp.Registry(plugins, installed=False, disabled=["a"]).load("k", "n") == 2


def test_the_cores_commands_survive_a_clash(plugin):
    registry = registry_of(a=plugin(htp.Extension("command", "plugins", 1)))
    assert registry.extension("command", "plugins").plugin == "core"
    assert [problem.code for problem in registry.problems] == ["plugin.clash"]


def test_an_extension_of_the_wrong_type_is_its_plugins_fault(toy_registry, formulas):
    registry = toy_registry(htp.Extension("backend", "odd", "math:pi"))
    with pytest.raises(htp.Error, match="plugin `other` is broken.*Backend"):
        htp.compile(formulas.line, "odd", registry=registry)
