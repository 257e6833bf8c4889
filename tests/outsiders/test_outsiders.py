"""An outsider's intrinsics, passes and element type, in real kernels."""

import json
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import htp_extras as extras
import numpy as np
import pytest

import htp
import htp_tile as tl
from htp.cli import main
from htp_passes import Expand, installed_handlers
from htp_tile import normal
from htp_tile.contracts import Handlers, find_handler

N = tl.dims("N")
Ints = tl.Tensor[tl.i32, N]
X = np.arange(-20, 17, dtype=np.int32) * 12


def applying(function):
    @tl.kernel
    def kernel(x: Ints) -> Ints:
        return function(x[:] + 1) - 1

    return kernel


@tl.kernel
def supported(x: Ints) -> tuple[Ints, Ints, Ints, Ints, int]:
    tile = x[:]
    scalar = extras.popcount(extras.lowest(x[0]) - 1)
    return extras.lowest(tile), extras.popcount(tile), extras.mirrored(tile + 1), extras.opaque(tile) + 1, scalar


def test_intrinsics_run_by_rewrites_and_by_handlers(target):
    htp.check(supported, target)
    *tiles, trailing_zeros = supported.on(target)(X)
    np.testing.assert_array_equal(tiles, [X & -X, np.bitwise_count(X.view(np.uint32)), X[::-1] + 1, X + 1])
    assert trailing_zeros == 4


@pytest.mark.parametrize("attempt", [htp.compile, htp.check])
@pytest.mark.parametrize(
    ("name", "capability", "reference"),
    [("swapped", "cpu.mlir", np.ndarray.byteswap), ("rolled", "vector.lowering", lambda x: np.roll(x, 1))],
)
def test_a_missing_handler_is_named(attempt, name, capability, reference):
    kernel = applying(getattr(extras, name))
    with pytest.raises(htp.Error) as caught:
        attempt(kernel, "cpu")
    error = caught.value
    assert error.code == "handler.unsupported" and f"`extras.{name}` on i32" in error.message
    assert f"a handler for `{capability}`" in str(error) and "function(x[:] + 1)" in error.where.text
    np.testing.assert_array_equal(kernel.on("numpy")(X), reference(X + 1) - 1)


@tl.kernel
def unsupported(x: Ints) -> Ints:
    return extras.swapped(extras.rolled(x[:]))


def test_the_check_command_names_every_missing_handler_and_compiles_nothing(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("HTP_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(SystemExit, match="1"):
        main(["check", f"{__file__}:unsupported", "--target", "cpu", "--json"])
    messages = [error["message"] for error in json.loads(capsys.readouterr().out)["errors"]]
    assert re.findall(r"extras\.(\w+)", " ".join(messages)) == ["rolled", "swapped"]
    assert not (tmp_path / "cache").exists()


@pytest.mark.parametrize("name", ["ping", "endless"])
def test_a_cycle_of_rewrites_is_an_error(name):
    with pytest.raises(htp.Error, match=r"extras\.(p.ng|endless)") as caught:
        htp.compile(applying(getattr(extras, name)), "cpu")
    assert caught.value.code == "tile.rewrite-cycle"


@tl.kernel
def double(x: Ints) -> Ints:
    return x[:] * 2


def compile_with(name, target):
    return htp.compile(double, target, config=replace(htp.Config.find(), passes=(name,)))


@pytest.mark.parametrize("name", ["double-by-adding", "edits-well"])
def test_one_pass_serves_both_targets(name, target):
    package = compile_with(name, target)
    before, after = (
        normal.parse(package.read(f"ir/{stem}.py").decode()).entry for stem in ("00-capture", f"01-{name}")
    )
    changed = [(old.name, new.name) for old, new in zip(before.body, after.body, strict=True) if old.name != new.name]
    assert changed == [("op.mul", "op.add")]
    assert [(op.id, op.where) for op in before.body] == [(op.id, op.where) for op in after.body]
    np.testing.assert_array_equal(package(X), X * 2)


@pytest.mark.parametrize("name", ["nests-calls", "invents-a-name", "changes-a-type"])
def test_a_pass_that_breaks_the_normal_form_is_named_and_the_snapshots_are_left(name):
    with pytest.raises(htp.Error) as caught:
        compile_with(name, "cpu")
    error = caught.value
    assert error.code == "tile.invalid-form" and error.message.startswith(f"pass `{name}` failed")
    assert error.where.text.strip() == "return x[:] * 2"
    assert (Path(error.notes[0].partition(" are in ")[2]) / "ir" / "00-capture.py").exists()


Tiny = tl.Tensor[extras.f8e3m4, N]


@tl.kernel
def reverse(x: Tiny) -> Tiny:
    return x[::-1]


@tl.kernel
def widen(x: Tiny) -> tl.Tensor[tl.f32, N]:
    return x[:].astype(tl.f32) * 2


def test_an_element_type_can_be_moved_anywhere(target):
    x = np.linspace(-4, 4, 37).astype(extras.f8e3m4)
    assert reverse.on(target)(x).tobytes() == x[::-1].tobytes()


def test_an_element_type_is_converted_only_where_a_handler_knows_how():
    x = np.linspace(-4, 4, 37).astype(extras.f8e3m4)
    np.testing.assert_array_equal(widen.on("numpy")(x), x.astype(np.float32) * 2)
    with pytest.raises(htp.Error, match="no handler for the intrinsic `op.cast` on f8e3m4"):
        widen.on("cpu")(x)


def test_an_outsiders_backend_gets_rewrites_and_finds_its_handlers():
    handlers = Handlers("mine.code")
    for name in ("slice", "load", "store", "neg", "and_"):
        handlers.add(f"op.{name}")(lambda op: op.name)

    class Listing(htp.Backend):
        def resolve(self, variant):
            return htp.Target("mine", capabilities=["mine.code"])

        def pipelines(self, target):
            return [htp.Pipeline("default", ["simplify", Expand("mine.code", outlines=False)])]

        def emit(self, unit, context):
            tables = installed_handlers(context, "mine.code")
            ops = [each for each in normal.walk(unit.functions[-1].body) if isinstance(each, normal.Op)]
            unit.files["codegen/ops"] = " ".join(find_handler(tables, op).apply(op) for op in ops).encode()

    @tl.kernel
    def keep_lowest(x: Ints):
        x[:] = extras.lowest(x[:])

    offered = [htp.Extension("backend", "mine", Listing), htp.Extension("handlers", "mine", handlers)]
    registry = htp.Registry({"mine": SimpleNamespace(htp_extensions=htp.hookimpl(lambda: offered))})
    assert b"op.load op.neg op.and_" in htp.compile(keep_lowest, "mine", registry=registry).read("codegen/ops")
