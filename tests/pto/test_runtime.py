"""The binding: simulating on PTO-ISA's headers, and running on a mock of the simpler runtime."""

import logging
import os
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from catching import failure
from click.testing import CliRunner
from handwritten import affine, build
from mock_simpler import MockSimpler

import htp
import htp_tile as tl
from htp_pto.runtime import counting, headers, release_device, running_on, seeded, toolchain, worker_process

N = tl.dims("N")
Row = tl.Tensor[tl.f32, N]
X = np.arange(200, dtype=np.float32)
SCALED = f"""
y = op.empty((N,), dtype=f32)
narrow = op.cast(a, dtype=f32)
{affine("x", "y", "N", "narrow", blocks=3)}
{affine("y", "z", "N", b=1.0)}
return (y,)
"""


@tl.kernel
def scaled(x: Row, z: Row, a: float) -> Row:
    z[:] = x[:] * a + 1
    return x[:] * a


@tl.kernel
def chosen(x: Row, choice: int) -> Row:
    return x[:]


@pytest.fixture
def package(tmp_path):
    return build(scaled, SCALED, tmp_path / "p")


def with_kernel(body, folder):
    host = """
    y = op.empty((N,), dtype=f32)
    t = op.empty((N,), dtype=f32)
    task.submit(tried, (x, y, t, N, choice), 1, core='aiv', directions=('in', 'out', 'out'))
    return (y,)
    """
    parameters = "x: Tensor[f32, n], y: Tensor[f32, n], t: Tensor[f32, n], n: size, choice: i64"
    return build(chosen, host, folder, tried=(parameters, body))


@pytest.mark.parametrize("x", [X, X[::-3], X[:1], X[:0], np.broadcast_to(X[7], (70,))], ids=len)
def test_simulating_takes_any_length_and_strides(package, x):
    whole = np.zeros((len(x), 2), np.float32)
    assert package.simulate(x, whole[:, 1], 0.5).tolist() == (x / 2).tolist()
    assert (whole[:, 1] == x / 2 + 1).all() and not whole[:, 0].any()


def test_a_length_beyond_the_runtimes_is_refused(tmp_path):
    @tl.kernel
    def reader(x: Row):
        pass

    error = failure(build(reader, "pass", tmp_path / "p").simulate, np.broadcast_to(X[0], (2**31,)))
    assert error.code == "call.too-large" and "2**31" in error.message


def test_bf16_is_real_whatever_the_compiler(tmp_path):
    @tl.kernel
    def rounded(x: tl.Tensor[tl.f32, 16]) -> tuple[tl.Tensor[tl.bf16, 16], tl.Tensor[tl.f32, 16]]:
        return x[:].astype(tl.bf16), x[:]

    host = """
    y = op.empty((16,), dtype=bf16)
    z = op.empty((16,), dtype=f32)
    task.submit(convert, (x, y, z), 1, core='aiv', directions=('in', 'out', 'out'))
    return (y, z)
    """
    body = """
    using Whole = Shape<1, 1, 1, 1, 16>;
    using Dense = pto::Stride<1, 1, 1, 16, 1>;
    GlobalTensor<float, Whole, Dense> x(data<float>(args, 0)), z(data<float>(args, 2));
    GlobalTensor<bfloat16_t, Whole, Dense> y(data<bfloat16_t>(args, 1));
    Tile<TileType::Vec, float, 1, 16> wide;
    Tile<TileType::Vec, bfloat16_t, 1, 16> narrow;
    TASSIGN(wide, 0);
    TASSIGN(narrow, 64);
    TLOAD(wide, x);
    TCVT(narrow, wide, RoundMode::CAST_RINT);
    TSTORE(y, narrow);
    TCVT(wide, narrow, RoundMode::CAST_NONE);
    TSTORE(z, wide);
    """
    parameters = "x: Tensor[f32, 16], y: Tensor[bf16, 16], z: Tensor[f32, 16]"
    ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20]
    x = np.float32([1e10, -3e38, 3.4e38, 1e-30, 1e-39, 0.0, -0.0, np.inf, -np.inf, np.nan, 0.1, -2.7, 65537, *ties])
    y, z = build(rounded, host, tmp_path / "p", convert=(parameters, body)).simulate(x)
    assert y.dtype == ml_dtypes.bfloat16
    for got in (y.astype(np.float32), z):
        np.testing.assert_array_equal(got, x.astype(ml_dtypes.bfloat16).astype(np.float32))


