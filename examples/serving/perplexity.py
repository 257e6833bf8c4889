"""Prints a model's perplexity on a text, in each precision. Lower is better."""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

import commands
import numpy as np
from checkpoint import DEFAULT_MODEL, Checkpoint
from formats import FORMATS
from llama_kernels import PAGE
from model import Chunk, Model
from text import Vocabulary

import htp

_ROWS_AT_ONCE = 128  # of logits, each as long as the vocabulary


def perplexity(model: Model, tokens: Sequence[int]) -> float:
    """Each token but the first is predicted from all those before it."""
    surprise, pages = 0.0, range(model.pages)
    for start in range(0, len(tokens) - 1, _ROWS_AT_ONCE):
        following = tokens[start + 1 : start + 1 + _ROWS_AT_ONCE]
        logits = model.step([Chunk(tokens[start : start + len(following)], start, pages, logits=len(following))])
        logits -= logits.max(1, keepdims=True)
        totals = np.exp(logits).sum(1, dtype=np.float64)
        surprise += (np.log(totals) - logits[range(len(following)), following]).sum()
    return math.exp(surprise / (len(tokens) - 1))


def text_of(path: Path | None) -> str:
    """By default, the chapters of Python's language reference that its `help` shows."""
    try:
        return path.read_text("utf-8") if path else topics["execmodel"] + topics["objects"] + topics["types"]
    except (OSError, UnicodeError) as cause:
        raise htp.Error("serving.bad-request", f"cannot read {path}: {cause}", hint="name a file of UTF-8") from None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", type=Path, help="a file; by default, some of Python's own manual")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="a name on Hugging Face, or a folder")
    parser.add_argument("--precision", nargs="+", default=list(FORMATS), choices=FORMATS, help="by default, all")
    parser.add_argument("--tokens", type=commands.between(2), default=2048, help="the most to take from its start")
    given = parser.parse_args()

    text, checkpoint = text_of(given.text), Checkpoint(given.model)
    count = min(given.tokens, checkpoint.config.context)
    tokens = Vocabulary(checkpoint).encode(text[: 8 * checkpoint.config.context])[:count]
    if len(tokens) < 2:
        raise htp.Error("serving.bad-request", "the text has nothing to predict", hint="give it two tokens or more")
    print(f"perplexity of {checkpoint.name} on {len(tokens)} tokens")
    for precision in given.precision:
        found = perplexity(Model(checkpoint, precision, pages=-(-len(tokens) // PAGE)), tokens)
        print(f"{precision:5} {found:.3f}", flush=True)


if __name__ == "__main__":
    commands.run(main)
