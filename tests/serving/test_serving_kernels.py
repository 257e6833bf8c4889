"""Each kernel of the served model, against NumPy."""

import llama_reference as reference
import numpy as np
import pytest
from formats import FORMATS
from llama_kernels import BLOCK, PAGE, Products, attention, rms_norm, rotary, sample

import htp
import htp_tile as tl
import htp_wsp as wsp

T = tl.dims("T")
KV_HEADS, GROUP, SIZE = 2, 3, 10


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def test_rms_norm():
    for rows, width in (1, 576), (7, 45):
        x, weight, y = normal(0, rows, width) / 100, normal(1, width), np.empty((rows, width), np.float32)
        rms_norm(x, weight, y, 1e-4)
        np.testing.assert_allclose(y, reference.rms_norm(x, weight, 1e-4), rtol=1e-5)


class Cache:
    """Two sequences, on pages in no order. What no token has written holds an earlier sequence's values."""

    tables = np.array([[5, 0, 3], [2, 6, 0]], np.int32)

    def __init__(self, dtype):
        self.qkv = [normal(at, length, KV_HEADS, GROUP + 2, SIZE) for at, length in enumerate([2 * PAGE + 9, PAGE + 1])]
        self.keys = (100 * normal(2, 7, KV_HEADS, SIZE, PAGE)).astype(dtype)
        self.values = (100 * normal(3, 7, KV_HEADS, PAGE, SIZE)).astype(dtype)
        angles = np.arange(3 * PAGE)[:, None] / 10000 ** (np.arange(0, SIZE, 2) / SIZE)
        self.turns = np.stack([np.cos(angles), np.sin(angles)], 1).astype(np.float32)

    def add(self, *spans):
        """Gives the queries and the blocks of a span of positions from each sequence."""
        blocks, row = [], 0
        for sequence, span in enumerate(spans):
            blocks += [(row + at - span.start, min(span.stop - at, BLOCK), at, sequence) for at in span[::BLOCK]]
            row += len(span)
        qkv = np.concatenate([each[span] for each, span in zip(self.qkv, spans, strict=True)])
        queries, blocks = np.empty((KV_HEADS, row, GROUP, SIZE), np.float32), np.array(blocks, np.int32)
        rotary(qkv, self.turns, blocks, self.tables, queries, self.keys, self.values)
        return queries, blocks

    def expected(self, sequence):
        qkv = self.qkv[sequence]
        queries = reference.rotary(qkv[:, :, :GROUP].reshape(len(qkv), -1, SIZE))
        return queries, reference.rotary(qkv[:, :, GROUP]), qkv[:, :, GROUP + 1]


def test_rotary_turns_the_queries_and_fills_only_its_own_slots():
    cache = Cache(np.float32)
    keys, values, spans = cache.keys.copy(), cache.values.copy(), (range(3, 2 * PAGE + 9), range(PAGE, PAGE + 1))
    queries, expected = cache.add(*spans)[0], []
    for sequence, span in enumerate(spans):
        turned, own_keys, own_values = cache.expected(sequence)
        for at in span:
            page = cache.tables[sequence, at // PAGE]
            keys[page, :, :, at % PAGE], values[page, :, at % PAGE] = own_keys[at], own_values[at]
            expected.append(turned[at].reshape(KV_HEADS, GROUP, SIZE))
    np.testing.assert_allclose(queries, np.stack(expected, 1), atol=1e-5)
    np.testing.assert_allclose(cache.keys, keys, atol=1e-5)
    np.testing.assert_array_equal(cache.values, values)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 3e-3)])
def test_attention_over_scattered_pages_for_prefill_and_decode(dtype, tolerance):
    cache = Cache(dtype)
    expected = [reference.attention(*cache.expected(sequence)) for sequence in range(2)]
    prefill = range(PAGE - 5), range(PAGE - 1)
    mixed = range(PAGE - 5, 2 * PAGE + 8), range(PAGE - 1, PAGE)
    decode = range(2 * PAGE + 8, 2 * PAGE + 9), range(PAGE, PAGE + 1)
    for spans in prefill, mixed, decode:
        queries, blocks = cache.add(*spans)
        out = np.empty((queries.shape[1], KV_HEADS, GROUP, SIZE), np.float32)
        attention(queries, blocks, cache.tables, cache.keys, cache.values, out)
        wanted = np.concatenate([each[span] for each, span in zip(expected, spans, strict=True)])
        np.testing.assert_allclose(out.reshape(wanted.shape), wanted, atol=tolerance)


