"""Reads and writes the files of an evaluation run, in such a way that a killed run can be resumed."""

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from needle.errors import DataError
from needle.model.files.folder import replace_file
from needle.model.files.hub import resuming_advice
from needle.training.evaluation.file_schemas import (
    EpisodeLine,
    RecordLine,
    SettingsFile,
    TaskEpisodeLine,
    TaskSettingsFile,
    UnscoredLine,
    check_fields,
)
from needle.training.evaluation.unscored import FAULT
from needle.training.run_folders import is_empty_folder, sole_writer

FORMAT, TASK_FORMAT = "needle-evaluation", "needle-task-evaluation"
VERSION = 2  # the latest; only a run on rows with several samples needs more than version 1
SCORING = 2  # the version of the rules that make the scores; a run that does not state it has version 1
SETTINGS, SUMMARY, REPORT = "settings.json", "summary.json", "report.html"
RECORDS, EPISODES = "records.jsonl", "episodes.jsonl"
TASK_EPISODES, UNSCORED = "task_episodes.jsonl", "unscored.jsonl"

_LINE_SCHEMAS = {
    RECORDS: RecordLine,
    EPISODES: EpisodeLine,
    TASK_EPISODES: TaskEpisodeLine,
    UNSCORED: UnscoredLine,
}


def is_task_run(settings: dict[str, Any]) -> bool:
    return settings["format"] == TASK_FORMAT


def scoring_of(settings: dict[str, Any]) -> int:
    return settings["options"].get("scoring", 1)


def first_difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    """Describes the first difference between two runs' settings that could change their records."""
    if is_task_run(old) != is_task_run(new):
        return "an environment" if is_task_run(old) else "no environment"
    # The same weights may have another name on another machine.
    if old["weights"] | {"name": None} != new["weights"] | {"name": None}:
        return f"other weights ({json.dumps(old['weights'])}, not {json.dumps(new['weights'])})"
    if old["data"] | {"source": None} != new["data"] | {"source": None}:
        return f"other data (its rows, tools or system prompt differ; it read {old['data']['source']})"
    if scoring_of(old) != scoring_of(new):
        release = "an earlier" if scoring_of(old) < scoring_of(new) else "a later"
        return f"scores by the rules of {release} Needle"
    if len({settings["options"].get("code") for settings in (old, new)} - {None}) > 1:
        return "other code (its tools, or modules that they import, have changed)"
    for name in new["options"] | old["options"]:
        if old["options"].get(name) != (value := new["options"].get(name)):
            return f"other settings ({name} {old['options'].get(name)}, not {value})"
    return None


def record_files(settings: dict[str, Any]) -> tuple[str, ...]:
    if is_task_run(settings):
        return (TASK_EPISODES,)
    return (RECORDS, EPISODES) if settings["options"]["episodes"] else (RECORDS,)


def samples_of(settings: dict[str, Any]) -> int:
    return settings["options"].get("samples") or 1


