"""The island mechanism, on a dialect that is plain Python, to show that it depends on no other."""

import ast
import copy
import re
import sys
import types
from pathlib import Path

import pytest

import htp
import htp_mlir
import htp_mlir.plugin
from htp_mlir import splicing, toolchain


class script(htp.Program):
    def capture(self, context):
        function = copy.deepcopy(self.source.node)
        function.decorator_list = []
        unit = htp.Unit(self.name, ast.Module([function], []), tables={"source": self.source})
        unit.entrypoints.append({"name": self.name})
        return unit


class PythonBackend(htp.Backend):
    def resolve(self, variant):
        return htp.Target("python")

    def pipelines(self, target):
        return [htp.Pipeline("default", [htp.Slot("script.rewrites")])]

    def emit(self, unit, context):
        unit.files["codegen/program.py"] = unit.render().encode()


class PythonBinding(htp.Binding):
    def load(self, package):
        exec(package.read("codegen/program.py"), namespace := {})
        return namespace[package.manifest["name"]]


class FoldProducts(htp_mlir.Island):
    """Replaces each product of two literals by its value."""

    pipeline = "canonicalize"

    def regions(self, unit, context):
        for node in ast.walk(unit.tree):
            match node:
                case ast.BinOp(ast.Constant(), ast.Mult(), ast.Constant()):
                    yield node

    def to_mlir(self, region, unit, context):
        where = htp_mlir.location(unit.tables["source"].locate(region))
        return f"""func.func @product() -> i64 {{
            %a = arith.constant {region.left.value} : i64 {where}
            %b = arith.constant {region.right.value} : i64 {where}
            %product = arith.muli %a, %b : i64 {where}
            return %product : i64 {where}
        }}"""

    def from_mlir(self, result, region, unit, context):
        with toolchain.transformed(result) as module:
            constant, _ = module.body.operations[0].regions[0].blocks[0].operations
            return ast.Constant(constant.attributes["value"].value)


@script
def polynomial(x):
    return x * (6 * 7) + 2 * 5


@script
def fractional(x):
    return x + 2.5 * 4


def compile_with(island, program=polynomial):
    plugin = types.ModuleType("script_plugin")
    plugin.htp_extensions = htp.hookimpl(
        lambda: [
            htp.Extension("backend", "python", PythonBackend),
            htp.Extension("binding", "python", PythonBinding),
            *htp_mlir.island_extensions("mine", island),
        ]
    )
    registry = htp.Registry({"mlir": htp_mlir.plugin, "script": plugin}, installed=False)
    assert [extension.name for extension in registry.extensions("island")] == ["mine"]
    config = htp.Config(passes=("mine",), cache_dir=htp.Config.find().cache_dir)
    return htp.compile(program, "python", registry=registry, config=config, fresh=True)


def variant(**members):
    return type("Variant", (FoldProducts,), members)


def test_each_region_is_replaced_and_its_mlir_is_saved_without_folders():
    package = compile_with(FoldProducts)
    assert package(3) == 136
    assert b"return x * 42 + 10" in package.read("ir/01-mine.py")
    saved = [package.read(f"ir/01-mine.{number}{end}").decode() for end in (".mlir", ".out.mlir") for number in (1, 2)]
    assert ["arith.muli" in text for text in saved] == [True, True, False, False]
    assert all('loc("test_islands.py":' in text for text in saved[:2])
    assert str(Path(__file__).parent) not in "".join(saved)


def test_an_island_that_matches_nothing_leaves_no_trace():
    package = compile_with(variant(regions=lambda *_: []))
    assert package.manifest["passes"] == [{"name": "mine", "snapshot": None}]


def test_artifacts_join_the_package_and_the_region_stays():
    class Lower(FoldProducts):
        result_suffix = None

        def regions(self, unit, context):
            return list(super().regions(unit, context))[:1]

        def run(self, mlir, context):
            return toolchain.lower_to_llvm_ir(mlir)

        def from_mlir(self, result, region, unit, context):
            return htp_mlir.Artifacts({"codegen/product.ll": result})

    package = compile_with(Lower)
    assert b"define i64 @product()" in package.read("codegen/product.ll")
    assert b"2 * 5" in package.read("ir/01-mine.py")
    paths = [artifact["path"] for artifact in package.manifest["artifacts"]]
    assert [path for path in paths if path.endswith(".mlir")] == ["ir/01-mine.mlir"]


def test_mlirs_error_underlines_the_users_code_and_keeps_the_mlir():
    with pytest.raises(htp.Error) as caught:
        compile_with(FoldProducts, fractional)
    where = caught.value.where
    assert (caught.value.code, where.text[where.column : where.end_column]) == ("mlir.failed", "2.5 * 4")
    kept = re.fullmatch("the island's MLIR is in (.*)", caught.value.notes[-1])
    assert "arith.constant 2.5" in Path(kept[1]).read_text()


def python_tool(code):
    return (sys.executable, "-S", "-c", f"import sys; {code}")


def test_an_outside_tool_runs_after_the_pipeline():
    package = compile_with(variant(command=python_tool("print(sys.stdin.read().replace('constant 42', 'constant 1'))")))
    assert package(3) == 13


@pytest.mark.parametrize(
    ("command", "code", "complaint", "underlined"),
    [
        (python_tool("sys.exit('<stdin>:4:13: error: no multiplier')"), "mlir.tool-failed", "no multiplier", "2 * 5"),
        (python_tool("sys.exit('out of licences')"), "mlir.tool-failed", "out of licences", None),
        (("htp-test-absent-opt",), "mlir.tool-missing", "htp-test-absent-opt", None),
    ],
)
def test_an_outside_tools_failure_is_explained(command, code, complaint, underlined):
    with pytest.raises(htp.Error, match=complaint) as caught:
        compile_with(variant(pipeline="", command=command))
    where = caught.value.where
    assert (caught.value.code, where and where.text[where.column : where.end_column]) == (code, underlined)


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"regions": lambda *_: [ast.parse("2 * 3", mode="eval").body]}, "not a node of `unit.tree`"),
        ({"from_mlir": lambda self, result, *_: htp_mlir.Artifacts({"codegen/a": result})}, "already has"),
    ],
)
def test_an_islands_own_mistake_names_it(members, complaint):
    with pytest.raises(htp.Error, match=f"pass `mine` failed.*{complaint}"):
        compile_with(variant(**members))


def test_splicing_replaces_statements_by_any_number_of_others():
    tree = ast.parse("a\nb\nif c:\n    d")
    first, _, branch = tree.body
    found = splicing.positions(tree, [first, branch.test, branch.body[0]])
    new = {found[first]: ast.parse("x\ny").body, found[branch.test]: [ast.Name("z")], found[branch.body[0]]: []}
    splicing.splice(tree, new)
    assert ast.unparse(tree) == "x\ny\nb\nif z:\n    pass"


def test_splicing_refuses_a_region_inside_another():
    tree = ast.parse("if c:\n    d")
    found = splicing.positions(tree, [tree.body[0], tree.body[0].body[0]])
    with pytest.raises(ValueError, match="inside another"):
        splicing.splice(tree, dict.fromkeys(found.values(), ()))
