"""A Llama-architecture model's files, from Hugging Face or a local folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  It gives NumPy the bf16 that safetensors asks for.
import numpy as np
from safetensors import SafetensorError, safe_open

import htp

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def refusal(message: str, hint: str) -> htp.Error:
    return htp.Error("serving.bad-model", message, hint=hint)


@dataclass(frozen=True)
class Config:
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    context: int
    epsilon: float = 1e-5


class Checkpoint:
    def __init__(self, name: str | Path = DEFAULT_MODEL) -> None:
        self.name, self.folder = str(name), _folder(str(name))
        self.settings = given = self.json("config.json")
        if given.get("model_type") != "llama" or given.get("hidden_act", "silu") != "silu":
            raise refusal(f"{name} is a {given.get('model_type')} model", "name one of the Llama architecture")
        if given.get("attention_bias") or given.get("mlp_bias") or given.get("quantization_config"):
            raise refusal(f"{name} has biases, or is quantised already", "name one with plain float weights")
        try:
            hidden, heads = given["hidden_size"], given["num_attention_heads"]
            self.config = Config(
                given["num_hidden_layers"],
                hidden,
                given["intermediate_size"],
                heads,
                given.get("num_key_value_heads") or heads,
                given.get("head_dim") or hidden // heads,
                given["vocab_size"],
                given.get("max_position_embeddings", 2048),
                given.get("rms_norm_eps", 1e-6),
            )
        except KeyError as cause:
            raise refusal(f"the config.json of {name} lacks {cause}", "save it with `transformers`") from None
        self._files = {key: path for path in sorted(self.folder.glob("*.safetensors")) for key in _keys(path)}

    def json(self, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads((self.folder / name).read_bytes()))
        except (OSError, ValueError, TypeError) as cause:
            raise refusal(f"cannot read {self.folder / name}: {cause}", "name a whole model's folder") from None

    def __contains__(self, key: str) -> bool:
        return key in self._files

    def read(self, key: str, shape: tuple[int, ...], rows: slice = slice(None)) -> np.ndarray:
        """Some rows of a tensor, as f32. The file is opened anew, so that its pages don't stay in memory."""
        if key not in self._files:
            raise refusal(f"no .safetensors file in {self.folder} has `{key}`", "name a whole model's folder")
        with safe_open(self._files[key], "numpy") as file:
            if (found := tuple(file.get_slice(key).get_shape())) != shape:
                raise refusal(f"`{key}` has the shape {found}, but config.json says {shape}", "mend config.json")
            return file.get_slice(key)[slice(*rows.indices(shape[0]))].astype(np.float32)

    def frequencies(self) -> np.ndarray:
        """Of the rotary embedding, in radians for each position."""
        rope = {"rope_theta": 10000.0} | self.settings
        rope |= self.settings.get("rope_scaling") or self.settings.get("rope_parameters") or {}
        size, kind = self.config.head_size, rope.get("rope_type", rope.get("type", "default"))
        plain = 1 / np.float32(rope["rope_theta"]) ** (np.arange(0, size, 2, dtype=np.float32) / size)
        if kind in ("default", "linear"):
            return plain / (rope["factor"] if kind == "linear" else 1)
        if kind != "llama3":
            raise refusal(f"{self.name} scales its positions by {kind!r}", "name a model with none, linear or llama3")
        turns, low = rope["original_max_position_embeddings"] * plain / (2 * np.pi), rope["low_freq_factor"]
        kept = np.clip((turns - low) / (rope["high_freq_factor"] - low), 0, 1)
        return plain * (kept + (1 - kept) / rope["factor"])


def _keys(path: Path) -> list[str]:
    try:
        with safe_open(path, "numpy") as file:
            return list(file.keys())
    except (OSError, SafetensorError) as cause:
        raise refusal(f"cannot read {path}: {cause}", "download it again") from None


def _folder(name: str) -> Path:
    if Path(name).is_dir():
        return Path(name)
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, allow_patterns=["*.json", "*.safetensors", "*.jinja"]))
    except Exception as cause:  # the hub's client raises its HTTP library's errors too
        message = f"{name} is no folder, and Hugging Face does not give it: {str(cause).splitlines()[0]}"
        raise refusal(message, f"name a folder, or a model such as {DEFAULT_MODEL}") from None
