"""Finding the driver, loading code, and the strict driver's own faithfulness and strictness."""

import ctypes
import inspect
from enum import IntEnum

import binding_kernels as kernels
import numpy as np
import pytest
import stand_ins
from catching import failure

import htp
from htp.backends import resolve_target
from htp_cuda.runtime import dlpack, driver
from htp_cuda.runtime.libraries import Exported
from htp_cuda.runtime.loading import load_kernel
from htp_cuda.simulator.constants import Constants
from htp_cuda.simulator.strict_driver import StrictDriver
from htp_tile.calling.memory import address_of

X = np.ones((2, 4), np.float32)


def machine_with(capability, monkeypatch):
    machine = stand_ins.Machine([capability])
    monkeypatch.setattr(driver, "installed", lambda: machine.driver)
    return machine


def test_no_driver_no_gpu_and_an_old_driver(monkeypatch):
    monkeypatch.setattr(driver, "_LIBRARY", "libcuda.so.absent")
    monkeypatch.setattr(driver, "installed", driver.installed.__wrapped__)
    error = failure(kernels.scale.specialize().on("cuda"), X)
    assert error.code == "cuda.no-driver" and "simulate" in error.hint
    assert resolve_target("cuda", htp.registry())[1].name == "cuda:sm_90a"
    assert "NO_DEVICE" in failure(driver.Driver, StrictDriver([])).message
    assert "CUDA 12.8" in failure(driver.Driver, StrictDriver([], version=12080)).message


@pytest.mark.parametrize(
    ("capability", "architecture"),
    [((8, 0), "sm_80"), ((8, 9), "sm_89"), ((9, 0), "sm_90a"), ((10, 0), "sm_80"), ((12, 0), "sm_86")],
)
def test_the_target_follows_the_gpu(capability, architecture, monkeypatch):
    machine_with(capability, monkeypatch)
    package = htp.compile(kernels.scale.specialize(T="f32"), "cuda")
    assert package.target.name == f"cuda:{architecture}" and np.array_equal(package(X), X * 2)


@pytest.mark.parametrize(
    ("capability", "target", "hint"),
    [((8, 0), "sm_90a", "cuda:sm_80"), ((10, 0), "sm_90a", "cuda:sm_80"), ((7, 5), "sm_80", "8.0 or later")],
)
def test_the_wrong_architecture(capability, target, hint, monkeypatch):
    machine_with(capability, monkeypatch)
    error = failure(kernels.scale.specialize().on(f"cuda:{target}"), X)
    assert error.code == "cuda.wrong-architecture" and hint in error.hint


@pytest.mark.parametrize(("capability", "is_cubin"), [((8, 6), True), ((9, 0), False)])
def test_a_cubin_is_loaded_where_it_runs(capability, is_cubin, monkeypatch):
    api, package = machine_with(capability, monkeypatch).api, htp.compile(kernels.copy, "cuda:sm_80")
    for path in (each["path"] for each in package.manifest["artifacts"] if each["path"].endswith(".cubin")):
        api.cubins[package.read(path)] = package.read(path.removesuffix("cubin") + "ptx").decode()
    images, load = [], api.cuModuleLoadData
    monkeypatch.setattr(api, "cuModuleLoadData", lambda image: images.append(image in api.cubins) or load(image))
    package(X[0], np.empty(4, np.float32))
    assert set(images) == {is_cubin}


def test_the_strict_driver_refuses_what_the_documentation_forbids():
    machine, package = stand_ins.Machine([(8, 0), (8, 0)]), htp.compile(kernels.copy, "cuda:sm_80")
    api, gpu = machine.api, machine.driver.gpu(0)
    symbol = next(each["path"][8:-4] for each in package.manifest["artifacts"] if each["path"].endswith(".ptx"))

    def refuses(why, call, *args):
        assert why in failure(call, *args).message

    refuses("no current context", api.cuMemAllocAsync, 16, 0)
    with gpu.current():
        function, address = load_kernel(gpu, package, "sm_80", symbol, 0), gpu.call("cuMemAllocAsync", 16, 0)
        api.cuMemFreeAsync(address, 0)
        refuses("freed", api.cuMemcpyHtoD, address, address_of(X), 4)
        refuses("zero byte", api.cuModuleLoadData, b".target sm_80")
        refuses("attribute", api.cuLaunchKernel, function, 1, 1, 1, 32, 1, 1, 50_000, 0, 0, 0)
        refuses("at once", api.cuLaunchCooperativeKernel, function, 99, 1, 1, 32, 1, 1, 0, 0, 0)
        narrow = (ctypes.c_void_p * 32)(*range(address_of(X), address_of(X) + 128, 4))
        refuses("bytes apart", api.cuLaunchKernel, function, 1, 1, 1, 32, 1, 1, 0, 0, ctypes.addressof(narrow), 0)
        refuses("not one of the current", api.cuStreamSynchronize, machine.new_stream(1))
    with machine.on(1):
        refuses("another context", api.cuLaunchKernel, function, 1, 1, 1, 32, 1, 1, 0, 0, 0, 0)
    with machine.capturing():
        refuses("capturing", api.cuStreamSynchronize, machine.streams[0])
        refuses("capture", api.cuCtxSynchronize)
        refuses("capture", api.cuMemHostAlloc, 64, 2)
    hopper = stand_ins.Machine([(9, 0)]).api.cards[0]
    for address, strides, box in ((8, [32], [8, 8]), (0, [24], [8, 8]), (0, [32], [128, 8])):
        failure(hopper.tensor_map, hopper.allocate(1024) + address, 2, [8, 8], strides, box)


def test_the_strict_driver_has_the_interface_of_nvidias_bindings():
    real = pytest.importorskip("cuda.bindings.driver")
    for name, ours in vars(Constants).items():
        if isinstance(ours, type) and issubclass(ours, IntEnum):
            assert all(getattr(getattr(real, name), member.name) == member for member in ours)
    assert real.CU_MEMHOSTALLOC_DEVICEMAP == Constants.CU_MEMHOSTALLOC_DEVICEMAP
    for name in (name for name in vars(StrictDriver) if name.startswith("cu")):
        _, *ours = inspect.signature(getattr(StrictDriver, name)).parameters
        theirs = list(inspect.signature(getattr(real, name)).parameters)
        assert ours == (["f", "arguments"] if name.startswith("cuLaunch") else theirs)


@pytest.mark.parametrize("library", ["torch", "jax.numpy"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_real_libraries_capsules_are_read_right(library, dtype):
    module = pytest.importorskip(library)
    array = module.zeros((3, 5), dtype=getattr(module, dtype))
    view = dlpack.view_of(dlpack.export(array, None))
    assert (view.dtype.name, view.shape, view.strides) == (dtype, (3, 5), (5 * view.itemsize, view.itemsize))
    assert address_of(view) == (array.data_ptr() if library == "torch" else array.unsafe_buffer_pointer())


@pytest.mark.parametrize("dtype", ["bfloat16", "int64", "bool"])
def test_jax_makes_results_of_any_type_and_its_arrays_are_read_only(dtype):
    jax = pytest.importorskip("jax")
    made = Exported(jax.numpy.ones(2), 0).new(None, (2, 3), (3, 1), np.dtype(dtype))
    made.ordered_on = None  # the host has no streams
    view = made.view("result", False)
    assert isinstance(made.value, jax.Array) and (view.dtype, view.shape, view.flags.writeable) == (
        dtype,
        (2, 3),
        False,
    )
