"""Compares two runs on the tasks that both have scored. Each task counts once, whatever its samples."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from needle.errors import DataError
from needle.training.evaluation import intervals
from needle.training.evaluation.folder import RunFolder, scoring_of
from needle.training.evaluation.intervals import Estimate, Ratio
from needle.training.evaluation.task_summary import TaskScores, are_shares, fill_in_rewards, proportion

_Pair = tuple[TaskScores, TaskScores]


class _ScoredTask(NamedTuple):
    position: int
    sha256: str
    query: str
    scores: TaskScores


def compare_tasks(
    first: RunFolder, second: RunFolder
) -> tuple[dict[str, Any], list[dict[str, Any]], list[dict[str, Any]]]:
    """The summary, the tasks that succeed more often in `second`, and those that succeed less often."""
    a, b = _read(first), _read(second)
    fill_in_rewards([task.scores for task in (*a.values(), *b.values())])
    shared = sorted(a.keys() & b.keys(), key=lambda name: b[name].position)
    if not shared:
        raise DataError(f"{first.path} and {second.path} have no scored task in common")
    pairs, fixed, broken = [], [], []
    categories: dict[str, list[_Pair]] = defaultdict(list)
    for name in shared:
        if a[name].sha256 != b[name].sha256:
            raise DataError(f"the runs used different data: task {name!r} has other fields in each")
        pair = before, after = a[name].scores, b[name].scores
        pairs.append(pair)
        if after.category is not None:
            categories[after.category].append(pair)
        change = {"id": name, "query": b[name].query, "a": _success(before), "b": _success(after)}
        if _success(after) > _success(before):
            fixed.append(change)
        elif _success(after) < _success(before):
            broken.append(change)
    summary = {
        "tasks": len(shared),
        "only_a": len(a) - len(shared),
        "only_b": len(b) - len(shared),
        "same_environment": len({run.settings()["options"]["environment"] for run in (first, second)}) == 1,
        "same_scoring": scoring_of(first.settings()) == scoring_of(second.settings()),
        "overall": _paired_success(pairs),
        "mean_reward": _paired_reward(pairs),
        "categories": {name: _paired_success(categories[name]) for name in sorted(categories)},
    }
    return summary, fixed, broken


def _read(folder: RunFolder) -> dict[str, _ScoredTask]:
    tasks: dict[str, _ScoredTask] = {}
    for record in folder.counted_episodes():
        query = record["timeline"][0]["text"]
        new = _ScoredTask(record["index"], record["task_sha256"], query, TaskScores(record["category"]))
        tasks.setdefault(record["id"], new).scores.add(record)
    return tasks


def _success(task: TaskScores) -> float:
    return task.successes / task.episodes


def _paired_success(pairs: Sequence[_Pair]) -> dict[str, Estimate]:
    return _paired_shares([(_success(a), _success(b)) for a, b in pairs])


def _paired_reward(pairs: Sequence[_Pair]) -> dict[str, Estimate]:
    means = [(fmean(a.rewards), fmean(b.rewards)) for a, b in pairs]
    if are_shares(task for pair in pairs for task in pair):
        return _paired_shares(means)
    return {
        "a": intervals.mean([(a, 1) for a, _ in means]),
        "b": intervals.mean([(b, 1) for _, b in means]),
        "difference": intervals.mean([(b - a, 1) for a, b in means]),
    }


def _paired_shares(shares: Sequence[tuple[float, float]]) -> dict[str, Estimate]:
    gain = Ratio()
    for a, b in shares:
        gain.add(b - a, 1)
    return {
        "a": proportion((a, 1) for a, _ in shares),
        "b": proportion((b, 1) for _, b in shares),
        "difference": gain.difference(),
    }
