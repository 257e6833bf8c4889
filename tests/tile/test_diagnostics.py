"""What the front end refuses, and how it says so."""

import json
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import htp
import htp_tile as tl
from htp.cli import load_program, main
from htp_tile.language.listing import reference

HEAD = """
import math, random
import numpy as np
import htp_tile as tl

M, N, UNUSED = tl.dims("M N UNUSED")
SHARED, BYTES = [], bytearray(1)

def forever(n):
    return 0 if n == 0 else forever(n - 1) + forever(n - 2)

def halve(x):
    return x.reshape(2, 2)

@tl.kernel
def pair(a: tl.Tensor[tl.f32, N], b: tl.Tensor[tl.f32, N]):
    a[:], b[:] = 1, 2

@tl.kernel
def small(t: tl.Tile[tl.f32, 4]) -> tl.Tile[tl.f32, 4]:
    return t

@tl.kernel
def kernel(x: tl.Tensor[tl.f32, N], y: tl.Tensor[tl.f32, M, N], ids: tl.Tensor[tl.u8, N], n: int):
"""


@pytest.fixture
def compiled(tmp_path):
    def compile_body(body):
        (tmp_path / "case.py").write_text(HEAD + textwrap.indent(body, "    ") + "\n")
        return htp.compile(load_program(f"{tmp_path}/case.py:kernel"), "numpy")

    return compile_body


