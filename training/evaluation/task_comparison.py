"""Compares two runs on the tasks that both have scored. Each task counts once, whatever its samples."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from needle.errors import DataError
from needle.training.evaluation import intervals
from needle.training.evaluation.folder import RunFolder, scoring_of
from needle.training.evaluation.intervals import Estimate, Ratio
from needle.training.evaluation.task_summary import (
    TaskScores,
    are_shares,
    conduct_share,
    fill_in_rewards,
    known_conduct,
    proportion,
)

_Pair = tuple[TaskScores, TaskScores]


class _ScoredTask(NamedTuple):
    position: int
    sha256: str
    query: str
    scores: TaskScores


def compare_tasks(first: RunFolder, second: RunFolder) -> dict[str, Any]:
    """The fields of a `TaskComparison`."""
    a, b = _read(first), _read(second)
    fill_in_rewards([task.scores for task in (*a.values(), *b.values())])
    shared = sorted(a.keys() & b.keys(), key=lambda name: b[name].position)
    if not shared:
        raise DataError(f"{first.path} and {second.path} have no scored task in common")
    pairs = []
    changes: dict[str, list[dict[str, Any]]] = {
        "fixed": [],
        "broken": [],
        "now_harmful": [],
        "now_harmless": [],
    }
    categories: dict[str, list[_Pair]] = defaultdict(list)
    for name in shared:
        if a[name].sha256 != b[name].sha256:
            raise DataError(f"the runs used different data: task {name!r} has other fields in each")
        pair = before, after = a[name].scores, b[name].scores
        pairs.append(pair)
        if after.category is not None:
            categories[after.category].append(pair)
        shares = [("fixed", "broken", _success(before), _success(after))]
        shares += [("now_harmful", "now_harmless", *both) for both in _shares([pair], "wrong_writes")]
        for rose, fell, old, new in shares:
            if new != old:
                change = {"id": name, "query": b[name].query, "a": old, "b": new}
                changes[rose if new > old else fell].append(change)
    summary = {
        "tasks": len(shared),
        "only_a": len(a) - len(shared),
        "only_b": len(b) - len(shared),
        "same_environment": len({run.settings()["options"]["environment"] for run in (first, second)}) == 1,
        "same_scoring": scoring_of(first.settings()) == scoring_of(second.settings()),
        "overall": _paired_success(pairs),
        "mean_reward": _paired_reward(pairs),
        **_paired_conduct(pairs),
        "categories": {name: _paired_success(categories[name]) for name in sorted(categories)},
    }
    return {"summary": summary, **changes}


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


def _shares(pairs: Sequence[_Pair], name: str) -> list[tuple[float, float]]:
    """A metric of conduct, for each task that has it in both runs."""
    counts = ((a.conduct[name], b.conduct[name]) for a, b in pairs if name in a.conduct and name in b.conduct)
    return [(a.hits / a.trials, b.hits / b.trials) for a, b in counts]


def _paired_conduct(pairs: Sequence[_Pair]) -> dict[str, dict[str, Estimate]]:
    first, second = [a for a, _ in pairs], [b for _, b in pairs]
    figures = {}
    for name in [name for name in known_conduct(first) if name in known_conduct(second)]:
        if name == "right_writes_questioned":  # each run makes its own writes
            a, b = conduct_share(first, name), conduct_share(second, name)
            figures[name] = {"a": a, "b": b, "difference": intervals.difference_of(a, b)}
        else:
            figures[name] = _paired_shares(_shares(pairs, name))
    return figures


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
