"""What serving.py runs in each contender's own process. A model is loaded once, and imports wait until then."""

import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import htp
import htp_tile as tl

EXAMPLE = Path(__file__).resolve().parents[1] / "examples" / "serving"
M, N = tl.dims("M N")


@dataclass(frozen=True)
class Load:
    decode: int = 128
    prefill: int = 512
    concurrent: int = 16
    requests: int = 1000
    prompt: int = 16  # of each concurrent request. Its time counts, but only generated tokens do

    @property
    def room(self) -> int:
        """The positions of a concurrent request, in the multiples of 256 that llama.cpp's cache has."""
        return -(-(self.prompt + self.decode + 1) // 256) * 256


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


@cache
def _engine(folder: Path, precision: str, load: Load) -> Any:
    from checkpoint import Checkpoint
    from engine import Engine
    from llama_kernels import PAGE
    from model import Model

    model = Model(Checkpoint(folder), precision, pages=max(load.concurrent * load.room, load.prefill + PAGE) // PAGE)
    model.keys[...] = model.values[...] = 0  # untouched pages would hide other memory
    engine = Engine(model, max_batch=load.concurrent)
    list(engine.submit(_prompt(engine, load.prefill), max_tokens=1))
    return engine


def _prompt(engine: Any, length: int) -> list[int]:
    return random.choices(range(engine.model.config.vocabulary), k=length)


def htp_speeds(folder: Path, precision: str, load: Load) -> dict[str, float]:
    engine = _engine(folder, precision, load)

    def served(requests: int, prompt: int, tokens: int) -> float:
        prompts = [_prompt(engine, prompt) for _ in range(requests)]
        return seconds(lambda: [list(each) for each in [engine.submit(x, max_tokens=tokens) for x in prompts]])

    return {
        "decode": load.decode / served(1, 1, load.decode),
        "prefill": load.prefill / served(1, load.prefill, 1),
        # The prompt's step gives a token too. llama-batched-bench makes `decode` steps after that one.
        "concurrent": load.concurrent * load.decode / served(load.concurrent, load.prompt, load.decode + 1),
    }


def _resident(field: str) -> int:
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024


def htp_memory(folder: Path, precision: str, load: Load) -> dict[str, float]:
    """In bytes. `read` is what a step reads of the weights. It closes the engine."""
    with _engine(folder, precision, load) as engine:

        def resident_after(requests: int) -> int:
            waiting = deque[Any]()
            for left in reversed(range(requests)):
                prompt = _prompt(engine, random.randint(1, load.prompt))
                waiting.append(engine.submit(prompt, max_tokens=random.randint(1, min(load.decode, 8))))
                while len(waiting) > min(left, load.concurrent):
                    list(waiting.popleft())
            return _resident("VmRSS")

        early, late = resident_after(load.requests // 10), resident_after(load.requests - load.requests // 10)
    *layers, embedding, embedding_scales, norm, head, head_scales = engine.model.weights
    return {
        "weights": _bytes(*layers, embedding, embedding_scales, norm, head, head_scales),
        "read": _bytes(*layers, norm, head, head_scales),
        "cache": _bytes(engine.model.keys, engine.model.values),
        "peak": _resident("VmHWM"),
        "early": early,
        "late": late,
    }


def _bytes(*tensors: Any) -> int:
    return sum({id(each): each.data.nbytes for each in tensors}.values())


@tl.kernel
def row_sums(x: tl.Tensor[tl.f32, M, N], y: tl.Tensor[tl.f32, M]):
    for m in tl.parallel(M):
        y[m] = tl.sum(x[m, :], axis=1)


@tl.kernel
def sums_of_eight(x: tl.Tensor[tl.f32, 8, M, N], y: tl.Tensor[tl.f32, M]):
    """Several streams at once keep more of a core's misses in flight."""
    for m in tl.each(M):
        y[m] = tl.sum(x[0, m] + x[1, m] + x[2, m] + x[3, m] + x[4, m] + x[5, m] + x[6, m] + x[7, m])


def bandwidth() -> float:
    """Bytes a second of the faster of two kernels that only read 512 MiB, as decoding only reads."""
    x, y = np.ones((1 << 14, 1 << 13), np.float32), np.empty(1 << 14, np.float32)
    rows, eight = htp.compile(row_sums, "cpu"), htp.compile(sums_of_eight, "cpu")
    ways = (lambda: rows(x, y)), (lambda: eight(x.reshape(8, len(x), -1), y))
    return x.nbytes / min(seconds(way) for way in ways for _ in range(5))


@cache
def _transformer(folder: Path) -> Any:
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32").eval()
    _generate(model, 2)
    return model


def _generate(model: Any, count: int) -> None:
    import torch

    one = torch.ones((1, 1), dtype=torch.long)
    model.generate(one, attention_mask=one, min_new_tokens=count, max_new_tokens=count, do_sample=False, pad_token_id=0)


def transformers_speeds(folder: Path, load: Load) -> dict[str, float]:
    """In f32, its only precision that is fast on every CPU, and with PyTorch's kernels, not any from the hub."""
    model = _transformer(folder)
    return {"decode": load.decode / seconds(lambda: _generate(model, load.decode))}
