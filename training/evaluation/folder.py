"""The run folder: its files, and what makes it safe to kill a run and start it again."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from needle.errors import DataError
from needle.training.run_folders import LOCK, sole_writer

FORMAT = "needle-evaluation"
VERSION = 1
SETTINGS, SUMMARY, REPORT = "settings.json", "summary.json", "report.html"
RECORDS, EPISODES = "records.jsonl", "episodes.jsonl"

_DRAFT = ".draft"
_DECISIVE = ("weights", "data", "options")
_KEYS = {
    RECORDS: {"index", "id", "category", "tools", "turns"},
    EPISODES: {"index", "id", "success", "right_results", "stopped"},
}


def first_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """How two runs' settings differ, in words, if they differ in anything that decides the records."""
    # The same weights may lie under another name on another machine.
    if old["weights"] | {"name": None} != new["weights"] | {"name": None}:
        return f"other weights ({json.dumps(old['weights'])}, not {json.dumps(new['weights'])})"
    if old["data"]["sha256"] != new["data"]["sha256"]:
        return f"other data (its rows, tools or system prompt differ; it read {old['data']['source']})"
    for name, value in new["options"].items():
        if old["options"].get(name) != value:
            return f"other settings ({name} {old['options'].get(name)}, not {value})"
    return None


def record_files(settings: dict[str, Any]) -> tuple[str, ...]:
    return (RECORDS, EPISODES) if settings["options"]["episodes"] else (RECORDS,)


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # half a surrogate pair becomes its JSON escape


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def settings(self) -> dict[str, Any]:
        if not (self.path / SETTINGS).is_file():
            raise DataError(f"{self.path} is not an evaluation run: it has no {SETTINGS}")
        settings = self.read_json(SETTINGS)
        if settings.get("format") != FORMAT:
            raise DataError(f"{self.path} is not an evaluation run: its {SETTINGS} is another program's")
        if settings.get("version") != VERSION:
            raise DataError(
                f"{self.path} has run format {settings.get('version')}, and this Needle reads {VERSION}: "
                "upgrade Needle"
            )
        for key in (*_DECISIVE, "rows", "environments"):
            if key not in settings:
                raise DataError(f"{self.path / SETTINGS} is damaged: it has no {key!r}")
        return settings

    def refuse_foreign(self) -> None:
        """Raises unless the path is free, an empty folder or a run."""
        if (self.path / SETTINGS).exists():
            self.settings()
        elif self.path.is_file() or any(entry.name not in (LOCK, _DRAFT) for entry in self.path.glob("*")):
            raise DataError(f"{self.path} exists and is not an evaluation run: choose a new or empty folder")

    @contextmanager
    def writing(self, settings: dict[str, Any]) -> Iterator[None]:
        """Starts the run that `settings` describe, or takes it up again, and keeps other writers out."""
        self.refuse_foreign()
        with sole_writer(self.path):
            stored = {"format": FORMAT, "version": VERSION, **settings}
            if (self.path / SETTINGS).exists():
                stored = self.settings()
                if difference := first_difference(stored, settings):
                    raise DataError(f"{self.path} holds a run with {difference}: choose another folder")
                stored["environments"] += [
                    entry for entry in settings["environments"] if entry not in stored["environments"]
                ]
            self.write_json(SETTINGS, stored)
            yield

    def read(self, name: str) -> Iterator[dict[str, Any]]:
        """The records of RECORDS or EPISODES. A last line that a kill cut short is not one."""
        for number, line in enumerate(self._whole_lines(name), 1):
            record = _parse(line, f"{self.path / name}:{number}")
            if not record.keys() >= _KEYS[name]:
                raise DataError(f"{self.path / name}:{number} is damaged: it is not a record")
            yield record

    def recorded(self, name: str) -> np.ndarray:
        """A mask of the data's rows that have their record."""
        done = np.zeros(self.settings()["data"]["rows"], bool)
        for record in self.read(name):
            if record["index"] not in range(len(done)) or done[record["index"]]:
                raise DataError(f"{self.path / name} is damaged: row {record['id']} is repeated or foreign")
            done[record["index"]] = True
        return done

    def rows_left(self) -> int:
        settings = self.settings()
        return settings["rows"] - min(int(self.recorded(name).sum()) for name in record_files(settings))

    def append(self, name: str, records: Iterable[dict[str, Any]]) -> None:
        with (self.path / name).open("ab") as file:
            file.truncate(sum(map(len, self._whole_lines(name))))
            for record in records:
                file.write(_encode(json.dumps(record, ensure_ascii=False) + "\n"))
                file.flush()

    def _whole_lines(self, name: str) -> Iterator[bytes]:
        if (self.path / name).exists():
            with (self.path / name).open("rb") as lines:
                yield from (line for line in lines if line.endswith(b"\n"))

    def read_json(self, name: str) -> dict[str, Any]:
        return _parse((self.path / name).read_bytes(), str(self.path / name))

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self.write_text(name, json.dumps(content, ensure_ascii=False, indent=1, allow_nan=False) + "\n")

    def write_text(self, name: str, text: str) -> None:
        (self.path / _DRAFT).write_bytes(_encode(text))
        (self.path / _DRAFT).replace(self.path / name)


def _parse(content: bytes, where: str) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where} is damaged: {error}") from error
    if not isinstance(parsed, dict):
        raise DataError(f"{where} is damaged: it is not a JSON object")
    return parsed
