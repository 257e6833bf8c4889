"""A Llama-architecture model's files, from Hugging Face or a local folder."""

import json
from dataclasses import dataclass
from functools import partial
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
        if (architecture := given.get("model_type")) is None:
            raise refusal(f"the config.json of {name} lacks `model_type`", "save it with `transformers`")
        if architecture != "llama":
            raise refusal(f"{name} is a {architecture} model", "name one of the Llama architecture")
        if (activation := given.get("hidden_act", "silu")) != "silu":
            raise refusal(f"the `hidden_act` of {name} is {activation!r}", "name a model with silu")
        if given.get("attention_bias") or given.get("mlp_bias") or given.get("quantization_config"):
            raise refusal(f"{name} has biases, or is quantised already", "name one with plain float weights")
        hidden, heads = self._number(given, "hidden_size"), self._number(given, "num_attention_heads")
        self.config = config = Config(
            self._number(given, "num_hidden_layers"),
            hidden,
            self._number(given, "intermediate_size"),
            heads,
            self._number(given, "num_key_value_heads", heads),
            self._number(given, "head_dim", hidden // heads),
            self._number(given, "vocab_size"),
            self._number(given, "max_position_embeddings", 2048),
            self._number(given, "rms_norm_eps", 1e-6, float),
        )
        if heads % config.kv_heads:
            raise refusal(f"{name} has {heads} heads, which {config.kv_heads} keys cannot share", "mend config.json")
        if config.head_size % 2:
            raise refusal(f"the heads of {name} have the odd size {config.head_size}", "mend config.json")
        self._files = {key: path for path in sorted(self.folder.glob("*.safetensors")) for key in _keys(path)}

    def _number(self, settings: dict[str, Any], key: str, default: float | None = None, kind: type = int) -> Any:
        if (value := default if settings.get(key) is None else settings[key]) is None:
            raise refusal(f"the config.json of {self.name} lacks `{key}`", "save it with `transformers`")
        if type(value) not in (int, kind) or not value > 0:
            message = f"`{key}` in the config.json of {self.name} is {value!r}, not a positive {kind.__name__}"
            raise refusal(message, "mend config.json")
        return value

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
        scaling = self.settings.get("rope_scaling") or self.settings.get("rope_parameters") or {}
        rope = self.settings | (scaling if isinstance(scaling, dict) else {"rope_type": scaling})
        size, kind = self.config.head_size, rope.get("rope_type", rope.get("type", "default"))
        number = partial(self._number, rope, kind=float)
        plain = 1 / np.float32(number("rope_theta", 10000.0)) ** (np.arange(0, size, 2, dtype=np.float32) / size)
        if kind in ("default", "linear"):
            return plain / (number("factor") if kind == "linear" else 1)
        if kind != "llama3":
            raise refusal(f"{self.name} scales its positions by {kind!r}", "name a model with none, linear or llama3")
        turns, low = number("original_max_position_embeddings") * plain / (2 * np.pi), number("low_freq_factor")
        kept = np.clip((turns - low) / (number("high_freq_factor") - low), 0, 1)
        return plain * (kept + (1 - kept) / number("factor"))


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
