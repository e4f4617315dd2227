"""The endpoint `/v1/chat/completions`: one request, from its admission to its last byte."""

import asyncio
import json
from collections.abc import AsyncIterator, Mapping
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, StreamingResponse
from starlette.types import Receive, Scope, Send

from needle.agent.retrieval import Selector
from needle.serve.body import read_json
from needle.serve.errors import ApiError
from needle.serve.fields import read_fields
from needle.serve.preparation import Preparer
from needle.serve.replies import Json, Reply
from needle.serve.scheduler import Scheduler
from needle.serve.turns import read_turns


class ChatCompletions:
    """An ASGI app, and not a function, since a request holds its place until its reply has been sent."""

    def __init__(
        self,
        schedulers: Mapping[str, Scheduler],
        preparer: Preparer,
        selector: Selector | None,
        max_new_tokens: int,
        max_requests: int,
        read_only: Mapping[str, bool],
    ):
        self._schedulers, self._preparer, self._selector = schedulers, preparer, selector
        self._max_new_tokens, self._max_requests = max_new_tokens, max_requests
        self._read_only = read_only
        self._open_requests = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        body = await read_json(Request(scope, receive))  # a client that never finishes it takes no place
        if self._open_requests >= self._max_requests:
            message = f"the server already has {self._max_requests} requests, which is its limit"
            raise ApiError(429, message, code="queue_full", headers={"Retry-After": "1"})
        self._open_requests += 1
        try:
            answering = asyncio.create_task(self._answer(body, scope, receive, send))
            # After the body, the only message that can come is that the client has gone.
            disconnect = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([answering, disconnect], return_when=asyncio.FIRST_COMPLETED)
            finally:
                disconnect.cancel()
                was_unfinished = answering.cancel()
            if not was_unfinished:
                answering.result()
        finally:
            self._open_requests -= 1

    async def _answer(self, body: dict[str, Any], scope: Scope, receive: Receive, send: Send) -> None:
        fields = read_fields(body)
        model = next(iter(self._schedulers)) if fields.model is None else fields.model
        if model not in self._schedulers:
            raise unknown_model(model, self._schedulers)
        reply = Reply(model, fields.n)
        turns = await self._preparer.run(
            lambda: read_turns(fields, self._selector, self._max_new_tokens, self._read_only)
        )
        with self._schedulers[model].submit(turns) as updates:
            if not fields.stream:
                await JSONResponse(await reply.whole(updates))(scope, receive, send)
                return
            chunks = reply.chunks(updates, bool(fields.stream_options.include_usage))
            # The status waits for the first chunk, so that a prompt which is too long still gets its 400.
            events = _server_sent_events(await anext(chunks), chunks)
            headers = {"Cache-Control": "no-cache"}
            await StreamingResponse(events, 200, headers, "text/event-stream").stream_response(send)


def unknown_model(name: str, served: Mapping[str, Any]) -> ApiError:
    message = f"{name!r:.80} is not served here; the models are {', '.join(map(repr, served))}"
    return ApiError(404, message, "model", "model_not_found")


async def _server_sent_events(first: Json, rest: AsyncIterator[Json]) -> AsyncIterator[str]:
    yield _event(first)
    try:
        async for chunk in rest:
            yield _event(chunk)
    except ApiError as error:
        yield _event(error.body())
    else:
        yield "data: [DONE]\n\n"


def _event(value: Json) -> str:
    # Only ASCII is written, because some clients also break lines at U+2028 and U+0085.
    return f"data: {json.dumps(value, separators=(',', ':'))}\n\n"
