"""The playground's own routes: its files, its examples, checking tools, making rows and running a tool.

The page chats through the public `/v1/chat/completions`, so it shows exactly what other clients get.
"""

import json
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import PurePath
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route

from needle.agent.catalogue import Catalogue
from needle.serve.body import read_json
from needle.serve.errors import validated
from needle.serve.playground_rows import RowRequest, make_row
from needle.serve.playground_runs import ToolRunner
from needle.serve.playground_tools import check_tools, editable_text

_FOLDER = files("needle.serve") / "playground"
# The system's own table is not used, because on some Windows machines it calls scripts plain text.
_MEDIA_TYPES = {".css": "text/css", ".html": "text/html", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    # With Trusted Types required and no policy allowed, the browser refuses to parse any string as markup.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}

_Fields = dict[str, Any]
_Body = TypeVar("_Body", bound=BaseModel)
_Endpoint = Callable[[Request], Awaitable[Response]]


class _ToolsText(BaseModel):
    text: str


def routes(tools: Catalogue | None, tool_timeout: float | None) -> list[BaseRoute]:
    """`tools` are those of `needle serve --tools`. They are the only code that a request can run."""
    catalogue = tools or Catalogue()
    examples = JSONResponse(_examples(catalogue))
    static = [file.name for file in _FOLDER.iterdir() if file.name.endswith((".css", ".js", ".svg"))]
    return [
        Route("/", _file("index.html")),
        *(Route(f"/playground/static/{name}", _file(name)) for name in static),
        Route("/playground/api/examples", lambda request: examples),
        _post("/playground/api/tools", _ToolsText, lambda body: check_tools(body.text)),
        _post("/playground/api/row", RowRequest, make_row),
        Route("/playground/api/run", ToolRunner(catalogue, tool_timeout).respond, methods=["POST"]),
    ]


def _file(name: str) -> _Endpoint:
    content, media_type = (_FOLDER / name).read_bytes(), _MEDIA_TYPES[PurePath(name).suffix]

    async def endpoint(request: Request) -> Response:
        return Response(content, headers=_HEADERS, media_type=media_type)

    return endpoint


def _post(path: str, form: type[_Body], answer: Callable[[_Body], _Fields]) -> Route:
    adapter = TypeAdapter(form)

    async def endpoint(request: Request) -> Response:
        body = validated(adapter, await read_json(request))
        return JSONResponse(await run_in_threadpool(answer, body))

    return Route(path, endpoint, methods=["POST"])


def _examples(catalogue: Catalogue) -> _Fields:
    """`own` is the text of the server's tools, by which the page notices a restart with other ones."""
    examples = json.loads((_FOLDER / "examples.json").read_bytes())
    examples = [example | {"tools": editable_text(example["tools"])} for example in examples]
    own = editable_text(list(catalogue.schemas)) if catalogue.schemas else ""
    if own:
        examples.insert(0, {"name": "This server's tools", "system": "", "queries": [], "tools": own})
    return {"examples": examples, "own": own, "runnable": list(catalogue.functions)}
