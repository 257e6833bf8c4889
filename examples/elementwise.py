"""Kernels that touch each element once."""

import htp_tile as tl

D, M, N, V = tl.dims("D M N V")
T = tl.dtype_var("T", tl.f32, tl.f16, tl.bf16)


@tl.kernel
def axpy(x: tl.Tensor[T, N], y: tl.Tensor[T, N], alpha: float = 1.0) -> tl.Tensor[T, N]:
    out = tl.empty((N,), T)
    for n in tl.parallel(N):
        out[n] = alpha * x[n] + y[n]
    return out


@tl.kernel
def swiglu(gate: tl.Tensor[T, M, N], up: tl.Tensor[T, M, N]) -> tl.Tensor[T, M, N]:
    out = tl.empty((M, N), T)
    for m, n in tl.parallel(M, N):
        g = gate[m, n].astype(tl.f32)
        out[m, n] = g * tl.sigmoid(g) * up[m, n]
    return out


@tl.kernel
def transpose(x: tl.Tensor[T, M, N]) -> tl.Tensor[T, N, M]:
    out = tl.empty((N, M), T)
    for m, n in tl.parallel(M, N):
        out[n, m] = x[m, n].T
    return out


@tl.kernel
def embed(table: tl.Tensor[T, V, D], ids: tl.Tensor[tl.i32, N]) -> tl.Tensor[T, N, D]:
    out = tl.empty((N, D), T)
    for n in tl.parallel(N):
        out[n, :] = table[ids[n], :]
    return out
