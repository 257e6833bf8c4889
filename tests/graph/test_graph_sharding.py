"""Graphs on a mesh: what they give, and which collectives a rank's program has."""

import ast
import re
from typing import Annotated

import numpy as np
import pytest

import htp
import htp_graph as graph
import htp_layout as lay
import htp_tile as tl
import htp_wsp as wsp
from htp_tile.snapshot import Snapshot

B, S, K, H, V = tl.dims("B S K H V")
LINE, GRID = lay.Mesh(p=3), lay.Mesh(dp=2, tp=2)


def facet(mesh, axes):
    """`axes` has a word for each dim: its mesh axes joined by "+", or "-"."""
    return lay.Dist(mesh, *(lay.Replicate() if x == "-" else lay.Shard(*x.split("+")) for x in axes.split()))


def tensor(*shape, on="", mesh=LINE, dtype=tl.f32):
    plain = tl.Tensor[dtype, *shape]
    return Annotated[plain, facet(mesh, on)] if on else plain


def arrays(*shapes):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def program(f, whole=False):
    text = htp.compile(f, target="numpy").read("codegen/mesh.py").decode()
    return text if whole else text[text.index("_on_rank(") : text.index("\nSIGNATURE")]


def collectives(f):
    return [f"{name} {over}" for name, over in re.findall(r"mesh\.(\w+)\(.*over=\('(\w+)", program(f))]


def places(f):
    """The mesh axes of each dim, for the parameters and then the results."""
    return [dims for dims, _, _ in ast.literal_eval(re.search(r"places=(.*)\)  #", program(f))[1])]


def assert_close(found, wanted):
    for a, b in zip(*(x if isinstance(x, tuple) else (x,) for x in (found, wanted)), strict=True):
        np.testing.assert_allclose(a, b, rtol=2e-4, atol=2e-4)


def both(body, annotations):
    """The graph, and the same without its facets."""
    plain = [getattr(each, "__origin__", each) for each in annotations]
    return graph.traced("sharded", annotations, body), graph.traced("plain", plain, body)


def agree(body, annotations, args, target="numpy"):
    sharded, plain = both(body, annotations)
    assert_close(sharded.on(target)(*args), plain.on("numpy")(*args))
    return sharded


@graph.function
def megatron(x: tensor(B, K), w: tensor(K, H, on="- p"), b: tensor(H, on="p"), v: tensor(H, K, on="p -")):
    return x + graph.relu(x @ w + b) @ v


@pytest.mark.parametrize("target", ["numpy", "cpu", "cuda:sm_80"])
def test_a_megatron_mlp_has_one_all_reduce(target):
    assert collectives(megatron) == ["all_reduce p"]
    for hidden in (7, 2):  # uneven shards, and an empty one
        x, w, b, v = arrays((5, 4), (4, hidden), (hidden,), (hidden, 4))
        found = megatron.on(target, simulate=target.startswith("cuda"))(x, w, b, v)
        assert_close(found, x + np.maximum(x @ w + b, 0) @ v)


def test_a_sum_is_scattered_where_its_user_is_sharded():
    @graph.function
    def f(x: tensor(B, K, on="- p"), w: tensor(K, H, on="p -")) -> tensor(B, H, on="p -"):
        return graph.layer_norm(tl.tanh(x @ w))

    x, w = arrays((5, 4), (4, 7))
    y = np.tanh(x @ w)
    assert_close(f.on("numpy")(x, w), (y - y.mean(1, keepdims=True)) / np.sqrt(y.var(1, keepdims=True) + 1e-5))
    assert collectives(f) == ["reduce_scatter p"]


def mlp_loss(x, y, w, b, v):
    return tl.mean((tl.tanh(x @ w + b) @ v - y) ** 2)


def mlp_gradients(x, y, w, b, v):
    hidden = np.tanh(x @ w + b)
    error = 2 * (hidden @ v - y) / y.size
    inner = error @ v.T * (1 - hidden**2)
    return x.T @ inner, inner.sum(0), hidden.T @ error


