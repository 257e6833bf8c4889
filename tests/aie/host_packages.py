"""A package written by hand, to test the host's side without the compiler."""

import json

import numpy as np

import htp
import htp_tile as tl
from htp.manifest import MANIFEST
from htp_aie.host.emit import host_files


@tl.kernel
def declared(x: tl.Tensor[tl.i32, 3, 5], step: int, small: tl.Tensor[tl.i8, 4]) -> tl.Tensor[tl.i32, 3, 5]:
    small[:] = small[:] + 1
    return x[:, :] + step


X = np.arange(15, dtype=np.int32).reshape(3, 5)
SMALL = np.array([1, -2, 3, -4], np.int8)

# A launch passes both buffers' 64 words to a core, whose kernel makes the new content of the second.
_DEVICE = """
  aie.device(DEVICE) @NAME {
    %shim = aie.tile(0, 0)
    %core = aie.tile(0, 2)
    aie.objectfifo @in(%shim, {%core}, [2, 2]) : !aie.objectfifo<WORDS>
    aie.objectfifo @out(%core, {%shim}, [1, 1]) : !aie.objectfifo<WORDS>
    func.func private @NAME_body(WORDS, WORDS, WORDS) attributes {link_with = "NAME.o"}
    aie.core(%core) {
      %from, %old = aie.objectfifo.acquire @in(Consume, 2) : WORDS, WORDS
      %to = aie.objectfifo.acquire @out(Produce, 1) : WORDS
      func.call @NAME_body(%from, %old, %to) : (WORDS, WORDS, WORDS) -> ()
      func.call @NAME_body(%from, %old, %to) : (WORDS, WORDS, WORDS) -> ()
      aie.objectfifo.release @in(Consume, 2)
      aie.objectfifo.release @out(Produce, 1)
      aie.end
    } {stack_size = 2048 : i32}
    aie.runtime_sequence @run(%b0 : WORDS, %b1 : WORDS) {
      aiex.npu.dma_memcpy_nd(%b0[0, 0, 0, 0][1, 1, 1, 64][0, 0, 0, 1]) {id = 0 : i64, metadata = @in} : WORDS
      aiex.npu.dma_memcpy_nd(%b1[0, 0, 0, 0][1, 1, 1, 64][0, 0, 0, 1]) {id = 1 : i64, metadata = @in} : WORDS
      aiex.npu.dma_memcpy_nd(%b1[0, 0, 0, 0][1, 1, 1, 64][0, 0, 0, 1]) {id = 2 : i64, metadata = @out} : WORDS
      aiex.npu.dma_wait {symbol = @out}
    }
  }
""".replace("WORDS", "memref<64xi32>")
_SUPPORT = "#include <stdint.h>\n#if defined(HTP_AIE_API)\n#include <aie_api/aie.hpp>\n#endif\n"

# Words: x and the result, column-major, from 0; `step` at 32; `small`, one to a word, from 40; two records from 48.
ADD = """
  for (int at = 0; at < 48; ++at) to[at] = at < 20 ? from[at] + from[32] : old[at] + 1;
  for (int at = 48; at < 64; ++at) to[at] = old[at];
  if (from[32] < 0) ((int64_t*)to)[28] = 7, ((int64_t*)to)[29] = from[32];
"""


def _tensor(name, role, index, dtype, shape, buffer, offset, strides, written=False):
    return locals()


def plan(device="npu1", launches=("first",), **changes):
    return {
        "abi": 1,
        "device": device,
        "mlir_aie": "1.4.2",
        "buffers": [{"name": "inputs", "bytes": 256}, {"name": "outputs", "bytes": 256}],
        "tensors": [
            _tensor("x", "parameter", 0, "i32", [3, 5], 0, 0, [4, 16]),
            _tensor("step", "parameter", 1, "i64", [], 0, 128, []),
            _tensor("small", "parameter", 2, "i8", [4], 1, 160, [4], written=True),
            _tensor("result", "result", 0, "i32", [3, 5], 1, 0, [4, 16]),
        ],
        "status": {"buffer": 1, "offset": 192, "records": 2, "words": 4},
        "sites": {"7": {"code": "run.out-of-bounds", "message": "the {{step}} is {0}", "hint": "", "where": None}},
        "launches": [
            {"device": each, "sequence": "run", "kernels": f"kernels/{each}.cc", "object": f"{each}.o"}
            for each in launches
        ],
        **changes,
    }


def files_of(launch, name="declared", **bodies):
    """A device's body is `ADD`, unless it is given by the device's name."""
    devices = list(dict.fromkeys(each["device"] for each in launch["launches"]))
    design = "".join(_DEVICE.replace("NAME", each).replace("DEVICE", launch["device"]) for each in devices)
    files = {"codegen/aie.mlir": f"module {{{design}}}\n", "codegen/kernels/htp_aie.hpp": _SUPPORT}
    for each in devices:
        head = f'#include "htp_aie.hpp"\nextern "C" void {each}_body(int32_t* from, int32_t* old, int32_t* to)'
        files[f"codegen/kernels/{each}.cc"] = f"{head} {{\n{bodies.get(each, ADD)}\n}}\n"
    return {**files, **host_files(launch, name), "codegen/launch.json": json.dumps(launch)}


def package_of(files):
    signed = htp.compile(declared, "numpy")
    manifest = {**signed.manifest, "artifacts": [{"path": path, "kind": "data", "sha256": "0" * 64} for path in files]}
    content = {path: text.encode() for path, text in {**files, MANIFEST: json.dumps(manifest)}.items()}
    return htp.Package(signed.path, content, signed.registry, htp.Config.find())
