"""Writes the episodes of a run as ordinary data rows."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from needle.errors import DataError
from needle.model.files.folder import replace_file
from needle.training.data.reader import Example, scan_examples
from needle.training.data.sources import read_records
from needle.training.evaluation.folder import TASK_EPISODES, UNSCORED, RunFolder

_KEYS = {"task", "reward", "success", "messages"}
_RUN_FILES = (TASK_EPISODES, UNSCORED)


def check_destination(path: str | os.PathLike[str], run: str | os.PathLike[str] | None = None) -> None:
    """Refuses a path that cannot be written, or whose file holds anything but saved episodes."""
    file = Path(path).expanduser()
    if file.suffix.lower() != ".jsonl":
        raise DataError(f"{file}: episodes are saved as JSON Lines, so the name must end in .jsonl")
    if run is not None and file.resolve() in (RunFolder(run).path.resolve() / name for name in _RUN_FILES):
        raise DataError(f"{file} is one of the run's own files: choose another name")
    if file.exists() and (file.is_dir() or file.stat().st_size):
        try:
            is_ours = all(isinstance(row, dict) and row.keys() >= _KEYS for _, row in read_records(file))
        except DataError:
            is_ours = False
        if not is_ours:
            raise DataError(f"{file} exists and does not hold saved episodes: choose another name")


def write_episodes(episodes: Sequence[dict[str, Any]], path: str | os.PathLike[str]) -> None:
    check_destination(path)
    file = Path(path).expanduser()
    rows = [episode["row"] for episode in episodes]
    kept = [row for row in rows if isinstance(next(scan_examples([row])), Example)]
    if len(kept) < len(rows):
        warnings.warn(
            f"{len(rows) - len(kept):,} of {len(rows):,} episodes are left out of {file}, because a data row "
            "needs at least one finished turn, and every call in it must fit its tool's schema",
            stacklevel=3,
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    replace_file(file, "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in kept).encode())
