"""The core stays small, and cheap to start."""

import ast
import sys
from pathlib import Path

import htp

SOURCES = sorted(Path(htp.__file__).parent.rglob("*.py"))
THIRD_PARTY = {"click", "importlib_metadata", "platformdirs", "pluggy", "tomli", "typeguard"}


def test_the_core_is_small():
    lines = {path: path.read_text().splitlines() for path in SOURCES}
    assert sum(1 for file in lines.values() for line in file if line.strip()) <= 2400
    assert [path.name for path, file in lines.items() if len(file) > 400] == []


def test_the_core_imports_only_what_it_declares():
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]
    modules = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules += [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - {"htp"} == THIRD_PARTY


def imported_by(python, script):
    done = python("-c", f"{script}\nimport sys; print(*sys.modules)")
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_importing_the_core_imports_nothing_slow(python):
    assert imported_by(python, "import htp") & THIRD_PARTY == {"pluggy"}


def test_a_cache_hit_imports_no_pass_and_nothing_slow(python, formulas):
    script = "import formulas; assert formulas.line(2, 10) == 26"
    assert "htp_toy.passes" in imported_by(python, script)
    assert not imported_by(python, script) & {"htp_toy.passes", "click", "typeguard"}


def test_running_a_package_imports_only_its_binding(python, formulas, registry):
    htp.compile(formulas.line, out="out", registry=registry)
    modules = imported_by(python, "import htp; assert htp.load('out')(2, 10) == 26")
    assert {module for module in modules if module.startswith("htp_toy.")} == {"htp_toy.plugin", "htp_toy.binding"}
