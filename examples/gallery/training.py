"""Kernels that only training needs."""

import htp_tile as tl

M, N = tl.dims("M N")
Rows = tl.Tensor[tl.f32, M, N]


@tl.kernel
def dropout_add(x: Rows, residual: Rows, rate: float = 0.1, seed: int = 0):
    """The same seed drops the same elements, so the backward pass needs no mask."""
    y = tl.empty((M, N), tl.f32)
    for m, n in tl.parallel(M, N):
        is_kept = tl.random(seed, m.index[:, None] * N + n.index[None, :]) >= rate
        y[m, n] = residual[m, n] + tl.where(is_kept, x[m, n] / (1 - rate), 0)
    return y


@tl.kernel
def layer_norm_backward(x: Rows, weight: tl.Tensor[tl.f32, N], d_y: Rows):
    d_x, d_weight = tl.empty((M, N), tl.f32), tl.empty((N,), tl.f32, fill=0)
    for m in tl.parallel(M):
        centred = x[m, :] - tl.mean(x[m, :], axis=1, keepdims=True)
        scale = tl.rsqrt(tl.mean(centred * centred, axis=1, keepdims=True) + 1e-5)
        normal, d_normal = centred * scale, d_y[m, :] * weight[:]
        along = normal * tl.mean(d_normal * normal, axis=1, keepdims=True)
        d_x[m, :] = (d_normal - tl.mean(d_normal, axis=1, keepdims=True) - along) * scale
        tl.atomic_add(d_weight, tl.arange(N), tl.sum(d_y[m, :] * normal, axis=0))
    return d_x, d_weight
