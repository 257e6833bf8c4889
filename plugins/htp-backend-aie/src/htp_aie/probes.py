"""What `htp doctor` looks for on behalf of the `aie` target."""

from functools import partial
from importlib import import_module

import htp
from htp_aie import hardware
from htp_aie.host import options, toolchain
from htp_tile.hosting.probes import host_compiler


def tools() -> str:
    aiecc, peano, _ = toolchain.find_tools("an NPU", hardware.MLIR_AIE)
    return f"{aiecc}, and Peano in {peano}"


def npu() -> str:
    try:
        xrt = import_module("pyxrt")
    except ImportError as cause:
        hint = "install XRT with its NPU driver and put its `python` folder on PYTHONPATH, or simulate"
        raise htp.Error("aie.no-runtime", f"`pyxrt` can't be imported ({cause})", hint=hint) from None
    if not hasattr(xrt, "hw_context"):
        raise htp.Error("aie.no-runtime", "this `pyxrt` has no `hw_context`", hint="install an XRT that supports NPUs")
    number = options.device()
    try:
        xrt.device(number)
    except (RuntimeError, OSError, ValueError, IndexError) as cause:
        hint = "check with `xrt-smi examine` that there is an NPU, or simulate"
        raise htp.Error("aie.no-device", f"XRT can't open device {number}: {cause}", hint=hint) from None
    return f"XRT opens device {number}"


PROBES = {
    "compile": {},
    "run": {"MLIR-AIE": tools, "NPU": npu},
    "simulate": {"C++ compiler": partial(host_compiler, "aie.no-compiler", "c++20")},
}
