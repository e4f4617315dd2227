"""Where rows come from: JSON Lines and JSON files, gzipped or not, and iterables of dicts."""

import gzip
import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from importlib.resources import files
from math import isnan
from pathlib import Path
from typing import IO, Any

from needle.errors import DataError
from needle.training.data.corpus import CORPUS_PARTS, corpus_rows
from needle.training.data.values import json_fault, parse_json

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Record = tuple[str, Any]  # "file:line", and the row there or the DataError that says why there is none

EXAMPLE_FILES = {"example:train": "train.jsonl", "example:test": "test.jsonl"}
MAX_LINE_CHARACTERS = 2**24
MAX_DOCUMENT_CHARACTERS = 2**28

_SPACE = re.compile(r"\s*")
_UNDECODED_BYTE = re.compile("[\0\udc80-\udcff]")
_NOT_UTF8 = "this is not UTF-8 text; save the file as JSON Lines in UTF-8"


def is_example_name(source: Source) -> bool:
    return isinstance(source, str) and source in EXAMPLE_FILES


def read_records(source: Source) -> Iterator[Record]:
    """Each row with its place. A line that cannot be parsed does not hide the lines after it."""
    if isinstance(source, str) and source in CORPUS_PARTS:
        name, records = source, corpus_rows(source)
    elif isinstance(source, str | os.PathLike):
        name, records = os.fspath(source), _file_records(os.fspath(source))
    elif isinstance(source, Iterable) and not isinstance(source, Mapping) and not hasattr(source, "iloc"):
        name, records = "<rows>", _iterable_records(source)
    else:
        raise DataError(
            f"data must be a path or an iterable of dicts, not a {type(source).__name__}; "
            'pass [row], one split of a dataset, or frame.to_dict("records")'
        )
    first = next(records, None)
    if first is None:
        raise DataError(f"{name}: there are no rows")
    yield first
    yield from records


def _iterable_records(rows: Iterable[Any]) -> Iterator[Record]:
    for number, row in enumerate(rows, 1):
        if isinstance(row, Mapping):  # pandas fills an absent field with NaN
            row = {
                str(key): item for key, item in row.items() if not (isinstance(item, float) and isnan(item))
            }
        yield f"<rows>:{number}", row


def _file_records(name: str) -> Iterator[Record]:
    if name in EXAMPLE_FILES:
        path = Path(str(files("needle.training.data") / "example" / EXAMPLE_FILES[name]))
    else:
        path = Path(name).expanduser()
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # Bytes that are not UTF-8 are let through, to be reported with their line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            yield from _text_records(name, file)
    except (OSError, EOFError, zlib.error) as error:
        hint = f"; the examples are {' and '.join(EXAMPLE_FILES)}" if name.startswith("example:") else ""
        raise DataError(f"{name}: {getattr(error, 'strerror', None) or error}{hint}") from None


def _text_records(name: str, file: IO[str]) -> Iterator[Record]:
    is_first = True
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        where = f"{name}:{number}"
        if line.isspace():
            continue
        if is_first and _UNDECODED_BYTE.search(line):
            raise DataError(f"{where}: {_NOT_UTF8}")
        if is_first and (line.lstrip().startswith("[") or line.strip() == "{"):
            yield from _document_records(
                name, "\n" * (number - 1) + line + file.read(MAX_DOCUMENT_CHARACTERS)
            )
            return
        if len(line) > MAX_LINE_CHARACTERS:
            raise DataError(f"{where}: the line is longer than {MAX_LINE_CHARACTERS:,} characters")
        is_first = False
        try:
            row = DataError(_NOT_UTF8) if _UNDECODED_BYTE.search(line) else parse_json(line.rstrip())
        except DataError as error:
            row = error
        yield where, row


def _document_records(name: str, text: str) -> Iterator[Record]:
    """The rows of a JSON array, or indented objects one after another, each with the line it starts on."""
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise DataError(f"{name}: over {MAX_DOCUMENT_CHARACTERS:,} characters; write one row a line instead")
    line, counted_to = 1, 0
    try:
        for start, end, row in _document_rows(text):
            line, counted_to = line + text.count("\n", counted_to, start), start
            yield f"{name}:{line}", DataError(_NOT_UTF8) if _UNDECODED_BYTE.search(text, start, end) else row
    except (ValueError, RecursionError) as error:
        raise DataError(f"{name}:{getattr(error, 'lineno', line)}: {json_fault(error)}") from None


def _document_rows(text: str) -> Iterator[tuple[int, int, Any]]:
    def after_space(position: int) -> int:
        return _SPACE.match(text, position).end()  # type: ignore[union-attr]

    decoder = json.JSONDecoder()
    start = after_space(0)
    is_array = text[start] == "["
    if is_array:
        start = after_space(start + 1)
    while not (text.startswith("]", start) if is_array else start == len(text)):
        row, end = decoder.raw_decode(text, start)
        yield start, end, row
        start = after_space(end)
        if text.startswith(",", start):
            start = after_space(start + 1)
        elif is_array and not text.startswith("]", start):
            raise json.JSONDecodeError("Expecting ',' or ']'", text, start)
    if is_array and after_space(start + 1) < len(text):
        raise json.JSONDecodeError("Extra data after the array", text, after_space(start + 1))
