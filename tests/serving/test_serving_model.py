"""The whole model on the CPU: against NumPy and `transformers`, in any batch, and with bad files."""

import json
import sys
from itertools import pairwise

import llama_reference as reference
import ml_dtypes
import numpy as np
import perplexity
import pytest
import tiny_llama
from checkpoint import Checkpoint
from llama_kernels import PAGE
from model import Chunk, Model
from tokenizers import Tokenizer

import htp

TOLERANCES = {"f32": 1e-5, "bf16": 0.02, "int8": 0.05, "int4": 0.4}
PROMPTS = [
    "The capital of France is",
    "Once upon a time",
    "def fibonacci(n):",
    "1, 1, 2, 3, 5, 8,",
    "Water boils at",
    "Dear Sir or Madam,\n\nI am writing to",
    "Les trois couleurs du drapeau sont",
    "Q: Why is the sky blue?\nA:",
    "A compiler is a program that",
    "<|im_start|>user\nWrite a poem about the sea.<|im_end|>\n<|im_start|>assistant\n",
]


def tokens(seed, count):
    return np.random.default_rng(seed).integers(300, size=count).tolist()


@pytest.fixture(scope="module", params=TOLERANCES)
def precision(request):
    return request.param


@pytest.fixture(scope="module")
def model(precision, tmp_path_factory):
    return Model(Checkpoint(tiny_llama.write(tmp_path_factory.mktemp("llama"))), precision, pages=24)


def test_logits_agree_with_numpy(model, precision):
    text = tokens(0, PAGE + 20)
    expected = reference.logits(tiny_llama.CONFIG, tiny_llama.tensors(tiny_llama.CONFIG), text)
    prefill = model.step([Chunk(text[:-1], 0, [3, 1], logits=len(text) - 1)])
    found = np.concatenate([prefill, model.step([Chunk(text[-1:], len(text) - 1, [3, 1])])])
    assert np.linalg.norm(found - expected) < TOLERANCES[precision] * np.linalg.norm(expected)


@pytest.mark.parametrize("seed", range(4))
def test_logits_have_the_same_bits_in_any_batch_and_any_chunks(model, seed):
    random, text = np.random.default_rng(seed), tokens(seed, 2 * PAGE + 22)
    alone = model.step([Chunk(text, 0, [0, 1, 2], logits=len(text))])
    pages, *others = random.permutation(24).reshape(8, 3).tolist()
    cuts = sorted({0, *random.integers(len(text), size=3 * seed).tolist(), *range(len(text) - 3, len(text) + 1)})
    for start, stop in pairwise(cuts):
        lengths = random.choice([1, 1, 1, 2, 7, 45], random.integers(len(others) + 1))
        batch = [Chunk(tokens(start, n), int(random.integers(99)), x) for n, x in zip(lengths, others, strict=False)]
        batch.insert(place := random.integers(len(batch) + 1), Chunk(text[start:stop], start, pages, stop - start))
        np.testing.assert_array_equal(model.step(batch)[place : place + stop - start], alone[start:stop])


def test_a_chunk_may_ask_for_no_logits_and_nothing_recompiles(model):
    class Passes(htp.Observer):
        def before_pass(self, name, unit, context):
            raise AssertionError(f"{name} ran")

    text = tokens(5, 41)
    with htp.observe(Passes()):
        assert model.step([Chunk(text[:30], 0, [4], logits=0)]).shape == (0, model.config.vocabulary)
        chunked, whole = model.step([Chunk(text[30:], 30, [4]), Chunk(text, 0, [5, 6, 7, 8, 9])])
    np.testing.assert_array_equal(chunked, whole)


def theirs(folder):
    return pytest.importorskip("transformers").LlamaForCausalLM.from_pretrained(folder, dtype="float32").eval()


LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}
ODD = {"hidden_size": 45, "intermediate_size": 77, "num_attention_heads": 3, "head_dim": 14, "vocab_size": 301}


