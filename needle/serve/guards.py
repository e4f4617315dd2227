"""Refuses requests from other sites' pages, and those without the API key or the token."""

import hmac
import ipaddress
import re
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from needle.serve.errors import ApiError

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?", re.ASCII)
_RUNS_TOOLS = "/playground/api/run"
_CHALLENGE = {"WWW-Authenticate": "Bearer"}


class Guards:
    """Middleware. Any page that a browser opens can send requests to a local port, so local is not safe.

    Such a request names the page's site in Origin. If the site has pointed its own name at this machine (DNS
    rebinding), that name is in Host. An IP address cannot be rebound, so any is accepted.

    Any local process can also reach the port. `token` keeps those from running tools where there is no key.
    """

    def __init__(self, app: ASGIApp, api_key: str | None, token: str | None, allowed_hosts: Iterable[str]):
        self._app = app
        self._key, self._token = api_key, token
        self._names = {"localhost", *(name.lower() for name in allowed_hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        await (refusal.response() if refusal else self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> ApiError | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        if not self._is_ours(host):
            message = f"the host {host!r:.80} is not allowed; start the server with --allow-host to use it"
            return ApiError(403, message, code="bad_host")
        origin = headers.get("origin")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            return ApiError(403, f"pages from {origin!r:.80} may not use this server", code="bad_origin")
        if not (_is_public(scope) or _bears(headers, self._key)):
            message = "the API key is wrong or missing; send it as `Authorization: Bearer KEY`"
            return ApiError(401, message, code="invalid_api_key", headers=_CHALLENGE)
        if scope["path"].startswith(_RUNS_TOOLS) and not _bears(headers, self._token):
            message = "running a tool needs the token: open the playground at the URL that the server printed"
            return ApiError(401, message, code="invalid_token", headers=_CHALLENGE)
        return None

    def _is_ours(self, host: str) -> bool:
        if not (match := _HOST.fullmatch(host)):
            return False
        try:
            ipaddress.ip_address(match[1] or match[2])
        except ValueError:
            return match[2] in self._names
        return True


def _bears(headers: Headers, secret: str | None) -> bool:
    if secret is None:
        return True
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(
        given.strip().encode("latin-1"), secret.encode()
    )


def _is_public(scope: Scope) -> bool:
    """The playground's own files hold no secret, and the page must load before a key can be typed."""
    path = scope["path"]
    return scope["method"] in ("GET", "HEAD") and (path == "/" or path.startswith("/playground/static/"))
