"""From MLIR text to object code."""

import ctypes
import subprocess
import sys

import numpy as np
import pytest

import htp
from htp_cpu import hardware, loader
from htp_mlir import toolchain
from htp_mlir.diagnostics import location

EVERY_DIALECT = """
func.func private @twice(%x: i64) -> i64 {
  %sum = arith.addi %x, %x : i64
  return %sum : i64
}

func.func @integers(%a: i64, %b: i64) -> i64 {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  %cell = memref.alloca() : memref<i64>
  %floor = arith.floordivsi %a, %b : i64
  %ceiling = arith.ceildivsi %a, %b : i64
  %sum = scf.for %i = %zero to %b step %one iter_args(%so_far = %floor) -> i64 : i64 {
    %next = arith.addi %so_far, %ceiling : i64
    scf.yield %next : i64
  }
  %positive = scf.while (%x = %sum) : (i64) -> i64 {
    %negative = arith.cmpi slt, %x, %zero : i64
    scf.condition(%negative) %x : i64
  } do {
  ^bb0(%x: i64):
    %raised = arith.addi %x, %b : i64
    scf.yield %raised : i64
  }
  %usable = arith.cmpi ne, %b, %zero : i64
  %zeros = scf.if %usable -> i64 {
    %count = math.ctlz %b : i64
    scf.yield %count : i64
  } else {
    %poison = ub.poison : i64
    scf.yield %poison : i64
  }
  memref.store %zeros, %cell[] : memref<i64>
  cf.br ^done
^done:
  %stored = memref.load %cell[] : memref<i64>
  %doubled = func.call @twice(%positive) : (i64) -> i64
  %result = arith.addi %doubled, %stored : i64
  return %result : i64
}

func.func @floats(%data: !llvm.ptr) -> f32 {
  %x = llvm.load %data {alignment = 4} : !llvm.ptr -> vector<8xf32>
  %floor = math.floor %x : vector<8xf32>
  %ceiling = math.ceil %x : vector<8xf32>
  %even = math.roundeven %x : vector<8xf32>
  %whole = math.trunc %x : vector<8xf32>
  %size = math.absf %x : vector<8xf32>
  %root = math.sqrt %size : vector<8xf32>
  %signed = math.copysign %root, %x : vector<8xf32>
  %first = math.fma %floor, %ceiling, %even : vector<8xf32>
  %second = vector.fma %first, %whole, %signed : vector<8xf32>
  %matrix = vector.shape_cast %second : vector<8xf32> to vector<2x4xf32>
  %turned = vector.transpose %matrix, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
  %flat = vector.shape_cast %turned : vector<4x2xf32> to vector<8xf32>
  %out = llvm.getelementptr %data[8] : (!llvm.ptr) -> !llvm.ptr, f32
  llvm.store %flat, %out {alignment = 4} : vector<8xf32>, !llvm.ptr
  %largest = vector.reduction <maximumf>, %x : vector<8xf32> into f32
  return %largest : f32
}
"""

ZEROING_LOOP = """
func.func @clear(%data: !llvm.ptr, %count: i64) {
  %zero = arith.constant 0 : i64
  %one = arith.constant 1 : i64
  scf.for %i = %zero to %count step %one : i64 {
    %place = llvm.getelementptr inbounds %data[%i] : (!llvm.ptr, i64) -> !llvm.ptr, i64
    llvm.store %zero, %place : i64, !llvm.ptr
  }
  return
}
"""


def build(compile, text, cpu):
    return compile(toolchain.lower_to_llvm_ir(text), cpu.triple, cpu.llvm_cpu, cpu.features, tune=cpu.tune)


def test_the_standard_lowering_gives_code_that_runs():
    library = loader.load(build(toolchain.compile_object, EVERY_DIALECT, hardware.host()))
    integers = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(library.address("integers"))
    assert integers(-7, 3) == 2 * ((-3 + 3 * -2) % 3) + 62
    assert integers(7, 4) == 2 * (1 + 4 * 2) + 61

    x = np.array([-2.5, -1.25, -0.5, 0, 0.5, 1.5, 2.5, 6.25], np.float32)
    data = np.concatenate([x, x])
    assert ctypes.CFUNCTYPE(ctypes.c_float, ctypes.c_void_p)(library.address("floats"))(data.ctypes.data) == 6.25
    expected = (np.floor(x) * np.ceil(x) + np.rint(x)) * np.trunc(x) + np.copysign(np.sqrt(abs(x)), x)
    np.testing.assert_allclose(data[8:], expected.reshape(2, 4).T.ravel(), rtol=1e-6)


