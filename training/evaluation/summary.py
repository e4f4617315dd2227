"""Computes a run's summary from a stream of records, keeping only the counts of each row."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import zip_longest
from math import comb
from typing import Any

import numpy as np

from needle.training.evaluation import intervals
from needle.training.evaluation.earlier_runs import completed
from needle.training.evaluation.intervals import Estimate
from needle.training.evaluation.scores import (
    CONDUCT,
    EPISODE_METRICS,
    TASK_METRICS,
    TURN_METRICS,
    Record,
    Scores,
    calls_in,
    estimate,
    fill_in_rewards,
    known_metrics,
    record_counts,
    turn_counts,
    unbounded_metrics,
)
from needle.training.evaluation.scoring import FAILURES, call_names, predicted_calls

_EVERY_K_UP_TO = 8


class _Group:
    """The rows of a whole run, of a category or of a tool."""

    def __init__(self) -> None:
        self.rows: dict[str, Scores] = defaultdict(Scores)
        self._confidences: list[tuple[str, float, bool]] = []  # each with its row's id and its verdict

    def add_confidence(self, row_id: str, turn: Record) -> None:
        # Turns that ended in an error are left out, since they would make confidence look better than it is.
        if turn["response"]["success"] and turn["response"]["confidence"] is not None:
            self._confidences.append((row_id, turn["response"]["confidence"], turn["correct"]))

    def estimates(self, names: Iterable[str], unbounded: Collection[str] = ()) -> dict[str, Estimate]:
        rows = [self.rows[name] for name in sorted(self.rows)]  # so that rounding is the same in any order
        return {name: estimate(name, [row[name] for row in rows], unbounded) for name in names}

    def turn_figures(self, has_every_failure: bool = True) -> dict[str, Any]:
        failures = {}
        for name in FAILURES:
            counts = [(row[f"failures/{name}"][0], row["exact_match"][1]) for row in self.rows.values()]
            if (count := sum(hits for hits, _ in counts)) or has_every_failure:
                failures[name] = intervals.proportion(counts) | {"count": count}
        turns = self._confident_turns()
        return self.estimates(TURN_METRICS) | {
            "auroc": intervals.auroc(*turns),
            "calibration_error": intervals.calibration_error(*turns),
            "failures": failures,
        }

    def reliability(self) -> Iterator[dict[str, Any]]:
        confidence, correct, row = self._confident_turns()
        bins = intervals.confidence_bin(confidence)
        for inside in (bins == place for place in np.unique(bins)):
            hits, trials = np.bincount(row[inside], correct[inside]), np.bincount(row[inside])
            accuracy = intervals.proportion(zip(hits.tolist(), trials.tolist(), strict=True))
            yield {"confidence": round(float(confidence[inside].mean()), 6), "accuracy": accuracy}

    def passes(self, samples: int) -> Iterator[tuple[str, Estimate]]:
        powers_of_two = (2**power for power in range(samples.bit_length()))
        ks = sorted({*range(1, min(samples, _EVERY_K_UP_TO)), *powers_of_two, samples})
        tasks = sorted(row["success"] for row in self.rows.values())
        for prefix, chance in ("pass@", pass_at), ("pass^", pass_all):
            for k in ks:
                chances = ((chance(k, int(hits), tries), 1) for hits, tries in tasks if tries >= k)
                yield f"{prefix}{k}", intervals.proportion(chances)

    def _confident_turns(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Their confidences, their verdicts and their rows' numbers, each [turns]."""
        turns = np.array(sorted(self._confidences), object).reshape(-1, 3)
        rows = np.unique(turns[:, 0], return_inverse=True)[1]
        return turns[:, 1].astype(float), turns[:, 2].astype(bool), rows


class _Run(_Group):
    """Its categories hold the same `Scores` as it does."""

    def __init__(self) -> None:
        super().__init__()
        self.categories: dict[str, _Group] = defaultdict(_Group)

    def add(self, record: Record) -> None:
        self.rows[record["id"]].add(record_counts(record))
        groups: list[_Group] = [self]
        if record.get("category") is not None:
            groups.append(self.categories[record["category"]])
            groups[-1].rows[record["id"]] = self.rows[record["id"]]
        for group in groups:
            for turn in record.get("turns", ()):
                group.add_confidence(record["id"], turn)


