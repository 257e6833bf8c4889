"""Matrix products."""

import math

import htp_tile as tl

M, N, K = tl.dims("M N K")
T = tl.dtype_var("T", tl.f32, tl.f16, tl.bf16)


@tl.kernel
def matmul(a: tl.Tensor[T, M, K], b: tl.Tensor[T, K, N]) -> tl.Tensor[T, M, N]:
    c = tl.empty((M, N), T)
    for m, n in tl.parallel(M, N):
        acc = tl.zeros((m.size, n.size), tl.f32)
        for k in tl.tiles(K):
            acc += a[m, k] @ b[k, n]
        c[m, n] = acc
    return c


@tl.kernel
def matmul_i8(a: tl.Tensor[tl.i8, M, K], b: tl.Tensor[tl.i8, K, N]) -> tl.Tensor[tl.i32, M, N]:
    c = tl.empty((M, N), tl.i32)
    for m, n in tl.parallel(M, N):
        c[m, n] = a[m, :] @ b[:, n]
    return c


def gelu(x):
    return 0.5 * x * (1 + tl.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@tl.kernel
def linear_gelu(x: tl.Tensor[T, M, K], w: tl.Tensor[T, N, K], bias: tl.Tensor[T, N]) -> tl.Tensor[T, M, N]:
    y = tl.empty((M, N), T)
    for m, n in tl.parallel(M, N):
        y[m, n] = gelu(x[m, :] @ w[n, :].T + bias[n])
    return y
