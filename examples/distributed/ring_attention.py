"""Attention over a sequence that is split between the ranks: `mpiexec -n 4 python ring_attention.py`.

Each rank keeps its queries. Keys and values go round the ring, and travel while the last ones are being used.
"""

from typing import Annotated

import numpy as np

import htp_distributed as dist
import htp_layout as lay
import htp_tile as tl

N, D = tl.dims("N D")
mesh = lay.Mesh(sp=max(dist.size(), 2))
rows = lay.Dist(mesh, lay.Shard("sp"), lay.Replicate())
Sequence = Annotated[tl.Tensor[tl.f32, N, D], rows]


def attend(queries, keys, values, best, total, acc):
    """One step of the online softmax."""
    scores = queries @ keys.T * queries.shape[1] ** -0.5
    highest = tl.maximum(best, tl.max(scores, axis=1, keepdims=True, initial=-tl.inf))
    weights, rescale = tl.exp(scores - highest), tl.exp(best - highest)
    return highest, total * rescale + tl.sum(weights, axis=1, keepdims=True), acc * rescale + weights @ values


@tl.kernel
def ring_attention(q: Sequence, k: Sequence, v: Sequence) -> Sequence:
    out = tl.empty((N, D), tl.f32)
    for _ in lay.ranks(mesh, "sp"):
        queries, keys, values = lay.local(q)[:, :], lay.local(k)[:, :], lay.local(v)[:, :]
        best = tl.full((queries.shape[0], 1), -1e30, tl.f32)
        total, acc = tl.zeros_like(best), tl.zeros(queries.shape, tl.f32)
        for _step in range(mesh["sp"] - 1):
            best, total, acc = attend(queries, keys, values, best, total, acc)
            keys, values = lay.shift((keys, values), "sp")
        best, total, acc = attend(queries, keys, values, best, total, acc)
        lay.local(out)[:, :] = acc / total
    return out


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 203, 32), np.float32)
    out = ring_attention(*(dist.shard(each, rows) for each in (q, k, v)))
    weights = np.exp(q @ k.T / np.sqrt(32))
    np.testing.assert_allclose(np.asarray(out), weights / weights.sum(1, keepdims=True) @ v, atol=1e-4)
    if dist.rank() == 0:
        print(f"ok on {mesh}")
