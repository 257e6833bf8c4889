"""A model in memory: its weights, its KV cache, and the compiled step."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import weights
from checkpoint import Checkpoint, refusal
from formats import FORMATS
from forward import forward_step, schedule
from llama_kernels import BLOCK, PAGE

import htp
import htp_tile as tl
import htp_wsp as wsp


@dataclass
class Chunk:
    """The next tokens of a sequence that has `position` in the cache already. `pages` must have room for them all."""

    tokens: Sequence[int]
    position: int
    pages: Sequence[int]
    logits: int = 1  # for how many of its last tokens


class Model:
    """`pages` of `PAGE` positions make the KV cache. The caller deals them out, and may reuse one at any time."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        precision: str = "f32",
        pages: int = 128,
        target: str = "cpu",
        simulate: bool = False,
    ) -> None:
        if precision not in FORMATS:
            raise refusal(f"there is no precision {precision!r}", f"use one of {', '.join(FORMATS)}")
        self.config = config = checkpoint.config
        self.pages = pages
        # The two ends decide each token directly, so they keep 8 bits.
        form, ends = (FORMATS[each] for each in (precision, "int8" if precision == "int4" else precision))
        if not target.startswith("cpu"):
            form, ends = (replace(each, is_packed=False) for each in (form, ends))
        cache_dtype = tl.f32 if precision == "f32" else tl.f16
        self.package = htp.compile(wsp.schedule(forward_step(config, form, ends, cache_dtype), schedule(form)), target)
        self._forward = self.package.simulate if simulate else self.package
        angles = np.arange(config.context, dtype=np.float32)[:, None] * checkpoint.frequencies().astype(np.float32)
        self._turns = np.stack([np.cos(angles), np.sin(angles)], 1)
        cache = (config.layers, pages, config.kv_heads)
        self.keys = np.zeros((*cache, config.head_size, PAGE), cache_dtype.dtype)
        self.values = np.zeros((*cache, PAGE, config.head_size), cache_dtype.dtype)
        self.weights = [*weights.of_layers(checkpoint, form), *weights.of_ends(checkpoint, ends)]

    def step(self, chunks: Sequence[Chunk]) -> np.ndarray:
        """A row of logits for each token that asks for one, in order."""
        tokens, wanted, blocks = [], [], []
        tables = np.zeros((len(chunks), max(len(each.pages) for each in chunks)), np.int32)
        for number, chunk in enumerate(chunks):
            first, count = len(tokens), len(chunk.tokens)
            blocks += [
                (first + at, min(count - at, BLOCK), chunk.position + at, number) for at in range(0, count, BLOCK)
            ]
            wanted += range(first + count - chunk.logits, first + count)
            tokens += chunk.tokens
            tables[number, : len(chunk.pages)] = chunk.pages
        batch = (np.array(each, np.int32) for each in (tokens, wanted, blocks))
        return self._forward(*batch, tables, self._turns, self.keys, self.values, *self.weights)