@pytest.mark.parametrize(
    "body, code, words",
    [
        ("x[:] = tl.expp(x[:])", "unknown-attribute", "did you mean `exp`?"),
        ("x[:] = x[:].astyp(tl.f16)", "unknown-attribute", "did you mean `astype`?"),
        ("total = 1\nx[0] = totl", "unknown-name", "did you mean `total`?"),
        ("x[:] = exp(x[:])", "unknown-name", "`tl.exp`"),
        ("x[0] = UNUSED", "unbound", "the dim `UNUSED`"),
        ("if n:\n v = 1\nx[0] = v", "unbound-name", "every path"),
        ("x[:] = np.exp(x[:])", "numpy-call", "use `tl.exp`"),
        ("x[0] = tl.sum(x[:], keepdim=True)", "bad-call", "did you mean `keepdims`?"),
        ("x[0] = tl.sum(x[:], axis=n)", "not-constant", "an axis"),
        ("x[0] = tl.sum(x[:], axis=1)", "bad-axis", "axis 1"),
        ("x[0] = sum([1 for _ in range(n)])", "not-constant", "number of items"),
        ("x[0] = tl.sum(tl.zeros((2, 3)) @ tl.zeros((2, 3)))", "shape-mismatch", "(2, 3) and (2, 3)"),
        ("x[:] = y[:, :]", "shape-mismatch", "(M, N)"),
        ("v = halve(tl.zeros(5))", "shape-mismatch", "inlined from this call"),
        ("v = small(tl.zeros(5))", "shape-mismatch", "Tile[f32, 4]"),
        ("v: tl.Tile[tl.f16, N] = x[:]", "type-mismatch", "Tile[f32, N]"),
        ("pair(x, ids)", "type-mismatch", "`b` of `pair`"),
        ("pair(y[0], y[0])", "outputs-overlap", "`a` and `b`"),
        ("pair(x, x[:] + 1)", "immutable", "writes `b`"),
        ("t = x[:]\nt[0] = 1", "immutable", "Tile[f32, N]"),
        ("x[x[:] > 0] = 1", "boolean-index", "tl.where"),
        ("x[0, 0] = 1", "bad-index", "1 axes"),
        ("x[n / 2] = 1", "not-an-integer", "`//`"),
        ("v = tl.zeros(3)[3]", "index-out-of-range", "length 3"),
        ("ids[:] = x[:]", "float-to-int", "astype"),
        ("ids[:] = ids[:] + 256", "literal-out-of-range", "256"),
        ("v = ids[:].astype(tl.u64) + tl.arange(N)", "mixed-signedness", "u64 and i64"),
        ("v = x[:] > 0 & x[:]", "bad-operand", "parentheses"),
        ("v = math.exp(x[:])", "bad-operand", "`tl.exp`"),
        ("if x[:] > 0:\n pass", "ambiguous-truth", "tl.any"),
        ("v = tl.zeros(3, 4)", "unknown-dtype", "4"),
        ("v = tl.zeros(-1)", "negative-size", "-1"),
        ("v = tl.max(tl.zeros(0))", "empty-reduction", "no elements"),
        ("for k in tl.tiles(N, size=0):\n pass", "bad-step", "positive"),
        ("for m, k in tl.parallel(M):\n pass", "bad-unpacking", "2 names"),
        ("v = 0.0\nfor k in range(n):\n v = v + x[:]", "incompatible-paths", "a scalar on one path"),
        ("for i in tl.each(N):\n v = x[i]\nx[0] = v", "carried-in-parallel", "read after it"),
        ("for i in tl.each(N):\n if n:\n  break", "exit-from-parallel", "`break`"),
        ("for i in tl.each(N):\n for k in range(n):\n  return", "exit-from-parallel", "`return`"),
        ("for i in tl.each(N - 1):\n x[i] = x[i + 1]", "race", "another reads"),
        ("for k in tl.parallel(N):\n x[k] = tl.load(x, k) / x[0]", "race", "another reads"),
        ("for m, k in tl.parallel(M, N):\n x[k] += tl.sum(y[m, k], axis=0)", "race", "`m`"),
        ("for i in tl.each(M):\n for k in tl.tiles(N):\n  x[k] = y[i, k]", "race", "another writes"),
        ("for i in tl.each(M):\n x[ids[:]] = y[i]", "race", "`x`"),
        ("t = tl.empty(N)\nfor k in tl.parallel(N):\n t[k] += x[k]", "uninitialised", "`t` is read"),
        ("return tl.empty(N)", "uninitialised", "returned"),
        ("return x[: ids[0]]", "bad-return", "not known before"),
        ("if n:\n return x", "bad-return", "returns None"),
        ("x[0] = forever(n)", "recursion", "compile-time condition"),
        ("x[0] = math.sqrt(-1)", "constant-failed", "ValueError"),
        ("assert x.ndim == 2, 'a matrix'", "assertion-failed", "a matrix"),
        ("raise TypeError(f'not {x.dtype}')", "raised", "not f32"),
        ("x[0] = BYTES[0]", "refused-syntax", "bytearray"),
        ("def items():\n yield 1\nfor v in items():\n pass", "refused-syntax", "`yield`"),
        ("SHARED.append(1)", "mutation", "outside the kernel"),
        ("v = []\nfor k in range(n):\n v.append(k)", "mutation", "run-time loop"),
        ("v = w = [0]\nfor k in range(n):\n v[0] += k", "mutation", "run-time loop"),
        ("x[0] = random.random()", "refused-syntax", "tl.random"),
        ("x[0] = np.random.rand()", "refused-syntax", "tl.random"),
        ("try:\n pass\nfinally:\n pass", "refused-syntax", "`try`"),
        ("global SHARED\nSHARED = 1", "refused-syntax", "global"),
        ("v = tl.sum(np.zeros(5000))", "too-large", "tensor parameter"),
        ("v = tl.einsum('ij,j', x[:], x[:])", "bad-argument", "labels"),
        ("v = tl.load(x, slice(-1, N + 1), fill=9)", "bad-index", "`tl.arange(start, stop)`"),
        ("v = x if n else x * 2\nx[0] = 1\ny[0] = v", "incompatible-paths", "`x[:]`"),
        ("x[0] = 1\ny[0] = x if n else x * 2", "incompatible-paths", "`x[:]`"),
        ("v = x if n else x * 2\nv += 1", "incompatible-paths", "`v = v + ...`"),
        ("v = pow(n, 5, 7)", "bad-call", "modulus"),
        ("v = math.sin(n, n)", "bad-call", "`sin` can't take"),
        ("v = math.lgamma(n)", "bad-call", "`math.lgamma`"),
        ("v = x.astype()", "bad-call", "`astype` can't take"),
        ("v = tl.sort(x, kind='fast')", "bad-argument", "every sort is stable"),
        ("v = tl.roll(y, (1, 2, 3), (0, 1))", "bad-argument", "3 shifts for 2 axes"),
        ("v = x.to(tl.f16)", "unknown-attribute", "astype"),
        ("v = x.unsqueeze(0)", "unknown-attribute", "expand_dims"),
        ("v = x.strides", "unknown-attribute", "no pointers"),
        ("v = x.sum(dim=0)", "bad-call", "did you mean `axis`?"),
        ("v = tl.softmax(x)", "unknown-attribute", "tl.exp"),
        ("v = tl.log10(x)", "unknown-attribute", "math.log(10)"),
        ("v = tl.program_id(0)", "unknown-attribute", "tl.parallel"),
        ("v = tl.load(x, 0, mask=n > 0)", "bad-call", "`fill=`"),
        ("v = tl.load(x + n)", "bad-call", "no pointers"),
        ("tl.store(x + n, 1.0)", "bad-call", "no pointers"),
        ("v = tl.dot(y, y.T, 0)", "bad-call", "acc += a @ b"),
        ("v = tl.concatenate(x, x)", "bad-argument", "[a, b]"),
        ("for m, k in tl.parallel((M, N)):\n pass", "not-an-integer", "one by one"),
        ("v = tl.zeros_like(x)\nv[0] = 1", "immutable", "tl.empty_like(x, fill=0)"),
        ("x[n : n + 2] = y", "shape-mismatch", "a place of shape (?,)"),
        ("for m in tl.parallel(M):\n x[m] = y", "shape-mismatch", "(m.size,)"),
    ],
)
def test_a_mistake(compiled, body, code, words):
    with pytest.raises(htp.Error, match=r"(?s)case\.py:\d+.*\^") as caught:
        compiled(body)
    assert [error.code for error in caught.value.errors] == [f"tile.{code}"]
    assert words in str(caught.value)


