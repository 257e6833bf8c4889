"""Generated code stays inside its tensors and its scratch memory. `HTP_SLOW_TESTS=1` tries much more."""

import os
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from fuzzer.checking import check
from fuzzer.generator import generate
from guard_pages import guard_pages

import htp_layout as lay
from htp.cli import load_program
from htp_cpu import hardware

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the guards have run only on Linux")

EXAMPLES = Path(__file__).parents[2] / "examples"
TARGETS = ["cpu", *(["cpu:x86-64-v3"] if "avx2" in hardware.host().features else [])]
F32, F16, BF16, I8 = np.float32, np.float16, ml_dtypes.bfloat16, np.int8
# The kernel, the types of its operands, and how the right one is packed.
PRODUCTS = [
    ("matmul.py:matmul", F32, F32, None),
    ("matmul.py:matmul_i8", I8, I8, None),
    ("packed_matmul.py:packed_matmul", F32, BF16, lay.Panels()),
]
SHAPES = [(1, 1, 1), (0, 3, 2), (2, 0, 3), (1, 131, 67), (67, 131, 1), (3, 17, 33), (13, 7, 65), (71, 259, 131)]
SEEDS = range(1)
if os.environ.get("HTP_SLOW_TESTS") == "1":
    SEEDS = range(100)
    PRODUCTS += [("matmul.py:matmul", each, each, None) for each in (F16, BF16)]
    PRODUCTS += [(PRODUCTS[2][0], *each, lay.Panels()) for each in product((F32, F16, BF16), (F32, F16, BF16, I8))]
    SHAPES += [*map(tuple, np.random.default_rng(0).integers(1, 100, (20, 3))), (5, 1031, 517), (301, 1031, 517)]
STRIDES = [np.asarray, np.asfortranarray, lambda x: np.flip(np.flip(x).copy()), lambda x: x.repeat(2, -1)[..., ::2]]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name, left, right, packing", PRODUCTS)
def test_products(name, left, right, packing, target):
    kernel, rng = load_program(str(EXAMPLES / name)), np.random.default_rng(0)
    with guard_pages():
        for (m, k, n), (first, second) in product(SHAPES, product(STRIDES, STRIDES[:1] if packing else STRIDES)):
            a, b = rng.integers(-1, 2, (m, k)).astype(F32), rng.integers(-1, 2, (k, n)).astype(F32)
            weights = lay.relayout(b.astype(right), packing) if packing else second(b.astype(right))
            got = kernel.on(target)(first(a.astype(left)), weights)
            assert np.array_equal(got, (a @ b).astype(got.dtype)), (m, k, n)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed, target, tmp_path):
    with guard_pages():
        verdict = check(generate(seed, 8), target, tmp_path)
    assert not verdict.failed, verdict


STRAYS = """
import ctypes, faulthandler, resource
import numpy as np
import guard_pages as guards, htp
from fault_kit import finish, row_sums, start
from htp_cpu import binding
from htp_tile.calling import signature_of

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
faulthandler.disable()
signature = signature_of(htp.compile(row_sums, "numpy"))

def run(stray):
    def launch(words):
        _, _, x, _, _, y, _ = np.frombuffer(words, np.int64).tolist()
        stray(x, y)
    with guards.guard_pages():
        binding.native_entry(signature, launch)(np.ones((3, 5), np.float32))

read, write = lambda at: ctypes.string_at(at, 1), lambda at: ctypes.memset(at, 0, 1)
print(*(finish(start(run, each)) for each in (
    lambda x, y: (read(x), read(x + 59), write(y), write(y + 11), write(guards._launches.scratch(0, 0, 64) + 63)),
    lambda x, y: read(x - 1),
    lambda x, y: read(x + 60),
    lambda x, y: write(x),
    lambda x, y: read(y + 12),
    lambda x, y: write(guards._launches.scratch(0, 0, 64) + 64),
)))
"""


def test_the_guards_catch_one_stray_byte():
    done = subprocess.run([sys.executable, "-c", STRAYS], cwd=Path(__file__).parent, capture_output=True, text=True)
    assert list(map(int, done.stdout.split())) == [0, *[-signal.SIGSEGV] * 5], done.stderr
