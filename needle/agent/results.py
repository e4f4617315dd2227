"""Turning whatever a tool returned into JSON of a size that the model can read."""

import datetime
import json
import math
from collections import UserString
from collections.abc import Callable, Iterable, Iterator, Set, Sized
from contextlib import suppress
from enum import Enum
from typing import Any

from pydantic import BaseModel

from needle.agent import shortening
from needle.agent.credentials import is_credential_name
from needle.agent.records import attributes, declared_fields, table_rows

MAX_RESULT_CHARS = 4_000
MIN_RESULT_CHARS = 100  # the least that the cap may be, since the notes of a cut need room
MAX_RESULT_DEPTH = 64
MAX_RESULT_VALUES = 1_000_000
_MAX_INT_BITS = 2_000  # about 600 digits; Python can be set to refuse to print more than 640
_TEXT_TYPES = (bytes, bytearray, memoryview, UserString, datetime.date, datetime.time, BaseException, type)


def excerpt(text: str, limit: int = MAX_RESULT_CHARS) -> str:
    """`text` if it fits in `limit` characters, and otherwise its head and tail around a note of the cut."""
    return shortening.excerpt(text, limit)


def result_text(result: object, limit: int = MAX_RESULT_CHARS) -> str:
    """A JSON value as the model reads it."""
    return as_text(shortened(result, limit)[0])


def shortened(result: Any, limit: int) -> tuple[Any, bool]:
    """A JSON value whose text fits in `limit` characters, and whether anything had to be left out."""
    if len(text := as_text(result)) <= limit:
        return result, False
    if isinstance(result, str):
        with suppress(ValueError, RecursionError):  # many tools return their records as JSON text
            result = jsonable(json.loads(result))
    if not isinstance(result, list | dict):
        return excerpt(text, limit), True
    short = shortening.fitted(result, limit)
    return short if len(text := as_text(short)) <= limit else excerpt(text, limit), short is not result


def within_tokens(text: str, limit: int, count_tokens: Callable[[str], int]) -> str:
    """A result's text in at most `limit` tokens. In some scripts each character takes several tokens."""
    short = text
    while (tokens := count_tokens(short)) > limit and len(short) > MIN_RESULT_CHARS:
        short = result_text(text, max(len(short) * limit // tokens - 1, MIN_RESULT_CHARS))
    return short


def jsonable(value: Any) -> Any:
    """A copy of `value` that strict JSON and UTF-8 accept. It never raises, and consumes no iterator."""
    return _Copier().copy(value)


def as_text(result: object) -> str:
    """A string is shown without its quotes."""
    return result if isinstance(result, str) and result else json.dumps(result, ensure_ascii=False)


class _Copier:
    def __init__(self) -> None:
        self._ancestors: set[int] = set()
        # A limit on depth is not enough: a list that holds one list twice doubles at every level.
        self._values_left = MAX_RESULT_VALUES
        self._open_objects = 0  # ancestors that are being read by their attributes

    def copy(self, value: Any) -> Any:
        self._values_left -= 1
        try:
            if value is None or isinstance(value, str | int | float):
                return _scalar(value)
            if id(value) in self._ancestors:
                return "<circular reference>"
            if len(self._ancestors) >= MAX_RESULT_DEPTH:
                return "<nested too deeply>"
            self._ancestors.add(id(value))
            try:
                return self._object(value)
            finally:
                self._ancestors.remove(id(value))
        except Exception:  # the tool has already run, so a faulty __repr__ or __iter__ must not end the turn
            return f"<{type(value).__name__}>"

    def _object(self, value: Any) -> Any:
        kind = type(value)
        if kind is list or kind is tuple:
            return self._list(value, value)
        if isinstance(value, Enum):
            return self.copy(value.value)
        if isinstance(value, (*_TEXT_TYPES, Iterator)):
            return _scalar(_text(value))
        if isinstance(value, BaseModel):
            with suppress(ValueError):  # pydantic refuses a cycle
                return self.copy(value.model_dump(warnings=False))
        if (fields := declared_fields(value)) is not None:
            return self._mapping(fields, value)
        if (rows := table_rows(value)) is not None:
            return self._list(rows, value)
        if isinstance(value, Set) and not hasattr(kind, "mapping"):  # a dict's keys have an order
            return sorted(self._list(value, value), key=_set_order)
        if hasattr(kind, "as_py"):  # one of Arrow's scalars
            return self.copy(value.as_py())
        if hasattr(kind, "dtype") and hasattr(kind, "tolist"):
            return self._array(value)
        if isinstance(value, Sized) and isinstance(value, Iterable) and not hasattr(kind, "__attrs_attrs__"):
            return self._list(value, value)
        if not (found := attributes(value)):
            return _scalar(_text(value))
        self._open_objects += 1
        try:
            return self._mapping(found.items(), found)
        finally:
            self._open_objects -= 1

    def _array(self, array: Any) -> Any:
        if getattr(array.dtype, "names", None) or math.prod(array.shape) > max(self._values_left, 1):
            return self._list(array, array)
        # tolist() turns nanosecond times into bare integers, and leaves long doubles as they are.
        plain = (array.astype(str) if getattr(array.dtype, "kind", "") in ("M", "m") else array).tolist()
        return _text(array) if type(plain) is type(array) else self.copy(plain)

    def _list(self, items: Iterable[Any], whole: Sized) -> list[Any]:
        copied: list[Any] = []
        for item in items:
            if self._values_left <= 0:
                return [*copied, shortening.note(len(copied), len(whole))]
            copied.append(self.copy(item))
        return copied

    def _mapping(self, fields: Iterable[tuple[Any, Any]], whole: Any) -> dict[str, Any]:
        copied: dict[str, Any] = {}
        for key, item in fields:
            if self._values_left <= 0 and isinstance(whole, Sized):
                return {**copied, shortening.NOTE_KEY: shortening.note(len(copied), len(whole))}
            plain = self.copy(key)
            name = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
            # Whoever returns an object has not chosen its attributes, as they would the keys of a dict.
            is_hidden = self._open_objects and item is not None and is_credential_name(name)
            while name in copied:  # 1 and "1" are different keys until they are written
                name = f"{name} ({len(copied) + 1})"
            copied[name] = "***" if is_hidden else self.copy(item)
        return copied


def _scalar(value: str | float | None) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(value)
    if value.bit_length() <= _MAX_INT_BITS:
        return int(value)
    exponent, fraction = divmod(math.log10(abs(value)), 1)
    return f"about {'-' if value < 0 else ''}{10**fraction:.6f}e+{exponent:.0f}"


def _text(value: Any) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    # These would print a memory address, which makes the same run give different prompts.
    if isinstance(value, Iterator) or str(value) == object.__repr__(value):
        return f"<{type(value).__name__}>"
    return str(value)


def _set_order(item: Any) -> tuple[bool, Any]:
    """Sets of strings iterate in another order in every process."""
    return (False, item) if isinstance(item, int | float) else (True, str(item))