@pytest.mark.parametrize(
    "body",
    [
        "for i in tl.each(N):\n if i == 0:\n  x[0] = 1",
        "for k in tl.parallel(N, size=N):\n x[0] = 1",
        "for i in tl.each(N // 2):\n x[2 * i] = x[2 * i + 1]",
        "for i in tl.each(N):\n x[ids[i]] = 1",
        "for i in tl.each(N):\n for k in range(ids[i]):\n  x[0] = 1",
        "for i in tl.each(M):\n t = tl.empty(N)\n t[:] = x[:]\n y[i] = t[:]",
        "t = tl.empty(N)\nfor i in range(N):\n t[i] = tl.sum(t[:i])",
        "t = tl.empty(N)\nfor i in range(N):\n for j in range(i):\n  x[i] += t[j]\n t[i] = 1",
        "v = 1\nif n:\n v = x[:]\nv = 2\nx[0] = v",
        "pair(y[0, : N // 2], y[1, : N // 2])",
    ],
)
def test_what_may_be_right_is_accepted(compiled, body):
    assert compiled(body).name == "kernel"


def test_pytorchs_functions_point_at_the_languages():
    torch = pytest.importorskip("torch")

    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, 4]):
        return torch.exp(x)

    with pytest.raises(htp.Error, match="use `tl.exp`"):
        htp.compile(kernel, "numpy")


def test_several_errors_and_no_echoes(compiled):
    with pytest.raises(htp.Error) as caught:
        compiled("a = tl.expp(x[:])\nb = a + 1\nif b[0]:\n c = 1\nx[0] = c\nx[:] = 1 + missing")
    first, second = caught.value.errors
    assert first.where.text[first.where.column : first.where.end_column] == "tl.expp"
    assert second.where.text[second.where.column : second.where.end_column] == "missing"


def test_a_dim_fixed_to_one_does_not_broadcast():
    M, N = tl.dims("M N")

    @tl.kernel
    def kernel(x: tl.Tensor[tl.f32, N], y: tl.Tensor[tl.f32, M]):
        y[:] = x[:] + tl.zeros(N)

    for each, code in ((kernel, "run"), (kernel.specialize(N=1), "run"), (kernel.specialize(N=1, M=3), "tile")):
        with pytest.raises(htp.Error) as caught:
            each.on("numpy")(np.ones(1, np.float32), np.ones(3, np.float32))
        assert caught.value.code == f"{code}.shape-mismatch"


def test_outside_a_kernel():
    with pytest.raises(htp.Error, match="`exp` works only inside a kernel"):
        tl.exp(np.ones(2))
    assert (tl.cdiv(7, 2), str(tl.cdiv(tl.dims("N"), 4))) == (4, "((N + 3) // 4)")


def test_importing_the_language_leaves_the_front_end_alone():
    code = "import sys, htp_tile; sys.exit('htp_tile.frontend' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_reference_is_current():
    page = (Path(__file__).parents[2] / "docs" / "reference.md").read_text()
    assert page == reference(), "run: python -m htp_tile.language.listing > docs/reference.md"
    assert [name for name in tl.__all__ if f"`tl.{name}" not in page] == ["DType", "Kernel"]


CHECKED = """
import htp_tile as tl
N, T = tl.dims("N"), tl.dtype_var("T", tl.f32, tl.i32)

@tl.kernel
def halve(x: tl.Tensor[T, N]):
    x[:] = x[:] / 2

@tl.kernel
def shift(x: tl.Tensor[tl.dtype_var("U"), N], left: tl.Const[bool]):
    x[:] = x[:] << 1 if left else x[:] >> 1
"""


def test_the_check_command(tmp_path, capsys):
    (tmp_path / "k.py").write_text(CHECKED)

    def check(rest):
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(f"check {tmp_path}/k.py{rest}"))
        return stopped.value.code, *capsys.readouterr()

    status, printed, errors = check("")
    assert status == 1 and "halve: failed" in printed and "shift: ok" in printed and "with T=i32" in errors
    assert check(" --set T=f32 --target cpu")[0] == 0
    status, printed, _ = check(":halve --json")
    outcome = json.loads(printed)
    assert (status, outcome["programs"][0]["passed"]) == (1, ["T=f32"])
    assert [(each["code"], each["where"]["line"]) for each in outcome["errors"]] == [("tile.float-to-int", 7)]
    assert "tile.unknown-setting" in check(" --set Q=1")[2] and "target.unknown" in check(" --target cpus")[2]
