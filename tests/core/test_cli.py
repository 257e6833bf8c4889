import json
from pathlib import Path

import pytest

import htp
from htp.cli import load_programs, parse_assignments


@pytest.fixture
def cli(python, formulas):
    return lambda line: python("-m", "htp", *line.split())


def test_compile_sets_values_and_traces_passes(cli, registry):
    done = cli("compile formulas.py:line --target stack --set slope=10 -o out --trace-passes")
    assert done.returncode == 0, done.stderr
    assert "== fold: " in done.stdout and "-    return x * 10 + 2 * 3\n+    return x * 10 + 6" in done.stdout
    assert htp.load("out", registry=registry)(2) == 26


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("compile formula.py:line", "did you mean `formulas.py`"),
        ("compile formulas.py:lien", "did you mean `line`"),
        ("compile formulas.py", "known programs: half, line, square"),
        ("compile formulas.py:plain", "not an HTP program"),
        ("compile formulas.py:line --target gpu", "known targets: stack"),
        ("compile formulas.py:line --set slope", "NAME=VALUE"),
        ("compile formulas.py:half", "toy.floordiv"),
        ("compile raises.py:f", "raises.py:2"),
        ("compile unfinished.py:f", "unfinished.py:1"),
        ("compil", "did you mean `compile`"),
    ],
)
def test_bad_input_gets_one_message_and_no_package(cli, line, said):
    Path("raises.py").write_text("x = 1\nimport no_such_module\n")
    Path("unfinished.py").write_text("def f(:\n")
    done = cli(f"{line} -o out")
    assert done.returncode == 1 and said in done.stderr
    assert done.stderr.startswith("error[") and done.stderr.count("error[") == 1 and "Traceback" not in done.stderr
    assert not Path("out").exists()


def test_a_broken_plugin_is_listed_and_the_rest_work(cli, install):
    install("wreck", "no_such_module")
    report = json.loads(cli("plugins list --json").stdout)
    assert {plugin["name"]: plugin["ok"] for plugin in report["plugins"]} == {"core": True, "toy": True, "wreck": False}
    assert "`wreck`" in report["problems"][0]["message"]
    assert cli("compile formulas.py:line").returncode == 0
    assert "plugin `wreck` is broken" in cli("compile formulas.py:line --target wreck").stderr


def test_commands_are_imported_only_when_used_or_checked(cli, install):
    install("verbs", "verbs")
    Path("site/verbs.py").write_text(
        "import click, htp\n"
        "hello = click.command('hello')(lambda: print('hello there'))\n"
        "htp_extensions = htp.hookimpl(lambda: [\n"
        "    htp.Extension('command', 'hello', 'verbs:hello'),\n"
        "    htp.Extension('plugins-command', 'hello', 'verbs:hello'),\n"
        "    htp.Extension('command', 'heavy', 'no_such_module:command', summary='Lifts things.')])"
    )
    assert cli("hello").stdout == cli("plugins hello").stdout == "hello there\n"
    assert "Lifts things." in cli("--help").stdout
    checked = cli("plugins list --check")
    assert checked.returncode == 1 and checked.stderr.count("error[") == 1 and "`heavy` does not load" in checked.stderr


def test_a_plugin_adds_an_option_that_changes_the_program(cli, install, registry):
    install("tilt", "tilt")
    Path("site/tilt.py").write_text(
        "import htp\n"
        "tilt = lambda program, text: program.specialize(slope=int(text))\n"
        "htp_extensions = htp.hookimpl(lambda: [htp.Extension('program-option', 'tilt', 'tilt:tilt')])"
    )
    assert cli("compile formulas.py:line --tilt 10 -o out").stderr == ""
    assert htp.load("out", registry=registry)(2) == 26


def test_the_bundle_beside_the_parts_is_reported(cli, install):
    for distribution in ("htp-all", "htp-core"):
        install("toy", "htp_toy.plugin", distribution)
    done = cli("plugins list")
    assert done.stderr.count("error[") == 1 and "plugin.mixed-install" in done.stderr
    assert "backend     stack" in done.stdout


def test_a_files_own_programs_are_listed_without_those_it_imports(formulas):
    Path("more.py").write_text("from formulas import formula, line\n@formula\ndef own(x):\n    return x\n")
    assert list(load_programs("more.py")) == ["own"]
    assert list(load_programs("more.py:line")) == ["line"]


def test_assignments():
    assert parse_assignments(["M=1, N=2", "shape=(3,4),T=f32"]) == {"M": "1", "N": "2", "shape": "(3,4)", "T": "f32"}
    with pytest.raises(htp.Error, match="two values"):
        parse_assignments(["M=1", "M=2"])
