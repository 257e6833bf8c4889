"""The engine, in token ids: batching, a full cache, slow readers, cancellation and failures."""

import random
import threading
import time

import batching
import numpy as np
import pipeline
import pytest
import sampling
import tiny_llama
from checkpoint import Checkpoint
from engine import Engine
from llama_kernels import PAGE
from model import Chunk, Model

import htp

PAGES = 8


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """As in the server's tests, so that it compiles once. Its cache holds 512 tokens."""
    folder = tiny_llama.write(tmp_path_factory.mktemp("tiny"), tie_word_embeddings=False, max_position_embeddings=32768)
    return Model(Checkpoint(folder), pages=PAGES)


class Watched:
    """Keeps the chunks of each step. With `is_gated`, a step runs only once the test lets it."""

    def __init__(self, model, is_gated=False):
        self.model, self.config, self.pages = model, model.config, model.pages
        self.steps, self.gate, self.poison = [], threading.Semaphore(0 if is_gated else 10**9), None

    def step(self, chunks):
        self.steps.append(chunks)
        assert self.gate.acquire(timeout=60)
        pages = [page for each in chunks for page in each.pages]
        assert len(set(pages)) == len(pages)
        if any(list(each.tokens) == self.poison for each in chunks):
            raise RuntimeError("poisoned")
        return self.model.step(chunks)

    def advance_until(self, condition):
        while not condition():
            begun = len(self.steps)
            self.gate.release()
            eventually(lambda begun=begun: len(self.steps) > begun)

    def open(self):
        self.gate.release(10**6)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def prompt(length, seed=0):
    return np.random.default_rng([length, seed]).integers(3, 320, length).tolist()


def greedy(model, tokens, count):
    tokens, start = list(tokens), 0
    for _ in range(count):
        logits = model.step([Chunk(tokens[start:], start, range(PAGES))])
        start = len(tokens)
        tokens.append(int(logits.argmax()))
    return tokens[-count:]


def test_the_pipeline_is_checked_and_watched():
    (network,) = htp.compile(pipeline.serve, "cpu").manifest["entrypoints"][0]["networks"]
    assert (network["name"], network["deadlock_freedom"]) == ("serve", "watched")


def test_nothing_compiles_while_it_serves(model, monkeypatch, tmp_path):
    with Engine(model) as engine:
        monkeypatch.setenv("HTP_CACHE_DIR", str(tmp_path))
        requests = [engine.submit(prompt(1 + 37 * at), max_tokens=at + 1, temperature=at % 2) for at in range(7)]
        assert [len(list(each)) for each in requests] == list(range(1, 8))
        assert not any(tmp_path.iterdir())
        htp.compile(sampling.likeliest, "cpu:aarch64")
        assert any(tmp_path.iterdir())


def test_it_gives_the_tokens_of_a_plain_loop_and_says_why_they_end(model):
    expected = greedy(model, prompt(70), 80)
    with Engine(model) as engine:
        request = engine.submit(prompt(70), max_tokens=80)
        assert (list(request), request.finish_reason) == (expected, "length")
        request = engine.submit(prompt(70), stop_ids=[expected[9]])
        assert (list(request), request.finish_reason) == (expected[: expected.index(expected[9]) + 1], "stop")
        assert len(list(engine.submit(prompt(500)))) == 12
        eventually(lambda: engine.status()["free_pages"] == PAGES)


@pytest.mark.parametrize("seed", range(3))
def test_output_does_not_depend_on_the_batch_on_chunks_or_on_preemption(model, seed):
    draw = random.Random(seed)
    orders = [
        {
            "prompt_ids": prompt(draw.choice([1, 5, 63, 64, 65, 130]), at),
            "max_tokens": draw.choice([1, 30, 140]),
            "temperature": draw.choice([0, 1.0]),
            "top_k": draw.choice([0, 20]),
            "top_p": draw.choice([1, 0.9]),
            "seed": at,
        }
        for at in range(14)
    ]
    with Engine(model) as engine:
        alone = [list(engine.submit(**each)) for each in orders]
    watched, budget = Watched(model), draw.choice([7, 40, 512])
    with Engine(watched, token_budget=budget, max_batch=6, backlog=(2, 16, 512)[seed]) as engine:
        requests, doomed = zip(*((engine.submit(**each), engine.submit(prompt(9))) for each in orders), strict=True)
        for each in draw.sample(doomed, len(doomed)):
            each.cancel()
        # Read last to first, the older ones hold the cache while nobody reads them.
        assert [list(each) for each in reversed(requests)] == alone[::-1]
        eventually(lambda: engine.status()["free_pages"] == PAGES)
        assert engine.status()["preemptions"] or seed == 2
    assert 1 < max(map(len, watched.steps)) <= 6
    assert max(sum(len(chunk.tokens) for chunk in each) for each in watched.steps) <= budget


def test_seeds_differ_and_so_do_requests_without_one(model):
    with Engine(model) as engine:
        found = {tuple(engine.submit([5], max_tokens=20, temperature=1, seed=each)) for each in (1, 1, 2, None, None)}
    assert len(found) == 4


