"""A client for the chat completions of an OpenAI-compatible server."""

import json
import os
from typing import Any

import urllib3
from urllib3.exceptions import HTTPError, LocationParseError

from needle.errors import NeedleError

KEY_VARIABLE = "NEEDLE_API_KEY"
MAX_REPLY_BYTES = 2**20
RETRY = urllib3.Retry(
    total=5,
    allowed_methods=["POST"],
    status_forcelist=[408, 429, 500, 502, 503, 504, 529],
    backoff_factor=1,
    backoff_jitter=0.5,
    retry_after_max=120,
    raise_on_status=False,
)


class BadReply(Exception):
    """The server answered, but not with a message. Its next answer may be better."""


class ChatServer:
    def __init__(self, endpoint: str, model: str, timeout: float) -> None:
        try:
            url = urllib3.util.parse_url(endpoint)
        except LocationParseError:
            url = urllib3.util.Url()
        if url.auth:
            raise NeedleError(f"the endpoint's URL holds credentials: put the key in {KEY_VARIABLE} instead")
        if url.scheme not in ("http", "https") or not url.host:
            raise NeedleError(f"the endpoint must be an http:// or https:// URL, got {endpoint!r:.100}")
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise NeedleError(f"{KEY_VARIABLE} holds a character that a key cannot have")
        path = (url.path or "").rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._url = url._replace(path=path).url
        self.name = url._replace(path=path, query=None).url  # a query may hold a token
        self.model = model
        headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._http = urllib3.PoolManager(headers=headers, retries=RETRY, timeout=timeout)

    def complete(self, messages: list[dict[str, str]]) -> str:
        try:
            response = self._http.request(
                "POST",
                self._url,
                json={"model": self.model, "messages": messages},
                redirect=False,  # the examples go only where the user said
                preload_content=False,
            )
        except HTTPError as error:
            cause = self._shown(str(getattr(error, "reason", error)))
            raise NeedleError(f"no answer from {self.name}: {cause}") from None
        try:
            with response:
                body = response.read(MAX_REPLY_BYTES + 1)
        except HTTPError:
            if response.status == 200:
                raise BadReply("the reply broke off") from None
            body = b""
        if response.status != 200:
            hint = f" (the key is read from {KEY_VARIABLE})" if response.status in (401, 403) else ""
            said = self._shown(body.decode(errors="replace"))
            raise NeedleError(f"{self.name} answered HTTP {response.status}{hint}: {said or 'no reason'}")
        if len(body) > MAX_REPLY_BYTES:
            raise BadReply(f"the reply is over {MAX_REPLY_BYTES:,} bytes")
        return _content(body)

    def _shown(self, text: str) -> str:
        text = text.replace(self._key, "***") if self._key else text
        return "".join(filter(str.isprintable, " ".join(text.split())[:200]))


def _content(body: bytes) -> str:
    try:
        content: Any = json.loads(body)["choices"][0]["message"]["content"]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise BadReply("the reply is not a chat completion") from None
    if not isinstance(content, str):
        raise BadReply("the reply has no text")
    return content