@pytest.mark.parametrize(
    ("mesh", "axes", "wanted"),
    [
        (LINE, ["p -", "p -", "", "", ""], ["all_reduce p"] * 3),
        (LINE, ["p -", "p -", "p -", "p", "p -"], ["all_gather p"] * 3 + ["reduce_scatter p"] * 3),
        (LINE, ["p -", "p -", "- p", "p", "- p"], ["all_gather p"] * 3 + ["reduce_scatter p"] * 3),
        (LINE, ["", "", "- p", "p", "p -"], ["all_reduce p"]),
        (GRID, ["dp -", "dp -", "- tp", "tp", "tp -"], ["all_reduce tp"] + ["all_reduce dp"] * 3),
    ],
)
def test_gradients_are_sharded_like_their_parameters(mesh, axes, wanted):
    shapes = [(B, K), (B, V), (K, H), (H,), (H, V)]
    loss = graph.traced("loss", [tensor(*x, on=on, mesh=mesh) for x, on in zip(shapes, axes, strict=True)], mlp_loss)
    gradients, args = graph.grad(loss, wrt=("x2", "x3", "x4")), arrays((5, 4), (5, 2), (4, 7), (7,), (7, 2))
    assert_close(gradients.on("numpy")(*args), mlp_gradients(*args))
    assert collectives(gradients) == wanted
    assert places(gradients)[5:] == places(gradients)[2:5]
    if mesh is GRID:
        graph.check_grad(loss, *args, wrt=("x2", "x3", "x4"), target="numpy")


def test_a_training_step_reduces_each_gradient_before_it_goes_on():
    loss = graph.traced("loss", [tensor(B, K, on="p -"), tensor(B, V), tensor(K, H), tensor(H), tensor(H, V)], mlp_loss)
    gradients = graph.grad(loss, wrt=("x2", "x3", "x4"))

    @graph.function
    def step(x: tensor(B, K, on="p -"), y: tensor(B, V), w: tensor(K, H), b: tensor(H), v: tensor(H, V)):
        dw, db, dv = gradients(x, y, w, b, v)
        return w - 0.1 * dw, b - 0.1 * db, v - 0.1 * dv

    args = arrays((5, 4), (5, 2), (4, 7), (7,), (7, 2))
    assert_close(
        step.on("numpy")(*args), tuple(x - 0.1 * g for x, g in zip(args[2:], mlp_gradients(*args), strict=True))
    )
    lines = re.findall(r".*(?:op\.call|mesh\.all_reduce).*", program(step))
    assert ["all_reduce" in each for each in lines] == [False, True] * 3 + [False]
    for at in (1, 3):  # only the last kernel waits for a sum
        assert not re.search(rf"\b{lines[at].split(':')[0].strip()}\b", "".join(lines[at + 1 : -1]))


def test_a_data_parallel_network_needs_no_collective():
    def body(x, filters, table, tokens):
        features = graph.max_pool(graph.relu(graph.conv(x, filters, padding=1)), 2)
        rows = features.reshape(x.shape[0], 3, 4) + graph.gather(table, tokens)
        mixed = graph.layer_norm(graph.attention(rows, rows, rows, causal=True))
        return graph.log_softmax(mixed.reshape(x.shape[0], 12))[tl.arange(x.shape[0]), tokens[:, 0]]

    types = [tensor(B, 2, 4, 4, on="p - - -"), tensor(3, 2, 3, 3), tensor(V, 4), tensor(B, 3, dtype=tl.i32)]
    x, filters, table = arrays((4, 2, 4, 4), (3, 2, 3, 3), (6, 4))
    args = x, filters, table, np.arange(12, dtype=np.int32).reshape(4, 3) % 6
    f = agree(body, types, args)
    assert collectives(f) == []
    assert places(f)[-1] == (("p",),)
    sharded, plain = (graph.grad(each, ("x1", "x2")) for each in both(lambda *x: tl.sum(body(*x)), types))
    assert_close(sharded.on("numpy")(*args), plain.on("numpy")(*args))
    assert collectives(sharded) == ["all_reduce p"] * 2


