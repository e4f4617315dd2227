"""Runs the tools of `needle serve --tools` for the playground, once for each click on Run."""

import asyncio
from concurrent.futures import Future
from typing import Any

from pydantic import Field, TypeAdapter
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from needle.agent.catalogue import Catalogue
from needle.agent.execution import Executor, in_daemon_thread
from needle.serve.body import read_json
from needle.serve.errors import ApiError, validated
from needle.serve.playground_rows import WrittenCall

MAX_RUNNING_TOOLS = 16
MAX_KEPT_RUNS = 256


class _RunRequest(WrittenCall):
    id: str | None = Field(None, max_length=100)  # requests with one id share one run of the tool
    resume: bool = False  # asks only for the outcome, since a restarted server must not run the call again


_RUN_REQUEST = TypeAdapter(_RunRequest)


class ToolRunner:
    """Runs one call, checked against the server's own schema. The result is the text that an agent sends."""

    def __init__(self, catalogue: Catalogue, timeout: float | None):
        self._catalogue = catalogue
        self._executor = Executor(catalogue.functions, timeout=timeout)
        self._runs: dict[object, Future[dict[str, Any]]] = {}

    async def respond(self, request: Request) -> Response:
        call = validated(_RUN_REQUEST, await read_json(request))
        key = hash((call.id, call.name, call.arguments)) if call.id else object()
        if key not in self._runs:
            self._start(key, call)
        try:
            return JSONResponse(await asyncio.shield(asyncio.wrap_future(self._runs[key])))
        except asyncio.CancelledError:
            raise ApiError(503, "the server shut down while the tool was running") from None

    def _start(self, key: object, call: _RunRequest) -> None:
        if call.resume:
            raise ApiError(404, "the server has no record of this run", code="unknown_run")
        if not self._catalogue.functions:
            message = "this server runs no tools: start it with --tools and a .py file or an mcp.json"
            raise ApiError(403, message, code="tools_disabled")
        finished = [each for each, run in self._runs.items() if run.done()]
        if len(self._runs) - len(finished) >= MAX_RUNNING_TOOLS:
            raise ApiError(429, f"{MAX_RUNNING_TOOLS} tools are still running, which is the limit")
        for each in finished[:-MAX_KEPT_RUNS]:
            del self._runs[each]
        # In a pool's thread, a tool that hangs would keep Ctrl-C from ending the server.
        self._runs[key] = in_daemon_thread(lambda: self._run(call))

    def _run(self, written: WrittenCall) -> dict[str, Any]:
        outcome = self._executor.execute(written.checked(self._catalogue.schemas, "arguments").to_dict())
        return {"status": outcome.status, "result": outcome.text, "seconds": outcome.seconds}
