"""Trains an MLP on a batch that is split over the ranks: `mpiexec -n 4 python data_parallel_training.py`."""

from typing import Annotated

import numpy as np

import htp_distributed as dist
import htp_graph as graph
import htp_layout as lay
import htp_tile as tl

B, K, H, C = tl.dims("B K H C")
RATE, STEPS = 0.5, 30

mesh = lay.Mesh(dp=max(dist.size(), 2))  # a process that is alone plays both ranks
by_rows = lay.Dist(mesh, lay.Shard("dp"), lay.Replicate())
Inputs = Annotated[tl.Tensor[tl.f32, B, K], by_rows]
Targets = Annotated[tl.Tensor[tl.f32, B, C], by_rows]
Up, Bias, Down = tl.Tensor[tl.f32, K, H], tl.Tensor[tl.f32, H], tl.Tensor[tl.f32, H, C]


@graph.function
def loss(x: Inputs, y: Targets, up: Up, bias: Bias, down: Down):
    return tl.mean((tl.tanh(x @ up + bias) @ down - y) ** 2)


loss_and_gradients = graph.value_and_grad(loss, wrt=("up", "bias", "down"))


@graph.function
def step(x: Inputs, y: Targets, up: Up, bias: Bias, down: Down):
    """The compiler adds an all_reduce for the loss, and one for each gradient as soon as it is known."""
    value, of_up, of_bias, of_down = loss_and_gradients(x, y, up, bias, down)
    return value, up - RATE * of_up, bias - RATE * of_bias, down - RATE * of_down


def numpy_step(x, y, up, bias, down):
    hidden = np.tanh(x @ up + bias)
    error = hidden @ down - y
    outer = 2 * error / error.size
    inner = outer @ down.T * (1 - hidden**2)
    return np.mean(error**2), up - RATE * x.T @ inner, bias - RATE * inner.sum(0), down - RATE * hidden.T @ outer


def train(step, x, y, weights):
    losses = []
    for _ in range(STEPS):
        value, *weights = step(x, y, *weights)
        losses.append(float(np.asarray(value)))
    return losses, [np.asarray(each) for each in weights]


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x = random.standard_normal((101, 8), np.float32)
    y = np.sin(x[:, :4])
    start = [0.2 * random.standard_normal(shape, np.float32) for shape in [(8, 16), (16,), (16, 4)]]

    losses, weights = train(step, dist.shard(x, by_rows), dist.shard(y, by_rows), start)

    wanted_losses, wanted_weights = train(numpy_step, x, y, start)
    for found, wanted in zip([losses, *weights], [wanted_losses, *wanted_weights], strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4)
    assert losses[-1] < losses[0] / 4
    if dist.rank() == 0:
        print(f"ok on {mesh.size} ranks: the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}, as NumPy's did")
