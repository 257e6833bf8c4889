"""The docs' examples run, their links lead somewhere, and every error code is explained."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/*.md")])
SOURCES = sorted([*ROOT.glob("core/src/**/*.py"), *ROOT.glob("plugins/*/src/**/*.py")])
CODE = re.compile(r"[a-z][a-z0-9-]*(\.[a-z0-9][a-z0-9-]*)+")
OPTIONAL = {"import torch": "torch", "import jax": "jax", "stablehlo.": "jaxlib"}


def examples(page):
    return re.findall(r"^```python\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_a_pages_python_blocks_run_as_one_file(page, tmp_path):
    for use, optional in OPTIONAL.items():
        if any(use in block for block in examples(page)):
            pytest.importorskip(optional)
    (tmp_path / "page.py").write_text("\n\n".join(examples(page)))
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr


def links(page):
    """The file and the heading that each local link names."""
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    found = re.findall(r"\]\(([^)#:\s]*)#?([^):\s]*)\)", prose)
    return [(page.parent / (path or page.name), heading) for path, heading in found]


def headings(page):
    titles = re.findall(r"^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_links_lead_to_files_and_headings():
    broken = [
        f"{page.name}: {file.name}#{heading}"
        for page in PAGES
        for file, heading in links(page)
        if not file.exists() or (heading and heading not in headings(file))
    ]
    assert broken == []


def test_the_index_has_every_page():
    index = ROOT / "docs/README.md"
    assert set(ROOT.glob("docs/*.md")) - {file for file, _ in links(index)} == {index}


def error_codes():
    """Literal codes given to `Error(...)`, or to any function of ours with a parameter called `code`."""
    nodes = [node for path in SOURCES for node in ast.walk(ast.parse(path.read_text()))]
    takers = {"Error"} | {
        node.name
        for node in nodes
        if isinstance(node, ast.FunctionDef) and any(arg.arg == "code" for arg in node.args.args + node.args.kwonlyargs)
    }
    arguments = [
        argument
        for node in nodes
        if isinstance(node, ast.Call) and getattr(node.func, "attr", getattr(node.func, "id", None)) in takers
        for argument in [*node.args, *(keyword.value for keyword in node.keywords if keyword.arg == "code")]
    ]
    choices = [side for node in arguments if isinstance(node, ast.IfExp) for side in (node.body, node.orelse)]
    literals = {node.value for node in arguments + choices if isinstance(node, ast.Constant)}
    return {literal for literal in literals if isinstance(literal, str) and CODE.fullmatch(literal)}


def test_every_error_code_has_a_row():
    rows = "".join(page.read_text() for page in ROOT.glob("docs/errors*.md"))
    documented = set(re.findall(r"^\|\s*`([^`]+)`\s*\|.*\w.*\|.*\w.*\|$", rows, re.MULTILINE))
    codes = error_codes()
    assert "package.damaged" in codes
    assert sorted(codes - documented) == []
