"""docs/api.md lists the public names. The packages export those, and the manual and the examples use no others."""

import re
from importlib import import_module
from pathlib import Path

import htp

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "api.md"
PUBLIC = {module: set(names.split()) for module, names in re.findall(r"\| `(\S+)` \| `(.+?)` \|", PAGE.read_text())}
MODULES = {
    ".".join(path.relative_to(source).with_suffix("").parts).removesuffix(".__init__")
    for source in [ROOT / "core" / "src", *ROOT.glob("plugins/*/src")]
    for path in source.rglob("*.py")
}
PACKAGES = {module for module in MODULES if "." not in module}
MANUAL = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if path != PAGE}
OUTSIDERS = ["examples/**/*.py", "plugins/htp-tools/src/**/templates/**/*.py.in", "tests/outsiders/htp_*.py"]


def test_each_module_exports_what_the_page_lists():
    for name in sorted({*PUBLIC, *PACKAGES}):
        module, listed = import_module(name), PUBLIC.get(name, set())
        assert set(getattr(module, "__all__", listed)) == listed, name
        assert [each for each in listed if not hasattr(module, each)] == [], name


def test_no_module_hides_a_public_name_once_imported():
    assert MODULES & {f"{module}.{name}" for module, names in PUBLIC.items() for name in names} == set()


def test_the_manual_has_every_name_of_a_top_package():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`\n]+`", "\n".join(MANUAL.values())))))
    assert [f"{top}.{name}" for top in PACKAGES for name in PUBLIC.get(top, set()) - words] == []


def test_the_base_of_every_kind_of_extension_is_public():
    registry = htp.registry()
    public = {id(getattr(import_module(module), name)) for module, names in PUBLIC.items() for name in names}
    kinds = [kind.name for kind in registry.extensions("kind") if kind.module in MODULES]
    assert "island" in kinds
    assert [kind for kind in kinds if id(registry.load("kind", kind)) not in public] == []


def used_in(code):
    """The full names of what some code imports from HTP, and of those things' attributes."""
    code = re.sub(r"\"[^\"\n]*\"|#.*", "", code)
    bound = {alias or module: module for module, alias in re.findall(r"(?m)^ *import (htp[\w.]*)(?: as (\w+))?", code)}
    for module, names in re.findall(r"from (htp[\w.]*) import (\([^)]*|.*)", code):
        bound |= {alias or name: f"{module}.{name}" for name, alias in re.findall(r"(\w+)(?: as (\w+))?", names)}
    attributes = re.findall(r"(?<![\w.])(\w+)(\.[\w.]*\w)", code)
    return {*bound.values(), *(bound[head] + rest for head, rest in attributes if head in bound)}


def is_private(dotted):
    module, *rest = dotted.split(".")
    while rest and rest[0] not in PUBLIC.get(module, ()):
        module = f"{module}.{rest.pop(0)}"
        if module not in MODULES:
            return module.partition(".")[0] in PACKAGES
    return False


def test_the_manual_and_the_examples_use_only_public_names():
    used = {path: used_in(path.read_text()) for pattern in OUTSIDERS for path in ROOT.glob(pattern)}
    for path, text in MANUAL.items():
        blocks = "\n".join(re.findall(r"(?ms)^```py(?:thon)?\n(.*?)^```$", text))
        used[path] = used_in(blocks) | set(re.findall(r"`(htp_\w+\.[\w.]*\w)", text))
    assert "htp_tile.normal.Rewriter" in used[ROOT / "docs" / "normal-form.md"]
    assert is_private("htp_tile.frontend.Guards")
    assert sorted(f"{path.name}: {name}" for path, names in used.items() for name in names if is_private(name)) == []
