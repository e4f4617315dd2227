"""The output file. Nothing that this run did not write is ever replaced."""

import json
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from needle.errors import DataError, NeedleError
from needle.training.synthesis.rows import Row, digest


def checked_path(out: str | os.PathLike[str]) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() == ".gz":
        raise DataError(f"{path}: the output is plain JSON Lines; name it .jsonl")
    if path.exists() and not path.is_file():
        raise DataError(f"{path} is not a file")
    if not path.parent.is_dir():
        raise DataError(f"{path}: the folder {path.parent} does not exist")
    return path


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise DataError(f"{path} exists: choose another name, or remove it")


def write_new(path: Path, rows: Iterable[Row]) -> None:
    file = path.open("xb")
    try:
        with file:
            file.writelines(map(_line, rows))
    except BaseException:
        path.unlink()
        raise


@contextmanager
def growing_file(
    out: str | os.PathLike[str] | None, prefix: str
) -> Iterator[tuple[list[Row], Callable[[Row], None]]]:
    """The rows that the run with this id prefix has written, and a function that adds one to both."""
    rows: list[Row] = []
    if out is None:
        yield rows, rows.append
        return
    path = checked_path(out)
    try:
        lock_name = f"needle-synth-{digest(str(path.resolve()))}.lock"
        lock = FileLock(Path(tempfile.gettempdir(), lock_name)).acquire(blocking=False)
    except Timeout:
        raise DataError(f"another process is writing to {path}") from None

    def append(row: Row) -> None:
        with path.open("ab") as file:
            file.write(_line(row))
        rows.append(row)

    with lock:
        if path.exists():
            with path.open("r+b") as file:
                rows += _own_rows(file, path, prefix)
        try:
            yield rows, append
        except NeedleError as error:
            if not rows:
                raise
            raise NeedleError(f"{error}; {path} keeps its {len(rows):,} rows: run again to go on") from None


def _own_rows(file: IO[bytes], path: Path, prefix: str) -> list[Row]:
    """Reads every row, and mends an end that a kill left. A file with any other line is refused untouched."""
    start = b'{"id": "' + prefix.encode()
    rows, line = [], b"\n"
    for number, line in enumerate(file, 1):
        if re.match(re.escape(start) + rb'\d+-\d+"', line) and (row := _parsed(line)):
            rows.append(row)
        elif not line.endswith(b"\n") and (line.startswith(start) or (rows and start.startswith(line))):
            file.truncate(file.tell() - len(line))
            return rows
        elif line.strip():
            raise DataError(
                f"{path} exists, and its line {number} is not from a run with these examples, tools, model, "
                "kinds and seed: choose another name"
            )
    if not line.endswith(b"\n"):
        file.write(b"\n")
    return rows


def _parsed(line: bytes) -> Row | None:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _line(row: Row) -> bytes:
    return (json.dumps(row, ensure_ascii=False) + "\n").encode()
