"""Reads the JSON values in a message of OpenAI's form: its text, a tool's result and a call's arguments."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic_core import from_json

from needle.errors import DataError

Fields = dict[str, Any]  # a row, a message or a call

MAX_ENCODINGS = 3  # how many times a value may have been encoded as JSON
_KINDS = {str: "text", list: "a list", dict: "an object", bool: "a boolean", type(None): "null"}
_TEXT_PART = '{"type": "text", "text": ...}'
_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
# The type of a part that is not text, and the key of the object that holds it, for OpenAI and Anthropic.
_MEDIA_KEYS = {
    "image_url": "image_url",
    "input_audio": "input_audio",
    "file": "file",
    "image": "source",
    "document": "source",
}
_CALL_KEYS = {"name", "arguments", "id", "type", "index", "function"}


class MessageError(DataError):
    """`path` is where the fault stands, such as "messages[2].content"."""

    def __init__(self, cause: str, path: str = ""):
        super().__init__(cause)
        self.path = path


@contextmanager
def inside(path: str) -> Iterator[None]:
    """Put `path` in front of the path of any error that is raised inside."""
    try:
        yield
    except DataError as error:
        raise MessageError(str(error), path + getattr(error, "path", "")) from None


def kind_of(value: Any) -> str:
    return next((kind for base, kind in _KINDS.items() if isinstance(value, base)), "a number")


def fields_of(value: Any, what: str) -> Fields:
    """An object's fields, without the null ones, which clients and Arrow write for keys that are absent."""
    if not isinstance(value, dict):
        raise DataError(f"{what} must be an object, not {kind_of(value)}")
    return {key: item for key, item in value.items() if item is not None}


def text_of(fields: Fields, name: str) -> str:
    """Text that is given as a string, or as content parts, one to a line. An absent field gives ""."""
    value = fields.get(name, "")
    if isinstance(value, str):
        return str(value)
    if not isinstance(value, list):
        raise MessageError(f'"{name}" must be text, not {kind_of(value)}', f".{name}")
    texts = []
    for index, part in enumerate(value):
        if (text := _part_text(part)) is None:
            cause = f'"{name}" holds a part that is not {_TEXT_PART}; the model reads only text'
            raise MessageError(cause, f".{name}[{index}]")
        texts.append(text)
    return "\n".join(texts)


def result_of(fields: Fields) -> str:
    """The text of a tool's message. A result that is neither text nor content parts is written as JSON."""
    content = fields.get("content")
    parts = content if isinstance(content, list) else []
    is_text = isinstance(content, str) or (parts and all(_part_text(part) is not None for part in parts))
    if is_text or any(map(_is_media, parts)):
        return text_of(fields, "content")
    return json.dumps(content, ensure_ascii=False)


def _part_text(part: Any) -> str | None:
    text = _payload(part, _TEXT_KEYS)
    return text if isinstance(text, str) else None


def _is_media(part: Any) -> bool:
    return isinstance(_payload(part, _MEDIA_KEYS), dict)


def _payload(part: Any, keys: dict[str, str]) -> Any:
    kind = part.get("type") if isinstance(part, dict) else None
    return part.get(keys[kind]) if isinstance(kind, str) and kind in keys else None


def written_call(entry: Any) -> tuple[str, dict[str, Any], bool]:
    """The name and the arguments of a call, bare or in OpenAI's wrapper, and whether those were JSON text."""
    fields = fields_of(entry, "a call")
    with inside(".function" if "function" in fields else ""):
        if "function" in fields:
            fields = fields_of(fields["function"], '"function"')
        if not (name := text_of(fields, "name")):
            raise MessageError('a call has no "name"', ".name")
        if "arguments" not in fields and (unknown := sorted(fields.keys() - _CALL_KEYS)):
            raise DataError(
                f'call to {name}: unknown key {json.dumps(unknown[0])}: did you mean "arguments"?'
            )
        stored = fields.get("arguments", "")
        return name, _arguments({} if stored == "" else stored, name), isinstance(stored, str)


def _arguments(value: Any, name: str) -> dict[str, Any]:
    try:
        for _ in range(MAX_ENCODINGS):
            if isinstance(value, str):
                value = from_json(value, allow_inf_nan=False, cache_strings=False)
    except ValueError as error:
        raise MessageError(f'call to {name}: "arguments": invalid JSON: {error}', ".arguments") from None
    if not isinstance(value, dict):
        raise MessageError(
            f'call to {name}: "arguments" must be an object, not {kind_of(value)}', ".arguments"
        )
    return value
