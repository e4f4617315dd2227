"""Turns a server's reply to a call into the value that the model reads."""

import base64
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from mcp.types import CallToolResult

MIN_UNLABELLED_CHARS = 2000  # shorter base64 that has no media type may be an id or a cursor
_NOTE = "[{}, not shown]"
_MEDIA_TYPE_KEYS = ("mimeType", "mime_type", "mediaType", "media_type", "contentType", "content_type")
_DATA_KEYS = ("data", "blob", "base64")
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]+={0,2}\s*")
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)(?:;[\w=.-]+)*;base64,[A-Za-z0-9+/]+={0,2}")
_LONG_RUN = re.compile(rf"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{{MIN_UNLABELLED_CHARS},}}={{0,2}}")


def result_value(result: CallToolResult) -> Any:
    """The structured content and the text, without what either only repeats, and without binary data."""
    blocks = [block.model_dump(mode="json", by_alias=True, exclude_unset=True) for block in result.content]
    structure = result.structured_content
    if isinstance(structure, dict) and structure and all(part == blocks != [] for part in structure.values()):
        structure = None  # it is a copy of the blocks
    notes = dict(_binary_notes(structure)) | dict(filter(None, map(_block_note, blocks)))
    parts = set(map(_canonical, _parts(structure))) if structure is not None else set()
    texts = [text for text in map(_block_text, blocks) if not _repeats(text, parts)]
    text = "\n".join(_without_binary(text, notes) for text in texts)
    structure = _without_binary(structure, notes)
    if structure is None or (text.strip() and structure == {}):
        return text
    if not text.strip():  # servers wrap a value that is not an object as {"result": value}
        return (
            structure["result"] if isinstance(structure, dict) and [*structure] == ["result"] else structure
        )
    can_merge = isinstance(structure, dict) and "text" not in structure
    return {"text": text} | (structure if can_merge else {"result": structure})


def _block_text(block: dict[str, Any]) -> str:
    """Binary data is still base64 here, so that it can be recognised in the structure."""
    if "resource" in block:
        return _block_text(block["resource"])
    if "name" in block:
        return f"[{block['name']}: {block['uri']}]"
    return next(block[key] for key in ("text", "data", "blob") if key in block)


def _block_note(block: dict[str, Any]) -> tuple[str, str] | None:
    """A binary block's data, and the note that takes its place."""
    block = block.get("resource", block)
    data = block.get("data", block.get("blob"))
    return None if data is None else (data, _NOTE.format(block.get("uri") or block["mimeType"]))


def _parts(value: Any) -> Iterator[Any]:
    """A value and all those inside it."""
    yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _parts(inner)


def _canonical(value: Any) -> str:
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def _repeats(text: str, parts: set[str]) -> bool:
    """Servers write the structure as JSON, or the value that it wraps, or one block for each item."""
    with suppress(ValueError, RecursionError):
        if parts and _canonical(json.loads(text)) in parts:
            return True
    return _canonical(text) in parts


def _binary_notes(value: Any) -> Iterator[tuple[str, str]]:
    """Each piece of base64 that `value` labels as binary, and the note that takes its place."""
    for part in _parts(value):
        if isinstance(part, dict):
            kind = next((part[key] for key in _MEDIA_TYPE_KEYS if isinstance(part.get(key), str)), "")
            if kind and not re.search(r"^text/|json|urlencoded", kind):
                for data in map(part.get, _DATA_KEYS):
                    if isinstance(data, str) and _BASE64.fullmatch(data):
                        yield data, _NOTE.format(kind)


def _without_binary(value: Any, notes: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _without_binary(item, notes) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_binary(item, notes) for item in value]
    if not isinstance(value, str):
        return value
    text = _DATA_URL.sub(_NOTE.format(r"\1"), notes.get(value, value))
    return _LONG_RUN.sub(lambda run: notes.get(run[0]) or _unlabelled(run[0]), text)


def _unlabelled(run: str) -> str:
    """Digits, hexadecimal and sequences such as DNA use the same letters, but not all kinds of them."""
    if all(re.search(kind, run) for kind in ("[a-z]", "[A-Z]", r"[\d+/]")):
        try:
            base64.b64decode(run[: len(run) // 4 * 4]).decode()
        except ValueError:
            return _NOTE.format("binary data")
    return run
