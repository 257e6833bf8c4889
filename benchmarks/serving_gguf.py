"""Writes a checkpoint as a GGUF file for timing llama.cpp. It has no tokenizer, and no scaling of positions."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

import gguf
import numpy as np
from checkpoint import Checkpoint

TYPES = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
_FORMAT = 1


def converted(checkpoint: Checkpoint, precision: str, cache: Path) -> Path:
    files = [checkpoint.folder / "config.json", *sorted(checkpoint.folder.glob("*.safetensors"))]
    identity = _FORMAT, [(each.resolve(), each.stat().st_mtime_ns) for each in files]
    path = cache / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}-{TYPES[precision]}.gguf"
    if not path.exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        try:
            _write(checkpoint, TYPES[precision], partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path


def _write(checkpoint: Checkpoint, kind: str, path: Path) -> None:
    config, writer = checkpoint.config, gguf.GGUFWriter(path, "llama")
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if kind == "F32" else f"MOSTLY_{kind}"])
    writer.add_block_count(config.layers)
    writer.add_context_length(config.context)
    writer.add_embedding_length(config.hidden)
    writer.add_feed_forward_length(config.intermediate)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.kv_heads)
    writer.add_key_length(config.head_size)
    writer.add_value_length(config.head_size)
    writer.add_rope_dimension_count(config.head_size)
    writer.add_rope_freq_base(checkpoint.settings.get("rope_theta", 10000.0))
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_vocab_size(config.vocabulary)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    for key, shape in _shapes(checkpoint):
        tensor = checkpoint.read(f"{key}.weight", shape)
        if key.endswith(("q_proj", "k_proj")):  # llama.cpp turns neighbours together, not a head's two halves
            tensor = tensor.reshape(-1, 2, config.head_size // 2, config.hidden).swapaxes(1, 2).reshape(shape)
        # As in the example, the two ends keep 8 bits.
        own = "F32" if len(shape) == 1 else "Q8_0" if kind == "Q4_0" and ".layers." not in key else kind
        stored = gguf.quantize(np.ascontiguousarray(tensor), gguf.GGMLQuantizationType[own])
        writer.add_tensor(f"{names.get_name(key)}.weight", stored, raw_dtype=gguf.GGMLQuantizationType[own])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _shapes(checkpoint: Checkpoint) -> Iterator[tuple[str, tuple[int, ...]]]:
    config = checkpoint.config
    hidden, inner = config.hidden, config.intermediate
    queries, keys = config.heads * config.head_size, config.kv_heads * config.head_size
    yield from {"model.embed_tokens": (config.vocabulary, hidden), "model.norm": (hidden,)}.items()
    if not checkpoint.settings.get("tie_word_embeddings"):
        yield "lm_head", (config.vocabulary, hidden)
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
    yield from ((f"model.layers.{at}.{name}", shape) for at in range(config.layers) for name, shape in layer.items())
