"""The core's tests see the toy plugin and nothing else."""

import os
import subprocess
import sys
import types
from pathlib import Path

import pytest

import htp

TOY_SOURCE = Path(__file__).parent / "toy_plugin" / "src"
sys.path.append(str(TOY_SOURCE))

FORMULAS = """\
from htp_toy.dialect import formula

@formula
def line(x, slope):
    return x * slope + 2 * 3

@formula
def square(x):
    return x ** 2

@formula
def half(x):
    return 1 + x // 2

def plain(x):
    return x
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Each test has a working folder and a cache of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HTP_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def plugin():
    """`plugin(*extensions)` is a plugin module that offers them."""

    def make(*extensions):
        module = types.ModuleType("throwaway")
        module.htp_extensions = htp.hookimpl(lambda: list(extensions))
        return module

    return make


@pytest.fixture(scope="session")
def toy_registry(plugin):
    """`toy_registry(*extensions)` has the toy plugin, and a plugin `other` with the extensions."""
    from htp_toy import plugin as toy

    return lambda *extensions: htp.Registry({"toy": toy, "other": plugin(*extensions)}, installed=False)


@pytest.fixture
def registry(toy_registry):
    return toy_registry()


@pytest.fixture
def formulas(tmp_path):
    """The programs of a `formulas.py` in the working folder."""
    from htp.cli import load_programs

    (tmp_path / "formulas.py").write_text(FORMULAS)
    return types.SimpleNamespace(**load_programs("formulas.py"))


@pytest.fixture
def install(tmp_path):
    """`install(name, module)` gives the `python` fixture's processes an entry point."""

    def add(name, module, distribution=None):
        distribution = distribution or name
        info = tmp_path / "site" / f"{distribution.replace('-', '_')}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {distribution}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[htp]\n{name} = {module}\n")

    return add


@pytest.fixture
def python(tmp_path, install):
    """`python(*args)` runs a new process in which the toy plugin is installed, and the product's are switched off."""
    from importlib.metadata import entry_points

    htp.registry()  # made once for the process, so it must not be made under the settings below
    install("toy", "htp_toy.plugin")
    (tmp_path / "htp.toml").write_text(f"[plugins]\ndisable = {sorted(entry_points(group='htp').names)}\n")

    def run(*args):
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(tmp_path / "site"), str(TOY_SOURCE)])}
        return subprocess.run([sys.executable, *args], env=environment, capture_output=True, text=True, timeout=120)

    return run
