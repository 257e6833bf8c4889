"""An MLP whose layers are on different ranks, as a pipeline and as a graph. Micro-batches keep every layer at work.

Run it as `python pipeline_parallel.py`, or under `mpiexec -n 2` or `-n 4`.
"""

import numpy as np

import htp_csp as csp
import htp_distributed as dist
import htp_graph as graph
import htp_tile as tl
import htp_wsp as wsp

LAYERS, ROWS, WIDTH = 4, 32, 64
M = tl.dims("M")
Batch, Weights = tl.Tensor[tl.f32, M, WIDTH], tl.Tensor[tl.f32, WIDTH, WIDTH]
MicroBatch = tl.Tile[tl.f32, ROWS, WIDTH]


@csp.process
def read(x: Batch, out: csp.Out[MicroBatch]):
    for m in tl.tiles(M, size=ROWS):
        out.put(x[m, :])


@csp.process
def layer(src: csp.In[MicroBatch], w: Weights, out: csp.Out[MicroBatch]):
    for rows in src:
        out.put(tl.tanh(tl.dot(rows, w[:, :])))


@csp.process
def write(src: csp.In[MicroBatch], y: Batch):
    for m in tl.tiles(M, size=ROWS):
        y[m, :] = src.get()


@csp.pipeline
def mlp(x: Batch, w0: Weights, w1: Weights, w2: Weights, w3: Weights, y: Batch):
    links = csp.channels(MicroBatch, LAYERS + 1, capacity=2)
    read(x, links[0])
    for i, w in enumerate((w0, w1, w2, w3)):
        layer(links[i], w, links[i + 1])
    write(links[LAYERS], y)


LAST = min(dist.size(), 2) - 1


@graph.function
def loss(x: tl.Tensor[tl.f32, 2 * ROWS, WIDTH], w0: Weights, w1: Weights) -> tl.Tensor[tl.f32]:
    sums = []
    for i in range(2):  # rank 0 goes on to the next micro-batch while rank 1 works on this one
        with graph.segment("first"):
            hidden = tl.tanh(x[i * ROWS : (i + 1) * ROWS] @ w0)
        with graph.segment("second", device=LAST):
            out = hidden @ w1
            sums.append(tl.sum(out * out))
    return sum(sums)


def main():
    random = np.random.default_rng(0)
    x = random.standard_normal((1000, WIDTH), np.float32)
    weights = [random.standard_normal((WIDTH, WIDTH), np.float32) / 8 for _ in range(LAYERS)]

    # The layers take the ranks in order. A rank passes None for the weights of the others.
    ranks = min(dist.size(), LAYERS)
    own = [w if i * ranks // LAYERS == dist.rank() else None for i, w in enumerate(weights)]
    y, expected = np.empty_like(x), x
    wsp.schedule(mlp, wsp.map("layer", "rank"))(x, *own, y)
    for w in weights:
        expected = np.tanh(expected @ w)
    np.testing.assert_allclose(y, expected, atol=1e-4)

    x, (w0, w1) = x[: 2 * ROWS], weights[:2]
    value, dw0, dw1 = graph.value_and_grad(loss, wrt=("w0", "w1"))(x, w0, w1 if dist.rank() == LAST else None)
    out = (hidden := np.tanh(x @ w0)) @ w1
    np.testing.assert_allclose(value, (out * out).sum(), rtol=1e-4)
    np.testing.assert_allclose(dw1, hidden.T @ (2 * out), atol=1e-2)
    np.testing.assert_allclose(dw0, x.T @ (2 * out @ w1.T * (1 - hidden * hidden)), atol=1e-2)
    if dist.rank() == 0:
        print(f"pipeline_parallel: ok on {dist.size()} rank(s)")


if __name__ == "__main__":
    main()
