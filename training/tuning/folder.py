"""Read and write one training run's settings and metrics. Its best weights are in the same folder."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from needle.errors import DataError, WeightsError
from needle.model.files.folder import ADAPTER_CONFIG, ModelFiles, model_files, replace_file
from needle.training.run_folders import environment

FORMAT = "needle-training"
# Version 2 adds the other objectives and tasks. A supervised run is still written as version 1.
VERSION = 2
SETTINGS, METRICS = "training.json", "metrics.jsonl"
TEACHING = "teaching.json"  # marks a folder in which `teach` has put its rows beside the run
CHECKPOINTS, START, TENSORBOARD = "checkpoints", "start", "tensorboard"
REPLACEMENT_PREFIX = "replacement-"  # of the subfolder in which a run trains until it replaces another
# Without these files a folder is neither weights nor a run, so they are deleted first and written last.
DEFINING_FILES = (ADAPTER_CONFIG, "config.json", SETTINGS)
_DRAFT = ".files.draft"


class _Stored(BaseModel):
    """The subclasses describe the stored values that Needle reads back. Other keys are allowed."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _StoredRecipe(_Stored):
    method: str


class _StoredData(_Stored):
    rows: int
    held_out: int
    sha256: str


class _StoredSettings(_Stored):
    format: Literal["needle-training"]
    version: Literal[1, 2]
    recipe: _StoredRecipe
    data: _StoredData
    start: dict[str, str]
    code: dict[str, dict[str, str]] = {}
    held_out: list[str] = []
    failed_episodes: int = 0


class _StoredInterval(_Stored):
    value: float
    low: float
    high: float
    n: int


class _StoredScores(_Stored):
    exact_match: _StoredInterval


class _StoredMean(_Stored):
    value: float


class _StoredTaskScores(_Stored):
    success: _StoredInterval
    mean_reward: _StoredMean


class _StartEvent(_Stored):
    event: Literal["start"]
    step: int
    skipped: int


class _StepEvent(_Stored):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float]  # the objective's other metrics
    event: Literal["step"]
    step: int
    loss: float


class _EvaluationEvent(_Stored):
    event: Literal["evaluation"]
    step: int
    scores: dict[str, Any]
    outcomes: list[Annotated[list[float], Field(min_length=2, max_length=2)]] = []

    @field_validator("scores")
    @classmethod
    def _has_headline(cls, scores: dict[str, Any]) -> Any:
        is_of_tasks = "mean_reward" in scores or "success" in scores
        return (_StoredTaskScores if is_of_tasks else _StoredScores).model_validate(scores)


class _EndEvent(_Stored):
    event: Literal["end"]
    step: int


_EVENT: TypeAdapter[Any] = TypeAdapter(
    Annotated[_StartEvent | _StepEvent | _EvaluationEvent | _EndEvent, Field(discriminator="event")]
)


class TrainingFolder:
    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser().absolute()

    def settings(self) -> dict[str, Any]:
        if not (self.path / SETTINGS).is_file():
            raise DataError(f"{self.path} is not a training run: it has no {SETTINGS}")
        settings = self._parse((self.path / SETTINGS).read_bytes(), SETTINGS)
        if isinstance(version := settings.get("version"), int) and version > VERSION:
            raise DataError(f"{self.path / SETTINGS} has format {version}, which is too new: upgrade Needle")
        self._check(settings, _StoredSettings.model_validate, SETTINGS)
        return settings

    def write_settings(self, settings: dict[str, Any]) -> None:
        version = VERSION if settings["recipe"].get("objective", "supervised") != "supervised" else 1
        stored = {"format": FORMAT, "version": version, **settings, "environment": environment()}
        replace_file(self.path / SETTINGS, json.dumps(stored, indent=1).encode())

    def record(self) -> dict[str, Any]:
        """The content of needle.json, or {} if the run has saved no weights yet."""
        try:
            return ModelFiles(self.path, str(self.path)).record()
        except WeightsError as error:
            if str(error).endswith("upgrade Needle"):  # the file is from a later release, and is not damaged
                raise
            raise WeightsError(f"{error}. {self._remedy()}") from None

    def metrics(self) -> list[dict[str, Any]]:
        """The events of metrics.jsonl, without a last line that was cut short when the run was killed."""
        path = self.path / METRICS
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        # Only an unfinished run can have been killed, and it always has a checkpoints folder.
        if lines and not lines[-1].endswith(b"\n") and (self.path / CHECKPOINTS).exists():
            lines.pop()
        return [self._event(line, f"line {n}: ") for n, line in enumerate(lines, 1) if line.strip()]

    def append_metrics(self, entry: dict[str, Any]) -> None:
        with (self.path / METRICS).open("ab") as file:
            file.write(_line(entry))
            file.flush()
            os.fsync(file.fileno())  # after a power cut, the metrics must reach as far as the checkpoint

    def rewrite_metrics(self, entries: list[dict[str, Any]]) -> None:
        replace_file(self.path / METRICS, b"".join(map(_line, entries)))

    @contextmanager
    def replacing_files(self) -> Iterator[Path]:
        """Files written to the yielded folder move here together, so a full disk leaves no mixture."""
        draft = self.path / _DRAFT
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        try:
            yield draft
            for path in sorted(draft.iterdir(), key=lambda path: path.name in DEFINING_FILES):
                path.replace(self.path / path.name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def is_run(self) -> bool:
        """Whether Needle's trainer wrote this folder. Either file shows it, if the other is damaged."""
        marks = {self.path / SETTINGS: f'"{FORMAT}"', self.path / METRICS: '{"event": "start", "step": 0,'}
        return any(path.is_file() and mark.encode() in path.read_bytes() for path, mark in marks.items())

    def is_finished(self) -> bool:
        return any(entry["event"] == "end" for entry in self.metrics())

    def has_weights(self) -> bool:
        return any(path.suffix == ".safetensors" for path in model_files(self.path))

    def has_progress(self) -> bool:
        """Whether the folder holds anything that took training to make: weights or a checkpoint."""
        return self.has_weights() or any(path.name.isdigit() for path in self.path.glob(f"{CHECKPOINTS}/*"))

    def _check(self, content: dict[str, Any], validate: Any, name: str, where: str = "") -> None:
        """Raise an error that names the file `name` unless the pydantic validator accepts `content`."""
        try:
            validate(content)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(map(str, problem["loc"])) or "event"
            reason = "is missing" if problem["type"] == "missing" else "has a value of the wrong kind"
            raise self.damaged(name, f"{where}{key} {reason}") from None

    def damaged(self, name: str, reason: str) -> DataError:
        return DataError(f"{self.path / name} is damaged: {reason}. {self._remedy()}")

    def _remedy(self) -> str:
        first = f"delete {self.path} and " if self.path.name.startswith(REPLACEMENT_PREFIX) else ""
        return f"Restore it from a copy, or {first}train again with --overwrite (overwrite=True)"

    def _event(self, line: bytes, where: str) -> dict[str, Any]:
        entry = self._parse(line, METRICS, where)
        self._check(entry, _EVENT.validate_python, METRICS, where)
        return entry

    def _parse(self, content: bytes, name: str, where: str = "") -> dict[str, Any]:
        try:
            parsed = json.loads(content)
        except (ValueError, RecursionError):
            parsed = None
        if not isinstance(parsed, dict):
            raise self.damaged(name, f"{where}it is not a complete JSON object")
        return parsed


def _line(entry: dict[str, Any]) -> bytes:
    return (json.dumps(entry, allow_nan=False) + "\n").encode()
