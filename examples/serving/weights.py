"""Reads a checkpoint into the tensors that `forward` takes, a piece at a time, so that nothing is held twice."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from checkpoint import Checkpoint
from formats import PANEL, Format

_COLUMNS_AT_ONCE = 128 * PANEL


def _blank(form: Format, *shape: int) -> tuple[Any, np.ndarray]:
    *layers, depth, columns = shape
    matrix = form.stored(np.broadcast_to(np.zeros((), form.dtype.dtype), shape))
    return matrix, np.zeros((*layers, form.groups(depth), columns), np.float16)


def _fill(form: Format, matrix: Any, scales: np.ndarray, layer: tuple[int, ...], first: int, rows: np.ndarray) -> None:
    """A checkpoint's rows are columns here."""
    columns = slice(first, first + len(rows))
    elements, scales[(*layer, slice(None), columns)] = form.encoded(rows.T)
    if form.is_packed:
        panels = form.stored(elements).data
        matrix.data[(*layer, slice(first // PANEL, first // PANEL + len(panels)))] = panels
    else:
        matrix[(*layer, slice(None), columns)] = elements


def _pieces(checkpoint: Checkpoint, key: str, depth: int, columns: int) -> Iterator[tuple[int, np.ndarray]]:
    for first in range(0, columns, _COLUMNS_AT_ONCE):
        yield first, checkpoint.read(key, (columns, depth), slice(first, first + _COLUMNS_AT_ONCE))


def _grouped(checkpoint: Checkpoint, prefix: str) -> np.ndarray:
    """Each key's queries, then the key, then its value."""
    config = checkpoint.config
    heads = {"q": config.heads, "k": config.kv_heads, "v": config.kv_heads}
    parts = (
        checkpoint.read(f"{prefix}{x}_proj.weight", (n * config.head_size, config.hidden)) for x, n in heads.items()
    )
    return np.concatenate([each.reshape(config.kv_heads, -1, config.hidden) for each in parts], 1).reshape(
        -1, config.hidden
    )


def of_layers(checkpoint: Checkpoint, form: Format) -> list[Any]:
    """From `norms` to `down_scales`."""
    config, prefixes = checkpoint.config, [f"model.layers.{at}." for at in range(checkpoint.config.layers)]
    hidden, inner, names = config.hidden, config.intermediate, ("input_layernorm", "post_attention_layernorm")
    tensors = [np.array([[checkpoint.read(f"{x}{name}.weight", (hidden,)) for name in names] for x in prefixes])]
    tensors += _blank(form, config.layers, hidden, (config.heads + 2 * config.kv_heads) * config.head_size)
    for at, prefix in enumerate(prefixes):
        _fill(form, *tensors[-2:], (at,), 0, _grouped(checkpoint, f"{prefix}self_attn."))
    for name, shape in {
        "self_attn.o_proj": (config.heads * config.head_size, hidden),
        "mlp.gate_proj": (hidden, inner),
        "mlp.up_proj": (hidden, inner),
        "mlp.down_proj": (inner, hidden),
    }.items():
        tensors += _blank(form, config.layers, *shape)
        for at, prefix in enumerate(prefixes):
            for piece in _pieces(checkpoint, f"{prefix}{name}.weight", *shape):
                _fill(form, *tensors[-2:], (at,), *piece)
    return tensors


def of_ends(checkpoint: Checkpoint, form: Format) -> list[Any]:
    """From `embedding` to `head_scales`."""
    shape = checkpoint.config.hidden, checkpoint.config.vocabulary

    def table(key: str) -> tuple[Any, np.ndarray]:
        matrix, scales = _blank(form, *shape)
        for piece in _pieces(checkpoint, key, *shape):
            _fill(form, matrix, scales, (), *piece)
        return matrix, scales

    embedding = table("model.embed_tokens.weight")
    head = embedding if checkpoint.settings.get("tie_word_embeddings") else table("lm_head.weight")
    return [*embedding, checkpoint.read("model.norm.weight", shape[:1]), *head]
