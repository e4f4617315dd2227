"""The text in the playground's editor of tools: checking it, placing each problem, and writing it."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from needle.agent.catalogue import build_catalogue
from needle.agent.decoding.json_grammar import check_writable
from needle.agent.listings import listed_tools
from needle.errors import ToolError
from needle.serve.tools import MAX_TOOLS

MAX_PROBLEMS = 20
_MAX_INLINE_CHARS = 40
_LISTING_DEPTH = 3  # an envelope, its list of tools, and a tool
_VALUE = re.compile(r"[^\s,:]")
_DECODER = json.JSONDecoder()
_PARTIAL = (
    "This list is partial: it has a nextCursor, so the MCP server has more tools. "
    "Paste all its pages as one JSON list to use them all."
)


class _Span(NamedTuple):
    value: Any
    start: int
    end: int


def check_tools(text: str) -> dict[str, Any]:
    """The problems of `text` and, if it has none, its tools as the JSON text of a request's `tools`.

    It takes every form of JSON that `build_catalogue` takes, and never runs anything.
    """
    text = re.sub("^\ufeff", " ", text)  # a space keeps the offsets
    schemas: dict[str, dict[str, Any]] = {}
    hints: dict[str, bool] = {}  # normalising drops them, and the question depends on them
    problems: list[dict[str, Any]] = []
    try:
        entries, is_partial = _entries(text)
    except json.JSONDecodeError as error:
        message = f"invalid JSON: {error.msg.removesuffix(' at')}"
        end = error.pos + len(text[error.pos :][:_MAX_INLINE_CHARS].partition("\n")[0])
        entries, is_partial, problems = [], False, [_problem(text, error.pos, end, message)]
    except (ValueError, RecursionError):
        message = "the JSON is nested too deeply, or a number is too long"
        entries, is_partial, problems = [], False, [_problem(text, 0, 0, message)]
    for entry, start, end in entries:
        try:
            catalogue = build_catalogue([entry])
            hints |= catalogue.hints
            for schema in catalogue.schemas:
                check_writable(schema)
                if schemas.setdefault(schema["name"], schema) is not schema:
                    raise ToolError(f"an earlier tool is also named {schema['name']!r}")
                if len(schemas) == MAX_TOOLS + 1:
                    raise ToolError(f"a request can have at most {MAX_TOOLS:,} tools")
        except ToolError as error:
            problems.append(_problem(text, start, end, str(error)))
            if len(problems) == MAX_PROBLEMS:
                break
    wrapped = [
        {"type": "function", "function": schema}
        | ({"annotations": {"readOnlyHint": hints[name]}} if name in hints else {})
        for name, schema in schemas.items()
    ]
    tools = json.dumps(wrapped, ensure_ascii=False) if wrapped and not problems else ""
    return {"tools": tools, "count": len(schemas), "problems": problems, "notice": _PARTIAL * is_partial}


def _entries(text: str) -> tuple[list[_Span], bool]:
    """Each tool with its place, also inside a listing, and whether the last listing has more pages."""
    if not text.strip():
        return [], False
    whole = _Span(json.loads(text), len(text) - len(text.lstrip()), len(text.rstrip()))
    entries, is_partial = [], False
    for item in _parts(text, whole) if isinstance(whole.value, list) else [whole]:
        try:
            listed, is_partial = listed_tools(item.value)
        except ToolError:  # checking the item reports it
            listed = [item.value]
        inside = _nested_parts(text, item)
        entries += [next(span for span in inside if span.value == tool) for tool in listed]
    return entries, is_partial


def _parts(text: str, span: _Span) -> Iterator[_Span]:
    """The items of a list, or the keys and values of an object."""
    offset = span.start + 1
    while isinstance(span.value, list | dict) and (found := _VALUE.search(text, offset, span.end - 1)):
        value, offset = _DECODER.raw_decode(text, found.start())
        yield _Span(value, found.start(), offset)


def _nested_parts(text: str, span: _Span, depth: int = _LISTING_DEPTH) -> Iterator[_Span]:
    yield span
    for part in _parts(text, span) if depth else ():
        yield from _nested_parts(text, part, depth - 1)


def _problem(text: str, start: int, end: int, message: str) -> dict[str, Any]:
    line, before = text.count("\n", 0, start) + 1, text[text.rfind("\n", 0, start) + 1 : start]
    place = f"Line {line}, column {len(before) + 1}" if before.strip() else f"Line {line}"
    return {"start": start, "end": end, "place": place, "message": message}


def editable_text(value: Any, indent: str = "") -> str:
    """Indented JSON that keeps short values on one line, so that a whole tool fits in the editor."""
    one_line = json.dumps(value, ensure_ascii=False)
    if not value or not isinstance(value, dict | list) or len(indent + one_line) <= _MAX_INLINE_CHARS:
        return one_line
    inner = indent + "  "
    if isinstance(value, list):
        return "[\n" + ",\n".join(inner + editable_text(item, inner) for item in value) + f"\n{indent}]"
    lines = (f"{inner}{editable_text(key)}: {editable_text(item, inner)}" for key, item in value.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
