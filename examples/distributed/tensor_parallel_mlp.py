"""A two-layer MLP whose hidden layer is split over the ranks: `mpiexec -n 4 python tensor_parallel_mlp.py`."""

from typing import Annotated

import numpy as np

import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl

M, K, H = tl.dims("M K H")


def mlp_on(mesh: lay.Mesh):
    """The kernel, and how its two weights are spread."""
    columns = lay.Dist(mesh, lay.Replicate(), lay.Shard("tp"))
    rows = lay.Dist(mesh, lay.Shard("tp"), lay.Replicate())

    @tl.kernel
    def mlp(
        x: tl.Tensor[tl.f32, M, K],
        up: Annotated[tl.Tensor[tl.f32, K, H], columns],
        down: Annotated[tl.Tensor[tl.f32, H, K], rows],
    ) -> tl.Tensor[tl.f32, M, K]:
        hidden = tl.empty((M, H), tl.f32)
        for m, h in tl.parallel(M, H):
            hidden[m, h] = tl.maximum(x[m, :] @ up[:, h], 0)
        y = tl.empty((M, K), tl.f32)
        for m, k in tl.parallel(M, K):
            y[m, k] = lay.all_reduce(hidden[m, :] @ down[:, k], "tp")
        return y

    return mlp, columns, rows


if __name__ == "__main__":
    mlp, columns, rows = mlp_on(lay.Mesh(tp=dist.size()))
    random = np.random.default_rng(0)
    x, up, down = (random.standard_normal(shape, np.float32) for shape in [(96, 64), (64, 250), (250, 64)])
    y = mlp(x, dist.shard(up, columns), dist.shard(down, rows))  # `dist.load` reads a shard from a file
    np.testing.assert_allclose(np.asarray(y), np.maximum(x @ up, 0) @ down, atol=1e-3)
    if dist.rank() == 0:
        sent = sum(each.bytes for each in dist.traffic(mlp, M=96, K=64, H=250))
        print(f"ok on {dist.size()} rank(s), which sent {sent:,} bytes")
