"""`python tests/stored/store_packages.py FILE.zip` saves a package of each kind, for later versions of HTP to open.

Each doubles a vector. Add an archive when a format's version rises, and never replace one.
"""

import sys
import tempfile
import zipfile
from pathlib import Path
from typing import Annotated

import htp
import htp_csp as csp
import htp_graph as graph
import htp_layout as lay
import htp_tile as tl
import htp_wsp as wsp

N = tl.dims("N")
Vector, Block = tl.Tensor[tl.f32, N], tl.Tile[tl.f32, 16]


@tl.kernel
def kernel(x: Vector) -> Vector:
    y = tl.empty((N,), tl.f32)
    for n in tl.parallel(N):
        y[n] = 2 * x[n]
    return y


@wsp.workload
def workload(x: Vector) -> Vector:
    return kernel(x)


@csp.process
def read(x: Vector, out: csp.Out[Block]):
    for n in tl.tiles(N, size=16):
        out.put(x[n])


@csp.process
def write(src: csp.In[Block], y: Vector):
    for n in tl.tiles(N, size=16):
        y[n] = 2 * src.get()


@csp.pipeline
def pipeline(x: Vector) -> Vector:
    y, blocks = tl.empty((N,), tl.f32), csp.channel(Block)
    read(x, blocks)
    write(blocks, y)
    return y


@graph.function
def plan(x: Vector) -> Vector:
    with graph.segment("only"):
        return x + x


@tl.kernel
def mesh(x: Annotated[Vector, lay.Dist(lay.Mesh(tp=2), lay.Shard("tp"))]) -> Vector:
    return lay.all_gather(2 * x[:], "tp")


CPU = "cpu:x86-64-v2"
PACKAGES = {
    "numpy": (kernel, "numpy"),
    "cpu": (kernel, CPU),
    "cuda": (kernel, "cuda:sm_80"),
    "pto": (kernel, "pto"),
    "aie": (kernel.specialize(N=40), "aie"),
    "aie-open": (kernel, "aie"),
    "workload": (workload, "numpy"),
    "pipeline": (pipeline, CPU),
    "plan": (plan, CPU),
    "mesh": (mesh, "numpy"),
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as archive:
        for name, (program, target) in PACKAGES.items():
            htp.compile(program, target, out=Path(folder, name))
        for path in sorted(each for each in Path(folder).rglob("*") if each.is_file()):
            archive.writestr(str(path.relative_to(folder)), path.read_bytes())
