"""From text and chats to token ids, and from a stream of ids back to text."""

import json
import os
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

import jinja2.sandbox
from checkpoint import Checkpoint, refusal
from tokenizers import Tokenizer

import htp

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # the cores are the model's


class Vocabulary:
    """A checkpoint's tokenizer and chat template. `stop_ids` end a completion."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint, path = checkpoint, checkpoint.folder / "tokenizer.json"
        try:
            self._tokenizer = Tokenizer.from_file(str(path))
        except Exception as cause:  # it raises no narrower type
            raise refusal(f"cannot read {path}: {cause}", "name a whole model's folder") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._settings, generation = (
            checkpoint.json(name) if (checkpoint.folder / name).exists() else {}
            for name in ("tokenizer_config.json", "generation_config.json")
        )
        self._specials = {
            key: value.get("content") if isinstance(value, dict) else value
            for key, value in self._settings.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        ends = [each.get("eos_token_id") for each in (generation, checkpoint.settings)]
        ends.append(self._tokenizer.token_to_id(self._specials.get("eos_token") or ""))
        self.stop_ids = {x for each in ends for x in (each if isinstance(each, list) else [each]) if x is not None}

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        """Far too long a text is refused by its beginning, since tokenising takes a hundred times its memory."""
        context = self._checkpoint.config.context
        try:
            text.encode()
        except UnicodeEncodeError:
            raise htp.Error("serving.bad-request", "the prompt is not valid Unicode", hint="send UTF-8") from None
        size = 8 * context
        while True:
            # Unlike `encode`, this releases the GIL.
            (found,) = self._tokenizer.encode_batch([text[:size]], add_special_tokens=add_special_tokens)
            if size >= len(text):
                return found.ids
            if len(found) > 2 * context:
                message = f"the prompt has far more tokens than the {context} of the model's context"
                raise htp.Error("serving.too-long", message, hint="shorten it")
            size *= 2

    def encode_chat(self, messages: Sequence[dict[str, str]]) -> list[int]:
        template = self._template
        try:
            text = template.render(messages=messages, add_generation_prompt=True, **self._specials)
        except Exception as cause:  # a template is the model's own code
            message = f"the model's chat template refuses these messages: {cause}"
            raise htp.Error("serving.bad-request", message, hint="check their roles and their order") from None
        return self.encode(text, add_special_tokens=False)

    def decode(self, tokens: Sequence[int], skip_special_tokens: bool = True) -> str:
        return self._tokenizer.decode(tokens, skip_special_tokens=skip_special_tokens)

    @cached_property
    def _template(self) -> jinja2.Template:
        """In the dialect that `transformers` gives templates."""
        name, path = self._checkpoint.name, self._checkpoint.folder / "chat_template.jinja"
        source = path.read_text("utf-8") if path.exists() else self._settings.get("chat_template")
        if isinstance(source, list):
            source = next((each["template"] for each in source if each["name"] == "default"), None)
        hint = "ask for a plain completion, or serve a chat model"
        if not source:
            raise htp.Error("serving.bad-request", f"{name} has no chat template", hint=hint)
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        sandbox.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        sandbox.globals.update(raise_exception=_raise, strftime_now=lambda form: datetime.now().strftime(form))
        try:
            return sandbox.from_string(source)
        except jinja2.TemplateError as cause:
            raise htp.Error(
                "serving.bad-request", f"the chat template of {name} is broken: {cause}", hint=hint
            ) from None


def _raise(message: Any) -> NoReturn:
    raise jinja2.TemplateError(message)


class TextStream:
    """Gives a completion's text piece by piece: whole characters only, and nothing that may begin one of `stops`.

    `after` are the tokens that it continues, since some tokenizers drop the space at the start of a text.
    """

    def __init__(self, vocabulary: Vocabulary, stops: Sequence[str] = (), after: Sequence[int] = ()) -> None:
        self.has_stopped = False
        self._decode, self._stops = vocabulary.decode, stops
        self._window = [] if self._decode(after[-4:]).endswith("\ufffd") else list(after[-4:])
        self._given, self._held = len(self._window), ""  # tokens of the window that have become text; text held back

    def add(self, token: int) -> str:
        self._window.append(token)
        fresh = self._fresh()
        if not fresh or fresh.endswith("\ufffd"):
            return ""
        del self._window[: self._given]
        self._given = len(self._window)
        text = self._before_stop(self._held + fresh)
        starts = range(max(len(text) - max(map(len, self._stops), default=0), 0), len(text))
        cut = next((at for at in starts if any(each.startswith(text[at:]) for each in self._stops)), len(text))
        cut = len(text) if self.has_stopped else cut
        self._held = text[cut:]
        return text[:cut]

    def rest(self) -> str:
        """What was held back, once no token follows."""
        return "" if self.has_stopped else self._before_stop(self._held + self._fresh())

    def _fresh(self) -> str:
        return self._decode(self._window)[len(self._decode(self._window[: self._given])) :]

    def _before_stop(self, text: str) -> str:
        found = [at for each in self._stops if (at := text.find(each)) >= 0]
        self.has_stopped = bool(found)
        return text[: min(found, default=len(text))]
