"""The examples give the same values when every name in them is one that C++, a toolchain or HTP's own code uses.

`HTP_SLOW_TESTS=1` tries more examples, and deals the names out in more ways.
"""

import ast
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

import htp
from htp.cli import load_program
from htp_pto.runtime import headers

EXAMPLES = Path(__file__).parents[2] / "examples"
IS_LONG = os.environ.get("HTP_SLOW_TESTS") == "1"
NAMES = """
    new delete register template this auto double long char switch case default union operator namespace typename
    main errno stdin NULL EOF NAN I M_PI INT_MAX linux exp expf memcpy y0 j1 signal index free std size_t int32_t half
    threadIdx blockIdx warpSize __global__ WARP_SZ Tile TLOAD Shape event_t aie core module func memref f32 i64
    self args kwargs np op htp math dims results launch status scratch state type print isinstance tuple t0 t1 v0 _ _0
    größe Größe Länge é É 数 数据 α λ Δt ж новый
"""
# The example, its tensors' shapes, and its answer.
CASES = {
    "workloads.py:mlp": ([(5, 9), (9, 6), (6, 9)], lambda x, up, down: np.maximum(x @ up, 0) @ down),
    "pipelines.py:matmul": ([(7, 37), (37, 5)], np.matmul),
    "reductions.py:cumsum": ([(3, 20)], lambda x: x.cumsum(1)),
}


def renamed(source, random):
    """The source with other names for its functions, parameters, variables and dims, and those names."""
    nodes = list(ast.walk(tree := ast.parse(source)))
    fields = {ast.FunctionDef: "name", ast.arg: "arg", ast.Name: "id"}
    places = [(node, fields[type(node)]) for node in nodes if type(node) in fields]
    own = {getattr(node, field) for node, field in places if not isinstance(getattr(node, "ctx", None), ast.Load)}
    names = dict(zip(sorted(own), random.sample(NAMES.split(), len(own)), strict=True))
    for node, field in places:
        setattr(node, field, names.get(getattr(node, field), getattr(node, field)))
    for node in nodes:
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            node.value = " ".join(names.get(word, word) for word in node.value.split(" "))
    return ast.unparse(tree), names


@pytest.mark.parametrize("seed", range(4 if IS_LONG else 1))
@pytest.mark.parametrize("case", CASES if IS_LONG else ["workloads.py:mlp"])
@pytest.mark.parametrize("target", ["numpy", "cpu", "cuda", "aie", "pto"])
def test_renamed_examples(tmp_path, target, case, seed):
    if target == "pto" and not os.environ.get("PTO_ISA_ROOT"):
        headers.obtain()
    (file, function), (shapes, answer) = case.split(":"), CASES[case]
    source, names = renamed((EXAMPLES / file).read_text(), Random(f"{target} {seed}"))
    (folder := tmp_path / "l'été (2) #1 100% $x").mkdir()
    (folder / "données.py").write_bytes(source.encode())
    program = load_program(f"{folder}/données.py:{names[function]}").specialize(**{names["T"]: np.float32})
    package = htp.compile(program, target, out=folder / "à part")
    arrays = [np.random.default_rng(0).integers(-3, 4, shape).astype(np.float32) for shape in shapes]
    call = package if target in ("numpy", "cpu") else package.simulate
    np.testing.assert_array_equal(call(*arrays), answer(*arrays))


def test_a_name_that_the_terminal_cannot_show(tmp_path):
    command = [sys.executable, "-m", "htp", "cache"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "HTP_CACHE_DIR": str(tmp_path / "é数")}
    assert b"\xe9\\u6570" in subprocess.run(command, env=environment, capture_output=True, check=True).stdout
