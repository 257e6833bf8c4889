"""Ranks on GPUs: real processes on emulated GPUs and a strict fake of NCCL, and on real ones where there are two."""

import ctypes
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from job_running import HERE, mpiexec, passed

import htp
from htp_cuda.runtime import dlpack, driver
from htp_distributed.memory import wire_dtype
from htp_distributed.nccl import copying, library
from htp_tile.calling.devices import Remote
from htp_tile.calling.memory import address_of
from htp_tile.dtypes import BUILT_IN

ANYWHERE = [
    "conversions_are_those_of_the_host",
    "every_collective",
    "the_mlp_in_bf16",
    "a_maximum_with_nan_and_a_scalar",
    "a_program_without_kernels_runs_where_its_data_is",
]


def run_checks(folder, ranks, *words):
    return mpiexec(ranks, HERE / "gpu_rank_checks.py", *words, env={"SCRATCH": str(folder)})


def test_two_processes_and_their_failures(tmp_path):
    checks = [*ANYWHERE, "simulation_needs_no_gpu", "pytorch_arrays_on_a_side_stream", "the_fake_is_strict"]
    checks += ["too_few_gpus", "failures_reach_every_rank_and_abort_nccl"]
    ended = run_checks(tmp_path, 2, *checks)
    assert re.findall(r"^passed (\w+)", ended.out, re.MULTILINE) == checks, str(ended)
    assert ended.status and "rank 0 failed: [nccl.failed]" in ended.err, str(ended)


def test_four_processes(tmp_path):
    checks = ["every_collective", "the_mlp_in_bf16", "two_mesh_axes", "ring_attention_overlaps_its_transfers"]
    assert passed(run_checks(tmp_path, 4, *checks)) == set(checks)


def test_two_real_gpus(tmp_path):
    try:
        count, _ = driver.installed().call("cuDeviceGetCount"), library.installed()
    except htp.Error as error:
        pytest.skip(error.message)
    if count < 2:
        pytest.skip("it needs two GPUs")
    checks = [*ANYWHERE, "ring_attention", "two_mesh_axes"]
    assert passed(run_checks(tmp_path, 2, "--real", *checks)) == set(checks)


def test_a_missing_library_gives_the_command_to_run(monkeypatch):
    monkeypatch.setattr(library, "_NAME", "libnccl-absent.so")
    with pytest.raises(htp.Error) as caught:
        library.installed.__wrapped__()
    assert caught.value.code == "nccl.no-library" and 'pip install "nvidia-nccl-cu13' in caught.value.hint


def test_the_real_library_has_these_functions_and_numbers():
    """Where its wheel is installed. It needs no GPU."""
    headers = [path for each in sys.path if (path := Path(each, "nvidia/nccl/include/nccl.h")).is_file()]
    if not headers:
        pytest.skip("nvidia-nccl-cu13 is not installed")
    header, nccl = headers[0].read_text(), library.installed()
    numbers = {**library.TYPES, **library.REDUCTIONS, "inProgress": library.IN_PROGRESS}
    for name, number in numbers.items():
        assert re.search(rf"\bnccl{name[0].upper()}{name[1:]} += +{number}\b", header), name
    kinds = {"size_t": ctypes.c_size_t, "ncclUniqueId": library.UniqueId}
    kinds |= dict.fromkeys(["int", "ncclDataType_t", "ncclRedOp_t", "ncclResult_t"], ctypes.c_int)
    for name, parameters in library._PARAMETERS.items():
        declared = re.search(rf"^\S[\w *]* {name}\((.*?)\);", header, re.MULTILINE | re.DOTALL)[1]
        wanted = [None if "*" in each else kinds.get(each.split()[-2]) for each in declared.split(",") if each]
        assert [each if each in kinds.values() else None for each in parameters] == wanted, name
    with pytest.raises(htp.Error, match="invalid argument"):
        nccl.is_ready(ctypes.c_void_p())


def test_nvidia_s_assembler_takes_the_copying_kernels(tmp_path):
    found = [path for each in sys.path if (path := Path(each, "nvidia/cu13/bin/ptxas")).is_file()]
    if not found:
        pytest.skip("ptxas is not installed")
    kernels = {(size, source, ()) for size in (1, 2, 4, 8) for source in (0, size)}
    kernels |= {(size, size, copying.toggling(size)) for size in (1, 2, 4, 8)}
    for dtype in (each.dtype for each in BUILT_IN.values()):
        for combine in ("sum", "max", "min"):
            wire = wire_dtype(dtype, combine).itemsize
            kernels.add((wire, dtype.itemsize, copying.encoding(dtype, combine)))
            kernels.add((dtype.itemsize, wire, copying.decoding(dtype, combine)))
    texts = [copying.ptx_of(at % 4, *each).replace("copy(", f"copy{at}(") for at, each in enumerate(sorted(kernels))]
    (source := tmp_path / "all.ptx").write_text(texts[0] + "".join(each.partition("\n\n")[2] for each in texts[1:]))
    done = subprocess.run([found[0], "-arch=sm_80", source, "-o", tmp_path / "all.cubin"], capture_output=True)
    assert done.returncode == 0 and not done.stderr, done.stderr


@pytest.mark.parametrize("version", [None, (1, 1)])
@pytest.mark.parametrize(
    "dtype", [np.bool_, np.int64, np.uint16, np.float32, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2]
)
def test_a_shard_is_lent_through_dlpack(dtype, version):
    view = Remote.at(1 << 20, (4, 6), None, np.dtype(dtype))[1:, ::2]
    lent = dlpack.view_of(capsule := dlpack.capsule_of(view, 3, version))
    assert (address_of(lent), lent.shape, lent.strides, lent.dtype) == (address_of(view), (3, 3), view.strides, dtype)

    class Lender:
        def __dlpack__(self, **_):
            return capsule

    with pytest.raises((RuntimeError, BufferError), match="device"):  # NumPy reads it, and sees that it is not its own
        np.from_dlpack(Lender())