@pytest.mark.parametrize(
    "settings",
    [
        {"tie_word_embeddings": False},
        {"shards": 3, "dtype": ml_dtypes.bfloat16},
        {"rope_scaling": {"rope_type": "llama3", **LLAMA3}, "rope_theta": 500.0},
        {"rope_scaling": {"rope_type": "linear", "factor": 2.0}, "dtype": np.float16},
        {**ODD, "num_key_value_heads": 1, "num_hidden_layers": 1},
    ],
    ids=["untied", "sharded", "llama3", "linear", "odd"],
)
def test_variants_agree_with_transformers(tmp_path, settings):
    torch, text = pytest.importorskip("torch"), tokens(1, PAGE + 7)
    expected = theirs(tiny_llama.write(tmp_path, **settings))(torch.tensor([text])).logits[0].detach()
    found = Model(Checkpoint(tmp_path), pages=2).step([Chunk(text, 0, [1, 0], logits=len(text))])
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_64_greedy_tokens_of_the_default_model_equal_those_of_transformers():
    torch = pytest.importorskip("torch")
    try:
        checkpoint = Checkpoint()
    except htp.Error as error:
        if "Hugging Face does not give it" not in error.message:
            raise
        pytest.skip(error.message)
    tokenizer, model = Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json")), Model(checkpoint, pages=20)
    texts = [tokenizer.encode(each).ids for each in PROMPTS]
    chunks = [Chunk(list(text), 0, [at, 10 + at]) for at, text in enumerate(texts)]
    for _ in range(64):
        for text, chunk, token in zip(texts, chunks, model.step(chunks).argmax(1).tolist(), strict=True):
            chunk.tokens, chunk.position = [token], len(text)
            text.append(token)
    # If each token is their choice after the same tokens, it is what they would generate. One pass shows that.
    peer = theirs(checkpoint.folder)
    with torch.no_grad():
        for text in texts:
            assert peer(torch.tensor([text[:-1]]), logits_to_keep=64).logits[0].argmax(1).tolist() == text[-64:]


def edited(**settings):
    return lambda folder: (folder / "config.json").write_text(json.dumps(tiny_llama.CONFIG | settings))


def with_other_shapes(folder):
    edited()(tiny_llama.write(folder, intermediate_size=96))


def cut_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-100])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: (folder / "config.json").unlink(), "config.json"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json"),
        (lambda folder: (folder / "config.json").write_text("[1]"), "config.json"),
        (lambda folder: (folder / "config.json").write_text('{"model_type": "llama"}'), "hidden_size"),
        (lambda folder: (folder / "model.safetensors").unlink(), "safetensors"),
        (cut_short, "model.safetensors"),
        (edited(model_type="gpt2"), "gpt2"),
        (lambda folder: (folder / "config.json").write_text("{}"), "lacks `model_type`"),
        (edited(hidden_act="gelu"), "`hidden_act` .* is 'gelu'"),
        (edited(attention_bias=True), "biases"),
        (edited(tie_word_embeddings=False), "lm_head"),
        (edited(rope_scaling={"rope_type": "yarn"}), "yarn"),
        (edited(rope_scaling={"rope_type": "llama3"}), "lacks"),
        (with_other_shapes, "shape"),
        (edited(hidden_size="64"), "hidden_size"),
        (edited(num_attention_heads=0), "num_attention_heads"),
        (edited(num_key_value_heads=3), "heads"),
        (edited(head_dim=15), "odd"),
    ],
)
def test_a_bad_folder_is_refused(tmp_path, spoil, message):
    spoil(tiny_llama.write(tmp_path))
    with pytest.raises(htp.Error, match=message) as caught:
        Model(Checkpoint(tmp_path))
    assert caught.value.code == "serving.bad-model"


def test_an_unknown_precision_is_refused(tmp_path):
    with pytest.raises(htp.Error, match="no precision 'int3'"):
        Model(Checkpoint(tiny_llama.write(tmp_path)), "int3")


def test_perplexity_is_that_of_numpys_logits(tmp_path, monkeypatch, capsys):
    folder = tiny_llama.write(tmp_path)
    text = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(perplexity.text_of(None)).ids[:150]
    odds = np.exp(reference.logits(tiny_llama.CONFIG, tiny_llama.tensors(tiny_llama.CONFIG), text[:-1]))
    expected = np.exp(-np.log(odds[range(149), text[1:]] / odds.sum(1)).mean())
    monkeypatch.setattr(sys, "argv", ["perplexity.py", "--model", str(folder), "--tokens", "150"])
    perplexity.main()
    found = {name: float(value) for name, value in map(str.split, capsys.readouterr().out.splitlines()[1:])}
    assert found == {name: pytest.approx(expected, rel=tolerance / 4) for name, tolerance in TOLERANCES.items()}


@pytest.mark.parametrize("content", [None, b"", b"\xff"])
def test_perplexity_refuses_a_bad_text(tmp_path, monkeypatch, content):
    if content is not None:
        (tmp_path / "text").write_bytes(content)
    monkeypatch.setattr(sys, "argv", ["", str(tmp_path / "text"), "--model", str(tiny_llama.write(tmp_path))])
    with pytest.raises(htp.Error, match=r"cannot read|nothing to predict"):
        perplexity.main()
