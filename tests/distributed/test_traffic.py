"""The bytes that a package says its collectives send."""

import json
import sys

import pytest
from click.testing import CliRunner
from job_running import ROOT, mpiexec, write

import htp
import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl
from htp.cli import load_program
from htp_distributed.reporting import command

EXAMPLES = ROOT / "examples/distributed"
N = tl.dims("N")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
def test_the_report_is_what_the_sockets_carry(tmp_path):
    """MPI is made to treat each rank as another machine, and to use TCP on the loopback interface."""
    script = """
    import contextlib, json, os, socket, struct, sys
    import ml_dtypes, numpy as np
    from mpi4py import MPI
    sys.path[:0] = sys.argv[1:]
    import htp, htp_distributed as dist, htp_layout as lay, htp_tile as tl
    from ring_attention import ring_attention, rows as sequence
    from summa_matmul import blocks, summa
    from tensor_parallel_mlp import mlp_on
    from test_mesh import on

    def received():
        MPI.COMM_WORLD.barrier()
        total = 0
        for number in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                own = socket.socket(fileno=number)
                try:
                    total += struct.unpack_from("Q", own.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 256), 128)[0]
                finally:
                    own.detach()
        return MPI.COMM_WORLD.allreduce(total)

    def ones(facet, *shape, dtype=np.float32):
        return dist.shard(np.ones(shape, dtype), facet)

    (M, N), mesh = tl.dims("M N"), lay.Mesh(tp=4)
    mlp, columns, rows = mlp_on(mesh)

    @tl.kernel
    def transposed(x: on(mesh, (M, "tp"), N, dtype=tl.bf16)):
        return lay.all_to_all(x, "tp", axis=1)

    @tl.kernel
    def scattered(x: on(mesh, M, N, dtype=tl.bf16, partial=["tp"])):
        return lay.reduce_scatter(x, "tp", axis=1)

    pending, narrow = lay.Dist(mesh, lay.Partial("tp")), ml_dtypes.bfloat16
    found = {}
    for program, sizes, args in [
        (mlp, dict(M=600, K=500, H=9), (np.ones((600, 500), np.float32), ones(columns, 500, 9), ones(rows, 9, 500))),
        (ring_attention, dict(N=403, D=512), [ones(sequence, 403, 512)] * 3),
        (summa, dict(M=2001, K=150, N=1500), (ones(blocks, 2001, 150), ones(blocks, 150, 1500))),
        (transposed, dict(M=1001, N=903), [ones(rows, 1001, 903, dtype=narrow)]),
        (scattered, dict(M=501, N=904), [ones(pending, 501, 904, dtype=narrow)]),
    ]:
        package = htp.compile(program)
        before = received()
        package(*args)
        found[package.name] = received() - before, sum(each.bytes for each in dist.traffic(package, **sizes))
    if dist.rank() == 0:
        print(json.dumps(found))
    """
    tcp = {"MPIR_CVAR_NOLOCAL": "1", "MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
    ended = mpiexec(4, write(tmp_path, script), EXAMPLES, ROOT / "tests/layout", env=tcp)
    assert ended.status == 0, str(ended)
    found = json.loads(ended.out)
    assert len(found) == 5
    for name, (carried, reported) in found.items():
        assert 1e6 < reported <= carried < 1.08 * reported, (name, found)


def test_the_manifest_and_the_command(tmp_path):
    package = htp.compile(
        load_program(f"{ROOT}/examples/tensor_parallel.py:mlp").specialize(T=tl.f32), "numpy", tmp_path / "p"
    )
    [listed] = package.manifest["entrypoints"][0]["mesh"]["collectives"]
    assert (listed["collective"], listed["over"]) == ("all_reduce", ["tp"])
    assert eval(listed["bytes"], {"M": 3, "N": 5}) == 4 * 3 * 5
    ran = CliRunner().invoke(command, [str(package.path), "--shape", "M=3,K=2,H=9,N=5", "--json"])
    assert json.loads(ran.output)["bytes"] == 2 * 60
    assert (
        "120 bytes  1 x all_reduce"
        in CliRunner().invoke(command, [str(package.path), "--shape=M=3,K=2,H=9,N=5"]).output
    )
    for sizes in ({"M": 3}, {"M": -3, "K": 2, "H": 9, "N": 5}, {"Q": 1}):
        with pytest.raises(htp.Error) as caught:
            dist.traffic(package, **sizes)
        assert caught.value.code == "dist.bad-usage"


def test_what_depends_on_data_is_refused():
    mesh = lay.Mesh(tp=2)

    @tl.kernel
    def settling(x: tl.Tensor[tl.f32, N]):
        for _ in lay.ranks(mesh):
            while x[0] > 1:
                x[0] = lay.shift(x[0] / 2, "tp")

    with pytest.raises(htp.Error, match="the elements of `x`") as caught:
        dist.traffic(htp.compile(settling, "numpy"), N=4)
    assert caught.value.code == "dist.traffic.unsupported"
