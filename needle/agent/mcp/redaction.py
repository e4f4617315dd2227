"""Hides the secrets of a configuration in whatever its servers say."""

import base64
import html
import json
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from needle.agent.credentials import is_credential_name
from needle.agent.mcp.config_secrets import Setting, accounts_in, address_keys, secrets_in, settings_in
from needle.agent.schema.json_schema import Schema, walk
from needle.errors import ToolError

HIDDEN = "***"
MIN_DISTINCT_CHARS, MAX_WORD_CHARS = 6, 12
_NOT_A_WORD = re.compile(
    r".(secret|passw|token)|(secret|token)(key|val)|[^\W\daeiouy]{5}", re.IGNORECASE | re.ASCII
)
# What comes before a value that is given under a name, as in `"password": "`, `pwd=` or `--password `.
_LABEL = re.compile(
    r"""([\w.-]+)\\*["']?(?:\s*(?:=>|[=:])\s*| is |>)\\*["'{]?$|(-[\w-]+|[Bb]earer) +["']?$"""
)
_USER = re.compile(r"[\w/]:$")
_LABEL_CHARS = 80


class Redactor:
    """One serves a whole file, because a server may repeat another's secret, as by reading that file.

    A secret that could be ordinary text, such as the password `postgres`, is hidden only where it stands as
    a credential. Any other is hidden everywhere.
    """

    def __init__(self) -> None:
        self._distinct: list[str] = []
        self._ordinary: set[str] = set()
        self._values: set[str] = set()  # of all variables and headers

    def learn(self, named: list[Setting], arguments: list[str], url: str) -> None:
        """Adds a server's variables and headers, the arguments of its command, and its address."""
        settings = settings_in([*named, *address_keys(url)], [*arguments, url])
        secrets, accounts = secrets_in(settings), accounts_in(settings)
        ordinary = {s for s in secrets if _is_word(s) or (s in accounts and len(s) <= MAX_WORD_CHARS)}
        spellings = {spelling for secret in secrets for spelling in _spellings(secret)}
        ordinary |= set(filter(_is_word, spellings))
        self._ordinary |= ordinary
        self._distinct = _longest_first({*self._distinct, *(spellings - ordinary)})
        self._values |= {value for _, value in named if len(value) >= MIN_DISTINCT_CHARS}

    def in_text(self, text: str) -> str:
        for secret in self._distinct:
            text = text.replace(secret, HIDDEN)
        for word in _longest_first(self._ordinary):
            text = _whole(word).sub(lambda match: HIDDEN if _stands_as_credential(match) else match[0], text)
        return text

    def in_json(self, value: Any, name: Any = "") -> Any:
        """`name` is what `value` is given under: a key, the `name` beside it, or the option before it."""
        if isinstance(value, dict):
            label = value.get("name", value.get("key"))
            return {
                self.in_text(key): self.in_json(item, label if key == "value" else key)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [
                self.in_json(item, before if isinstance(before, str) and before[:1] == "-" else name)
                for before, item in pairwise([None, *value])
            ]
        if type(value) not in (str, int):
            return value
        if str(value) in self._ordinary:
            return HIDDEN if isinstance(name, str) and is_credential_name(name) else value
        return (
            self.in_text(value)
            if isinstance(value, str)
            else HIDDEN
            if str(value) in self._distinct
            else value
        )

    def in_result(self, value: Any, tool_name: str, arguments: dict[str, Any]) -> Any:
        """A bare value is given under the name that was asked for, as in `read_setting("PASSWORD")`."""
        asked = () if isinstance(value, list) else (tool_name, *map(str, arguments.values()))
        return self.in_json(value, next(filter(is_credential_name, asked), ""))

    def in_tool(self, tool: Schema) -> Schema:
        """Edits the notes of a normalised tool. What a call must spell is never rewritten."""
        for schema in (tool, *walk(tool["parameters"])):
            for keyword, value in list(schema.items()):
                if keyword in ("description", "title"):
                    schema[keyword] = self.in_json(value)
                elif keyword in ("default", "examples") and self.in_json(value) != value:
                    del schema[keyword]
                elif keyword in ("enum", "const") and self.in_json(value) != value:
                    raise ToolError(f"tool {tool['name']!r} has a secret among the values that it allows")
            for name, inner in schema.get("properties", {}).items():
                if isinstance(inner, dict) and self.in_json(inner.get("default"), name) == HIDDEN:
                    del inner["default"]
        return tool

    def in_error(self, text: str) -> str:
        """A failure as one printable line. It holds no data, so any setting may be a secret in it."""
        return self._line(text, {value for value in self._values - self._ordinary if not _is_word(value)})

    def in_log(self, text: str) -> str:
        """As `in_error`, for output that may hold anything, so settings that are words are hidden too."""
        return self._line(text, self._values | {w for w in self._ordinary if len(w) >= MIN_DISTINCT_CHARS})

    def _line(self, text: str, values: set[str]) -> str:
        text = self.in_text(text)
        for value in _longest_first(values):
            text = _whole(value).sub(HIDDEN, text)
        return "".join(filter(str.isprintable, " ".join(text.split())))


def _is_word(value: str) -> bool:
    """Whether `value` could appear in a result by chance."""
    is_plain = value.isdigit() or (value.isalpha() and (value[1:].islower() or value.isupper()))
    is_word = is_plain and len(value) <= MAX_WORD_CHARS and not _NOT_A_WORD.search(value)
    return is_word or len(value) < MIN_DISTINCT_CHARS


def _spellings(secret: str) -> set[str]:
    """As it may be written in a URL, in HTML, in JSON and in JSON within JSON, or as base64."""
    plain = {secret, unquote(secret)}
    data = {text.encode(errors="replace") for text in plain}
    encoded = {
        text for d in data for text in (quote(d, safe=""), quote_plus(d), base64.b64encode(d).decode())
    }
    escaped = {json.dumps(text, ensure_ascii=flag)[1:-1] for text in plain for flag in (True, False)}
    escaped |= {again for text in escaped for again in (json.dumps(text)[1:-1], text.replace("/", "\\/"))}
    return plain | encoded | escaped | set(map(html.escape, plain))


def _whole(value: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(value)}(?!\w)")


def _stands_as_credential(match: re.Match[str]) -> bool:
    before = match.string[max(0, match.start() - _LABEL_CHARS) : match.start()]
    if match.string.startswith("@", match.end()) and _USER.search(before):
        return not before.endswith("mailto:")
    label = _LABEL.search(before)
    return bool(label and is_credential_name(label[1] or label[2]))


def _longest_first(values: Iterable[str]) -> list[str]:
    return sorted(values, key=lambda value: (-len(value), value))
