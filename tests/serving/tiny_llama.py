"""Writes a tiny Llama with random weights into a folder, in the form that Hugging Face's models have."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END = SPECIAL_TOKENS.index("<|im_end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": 320,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000.0,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": END,
}
_TEXT = """The quick brown fox jumps over the lazy dog. Once upon a time there was a user, a system and an assistant.
Hello, world! What is the capital of France? The capital of France is Paris, and the river there is the Seine."""


def write(folder, seed=0, shards=1, dtype=np.float32, **settings):
    """Gives the folder. `settings` replace those of `CONFIG`, and `shards` is the number of files of weights."""
    folder, config = Path(folder), CONFIG | settings
    folder.mkdir(parents=True, exist_ok=True)
    files = {
        "config.json": config,
        "generation_config.json": {key: config[key] for key in ("bos_token_id", "eos_token_id")},
        "tokenizer_config.json": {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": "<|im_start|>",
            "eos_token": "<|im_end|>",
            "chat_template": CHAT_TEMPLATE,
        },
    }
    weights = {key: each.astype(dtype) for key, each in tensors(config, seed).items()}
    names = [f"model-{at + 1:05}-of-{shards:05}.safetensors" for at in range(shards)]
    places = {key: names[at % shards] if shards > 1 else "model.safetensors" for at, key in enumerate(weights)}
    for name in set(places.values()):
        save_file({key: each for key, each in weights.items() if places[key] == name}, folder / name, {"format": "pt"})
    if shards > 1:
        files["model.safetensors.index.json"] = {"metadata": {}, "weight_map": places}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content, indent=1))
    _tokenizer(config["vocab_size"]).save(str(folder / "tokenizer.json"))
    return folder


def tensors(config, seed=0):
    """The weights by their names in a checkpoint, large enough for attention to depend on positions."""
    random, hidden, inner = np.random.default_rng(seed), config["hidden_size"], config["intermediate_size"]
    size = config.get("head_dim") or hidden // config["num_attention_heads"]
    queries, keys = size * config["num_attention_heads"], size * config["num_key_value_heads"]
    layer = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (queries, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, queries),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    shapes = {"model.embed_tokens": (config["vocab_size"], hidden), "model.norm": (hidden,)}
    shapes |= {f"model.layers.{at}.{x}": layer[x] for at in range(config["num_hidden_layers"]) for x in layer}
    if not config["tie_word_embeddings"]:
        shapes["lm_head"] = shapes["model.embed_tokens"]

    def drawn(shape):
        return random.uniform(0.5, 1.5, shape) if len(shape) == 1 else random.normal(0, shape[1] ** -0.5, shape)

    return {f"{name}.weight": drawn(shape).astype(np.float32) for name, shape in shapes.items()}


def _tokenizer(size):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=SPECIAL_TOKENS, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([_TEXT], trainer)
    return tokenizer
