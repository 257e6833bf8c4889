import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import htp
from htp.cli import load_program


@pytest.fixture
def jit(formulas, registry, monkeypatch, capsys):
    """`jit(program, ...)` gives the package, and why it was compiled: "" if the cache had it."""
    monkeypatch.setenv("HTP_LOG", "compile")

    def run(program=formulas.line, *args, **options):
        package = htp.compile(program, *args, registry=registry, **options)
        return package, capsys.readouterr().err.strip().split(": ", 2)[-1]

    return run


def test_each_compile_says_why(jit, formulas):
    assert [jit()[1], jit()[1]] == ["first compile", ""]
    assert jit(formulas.line, "stack:small")[1] == "the target changed"
    assert jit(formulas.line, "stack:small", pipeline="plain")[1] == "the pipeline changed"
    Path("htp.toml").write_text("[options.toy]\nlevel = 2")
    assert jit(formulas.line, "stack:small", pipeline="plain", reason="asked")[1] == "asked; htp.toml changed"
    assert "the input `constants`" in jit(formulas.line.specialize(slope=2))[1]


def test_a_changed_global_is_seen(jit, formulas):
    Path("scaled.py").write_text("from htp_toy.dialect import formula\n@formula\ndef f(x):\n    return x * SCALE\n")
    program = load_program("scaled.py")
    for scale, why in [(2, "first compile"), (3, "the captured program changed"), (2, "")]:
        program.function.__globals__["SCALE"] = scale
        package, said = jit(program)
        assert (package(10), said) == (10 * scale, why)


def test_a_change_to_a_plugins_code_is_seen(python, install, formulas, monkeypatch):
    monkeypatch.setenv("HTP_LOG", "compile")
    install("extra", "extra")
    logs = []
    for comment in ("", "# edited"):
        Path("site/extra.py").write_text(f"import htp\nhtp_extensions = htp.hookimpl(lambda: []) {comment}")
        logs.append(python("-c", "import formulas; formulas.line(1, 2); formulas.line(3, 4)").stderr)
    assert logs == [
        "htp: compiling line for stack: first compile\n",
        "htp: compiling line for stack: the code of plugin `extra` changed\n",
    ]


@pytest.mark.parametrize(("path", "old", "new"), [("codegen/program.stack", "6", "7"), ("manifest.json", '"x"', '"y"')])
def test_a_damaged_entry_is_rebuilt(jit, path, old, new):
    file = jit()[0].path / path
    file.write_text(file.read_text().replace(old, new))
    package, why = jit()
    assert (package(2, 10), why, jit()[1]) == (26, "its cache entry was damaged", "")


def test_a_cache_that_cannot_be_written_is_not_fatal(jit, cache):
    cache.write_text("a file where the folder should be")
    package, _ = jit()
    assert package(2, 10) == 26
    assert (package.path / "manifest.json").exists() and package.build_dir().is_dir()


def test_the_least_recently_used_entries_go_first(jit, formulas, cache, monkeypatch):
    def size():
        return sum(file.stat().st_size for file in cache.glob("*/**/*") if file.is_file())

    programs = [formulas.line.specialize(slope=slope) for slope in range(5)]
    paths = [jit(program)[0].path for program in programs[:4]]
    for age, path in enumerate(paths):
        os.utime(path, (age, age))
    limit = size() + 100
    monkeypatch.setenv("HTP_CACHE_SIZE", str(limit))
    jit(programs[0])
    paths.append(jit(programs[4])[0].path)
    assert paths[0].exists() and not paths[1].exists() and paths[3].exists() and paths[4].exists()
    assert size() <= limit


def test_threads_share_one_compile(formulas, registry, monkeypatch, capsys):
    monkeypatch.setenv("HTP_LOG", "compile")
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: htp.compile(formulas.line, registry=registry)(x, 1), range(16)))
    assert results == list(range(6, 22))
    assert capsys.readouterr().err.count("compiling") == 1


def test_processes_that_evict_each_others_entries_stay_right(python, formulas, monkeypatch):
    monkeypatch.setenv("HTP_CACHE_SIZE", "4kB")
    script = "from formulas import line; print(sum(line.specialize(slope=s % 5)(1) for s in range(20)))"
    with ThreadPoolExecutor(3) as pool:
        outcomes = list(pool.map(lambda _: python("-c", script), range(3)))
    assert [(outcome.stdout, outcome.stderr) for outcome in outcomes] == [("160\n", "")] * 3


def test_the_cache_command_shows_and_clears_only_its_own_files(jit, python, cache):
    jit()
    (cache / "packages" / "mine.txt").write_text("mine")
    assert json.loads(python("-m", "htp", "cache", "show", "--json").stdout)["packages"] == 1
    assert "removed 1 package " in python("-m", "htp", "cache", "clear").stdout
    assert "packages  0" in python("-m", "htp", "cache").stdout
    assert [file.name for file in cache.rglob("*") if file.is_file()] == ["mine.txt"]
