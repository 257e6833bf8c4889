"""Kernels that mix the positions of a sequence."""

import math

import htp_tile as tl

B, D, H, N, S, W = tl.dims("B D H N S W")
Heads, Channels = tl.Tensor[tl.f32, H, S, D], tl.Tensor[tl.f32, B, S, D]


@tl.kernel
def window_attention(q: Heads, k: Heads, v: Heads, window: int = 256):
    """Each position sees itself and the `window - 1` before it."""
    out = tl.empty((H, S, D), tl.f32)
    for h in tl.each(H):
        for i in tl.parallel(S):
            peak = tl.full((i.size, 1), -1e30, tl.f32)
            total, acc = tl.zeros_like(peak), tl.zeros((i.size, D), tl.f32)
            for j in tl.tiles(max(i.start - window + 1, 0), i.stop):
                distance = i.index[:, None] - j.index[None, :]
                scores = tl.where((distance >= 0) & (distance < window), q[h, i, :] @ k[h, j, :].T, -tl.inf)
                scores /= math.sqrt(D)
                new_peak = tl.maximum(peak, tl.max(scores, axis=1, keepdims=True))
                weights, decay = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
                total = total * decay + tl.sum(weights, axis=1, keepdims=True)
                acc, peak = acc * decay + weights @ v[h, j, :], new_peak
            out[h, i, :] = acc / total
    return out


@tl.kernel
def attention_backward(q: Heads, k: Heads, v: Heads, out: Heads, log_sums: tl.Tensor[tl.f32, H, S], d_out: Heads):
    """The gradients of `q`, `k` and `v`, stacked, from the result and each row's log of its softmax's sum."""
    grads, scale = tl.empty((3, H, S, D), tl.f32, fill=0), 1 / math.sqrt(D)
    for h in tl.each(H):
        for i in tl.tiles(S):
            delta = tl.sum(out[h, i, :] * d_out[h, i, :], axis=1, keepdims=True)
            for j in tl.tiles(S):
                weights = tl.exp(q[h, i, :] @ k[h, j, :].T * scale - log_sums[h, i][:, None])
                d_scores = weights * (d_out[h, i, :] @ v[h, j, :].T - delta) * scale
                grads[0, h, i, :] += d_scores @ k[h, j, :]
                grads[1, h, j, :] += d_scores.T @ q[h, i, :]
                grads[2, h, j, :] += weights.T @ d_out[h, i, :]
    return grads


@tl.kernel
def selective_scan(
    x: Channels,
    step: Channels,
    a: tl.Tensor[tl.f32, N, D],
    b: tl.Tensor[tl.f32, B, S, N],
    c: tl.Tensor[tl.f32, B, S, N],
):
    """Mamba's state-space recurrence, with a state of `N` for each channel."""
    y = tl.empty((B, S, D), tl.f32)
    for i in tl.each(B):
        for d in tl.parallel(D):
            state = tl.zeros((N, d.size), tl.f32)
            for t in range(S):
                state = tl.exp(step[i, t, d] * a[:, d]) * state + b[i, t, :][:, None] * (step[i, t, d] * x[i, t, d])
                y[i, t, d] = tl.sum(state * c[i, t, :][:, None], axis=0)
    return y


@tl.kernel
def causal_convolution(x: Channels, w: tl.Tensor[tl.f32, 4, D]):
    """Of each channel by itself, and then SiLU."""
    y = tl.empty((B, S, D), tl.f32)
    for i in tl.each(B):
        for s, d in tl.parallel(S, D):
            acc = tl.zeros((s.size, d.size), tl.f32)
            for tap in range(4):
                acc += tl.load(x, (i, s - (3 - tap), d), fill=0) * w[tap, d]
            y[i, s, d] = acc * tl.sigmoid(acc)
    return y
