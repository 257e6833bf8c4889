"""Reads the body of a request to OpenAI's API, and refuses what is malformed or not supported."""

import json
from dataclasses import dataclass
from typing import Any, NoReturn

from text import Vocabulary

_MOST_STOPS, _LONGEST_STOP = 16, 256
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
# What is not supported, with the values that ask for nothing.
_NEUTRAL: dict[str, list[Any]] = {
    "best_of": [1],
    "frequency_penalty": [0],
    "function_call": ["none", "auto"],
    "functions": [[]],
    "logit_bias": [{}],
    "logprobs": [False],
    "min_p": [0],
    "modalities": [["text"]],
    "parallel_tool_calls": [False, True],
    "presence_penalty": [0],
    "repetition_penalty": [1],
    "response_format": [{"type": "text"}],
    "service_tier": ["auto", "default"],
    "store": [False],
    "suffix": [""],
    "tool_choice": ["none", "auto"],
    "tools": [[]],
    "top_logprobs": [0],
}
# These only label a request. There is one model, whatever a client calls it.
_LABELS = {"model": str, "user": str, "safety_identifier": str, "prompt_cache_key": str, "metadata": dict}
_KINDS = {str: "a string", dict: "an object", list: "an array", bool: "true or false", int: "an integer"}


class Refusal(Exception):
    def __init__(self, message: str, param: str | None = None, status: int = 400, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": code}}


@dataclass(frozen=True)
class Order:
    """`n` choices for each of `prompts`. `echoes` has the text to put before them."""

    is_chat: bool
    prompts: list[list[int]]
    echoes: list[str]
    n: int
    max_tokens: int | None
    sampling: dict[str, Any]
    seed: int | None
    stops: list[str]
    ignores_eos: bool
    streams: bool
    includes_usage: bool


class _Fields:
    """A JSON object whose fields are taken out one by one. A null counts as absent."""

    def __init__(self, given: Any, name: str = "") -> None:
        if not isinstance(given, dict):
            _wrong(name or None, given, "an object")
        self.left, self.prefix = {key: each for key, each in given.items() if each is not None}, name and f"{name}."

    def take(self, name: str, *kinds: type, default: Any = None, is_required: bool = False) -> Any:
        if name not in self.left:
            if is_required:
                raise Refusal(f"`{self.prefix}{name}` is required", self.prefix + name)
            return default
        if type(value := self.left.pop(name)) not in kinds:
            _wrong(self.prefix + name, value, "a number" if float in kinds else " or ".join(map(_KINDS.get, kinds)))
        return value

    def number(self, name: str, kind: type, least: int, most: int, default: Any = None) -> Any:
        value = self.take(name, int, *[float] * (kind is float), default=default)
        if value is not None and not least <= value <= most:
            _wrong(name, value, f"from {least} to {most}")
        return value

    def require_no_more(self, neutral: dict[str, list[Any]]) -> None:
        for name, value in self.left.items():
            # A `logprobs` of 0 asks for something, though it equals False.
            if not any(value == x and (type(value) is bool) == (type(x) is bool) for x in neutral.get(name, [])):
                way_out = f", or send {json.dumps(neutral[name][0])}" if name in neutral else ""
                name = f"{self.prefix}{name:.80}"
                raise Refusal(f"`{name}` is not supported; leave it out{way_out}", name, code="unsupported_parameter")


def read_order(body: bytes, is_chat: bool, vocabulary: Vocabulary, most_choices: int) -> Order:
    fields = _Fields(_parsed(body))
    for name, kind in _LABELS.items():
        fields.take(name, kind)
    given = _messages(fields) if is_chat else _prompts(fields)
    n = fields.number("n", int, 1, most_choices, 1)
    if not is_chat and n * len(given) > most_choices:
        raise Refusal(f"this asks for {n * len(given)} choices, and one request can have {most_choices}", "prompt")
    limits = {fields.number(name, int, 1, 2**31) for name in ("max_tokens", "max_completion_tokens")} - {None}
    if len(limits) > 1:
        raise Refusal("`max_tokens` and `max_completion_tokens` differ; send only one", "max_tokens")
    options = _Fields(fields.take("stream_options", dict, default={}), "stream_options")
    echoes = not is_chat and fields.take("echo", bool)
    settings = {
        "max_tokens": min(limits, default=None),
        "sampling": {
            "temperature": fields.number("temperature", float, 0, 2, 1),
            "top_p": fields.number("top_p", float, 0, 1, 1),
            "top_k": max(fields.number("top_k", int, -1, 2**31 - 1, 0), 0),
        },
        "seed": fields.number("seed", int, -(2**63), 2**63 - 1),
        "stops": _stops(fields),
        "ignores_eos": fields.take("ignore_eos", bool, default=False),
        "streams": fields.take("stream", bool, default=False),
        "includes_usage": options.take("include_usage", bool, default=False),
    }
    options.require_no_more({"include_obfuscation": [False]})
    fields.require_no_more(_NEUTRAL)
    if is_chat:
        return Order(True, [vocabulary.encode_chat(given)], [""], n, **settings)
    prompts = [vocabulary.encode(each) if isinstance(each, str) else each for each in given]
    texts = ["" if not echoes else x if isinstance(x, str) else vocabulary.decode(x, False) for x in given]
    return Order(False, prompts, texts, n, **settings)


def _parsed(body: bytes) -> Any:
    try:
        parsed = json.loads(body)
        json.dumps(parsed, ensure_ascii=False, allow_nan=False).encode()
    except UnicodeEncodeError:
        raise Refusal("the body has a lone surrogate, which is not valid Unicode") from None
    except (ValueError, RecursionError) as cause:
        raise Refusal(f"the body is not valid JSON: {cause}") from None
    return parsed


def _wrong(name: str | None, value: Any, wanted: str) -> NoReturn:
    raise Refusal(f"{f'`{name}`' if name else 'the body'} must be {wanted}, not {json.dumps(value):.60}", name)


def _prompts(fields: _Fields) -> list[Any]:
    def is_ids(value: Any) -> bool:
        return isinstance(value, list) and all(type(each) is int and 0 <= each < 2**31 for each in value)

    given = fields.take("prompt", str, list, is_required=True)
    prompts = [given] if isinstance(given, str) or is_ids(given) else given
    if not all(isinstance(each, str) or is_ids(each) for each in prompts):
        _wrong("prompt", given, "a string, an array of token ids, or an array of either")
    return prompts


def _messages(fields: _Fields) -> list[dict[str, str]]:
    if not (given := fields.take("messages", list, is_required=True)):
        _wrong("messages", given, "at least one message")
    return [_message(_Fields(each, f"messages[{at}]")) for at, each in enumerate(given)]


def _message(fields: _Fields) -> dict[str, str]:
    if (role := fields.take("role", str, is_required=True)) not in _ROLES:
        _wrong(f"{fields.prefix}role", role, f"one of {', '.join(_ROLES)}")
    content, name = fields.take("content", str, list, is_required=True), fields.take("name", str)
    if isinstance(content, list):
        content = "\n".join(_part(_Fields(each, f"{fields.prefix}content[{at}]")) for at, each in enumerate(content))
    fields.require_no_more({"tool_calls": [[]], "annotations": [[]]})
    return {"role": _ROLES[role], "content": content} | ({"name": name} if name else {})


def _part(fields: _Fields) -> str:
    if (kind := fields.take("type", str, is_required=True)) != "text":
        _wrong(f"{fields.prefix}type", kind, '"text"')
    text = fields.take("text", str, is_required=True)
    fields.require_no_more({})
    return text


def _stops(fields: _Fields) -> list[str]:
    given = fields.take("stop", str, list, default=[])
    stops = [given] if isinstance(given, str) else given
    if len(stops) > _MOST_STOPS or not all(isinstance(each, str) and len(each) <= _LONGEST_STOP for each in stops):
        _wrong("stop", given, f"up to {_MOST_STOPS} strings of up to {_LONGEST_STOP} characters")
    return [each for each in stops if each]
