"""Kernels that reduce or scan rows and columns, however long."""

import htp_tile as tl

M, N = tl.dims("M N")
T = tl.dtype_var("T", tl.f32, tl.f16, tl.bf16)


@tl.kernel
def softmax(x: tl.Tensor[T, M, N]) -> tl.Tensor[T, M, N]:
    y = tl.empty((M, N), T)
    for m in tl.parallel(M):
        rows = x[m, :].astype(tl.f32)
        e = tl.exp(rows - tl.max(rows, axis=1, keepdims=True))
        y[m, :] = e / tl.sum(e, axis=1, keepdims=True)
    return y


@tl.kernel
def rms_norm(x: tl.Tensor[T, M, N], weight: tl.Tensor[T, N], eps: float = 1e-6) -> tl.Tensor[T, M, N]:
    y = tl.empty((M, N), T)
    for m in tl.parallel(M):
        rows = x[m, :].astype(tl.f32)
        y[m, :] = rows * tl.rsqrt(tl.mean(rows * rows, axis=1, keepdims=True) + eps) * weight[:]
    return y


@tl.kernel
def layer_norm(
    x: tl.Tensor[T, M, N], weight: tl.Tensor[T, N], bias: tl.Tensor[T, N], eps: float = 1e-5
) -> tl.Tensor[T, M, N]:
    y = tl.empty((M, N), T)
    for m in tl.parallel(M):
        rows = x[m, :].astype(tl.f32)
        centred = rows - tl.mean(rows, axis=1, keepdims=True)
        y[m, :] = centred * tl.rsqrt(tl.mean(centred * centred, axis=1, keepdims=True) + eps) * weight[:] + bias[:]
    return y


@tl.kernel
def cross_entropy(logits: tl.Tensor[T, M, N], labels: tl.Tensor[tl.i64, M]) -> tl.Tensor[tl.f32, M]:
    loss = tl.empty((M,), tl.f32)
    for m in tl.parallel(M):
        rows = logits[m, :].astype(tl.f32)
        peak = tl.max(rows, axis=1)
        total = tl.sum(tl.exp(rows - peak[:, None]), axis=1)
        loss[m] = peak + tl.log(total) - logits[m.index, labels[m]]
    return loss


@tl.kernel
def column_sums(x: tl.Tensor[T, M, N]) -> tl.Tensor[tl.f32, N]:
    sums = tl.empty((N,), tl.f32)
    for n in tl.parallel(N):
        sums[n] = tl.sum(x[:, n], axis=0)
    return sums


@tl.kernel
def cumsum(x: tl.Tensor[T, M, N]) -> tl.Tensor[T, M, N]:
    y = tl.empty((M, N), T)
    for m in tl.parallel(M):
        y[m, :] = tl.cumsum(x[m, :], axis=1)
    return y