@pytest.mark.parametrize("threshold", [2**62, 0], ids=["plain", "optimised"])
def test_a_product_of_bf16_on_a_cube_core(tmp_path, monkeypatch, threshold):
    @tl.kernel
    def square(x: tl.Tensor[tl.bf16, 16, 16]) -> tl.Tensor[tl.f32, 16, 16]:
        return x[:, :] @ x[:, :]

    host = """
    y = op.empty((16, 16), dtype=f32)
    task.submit(square_aic, (x, y), 1, core='aic', directions=('in', 'out'))
    return (y,)
    """
    body = """
    using Whole = Shape<1, 1, 1, 16, 16>;
    using Dense = pto::Stride<1, 1, 1, 16, 1>;
    GlobalTensor<bfloat16_t, Whole, Dense> x(data<bfloat16_t>(args, 0));
    GlobalTensor<float, Whole, Dense> y(data<float>(args, 1));
    Tile<TileType::Mat, bfloat16_t, 16, 16, BLayout::ColMajor, 16, 16, SLayout::RowMajor, 512> staged;
    TileLeft<bfloat16_t, 16, 16> left;
    TileRight<bfloat16_t, 16, 16> right;
    TileAcc<float, 16, 16> sum;
    TASSIGN(staged, 0), TASSIGN(left, 0), TASSIGN(right, 0), TASSIGN(sum, 0);
    TLOAD(staged, x);
    TMOV(left, staged), TMOV(right, staged);
    TMATMUL(sum, left, right);
    TSTORE(y, sum);
    """
    monkeypatch.setitem(toolchain._WORTH_OPTIMISING, "aic", threshold)
    package = build(square, host, tmp_path / "p", square_aic=("x: Tensor[bf16, 16, 16], y: Tensor[f32, 16, 16]", body))
    x = np.random.default_rng(0).integers(-9, 9, (16, 16)).astype(np.float32) * 2**40
    assert (package.simulate(x.astype(ml_dtypes.bfloat16)) == x @ x).all()


MISTAKES = """
float *x = data<float>(args, 0), *y = data<float>(args, 1), *t = data<float>(args, 2);
Tile<TileType::Vec, float, 1, 64> tile;
TASSIGN(tile, args[4] == 1 ? 1 << 20 : 0);
switch (args[4]) {
  case 0: y[0] = t[0], y[1] = tile.data()[0], y[2] = 0; break;
  case 2: x[0] = 1; break;
  case 3: y[args[3]] = 1; break;
  case 4: t[args[3]] = 1; break;
  case 5: y[0] = x[args[3] + 100]; break;
  case 6: std::puts("leaving"), std::exit(0);
  case 7: throw 1;
}
"""


def test_what_nothing_wrote_is_nan(tmp_path):
    y = with_kernel(MISTAKES, tmp_path / "p").simulate(X[:4], 0)
    assert np.isnan(y).tolist() == [True, True, False, True]


@pytest.mark.parametrize(
    "choice, text",
    [
        (1, "`tried`: Aborted"),
        (2, "`tried`: Segmentation fault"),
        (3, "wrote past a tensor"),
        (4, "wrote past a temporary"),
        (5, "`tried`: Segmentation fault"),
        (6, "leaving"),
        (7, "`tried`: Aborted"),
    ],
)
def test_a_fault_in_a_kernel_is_an_error_and_no_crash(tmp_path, choice, text):
    package = with_kernel(MISTAKES, tmp_path / "p")
    error = failure(package.simulate, X[:5], choice)
    assert error.code == "pto.fault" and text in str(error)
    assert package.simulate(X[:5], 0)[2] == 0


def test_a_kernel_that_does_not_build_is_named_with_its_line(tmp_path):
    error = failure(with_kernel("TNOTHING();", tmp_path / "p").simulate, X, 0)
    assert (error.code, error.where.line) == ("pto.build-failed", 4)
    assert "`tried`" in error.message and "TNOTHING" in str(error)


def test_only_kernels_that_run_are_built_and_only_once(tmp_path, monkeypatch):
    host = f"""
    y = op.empty((N,), dtype=f32)
    {affine("x", "y", "N")}
    task.submit(broken, (), choice, core='aiv', directions=())
    return (y,)
    """
    package = build(chosen, host, tmp_path / "p", broken=("", "not C++"))
    assert (package.simulate(X, 0) == X).all()
    monkeypatch.setattr(subprocess, "run", lambda command, **_: pytest.fail(f"{command} ran"))
    assert (htp.load(package.path).simulate(X, 0) == X).all()


