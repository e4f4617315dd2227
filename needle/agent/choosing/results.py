"""What a tool's result shows: whether it failed or is empty, and the records in it."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from needle.agent.choosing.words import terms
from needle.agent.shortening import noted_total

_FAILURE = re.compile(
    r"\W*(error|err\b|fail|sorry|invalid|unknown|cannot|can't|could not|unable|refused)", re.I
)
_PASSING = re.compile(
    r"time[d ]*out|again|retry|temporar|busy|unavailable|rate limit|connection|not executed", re.I
)
_NOTHING = re.compile(r"\W*(no|none|nothing|not found|0 \w+)\b", re.I)
_COLUMN_BREAK = re.compile(r"\s*[|\t;]\s*|[:,] +| {2,}| - ")
_MOST_DEPTH = 6


@dataclass(frozen=True, eq=False)
class Table:
    """Records of one kind, such as the entries of a list. A lone record is a table of one."""

    records: tuple[dict[str, Any], ...]

    @cached_property
    def keys(self) -> list[str]:
        """The fields that tell the records apart."""
        return [
            field
            for field in self.records[0]
            if all(type(record.get(field)) in (str, int) for record in self.records)
            and len({record[field] for record in self.records}) == len(self.records)
        ]

    def find(self, value: Any) -> tuple[int, str] | None:
        """The index of the record that `value` identifies, and the field that holds it."""
        wanted = str(value).casefold()
        cells = ((at, field) for field in self.keys for at in range(len(self.records)))
        return next(((at, key) for at, key in cells if str(self.records[at][key]).casefold() == wanted), None)

    def matches(self, wanted: frozenset[str]) -> list[float]:
        """How well each record fits the terms. One that many records share counts for less."""
        shared = [wanted & terms(record_text(record)) for record in self.records]
        counts = Counter(term for each in shared for term in each)
        return [sum(1 / counts[term] for term in sorted(each)) for each in shared]


@dataclass(frozen=True)
class Shown:
    text: str
    value: Any  # the parsed text, or the text itself if it is not JSON
    tables: tuple[Table, ...]

    @property
    def failed(self) -> bool:
        if isinstance(value := self.value, dict):
            denied = any(value.get(key) is False for key in ("ok", "success"))
            return denied or bool(value.get("error")) or value.get("status") in ("error", "failed")
        return isinstance(value, str) and bool(_FAILURE.match(value))

    @property
    def is_passing(self) -> bool:
        """Whether a failure may be over by the next try."""
        return bool(_PASSING.search(self.text))

    @property
    def total(self) -> int | None:
        """How many records there were, if the model was shown only some of them."""
        return noted_total(self.text)

    @property
    def is_miss(self) -> bool:
        return self.failed or self.is_empty

    @property
    def is_empty(self) -> bool:
        if isinstance(value := self.value, dict):
            nested = [each for each in value.values() if isinstance(each, list | dict)]
            return not value or (bool(nested) and not any(nested) and len(value) <= 3)
        return value in (None, [], "") or (isinstance(value, str) and bool(_NOTHING.match(value)))


@lru_cache(maxsize=256)
def read_result(text: str) -> Shown:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = text
    return Shown(text, value, tuple(_tables(value, 0)))


def record_text(record: dict[str, Any]) -> str:
    """A record's values. A flag that is set stands for itself, as in "unread"."""
    shown = ((key, value) for key, value in record.items() if value is not False and value not in (None, ""))
    cells = (key if value is True else value for key, value in shown)
    return ", ".join(cell if isinstance(cell, str) else _flat(cell) for cell in cells)


def _flat(value: Any) -> str:
    if isinstance(value, dict):
        return record_text(value)
    return " ".join(map(_flat, value)) if isinstance(value, list) else str(value)


def _tables(value: Any, depth: int) -> Iterator[Table]:
    if isinstance(value, str) and not depth:
        value = value.splitlines()
    if not value or depth > _MOST_DEPTH:
        return
    if isinstance(value, list):
        if records := [each for each in value if isinstance(each, dict) and each]:
            yield Table(tuple(records))
        elif lines := [each for each in value if isinstance(each, str) and each.strip()]:
            yield Table(tuple(map(_columns, lines)))
        elif rows := [each for each in value if isinstance(each, list) and each]:
            yield Table(tuple({str(at): cell for at, cell in enumerate(row)} for row in rows))
    elif isinstance(value, dict):
        if all(isinstance(each, dict) for each in value.values()):
            yield Table(tuple({"id": key} | each for key, each in value.items()))
            return
        for each in value.values():
            yield from _tables(each, depth + 1)
        # It is one record, or else a map from ids to names or from names to ids.
        has_fields = any("id" in key.lower().split("_") or key in ("name", "status") for key in value)
        if not has_fields and len(value) > 1 and len({type(each) for each in value.values()}) == 1:
            yield Table(tuple({"key": key, "value": each} for key, each in value.items()))
        else:
            yield Table((value,))


def _columns(line: str) -> dict[str, Any]:
    line = line.strip(" -*#")
    columns = {str(at): cell for at, cell in enumerate(_COLUMN_BREAK.split(line), 1)}
    return {"0": (line.split() or [""])[0].strip("#[]():,.")} | columns
