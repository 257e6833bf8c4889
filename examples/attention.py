"""Flash attention: one pass over the keys, with a running maximum and a running total for each query."""

import math

import htp_tile as tl

B, D, H, S = tl.dims("B D H S")
T = tl.dtype_var("T", tl.f32, tl.f16, tl.bf16)


@tl.kernel
def attention(
    q: tl.Tensor[T, B, H, S, D], k: tl.Tensor[T, B, H, S, D], v: tl.Tensor[T, B, H, S, D], causal: tl.Const[bool]
) -> tl.Tensor[T, B, H, S, D]:
    out = tl.empty((B, H, S, D), T)
    for b, h in tl.each(B, H):
        for i in tl.parallel(S):
            query = q[b, h, i, :]
            peak = tl.full((i.size, 1), -tl.inf, tl.f32)
            total = tl.zeros((i.size, 1), tl.f32)
            acc = tl.zeros((i.size, D), tl.f32)
            for j in tl.tiles(i.stop if causal else S):
                scores = query @ k[b, h, j, :].T / math.sqrt(D)
                if causal:
                    scores = tl.where(i.index[:, None] >= j.index[None, :], scores, -tl.inf)
                new_peak = tl.maximum(peak, tl.max(scores, axis=1, keepdims=True))
                weights = tl.exp(scores - new_peak)
                decay = tl.exp(peak - new_peak)
                total = total * decay + tl.sum(weights, axis=1, keepdims=True)
                acc = acc * decay + weights.astype(T) @ v[b, h, j, :]
                peak = new_peak
            out[b, h, i, :] = acc / total
    return out
