"""An outsider's island, installed through an entry point, takes one loop of a tile program through MLIR and back."""

import ast
import tomllib
import types
from pathlib import Path

import numpy as np
import pytest

import htp
from htp_tile import normal
from htp_tile.dtypes import f32
from htp_tile.reference import run_function
from htp_tile.signature import Parameter, Signature

OUTSIDER = Path(__file__).parent / "outsider"


class built(htp.Program):
    """A function that writes the normal form of a program over two vectors of 8."""

    def capture(self, context):
        with normal.Builder(where=self.source.locate(self.source.node)) as builder:
            self.function(builder, *(builder.parameter(name, normal.TensorType(f32, (8,))) for name in "xy"))
        signature = Signature(self.name, parameters=(Parameter("x", f32, (8,)), Parameter("y", f32, (8,), True)))
        return normal.TileUnit(self.name, [builder.finish(self.name)], signature, builder.names)


class SnapshotBackend(htp.Backend):
    def resolve(self, variant):
        return htp.Target("snapshot")

    def pipelines(self, target):
        return [htp.Pipeline("default", [htp.Slot("tile.rewrites")])]

    def emit(self, unit, context):
        unit.files["codegen/program.py"] = unit.render().encode()


@built
def accumulate(builder, x, y):
    tile = builder.op("load", x)
    with builder.range(0, 3):
        so_far = builder.op("load", y)
        gain = tile * tile + 1.0
        builder.do("store", y, so_far * gain - tile)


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
    backend = types.ModuleType("snapshot_plugin")
    backend.htp_extensions = htp.hookimpl(lambda: [htp.Extension("backend", "snapshot", SnapshotBackend)])
    return htp.Registry({"snapshot": backend})


def compile_with(registry, *passes):
    config = htp.Config(passes=passes, cache_dir=htp.Config.find().cache_dir)
    return htp.compile(accumulate, "snapshot", registry=registry, config=config)


def calls_in_loop(package):
    (loop,) = (node for node in ast.walk(ast.parse(package.read("codegen/program.py"))) if isinstance(node, ast.For))
    return [ast.unparse(statement.value.func) for statement in loop.body]


def test_installing_it_changes_no_pipeline(registry):
    assert "mlir-hoist" in [extension.name for extension in registry.extensions("island")]
    package = compile_with(registry)
    assert package.manifest["passes"] == []
    assert calls_in_loop(package) == ["op.load", "op.mul", "op.add", "op.mul", "op.sub", "op.store"]


def test_it_joins_a_slot_hoists_with_mlir_and_the_answer_stays_right(registry):
    package = compile_with(registry, "mlir-hoist")
    assert calls_in_loop(package) == ["op.load", "op.mul", "op.sub", "op.store"]
    before, after = (package.read(f"ir/01-mlir-hoist{end}").decode() for end in (".mlir", ".out.mlir"))
    assert before.index("scf.for") < before.index("arith.addf") and after.index("arith.addf") < after.index("scf.for")

    x, y = np.linspace(-1, 1, 8, dtype=np.float32), np.arange(8, dtype=np.float32)
    expected = y.copy()
    for _ in range(3):
        expected = expected * (x * x + 1) - x
    run_function(normal.parse(package.read("codegen/program.py").decode()).functions, "accumulate", x, y)
    np.testing.assert_array_equal(y, expected)
