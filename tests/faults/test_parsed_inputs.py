"""A damaged input works or is refused. `HTP_SLOW_TESTS=1` damages each more often, and also writes reports."""

import json
import os
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest
from parsed_inputs import PACKAGES, SUBJECTS, faults, package_files

import htp
from htp.config import Config

IS_LONG = os.environ.get("HTP_SLOW_TESTS") == "1"
QUICK = [each for each in SUBJECTS if not each.endswith(("-report", "-open", "-matmul", "-run"))]
REPORT = "report --no-run -o page.html"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("subject", SUBJECTS if IS_LONG else QUICK)
def test_seeded_damage(subject):
    count = 200 if IS_LONG else 12 if subject in PACKAGES else 40
    for seed, error in faults(subject, range(count)):
        raise AssertionError(f"seed {seed} of `{subject}` was not refused with a place or a way out") from error


@pytest.mark.parametrize(
    "subject, command, file, keys, value",
    [
        ("graph", "graph", "plan.json", ("steps", 0, "arguments", 0), {}),
        ("graph", "run --random N=8", "plan.json", ("results", 0), "unknown"),
        ("graph", REPORT, "plan.json", ("steps", 0, "arguments"), []),
        ("workload", "graph", "tasks.json", ("tasks", 0, "loops"), 1),
        ("pipeline", "graph", "networks.json", ("networks", 0, "processes", 0, "name"), {}),
        ("pipeline", "graph --format svg", "networks.json", ("networks", 0, "channels", 0, "to"), "nobody"),
        ("cpu", "explain", "decisions.json", ("decisions", 0, "why"), 1),
        ("cuda", REPORT, "launch.json", ("steps",), [{}]),
        ("aie", "run --random N=64 --simulate", "launch.json", ("fixed",), 1),
        ("aie-open", "run --random N=64 --simulate", "launch.json", ("specialises", "N"), 1),
        ("pto", REPORT, "speed.json", ("kernels", 0), {}),
    ],
)
def test_a_wrong_field_is_refused(subject, command, file, keys, value):
    program, target, _ = PACKAGES[subject]
    sound, _, use = next(x for x in package_files(program, target, [command]) if x[2].args[0].name == file)
    content = json.loads(sound)
    reduce(getitem, keys[:-1], content)[keys[-1]] = value
    assert use(sound) and not use(json.dumps(content).encode())


def test_a_flag_of_another_type_is_drawn():
    program, target, _ = PACKAGES["pipeline"]
    ((sound, _, use),) = package_files(program, target, ["graph"], "networks.json")
    content = json.loads(sound)
    content["networks"][0]["channels"][0]["affine"] = {}
    assert use(json.dumps(content).encode())


@pytest.mark.parametrize(
    "line, code",
    [
        (f"size = {'9' * 5000}", "config.syntax"),
        (f"size = {'[' * 5000}{']' * 5000}", "config.syntax"),
        (f"size = '{'9' * 400}MB'", "config.bad-value"),
        ('dir = "a\\u0000b"', "config.bad-value"),
    ],
    ids=["digits", "nesting", "size", "NUL"],
)
def test_extreme_settings_are_refused(line, code):
    Path("my.toml").write_text(f"[cache]\n{line}\n")
    with pytest.raises(htp.Error) as raised:
        Config.read("my.toml")
    assert raised.value.code == code
