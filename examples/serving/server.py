"""Serves a language model over OpenAI's API: /v1/completions and /v1/chat/completions."""

import asyncio
import contextlib
import gc
import signal
import socket
import sys

import commands
import uvicorn
from api import application
from checkpoint import Checkpoint
from engine import Engine
from llama_kernels import PAGE
from model import Model
from pipeline import LARGEST_BATCH
from text import Vocabulary

import htp

_GRACE = 1.0  # seconds for clients to take their last answer, when the server stops


class Server(uvicorn.Server):
    def __init__(self, engine: Engine, vocabulary: Vocabulary, name: str) -> None:
        super().__init__(uvicorn.Config(application(engine, vocabulary, name), log_level="warning", lifespan="off"))
        self._engine, self._name = engine, name

    async def startup(self, sockets: list[socket.socket]) -> None:
        await super().startup(sockets)
        host, port = sockets[0].getsockname()[:2]
        print(f"serving {self._name} at http://{f'[{host}]' if ':' in host else host}:{port}/v1", flush=True)

    async def shutdown(self, sockets: list[socket.socket]) -> None:
        """uvicorn would wait for every completion to end, and for every client to read it."""
        await asyncio.to_thread(self._engine.close)
        asyncio.get_running_loop().call_later(_GRACE, self._hang_up)
        await super().shutdown(sockets)

    def _hang_up(self) -> None:
        for connection in list(self.server_state.connections):
            connection.transport.abort()


def bound(host: str, port: int) -> socket.socket:
    """Before the model loads, so that a busy port shows at once. It takes no connection until the model is ready."""
    try:
        *kind, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(*kind)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except (OSError, UnicodeError) as cause:
        raise _cannot_listen(host, port, cause) from None
    return listener


def _cannot_listen(host: str, port: int, cause: Exception) -> htp.Error:
    message = f"cannot listen on {host}:{port}: {getattr(cause, 'strerror', cause)}"
    return htp.Error("serving.bad-address", message, hint="choose another --port or --host")


def main() -> None:
    parser, count = commands.parser_with_model(__doc__), commands.between(1)
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on; there is no authentication")
    parser.add_argument("--port", type=commands.between(0, 65535), default=8000, help="0 takes a free one")
    parser.add_argument("--cache-tokens", type=count, default=8192, help="positions in the KV cache, for all requests")
    parser.add_argument("--queue", type=count, default=128, help="requests that may wait; more get a 429")
    parser.add_argument("--max-batch", type=commands.between(1, LARGEST_BATCH), default=32, help="requests in a step")
    parser.add_argument("--token-budget", type=count, default=512, help="tokens in a step")
    given = parser.parse_args()

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # uvicorn raises the signal again once it has shut down.
    with contextlib.suppress(KeyboardInterrupt), bound(given.host, given.port) as listener:
        checkpoint = Checkpoint(given.model)
        vocabulary, model = Vocabulary(checkpoint), Model(checkpoint, given.precision, -(-given.cache_tokens // PAGE))
        with Engine(model, token_budget=given.token_budget, max_batch=given.max_batch, queue=given.queue) as engine:
            try:
                listener.listen()
            except OSError as cause:  # another program took the port meanwhile
                raise _cannot_listen(given.host, given.port, cause) from None
            # Neither a busy event loop nor a collection over the compiler's objects should keep a step waiting.
            sys.setswitchinterval(2e-4)
            gc.freeze()
            Server(engine, vocabulary, given.model).run([listener])


if __name__ == "__main__":
    commands.run(main)
