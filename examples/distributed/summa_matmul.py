"""SUMMA on a 2x2 mesh: `mpiexec -n 4 python summa_matmul.py`.

Each rank holds one block of each matrix. At every step, one rank of its row shares a panel of `a`, and one of its
column a panel of `b`.
"""

from typing import Annotated

import numpy as np

import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl

M, N, K = tl.dims("M N K")
PANEL = 64
mesh = lay.Mesh(row=1, col=2) if dist.size() == 2 else lay.Mesh(row=2, col=2)
blocks = lay.Dist(mesh, lay.Shard("row"), lay.Shard("col"))


@tl.kernel
def summa(
    a: Annotated[tl.Tensor[tl.f32, M, K], blocks], b: Annotated[tl.Tensor[tl.f32, K, N], blocks]
) -> Annotated[tl.Tensor[tl.f32, M, N], blocks]:
    c = tl.empty((M, N), tl.f32, fill=0)
    for row, col in lay.ranks(mesh):
        for k in tl.tiles(K, size=PANEL):
            in_a, in_b = k - col * tl.cdiv(K, mesh["col"]), k - row * tl.cdiv(K, mesh["row"])
            # A rank that holds none of the panel brings an empty slice.
            left = lay.all_gather(lay.local(a)[:, max(in_a.start, 0) : max(in_a.stop, 0)], "col", axis=1)
            right = lay.all_gather(lay.local(b)[max(in_b.start, 0) : max(in_b.stop, 0), :], "row", axis=0)
            lay.local(c)[:, :] += left @ right
    return c


if __name__ == "__main__":
    random = np.random.default_rng(0)
    a, b = random.standard_normal((101, 259), np.float32), random.standard_normal((259, 77), np.float32)
    c = summa(dist.shard(a, blocks), dist.shard(b, blocks))
    np.testing.assert_allclose(c.to_local(), (a @ b)[c.index], atol=1e-3)
    np.testing.assert_allclose(np.asarray(c), a @ b, atol=1e-3)
    if dist.rank() == 0:
        print(f"ok on {mesh}")
