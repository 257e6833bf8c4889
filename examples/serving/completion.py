"""One order on its way through the engine, and its answer in the shapes of OpenAI's API."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from engine import Engine
from protocol import Order
from request import Request
from text import TextStream, Vocabulary

_PLAIN_TOKENS = 16  # OpenAI's `max_tokens` for a plain completion that names none
_SEED_STRIDE = 0x9E3779B97F4A7C15  # so that the choices of one seed are not those of the next
_UNWATCHED_TOKENS = 64  # read at a time, where neither a stream nor a stop string waits for each

Piece = tuple[int, str, str | None]  # a choice's index, some of its text, and with the last piece its finish reason


@dataclass
class _Choice:
    index: int
    request: Request
    text: TextStream
    echo: str
    tokens: int = 0
    has_ended: bool = False

    def pieces(self) -> Iterator[Piece]:
        tokens = self.request.take()
        for token in tokens or ():
            self.tokens += 1
            if token not in self.request.stop_ids and (text := self.text.add(token)):
                yield self.index, text, None
            if self.text.has_stopped:
                self.request.cancel()
                break
        if tokens is None or self.text.has_stopped:
            self.has_ended, rest = True, self.text.rest()
            yield self.index, rest, "stop" if self.text.has_stopped else self.request.finish_reason


class Completion:
    """Submits every choice of an order, or none."""

    def __init__(self, order: Order, engine: Engine, vocabulary: Vocabulary, model_name: str) -> None:
        self._order, self._choices = order, list[_Choice]()
        identifier = f"{'chatcmpl' if order.is_chat else 'cmpl'}-{uuid.uuid4().hex}"
        self._head = {"id": identifier, "object": "text_completion", "created": int(time.time()), "model": model_name}
        submit = partial(engine.submit, stop_ids=() if order.ignores_eos else vocabulary.stop_ids, **order.sampling)
        try:
            for prompt, echo in zip(order.prompts, order.echoes, strict=True):
                is_open_ended = order.is_chat or len(prompt) + _PLAIN_TOKENS > engine.context
                max_tokens = order.max_tokens or (None if is_open_ended else _PLAIN_TOKENS)
                for number in range(order.n):
                    seed = None if order.seed is None else (order.seed + number * _SEED_STRIDE + 2**63) % 2**64 - 2**63
                    text = TextStream(vocabulary, order.stops, after=[] if order.is_chat else prompt)
                    request = submit(prompt, max_tokens=max_tokens, seed=seed)
                    self._choices.append(_Choice(len(self._choices), request, text, echo))
        except BaseException:
            self.cancel()
            raise

    def cancel(self) -> None:
        for choice in self._choices:
            choice.request.cancel()

    async def whole(self) -> dict[str, Any]:
        texts, reasons = [[each.echo] for each in self._choices], {}
        async for pieces in self._pieces(1 if self._order.stops else _UNWATCHED_TOKENS):
            for index, text, reason in pieces:
                texts[index].append(text)
                reasons[index] = reason
        is_chat, choices = self._order.is_chat, []
        for index, text in enumerate(map("".join, texts)):
            content = {"message": {"role": "assistant", "content": text}} if is_chat else {"text": text}
            choices.append(_choice(index, content, reasons[index]))
        kind = {"object": "chat.completion"} if is_chat else {}
        return self._head | kind | {"choices": choices, "usage": self._usage()}

    async def chunks(self) -> AsyncIterator[list[dict[str, Any]]]:
        """Those that are ready together come together, to be sent in one write."""
        order = self._order
        head = self._head | ({"object": "chat.completion.chunk"} if order.is_chat else {})
        head |= {"usage": None} if order.includes_usage else {}

        def chunk(index: int, text: str, reason: str | None = None, **more: str) -> dict[str, Any]:
            delta = more | ({"content": text} if text or more else {})
            return head | {"choices": [_choice(index, {"delta": delta} if order.is_chat else {"text": text}, reason)]}

        yield [chunk(each.index, each.echo, role="assistant") for each in self._choices if order.is_chat or each.echo]
        async for pieces in self._pieces(1):
            yield [chunk(*each) for each in pieces]
        if order.includes_usage:
            yield [head | {"choices": [], "usage": self._usage()}]

    async def _pieces(self, tokens_at_once: int) -> AsyncIterator[list[Piece]]:
        arrived = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, arrived.set)
        while choices := [each for each in self._choices if not each.has_ended]:
            for choice in choices:
                choice.request.when_ready(wake, tokens_at_once)
            await arrived.wait()
            arrived.clear()
            yield [piece for choice in choices for piece in choice.pieces()]

    def _usage(self) -> dict[str, int]:
        prompt, completion = sum(map(len, self._order.prompts)), sum(each.tokens for each in self._choices)
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}


def _choice(index: int, content: dict[str, Any], finish_reason: str | None) -> dict[str, Any]:
    return {"index": index, **content, "logprobs": None, "finish_reason": finish_reason}
