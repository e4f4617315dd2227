"""JSON values and the fields of a row. Errors give the cause; the reader adds the file and line."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from math import isfinite
from typing import Any

from needle.errors import DataError, ToolError

MAX_DEPTH = 64
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
# "sytem" and "tool" are misspellings at this similarity; "system_id" and "reason" are metadata.
_MISSPELLING_SIMILARITY = 0.82
_KINDS = {str: "text", list: "a list", dict: "an object", bool: "a boolean", type(None): "null"}


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any error about the data that is raised inside."""
    try:
        yield
    except (DataError, ToolError) as error:
        raise DataError(f"{place}: {error}") from None


def kind_of(value: Any) -> str:
    return _KINDS.get(type(value), "a number")


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DataError(json_fault(error)) from None


def json_fault(error: ValueError | RecursionError) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"invalid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
    return TOO_DEEP if isinstance(error, RecursionError) else f"invalid JSON: {error}"


def plain(value: Any, depth: int = 0) -> Any:
    """A copy of `value` made of JSON's own types, or an error for what JSON cannot hold."""
    if depth > MAX_DEPTH:
        raise DataError(TOO_DEEP)
    if isinstance(value, str):
        return _whole_characters(value)
    if hasattr(value, "tolist"):  # pandas gives lists as NumPy arrays
        value = value.tolist()
    if isinstance(value, Mapping):
        return {_whole_characters(str(key)): plain(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float) and not isfinite(value):
        raise DataError(f"{value} is not a JSON number")
    if value is None or isinstance(value, int | float):
        return value
    raise DataError(f"a {type(value).__name__} is not a JSON value")


def _whole_characters(text: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise DataError(f"text holds {text[error.start]!a}, which is half of a character") from None
    return str(text)


def unpacked(value: Any, name: str) -> Any:
    """The value of a field that may have been stored as a JSON string."""
    with located(f'"{name}"'):
        return plain(parse_json(value) if isinstance(value, str) else value)


def fields_of(value: Any, what: str) -> dict[str, Any]:
    """An object's fields, without the null ones that Arrow pads it with."""
    if not isinstance(value, dict):
        raise DataError(f"{what} must be an object, not {kind_of(value)}")
    return {key: item for key, item in value.items() if item is not None}


def list_field(fields: dict[str, Any], name: str) -> list[Any]:
    value = unpacked(fields.get(name, []), name)
    if not isinstance(value, list):
        raise DataError(f'"{name}" must be a list, not {kind_of(value)}')
    return value


def text_field(fields: dict[str, Any], name: str) -> str:
    """Text given as a string or as OpenAI content parts; "" when the field is absent."""
    value = fields.get(name, "")
    if isinstance(value, str):
        return plain(value)
    if isinstance(value, list) and all(map(is_text_part, value)):
        return plain("".join(part["text"] for part in value))
    if isinstance(value, list):
        raise DataError(f'"{name}" holds a part that is not {{"type": "text", "text": ...}}')
    raise DataError(f'"{name}" must be text, not {kind_of(value)}')


def is_text_part(part: Any) -> bool:
    return (
        isinstance(part, dict)
        and part.get("type") in ("text", "input_text", "output_text")
        and isinstance(part.get("text"), str)
    )


def refuse_misnamed(fields: dict[str, Any], other_names: Mapping[str, tuple[str, ...]]) -> None:
    """Refuse a key that stands in for an absent field: ignored as metadata, it would change the example.

    `other_names` gives each field with the names that other formats have for it.
    """
    absent = [name for name in other_names if name not in fields]
    for key in fields:
        if key in other_names:
            continue
        spelling = key.strip().lower()
        meant = [name for name in absent if spelling in other_names[name]]
        meant += get_close_matches(spelling, absent, n=1, cutoff=_MISSPELLING_SIMILARITY)
        if meant:
            raise DataError(f'unknown key {json.dumps(key)}: did you mean "{meant[0]}"?')
