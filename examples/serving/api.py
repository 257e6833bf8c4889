"""OpenAI's API over an engine, as an ASGI application."""

import asyncio
import json
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from commands import described
from completion import Completion
from engine import Engine
from protocol import Refusal, read_order
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Receive, Scope, Send
from text import Vocabulary

import htp

LARGEST_BODY = 2 << 20
_STATUSES = {
    "serving.bad-request": (400, None),
    "serving.too-long": (400, "context_length_exceeded"),
    "serving.overloaded": (429, "rate_limit_exceeded"),
    "serving.closed": (503, None),
}


def application(engine: Engine, vocabulary: Vocabulary, model_name: str) -> Starlette:
    card = {"id": model_name, "object": "model", "created": int(time.time()), "owned_by": "htp"}
    reader = ThreadPoolExecutor(1, "tokenise")

    async def health(_: Request) -> Response:
        state = "stopped" if engine.is_closed else "ok"
        return JSONResponse({"status": state} | engine.status(), 503 if engine.is_closed else 200)

    async def models(request: Request) -> Response:
        return JSONResponse(card if request.path_params else {"object": "list", "data": [card]})

    async def no_route(request: Request, error: Any) -> Response:
        message = (
            f"{error.detail}: {request.method} {request.url.path:.200}; POST to /v1/completions or /v1/chat/completions"
        )
        return JSONResponse(Refusal(message).body, error.status_code, error.headers)

    routes = [
        Route("/v1/completions", _Completions(False, engine, vocabulary, model_name, reader), methods=["POST"]),
        Route("/v1/chat/completions", _Completions(True, engine, vocabulary, model_name, reader), methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
        Route("/health", health),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: no_route})


@dataclass
class _Completions:
    is_chat: bool
    engine: Engine
    vocabulary: Vocabulary
    model_name: str
    reader: ThreadPoolExecutor  # keeps parsing and tokenising off the event loop

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await _body(Request(scope, receive))
            order = await asyncio.get_running_loop().run_in_executor(
                self.reader, read_order, body, self.is_chat, self.vocabulary, self.engine.queue
            )
            completion = Completion(order, self.engine, self.vocabulary, self.model_name)
        except ClientDisconnect:
            return
        except (Refusal, htp.Error) as error:
            await _refused(error)(scope, receive, send)
            return
        # After the body, all that is left to receive is the disconnect. Cancelling ends the answer too.
        gone = asyncio.ensure_future(receive())
        gone.add_done_callback(lambda _: completion.cancel())
        try:
            if order.streams:
                headers = {"Cache-Control": "no-cache"}
                await StreamingResponse(_events(completion), 200, headers, "text/event-stream").stream_response(send)
            else:
                await (await _whole(completion))(scope, receive, send)
        finally:
            gone.cancel()


async def _body(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > LARGEST_BODY:
            raise Refusal(f"the body has more than {LARGEST_BODY} bytes; shorten it", status=413)
    return bytes(body)


async def _whole(completion: Completion) -> Response:
    try:
        return JSONResponse(await completion.whole())
    except htp.Error as error:
        return _refused(error)


async def _events(completion: Completion) -> AsyncIterator[str]:
    try:
        async for chunks in completion.chunks():
            yield "".join(f"data: {json.dumps(each)}\n\n" for each in chunks)
    except htp.Error as error:
        yield f"data: {json.dumps(_as_refusal(error).body)}\n\n"
    yield "data: [DONE]\n\n"


def _as_refusal(error: Refusal | htp.Error) -> Refusal:
    if isinstance(error, Refusal):
        return error
    return Refusal(described(error), None, *_STATUSES.get(error.code, (500, None)))


def _refused(error: Refusal | htp.Error) -> Response:
    refusal = _as_refusal(error)
    return JSONResponse(refusal.body, refusal.status, {"Retry-After": "1"} if refusal.status == 429 else None)
