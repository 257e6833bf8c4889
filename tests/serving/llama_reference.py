"""A Llama in plain NumPy and f64, over one whole sequence, with no cache and no pages."""

import numpy as np


def rms_norm(x, weight, epsilon):
    return x / np.sqrt(np.mean(np.square(x, dtype=np.float64), -1, keepdims=True) + epsilon) * weight


def rotary(heads, theta=10000.0):
    """`heads` is [position, head, size]. Elements `i` and `i + size / 2` are one complex number."""
    real, imaginary = np.split(heads.astype(np.float64), 2, -1)
    angles = np.arange(len(heads))[:, None, None] * theta ** -np.linspace(0, 1, real.shape[-1], endpoint=False)
    turned = (real + 1j * imaginary) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def attention(queries, keys, values):
    """Each is [position, head, size]."""
    keys, values = (np.repeat(x.astype(np.float64), queries.shape[1] // x.shape[1], 1) for x in (keys, values))
    scores = np.einsum("qhd,khd->hqk", queries, keys) / np.sqrt(queries.shape[2])
    odds = np.tril(np.exp(scores - scores.max()))
    return np.einsum("hqk,khd->qhd", odds / odds.sum(-1, keepdims=True), values)


def gated(x, gate, up):
    opening = x.astype(np.float64) @ gate
    return opening / (1 + np.exp(-opening)) * (x.astype(np.float64) @ up)


def layer(config, tensors, at, x):
    """`config` is a config.json, and `tensors` a checkpoint's."""

    def weight(name):
        return tensors[f"model.layers.{at}.{name}.weight"].T

    normal = rms_norm(x, weight("input_layernorm"), config["rms_norm_eps"])
    size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    queries, keys, values = ((normal @ weight(f"self_attn.{each}_proj")).reshape(len(x), -1, size) for each in "qkv")
    mixed = attention(rotary(queries, config["rope_theta"]), rotary(keys, config["rope_theta"]), values)
    x = x + mixed.reshape(len(x), -1) @ weight("self_attn.o_proj")
    normal = rms_norm(x, weight("post_attention_layernorm"), config["rms_norm_eps"])
    return x + gated(normal, weight("mlp.gate_proj"), weight("mlp.up_proj")) @ weight("mlp.down_proj")


def logits(config, tensors, tokens):
    embedding = tensors["model.embed_tokens.weight"]
    x = embedding[tokens]
    for at in range(config["num_hidden_layers"]):
        x = layer(config, tensors, at, x)
    return (
        rms_norm(x, tensors["model.norm.weight"], config["rms_norm_eps"]) @ tensors.get("lm_head.weight", embedding).T
    )