def test_a_long_prompt_joins_in_chunks_while_another_request_decodes(model):
    watched = Watched(model, is_gated=True)
    with Engine(watched, token_budget=32) as engine:
        short, long = engine.submit([5], max_tokens=250), engine.submit(prompt(200), max_tokens=1)
        watched.advance_until(lambda: engine.status()["running"] == 2)
        watched.open()
        assert (len(list(long)), len(list(short))) == (1, 250)
    sizes = [[len(chunk.tokens) for chunk in each] for each in watched.steps]
    assert [each for each in sizes if each != [1]] == [[1, 31]] * 6 + [[1, 14]]


def test_requests_wait_in_order_when_the_cache_is_full(model):
    watched, prompts = Watched(model, is_gated=True), [prompt(5 * PAGE), prompt(4 * PAGE), prompt(3)]
    with Engine(watched) as engine:
        requests = [engine.submit(each, max_tokens=20) for each in prompts]
        eventually(lambda: watched.steps)
        assert (engine.status()["running"], engine.status()["waiting"]) == (1, 2)
        watched.open()
        assert [len(list(each)) for each in requests] == [20] * 3
    assert [chunk.tokens for each in watched.steps for chunk in each if not chunk.position] == prompts


def test_the_youngest_gives_way_when_growing_requests_fill_the_cache(model):
    expected, watched = [greedy(model, prompt(10, at), 200) for at in range(4)], Watched(model, is_gated=True)
    with Engine(watched) as engine:
        requests = [engine.submit(prompt(10, at), max_tokens=200) for at in range(4)]
        watched.advance_until(lambda: engine.status()["running"] == 4)
        watched.open()
        assert [list(each) for each in requests] == expected
        assert engine.status()["preemptions"] > 0
    assert sum(chunk.tokens[:10] == prompt(10, 0) for each in watched.steps for chunk in each) == 1


def test_a_request_that_nobody_reads_pauses_and_holds_up_no_other(model):
    expected = greedy(model, prompt(400), 100)
    with Engine(model, backlog=8, max_batch=1) as engine:
        slow = engine.submit(prompt(400), max_tokens=100)
        assert len(list(engine.submit(prompt(300), max_tokens=100))) == 100
        assert slow.take() == expected[:8]
        assert list(slow) == expected[8:]


def test_cancelling_frees_pages_and_places_in_the_queue(model):
    watched = Watched(model, is_gated=True)
    with Engine(watched, queue=2, max_batch=1) as engine:
        running = engine.submit(prompt(100))
        eventually(lambda: watched.steps)
        waiting = [engine.submit([5]), engine.submit([6])]
        with pytest.raises(htp.Error, match="2 requests are waiting") as refused:
            engine.submit([7])
        assert refused.value.code == "serving.overloaded"
        for _ in range(200):
            waiting.pop().cancel()
            waiting.append(engine.submit([7]))
        for each in (*waiting, running):
            each.cancel()
        watched.open()
        assert (list(running), running.finish_reason) == ([], "cancelled")
        eventually(lambda: engine.status()["free_pages"] == PAGES)
        assert len(list(engine.submit([5], max_tokens=3))) == 3
    assert len(watched.steps) == 1 + 3


def test_a_failed_step_fails_its_requests_and_the_engine_goes_on(model, monkeypatch):
    watched, expected = Watched(model), greedy(model, [5], 5)
    watched.poison = [9, 9]
    with Engine(watched) as engine:
        with pytest.raises(htp.Error, match=r"a step of the model failed: RuntimeError\('poisoned'\)"):
            list(engine.submit([9, 9]))
        monkeypatch.setattr(sampling.Sampler, "drawn", lambda *_: 1 / 0)
        with pytest.raises(htp.Error, match="ZeroDivisionError"):
            list(engine.submit([5], temperature=1))
        assert list(engine.submit([5], max_tokens=5)) == expected
        eventually(lambda: engine.status()["free_pages"] == PAGES)


def test_no_reader_hangs_when_the_engine_closes_or_breaks(model, monkeypatch):
    with Engine(model, backlog=2) as engine:
        request = engine.submit([5])
    for use in (lambda: list(request), lambda: engine.submit([5])):
        with pytest.raises(htp.Error, match="the engine has stopped"):
            use()
    monkeypatch.setattr(batching.Batcher, "plan", lambda *_: 1 / 0)
    engine = Engine(model)
    with pytest.raises(htp.Error):
        list(engine.submit([5]))
    with pytest.raises(htp.Error, match="`batch` raised ZeroDivisionError"):
        engine.close()


def test_bad_requests_are_refused_at_once(model):
    with Engine(model) as engine:
        for tokens, options, words in [
            ([], {}, "the prompt is empty"),
            ([320], {}, "a token id cannot be 320"),
            ([-1], {}, "a token id cannot be -1"),
            ("text", {}, "a token id cannot be 't'"),
            ([5] * 512, {}, "exceed the 512"),
            ([5], {"max_tokens": 512}, "exceed the 512"),
            ([5], {"max_tokens": 0}, "max_tokens cannot be 0"),
            ([5], {"temperature": float("nan")}, "temperature cannot be nan"),
            ([5], {"top_p": 2}, "top_p cannot be 2"),
            ([5], {"seed": 2**63}, "seed cannot be"),
        ]:
            with pytest.raises(htp.Error, match=words):
                engine.submit(tokens, **options)
        assert len(list(engine.submit(np.array([5, 6]), max_tokens=2))) == 2
