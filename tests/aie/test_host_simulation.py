"""Calls of a package in the simulator: staging, failed checks, crashes and options."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from catching import failure
from host_packages import ADD, SMALL, X, files_of, package_of, plan

from htp_aie import host


@pytest.fixture(autouse=True)
def default_settings(monkeypatch):
    for name in ("HTP_AIE_SEED", "HTP_AIE_BODIES"):
        monkeypatch.delenv(name, raising=False)


def simulated(launch=None, **bodies):
    return host.entry(package_of(files_of(launch or plan(), **bodies)), simulate=True)


def test_tensors_are_staged_at_their_strides_and_launches_share_the_buffers():
    call, small = simulated(plan(launches=["first", "second", "first"])), np.repeat(SMALL, 2)
    with host.counting() as launches:
        assert (call(X[::-1], 10, small[::2]) == X[::-1] + 10).all()
    assert (small[::2] == SMALL + 3).all() and (small[1::2] == SMALL).all()
    assert len(launches) == 3


def test_padding_is_poisoned():
    assert (simulated(first=ADD + "to[0] = from[3];")(X, 0, SMALL.copy()))[0, 0] == -1


def test_a_package_with_no_launches_needs_no_tools(monkeypatch):
    monkeypatch.setenv("CXX", "absent-compiler")
    package, small = package_of(files_of(plan(launches=[]))), SMALL.copy()
    host.build(package)
    for simulate in (True, False):
        host.entry(package, simulate)(X, 1, small)
    assert (small == SMALL).all()


def test_a_failed_check_ends_the_call_and_leaves_arguments_as_they_were():
    call, small = simulated(plan(launches=["first", "second"])), SMALL.copy()
    with host.counting() as launches:
        error = failure(call, X, -3, small)
    assert (error.code, error.message, len(launches)) == ("run.out-of-bounds", "the {step} is -3", 1)
    assert (small == SMALL).all()
    assert (call(X, 3, small) == X + 3).all()
    assert failure(simulated(plan(sites={})), X, -3, small).code == "aie.fault"


@pytest.mark.parametrize(
    ("body", "words"), [("*(volatile int*)0 = 1;", "Segmentation"), ("aie::load_v<16>(from + 1);", "not aligned")]
)
def test_a_crash_is_an_error_that_names_the_kernel(body, words):
    error = failure(simulated(first=body), X, 1, SMALL.copy())
    assert error.code == "aie.fault" and "`first_body`" in error.message and words in str(error)


def test_an_endless_kernel_can_be_interrupted():
    call = simulated(first=ADD + "while (((volatile int32_t*)from)[32]) {}")
    call(X, 0, SMALL.copy())
    timer = threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        call(X, 1, SMALL.copy())


def test_the_simulators_errors_reach_the_caller():
    files = files_of(plan())
    files["codegen/aie.mlir"] = files["codegen/aie.mlir"].replace("aie.objectfifo.release @out(Produce, 1)", "")
    error = failure(host.entry(package_of(files), True), X, 1, SMALL.copy())
    assert error.code == "aie.deadlock" and error.where


def test_the_bodies_and_the_architecture_are_chosen(monkeypatch):
    # The design calls the kernel twice, and the second call must not find the first one's mode.
    body = """
      #ifdef HTP_AIE_API
      to[0] = __AIE_ARCH__ + (aie::get_rounding() == aie::rounding_mode::floor ? 0 : 100);
      aie::set_rounding(aie::rounding_mode::conv_even);
      #endif
    """
    first, second = (simulated(plan(device), first=ADD + body) for device in ("npu1", "npu2"))
    assert [call(X, 0, SMALL.copy())[0, 0] for call in (first, second)] == [20, 21]
    monkeypatch.setenv("HTP_AIE_BODIES", "portable")
    assert first(X, 0, SMALL.copy())[0, 0] == 0
    with host.with_bodies("aie_api"):
        assert first(X, 0, SMALL.copy())[0, 0] == 20


def test_the_seed_reaches_the_simulator(monkeypatch):
    monkeypatch.setattr("htp_aie.simulator.run", lambda device, buffers, kernels, seed: seed)
    monkeypatch.setenv("HTP_AIE_SEED", "5")
    call = simulated()
    with host.counting() as seeds:
        call(X, 0, SMALL.copy())
        with host.seeded(9):
            call(X, 0, SMALL.copy())
    assert seeds == [5, 9]


def test_bad_options_are_refused(monkeypatch):
    assert failure(host.seeded, -1).code == failure(host.with_bodies, "vector").code == "aie.bad-option"
    for variable in ("HTP_AIE_SEED", "HTP_AIE_BODIES"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, "x")
            assert variable in failure(simulated(), X, 0, SMALL.copy()).message


def test_threads_have_their_own_buffers():
    call = simulated()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda step: call(X, step, SMALL.copy()), range(8)))
    assert all((result == X + step).all() for step, result in enumerate(results))


def test_kernels_are_built_once(tmp_path, monkeypatch):
    compiler = tmp_path / "counting-g++"
    compiler.write_text(f'#!/bin/sh\necho "$1" >> {tmp_path}/calls\nexec {os.environ.get("CXX", "g++")} "$@"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    for _ in range(2):
        simulated(first=ADD + "// once")(X, 0, SMALL.copy())
    assert len((tmp_path / "calls").read_text().split()) == 2  # the other asks for its version


@pytest.mark.parametrize(
    ("old", "new", "code"), [("int32_t* to", "int32_t to", "aie.build-failed"), ('extern "C"', "", "aie.bad-call")]
)
def test_a_kernel_must_be_what_the_design_declares(old, new, code):
    files = files_of(plan(), first="")
    files["codegen/kernels/first.cc"] = files["codegen/kernels/first.cc"].replace(old, new)
    assert failure(host.entry(package_of(files), True), X, 0, SMALL.copy()).code == code


def test_a_missing_compiler_and_a_refused_kernel_are_errors(monkeypatch):
    error = failure(simulated(first="undeclared();"), X, 0, SMALL.copy())
    assert error.code == "aie.build-failed" and "undeclared" in error.notes[0]
    monkeypatch.setenv("CXX", "absent-compiler")
    assert failure(simulated(), X, 0, SMALL.copy()).code == "aie.no-compiler"


@pytest.mark.parametrize(
    "changes",
    [
        {"device": "npu9"},
        {"buffers": [{"bytes": 256}] * 6},
        {"buffers": [{"bytes": 16}] * 2},
        {"status": {"buffer": 1, "offset": 250, "records": 1}},
        {"tensors": [{**plan()["tensors"][0], "index": 3}]},
        {"launches": plan(launches=["absent"])["launches"]},
        {"launches": plan(launches=["../up"])["launches"]},
        {"abi": 2},
    ],
)
def test_a_plan_that_makes_no_sense_is_refused(changes):
    package = package_of({**files_of(plan()), "codegen/launch.json": json.dumps({**plan(), **changes})})
    assert failure(host.entry, package, True).code == ("package.too-new" if "abi" in changes else "package.damaged")


def test_ctrl_c_during_a_fork_is_not_lost():
    script = """if True:
        import os, signal, time
        from htp_aie.host.isolation import isolated

        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.register_at_fork(after_in_parent=lambda: signal.raise_signal(signal.SIGINT))
        try:
            isolated(lambda: time.sleep(20))
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "interrupted\n"
