"""Programs for `htp run --ranks`."""

from typing import Annotated

import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl

M, N, K = tl.dims("M N K")
T = tl.dtype_var("T", tl.f32, tl.bf16)
mesh = lay.Mesh(dp=2, tp=2)
LEFT, RIGHT = lay.Dist(mesh, lay.Shard("dp"), lay.Shard("tp")), lay.Dist(mesh, lay.Shard("tp"), lay.Replicate())
PIECES = lay.Dist(lay.Mesh(tp=max(dist.size(), 2)), lay.Shard("tp"))


@tl.kernel
def product(
    a: Annotated[tl.Tensor[tl.f32, M, K], LEFT], b: Annotated[tl.Tensor[tl.f32, K, N], RIGHT], scale: float = 1.0
) -> tl.Tensor[tl.f32, M, N]:
    c = tl.empty((M, N), tl.f32)
    for m in tl.parallel(M):
        c[m, :] = lay.all_reduce(a[m, :] @ b[:, :], "tp") * scale
    return c


@tl.kernel
def add(x: Annotated[tl.Tensor[T, N], PIECES], total: Annotated[tl.Tensor[T, N], PIECES]):
    for n in tl.parallel(N):
        total[n] += x[n]


@tl.kernel
def look_up(ids: Annotated[tl.Tensor[tl.i64, N], PIECES], table: tl.Tensor[tl.f32, M]) -> tl.Tensor[tl.f32, N]:
    found = tl.empty((N,), tl.f32)
    for n in tl.parallel(N):
        found[n] = table[ids[n]]
    return found


@tl.kernel
def plain(x: tl.Tensor[tl.f32, N]):
    for n in tl.parallel(N):
        x[n] += 1
