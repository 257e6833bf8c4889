"""Loading object files, without a linker and with one."""

import ctypes
import gc
import math
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import htp
from htp_cpu import hardware, loader, native
from htp_cpu.runtime import runtime_object
from htp_mlir import toolchain

without_linker = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="only x86-64 Linux loads objects itself"
)
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a linker")

# Constants, a table of addresses, zeroed and initialised variables, and a call to libm: every kind of relocation.
SAMPLE = """
@calls = global i64 0
@step = internal global i64 3
@table = constant [2 x ptr] [ptr @halve, ptr @cbrt]
declare double @cbrt(double)

define internal double @halve(double %x) {
  %half = fmul double %x, 0.5
  ret double %half
}

define double @apply(i64 %which, double %x) {
  %step = load volatile i64, ptr @step
  atomicrmw add ptr @calls, i64 %step monotonic
  %entry = getelementptr ptr, ptr @table, i64 %which
  %function = load ptr, ptr %entry
  %y = call double %function(double %x)
  %root = call double @cbrt(double %y)
  ret double %root
}
"""

FAILING_KERNEL = """
declare i32 @htp_v1_run(ptr, ptr, ptr)
declare void @htp_v1_fail(ptr, i64, i64, i64, i64)

define internal void @body(ptr %worker, ptr %args) {
  %word = load i64, ptr %args
  call void @htp_v1_fail(ptr %worker, i64 1, i64 %word, i64 2, i64 3)
  unreachable
}

define i32 @entry(ptr %args, ptr %status) {
  %outcome = call i32 @htp_v1_run(ptr @body, ptr %args, ptr %status)
  ret i32 %outcome
}
"""


def build(llvm_ir, cpu=None):
    cpu = cpu or hardware.host()
    return toolchain.compile_object(llvm_ir, cpu.triple, cpu.llvm_cpu, cpu.features)


@pytest.fixture(scope="module")
def sample():
    return build(SAMPLE)


def permissions(address):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(end, 16) for end in line.split()[0].split("-"))
        if start <= address < stop:
            return line.split()[1][:3]
    return None


@pytest.mark.parametrize("load", [loader.load, pytest.param(loader.link, marks=needs_cc)])
def test_loaded_code_reaches_its_data_and_the_c_library(sample, load):
    library = load(sample)
    apply = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64, ctypes.c_double)(library.address("apply"))
    assert math.isclose(apply(0, 54.0), 3.0) and math.isclose(apply(1, 512.0), 2.0)
    assert ctypes.c_int64.from_address(library.address("calls")).value == 6
    with pytest.raises(htp.Error, match="does not define `halve`"):
        library.address("halve")


@without_linker
def test_no_page_is_both_writable_and_executable_and_unused_code_is_unmapped(sample):
    library = loader.load(sample)
    code = library.address("apply")
    assert (permissions(code), permissions(library.address("calls"))) == ("r-x", "rw-")
    del library
    assert permissions(code) != "r-x"


def test_an_entry_function_keeps_its_code_loaded():
    entry = native.load(build(FAILING_KERNEL), runtime_object(hardware.host()), "entry").entry
    gc.collect()
    status = native.Status()
    assert entry((ctypes.c_int64 * 1)(1 << 50), status) == native.CHECK_FAILED
    assert list(status) == [1, 1 << 50, 2, 3]


@needs_cc
def test_kernels_of_the_same_name_share_a_linked_runtime(tmp_path):
    (tmp_path / "runtime.o").write_bytes(runtime_object(hardware.host()))
    (tmp_path / "first.o").write_bytes(build(FAILING_KERNEL))
    (tmp_path / "second.o").write_bytes(build(FAILING_KERNEL.replace("i64 1,", "i64 9,")))
    script = """if True:
        from pathlib import Path
        from htp_cpu import loader, native
        loader.load = loader.link
        for name in ("first.o", "second.o"):
            kernel = native.load(Path(name).read_bytes(), Path("runtime.o").read_bytes(), "entry")
            status = native.Status()
            print(kernel.entry(bytes(8), status), status[0])
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "1 1\n1 9\n"


@without_linker
def test_undefined_symbols_are_named():
    with pytest.raises(htp.Error, match="htp_v9_fail, htp_v9_run") as caught:
        loader.load(build(FAILING_KERNEL.replace("htp_v1", "htp_v9")))
    assert caught.value.code == "cpu.undefined-symbol"


@without_linker
def test_what_is_not_a_whole_x86_object_is_refused(sample):
    for data in (b"", b"not an object" * 10, sample[:100], sample[:-20], build(SAMPLE, hardware.named("aarch64"))):
        with pytest.raises(htp.Error) as caught:
            loader.load(data)
        assert caught.value.code == "cpu.bad-object"


def test_a_missing_linker_is_explained(sample, monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(htp.Error, match="needs a C compiler, and `cc` did not start"):
        loader.link(sample)


@needs_cc
def test_a_failed_link_is_explained():
    with pytest.raises(htp.Error, match="could not link"):
        loader.link(b"\x7fELF and no more")
