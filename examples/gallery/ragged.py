"""Kernels over groups of rows, whose bounds are data: group `g` is the rows from `offsets[g]` to `offsets[g + 1]`."""

import htp_tile as tl

D, G, K, M, N, V = tl.dims("D G K M N V")
Offsets = tl.Tensor[tl.i64, G + 1]


@tl.kernel
def grouped_matmul(x: tl.Tensor[tl.f32, M, K], w: tl.Tensor[tl.f32, G, K, N], offsets: Offsets):
    y = tl.empty((M, N), tl.f32)
    for g in tl.each(G):
        for n in tl.parallel(N):
            for m in tl.tiles(offsets[g], offsets[g + 1]):
                y[m, n] = x[m, :] @ w[g, :, n]
    return y


@tl.kernel
def experts(x: tl.Tensor[tl.f32, M, K], w: tl.Tensor[tl.f32, G, K, N], order: tl.Tensor[tl.i64, M], offsets: Offsets):
    """`order` lists the tokens by their expert."""
    y = tl.empty((M, N), tl.f32)
    for g in tl.each(G):
        for m in tl.tiles(offsets[g], offsets[g + 1]):
            tokens = order[m]
            y[tokens, :] = x[tokens, :] @ w[g, :, :]
    return y


@tl.kernel
def jagged_softmax(x: tl.Tensor[tl.f32, M, D], offsets: Offsets):
    """Down the rows of each group."""
    y = tl.empty((M, D), tl.f32)
    for g in tl.each(G):
        rows = x[offsets[g] : offsets[g + 1], :]
        e = tl.exp(rows - tl.max(rows, axis=0, keepdims=True, initial=-tl.inf))
        y[offsets[g] : offsets[g + 1], :] = e / tl.sum(e, axis=0, keepdims=True)
    return y


@tl.kernel
def embedding_bags(table: tl.Tensor[tl.f32, V, D], ids: tl.Tensor[tl.i64, M], offsets: Offsets):
    sums = tl.empty((G, D), tl.f32)
    for g in tl.each(G):
        sums[g, :] = tl.sum(table[ids[offsets[g] : offsets[g + 1]], :], axis=0)
    return sums
