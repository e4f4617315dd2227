"""Grammar rules for the notation with bare keys, in which a string stands unchanged between two tokens."""

import json
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from llguidance import LLMatcher

from needle.agent.chat.call_syntax import Notation, as_json
from needle.agent.chat.escaped_calls import BARE_KEY
from needle.agent.decoding.json_grammar import JsonRules, string_schema
from needle.agent.schema.json_schema import Schema

_ANYTHING = "(?s:.*)"
_DATE = "[0-9]{4}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
_TIME = r"([01][0-9]|2[0-3]):[0-5][0-9]:([0-5][0-9]|60)(\.[0-9]+)?([zZ]|[+-]([01][0-9]|2[0-3]):[0-5][0-9])"
_OCTET = "(25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
# Other formats are left to the validation of the finished call.
_FORMATS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}[tT]{_TIME}",
    "ipv4": rf"({_OCTET}\.){{3}}{_OCTET}",
    "uuid": "[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",
}
_PATTERN_PIECE = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]\\])*\]|.", re.DOTALL)


class EscapedRules(JsonRules):
    _NULLS = ("None", "null")  # the chat template writes the first, and other programs the second

    def __init__(self, notation: Notation, quote_token: int):
        super().__init__(notation)
        self._quote = f"<[{quote_token}]>"

    def _string(self, branch: Schema) -> str:
        return self._quoted(_content(json.dumps(string_schema(branch))))

    def _members(self, kind: str, members: list[Any]) -> str:
        if kind == "null":
            return " | ".join(map(as_json, self._NULLS))
        if kind != "string":
            return super()._members(kind, members)
        options = [self._quoted(" | ".join(map(as_json, filter(None, members))))] if any(members) else []
        return " | ".join([*options, *[f"{self._quote} {self._quote}"] * ("" in members)])

    def _key(self, name: str) -> str:
        if re.fullmatch(BARE_KEY, name):
            return as_json(name + self._notation.colon)
        return f"{self._members('string', [name])} {as_json(self._notation.colon)}"

    def _other_key(self, declared: Iterable[str]) -> str:
        names = " | ".join(map(as_json, declared))
        other, colon = f" & ~({names})" if names else "", as_json(self._notation.colon)
        bare = self._define(f"(/{BARE_KEY}/{other}) {colon}", terminal=True)
        return self._define(f"{bare} | {self._quoted(f'/{_ANYTHING}/ & ~/{BARE_KEY}/{other}')} {colon}")

    def _quoted(self, terminal: str) -> str:
        return f"{self._quote} {self._define(terminal, terminal=True)} {self._quote}"


@lru_cache(maxsize=256)
def _content(schema_json: str) -> str:
    """The terminal for a string's characters, without the last keywords if llguidance cannot compile them."""
    schema = json.loads(schema_json)
    least, most = schema.get("minLength", 0), schema.get("maxLength", "")
    regexes = [
        f"(?s:.{{{least},{most}}})",
        _FORMATS.get(schema.get("format")),
        _searching(schema.get("pattern")),
    ]
    terms = [f"/{regex}/" for regex in regexes if regex]
    while len(terms) > 1 and LLMatcher.validate_grammar(f"start: TEXT\nTEXT: {' & '.join(terms)}"):
        terms.pop()
    return " & ".join(terms)


def _searching(pattern: str | None) -> str | None:
    """A regex that matches a whole string wherever `pattern` is found in it, if one can be written."""
    if not pattern:
        return None
    options: list[list[str]] = [[]]
    depth = 0
    for piece in _PATTERN_PIECE.findall(pattern):
        depth += (piece == "(") - (piece == ")")
        if piece == "|" and not depth:
            options.append([])
        else:
            options[-1].append(piece)
    regexes = []
    for pieces in options:
        starts, ends = pieces[:1] == ["^"], pieces[-1:] == ["$"]
        inner = pieces[starts : len(pieces) - ends]
        if "^" in inner or "$" in inner:
            return None
        regexes.append(f"{_ANYTHING * (not starts)}{''.join(inner)}{_ANYTHING * (not ends)}")
    # In Lark, a slash or a line break would end the regex.
    escapes = {"/": r"\/", "\n": r"\n", "\r": r"\r"}
    return re.sub(r"\\.|[/\n\r]", lambda match: escapes.get(match[0], match[0]), "|".join(regexes))