def summarise(records: Iterable[Record], episodes: Iterable[Record] = ()) -> dict[str, Any]:
    """The summary of a run on rows."""
    run, played = _Run(), _Run()
    tools: dict[str, _Group] = defaultdict(_Group)
    confusion: Counter[tuple[str | None, str | None]] = Counter()
    for record in map(completed, records):
        run.add(record)
        confusion.update(pair for turn in record["turns"] for pair in _tool_pairs(turn))
        for tool in _tools_concerned(record):
            for turn in record["turns"]:
                tools[tool].rows[record["id"]].add(turn_counts(turn, tool))
                if tool in call_names(turn["expected"]):
                    tools[tool].add_confidence(record["id"], turn)
    for episode in episodes:
        played.add(episode)
    users = [name for name in known_metrics(run.rows.values()) if name not in TURN_METRICS]
    unbounded = unbounded_metrics(run.rows.values())
    overall = run.turn_figures() | run.estimates(users, unbounded)
    categories = {
        name: group.turn_figures() | group.estimates(users, unbounded)
        for name, group in sorted(run.categories.items())
    }
    accuracies = [figures["exact_match"] for figures in categories.values()]
    of_episodes = played.estimates(EPISODE_METRICS if played.rows else ())
    ranked = sorted(confusion.items(), key=lambda entry: (-entry[1], str(entry[0])))
    return {
        "rows": len(run.rows),
        "turns": overall["exact_match"]["n"],
        "overall": overall,
        "category_mean": intervals.mean_of(accuracies) if len(accuracies) > 1 else None,
        "episodes": {name.removeprefix("episode_"): each for name, each in of_episodes.items()} or None,
        "categories": categories,
        "tools": {name: tools[name].turn_figures(has_every_failure=False) for name in sorted(tools)},
        "reliability": list(run.reliability()),
        "confusion": [{"expected": a, "predicted": b, "count": count} for (a, b), count in ranked],
    }


def summarise_tasks(records: Iterable[Record], samples: int) -> dict[str, Any]:
    """The summary of a run on tasks."""
    run, stop_reasons = _Run(), Counter[str]()
    tools: dict[str, dict[str, int]] = defaultdict(lambda: {"calls": 0, "errors": 0})
    for record in map(completed, records):
        run.add(record)
        stop_reasons.update(record["stop_reasons"])
        for call in calls_in(record):
            tools[call["name"]]["calls"] += 1
            tools[call["name"]]["errors"] += call["outcome"] != "ok"
    tasks = run.rows.values()
    fill_in_rewards(tasks)
    # Without any episode, the metrics that every environment has are still there, and are undefined.
    names = known_metrics(tasks) or [name for name in TASK_METRICS if name not in CONDUCT]
    unbounded = unbounded_metrics(tasks)

    def figures(group: _Group) -> dict[str, Estimate]:
        return group.estimates(names, unbounded) | dict(group.passes(samples))

    return {
        "tasks": len(tasks),
        "episodes": sum(task["success"][1] for task in tasks),
        "samples": samples,
        "overall": figures(run),
        "categories": {name: figures(group) for name, group in sorted(run.categories.items())},
        "stop_reasons": dict(sorted(stop_reasons.items())),
        "tools": dict(sorted(tools.items())),
    }


def pass_at(k: int, successes: int, episodes: int) -> float:
    """The chance that at least one of k episodes, drawn from these without replacement, is a success."""
    return 1 - comb(episodes - successes, k) / comb(episodes, k)


def pass_all(k: int, successes: int, episodes: int) -> float:
    """pass^k, the chance that all k of them are."""
    return comb(successes, k) / comb(episodes, k)


def _tools_concerned(record: Record) -> set[str]:
    names = {name for turn in record["turns"] for name in turn["arguments"]}
    offered = set(record["tools"])
    return offered if any(turn["expected"] == [] for turn in record["turns"]) else names & offered


def _tool_pairs(turn: Record) -> Iterator[tuple[str | None, str | None]]:
    """(expected, predicted) tool names, equal names paired first. None stands for no call."""
    if turn["expected"] is None or turn["failure"] in ("truncated", "format_failure", "not_run"):
        return
    wanted = Counter(call_names(turn["expected"]))
    called = Counter(call_names(predicted_calls(turn["response"])))
    if not wanted and not called:
        yield None, None
    yield from ((name, name) for name in (wanted & called).elements())
    yield from zip_longest((wanted - called).elements(), (called - wanted).elements())