def test_blocks_run_in_the_order_of_the_seed(tmp_path, monkeypatch):
    host = """
    y = op.empty((N,), dtype=f32)
    task.submit(arrive, (y,  N), N, core='aiv', directions=('out',))
    return (y,)
    """
    body = "static int arrived; data<float>(args, 0)[arrived++] = get_block_idx(args);"
    package = build(chosen, host, tmp_path / "p", arrive=("y: Tensor[f32, n], n: size", body))
    with counting() as counts:
        default = package.simulate(X, 0).tolist()
        with seeded(5):
            other = package.simulate(X, 0).tolist()
    monkeypatch.setenv("HTP_PTO_SEED", "5")
    assert default != other == package.simulate(X, 0).tolist()
    assert sorted(default) == sorted(other) == X.tolist()
    assert (counts.tasks, counts.vector_blocks, counts.widest) == (2, 400, 200)


@pytest.mark.parametrize(
    "settings, code, remedy",
    [
        ({"PTO_ISA_ROOT": "", "HTP_CACHE_DIR": "{}/cache"}, "pto.no-headers", "htp pto-headers"),
        ({"PTO_ISA_ROOT": "{}"}, "pto.no-headers", "a checkout of pto-isa"),
        ({"CXX": "{}/c++"}, "pto.no-compiler", "install g++ 12"),
        ({"HTP_PTO_SEED": "-1"}, "pto.bad-option", "an integer"),
        ({"PTO2_RING_TASK_WINDOW": "100"}, "pto.bad-option", "a power of 2"),
        ({"PTO2_RING_HEAP": "4096,4096"}, "pto.bad-option", "each of the 4 rings"),
    ],
)
def test_what_simulating_lacks_comes_with_a_remedy(package, tmp_path, monkeypatch, settings, code, remedy):
    for name, value in settings.items():
        monkeypatch.setenv(name, value.format(tmp_path))
    error = failure(package.simulate, X, X.copy(), 1.0)
    assert error.code == code and remedy in error.hint


def test_the_command_gets_headers_that_need_no_variable(package, monkeypatch):
    monkeypatch.delenv("PTO_ISA_ROOT")
    done = CliRunner().invoke(headers.command)
    assert done.exit_code == 0 and done.output == f"{headers.obtain()}\n"
    assert (package.simulate(X, X.copy(), 2.0) == 2 * X).all()


def test_another_wheel_or_a_failed_download_gives_no_headers(tmp_path, monkeypatch):
    monkeypatch.setenv("HTP_CACHE_DIR", str(tmp_path / "cache"))
    with zipfile.ZipFile(tmp_path / "other.whl", "w") as wheel:
        wheel.writestr("tilelang/3rdparty/pto-isa/include/pto/pto-inst.hpp", "")
    error = failure(headers.obtain, tmp_path / "other.whl")
    assert error.code == "pto.no-headers" and "SHA-256" in error.message
    monkeypatch.setattr(subprocess, "run", lambda command, **_: subprocess.CompletedProcess(command, 1, "", "offline"))
    error = failure(headers.obtain)
    assert error.code == "pto.no-headers" and "offline" in str(error) and "--wheel" in error.hint


