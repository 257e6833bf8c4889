"""Sharded graphs and their gradients, with one rank in each of four processes."""

from job_running import mpiexec, passed, write

SCRIPT = """
    from typing import Annotated
    import numpy as np
    import htp_distributed as dist, htp_graph as graph, htp_layout as lay, htp_tile as tl

    B, K, H = tl.dims("B K H")
    mesh, whole, dp, tp = lay.Mesh(dp=2, tp=2), lay.Replicate(), lay.Shard("dp"), lay.Shard("tp")
    facets = lay.Dist(mesh, dp, whole), lay.Dist(mesh, dp, tp), lay.Dist(mesh, tp, whole)
    shapes = (B, K), (K, H), (H, K)
    types = [Annotated[tl.Tensor[tl.f32, *shape], facet] for shape, facet in zip(shapes, facets)]

    def report(name):
        if dist.rank() == 0:
            print("passed", name)

    def arguments(*sizes):
        random = np.random.default_rng(0)
        arrays = [random.standard_normal(shape, np.float32) for shape in sizes]
        return arrays, [dist.shard(*pair) for pair in zip(arrays, facets)]

    loss = graph.traced("loss", types, lambda x, up, down: tl.sum((tl.tanh(x @ up) @ down) ** 2))
    gradients = graph.value_and_grad(loss).on("numpy")  # the example of training has compiled kernels
    for b, k, h in [(5, 3, 7), (1, 1, 1)]:  # uneven shards, and empty ones
        (x, up, down), shards = arguments((b, k), (k, h), (h, k))
        value, *found = gradients(*shards)
        hidden = np.tanh(x @ up)
        y = hidden @ down
        inner = 2 * y @ down.T * (1 - hidden**2)
        np.testing.assert_allclose(np.asarray(value), np.sum(y**2), rtol=1e-4)
        for gradient, shard, wanted in zip(found, shards, [inner @ up.T, x.T @ inner, hidden.T @ (2 * y)]):
            assert gradient.facet == shard.facet and gradient.local.shape == shard.local.shape
            np.testing.assert_allclose(np.asarray(gradient), wanted, rtol=1e-4, atol=1e-4)
    report("gradients")

    def rearranged(x, up):
        return tl.concatenate([x[1:], up.T]), tl.max(up, axis=1), up.reshape(-1)

    for sizes in [((5, 3), (3, 7)), ((1, 1), (1, 1))]:
        (x, up), shards = arguments(*sizes)
        found = graph.traced("rearranged", types[:2], rearranged).on("numpy")(*shards)
        for result, wanted in zip(found, [np.concatenate([x[1:], up.T]), up.max(1), up.reshape(-1)]):
            np.testing.assert_array_equal(np.asarray(result), wanted)
    report("moves")
"""


def test_graphs_and_gradients_on_four_processes(tmp_path):
    assert passed(mpiexec(4, write(tmp_path, SCRIPT))) == {"gradients", "moves"}
