"""Joins the shards of a run."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from needle.errors import DataError
from needle.training.evaluation.folder import (
    UNSCORED,
    RunFolder,
    first_difference,
    is_task_run,
    record_files,
)
from needle.training.evaluation.result import Evaluation


def merge(folders: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]) -> Evaluation:
    """Joins the shards in `out`, as if one machine had made the run. All must be given and finished."""
    if isinstance(folders, str | os.PathLike):
        raise DataError("merge takes a list of the shards' folders, not one path")
    shards = [RunFolder(folder) for folder in folders]
    settings = _whole_settings(shards)
    for name in record_files(settings):
        _refuse_overlap(shards, name)
    whole = RunFolder(out)
    with whole.writing(settings):
        if whole.settings().get("metrics") != settings.get("metrics"):
            raise DataError(f"{whole.path} holds a run with other metrics: choose another folder")
        whole.forget_unscored()
        for name in record_files(settings):
            done = whole.recorded(name)
            records = (record for shard in shards for each in (name, UNSCORED) for record in shard.read(each))
            whole.append(name, (record for record in records if not done[record["index"]]))
        return Evaluation.finish(whole)


def _refuse_overlap(shards: list[RunFolder], name: str) -> None:
    seen: set[int] = set()
    for shard in shards:
        indices = set(shard.recorded(name).nonzero()[0].tolist())
        if seen & indices:
            raise DataError(f"{shard.path / name} is damaged: it has rows that another shard has too")
        seen |= indices


def _whole_settings(shards: list[RunFolder]) -> dict[str, Any]:
    if not shards:
        raise DataError("merge needs the folders of a run's shards")
    parts = [shard.settings() for shard in shards]
    numbers: Counter[int] = Counter()
    counts, environments = set(), []
    for shard, settings in zip(shards, parts, strict=True):
        if not settings["options"]["shard"]:
            raise DataError(f"{shard.path} is a whole run, not a shard")
        number, count = settings["options"]["shard"]
        numbers[number] += 1
        counts.add(count)
        settings["options"]["shard"] = None
        difference = first_difference(settings, parts[0])
        if settings.get("metrics") != parts[0].get("metrics"):
            difference = difference or "other metrics, or other code for them"
        if difference:
            raise DataError(f"{shard.path} does not belong with {shards[0].path}: it has {difference}")
        if left := shard.records_left():
            unit = "episodes" if is_task_run(settings) else "rows"
            raise DataError(f"{shard.path} is unfinished, with {left:,} {unit} left: run its command again")
        environments += [entry for entry in settings["environments"] if entry not in environments]
    if len(counts) > 1:
        raise DataError(f"these shards come from splits into {' and '.join(map(str, sorted(counts)))} parts")
    for number in range(1, count + 1):
        if numbers[number] != 1:
            raise DataError(f"shard {number}/{count} is {'given twice' if numbers[number] else 'missing'}")
    return parts[0] | {"rows": sum(part["rows"] for part in parts), "environments": environments}