def test_simulating_a_package_imports_no_compiler(package):
    script = f"""if True:
        import sys, htp, numpy as np
        x = np.ones(3, np.float32)
        print(htp.load({str(package.path)!r}).simulate(x, x.copy(), 2.0))
        print([name for name in sys.modules if name.startswith(("htp_passes.cpp", "htp_pto.orch", "mlir"))])
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "[2. 2. 2.]\n[]\n", done.stderr


@pytest.fixture
def simpler(monkeypatch, tmp_path):
    yield MockSimpler(monkeypatch, tmp_path)
    release_device()


def test_running_hands_the_package_to_one_worker_until_it_is_released(package, simpler):
    x, z = np.frombuffer(X.tobytes(), np.float32), np.ones(400, np.float32)
    assert (package(x, z[::2], -2.0) == -2 * X).all()
    assert (z[::2] == 1 - 2 * X).all() and (z[1::2] == 1).all()
    large = np.arange(2**20, dtype=np.float32)  # more than a pipe holds
    assert (htp.load(package.path)(large, large.copy(), 2.0) == 2 * large).all()
    assert simpler.seen("init") == [("a2a3", 0)] and not simpler.seen("close")
    assert simpler.seen("run") == [["INPUT", "INOUT", "OUTPUT_EXISTING", "INOUT"]] * 2
    children = [(number, (["IN", "OUT"], b"text of aiv")) for number in (0, 1)]
    assert simpler.seen("register") == [("aicpu_orchestration_entry", children)]
    release_device()
    assert simpler.seen("close") == [0]
    assert (package(X, X.copy(), 1.0) == X).all()
    assert sorted(simpler.builds) == ["aiv", "orchestration"]


def test_a_full_table_of_programs_or_a_new_setting_gets_a_new_worker(package, simpler, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_process, "_MOST_PROGRAMS", 1)
    for each in (package, package, build(scaled, SCALED.replace("1.0", "2.0"), tmp_path / "q")):
        each(X, X.copy(), 1.0)
    assert len(simpler.seen("init")) == 2
    monkeypatch.setenv("PTO2_RING_HEAP", "4096")
    each(X, X.copy(), 1.0)
    assert len(simpler.seen("init")) == 3


@pytest.mark.parametrize("platform, workers", [("a2a3sim", 2), ("a2a3", 1)])
def test_the_runtimes_simulator_is_renewed_before_its_leak_tells(package, simpler, platform, workers):
    with running_on(platform):
        assert all((package(X, X.copy(), 1.0) == X).all() for _ in range(200))
    assert len(simpler.seen("init")) == workers


def test_threads_share_the_worker_and_a_forked_process_has_its_own(package, simpler):
    def is_right(a):
        return (package(X, X.copy(), a) == a * X).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, np.arange(12.0)))
    if not (child := os.fork()):
        try:
            is_right(2.0), release_device()
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert is_right(3.0) and [len(simpler.seen(each)) for each in ("init", "run", "close")] == [2, 14, 1]


@pytest.mark.parametrize("before, after", [(logging.NOTSET, logging.WARNING), (logging.INFO, logging.INFO)])
def test_the_runtime_prints_no_timings_unless_asked(package, simpler, monkeypatch, before, after):
    monkeypatch.setattr(logging.getLogger("simpler"), "level", before)
    package(X, X.copy(), 1.0)
    assert logging.getLogger("simpler").level == after


def test_an_option_or_a_variable_chooses_the_platform(package, simpler, monkeypatch):
    monkeypatch.setenv("HTP_PTO_PLATFORM", "a2a3sim")
    monkeypatch.setenv("HTP_PTO_DEVICE", "2")
    package(X, X.copy(), 1.0)
    with running_on("a2a3", device=5):
        package(X, X.copy(), 1.0)
    assert simpler.seen("init") == [("a2a3sim", 2), ("a2a3", 5)]
    assert [children[0][1][1] for _, children in simpler.seen("register")] == [b"aiv", b"text of aiv"]
    assert failure(running_on, "a5").code == failure(running_on, "a2a3", -1).code == "pto.bad-option"


@pytest.mark.parametrize(
    "step, cause, code, remedy",
    [
        ("compiler", OSError("ASCEND_HOME_PATH is not set"), "pto.no-runtime", "HTP_PTO_PLATFORM=a2a3sim"),
        ("kernel", RuntimeError("ccec not found"), "pto.no-runtime", "CANN"),
        ("kernel", RuntimeError("exit code 1:\nerror: no such name"), "pto.build-failed", "6ebaf771"),
        ("init", RuntimeError("failed with code 7"), "pto.no-runtime", "simulate"),
        ("run", TypeError("another argument"), "pto.no-runtime", "6ebaf771"),
        ("run", RuntimeError("failed with code -2"), "pto.runtime-limit", "PTO2_RING_HEAP"),
        ("run", RuntimeError("failed with code -4"), "pto.runtime-limit", "PTO2_RING_DEP_POOL"),
        ("run", RuntimeError("failed with code -100"), "pto.runtime-limit", "SIMPLER_SCHEDULER_TIMEOUT_MS"),
        ("run", RuntimeError("failed with code -5"), "pto.fault", "simulate"),
    ],
)
def test_the_runtimes_failures_free_the_device_and_change_no_argument(package, simpler, step, cause, code, remedy):
    simpler.break_once(step, cause)
    error = failure(package, X, z := X.copy(), 1.0)
    assert error.code == code and remedy in error.hint and str(cause).splitlines()[-1] in str(error)
    assert len(simpler.seen("close")) == len(simpler.seen("init")) and (z == X).all()
    assert (package(X, z, 1.0) == X).all()


@pytest.mark.parametrize("how, raised", [("crash", htp.Error), ("interrupt", KeyboardInterrupt)])
def test_the_caller_outlives_a_crash_and_can_interrupt_a_call(package, simpler, how, raised):
    simpler.break_once("run", how)
    with pytest.raises(raised, match="crashed" if how == "crash" else None):
        package(X, z := X.copy(), 1.0)
    assert (z == X).all() and (package(X, z, 1.0) == X).all()


def test_running_without_the_runtime_says_what_to_do(package, monkeypatch):
    monkeypatch.setitem(sys.modules, "simpler_setup", None)
    error = failure(package, X, X.copy(), 1.0)
    assert error.code == "pto.no-runtime" and "6ebaf771" in error.hint and "simulate" in error.hint
