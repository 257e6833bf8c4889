"""The two commands as their users run them: `server.py` with the `openai` client, and `generate.py`."""

import contextlib
import http.client
import json
import os
import random
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import openai
import pytest
import tiny_llama
from checkpoint import Checkpoint
from engine import Engine
from model import Model
from text import TextStream, Vocabulary
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import htp

EXAMPLE = Path(__file__).parents[2] / "examples" / "serving"
CONTEXT, QUEUE = 32768, 8
ENDLESS = {"prompt": [5], "max_tokens": CONTEXT - 1, "ignore_eos": True, "temperature": 0}
pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client says so of plain completions
CHAT = [{"role": "user", "content": "Hello"}]


class Served:
    def __init__(self, folder, *flags):
        command = [sys.executable, EXAMPLE / "server.py", "--model", folder, "--port", "0", *map(str, flags)]
        environment = os.environ | {"HTP_NUM_THREADS": "1"}
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=environment
        )
        line = self.process.stdout.readline()
        assert " at http://127.0.0.1:" in line, self.process.communicate()
        self.port = int(line.rpartition(":")[2].partition("/")[0])
        trusting_no_proxy = openai.DefaultHttpxClient(trust_env=False)
        self.client = openai.OpenAI(
            base_url=line.split()[-1], api_key="none", max_retries=0, timeout=60, http_client=trusting_no_proxy
        )

    def send(self, body, path="/v1/completions", method="POST"):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, body if isinstance(body, bytes | None) else json.dumps(body))
        return connection

    def ask(self, *request):
        with contextlib.closing(self.send(*request)) as connection:
            response = connection.getresponse()
            return response.status, json.load(response)

    def reaches(self, **wanted):
        deadline = time.monotonic() + 60
        while not wanted.items() <= (health := self.ask(None, "/health", "GET")[1]).items():
            assert time.monotonic() < deadline, health
            time.sleep(0.01)

    def complete(self, prompt="Once upon", **options):
        options = {"temperature": 0, "extra_body": {"ignore_eos": True}} | options
        return self.client.completions.create(model="any", prompt=prompt, **options)

    def close(self):
        self.client.close()
        self.process.kill()
        return self.process.communicate()[1]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_llama.write(tmp_path_factory.mktemp("tiny"), tie_word_embeddings=False, max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def served(folder):
    served = Served(folder, "--cache-tokens", CONTEXT, "--queue", QUEUE, "--max-batch", 2)
    yield served
    assert served.close() == ""


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def test_completions_and_chats_are_the_engines_tokens_as_text(served, folder, tokenizer):
    plain = tokenizer.encode("Once upon").ids
    chat = tokenizer.encode("<|im_start|>user\nHello<|im_end|>\n<|im_start|>assistant\n").ids
    with Engine(Model(Checkpoint(folder), pages=64)) as engine:
        continued = list(engine.submit(plain, max_tokens=16))
        answered = list(engine.submit(chat, temperature=1, seed=3, stop_ids=[tiny_llama.END]))
    for prompt in ("Once upon", plain):
        found = served.complete(prompt)
        assert (found.choices[0].text, found.choices[0].finish_reason) == (tokenizer.decode(continued), "length")
        assert (found.usage.prompt_tokens, found.usage.total_tokens) == (len(plain), len(plain) + 16)
    for content in ("Hello", [{"type": "text", "text": "Hello"}]):
        found = served.client.chat.completions.create(
            model="x", messages=[{"role": "user", "content": content}], seed=3
        )
        assert (found.choices[0].message.content, found.choices[0].finish_reason) == (
            tokenizer.decode(answered),
            "stop",
        )
        assert (found.object, found.usage.completion_tokens) == ("chat.completion", len(answered))
    assert [each.id for each in served.client.models.list()] == [found.model] == [str(folder)]


def test_streams_add_up_to_the_whole_answer(served):
    options = {"model": "x", "messages": CHAT, "seed": 1, "n": 2, "max_completion_tokens": 40}
    whole, create = served.client.chat.completions.create(**options), served.client.chat.completions.create
    *chunks, last = create(**options, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        own = [each.choices[0] for each in chunks if each.choices[0].index == choice.index]
        assert (own[0].delta.role, "".join(x.delta.content or "" for x in own)) == ("assistant", choice.message.content)
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [choice.finish_reason]
    assert whole.choices[0].message.content != whole.choices[1].message.content
    pieces = [each.choices[0].text for each in served.complete(stream=True, echo=True)]
    assert len(pieces) > 3
    assert "".join(pieces) == "Once upon" + served.complete().choices[0].text
    with contextlib.closing(served.send({"prompt": "a", "stream": True})) as connection:
        response = connection.getresponse()
        assert response.headers["content-type"].startswith("text/event-stream")
        assert response.read().endswith(b"}\n\ndata: [DONE]\n\n")


def test_a_stop_string_ends_the_text_before_it(served):
    text = served.complete(max_tokens=60).choices[0].text
    stop = text[20:26]
    found = served.complete(max_tokens=9000, stop=["never this", stop])
    assert (found.choices[0].text, found.choices[0].finish_reason) == (text.partition(stop)[0], "stop")
    assert found.usage.completion_tokens < 60
    pieces = [each.choices[0].text for each in served.complete(max_tokens=9000, stop=stop, stream=True)]
    assert "".join(pieces) == found.choices[0].text
    served.reaches(free_pages=CONTEXT // 64)


def test_prompts_give_the_same_together_as_alone(served):
    prompts, options = ["Once", "The quick brown fox " * 150, "Hello"], {"temperature": 1, "seed": 5, "top_p": 0.9}
    alone = [served.complete(each, **options).choices[0].text for each in prompts]
    with ThreadPoolExecutor(3) as threads:
        assert [x.choices[0].text for x in threads.map(lambda each: served.complete(each, **options), prompts)] == alone
    listed = served.complete(prompts, n=2, **options).choices
    assert ([each.index for each in listed], [each.text for each in listed[::2]]) == (list(range(6)), alone)


def test_bad_requests_get_a_4xx_that_says_why(served):
    plain = [
        (b"{", "not valid JSON"),
        (b"\xff", "not valid JSON"),
        (b"[" * 100000, "not valid JSON"),
        (b"[]", "the body must be an object"),
        (b'{"prompt": "a", "temperature": NaN}', "not valid JSON"),
        (b'{"prompt": "\\ud800"}', "lone surrogate"),
        ({}, "`prompt` is required"),
        ({"prompt": 5}, "`prompt` must be"),
        ({"prompt": ""}, "the prompt is empty"),
        ({"prompt": [5, True]}, "`prompt` must be"),
        ({"prompt": [10**30], "echo": True}, "`prompt` must be"),
        ({"prompt": [[5], [320]]}, "a token id cannot be 320"),
        ({"prompt": [5] * CONTEXT}, f"exceed the {CONTEXT}"),
        ({"prompt": "z" * 2_000_000}, "far more tokens"),
        ({"prompt": ["a"] * 5, "n": 2}, "10 choices"),
        ({"prompt": "a", "max_tokens": CONTEXT, "stream": True}, f"exceed the {CONTEXT}"),
    ]
    wrong = {"max_tokens": 1.5, "n": 0, "temperature": -1, "top_p": "1", "seed": 2**64, "stop": [1], "stream": 1}
    plain += [({"prompt": "a", name: value}, f"`{name}` must be") for name, value in wrong.items()]
    unknown = {"logprobs": 0, "presence_penalty": 0.5, "suffix": "b", "max_token": 5}
    plain += [({"prompt": "a", name: value}, f"`{name}` is not supported") for name, value in unknown.items()]
    chats = [
        ([], "at least one message"),
        (["a"], "`messages[0]` must be an object"),
        ([{"role": "user"}], "`messages[0].content` is required"),
        ([{"role": "pirate", "content": "a"}], "`messages[0].role` must be one of"),
        ([{"role": "user", "content": [{"type": "image_url"}]}], '`messages[0].content[0].type` must be "text"'),
    ]
    cases = [((body,), 400, words) for body, words in plain]
    cases += [(({"messages": each}, "/v1/chat/completions"), 400, words) for each, words in chats]
    cases += [
        ((b" " * 3_000_000,), 413, "bytes"),
        (({}, "/v2"), 404, "/v2"),
        ((None, "/v1/completions", "GET"), 405, ""),
    ]
    for request, status, words in cases:
        found, body = served.ask(*request)
        assert (found, body["error"]["type"]) == (status, "invalid_request_error"), body
        assert words in body["error"]["message"]
    with pytest.raises(openai.BadRequestError) as refused:
        served.complete(max_tokens=CONTEXT)
    assert refused.value.code == "context_length_exceeded"
    assert served.complete(presence_penalty=0.0, logit_bias={}, logprobs=None, best_of=1, user="me").choices
    served.reaches(free_pages=CONTEXT // 64, running=0, waiting=0)


def test_overload_gets_a_429_and_clients_that_leave_free_everything(served):
    running = [served.send(ENDLESS | {"stream": each}) for each in (False, True)]
    served.reaches(running=2)
    waiting = [served.send(ENDLESS | {"stream": at % 2 == 0}) for at in range(QUEUE)]
    served.reaches(running=2, waiting=QUEUE)
    with pytest.raises(openai.RateLimitError, match="the queue is full"):
        served.complete()
    for each in waiting:
        each.close()
    served.reaches(running=2, waiting=0)
    running[0].close()
    served.reaches(running=1)
    running[1].close()
    with socket.create_connection(("127.0.0.1", served.port)) as halfway:
        halfway.sendall(b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{")
    served.reaches(running=0, free_pages=CONTEXT // 64)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_memory_stays_flat_over_a_thousand_requests(served):
    def resident_after(count):
        for at in range(count):
            body = {"prompt": [3 + at % 300] * (1 + at % 90), "max_tokens": 1 + at % 2, "temperature": at % 2}
            assert served.ask(body)[0] == 200
        return int(Path(f"/proc/{served.process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    before = resident_after(100)
    assert resident_after(1000) - before < 2 << 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly_in_the_middle_of_requests(folder, number):
    with contextlib.closing(Served(folder, "--cache-tokens", CONTEXT)) as served:
        whole, streamed = served.send(ENDLESS), served.complete(max_tokens=CONTEXT - 9, stream=True)
        served.reaches(running=2)
        served.process.send_signal(number)
        with pytest.raises(openai.APIError, match="the engine has stopped"):
            list(streamed)
        assert whole.getresponse().status == 503
        assert (served.process.wait(60), served.process.stderr.read()) == (0, "")


def run(script, *arguments):
    command = [sys.executable, EXAMPLE / script, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def test_a_busy_port_or_a_bad_model_gets_one_line(served, folder, tmp_path):
    for flags, words in [
        (["--model", folder, "--port", served.port], "choose another --port"),
        (["--model", tmp_path, "--port", 0], "config.json"),
    ]:
        ended = run("server.py", *flags)
        assert (ended.returncode, len(ended.stderr.splitlines())) == (1, 1)
        assert words in ended.stderr


def test_generate_continues_a_prompt_with_the_default_model():
    try:
        Checkpoint()
    except htp.Error as error:
        pytest.skip(error.message)
    ended = run("generate.py", "The capital of France is", "--max-tokens", 4)
    assert (ended.returncode, ended.stdout[:7]) == (0, " Paris."), ended.stderr


def test_generate_answers_a_chat_as_the_server_does(served, folder):
    ended = run("generate.py", "Hello", "--model", folder, "--chat", "--temperature", 1, "--seed", 3, "--max-tokens", 9)
    answer = served.client.chat.completions.create(model="x", messages=CHAT, seed=3, max_tokens=9)
    assert ended.stdout.split() == answer.choices[0].message.content.split() != []


def test_text_comes_in_whole_characters_and_never_shows_a_stop(folder):
    vocabulary, draw = Vocabulary(Checkpoint(folder)), random.Random(0)
    for _ in range(300):
        text, stop = ("".join(draw.choices(["a", " the", "é", "語", "🙂"], k=count)) for count in (12, 2))
        stream, pieces = TextStream(vocabulary, [stop]), []
        for token in vocabulary.encode(text):
            pieces += [] if stream.has_stopped else [stream.add(token)]
        assert ("".join(pieces) + stream.rest(), stream.has_stopped) == (text.partition(stop)[0], stop in text)


def test_a_sentencepiece_vocabulary_keeps_its_spaces_and_templates_stay_in_the_sandbox(tmp_path):
    tokenizer = Tokenizer(models.WordLevel({"▁one": 0, "▁two": 1, "<s>": 2}, "<s>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.save(str(tiny_llama.write(tmp_path) / "tokenizer.json"))
    (tmp_path / "chat_template.jinja").write_text("{{ messages.append(1) }}")
    vocabulary = Vocabulary(Checkpoint(tmp_path))
    assert list(map(TextStream(vocabulary, after=[0]).add, [1, 2, 0])) == [" two", "", " one"]
    with pytest.raises(htp.Error, match="unsafe"):
        vocabulary.encode_chat([])