@pytest.mark.parametrize(
    ("variant", "instruction"), [("x86-64-v3", "vfmadd"), ("aarch64", "fmla"), ("apple-m1", "fmla")]
)
def test_other_machines_get_their_own_instructions(variant, instruction):
    assert instruction in build(toolchain.compile_assembly, EVERY_DIALECT, hardware.named(variant))


def test_the_same_text_gives_the_same_bytes_and_no_calls_to_libc():
    first, second = (build(toolchain.compile_object, ZEROING_LOOP, hardware.named("x86-64-v3")) for _ in range(2))
    assert first == second and b"memset" not in first


def test_a_pipeline_turns_text_into_text_and_keeps_locations():
    text = """func.func @f(%x: i32) -> i32 {
      %two = arith.constant 2 : i32
      %four = arith.addi %two, %two : i32
      %y = arith.muli %x, %four : i32 loc("user.py":3:4)
      return %y : i32
    }"""
    folded = toolchain.run_pipeline(text, "func.func(canonicalize)")
    assert "arith.constant 4" in folded and "arith.addi" not in folded and 'loc("user.py":3:4)' in folded
    assert "loc(" not in toolchain.run_pipeline(folded, "builtin.module(cse)", locations=False)


@pytest.mark.parametrize(
    ("operation", "complaint"),
    [
        ("arith.addf %x, %x : f32", "different type"),
        ("arith.trunci %x : i32 to i64", "rejected the module"),
        ("builtin.unrealized_conversion_cast %x : i32 to f64", "translate to LLVM IR"),
        ('llvm.call_intrinsic "llvm.no.such.thing"(%x) : (i32) -> i32', "llvm.no.such.thing"),
    ],
    ids=["parser", "verifier", "left over", "unknown intrinsic"],
)
def test_errors_point_at_the_users_line(tmp_path, capfd, operation, complaint):
    source = tmp_path / 'é "quoted".py'
    source.write_text("helper(x)\n    y = x + x\n")
    where = htp.Location(str(source), 2, 8, caller=htp.Location(str(source), 1))
    result = operation.split()[-1]
    text = f"func.func @f(%x: i32) -> {result} {{\n%y = {operation} {location(where)}\nreturn %y : {result}\n}}"
    with pytest.raises(htp.Error, match=complaint) as caught:
        toolchain.lower_to_llvm_ir(text)
    found = caught.value.where
    assert (found.file, found.line, found.column, found.text) == (str(source), 2, 8, "    y = x + x")
    assert complaint == "different type" or found.caller.line == 1
    assert capfd.readouterr().err == ""


def test_an_unknown_pass_is_named():
    with pytest.raises(htp.Error, match="'no-such-pass' does not refer") as caught:
        toolchain.run_pipeline("module {}", "cse,no-such-pass")
    assert caught.value.code == "mlir.bad-pipeline"


@pytest.mark.parametrize(
    ("llvm_ir", "features", "complaint"),
    [("nonsense", (), "expected top-level entity"), ("define void @f() {\nret void\n}", ("avx9",), "avx9")],
)
def test_llvms_complaints_are_passed_on(llvm_ir, features, complaint):
    with pytest.raises(htp.Error, match=complaint) as caught:
        toolchain.compile_object(llvm_ir, "x86_64-unknown-linux-gnu", "x86-64", features)
    assert caught.value.code == "mlir.llvm-failed"


def test_mlir_is_imported_late_and_its_absence_gives_the_command():
    script = """if True:
        import sys, htp, htp_mlir
        from htp_mlir import toolchain
        assert "mlir" not in sys.modules
        sys.modules["mlir"] = sys.modules["llvm"] = None
        for attempt in (lambda: toolchain.run_pipeline("", "cse"), lambda: toolchain.tool("llc")):
            try:
                attempt()
            except htp.Error as error:
                print(error.code, error.hint)
    """
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert len(lines) == 2
    assert all(line.startswith("mlir.not-installed") and " ".join(toolchain.REQUIREMENTS) in line for line in lines)


def test_ctrl_c_while_mlir_loads_is_an_interrupt_and_no_crash():
    """The signal comes at the first Python call that the extension makes as it starts."""
    script = """if True:
        import signal, sys
        from htp_mlir import toolchain

        def interrupt(frame, event, _):
            if event == "call" and frame.f_globals.get("__name__") == "enum":
                if getattr(frame.f_back.f_locals.get("f"), "__name__", "").endswith("_dynamic"):
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)

        sys.setprofile(interrupt)
        try:
            toolchain.run_pipeline("", "cse")
        except KeyboardInterrupt:
            print(signal.getsignal(signal.SIGINT) is signal.default_int_handler, toolchain.run_pipeline("", "cse"))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).startswith("True module")
