"""Packages that an earlier HTP stored still run, and a file of a later format is refused by name."""

import hashlib
import json
import platform
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import htp
import htp_tools
from htp_aie import report as aie_report
from htp_pto import report as pto_report

X = np.arange(40, dtype=np.float32)
ON_X86 = pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it holds x86-64 code")


@pytest.fixture
def stored(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("format-1.zip")) as archive:
        archive.extractall(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "name", ["numpy", "workload", "mesh", *(pytest.param(each, marks=ON_X86) for each in ("cpu", "pipeline", "plan"))]
)
def test_a_stored_package_runs(stored, name):
    assert np.array_equal(htp.load(stored / name)(X), 2 * X)


@ON_X86
def test_a_stored_package_leaves_the_calls_of_newer_ones_free_of_python(stored):
    script = f"""
import sys, htp, numpy as np, store_packages
x, entered = np.ones(4, np.float32), []
assert htp.load({str(stored / "cpu")!r})(x)[0] == 2
call = htp.compile(store_packages.kernel, "cpu").function()
sys.setprofile(lambda frame, event, _: event == "call" and entered.append(frame.f_code.co_name))
y = call(x)
sys.setprofile(None)
print(entered, y[0])
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.stdout == "[] 2.0\n", done.stderr


@pytest.mark.parametrize("name", ["cuda", "aie", "aie-open"])
def test_a_stored_package_is_simulated(stored, name):
    assert np.array_equal(htp.load(stored / name).simulate(X), 2 * X)


def test_a_stored_ascend_package_is_read(stored):
    assert pto_report.measure(htp.load(stored / "pto"), N=40)["bytes_read"] == X.nbytes


def call(package):
    package(X)


def simulate(package):
    package.simulate(X)


def draw(package):
    for view in package.registry.extensions("view"):
        package.registry.load("view", view.name)(package)


def anatomy(package):
    list(package.registry.load("anatomy", package.target.backend)().memory(package, {"N": 40}))


@pytest.mark.parametrize(("version", "code"), [(2, "package.too-new"), ("one", "package.damaged")])
@pytest.mark.parametrize(
    ("name", "path", "key", "use"),
    [
        ("cpu", "codegen/launch.json", "abi", call),
        ("cuda", "codegen/launch.json", "abi", simulate),
        ("cuda", "codegen/launch.json", "abi", anatomy),
        ("pto", "codegen/launch.json", "abi", simulate),
        ("pto", "codegen/report/speed.json", "format", anatomy),
        ("aie", "codegen/launch.json", "abi", aie_report.measure),
        ("aie-open", "codegen/launch.json", "abi", simulate),
        ("plan", "codegen/plan.json", "format", call),
        ("plan", "codegen/plan.json", "format", draw),
        ("workload", "ir/tasks.json", "format", draw),
        ("pipeline", "ir/networks.json", "format", draw),
        ("cpu", "ir/decisions.json", "format", htp_tools.explain),
    ],
)
def test_another_version_of_a_file_is_refused(stored, name, path, key, use, version, code):
    file, manifest = stored / name / path, stored / name / "manifest.json"
    old = file.read_bytes()
    assert json.loads(old)[key] == 1
    file.write_bytes(new := json.dumps({key: version}).encode())
    manifest.write_text(manifest.read_text().replace(*(hashlib.sha256(each).hexdigest() for each in (old, new))))
    with pytest.raises(htp.Error) as refusal:
        use(htp.load(stored / name))
    assert refusal.value.code == code and path in refusal.value.message