def test_attention_is_shared_by_batch_and_by_head():
    def body(x, wq, wk, wv, wo):
        q, k, v = (tl.swapaxes((x @ w).reshape(*x.shape[:2], w.shape[1] // 2, 2), 1, 2) for w in (wq, wk, wv))
        return tl.swapaxes(graph.attention(q, k, v, causal=True), 1, 2).reshape(*x.shape[:2], 8) @ wo

    for shared in (4, 8):  # the width of the keys, whose heads may each serve two of the queries'
        types = [
            tensor(B, S, 3, on="dp - -", mesh=GRID),
            *(tensor(3, n, on="- tp", mesh=GRID) for n in (8, shared, shared)),
        ]
        types.append(tensor(8, 3, on="tp -", mesh=GRID))
        args = arrays((3, 5, 3), (3, 8), (3, shared), (3, shared), (8, 3))
        assert collectives(agree(body, types, args)) == ["all_reduce tp"]
    sharded, plain = map(graph.grad, both(lambda *x: tl.sum(tl.tanh(body(*x))), types))
    assert_close(sharded.on("numpy")(*args), plain.on("numpy")(*args))
    assert sorted(collectives(sharded)) == ["all_reduce dp"] * 4 + ["all_reduce tp"] * 2


def test_a_sharded_vocabulary_is_never_gathered():
    def body(table, tokens, labels):
        scores = graph.gather(table, tokens) @ table.T
        return -tl.mean(graph.log_softmax(scores)[tl.arange(tokens.shape[0]), labels])

    types = [tensor(V, K, on="p -"), tensor(B, dtype=tl.i64), tensor(B, dtype=tl.i64)]
    args = *arrays((4, 5)), np.array([3, 0, -1, 2, 2]), np.array([1, 1, 0, 3, 2])
    sharded, plain = map(graph.value_and_grad, both(body, types))
    assert_close(sharded.on("numpy")(*args), plain.on("numpy")(*args))
    assert set(collectives(sharded)) == {"all_reduce p"}
    assert not re.search(r"\[f32, (B, V|V, K)\]", program(sharded, whole=True).split("def sharded_value_and_grad(")[0])
    with pytest.raises(htp.Error, match="out of range"):
        sharded.on("numpy")(args[0], args[1] + 1, args[2])


def test_loops_and_branches_keep_their_values_sharded():
    def body(x, w, turns):
        for _ in range(turns):
            x = tl.tanh(x @ w)
            if tl.sum(x) > 0:
                x = x * 0.5
        while tl.max(x) < 2:
            x = tl.abs(x) * 2
        return tl.sum(x * x)

    @graph.function
    def sharded(x: tensor(B, K, on="p -"), w: tensor(K, K), turns: int):
        return body(x, w, turns)

    @graph.function
    def plain(x: tensor(B, K), w: tensor(K, K), turns: int):
        return body(x, w, turns)

    args = *arrays((4, 3), (3, 3)), 3
    for make in (lambda f: f, graph.grad):
        assert_close(make(sharded).on("numpy")(*args), make(plain).on("numpy")(*args))
        assert set(collectives(make(sharded))) == {"all_reduce p"}


def test_annotations_and_collectives_inside_a_graph_are_followed():
    Columns = tensor(B, H, on="- p")

    @graph.function
    def f(x: tensor(B, K, on="p -"), w: tensor(K, H, on="- p"), v: tensor(H, K, on="p -")):
        hidden: Columns = tl.tanh(x @ w)
        rows = lay.reduce_scatter(hidden @ v, "p", axis=0)
        return lay.all_gather(rows, "p"), lay.relayout(rows, facet(LINE, "- p"))

    x, w, v = arrays((5, 4), (4, 7), (7, 4))
    assert_close(f.on("numpy")(x, w, v), (np.tanh(x @ w) @ v,) * 2)
    assert collectives(f) == ["all_gather p", "reduce_scatter p", "all_gather p"]
    assert places(f)[3:] == [((), ()), ((), ("p",))]


def test_a_partial_tensor_keeps_its_sum_pending():
    Terms = Annotated[tl.Tensor[tl.f32, B, H], lay.Partial("p")]

    @graph.function
    def f(x: tensor(B, K, on="- p"), w: tensor(K, H, on="p -"), c: Terms) -> Terms:
        return x @ w * 2 + c

    x, w, c = arrays((5, 4), (4, 7), (5, 7))
    assert_close(f.on("numpy")(x, w, c), x @ w * 2 + c)
    assert collectives(f) == []


@tl.kernel
def reversing(x: tl.Tensor[tl.f32, B, K], out: tl.Tensor[tl.f32, B, K]):
    for i in tl.each(B):
        out[i, :] = x[i, ::-1] + i


def test_a_kernel_gets_whole_dims_where_it_needs_them():
    reverse = graph.op("reverse", kernel=reversing, shape=lambda x: (x.shape, x.dtype))
    (x,) = arrays((5, 3))
    f = graph.traced("f", [tensor(B, K, on="dp tp", mesh=GRID)], reverse)
    assert_close(f.on("numpy")(x), x[:, ::-1] + np.arange(5)[:, None])
    assert collectives(f) == ["all_gather tp"]


def test_weights_are_gathered_one_layer_ahead():
    def body(x, *weights):
        for w in weights:
            x = tl.tanh(x @ w)
        return x

    f = agree(body, [tensor(B, K, on="p -"), *[tensor(K, K, on="p -")] * 4], arrays((5, 4), *[(4, 4)] * 4))
    assert re.findall(r"all_gather|call", program(f)) == ["all_gather", *["all_gather", "call"] * 3]


def test_a_reshape_keeps_a_cut_of_its_leading_axis():
    def body(x, w):
        return tl.tanh(x.reshape(-1, 4) @ w).reshape(x.shape[0], -1)

    assert collectives(agree(body, [tensor(B, S, 4, on="p - -"), tensor(4, 2)], arrays((4, 3, 4), (4, 2)))) == []
    heads = agree(lambda x: graph.softmax(x.reshape(2, 4, -1)), [tensor(2, K, on="- p")], arrays((2, 8)))
    assert collectives(heads) == ["all_to_all p"]  # three ranks have 3, 3 and 2 columns, but 2, 2 and no heads


def test_a_rank_that_holds_nothing_changes_no_reduction():
    def body(x):
        return tl.all(x > -9), tl.any(x > 9), tl.prod(x, axis=0), tl.min(x * x, axis=0), tl.argmax(x, axis=0)

    agree(body, [tensor(B, 4, on="p -")], arrays((2, 4)))


@tl.kernel
def by_hand(a: tensor(B, K, on="- p"), b: tensor(K, H, on="p -")) -> tensor(B, H):
    c = tl.empty((B, H), tl.f32)
    for i in tl.parallel(B):
        c[i, :] = lay.all_reduce(a[i, :] @ b[:, :], "p")
    return c


@pytest.mark.parametrize("decorator", [wsp.workload, graph.function])
def test_a_kernel_with_its_own_collectives_can_be_called(decorator):
    @decorator
    def f(x: tensor(B, K, on="- p"), w: tensor(K, H, on="p -")) -> tensor(B, H):
        return by_hand(x, w)

    x, w = arrays((5, 4), (4, 7))
    assert_close(f.on("numpy")(x, w), x @ w)
    assert collectives(f) == ["all_reduce p"]


def test_each_snapshot_runs():
    package, (x, w, b, v) = htp.compile(megatron, target="numpy"), arrays((5, 4), (4, 7), (7,), (7, 4))
    snapshots = sorted((package.path / "ir").glob("*.py"))
    assert len(snapshots) == 3
    for path in snapshots:
        assert_close(Snapshot(path)(x, w, b, v), x + np.maximum(x @ w + b, 0) @ v)


def test_mistakes_are_named():
    @graph.function
    def placed(x: tensor(B, on="p")):
        with graph.segment("far", device=1):
            return x + 1

    other = tensor(B, on="q", mesh=lay.Mesh(q=2))
    mistakes = {
        "graph.unsupported": placed,
        "layout.mesh-mismatch": graph.traced("f", [tensor(B, on="p"), other], lambda x, y: x + y),
        "layout.unknown-axis": graph.traced("f", [tensor(B, on="p")], lambda x: lay.all_gather(x, "q")),
    }
    for code, f in mistakes.items():
        with pytest.raises(htp.Error) as caught:
            htp.compile(f, target="numpy")
        assert caught.value.code == code


STEPS = [
    lambda a, b: tl.tanh(a) + b,
    lambda a, b: a * b.T,
    lambda a, b: tl.tanh(a @ b),
    lambda a, b: (a @ b.T + b @ a) * 0.25,
    lambda a, b: a - tl.sum(b, axis=0) / 4,
    lambda a, b: a * tl.max(b, axis=1, keepdims=True),
    lambda a, b: graph.softmax(a, axis=0) + graph.softmax(b),
    lambda a, b: graph.layer_norm(a, b[0], eps=0.1),
    lambda a, b: tl.concatenate([a[1:], b[:1]]),
    lambda a, b: tl.concatenate([a, b], axis=1)[:, 1:-1][:, : a.shape[0]],
    lambda a, b: (a.reshape(a.shape[0] * a.shape[1]) * 2 + 1).reshape(a.shape) - b,
    lambda a, b: tl.cumsum(a, axis=0) * 0.5 + b[::-1],
    lambda a, b: graph.gather(a, tl.argmax(b + tl.arange(b.shape[1]) * 0.37, axis=1)),
    lambda a, b: graph.scatter(a, tl.arange(a.shape[0]) // 2, b, kind="add"),
    lambda a, b: graph.update(a, (slice(1, None),), b[:-1]),
    lambda a, b: tl.where(tl.arange(a.shape[0])[:, None] > tl.arange(a.shape[1]), a, b),
    lambda a, b: graph.attention(a, b, b, causal=True),
    lambda a, b: graph.cond(tl.sum(a) > 0.123, lambda x: x @ b * 0.5, lambda x: -x, a),
    lambda a, b: a + tl.mean(b) * graph.conv(b[None, None], a[None, None, :1, :2], padding="same")[0, 0],
]


def random_case(seed):
    rng = np.random.default_rng(seed)
    mesh, words = [(LINE, ["p -", "- p"]), (GRID, ["dp tp", "tp dp", "dp -", "- tp", "dp+tp -", "- tp+dp"])][seed % 2]
    n = int(rng.choice([2, 4, 5, 6]))
    size = B if rng.random() < 0.5 else n
    types = [tensor(size, size, on=str(rng.choice([*words, *[""] * at])), mesh=mesh) for at in range(3)]
    picks = [(rng.integers(len(STEPS)), rng.integers(3 + at), rng.integers(3 + at)) for at in range(4)]

    def body(*inputs):
        values = list(inputs)
        for step, first, second in picks:
            values.append(STEPS[step](values[-1 - first // 2], values[second]))
        return values[-1] + values[-2]

    return body, types, arrays(*[(n, n)] * 3)


def check_random_graph(seed, target="numpy"):
    body, types, args = random_case(seed)
    agree(body, types, args, target)
    sharded, plain = map(graph.value_and_grad, both(lambda *x: tl.sum(tl.sin(body(*x))), types))
    assert_close(sharded.on(target)(*args), plain.on("numpy")(*args))
    assert places(sharded)[4:] == places(sharded)[:3]


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_and_their_gradients_agree_with_unsharded_ones(seed):
    check_random_graph(seed)
