"""Prints a language model's continuation of a prompt, as it comes."""

import os
import sys

import commands
from checkpoint import Checkpoint
from engine import Engine
from llama_kernels import PAGE
from model import Model
from text import TextStream, Vocabulary


def main() -> None:
    parser = commands.parser_with_model(__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--chat", action="store_true", help="answer the prompt as a user's message")
    parser.add_argument("--max-tokens", type=commands.between(1), default=64, help="the most tokens to generate")
    parser.add_argument("--temperature", type=float, default=0.0, help="0 takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=0, help="draw among so many likeliest tokens, or all with 0")
    parser.add_argument("--top-p", type=float, default=1.0, help="draw among the likeliest that have this share")
    parser.add_argument("--seed", type=int, help="makes the draws repeatable")
    given = parser.parse_args()

    checkpoint = Checkpoint(given.model)
    vocabulary, chat = Vocabulary(checkpoint), [{"role": "user", "content": given.prompt}]
    prompt = vocabulary.encode_chat(chat) if given.chat else vocabulary.encode(given.prompt)
    positions = min(len(prompt) + given.max_tokens, checkpoint.config.context)
    text = TextStream(vocabulary, after=[] if given.chat else prompt)
    options = {name: getattr(given, name) for name in ("max_tokens", "temperature", "top_k", "top_p", "seed")}
    sys.stdout.reconfigure(errors="replace")
    with Engine(Model(checkpoint, given.precision, pages=-(-positions // PAGE))) as engine:
        try:
            for token in engine.submit(prompt, stop_ids=vocabulary.stop_ids, **options):
                if token not in vocabulary.stop_ids:
                    print(text.add(token), end="", flush=True)
            print(text.rest(), flush=True)
        except BrokenPipeError:  # as under `head`; Python would flush again at its exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


if __name__ == "__main__":
    commands.run(main)
