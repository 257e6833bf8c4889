"""The kernels of a Llama model. Each row of a result has the same bits whatever other rows share the call."""

import math

from formats import Format

import htp_tile as tl

PAGE = 64  # positions in a page of the KV cache
B, D, G, K, N, P, R, S, T, V, W = tl.dims("B D G K N P R S T V W")
KV = tl.dims("KV")
C = tl.dtype_var("C", tl.f32, tl.f16)
Rows = tl.Tensor[tl.f32, T, K]


@tl.kernel
def rms_norm(x: Rows, weight: tl.Tensor[tl.f32, K], y: Rows, epsilon: float):
    for t in tl.parallel(T):
        rows = x[t, :]
        y[t, :] = rows * tl.rsqrt(tl.mean(rows * rows, axis=1, keepdims=True) + epsilon) * weight[:]


class Products:
    """The kernels that depend on the weights' format."""

    def __init__(self, form: Format) -> None:
        group = form.group
        Inputs, InputScales = tl.Tensor[form.dtype, T, K], tl.Tensor[tl.f32, T, form.groups(K)]
        Matrix, Scales = form.matrix(K, N), tl.Tensor[tl.f16, form.groups(K), N]

        @tl.kernel
        def encode(x: Rows, inputs: Inputs, scales: InputScales):
            for t in tl.parallel(T):
                if group:
                    for k in tl.tiles(K, size=group):
                        peak = tl.max(tl.abs(x[t, k]), axis=1, keepdims=True)
                        inputs[t, k] = tl.round(x[t, k] * (127 / tl.maximum(peak, 1e-30))).astype(tl.i8)
                        scales[t, k.start // group] = peak[:, 0] / 127
                else:
                    inputs[t, :] = x[t, :]

        def encoded(x):
            """The rows as the products take them, and their scales."""
            rows, depth = x.shape
            scales = tl.empty((rows, form.groups(depth)), tl.f32)
            if form.dtype is tl.f32:
                return x, scales
            inputs = tl.empty((rows, depth), form.dtype)
            encode(x, inputs, scales)
            return inputs, scales

        def product(x, x_scales, w, w_scales, t, n):
            acc = tl.zeros((t.size, n.size), tl.f32)
            for k in tl.tiles(x.shape[1], size=group or None):
                if group:
                    acc += (x[t, k] @ w[k, n]) * x_scales[t, k.start // group][:, None] * w_scales[k.start // group, n]
                else:
                    acc += x[t, k] @ w[k, n]
            return acc

        @tl.kernel
        def linear(x: Inputs, x_scales: InputScales, w: Matrix, scales: Scales, y: tl.Tensor[tl.f32, T, N]):
            for t, n in tl.parallel(T, N):
                y[t, n] = product(x, x_scales, w, scales, t, n)

        @tl.kernel
        def add_linear(x: Inputs, x_scales: InputScales, w: Matrix, scales: Scales, y: tl.Tensor[tl.f32, T, N]):
            for t, n in tl.parallel(T, N):
                y[t, n] += product(x, x_scales, w, scales, t, n)

        @tl.kernel
        def gated(
            x: Inputs,
            x_scales: InputScales,
            gate: Matrix,
            gate_scales: Scales,
            up: Matrix,
            up_scales: Scales,
            y: tl.Tensor[tl.f32, T, N],
        ):
            for t, n in tl.parallel(T, N):
                opening = product(x, x_scales, gate, gate_scales, t, n)
                y[t, n] = opening * tl.sigmoid(opening) * product(x, x_scales, up, up_scales, t, n)

        @tl.kernel
        def embed(tokens: tl.Tensor[tl.i32, T], table: Matrix, scales: Scales, x: Rows):
            """A token is a column, so that one matrix can serve the model's two ends."""
            for t in tl.each(T):
                x[t, :] = table[:, tokens[t]].astype(tl.f32)
                if group:
                    x[t, :] *= scales[tl.arange(K) // group, tokens[t]]

        self.encoded, self.linear, self.add_linear, self.gated, self.embed = encoded, linear, add_linear, gated, embed


# A block is up to so many tokens that follow each other in one sequence: its first row, its length, its first
# position, and its sequence's row in the page tables.
BLOCK = 32
Blocks, Tables = tl.Tensor[tl.i32, B, 4], tl.Tensor[tl.i32, S, W]
Keys, Values = tl.Tensor[C, P, KV, D, PAGE], tl.Tensor[C, P, KV, PAGE, D]
Queries = tl.Tensor[tl.f32, KV, T, G, D]


def rotated(heads, cos, sin):
    half = cos.shape[0]
    first, second = heads[:, :half], heads[:, half:]
    return tl.concatenate([first * cos - second * sin, second * cos + first * sin], axis=1)


@tl.kernel
def rotary(
    qkv: tl.Tensor[tl.f32, T, KV, G + 2, 2 * D],
    turns: tl.Tensor[tl.f32, N, 2, D],
    blocks: Blocks,
    tables: Tables,
    queries: tl.Tensor[tl.f32, KV, T, G, 2 * D],
    keys: tl.Tensor[C, P, KV, 2 * D, PAGE],
    values: tl.Tensor[C, P, KV, PAGE, 2 * D],
):
    """Turns the queries and the key of each group by their position, and puts the key and the value in the cache."""
    for b, h in tl.each(B, KV):
        for i in range(min(blocks[b, 1], BLOCK)):
            t, position = blocks[b, 0] + i, blocks[b, 2] + i
            page, slot = tables[blocks[b, 3], position // PAGE], position % PAGE
            turned = rotated(qkv[t, h, : G + 1, :], turns[position, 0, :], turns[position, 1, :])
            queries[h, t, :, :] = turned[:G, :]
            keys[page, h, :, slot] = turned[G, :]
            values[page, h, slot, :] = qkv[t, h, G + 1, :]


@tl.kernel
def attention(
    queries: Queries, blocks: Blocks, tables: Tables, keys: Keys, values: Values, out: tl.Tensor[tl.f32, T, KV, G, D]
):
    """Causal, for a prompt's chunk or one new token. The heads of a group read each page of their sequence together."""
    for b, h in tl.each(B, KV):
        first, position, sequence = blocks[b, 0], blocks[b, 2], blocks[b, 3]
        mine = queries[h, first : first + blocks[b, 1], :, :][:BLOCK]
        count = mine.shape[0]
        rows = mine.reshape(count * G, D) * (1 / math.sqrt(D))
        seen = (position + tl.arange(count * G) // G).astype(tl.i32)[:, None]
        peak = tl.full((count * G, 1), -tl.inf, tl.f32)
        total, acc = tl.zeros_like(peak), tl.zeros_like(rows)
        for start in range(0, position + count, PAGE):
            page = tables[sequence, start // PAGE]
            scores = rows @ keys[page, h, :, :].astype(tl.f32)
            scores = tl.where(tl.arange(PAGE).astype(tl.i32)[None, :] <= seen - start, scores, -tl.inf)
            new_peak = tl.maximum(peak, tl.max(scores, axis=1, keepdims=True))
            weights, decay = tl.exp(scores - new_peak), tl.exp(peak - new_peak)
            total = total * decay + tl.sum(weights, axis=1, keepdims=True)
            acc = acc * decay + weights @ values[page, h, :, :].astype(tl.f32)
            peak = new_peak
        out[first : first + count, h, :, :] = (acc / total).reshape(count, G, D)


@tl.kernel
def pick_rows(x: Rows, rows: tl.Tensor[tl.i32, R], y: tl.Tensor[tl.f32, R, K]):
    for r in tl.each(R):
        y[r, :] = x[rows[r], :]


def threshold(odds, weights, wanted):
    """The greatest value such that the elements of `odds` that reach it have `weights` that add up to `wanted`."""
    low, high = 0, 0x3F800001  # floats from 0 to 1 are in the order of their bits
    bits = tl.bitcast(odds, tl.i32)
    while high - low > 1:
        middle = (low + high) // 2
        if tl.sum(tl.where(bits >= middle, weights, 0)) >= wanted:
            low = middle
        else:
            high = middle
    return bits >= low


@tl.kernel
def sample(
    logits: tl.Tensor[tl.f32, R, V],
    temperature: tl.Tensor[tl.f32, R],
    top_k: tl.Tensor[tl.i32, R],
    top_p: tl.Tensor[tl.f32, R],
    seed: tl.Tensor[tl.i64, R],
    position: tl.Tensor[tl.i64, R],
) -> tl.Tensor[tl.i32, R]:
    """The likeliest token at a temperature of 0. A `top_k` of 0 and a `top_p` of 1 keep every token."""
    tokens = tl.empty((R,), tl.i32)
    for r in tl.each(R):
        odds = logits[r, :]
        if temperature[r] > 0:
            odds = tl.exp((odds - tl.max(odds)) / temperature[r])
            if 0 < top_k[r] < V:
                odds = tl.where(threshold(odds, tl.ones((V,), tl.f32), top_k[r]), odds, 0)
            if top_p[r] < 1:
                odds = tl.where(threshold(odds, odds, top_p[r] * tl.sum(odds)), odds, 0)
            # In a race of exponential waits, each token wins in proportion to its odds.
            odds = odds / -tl.log(tl.random(seed[r], position[r] * V + tl.arange(V)) * (1 - 2**-23) + 2**-24)
        tokens[r] = tl.argmax(odds).astype(tl.i32)
    return tokens
