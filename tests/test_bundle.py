"""The root bundle repeats its members' packages, entry points and dependencies. They must agree."""

import tomllib
from pathlib import Path

import htp

ROOT = Path(__file__).parent.parent
BUNDLE = tomllib.loads((ROOT / "pyproject.toml").read_text())
MEMBERS = {
    folder.relative_to(ROOT).as_posix(): tomllib.loads((folder / "pyproject.toml").read_text())
    for folder in [ROOT / "core", *ROOT.glob("plugins/htp-*")]
}
PROJECTS = [member["project"] for member in MEMBERS.values()]
NEEDS = {need for project in PROJECTS for need in project["dependencies"]}
EXTRAS = {need for project in PROJECTS for extra in project.get("optional-dependencies", {}).values() for need in extra}
SIBLINGS = {need for need in NEEDS | EXTRAS if need.startswith("htp-")}


def packages(pyproject):
    return pyproject["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]


def test_it_ships_and_checks_every_members_package():
    paths = {f"{folder}/{package}" for folder, member in MEMBERS.items() for package in packages(member)}
    assert set(packages(BUNDLE)) == paths
    assert all((ROOT / path / "py.typed").exists() for path in paths)
    names = {Path(path).name for path in paths}
    assert set(BUNDLE["tool"]["mypy"]["packages"]) == set(BUNDLE["tool"]["importlinter"]["root_packages"]) == names


def test_it_has_every_members_entry_points():
    points = [point for project in PROJECTS for point in project.get("entry-points", {}).get("htp", {}).items()]
    assert sorted(BUNDLE["project"]["entry-points"]["htp"].items()) == sorted(points)
    assert BUNDLE["project"]["scripts"] == MEMBERS["core"]["project"]["scripts"]


def test_it_requires_exactly_its_members_third_party_packages():
    assert set(BUNDLE["project"]["dependencies"]) == NEEDS - SIBLINGS


def test_no_install_can_take_a_sibling_from_an_index():
    assert "+" in htp.__version__, "an index refuses local versions, so it can never offer one"
    assert {project["version"] for project in [BUNDLE["project"], *PROJECTS]} == {htp.__version__}
    assert {f"{project['name']}=={htp.__version__}" for project in PROJECTS} >= SIBLINGS
    assert {sibling.partition("==")[0] for sibling in SIBLINGS} <= set(BUNDLE["tool"]["uv"]["sources"])
