import json
import shutil
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

import htp


@pytest.fixture
def build(formulas, registry):
    return lambda out="out", name="line": htp.compile(getattr(formulas, name), "stack:small", out, registry=registry)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def test_the_manifest_follows_its_schema_and_is_reproducible(build, tmp_path):
    package = build("one")
    jsonschema.validate(package.manifest, json.loads((files("htp") / "manifest.schema.json").read_text()))
    assert contents("one") == contents(build("deep/two").path)
    assert str(tmp_path) not in json.dumps(package.manifest)
    assert set(package.manifest["versions"]) == {"core", "toy"}
    assert package.target.hardware.space("stack").capacity == 64


def test_a_package_runs_after_it_is_moved_and_even_once_it_is_gone(build, registry):
    package = htp.load(shutil.move(build().path, "ünï code"), registry=registry)
    shutil.rmtree("ünï code")
    assert package(2, slope=10) == 26


def edit(change):
    def apply(folder):
        manifest = json.loads((folder / "manifest.json").read_text())
        change(manifest)
        (folder / "manifest.json").write_text(json.dumps(manifest))

    return apply


def link_out(folder):
    file = folder / "codegen/program.stack"
    file.symlink_to(file.rename(folder.parent / "elsewhere"))


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda folder: (folder / "codegen/program.stack").write_text("1"), "package.damaged.*program.stack"),
        (lambda folder: (folder / "ir/00-capture.py").unlink(), "package.damaged.*00-capture.py.*missing"),
        (lambda folder: (folder / "manifest.json").write_bytes(b"{\xff"), "package.damaged.*manifest.json"),
        (lambda folder: (folder / "manifest.json").write_text("[]"), "package.damaged.*manifest.json"),
        (lambda folder: (folder / "manifest.json").unlink(), "package.not-found.*manifest.json"),
        (shutil.rmtree, "package.not-found.*no such folder"),
        (edit(lambda manifest: manifest.pop("target")), "package.damaged.*`target`"),
        (edit(lambda manifest: manifest.update(format=2)), "package.too-new.*manifest.json"),
        (edit(lambda manifest: manifest["artifacts"][0].update(path="ir/../../formulas.py")), "damaged.*cannot be"),
        (link_out, "package.damaged.*program.stack.*out of the package"),
    ],
)
def test_a_damaged_package_is_refused_by_file_name(build, registry, damage, said):
    damage(build().path)
    with pytest.raises(htp.Error, match=said):
        htp.load("out", registry=registry)


def test_a_missing_binding_or_simulator_is_named(build):
    with pytest.raises(htp.Error, match="simulate.unsupported"):
        build().simulate(1, 2)
    with pytest.raises(htp.Error, match="package.no-binding.*stack"):
        htp.load("out", registry=htp.Registry(installed=False))(1, 2)


def test_compiling_over_a_package_replaces_only_its_own_files(build):
    build()
    mine = {"notes.txt": b"mine", "ir/sketch.py": b"mine too"}
    for path, data in mine.items():
        Path("out", path).write_bytes(data)
    build("out", "square")
    assert contents("out") == {**contents(build("clean", "square").path), **mine}


@pytest.mark.parametrize("path", ["out", "out/manifest.json", "out/codegen", "out/ir/00-capture.py"])
def test_a_file_in_the_way_is_left_alone(build, tmp_path, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(htp.Error, match=f"output.occupied.*{path}"):
        build()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("out", ["out", "new"])
def test_a_full_disk_leaves_everything_as_it_was(build, tmp_path, monkeypatch, out):
    build()
    before, write = contents(tmp_path), Path.write_bytes

    def fill_up(path, data):
        if path.name == "manifest.json":
            raise OSError(28, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(htp.Error, match="output.unwritable.*No space"):
        build(out, "square")
    assert contents(tmp_path) == before and not Path("new").exists()


def test_a_binding_builds_once_simulates_traces_and_synchronizes(build, plugin):
    class Device(htp.Binding):
        builds, pending = 0, None

        def build(self, package):
            self.builds += 1
            (package.build_dir() / "linked").write_text("ready")

        def load(self, package):
            return (package.build_dir() / "linked").read_text

        def simulate(self, package):
            return lambda: "simulated"

        @contextmanager
        def trace(self, package, sink):
            yield sink({"name": package.name})

        def synchronize(self):
            error, self.pending = self.pending, None
            if error:
                raise error

    device, events = Device(), []
    registry = htp.Registry({"device": plugin(htp.Extension("binding", "stack", device))}, installed=False)
    package = htp.load(build().path, registry=registry)
    assert (package.simulate(), device.builds) == ("simulated", 0)
    with package.trace(events.append):
        assert (package(), package(), device.builds) == ("ready", "ready", 1)
    assert events == [{"name": "line"}]
    device.pending = htp.Error("toy.late", "an earlier launch failed")
    with pytest.raises(htp.Error, match="toy.late"):
        htp.synchronize()