def error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def decoded(form, elements, scales):
    return elements.astype(np.float64) * (np.repeat(scales, form.group, 0)[: len(elements)] if form.group else 1)


@pytest.mark.parametrize(
    ("precision", "of_weights", "of_result"),
    [("f32", 0, 1e-6), ("bf16", 3e-3, 8e-3), ("int8", 8e-3, 0.02), ("int4", 0.1, 0.02)],
)
def test_gated_mlp(precision, of_weights, of_result):
    """The result is held against the weights as they are stored, so that their rounding hides no fault."""
    form, hidden, inner = FORMATS[precision], 72, 150
    products = Products(form)
    Up, UpScales = form.matrix(hidden, inner), tl.Tensor[tl.f16, form.groups(hidden), inner]
    Down, DownScales = form.matrix(inner, hidden), tl.Tensor[tl.f16, form.groups(inner), hidden]
    Rows = tl.Tensor[tl.f32, T, hidden]

    @wsp.workload
    def mlp(x: Rows, y: Rows, gate: Up, a: UpScales, up: Up, b: UpScales, down: Down, c: DownScales):
        between = tl.empty((T, inner), tl.f32)
        products.gated(*products.encoded(x), gate, a, up, b, between)
        products.add_linear(*products.encoded(between), down, c, y)

    matrices = [normal(at, *shape) / 8 for at, shape in enumerate([(hidden, inner), (hidden, inner), (inner, hidden)])]
    encoded = [form.encoded(each) for each in matrices]
    gate, up, down = (decoded(form, *each) for each in encoded)
    assert error(down, matrices[2]) <= of_weights
    package = htp.compile(mlp, "cpu")
    for rows in 1, 19:
        x, y = normal(4, rows, hidden), np.ones((rows, hidden), np.float32)
        package(x, y, *(each for elements, scales in encoded for each in (form.stored(elements), scales)))
        assert error(y - 1, reference.gated(x, gate, up) @ down) <= of_result


def sampled(logits, temperature, top_k, top_p, seed, position):
    count = np.broadcast(seed, position).size
    settings = zip((temperature, top_k, top_p, seed, position), ("f4", "i4", "f4", "i8", "i8"), strict=True)
    return sample(np.tile(logits, (count, 1)), *(np.full(count, value, dtype) for value, dtype in settings))


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.5, 0, 1), (2, 5, 1), (1, 0, 0.7), (1.5, 9, 0.8), (1, 99, 1)]
)
def test_sampling_follows_the_distribution(temperature, top_k, top_p):
    logits, draws = normal(0, 37), 20_000
    odds, order = np.exp(logits.astype(np.float64) / temperature), np.argsort(-logits)
    odds[order[top_k or len(odds) :]] = 0
    odds[order[np.cumsum(odds[order]) - odds[order] >= top_p * odds.sum()]] = 0
    odds /= odds.sum()
    for seed, position in (np.arange(draws), 3), (7, np.arange(draws)):
        counts = np.bincount(sampled(logits, temperature, top_k, top_p, seed, position), minlength=len(odds))
        assert (np.abs(counts - draws * odds) <= 4.5 * np.sqrt(draws * odds * (1 - odds))).all()


@pytest.mark.parametrize("settings", [(0, 0, 1), (1, 1, 1), (1, 0, 1e-6), (1e-30, 0, 1)])
def test_sampling_that_leaves_one_token_is_greedy(settings):
    logits = normal(1, 1001)
    assert (sampled(logits, *settings, np.arange(20), 0) == logits.argmax()).all()


def test_a_draw_depends_on_its_own_seed_and_position_alone():
    logits = normal(2, 300)
    assert list(sampled(logits, 1, 0, 1, np.arange(9), 5)) == [sampled(logits, 1, 0, 1, x, 5)[0] for x in range(9)]
