"""Joins the shards of a run."""

import os
from collections import Counter
from collections.abc import Iterable
from typing import Any

from needle.errors import DataError
from needle.training.evaluation.folder import RunFolder, first_difference, record_files
from needle.training.evaluation.result import Evaluation, finish


def merge(folders: Iterable[str | os.PathLike[str]], out: str | os.PathLike[str]) -> Evaluation:
    """Writes to `out` the run that one machine would have made. It needs every shard, finished."""
    if isinstance(folders, str | os.PathLike):
        raise DataError("merge takes a list of the shards' folders, not one path")
    shards = [RunFolder(folder) for folder in folders]
    settings = _whole_settings(shards)
    whole = RunFolder(out)
    with whole.writing(settings):
        for name in record_files(settings):
            done = whole.recorded(name)
            records = (record for shard in shards for record in shard.read(name))
            whole.append(name, (record for record in records if not done[record["index"]]))
        return finish(whole)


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
        if difference := first_difference(settings, parts[0]):
            raise DataError(f"{shard.path} does not belong with {shards[0].path}: it has {difference}")
        if left := shard.rows_left():
            raise DataError(f"{shard.path} is unfinished ({left} to go): run its command again to resume it")
        environments += [entry for entry in settings["environments"] if entry not in environments]
    if len(counts) > 1:
        raise DataError(f"these shards come from splits into {' and '.join(map(str, sorted(counts)))} parts")
    for number in range(1, count + 1):
        if numbers[number] != 1:
            raise DataError(f"shard {number}/{count} is {'given twice' if numbers[number] else 'missing'}")
    return parts[0] | {"rows": sum(part["rows"] for part in parts), "environments": environments}
