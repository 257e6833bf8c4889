"""An outsider's island, installed through an entry point, takes one loop of a kernel through MLIR and back."""

import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import htp
import htp_tile as tl
from htp_tile import normal

OUTSIDER = Path(__file__).parent / "outsider"
N = tl.dims("N")


@tl.kernel
def accumulate(x: tl.Tensor[tl.f32, N], y: tl.Tensor[tl.f32, N], steps: int):
    for n in tl.parallel(N):
        tile = x[n]
        for _ in range(steps):
            y[n] = y[n] * (tile * tile + 1.0) - tile


@pytest.fixture
def registry(tmp_path, monkeypatch):
    """The installed plugins, with the outsider's among them as pip would leave it."""
    project = tomllib.loads((OUTSIDER / "pyproject.toml").read_text())["project"]
    info = tmp_path / "htp_hoist-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: {project['version']}\n")
    (info / "entry_points.txt").write_text(f"[htp]\nhoist = {project['entry-points']['htp']['hoist']}\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend(OUTSIDER / "src")
    return htp.Registry()


def arithmetic_in_the_inner_loop(package, snapshot):
    entry = normal.parse(package.read(snapshot).decode()).entry
    (loop,) = (each for each in normal.walk(entry.body) if isinstance(each, normal.Loop) and not each.parallel)
    return [op.name for op in loop.body if op.intrinsic.elementwise]


def test_installing_it_changes_no_pipeline(registry, target):
    assert "mlir-hoist" in [extension.name for extension in registry.extensions("island")]
    package = htp.compile(accumulate, target, registry=registry)
    assert "mlir-hoist" not in [each["name"] for each in package.manifest["passes"]]


def test_it_joins_a_slot_hoists_with_mlir_and_the_answer_stays_right(registry, target):
    config = replace(htp.Config.find(), passes=("mlir-hoist",))
    package = htp.compile(accumulate, target, registry=registry, config=config)
    assert arithmetic_in_the_inner_loop(package, "ir/00-capture.py") == ["op.mul", "op.add", "op.mul", "op.sub"]
    assert arithmetic_in_the_inner_loop(package, "ir/01-mlir-hoist.py") == ["op.mul", "op.sub"]
    before, after = (package.read(f"ir/01-mlir-hoist{end}").decode() for end in (".mlir", ".out.mlir"))
    assert before.index("scf.for") < before.index("arith.addf") and after.index("arith.addf") < after.index("scf.for")

    x, y = np.linspace(-1, 1, 37, dtype=np.float32), np.arange(37, dtype=np.float32)
    expected = y.copy()
    for _ in range(3):
        expected = expected * (x * x + 1) - x
    package(x, y, 3)
    np.testing.assert_allclose(y, expected, rtol=1e-6)
