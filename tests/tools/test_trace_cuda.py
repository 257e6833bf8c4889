"""Events around launches, on a stub driver whose clock counts the blocks that have run."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

import htp
import htp_tile as tl
import htp_tools
import htp_wsp as wsp
from htp_cuda.hardware import target_for
from htp_cuda.runtime import driver
from htp_cuda.runtime.occupancy import occupancy
from htp_cuda.runtime.program import Program
from htp_cuda.simulator.card import Card
from htp_cuda.simulator.strict_driver import StrictDriver

N = tl.dims("N")
Vector = tl.Tensor[tl.f32, N]
OK, TICK = StrictDriver.CUresult.CUDA_SUCCESS, 2**-10  # milliseconds


class TimingDriver(StrictDriver):
    """An event gets its time only when its stream reaches it."""

    def __init__(self):
        super().__init__([Card((8, 0))])
        self.clock, self.alive, self.created = 0, set(), 0

    def cuEventCreate(self, Flags):
        _, event = super().cuEventCreate(Flags)
        event.is_timed, event.time = not Flags, None
        self.alive.add(event)
        self.created += 1
        return OK, event

    def cuEventRecord(self, hEvent, hStream):
        self._stream(hStream).submit(lambda: setattr(hEvent, "time", self.clock))
        return super().cuEventRecord(hEvent, hStream)

    def cuEventSynchronize(self, hEvent):
        hEvent.wait()
        return (OK,)

    def cuEventElapsedTime(self, hStart, hEnd):
        assert all(each in self.alive and each.is_timed and each.time is not None for each in (hStart, hEnd))
        return OK, (hEnd.time - hStart.time) * TICK

    def cuEventDestroy(self, hEvent):
        self.alive.remove(hEvent)
        return super().cuEventDestroy(hEvent)

    def cuLaunchKernel(self, f, *arguments):
        self._stream(arguments[7]).submit(lambda: setattr(self, "clock", self.clock + arguments[0]))
        return super().cuLaunchKernel(f, *arguments)


@tl.kernel
def double(x: Vector, y: Vector):
    for n in tl.parallel(N, size=32):
        y[n] = x[n] * 2


@tl.kernel
def reverse(x: Vector, y: Vector):
    for n in tl.parallel(N, size=64):
        y[n] = x[N - 1 - n.index] + 1


@wsp.workload
def both(x: Vector, y: Vector, z: Vector):
    double(x, y)
    reverse(y, z)


@pytest.fixture
def api(monkeypatch):
    found = driver.Driver(TimingDriver())
    monkeypatch.setattr(driver, "installed", lambda: found)
    return found.api


@pytest.fixture
def package():
    return htp.compile(both, "cuda:sm_80")


def vectors():
    return np.arange(128, dtype=np.float32), np.zeros(128, np.float32), np.zeros(128, np.float32)


def launches(events):
    return [each for each in events if each["cat"] == "launch"]


def test_each_launch_is_timed_by_the_device_and_named_after_its_task(api, package):
    x, y, z = vectors()
    package(x, y, z)
    assert api.created == 0
    with package.trace((events := []).append):
        package(x, y, z)
    first, second = launches(events)
    assert (first["name"], second["name"]) == ("double#0", "reverse#0") and np.array_equal(z, 2 * x[::-1] + 1)
    assert [each["dur"] for each in (first, second)] == pytest.approx([1000 * TICK * n for n in (4, 2)], abs=0.01)
    assert second["ts"] == pytest.approx(first["ts"] + first["dur"], abs=0.01) and not api.alive
    created = api.created
    package(x, y, z)
    assert api.created == created


def test_kept_launches_are_traced_and_captured_ones_are_not(api, package):
    gpu = driver.installed().gpu(0)
    loaded, events = Program(package).on(gpu), []
    with gpu.current():
        words = [128, *(word for _ in range(3) for word in (api.cards[0].allocate(512), 1))]
        api.cards[0].write(words[1], bytes(512))
        again, stream = loaded.kept(gpu.shared_record().address, words), gpu.call("cuStreamCreate", 1)
        with package.trace(events.append):
            again(stream)
            gpu.call("cuStreamBeginCapture", stream, api.CUstreamCaptureMode(0))
            again(stream)
            gpu.call("cuStreamEndCapture", stream)
    assert len(launches(events)) == 2 and "captured" in events[-1]["args"]["why"]


def test_a_profile_has_the_devices_times(api, package):
    profile = htp_tools.prof(package, *vectors(), metrics="occupancy")
    assert [each.seconds for each in profile.kernels] == pytest.approx([TICK * n / 1000 for n in (4, 2)], rel=0.02)
    assert [each.details["blocks"] for each in profile.kernels] == [4, 2] and not profile.simulated
    assert all(0 < each.occupancy <= 1 for each in profile.kernels) and "occupancy (estimate)" in str(profile)


def test_a_simulation_has_counts_and_no_time(package, tmp_path):
    profile = htp_tools.prof(package, *vectors(), simulate=True, trace=tmp_path / "trace.json")
    assert [(each.name, each.flops, each.bytes) for each in profile.kernels] == [
        ("double#0", 128, 1024),
        ("reverse#0", 128, 1024),
    ]
    assert profile.kernels[0].details["counts"]["bytes of global sectors"] == 1024
    assert_has_no_time(profile, (tmp_path / "trace.json").read_text())


def assert_has_no_time(profile, trace):
    data = profile.to_json()
    assert data["simulated"] and data["roofline"] is None
    for each in (data, *data["kernels"]):
        assert [each[key] for key in each if "second" in key] == [None] * 3
    assert "SIMULATED" in str(profile) and "/s" not in str(profile).partition("wrote")[0]
    assert "SIMULATED" in trace and '"dur"' not in trace and '"simulated": true' in trace


@pytest.mark.parametrize(
    ("architecture", "threads", "registers", "shared", "expected"),
    [
        ("sm_80", 256, 32, 0, (1, "warps")),
        ("sm_80", 256, 64, 0, (0.5, "registers")),
        ("sm_80", 128, 33, 0, (0.75, "registers")),
        ("sm_80", 32, 16, 0, (0.5, "blocks")),
        ("sm_86", 1024, 32, 0, (2 / 3, "warps")),
        ("sm_86", 128, 32, 48 * 1024, (1 / 6, "shared memory")),
        ("sm_90a", 384, 168, 0, (3 / 16, "registers")),
    ],
)
def test_occupancy_follows_the_published_limits(architecture, threads, registers, shared, expected):
    package = SimpleNamespace(
        target=target_for(architecture),
        manifest={"artifacts": [{"path": "codegen/k.log"}]},
        read=lambda path: b"ptxas info : Used %d registers" % registers,
    )
    found = occupancy(package, "k", threads, shared)
    assert (found["occupancy"], found["limited_by"]) == expected


def test_the_stub_has_the_real_drivers_parameters():
    real = pytest.importorskip("cuda.bindings.driver")
    for name in ("cuDeviceGetName", "cuEventSynchronize", "cuEventElapsedTime"):
        own = list(inspect.signature(getattr(TimingDriver, name)).parameters)[1:]
        assert list(inspect.signature(getattr(real, name)).parameters) == own