def _unrecorded(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Those of the `new` options that a run with earlier scores has not recorded, and so takes on."""
    names = ["scoring", "code", "read_only"]
    if len({options.get("environment", "").partition(" (code ")[0] for options in (old, new)}) == 1:
        names.append("environment")  # the hash of its code was made in another way
    return {name: new[name] for name in names if name in new}


def _line(record: dict[str, Any]) -> str:
    return json.dumps(record, ensure_ascii=False) + "\n"


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "backslashreplace")  # Half of a surrogate pair becomes its JSON escape.


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser()

    def settings(self) -> dict[str, Any]:
        if not (self.path / SETTINGS).is_file():
            raise DataError(f"{self.path} is not an evaluation run: it has no {SETTINGS}")
        settings = _parse((self.path / SETTINGS).read_bytes(), str(self.path / SETTINGS))
        if settings.get("format") not in (FORMAT, TASK_FORMAT):
            raise DataError(f"{self.path} is not an evaluation run: its {SETTINGS} is another program's")
        version = settings.get("version")
        if type(version) is not int or version < 1:
            raise DataError(f"{self.path / SETTINGS} is damaged: 'version' cannot be {version!r:.60}")
        if version > VERSION:
            raise DataError(
                f"{self.path} has run format {version}, and this Needle reads {VERSION}: upgrade Needle"
            )
        check_fields(
            settings, TaskSettingsFile if is_task_run(settings) else SettingsFile, str(self.path / SETTINGS)
        )
        return settings

    def quantization(self) -> str | None:
        """That of a run that has begun. It resumes with this, whatever is usual in this release and here."""
        if not (self.path / SETTINGS).exists() or self._is_blank():
            return None
        return self.settings()["options"].get("quantize") or "none"

    def summary(self) -> dict[str, Any]:
        return _parse((self.path / SUMMARY).read_bytes(), str(self.path / SUMMARY))

    def refuse_foreign(self) -> None:
        """Raises an error unless the path is unused, an empty folder or an evaluation run."""
        if (self.path / SETTINGS).exists():
            self.settings()
        elif not is_empty_folder(self.path):
            raise DataError(f"{self.path} exists and is not an evaluation run: choose a new or empty folder")

    @contextmanager
    def writing(
        self, settings: dict[str, Any], upgrade: Callable[["RunFolder"], None] | None = None
    ) -> Iterator[None]:
        """Starts or resumes the run that `settings` describe, and locks the folder against other writers.

        A run that was scored by earlier rules resumes only if there is an `upgrade` for it.
        """
        self.refuse_foreign()
        with sole_writer(self.path):
            stored = settings
            if (self.path / SETTINGS).exists() and not self._is_blank():
                stored = self.settings()
                if scoring_of(stored) >= SCORING:
                    upgrade = None
                elif upgrade:
                    stored["options"] |= _unrecorded(stored["options"], settings["options"])
                if difference := first_difference(stored, settings):
                    resume = resuming_advice(stored["weights"], settings["weights"])
                    raise DataError(
                        f"{self.path} holds a run with {difference}: {resume}choose another folder"
                    )
                if upgrade:
                    upgrade(self)
                stored["environments"] += [
                    entry for entry in settings["environments"] if entry not in stored["environments"]
                ]
            self.write_json(SETTINGS, stored)
            yield

    def forget_unscored(self) -> None:
        """Those rows are about to be tried again."""
        if (self.path / UNSCORED).exists():
            self._remove(SUMMARY, REPORT, UNSCORED)

    def _remove(self, *names: str) -> None:
        for name in names:
            (self.path / name).unlink(missing_ok=True)

    def _is_blank(self) -> bool:
        """A run that stopped before its first record, as after a mistyped URL, may get new settings."""
        files = [self.path / name for name in (*record_files(self.settings()), SUMMARY)]
        return not any(file.exists() and file.stat().st_size for file in files)

    def read(self, name: str) -> Iterator[dict[str, Any]]:
        """The records in the file `name`, without a last line that a kill cut short."""
        for number, line in enumerate(self._whole_lines(name), 1):
            if line.strip():
                where = f"{self.path / name}:{number}"
                record = _parse(line, where)
                check_fields(record, _LINE_SCHEMAS[name], where)
                yield record

    def counted(self) -> Iterator[dict[str, Any]]:
        """The records of the rows or the tasks, with the episodes that count as failures without a reward."""
        yield from self.read(record_files(self.settings())[0])
        yield from (entry["failed_episode"] for entry in self.read(UNSCORED) if "failed_episode" in entry)

    def recorded(self, name: str) -> np.ndarray:
        """bool [rows of the data * samples]: whether each has a record in the file `name`."""
        settings = self.settings()
        done = np.zeros(settings["data"]["rows"] * samples_of(settings), bool)
        for record in self.read(name):
            if record["index"] not in range(len(done)) or done[record["index"]]:
                raise DataError(
                    f"{self.path / name} is damaged: row {record['id']!r} is there twice, "
                    f"or is not in the data that {SETTINGS} describes"
                )
            done[record["index"]] = True
        if done.sum() > settings["rows"] * samples_of(settings):
            raise DataError(f"{self.path / name} is damaged: it has more rows than {SETTINGS} gives the run")
        return done

    def records_left(self) -> int:
        """How many rows or episodes have yet to be scored. An environment's fault settles its episode."""
        settings, unscored = self.settings(), list(self.read(UNSCORED))
        planned = settings["rows"] * samples_of(settings)
        done, name = min((int(self.recorded(name).sum()), name) for name in record_files(settings))
        if done + len(unscored) < planned and (self.path / SUMMARY).exists():  # every row had been tried
            raise DataError(
                f"{self.path / name} is damaged: it has {done:,} of the run's {planned:,} rows; "
                "run the same command again to score the rest"
            )
        return planned - done - sum(entry["cause"] == FAULT for entry in unscored)

    def append(self, name: str, records: Iterable[dict[str, Any]]) -> None:
        """Writes each record as it comes: to the file `name`, or to UNSCORED if it has a "cause"."""
        self._remove(SUMMARY, REPORT)
        size, line = 0, b"\n"
        for line in self._whole_lines(name):
            size += len(line)
        with (self.path / name).open("ab") as file:
            file.truncate(size)
            file.write(b"" if line.endswith(b"\n") else b"\n")
        for record in records:
            with (self.path / (UNSCORED if "cause" in record else name)).open("ab") as file:
                file.write(_encode(_line(record)))

    def rewrite(self, name: str, records: Iterable[dict[str, Any]]) -> None:
        """Replaces all the records in the file `name`, or changes nothing if `records` raises an error."""
        text = "".join(map(_line, records))
        self._remove(SUMMARY, REPORT)
        self.write_text(name, text)

    def _whole_lines(self, name: str) -> Iterator[bytes]:
        if (self.path / name).exists():
            with (self.path / name).open("rb") as lines:
                yield from (line for line in lines if line.endswith(b"\n") or _is_json(line))

    def write_json(self, name: str, content: dict[str, Any]) -> None:
        self.write_text(name, json.dumps(content, ensure_ascii=False, indent=1, allow_nan=False) + "\n")

    def write_text(self, name: str, text: str) -> None:
        replace_file(self.path / name, _encode(text))


def _is_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except (ValueError, RecursionError):
        return False
    return True


def _parse(content: bytes, where: str) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{where} is damaged: {error}") from error
    if not isinstance(parsed, dict):
        raise DataError(f"{where} is damaged: it is not a JSON object")
    return parsed
