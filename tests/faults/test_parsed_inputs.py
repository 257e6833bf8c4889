"""A damaged input works or is refused. `HTP_SLOW_TESTS=1` damages each more often, and also writes reports."""

import json
import os
from functools import reduce
from operator import getitem
from pathlib import Path

import numpy as np
import pytest
from parsed_inputs import PACKAGES, SUBJECTS, faults, package_files, pick

import htp
from htp.config import Config
from htp_aie.host.program import Program as AieProgram
from htp_pto.runtime.program import Program as PtoProgram

IS_LONG = os.environ.get("HTP_SLOW_TESTS") == "1"
QUICK = [each for each in SUBJECTS if not each.endswith(("-report", "-open", "-matmul", "-run"))]
REPORT = "report --no-run -o page.html"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def changed(data, keys, value):
    content = json.loads(data)
    reduce(getitem, keys[:-1], content)[keys[-1]] = value
    return json.dumps(content).encode()


@pytest.mark.parametrize("subject", SUBJECTS if IS_LONG else QUICK)
def test_seeded_damage(subject):
    if subject == "pto-run" and not os.environ.get("PTO_ISA_ROOT"):
        pytest.skip("PTO_ISA_ROOT is not set")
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
    assert use(sound) and not use(changed(sound, keys, value))


@pytest.mark.parametrize(
    "keys, value",
    [
        (("directions", 2), "in"),
        (("parameters", 0, "dtype"), "f32"),
        (("parameters", 1, "direction"), None),
        (("parameters", 3, "dtype"), "i32"),
        (("kernels", 0, "core"), []),
    ],
)
def test_a_pto_plan_that_contradicts_the_manifest_is_refused(keys, value):
    ((sound, _, use),) = package_files(lambda: pick, "pto", [], "launch.json")
    use(changed(sound, keys, value))
    with pytest.raises(htp.Error, match=r"launch\.json is damaged"):
        PtoProgram(htp.load("package"))


@pytest.mark.parametrize("target", ["pto", "aie"])
def test_a_damaged_check_is_refused_when_it_fails(target):
    ((sound, _, use),) = package_files(lambda: pick.specialize(N=64), target, [], "launch.json")
    site = next(iter(json.loads(sound)["sites"]))

    def code_with(data):
        use(data)
        program = (PtoProgram if target == "pto" else AieProgram)(htp.load("package"))
        if target == "pto":
            status = [int(site), *[0] * 7]
        else:
            status = [np.zeros(size, np.uint8) for size in program.plan.buffers]
            program._status(status)[0, 0] = int(site)
        with pytest.raises(htp.Error) as raised:
            program.raise_failure(status)
        return raised.value.code

    assert code_with(sound) == "run.index-out-of-range"
    for keys, value in [(["message"], "{9}"), (["message"], 1), (["where"], "x"), (["where", "column"], "x")]:
        assert code_with(changed(sound, ("sites", site, *keys), value)) == "package.damaged"


@pytest.mark.parametrize(
    "old, new",
    [(b"cuts=", b"cut="), (b"mesh.run(", b"mesh.run" + b"(-" * 20_000), (b"mesh.run(", b"#"), (b"mesh.run(", b"\xff")],
    ids=["attribute", "nesting", "no run", "encoding"],
)
def test_a_damaged_mesh_program_is_refused(old, new):
    ((sound, _, use),) = package_files(*PACKAGES["mesh"], "mesh.py")
    assert not use(sound.replace(old, new))


@pytest.mark.parametrize("device", [-1, 0.5, "x", None])
def test_a_device_that_is_no_rank_is_refused(device):
    ((sound, _, use),) = SUBJECTS["segment-ranks"]()
    with pytest.raises(htp.Error, match=r"plan\.json is damaged"):
        use(changed(sound, ("steps", -1, "device"), device))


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
