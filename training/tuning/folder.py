"""A training run's folder: its settings and metrics. The best weights lie beside them, ready to load."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from needle.errors import DataError
from needle.model.folder import model_files, replace_file
from needle.training.run_folders import environment, sole_writer

FORMAT = "needle-training"
VERSION = 1
SETTINGS, METRICS = "training.json", "metrics.jsonl"
CHECKPOINTS, START, TENSORBOARD = "checkpoints", "start", "tensorboard"

# These may change when a run is resumed, for instance after running out of memory.
_FREE_KEYS = ("checkpoint_every", "tensorboard", "pack_tokens", "rematerialize")


class TrainingFolder:
    def __init__(self, path: str | os.PathLike[str]):
        self.path = Path(path).expanduser().absolute()

    def settings(self) -> dict[str, Any]:
        if not (self.path / SETTINGS).is_file():
            raise DataError(f"{self.path} is not a training run: it has no {SETTINGS}")
        settings = self._parse((self.path / SETTINGS).read_bytes(), SETTINGS)
        if (settings.get("format"), settings.get("version")) != (FORMAT, VERSION):
            raise DataError(f"{self.path / SETTINGS} is not in format {VERSION} of Needle's: upgrade Needle")
        return settings

    def refuse_foreign(self) -> None:
        if (self.path / SETTINGS).exists():
            self.settings()
        elif self.path.is_file() or any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise DataError(f"{self.path} exists and is not a training run: choose a new or empty folder")

    @contextmanager
    def writing(self, settings: dict[str, Any], overwrite: bool) -> Iterator[None]:
        """Starts the run that `settings` describe, or takes it up again, and keeps other writers out."""
        with sole_writer(self.path):
            if (self.path / SETTINGS).exists():
                if overwrite or not any(entry["step"] for entry in self.metrics()):  # nothing to lose
                    self._clear()
                elif difference := _difference(self.settings(), settings):
                    raise DataError(
                        f"{self.path} holds a run with {difference}: choose another folder, "
                        "or replace that run with --overwrite (overwrite=True)"
                    )
            stored = {"format": FORMAT, "version": VERSION, **settings, "environment": environment()}
            replace_file(self.path / SETTINGS, json.dumps(stored, indent=1).encode())
            yield

    def metrics(self) -> list[dict[str, Any]]:
        """A last line that a kill cut short is left out."""
        path = self.path / METRICS
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        return [self._parse(line, METRICS) for line in lines if line.endswith(b"\n")]

    def append(self, entry: dict[str, Any]) -> None:
        with (self.path / METRICS).open("ab") as file:
            file.write(_line(entry))

    def rewrite(self, entries: list[dict[str, Any]]) -> None:
        replace_file(self.path / METRICS, b"".join(map(_line, entries)))

    def _clear(self) -> None:
        # The metrics go first: without them the run no longer counts as finished.
        for path in self.path / METRICS, *model_files(self.path):
            path.unlink(missing_ok=True)
        for name in CHECKPOINTS, START, TENSORBOARD:
            shutil.rmtree(self.path / name, ignore_errors=True)

    def _parse(self, content: bytes, name: str) -> dict[str, Any]:
        try:
            return dict(json.loads(content))
        except (ValueError, TypeError) as error:
            raise DataError(f"{self.path / name} is damaged: {error}") from None


def _line(entry: dict[str, Any]) -> bytes:
    return (json.dumps(entry, allow_nan=False) + "\n").encode()


def _difference(old: dict[str, Any], new: dict[str, Any]) -> str | None:
    for key, value in new["recipe"].items():
        if key not in _FREE_KEYS and old["recipe"].get(key) != value:
            return f"another recipe ({key} {old['recipe'].get(key)}, not {value})"
    if old["data"] != new["data"]:
        return "other data"
    if old["start"].get("sha256") != new["start"].get("sha256"):
        return f"other starting weights ({old['start'].get('name')})"
    return None
